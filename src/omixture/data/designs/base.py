"""What every design does."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from scipy import sparse

type Array = np.ndarray

#: A membership weight below this cannot change a total that holds a whole sample.
NEGLIGIBLE = 1e-18


@dataclass(frozen=True, eq=False)
class Design(ABC):
    """The sufficient statistics T_s(x_ij) of a block's observed cells.

    Every family's log density is ``sum_s T_s(x) natural_s + log_base``, so these two sums are all
    that any engine needs from the data. Missing cells are in neither.
    """

    #: Rows x features, in a form that each design defines.
    values: Any
    #: The sample that each row belongs to.
    rows: np.ndarray
    #: The number of statistics for each cell.
    n_statistics: int
    #: Each row's exposure; one, except for counts.
    exposure: np.ndarray
    #: The part of each row's log density that no parameter changes.
    log_base: np.ndarray

    #: Kernel ``(term, row, cluster, sign)`` that moves a row into or out of a cluster's totals.
    move: ClassVar[Any]

    @abstractmethod
    def add_totals(self, membership: np.ndarray, totals: np.ndarray) -> None:
        """Add ``sum_i membership[i, c] T_s(x_ij)`` to ``totals[c, s, j]``."""

    @abstractmethod
    def add_log_likelihood(self, natural: np.ndarray, base: np.ndarray, out: np.ndarray) -> None:
        """Add ``base[i] + sum_sj T_s(x_ij) natural[c, s, j]`` to ``out[sample of row i, c]``."""

    @abstractmethod
    def columns(self, features: np.ndarray) -> np.ndarray:
        """Return these columns, in increasing order, as a C-ordered float array, with NaN in missing cells."""

    @property
    def complete(self) -> bool:
        """Whether every cell is known to be observed."""
        return False

    @cached_property
    def positive(self) -> sparse.csr_array:
        """The non-zero values, which are all that the constant of a count density depends on."""
        return sparse.csr_array(self.values, dtype=float)

    @cached_property
    def pooled(self) -> np.ndarray:
        """The totals of all the rows, as one cluster."""
        return self.totals(np.ones((self.rows.max(initial=0) + 1, 1)))

    def totals(self, membership: np.ndarray) -> np.ndarray:
        """Sum the statistics by cluster, weighting by a samples x clusters array."""
        totals = np.zeros((membership.shape[1], self.n_statistics, self.values.shape[1]))
        self.add_totals(membership, totals)
        return totals


def as_dense(values: Any) -> np.ndarray:
    """Return a dense or sparse matrix as a float array."""
    return np.asarray(values.toarray() if sparse.issparse(values) else values, dtype=float)
