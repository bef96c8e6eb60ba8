"""The data of every block, ordered by cluster, under tracks of annotations."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.legend import Legend
from matplotlib.patches import Patch

from omixture.data.designs import as_dense
from omixture.errors import InputError, whole_number
from omixture.families import Ordinal
from omixture.families.base import column_moments
from omixture.io.levels import level_key
from omixture.io.tables import some, spell
from omixture.model.observation import Observation
from omixture.report import canvas, shading
from omixture.report.canvas import Canvas
from omixture.report.shading import Shading
from omixture.results.columns import LOG_NORMALISED, as_columns, cell_units, column_keys, column_names
from omixture.results.draws import Draws, evenly
from omixture.results.naming import cluster_names
from omixture.results.parts import alone, pick

#: Each sample shown gets at least a pixel.
SAMPLES = 600
LIMIT = 2.5
INCHES_PER_ROW, INCHES_PER_KEY_LINE = 0.135, 0.19
#: A block with more rows than this squeezes them, and does not name them.
NAMED_ROWS = 80
#: Characters in a line of a key, and the most levels that a block's key lists.
KEY_WIDTH, MOST_LEVELS = 100, 11


class _Panel(NamedTuple):
    """A block's rows: their names, and either standard scores or colours with a key, as rows x samples."""

    title: str
    names: list[str]
    image: np.ndarray
    key: dict[str, np.ndarray]


def best_markers(draws: Draws, markers: pd.DataFrame, most: Any) -> dict[str, np.ndarray]:
    """Return, by block, positions in `column_keys`: each cluster's best markers in turn."""
    most, chosen = whole_number(most, "`features`, unless it names them,", 1), {}
    markers = markers.assign(cluster=cluster_names(draws).get_indexer(markers["cluster"]))
    for b, observed in enumerate(draws.joint.observations):
        columns, own = (
            pd.MultiIndex.from_arrays(column_names(observed)),
            markers[markers["block"] == observed.name],
        )
        ranked = own.assign(rank=own.groupby("cluster").cumcount(), raised=own["effect"] > 0)
        ranked = ranked.sort_values(["rank", "raised"], ascending=[True, False], kind="stable")
        best = ranked.drop_duplicates(["feature", "level"]).head(most).sort_values(["cluster", "raised"])
        keys = list(zip(best["feature"], best["level"], strict=True))
        chosen[observed.name] = columns.get_indexer(keys) if keys else _stand_ins(draws, b, most)
    return chosen


def _stand_ins(draws: Draws, b: int, most: int) -> np.ndarray:
    """Choose columns of a block with no markers: evenly or, since most mutations are rare, the commonest."""
    observed = draws.joint.observations[b]
    if observed.block.schema.kind != "bernoulli":
        return evenly(len(column_keys(observed)[0]), most)
    (part,) = alone(draws.joint, b).take(pick(draws, observed.block.rows, SAMPLES)).observations
    return np.argsort(-np.nansum(part.cells(), axis=0), kind="stable")[:most]


def named_features(draws: Draws, features: Iterable | Mapping) -> dict[str, np.ndarray]:
    """Do the same for a user's features: a list to look for in every block, or a list for each block or table."""
    observations, chosen = draws.joint.observations, dict[str, np.ndarray]()
    for block, given in features.items() if isinstance(features, Mapping) else [(None, features)]:
        searched = [o for o in observations if block in (None, o.name, o.block.schema.table)]
        if not searched:
            raise InputError(
                f"`features` names block {block!r}, but the blocks are {[o.name for o in observations]}."
            )
        names = pd.Index(map(spell, [given] if np.isscalar(given) else given)).unique()
        if len(absent := names.difference([name for o in searched for name in o.block.schema.features])):
            raise InputError(
                f"{'The fit' if block is None else f'Block {block!r}'} has no feature {some(absent)}. Check the "
                "spelling. Features that do not vary are left out of a fit."
            )
        for observed in searched:
            places = names.get_indexer(column_names(observed)[0])
            if len(found := np.flatnonzero(places >= 0)):
                chosen[observed.name] = found[np.argsort(places[found], kind="stable")]
    if not chosen:
        raise InputError(
            "`features` is empty. Name some, or give the number of markers to show for each block."
        )
    return chosen


def heatmap(draws: Draws, chosen: dict[str, np.ndarray], tracks: pd.DataFrame, standardise: bool) -> Canvas:
    """Draw the chosen columns of some blocks, and a track for each column of an aligned table."""
    order = canvas.in_cluster_order(draws, SAMPLES)
    rows = np.sort(order)
    blocks = {observed.name: observed for observed in draws.joint.take(rows).observations}
    panels = [
        _panel(blocks[name], draws.labels[rows], columns, standardise) for name, columns in chosen.items()
    ]
    shaded = shading.of_annotations(tracks)
    keys = {name: _lines(own.key) for name, own in shaded.items()}
    above = [0.16] + [0.16 * len(shaded)] * bool(shaded)
    heights = [INCHES_PER_ROW * np.clip(len(panel.names), 2, NAMED_ROWS) for panel in panels]
    below = [INCHES_PER_KEY_LINE * sum(map(len, keys.values()))] * bool(keys)
    real = any(not panel.key for panel in panels)
    figure = Canvas(sum(above + heights + below) + 0.3 * len(panels) + 0.2 * bool(keys) + 0.8 + 0.6 * real)
    ratios = above + heights + below + [0.12 if real else 0.2]
    *axes, foot = figure.subplots(len(ratios), height_ratios=ratios)
    labels, drawn = draws.labels[order], axes[len(above) : len(above) + len(panels)]
    canvas.cluster_strip(axes[0], labels, cluster_names(draws))
    if shaded:
        _rows(
            axes[1],
            np.array([own.colours[order] for own in shaded.values()]),
            list(map(canvas.plain, shaded)),
            labels,
        )
        axes[1].hlines(np.arange(1, len(shaded)) - 0.5, 0, len(order), "white", linewidth=1.5)
        _keys(axes[-1], keys)
    limit = LIMIT if standardise else _reach([panel.image for panel in panels if not panel.key])
    shades, image = shading.DIVERGING.with_extremes(bad=canvas.MISSING), None
    for ax, panel in zip(drawn, panels, strict=True):
        cells = panel.image[:, np.searchsorted(rows, order)]
        ax.set_title(panel.title, loc="left", fontsize=10, fontweight="bold", pad=3)
        if panel.key:
            _rows(ax, cells, panel.names, labels)
            _key(ax, panel.key, loc="lower right", bbox_to_anchor=(1, 1))
        else:
            image = _rows(ax, cells, panel.names, labels, cmap=shades, vmin=-limit, vmax=limit)
    drawn[-1].set_xlabel(canvas.samples_label(draws, len(order)))
    foot.set_axis_off()
    _key(foot, {"missing": canvas.MISSING}, loc="center left", bbox_to_anchor=(0.74 if real else 0, 0.5))
    if image is not None:
        bar = figure.colorbar(
            image, foot.inset_axes((0.3, 0, 0.4, 1)), orientation="horizontal", extend="both"
        )
        bar.set_label("Standard deviations from the feature's mean" if standardise else "Value", fontsize=9)
    return figure


def _panel(observed: Observation, labels: np.ndarray, columns: np.ndarray, standardise: bool) -> _Panel:
    title = canvas.plain(observed.name, 30)
    features = pd.unique(column_keys(observed)[0][columns])
    if calls := _calls(observed, features):
        names = [canvas.plain(observed.block.schema.features[j]) for j in features]
        return _Panel(title, names, calls.colours, calls.key)
    keys = [own[columns] for own in column_names(observed)]
    if observed.block.schema.kind == "bernoulli" and (spelt := observed.block.schema.levels):
        keys[1] = np.array(
            ["" if level_key(spelt[j][1]) in ("1", "true", "yes") else spelt[j][1] for j in columns]
        )
    names = list(map(canvas.feature_name, *keys))
    discrete = observed.block.schema.kind in ("bernoulli", "categorical")
    cells = (observed.cells() if standardise or discrete or observed.covariates else observed.shown())[
        observed.block.rows
    ]
    if observed.covariates and not discrete:
        cells = observed.adjusted(cells, labels[observed.block.rows])
        cells = cells if standardise else observed.in_units(cells)
        title += (
            f", adjusted for {canvas.plain(', '.join(term.name for term in observed.covariates.terms), 50)}"
        )
    values = as_columns(observed, cells, columns)
    if discrete:
        codes = observed.for_every_sample(np.nan_to_num(values, nan=-1), -1).astype(int).T
        return _Panel(title, names, *shading.of_levels(codes, ["no", "yes"], shading.AMOUNT([0.0, 1.0]))[:2])
    if standardise:
        _, mean, variance = column_moments(values)
        values = (values - mean) / np.sqrt(variance)
    title += f" ({LOG_NORMALISED})" * (cell_units(observed) == LOG_NORMALISED)
    return _Panel(title, names, observed.for_every_sample(values).T, {})


def _calls(observed: Observation, features: np.ndarray) -> Shading | None:
    """Colour features whose levels are signed or ordered. Standardised, a common loss could look like a gain."""
    schema, family = observed.block.schema, observed.family
    values = observed.for_every_sample(as_dense(observed.block.values[:, features])).T
    if schema.levels:
        levels = list(
            family.level_names() or dict.fromkeys(name for j in features for name in schema.levels[j])
        )
        positions = [np.append(pd.Index(levels).get_indexer(schema.levels[j]), -1) for j in features]
        codes = np.array(
            [own[row] for own, row in zip(positions, np.nan_to_num(values, nan=-1).astype(int), strict=True)]
        )
    elif schema.kind == "normal" and np.isin(values[~np.isnan(values)], range(-2, 3)).all():
        levels, codes = list(map(str, range(-2, 3))), np.nan_to_num(values + 2, nan=-1).astype(int)
        return shading.of_steps(codes, levels, np.arange(-2, 3)) if (values < 0).any() else None
    else:
        return None
    if (steps := shading.signed_steps(levels)) is not None:
        colours, key, _ = shading.of_steps(codes, levels, steps)
    elif isinstance(family, Ordinal):
        cells = observed.working.values
        commonest = int(np.bincount(cells[~np.isnan(cells)].astype(int), minlength=1).argmax())
        colours, key, _ = shading.of_order(codes, levels, commonest)
    else:
        return None
    listed = np.linspace(0, len(key) - 1, min(len(key), MOST_LEVELS)).round()
    return Shading(colours, {name: shade for i, (name, shade) in enumerate(key.items()) if i in listed})


def _reach(images: list[np.ndarray]) -> float:
    """Return the end of a scale that is centred on zero and holds nearly all the values."""
    sizes = np.abs(np.concatenate([image[~np.isnan(image)] for image in images] or [np.zeros(1)]))
    return float(np.quantile(sizes[sizes > 0], 0.99)) if sizes.any() else 1.0


def _rows(ax: Axes, cells: np.ndarray, names: list[str], labels: np.ndarray, **scale: Any) -> Any:
    image = ax.imshow(cells, extent=(0, len(labels), len(names) - 0.5, -0.5), **scale, **canvas.CELLS)
    named = names if len(names) <= NAMED_ROWS else []
    ax.set_yticks(range(len(named)), named, fontsize=8)
    ax.set_xticks([])
    canvas.mark_boundaries(ax, labels)
    return image


def _lines(key: dict[str, np.ndarray]) -> list[dict[str, np.ndarray]]:
    """Break a key into lines that fit the figure."""
    lines, used = list[dict](), KEY_WIDTH
    for name, shade in key.items():
        if (used := used + (width := len(canvas.plain(name, canvas.KEY_CHARACTERS)) + 6)) > KEY_WIDTH:
            lines, used = [*lines, {}], width
        lines[-1][name] = shade
    return lines


def _keys(ax: Axes, keys: dict[str, list[dict[str, np.ndarray]]]) -> None:
    """List each track's name and key."""
    lines = [
        (canvas.plain(name) * (i == 0), line) for name, own in keys.items() for i, line in enumerate(own)
    ]
    ax.set(xticks=[], ylim=(len(lines) - 0.5, -0.5), frame_on=False)
    ax.set_yticks(range(len(lines)), [name for name, _ in lines], fontsize=8)
    ax.tick_params(left=False)
    for y, (_, line) in enumerate(lines):
        _key(ax, line, loc="center left", bbox_to_anchor=(0, y), bbox_transform=ax.transData)


def _key(ax: Axes, key: Mapping[str, Any], **place: Any) -> None:
    """Add one line of swatches."""
    handles = [Patch(facecolor=shade, edgecolor="black", linewidth=0.3) for shade in key.values()]
    spacing: dict[str, Any] = {
        "handlelength": 1,
        "handletextpad": 0.4,
        "columnspacing": 1,
        "borderaxespad": 0,
    }
    names = [canvas.plain(name, canvas.KEY_CHARACTERS) for name in key]
    ax.add_artist(
        Legend(ax, handles, names, ncols=len(key), frameon=False, fontsize=8, **spacing, **place)
    ).set_clip_on(False)
