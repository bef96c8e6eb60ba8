"""How well the clusters survive resampling of the samples and features."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from omixture.errors import InputError
from omixture.inference.agreement import adjusted_rand, contingency
from omixture.inference.matching import by_size
from omixture.inference.resampling import partitions
from omixture.inference.search import Search
from omixture.numerics.threads import mapper
from omixture.results.draws import Draws
from omixture.results.parts import affordable_rows, generator, pick
from omixture.results.wording import printed

#: A pair of samples is ambiguous if it shares a cluster in between these shares of the refits.
AMBIGUOUS = (0.1, 0.9)


@dataclass(frozen=True, repr=False)
class Stability:
    """What refits on subsets of the data found, at the fit's k and its neighbours. Print it to read it.

    Attributes
    ----------
    summary
        By k: the refits' mean ``agreement`` with `labels` (adjusted Rand index), the share of pairs of
        samples that are ``ambiguous`` (PAC), and the ``least_stable`` cluster's Jaccard index, which is
        zero if it is empty.
    clusters
        By k and cluster: its ``samples``, its members' mean ``consensus`` with each other, and its mean
        ``jaccard`` index with the nearest cluster of each refit.
    samples
        Samples x k: each sample's mean consensus with the others in its cluster.
    labels
        Samples x k: the fit's own labels at its k, and a search's on all the data at the others.
    notes
        What was resampled.
    refits
        By k, refits x samples: the clusters' positions, with -1 where a sample was left out.
    """

    summary: pd.DataFrame
    clusters: pd.DataFrame
    samples: pd.DataFrame
    labels: pd.DataFrame
    notes: list[str]
    refits: dict[int, np.ndarray]

    def consensus(self, k: int) -> pd.DataFrame:
        """Return the share of the refits with both in which each two samples shared a cluster."""
        if k not in self.refits:
            raise InputError(f"The refits were made at k = {', '.join(map(str, self.refits))}; got {k!r}.")
        return pd.DataFrame(_consensus(self.refits[k]), self.labels.index, self.labels.index)

    def __repr__(self) -> str:
        return printed(self.notes, self.summary, self.clusters)


def stability(draws: Draws, resamples: int, share: float, client: Any) -> Stability:
    """Search each subset afresh, under the fit's families, priors, weights and study."""
    rows = pick(draws, np.flatnonzero(draws.seen), 2 * affordable_rows(draws.joint.width))
    joint, rng, fitted = draws.joint.take(rows), generator(draws), draws.joint.k
    if not (
        ks := [
            k
            for k in range(max(fitted - 1, 2, joint.allocation.named), fitted + 2)
            if k <= round(share * joint.n)
        ]
    ):
        raise InputError(f"A share of {share} leaves too few of the {joint.n} samples to cluster.")
    jobs = [(ks, share, stream) for stream in rng.spawn(resamples)]
    refits = dict(zip(ks, np.stack(list(mapper(client, joint)(partitions, jobs)), axis=1), strict=True))

    labels, samples = (pd.DataFrame(index=joint.samples.rename("sample")) for _ in range(2))
    summary, clusters, names = {}, {}, {k: joint.with_k(k).allocation.names for k in ks}
    for k, found in refits.items():
        if k == fitted:
            labels[k] = draws.labels[rows]
        else:
            membership = Search(other := joint.with_k(k)).run(rng).membership
            order = by_size(membership, joint.samples.to_numpy(), other.allocation.classes)
            labels[k] = membership[:, order].argmax(axis=1)
        summary[k], clusters[k], samples[k] = _describe(labels[k].to_numpy(), found, k)
        labels[k], clusters[k].index = names[k][labels[k]], names[k].rename("cluster")
    used = "the" if joint.n == draws.seen.sum() else f"a random {joint.n:,} of the"
    note = f"Each of {resamples} refits had {share:.0%} of {used} samples, and of each block's features."
    by_k = pd.DataFrame.from_dict(summary, "index").rename_axis("k")
    by_sample, by_label = (table.rename_axis(columns="k") for table in (samples, labels))
    return Stability(by_k, pd.concat(clusters, names=["k"]), by_sample, by_label, [note], refits)


def _consensus(refits: np.ndarray) -> np.ndarray:
    """Return NaN for two samples that no refit had."""
    members = (
        (refits.T[:, :, None] == np.arange(refits.max() + 1)).reshape(refits.shape[1], -1).astype(np.float32)
    )
    drawn = (refits.T >= 0).astype(np.float32)
    with np.errstate(invalid="ignore"):
        return members @ members.T / (drawn @ drawn.T)


def _describe(labels: np.ndarray, refits: np.ndarray, k: int) -> tuple[dict, pd.DataFrame, np.ndarray]:
    consensus, jaccard, agreement = _consensus(refits), [], []
    known = ~np.isnan(consensus) & ~np.eye(len(labels), dtype=bool)
    mates = known & (labels == labels[:, None])
    with np.errstate(invalid="ignore"):
        by_sample = np.sum(consensus, axis=1, where=mates) / mates.sum(axis=1)
    for refit in refits:
        ours, theirs = labels[refit >= 0], refit[refit >= 0]
        both, present = contingency(ours, theirs), np.unique(ours)
        either = both.sum(axis=1, keepdims=True) + both.sum(axis=0) - both
        jaccard.append(pd.Series((both[present] / either[present]).max(axis=1), present))
        agreement.append(adjusted_rand(ours, theirs))
    clusters = (
        pd.Series(by_sample).groupby(labels).agg(samples="size", consensus="mean").rename_axis("cluster")
    )
    clusters["jaccard"] = pd.DataFrame(jaccard).mean()
    # Refits that all leave a cluster empty agree perfectly, and are no support for that k.
    clusters = clusters.reindex(pd.RangeIndex(k, name="cluster"), fill_value=0)
    ambiguous = np.mean((consensus > AMBIGUOUS[0]) & (consensus < AMBIGUOUS[1]), where=known)
    summary = {
        "agreement": np.mean(agreement),
        "ambiguous": ambiguous,
        "least_stable": clusters["jaccard"].min(),
    }
    return summary, clusters, by_sample
