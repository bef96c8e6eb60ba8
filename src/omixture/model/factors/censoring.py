"""Cells that are known only to lie in an interval: beyond a detection limit, or between two levels' thresholds.

::

    y_ij | f_i, u_i, its interval  ~  Normal(offset_j + loadings_j . f_i, 1 / (u_i * precision_j)), truncated

Given those values the block is an ordinary factor model. A missing cell has no interval and gets no value.
"""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from omixture.model.factors.regression import Moments, Reading
from omixture.numerics import stacks, truncated
from omixture.numerics.jit import boxed, kernel
from omixture.numerics.special import LOG_2PI, log


class Intervals(NamedTuple):
    """The censored cells of a block, and their standardised bounds."""

    rows: np.ndarray
    columns: np.ndarray
    low: np.ndarray
    high: np.ndarray


class Completed(NamedTuple):
    """A block with a draw, or the mean, in each censored cell.

    Its `log_base` includes the (mean of) -log q(y). A mean comes with each cell's variance.
    """

    design: Any
    variances: np.ndarray | None = None


def complete(
    design: Any,
    intervals: Intervals,
    moments: Moments,
    scores: np.ndarray,
    noise: np.ndarray,
    rng: Any = None,
) -> Completed:
    """Draw the censored cells or, with no generator, find their means. `scores` starts with any covariates."""
    coefficients = moments.linear / moments.precision
    values, roots = scores @ coefficients[1:], (np.sqrt(noise), np.sqrt(moments.precision))
    values += coefficients[0]
    cells = _standardised(intervals, values, *roots)
    values[:], variances = design.values, None if rng else np.zeros(values.shape)
    found = _draw(boxed(rng), *cells[2:]) if rng else _expect(*cells[2:])
    entropy = _fill(intervals, *cells[:2], *found, values, values[:0] if variances is None else variances)
    filled = replace(design, values=values, log_base=design.log_base + entropy)
    if not design.complete:
        vars(filled).update(mask=design.mask, counts=design.counts)
    return Completed(filled, variances)


def loosened(
    reading: Reading, completed: Completed, moments: Moments, scores: np.ndarray, u: np.ndarray
) -> Reading:
    """Turn a bound that touches the likelihood at these scores into its second-order expansion there.

    The bound treats a censored cell as if it were as informative as an exact one. In truth its
    information is less by the share of its variance that truncation leaves.
    """
    left, linear = completed.variances * u[:, None], moments.linear[-scores.shape[1] :]
    columns = np.flatnonzero(left.any(axis=0))
    lost = stacks.products(linear[:, columns], np.ones(len(columns)), pooled=False) @ left[:, columns].T
    pull = stacks.times(lost, scores.T).T
    squares = reading.squares - np.vecdot(pull, scores)
    return reading._replace(squares=squares, shift=reading.shift - pull, curvature=reading.curvature - lost)


@kernel
def _standardised(intervals: Any, means: np.ndarray, by_row: np.ndarray, by_column: np.ndarray) -> tuple:
    """Return each cell's mean and the root of its precision, and its bounds on the scale that those give."""
    rows, columns, low, high = intervals
    centres, roots, lower, upper = (
        np.empty(len(rows)),
        np.empty(len(rows)),
        np.empty(len(rows)),
        np.empty(len(rows)),
    )
    for cell in range(len(rows)):
        centre, root = means[rows[cell], columns[cell]], by_row[rows[cell]] * by_column[columns[cell]]
        centres[cell], roots[cell] = centre, root
        lower[cell], upper[cell] = (low[cell] - centre) * root, (high[cell] - centre) * root
    return centres, roots, lower, upper


@kernel
def _expect(low: np.ndarray, high: np.ndarray) -> tuple:
    masses, means, variances = np.empty(len(low)), np.empty(len(low)), np.empty(len(low))
    for cell in range(len(low)):
        masses[cell], means[cell], variances[cell] = truncated.moments(low[cell], high[cell])
    return masses, means, variances


@kernel
def _draw(box: Any, low: np.ndarray, high: np.ndarray) -> tuple:
    rng, (masses, drawn, variances) = box[0], _expect(low, high)
    for cell in range(len(low)):
        drawn[cell], variances[cell] = truncated.draw(rng, low[cell], high[cell]), 0.0
    return masses, drawn, variances


@kernel
def _fill(
    intervals: Any, centres: Any, roots: Any, masses: Any, x: Any, spread: Any, values: Any, out: Any
) -> Any:
    """Put the cells in their places, with their variances if `out` has rows. Return each row's -log q(y)."""
    (rows, columns, _, _), entropy = intervals, np.zeros(len(values))
    for cell in range(len(rows)):
        masses[cell] += (spread[cell] + x[cell] ** 2 + LOG_2PI) / 2 - log(roots[cell])
    for cell in range(len(rows)):
        centres[cell], spread[cell] = centres[cell] + x[cell] / roots[cell], spread[cell] / roots[cell] ** 2
    for cell in range(len(rows)):
        values[rows[cell], columns[cell]] = centres[cell]
        entropy[rows[cell]] += masses[cell]
        if len(out):
            out[rows[cell], columns[cell]] = spread[cell]
    return entropy


def symbolic(densities: Any, low: Any, high: Any, mean: Any, root: Any, observed: Any) -> Any:
    """Replace the log density of each censored cell by its interval's log probability, in a PyTensor graph.

    An infinity in a branch that is not taken would still spoil the gradient, so both stay finite.
    """
    import pytensor.tensor as pt

    def log_tail(x: Any) -> Any:
        above, below = pt.maximum(x, 0) / math.sqrt(2), pt.minimum(x, 0) / math.sqrt(2)
        return pt.switch(x > 0, pt.log(pt.erfcx(above) / 2) - above**2, pt.log(pt.erfc(below) / 2))

    def standard(bound: Any, unused: float) -> Any:
        known = censored & ~pt.isinf(bound)
        return pt.switch(known, (pt.switch(known, bound, 0) - mean) * root, unused)

    censored = (low < high) & (observed > 0)
    low, high = standard(low, -1e4), standard(high, 1e4)
    near, far = (log_tail(pt.switch(low < -high, -b, a)) for a, b in ((low, high), (high, low)))
    return pt.switch(censored, near + pt.log1p(-pt.exp(far - near)), densities)
