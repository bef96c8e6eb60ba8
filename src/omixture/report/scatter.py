"""The samples on two of their principal components."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.colors import to_rgba
from matplotlib.lines import Line2D

from omixture.report import canvas
from omixture.report.canvas import Canvas
from omixture.report.shading import Shading

#: With more points than this, a vector file holds them as an image.
MOST_SHAPES = 5000


def scatter(scores: pd.DataFrame, shaded: Shading, title: str, complete: np.ndarray) -> Canvas:
    """Draw two columns of scores to one scale. Samples that are not `complete` are triangles."""
    figure = Canvas(5.2, 7.6)
    ax, n = figure.subplots(), len(scores)
    # In a random order, no colour always covers the others.
    order = np.random.default_rng(0).permutation(np.flatnonzero(scores.notna().all(axis=1)))
    size, edge = float(np.clip(6000 / n, 1.5, 34)), 0.3 * (n <= 2000)
    shapes = {"o": ("has every block", complete), "^": ("lacks a block", ~complete)}
    handles = {}
    for marker, (name, kind) in shapes.items():
        if len(rows := order[kind[order]]):
            x, y = scores.to_numpy()[rows].T
            points = ax.scatter(
                x, y, size, shaded.colours[rows], marker=marker, edgecolors="black", linewidths=edge
            )
            points.set_rasterized(n > MOST_SHAPES)
            handles[name] = Line2D([], [], marker=marker, color="black", fillstyle="none", linestyle="")
    explained = scores.attrs["explained"]
    xlabel, ylabel = (
        f"{name} ({explained[name]:.1%} of the variance)" if name in explained else "" for name in scores
    )
    ax.set(xlabel=xlabel, ylabel=ylabel)
    ax.set_aspect("equal", "datalim")
    ax.spines[["top", "right"]].set_visible(False)
    if "lacks a block" in handles:
        above: dict[str, Any] = {
            "loc": "lower left",
            "bbox_to_anchor": (0, 1),
            "ncols": 2,
            "borderaxespad": 0,
        }
        ax.legend(handles.values(), handles, frameon=False, fontsize=9, handletextpad=0, **above)
    key = {} if shaded.scale else dict(shaded.key)
    if (shaded.colours[order] == to_rgba(canvas.MISSING)).all(axis=1).any():
        key["missing"] = np.array(to_rgba(canvas.MISSING))
    if shaded.scale:
        figure.colorbar(shaded.scale, ax=ax, label=canvas.plain(title), shrink=0.7)
    if key:
        heading = None if shaded.scale else canvas.plain(title)
        canvas.legend(
            figure, [canvas.plain(name, canvas.KEY_CHARACTERS) for name in key], heading, list(key.values())
        )
    return figure
