"""A block as the collapsed sampler sees it."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numba import types

from omixture.numerics.jit import as_pointer


class Term(NamedTuple):
    """One factor of p(x | z), with the profiles integrated out."""

    #: Rows x features, with NaN in missing cells.
    values: np.ndarray
    #: Each row's exposure.
    exposure: np.ndarray
    #: Each sample's row, or -1 if it has none.
    row_of: np.ndarray
    #: Hyperparameters x features.
    prior: np.ndarray
    #: Clusters x statistics x features, times `weight`. Moves keep them up to date.
    totals: np.ndarray
    #: Any running quantities that the clusters share.
    shared: np.ndarray
    #: The power to which the likelihood is raised.
    weight: float
    #: Whether every cell is observed.
    complete: bool


_VECTOR, _MATRIX, _INDICES = types.float64[::1], types.float64[:, ::1], types.intp[::1]
_FIELDS = (_MATRIX, _VECTOR, _INDICES, _MATRIX, types.float64[:, :, ::1], _VECTOR, types.float64, types.bool_)
_ARGUMENTS = (types.NamedTuple(_FIELDS, Term), types.intp, types.intp)


@cache
def as_pointers(move: Any, predict: Any) -> tuple[Any, Any]:
    """Compile a term's two operations behind fixed signatures, so that one loop can run any family.

    ``move(term, row, cluster, sign)`` adds a row to a cluster's totals, or removes it.
    ``predict(term, row, cluster)`` is the rise in log p(x | z) from adding it, up to a constant
    that depends on neither the cluster nor the other rows' labels.
    """
    moving, predicting = types.void(*_ARGUMENTS, types.float64), types.float64(*_ARGUMENTS)
    return as_pointer(move, moving), as_pointer(predict, predicting)
