"""Matching the clusters of one draw, or chain, to another's.

Throughout, an *order* lists old cluster numbers by new: ``new[c] = old[order[c]]``. Clusters change
places only within their *classes*, which number the clusters that the model cannot tell apart alike.
"""

import numpy as np
from scipy.optimize import linear_sum_assignment

from omixture.numerics.jit import kernel


def best_order(overlap: np.ndarray, classes: np.ndarray | None = None) -> np.ndarray:
    """Match clusters one to one, given their overlap as reference x old."""
    return linear_sum_assignment(overlap if classes is None else _within(overlap, classes), maximize=True)[1]


def _within(overlaps: np.ndarray, classes: np.ndarray) -> np.ndarray:
    return np.where(classes[:, None] == classes, overlaps, -np.inf)


def match_draws(labels: np.ndarray, reference: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Return the order that makes each draw's labels agree best with a samples x clusters reference."""
    overlaps = _within(_overlaps(labels, reference), classes)
    orders = overlaps.argmax(axis=2)
    # Each cluster's best match is already the optimum wherever no two of them coincide.
    for draw in np.flatnonzero((np.sort(orders, axis=1) != np.arange(reference.shape[1])).any(axis=1)):
        orders[draw] = best_order(overlaps[draw])
    return orders


def settle_reference(labels: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Find a reference for these draws, by matching them in turn to their own mean."""
    k = len(classes)
    reference = np.eye(k)[labels[-1]]
    for _ in range(3):
        matched = renumber(labels, match_draws(labels, reference, classes))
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


def renumber(labels: np.ndarray, orders: np.ndarray) -> np.ndarray:
    """Apply each draw's order to its labels."""
    return np.take_along_axis(orders.argsort(axis=1).astype(labels.dtype), labels, axis=1)


def reorder(array: np.ndarray, orders: np.ndarray, dims: tuple) -> np.ndarray:
    """Apply each draw's order to an array that has draws first, and then these dimensions."""
    if "cluster" not in dims or (orders == np.arange(orders.shape[1])).all():
        return array
    axis = 1 + dims.index("cluster")
    return np.moveaxis(np.moveaxis(array, axis, 1)[np.arange(len(array))[:, None], orders], 1, axis)


def by_size(probabilities: np.ndarray, samples: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Order clusters from the largest. Ties go to the one with the first ID, so row order plays no part."""
    labels, k = probabilities.argmax(axis=1), probabilities.shape[1]
    sizes = np.bincount(labels, minlength=k)

    def tie_break(c: int) -> str:
        return min(map(str, samples[labels == c])) if sizes[c] and (sizes == sizes[c]).sum() > 1 else ""

    order = np.empty(k, np.intp)
    ranked = sorted(range(k), key=lambda c: (classes[c], -sizes[c], tie_break(c), -probabilities[:, c].sum()))
    order[np.argsort(classes, kind="stable")] = ranked
    return order
