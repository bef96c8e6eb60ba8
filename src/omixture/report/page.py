"""The report: one HTML page with everything inside it."""

import base64
import re
from importlib.resources import files
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jinja2 import Environment, StrictUndefined
from markupsafe import Markup, escape

from omixture.inference.agreement import adjusted_rand
from omixture.inference.choose_k import explained
from omixture.io.files import FilePath, replacing
from omixture.report.curves import survival_figure
from omixture.report.design import design_tables
from omixture.report.plots import Plots
from omixture.report.shading import MOST_COLOURS
from omixture.results.annotations import Annotations, is_measurement
from omixture.results.checks import Checks
from omixture.results.columns import mean_units
from omixture.results.contributions import SURE
from omixture.results.diagnostics import Diagnosis
from omixture.results.draws import Draws
from omixture.results.naming import cluster_names
from omixture.results.partition import credible_ball, partition, uncertainty

#: Rows of any list of samples, and markers of each cluster.
LISTED, MARKERS = 15, 8
#: Annotations whose tables are shown.
TABULATED = 12
#: Annotations that are drawn above the heatmap.
TRACKS = 4


class _Table(NamedTuple):
    """Headings and rows as text, and which columns are numbers."""

    headings: list[str]
    rows: list[tuple[str, ...]]
    numeric: list[bool]


def write_page(
    plots: Plots,
    diagnosis: Diagnosis,
    checks: Checks,
    unexplained: pd.DataFrame,
    annotations: Annotations | None,
    path: FilePath,
    overwrite: bool,
) -> None:
    """Compute every summary of a fit, and write the page."""
    draws, alpha = plots.draws, plots.draws.joint.allocation.alpha
    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {"cells": _cells, "sentence": _sentence}
    template = environment.from_string((files(__package__) / "page.html.jinja").read_text(encoding="utf-8"))
    estimate, markers = partition(draws), plots.strongest_markers(MARKERS)
    doubtful = draws.probabilities.max(axis=1) < SURE
    page = template.render(
        n=draws.joint.n,
        k=draws.joint.k,
        occupied=len(np.unique(draws.labels)),
        approximate=draws.approximate,
        settings=draws.settings,
        alpha=", ".join(f"{value:g}" for value in (alpha if np.ptp(alpha) else alpha[:1])),
        diagnosis=diagnosis,
        clusters=_clusters(draws),
        sure=SURE,
        doubtful=int(doubtful.sum()),
        least_sure=uncertainty(draws)[doubtful].nlargest(LISTED, "entropy"),
        moved=int((estimate.to_numpy() != cluster_names(draws)[draws.labels]).sum()),
        ball=credible_ball(draws, estimate, 0.95),
        modes=_modes(draws),
        markers=markers.set_index("cluster").drop(columns=[] if markers["level"].any() else "level"),
        contributions=plots.by_block(),
        checks=checks,
        outliers=unexplained.assign(**{"nearest cluster": cluster_names(draws)[draws.labels]})[
            unexplained.any(axis=1)
        ],
        evidence=_evidence(draws),
        annotations=annotations,
        blocks=_blocks(draws),
        added=_added(draws),
        design=design_tables(draws),
        hazards=_hazards(annotations.survival.clusters) if annotations and annotations.survival else None,
        images=_images(plots, annotations),
        listed=LISTED,
        tabulated=TABULATED,
    )
    with replacing(path, overwrite) as temporary:
        temporary.write_text(page, encoding="utf-8")


def _images(plots: Plots, annotations: Annotations | None) -> dict[str, str]:
    draws = plots.draws
    names = ["samples", "similarity", "membership", "elbo" if draws.approximate else "trace"]
    names += ["markers"] * (not plots.ranked_markers.empty)
    several = len(draws.joint.components) > 1
    names += ["contributions"] * bool(several and plots.by_block().summary["share"].any())
    names += ["evidence"] * ("evidence" in draws.idata.children)
    figures = {name: getattr(plots, name) for name in names}
    figures["heatmap"] = lambda: plots.heatmap(
        annotations=_tracks(annotations.values) if annotations else None
    )
    if draws.joint.allocation.study.outcome:
        figures["outcome"] = plots.survival
    if draws.joint.allocation.study.predictors and draws.joint.k > 1:
        figures["odds"] = plots.odds_ratios
    if annotations and (survival := annotations.survival):
        figures["survival"] = lambda: survival_figure(survival)
    return {name: base64.b64encode(draw().png()).decode() for name, draw in figures.items()}


def _tracks(values: pd.DataFrame) -> pd.DataFrame:
    """Keep the first few annotations that colours can show."""
    drawable = (
        n for n, own in values.items() if own.nunique() <= MOST_COLOURS or is_measurement(own.dropna())
    )
    return values[list(islice(drawable, TRACKS))]


def _hazards(clusters: pd.DataFrame) -> pd.DataFrame:
    ends = zip(_column(clusters["lower"]), _column(clusters["upper"]), strict=True)
    columns = {"median": [text or "not reached" for text in _column(clusters["median"])]}
    columns["95% interval"] = [f"{lower} to {upper}" if lower else "" for lower, upper in ends]
    return clusters.drop(columns=["lower", "upper"]).assign(**columns)


def _clusters(draws: Draws) -> pd.DataFrame:
    pi, k = draws.pooled("pi"), draws.joint.k
    lower, upper = np.quantile(pi, [0.05, 0.95], axis=0)
    sureness = pd.Series(draws.probabilities.max(axis=1)).groupby(draws.labels).mean()
    columns = {
        "samples": np.bincount(draws.labels, minlength=k),
        "prevalence": [f"{share:.0%}" for share in pi.mean(axis=0)],
        "90% interval": [f"{low:.0%} to {high:.0%}" for low, high in zip(lower, upper, strict=True)],
        "members' mean " + "approximate " * draws.approximate + "probability": sureness,
    }
    return pd.DataFrame(columns, range(k)).set_axis(cluster_names(draws))


def _evidence(draws: Draws) -> dict[str, Any] | None:
    if "evidence" not in draws.idata.children:
        return None
    table = draws.idata["evidence"].to_dataset().to_dataframe()
    return {"table": table, "reasons": explained(table)}


def _modes(draws: Draws) -> pd.DataFrame | None:
    membership = draws.idata["membership"]
    modes, rows = membership["mode"].to_numpy(), []
    if not modes.any():
        return None
    for mode in np.unique(modes):
        chains = np.flatnonzero(modes == mode)
        labels = membership["probability"].to_numpy()[chains].mean(axis=0).argmax(axis=1)
        row: dict[str, Any] = {"chains": ", ".join(map(str, chains))}
        row["mean log density"] = draws.idata["sample_stats"]["data_logp"].to_numpy()[chains].mean()
        row["agreement with mode 0"] = adjusted_rand(draws.labels, labels)
        row["cluster sizes"] = ", ".join(map(str, np.bincount(labels, minlength=draws.joint.k)))
        rows.append(row)
    return pd.DataFrame(rows).rename_axis("mode")


def _blocks(draws: Draws) -> pd.DataFrame:
    rows = {
        model.name: {
            "samples": len(model.observed.block.rows),
            "features": model.observed.n_features,
            "weight": f"{model.weight * draws.joint.softness:.3g}",
            "feature selection": bool(model.select),
            "scale": mean_units(model.observed),
            "model": "; ".join(model.described()) or "independent features",
            "family and priors": repr(model.family),
        }
        for model in draws.joint.components
    }
    return pd.DataFrame.from_dict(rows, "index").rename_axis("block")


def _added(draws: Draws) -> pd.DataFrame:
    """Summarise the first few entries of each added variable."""
    posterior, rows = draws.idata["posterior"].to_dataset(), {}
    for name in filter(posterior.__contains__, draws.settings.get("added", ())):
        values, labels = draws.pooled(name), [posterior[dim].to_numpy() for dim in posterior[name].dims[2:]]
        for entry in islice(np.ndindex(values.shape[1:]), LISTED):
            where = ", ".join(str(own[i]) for own, i in zip(labels, entry, strict=True))
            drawn = values[:, *entry].astype(float)
            rows[f"{name}[{where}]" if entry else name] = [drawn.mean(), *np.quantile(drawn, [0.05, 0.95])]
    return pd.DataFrame.from_dict(rows, "index", float, ["mean", "5%", "95%"]).rename_axis("variable")


def _cells(table: pd.DataFrame) -> _Table:
    """Turn a table into text, which the template then escapes."""
    keys = [table.index.get_level_values(level) for level in range(table.index.nlevels)]
    columns, named = [column for _, column in table.items()], table.columns.name == "cluster"
    headings = [str(key.name or "") for key in keys] + [
        str(c.name) if named else str(c.name).replace("_", " ") for c in columns
    ]
    text = [list(map(str, key)) for key in keys] + [_column(column) for column in columns]
    numeric = [False] * len(keys) + [pd.api.types.is_any_real_numeric_dtype(column) for column in columns]
    return _Table(headings, list(zip(*text, strict=True)), numeric)


def _column(column: pd.Series) -> list[str]:
    whole = pd.api.types.is_integer_dtype(column)
    return ["" if pd.isna(value) else _cell(value, whole) for value in column]


def _cell(value: Any, whole: bool) -> str:
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    if isinstance(value, str):
        return value
    if whole or abs(value) >= 1000:
        return f"{value:,.0f}"
    return f"{value:#.3g}".rstrip(".") if abs(value) >= 1 or 0 < abs(value) < 0.001 else f"{value:.3f}"


def _sentence(text: str) -> Markup:
    """Escape a message, and then set the identifiers that it has in backticks as code."""
    return Markup(re.sub(r"`([\w.()]+)`", r"<code>\1</code>", str(escape(text))))
