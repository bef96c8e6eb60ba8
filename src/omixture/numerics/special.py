"""Scalar special functions without branches or library calls, so that loops over them vectorise.

``./run benchmark numerics`` times each against the library routine that it replaces.
"""

import math
from typing import Any

import numpy as np

from omixture.numerics.jit import inline, kernel

LOG_2 = math.log(2)
LOG_2PI = math.log(2 * math.pi)
_SQRT_HALF_BITS = int(np.float64(math.sqrt(0.5)).view(np.int64))
_ATANH_SERIES = tuple(2 / (2 * i + 1) for i in reversed(range(10)))
_TWICE_EXP_SERIES = tuple(2 / math.factorial(i) for i in reversed(range(13)))
_STIRLING_SERIES = (1 / 156, -691 / 360360, 1 / 1188, -1 / 1680, 1 / 1260, -1 / 360, 1 / 12)
_DIGAMMA_SERIES = (1 / 12, -691 / 32760, 1 / 132, -1 / 240, 1 / 252, -1 / 120, 1 / 12)


@inline
def polynomial(coefficients: tuple[float, ...], x: float) -> float:
    """Evaluate a polynomial, given its coefficients from the highest power."""
    total = 0.0
    for coefficient in coefficients:
        total = total * x + coefficient
    return total


@inline
def log(x: float) -> float:
    """Return log x, as e log 2 + 2 atanh((m - 1) / (m + 1)) with x = m 2^e."""
    lift = 54 if x < 1e-300 else 0  # A subnormal number has no exponent to read.
    bits = np.float64(x * 2.0**54 if lift else x).view(np.int64)
    exponent = (bits - _SQRT_HALF_BITS) >> 52
    mantissa: Any = np.int64(bits - (exponent << 52)).view(np.float64)
    ratio = (mantissa - 1) / (mantissa + 1)
    result = (exponent - lift) * LOG_2 + ratio * polynomial(_ATANH_SERIES, ratio * ratio)
    edge = -np.inf if x == 0 else np.nan if x < 0 else x
    return result if (x > 0) & (x < np.inf) else edge


@inline
def exp(x: float) -> float:
    """Return exp x. Results under 1e-304 are zero, since arithmetic on smaller numbers is very slow."""
    clipped = min(max(x, -700.0), 710.0)
    exponent = np.rint(clipped / LOG_2)
    half: Any = np.int64((np.int64(exponent) + 1022) << 52).view(np.float64)  # 2^1024 itself would overflow.
    result = half * polynomial(_TWICE_EXP_SERIES, clipped - exponent * LOG_2)
    return result if x > -700 else 0.0 if x <= -700 else x


@inline
def softplus(x: float) -> float:
    """Return log(1 + exp x), to an absolute error of 1e-16."""
    return max(x, 0.0) + log(1 + exp(-abs(x)))


@inline
def log_gamma(x: float) -> float:
    """Return log Gamma(x), by Stirling's series at x + 8. It is NaN for negative x."""
    y = x + 8
    # Beyond this the shift would overflow, and is far below the result's last digit.
    s = min(x, 1e30)
    shift = s * (s + 1) * (s + 2) * (s + 3) * (s + 4) * (s + 5) * (s + 6) * (s + 7)
    series = polynomial(_STIRLING_SERIES, 1 / (y * y)) / y
    result = (y - 0.5) * log(y) - y + LOG_2PI / 2 + series - log(shift)
    return np.nan if x < 0 else x if x == np.inf else result


@inline
def log_rising(x: float, steps: float) -> float:
    """Return log Gamma(x + steps) - log Gamma(x)."""
    return log_gamma(x + steps) - log_gamma(x)


@kernel
def gammaln(x: np.ndarray) -> np.ndarray:
    """Apply `log_gamma` to an array."""
    flat = x.flatten()
    for i in range(len(flat)):
        flat[i] = log_gamma(flat[i])
    return flat.reshape(x.shape)


@inline
def psi(x: float) -> float:
    """Return the derivative of log Gamma, by its series at x + 8. It is NaN for negative x."""
    # Pairing 1 / (x + i) with 1 / (x + 7 - i) halves the divisions.
    base, y = x * (x + 7), x + 8
    shift = (2 * min(x, 1e300) + 7) * (1 / base + 1 / (base + 6) + 1 / (base + 10) + 1 / (base + 12))
    result = log(y) - 0.5 / y - polynomial(_DIGAMMA_SERIES, 1 / (y * y)) / (y * y) - shift
    return np.nan if x < 0 else result


@kernel
def digamma(x: np.ndarray) -> np.ndarray:
    """Apply `psi` to an array."""
    flat = x.flatten()
    for i in range(len(flat)):
        flat[i] = psi(flat[i])
    return flat.reshape(x.shape)


def betaln(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Return log B(a, b)."""
    return gammaln(a) + gammaln(b) - gammaln(a + b)
