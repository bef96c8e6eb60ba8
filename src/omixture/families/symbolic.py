"""What families need from PyTensor and PyMC. It is imported only when a model is declared."""

from typing import Any, override

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor.random.op import RandomVariable
from scipy.special import softmax


def finite_log(value: Any) -> Any:
    """Take a log that is very low, not -inf, at zero, because 0 * -inf is NaN in a matrix product."""
    return pt.switch(value > 0, pt.log(pt.switch(value > 0, value, 1.0)), -1e100)


class _LevelDirichletRV(RandomVariable):
    name, signature, dtype = "level_dirichlet", "(p,l)->(p,l)", "float64"
    _print_name = ("Dirichlet", "\\operatorname{Dirichlet}")

    @override
    def rng_fn(self, rng: np.random.Generator, counts: np.ndarray, size: Any) -> np.ndarray:
        counts = counts if size is None else np.broadcast_to(counts, (*size, *counts.shape[-2:]))
        with np.errstate(divide="ignore"):  # As in `draw_log_gamma`.
            log_gammas = np.log(rng.gamma(counts + 1)) - rng.exponential(size=counts.shape) / counts
        return softmax(log_gammas, axis=-1)


class LevelDirichlet(pm.Continuous):
    """A Dirichlet for each feature, over the levels whose pseudo-counts are above zero."""

    rv_op = _LevelDirichletRV()

    @classmethod
    def dist(cls, counts: Any, **keywords: Any) -> Any:
        """Take the pseudo-counts, as features x levels."""
        return super().dist([counts], **keywords)

    def support_point(variable: Any, size: Any, counts: Any) -> Any:
        """Return the mean."""
        return variable.zeros_like() + counts / counts.sum(axis=-1, keepdims=True)

    def logp(value: Any, counts: Any) -> Any:
        """Return the log density of all the features together."""
        own, log_value = pt.switch(counts > 0, counts, 1.0), pt.switch(counts > 0, pt.log(value), 0.0)
        by_level = (own - 1) * log_value - pt.gammaln(own)
        by_feature = pt.gammaln(counts.sum(axis=-1)) + by_level.sum(axis=-1)
        return by_feature.sum(axis=-1)
