"""Whether a block, clustered by itself, cuts across the shared clusters.

Under the shared labels such a block merely looks uninformative, or its factors absorb its clusters.
So it has to be clustered afresh.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from omixture.inference import gaps
from omixture.inference.agreement import adjusted_rand, contingency
from omixture.inference.choose_k import compare_k
from omixture.model.allocation import Allocation
from omixture.model.joint import Joint
from omixture.results.draws import Draws
from omixture.results.parts import affordable_rows, alone, generator, pick

#: A smaller group may be a few outliers, and is no sign of another partition.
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
    unweighted = replace(part.components[0], weight=1.0, found=[])
    joint = Joint(part.samples, [unweighted], Allocation(np.ones(part.k)))
    labels = np.unique(compare_k(generator(draws), joint).labels, return_inverse=True)[1]
    shared = draws.labels[rows]
    # A mixture explains correlation or skewness by slicing one cloud, so clusters that touch count as one.
    groups = gaps.measure(joint.with_k(labels.max() + 1), labels).runs()[labels]
    large = np.bincount(groups) >= FEWEST_MEMBERS
    crossing = crosses(shared, groups, np.outer(large, large) & ~np.eye(len(large), dtype=bool))
    return OwnClusters(rows, labels, adjusted_rand(shared, labels), crossing)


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
