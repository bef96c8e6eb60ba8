"""Binary values."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, Self, override

import numpy as np
import pandas as pd
import scipy

from omixture.data.blocks import Block
from omixture.data.designs import Design, power_design
from omixture.data.designs.term import Term
from omixture.families.base import Declare, Prior, Values, column_moments
from omixture.families.factored import FactorFamily
from omixture.families.links import LogOdds
from omixture.numerics.jit import boxed, formula, kernel
from omixture.numerics.random import draw_log_gammas
from omixture.numerics.special import betaln, digamma, log, log_rising, softplus


@dataclass(frozen=True, eq=False, repr=False)
class Bernoulli(FactorFamily):
    """Zeros and ones under a Beta prior.

    ::

        x | z = c      ~  Bernoulli(probability_c)
        probability_c  ~  Beta(a, b)

    Parameters
    ----------
    a, b
        By default 1/2 each, plus one observation split by the feature's share of ones. Giving either rules factors out.
    factors
        How many latent factors describe the correlation within a cluster. By default they are counted
        from the data if there are 50 features or more, and otherwise there are none. With factors, a one
        says that a latent Normal value passed its feature's threshold.
    degrees
        The degrees of freedom of the factor scores' Student-t distribution. By default, as for `Normal`.
    """

    a: Prior = None
    b: Prior = None
    factors: int | Literal["auto"] = "auto"
    #: Three rows, with the latent value at which zero gives way to one between two infinite ones.
    thresholds: Any = field(default=None, repr=False, kw_only=True)

    kind = "bernoulli"
    parameters = {"probability": LogOdds()}
    priors = ("a", "b")

    @override
    def resolve(self, block: Block, ids: pd.Index, labels: np.ndarray) -> Self:
        _, share, _ = column_moments(block.values)
        return self.with_defaults(block, a=0.5 + share, b=1.5 - share)

    @override
    def encode(self, block: Block, ids: pd.Index) -> Design:
        return power_design(block.values, block.rows, 1, dtype=np.uint8)

    @override
    def conditional(self, totals: np.ndarray) -> Values:
        return dict(zip("ab", _posterior(totals, self.prior, slice(None), slice(None)), strict=True))

    @override
    def draw(self, rng: np.random.Generator, totals: np.ndarray) -> tuple[np.ndarray, ...]:
        return (_draw(boxed(rng), totals, self.prior),)

    @override
    def natural(self, *values: np.ndarray) -> np.ndarray:
        return _natural(*values)

    @override
    def expected_natural(self, totals: np.ndarray) -> np.ndarray:
        a, b = _posterior(totals, self.prior, slice(None), slice(None))
        digamma_b = digamma(b)
        return np.stack([digamma_b - digamma(a + b), digamma(a) - digamma_b], axis=1)

    @override
    def log_marginal(self, totals: np.ndarray) -> np.ndarray:
        return betaln(*_posterior(totals, self.prior, slice(None), slice(None))) - self._prior_normaliser

    @cached_property
    def _prior_normaliser(self) -> np.ndarray:
        return betaln(self.a, self.b)

    @staticmethod
    @override
    def log_predictive(term: Term, row: int, cluster: int) -> float:
        x, power = term.values[row], term.weight
        total = 0.0
        if power == 1:  # Four times quicker, and the usual case.
            for j in range(len(x)):
                a, b = _posterior(term.totals, term.prior, cluster, j)
                rise = log((a if x[j] == 1 else b) / (a + b))
                total += 0.0 if np.isnan(x[j]) else rise
            return total
        for j in range(len(x)):
            a, b = _posterior(term.totals, term.prior, cluster, j)
            rise = log_rising(a if x[j] == 1 else b, power) - log_rising(a + b, power)
            total += 0.0 if np.isnan(x[j]) else rise
        return total

    @override
    def distribution(self, variables: Values, exposure: np.ndarray) -> Any:
        return scipy.stats.bernoulli(variables["probability"])

    @override
    def declare(self, declare: Declare, prior: dict[str, Any]) -> None:
        import pymc as pm

        declare("probability", pm.Beta, prior["a"], prior["b"])

    @override
    def symbolic_log_likelihood(self, variables: dict[str, Any], x: Any, observed: Any, exposure: Any) -> Any:
        from omixture.families.symbolic import finite_log

        log_one, log_zero = finite_log(variables["probability"]), finite_log(1 - variables["probability"])
        return x @ log_one.T + (observed - x) @ log_zero.T


@formula
def _posterior(totals: np.ndarray, prior: np.ndarray, c: Any, j: Any) -> tuple:
    """Return the conditional Beta(a + ones, b + zeros)."""
    n, ones = totals[c, 0, j], totals[c, 1, j]
    return prior[0, j] + np.abs(ones), prior[1, j] + np.abs(n - ones)


@kernel
def _draw(box: Any, totals: np.ndarray, prior: np.ndarray) -> np.ndarray:
    k, _, p = totals.shape
    shapes, log_odds = np.empty((2, k, p)), np.empty((k, p))
    for c in range(k):
        for j in range(p):
            shapes[0, c, j], shapes[1, c, j] = _posterior(totals, prior, c, j)
    log_gammas = draw_log_gammas(box, shapes)
    for c in range(k):
        for j in range(p):
            log_odds[c, j] = log_gammas[0, c, j] - log_gammas[1, c, j]
    return log_odds


@kernel
def _natural(log_odds: np.ndarray) -> np.ndarray:
    k, p = log_odds.shape
    natural = np.empty((k, 2, p))
    for c in range(k):
        for j in range(p):
            natural[c, 0, j] = -softplus(log_odds[c, j])
            natural[c, 1, j] = log_odds[c, j]
    return natural
