"""A move along which the shared factors and the clusters' means trade places.

The scores' density is unchanged by::

    g_i -> g_i + delta_c for each sample in cluster c        factor_mean_c -> factor_mean_c - delta_c shared_loadings

Each pins the other, so alternating between them is slow. Only their priors pin delta, which has a Normal conditional.
"""

import numpy as np

from omixture.families.base import Values
from omixture.model.factors.latent import MEAN_WEIGHT


def draw(rng: np.random.Generator, labels: np.ndarray, profiles: list[Values]) -> list[Values]:
    """Draw delta, and apply it to each block that has shared factors."""
    if not (blocks := [values for values in profiles if "shared_loadings" in values]):
        return profiles
    shared, members = blocks[0]["shared"], np.eye(len(blocks[0]["factor_mean"]))[:, labels]
    precision, pull = np.zeros((shared.shape[1],) * 2), -members @ shared
    for values in blocks:
        linear = MEAN_WEIGHT * values["factor_precision"] @ values["shared_loadings"].T
        precision, pull = (
            precision + values["shared_loadings"] @ linear,
            pull + values["factor_mean"] @ linear,
        )
    strengths, axes = np.linalg.eigh(precision)
    precisions = strengths + members.sum(axis=1)[:, None]
    delta = (pull @ axes / precisions + rng.standard_normal(pull.shape) / np.sqrt(precisions)) @ axes.T
    shared = shared + delta[labels]
    return [
        v | {"shared": shared, "factor_mean": v["factor_mean"] - delta @ v["shared_loadings"]}
        if "shared_loadings" in v
        else v
        for v in profiles
    ]
