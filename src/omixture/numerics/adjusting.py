"""Least squares for covariates' effects. It sets priors and starts, and enters no likelihood."""

import numpy as np

from omixture.numerics.linalg import apply, inverse_roots, masked_sums, outer_products

#: Ridge penalties. Where clusters and covariates cannot be told apart, the clusters keep the difference.
CLUSTER_RIDGE, COVARIATE_RIDGE = 1e-6, 1e-2


def effects(columns: np.ndarray, regressors: np.ndarray, labels: np.ndarray | None = None) -> np.ndarray:
    """Return regressors x columns: the slopes within clusters, over the cells that are not NaN."""
    if not (size := regressors.shape[1]):
        return np.zeros((0, columns.shape[1]))
    seen = ~np.isnan(columns)
    members = np.ones((len(columns), 1)) if labels is None else labels[:, None] == np.unique(labels)
    design = np.hstack([regressors, members])
    centred = np.nan_to_num(columns - np.sum(columns, axis=0, where=seen) / seen.sum(axis=0).clip(1))
    gram = outer_products(design, np.ones(len(design)), pooled=bool(seen.all()))
    gram = gram if seen.all() else masked_sums(seen.T.astype(float), gram)
    root = inverse_roots(gram + np.diag([COVARIATE_RIDGE] * size + [CLUSTER_RIDGE] * members.shape[1]))
    return apply(root.mT, apply(root, centred.T @ design)).T[:size]
