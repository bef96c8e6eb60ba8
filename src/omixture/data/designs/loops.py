"""The loops behind the designs of powers. Each reads a value once, for all clusters."""

from typing import Any

import numpy as np

from omixture.data.designs.base import NEGLIGIBLE, Array
from omixture.numerics.jit import inline, kernel, lean_kernel, prefetch

# Features in one pass, chosen so that their coefficients stay in the processor's cache.
_TILE = 512
# Rows that every cluster reads in turn, likewise.
_ROW_TILE = 32
# Bytes of data above which they probably come from main memory.
_CACHED = 2_000_000


@inline
def _quadratic(x: tuple, linear: np.ndarray, quadratic: np.ndarray) -> tuple:
    # Four rows at once share each load of a coefficient.
    s0 = s1 = s2 = s3 = 0.0
    for j in range(len(linear)):
        x0, x1, x2, x3, b, c = x[0][j], x[1][j], x[2][j], x[3][j], linear[j], quadratic[j]
        s0, s1 = s0 + x0 * (b + c * x0), s1 + x1 * (b + c * x1)
        s2, s3 = s2 + x2 * (b + c * x2), s3 + x3 * (b + c * x3)
    return s0, s1, s2, s3


@inline
def _two_linear(x: tuple, first: np.ndarray, second: np.ndarray) -> tuple:
    # Two clusters at once share each conversion of a byte to a float.
    s0 = s1 = s2 = s3 = t0 = t1 = t2 = t3 = 0.0
    for j in range(len(first)):
        x0, x1, x2, x3, b, c = x[0][j], x[1][j], x[2][j], x[3][j], first[j], second[j]
        s0, s1, s2, s3 = s0 + x0 * b, s1 + x1 * b, s2 + x2 * b, s3 + x3 * b
        t0, t1, t2, t3 = t0 + x0 * c, t1 + x1 * c, t2 + x2 * c, t3 + x3 * c
    return (s0, s1, s2, s3), (t0, t1, t2, t3)


@lean_kernel
def _add_polynomial(values: Array, scale: Any, rows: Array, natural: Array, s: int, out: Array) -> None:
    """Add the terms of statistic `s`, and for s = 1 those of the squares too, if there are any."""
    (n, p), k, following = values.shape, len(natural), (0.0, 0.0, 0.0, 0.0)
    squares = s == 1 and natural.shape[1] == 3
    share = 1 + values.strides[0] // (16 * k) if p <= _TILE and values.nbytes > _CACHED else 0
    for a in range(0, p, _TILE):
        b = min(a + _TILE, p)
        for i in range(0, n, 4):
            i1, i2, i3 = min(i + 1, n - 1), min(i + 2, n - 1), min(i + 3, n - 1)
            x = (values[i, a:b], values[i1, a:b], values[i2, a:b], values[i3, a:b])
            for c in range(k):
                # While these rows are in use, fetch the next four, a share with each cluster.
                for line in range(c * share, (c + 1) * share):
                    prefetch(values, (i + 4) * values.strides[0] + 64 * line)
                if squares:
                    sums = _quadratic(x, natural[c, 1, a:b], natural[c, 2, a:b])
                elif c % 2 == 0:
                    sums, following = _two_linear(x, natural[c, s, a:b], natural[min(c + 1, k - 1), s, a:b])
                else:
                    sums = following
                for r in range(min(4, n - i)):
                    out[rows[i + r], c] += sums[r] if scale is None else sums[r] * scale[i + r]


@kernel
def add_constants(exposure: Array, rows: Array, natural: Array, base: Array, out: Array) -> None:
    """Add each row's base, and its exposure times the coefficients of the first statistic."""
    for c in range(len(natural)):
        constant = natural[c, 0].sum()
        for i in range(len(rows)):
            out[rows[i], c] += base[i] + exposure[i] * constant


@kernel
def add_dense(
    values: Array, observed: Any, exposure: Array, rows: Array, natural: Array, base: Array, out: Array
) -> None:
    """Add the log-likelihoods of dense rows."""
    _add_polynomial(values, None, rows, natural, 1, out)
    if observed is None:
        add_constants(exposure, rows, natural, base, out)
    else:
        _add_polynomial(observed, exposure, rows, natural, 0, out)
        add_constants(np.zeros(len(rows)), rows, natural, base, out)


@kernel
def add_product(statistics: Array, rows: Array, natural: Array, base: Array, out: Array) -> None:
    """Add the log-likelihoods by BLAS, given (statistics x features) x rows."""
    sums = natural.reshape(len(natural), -1) @ statistics
    for i in range(len(rows)):
        for c in range(len(sums)):
            out[rows[i], c] += base[i] + sums[c, i]


@lean_kernel
def add_sparse(data: Array, indices: Array, starts: Array, rows: Array, natural: Array, out: Array) -> None:
    """Add the terms of the stored cells. `natural` is features x statistics x clusters."""
    squares = natural.shape[1] == 3
    for i in range(len(rows)):
        sums = out[rows[i]]
        for cell in range(starts[i], starts[i + 1]):
            x, coefficients = data[cell], natural[indices[cell]]
            for c in range(len(sums)):
                slope = coefficients[1, c] + x * coefficients[2, c] if squares else coefficients[1, c]
                sums[c] += x * slope


@kernel
def add_dense_totals(
    values: Array, observed: Any, exposure: Array, rows: Array, membership: Array, totals: Array
) -> None:
    """Do the work of `PowerDesign.add_totals`."""
    k, n_statistics, p = totals.shape
    exposures, members, weights = np.zeros(k), np.zeros(_ROW_TILE + 3, np.intp), np.zeros(_ROW_TILE + 3)
    for start in range(0, len(rows), _ROW_TILE):
        for c in range(k):
            count = 0
            for i in range(start, min(start + _ROW_TILE, len(rows))):
                members[count], weights[count] = i, membership[rows[i], c]
                count += abs(weights[count]) >= NEGLIGIBLE
            for spare in range(count, count + 3):
                members[spare], weights[spare] = members[0], 0.0
            for m in range(0, count, 4):  # Four rows share each load and store of a total.
                i0, i1, i2, i3 = members[m], members[m + 1], members[m + 2], members[m + 3]
                w = (weights[m], weights[m + 1], weights[m + 2], weights[m + 3])
                exposed = (w[0] * exposure[i0], w[1] * exposure[i1], w[2] * exposure[i2], w[3] * exposure[i3])
                x = (values[i0], values[i1], values[i2], values[i3])
                if n_statistics == 3:
                    _add_four_rows(x, w, totals[c, 1], totals[c, 2])
                else:
                    _add_four_rows(x, w, totals[c, 1], None)
                if observed is None:
                    exposures[c] += exposed[0] + exposed[1] + exposed[2] + exposed[3]
                else:
                    seen = (observed[i0], observed[i1], observed[i2], observed[i3])
                    _add_four_rows(seen, exposed, totals[c, 0], None)
    for c in range(k):
        for j in range(p):
            totals[c, 0, j] += exposures[c]


@inline
def _add_four_rows(x: tuple, weights: tuple, sums: np.ndarray, squares: np.ndarray | None) -> None:
    for j in range(len(sums)):
        x0, x1, x2, x3 = x[0][j], x[1][j], x[2][j], x[3][j]
        w0, w1, w2, w3 = weights[0] * x0, weights[1] * x1, weights[2] * x2, weights[3] * x3
        sums[j] += w0 + w1 + w2 + w3
        if squares is not None:
            squares[j] += w0 * x0 + w1 * x1 + w2 * x2 + w3 * x3


@kernel
def row_squares(values: Array, weights: Array) -> Array:
    """Do the work of `PowerDesign.row_squares`."""
    sums = np.empty(len(values))
    for i in range(len(values)):
        total = 0.0
        for j in range(len(weights)):
            total += weights[j] * values[i, j] * values[i, j]
        sums[i] = total
    return sums


@kernel
def column_squares(values: Array, weights: Array) -> Array:
    """Do the work of `PowerDesign.column_squares`."""
    sums = np.zeros(values.shape[1])
    for i, weight in enumerate(weights):
        for j in range(len(sums)):
            sums[j] += weight * values[i, j] * values[i, j]
    return sums


@kernel
def add_sparse_totals(csr: tuple, exposure: Array, rows: Array, membership: Array, totals: Array) -> None:
    """Do the work of `SparsePowerDesign.add_totals`."""
    (data, indices, starts), (k, n_statistics, p) = csr, totals.shape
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
