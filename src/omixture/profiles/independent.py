"""The plain model: every cluster has its own profile, with independent priors."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, override

import numpy as np

from omixture.families.base import Family, Values
from omixture.profiles.base import BlockModel, Statistics
from omixture.profiles.scope import Scope


class Approximation(NamedTuple):
    """q(profiles): the conjugate posterior given expected totals."""

    totals: np.ndarray
    natural: np.ndarray
    kl: float
    inclusion: np.ndarray | None = None


@dataclass(eq=False)
class Independent(BlockModel):
    """p(profile_c | z, x) is the prior times the likelihood of cluster c's observed cells."""

    @property
    @override
    def costs(self) -> tuple[float, float]:
        rows, p = len(self.block.rows), self.n_features
        profiles = (self.k + 1) * p * (100 if self.select else 40) + (60_000 if self.select else 10_000)
        passes = 50 if self.family.nonconjugate else 0.2 + 0.04 * self.k
        return profiles + self.stored_cells * passes + 5 * rows * self.k, 100_000 + rows * (self.k + 4) * (
            80 + 1.5 * p
        )

    @override
    def draw(self, rng: np.random.Generator, labels: np.ndarray, augmented: Values) -> Values:
        totals, family, values = self.totals(labels), self.family, {}
        if family.nonconjugate:
            evidence = partial(self._feature_evidence, totals, augmented)
            values = family.move_nonconjugate(rng, self.design, augmented, self.weight, evidence)
            family = family.given(values)
        values.update(self._draw_conjugate(rng, family, totals, augmented))
        return values

    def _feature_evidence(self, totals: np.ndarray, values: Values, family: Family) -> np.ndarray:
        return family.log_marginal(totals).sum(axis=0)

    def _draw_conjugate(
        self, rng: np.random.Generator, family: Family, totals: np.ndarray, values: Values
    ) -> Any:
        return zip(family.parameters, family.draw(rng, totals), strict=False)

    def _natural(self, family: Family, values: Values) -> np.ndarray:
        return family.natural(*map(values.__getitem__, family.parameters))

    def _add(self, family: Family, natural: np.ndarray, out: np.ndarray) -> None:
        base = family.log_base(self.design)
        self.design.add_log_likelihood(self.weighted(natural), self.weighted(base), out)

    @override
    def add_log_likelihood(self, values: Values, out: np.ndarray) -> None:
        family = self.family.given(values)
        self._add(family, self._natural(family, values), out)

    def _active(self, values: Values) -> np.ndarray:
        return np.arange(self.n_features)

    @override
    def term(self, labels: np.ndarray, augmented: Values) -> tuple | None:
        family, active = self.family.given(augmented), self._active(augmented)
        if not len(active):
            return None
        values, totals = self.design.columns(active), self.totals(labels)[:, :, active]
        return self._term(values, family.prior[:, active], totals, self.design.move, family.log_predictive)

    def log_bayes_factors(self, labels: np.ndarray, values: Values) -> np.ndarray:
        """Compare, for each feature, a profile for each cluster with one for all."""
        return log_bayes_factors(self.family.given(values).log_marginal(with_pooled(self.totals(labels))))

    @override
    def log_evidence(self, labels: np.ndarray, augmented: Values, powers: np.ndarray) -> np.ndarray:
        return powers * self.log_bayes_factors(labels, augmented).sum()

    @override
    def add_expected_log_likelihood(self, q: Approximation, out: np.ndarray) -> None:
        self._add(self.family, q.natural, out)

    @override
    def statistics(self, membership: np.ndarray, local: Any = None) -> Statistics:
        return (self.weighted(self.design.totals(membership)),)

    @override
    def update(self, statistics: Statistics, previous: Any = None) -> Approximation:
        (totals,) = statistics
        natural, _, kl = conjugate_update(self.family, totals)
        return Approximation(totals, natural, kl.sum())

    @override
    def sample(self, rng: np.random.Generator, q: Approximation) -> Values:
        return dict(self._draw_conjugate(rng, self.family, q.totals, {})) | self.family.nonconjugate_start()

    @property
    @override
    def per_cluster(self) -> tuple[str, ...]:
        return self.family.parameters

    @override
    def variables(self, values: Values) -> Values:
        return self.family.variables(values)

    @override
    def declare(self, scope: Scope) -> None:
        self.family.declare_nonconjugate(scope.over("feature"))
        self.family.declare(scope.over(*self.reported[self.family.parameters[0]]))


def conjugate_update(family: Family, totals: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the expected natural coefficients, the log marginals and the divergences from the prior.

    Since q = prior * likelihood / marginal, KL(q || prior) = E_q log likelihood - log marginal.
    """
    natural, log_marginal = family.expected_natural(totals), family.log_marginal(totals)
    return natural, log_marginal, np.einsum("csj,csj->cj", totals, natural) - log_marginal


def with_pooled(totals: np.ndarray) -> np.ndarray:
    """Append the totals of all clusters together."""
    return np.concatenate([totals, totals.sum(axis=0, keepdims=True)])


def log_bayes_factors(log_marginals: np.ndarray) -> np.ndarray:
    """Compare the clusters' log marginals with the pooled one that follows them."""
    return log_marginals[:-1].sum(axis=0) - log_marginals[-1]
