"""Undoing label switching.

Throughout, an *order* lists old cluster numbers by new: ``new[c] = old[order[c]]``.
"""

import numpy as np
import xarray as xr
from scipy.optimize import linear_sum_assignment

from omixture.numerics.jit import kernel


def best_order(overlap: np.ndarray) -> np.ndarray:
    """Match clusters one to one, given their overlap as reference x old."""
    return linear_sum_assignment(overlap, maximize=True)[1]


def match_draws(labels: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """Return the order that makes each draw's labels agree best with a samples x clusters reference."""
    overlaps = _overlaps(labels, reference)
    orders = overlaps.argmax(axis=2)
    # Each cluster's best match is already the optimum wherever no two of them coincide.
    for draw in np.flatnonzero((np.sort(orders, axis=1) != np.arange(reference.shape[1])).any(axis=1)):
        orders[draw] = best_order(overlaps[draw])
    return orders


def settle_reference(labels: np.ndarray, k: int) -> np.ndarray:
    """Find a reference for these draws, by matching them in turn to their own mean."""
    reference = np.eye(k)[labels[-1]]
    for _ in range(3):
        matched = renumber(labels, match_draws(labels, reference))
        reference = np.stack([(matched == c).mean(axis=0) for c in range(k)], axis=1)
    return reference


@kernel
def _overlaps(labels: np.ndarray, reference: np.ndarray) -> np.ndarray:
    n, k = reference.shape
    overlaps = np.zeros((len(labels), k, k))
    for draw in range(len(labels)):
        for i in range(n):
            for c in range(k):
                overlaps[draw, c, labels[draw, i]] += reference[i, c]
    return overlaps


@kernel
def renumber(labels: np.ndarray, orders: np.ndarray) -> np.ndarray:
    """Apply each draw's order to its labels."""
    renumbered, new = np.empty_like(labels), np.empty(orders.shape[1], labels.dtype)
    for draw in range(len(labels)):
        for c in range(len(new)):
            new[orders[draw, c]] = c
        for i in range(labels.shape[1]):
            renumbered[draw, i] = new[labels[draw, i]]
    return renumbered


def reorder(array: np.ndarray, orders: np.ndarray) -> np.ndarray:
    """Apply each draw's order to an array of draws x clusters x anything."""
    if (orders == np.arange(orders.shape[1])).all():
        return array
    return array[np.arange(len(array))[:, None], orders]


def by_size(probabilities: np.ndarray, samples: np.ndarray) -> np.ndarray:
    """Order clusters from the largest. Ties go to the one with the first ID, so row order plays no part."""
    labels, k = probabilities.argmax(axis=1), probabilities.shape[1]
    sizes = np.bincount(labels, minlength=k)

    def tie_break(c: int) -> str:
        return min(map(str, samples[labels == c])) if sizes[c] and (sizes == sizes[c]).sum() > 1 else ""

    return np.array(sorted(range(k), key=lambda c: (-sizes[c], tie_break(c), -probabilities[:, c].sum())))


def relabel(idata: xr.DataTree) -> xr.DataTree:
    """Undo label switching in a result of `pm.sample`. `Mixture.fit` does this itself.

    Parameters
    ----------
    idata
        A result whose posterior has ``z``.

    Returns
    -------
    xarray.DataTree
        A copy in which ``z``, and every posterior variable with a ``cluster`` dimension, use the same
        cluster numbers in every draw and chain, largest cluster first.
    """
    posterior = idata["posterior"].to_dataset().copy()
    z, k = posterior["z"].transpose("chain", "draw", "obs"), posterior.sizes["cluster"]
    labels = z.to_numpy().reshape(-1, z.sizes["obs"]).astype(np.intp)
    reference = settle_reference(labels, k)
    orders = match_draws(labels, reference)[:, by_size(reference, z["obs"].to_numpy())]
    posterior["z"] = z.copy(data=renumber(labels, orders).reshape(z.shape))
    for name, variable in list(posterior.items()):
        if "cluster" in variable.dims:
            moved = variable.transpose("chain", "draw", "cluster", ...)
            values = reorder(moved.to_numpy().reshape(len(labels), *moved.shape[2:]), orders)
            posterior[name] = moved.copy(data=values.reshape(moved.shape)).transpose(*variable.dims)
    relabelled = idata.copy()
    relabelled["posterior"] = posterior
    return relabelled
