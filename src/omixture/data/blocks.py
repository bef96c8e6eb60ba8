"""Numeric blocks, aligned on one list of samples."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
import pandas as pd

from omixture.data.study import Study

Kind = Literal["normal", "bernoulli", "categorical", "counts"]


@dataclass(frozen=True)
class Schema:
    """What a block's columns are. It holds only text, so it can be saved as JSON."""

    #: The block's name. A table that mixes kinds gives one block per kind, ``<table>_<kind>``.
    name: str
    #: The name of the user's table that the columns came from.
    table: str
    #: What the values are.
    kind: Kind
    #: Distinct feature names, in column order.
    features: tuple[str, ...]
    #: For a categorical block, each feature's own levels: code ``c`` of feature ``j`` is ``levels[j][c]``. For a
    #: binary block, each feature's spelling of 0 and 1. Otherwise empty.
    levels: tuple[tuple[str, ...], ...] = ()

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Schema:
        """Rebuild a schema from its attributes, in which JSON has turned tuples into lists."""
        features, levels = tuple(fields["features"]), tuple(map(tuple, fields["levels"]))
        return cls(fields["name"], fields["table"], fields["kind"], features, levels)


@dataclass(frozen=True, eq=False)
class Block:
    """One modality's values, for the samples that have any."""

    #: The block's name, kind and columns.
    schema: Schema
    #: Increasing positions in `Dataset.samples`, one per row of `values`.
    rows: np.ndarray
    #: A C-ordered float64 array with NaN in missing cells; or a `scipy.sparse.csr_array` or a Dask array. Cells
    #: that a sparse array does not store are observed zeros.
    values: Any

    @property
    def name(self) -> str:
        """The block's name."""
        return self.schema.name

    def row_of(self, n: int) -> np.ndarray:
        """Return the row of each of n samples, or -1 if it has none."""
        found = np.full(n, -1)
        found[self.rows] = np.arange(len(self.rows))
        return found

    def with_features(self, features: Collection[str]) -> Block:
        """Keep these features, in the block's own order, and the rows that have any of them."""
        schema, wanted = self.schema, set(features)
        kept = [j for j, feature in enumerate(schema.features) if feature in wanted]
        if len(kept) == len(schema.features):
            return self
        levels = tuple(schema.levels[j] for j in kept) if schema.levels else ()
        schema = replace(schema, features=tuple(schema.features[j] for j in kept), levels=levels)
        values = self.values[:, kept]
        if not isinstance(values, np.ndarray):
            return Block(schema, self.rows, values)
        present = ~np.isnan(values).all(axis=1)
        return Block(schema, self.rows[present], np.ascontiguousarray(values[present]))

    def take(self, samples: np.ndarray) -> Block:
        """Keep the samples at these increasing positions, and renumber them from 0."""
        found = np.searchsorted(self.rows, samples)
        rows = np.flatnonzero(np.searchsorted(self.rows, samples, side="right") > found)
        kept = found[rows]
        # A slice of a dense array is a view, and of a Dask array a small graph.
        adjacent = len(kept) and kept[-1] - kept[0] == len(kept) - 1
        return Block(self.schema, rows, self.values[slice(kept[0], kept[-1] + 1) if adjacent else kept])


@dataclass(frozen=True, eq=False)
class Dataset:
    """Blocks joined on sample ID."""

    #: Every sample ID, in order of first appearance.
    samples: pd.Index
    #: The blocks, by name.
    blocks: dict[str, Block]
    #: What was assumed or noticed on the way in, in plain words.
    notes: tuple[str, ...] = field(default=(), compare=False)
    #: What else is known about the samples.
    study: Study = field(default_factory=Study)

    def take(self, samples: np.ndarray) -> Dataset:
        """Keep the samples at these increasing positions."""
        blocks = {name: block.take(samples) for name, block in self.blocks.items()}
        return Dataset(self.samples[samples], blocks, study=self.study.take(samples))
