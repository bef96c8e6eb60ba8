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
from omixture.numerics import truncated
from omixture.numerics.jit import boxed, kernel
from omixture.numerics.linalg import apply, masked_sums, outer_products
from omixture.numerics.special import LOG_2PI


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
    coefficients = moments.linear / moments.precision[:, None]
    values, entropy = scores @ coefficients[:, 1:].T + coefficients[:, 0], np.zeros(len(scores))
    centres = values[intervals.rows, intervals.columns]
    values[:], roots = design.values, (np.sqrt(noise), np.sqrt(moments.precision))
    variances = None if rng else np.zeros_like(values)
    if rng:
        _draw(boxed(rng), intervals, centres, *roots, values, entropy)
    else:
        _expect(intervals, centres, *roots, values, entropy, variances)
    filled = replace(design, values=values, log_base=design.log_base + entropy)
    if not design.complete:
        vars(filled)["mask"] = design.mask
    return Completed(filled, variances)


def loosened(
    reading: Reading, completed: Completed, moments: Moments, scores: np.ndarray, u: np.ndarray
) -> Reading:
    """Turn a bound that touches the likelihood at these scores into its second-order expansion there.

    The bound treats a censored cell as if it were as informative as an exact one. In truth its
    information is less by the share of its variance that truncation leaves.
    """
    left, linear = completed.variances * u[:, None], moments.linear[:, -scores.shape[1] :]
    columns = np.flatnonzero(left.any(axis=0))
    lost = masked_sums(left[:, columns], outer_products(linear[columns], np.ones(len(columns)), pooled=False))
    pull = apply(lost, scores)
    squares = reading.squares - np.vecdot(pull, scores)
    return reading._replace(squares=squares, shift=reading.shift - pull, curvature=reading.curvature - lost)


@kernel
def _draw(
    box: Any, intervals: Any, centres: Any, by_row: Any, by_column: Any, values: Any, entropy: Any
) -> None:
    rng, (rows, columns, low, high), log_columns = box[0], intervals, np.log(by_column)
    log_rows = np.log(by_row) - LOG_2PI / 2
    for cell, centre in enumerate(centres):
        i, j = rows[cell], columns[cell]
        root = by_row[i] * by_column[j]
        a, b = (low[cell] - centre) * root, (high[cell] - centre) * root
        x = truncated.draw(rng, a, b)
        values[i, j] = centre + x / root
        entropy[i] += truncated.log_mass(a, b) + x * x / 2 - log_rows[i] - log_columns[j]


@kernel
def _expect(
    intervals: Any, centres: Any, by_row: Any, by_column: Any, values: Any, entropy: Any, out: Any
) -> None:
    rows, columns, low, high = intervals
    for cell, centre in enumerate(centres):
        i, j = rows[cell], columns[cell]
        root = by_row[i] * by_column[j]
        mass, mean, variance = truncated.moments((low[cell] - centre) * root, (high[cell] - centre) * root)
        values[i, j], out[i, j] = centre + mean / root, variance / root**2
        entropy[i] += mass + (variance + mean * mean + LOG_2PI) / 2 - math.log(root)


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
