"""The component whose clusters lie in a space of factor scores."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, override

import numpy as np

from omixture.families.base import Values
from omixture.families.links import Link, PositiveDefinite, Standardised
from omixture.model.component import BlockComponent, Collapsible, MeanField, Statistics, Unknown
from omixture.model.factors import integration, latent, refinement, regression, rescaling
from omixture.model.factors.integration import Scores
from omixture.numerics.linalg import apply, inverse_roots, outer_products

if TYPE_CHECKING:
    from omixture.model.scope import Scope


class Approximation(NamedTuple):
    """q(offsets, loadings, precisions) q(score means, score precision)."""

    features: regression.Posterior
    clusters: latent.Posterior
    moments: regression.Moments
    inclusion: np.ndarray | None
    kl: float


@dataclass(eq=False)
class Factors(BlockComponent, Collapsible, MeanField):
    """Samples cluster in a space of a few scores, and a `Normal` block's features are a noisy linear map of it.

    ::

        x_i = offset + loadings f_i + noise        f_i | z_i = c ~ Normal(factor_mean_c, factor_precision^-1)

    The space has ``factors + k - 1`` dimensions, so the model contains ``x = mean_c + L g + noise``
    with free means and that many factors g. Labels are drawn with the scores integrated out; the
    scores are then drawn only as a step towards the other parameters.
    """

    _last: tuple[Values, Scores] | None = field(default=None, init=False, repr=False)

    collapsible = True
    switched = ("loadings",)
    #: The block's weight is the power of p(scores | label) alone.
    cell_weight = 1.0

    @property
    def dimensions(self) -> int:
        """The number of scores."""
        return min(vars(self.family)["factors"] + self.k - 1, self.observed.n_features)

    @cached_property
    @override
    def unknowns(self) -> dict[str, Unknown]:
        mean, precision = self.family.parameters.values()
        return {
            "offset": Unknown(("feature",), mean),
            "loadings": Unknown(("feature", "factor"), Standardised(0.0, vars(mean)["scale"][:, None])),
            "precision": Unknown(("feature",), precision),
            "factor_mean": Unknown(("cluster", "factor"), Link()),
            "factor_precision": Unknown(("factor", "factor_"), PositiveDefinite()),
        }

    def _scores(self, values: Values) -> Scores:
        # A sweep ends by drawing labels and the next begins by drawing scores, at the same values.
        if self._last is None or self._last[0] is not values:
            moments = regression.moments(values["offset"], values["loadings"], values["precision"])
            design = self.observed.at(values)
            self._last = (values, integration.integrate(design, moments, latent.density(values), self.weight))
        return self._last[1]

    @override
    def add_log_likelihood(self, values: Values, out: np.ndarray) -> None:
        out[self.observed.block.rows] += self._scores(values).log_likelihood

    @override
    def augment(self, rng: np.random.Generator, labels: np.ndarray, values: Values) -> Values:
        scores = self._scores(values)
        pulled = apply(scores.root, scores.linear[labels[self.observed.block.rows]])
        deviations = apply(scores.root.mT, pulled + rng.standard_normal(pulled.shape))
        return values | {"scores": scores.own + deviations}

    def _cluster_sums(self, membership: np.ndarray, scores: np.ndarray) -> Statistics:
        return tuple(map(self.weighted, (membership.sum(axis=0), membership.T @ scores, scores.T @ scores)))

    def _clusters(self, labels: np.ndarray, values: Values) -> latent.Posterior:
        membership = np.eye(self.k)[labels[self.observed.block.rows]]
        return latent.Posterior(*self._cluster_sums(membership, values["scores"]))

    @override
    def draw(self, rng: np.random.Generator, labels: np.ndarray, values: Values) -> Values:
        sums = regression.sums(self.observed.at(values), values["scores"])
        features = regression.Posterior(self.family.given(values), *sums)
        values = values | self.selection.draw(rng, features, values)
        values |= features.draw(rng, values.get("relevant")) | self._clusters(labels, values).draw(rng)
        # A weighted likelihood does change with the scores' scale.
        return self.selection.switch(rescaling.draw(rng, values) if self.weight == 1 else values)

    @override
    def term(self, labels: np.ndarray, values: Values) -> tuple:
        arrays = values["scores"], np.zeros((0, 0)), *self._clusters(labels, values).running()
        return self._term(self.observed.at(values), latent.move, latent.log_predictive, *arrays)

    @override
    def log_evidence(self, labels: np.ndarray, values: Values, powers: np.ndarray) -> np.ndarray:
        apart = self._clusters(labels, values)
        counts, sums = apart.counts.sum(keepdims=True), apart.sums.sum(axis=0, keepdims=True)
        together = latent.Posterior(counts, sums, apart.squares)
        return powers * (apart.log_marginal - together.log_marginal)

    @override
    def reheat(self, rng: np.random.Generator, labels: np.ndarray, values: Values, power: float) -> Values:
        return values

    @override
    def label_free(self, values: Values) -> Values:
        scores = self._scores(values)
        return values | {"scores": scores.own + scores.covariance @ scores.linear.mean(axis=0)}

    @override
    def add_expected_log_likelihood(self, q: Approximation, out: np.ndarray) -> Scores:
        scores = integration.integrate(self.observed.design, q.moments, q.clusters.expected, self.weight)
        out[self.observed.block.rows] += scores.log_likelihood
        return scores

    def statistics(self, membership: np.ndarray, local: Scores | None = None) -> Statistics:
        """Take expectations under q(z_i, f_i), in which the scores depend on the label."""
        design, membership = self.observed.design, membership[self.observed.block.rows]
        if local is None:
            # Principal components are the first scores, on the scale at which the loadings match their prior.
            found, variances = self.principal_components(self.dimensions)
            noise = max(1 - variances.sum() / self.observed.n_features, 0.1)
            scores = np.zeros((len(found), self.dimensions))
            scores[:, : len(variances)] = found * np.sqrt(variances / noise)
            return regression.sums(design, scores) + self._cluster_sums(membership, scores)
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
        squares = mean.T @ mean + uncertainty.sum(axis=0)
        clusters = membership.sum(axis=0), membership.T @ own + pulled_sums, squares
        return regression.sums(design, mean, uncertainty) + tuple(map(self.weighted, clusters))

    @override
    def update(self, statistics: Statistics, previous: Any = None) -> Approximation:
        if previous and self.weight == 1:
            statistics = rescaling.optimise(statistics, previous.moments, previous.clusters.expected)
        features = regression.Posterior(self.family, *statistics[:3])
        clusters = latent.Posterior(*statistics[3:])
        inclusion, kl_inclusion = self.selection.update(features, previous and previous.inclusion)
        moments, kl_features = features.expected(inclusion)
        return Approximation(features, clusters, moments, inclusion, kl_inclusion + kl_features + clusters.kl)

    @override
    def sample(self, rng: np.random.Generator, q: Approximation) -> Values:
        values = self.selection.sample(rng, q.inclusion)
        values |= q.features.draw(rng, values.get("relevant")) | q.clusters.draw(rng)
        return self.selection.switch(values)

    @override
    def _find_principal_components(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        found, variances = super()._find_principal_components(count)
        if not len(variances):
            return found, variances
        observed = self.observed.with_family(replace(self.family, factors=len(variances)))  # type: ignore[call-arg]
        return refinement.refine(Factors(observed, 1, 1.0, self.select, [(count, found, variances)]), count)

    @property
    @override
    def costs(self) -> tuple[float, float]:
        values, size = self.observed.block.values, self.dimensions + 1
        rows, p = values.shape
        sweep = 300_000 + self._stored_cells * (0.5 + 0.15 * size) + 30 * size * (rows + p)
        if isinstance(values, np.ndarray) and np.isnan(values.sum()):
            sweep += size**2 * (0.05 * rows * p + 20 * (rows + p))
        return sweep, 350_000 + rows * (self.k + 4) * (70 + size**2 / 2)

    @property
    @override
    def coordinates(self) -> dict[str, np.ndarray]:
        return super().coordinates | dict.fromkeys(("factor", "factor_"), np.arange(self.dimensions))

    @property
    def reported(self) -> dict[str, tuple[str, ...]]:
        """Loadings and scores are left out: they can be rotated at will, so no summary of them means anything."""
        return {"mean": ("cluster", "feature"), "precision": ("feature",)}

    @override
    def variables(self, values: Values) -> Values:
        own = super().variables(values)
        return own | {"mean": own["offset"][..., None, :] + own["factor_mean"] @ own["loadings"].mT}

    @override
    def cells(self, rng: np.random.Generator, variables: Values, labels: np.ndarray) -> Values:
        root = inverse_roots(np.array(variables["factor_precision"][None]))[0]
        scores = variables["factor_mean"][labels] + rng.standard_normal((len(labels), self.dimensions)) @ root
        return variables | {"mean": variables["offset"] + scores @ variables["loadings"].T}

    @override
    def cells_given_data(self, rng: np.random.Generator, values: Values, labels: np.ndarray) -> Values:
        variables, scores = self.variables(values), self.augment(rng, labels, values)["scores"]
        cells = self.cells(rng, variables, labels)
        cells["mean"][self.observed.block.rows] = variables["offset"] + scores @ variables["loadings"].T
        return cells

    @override
    def declare(self, scope: Scope) -> None:
        import pymc as pm

        own = scope.variables
        names = {"mean": "offset", "precision": "precision"}
        self.family.declare(lambda name, *law: scope.declare(names[name], *law), scope.priors)
        latent.declare(scope.declare, self.dimensions)
        sigma = (self.observed.n_features * own["precision"][:, None]) ** -0.5
        self.selection.declare(scope, lambda declare: declare("loadings", pm.Normal, 0.0, sigma))
        scope.derive("mean", ("cluster", "feature"), own["offset"] + own["factor_mean"] @ own["loadings"].T)

    @override
    def symbolic_log_likelihood(self, variables: dict[str, Any], x: Any, observed: Any, exposure: Any) -> Any:
        parameters = [variables[name] for name in self.unknowns]
        complete = self.observed.design.complete
        return integration.symbolic(parameters, x, observed, self.dimensions, self.weight, complete)
