"""What the components whose features follow `regression.py` have in common."""

from __future__ import annotations

import math
from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, override

import numpy as np

from omixture.families.base import Values
from omixture.families.links import Standardised
from omixture.model.component import BlockComponent, Unknown
from omixture.model.factors import censoring, regression, sliding
from omixture.model.factors.censoring import Completed
from omixture.model.factors.regression import Moments, Reading
from omixture.model.observation.normal_scale import NormalScale
from omixture.model.selection import EveryFeature, Selection

if TYPE_CHECKING:
    from omixture.model.scope import Scope


@dataclass(eq=False)
class RegressedFeatures(BlockComponent):
    """A block whose Normal values are linear in the covariates, and in something that depends on the label."""

    observed: NormalScale

    @property
    @abstractmethod
    def loading_weight(self) -> float:
        """The prior precision of a coefficient that selection can switch off, relative to that of the noise."""

    @abstractmethod
    def _means(self, variables: dict[str, Any]) -> Any:
        """Return each cluster's mean Normal values at average covariates. The variables may have leading axes."""

    def _variances(self, variables: dict[str, Any], xp: Any) -> Any:
        """Return the Normal values' variances within a cluster."""
        return 1 / variables["precision"]

    def _slopes(self, variables: dict[str, Any]) -> Any:
        """Return how far each regressor moves each Normal value's mean."""
        return variables["slopes"]

    @cached_property
    @override
    def selection(self) -> EveryFeature:
        switched = {name: self.unknowns[name] for name in self.switched}
        return (Selection if self.select else EveryFeature)(switched, self.observed.normal_dim, pooled=False)

    @property
    def _feature_unknowns(self) -> dict[str, Unknown]:
        (mean, precision), dim = self.observed.normal.parameters.values(), self.observed.normal_dim
        own = {"offset": Unknown((dim,), mean), "precision": Unknown((dim,), precision)}
        if self.observed.covariates:
            own["slopes"] = Unknown(
                (dim, "covariate"), Standardised(0.0, self.observed.normal.scale[:, None])
            )
        return own

    def _features(self, values: Values, *sums: np.ndarray) -> regression.Posterior:
        family, covariates = self.observed.normal.given(values), self.observed.regressors.shape[1]
        return regression.Posterior(family, self.loading_weight, covariates, *sums)

    def _values(self, completed: Completed | None) -> Completed:
        return completed or Completed(self.observed.normal_design)

    def _read(self, completed: Completed | None, moments: Moments) -> Reading:
        design, variances = self._values(completed)
        reading = regression.read(design, moments, self.observed.regressors)
        if variances is None:
            return reading
        return reading._replace(squares=reading.squares + variances @ moments.precision)

    def _complete(
        self, moments: Moments, scores: np.ndarray, noise: np.ndarray, rng: Any = None
    ) -> Completed | None:
        if not (intervals := self.observed.intervals):
            return None
        regressors = self.observed.with_regressors(scores)
        return censoring.complete(self.observed.normal_design, intervals, moments, regressors, noise, rng)

    def _sums(
        self, completed: Completed | None, scores: np.ndarray, noise: Any = None, spread: Any = None
    ) -> tuple:
        design, variances = self._values(completed)
        squares, *others = regression.sums(design, self.observed.with_regressors(scores), noise, spread)
        return squares + (0 if variances is None else noise @ variances), *others

    def _slid(
        self, rng: np.random.Generator, values: Values, scores: np.ndarray, cells: Completed | None
    ) -> Values:
        """Draw the coefficients again if the block has levels. These `cells` are then out of date."""
        if not (cells and (intervals := self.observed.intervals)) or self.observed.normal is self.family:
            return values
        coefficients, fixed = regression.coefficients(values), 1 + self.observed.regressors.shape[1]
        sigma = np.tile(np.exp(-values["precision"] / 2), (len(coefficients), 1))
        sigma[0] /= np.sqrt(self.observed.normal.mean_weight)
        sigma[fixed:] *= values.get("relevant", 1) / math.sqrt(self.loading_weight)
        regressors = np.insert(self.observed.with_regressors(scores), 0, 1.0, axis=1)
        sliding.slide(rng, intervals, cells.design.values, regressors, coefficients, sigma)
        return values | regression.by_name(coefficients, fixed)

    def residuals(self, values: Values, membership: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows' standardised Normal values less their means, NaN where missing, and their variances.

        A censored cell counts as its mean. The samples' own unknowns play no part.
        """
        variables, normal = BlockComponent.variables(self, values), self.observed.normal
        coefficients = np.column_stack(
            [self._slopes(variables), self._means(variables).T - normal.centre[:, None]]
        )
        coefficients = np.insert(coefficients / normal.scale[:, None], 0, 0.0, axis=1)
        precision, own = (
            normal.scale**2 / self._variances(variables, np),
            membership[self.observed.block.rows],
        )
        moments = Moments(np.log(precision), precision, coefficients.T * precision)
        cells = self._values(self._complete(moments, own, np.ones(len(own)))).design.columns(
            np.arange(len(precision))
        )
        return cells - self.observed.with_regressors(own) @ coefficients[:, 1:].T, 1 / precision

    # Results

    def explained(self, values: Values) -> float:
        """Return the share of a feature's variance within clusters that the covariates explain, on average."""
        variables, regressors = BlockComponent.variables(self, values), self.observed.regressors
        slopes, covariance = self._slopes(variables), np.atleast_2d(np.cov(regressors.T, ddof=0))
        variances = np.vecdot(slopes @ covariance, slopes)
        return float(np.mean(variances / (variances + self._variances(variables, np))))

    @property
    @override
    def coordinates(self) -> dict[str, np.ndarray]:
        own, covariates = {self.observed.normal_dim: self.observed.normal_names}, self.observed.covariates
        return super().coordinates | own | ({"covariate": covariates.labels} if covariates else {})

    @property
    @override
    def reported(self) -> dict[str, tuple[str, ...]]:
        """Loadings and scores are left out: they can be rotated at will, so no summary of them means anything."""
        own: dict[str, tuple[str, ...]] = {"mean": ("cluster", "feature"), "precision": ("feature",)}
        if self.observed.normal is not self.family:
            own = {"probability": ("cluster", "feature", *["level"] * bool(self.family.level_names()))}
        return own | (
            {"effects": (self.observed.normal_dim, "covariate")} if self.observed.covariates else {}
        )

    def _derived(self, variables: dict[str, Any], xp: Any) -> dict[str, Any]:
        variances = self._variances(variables, xp)[..., None, :] if self.observed.censors else None
        found = self.observed.profile(self._means(variables), variances, xp)
        if not self.observed.covariates:
            return found
        # The Normal value behind a level has no scale but that of its noise.
        unit = 1 if self.observed.normal is self.family else xp.sqrt(variables["precision"])[..., None]
        return found | {"effects": unit * self._slopes(variables) @ self.observed.effect_root.T}

    @override
    def variables(self, values: Values) -> Values:
        own = super().variables(values)
        return own | self._derived(own, np)

    def _baseline(self, variables: dict[str, Any]) -> Any:
        """Return each sample's offset + slopes . regressors. PyMC variables come through `of_samples`."""
        if not self.observed.covariates:
            return variables["offset"]
        regressors = variables.get("regressors", self.observed.every_regressor)
        return variables["offset"] + regressors @ variables["slopes"].T

    # PyMC

    @override
    def of_samples(self, variables: dict[str, Any], samples: Any) -> dict[str, Any]:
        import pytensor.tensor as pt

        if not self.observed.covariates:
            return variables
        return variables | {"regressors": pt.constant(self.observed.every_regressor)[samples]}

    def _declare_features(self, scope: Scope) -> Any:
        """Declare all but the switched coefficients, and return the standard deviation that those have."""
        import pymc as pm

        normal, names = self.observed.normal, {"mean": "offset", "precision": "precision"}
        priors = (
            scope.priors if normal is self.family else {name: getattr(normal, name) for name in normal.priors}
        )
        normal.declare(lambda name, *law: scope.declare(names[name], *law), priors)
        sigma = scope.variables["precision"] ** -0.5
        if self.observed.covariates:
            scope.declare("slopes", pm.Normal, 0.0, sigma[:, None])
        return sigma / math.sqrt(self.loading_weight)

    def _declare_derived(self, scope: Scope) -> None:
        import pytensor.tensor as pt

        for name, expression in self._derived(scope.variables, pt).items():
            scope.derive(name, self.reported[name], expression)

    def _symbolic_cells(self, x: Any, observed: Any, mean: Any, precision: Any) -> Any:
        """Return each row's log-likelihood, given the law of its Normal values."""
        import pytensor.tensor as pt

        root = pt.sqrt(precision)
        cells = pt.log(root / math.sqrt(2 * math.pi)) - ((x - mean) * root * observed) ** 2 / 2
        if self.observed.censors:
            cells = censoring.symbolic(cells, *self.observed.bounds(x, pt), mean, root, observed)
        return (cells * observed).sum(axis=-1)
