"""The evidence for each number of clusters."""

import math

import numpy as np
import pandas as pd
from scipy.special import logsumexp

from omixture.joint import Joint
from omixture.numerics.components import MAX_FACTORS
from omixture.search.modes import STARTS, Search
from omixture.search.sketch import directions
from omixture.variational import cavi

MAX_K = 30
#: The scan stops after this many values of k in a row have not changed the choice.
PATIENCE = 3
#: A gain of this many nats is within what the bound and the search can get wrong.
NEGLIGIBLE = 3


def compare_k(rng: np.random.Generator, joint: Joint) -> tuple[pd.DataFrame, np.ndarray]:
    """Score k = 1, 2, ... and return the table, with the labels of the chosen k.

    The score is the best ELBO found, plus the log of the number of relabellings of its clusters.
    If it peaks within the scan, the peak is chosen. But real data fit no mixture exactly, and another
    cluster nearly always adds a little. The choice is then the smallest k that no larger one beats by
    two standard errors. As in `az.compare`, those come from the spread of the samples' own gains.
    """
    dimensions = [max(directions(model, MAX_FACTORS * 3 // 2), 1) for model in joint.blocks]
    evidence, pointwise, partitions = [], [], list[np.ndarray]()
    chosen = 0
    for k in range(1, min(MAX_K, joint.n) + 1):
        search = Search(joint.with_k(k), dimensions)
        seeds = [search.split(rng, partitions[-1], k - 1) for _ in range(k)] if partitions else []
        ascent = search.run(rng, seeds, STARTS // 3)
        partitions.append(ascent.labels)
        evidence.append(ascent.elbo[-1] + math.log(math.perm(k, len(np.unique(ascent.labels)))))
        pointwise.append(logsumexp(cavi.log_weights(search.fine, ascent.q)[0], axis=1))
        gain = np.subtract.outer(evidence, evidence)
        error = math.sqrt(joint.n) * np.array(
            [np.std(np.array(pointwise) - own, axis=1) for own in pointwise]
        )
        chosen = int(np.argmin(np.tril(gain > np.maximum(2 * error, NEGLIGIBLE)).any(axis=0)))
        if k - 1 - chosen >= PATIENCE:
            break
    peak = int(np.argmin(np.tril(gain > NEGLIGIBLE).any(axis=0)))
    chosen = peak if len(evidence) - peak >= PATIENCE else chosen
    table = pd.DataFrame(
        {
            "log_evidence": evidence,
            "gain": gain[:, chosen],
            "standard_error": error[:, chosen],
            "chosen": np.arange(len(evidence)) == chosen,
        },
        index=pd.RangeIndex(1, len(evidence) + 1, name="k"),
    )
    return table, partitions[chosen]
