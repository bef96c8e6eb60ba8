"""From a partition to a whole starting state."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from omixture.data.blocks import Dataset
from omixture.joint import Joint, State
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

    def _labels(self, rng: np.random.Generator) -> np.ndarray:
        return rng.integers(self.joint.k, size=self.joint.n) if isinstance(self.init, str) else self.init

    def approximation(self, rng: np.random.Generator) -> cavi.Approximation:
        """Fit the parameters to a starting partition of the pilot samples."""
        membership = self.search.run(rng).membership if self.search else self._one_hot(self._labels(rng))
        return cavi.begin(self.pilot, membership)

    def _one_hot(self, labels: np.ndarray) -> np.ndarray:
        return np.eye(self.joint.k)[labels[self.rows]]

    def __call__(self, rng: np.random.Generator) -> State:
        """Return a chain's first state."""
        if self.search:
            q = cavi.ascend(self.pilot, self.approximation(rng), iterations=10).q
            labels = cavi.log_weights(self.joint, q)[0].argmax(axis=1)
        else:
            labels = self._labels(rng)
            q = cavi.begin(self.pilot, self._one_hot(labels))
        return cavi.sample(rng, self.joint, q, labels)
