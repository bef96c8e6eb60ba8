"""The data of every block, ordered by cluster."""

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.patches import Patch

from omixture.families.base import column_moments
from omixture.model.observation import Observation
from omixture.report import canvas
from omixture.report.canvas import Canvas
from omixture.results.columns import LOG_NORMALISED, as_columns, cell_units, column_names
from omixture.results.draws import Draws, evenly

#: Each sample shown gets at least a pixel.
SAMPLES = 600
LIMIT = 2.5
INCHES_PER_ROW = 0.135


def heatmap(draws: Draws, markers: pd.DataFrame, features: int) -> Canvas:
    """Draw so many features of each block, standardised, with the markers first."""
    order = canvas.in_cluster_order(draws, SAMPLES)
    rows = np.sort(order)
    joint, labels = draws.joint.take(rows), draws.labels[order]
    chosen = [_choose(o, markers[markers["block"] == o.name], features) for o in joint.observations]
    heights = [0.16] + [INCHES_PER_ROW * max(len(columns), 2) for columns in chosen]
    figure = Canvas(sum(heights) + 0.3 * len(chosen) + 1.4)
    strip, *axes = figure.subplots(len(heights), height_ratios=heights)
    canvas.cluster_strip(strip, labels)
    shades = colormaps["RdBu_r"].with_extremes(bad=canvas.MISSING)
    for ax, model, columns in zip(axes, joint.observations, chosen, strict=True):
        values = as_columns(model, model.cells()[model.block.rows], columns.to_numpy())
        _, mean, variance = column_moments(values)
        values = model.for_every_sample((values - mean) / np.sqrt(variance))[np.searchsorted(rows, order)]
        extent = (0, len(order), len(columns) - 0.5, -0.5)
        image = ax.imshow(values.T, shades, vmin=-LIMIT, vmax=LIMIT, extent=extent, **canvas.CELLS)
        ax.set_yticks(range(len(columns)), [canvas.feature_name(*key) for key in columns.index], fontsize=8)
        ax.set_xticks([])
        scale = f" ({LOG_NORMALISED})" * (cell_units(model) == LOG_NORMALISED)
        ax.set_title(canvas.plain(model.name, 60) + scale, loc="left", fontsize=10, fontweight="bold", pad=3)
        canvas.mark_boundaries(ax, labels)
    axes[-1].set_xlabel(canvas.samples_label(draws, len(order)))
    bar = figure.colorbar(image, ax=axes[-1], location="bottom", fraction=0.2, shrink=0.4, aspect=30)
    bar.set_label("Standard deviations from the feature's mean", fontsize=9)
    grey = Patch(color=canvas.MISSING, label="missing")
    bar.ax.legend(handles=[grey], loc="center left", bbox_to_anchor=(1.03, 0.5), frameon=False)
    return figure


def _choose(model: Observation, markers: pd.DataFrame, most: int) -> pd.Series:
    """Return positions in `column_keys`, by feature and level: each cluster's best markers in turn."""
    names, spelt = column_names(model)
    positions = pd.Series(np.arange(len(names)), pd.MultiIndex.from_arrays([names, spelt]))
    if markers.empty:
        return positions.iloc[evenly(len(positions), most)]
    ranked = markers.assign(rank=markers.groupby("cluster").cumcount(), raised=markers["effect"] > 0)
    ranked = ranked.sort_values(["rank", "raised"], ascending=[True, False], kind="stable")
    best = ranked.drop_duplicates(["feature", "level"]).head(most).sort_values(["cluster", "raised"])
    return positions[pd.MultiIndex.from_frame(best[["feature", "level"]])]
