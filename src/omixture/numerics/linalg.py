"""Stacks of small matrices. A stack of one serves every row."""

import numpy as np

from omixture.numerics.jit import kernel


@kernel
def inverse_roots(matrices: np.ndarray) -> np.ndarray:
    """Return the lower triangular R with R^T R = A^-1, for each positive definite A.

    LAPACK's overhead for each call is ten times the arithmetic at these sizes.
    """
    size = matrices.shape[1]
    roots = np.zeros_like(matrices)
    overlap = np.empty(size)
    for m in range(len(matrices)):
        matrix, root = matrices[m], roots[m]
        for i in range(size):
            # Gram-Schmidt: make unit vector i orthogonal, under A, to the rows above it.
            length = matrix[i, i]
            for j in range(i):
                total = 0.0
                for c in range(j + 1):
                    total += root[j, c] * matrix[i, c]
                overlap[j] = total
                length -= total * total
            root[i, i] = 1 / np.sqrt(length)
            for j in range(i):
                for c in range(j + 1):
                    root[i, c] -= overlap[j] * root[i, i] * root[j, c]
    return roots


def apply(matrices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """Multiply each row of `vectors` by its matrix."""
    return vectors @ matrices[0].T if len(matrices) == 1 else np.einsum("nij,nj->ni", matrices, vectors)


def log_diagonals(matrices: np.ndarray) -> np.ndarray:
    """Return the log of each matrix's diagonal."""
    return np.log(np.diagonal(matrices, axis1=-2, axis2=-1))


def outer_products(vectors: np.ndarray, weights: np.ndarray, pooled: bool) -> np.ndarray:
    """Return the stack of w v v^T, or if `pooled`, a stack holding only their sum."""
    weighted = vectors * weights[:, None]
    return (weighted.T @ vectors)[None] if pooled else weighted[:, :, None] * vectors[:, None, :]


def masked_sums(mask: np.ndarray, matrices: np.ndarray) -> np.ndarray:
    """Return, for each row of a 0/1 mask, the sum of the symmetric matrices that it marks."""
    size = matrices.shape[1]
    lower = np.tril_indices(size)
    position = np.empty((size, size), np.intp)
    position[lower] = position.T[lower] = np.arange(len(lower[0]))
    return np.take(mask @ matrices[:, lower[0], lower[1]], position, axis=1)
