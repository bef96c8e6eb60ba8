"""Draws in log space, and the softmax."""

import math
from typing import Any

import numpy as np

from omixture.numerics.jit import inline, kernel
from omixture.numerics.special import exp, log, polynomial

_SINE, _COSINE = (
    tuple((-1) ** i / math.factorial(2 * i + odd) for i in reversed(range(11))) for odd in (1, 0)
)


@inline
def draw_log_gamma(rng: np.random.Generator, shape: float) -> float:
    """Draw log G for G ~ Gamma(shape, 1).

    A small shape makes G itself underflow, so there G = Gamma(shape + 1) U^(1 / shape) is used.
    """
    if shape > 1:
        return log(rng.standard_gamma(shape))
    return log(rng.standard_gamma(shape + 1)) - rng.standard_exponential() / shape


@kernel
def draw_log_gammas(box: Any, shapes: np.ndarray) -> np.ndarray:
    """Draw an array of log Gamma variates.

    One round of Marsaglia and Tsang's rejection method is made for all at once, so that it
    vectorises. The few that it rejects, and those with small shapes, are then drawn singly.
    """
    rng, flat = box[0], shapes.ravel()
    draws, exponentials = standard_normals(box, 1, len(flat))[0], rng.standard_exponential(len(flat))
    for i in range(len(flat)):
        d, normal = flat[i] - 1 / 3, draws[i]
        root = 1 + normal / np.sqrt(9 * d)
        log_cube = 3 * log(root)
        accepted = -exponentials[i] < normal**2 / 2 + d * (1 - root**3 + log_cube)
        draws[i] = log(d) + log_cube if (flat[i] > 1) & (root > 0) & accepted else np.nan
    for i in range(len(flat)):
        if np.isnan(draws[i]):
            draws[i] = draw_log_gamma(rng, flat[i])
    return draws.reshape(shapes.shape)


@kernel
def standard_normals(box: Any, rows: int, columns: int) -> np.ndarray:
    """Draw an array by Box and Muller's method, which vectorises."""
    half = (rows * columns + 1) // 2
    draws = box[0].random(2 * half)
    first, second = draws[:half], draws[half:]
    for i in range(half):
        radius, angle = np.sqrt(-2 * log(1 - first[i])), np.pi * (second[i] - 0.5)
        sine, cosine = angle * polynomial(_SINE, angle * angle), polynomial(_COSINE, angle * angle)
        first[i], second[i] = (
            radius * (1 - 2 * sine * sine),
            radius * 2 * sine * cosine,
        )  # At twice the angle.
    return draws[: rows * columns].reshape(rows, columns)


@inline
def locate(weights: np.ndarray, row: int, point: float) -> int:
    """Find the column whose stretch of a row's running total holds this point. A zero weight has none."""
    column = 0
    for candidate in range(weights.shape[1] - 1):
        point -= weights[row, candidate]
        column += point >= 0
    while column > 0 and weights[row, column] == 0:  # Rounding can overshoot the last positive weight.
        column -= 1
    return column


@inline
def draw_index(rng: np.random.Generator, weights: np.ndarray) -> int:
    """Draw an index in proportion to its weight."""
    return locate(np.expand_dims(weights, 0), 0, rng.random() * weights.sum())


@kernel
def normalise(log_weights: np.ndarray) -> np.ndarray:
    """Turn each row of log weights into probabilities, in place, and return the log of its total.

    The total of a row with NaN, or with no finite weight, is not finite.
    """
    n, k = log_weights.shape
    largest, totals = np.empty(n), np.zeros(n)
    for i in range(n):
        top = -np.inf
        for c in range(k):
            top = max(top, log_weights[i, c])
        largest[i] = top
        for c in range(k):
            log_weights[i, c] -= top
            if np.isnan(log_weights[i, c]):
                largest[i] = np.nan
    flat = log_weights.reshape(n * k)
    for cell in range(n * k):
        flat[cell] = exp(flat[cell])
    for i in range(n):
        for c in range(k):
            totals[i] += log_weights[i, c]
        for c in range(k):
            log_weights[i, c] /= totals[i]
    for i in range(n):
        largest[i] += log(totals[i])
    return largest
