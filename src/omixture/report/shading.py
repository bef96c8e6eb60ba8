"""Colours for levels and for annotations, each with its key."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.cm import ScalarMappable
from matplotlib.colors import CenteredNorm, LinearSegmentedColormap, Normalize, to_rgba
from matplotlib.ticker import MaxNLocator

from omixture.errors import InputError
from omixture.io.levels import level_key
from omixture.report import canvas
from omixture.results.annotations import categories, is_measurement

DIVERGING, SEQUENTIAL = colormaps["RdBu_r"], colormaps["viridis"]
#: From none to much. It has no red or blue, since what is counted may be a loss or a gain.
AMOUNT = LinearSegmentedColormap.from_list("amount", ["#f7f7f7", "#3b2a63"])
#: Unordered levels get their own palette, so that they are not taken for clusters. It has no grey.
_LEVELS = np.vstack([colormaps["Set2"](range(7)), colormaps["tab20b"](np.r_[0:20:4, 2:20:4, 3:20:4])])
MOST_COLOURS = len(_LEVELS)
#: Only the first few are easily told apart, so tracks reuse those before they take the rest.
_CLEAREST = 7
_CALLS = {
    -2: ["homdel", "deepdeletion", "deeploss", "homozygousdeletion"],
    -1: ["hetloss", "loss", "del", "deletion", "deleted", "shallowdeletion"],
    0: ["neutral", "diploid", "normal"],
    1: ["gain"],
    2: ["amp", "amplification", "amplified"],
}
_STEPS = {word: step for step, words in _CALLS.items() for word in words}


class Shading(NamedTuple):
    """The values' colours, what they mean and, for measurements, their colour bar."""

    colours: np.ndarray
    key: dict[str, np.ndarray]
    scale: ScalarMappable | None = None


def signed_steps(levels: Sequence[str]) -> np.ndarray | None:
    """Return the levels' distances from neutral, if they are copy-number words or include negative numbers."""
    steps = pd.to_numeric(
        pd.Series([_STEPS.get(level_key(level), level) for level in levels]), errors="coerce"
    )
    worded = any(_STEPS.get(level_key(level)) for level in levels)
    return steps.to_numpy(float) if np.isfinite(steps).all() and (worded or steps.min() < 0) else None


def of_levels(codes: np.ndarray, levels: Sequence[str], shades: np.ndarray) -> Shading:
    """Colour positions in `levels`. A missing one is -1."""
    return Shading(
        np.vstack([shades, to_rgba(canvas.MISSING)])[codes], dict(zip(levels, shades, strict=True))
    )


def of_steps(codes: np.ndarray, levels: Sequence[str], steps: np.ndarray) -> Shading:
    """Colour levels blue below neutral and red above it, and list them in order."""
    colours, key, _ = of_levels(codes, levels, DIVERGING(0.5 + 0.42 * steps / max(np.abs(steps).max(), 1)))
    return Shading(colours, {levels[i]: key[levels[i]] for i in np.argsort(steps)})


def of_order(codes: np.ndarray, levels: Sequence[str], commonest: int) -> Shading:
    """Colour ordered levels with no sign. The commonest is neutral, as two copies are, unless it is at an end."""
    if 0 < commonest < len(levels) - 1:
        return of_steps(codes, levels, np.arange(len(levels)) - commonest)
    return of_levels(codes, levels, AMOUNT(np.linspace(0, 1, len(levels))))


def of_annotation(values: pd.Series, used: int = 0) -> Shading:
    """Colour one annotation: a measurement, signed or ordered levels, or unordered ones, after `used` colours."""
    if not values.count():
        raise InputError(
            f"The annotation {values.name!r} has no value for these samples, so it cannot be drawn."
        )
    if is_measurement(values.dropna()):
        return _of_numbers(values.to_numpy(float, na_value=np.nan))
    codes, names = categories(values)
    levels = names.tolist()
    if (steps := signed_steps(levels)) is not None:
        return of_steps(codes, levels, steps)
    numbered = pd.api.types.is_any_real_numeric_dtype(values) and len(levels) > 2
    if numbered or getattr(values.dtype, "ordered", False):
        return of_levels(codes, levels, SEQUENTIAL(np.linspace(0.95, 0.05, len(levels))))
    if len(levels) > MOST_COLOURS:
        raise InputError(
            f"The annotation {values.name!r} has {len(levels):,} levels, and colours can tell only {MOST_COLOURS} "
            "apart. Merge some, or leave it out."
        )
    palette = _LEVELS[: max(len(levels), _CLEAREST)]
    return of_levels(codes, levels, np.roll(palette, -used, axis=0)[: len(levels)])


def of_annotations(table: pd.DataFrame) -> dict[str, Shading]:
    """Colour each column. Each goes on in the palette from where the last one stopped."""
    shaded, used = {}, 0
    for name, values in table.items():
        shaded[str(name)] = own = of_annotation(values, used)
        used += sum((shade == _LEVELS).all(axis=1).any() for shade in own.key.values())
    return shaded


def _of_numbers(numbers: np.ndarray) -> Shading:
    low, high = np.nanmin(numbers), np.nanmax(numbers)
    norm, shades = (CenteredNorm(0, max(-low, high)), DIVERGING) if low < 0 < high else (None, SEQUENTIAL)
    scale = ScalarMappable(norm or Normalize(low, high), shades.with_extremes(bad=canvas.MISSING))
    ticks = np.array([tick for tick in MaxNLocator(5).tick_values(low, high) if low <= tick <= high] or [low])
    key = {f"{tick:g}": shade for tick, shade in zip(ticks, scale.to_rgba(ticks), strict=True)}
    return Shading(scale.to_rgba(np.ma.masked_invalid(numbers)), key, scale)
