"""Values that are one of a few unordered levels."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self, override

import numpy as np
import pandas as pd
from scipy.special import softmax

from omixture.data.blocks import Block
from omixture.designs import LevelDesign
from omixture.designs.term import Term
from omixture.errors import InputError
from omixture.families.base import Declare, Family, Prior, Values
from omixture.numerics.jit import boxed, kernel, put
from omixture.numerics.random import draw_log_gamma, normalise
from omixture.numerics.special import digamma, gammaln, log, log_rising

#: The most distinct level names in one block.
MAX_LEVELS = 1000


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
    parameters = ("probability",)
    priors = ("concentration",)

    @override
    def resolve(self, block: Block, ids: pd.Index, labels: np.ndarray) -> Self:
        named = replace(
            self, levels=tuple(dict.fromkeys(name for own in block.schema.levels for name in own))
        )
        if len(named.levels) > MAX_LEVELS:
            raise InputError(
                f"Block {block.name!r} has {len(named.levels):,} distinct levels, and the limit is {MAX_LEVELS:,}. "
                "Remove any columns of names, IDs or measurements from it."
            )
        positions = named._positions(block)
        allowed = (positions[:, None, :] == np.arange(len(named.levels))[:, None]).any(axis=2).T
        counts = named.encode(block, ids).totals(np.ones((block.rows.max(initial=0) + 1, 1)))[0]
        even = 1 / np.maximum(allowed.sum(axis=0), 1)
        concentration = self.prior_or("concentration", 2 * even, block)
        by_frequency = even + (counts + even) / (counts.sum(axis=0) + 1)
        pseudo_counts = allowed * (by_frequency if self.concentration is None else concentration)
        return replace(named, concentration=concentration, pseudo_counts=np.ascontiguousarray(pseudo_counts))

    def _positions(self, block: Block) -> np.ndarray:
        """Map each feature's own codes to positions in `levels`. The last column is -1, for missing."""
        position = {name: i for i, name in enumerate(self.levels)}
        positions = np.full((len(block.schema.levels), max(map(len, block.schema.levels)) + 1), -1, np.int16)
        for j, own in enumerate(block.schema.levels):
            positions[j, : len(own)] = [position[name] for name in own]
        return positions

    def _codes(self, block: Block) -> np.ndarray:
        own_codes = np.nan_to_num(block.values, nan=-1).astype(np.int16)
        return np.ascontiguousarray(self._positions(block)[np.arange(own_codes.shape[1]), own_codes])

    def modelled(self, block: Block) -> np.ndarray:
        """Return each cell's position in `levels`."""
        return np.where(np.isnan(block.values), np.nan, self._codes(block))

    @override
    def encode(self, block: Block, ids: pd.Index) -> LevelDesign:
        n = len(block.rows)
        return LevelDesign(self._codes(block), block.rows, len(self.levels), np.ones(n), np.zeros(n))

    @override
    def embed(self, block: Block, ids: pd.Index) -> np.ndarray:
        features, levels = np.nonzero(self.allowed)
        codes = self._codes(block)[:, features]
        return np.where(codes < 0, np.nan, codes == levels)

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
        return np.ascontiguousarray(self.prior.T > 0)

    @cached_property
    def _free(self) -> tuple[np.ndarray, np.ndarray]:
        return _free(self.prior)

    def conditional(self, totals: np.ndarray) -> Values:
        """Return the conditional Dirichlet(concentration + level counts)."""
        return {"concentration": (self.prior + totals).transpose(0, 2, 1)}

    @override
    def draw(self, rng: np.random.Generator, totals: np.ndarray) -> tuple[np.ndarray, ...]:
        return (_draw(boxed(rng), totals, self.prior, *self._free),)

    @override
    def natural(self, *values: np.ndarray) -> np.ndarray:
        return _natural(values[0], self.prior, *self._free)

    @staticmethod
    def compiled_update(box: Any, totals: np.ndarray, prior: np.ndarray, out: np.ndarray) -> np.ndarray:
        """Draw the values, and return their natural coefficients."""
        features, levels = _free(prior)
        log_odds = _draw(box, totals, prior, features, levels)
        put(out, log_odds.ravel())
        return _natural(log_odds, prior, features, levels)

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
    def variables(self, values: Values) -> Values:
        log_odds = values["probability"]
        logits = np.zeros((*log_odds.shape[:-1], 1, 1)) + np.where(self.allowed, 0.0, -np.inf)
        logits[..., self._free[0], self._free[1]] = log_odds
        return {"probability": softmax(logits, axis=-1)}

    @override
    def simulate(self, rng: np.random.Generator, variables: Values, exposure: np.ndarray) -> np.ndarray:
        cumulative = variables["probability"].cumsum(axis=-1)
        threshold = rng.random((*cumulative.shape[:-1], 1)) * cumulative[..., -1:]
        return (cumulative <= threshold).sum(axis=-1).astype(float)

    def declare(self, declare: Declare) -> None:
        """Declare one Dirichlet for each feature, over that feature's own levels."""
        import pymc as pm
        import pytensor.tensor as pt

        from omixture.families.transforms import LevelLogits, constant

        allowed, normaliser = pt.constant(self.allowed), constant(self._log_beta(self.prior[None]).sum())

        def logp(value: Any, counts: Any) -> Any:
            return ((counts - 1) * pt.log(pt.switch(allowed, value, 1.0))).sum(axis=(-2, -1)) - normaliser

        def random(counts: np.ndarray, rng: np.random.Generator, size: tuple[int, ...] | None) -> np.ndarray:
            (log_odds,) = self.draw(rng, np.zeros((int(np.prod(size or 1)), *self.prior.shape)))
            return self.variables({"probability": log_odds})["probability"].reshape(
                *(size or ()), *counts.shape[-2:]
            )

        def support_point(variable: Any, size: Any, counts: Any) -> Any:
            return variable.zeros_like() + counts / counts.sum(axis=-1, keepdims=True)

        declare(
            "probability",
            pm.CustomDist,
            constant(self.prior.T),
            logp=logp,
            random=random,
            support_point=support_point,
            signature="(p,l)->(p,l)",
            default_transform=LevelLogits(self.allowed, self._free),
        )

    @override
    def symbolic_log_likelihood(self, variables: dict[str, Any], x: Any, observed: Any, exposure: Any) -> Any:
        import pytensor.tensor as pt

        from omixture.families.transforms import finite_log

        indicators = pt.eq(x[:, :, None], pt.arange(len(self.levels))) * observed[:, :, None]
        return indicators.flatten(2) @ finite_log(variables["probability"]).flatten(2).T


@kernel
def _free(prior: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the feature and level of each value. A feature's first level is its reference, and has none."""
    features, levels, count = np.empty(prior.size, np.intp), np.empty(prior.size, np.intp), 0
    for j in range(prior.shape[1]):
        seen = False
        for level in range(len(prior)):
            if prior[level, j] > 0:
                features[count], levels[count] = j, level
                count, seen = count + seen, True
    return features[:count], levels[:count]


@kernel
def _draw(
    box: Any, totals: np.ndarray, prior: np.ndarray, features: np.ndarray, levels: np.ndarray
) -> np.ndarray:
    rng = box[0]
    log_odds = np.empty((len(totals), len(features)))
    for c in range(len(totals)):
        reference = 0.0
        for free in range(len(features)):
            j, level = features[free], levels[free]
            if free == 0 or j != features[free - 1]:
                first = 0
                while prior[first, j] == 0:
                    first += 1
                reference = draw_log_gamma(rng, prior[first, j] + totals[c, first, j])
            log_odds[c, free] = draw_log_gamma(rng, prior[level, j] + totals[c, level, j]) - reference
    return log_odds


@kernel
def _natural(log_odds: np.ndarray, prior: np.ndarray, features: np.ndarray, levels: np.ndarray) -> np.ndarray:
    n_levels, p = prior.shape
    natural = np.zeros((len(log_odds), n_levels, p))
    logits = np.empty((p, n_levels))
    for c in range(len(log_odds)):
        for free in range(len(features)):
            natural[c, levels[free], features[free]] = log_odds[c, free]
        for j in range(p):
            for level in range(n_levels):
                logits[j, level] = natural[c, level, j] if prior[level, j] > 0 else -np.inf
        log_totals = normalise(logits)
        for level in range(n_levels):
            for j in range(p):
                natural[c, level, j] -= log_totals[j]
    return natural
