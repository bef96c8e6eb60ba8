"""A second draw of the coefficients behind levels, given the cells' noise instead of their Normal values.

Those values pin a rare feature's coefficients far more tightly than its levels do, so the usual draw moves them
slowly. With the noise held, the values slide along with a coefficient, whose conditional is its prior cut to the range
in which every cell keeps its level. That range is widest where a level is rare. The two draws are interwoven as in
Yu and Meng (2011).
"""

from typing import Any

import numpy as np

from omixture.model.factors.censoring import Intervals
from omixture.numerics import truncated
from omixture.numerics.jit import boxed, kernel


def slide(
    rng: np.random.Generator,
    intervals: Intervals,
    cells: np.ndarray,
    regressors: np.ndarray,
    *coefficients: Any,
) -> None:
    """Move each row of the coefficients in turn. They come with their priors' standard deviations, or zero if fixed."""
    _slide(boxed(rng), *_room(intervals, cells), np.ascontiguousarray(regressors), *coefficients)


@kernel
def _room(intervals: Any, cells: np.ndarray) -> tuple:
    """Return how far each cell can fall, as a negative number, and how far it can rise."""
    fall, rise = np.full(cells.shape, -np.inf), np.full(cells.shape, np.inf)
    rows, columns, low, high = intervals
    for cell in range(len(rows)):
        i, j = rows[cell], columns[cell]
        fall[i, j], rise[i, j] = low[cell] - cells[i, j], high[cell] - cells[i, j]
    return fall, rise


@kernel
def _slide(box: Any, fall: Any, rise: Any, regressors: Any, coefficients: Any, sigma: Any) -> None:
    (n, p), rng = fall.shape, box[0]
    step = np.zeros(p)
    for a in range(len(coefficients)):
        least, most = np.full(p, -np.inf), np.full(p, np.inf)
        for i in range(n):
            # The last coefficient's step is applied on the way, which saves a pass.
            down, up, last, inverse = fall[i], rise[i], regressors[i, a - 1], 1 / regressors[i, a]
            for j in range(p):
                down[j] -= last * step[j]
                up[j] -= last * step[j]
            below, above = (down, up) if inverse > 0 else (up, down)
            for j in range(p if regressors[i, a] else 0):
                least[j], most[j] = max(least[j], below[j] * inverse), min(most[j], above[j] * inverse)
        for j in range(p):
            value, unit, step[j] = coefficients[a, j], sigma[a, j], 0.0
            if unit and least[j] < most[j]:
                step[j] = (
                    unit * truncated.draw(rng, (value + least[j]) / unit, (value + most[j]) / unit) - value
                )
            coefficients[a, j] += step[j]
