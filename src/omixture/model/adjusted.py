"""The component of a block that has covariates and no factors."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, override

import numpy as np

from omixture.families.base import Values
from omixture.families.links import Standardised
from omixture.model.component import MeanField, Statistics, Unknown
from omixture.model.factors import regression
from omixture.model.factors.censoring import Completed
from omixture.model.factors.features import RegressedFeatures
from omixture.model.factors.integration import Scores
from omixture.model.factors.regression import Moments
from omixture.model.sharing import Message, Regressors

if TYPE_CHECKING:
    from omixture.model.scope import Scope


class Approximation(NamedTuple):
    """q(relevant, offsets, slopes, shifts, precisions)."""

    features: regression.Posterior
    moments: Moments
    inclusion: np.ndarray | None
    kl: float


class ByCluster(NamedTuple):
    """The rows' log-likelihood in each cluster, and the means of any censored cells there."""

    message: Message
    completed: list[Completed | None]


@dataclass(eq=False)
class AdjustedProfiles(RegressedFeatures, MeanField):
    """Features are independent given the label and the covariates w.

    ::

        y_ij | z_i = c  ~  Normal(offset_j + slopes_j . w_i + shifts_cj, 1 / precision_j)

    This is the factor model's regression, with the indicators of z for its scores. For levels it is latent class
    analysis with a probit link. A label is drawn with the values y behind the levels integrated out.
    """

    switched = ("shifts",)

    @property
    @override
    def loading_weight(self) -> float:
        # On the probit scale, a standard Normal is the uniform prior on a probability.
        return 0.25 if self.observed.normal is self.family else 1.0

    @cached_property
    @override
    def unknowns(self) -> dict[str, Unknown]:
        shifts = Unknown(("cluster", self.observed.normal_dim), Standardised(0.0, self.observed.normal.scale))
        return self._feature_unknowns | {"shifts": shifts}

    def _moments(self, values: Values) -> Moments:
        return regression.moments(values | {"loadings": values["shifts"].T})

    def _indicators(self, labels: Any) -> np.ndarray:
        return np.eye(self.k)[np.broadcast_to(labels, len(self.observed.block.rows))]

    def _by_cluster(self, moments: Moments) -> ByCluster:
        rows, reading, levels = self.observed.block.rows, None, []
        completed = [self._complete(moments, self._indicators(c), np.ones(len(rows))) for c in range(self.k)]
        for c, own in enumerate(completed):
            reading = self._read(own, moments) if own or not reading else reading
            scores = Scores(Regressors.drawn(1, np.zeros(len(rows), int)), self._indicators(c))
            levels.append(self.weighted(reading.constant - scores.residuals(reading) / 2))
        return ByCluster(Message.constant(rows, np.column_stack(levels)), completed)

    def _statistics(self, sums: Any) -> Statistics:
        return tuple(map(self.weighted, (self.observed.normal_design.pooled[0, 0], *sums)))

    def _switched(self, values: Values) -> Values:
        values["shifts"] = values.pop("loadings").T.copy()
        return self.selection.switch(values)

    @override
    def draw(self, rng: np.random.Generator, labels: np.ndarray, values: Values) -> Values:
        indicators = self._indicators(labels[self.observed.block.rows])
        completed = self._complete(self._moments(values), indicators, np.ones(len(indicators)), rng)
        features = self._features(values, *self._statistics(self._sums(completed, indicators)))
        values = values | self.selection.draw(rng, features, values)
        values |= features.draw(rng, values.get("relevant"))
        return self._switched(self._slid(rng, values, indicators, completed))

    @override
    def add_log_likelihood(self, values: Values, out: np.ndarray) -> None:
        out[self.observed.block.rows] += self._by_cluster(self._moments(values)).message.level

    # Coordinate ascent, in which a censored cell's approximation depends on the label

    @override
    def add_expected_log_likelihood(self, q: Approximation, out: np.ndarray, latent: Any = None) -> ByCluster:
        return self._by_cluster(q.moments)

    @override
    def expect(self, membership: np.ndarray, local: ByCluster | None, shared: Any) -> tuple[Statistics, None]:
        shares, completed = (
            membership[self.observed.block.rows].T,
            local.completed if local else [None] * self.k,
        )
        sums = [self._sums(own, self._indicators(c), shares[c]) for c, own in enumerate(completed)]
        return self._statistics(map(sum, zip(*sums, strict=True))), None

    @override
    def update(self, statistics: Statistics, previous: Any = None) -> Approximation:
        features = self._features({}, *statistics)
        inclusion, kl_inclusion = self.selection.update(features, previous and previous.inclusion)
        moments, kl = features.expected(inclusion)
        return Approximation(features, moments, inclusion, kl_inclusion + kl)

    @override
    def sample(self, rng: np.random.Generator, q: Approximation) -> Values:
        values = self.selection.sample(rng, q.inclusion)
        return self._switched(values | q.features.draw(rng, values.get("relevant")))

    @property
    @override
    def costs(self) -> tuple[float, float]:
        size = self.k + self.observed.regressors.shape[1]
        cell = 0.5 + 0.15 * size + 50 * (self.k + 1) * self.observed.censors
        return 200_000 + 100_000 * self.k + self._stored_cells * cell, 0.0

    # Results

    @override
    def _means(self, variables: dict[str, Any]) -> Any:
        return variables["offset"][..., None, :] + variables["shifts"]

    @override
    def cells(self, rng: np.random.Generator, variables: Values, labels: np.ndarray) -> Values:
        mean = self._baseline(variables) + variables["shifts"][labels]
        return self.observed.variables(mean, variables["precision"])

    # PyMC

    @override
    def declare(self, scope: Scope) -> None:
        import pymc as pm

        sigma = self._declare_features(scope)
        self.selection.declare(scope, lambda declare: declare("shifts", pm.Normal, 0.0, sigma))
        self._declare_derived(scope)

    @override
    def symbolic_log_likelihood(self, variables: dict[str, Any], x: Any, observed: Any, exposure: Any) -> Any:
        mean = self._baseline(variables)[:, None] + variables["shifts"]
        return self.weighted(
            self._symbolic_cells(x[:, None], observed[:, None], mean, variables["precision"])
        )
