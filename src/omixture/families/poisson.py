"""Counts with no overdispersion."""

from dataclasses import dataclass, replace
from typing import Any, Self, override

import numpy as np
import pandas as pd
import scipy

from omixture.data.blocks import Block
from omixture.data.designs import Design, power_design
from omixture.data.designs.term import Term
from omixture.families.base import Declare, Prior, Values, column_moments
from omixture.families.exposure import ExposureFamily
from omixture.families.links import Log
from omixture.numerics.jit import boxed, formula
from omixture.numerics.random import draw_log_gammas
from omixture.numerics.special import digamma, gammaln, log, log_rising


@dataclass(frozen=True, eq=False, repr=False)
class Poisson(ExposureFamily):
    """Poisson counts under a Gamma prior.

    ::

        x_i | z_i = c  ~  Poisson(exposure_i * rate_c)
        rate_c         ~  Gamma(shape, rate)

    Parameters
    ----------
    shape, rate
        By default 1, and the rate that makes the prior mean the feature's overall rate.
    exposure
        One by default. Otherwise a number, a value for each sample (in order, or a Series by ID),
        or ``"depth"`` for each sample's total count relative to the average.
    """

    shape: Prior = None
    rate: Prior = None
    exposure: Any = None

    parameters = {"rate": Log()}
    priors = ("shape", "rate")

    @override
    def resolve(self, block: Block, ids: pd.Index, labels: np.ndarray) -> Self:
        family = replace(self, reference=column_moments(block.values)[1])
        shape = self.prior_or("shape", 1.0, block)
        return family.with_defaults(block, shape=shape, rate=shape / family.overall_rate(block, ids))

    @override
    def encode(self, block: Block, ids: pd.Index) -> Design:
        design = power_design(block.values, block.rows, 1, exposure=self.exposures(block, ids))
        counts, log_factorials = design.positive, design.positive.copy()
        log_factorials.data = gammaln(counts.data + 1)
        return replace(design, log_base=counts.sum(axis=1) * np.log(design.exposure) - log_factorials.sum(1))

    @override
    def conditional(self, totals: np.ndarray) -> Values:
        return dict(zip(self.priors, _posterior(totals, self.prior, slice(None), slice(None)), strict=True))

    @override
    def draw(self, rng: np.random.Generator, totals: np.ndarray) -> tuple[np.ndarray, ...]:
        shape, rate = self.conditional(totals).values()
        return (draw_log_gammas(boxed(rng), shape) - np.log(rate),)

    @override
    def natural(self, *values: np.ndarray) -> np.ndarray:
        return np.stack([-np.exp(values[0]), values[0]], axis=1)

    @override
    def expected_natural(self, totals: np.ndarray) -> np.ndarray:
        shape, rate = self.conditional(totals).values()
        return np.stack([-shape / rate, digamma(shape) - np.log(rate)], axis=1)

    @override
    def log_marginal(self, totals: np.ndarray) -> np.ndarray:
        shape, rate = self.conditional(totals).values()
        return gammaln(shape) - shape * np.log(rate) - (gammaln(self.shape) - self.shape * np.log(self.rate))

    @staticmethod
    @override
    def log_predictive(term: Term, row: int, cluster: int) -> float:
        x, exposure = term.values[row], term.weight * term.exposure[row]
        total = 0.0
        for j in range(len(x)):
            shape, rate = _posterior(term.totals, term.prior, cluster, j)
            count = term.weight * x[j]
            rise = log_rising(shape, count) + shape * log(rate) - (shape + count) * log(rate + exposure)
            total += 0.0 if np.isnan(count) else rise
        return total

    @override
    def distribution(self, variables: Values, exposure: np.ndarray) -> Any:
        return scipy.stats.poisson(exposure[:, None] * variables["rate"])

    @override
    def declare(self, declare: Declare, prior: dict[str, Any]) -> None:
        import pymc as pm

        declare("rate", pm.Gamma, prior["shape"], prior["rate"])

    @override
    def symbolic_log_likelihood(self, variables: dict[str, Any], x: Any, observed: Any, exposure: Any) -> Any:
        import pytensor.tensor as pt

        from omixture.families.symbolic import finite_log

        x, rate, exposure = x * observed, variables["rate"], exposure[:, None]
        base = (x * pt.log(exposure) - pt.gammaln(x + 1)).sum(axis=1, keepdims=True)
        return x @ finite_log(rate).T - exposure * (observed @ rate.T) + base


@formula
def _posterior(totals: np.ndarray, prior: np.ndarray, c: Any, j: Any) -> tuple:
    """Return the conditional Gamma(shape + sum x, rate + sum of exposures)."""
    return prior[0, j] + np.abs(totals[c, 1, j]), prior[1, j] + np.abs(totals[c, 0, j])
