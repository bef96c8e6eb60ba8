"""Values that are one of a few unordered levels."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self, override

import numpy as np
import pandas as pd

from omixture.data.blocks import Block
from omixture.data.designs import LevelDesign
from omixture.data.designs.term import Term
from omixture.families.base import Declare, Family, Prior, Values
from omixture.families.links import Link, LogLevels
from omixture.numerics.jit import boxed, kernel
from omixture.numerics.random import draw_log_gamma, normalise
from omixture.numerics.special import digamma, gammaln, log, log_rising


@dataclass(frozen=True, eq=False, repr=False)
class Categorical(Family):
    """Unordered levels under a Dirichlet prior. Each feature has its own levels.

    ::

        x | z = c      ~  Categorical(probability_c)
        probability_c  ~  Dirichlet(concentration)

    In results, the `level` axis lists every level of the block, and one that a feature lacks has
    probability zero.

    Parameters
    ----------
    concentration
        The pseudo-count of each of a feature's levels. By default two in all: one spread evenly,
        and one by the levels' frequencies.
    """

    concentration: Prior = None
    levels: tuple[str, ...] = field(default=(), repr=False, kw_only=True)
    pseudo_counts: Any = field(default=None, repr=False, kw_only=True)

    kind = "categorical"
    priors = ("concentration",)

    @cached_property
    def parameters(self) -> dict[str, Link]:  # type: ignore[override]
        """The levels' probabilities."""
        return {"probability": LogLevels(allowed=self.allowed)}

    @override
    def resolve(self, block: Block, ids: pd.Index, labels: np.ndarray) -> Self:
        allowed = np.array([pd.Index(self.levels).isin(own) for own in block.schema.levels]).T
        counts = self.encode(block, ids).pooled[0]
        even = 1 / np.maximum(allowed.sum(axis=0), 1)
        concentration = self.prior_or("concentration", 2 * even, block)
        by_frequency = even + (counts + even) / (counts.sum(axis=0) + 1)
        pseudo_counts = allowed * (by_frequency if self.concentration is None else concentration)
        return replace(self, concentration=concentration, pseudo_counts=np.ascontiguousarray(pseudo_counts))

    @override
    def encode(self, block: Block, ids: pd.Index) -> LevelDesign:
        n, codes = len(block.rows), np.nan_to_num(block.values, nan=-1).astype(np.int16, order="C")
        return LevelDesign(codes, block.rows, len(self.levels), np.ones(n), np.zeros(n))

    @override
    def embed(self, block: Block, ids: pd.Index) -> np.ndarray:
        features, levels = np.nonzero(self.allowed)
        codes = block.values[:, features]
        return np.where(np.isnan(codes), np.nan, codes == levels)

    @override
    def level_names(self) -> tuple[str, ...]:
        return tuple(self.levels)

    @cached_property
    @override
    def prior(self) -> np.ndarray:
        return self.pseudo_counts

    @cached_property
    def allowed(self) -> np.ndarray:
        """Which levels each feature has: features x levels."""
        return np.ascontiguousarray(np.asarray(self.prior, float).T > 0)

    @override
    def given(self, values: Values) -> Self:
        return replace(self, pseudo_counts=self._shares * values["priors"][0]) if "priors" in values else self

    @property
    def _shares(self) -> np.ndarray:
        return self.prior / self.concentration

    def conditional(self, totals: np.ndarray) -> Values:
        """Return the conditional Dirichlet(concentration + level counts)."""
        return {"concentration": (self.prior + totals).transpose(0, 2, 1)}

    @override
    def draw(self, rng: np.random.Generator, totals: np.ndarray) -> tuple[np.ndarray, ...]:
        return (_draw(boxed(rng), totals, self.prior),)

    @override
    def natural(self, *values: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(np.where(self.allowed, values[0], 0.0).mT)

    @override
    def expected_natural(self, totals: np.ndarray) -> np.ndarray:
        counts = self.prior + totals
        return (digamma(counts + ~self.allowed.T) - digamma(counts.sum(axis=1))[:, None]) * self.allowed.T

    @override
    def log_marginal(self, totals: np.ndarray) -> np.ndarray:
        return self._log_beta(self.prior + totals) - self._log_beta(self.prior[None])

    def _log_beta(self, counts: np.ndarray) -> np.ndarray:
        return gammaln(counts + ~self.allowed.T).sum(axis=1) - gammaln(counts.sum(axis=1))

    @staticmethod
    @override
    def log_predictive(term: Term, row: int, cluster: int) -> float:
        x, power = term.values[row], term.weight
        total = 0.0
        for j in range(len(x)):
            if not np.isnan(x[j]):
                own, every = term.prior[int(x[j]), j] + term.totals[cluster, int(x[j]), j], 0.0
                for level in range(len(term.prior)):
                    every += term.prior[level, j] + term.totals[cluster, level, j]
                total += log(own / every) if power == 1 else log_rising(own, power) - log_rising(every, power)
        return total

    @override
    def distribution(self, variables: Values, exposure: np.ndarray) -> Any:
        return _Levels(variables["probability"])

    @override
    def declare(self, declare: Declare, prior: dict[str, Any]) -> None:
        from omixture.families.symbolic import LevelDirichlet

        declare("probability", LevelDirichlet, (prior["concentration"] * self._shares).T)

    @override
    def symbolic_log_likelihood(self, variables: dict[str, Any], x: Any, observed: Any, exposure: Any) -> Any:
        import pytensor.tensor as pt

        from omixture.families.symbolic import finite_log

        indicators = pt.eq(x[:, :, None], pt.arange(len(self.levels))) * observed[:, :, None]
        return indicators.flatten(2) @ finite_log(variables["probability"]).flatten(2).T


@dataclass
class _Levels:
    """The two methods of a frozen categorical distribution, which SciPy lacks."""

    probability: np.ndarray

    def rvs(self, random_state: np.random.Generator) -> np.ndarray:
        cumulative = self.probability.cumsum(axis=-1)
        threshold = random_state.random((*cumulative.shape[:-1], 1)) * cumulative[..., -1:]
        return (cumulative <= threshold).sum(axis=-1)

    def logpmf(self, x: np.ndarray) -> np.ndarray:
        chosen = np.take_along_axis(self.probability, np.nan_to_num(x).astype(int)[..., None], axis=-1)
        return np.log(np.where(np.isnan(x), np.nan, chosen[..., 0]))


@kernel
def _draw(box: Any, totals: np.ndarray, prior: np.ndarray) -> np.ndarray:
    """Return log probabilities, as clusters x features x levels: log Gamma variates less the log of their sum."""
    rng, (k, levels, p) = box[0], totals.shape
    logs = np.full((k * p, levels), -np.inf)
    for c, j, level in np.ndindex((k, p, levels)):
        if prior[level, j] > 0:
            logs[c * p + j, level] = draw_log_gamma(rng, prior[level, j] + totals[c, level, j])
    log_totals = normalise(logs.copy())
    for row, level in np.ndindex(logs.shape):
        logs[row, level] -= log_totals[row]
    return logs.reshape(k, p, levels)
