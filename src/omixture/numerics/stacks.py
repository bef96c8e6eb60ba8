"""Stacks of small symmetric or triangular matrices. A stack of one serves every vector.

Each matrix is a column, which holds its lower triangle row by row, and vectors are columns too. So sums over a
mask are one matrix product, and every loop runs along the stack.
"""

import math
from functools import cache
from typing import NamedTuple, Self

import numpy as np

from omixture.numerics.jit import inline, kernel
from omixture.numerics.linalg import inverse_root


class Layout(NamedTuple):
    """Where a column holds the entries of a matrix."""

    #: Each entry's row and column, and how often it stands in a symmetric matrix.
    rows: np.ndarray
    columns: np.ndarray
    counts: np.ndarray
    #: The reverse: a matrix of places.
    places: np.ndarray


@cache
def layout(size: int) -> Layout:
    """Describe the matrices that have this many rows."""
    (rows, columns), places = np.tril_indices(size), np.empty((size, size), np.intp)
    places[rows, columns] = places[columns, rows] = np.arange(len(rows))
    return Layout(rows, columns, 2.0 - (rows == columns), places)


def layout_of(stack: np.ndarray) -> Layout:
    """Describe a stack's matrices."""
    return layout(math.isqrt(2 * len(stack)))


@cache
def corner(size: int, last: int) -> np.ndarray:
    """Return the places of the matrix that the last rows and columns form."""
    rows, columns, *_ = layout(last)
    return layout(size).places[size - last + rows, size - last + columns]


def packed(matrix: np.ndarray) -> np.ndarray:
    """Make a stack of one."""
    rows, columns, *_ = layout(len(matrix))
    return matrix[rows, columns, None]


def unpacked(stack: np.ndarray) -> np.ndarray:
    """Return the symmetric matrix in a stack of one."""
    return stack.take(layout_of(stack).places)


def products(vectors: np.ndarray, weights: np.ndarray, pooled: bool) -> np.ndarray:
    """Return the stack of w v v' or, if `pooled`, a stack that holds only their sum."""
    if pooled:
        return packed(vectors * weights @ vectors.T)
    return _products(np.ascontiguousarray(vectors), np.ascontiguousarray(weights))


def times(stack: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """Multiply each vector by its symmetric matrix."""
    if stack.shape[1] == 1:
        return unpacked(stack) @ vectors
    return _times(np.ascontiguousarray(stack), np.ascontiguousarray(vectors), True, True)


def traces(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the trace of each product of two symmetric matrices. The first stack may be of one."""
    weighted = first * layout_of(first).counts[:, None]
    return weighted[:, 0] @ second if first.shape[1] == 1 else np.einsum("tm,tm->m", weighted, second)


def congruent(stack: np.ndarray, change: np.ndarray) -> np.ndarray:
    """Return each change A change'."""
    if stack.shape[1] == 1:
        return packed(change @ unpacked(stack) @ change.T)
    rows, columns, *_ = layout(len(change))
    return bilinear(change[rows], change[columns]) @ stack


def bilinear(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Return the matrix that turns a stack of symmetric A into left_r' A right_r, for each row r of the two."""
    rows, columns, counts, _ = layout(left.shape[1])
    return (left[:, rows] * right[:, columns] + left[:, columns] * right[:, rows]) * (counts / 2)


class Roots(NamedTuple):
    """Lower triangular matrices R: a stack of them or, if it is `common`, one plain matrix."""

    values: np.ndarray
    common: bool

    @classmethod
    def inverting(cls, stack: np.ndarray) -> Self:
        """Find the `inverse_root` of each positive definite matrix. The stack is overwritten."""
        if stack.shape[1] == 1:
            return cls(inverse_root(unpacked(stack)), True)
        invert_in_place(stack := np.ascontiguousarray(stack))
        return cls(stack, False)

    def times(self, vectors: np.ndarray, transposed: bool = False) -> np.ndarray:
        """Multiply each vector by its R, or by its R'."""
        if self.common:
            return (self.values.T if transposed else self.values) @ vectors
        return _times(self.values, np.ascontiguousarray(vectors), not transposed, transposed)

    @property
    def log_diagonals(self) -> np.ndarray:
        """The log of each diagonal, as a column."""
        if self.common:
            return np.log(self.values.diagonal())[:, None]
        return np.log(self.values[layout_of(self.values).places.diagonal()])

    def squared(self, shares: np.ndarray, pooled: bool) -> np.ndarray:
        """Return the stack of R' diag(shares) R or, if `pooled`, of only their sum."""
        if not self.common:
            stack = _squared(self.values, np.ascontiguousarray(shares))
            return stack.sum(axis=1, keepdims=True) if pooled else stack
        if pooled:
            return products(self.values.T, shares.sum(axis=1), pooled)
        return products(self.values.T, np.ones(len(shares)), pooled) @ shares


@inline
def place(row: int, column: int) -> int:
    """Return where an entry of the lower triangle is held."""
    return row * (row + 1) // 2 + column


@kernel
def add_product(out: np.ndarray, first: np.ndarray, second: np.ndarray, factor: float) -> None:
    """Add factor * first * second to a vector."""
    for m in range(len(out)):
        out[m] += factor * first[m] * second[m]


@kernel
def invert_in_place(stack: np.ndarray) -> None:
    """Take the steps of `inverse_root`, for every matrix at once."""
    size, count = int(math.sqrt(2 * len(stack))), stack.shape[1]
    overlaps = np.empty((size, count))
    for i in range(size):
        own = stack[place(i, i)]
        for j in range(i):
            overlaps[j] = 0
            for c in range(j + 1):
                add_product(overlaps[j], stack[place(j, c)], stack[place(i, c)], 1.0)
            add_product(own, overlaps[j], overlaps[j], -1.0)
        for m in range(count):
            own[m] = 1 / np.sqrt(own[m])
        for c in range(i):
            entry = stack[place(i, c)]
            entry[:] = 0
            for j in range(c, i):
                add_product(entry, overlaps[j], stack[place(j, c)], -1.0)
            for m in range(count):
                entry[m] *= own[m]


@kernel
def _products(vectors: np.ndarray, weights: np.ndarray) -> np.ndarray:
    size, count = vectors.shape
    stack = np.empty((place(size, 0), count))
    for a in range(size):
        for b in range(a + 1):
            entry = stack[place(a, b)]
            for m in range(count):
                entry[m] = weights[m] * vectors[a, m] * vectors[b, m]
    return stack


@kernel
def _times(stack: np.ndarray, vectors: np.ndarray, lower: bool, upper: bool) -> np.ndarray:
    found = np.zeros(vectors.shape)
    for a in range(len(vectors)):
        for b in range(0 if lower else a, len(vectors) if upper else a + 1):
            add_product(found[a], stack[place(max(a, b), min(a, b))], vectors[b], 1.0)
    return found


@kernel
def _squared(roots: np.ndarray, shares: np.ndarray) -> np.ndarray:
    (size, count), stack = shares.shape, np.zeros(roots.shape)
    scaled = np.empty(count)
    for row in range(size):
        for a in range(row + 1):
            for m in range(count):
                scaled[m] = shares[row, m] * roots[place(row, a), m]
            for b in range(a + 1):
                add_product(stack[place(a, b)], scaled, roots[place(row, b)], 1.0)
    return stack
