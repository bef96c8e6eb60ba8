"""Binary values."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self, override

import numpy as np
import pandas as pd
from scipy.special import expit

from omixture.data.blocks import Block
from omixture.designs import Design, power_design
from omixture.designs.term import Term
from omixture.families.base import Declare, Family, Prior, Values, column_moments
from omixture.numerics.jit import boxed, formula, kernel, put
from omixture.numerics.random import draw_log_gammas
from omixture.numerics.special import betaln, digamma, log, log_rising, softplus


@dataclass(frozen=True, eq=False, repr=False)
class Bernoulli(Family):
    """Zeros and ones under a Beta prior.

    ::

        x | z = c      ~  Bernoulli(probability_c)
        probability_c  ~  Beta(a, b)

    Parameters
    ----------
    a, b
        By default 1/2 each, plus one observation split by the feature's share of ones.
    """

    a: Prior = None
    b: Prior = None

    kind = "bernoulli"
    parameters = ("probability",)
    priors = ("a", "b")

    @override
    def resolve(self, block: Block, ids: pd.Index, labels: np.ndarray) -> Self:
        _, share, _ = column_moments(block.values)
        return replace(
            self, a=self.prior_or("a", 0.5 + share, block), b=self.prior_or("b", 1.5 - share, block)
        )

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

    @staticmethod
    def compiled_update(box: Any, totals: np.ndarray, prior: np.ndarray, out: np.ndarray) -> np.ndarray:
        """Draw the values, and return their natural coefficients."""
        log_odds = _draw(box, totals, prior)
        put(out, log_odds.ravel())
        return _natural(log_odds)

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
    def variables(self, values: Values) -> Values:
        return {"probability": expit(values["probability"])}

    @override
    def simulate(self, rng: np.random.Generator, variables: Values, exposure: np.ndarray) -> np.ndarray:
        return (rng.random(variables["probability"].shape) < variables["probability"]).astype(float)

    @override
    def declare(self, declare: Declare) -> None:
        import pymc as pm

        from omixture.families.transforms import constant

        declare("probability", pm.Beta, constant(self.a), constant(self.b))

    @override
    def symbolic_log_likelihood(self, variables: dict[str, Any], x: Any, observed: Any, exposure: Any) -> Any:
        from omixture.families.transforms import finite_log

        probability = variables["probability"]
        return (x * observed) @ finite_log(probability).T + ((1 - x) * observed) @ finite_log(
            1 - probability
        ).T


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
