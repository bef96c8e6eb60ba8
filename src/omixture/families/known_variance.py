"""Real values whose variance within a cluster is known."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self, override

import numpy as np
import pandas as pd

from omixture.data.blocks import Block
from omixture.designs.term import Term
from omixture.families.base import Declare, Prior, Values, column_moments
from omixture.families.real import RealFamily
from omixture.numerics.jit import boxed, formula, kernel, put
from omixture.numerics.special import LOG_2PI, log


@dataclass(frozen=True, eq=False, repr=False)
class KnownVarianceNormal(RealFamily):
    """Normal values with a known variance.

    ::

        x | z = c  ~  Normal(mean_c, variance)
        mean_c     ~  Normal(mean, mean_variance)

    Parameters
    ----------
    variance
        The variance within a cluster. By default, the feature's variance.
    mean, mean_variance
        The prior of the cluster means. By default, the feature's mean and variance.
    """

    variance: Prior = None
    mean: Prior = None
    mean_variance: Prior = None

    parameters = ("mean",)
    priors = ("variance", "mean", "mean_variance")

    @override
    def resolve(self, block: Block, ids: pd.Index, labels: np.ndarray) -> Self:
        _, mean, spread = column_moments(block.values)
        variance = self.prior_or("variance", spread, block)
        return replace(
            self,
            variance=variance,
            mean=self.prior_or("mean", mean, block),
            mean_variance=self.prior_or("mean_variance", spread, block),
            centre=self.centre_for(block, mean),
            scale=np.sqrt(variance),
        )

    @cached_property
    def prior(self) -> np.ndarray:
        """The mean and precision of the prior, on the scale where the variance is one."""
        return np.array([(self.mean - self.centre) / self.scale, self.variance / self.mean_variance])

    @override
    def conditional(self, totals: np.ndarray) -> Values:
        mean, precision = _posterior(totals, self.prior, slice(None), slice(None))
        return {"mean": self.centre + self.scale * mean, "variance": self.variance / precision}

    @override
    def draw(self, rng: np.random.Generator, totals: np.ndarray) -> tuple[np.ndarray, ...]:
        return (_draw(boxed(rng), totals, self.prior),)

    @override
    def natural(self, *values: np.ndarray) -> np.ndarray:
        return _natural(*values)

    @staticmethod
    def compiled_update(box: Any, totals: np.ndarray, prior: np.ndarray, out: np.ndarray) -> np.ndarray:
        """Draw the values, and return their natural coefficients."""
        drawn = _draw(box, totals, prior)
        put(out, drawn.ravel())
        return _natural(drawn)

    @override
    def expected_natural(self, totals: np.ndarray) -> np.ndarray:
        mean, precision = _posterior(totals, self.prior, slice(None), slice(None))
        natural = self.natural(mean)
        natural[:, 0] -= 0.5 / precision
        return natural

    @override
    def log_marginal(self, totals: np.ndarray) -> np.ndarray:
        mean_0, precision_0 = self.prior
        mean, precision = _posterior(totals, self.prior, slice(None), slice(None))
        scatter = totals[:, 2] + precision_0 * mean_0**2 - precision * mean**2
        return (np.log(precision_0 / precision) - scatter - totals[:, 0] * LOG_2PI) / 2

    @staticmethod
    @override
    def log_predictive(term: Term, row: int, cluster: int) -> float:
        x, power = term.values[row], term.weight
        total = 0.0
        for j in range(len(x)):
            mean, precision = _posterior(term.totals, term.prior, cluster, j)
            shrinkage = precision / (precision + power)
            rise = (log(shrinkage) - power * (LOG_2PI + shrinkage * (x[j] - mean) ** 2)) / 2
            total += 0.0 if np.isnan(x[j]) else rise
        return total

    @override
    def variables(self, values: Values) -> Values:
        return {"mean": self.centre + self.scale * values["mean"]}

    @override
    def simulate(self, rng: np.random.Generator, variables: Values, exposure: np.ndarray) -> np.ndarray:
        return rng.normal(variables["mean"], self.scale)

    @override
    def declare(self, declare: Declare) -> None:
        import pymc as pm

        from omixture.families.transforms import Standardised, constant

        transform = Standardised(self.centre, self.scale)
        declare(
            "mean",
            pm.Normal,
            constant(self.mean),
            constant(np.sqrt(self.mean_variance)),
            default_transform=transform,
        )

    @override
    def symbolic_log_likelihood(self, variables: dict[str, Any], x: Any, observed: Any, exposure: Any) -> Any:
        from omixture.families.transforms import constant

        mean = variables["mean"]
        return self._symbolic_normal(mean, mean.ones_like() / constant(self.variance), x, observed)


@formula
def _posterior(totals: np.ndarray, prior: np.ndarray, c: Any, j: Any) -> tuple:
    """Return the mean's conditional at unit variance.

    ::

        precision = precision_0 + n        mean = (precision_0 mean_0 + sum x) / precision
    """
    precision = prior[1, j] + totals[c, 0, j]
    return (prior[1, j] * prior[0, j] + totals[c, 1, j]) / precision, precision


@kernel
def _draw(box: Any, totals: np.ndarray, prior: np.ndarray) -> np.ndarray:
    means = box[0].standard_normal((len(totals), totals.shape[2]))
    for c, j in np.ndindex(means.shape):
        mean, precision = _posterior(totals, prior, c, j)
        means[c, j] = mean + means[c, j] / np.sqrt(precision)
    return means


@kernel
def _natural(mean: np.ndarray) -> np.ndarray:
    natural = np.full((len(mean), 3, mean.shape[1]), -0.5)
    for c, j in np.ndindex(mean.shape):
        natural[c, 0, j], natural[c, 1, j] = -(LOG_2PI + mean[c, j] ** 2) / 2, mean[c, j]
    return natural
