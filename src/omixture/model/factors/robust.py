"""The default factor component: heavy tails, censored cells, and factors that blocks share."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, override

import numpy as np

from omixture.families.base import Values
from omixture.families.links import Link, Log
from omixture.io.tables import is_lazy
from omixture.model.component import BlockComponent, Local, Statistics, Unknown
from omixture.model.factors import censoring, integration, latent, regression, tails
from omixture.model.factors.censoring import Completed
from omixture.model.factors.component import Approximation, Factors
from omixture.model.factors.integration import Conditional, Scores
from omixture.model.factors.regression import Moments, Reading
from omixture.model.factors.tails import Scales
from omixture.model.sharing import Message, Shared

if TYPE_CHECKING:
    from omixture.model.scope import Scope


#: The nanoseconds, by `costs`, that repeated draws of one block may add up to.
REPEATING = 5e6


class Latent(NamedTuple):
    """What makes the block an ordinary factor model: drawn, or expected under an approximation."""

    #: The precision scales u of the noise and v of the scores.
    noise: Scales
    spread: Scales
    #: The Normal values, unless they are the block's own. It does not hold those, since it is sent to workers.
    completed: Completed | None


class Integrated(NamedTuple):
    """The block at one value of its parameters, given `latent`, with the scores integrated out."""

    conditional: Conditional
    latent: Latent
    moments: Moments
    density: latent.Density
    reading: Reading

    @property
    def message(self) -> Message:
        """Its log-likelihood."""
        return self.conditional.message


@dataclass(eq=False)
class RobustFactors(Factors, Local):
    """Each sample's scores are unknowns of the model, and a block's cells depend on its label through them alone.

    ::

        f_i | z_i = c, g_i  ~  StudentT(degrees, factor_mean_c + g_i shared_loadings, factor_precision^-1)
        u_i                 ~  Gamma(degrees / 2, degrees / 2)
        y_ij | f_i, u_i     ~  Normal(offset_j + loadings_j . f_i, 1 / (u_i precision_j))

    Any covariates shift the means of both f and y.
    The data are y, or an interval that holds it. Levels have no noise scale u. Given the `Latent` variables
    everything is Normal, so labels are drawn with the scores and the shared factors g integrated out.
    """

    prior_samples = 10.0
    local = True

    @property
    def degrees(self) -> float:
        """The degrees of freedom of the scores."""
        return self.observed.family.degrees

    @property
    def noise_degrees(self) -> float:
        """The degrees of freedom of the noise."""
        return self.degrees if self.observed.normal is self.family else math.inf

    @cached_property
    @override
    def unknowns(self) -> dict[str, Unknown]:
        own = super().unknowns | {"scores": Unknown(("row", "factor"), Link())}
        if self.noise_degrees < math.inf:
            own["noise_scale"] = Unknown(("row",), Log())
        if self.shared:
            own["shared_loadings"] = Unknown(("sharing", "factor"), Link())
            own["shared"] = Unknown(("obs", "sharing"), Link())
        return own

    def _local(
        self, given: Latent, moments: Moments, density: latent.Density, reading: Reading
    ) -> Integrated:
        (u, noise_terms), (v, spread_terms), rows = given.noise, given.spread, self.observed.block.rows
        conditional = integration.integrate(
            rows, self.k, reading, density, self.observed.regressors, u, v, noise_terms + spread_terms
        )
        return Integrated(conditional, given, moments, density, reading)

    def _scales(self, scores: Scores, density: latent.Density, reading: Reading, rng: Any = None) -> tuple:
        noise = tails.update(self.noise_degrees, reading.count, scores.residuals(reading), rng)
        return noise, tails.update(self.degrees, self.dimensions, scores.distances(density), rng)

    # Sampling. A chain's values hold an `Integrated` once it has made a sweep, and a PyMC point never does.

    def _with_latent(self, rng: np.random.Generator, labels: np.ndarray, values: Values) -> Any:
        """Draw the censored cells, and then both scales, given the scores."""
        moments, density, scores = (
            regression.moments(values),
            self._density(latent.density(values)),
            values["scores"],
        )
        completed = self._complete(
            moments, scores, np.exp(values.get("noise_scale", np.zeros(len(scores)))), rng
        )
        reading = self._read(completed, moments)
        noise, spread = self._scales(Scores(self._regressors(labels, values), scores), density, reading, rng)
        return self._holding(values, self._local(Latent(noise, spread, completed), moments, density, reading))

    def _holding(self, values: Values, local: Integrated) -> Any:
        noise = {"noise_scale": np.log(local.latent.noise.values)} if "noise_scale" in self.unknowns else {}
        return values | noise | {"integrated": local}

    @override
    def augment(self, rng: np.random.Generator, labels: np.ndarray, values: Values) -> Values:
        return values if "integrated" in values else self._with_latent(rng, labels, values)

    @override
    def draw(self, rng: np.random.Generator, labels: np.ndarray, values: Values) -> Values:
        for repeat in range(self.repeats):
            values = self.settle(rng, labels, values, values.get("shared")) if repeat else values
            values = self._with_latent(
                rng, labels, self._with_common_noise(rng, super().draw(rng, labels, values))
            )
        return values

    def _with_common_noise(self, rng: np.random.Generator, values: Values) -> Values:
        """Move the samples' noise scales against the features' precisions."""
        if "noise_scale" not in values:
            return values
        prior = regression.precisions_prior(self.observed.normal.given(values), self.loading_weight, values)
        shift = math.log(tails.common_factor(rng, self.degrees, np.exp(values["noise_scale"]), *prior))
        moved = {"noise_scale": values["noise_scale"] + shift, "precision": values["precision"] - shift}
        if self.select:  # The loadings that are left out keep their size relative to the noise.
            moved["loadings_own"] = (
                values["loadings_own"] * np.where(values["relevant"], 1, math.exp(shift / 2))[:, None]
            )
        return values | moved

    @cached_property
    def repeats(self) -> int:
        """How often a sweep draws the block. Levels move as slowly as they say little about the values behind them."""
        if self.observed.normal is self.family or (affordable := REPEATING // self._cost) < 2:
            return 1
        counts, _, squares = self.observed.normal_design.pooled[0].sum(axis=1)
        return max(int(min(counts / max(squares, 1e-300), affordable)), 1)

    @override
    def _conditional(self, values: Any) -> Conditional:
        return values["integrated"].conditional

    @override
    def _score_scales(self, values: Any) -> np.ndarray:
        return values["integrated"].latent.spread.values

    @override
    def _cells(self, values: Any) -> Completed | None:
        return values["integrated"].latent.completed

    @override
    def _cell_sums(self, values: Any) -> Statistics:
        noise, _, completed = values["integrated"].latent
        return self._sums(completed, values["scores"], noise.values)

    @override
    def message(self, values: Any) -> Message | None:
        return values["integrated"].message if "integrated" in values else None

    @override
    def settle(self, rng: np.random.Generator, labels: np.ndarray, values: Values, shared: Any) -> Values:
        values = values | {"shared": shared} if self.shared else values
        return values | {"scores": self._conditional(values).draw(rng, self._regressors(labels, values))}

    @override
    def add_log_likelihood(self, values: Values, out: np.ndarray) -> None:
        """Add log p(f_i | c, g_i) + log p(x_i | f_i, u_i)."""
        rows, f, moments = self.observed.block.rows, values["scores"], regression.moments(values)
        log_u, density = values.get("noise_scale", np.zeros(len(f))), self._density(latent.density(values))
        # At its own scores, the bound that the censored cells' means give is exact.
        reading = self._read(self._complete(moments, f, np.exp(log_u)), moments)
        by_cluster = [Scores(self._regressors(np.full(len(out), c), values), f) for c in range(self.k)]
        cells = (
            reading.constant + (reading.count * log_u - np.exp(log_u) * by_cluster[0].residuals(reading)) / 2
        )
        distances = np.column_stack([scores.distances(density) for scores in by_cluster])
        out[rows] += (
            cells[:, None] + density.constant + tails.log_kernel(self.degrees, self.dimensions, distances)
        )

    # Coordinate ascent

    @cached_property
    def _first_latent(self) -> Latent:
        """Start both scales at one, and each censored cell at its mean under a standard normal."""
        (n, p), design = self.observed.block.values.shape, self.observed.normal_design
        count, q = np.full(n, float(p)) if design.complete else design.counts, self.dimensions
        standard = Moments(np.zeros(p), np.ones(p), np.zeros((1 + self.observed.regressors.shape[1], p)))
        completed = self._complete(standard, np.zeros((n, 0)), np.ones(n))
        noise, spread = (
            tails.update(self.noise_degrees, count, count),
            tails.update(self.degrees, q, np.full(n, q)),
        )
        return Latent(noise, spread, completed)

    @override
    def add_expected_log_likelihood(
        self, q: Approximation, out: np.ndarray, latent: Any = None
    ) -> Integrated:
        latent = latent or self._first_latent
        return self._local(
            latent, q.moments, self._density(q.density), self._read(latent.completed, q.moments)
        )

    def _updated(self, local: Integrated, scores: Scores) -> Latent:
        noise, spread = self._scales(scores, local.density, local.reading)
        return Latent(noise, spread, self._complete(local.moments, scores.mean, noise.values))

    @override
    def expect(self, membership: np.ndarray, local: Any, shared: Shared) -> tuple[Statistics, Latent]:
        scores = self._scores(membership, local and local.conditional, shared)
        (u, _), (v, _), completed = given = self._updated(local, scores) if local else self._first_latent
        spread = scores.variance(u, self.observed.normal_design.complete)
        return self._statistics(scores, self._sums(completed, scores.mean, u, spread), v), given

    # Samples whose own unknowns were not kept

    @property
    @override
    def censored(self) -> bool:
        return self.observed.censors

    @override
    def estimate(self, labels: np.ndarray, values: Any, shared: Shared | None) -> Values:
        """Make one round of coordinate ascent on the scales, and one of Newton's method for censored cells."""
        if shared is None:
            moments, density = regression.moments(values), self._density(latent.density(values))
            scores, reading = self._score_means(values, labels)[self.observed.block.rows], None
            noise, spread, _ = self._first_latent
        else:
            conditional, _, moments, density, reading = values["integrated"]
            found = self._scores(np.eye(self.k)[labels], conditional, shared)
            scores, (noise, spread) = found.mean, self._scales(found, density, reading)
        return self._around(values, scores, noise, spread, moments, density, reading)

    @override
    def expanded(self, values: Any) -> Values:
        if not self.censored:
            return values
        _, (noise, spread, _), moments, density, _ = values["integrated"]
        return self._around(values, values["scores"], noise, spread, moments, density)

    @override
    def like(self, values: Any, estimated: Any) -> Values:
        scores, (noise, spread, _) = np.zeros(0), estimated["integrated"].latent
        return self._around(
            values, scores, noise, spread, regression.moments(values), self._density(latent.density(values))
        )

    def _around(
        self,
        values: Values,
        scores: np.ndarray,
        noise: Scales,
        spread: Scales,
        moments: Moments,
        density: latent.Density,
        reading: Reading | None = None,
    ) -> Values:
        """Integrate given the scales, with any censored cells' likelihood expanded around these scores."""
        if completed := self._complete(moments, scores, noise.values):
            reading = censoring.loosened(
                self._read(completed, moments), completed, moments, scores, noise.values
            )
        reading = reading or self._read(completed, moments)
        return self._holding(values, self._local(Latent(noise, spread, completed), moments, density, reading))

    @property
    def _cost(self) -> float:
        (rows, p), share = (
            self.observed.block.values.shape,
            0.3 if self.observed.normal is self.family else 1.0,
        )
        return super().costs[0] + 100_000 + rows * (10 * self.dimensions + 30 * self.censored * share * p)

    @property
    @override
    def costs(self) -> tuple[float, float]:
        return self._cost * (1 if is_lazy(self.observed.block.values) else self.repeats), super().costs[1]

    # Results

    @property
    @override
    def coordinates(self) -> dict[str, np.ndarray]:
        shared = {"sharing": np.arange(self.shared)} if self.shared else {}
        return super().coordinates | shared | {"row": self.observed.ids.to_numpy()}

    @override
    def cells(self, rng: np.random.Generator, variables: Values, labels: np.ndarray) -> Values:
        """Describe each row's cells. Those that have the block keep their own unknowns, if the variables hold any."""
        deviations = self._new_scores(rng, variables, labels)
        scores = self._score_means(variables, labels) + deviations / np.sqrt(
            tails.from_prior(rng, self.degrees, labels)
        )
        if self.shared:
            scores += (
                variables.get("shared", rng.standard_normal((len(labels), self.shared)))
                @ variables["shared_loadings"]
            )
        noise = tails.from_prior(rng, self.noise_degrees, labels)
        if "scores" in variables:
            rows = self.observed.block.rows
            scores[rows], noise[rows, 0] = variables["scores"], variables.get("noise_scale", 1.0)
        mean = scores @ variables["loadings"].T
        mean += self._baseline(variables)
        return self.observed.variables(mean, noise * variables["precision"])

    @override
    def cells_given_data(self, rng: np.random.Generator, values: Values, labels: np.ndarray) -> Values:
        return self.cells(rng, BlockComponent.variables(self, values), labels)

    # PyMC

    @override
    def declare(self, scope: Scope) -> None:
        import pymc as pm

        super().declare(scope)
        own, rows, degrees = scope.variables, self.observed.block.rows, self.degrees
        if self.noise_degrees < math.inf:
            scope.declare("noise_scale", pm.Gamma, degrees / 2, degrees / 2)
        if self.shared:
            scope.declare("shared", pm.Normal, 0.0, 1.0)
        if scope.labels is None:  # Their density is then a mixture, which `symbolic_log_prior` supplies.
            scope.declare("scores", pm.Flat)
            return
        mean = self._score_means(own, scope.labels[rows], rows)
        mean += own["shared"][rows] @ own["shared_loadings"] if self.shared else 0
        law: tuple = (pm.MvNormal,) if degrees == math.inf else (pm.MvStudentT, degrees)
        scores = scope.declare("scores", *law, mu=mean, tau=own["factor_precision"])
        if self.weight != 1:
            weighted = self.symbolic_log_prior(own, rows)[np.arange(len(rows)), scope.labels[rows]]
            unweighted = pm.logp(law[0].dist(*law[1:], mu=mean, tau=own["factor_precision"]), scores)
            scope.add("weight", ("row",), pm.Potential, weighted - unweighted)

    def _of(self, samples: Any) -> Any:
        """Return these samples' rows, as a tensor, with -1 for those that lack the block."""
        import pytensor.tensor as pt

        return pt.constant(self.observed.block.row_of(len(self.observed.samples)))[samples]

    @override
    def of_samples(self, variables: dict[str, Any], samples: Any) -> dict[str, Any]:
        rows = self._of(samples)
        return super().of_samples(variables, samples) | {
            name: variables[name][rows] for name in ("scores", "noise_scale") if name in variables
        }

    @override
    def symbolic_log_prior(self, variables: dict[str, Any], samples: Any) -> Any:
        import pytensor.tensor as pt

        rows, q, mean = self._of(samples), self.dimensions, variables["factor_mean"]
        f, precision = variables["scores"][rows], variables["factor_precision"]
        own = f - variables["shared"][samples] @ variables["shared_loadings"] if self.shared else f
        if self.observed.covariates:
            own = own - self.of_samples(variables, samples)["regressors"] @ variables["score_slopes"]
        constant = integration.symbolic_density(mean, precision, q, self.weight).constant
        distances = (own @ precision * own).sum(axis=1)[:, None] + (mean @ precision * mean).sum(axis=1)
        distances = self.weight * (distances - 2 * own @ precision @ mean.T)
        distances += max(1 - self.weight, 0) * (f**2).sum(axis=1)[:, None]
        return (constant + tails.log_kernel(self.degrees, q, distances, pt)) * (rows >= 0)[:, None]

    @override
    def symbolic_log_likelihood(self, variables: dict[str, Any], x: Any, observed: Any, exposure: Any) -> Any:
        import pytensor.tensor as pt

        mean = self._baseline(variables) + variables["scores"] @ variables["loadings"].T
        precision = variables["precision"] * (
            variables["noise_scale"][:, None] if "noise_scale" in variables else 1
        )
        return self._symbolic_cells(x, observed, mean, precision)[:, None] + pt.zeros(self.k)
