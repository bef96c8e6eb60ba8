"""Real values whose variance within a cluster is known."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self, override

import numpy as np
import pandas as pd
import scipy

from omixture.data.blocks import Block
from omixture.data.designs.term import Term
from omixture.families.base import Declare, Prior, Values, column_moments
from omixture.families.links import Link, Standardised
from omixture.families.real import RealFamily
from omixture.numerics.jit import formula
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

    priors = ("variance", "mean", "mean_variance")
    known = ("variance",)

    @cached_property
    def parameters(self) -> dict[str, Link]:  # type: ignore[override]
        """The mean, standardised."""
        return {"mean": Standardised(self.centre, self.scale)}

    @override
    def resolve(self, block: Block, ids: pd.Index, labels: np.ndarray) -> Self:
        _, mean, spread = column_moments(block.values)
        variance = self.prior_or("variance", spread, block)
        scaled = replace(self, centre=self.centre_for(block, mean), scale=np.sqrt(variance))
        return scaled.with_defaults(block, variance=variance, mean=mean, mean_variance=spread)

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
        mean, precision = _posterior(totals, self.prior, slice(None), slice(None))
        return (mean + rng.standard_normal(mean.shape) / np.sqrt(precision),)

    @override
    def natural(self, *values: np.ndarray) -> np.ndarray:
        (mean,) = values
        return np.stack([-(LOG_2PI + mean**2) / 2, mean, np.full_like(mean, -0.5)], axis=1)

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
    def distribution(self, variables: Values, exposure: np.ndarray) -> Any:
        return scipy.stats.norm(variables["mean"], self.scale)

    @override
    def declare(self, declare: Declare, prior: dict[str, Any]) -> None:
        import pymc as pm

        declare("mean", pm.Normal, prior["mean"], prior["mean_variance"] ** 0.5)

    @override
    def symbolic_log_likelihood(self, variables: dict[str, Any], x: Any, observed: Any, exposure: Any) -> Any:
        mean = variables["mean"]
        return self._symbolic_normal(mean, mean.ones_like() / self.variance, x, observed)


@formula
def _posterior(totals: np.ndarray, prior: np.ndarray, c: Any, j: Any) -> tuple:
    """Return the mean's conditional at unit variance.

    ::

        precision = precision_0 + n        mean = (precision_0 mean_0 + sum x) / precision
    """
    precision = prior[1, j] + totals[c, 0, j]
    return (prior[1, j] * prior[0, j] + totals[c, 1, j]) / precision, precision
