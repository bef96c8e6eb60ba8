"""The choice of k: the finest partition that has the evidence, and whose clusters stand clear of each other.

Real data fit no mixture exactly, so another cluster nearly always adds evidence. Often it is a slice of a
continuum, and has no gap. Often, too, real groups nest: each holds lesser ones, down to the replicates. The
level to report is then one whose weakest gap is much wider than any finer level's.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import batched
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import entr, logsumexp

from omixture.inference import cavi, gaps
from omixture.inference.search import STARTS, Search
from omixture.inference.sketch import COMPARED_COMPONENTS, directions
from omixture.model.joint import Joint
from omixture.model.observation.levels import Thresholded
from omixture.numerics.threads import in_threads, mapper, using

MAX_K = 30
#: The scan stops after this many values of k in a row have had no gaps, or no more evidence.
PATIENCE = 3
#: Values of k that are searched at the same time.
AT_ONCE = 2
#: A gain of this many nats is within what the bound and the search can get wrong.
NEGLIGIBLE = 3
#: A finer partition is preferred to the one that stands out most if it has this share of its log contrast.
NEARLY = 0.75
#: A gap that is not clear, but is enough where the evidence has peaked, and otherwise worth a mention.
FAINT = 0.5
#: The halves of a circle are this well separated. Slices show that they touch only if each has so many members.
CURVED, TELLING_MEMBERS = 6.0, 15


class Candidate(NamedTuple):
    """The best partition that was found for one k."""

    labels: np.ndarray
    #: Each sample's part of the evidence.
    pointwise: np.ndarray
    #: Whether its clusters are all slices of one continuum.
    unbroken: bool
    least_separation: float
    k: int
    #: The ELBO, plus the log of the number of ways to renumber the clusters.
    log_evidence: float
    weakest_gap: float
    smallest: int

    def improves(self, others: Sequence["Candidate"]) -> bool:
        """Say whether this has clearly more evidence than all of those."""
        return all(self.log_evidence > other.log_evidence + NEGLIGIBLE for other in others)


class Choice(NamedTuple):
    """The result of a scan."""

    table: pd.DataFrame
    labels: np.ndarray
    #: The same or, if the evidence peaks at one more cluster, those: a weak cluster can pass for a factor.
    finer_labels: np.ndarray


def compare_k(rng: np.random.Generator, joint: Joint, client: Any = None) -> Choice:
    """Score k = 1, 2, ..., or from the number of known classes, and choose."""
    found = list[Candidate]()
    for candidate in _candidates(rng, joint, client):
        found.append(candidate)
        if candidate.k - max((c.k for c in _eligible(found, FAINT)), default=found[0].k) >= PATIENCE:
            break
    chosen = _choose(found)
    table = (
        pd.DataFrame(found)
        .set_index("k")
        .drop(columns=["labels", "pointwise", "unbroken", "least_separation"])
    )
    table.insert(1, "gain", table["log_evidence"] - chosen.log_evidence)
    # As in `az.compare`, a gain's standard error comes from the spread of the samples' own gains.
    errors = [math.sqrt(joint.n) * np.std(c.pointwise - chosen.pointwise) for c in found]
    table.insert(2, "standard_error", errors)
    table["chosen"] = table.index == chosen.k
    table["plausible"] = table.index.isin([c.k for c in (chosen, *_eligible(found, FAINT))])
    peak = next(
        c for c in _between(found, chosen.k) if not any(o.improves([c]) for o in _between(found, c.k + 1))
    )
    return Choice(table, chosen.labels, (peak if peak.k == chosen.k + 1 else chosen).labels)


def _between(found: list[Candidate], least: float, most: float = math.inf) -> list[Candidate]:
    return [candidate for candidate in found if least <= candidate.k <= most]


def _eligible(found: list[Candidate], gap: float) -> list[Candidate]:
    """Keep the partitions with such gaps, no tiny cluster, and more evidence than each coarser one that is kept."""
    kept = found[:1]
    for candidate in found[1:]:
        # Two long pieces of a curve can seem to have a gap, which shorter pieces then show to be bridged.
        bridged = any(
            c.unbroken and c.improves(_between(found, 1, c.k - 1)) for c in _between(found, 2 * candidate.k)
        )
        bridged &= candidate.least_separation < CURVED
        sound = candidate.weakest_gap >= gap and candidate.smallest >= gaps.FEWEST_MEMBERS and not bridged
        if sound and candidate.improves(kept):
            kept.append(candidate)
    return kept[1:]


def _choose(found: list[Candidate]) -> Candidate:
    if not (clear := _eligible(found, 1)):
        return found[0]

    def finer(coarse: Candidate, fewest: int = gaps.FEWEST_MEMBERS) -> list[float]:
        return [
            c.weakest_gap
            for c in _between(found, coarse.k + 1)
            if c.improves([coarse]) and c.smallest >= fewest
        ]

    contrasts = np.array([math.log1p(c.weakest_gap) - math.log1p(max(finer(c), default=0)) for c in clear])
    # One far group gives a wide gap, and says nothing of the rest.
    contrasts *= [entr(np.bincount(c.labels) / len(c.labels)).sum() / math.log(c.k) for c in clear]
    # If no level is twice as clear as the finer ones, nothing speaks for a coarse one.
    stands_out = contrasts.max() > math.log(2)
    best = clear[np.flatnonzero(contrasts >= (NEARLY * contrasts.max() if stands_out else -np.inf))[-1]]
    # Where the evidence peaks, the mixture fits, and faint gaps will do. But a distant peak with few samples
    # in each cluster shows only that the samples have run out. Tiny clusters can hide a rise, so a peak that
    # leaves them out of account does not overrule a level that stands out.
    reach = max(best.k + PATIENCE, len(best.labels) // TELLING_MEMBERS)
    within = [c for c in _eligible(found, FAINT) if best.k < c.k <= reach and c is not found[-1]]
    peaks = [c for c in within if not finer(c, 0 if stands_out else gaps.FEWEST_MEMBERS)]
    return peaks[0] if peaks else best


def explained(table: pd.DataFrame) -> list[str]:
    """Say in sentences why the table's k was chosen. A fit in the first saved format has only the evidence."""
    if "weakest_gap" not in table:
        return ["The choice is the smallest number of clusters whose evidence no larger one clearly beats."]
    k, plausible = int(table["chosen"].idxmax()), table.index[table["plausible"]]
    sliced = table.index[(table.index > k) & (table["gain"] > NEGLIGIBLE) & ~table["plausible"]]
    reason = f"The evidence favours {k} clusters over fewer, and a gap in the density separates every two."
    if k == table.index[0]:
        reason = "No further split" if k > 1 else "No split"
        reason += " of the samples both raises the evidence and leaves a clear gap in the density."
    remarks = {
        "Coarser, and also plausible: k = {}.": plausible[plausible < k],
        "Finer, and also plausible, though the gaps stand out less: k = {}.": plausible[plausible > k],
        "The evidence is higher at k = {}, but with slices of a continuum or tiny clusters.": sliced,
    }
    return [reason] + [remark.format(", ".join(map(str, ks))) for remark, ks in remarks.items() if len(ks)]


def _candidates(rng: np.random.Generator, joint: Joint, client: Any) -> Iterator[Candidate]:
    """Score each k in turn. A few at a time start from the same earlier partition, so they can run at once."""
    counts = dict(joint.paired(in_threads(partial(directions, most=COMPARED_COMPONENTS), joint.components)))
    # A component of mere noise is still lumpy if it is made of rare levels.
    telling = [
        c for c, count in counts.items() if count or not (c.local and isinstance(c.observed, Thresholded))
    ]
    most, joint = MAX_K if telling else 1, replace(joint, components=telling or joint.components)
    run, labels, fewest = mapper(client, joint), np.zeros(joint.n, int), max(joint.allocation.named, 1)
    dimensions = [max(counts[c], 1) for c in joint.components]
    for group in batched(range(fewest, min(most + fewest, joint.n + 1)), AT_ONCE):
        streams = zip(group, rng.spawn(AT_ONCE), strict=False)
        for result in run(_score, [(k, dimensions, labels, stream) for k, stream in streams]):
            labels = result.labels
            yield result


def _score(
    joint: Joint, k: int, dimensions: list, earlier: np.ndarray, rng: np.random.Generator
) -> Candidate:
    with using(1):
        search, seeds = Search(joint := joint.with_k(k), dimensions), [earlier] * k
        for spare in np.setdiff1d(np.arange(k), earlier):
            seeds = [search.split(rng, labels, spare) for labels in seeds]
        ascent = search.run(rng, seeds, STARTS // 3)
        sizes, between = np.bincount(ascent.labels, minlength=k), gaps.measure(joint, ascent.labels)
        new = sizes[joint.allocation.named :]
        score = ascent.elbo[-1] + math.log(math.perm(len(new), np.count_nonzero(new)))
        pointwise = logsumexp(cavi.log_weights(search.fine, ascent.q)[0], axis=1)
    unbroken = k > 1 and int(sizes.min()) >= TELLING_MEMBERS and not between.runs().any()
    weakest, least = np.fmin.reduce(between, axis=(1, 2))
    return Candidate(
        ascent.labels, pointwise, unbroken, least, k, score, weakest, int(min(new, default=sizes.min()))
    )
