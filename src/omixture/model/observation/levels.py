"""Binary, categorical and ordered levels."""

import math
from dataclasses import replace
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from typing import Any, Self, override

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri

from omixture.data.blocks import Block
from omixture.data.designs import Design, as_dense
from omixture.data.kinds import WIDE
from omixture.errors import InputError
from omixture.families import Categorical, Normal
from omixture.families.base import Values
from omixture.model.observation.base import Observation
from omixture.model.observation.normal_scale import MOST_CENSORED, NormalScale, upper_tail
from omixture.numerics.components import (
    MAX_FACTORS,
    count_directions,
    count_factors,
    principal_components,
    rows_differ,
    standardised,
)

#: The most distinct level names in one block.
MAX_LEVELS = 1000
#: Correlation is looked for among the features that leave their commonest level at least this often.
FEWEST_CASES = 5


class SharedLevels(Observation):
    """Each feature codes its own levels from zero. The working value is the position among all the block's."""

    family: Categorical

    @cached_property
    def _positions(self) -> np.ndarray:
        """Features x own codes. The last column is NaN, for missing cells."""
        levels, position = self.block.schema.levels, {name: i for i, name in enumerate(self.family.levels)}
        positions = np.full((len(levels), max(map(len, levels)) + 1), np.nan)
        for j, own in enumerate(levels):
            positions[j, : len(own)] = [position[name] for name in own]
        return positions

    @property
    @override
    def working(self) -> Block:
        codes = np.nan_to_num(self.block.values, nan=-1).astype(np.int16)
        return replace(self.block, values=self._positions[np.arange(self.n_features), codes])

    @override
    def to_data(self, cells: np.ndarray) -> np.ndarray:
        return (cells[..., None] == self._positions).argmax(axis=-1).astype(float)

    def _levels(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for own in self.block.schema.levels for name in own))

    @override
    def resolved(self, labels: np.ndarray, k: int, size: int) -> Self:
        if len(levels := self._levels()) > MAX_LEVELS:
            raise InputError(
                f"Block {self.name!r} has {len(levels):,} distinct levels, and the limit is {MAX_LEVELS:,}. "
                "Remove any columns of names, IDs or measurements from it."
            )
        return Observation.resolved(
            replace(self, family=replace(self.family, levels=levels)), labels, k, size
        )


class Thresholded(NormalScale):
    """A level says between which of its feature's thresholds a Normal value lies. Only factors make use of that.

    The thresholds are the normal quantiles of the levels' frequencies, so each value has about unit variance.
    """

    @cached_property
    @override
    def normal(self) -> Normal:
        zeros, ones = np.zeros(self.n_features), np.ones(self.n_features)
        return Normal(zeros, ones / 4, 2 * ones, ones, factors=0, centre=zeros, scale=ones)

    def _stand_ins(self) -> np.ndarray:
        """Return each cell's mean under a standard normal, given its level."""
        thresholds, cells = self.family.thresholds, as_dense(self.working.values)
        heights, masses = (
            np.exp(-(thresholds**2) / 2) / math.sqrt(2 * math.pi),
            np.diff(ndtr(thresholds), axis=0),
        )
        means = -np.diff(heights, axis=0) / np.maximum(masses, 1e-300)
        return np.where(
            np.isnan(cells), np.nan, means[np.nan_to_num(cells).astype(int), np.arange(self.n_features)]
        )

    @cached_property
    @override
    def normal_design(self) -> Design:
        return self.normal.encode(replace(self.block, values=self._stand_ins()), self.ids)

    @override
    def columns(self) -> np.ndarray:
        return super().columns() if self.family.thresholds is None else self._stand_ins()

    @override
    def embedded(self, labels: np.ndarray | None = None, columns: Any = None) -> np.ndarray:
        if self.family.thresholds is None:
            return super().embedded(labels)
        # One scale for all, since standardising each feature would magnify the rarest.
        values = np.nan_to_num(self.adjusted(self.columns(), labels))
        values -= values.mean(axis=0)
        return values / max(np.sqrt(np.mean(values**2)), 1e-300)

    @cached_property
    def directions(self) -> int:
        """How many components stand above noise. On the one scale of `embedded`, every common feature would."""
        cells = as_dense(self.working.values)
        common = _common(self._counts(cells), max(FEWEST_CASES, len(cells) // 50))
        columns = standardised(self.adjusted(cells[:, common]))
        return (
            count_directions(principal_components(columns, 2 * MAX_FACTORS)[1], *columns.shape)
            if columns.size
            else 0
        )

    def _counts(self, cells: np.ndarray) -> np.ndarray:
        levels = range(max(len(self.family.level_names()), 2))
        return np.array([np.count_nonzero(cells == level, axis=0) for level in levels])

    @property
    @override
    def censors(self) -> bool:
        return True

    @override
    def bounds(self, cells: Any, xp: Any = np) -> tuple[Any, Any]:
        thresholds, codes = xp.stack([self.family.thresholds])[0], cells.astype("int64")
        return thresholds[codes, np.arange(self.n_features)], thresholds[
            codes + 1, np.arange(self.n_features)
        ]

    @override
    def variables(self, mean: Any, precision: Any) -> Values:
        return self.profile(mean, 1 / precision)

    @override
    def profile(self, mean: Any, variance: Any, xp: Any = np) -> Values:
        thresholds = self.family.thresholds.T.clip(-1e6, 1e6)
        above = upper_tail((thresholds - mean[..., None]) / xp.sqrt(variance)[..., None], xp)
        shares = above[..., :-1] - above[..., 1:] if self.family.level_names() else above[..., 1]
        return {"probability": shares}

    @override
    def resolved(self, labels: np.ndarray, k: int, size: int) -> Self:
        given, own = self.family, labels[self.block.rows]
        plain = super().resolved(labels, k, size)
        if given.robust:  # It comes from an earlier fit.
            return plain
        if given.textbook and not given.needs_partition and given.factors:
            raise InputError(
                f"Block {self.name!r} has factors, so the priors of its profiles have no use. Omit them."
            )
        counted = (
            given.needs_partition and not given.textbook and WIDE <= self.n_features <= MOST_CENSORED / size
        )
        factors = 0 if given.needs_partition else given.factors
        if counted or factors or self.covariates:
            counts = plain._counts(cells := as_dense(plain.working.values))
        if counted:
            # A burden that differs between samples is a factor too, even if every feature is rare.
            cells = self.adjusted(cells, own)
            factors = max(count_factors(cells[:, _common(counts)], own), int(rows_differ(cells, own)))
        if not (factors or self.covariates):
            return replace(self, family=replace(plain.family, factors=0))
        smoothed = np.cumsum(counts + 0.5 * np.transpose(getattr(plain.family, "allowed", True)), axis=0)
        thresholds = ndtri(np.vstack([np.zeros(self.n_features), smoothed / smoothed[-1]]))
        family = replace(plain.family, factors=factors, thresholds=thresholds)
        return self._with_factors(family, k)[0] if factors else replace(self, family=family)

    @override
    def described(self) -> list[str]:
        return super().described() + ["a latent Normal value behind each level"] * (
            self.family.thresholds is not None
        )


def _common(counts: np.ndarray, cases: int = FEWEST_CASES) -> np.ndarray:
    return counts.sum(axis=0) - counts.max(axis=0) >= cases


class OrderedLevels(Thresholded, SharedLevels):
    """Levels whose positions in the block are in the order of every feature's own."""

    @override
    def _levels(self) -> tuple[str, ...]:
        names, order = super()._levels(), TopologicalSorter[str]()
        numbers = pd.to_numeric(pd.Series(names), errors="coerce")
        if numbers.notna().all():
            return tuple(names[i] for i in numbers.argsort())
        remedy = "Code the levels as numbers or as a pandas Categorical, or use the 'categorical' family."
        for feature, own in zip(self.block.schema.features, self.block.schema.levels, strict=True):
            if len(own) > 2 and list(own) == sorted(own) and len(set(map(len, own))) > 1:
                raise InputError(
                    f"Block {self.name!r}, feature {feature!r}: the order of {own} is unknown. {remedy}"
                )
            order.add(own[0])
            for lower, higher in pairwise(own):
                order.add(higher, lower)
        try:
            return tuple(order.static_order())
        except CycleError:
            raise InputError(
                f"The features of block {self.name!r} put its levels in different orders."
            ) from None
