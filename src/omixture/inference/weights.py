"""Blocks' weights that soften their say without erasing their clusters.

A mixture learns its profiles from its own labels. If every block that shows the clusters is raised to a low
power, the labels blur, the profiles follow, and the clusters merge. So a low weight is split in two: a power
under which the model is fitted, and a common `softness` that is applied only to the labels' probabilities.
"""

from dataclasses import replace

import numpy as np

from omixture.inference import cavi
from omixture.inference.choose_k import NEGLIGIBLE
from omixture.inference.search import STARTS, Search
from omixture.model.joint import Joint

#: The softness is lowered in steps of this ratio. The clusters must also outlast one step more than is taken.
STEP = 0.7


def softened(joint: Joint, weights: list[float], softness: float) -> Joint:
    """Divide the weights by the softness, raising none of them past one."""
    powers = [min(weight / softness, max(weight, 1.0)) for weight in weights]
    return replace(
        joint, components=[replace(c, weight=w) for c, w in joint.paired(powers)], softness=softness
    )


def with_softness(rng: np.random.Generator, joint: Joint, weights: list[float]) -> Joint:
    """Find the greatest softness at which as many clusters stand as would without the low weights."""
    softness, least = min(max(weights), 1.0), min(weights)
    if softness > least:
        wanted = _standing(rng, softened(joint, weights, least))
        while softness > least:
            harsher = [weight * (STEP if weight < softness else 1) for weight in weights]
            if _standing(rng, softened(joint, harsher, softness)) >= wanted:
                break
            softness = max(softness * STEP, least)
    return softened(joint, weights, softness)


def _standing(rng: np.random.Generator, joint: Joint) -> int:
    """Count the clusters of the best partition that the evidence would miss."""
    if joint.k == 1:
        return 1
    search = Search(joint.with_shared(0))
    # Without a start that has no clusters, slices of noise could pass for the best partition.
    best = search.run(rng, [np.zeros(joint.n, int)], STARTS // 3)
    second = np.argsort(-cavi.log_weights(search.fine, best.q)[0], axis=1)[:, 1]
    without = [search.climb(np.where(best.labels == c, second, best.labels)) for c in np.unique(best.labels)]
    return sum(best.elbo[-1] - ascent.elbo[-1] > NEGLIGIBLE for ascent in without)
