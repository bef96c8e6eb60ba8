"""PyMC transforms that put the sampled values on the standardised scale of the kernels.

They also let ADVI and NUTS use one step size, whatever the data's units.
"""

from typing import Any, override

import numpy as np
import pytensor
import pytensor.tensor as pt
from pymc.logprob.transforms import Transform


def held(array: Any) -> Any:
    """Hold an array outside the graph, where PyTensor neither hashes it nor compiles it in."""
    array = np.asarray(array)
    return pytensor.shared(array, shape=array.shape, borrow=True)


def constant(array: Any) -> Any:
    """Put a prior in the graph. PyMC would take a held one for data that may have changed."""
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


class ScaledLog(Transform):
    """variable = scale * exp(value)."""

    name = "scaledlog"
    ndim_supp = 0

    def __init__(self, scale: Any) -> None:
        self.log_scale = pt.constant(np.log(scale))

    @override
    def forward(self, value: Any, *inputs: Any) -> Any:
        return pt.log(value) - self.log_scale

    @override
    def backward(self, value: Any, *inputs: Any) -> Any:
        return pt.exp(value + self.log_scale)

    @override
    def log_jac_det(self, value: Any, *inputs: Any) -> Any:
        return value + self.log_scale


class LevelLogits(Transform):
    """Probabilities (features x levels) from the log odds of each level against its feature's first.

    Levels that a feature lacks have probability zero and no value.
    """

    name = "logits"
    ndim_supp = 1

    def __init__(self, allowed: np.ndarray, free: tuple[np.ndarray, np.ndarray]) -> None:
        self.allowed = pt.constant(allowed)
        self.features, self.levels = (pt.constant(index) for index in free)
        self.first = pt.constant(allowed.argmax(axis=1)[free[0]])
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


def finite_log(value: Any) -> Any:
    """Take a log that is very low, not -inf, at zero, because 0 * -inf is NaN in a matrix product."""
    return pt.switch(value > 0, pt.log(pt.switch(value > 0, value, 1.0)), -1e100)
