"""Exact draws from a density that is nearly Normal."""

from collections.abc import Callable

import numpy as np

#: The reference distribution has heavy tails, so that a chain does not stick in the target's.
DEGREES = 8.0


def elliptical_slice(
    rng: np.random.Generator, x: np.ndarray, log_density: Callable[[np.ndarray], float]
) -> np.ndarray:
    """Move x, leaving a density invariant. The move is long if that is close to the standard Normal.

    The density is written as a Student-t times a remainder. Given its scale, the t is a Normal, and so a slice of
    the remainder can be sought on an ellipse through x (Nishihara, Murray and Adams, 2014).
    """

    def remainder(x: np.ndarray) -> float:
        return log_density(x) + (DEGREES + len(x)) / 2 * np.log1p(x @ x / DEGREES)

    other = rng.standard_normal(len(x)) * np.sqrt((DEGREES + x @ x) / rng.chisquare(DEGREES + len(x)))
    level, angle = remainder(x) - rng.standard_exponential(), rng.uniform(0, 2 * np.pi)
    low, high = angle - 2 * np.pi, angle
    while remainder(moved := x * np.cos(angle) + other * np.sin(angle)) < level:
        low, high = (angle, high) if angle < 0 else (low, angle)
        angle = rng.uniform(low, high)
    return moved
