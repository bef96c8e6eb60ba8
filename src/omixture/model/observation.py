"""From a block's data to the working values that its family describes, and back."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self, override

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import log_ndtr

from omixture.data.blocks import Block
from omixture.data.designs import Design, as_dense
from omixture.errors import InputError
from omixture.families import Categorical, Family, LogCounts
from omixture.families.base import Values, column_moments
from omixture.families.exposure import size_factors
from omixture.numerics.special import LOG_2PI

#: The most distinct level names in one block.
MAX_LEVELS = 1000


@dataclass(frozen=True, eq=False)
class Observation:
    """A block as its family sees it. In this class the working values are the data themselves.

    A cell has weight one if it is observed, and zero if not. Methods that take cells take a row for
    each of `samples`, which includes those that lack the block.
    """

    family: Family
    block: Block
    samples: pd.Index

    @property
    def name(self) -> str:
        """The block's name."""
        return self.block.name

    @property
    def n_features(self) -> int:
        """The number of features."""
        return len(self.block.schema.features)

    @property
    def ids(self) -> pd.Index:
        """The samples that have the block."""
        return self.samples[self.block.rows]

    @property
    def working(self) -> Block:
        """The block with its working values."""
        return self.block

    def to_data(self, cells: np.ndarray) -> np.ndarray:
        """Convert working values to data."""
        return cells

    @property
    def log_jacobian(self) -> np.ndarray:
        """What turns each row's log density of working values into one of data."""
        return np.zeros(len(self.block.rows))

    def log_probability(self, variables: Values) -> np.ndarray:
        """Return each cell's log probability or, if it is continuous, density; NaN where missing."""
        law = self.family.distribution(variables, self.exposure)
        return (law.logpmf if hasattr(law, "logpmf") else law.logpdf)(self.cells())

    def resolved(self, labels: np.ndarray) -> Self:
        """Fill in the family's scaling and priors, given every sample's provisional cluster."""
        return replace(self, family=self.family.resolve(self.working, self.ids, labels[self.block.rows]))

    def with_family(self, family: Family) -> Self:
        """Change priors or factors, keeping the design, which depends on neither."""
        changed = replace(self, family=family)
        vars(changed)["design"] = self.design
        return changed

    @cached_property
    def design(self) -> Design:
        """The sufficient statistics of the working values."""
        design = self.family.encode(self.working, self.ids)
        return replace(design, log_base=design.log_base + self.log_jacobian)

    def at(self, values: Values) -> Design:
        """Return the design at a chain's values. Samplers ask here, so working values may depend on them."""
        return self.design

    def cells(self) -> np.ndarray:
        """Return the working values as dense samples x features, with NaN where missing."""
        return self.for_every_sample(as_dense(self.working.values))

    def for_every_sample(self, rows: np.ndarray, fill: float = np.nan) -> np.ndarray:
        """Add rows for the samples that lack the block."""
        if len(rows) == len(self.samples):
            return rows
        full = np.full((len(self.samples), *rows.shape[1:]), fill)
        full[self.block.rows] = rows
        return full

    @property
    def exposure(self) -> np.ndarray:
        """Every sample's exposure; the average for those that lack the block."""
        known = self.design.exposure
        return self.for_every_sample(known, known.mean() if len(known) else 1.0)

    def filled(self) -> tuple[np.ndarray, ...]:
        """Return what a PyTensor graph reads: `cells` with zeros where missing, the mask, exposures and Jacobians."""
        cells, log_jacobian = self.cells(), self.for_every_sample(self.log_jacobian, 0.0)
        return np.nan_to_num(cells), as_dense(~np.isnan(cells)), self.exposure, log_jacobian


class LogNormalised(Observation):
    """y = log(1 + count / size factor). A count stands for every y that would round to it."""

    family: LogCounts

    @cached_property
    def _depth(self) -> np.ndarray:
        return size_factors(self.block.values, self.family.reference)

    @property
    @override
    def working(self) -> Block:
        counts = self.block.values
        if not sparse.issparse(counts):
            return replace(self.block, values=np.log1p(counts / self._depth[:, None]))
        data = counts.data / np.repeat(self._depth, np.diff(counts.indptr))
        logs = sparse.csr_array((np.log1p(data, out=data), counts.indices, counts.indptr), counts.shape)
        return replace(self.block, values=logs)

    @override
    def to_data(self, cells: np.ndarray) -> np.ndarray:
        return np.rint(np.expm1(cells.clip(0, 700)) * self.for_every_sample(self._depth, 1.0)[:, None])

    @property
    def log_jacobian(self) -> np.ndarray:
        """The sum of log dy/dx = -y - log size factor."""
        logs, log_depth = self.working.values, np.log(self._depth)
        if sparse.issparse(logs):
            return -logs.sum(axis=1) - self.n_features * log_depth
        return -np.nansum(logs + log_depth[:, None], axis=1)

    @override
    def log_probability(self, variables: Values) -> np.ndarray:
        counts = self.for_every_sample(as_dense(self.block.values))
        depth, root = self.for_every_sample(self._depth, 1.0)[:, None], np.sqrt(variables["precision"])
        high = (np.log1p((counts + 0.5) / depth) - variables["mean"]) * root
        low = (np.log1p(np.abs(counts - 0.5) / depth) - variables["mean"]) * root
        low[counts == 0] = -np.inf
        # Mirrored into the lower tail, the two probabilities do not both round to one.
        log_more, log_less = log_ndtr(np.minimum(high, -low)), log_ndtr(np.minimum(low, -high))
        return log_more + np.log(-np.expm1(np.minimum(log_less - log_more, -1e-16)))

    def log_rounding(self, variables: Values) -> np.ndarray:
        """Return, by sample, the log of the counts' probability over the density that the kernels give them."""
        precision = variables["precision"]
        density = (np.log(precision) - LOG_2PI - precision * (self.cells() - variables["mean"]) ** 2) / 2
        by_sample = np.nansum(self.log_probability(variables) - density, axis=1)
        return by_sample - self.for_every_sample(self.log_jacobian, 0.0)

    @override
    def resolved(self, labels: np.ndarray) -> Self:
        family = replace(self.family, reference=column_moments(self.block.values)[1])
        return Observation.resolved(replace(self, family=family), labels)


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

    @override
    def resolved(self, labels: np.ndarray) -> Self:
        levels = tuple(dict.fromkeys(name for own in self.block.schema.levels for name in own))
        if len(levels) > MAX_LEVELS:
            raise InputError(
                f"Block {self.name!r} has {len(levels):,} distinct levels, and the limit is {MAX_LEVELS:,}. "
                "Remove any columns of names, IDs or measurements from it."
            )
        return Observation.resolved(replace(self, family=replace(self.family, levels=levels)), labels)


def observe(family: Any, block: Block, samples: pd.Index) -> Observation:
    """Choose the working values that a family calls for."""
    kinds = {LogCounts: LogNormalised, Categorical: SharedLevels}
    kind = next((kinds[base] for base in kinds if isinstance(family, base)), Observation)
    return kind(family, block, samples)
