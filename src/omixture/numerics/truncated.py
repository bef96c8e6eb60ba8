"""The standard normal distribution, restricted to an interval. Either end may be infinite."""

import math

import numpy as np
from numpy.polynomial.chebyshev import Chebyshev, cheb2poly
from scipy.special import erfcx

from omixture.numerics.jit import inline, kernel
from omixture.numerics.special import LOG_2PI, exp, log, polynomial

#: P(Z > x) exp(x^2 / 2) (x + 5) is smooth in t = (x - 5) / (x + 5), and a polynomial has it to 14 digits.
_TAIL = Chebyshev.interpolate(lambda t: erfcx(5 * (1 + t) / (1 - t) / math.sqrt(2)) * 5 / (1 - t), 21)
_EVEN, _ODD = (tuple(map(float, cheb2poly(_TAIL.coef)[first::2][::-1])) for first in (0, 1))
_FAR, _PEAK = 1e100, math.exp(-LOG_2PI / 2)


@inline
def _scaled_tail(x: float) -> float:
    """Return P(Z > x) exp(x^2 / 2), for x from zero."""
    inverse = 1 / (x + 5)
    t = (x - 5) * inverse
    return (polynomial(_EVEN, t * t) + t * polynomial(_ODD, t * t)) * inverse


@inline
def moments(low: float, high: float) -> tuple[float, float, float]:
    """Return the log mass, the mean and the variance. It has no branches, so that loops over it vectorise.

    The interval is mirrored into the upper tail, so that neither probability rounds to one.
    """
    near, far = max(max(low, -high), -_FAR), min(max(high, -low), _FAR)
    height, ratio = exp(-near * near / 2), exp((near - far) * (near + far) / 2)
    beyond_near, beyond_far = _scaled_tail(abs(near)), ratio * _scaled_tail(far)
    # Within a tail, the mass is in units of the height at its near end.
    mass = beyond_near - beyond_far if near > 0 else 1 - height * (beyond_near + beyond_far)
    density = _PEAK * (1.0 if near > 0 else height) / mass
    mean, square = density * (1 - ratio), 1 + density * (near - far * ratio)
    log_mass = log(mass) - max(near, 0.0) ** 2 / 2
    return log_mass, mean if low > -high else -mean, min(max(square - mean * mean, 0.0), 1.0)


@kernel
def log_masses(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Return log P(low < Z < high) for two matrices."""
    found = np.empty(low.shape)
    for i in range(len(low)):
        for j in range(low.shape[1]):
            found[i, j] = moments(low[i, j], high[i, j])[0]
    return found


@inline
def draw(rng: np.random.Generator, low: float, high: float) -> float:
    """Draw by rejection from a uniform, normal or exponential proposal, whichever suits (Robert, 1995)."""
    sign, near, far = (1.0 if low > -high else -1.0), max(low, -high), max(high, -low)
    peak = max(near, 0.0)
    while True:
        if (far - near) * max(near, 1.0) < 1.5:
            x = near + (far - near) * rng.random()
            accepted = 2 * rng.standard_exponential() > x * x - peak * peak
        elif near < 0:
            x = rng.standard_normal()
            accepted = near < x < far
        else:
            rate = (near + math.sqrt(near * near + 4)) / 2
            x = near + rng.standard_exponential() / rate
            accepted = x < far and 2 * rng.standard_exponential() > (x - rate) ** 2
        if accepted or not near < far:  # An undefined interval must not loop for ever.
            return sign * x
