"""Checking sparse and Dask tables piece by piece, without a dense copy."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from omixture.data.blocks import Kind, Schema
from omixture.data.dense import no_evidence
from omixture.data.kinds import NeedsFamilyError, complaint, invalid
from omixture.errors import InputError
from omixture.io.tables import Table, is_lazy

# Stored values looked at in one go, which bounds the temporary arrays.
PIECE = 2**20
NUMERIC_KINDS: tuple[Kind, ...] = ("normal", "bernoulli", "counts")


@dataclass
class Survey:
    """Each column's range, whether all values are whole, and the first cell that each kind refuses."""

    low: np.ndarray
    high: np.ndarray
    whole: bool
    refused: dict[Kind, tuple[int, int, float]]


def code(table: Table, kind: Kind | None) -> tuple[list[tuple[Schema, Any]], list[str]]:
    """Give a sparse or Dask table as one block, and notes on what was noticed."""
    if kind == "categorical":
        raise InputError(f"Block {table.name!r}: categories cannot be sparse or lazy. Pass a DataFrame.")
    values = standardise(table)
    found = survey(values)
    if kind is None:
        kind = "normal" if "bernoulli" in found.refused else "bernoulli"
        if kind == "normal" and found.whole and kind not in found.refused:
            raise NeedsFamilyError(table.name)
    check(table, found, kind, table.name)
    levels = (("0", "1"),) * len(table.features) if kind == "bernoulli" else ()
    schema = Schema(table.name, table.name, kind, table.features, levels)
    return [(schema, values)], no_evidence(schema, found.low, found.high)


def check(table: Table, found: Survey, kind: Kind, block: str) -> None:
    """Raise for the first value that a block of this kind cannot hold."""
    if kind in found.refused:
        row, column, value = found.refused[kind]
        raise table.refuse(row, column, complaint(value, kind), block)


def standardise(table: Table) -> Any:
    """Give a canonical CSR array, or a Dask array of whole rows whose chunks are that or float64."""
    values = table.values
    if values.dtype.kind not in "biuf":
        raise InputError(f"Sparse or lazy block {table.name!r} must be numeric, not {values.dtype}.")
    if not is_lazy(values):
        return _standard_chunk(values)
    if not all(map(all, values.chunks)):  # Filtering leaves empty chunks, which have no first row.
        values = values.rechunk(tuple(tuple(filter(None, sizes)) for sizes in values.chunks))
    meta = _standard_chunk(values._meta)
    values = values.map_blocks(_standard_chunk, meta=meta, dtype=meta.dtype)
    # Joining chunks side by side makes them larger, so Dask chooses their height again.
    if values.numblocks[1] > 1:
        values = values.rechunk({0: "auto", 1: -1}).map_blocks(_standard_chunk, meta=meta, dtype=meta.dtype)
    return values


def survey(values: Any) -> Survey:
    """Look at every value once."""
    if not is_lazy(values):
        return _survey_chunk(values, 0)
    import dask

    starts = np.cumsum((0, *values.chunks[0][:-1])).tolist()
    chunks = zip(values.to_delayed().ravel(), starts, strict=True)
    parts = dask.compute(*(dask.delayed(_survey_chunk)(chunk, start) for chunk, start in chunks))
    low, high = np.fmin.reduce([part.low for part in parts]), np.fmax.reduce([part.high for part in parts])
    refused = {kind: cell for part in reversed(parts) for kind, cell in part.refused.items()}
    return Survey(low, high, all(part.whole for part in parts), refused)


def _standard_chunk(chunk: Any) -> Any:
    if not sparse.issparse(chunk):
        return np.ascontiguousarray(np.ma.filled(chunk.astype(np.float64, copy=False), np.nan))
    matrix = sparse.csr_array(chunk)
    if not matrix.has_canonical_format:
        # It may share its arrays with the user's matrix.
        matrix = matrix.copy()
        matrix.sum_duplicates()
    if matrix.dtype == bool:
        return sparse.csr_array((matrix.data.view(np.uint8), matrix.indices, matrix.indptr), matrix.shape)
    keep = matrix.dtype.kind in "iu" or matrix.dtype == np.float32
    return matrix if keep else matrix.astype(np.float64, copy=False)


def _survey_chunk(chunk: Any, first_row: int) -> Survey:
    stored = sparse.issparse(chunk)
    flat = chunk.data if stored else chunk.ravel()
    whole = True
    refused: dict[Kind, tuple[int, int, float]] = {}
    for start, piece in _pieces(flat):
        whole = whole and not (piece > np.floor(piece)).any()
        for kind in set(NUMERIC_KINDS) - set(refused):
            bad = invalid(piece, kind) | (stored and np.isnan(piece))
            if bad.any():
                at = start + int(bad.argmax())
                row, column = divmod(at, chunk.shape[1])
                if stored:
                    row, column = int(np.searchsorted(chunk.indptr, at, "right")) - 1, chunk.indices[at]
                refused[kind] = (first_row + row, column, float(flat[at]))
    if stored:
        return Survey(*_sparse_range(chunk), whole, refused)
    low, high = np.fmin.reduce(chunk, initial=np.nan), np.fmax.reduce(chunk, initial=np.nan)
    return Survey(low, high, whole, refused)


def _sparse_range(matrix: sparse.csr_array) -> tuple[np.ndarray, np.ndarray]:
    """Give each column's range. SciPy's own minimum by column would copy the matrix."""
    n, p = matrix.shape
    low, high, stored = np.full(p, np.inf), np.full(p, -np.inf), np.zeros(p, dtype=np.int64)
    for start, piece in _pieces(matrix.data):
        columns = matrix.indices[start : start + PIECE].astype(np.intp)
        piece = piece.astype(np.float64, copy=False)
        with np.errstate(invalid="ignore"):
            np.minimum.at(low, columns, piece)
            np.maximum.at(high, columns, piece)
        stored += np.bincount(columns, minlength=p)
    return np.where(stored < n, np.minimum(low, 0), low), np.where(stored < n, np.maximum(high, 0), high)


def _pieces(flat: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    return ((start, flat[start : start + PIECE]) for start in range(0, len(flat), PIECE))
