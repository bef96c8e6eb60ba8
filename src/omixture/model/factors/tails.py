"""Heavy tails, as a precision scale for each sample: Normal given s ~ Gamma(degrees / 2, degrees / 2)."""

import math
from typing import Any, NamedTuple

import numpy as np

from omixture.numerics.jit import boxed, inline, kernel
from omixture.numerics.random import draw_log_gammas
from omixture.numerics.special import log, log_gamma


class Scales(NamedTuple):
    """Each row's scale, drawn or expected, and (the mean of) count log(s) / 2 + log p(s) - log q(s).

    With that term added to a likelihood given the scale, coordinate ascent has its bound on the
    likelihood without it, and a sampler has an estimate of the same.
    """

    values: np.ndarray
    log_terms: Any = 0.0


def update(degrees: float, count: Any, squares: np.ndarray, rng: np.random.Generator | None = None) -> Scales:
    """Draw, or with no generator expect, s | so many residuals ~ Gamma((degrees + count) / 2, (degrees + squares) / 2).

    With infinite degrees of freedom the scale is one.
    """
    if degrees == math.inf:
        return Scales(np.ones(len(squares)))
    count = count + np.zeros(len(squares))
    gammas = (degrees + count) / 2
    return Scales(
        *_scales(
            float(degrees),
            count,
            squares,
            gammas if rng is None else np.exp(draw_log_gammas(boxed(rng), gammas)),
        )
    )


@kernel
def _scales(degrees: float, count: np.ndarray, squares: np.ndarray, gammas: np.ndarray) -> tuple:
    values, terms = np.empty(len(squares)), np.empty(len(squares))
    for i in range(len(squares)):
        values[i] = 2 * gammas[i] / (degrees + squares[i])
        terms[i] = log_normaliser(degrees, count[i]) + log_terms(degrees, count[i], squares[i], values[i])
    return values, terms


@inline
def mean(degrees: float, count: float, squares: float) -> float:
    """Return the expected scale."""
    return 1.0 if degrees == math.inf else (degrees + count) / (degrees + squares)


@inline
def log_normaliser(degrees: float, count: float) -> float:
    """Return the part of `Scales.log_terms` that does not depend on the residuals."""
    half = degrees / 2
    return 0.0 if half == math.inf else half * log(half) - log_gamma(half) + log_gamma(half + count / 2)


@inline
def log_terms(degrees: float, count: float, squares: float, scale: float) -> float:
    """Return the rest."""
    rest = (scale * squares - (degrees + count) * log((degrees + squares) / 2)) / 2
    return 0.0 if degrees == math.inf else rest


def common_factor(
    rng: np.random.Generator, degrees: float, scales: np.ndarray, shape: float, rate: float
) -> float:
    """Draw a factor by which to multiply every scale, and divide the precisions that the scales multiply.

    The likelihood cannot see it, and each side pins the other. In the factor, the precisions' priors are together a
    Gamma with this shape and rate. Its log is nearly Normal, which makes the proposal of a Metropolis-Hastings step.
    """
    power, own = len(scales) * degrees / 2 - shape, scales.sum() * degrees / 2
    curvature = math.sqrt(power**2 + 4 * own * rate)
    mode = math.log((curvature + power) / (2 * own) if power > 0 else 2 * rate / (curvature - power))
    proposed = mode + rng.standard_normal() / math.sqrt(curvature)

    def log_weight(x: float) -> float:
        return power * x - own * math.exp(x) - rate * math.exp(-x) + curvature * (x - mode) ** 2 / 2

    return math.exp(proposed) if -rng.standard_exponential() < log_weight(proposed) - log_weight(0) else 1.0


def from_prior(rng: np.random.Generator, degrees: float, labels: np.ndarray) -> np.ndarray:
    """Draw the scales of new samples, as a column."""
    shape = (len(labels), 1)
    return np.ones(shape) if degrees == math.inf else rng.gamma(degrees / 2, 2 / degrees, shape)


def log_kernel(degrees: float, count: int, squares: Any, xp: Any = np) -> Any:
    """Return log E[s^(count / 2) exp(-s squares / 2)] under the prior, which makes a Normal a Student-t."""
    if degrees == math.inf:
        return -squares / 2
    constant = (
        math.lgamma((degrees + count) / 2) - math.lgamma(degrees / 2) - count / 2 * math.log(degrees / 2)
    )
    return constant - (degrees + count) / 2 * xp.log1p(squares / degrees)
