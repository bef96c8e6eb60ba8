"""Overdispersed counts."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self, override

import numpy as np
import pandas as pd
import scipy

from omixture.data.blocks import Block
from omixture.data.designs import Design, as_dense, power_design
from omixture.data.designs.term import Term
from omixture.families.base import Declare, Prior, Values, column_moments
from omixture.families.exposure import ExposureFamily
from omixture.families.links import Log, LogOdds
from omixture.numerics.jit import boxed, formula, kernel
from omixture.numerics.random import draw_log_gammas
from omixture.numerics.special import betaln, digamma, log_gamma, log_rising


@dataclass(frozen=True, eq=False, repr=False)
class NegativeBinomial(ExposureFamily):
    """Negative binomial counts, with a size for each feature that the clusters share.

    ::

        x_i | z_i = c  ~  NegativeBinomial(size * exposure_i, probability_c)
        probability_c  ~  Beta(a, b)
        log size       ~  Normal(log(size), size_sigma^2)

    The mean is ``exposure_i * size * probability / (1 - probability)``, and the variance is
    ``mean + mean^2 / (size * exposure_i)``. Given the size, the family is conjugate. Samplers move
    the size by Metropolis steps with the probabilities integrated out; coordinate ascent holds it
    at its prior median.

    Parameters
    ----------
    size
        The size's prior median; a smaller size means more overdispersion. By default, a moment
        estimate within provisional clusters.
    size_sigma
        The prior standard deviation of the log size. By default 1.
    a, b
        By default the smaller is 1, and their ratio matches the feature's overall rate.
    exposure
        As for `Poisson`.
    """

    size: Prior = None
    size_sigma: Prior = None
    a: Prior = None
    b: Prior = None
    exposure: Any = None
    current_size: Any = field(default=None, repr=False, kw_only=True)

    parameters = {"probability": LogOdds()}
    priors = ("size", "size_sigma", "a", "b")
    nonconjugate = {"size": Log()}

    @property
    @override
    def needs_partition(self) -> bool:
        return self.size is None

    @override
    def resolve(self, block: Block, ids: pd.Index, labels: np.ndarray) -> Self:
        family = replace(self, reference=column_moments(block.values)[1])
        size = self.prior_or("size", _moment_size(block, family.exposures(block, ids), labels), block)
        odds = family.overall_rate(block, ids) / size
        a, b = np.maximum(odds, 1), np.maximum(1 / odds, 1)
        return family.with_defaults(block, size=size, current_size=size, size_sigma=1.0, a=a, b=b)

    @override
    def encode(self, block: Block, ids: pd.Index) -> Design:
        return power_design(block.values, block.rows, 1, exposure=self.exposures(block, ids))

    @override
    def log_base(self, design: Design) -> np.ndarray:
        return self._log_coefficients(design)[0]

    def _log_coefficients(self, design: Design) -> tuple[np.ndarray, np.ndarray]:
        """Sum log C(x + size * exposure - 1, x) by row and by feature."""
        counts = design.positive
        return _log_coefficients((counts.data, counts.indices, counts.indptr), design.exposure, self.prior[2])

    @cached_property
    @override
    def prior(self) -> np.ndarray:
        return np.array([self.a, self.b, self.current_size])

    @override
    def conditional(self, totals: np.ndarray) -> Values:
        return dict(zip("ab", _posterior(totals, self.prior, slice(None), slice(None)), strict=True))

    @override
    def draw(self, rng: np.random.Generator, totals: np.ndarray) -> tuple[np.ndarray, ...]:
        a, b = _posterior(totals, self.prior, slice(None), slice(None))
        return (draw_log_gammas(boxed(rng), a) - draw_log_gammas(boxed(rng), b),)

    @override
    def natural(self, *values: np.ndarray) -> np.ndarray:
        log_failure = -np.logaddexp(0, values[0])
        return np.stack([self.current_size * log_failure, values[0] + log_failure], axis=1)

    @override
    def expected_natural(self, totals: np.ndarray) -> np.ndarray:
        a, b = _posterior(totals, self.prior, slice(None), slice(None))
        both = digamma(a + b)
        return np.stack([self.current_size * (digamma(b) - both), digamma(a) - both], axis=1)

    @override
    def log_marginal(self, totals: np.ndarray) -> np.ndarray:
        return betaln(*_posterior(totals, self.prior, slice(None), slice(None))) - betaln(self.a, self.b)

    @staticmethod
    @override
    def log_predictive(term: Term, row: int, cluster: int) -> float:
        x, exposure = term.values[row], term.weight * term.exposure[row]
        total = 0.0
        for j in range(len(x)):
            a, b = _posterior(term.totals, term.prior, cluster, j)
            count, size = term.weight * x[j], exposure * term.prior[2, j]
            rise = log_rising(a, count) + log_rising(b, size) - log_rising(a + b, count + size)
            total += 0.0 if np.isnan(count) else rise
        return total

    @override
    def given(self, values: Values) -> Self:
        return replace(super().given(values), current_size=np.exp(values["size"]))

    @override
    def nonconjugate_start(self) -> Values:
        return {"size": np.log(self.size)}

    def move_nonconjugate(
        self, rng: np.random.Generator, design: Design, values: Values, weight: float, evidence: Callable
    ) -> Values:
        """Take one random-walk Metropolis step for each feature's log size."""

        def log_target(log_size: np.ndarray) -> np.ndarray:
            family = self.given({"size": log_size})
            log_prior = -(((log_size - np.log(self.size)) / self.size_sigma) ** 2) / 2
            return log_prior + weight * family._log_coefficients(design)[1] + evidence(family)

        current = values["size"]
        # The posterior's width lies between about 1 / sqrt(n) and the prior's, so steps span both.
        step = 2 * self.size_sigma * (1 + len(design.rows)) ** (-rng.random(len(current)) / 2)
        proposed = current + step * rng.standard_normal(len(current))
        accepted = -rng.standard_exponential(len(current)) < log_target(proposed) - log_target(current)
        return {"size": np.where(accepted, proposed, current)}

    @override
    def expectation(self, variables: Values) -> np.ndarray:
        return variables["size"][..., None, :] * variables["probability"] / (1 - variables["probability"])

    @override
    def distribution(self, variables: Values, exposure: np.ndarray) -> Any:
        failure = np.maximum(1 - variables["probability"], 1e-12)
        return scipy.stats.nbinom(exposure[:, None] * variables["size"], failure)

    @override
    def declare(self, declare: Declare, prior: dict[str, Any]) -> None:
        import pymc as pm

        declare("size", pm.LogNormal, pm.math.log(prior["size"]), prior["size_sigma"])
        declare("probability", pm.Beta, prior["a"], prior["b"])

    @override
    def symbolic_log_likelihood(self, variables: dict[str, Any], x: Any, observed: Any, exposure: Any) -> Any:
        import pytensor.tensor as pt

        from omixture.families.symbolic import finite_log

        x, size, probability = x * observed, exposure[:, None] * variables["size"], variables["probability"]
        base = (pt.gammaln(x + size) - pt.gammaln(size) - pt.gammaln(x + 1)).sum(axis=1, keepdims=True)
        return x @ finite_log(probability).T + (observed * size) @ finite_log(1 - probability).T + base


def _moment_size(block: Block, exposure: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Solve sum (x - mean)^2 = sum mean + sum mean^2 / (size * exposure), within clusters."""
    counts = as_dense(block.values)
    observed, members = ~np.isnan(counts), np.eye(labels.max(initial=0) + 1)[labels]
    exposed = observed * exposure[:, None]
    rates = members.T @ np.nan_to_num(counts) / np.maximum(members.T @ exposed, 1e-300)
    mean = exposed * rates[labels]
    excess = np.nansum((counts - mean) ** 2, axis=0) - mean.sum(axis=0)
    squares = (mean * rates[labels]).sum(axis=0) + 1e-300
    # Counts that look Poisson would give an infinite size.
    return np.maximum(squares / np.maximum(excess, squares * exposure.mean() / 1000), 1e-3 / exposure.mean())


@formula
def _posterior(totals: np.ndarray, prior: np.ndarray, c: Any, j: Any) -> tuple:
    """Return the conditional Beta(a + sum x, b + size * sum of exposures)."""
    return prior[0, j] + np.abs(totals[c, 1, j]), prior[1, j] + prior[2, j] * np.abs(totals[c, 0, j])


@kernel
def _log_coefficients(csr: tuple, exposure: np.ndarray, size: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    counts, features, starts = csr
    by_row, by_feature, cells = np.zeros(len(exposure)), np.zeros(len(size)), np.empty(len(size))
    for i in range(len(exposure)):
        x, columns = counts[starts[i] : starts[i + 1]], features[starts[i] : starts[i + 1]]
        for cell in range(len(x)):
            cells[cell] = exposure[i] * size[columns[cell]]
        for cell in range(len(x)):  # Apart from the indexing, this loop vectorises.
            cells[cell] = log_rising(cells[cell], x[cell]) - log_gamma(x[cell] + 1)
        for cell in range(len(x)):
            by_row[i] += cells[cell]
            by_feature[columns[cell]] += cells[cell]
    return by_row, by_feature
