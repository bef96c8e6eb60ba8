"""A covariance matrix for each row, S_i = (u_i A_i + v_i B)^-1. Vectors are rows here, and matrices are `stacks`."""

from typing import Any, NamedTuple

import numpy as np
from scipy.linalg.lapack import dsyevd

from omixture.numerics import stacks
from omixture.numerics.jit import boxed, kernel
from omixture.numerics.linalg import inverse_root
from omixture.numerics.random import standard_normals
from omixture.numerics.special import log


class CommonBasis(NamedTuple):
    """If every row has the same A, one basis makes every sum diagonal: S_i = axes' diag(variances_i) axes."""

    axes: np.ndarray
    #: A column for each row.
    variances: np.ndarray
    log_determinants: np.ndarray

    def times(self, vectors: np.ndarray, rows: Any = slice(None)) -> np.ndarray:
        """Multiply each vector by the matrix of its row."""
        return (self.variances[:, rows] * (self.axes @ vectors.T)).T @ self.axes

    def forms(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """Return left_a' S_i right_a, as rows x pairs of vectors."""
        return self.variances.T @ ((self.axes @ left.T) * (self.axes @ right.T))

    def traces(self, stack: np.ndarray) -> np.ndarray:
        """Return the trace of each S_i times its matrix of a stack."""
        return np.vecdot(self.axes @ stacks.unpacked(stack), self.axes) @ self.variances

    def total(self, weights: np.ndarray, pooled: bool) -> np.ndarray:
        """Return the stack of w_i S_i or, if `pooled`, a stack that holds only their sum."""
        return stacks.Roots(self.axes, True).squared(weights * self.variances, pooled)

    def draw(self, rng: np.random.Generator) -> np.ndarray:
        """Draw a normal vector with each covariance, and mean zero."""
        return (np.sqrt(self.variances) * standard_normals(boxed(rng), *self.variances.shape)).T @ self.axes


class OwnBases(NamedTuple):
    """Otherwise each row has its own root. The methods are those of `CommonBasis`."""

    roots: stacks.Roots
    stack: np.ndarray
    log_determinants: np.ndarray

    def times(self, vectors: np.ndarray, rows: Any = slice(None)) -> np.ndarray:  # noqa: D102
        return stacks.times(self.stack[:, rows], vectors.T).T

    def forms(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:  # noqa: D102
        return self.stack.T @ stacks.bilinear(left, right).T

    def traces(self, stack: np.ndarray) -> np.ndarray:  # noqa: D102
        return stacks.traces(stack, self.stack)

    def total(self, weights: np.ndarray, pooled: bool) -> np.ndarray:  # noqa: D102
        return self.stack @ weights[:, None] if pooled else self.stack * weights

    def draw(self, rng: np.random.Generator) -> np.ndarray:  # noqa: D102
        size = len(stacks.layout_of(self.stack).places)
        return self.roots.times(standard_normals(boxed(rng), size, self.stack.shape[1]), transposed=True).T


type Covariances = CommonBasis | OwnBases


def inverting(u: np.ndarray, stack: np.ndarray, v: np.ndarray, matrix: np.ndarray) -> Covariances:
    """Invert u_i stack_i + v_i matrix."""
    if stack.shape[1] != 1:
        roots = stacks.Roots.inverting(u * stack + v * stacks.packed(matrix))
        covariances = roots.squared(np.ones((len(matrix), len(u))), pooled=False)
        return OwnBases(roots, covariances, 2 * roots.log_diagonals.sum(axis=0))
    whiten = inverse_root(stacks.unpacked(stack) + matrix)
    shares, axes, _ = dsyevd(whiten @ matrix @ whiten.T)
    return CommonBasis(axes.T @ whiten, *_variances(u, v, shares, whiten))


@kernel
def _variances(u: np.ndarray, v: np.ndarray, shares: np.ndarray, whiten: np.ndarray) -> tuple:
    variances, log_determinants = np.empty((len(shares), len(u))), np.zeros(len(u))
    for a, share in enumerate(shares):
        scale = whiten[a, a] ** 2
        for i in range(len(u)):
            variances[a, i] = 1 / (u[i] * (1 - share) + v[i] * share)
            log_determinants[i] += log(scale * variances[a, i])
    return variances, log_determinants
