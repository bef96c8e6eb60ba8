"""The component whose clusters lie in a space of factor scores, with Normal scores and noise."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, override

import numpy as np

from omixture.families.base import Values
from omixture.families.links import Link, PositiveDefinite, Standardised
from omixture.model import sharing
from omixture.model.component import Collapsible, MeanField, Statistics, Unknown
from omixture.model.factors import integration, latent, regression, rescaling
from omixture.model.factors.censoring import Completed
from omixture.model.factors.features import RegressedFeatures
from omixture.model.factors.integration import Conditional, Scores
from omixture.model.sharing import Regressors, Shared
from omixture.numerics.components import noise_share, robust_components, weighted_components
from omixture.numerics.linalg import inverse_root

if TYPE_CHECKING:
    from omixture.model.scope import Scope


class Approximation(NamedTuple):
    """q(offsets, loadings, precisions) q(score means, score precision)."""

    features: regression.Posterior
    clusters: latent.Posterior
    moments: regression.Moments
    density: latent.Density
    inclusion: np.ndarray | None
    kl: float


@dataclass(eq=False)
class Factors(RegressedFeatures, Collapsible, MeanField):
    """Samples cluster in a space of a few scores, and a `Normal` block's features are a noisy linear map of it.

    ::

        x_i = offset + loadings f_i + noise        f_i | z_i = c ~ Normal(factor_mean_c, factor_precision^-1)

    The space has ``factors + k - 1`` dimensions, so the model contains ``x = mean_c + L g + noise``
    with free means and that many factors g. Labels are drawn with the scores integrated out; the
    scores are then drawn only as a step towards the other parameters.
    """

    _last: tuple[Values, Any] | None = field(default=None, init=False, repr=False)

    collapsible = True
    switched = ("loadings",)
    #: The block's weight is the power of p(scores | label) alone.
    cell_weight = 1.0
    #: How many samples the prior of the scores' covariance is worth.
    prior_samples = 0.0

    @cached_property
    def dimensions(self) -> int:
        """The number of scores."""
        return min(max(self.observed.family.factors + self.k - 1, 1), self.observed.n_features)

    @property
    @override
    def loading_weight(self) -> float:
        return self.observed.n_features / (self.observed.family.factor_variance or 1.0)

    @cached_property
    @override
    def unknowns(self) -> dict[str, Unknown]:
        own = self._feature_unknowns | {
            "loadings": Unknown(
                ("feature", "factor"), Standardised(0.0, self.observed.normal.scale[:, None])
            ),
            "factor_mean": Unknown(("cluster", "factor"), Link()),
            "factor_precision": Unknown(("factor", "factor_"), PositiveDefinite()),
        }
        return own | ({"score_slopes": Unknown(("covariate", "factor"), Link())} if "slopes" in own else {})

    # Sampling

    def _density(self, density: latent.Density) -> latent.Density:
        return density.weighted(self.weight, self.dimensions)

    def _integrate(self, moments: regression.Moments, density: latent.Density) -> Conditional:
        rows, reading, density = self.observed.block.rows, self._read(None, moments), self._density(density)
        return integration.integrate(
            rows, self.k, reading, density, self.observed.regressors, *np.ones((2, len(rows)))
        )

    def _at(self, values: Values) -> Conditional:
        return self._integrate(regression.moments(values), latent.density(values))

    def _conditional(self, values: Values) -> Conditional:
        # Labels are drawn and then scores, at the same values.
        if (last := self._last) is None or last[0] is not values:
            last = self._last = (values, self._at(values))
        return last[1]

    def _regressors(self, labels: np.ndarray, values: Values) -> Regressors:
        rows = self.observed.block.rows
        drawn = Regressors.drawn(self.k, labels[rows], values["shared"][rows] if self.shared else None)
        return drawn.followed_by(self.observed.regressors)

    @override
    def add_log_likelihood(self, values: Values, out: np.ndarray) -> None:
        sharing.integrate([self._conditional(values).message], out)

    @override
    def augment(self, rng: np.random.Generator, labels: np.ndarray, values: Values) -> Values:
        return values | {"scores": self._conditional(values).draw(rng, self._regressors(labels, values))}

    def _score_scales(self, values: Values) -> np.ndarray:
        return np.ones(len(self.observed.block.rows))

    def _cells(self, values: Values) -> Completed | None:
        return None

    def _cell_sums(self, values: Values) -> Statistics:
        return self._sums(None, values["scores"])

    def _clusters(self, *sums: Any) -> latent.Posterior:
        return latent.Posterior(self.k, self.dimensions, self.prior_samples, *sums)

    @override
    def draw(self, rng: np.random.Generator, labels: np.ndarray, values: Values) -> Values:
        features = self._features(values, self.observed.normal_design.pooled[0, 0], *self._cell_sums(values))
        sums = Scores(self._regressors(labels, values), values["scores"]).sums(self._score_scales(values))
        values = values | self.selection.draw(rng, features, values)
        values = self._slid(
            rng, values | features.draw(rng, values.get("relevant")), values["scores"], self._cells(values)
        )
        values |= self._clusters(*map(self.weighted, sums)).draw(rng, self.shared)
        if self.weight == 1:  # A weighted likelihood does change with the scores' scale.
            values = rescaling.draw(rng, values, self.loading_weight, self.prior_samples)
        return self.selection.switch(values)

    def _own_scores(self, values: Values) -> np.ndarray:
        """Return the scores less the part that the shared factors and the covariates explain."""
        scores = values["scores"]
        if self.shared:
            scores = scores - values["shared"][self.observed.block.rows] @ values["shared_loadings"]
        return (
            scores - self.observed.regressors @ values["score_slopes"] if "score_slopes" in values else scores
        )

    def _collapsed(self, k: int, labels: np.ndarray, values: Values) -> latent.Posterior:
        """Condition on the coefficients that are not the clusters', each row of which counts as one more sample."""
        scores = Scores(Regressors.drawn(k, labels[self.observed.block.rows]), self._own_scores(values))
        (n, moments), q = map(self.weighted, scores.sums(self._score_scales(values))), self.dimensions
        for held in (values[name] for name in latent.COEFFICIENTS[1:] if name in values):
            n, moments[-q:, -q:] = n + len(held), moments[-q:, -q:] + held.T @ held
        return latent.Posterior(k, q, self.prior_samples, n, moments)

    @override
    def term(self, labels: np.ndarray, values: Values) -> tuple:
        arrays = (
            self._own_scores(values),
            np.zeros((0, 0)),
            *self._collapsed(self.k, labels, values).running(),
        )
        design = replace(self.observed.normal_design, exposure=self._score_scales(values))
        return self._term(design, latent.move, latent.log_predictive, *arrays)

    @override
    def log_evidence(self, labels: np.ndarray, values: Values, powers: np.ndarray) -> np.ndarray:
        apart, together = self._collapsed(self.k, labels, values), self._collapsed(1, 0 * labels, values)
        return powers * (apart.log_marginal - together.log_marginal)

    @override
    def reheat(self, rng: np.random.Generator, labels: np.ndarray, values: Values, power: float) -> Values:
        return values

    @override
    def label_free(self, values: Values) -> Values:
        regressors = self._regressors(np.zeros(len(self.observed.samples), int), values)
        regressors.values[:, : self.k] = 1 / self.k
        return values | {"scores": self._conditional(values).given(regressors).mean}

    # Coordinate ascent

    @override
    def add_expected_log_likelihood(self, q: Approximation, out: np.ndarray, latent: Any = None) -> Any:
        return self._integrate(q.moments, q.density)

    @override
    def _find_components(self, columns: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        # The Normal values behind levels all have the same noise.
        return (weighted_components if self.observed.normal is self.family else robust_components)(
            columns, count
        )

    @cached_property
    def first_scores(self) -> np.ndarray:
        """Principal components, on the scale at which the loadings match their prior."""
        (found, variances), p = self.principal_components(self.dimensions), self.observed.n_features
        scores = np.zeros((len(found), self.dimensions))
        scores[:, : len(variances)] = found * np.sqrt(
            variances / noise_share(variances, p) * self.loading_weight / p
        )
        return scores

    def _scores(self, membership: np.ndarray, local: Conditional | None, shared: Shared) -> Scores:
        """Take expectations under q(z_i, g_i, f_i), in which the scores depend on the label."""
        regressors = shared.regressors(membership, self.observed.block.rows, self.shared)
        regressors = regressors.followed_by(self.observed.regressors)
        return local.given(regressors) if local else Scores.known(regressors, self.first_scores)

    def _statistics(self, scores: Scores, cell_sums: Statistics, scale: np.ndarray) -> Statistics:
        return self.observed.normal_design.pooled[0, 0], *cell_sums, *map(self.weighted, scores.sums(scale))

    @override
    def expect(self, membership: np.ndarray, local: Any, shared: Shared) -> tuple[Statistics, Any]:
        design, scores = self.observed.design, self._scores(membership, local, shared)
        ones = np.ones(len(design.rows))
        cell_sums = self._sums(None, scores.mean, spread=scores.variance(ones, design.complete))
        return self._statistics(scores, cell_sums, ones), None

    @override
    def update(self, statistics: Statistics, previous: Any = None) -> Approximation:
        if previous and self.weight == 1:
            priors = self.loading_weight, self.prior_samples
            statistics = rescaling.optimise(statistics, previous.moments, previous.density, *priors)
        features, clusters = self._features({}, *statistics[:4]), self._clusters(*statistics[4:])
        inclusion, kl_inclusion = self.selection.update(features, previous and previous.inclusion)
        (moments, kl_features), (density, kl_clusters) = features.expected(inclusion), clusters.expected()
        kl = kl_inclusion + kl_features + kl_clusters
        return Approximation(features, clusters, moments, density, inclusion, kl)

    @override
    def sample(self, rng: np.random.Generator, q: Approximation) -> Values:
        values = self.selection.sample(rng, q.inclusion)
        values |= q.features.draw(rng, values.get("relevant")) | q.clusters.draw(rng, self.shared)
        return self.selection.switch(values)

    @property
    @override
    def costs(self) -> tuple[float, float]:
        values, size = self.observed.block.values, self.dimensions + 1 + self.observed.regressors.shape[1]
        rows, p = values.shape
        sweep = 250_000 + self._stored_cells * (0.5 + 0.1 * size) + 20 * size * (rows + p)
        if isinstance(values, np.ndarray) and np.isnan(values.sum()):
            sweep += size**2 * (0.03 * rows * p + 5 * (rows + p))
        return sweep, 100_000 + rows * (self.k + 4) * (70 + size**2 / 2)

    # Results

    @property
    @override
    def coordinates(self) -> dict[str, np.ndarray]:
        return super().coordinates | dict.fromkeys(("factor", "factor_"), np.arange(self.dimensions))

    @override
    def described(self) -> list[str]:
        return [*super().described(), f"clusters in {self.dimensions} dimensions of factor scores"]

    @override
    def _means(self, variables: dict[str, Any]) -> Any:
        return variables["offset"][..., None, :] + variables["factor_mean"] @ variables["loadings"].mT

    @override
    def _variances(self, variables: dict[str, Any], xp: Any) -> Any:
        covariance, loadings = xp.linalg.inv(variables["factor_precision"]), variables["loadings"]
        if self.shared:
            covariance = covariance + variables["shared_loadings"].mT @ variables["shared_loadings"]
        return 1 / variables["precision"] + (loadings @ covariance * loadings).sum(axis=-1)

    @override
    def _slopes(self, variables: dict[str, Any]) -> Any:
        return variables["slopes"] + variables["loadings"] @ variables["score_slopes"].mT

    def _score_means(self, variables: dict[str, Any], labels: Any, samples: Any = slice(None)) -> Any:
        """Return the mean scores of samples that have these labels, leaving out the shared factors."""
        means = variables["factor_mean"][labels]
        if not self.observed.covariates:
            return means
        return means + self.observed.every_regressor[samples] @ variables["score_slopes"]

    def _new_scores(self, rng: np.random.Generator, variables: Values, labels: np.ndarray) -> np.ndarray:
        """Draw the deviations of new samples' scores from their clusters' means."""
        root = inverse_root(np.array(variables["factor_precision"], order="C"))
        return rng.standard_normal((len(labels), self.dimensions)) @ root

    @override
    def cells(self, rng: np.random.Generator, variables: Values, labels: np.ndarray) -> Values:
        scores = self._score_means(variables, labels) + self._new_scores(rng, variables, labels)
        return variables | {"mean": self._baseline(variables) + scores @ variables["loadings"].T}

    @override
    def cells_given_data(self, rng: np.random.Generator, values: Values, labels: np.ndarray) -> Values:
        variables, own = self.variables(values), self.augment(rng, labels, values)["scores"]
        scores = self._score_means(variables, labels) + self._new_scores(rng, variables, labels)
        scores[self.observed.block.rows] = own
        return variables | {"mean": self._baseline(variables) + scores @ variables["loadings"].T}

    def distances(self, values: Values, labels: np.ndarray, shared: Shared | None) -> np.ndarray:
        """Return the squared Mahalanobis distance of each row's expected scores from its cluster's."""
        shared = shared or Shared.known(np.zeros((len(labels), 0)), self.k)
        values = values | {"shared": shared.mean[np.arange(len(labels)), labels]}
        regressors = self._regressors(labels, values)
        return Scores(regressors, self._conditional(values).given(regressors).mean).distances(
            latent.density(values)
        )

    # PyMC

    @override
    def declare(self, scope: Scope) -> None:
        import pymc as pm

        sigma = self._declare_features(scope)[:, None]
        latent.declare(scope.declare, self.dimensions, self.prior_samples, self.unknowns)
        self.selection.declare(scope, lambda declare: declare("loadings", pm.Normal, 0.0, sigma))
        self._declare_derived(scope)

    @override
    def symbolic_log_likelihood(self, variables: dict[str, Any], x: Any, observed: Any, exposure: Any) -> Any:
        residual, complete = x - self._baseline(variables), self.observed.design.complete
        return integration.symbolic(variables, residual, observed, self.dimensions, self.weight, complete)
