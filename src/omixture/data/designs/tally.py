"""Running totals by cluster."""

import numpy as np

from omixture.data.designs.base import Design
from omixture.numerics.jit import kernel


class Tally:
    """Totals by cluster, updated only for the samples whose labels changed."""

    #: Totals are summed afresh after this many moves per sample, so that rounding cannot build up.
    REFRESH = 16

    def __init__(self, n: int, k: int) -> None:
        self.labels, self.changes = np.empty(n, np.intp), np.empty((n, k))
        self.design: Design | None = None
        self.moves_left = 0

    def update(self, design: Design, labels: np.ndarray) -> np.ndarray:
        """Return the design's totals for these labels. The array is valid until the next call."""
        if design is not self.design or self.moves_left < 0:
            self.design, self.labels[:], self.moves_left = design, -1, self.REFRESH * len(labels)
            self.totals = np.zeros((self.changes.shape[1], design.n_statistics, design.values.shape[1]))
        if moved := _record_changes(self.labels, labels, self.changes):
            design.add_totals(self.changes, self.totals)
            self.moves_left -= moved
        return self.totals

    def memory(self) -> tuple[np.ndarray, np.ndarray, int]:
        """Return what `restore` takes after the design."""
        return self.labels, self.totals, self.moves_left

    def restore(self, design: Design, labels: np.ndarray, totals: np.ndarray, moves_left: int) -> None:
        """Go on from another tally of this design."""
        self.design, self.labels, self.totals, self.moves_left = design, labels, totals, moves_left


@kernel
def _record_changes(current: np.ndarray, labels: np.ndarray, changes: np.ndarray) -> int:
    changes[:] = 0
    moved = 0
    for i in range(len(labels)):
        if labels[i] != current[i]:
            if current[i] >= 0:
                changes[i, current[i]] = -1
            changes[i, labels[i]] = 1
            current[i] = labels[i]
            moved += 1
    return moved
