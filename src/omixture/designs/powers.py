"""Designs whose statistics are (exposure, x) or (exposure, x, x^2)."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, override

import numpy as np
from scipy import sparse

from omixture.designs.base import NEGLIGIBLE, Design, as_dense
from omixture.designs.term import Term
from omixture.numerics.jit import inline, kernel, prefetch
from omixture.numerics.threads import WORTH_SHARING, over_ranges

# Features in one pass, chosen so that their coefficients stay in the processor's cache.
_TILE = 1024
# Bytes of data above which they probably come from main memory.
_CACHED = 2_000_000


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
    """Powers of dense values.

    Attributes
    ----------
    observed
        Ones and zeros like `values`, or None if nothing is missing. Missing values are stored as
        zero, so only the first statistic needs this mask.
    """

    observed: np.ndarray | None = None
    move = staticmethod(_move)

    @override
    def add_totals(self, membership: np.ndarray, totals: np.ndarray) -> None:
        _add_dense_totals(self.values, self.observed, self.exposure, self.rows, membership, totals)

    @override
    def add_log_likelihood(self, natural: np.ndarray, base: np.ndarray, out: np.ndarray) -> None:
        work = self.values.size * len(natural)
        if work < WORTH_SHARING:
            self._add_rows(0, len(self.rows), natural, base, out)
        else:
            over_ranges(lambda r: self._add_rows(r.start, r.stop, natural, base, out), len(self.rows), work)

    def _add_rows(
        self, start: int, stop: int, natural: np.ndarray, base: np.ndarray, out: np.ndarray
    ) -> None:
        _add_dense(self.values, self.observed, self.exposure, self.rows, start, stop, natural, base, out)

    @property
    @override
    def complete(self) -> bool:
        return self.observed is None

    @override
    def columns(self, features: np.ndarray) -> np.ndarray:
        return (
            self._with_gaps
            if len(features) == self.values.shape[1]
            else np.take(self._with_gaps, features, axis=1)
        )

    @cached_property
    def _with_gaps(self) -> np.ndarray:
        return (
            as_dense(self.values) if self.observed is None else np.where(self.observed, self.values, np.nan)
        )

    @cached_property
    def mask(self) -> np.ndarray:
        """`observed` as floats, for matrix products."""
        return as_dense(self.observed)

    def project(self, matrix: np.ndarray) -> np.ndarray:
        """Return ``values @ matrix``."""
        return self._product(self.values, matrix)

    def cross(self, matrix: np.ndarray) -> np.ndarray:
        """Return ``values.T @ matrix``."""
        return self._product(self.values.T, matrix)

    @staticmethod
    def _product(left: Any, right: np.ndarray) -> np.ndarray:
        return np.concatenate(
            over_ranges(lambda r: left[r] @ right, len(left), left.size * right.shape[1] // 4)
        )


@dataclass(frozen=True, eq=False)
class SparsePowerDesign(PowerDesign):
    """Powers of a CSR matrix, whose unstored cells are observed zeros."""

    @override
    def add_totals(self, membership: np.ndarray, totals: np.ndarray) -> None:
        csr = self.values
        _add_sparse_totals(csr.data, csr.indices, csr.indptr, self.exposure, self.rows, membership, totals)

    def _add_rows(
        self, start: int, stop: int, natural: np.ndarray, base: np.ndarray, out: np.ndarray
    ) -> None:
        csr, part = self.values, slice(start, stop)
        _add_constants(self.exposure[part], self.rows[part], natural, base[part], out)
        by_feature = np.ascontiguousarray(natural.T)
        _add_sparse(csr.data, csr.indices, csr.indptr[start : stop + 1], self.rows[part], by_feature, out)

    @staticmethod
    def _product(left: Any, right: np.ndarray) -> np.ndarray:
        return left @ right


def power_design(
    values: Any,
    rows: np.ndarray,
    degree: int,
    *,
    exposure: np.ndarray | None = None,
    log_base: np.ndarray | None = None,
    dtype: type = np.float64,
) -> PowerDesign:
    """Build the design for sparse values, or for dense ones with NaN in missing cells.

    Dense values are stored as `dtype`: reading them is most of the cost of a sweep.
    """
    exposure = np.ones(len(rows)) if exposure is None else exposure
    log_base = np.zeros(len(rows)) if log_base is None else log_base
    if sparse.issparse(values):
        return SparsePowerDesign(values.astype(float, copy=False), rows, degree + 1, exposure, log_base)
    missing = np.isnan(values)
    observed = np.ascontiguousarray(~missing).view(np.uint8) if missing.any() else None
    filled = values if observed is None else np.where(missing, 0.0, values)
    return PowerDesign(np.require(filled, dtype, ["C", "W"]), rows, degree + 1, exposure, log_base, observed)


@inline
def _four_rows(x: tuple, linear: np.ndarray, quadratic: np.ndarray | None) -> tuple:
    # Four sums at once share each load of a coefficient.
    s0 = s1 = s2 = s3 = 0.0
    for j in range(len(linear)):
        x0, x1, x2, x3, b = x[0][j], x[1][j], x[2][j], x[3][j], linear[j]
        if quadratic is None:
            s0, s1, s2, s3 = s0 + x0 * b, s1 + x1 * b, s2 + x2 * b, s3 + x3 * b
        else:
            c = quadratic[j]
            s0, s1 = s0 + x0 * (b + c * x0), s1 + x1 * (b + c * x1)
            s2, s3 = s2 + x2 * (b + c * x2), s3 + x3 * (b + c * x3)
    return s0, s1, s2, s3


@kernel
def _add_polynomial(
    values: np.ndarray,
    scale: np.ndarray | None,
    rows: np.ndarray,
    natural: np.ndarray,
    s: int,
    out: np.ndarray,
) -> None:
    """Add the terms of statistic `s`, and for s = 1 those of the squares too, if there are any."""
    n, p = values.shape
    squares = s == 1 and natural.shape[1] == 3
    share = 1 + values.strides[0] // (16 * len(natural)) if p <= _TILE and values.nbytes > _CACHED else 0
    for a in range(0, p, _TILE):
        b = min(a + _TILE, p)
        for i in range(0, n, 4):
            i1, i2, i3 = min(i + 1, n - 1), min(i + 2, n - 1), min(i + 3, n - 1)
            x = (values[i, a:b], values[i1, a:b], values[i2, a:b], values[i3, a:b])
            for c in range(len(natural)):
                # While these rows are in use, fetch the next four, a share with each cluster.
                for line in range(c * share, (c + 1) * share):
                    prefetch(values, (i + 4) * values.strides[0] + 64 * line)
                if squares:
                    sums = _four_rows(x, natural[c, 1, a:b], natural[c, 2, a:b])
                else:
                    sums = _four_rows(x, natural[c, s, a:b], None)
                for r in range(min(4, n - i)):
                    out[rows[i + r], c] += sums[r] if scale is None else sums[r] * scale[i + r]


@kernel
def _add_constants(
    exposure: np.ndarray, rows: np.ndarray, natural: np.ndarray, base: np.ndarray, out: np.ndarray
) -> None:
    for c in range(len(natural)):
        constant = natural[c, 0].sum()
        for i in range(len(rows)):
            out[rows[i], c] += base[i] + exposure[i] * constant


@kernel
def _add_dense(
    values: np.ndarray,
    observed: np.ndarray | None,
    exposure: np.ndarray,
    rows: np.ndarray,
    start: int,
    stop: int,
    natural: np.ndarray,
    base: np.ndarray,
    out: np.ndarray,
) -> None:
    exposure, rows, base = exposure[start:stop], rows[start:stop], base[start:stop]
    _add_polynomial(values[start:stop], None, rows, natural, 1, out)
    if observed is None:
        _add_constants(exposure, rows, natural, base, out)
    else:
        _add_polynomial(observed[start:stop], exposure, rows, natural, 0, out)
        _add_constants(np.zeros(len(rows)), rows, natural, base, out)


@kernel
def _add_sparse(
    data: np.ndarray,
    indices: np.ndarray,
    starts: np.ndarray,
    rows: np.ndarray,
    natural: np.ndarray,
    out: np.ndarray,
) -> None:
    squares = natural.shape[1] == 3
    for i in range(len(rows)):
        sums = out[rows[i]]
        for cell in range(starts[i], starts[i + 1]):
            x, coefficients = data[cell], natural[indices[cell]]
            for c in range(len(sums)):
                sums[c] += x * (
                    coefficients[1, c] + x * coefficients[2, c] if squares else coefficients[1, c]
                )


@kernel
def _add_dense_totals(
    values: np.ndarray,
    observed: np.ndarray | None,
    exposure: np.ndarray,
    rows: np.ndarray,
    membership: np.ndarray,
    totals: np.ndarray,
) -> None:
    k, n_statistics, p = totals.shape
    exposures = np.zeros(k)
    for i in range(len(rows)):
        for c in range(k):
            weight = membership[rows[i], c]
            if abs(weight) < NEGLIGIBLE:
                continue
            exposed = weight * exposure[i]
            if observed is None:
                exposures[c] += exposed
            else:
                for j in range(p):
                    totals[c, 0, j] += exposed * observed[i, j]
            for j in range(p):
                totals[c, 1, j] += weight * values[i, j]
            if n_statistics == 3:
                for j in range(p):
                    totals[c, 2, j] += weight * values[i, j] * values[i, j]
    for c in range(k):
        for j in range(p):
            totals[c, 0, j] += exposures[c]


@kernel
def _add_sparse_totals(
    data: np.ndarray,
    indices: np.ndarray,
    starts: np.ndarray,
    exposure: np.ndarray,
    rows: np.ndarray,
    membership: np.ndarray,
    totals: np.ndarray,
) -> None:
    k, n_statistics, p = totals.shape
    for c in range(k):
        exposed = 0.0
        for i in range(len(rows)):
            weight = membership[rows[i], c]
            if abs(weight) >= NEGLIGIBLE:
                exposed += weight * exposure[i]
                for cell in range(starts[i], starts[i + 1]):
                    totals[c, 1, indices[cell]] += weight * data[cell]
                    if n_statistics == 3:
                        totals[c, 2, indices[cell]] += weight * data[cell] * data[cell]
        for j in range(p):
            totals[c, 0, j] += exposed
