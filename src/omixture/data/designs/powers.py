"""Designs whose statistics are (exposure, x) or (exposure, x, x^2)."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any, override

import numpy as np
from scipy import sparse

from omixture.data.designs import loops
from omixture.data.designs.base import Design, as_dense
from omixture.data.designs.term import Term
from omixture.numerics.threads import over_ranges

NARROW = 32


def _move(term: Term, row: int, cluster: int, sign: float) -> None:
    x, totals, weight = term.values[row], term.totals[cluster], sign * term.weight
    for j in range(len(x)):
        observed = not np.isnan(x[j])
        totals[0, j] += weight * term.exposure[row] if observed else 0.0
        totals[1, j] += weight * x[j] if observed else 0.0
    if len(totals) == 3:
        for j in range(len(x)):
            totals[2, j] += 0.0 if np.isnan(x[j]) else weight * x[j] * x[j]


@dataclass(frozen=True, eq=False)
class PowerDesign(Design):
    """Powers of dense values."""

    #: Ones and zeros like `values`, or None if nothing is missing. Missing values are stored as zero, so only the
    #: first statistic needs this mask.
    observed: np.ndarray | None = None
    move = staticmethod(_move)

    @override
    def add_totals(self, membership: np.ndarray, totals: np.ndarray) -> None:
        loops.add_dense_totals(self.values, self.observed, self.exposure, self.rows, membership, totals)

    @override
    def add_log_likelihood(self, natural: np.ndarray, base: np.ndarray, out: np.ndarray) -> None:
        if self._statistics is not None:
            loops.add_product(self._statistics, self.rows, natural, base, out)
        else:
            work = self.values.size * len(natural)
            over_ranges(lambda part: self._add_rows(part, natural, base[part], out), len(self.rows), work)

    @cached_property
    def _statistics(self) -> np.ndarray | None:
        """Every statistic of a narrow, dense block, whose rows are too short for the loops to vectorise."""
        if self.values.shape[1] >= NARROW or sparse.issparse(self.values):
            return None
        x = as_dense(self.values.T)
        exposure = self.exposure * (np.ones_like(x) if self.observed is None else self.observed.T)
        return np.ascontiguousarray(np.vstack([exposure, x, x**2][: self.n_statistics]))

    def _add_rows(self, part: slice, natural: np.ndarray, base: np.ndarray, out: np.ndarray) -> None:
        observed = None if self.observed is None else self.observed[part]
        loops.add_dense(self.values[part], observed, self.exposure[part], self.rows[part], natural, base, out)

    @property
    @override
    def complete(self) -> bool:
        return self.observed is None

    @override
    def columns(self, features: np.ndarray) -> np.ndarray:
        whole = len(features) == self.values.shape[1]
        return self._with_gaps if whole else np.take(self._with_gaps, features, axis=1)

    @cached_property
    def _with_gaps(self) -> np.ndarray:
        values, observed = self.values, self.observed
        return as_dense(values if observed is None else np.where(observed, values, np.nan))

    @cached_property
    def mask(self) -> np.ndarray:
        """`observed` as floats, for matrix products."""
        return as_dense(self.observed)

    @cached_property
    def counts(self) -> np.ndarray:
        """Each row's number of observed cells, if any are missing."""
        return self.mask.sum(axis=1)

    def project(self, matrix: np.ndarray) -> np.ndarray:
        """Return ``values @ matrix``."""
        return np.concatenate(self._by_rows(lambda rows: self.values[rows] @ matrix, matrix.shape[1]))

    def cross(self, matrix: np.ndarray) -> np.ndarray:
        """Return ``matrix @ values``."""
        return reduce(np.add, self._by_rows(lambda rows: matrix[:, rows] @ self.values[rows], len(matrix)))

    def row_squares(self, weights: np.ndarray) -> np.ndarray:
        """Return ``values**2 @ weights``."""
        return np.concatenate(self._by_rows(lambda rows: loops.row_squares(self.values[rows], weights), 4))

    def column_squares(self, weights: np.ndarray) -> np.ndarray:
        """Return ``weights @ values**2``."""
        weights = np.ascontiguousarray(weights)
        return reduce(
            np.add, self._by_rows(lambda rows: loops.column_squares(self.values[rows], weights[rows]), 4)
        )

    def _by_rows(self, product: Callable[[slice], np.ndarray], width: int) -> list[np.ndarray]:
        return over_ranges(product, len(self.rows), self.values.size * width // 4)


@dataclass(frozen=True, eq=False)
class SparsePowerDesign(PowerDesign):
    """Powers of a CSR matrix, whose unstored cells are observed zeros."""

    @override
    def add_totals(self, membership: np.ndarray, totals: np.ndarray) -> None:
        csr = self.values.data, self.values.indices, self.values.indptr
        loops.add_sparse_totals(csr, self.exposure, self.rows, membership, totals)

    def _add_rows(self, part: slice, natural: np.ndarray, base: np.ndarray, out: np.ndarray) -> None:
        csr, rows, by_feature = self.values, self.rows[part], np.ascontiguousarray(natural.T)
        loops.add_constants(self.exposure[part], rows, natural, base, out)
        loops.add_sparse(csr.data, csr.indices, csr.indptr[part.start : part.stop + 1], rows, by_feature, out)

    @override
    def project(self, matrix: np.ndarray) -> np.ndarray:
        return self.values @ matrix

    @override
    def cross(self, matrix: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray((self.values.T @ matrix.T).T)

    @override
    def row_squares(self, weights: np.ndarray) -> np.ndarray:
        return self._squares() @ weights

    @override
    def column_squares(self, weights: np.ndarray) -> np.ndarray:
        return self._squares().T @ weights

    def _squares(self) -> sparse.csr_array:
        csr = self.values
        return sparse.csr_array((csr.data**2, csr.indices, csr.indptr), csr.shape)


def power_design(
    values: Any, rows: np.ndarray, degree: int, *, exposure: Any = None, dtype: type = float
) -> PowerDesign:
    """Build the design for sparse values, or for dense ones with NaN in missing cells.

    Dense values are stored as `dtype`: reading them is most of the cost of a sweep.
    """
    exposure = np.ones(len(rows)) if exposure is None else exposure
    log_base = np.zeros(len(rows))
    if sparse.issparse(values):
        return SparsePowerDesign(values.astype(float, copy=False), rows, degree + 1, exposure, log_base)
    missing = np.isnan(values)
    observed = np.ascontiguousarray(~missing).view(np.uint8) if missing.any() else None
    # Rows that start on a cache line are read a fifth faster.
    buffer = np.zeros(values.size * np.dtype(dtype).itemsize + 64, np.uint8)
    filled: np.ndarray = np.ndarray(values.shape, dtype, buffer, -buffer.ctypes.data % 64)
    np.copyto(filled, values, "unsafe", where=observed is None or ~missing)
    return PowerDesign(filled, rows, degree + 1, exposure, log_base, observed)
