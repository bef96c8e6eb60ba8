"""The design whose statistics are indicators of a cell's level."""

from dataclasses import dataclass
from typing import override

import numpy as np

from omixture.data.designs.base import NEGLIGIBLE, Array, Design
from omixture.data.designs.term import Term
from omixture.numerics.jit import kernel
from omixture.numerics.threads import over_ranges


def _move(term: Term, row: int, cluster: int, sign: float) -> None:
    for j in range(term.values.shape[1]):
        if not np.isnan(term.values[row, j]):
            term.totals[cluster, int(term.values[row, j]), j] += sign * term.weight


@dataclass(frozen=True, eq=False)
class LevelDesign(Design):
    """Integer level codes, with -1 in missing cells."""

    move = staticmethod(_move)

    @override
    def add_totals(self, membership: np.ndarray, totals: np.ndarray) -> None:
        _add_counts(self.values, self.rows, membership, totals)

    @override
    def add_log_likelihood(self, natural: np.ndarray, base: np.ndarray, out: np.ndarray) -> None:
        n, work = len(self.rows), self.values.size * len(natural)
        over_ranges(lambda r: _add_looked_up(self.values[r], self.rows[r], natural, base[r], out), n, work)

    @override
    def columns(self, features: np.ndarray) -> np.ndarray:
        codes = np.take(self.values, features, axis=1)
        return np.where(codes < 0, np.nan, codes)


@kernel
def _add_counts(codes: np.ndarray, rows: np.ndarray, membership: np.ndarray, totals: np.ndarray) -> None:
    for i in range(len(rows)):
        for c in range(len(totals)):
            weight = membership[rows[i], c]
            if abs(weight) >= NEGLIGIBLE:
                for j in range(codes.shape[1]):
                    if codes[i, j] >= 0:
                        totals[c, codes[i, j], j] += weight


@kernel
def _add_looked_up(codes: Array, rows: Array, natural: Array, base: Array, out: Array) -> None:
    k, levels, p = natural.shape
    # Slot 0 is for missing cells, so the loop needs no branch. Clusters go four at a time.
    table = np.zeros((p, levels + 1, k + 3))
    for c in range(k):
        for level in range(levels):
            for j in range(p):
                table[j, level + 1, c] = natural[c, level, j]
    for i in range(len(rows)):
        for first in range(0, k, 4):
            s0 = s1 = s2 = s3 = base[i]
            for j in range(p):
                entry = table[j, np.uintp(codes[i, j] + 1), first:]
                s0, s1, s2, s3 = s0 + entry[0], s1 + entry[1], s2 + entry[2], s3 + entry[3]
            sums = (s0, s1, s2, s3)
            for c in range(min(4, k - first)):
                out[rows[i], first + c] += sums[c]
