"""Noticing new values that are on another scale than those of a fit, such as raw values after logs."""

import warnings
from typing import Any

import numpy as np
import pandas as pd

from omixture.data.blocks import Block
from omixture.data.designs import as_dense
from omixture.errors import InputError
from omixture.io.tables import is_lazy

#: Cells that are looked at in each block, in at least so many rows.
CELLS, FEWEST_ROWS = 2_000_000, 200
#: Spreads take sorting, so they are compared on this many features.
SPREAD_FEATURES = 200
#: The largest share of new values that may lie outside the range of their features' fitted values.
MOST_OUTSIDE = 0.75
#: How many times wider, and narrower, the typical feature's spread may be. One cluster alone is narrower.
WIDER, NARROWER = 10.0, 100.0
#: Fewer samples than this may just be odd ones, so they get a warning and not a refusal.
FEWEST_SAMPLES = 5


def check_scale(new: Block, fitted: Block, shifted: bool = False) -> list[str]:
    """Refuse a block of real values that is plainly on another scale, or return a note if it may be.

    A new batch may be `shifted` anywhere, so then only its spread is judged.
    """
    if fitted.schema.kind != "normal" or not len(new.rows):
        return []
    values, known = _some_rows(new.values), _some_rows(fitted.values)
    low, high = np.fmin.reduce(known), np.fmax.reduce(known)
    # Zero is zero on many scales, so it says nothing.
    telling = ~np.isnan(values) & ((values != 0) | (low > 0) | (high < 0))
    outside = np.count_nonzero((values < low) | (values > high)) / (telling.sum() or 1)
    ratio = _spread_ratio(*(x[:, :: -(-len(low) // SPREAD_FEATURES)] for x in (values, known)))
    if outside > MOST_OUTSIDE and not shifted:
        evidence = f"{outside:.0%} of its values lie outside the range of their features in the fit"
    elif not 1 / NARROWER < ratio < WIDER:
        evidence = f"its features vary {ratio:.2g} times as much as in the fit"
    else:
        return []
    message = (
        f"Block {new.name!r} seems to be on another scale than the fitted data: {evidence}. It runs from "
        f"{_span(values)}, and the fitted block from {_span(known)}. Take logs, normalise or convert units "
        "as was done for the fit, or leave the block out."
    )
    if len(new.rows) >= FEWEST_SAMPLES:
        raise InputError(message)
    warnings.warn(message, stacklevel=2)
    return [message]


def _some_rows(values: Any) -> np.ndarray:
    n, p = values.shape
    values = values[:: -(-n // max(CELLS // p, FEWEST_ROWS))]
    return as_dense(values.compute() if is_lazy(values) else values)


def _spread_ratio(values: np.ndarray, known: np.ndarray) -> float:
    """Compare the typical feature's interquartile range, which a few odd samples do not move."""
    new, old = (np.subtract(*pd.DataFrame(x).quantile([0.75, 0.25]).to_numpy()) for x in (values, known))
    judged = (new > 0) & (old > 0) & (np.count_nonzero(~np.isnan(values), axis=0) >= 2 * FEWEST_SAMPLES)
    return float(np.median(new[judged] / old[judged])) if judged.any() else 1.0


def _span(values: np.ndarray) -> str:
    return f"{np.nanmin(values):.3g} to {np.nanmax(values):.3g}"
