"""Whether a block, clustered by itself, cuts across the shared clusters.

Under the shared labels such a block merely looks uninformative, or its factors absorb its clusters.
So it has to be clustered afresh.
"""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import pdist, squareform

from omixture.joint import Joint
from omixture.numerics.components import MAX_FACTORS
from omixture.posterior.agreement import adjusted_rand, contingency
from omixture.posterior.draws import Draws
from omixture.posterior.parts import affordable_rows, alone, generator, pick
from omixture.profiles import BlockModel
from omixture.search.choose_k import compare_k
from omixture.search.sketch import directions

#: Clusters this many standard deviations apart are distinct. Halving one Gaussian gives 2.7, and a uniform 3.5.
DISTINCT = 3.5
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
    rows = pick(draws, draws.joint.blocks[b].block.rows, affordable_rows(draws.joint.blocks[b].n_features))
    part = alone(draws.joint, b).take(rows)
    joint = Joint(part.samples, [replace(part.blocks[0], weight=1.0)], np.ones(part.k))
    labels = np.unique(compare_k(generator(draws), joint)[1], return_inverse=True)[1]
    shared = draws.labels[rows]
    crossing = labels.any() and crosses(shared, labels, separations(joint.blocks[0], labels) >= DISTINCT)
    return OwnClusters(rows, labels, adjusted_rand(shared, labels), bool(crossing))


def separations(model: BlockModel, labels: np.ndarray) -> np.ndarray:
    """Return the Mahalanobis distances between clusters, in the block's leading principal components.

    A model of independent features explains mere correlation by slicing it, and the slices touch.
    """
    k = labels.max() + 1
    scores, _ = model.components(max(directions(model, MAX_FACTORS * 3 // 2), k - 1))
    centres = np.array([scores[labels == c].mean(axis=0) for c in range(k)])
    residuals = scores - centres[labels]
    within = residuals.T @ residuals / max(len(scores) - k, 1) + 1e-6 * np.eye(scores.shape[1])
    return squareform(pdist(centres, "mahalanobis", VI=np.linalg.inv(within)))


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
