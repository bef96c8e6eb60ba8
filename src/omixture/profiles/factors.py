"""Correlated features, through latent factors."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, override

import numpy as np

from omixture.designs import PowerDesign
from omixture.families.base import Values
from omixture.families.normal import Normal
from omixture.numerics.components import principal_components, standardised
from omixture.numerics.linalg import apply, inverse_roots, masked_sums, outer_products
from omixture.profiles import inclusion, integration, latent, regression, rescaling
from omixture.profiles.base import BlockModel, Statistics
from omixture.profiles.integration import Scores
from omixture.profiles.scope import Scope

REFINEMENTS = 15


class Approximation(NamedTuple):
    """q(offsets, loadings, precisions) q(score means, score precision)."""

    features: regression.Posterior
    clusters: latent.Posterior
    moments: regression.Moments
    inclusion: np.ndarray
    kl: float


@dataclass(eq=False)
class Factors(BlockModel):
    """Samples cluster in a space of a few scores, and the features are a noisy linear map of it.

    ::

        x_i = offset + loadings f_i + noise        f_i | z_i = c ~ Normal(factor_mean_c, factor_precision^-1)

    The space has ``factors + k - 1`` dimensions, so the model contains ``x = mean_c + L g + noise``
    with free means and that many factors g. Labels are drawn with the scores integrated out; the
    scores are then drawn only as a step towards the other parameters.
    """

    family: Normal
    _last: tuple[Values, Scores] | None = field(default=None, init=False, repr=False)

    if TYPE_CHECKING:

        @cached_property
        @override
        def design(self) -> PowerDesign: ...

    @property
    def dimensions(self) -> int:
        """The number of scores."""
        return min(int(self.family.factors) + self.k - 1, self.n_features)

    @property
    @override
    def costs(self) -> tuple[float, float]:
        rows, p, size = len(self.block.rows), self.n_features, self.dimensions + 1
        sweep = 300_000 + self.stored_cells * (0.5 + 0.15 * size) + 30 * size * (rows + p)
        if isinstance(self.block.values, np.ndarray) and np.isnan(self.block.values.sum()):
            sweep += size**2 * (0.05 * rows * p + 20 * (rows + p))
        return sweep, 350_000 + rows * (self.k + 4) * (70 + size**2 / 2)

    def _key(self, name: str) -> str:
        return "loadings_own" if self.select and name == "loadings" else name

    def _loadings(self, values: Values) -> np.ndarray:
        return values["loadings_own"] * values["relevant"][..., None] if self.select else values["loadings"]

    def _scores(self, values: Values) -> Scores:
        # A sweep ends by drawing labels and the next begins by drawing scores, at the same values.
        if self._last is None or self._last[0] is not values:
            moments = regression.moments(values["offset"], self._loadings(values), values["precision"])
            self._last = (values, integration.integrate(self, moments, latent.density(values)))
        return self._last[1]

    @override
    def add_log_likelihood(self, values: Values, out: np.ndarray) -> None:
        out[self.block.rows] += self._scores(values).log_likelihood

    @override
    def augment(self, rng: np.random.Generator, labels: np.ndarray, values: Values) -> Values:
        scores = self._scores(values)
        pulled = apply(scores.root, scores.linear[labels[self.block.rows]])
        return values | {
            "scores": scores.own + apply(scores.root.mT, pulled + rng.standard_normal(pulled.shape))
        }

    @override
    def label_free(self, values: Values) -> Values:
        scores = self._scores(values)
        return values | {"scores": scores.own + scores.covariance @ scores.linear.mean(axis=0)}

    @cached_property
    def _pooled_totals(self) -> np.ndarray:
        return self.design.totals(np.ones((len(self.samples), 1)))

    def _regression_sums(self, scores: np.ndarray, uncertainty: Any = 0.0) -> Statistics:
        regressors, complete = np.column_stack([np.ones(len(scores)), scores]), self.design.complete
        gram = outer_products(regressors, regressors[:, 0], pooled=complete)
        gram[:, 1:, 1:] += uncertainty
        gram = gram if complete else masked_sums(self.design.mask.T, gram)
        return self._pooled_totals, self.design.cross(regressors), gram

    def _cluster_sums(self, membership: np.ndarray, scores: np.ndarray) -> Statistics:
        return tuple(map(self.weighted, (membership.sum(axis=0), membership.T @ scores, scores.T @ scores)))

    def _clusters(self, labels: np.ndarray, augmented: Values) -> latent.Posterior:
        return latent.Posterior(
            *self._cluster_sums(np.eye(self.k)[labels[self.block.rows]], augmented["scores"])
        )

    @override
    def draw(self, rng: np.random.Generator, labels: np.ndarray, augmented: Values) -> Values:
        features = regression.Posterior(self.family, *self._regression_sums(augmented["scores"]))
        indicators = inclusion.draw(rng, features.log_bayes, augmented) if self.select else {}
        values = self._draw_given(rng, features, self._clusters(labels, augmented), indicators)
        # A weighted likelihood does change with the scores' scale.
        return self._keyed(rescaling.draw(rng, values) if self.weight == 1 else values)

    def _draw_given(
        self,
        rng: np.random.Generator,
        features: regression.Posterior,
        clusters: latent.Posterior,
        indicators: Values,
    ) -> Values:
        return (
            indicators
            | features.draw(rng, indicators.get("relevant", np.ones(self.n_features)))
            | clusters.draw(rng)
        )

    def _keyed(self, values: Values) -> Values:
        return {self._key(name): value for name, value in values.items()}

    @override
    def term(self, labels: np.ndarray, augmented: Values) -> tuple:
        totals, shared = self._clusters(labels, augmented).running()
        return self._term(
            augmented["scores"], np.zeros((0, 0)), totals, latent.move, latent.log_predictive, shared
        )

    @override
    def log_evidence(self, labels: np.ndarray, augmented: Values, powers: np.ndarray) -> np.ndarray:
        apart = self._clusters(labels, augmented)
        together = latent.Posterior(
            apart.counts.sum(keepdims=True), apart.sums.sum(axis=0)[None], apart.squares
        )
        return powers * (apart.log_marginal - together.log_marginal)

    @override
    def add_expected_log_likelihood(self, q: Approximation, out: np.ndarray) -> Scores:
        scores = integration.integrate(self, q.moments, q.clusters.expected)
        out[self.block.rows] += scores.log_likelihood
        return scores

    def statistics(self, membership: np.ndarray, local: Scores | None = None) -> Statistics:
        """Take expectations under q(z_i, f_i), in which the scores depend on the label."""
        membership = membership[self.block.rows]
        if local is None:
            return self._starting_statistics(membership, *self.components(self.dimensions))
        own, _, covariance, linear, _ = local
        pull = membership @ linear
        mean = own + apply(covariance, pull)
        # Var(f_i) = S + S Var(linear_z) S. Where all rows share S, only the sum is needed.
        pooled = len(covariance) == 1
        weights = membership.sum(axis=0, keepdims=True) if pooled else membership
        spread = np.tensordot(weights, linear[:, :, None] * linear[:, None], 1)
        spread -= outer_products(pull, np.ones(len(pull)), pooled)
        uncertainty = covariance * (len(own) if pooled else 1) + covariance @ spread @ covariance
        pulled_sums = np.einsum("cab,cb->ca", np.tensordot(weights.T, covariance, 1), linear)
        clusters = (
            membership.sum(axis=0),
            membership.T @ own + pulled_sums,
            mean.T @ mean + uncertainty.sum(axis=0),
        )
        return self._regression_sums(mean, uncertainty) + tuple(map(self.weighted, clusters))

    def _starting_statistics(
        self, membership: np.ndarray, found: np.ndarray, variances: np.ndarray
    ) -> Statistics:
        """Take components as the scores, on the scale at which the loadings match their prior."""
        noise = max(1 - variances.sum() / self.n_features, 0.1)
        scores = np.pad(found * np.sqrt(variances / noise), [(0, 0), (0, self.dimensions - len(variances))])
        return self._regression_sums(scores) + self._cluster_sums(membership, scores)

    @override
    def _find_components(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Refine the principal components by factor analysis: this model with one cluster.

        That weights each feature by its precision and uses observed cells only, which brings out
        weak directions beneath strong ones.
        """
        found, variances = super()._find_components(count)
        if len(variances) == 0:
            return found, variances
        single = replace(
            self, family=replace(self.family, factors=len(variances)), k=1, weight=1
        ).sharing_data(self)
        everyone = np.ones((len(self.samples), 1))
        q = single.update(single._starting_statistics(everyone[self.block.rows], found, variances))
        for _ in range(REFINEMENTS):
            scores = single.add_expected_log_likelihood(q, np.zeros_like(everyone))
            q = single.update(single.statistics(everyone, scores), q)
        basis, _ = principal_components(
            standardised(scores.own + scores.covariance @ scores.linear[0]), count
        )
        # Directions are ranked against what the other features cannot predict of each one. Against the
        # fitted noise, a spare factor that has fixed on a single feature would look strong.
        loadings, precision = q.moments.coefficients[:, 1:], q.moments.weight
        leverage = precision * np.einsum("ja,ja->j", loadings @ scores.covariance.mean(axis=0), loadings)
        weights = -2 * q.moments.natural[0, 2] * np.maximum(1 - leverage, 0.01)
        correlations = standardised(self.design.columns(np.arange(self.n_features))).T @ basis / len(basis)
        _, singular, rotation = np.linalg.svd(
            correlations * np.sqrt(weights / weights.mean())[:, None], full_matrices=False
        )
        return basis @ rotation.T, singular**2

    @override
    def update(self, statistics: Statistics, previous: Any = None) -> Approximation:
        if previous and self.weight == 1:
            statistics = rescaling.optimise(
                statistics, previous.moments, previous.inclusion.sum(), previous.clusters.expected.precision
            )
        features, clusters = (
            regression.Posterior(self.family, *statistics[:3]),
            latent.Posterior(*statistics[3:]),
        )
        included, kl_included = np.ones(self.n_features), 0.0
        if self.select:
            included, kl_included = inclusion.update(features.log_bayes, previous and previous.inclusion)
        moments, kl_features = features.expected(included)
        return Approximation(features, clusters, moments, included, kl_included + kl_features + clusters.kl)

    @override
    def sample(self, rng: np.random.Generator, q: Approximation) -> Values:
        indicators = inclusion.sample(rng, q.inclusion) if self.select else {}
        return self._keyed(self._draw_given(rng, q.features, q.clusters, indicators))

    @property
    @override
    def per_cluster(self) -> tuple[str, ...]:
        return ("factor_mean",)

    @property
    @override
    def coordinates(self) -> dict[str, np.ndarray]:
        return super().coordinates | dict.fromkeys(("factor", "factor_"), np.arange(self.dimensions))

    @property
    def reported(self) -> dict[str, tuple[str, ...]]:
        """Loadings and scores are left out: they can be rotated at will, so no summary of them means anything."""
        return {"mean": ("cluster", "feature"), "precision": ("feature",)}

    @property
    @override
    def likelihood_variables(self) -> tuple[str, ...]:
        return ("offset", "loadings", "precision", "factor_mean", "factor_precision")

    @override
    def variables(self, values: Values) -> Values:
        plain = self.family.variables({"mean": values["offset"], "precision": values["precision"]})
        loadings = self._loadings(values) * self.family.scale[:, None]
        root = latent.unpack(values["factor_precision"], self.dimensions)
        return {
            "mean": plain["mean"][..., None, :] + values["factor_mean"] @ loadings.mT,
            "offset": plain["mean"],
            "loadings": loadings,
            "precision": plain["precision"],
            "factor_mean": values["factor_mean"],
            "factor_precision": root @ root.mT,
        }

    def _simulate_scores(self, rng: np.random.Generator, variables: Values, labels: np.ndarray) -> np.ndarray:
        root = inverse_roots(np.array(variables["factor_precision"][None]))[0]
        return variables["factor_mean"][labels] + rng.standard_normal((len(labels), self.dimensions)) @ root

    def _simulate_features(
        self, rng: np.random.Generator, variables: Values, scores: np.ndarray
    ) -> np.ndarray:
        return rng.normal(
            variables["offset"] + scores @ variables["loadings"].T, variables["precision"] ** -0.5
        )

    @override
    def simulate(
        self, rng: np.random.Generator, variables: Values, labels: np.ndarray, exposure: np.ndarray
    ) -> np.ndarray:
        return self._simulate_features(rng, variables, self._simulate_scores(rng, variables, labels))

    @override
    def simulate_given_observed(
        self, rng: np.random.Generator, values: Values, labels: np.ndarray
    ) -> np.ndarray:
        variables = self.variables(values)
        scores = self._simulate_scores(rng, variables, labels)
        scores[self.block.rows] = self.augment(rng, labels, values)["scores"]
        return self._simulate_features(rng, variables, scores)

    @override
    def declare(self, scope: Scope) -> None:
        import pymc as pm

        from omixture.families.transforms import Standardised

        per_feature, per_loading = scope.over("feature"), scope.over("feature", "factor")
        self.family.declare(
            lambda name, *a, **kw: per_feature("offset" if name == "mean" else name, *a, **kw)
        )
        latent.declare(scope, self.dimensions)
        sigma = (self.n_features * scope.variables["precision"][:, None]) ** -0.5
        transform = Standardised(0.0, self.family.scale[:, None])
        loadings = per_loading(self._key("loadings"), pm.Normal, 0.0, sigma, default_transform=transform)
        if self.select:
            loadings = per_loading("loadings", pm.Deterministic, loadings * inclusion.declare(scope)[:, None])
        mean = scope.variables["offset"] + scope.variables["factor_mean"] @ loadings.T
        scope.over("cluster", "feature")("mean", pm.Deterministic, mean)

    @override
    def symbolic_log_likelihood(self, variables: dict[str, Any], x: Any, observed: Any, exposure: Any) -> Any:
        return integration.symbolic_log_likelihood(self, variables, x, observed)
