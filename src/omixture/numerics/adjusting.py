"""Least squares for covariates' effects. It sets priors and starts, and enters no likelihood."""

import numpy as np

from omixture.numerics import stacks

#: Ridge penalties. Where clusters and covariates cannot be told apart, the clusters keep the difference.
CLUSTER_RIDGE, COVARIATE_RIDGE = 1e-6, 1e-2


def effects(columns: np.ndarray, regressors: np.ndarray, labels: np.ndarray | None = None) -> np.ndarray:
    """Return regressors x columns: the slopes within clusters, over the cells that are not NaN."""
    if not (size := regressors.shape[1]):
        return np.zeros((0, columns.shape[1]))
    seen = ~np.isnan(columns)
    members = np.ones((len(columns), 1)) if labels is None else labels[:, None] == np.unique(labels)
    centred = columns - np.sum(columns, axis=0, where=seen) / seen.sum(axis=0).clip(1)
    ridge = np.array([COVARIATE_RIDGE] * size + [CLUSTER_RIDGE] * members.shape[1])
    return least_squares(centred, np.hstack([regressors, members]), ridge).T[:size]


def least_squares(columns: np.ndarray, design: np.ndarray, ridge: np.ndarray) -> np.ndarray:
    """Return each column's coefficients, over the cells that are not NaN."""
    seen = ~np.isnan(columns)
    gram = stacks.products(design.T, np.ones(len(design)), pooled=bool(seen.all()))
    root = stacks.Roots.inverting((gram if seen.all() else gram @ seen) + stacks.packed(np.diag(ridge)))
    return root.times(root.times(design.T @ np.nan_to_num(columns)), transposed=True).T
