"""Whether a fit's clusters are clusters: not empty, not a handful of samples, and not slices of one continuum."""

import numpy as np
import pandas as pd

from omixture.inference import gaps
from omixture.io.tables import count
from omixture.results.draws import Draws
from omixture.results.naming import cluster_names
from omixture.results.parts import affordable_rows, pick


def doubts(draws: Draws) -> list[str]:
    """Return a sentence for each kind of fault."""
    k, sizes, found = draws.joint.k, np.bincount(draws.labels, minlength=draws.joint.k), []
    remedy = "Try a smaller k." if "evidence" in draws.idata.children else "Try k='auto'."
    names, new = cluster_names(draws), np.arange(k) >= draws.joint.allocation.named
    if len(empty := np.flatnonzero(sizes == 0)):
        found.append(
            f"No sample is most likely in {_named(names[empty])}, so the fit has {k - len(empty)} and not {k}. {remedy}"
        )
    if k > 1 and len(tiny := np.flatnonzero(new & (sizes > 0) & (sizes < gaps.FEWEST_MEMBERS))):
        members = count(int(sizes[tiny].sum()), "sample")
        found.append(
            f"There are only {members} in {_named(names[tiny])}: too few to tell from outliers. {remedy}"
        )
    groups = _groups(draws) if np.count_nonzero(sizes >= gaps.FEWEST_MEMBERS) > 1 else np.arange(k)
    for group in np.flatnonzero(np.bincount(groups) > 1):
        found.append(
            f"No gap in the density separates {_named(names[groups == group])}. They may be "
            f"slices of one continuum, however sure their probabilities are. {remedy}"
        )
    return found


def _groups(draws: Draws) -> np.ndarray:
    """Join the clusters that touch. Of large data, look at a subset in which each has enough members."""
    most, labels = 3 * affordable_rows(draws.joint.width), draws.labels
    own = [pick(draws, np.flatnonzero(labels == c), most // 20) for c in range(draws.joint.k)]
    rows = np.unique(np.concatenate([pick(draws, np.arange(draws.joint.n), most), *own]))
    return gaps.measure(draws.joint.take(rows), labels[rows]).runs()


def _named(clusters: pd.Index) -> str:
    *first, last = map(str, clusters)
    return f"clusters {', '.join(first)} and {last}" if first else f"cluster {last}"
