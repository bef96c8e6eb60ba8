"""Small dense matrices, for which NumPy's overhead would be most of the time."""

import numpy as np

from omixture.numerics.jit import kernel


@kernel
def inverse_root(matrix: np.ndarray) -> np.ndarray:
    """Return the lower triangular R with R' R = A^-1, for a positive definite A."""
    root, overlap = np.zeros(matrix.shape), np.empty(len(matrix))
    for i in range(len(matrix)):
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
            share = overlap[j] * root[i, i]
            for c in range(j + 1 if share else 0):
                root[i, c] -= share * root[j, c]
    return root


@kernel
def inverse_upper(matrix: np.ndarray) -> np.ndarray:
    """Invert an upper triangular matrix."""
    inverse = np.zeros(matrix.shape)
    for i in range(len(matrix) - 1, -1, -1):
        inverse[i, i] = 1 / matrix[i, i]
        for j in range(i + 1, len(matrix)):
            share = matrix[i, j] * inverse[i, i]
            for c in range(j, len(matrix)):
                inverse[i, c] -= share * inverse[j, c]
    return inverse
