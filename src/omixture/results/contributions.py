"""What each block says about the labels."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import softmax

from omixture.io.tables import count
from omixture.model.joint import Joint, State
from omixture.results.draws import Draws
from omixture.results.naming import named
from omixture.results.own_clusters import OwnClusters, own_clusters
from omixture.results.parts import chunks
from omixture.results.prediction import block_log_likelihoods
from omixture.results.wording import printed

#: A block alone is sure of a cluster from this probability.
SURE = 0.9
#: A block decides the labels if it has this share of the evidence, and alone gives this share of the labels.
DECIDING_SHARE, DECIDING_MATCH = 0.75, 0.95


@dataclass(frozen=True, repr=False)
class Contributions:
    """Each block's part in the labels. Print it to read it.

    Attributes
    ----------
    summary
        By block: its ``samples``; its ``share`` of the evidence; the share of its samples that keep their
        cluster given it ``alone`` and ``without`` it; the number of its ``own_clusters`` and their
        ``own_agreement`` with the labels (adjusted Rand index); and whether it ``decides`` the labels
        or follows ``another_partition``.
    evidence
        Samples x blocks, in nats: E[log f(x_im | c) - log f(x_im | c')] for the sample's cluster c and
        its runner-up c'. Missing where a sample lacks the block, as are `alone` and `shares`.
    alone, without
        Samples x blocks: the likeliest cluster given only that block, and given all the others.
    own
        Samples x blocks: each block's own clustering, in its own numbering, for the samples used.
    disagreements
        The ``cluster`` and the rows of `alone` where two blocks are sure of different clusters.
    cautions
        A sentence for each block that decides the labels or follows another partition.
    notes
        What else was found.
    """

    summary: pd.DataFrame
    evidence: pd.DataFrame
    alone: pd.DataFrame
    without: pd.DataFrame
    own: pd.DataFrame
    disagreements: pd.DataFrame
    cautions: list[str]
    notes: list[str]

    @property
    def findings(self) -> list[str]:
        """The verdict, in sentences."""
        return self.cautions + self.notes

    @property
    def shares(self) -> pd.DataFrame:
        """Samples x blocks: each block's share of the evidence in favour of the sample's cluster."""
        favouring = self.evidence.clip(lower=0)
        return favouring.div(favouring.sum(axis=1), axis=0)

    def __repr__(self) -> str:
        return printed(self.findings, self.summary)


def contributions(draws: Draws) -> Contributions:
    """Split the evidence for the labels by block, and cluster each block by itself."""
    joint, states, labels = draws.joint, draws.affordable_states(), draws.labels
    names = pd.Index([model.name for model in joint.components], name="block")
    occupied = np.isin(np.arange(joint.k), labels)
    parts = [_by_block(part, states, labels[rows], occupied) for rows, part in chunks(joint.unguided())]
    evidence, alone, sure, without = (np.hstack(arrays) for arrays in zip(*parts, strict=True))
    has, own_labels = np.zeros(alone.shape, bool), np.full(alone.shape, np.nan)
    owns = [own_clusters(draws, b) if len(names) > 1 else _shared(draws) for b in range(len(names))]
    for b, (model, own) in enumerate(joint.paired(owns)):
        has[b, model.observed.block.rows], own_labels[b, own.rows] = True, own.labels

    totals = evidence.sum(axis=1).clip(0)
    summary = pd.DataFrame({"samples": has.sum(axis=1)}, names)
    summary["share"] = totals / totals.sum() if totals.any() else np.nan
    summary["alone"] = np.mean(alone == labels, axis=1, where=has)
    summary["without"] = np.mean(without == labels, axis=1, where=has)
    summary["own_clusters"] = [len(np.unique(own.labels)) for own in owns]
    summary["own_agreement"] = [own.agreement for own in owns]
    deciding = (summary["share"] >= DECIDING_SHARE) & (summary["alone"] >= DECIDING_MATCH)
    summary["decides"] = deciding & (len(names) > 1)
    summary["another_partition"] = [own.another_partition for own in owns]

    def labelled(array: np.ndarray, dtype: str = "Int64") -> pd.DataFrame:
        return pd.DataFrame(array.T, joint.samples.rename("sample"), names).astype(dtype)

    by_itself, sure = labelled(np.where(has, alone, np.nan)), sure & has
    torn = alone.max(axis=0, where=sure, initial=0) > alone.min(axis=0, where=sure, initial=joint.k)
    disagreements = by_itself[torn].add_suffix(" alone")
    disagreements.insert(0, "cluster", labels[torn])
    nats = labelled(np.where(has, evidence, np.nan), "float64")
    notes = _notes(draws, summary, owns, int(torn.sum()))
    clusters = named(draws, by_itself), named(draws, labelled(without)), labelled(own_labels)
    return Contributions(summary, nats, *clusters, named(draws, disagreements), _cautions(summary), notes)


def _shared(draws: Draws) -> OwnClusters:
    return OwnClusters(np.arange(draws.joint.n), draws.labels, 1.0, False)


def _by_block(joint: Joint, states: list[State], labels: np.ndarray, occupied: np.ndarray) -> tuple:
    """Return, as blocks x samples: the evidence; the cluster alone, and if it is sure; and that without."""
    mean, alone, without = np.zeros((3, len(joint.components), joint.n, joint.k))
    weights = np.zeros((joint.n, joint.k))
    for state in states:
        blocks, prior = block_log_likelihoods(joint, state), np.tile(state.prevalence["log_pi"], (joint.n, 1))
        joint.allocation.add_offsets(state.prevalence, prior)
        total = prior + blocks.sum(axis=0)
        mean += blocks / len(states)
        alone += softmax(prior + blocks, axis=2) / len(states)
        without += softmax(total - blocks, axis=2)
        weights += total
    # An empty cluster's profile is a draw from the prior, which is no rival.
    rivals = occupied & (np.arange(joint.k) != labels[:, None])
    runner_up = np.where(rivals, weights, -np.inf).argmax(axis=1) if rivals.any() else labels
    everyone = np.arange(joint.n)
    evidence = mean[:, everyone, labels] - mean[:, everyone, runner_up]
    return evidence, alone.argmax(axis=2), alone.max(axis=2) >= SURE, without.argmax(axis=2)


def _cautions(summary: pd.DataFrame) -> list[str]:
    deciding = [
        f"Block {name!r} decides the labels: it holds {row['share']:.0%} of the evidence, and alone it gives "
        f"{row['alone']:.0%} of its samples their cluster. Without it, {row['without']:.0%} keep theirs."
        + " To let the other blocks count for more, lower its entry in `weights`."
        * bool(row["without"] < DECIDING_MATCH)
        for name, row in summary[summary["decides"]].iterrows()
    ]
    return deciding + [
        f"Block {name!r} follows another partition: by itself it forms {row['own_clusters']} clusters that "
        f"cut across the shared ones (adjusted Rand index {row['own_agreement']:z.2f}). Check them against "
        "batches, or fit the block separately."
        for name, row in summary[summary["another_partition"]].iterrows()
    ]


def _notes(draws: Draws, summary: pd.DataFrame, owns: list[OwnClusters], torn: int) -> list[str]:
    shares, found = summary["share"], []
    if len(summary) == 1:
        return ["There is only one block, so all the evidence is its own."]
    if shares.isna().all():
        return ["No block favours one cluster over another, so there is no evidence to share out."]
    if not summary["decides"].any():
        largest = f"{shares.idxmax()!r} has the largest share of the evidence, {shares.max():.0%}"
        found.append(f"No single block is decisive; {largest}.")
    if not summary["another_partition"].any():
        found.append("No block was found to have clusters of its own that cut across the shared ones.")
    if torn:
        found.append(f"For {count(torn, 'sample')}, two blocks are each sure of a different cluster.")
    sizes = zip(summary.index, summary["samples"], (len(own.rows) for own in owns), strict=True)
    subsets = [f"{used:,} for {name!r}" for name, size, used in sizes if used < size]
    if subsets:
        found.append(f"The blocks' own clusters were sought in random samples: {', '.join(subsets)}.")
    return found + ["These figures rest on approximate probabilities."] * draws.approximate
