"""Whether a block, clustered by itself, cuts across the shared clusters.

Under the shared labels such a block merely looks uninformative, or its factors absorb its clusters.
So it has to be clustered afresh.
"""

from dataclasses import replace
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist

from omixture.inference.agreement import adjusted_rand, contingency
from omixture.inference.choose_k import compare_k
from omixture.inference.sketch import COMPARED_COMPONENTS, directions
from omixture.model.allocation import Allocation
from omixture.model.component import BlockComponent
from omixture.model.joint import Joint
from omixture.results.draws import Draws
from omixture.results.parts import affordable_rows, alone, generator, pick

#: Two clusters touch unless the density between them falls below this share of the lower peak.
VALLEY = 0.5
#: The standard errors by which it must fall for them to count as apart.
SIGMAS = 2.5
#: A smaller cluster has no density to speak of, and joins its neighbours.
FEWEST_MEMBERS = 10
#: An overlap of two clusters counts if it holds this share of the smaller, and this many samples.
OVERLAP_SHARE, OVERLAP_SAMPLES = 0.2, 4


class OwnClusters(NamedTuple):
    """A block's own clustering of some of the samples, set against the shared one."""

    rows: np.ndarray
    labels: np.ndarray
    agreement: float
    another_partition: bool


def own_clusters(draws: Draws, b: int) -> OwnClusters:
    """Cluster one block, choosing its number of clusters by the evidence."""
    observed = draws.joint.observations[b]
    rows = pick(draws, observed.block.rows, affordable_rows(observed.n_features))
    part = alone(draws.joint, b).take(rows)
    unweighted = replace(part.components[0], weight=1.0, found={})
    joint = Joint(part.samples, [unweighted], Allocation(np.ones(part.k), part.allocation.study.unguided()))
    labels = np.unique(compare_k(generator(draws), joint).labels, return_inverse=True)[1]
    shared = draws.labels[rows]
    crossing = labels.any() and crosses(shared, *separate_groups(joint.components[0], labels))
    return OwnClusters(rows, labels, adjusted_rand(shared, labels), bool(crossing))


def separate_groups(model: BlockComponent, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Join the clusters that touch in the block's leading principal components.

    A mixture explains correlation or skewness by slicing one cloud, with no gap between the slices.
    Return each sample's group, and which pairs of groups have a clear gap.
    """
    scores, _ = model.principal_components(max(directions(model, COMPARED_COMPONENTS), 1))
    scores = model.observed.adjusted(scores, labels)
    large = np.flatnonzero(np.bincount(labels) >= FEWEST_MEMBERS)
    if len(large) < 2:
        return np.zeros_like(labels), np.zeros((1, 1), bool)
    nearest = cdist(scores, [scores[labels == c].mean(axis=0) for c in large]).argmin(axis=1)
    labels = np.where(np.isin(labels, large), np.searchsorted(large, labels), nearest)
    touching, unclear = np.zeros((2, len(large), len(large)), bool)
    for a, b in combinations(range(len(large)), 2):
        valley, peak = _valley_and_peak(scores[labels == a], scores[labels == b])
        touching[a, b] = valley >= VALLEY * peak
        unclear[a, b] = unclear[b, a] = peak - valley <= SIGMAS * np.sqrt(peak + valley)
    count, groups = connected_components(touching)
    members = groups == np.arange(count)[:, None]
    return groups[labels], ~(members @ unclear @ members.T) & ~np.eye(count, dtype=bool)


def _valley_and_peak(first: np.ndarray, second: np.ndarray) -> tuple[int, int]:
    """Count samples along Fisher's discriminant, in equal windows: midway, and at the emptier centre."""
    start, step = first.mean(axis=0), second.mean(axis=0) - first.mean(axis=0)
    residuals = np.vstack([first - start, second - start - step])
    direction = np.linalg.solve(residuals.T @ residuals + 1e-6 * np.eye(len(step)), step)
    position = (np.vstack([first, second]) - start) @ direction / max(step @ direction, 1e-300)
    low, middle, high = (np.count_nonzero(np.abs(position - centre) < 0.2) for centre in (0, 0.5, 1))
    return int(middle), int(min(low, high))


def crosses(shared: np.ndarray, own: np.ndarray, distinct: np.ndarray) -> bool:
    """Say whether an own cluster joins part of one shared cluster to members of another.

    Merging shared clusters does not do that, and nor does splitting them. `distinct` says which
    pairs of own clusters are really apart.
    """
    table = contingency(shared, own)
    sizes = table.sum(axis=1), table.sum(axis=0)
    # Unrelated partitions of many clusters overlap thinly everywhere, so chance sets a second limit.
    limit = np.minimum(OVERLAP_SHARE * np.minimum.outer(*sizes), 0.6 * np.outer(*sizes) / len(own))
    overlaps = table >= np.maximum(limit, OVERLAP_SAMPLES)
    divided = overlaps & (overlaps @ distinct)
    return bool((divided & (overlaps.sum(axis=0) > 1)).any())
