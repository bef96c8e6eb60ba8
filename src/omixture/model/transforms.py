"""The PyMC transform for each link, which puts a point's entries on the scale that `points.py` reads.

Standardising also lets ADVI and NUTS use one step size, whatever the data's units.
"""

from typing import Any, override

import numpy as np
import pytensor.tensor as pt
from pymc.distributions import transforms
from pymc.logprob.transforms import Transform
from pymc.util import UNSET

from omixture.families import links
from omixture.model.points import free_levels


def transform_for(link: links.Link) -> Any:
    """Return a variable's ``default_transform``."""
    match link:
        case links.LogSimplex():
            return transforms.simplex
        case links.LogLevels():
            return LevelLogits(link.allowed)
        case links.Log():
            scaled = transforms.Chain([transforms.log, Standardised(np.log(link.scale), 1.0)])
            return transforms.log if np.all(link.scale == 1) else scaled
        case links.Standardised():
            return Standardised(link.centre, link.scale)
        case links.LogOdds():
            return transforms.logodds
        case links.PositiveDefinite():
            return UNSET  # A Wishart's own: the Cholesky factor, with a log diagonal.
    return None


def constant(array: Any) -> Any:
    """Put a prior in the graph. PyMC would take a shared one for data that may have changed."""
    return pt.constant(np.asarray(array, dtype=float))


class Standardised(Transform):
    """variable = centre + scale * value."""

    name = "standardised"
    ndim_supp = 0

    def __init__(self, centre: Any, scale: Any) -> None:
        self.centre, self.scale = constant(centre), constant(scale)

    @override
    def forward(self, value: Any, *inputs: Any) -> Any:
        return (value - self.centre) / self.scale

    @override
    def backward(self, value: Any, *inputs: Any) -> Any:
        return self.centre + self.scale * value

    @override
    def log_jac_det(self, value: Any, *inputs: Any) -> Any:
        return pt.zeros_like(value) + pt.log(self.scale)


class LevelLogits(Transform):
    """Probabilities (features x levels) from the log odds of each level against its feature's first.

    Levels that a feature lacks have probability zero and no value.
    """

    name = "logits"
    ndim_supp = 1

    def __init__(self, allowed: np.ndarray) -> None:
        self.allowed = pt.constant(allowed)
        self.features, self.levels, self.first = map(pt.constant, free_levels(allowed))
        self.pinned = pt.constant(np.where(allowed, 0.0, -np.inf))

    @override
    def forward(self, value: Any, *inputs: Any) -> Any:
        return pt.log(value[..., self.features, self.levels]) - pt.log(value[..., self.features, self.first])

    def _logits(self, value: Any) -> Any:
        logits = pt.zeros_like(value.sum(axis=-1))[..., None, None] + self.pinned
        return logits[..., self.features, self.levels].set(value)

    @override
    def backward(self, value: Any, *inputs: Any) -> Any:
        return pt.special.softmax(self._logits(value), axis=-1)

    @override
    def log_jac_det(self, value: Any, *inputs: Any) -> Any:
        log_totals = pt.logsumexp(self._logits(value), axis=-1)
        return value.sum(axis=-1) - (log_totals * self.allowed.sum(axis=-1)).sum(axis=-1)
