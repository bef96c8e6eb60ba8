"""One labelled form for every kind of table that users hold."""

import sys
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from omixture.errors import InputError


@dataclass(frozen=True, eq=False)
class LabelledMatrix:
    """A sparse or Dask matrix of samples by features, with the samples' IDs and the features' names."""

    values: Any
    index: pd.Index
    columns: pd.Index

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of samples and features."""
        return self.values.shape


@dataclass(frozen=True, eq=False)
class Table:
    """A user's table before its values are looked at. An array has no IDs or names of its own."""

    name: str
    values: Any
    ids: pd.Index
    features: tuple[str, ...]
    labelled: bool
    notes: tuple[str, ...] = ()

    def refuse(self, row: int, column: int, problem: str, block: str | None = None) -> InputError:
        """Make the error for one bad cell."""
        cell = f"sample {str(self.ids[row])!r}, feature {self.features[column]!r}"
        return InputError(f"Block {block or self.name!r}, {cell}: {problem}")


def is_instance(value: object, module: str, name: str) -> bool:
    """Test for an optional package's class. No instance can exist unless it is already imported."""
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], name))


def is_lazy(values: object) -> bool:
    """Test for a Dask array."""
    return is_instance(values, "dask.array", "Array")


def has_sparse_chunks(values: Any) -> bool:
    """Test for a sparse matrix, or a Dask array of them."""
    return sparse.issparse(values._meta if is_lazy(values) else values)


def spell(value: object) -> str:
    """Write a value as text, so that 3 and 3.0 are one name."""
    if isinstance(value, float | np.floating) and value.is_integer():
        return str(int(value))
    return str(value)


def as_text(names: pd.Index) -> pd.Index:
    """Write IDs or feature names as text."""
    return names if names.dtype == "str" else pd.Index([spell(name) for name in names], name=names.name)


def some(names: Iterable[object], most: int = 3) -> str:
    """List the first few names for a message."""
    listed = list(names)
    shown = ", ".join(repr(str(name)) for name in listed[:most])
    return shown if len(listed) <= most else f"{shown} and {len(listed) - most:,} more"


def count(number: int, noun: str) -> str:
    """Write a number with its noun."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def left_out(noun: str, names: Collection[str]) -> str:
    """Say which rows or columns were not read."""
    return f"left out {count(len(names), noun)}: {some(dict.fromkeys(names), 6)}"


def from_anndata(name: str, adata: Any) -> pd.DataFrame | LabelledMatrix:
    """Take an AnnData's main matrix with its names."""
    values = adata.X
    if values is None:
        raise InputError(f"Block {name!r}: the AnnData has no X. Put the layer to cluster in X.")
    if adata.isbacked:
        values = values.to_memory() if hasattr(values, "to_memory") else values[...]
    return with_names(values, adata.obs_names, adata.var_names)


def with_names(values: Any, samples: pd.Index, features: pd.Index) -> pd.DataFrame | LabelledMatrix:
    """Label a dense, sparse or Dask matrix, without a copy."""
    if isinstance(values, np.ndarray):
        return pd.DataFrame(values, samples, features, copy=False)
    return LabelledMatrix(values, samples, features)


def as_table(name: str, value: Any) -> Table:
    """Check a table's name, shape and IDs, and make its feature names distinct."""
    if not name.strip() or "/" in name or "::" in name or "\0" in name:
        raise InputError(
            f"{name!r} cannot name a block: results are stored under it, so it must not be empty "
            "or contain '/' or '::'. Choose another, as in {'rna': table}."
        )
    if is_instance(value, "anndata", "AnnData"):
        value = from_anndata(name, value)
    if isinstance(value, pd.Series):
        value = value.to_frame(name if value.name is None else value.name)
    labelled = isinstance(value, pd.DataFrame | LabelledMatrix)
    values = _matrix(name, value.values if isinstance(value, LabelledMatrix) else value)
    n, p = values.shape
    if n == 0 or p == 0:
        raise InputError(f"Block {name!r} is empty: it has {count(n, 'sample')} and {count(p, 'feature')}.")
    ids, columns = (value.index, value.columns) if labelled else (pd.RangeIndex(n), pd.RangeIndex(p))
    if (len(ids), len(columns)) != (n, p):
        raise InputError(f"Block {name!r} is {n} x {p} but has {len(ids)} IDs and {len(columns)} names.")
    features, repeated = _distinct(as_text(pd.Index(columns)).tolist())
    notes = [f"{name}: repeated feature names were numbered: {some(repeated)}."] if repeated else []
    if (
        isinstance(value, pd.DataFrame)
        and sparse.issparse(values)
        and any(t.fill_value for t in value.dtypes)
    ):
        notes.append(
            f"{name}: cells that its sparse frame does not store are zeros. If missing, pass it dense."
        )
    return Table(name, values, _checked_ids(name, ids), features, labelled, tuple(notes))


def _matrix(name: str, value: Any) -> Any:
    if isinstance(value, pd.DataFrame):
        return _as_sparse(value) if value.size else value
    if isinstance(value, list | tuple):
        value = np.array(value, dtype=object)
    if not (isinstance(value, np.ndarray) or sparse.issparse(value) or is_lazy(value)):
        raise InputError(
            f"Block {name!r} is a {type(value).__name__}. "
            "Give a DataFrame, an array, a sparse matrix, an AnnData or a file's path."
        )
    if value.ndim not in (1, 2):
        raise InputError(f"Block {name!r} has {value.ndim} dimensions. Give a table of samples by features.")
    if is_lazy(value) and np.isnan(value.shape).any():
        raise InputError(f"Block {name!r} has an unknown shape. Call its compute_chunk_sizes() first.")
    if value.ndim == 1:
        value = value.reshape((-1, 1))
    if isinstance(value, np.ma.MaskedArray):
        value = np.ma.filled(value.astype(float if value.dtype.kind in "biuf" else object), np.nan)
    return pd.DataFrame(np.asarray(value), copy=False) if isinstance(value, np.ndarray) else value


def _as_sparse(frame: pd.DataFrame) -> Any:
    """Give a sparse frame whose gaps are zeros as a sparse matrix, and any other frame as it is."""
    types = set(frame.dtypes)
    if not all(isinstance(t, pd.SparseDtype) and t.kind in "biuf" for t in types):
        return frame
    columns = [column.array for _, column in frame.items()]
    # pandas 3.0 fills a frame made from a sparse matrix with NaN. One with real gaps would store its zeros.
    if not all(c.fill_value == 0 or (np.isnan(c.fill_value) and c.sp_values.all()) for c in columns):
        return frame
    values = np.concatenate([c.sp_values for c in columns])
    rows = np.concatenate([c.sp_index.to_int_index().indices for c in columns])
    starts = np.cumsum([0, *(c.npoints for c in columns)])
    return sparse.csc_array((values, rows, starts), shape=frame.shape)


def _checked_ids(name: str, ids: pd.Index) -> pd.Index:
    if isinstance(ids, pd.MultiIndex):
        raise InputError(f"Block {name!r} has a MultiIndex. Index it by one sample ID per row.")
    ids = pd.Index(np.asarray(ids), name=ids.name) if isinstance(ids, pd.CategoricalIndex) else ids
    ids = ids if isinstance(ids, pd.Index) else pd.Index(ids)
    if ids.hasnans:
        row = np.argmax(ids.isna()) + 1
        raise InputError(f"Block {name!r}: row {row} has no sample ID. Give it one, or remove the row.")
    if ids.dtype == object:
        ids = ids.infer_objects()
        ids = as_text(ids) if ids.dtype == object else ids
    if not ids.is_unique:
        raise InputError(
            f"Block {name!r} repeats sample IDs: {some(ids[ids.duplicated()].unique())}. "
            "Keep one row per sample, or give replicates their own IDs."
        )
    return ids


def _distinct(names: list[str]) -> tuple[tuple[str, ...], list[str]]:
    """Rename the second ``a`` to ``a.1`` and so on, as R and pandas do."""
    taken = set(names)
    if len(taken) == len(names):
        return tuple(names), []
    seen: Counter[str] = Counter()
    distinct = []
    for name in names:
        new = name
        while seen[name] and new in taken:
            new = f"{name}.{seen[name]}"
            seen[name] += new in taken
        seen[name] += 1
        taken.add(new)
        distinct.append(new)
    return tuple(distinct), [name for name, times in seen.items() if times > 1]
