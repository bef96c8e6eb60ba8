"""A block as the collapsed sampler sees it."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numba import types

from omixture.numerics.jit import as_pointer


class Term(NamedTuple):
    """One factor of p(x | z), with the profiles integrated out.

    Attributes
    ----------
    values
        Rows x features, with NaN in missing cells.
    exposure
        Each row's exposure.
    row_of
        Each sample's row, or -1 if it has none.
    prior
        Hyperparameters x features.
    totals
        Clusters x statistics x features, times `weight`. Moves keep them up to date.
    shared
        Any running quantities that the clusters share.
    weight
        The power to which the likelihood is raised.
    complete
        Whether every cell is observed.
    """

    values: np.ndarray
    exposure: np.ndarray
    row_of: np.ndarray
    prior: np.ndarray
    totals: np.ndarray
    shared: np.ndarray
    weight: float
    complete: bool


_VECTOR, _MATRIX, _INDICES = types.float64[::1], types.float64[:, ::1], types.intp[::1]
_TERM = types.NamedTuple(
    (_MATRIX, _VECTOR, _INDICES, _MATRIX, types.float64[:, :, ::1], _VECTOR, types.float64, types.boolean),
    Term,
)


@cache
def as_pointers(move: Any, predict: Any) -> tuple[Any, Any]:
    """Compile a term's two operations behind fixed signatures, so that one loop can run any family.

    ``move(term, row, cluster, sign)`` adds a row to a cluster's totals, or removes it.
    ``predict(term, row, cluster)`` is the rise in log p(x | z) from adding it, up to a constant
    that depends on neither the cluster nor the other rows' labels.
    """
    return (
        as_pointer(move, types.void(_TERM, types.intp, types.intp, types.float64)),
        as_pointer(predict, types.float64(_TERM, types.intp, types.intp)),
    )
