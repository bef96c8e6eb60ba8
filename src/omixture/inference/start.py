"""From a partition to a whole starting state."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from omixture.data.blocks import Dataset
from omixture.errors import InputError
from omixture.inference import cavi
from omixture.inference.search import Search
from omixture.model.joint import Joint, State
from omixture.model.profiles import Profiles

#: Priors are scaled, and starts sought, on at most this many samples; fewer if there are very many features.
PILOT_SAMPLES = 5000
PILOT_CELLS = 40_000_000
#: A start takes no more iterations than this on the whole model.
START_ITERATIONS = 40


def ranks(samples: pd.Index) -> np.ndarray:
    """Return each sample's place in the order of the IDs, which does not depend on that of the rows."""
    return np.argsort((samples if samples.dtype.kind in "iu" else samples.astype(str)).argsort())


def pilot_samples(data: Dataset) -> np.ndarray:
    """Pick the samples to search on: all of them or, if there are many, a fixed random subset."""
    n, features = len(data.samples), sum(len(block.schema.features) for block in data.blocks.values())
    size = int(np.clip(PILOT_CELLS // features, PILOT_SAMPLES // 5, PILOT_SAMPLES))
    if n <= size:
        return np.arange(n)
    priority = np.random.default_rng(0).permutation(n)[ranks(data.samples)]
    # A block or a known class that few samples have still needs some rows.
    groups = [block.rows for block in data.blocks.values()]
    if known := data.study.known:
        groups += [np.flatnonzero(known.codes == c) for c in range(len(known.names))]
    each = [rows[np.argsort(priority[rows])[: size // max(len(groups), 10)]] for rows in groups]
    return np.unique(np.concatenate([np.flatnonzero(priority < size), *each]))


def checked_init(init: Any, samples: pd.Index, k: int | None) -> str | np.ndarray:
    """Return ``"search"``, ``"random"``, or the given labels as cluster numbers."""
    if isinstance(init, str) or np.ndim(init) != 1:
        if not isinstance(init, str) or init not in ("search", "random"):
            raise InputError(f"`init` must be 'search', 'random' or each sample's label; got {init!r:.60}.")
        return init
    by_id = isinstance(init, pd.Series) and init.index.is_unique and not init.index.equals(samples)
    labels = pd.Series(init.rename(index=str).reindex(samples.astype(str)) if by_id else init)
    if len(labels) != len(samples):
        raise InputError(f"`init` has {len(labels)} labels for {len(samples)} samples.")
    if labels.isna().any():
        raise InputError(f"`init` has no label for sample {str(samples[labels.isna().argmax()])!r}.")
    codes, distinct = pd.factorize(labels, sort=True)
    if k is not None and len(distinct) > k:
        raise InputError(f"`init` has {len(distinct)} different labels, but k is {k}.")
    # Cluster numbers are kept, since a model may tell its clusters apart.
    return np.array(labels if k and distinct.isin(range(k)).all() else codes, np.intp)


@dataclass(eq=False)
class Start:
    """Makes starting points. Each call is independent of the others."""

    #: The whole model.
    joint: Joint
    #: The same model on a subset of the samples, and their positions.
    pilot: Joint
    rows: np.ndarray
    #: ``"search"``, ``"random"``, or labels.
    init: str | np.ndarray = "search"
    search: Search | None = field(default=None, init=False)
    _ascents: dict[bytes, cavi.Ascent] = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        if isinstance(self.init, str) and self.init == "search":
            self.search = Search(self.pilot)

    @classmethod
    def of(cls, declaration: Any, joint: Joint, init: Any) -> Start:
        """Start a declared model, whose `joint` has other data if `pm.observe` replaced them."""
        pilot = declaration.pilot if joint is declaration.joint else joint.take(declaration.rows)
        return cls(joint, pilot, declaration.rows, "search" if init is None else init)

    def at(self, rng: np.random.Generator, labels: np.ndarray) -> State:
        """Return a state that has these labels."""
        return replace(self, init=labels)(rng)

    def on_pilot(self) -> Start:
        """Leave out all but the pilot samples, to be sent to a worker."""
        init = self.init if isinstance(self.init, str) else self.init[self.rows]
        return Start(self.pilot, self.pilot, np.arange(self.pilot.n), init)

    def _partition(self, rng: np.random.Generator) -> np.ndarray | None:
        """Return every sample's starting label, or None if they are to come from a fit to the pilot."""
        if not isinstance(self.init, str):
            return self.joint.allocation.conformed(self.init)
        selects = any(isinstance(model, Profiles) and model.select for model in self.joint.components)
        if self.search or selects:
            return None
        return self.joint.allocation.conformed(rng.integers(self.joint.k, size=self.joint.n))

    def _pilot_membership(self, rng: np.random.Generator, labels: np.ndarray | None) -> np.ndarray:
        if labels is not None:
            return np.eye(self.joint.k)[labels[self.rows]]
        # No feature is relevant to random labels, and with none selected the labels stay random for
        # good. So they first take a few steps with every feature in.
        every = [replace(c, select=False) if isinstance(c, Profiles) else c for c in self.pilot.components]
        plain = replace(self.pilot, components=every)
        random = np.eye(plain.k)[plain.allocation.conformed(rng.integers(plain.k, size=plain.n))]
        return cavi.ascend(plain, cavi.begin(plain, random), iterations=25, tolerance=-np.inf).membership

    def _fitted(self, rng: np.random.Generator, labels: np.ndarray | None) -> cavi.Approximation:
        if not self.search:
            return cavi.begin(self.pilot, self._pilot_membership(rng, labels))
        return self._searched(rng, self.search).q

    def _searched(self, rng: np.random.Generator, search: Search) -> cavi.Ascent:
        """Let the model itself choose among the search's rivals. Its loadings also settle sooner so than in a chain."""
        return max((self._from_rival(search, labels) for labels in self.rivals(rng, search)), key=cavi.score)

    def rivals(self, rng: np.random.Generator, search: Search) -> list[np.ndarray]:
        """Return a search's best few partitions, numbered so that equal ones are equal."""
        return [pd.factorize(rival.labels)[0] for rival in search.rivals(rng)]

    def _from_rival(self, search: Search, labels: np.ndarray) -> cavi.Ascent:
        # Independent searches often end at the same labels, and the rest depends on those alone.
        if (key := labels.tobytes()) not in self._ascents:
            self._ascents[key] = self.ascended(search, labels)
        return self._ascents[key]

    def ascended(self, search: Search, labels: np.ndarray, iterations: int = START_ITERATIONS) -> cavi.Ascent:
        """Ascend on the whole model from one of the `rivals`."""
        membership = search.climb(labels).membership
        return self._ascended(membership[:, self.pilot.allocation.likeliest_order(membership)], iterations)

    def _ascended(self, membership: np.ndarray, iterations: int = START_ITERATIONS) -> cavi.Ascent:
        return cavi.ascend(self.pilot, cavi.begin(self.pilot, membership), iterations=iterations)

    def rival(self, rng: np.random.Generator, labels: np.ndarray) -> State | None:
        """Propose a searched mode in place of the one that these labels are in, by Metropolis's rule on the ELBO."""
        own, found = (
            self._ascended(np.eye(self.joint.k)[labels[self.rows]]),
            self._searched(rng, Search(self.pilot)),
        )
        return (
            self._state(rng, found.q) if -rng.standard_exponential() < found.elbo[-1] - own.elbo[-1] else None
        )

    def approximation(self, rng: np.random.Generator) -> cavi.Approximation:
        """Fit the parameters to a starting partition of the pilot samples."""
        return self._fitted(rng, self._partition(rng))

    def __call__(self, rng: np.random.Generator) -> State:
        """Return a chain's first state."""
        return self._state(rng, self._fitted(rng, labels := self._partition(rng)), labels)

    def _state(
        self, rng: np.random.Generator, q: cavi.Approximation, labels: np.ndarray | None = None
    ) -> State:
        if labels is None:
            labels = cavi.likeliest_labels(self.joint, q)
        return self.joint.with_locals(rng, cavi.sample(rng, self.joint, q, labels))
