"""Real values with unknown mean and precision."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, Self, override

import numpy as np
import pandas as pd
import scipy

from omixture.data.blocks import Block
from omixture.data.designs.term import Term
from omixture.errors import InputError
from omixture.families.base import Declare, Prior, Values, column_moments
from omixture.families.factored import FactorFamily
from omixture.families.links import Link, Log, Standardised
from omixture.families.real import RealFamily
from omixture.numerics.components import count_factors
from omixture.numerics.jit import boxed, formula, kernel
from omixture.numerics.random import draw_log_gammas
from omixture.numerics.special import LOG_2PI, exp, log, log_gamma, log_rising, psi


@dataclass(frozen=True, eq=False, repr=False)
class Normal(FactorFamily, RealFamily):
    """Normal values under a Normal-Gamma prior, with optional latent factors.

    ::

        x | z = c  ~  Normal(mean_c, 1 / precision_c)
        precision  ~  Gamma(shape, rate)
        mean_c     ~  Normal(mean, 1 / (mean_weight * precision_c))

    Parameters
    ----------
    mean
        The prior mean. By default, the feature's mean.
    mean_weight
        How many observations the prior mean is worth. By default 1/4.
    shape, rate
        The precision's prior. By default 1, and `shape` times a quarter of the feature's variance.
    factors
        How many latent factors describe the correlation within a cluster. By default they are
        counted from the data. With 0, features are independent given the label. With more, the
        clusters share the factors' loadings and each feature's precision. For that reason a block
        with many zeros, such as log counts, gets at least one.
    transform
        ``"none"``, ``"log"`` or ``"logit"``. By default, whichever makes the values most nearly Normal.
        The priors are on that scale.
    floors
        Whether values that are piled at a feature's floor or ceiling are censored.
    tails
        Whether to allow for wild values, noisy samples and outlying factor scores.
    degrees
        The degrees of freedom of those heavy tails. By default they are chosen from 8, 12, 20 and 50.

    Notes
    -----
    `transform`, `floors` and `tails` are chosen from the data only if no prior is given and `factors` is
    not 0. Otherwise they are off unless named. A block that has any of them gets the factor model.
    """

    mean: Prior = None
    mean_weight: Prior = None
    shape: Prior = None
    rate: Prior = None
    factors: int | Literal["auto"] = "auto"
    transform: str = field(default="auto", kw_only=True)
    floors: bool | Literal["auto"] = field(default="auto", kw_only=True)
    tails: bool | Literal["auto"] = field(default="auto", kw_only=True)
    #: The fitted working scale, as in `scales.py`, and each feature's standard deviation on it.
    limits: Any = field(default=None, repr=False, kw_only=True)
    bends: Any = field(default=None, repr=False, kw_only=True)
    knees: Any = field(default=None, repr=False, kw_only=True)
    widths: Any = field(default=None, repr=False, kw_only=True)

    priors = ("mean", "mean_weight", "shape", "rate")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.bends is None and self.transform not in ("auto", "none", "log", "logit"):
            raise InputError(f"`transform` must be 'auto', 'none', 'log' or 'logit'; got {self.transform!r}.")
        for name in ("floors", "tails"):
            if getattr(self, name) not in ("auto", True, False):
                raise InputError(f"`{name}` must be 'auto', True or False; got {getattr(self, name)!r}.")

    @cached_property
    def parameters(self) -> dict[str, Link]:  # type: ignore[override]
        """The mean and precision, of the standardised data."""
        variance = np.asarray(self.scale, float) ** 2
        return {"mean": Standardised(self.centre, self.scale), "precision": Log(scale=1 / variance)}

    @override
    def resolve(self, block: Block, ids: pd.Index, labels: np.ndarray) -> Self:
        values = self.embed(block, ids)
        _, mean, variance = column_moments(values)
        shape = self.prior_or("shape", 1.0, block)
        factors = _choose_factors(values, labels) if self.needs_partition else int(self.factors)
        scaled = replace(self, factors=factors, centre=self.centre_for(block, mean), scale=np.sqrt(variance))
        return scaled.with_defaults(block, mean=mean, mean_weight=0.25, shape=1.0, rate=shape * variance / 4)

    @cached_property
    @override
    def prior(self) -> np.ndarray:
        mean, rate = (self.mean - self.centre) / self.scale, self.rate / self.scale**2
        return np.array([mean, self.mean_weight, self.shape, rate])

    @override
    def conditional(self, totals: np.ndarray) -> Values:
        mean, weight, shape, rate = _posterior(totals, self.prior, slice(None), slice(None))
        mean, rate = self.centre + self.scale * mean, rate * self.scale**2
        return {"mean": mean, "mean_weight": weight, "shape": shape, "rate": rate}

    @override
    def draw(self, rng: np.random.Generator, totals: np.ndarray) -> tuple[np.ndarray, ...]:
        return _draw(boxed(rng), totals, self.prior)

    @override
    def natural(self, *values: np.ndarray) -> np.ndarray:
        return _natural(*values)

    @override
    def expected_natural(self, totals: np.ndarray) -> np.ndarray:
        return _expected_natural(totals, self.prior)

    @override
    def log_marginal(self, totals: np.ndarray) -> np.ndarray:
        return _log_normaliser(totals, self.prior) - self._prior_normaliser

    @cached_property
    def _prior_normaliser(self) -> np.ndarray:
        return _log_normaliser(np.zeros((1, 3, self.prior.shape[1])), self.prior)

    @staticmethod
    @override
    def log_predictive(term: Term, row: int, cluster: int) -> float:
        x, totals, prior, power = term.values[row], term.totals, term.prior, term.weight
        total = 0.0
        for j in range(len(x)):
            mean, weight, shape, rate = _posterior(totals, prior, cluster, j)
            new_rate = rate + weight * power / (weight + power) * (x[j] - mean) ** 2 / 2
            rise = shape * log(rate) - (shape + power / 2) * log(new_rate)
            total += 0.0 if np.isnan(x[j]) else rise
        # The rest depends on the count alone, which is usually the same for every feature.
        differing = not term.complete
        for j in range(len(x)):
            differing |= (prior[1, j] != prior[1, 0]) | (prior[2, j] != prior[2, 0])
        for j in range(len(x) if differing else 1):
            _, weight, shape, _ = _posterior(totals, prior, cluster, j)
            rise = log_rising(shape, power / 2) + (log(weight / (weight + power)) - power * LOG_2PI) / 2
            total += 0.0 if np.isnan(x[j]) else rise * (1 if differing else len(x))
        return total

    @override
    def distribution(self, variables: Values, exposure: np.ndarray) -> Any:
        return scipy.stats.norm(variables["mean"], variables["precision"] ** -0.5)

    @override
    def declare(self, declare: Declare, prior: dict[str, Any]) -> None:
        import pymc as pm

        precision = declare("precision", pm.Gamma, prior["shape"], prior["rate"])
        declare("mean", pm.Normal, prior["mean"], (prior["mean_weight"] * precision) ** -0.5)

    @override
    def symbolic_log_likelihood(self, variables: dict[str, Any], x: Any, observed: Any, exposure: Any) -> Any:
        return self._symbolic_normal(variables["mean"], variables["precision"], x, observed)


def _choose_factors(values: np.ndarray, labels: np.ndarray) -> int:
    """Count the factors, but take at least one if many cells are tied at their feature's lowest value.

    With a precision of its own, a cluster could gain without bound by holding only zeros of a
    feature. In the factor model the clusters share the precisions.
    """
    ties = np.sum(values == np.fmin.reduce(values, axis=0, initial=np.inf)) - values.shape[1]
    return max(count_factors(values, labels), int(ties > 0.1 * np.sum(~np.isnan(values))))


@formula
def _posterior(totals: np.ndarray, prior: np.ndarray, c: Any, j: Any) -> tuple:
    """Return the Normal-Gamma conditional of cluster c and feature j, given n, sum x and sum x^2.

    ::

        weight = weight_0 + n            mean = (weight_0 mean_0 + sum x) / weight
        shape  = shape_0 + n / 2         rate = rate_0 + (sum x^2 + weight_0 mean_0^2 - weight mean^2) / 2
    """
    n, sum_x, sum_squares = totals[c, 0, j], totals[c, 1, j], totals[c, 2, j]
    mean_0, weight_0, shape_0, rate_0 = prior[0, j], prior[1, j], prior[2, j], prior[3, j]
    weight = weight_0 + n
    mean = (weight_0 * mean_0 + sum_x) / weight
    # Rounding must not take a sum of squares below zero.
    scatter = np.abs(sum_squares + weight_0 * mean_0**2 - weight * mean**2)
    return mean, weight, shape_0 + n / 2, rate_0 + scatter / 2


@kernel
def _draw(box: Any, totals: np.ndarray, prior: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    rng, (k, _, p) = box[0], totals.shape
    means, shapes = np.empty((k, p)), np.empty((k, p))
    for c in range(k):
        for j in range(p):
            shapes[c, j] = _posterior(totals, prior, c, j)[2]
    log_precisions = draw_log_gammas(box, shapes)
    for c in range(k):
        for j in range(p):
            means[c, j] = rng.standard_normal()
        for j in range(p):  # Apart from the generator's calls, this loop vectorises.
            mean, weight, _, rate = _posterior(totals, prior, c, j)
            # The floor keeps the mean's square finite under a prior as vague as Gamma(0.001, 0.001).
            log_precisions[c, j] = max(log_precisions[c, j] - log(rate), -600.0)
            means[c, j] = mean + means[c, j] / np.sqrt(weight * exp(log_precisions[c, j]))
    return means, log_precisions


@kernel
def _natural(mean: np.ndarray, log_precision: np.ndarray) -> np.ndarray:
    k, p = mean.shape
    natural = np.empty((k, 3, p))
    for c in range(k):
        for j in range(p):
            precision = exp(log_precision[c, j])
            natural[c, 0, j] = (log_precision[c, j] - LOG_2PI - precision * mean[c, j] ** 2) / 2
            natural[c, 1, j] = precision * mean[c, j]
            natural[c, 2, j] = -precision / 2
    return natural


@kernel
def _expected_natural(totals: np.ndarray, prior: np.ndarray) -> np.ndarray:
    natural = np.empty(totals.shape)
    for c in range(len(totals)):
        for j in range(totals.shape[2]):
            mean, weight, shape, rate = _posterior(totals, prior, c, j)
            precision, log_precision = shape / rate, psi(shape) - log(rate)
            natural[c, 0, j] = (log_precision - LOG_2PI - precision * mean**2 - 1 / weight) / 2
            natural[c, 1, j] = precision * mean
            natural[c, 2, j] = -precision / 2
    return natural


@kernel
def _log_normaliser(totals: np.ndarray, prior: np.ndarray) -> np.ndarray:
    """Return log( Gamma(shape) / (rate^shape sqrt(weight) (2 pi)^(n / 2)) )."""
    result = np.empty((len(totals), totals.shape[2]))
    for c in range(len(totals)):
        for j in range(totals.shape[2]):
            _, weight, shape, rate = _posterior(totals, prior, c, j)
            n = totals[c, 0, j]
            result[c, j] = log_gamma(shape) - shape * log(rate) - (log(weight) + n * LOG_2PI) / 2
    return result
