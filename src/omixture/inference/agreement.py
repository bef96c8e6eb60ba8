"""How far partitions agree, and which chains share a mode."""

import numpy as np
from scipy.sparse.csgraph import connected_components

from omixture.numerics.jit import kernel

#: Partitions that agree less than this, by the adjusted Rand index, count as different.
SAME_PARTITION = 0.9


def contingency(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Cross-tabulate two arrays of labels from 0."""
    rows, columns = int(first.max()) + 1, int(second.max()) + 1
    cells = first.astype(np.intp) * columns + second
    return np.bincount(cells, minlength=rows * columns).reshape(rows, columns)


def adjusted_rand(first: np.ndarray, second: np.ndarray) -> float:
    """Return the adjusted Rand index: 1 for the same partition, about 0 for unrelated ones.

    scikit-learn's spends a millisecond checking its inputs, and this is called for many pairs.
    """
    both, one, other, every = _pairs(*(np.ascontiguousarray(labels, np.intp) for labels in (first, second)))
    chance = one * other / max(every, 1)
    return 1.0 if one == other == both else float((both - chance) / ((one + other) / 2 - chance))


@kernel
def _pairs(first: np.ndarray, second: np.ndarray) -> tuple:
    """Count the pairs that are together in both partitions, in the first, in the second, and in all."""
    table, both, one, other = np.zeros((first.max() + 2, second.max() + 2)), 0.0, 0.0, 0.0
    for i in range(len(first)):
        a, b = first[i], second[i]
        both, one, other = both + table[a, b], one + table[a, -1], other + table[-1, b]
        table[a, b], table[a, -1], table[-1, b] = table[a, b] + 1, table[a, -1] + 1, table[-1, b] + 1
    return both, one, other, len(first) * (len(first) - 1) / 2


def pairwise_agreement(partitions: np.ndarray) -> np.ndarray:
    """Return the adjusted Rand index between every two rows."""
    return np.array([[adjusted_rand(first, second) for second in partitions] for first in partitions])


def group_chains(probabilities: np.ndarray, drift: np.ndarray, data_logp: np.ndarray) -> np.ndarray:
    """Return each chain's mode, with 0 for the one whose mean log density is highest.

    Two chains share a mode if their partitions agree, or if their probabilities differ no more
    than Monte Carlo error explains. `drift` measures that: the same distance between each chain's
    own two halves.
    """
    distance = np.array([[mean_distance(a, b) for b in probabilities] for a in probabilities])
    labels = probabilities.argmax(axis=2)
    numbered_alike = np.array([[_numbered_alike(first, second) for second in labels] for first in labels])
    same = (pairwise_agreement(labels) >= SAME_PARTITION) & numbered_alike
    count, groups = connected_components(same | (distance <= 2 * np.minimum.outer(drift, drift)))
    means = [data_logp[groups == group].mean() for group in range(count)]
    return np.argsort(np.argsort(np.negative(means), kind="stable"))[groups]


def _numbered_alike(first: np.ndarray, second: np.ndarray) -> bool:
    """Say whether no renumbering would help much. One can, where the model tells its clusters apart."""
    return (first == second).sum() >= SAME_PARTITION * contingency(first, second).max(axis=1).sum()


def mean_distance(first: np.ndarray, second: np.ndarray) -> float:
    """Return the total variation distance between two samples x clusters arrays, averaged over samples."""
    return float(np.abs(first - second).sum() / (2 * len(first)))
