"""Two fits of the same samples side by side, as for a variational fit against a sampled one."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import entr

from omixture.errors import InputError
from omixture.inference.agreement import adjusted_rand, mean_distance
from omixture.inference.matching import best_order
from omixture.io.tables import as_text
from omixture.results.draws import Draws
from omixture.results.markers import FEWEST_DRAWS, VALUE_BUDGET
from omixture.results.naming import cluster_names
from omixture.results.wording import printed

#: A label counts as certain from this probability.
CERTAIN = 0.99
#: A variational fit is overconfident if its entropy or widths are below this share of a sampled one's.
OVERCONFIDENT = 0.8


@dataclass(frozen=True, repr=False)
class Comparison:
    """How this fit differs from another, once their clusters are matched. Print it to read it.

    Attributes
    ----------
    agreement
        The adjusted Rand index of the labels.
    distance
        The total variation distance between a sample's probabilities, on average.
    matching
        The other fit's number for each of this one's clusters.
    samples
        Each sample's ``cluster`` and its ``probability`` in this fit, the same cluster's
        ``other_probability``, the ``other_cluster`` in this fit's numbering, and their ``distance``.
    confidence
        For ``this`` and the ``other``: the method, the mean entropy, and the share of certain labels.
    widths
        By parameter: the median width of the 90% intervals in each fit, and the median of their ``ratio``.
    findings
        The verdict, in sentences.
    """

    agreement: float
    distance: float
    matching: pd.Series
    samples: pd.DataFrame
    confidence: pd.DataFrame
    widths: pd.DataFrame
    findings: list[str]

    def __repr__(self) -> str:
        return printed(self.findings, self.confidence, self.widths)


def compare(this: Draws, other: Draws) -> Comparison:
    """Compare partitions, probabilities and the widths of intervals."""
    rows = as_text(other.joint.samples).get_indexer(as_text(this.joint.samples))
    if this.joint.n != other.joint.n or (rows < 0).any():
        raise InputError("The two fits have different samples. Compare two fits of the same data.")
    if this.joint.k != other.joint.k:
        raise InputError(
            f"The fits have {this.joint.k} and {other.joint.k} clusters, which cannot be matched. "
            "To cross-tabulate them, use `fit.annotate(other.labels)`."
        )
    mine = this.probabilities
    order = best_order(mine.T @ other.probabilities[rows])
    theirs, everyone = other.probabilities[rows][:, order], np.arange(len(rows))
    samples = pd.DataFrame({"cluster": cluster_names(this)[this.labels]}, this.joint.samples.rename("sample"))
    samples["other_cluster"] = cluster_names(this)[theirs.argmax(axis=1)]
    samples["probability"] = mine[everyone, this.labels]
    samples["other_probability"] = theirs[everyone, this.labels]
    samples["distance"] = np.abs(mine - theirs).sum(axis=1) / 2
    confidence = pd.DataFrame({"method": [_name(this), _name(other)]}, ["this", "other"])
    confidence["mean_entropy"] = [entr(p).sum(axis=1).mean() for p in (mine, theirs)]
    confidence["certain"] = [(p.max(axis=1) >= CERTAIN).mean() for p in (mine, theirs)]
    agreement, distance = adjusted_rand(this.labels, theirs.argmax(axis=1)), mean_distance(mine, theirs)
    widths = _widths(this, other, order)
    findings = [
        f"The partitions agree at {agreement:.2f} (adjusted Rand index); "
        f"{(samples['cluster'] != samples['other_cluster']).sum():,} of {len(rows):,} change cluster.",
        f"A sample's probabilities differ by {distance:.3f} on average, and by "
        f"{samples['distance'].max():.2f} at most.",
    ]
    if this.approximate != other.approximate:
        findings.append(_overconfidence(confidence["mean_entropy"], widths["ratio"], this.approximate))
    matching = pd.Series(cluster_names(other)[order], cluster_names(this), name="other")
    return Comparison(agreement, distance, matching, samples, confidence, widths, findings)


def _name(draws: Draws) -> str:
    return draws.settings["method"] + " (approximate)" * draws.approximate


def _overconfidence(entropies: pd.Series, ratios: pd.Series, first: bool) -> str:
    approximate, sampled = entropies if first else entropies[::-1]
    ratios = ratios if first else 1 / ratios
    # Entropies of a hundredth of a nat are both as good as certain, whatever their ratio.
    too_sure = approximate < OVERCONFIDENT * sampled - 0.01 or ratios.min() < OVERCONFIDENT
    text = (
        f"The variational fit is {'' if too_sure else 'not much '}more confident than the sampled one: its "
        f"mean entropy is {approximate:.3f} nats against {sampled:.3f}"
    )
    if ratios.isna().all():
        return text + "."
    return text + f", and its intervals for {ratios.idxmin()}, the narrowest, are {ratios.min():.0%} as wide."


def _widths(this: Draws, other: Draws, order: np.ndarray) -> pd.DataFrame:
    """Compare the parameters that both fits have, for the same features, in clusters that have members."""
    mine, theirs = this.idata["posterior"].to_dataset(), other.idata["posterior"].to_dataset()
    occupied, rows = np.unique(this.labels), {}
    for name, variable in mine.data_vars.items():
        if variable.dtype.kind != "f" or name not in theirs or theirs[name].dims != variable.dims:
            continue
        if not all(mine[dim].equals(theirs[dim]) for dim in variable.dims[2:] if dim != "cluster"):
            continue
        most = max(VALUE_BUDGET // int(np.prod(variable.shape[2:])), FEWEST_DRAWS)
        a, b = (np.ptp(np.quantile(d.pooled(str(name), most), [0.05, 0.95], 0), 0) for d in (this, other))
        if "cluster" in variable.dims:
            a, b = a[occupied], b[order[occupied]]
        if (varying := (a > 0) | (b > 0)).any():
            with np.errstate(divide="ignore"):
                rows[name] = [np.median(widths[varying]) for widths in (a, b, a / np.where(varying, b, 1))]
    table = pd.DataFrame.from_dict(rows, "index", float, ["this", "other", "ratio"])
    return table.rename_axis("parameter")
