"""Compares label draws with a reference, through events that do not depend on the clusters' names."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from omixture.errors import InputError
from omixture.fit import Fit
from omixture.results.draws import evenly
from omixture.verify.exact import ExactPosterior
from omixture.verify.frequencies import Comparison, Frequencies, estimate, judge

#: Every sample is paired with at most this many others, spread over the clusters.
PARTNERS = 17
#: How many of an exact posterior's likeliest partitions are checked one by one.
PARTITIONS = 20
#: Draws whose partition changes less often than this, in all, count as frozen.
FEWEST_MOVES = 50


def compare(draws: Any, reference: ExactPosterior | Fit, *, level: float = 0.001) -> Comparison:
    """Say whether label draws follow a reference posterior, to within Monte Carlo error.

    It compares how often two samples share a cluster, how many clusters are occupied, how large the
    largest is and, against an exact posterior, how often each of the likeliest partitions occurs.
    Label switching affects none of these.

    Parameters
    ----------
    draws
        Labels after warm-up, as draws x samples or chains x draws x samples, numbered in any way. A
        DataFrame's columns, or a DataArray's ``obs``, are matched on sample ID; other arrays must be
        in the model's order.
    reference
        The result of `exact_posterior`, or a sampled fit.
    level
        About the most often that a correct sampler is said to disagree, over all the events together.

    Returns
    -------
    Comparison
        Frozen or slowly mixing draws, on either side, give ``"inconclusive"`` and never ``"agree"``.
    """
    if isinstance(reference, ExactPosterior):
        samples, theirs = reference.samples, _canonical(reference.labels)
        partitions, position = np.unique(theirs, axis=0, return_inverse=True)
        mass = np.bincount(position.ravel(), reference.probabilities)
        events = _Events(samples, partitions, partitions[np.argsort(-mass)[:PARTITIONS]])
        expected, doubts = Frequencies(np.minimum(mass @ events(partitions), 1.0)), []
    elif isinstance(reference, Fit) and not reference.approximate:
        z = reference.idata["posterior"]["z"]
        samples = pd.Index(z["obs"].to_numpy())
        theirs = _canonical(_as_chains(z, samples))
        events = _Events(samples, theirs.reshape(-1, len(samples)), theirs[0, :0])
        expected, doubts = estimate(theirs, events), _frozen(theirs, "the fit")
    else:
        raise InputError(
            "The reference must be the result of `exact_posterior`, or a fit made by sampling. A "
            "variational fit is not the posterior, so a correct sampler need not agree with it."
        )
    ours = _canonical(_as_chains(draws, samples))
    return judge(events.names, estimate(ours, events), expected, level, _frozen(ours, "the draws") + doubts)


class _Events:
    """Yes-or-no questions about a partition, chosen from the reference alone."""

    def __init__(self, samples: pd.Index, examples: np.ndarray, partitions: np.ndarray) -> None:
        n = len(samples)
        partners = np.argsort(examples[-1], kind="stable")[evenly(n, PARTNERS)]
        pairs = sorted({(min(i, j), max(i, j)) for i in range(n) for j in partners if i != j})
        self.first, self.second = np.array(pairs, dtype=np.intp).reshape(-1, 2).T
        sizes = _sizes(examples)
        self.occupied = np.arange(1, (sizes > 0).sum(axis=1).max() + 1)
        self.largest = np.unique(np.quantile(sizes.max(axis=1), [0.1, 0.5, 0.9], method="lower"))
        self.partitions, ids = partitions, samples.astype(str).to_numpy()
        self.names = [
            *(f"{ids[i]} with {ids[j]}" for i, j in pairs),
            *(f"{count} occupied" for count in self.occupied),
            *(f"largest has over {size}" for size in self.largest),
            *(" | ".join(" ".join(ids[row == c]) for c in np.unique(row)) for row in partitions),
        ]

    def __call__(self, labels: np.ndarray) -> np.ndarray:
        sizes = _sizes(labels)
        together = labels[:, self.first] == labels[:, self.second]
        occupied = (sizes > 0).sum(axis=1)[:, None] == self.occupied
        largest = sizes.max(axis=1)[:, None] > self.largest
        return np.hstack([together, occupied, largest, (labels[:, None] == self.partitions).all(axis=2)])


def _sizes(labels: np.ndarray) -> np.ndarray:
    return np.stack([(labels == c).sum(axis=1) for c in range(labels.max() + 1)], axis=1)


def _canonical(labels: np.ndarray) -> np.ndarray:
    """Rename each draw's clusters 0, 1, ... in order of first appearance."""
    n, first = labels.shape[-1], []
    for c in range(labels.max() + 1):
        members = labels == c
        first.append(np.where(members.any(axis=-1), members.argmax(axis=-1), n))
    ranks = np.stack(first, axis=-1).argsort(axis=-1).argsort(axis=-1)
    return np.take_along_axis(ranks, labels, axis=-1)


def _frozen(labels: np.ndarray, whose: str) -> list[str]:
    moves = (labels[:, 1:] != labels[:, :-1]).any(axis=2).sum()
    if moves >= FEWEST_MOVES:
        return []
    return [
        f"The partition changes only {moves} times in {whose}, so being stuck cannot be told from being "
        "certain. Run for longer, or use data whose clusters overlap."
    ]


def _as_chains(draws: Any, samples: pd.Index) -> np.ndarray:
    """Return chains x draws x samples, with the labels coded from zero."""
    ids = None
    if isinstance(draws, xr.DataArray) and "obs" in draws.coords:
        draws = draws.transpose("chain", ..., "obs", missing_dims="ignore")
        ids = draws.indexes["obs"]
    elif isinstance(draws, pd.DataFrame):
        ids = draws.columns
    labels = np.asarray(draws)
    if labels.ndim not in (2, 3) or labels.shape[-1] != len(samples) or not labels.size:
        raise InputError(
            f"`draws` must be draws x samples or chains x draws x samples, with {len(samples)} samples; "
            f"got shape {labels.shape}."
        )
    if ids is not None:
        position = {name: i for i, name in enumerate(ids.astype(str))}
        if absent := [name for name in samples.astype(str) if name not in position]:
            raise InputError(f"`draws` has no sample {absent[0]!r}. To match by position, pass an array.")
        labels = labels[..., [position[name] for name in samples.astype(str)]]
    codes, distinct = pd.factorize(labels.ravel())
    if codes.min() < 0 or (labels.dtype.kind == "f" and (distinct % 1 != 0).any()):
        raise InputError("`draws` must hold cluster labels, not missing values or probabilities.")
    return codes.reshape(-1, *labels.shape[-2:])
