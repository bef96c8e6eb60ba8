"""Kaplan-Meier curves, with the numbers at risk."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import FigureBase
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from omixture.report import canvas
from omixture.report.canvas import Canvas
from omixture.results.draws import Draws, evenly
from omixture.results.effects import survival_curves
from omixture.results.naming import cluster_names, named_labels
from omixture.results.survival import SurvivalComparison, at_risk, curve

CURVES_INCHES, INCHES_PER_ROW = 3.6, 0.2
#: More bands than this hide each other, and more censoring marks hide their curve.
MOST_BANDS, MOST_MARKS = 4, 200
#: A curve with more steps is drawn through this many.
MOST_STEPS = 2000


def survival_figure(found: SurvivalComparison) -> Canvas:
    """Draw the clusters' curves under the test's result."""
    figure = Canvas(CURVES_INCHES + INCHES_PER_ROW * len(found.clusters) + 1.2, 7.6)
    samples = found.samples
    ax = kaplan_meier(figure, samples["time"], samples["event"], samples["cluster"], found.time_name)
    if found.test.degrees:
        ax.set_title(f"Log-rank {found.p_text}", loc="left", fontsize=10)
    return figure


def outcome_figure(draws: Draws) -> Canvas:
    """Draw the curves of a fit's own outcome, under those that the model gives. No test of them would be valid."""
    outcome, fitted = draws.joint.allocation.study.outcome, survival_curves(draws, None, 0.9)["survival"]
    assert outcome
    figure = Canvas(CURVES_INCHES + INCHES_PER_ROW * draws.joint.k + 1.2, 7.6)
    time = np.where(outcome.time + outcome.event > 0, outcome.time, np.nan)
    ax = kaplan_meier(figure, time, outcome.event, named_labels(draws))
    for c in np.unique(draws.labels):
        ax.plot(fitted.loc[cluster_names(draws)[c]], "--", color=canvas.colours(c), linewidth=1)
    ax.set_title(
        "Dashed: the model's curves. The outcome helped to form the clusters.", loc="left", fontsize=10
    )
    return figure


def kaplan_meier(figure: FigureBase, time: Any, event: Any, labels: Any, time_name: str = "Time") -> Axes:
    """Fill a figure or subfigure with a curve for each label, and return the curves' axes.

    Samples whose time or event is NaN are left out. If `labels` is categorical, its categories' positions
    choose the colours, so that they match the other plots' even if a cluster has no curve.
    """
    time, event, labels = np.asarray(time, float), np.asarray(event, float), pd.Categorical(labels)
    codes = np.where(np.isnan(time + event), -1, labels.codes)
    shown = np.unique(codes[codes >= 0])
    ax, table = figure.subplots(2, sharex=True, height_ratios=[CURVES_INCHES, INCHES_PER_ROW * len(shown)])
    end = time[codes >= 0].max() or 1.0
    ticks = np.array(
        [tick for tick in MaxNLocator(7, steps=[1, 2, 5, 10]).tick_values(0, end) if tick <= end]
    )
    for row, c in enumerate(shown):
        own, seen = time[codes == c], event[codes == c] == 1
        _curve(ax, own, seen, canvas.colours(c), len(shown) <= MOST_BANDS)
        for tick, number in zip(ticks, at_risk(own, ticks), strict=True):
            table.text(tick, row, f"{number:,}", ha="center", va="center", fontsize=9)
    ax.set(xlim=(-0.05 * end, 1.03 * end), ylim=(0, 1.03), xticks=ticks, ylabel="Share without the event")
    ax.set_xlabel(canvas.plain(time_name, 60))
    ax.tick_params(labelbottom=True)
    ax.spines[["top", "right"]].set_visible(False)
    names = [canvas.plain(name, 20) for name in labels.categories[shown]]
    table.set(ylim=(len(shown) - 0.5, -0.5), frame_on=False)
    table.set_yticks(range(len(shown)), names, fontsize=9, fontweight="bold")
    for label, c in zip(table.get_yticklabels(), shown, strict=True):
        label.set_color(canvas.colours(c))
    table.tick_params(left=False, bottom=False, labelbottom=False)
    table.set_title("Number at risk", loc="left", fontsize=9, pad=3)
    handles = [Patch(color=tuple(canvas.colours(c))) for c in shown]
    beside: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1, 1), "ncols": 1 + len(shown) // 15}
    ax.legend(handles, names, title="Cluster", frameon=False, fontsize=9, **beside)
    return ax


def _curve(ax: Axes, time: np.ndarray, event: np.ndarray, colour: np.ndarray, band: bool) -> None:
    whole = curve(time, event)
    steps = whole.iloc[np.append(evenly(len(whole) - 1, MOST_STEPS), -1)]
    x = np.append(0, steps.index)
    ax.step(x, np.append(1, steps["survival"]), where="post", color=colour, linewidth=1.6)
    if band:
        # Where the estimate is 0 or 1 the band has no width, and a NaN would cut off the step before it.
        lower, upper = (np.append(1, steps[name].fillna(steps["survival"])) for name in ("lower", "upper"))
        ax.fill_between(x, lower, upper, step="post", color=colour, alpha=0.12, linewidth=0)
    if len(censored := np.unique(time[~event])) <= MOST_MARKS:
        ax.plot(censored, whole["survival"].loc[censored], "|", color=colour, markersize=7)
