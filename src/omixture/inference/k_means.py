"""k-means on observed coordinates only, so that no cluster is "lacks a block". Points are coordinates x samples."""

import numpy as np

from omixture.numerics.jit import kernel

#: Candidates for each centre of k-means++, and rounds of Lloyd's algorithm.
TRIALS, ROUNDS = 3, 5


@kernel
def squared_distances(points: np.ndarray, weights: np.ndarray, centre: np.ndarray) -> np.ndarray:
    """Return each point's sum of weight (point - centre)^2. A coordinate that it lacks has no weight."""
    total = np.zeros(points.shape[1])
    for j in range(len(points)):
        for i in range(len(total)):
            total[i] += weights[j, i] * (points[j, i] - centre[j]) ** 2
    return total


@kernel
def k_means(
    points: np.ndarray, observed: np.ndarray, members: np.ndarray, view: np.ndarray, uniforms: np.ndarray
) -> np.ndarray:
    """Label these members, with each coordinate multiplied by the `view`. `uniforms` is k x `TRIALS`."""
    used, k, n = np.nonzero(view)[0], len(uniforms), len(members)
    own, seen = np.empty((len(used), n)), np.empty((len(used), n))
    for j in range(len(used)):
        for i in range(n):
            own[j, i], seen[j, i] = view[used[j]] * points[used[j], members[i]], observed[used[j], members[i]]
    centres, labels = _seeds(own, seen, uniforms), np.zeros(n, np.intp)
    for _ in range(1 + ROUNDS):
        nearest, counts = np.full(n, np.inf), np.zeros(centres.shape)
        for c in range(k):
            distances = squared_distances(own, seen, centres[c])
            for i in range(n):
                labels[i] = c if distances[i] < nearest[i] else labels[i]
                nearest[i] = min(nearest[i], distances[i])
        centres = np.zeros(centres.shape)
        for i in range(n):
            for j in range(len(used)):
                counts[labels[i], j] += seen[j, i]
                centres[labels[i], j] += own[j, i]
        for c in range(k):
            for j in range(len(used)):
                centres[c, j] /= max(counts[c, j], 1.0)
    return labels


@kernel
def _seeds(points: np.ndarray, observed: np.ndarray, uniforms: np.ndarray) -> np.ndarray:
    """Pick centres by greedy k-means++: of a few points, drawn by their squared distances, the most useful."""
    size, n = points.shape
    centres, trial, nearest = np.empty((len(uniforms), size)), np.empty(size), np.full(n, np.inf)
    for c in range(len(uniforms)):
        before, total, least = nearest, nearest.sum(), np.inf
        for uniform in uniforms[c, : TRIALS if c else 1]:
            pick, left = 0 if c else int(uniform * n), uniform * total
            while c and pick < n - 1 and left > before[pick]:
                pick, left = pick + 1, left - before[pick]
            for j in range(size):
                trial[j] = points[j, pick]
            after = squared_distances(points, observed, trial)
            for i in range(n):
                after[i] = min(after[i], before[i])
            if after.sum() < least:
                nearest, least = after, after.sum()
                for j in range(size):
                    centres[c, j] = trial[j]
    return centres
