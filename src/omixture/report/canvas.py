"""What the plots share: figures that pyplot does not hold, colours, and users' names as plain text."""

import io
import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from omixture.results.draws import Draws
from omixture.results.parts import pick

WIDTH = 9.0
#: The share of a strip's width that one character of a name needs.
CHARACTER = 0.015
#: How `imshow` draws a table.
CELLS: dict[str, Any] = {"aspect": "auto", "interpolation": "nearest"}
#: Levels' names often differ only in the middle, so a key shortens them less.
KEY_CHARACTERS = 44
MISSING = "#8c8c8c"
#: The strong colours first, then the pale ones. Grey is kept for missing data.
_COLOURS = np.array(colormaps["tab20"](np.r_[0:14:2, 16:20:2, 1:14:2, 17:20:2]))


class Canvas(Figure):
    """A figure that notebooks show although pyplot does not know of it."""

    def __init__(self, height: float, width: float = WIDTH) -> None:
        super().__init__(figsize=(width, height), layout="constrained")

    def png(self) -> bytes:
        """Draw the figure."""
        buffer = io.BytesIO()
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing from")
            self.savefig(buffer, format="png", dpi=130, metadata={"Software": None})
        return buffer.getvalue()

    _repr_png_ = png


def colours(numbers: np.ndarray | int) -> np.ndarray:
    """Return the colours of these clusters, chains or blocks."""
    return _COLOURS[np.asarray(numbers) % len(_COLOURS)]


def plain(name: object, most: int = 28) -> str:
    """Shorten a user's name, and keep Matplotlib from reading it as mathematics."""
    text = " ".join(str(name).split())
    if len(text) > most:
        text = f"{text[: most // 2]}…{text[1 - most // 2 :]}"
    return text.replace("$", r"\$")


def feature_name(feature: str, level: str) -> str:
    """Name a feature, with its level if it has one."""
    return f"{plain(feature, 20)} = {plain(level, 12)}" if level else plain(feature)


def legend(
    figure: Figure, names: list[str], title: str | None, shades: Any = None, above: bool = False
) -> None:
    """Put a key to the colours at the right, or above."""
    handles = [Patch(color=shade) for shade in (colours(np.arange(len(names))) if shades is None else shades)]
    place: Any = "outside upper center" if above else "outside right center"
    columns = min(len(names), 6) if above else 1 + len(names) // 15
    figure.legend(handles, names, title=title, loc=place, frameon=False, fontsize=9, ncols=columns)


def in_cluster_order(draws: Draws, most: int | None = None) -> np.ndarray:
    """Return the positions of at most so many random samples, by cluster and from the surest."""
    rows = pick(draws, np.arange(draws.joint.n), most or draws.joint.n)
    return rows[np.lexsort((-draws.probabilities[rows].max(axis=1), draws.labels[rows]))]


def samples_label(draws: Draws, shown: int) -> str:
    """Label an axis of samples, saying so if they are a subset."""
    n = draws.joint.n
    return f"{f'A random {shown:,} of ' * (shown < n)}{n:,} samples, by cluster"


def cluster_strip(ax: Axes, labels: np.ndarray, names: Iterable[object]) -> None:
    """Draw a band of colour for each run of sorted labels, with as much of its cluster's name as fits."""
    clusters, starts, sizes = np.unique(labels, return_index=True, return_counts=True)
    ax.bar(starts, 1, sizes, align="edge", color=colours(clusters))
    room, spelt = (sizes / (CHARACTER * len(labels))).astype(int), np.array(list(map(str, names)))[clusters]
    wide = room >= np.minimum(np.char.str_len(spelt), 4)
    ax.set(xlim=(0, len(labels)), ylim=(0, 1), yticks=[])
    ax.set_xticks((starts + sizes / 2)[wide], map(plain, spelt[wide], room[wide]))
    ax.tick_params(bottom=False, labelbottom=False, labeltop=True, pad=0, labelsize=8)
    ax.set_frame_on(False)


def mark_boundaries(ax: Axes, labels: np.ndarray) -> None:
    """Draw a line between each two clusters."""
    for edge in np.flatnonzero(np.diff(labels)) + 1:
        ax.axvline(float(edge), color="black", linewidth=0.7)


def stacked(ax: Axes, shares: np.ndarray, labels: np.ndarray, bars: int, shades: np.ndarray) -> bool:
    """Stack each sample's shares. If there are more than `bars`, average neighbours, and return True."""
    regular = np.arange(0, len(shares), -(-len(shares) // bars))
    edges = np.unique(np.r_[regular, np.flatnonzero(np.diff(labels)) + 1, len(shares)])
    tops = (np.add.reduceat(shares, edges[:-1]) / np.diff(edges)[:, None]).cumsum(axis=1)
    for top, shade in zip(tops.T[::-1], shades[::-1], strict=True):
        ax.stairs(top, edges, fill=True, color=shade, linewidth=0)
    ax.set(xlim=(0, len(shares)), ylim=(0, 1), xticks=[])
    mark_boundaries(ax, labels)
    return len(tops) < len(shares)
