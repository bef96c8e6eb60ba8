"""Choices that take a fitted partition: how heavy the scores' tails are, and whether blocks share a factor."""

from dataclasses import replace

import numpy as np

from omixture.inference import cavi
from omixture.inference.search import CLOSE, STARTS, Search
from omixture.model.factors import tails
from omixture.model.joint import Joint

#: The degrees of freedom that are tried. With fewer, one cluster's tail can swallow a small neighbour.
DEGREES = (8.0, 12.0, 20.0, 50.0)
#: Cutting an even spread into k slices leaves 1 / k^2 of its variance. Groups leave less than this share of that.
GROUPED = 0.7


def with_degrees(joint: Joint, labels: np.ndarray, free: list[int]) -> Joint:
    """Give these blocks the degrees of freedom under which their samples' distances from the clusters are likeliest."""
    search, components = Search(joint), list(joint.components)
    sketches, latents = (
        getattr(search.fine.components[0], "sketches", ()),
        search.climb(labels).q.latents or [],
    )
    for place, (model, scores) in enumerate(sketches):
        if (b := joint.components.index(model)) in free:
            observed, q, scales = model.observed, scores.shape[1], np.geomspace(0.5, 2, 29)[:, None]
            distances = scales * latents[0][place, observed.block.rows]
            fits = [(tails.log_kernel(d, q, distances) + q * np.log(scales) / 2).sum(axis=1) for d in DEGREES]
            family = replace(observed.family, degrees=DEGREES[np.max(fits, axis=1).argmax()])
            components[b] = replace(model, observed=observed.with_family(family))
    return replace(joint, components=components)


def with_sharing(rng: np.random.Generator, joint: Joint, labels: np.ndarray) -> Joint:
    """Decide whether the blocks keep their one shared factor.

    A needless one does little harm, so it goes only if the evidence is clearly against it. But clusters are
    shared too, and the factor can absorb them. So it also goes if it is k groups with gaps between them.
    """
    shared, apart = Search(joint), Search(independent := joint.with_shared(0))
    agreed = apart.run(rng, [labels], STARTS // 3).labels
    best = shared.run(rng, [agreed], STARTS // 3)
    if best.elbo[-1] <= apart.climb(best.labels).elbo[-1] - CLOSE:
        return independent
    factor = np.vecdot(best.membership, cavi.log_weights(shared.fine, best.q)[1][0].mean[0].T)
    means = np.bincount(agreed, factor) / np.maximum(np.bincount(agreed), 1)
    return independent if np.var(factor - means[agreed]) < GROUPED * np.var(factor) / joint.k**2 else joint
