"""The evidence for each number of clusters."""

import math
from collections.abc import Iterator
from itertools import batched
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import logsumexp

from omixture.inference import cavi
from omixture.inference.search import COMPARED_COMPONENTS, STARTS, Search
from omixture.inference.sketch import directions
from omixture.model.joint import Joint
from omixture.numerics.threads import mapper, using

MAX_K = 30
#: The scan stops after this many values of k in a row have not changed the choice.
PATIENCE = 3
#: A gain of this many nats is within what the bound and the search can get wrong.
NEGLIGIBLE = 3


def compare_k(rng: np.random.Generator, joint: Joint, client: Any = None) -> tuple[pd.DataFrame, np.ndarray]:
    """Score k = 1, 2, ... and return the table, with the labels of the chosen k.

    The score is the best ELBO found, plus the log of the number of relabellings of its clusters.
    If it peaks within the scan, the peak is chosen. But real data fit no mixture exactly, and another
    cluster nearly always adds a little. The choice is then the smallest k that no larger one beats by
    two standard errors. As in `az.compare`, those come from the spread of the samples' own gains.
    """
    dimensions = [max(directions(model, COMPARED_COMPONENTS), 1) for model in joint.components]
    evidence, pointwise, partitions = [], [], list[np.ndarray]()
    chosen = 0
    for labels, score, by_sample in _candidates(rng, joint, dimensions, client):
        partitions.append(labels)
        evidence.append(score)
        pointwise.append(by_sample)
        gain = np.subtract.outer(evidence, evidence)
        error = math.sqrt(joint.n) * np.array([np.std(pointwise - own, axis=1) for own in pointwise])
        chosen = int(np.argmin(np.tril(gain > np.maximum(2 * error, NEGLIGIBLE)).any(axis=0)))
        if len(evidence) - 1 - chosen >= PATIENCE:
            break
    peak = int(np.argmin(np.tril(gain > NEGLIGIBLE).any(axis=0)))
    chosen = peak if len(evidence) - peak >= PATIENCE else chosen
    columns = {"log_evidence": evidence, "gain": gain[:, chosen], "standard_error": error[:, chosen]}
    table = pd.DataFrame(columns, pd.RangeIndex(1, len(evidence) + 1, name="k"))
    table["chosen"] = table.index == chosen + 1
    return table, partitions[chosen]


def _candidates(rng: np.random.Generator, joint: Joint, dimensions: list[int], client: Any) -> Iterator:
    """Score each k in turn. A few at a time start from the same earlier partition, so they can run at once."""
    run, labels = mapper(client, joint), np.zeros(joint.n, int)
    for group in batched(range(1, min(MAX_K, joint.n) + 1), PATIENCE):
        streams = zip(group, rng.spawn(PATIENCE), strict=False)
        for result in run(_score, [(k, dimensions, labels, stream) for k, stream in streams]):
            labels = result[0]
            yield result


def _score(joint: Joint, k: int, dimensions: list, earlier: np.ndarray, rng: np.random.Generator) -> tuple:
    """Return the best labels for this k, their score, and each sample's part of it."""
    with using(1):
        search, seeds = Search(joint.with_k(k), dimensions), [earlier] * k
        for spare in np.setdiff1d(np.arange(k), earlier):
            seeds = [search.split(rng, labels, spare) for labels in seeds]
        ascent = search.run(rng, seeds, STARTS // 3)
        score = ascent.elbo[-1] + math.log(math.perm(k, len(np.unique(ascent.labels))))
        return ascent.labels, score, logsumexp(cavi.log_weights(search.fine, ascent.q)[0], axis=1)
