"""From a partition to a whole starting state."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np

from omixture.data.blocks import Dataset
from omixture.joint import Joint, State
from omixture.profiles import Independent, Selected
from omixture.search.modes import Search
from omixture.variational import cavi

#: Priors are scaled, and starts sought, on at most this many samples; fewer if there are very many features.
PILOT_SAMPLES = 5000
PILOT_CELLS = 40_000_000


def pilot_samples(data: Dataset) -> np.ndarray:
    """Pick the samples to search on: all of them or, if there are many, a fixed random subset."""
    n, features = len(data.samples), sum(len(block.schema.features) for block in data.blocks.values())
    size = int(np.clip(PILOT_CELLS // features, PILOT_SAMPLES // 5, PILOT_SAMPLES))
    if n <= size:
        return np.arange(n)
    priority = np.random.default_rng(0).permutation(n)
    # A block that few samples have still needs enough rows to set its priors.
    per_block = [block.rows[np.argsort(priority[block.rows])[: size // 10]] for block in data.blocks.values()]
    return np.unique(np.concatenate([np.flatnonzero(priority < size), *per_block]))


@dataclass(eq=False)
class Start:
    """Makes starting points. Each call is independent of the others.

    Attributes
    ----------
    joint
        The whole model.
    pilot, rows
        The same model on a subset of the samples, and their positions.
    init
        ``"search"``, ``"random"``, or labels.
    """

    joint: Joint
    pilot: Joint
    rows: np.ndarray
    init: str | np.ndarray = "search"
    search: Search | None = field(default=None, init=False)

    def __post_init__(self) -> None:
        if isinstance(self.init, str) and self.init == "search":
            self.search = Search(self.pilot)

    def on_pilot(self) -> Start:
        """Leave out all but the pilot samples, to be sent to a worker."""
        init = self.init if isinstance(self.init, str) else self.init[self.rows]
        return Start(self.pilot, self.pilot, np.arange(self.pilot.n), init)

    def _partition(self, rng: np.random.Generator) -> np.ndarray | None:
        """Return every sample's starting label, or None if they are to come from a fit to the pilot."""
        if not isinstance(self.init, str):
            return self.init
        selects = any(isinstance(model, Selected) for model in self.joint.blocks)
        return None if self.search or selects else rng.integers(self.joint.k, size=self.joint.n)

    def _pilot_membership(self, rng: np.random.Generator, labels: np.ndarray | None) -> np.ndarray:
        if self.search:
            return self.search.run(rng).membership
        if labels is not None:
            return np.eye(self.joint.k)[labels[self.rows]]
        # No feature is relevant to random labels, and with none selected the labels stay random for
        # good. So they first take a few steps with every feature in.
        blocks = [
            Independent(m.family, m.block, m.samples, m.k, m.weight).sharing_data(m)
            if isinstance(m, Selected)
            else m
            for m in self.pilot.blocks
        ]
        plain, random = replace(self.pilot, blocks=blocks), rng.integers(self.joint.k, size=self.pilot.n)
        return cavi.ascend(
            plain, cavi.begin(plain, np.eye(plain.k)[random]), iterations=25, tolerance=-np.inf
        ).membership

    def approximation(self, rng: np.random.Generator) -> cavi.Approximation:
        """Fit the parameters to a starting partition of the pilot samples."""
        return cavi.begin(self.pilot, self._pilot_membership(rng, self._partition(rng)))

    def __call__(self, rng: np.random.Generator) -> State:
        """Return a chain's first state."""
        labels = self._partition(rng)
        q = cavi.begin(self.pilot, self._pilot_membership(rng, labels))
        if self.search:  # Loadings settle in fewer steps of the ascent than of a chain.
            q = cavi.ascend(self.pilot, q, iterations=100).q
        if labels is None:
            labels = cavi.log_weights(self.joint, q)[0].argmax(axis=1)
        return cavi.sample(rng, self.joint, q, labels)
