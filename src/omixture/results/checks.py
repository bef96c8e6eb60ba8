"""Whether the model describes the data: posterior predictive checks, and missingness."""

from dataclasses import dataclass
from itertools import combinations_with_replacement, cycle, islice
from typing import NamedTuple

import numpy as np
import pandas as pd

from omixture.families.base import column_moments
from omixture.results import association
from omixture.results.columns import as_columns, column_keys
from omixture.results.draws import Draws, evenly
from omixture.results.parts import affordable_rows, alone, generator, pick
from omixture.results.wording import printed

REPLICATES = 30
#: Columns of each block that are checked, so that nothing of size features x features is formed.
COLUMNS = 100
#: A misfit must be this many of the replicates' standard deviations, and also large enough to matter.
SIGMAS = 3
TOLERANCES = {"spread": 0.1, "skewness": 0.3, "outliers": 0.01, "zeros": 0.05}
CORRELATION_TOLERANCE = 0.05
MISSINGNESS_LEVEL = 0.01
#: Samples with which a correlation between two blocks is worth estimating.
FEWEST_SHARED = 10


@dataclass(frozen=True, repr=False)
class Checks:
    """How the data differ from the model. Print it to read it.

    Attributes
    ----------
    predictive
        By block and statistic: its ``observed`` value, and its mean (``replicated``) and standard
        deviation (``sd``) in data simulated from the fit. The statistics are the ``spread`` within clusters
        as a share of the whole, the residuals' ``skewness``, and the shares of ``outliers`` and ``zeros``.
    correlation
        The same, by pair of blocks, for the root mean square of the correlations within clusters less those
        that the model expects. ``excess`` is what remains once the replicates' noise is taken out.
    missingness
        By block, for whole missing ``blocks`` and for ``cells``: the share ``missing``, and a test against
        the clusters. Like the others, it has a column that says what is ``flagged``.
    problems
        What was flagged, in sentences.
    notes
        What the checks were run on.
    """

    predictive: pd.DataFrame
    correlation: pd.DataFrame
    missingness: pd.DataFrame
    problems: list[str]
    notes: list[str]

    @property
    def ok(self) -> bool:
        """Whether nothing was flagged."""
        return not self.problems

    def __repr__(self) -> str:
        sentences = self.problems or ["No check found a misfit."]
        return printed(sentences + self.notes, self.predictive, self.correlation, self.missingness)


class _Replicated(NamedTuple):
    """One block's checks. Arrays start with (observed, simulated) x replicates."""

    rows: np.ndarray
    statistics: np.ndarray
    residuals: np.ndarray
    missing: np.ndarray


def check(draws: Draws) -> Checks:
    """Compare the data with replicates, each simulated from one state with its labels."""
    joint, rng, most = draws.joint, generator(draws), affordable_rows(draws.joint.width)
    rows = pick(draws, np.arange(joint.n), most)
    # A block that few samples have still needs some rows.
    rare = [m.block.rows for m in joint.observations if len(m.block.rows) < joint.n / 4]
    rows = np.unique(np.concatenate([rows, *(pick(draws, own, most // 4) for own in rare)]))
    shared = rng.standard_normal((REPLICATES, len(rows), max(model.shared for model in joint.components)))
    blocks = {model.name: _replicate(rng, draws, b, rows, shared) for b, model in enumerate(joint.components)}

    found = {(name, s): b.statistics[..., i] for name, b in blocks.items() for i, s in enumerate(TOLERANCES)}
    predictive = _summarise(found, ["block", "statistic"])
    tolerances = np.tile(list(TOLERANCES.values()), len(blocks))
    gap = (predictive["observed"] - predictive["replicated"]).abs()
    predictive["flagged"] = gap > np.maximum(SIGMAS * predictive["sd"], tolerances)

    pairs = {(a, b): _unexplained(blocks[a], blocks[b]) for a, b in combinations_with_replacement(blocks, 2)}
    correlation = _summarise({pair: v for pair, v in pairs.items() if v is not None}, ["block", "other"])
    real, simulated, sd = (correlation[name] for name in ("observed", "replicated", "sd"))
    correlation["excess"] = excess = (real**2 - simulated**2).clip(lower=0) ** 0.5
    correlation["flagged"] = (excess > CORRELATION_TOLERANCE) & (real - simulated > SIGMAS * sd)

    missingness = _missingness(rng, draws, list(blocks.values()))
    used = f"all {joint.n:,}" if len(rows) == joint.n else f"a random {len(rows):,} of the {joint.n:,}"
    replicates = f"{REPLICATES} {'approximate ' * draws.approximate}replicates of {used} samples"
    notes = [f"The checks use {replicates}, and up to {COLUMNS} evenly spaced features of each block."]
    tables = predictive, correlation, missingness
    return Checks(*tables, _problems(*tables), notes)


def _replicate(
    rng: np.random.Generator, draws: Draws, b: int, rows: np.ndarray, shared: np.ndarray
) -> _Replicated:
    """Check a block on those of the rows that have it. Every block gets the same draws of the `shared` factors."""
    present = np.isin(rows, draws.joint.observations[b].block.rows)
    rows, shared = rows[present], shared[:, present]
    (component,) = alone(draws.joint, b).take(rows).components
    observed = component.observed
    cells, chosen = observed.cells(), evenly(len(column_keys(observed)[0]), COLUMNS)
    real = as_columns(observed, cells, chosen)
    scale = np.sqrt(column_moments(real)[2])
    statistics = np.empty((2, REPLICATES, len(TOLERANCES)))
    residuals = np.empty((2, REPLICATES, *real.shape), np.float32)
    for r, state in enumerate(islice(cycle(draws.some_states(REPLICATES)), REPLICATES)):
        labels, variables = state.labels[rows], component.variables(state.profiles[b]) | {"shared": shared[r]}
        simulated = observed.simulate(rng, component.cells(rng, variables, labels), observed.exposure)
        replicate = np.where(np.isnan(real), np.nan, as_columns(observed, simulated, chosen))
        for side, values in enumerate([real, replicate]):
            statistics[side, r], residuals[side, r] = _describe(values, labels, scale)
    return _Replicated(rows, statistics, residuals, np.isnan(cells).mean(axis=1))


def _describe(values: np.ndarray, labels: np.ndarray, scale: np.ndarray) -> tuple[list[float], np.ndarray]:
    """Return the statistics, and the residuals from the clusters' means with zero where missing."""
    seen, members = ~np.isnan(values), (labels == np.unique(labels)[:, None]).astype(float)
    means = members @ np.nan_to_num(values) / np.maximum(members @ seen, 1)
    residuals = np.nan_to_num(values - members.T @ means) / scale
    spread = np.sqrt((residuals**2).sum(axis=0) / np.maximum(seen.sum(axis=0), 1))
    standard = (residuals / np.maximum(spread, 1e-6))[seen]
    totals = [(standard**2 * standard).sum(), (np.abs(standard) > 3).sum(), (values == 0).sum()]
    return [np.median(spread), *np.divide(totals, max(len(standard), 1))], residuals


def _unexplained(first: _Replicated, second: _Replicated) -> np.ndarray | None:
    """Return the root mean square distance of each set of correlations from the other replicates' mean."""
    _, *positions = np.intersect1d(first.rows, second.rows, assume_unique=True, return_indices=True)
    if len(positions[0]) < FEWEST_SHARED or (first is second and first.residuals.shape[-1] < 2):
        return None
    a, b = (block.residuals[:, :, rows] for block, rows in zip((first, second), positions, strict=True))
    for residuals in (a, b):
        residuals /= np.maximum(np.linalg.norm(residuals, axis=2, keepdims=True), 1e-6)
    correlations = a.mT @ b
    wanted = ~np.eye(a.shape[-1], dtype=bool) if first is second else np.ones(correlations.shape[2:], bool)
    correlations = correlations[:, :, wanted].astype(float)
    expected = (correlations[1].sum(axis=0) - correlations[1]) / (REPLICATES - 1)
    return np.sqrt(np.mean((correlations - expected) ** 2, axis=2))


def _summarise(found: dict[tuple[str, str], np.ndarray], names: list[str]) -> pd.DataFrame:
    real, simulated = np.reshape(list(found.values()), (-1, 2, REPLICATES)).swapaxes(0, 1)
    columns = {"observed": real.mean(1), "replicated": simulated.mean(1), "sd": simulated.std(1, ddof=1)}
    return pd.DataFrame(columns, pd.MultiIndex.from_tuples(list(found), names=names))


def _missingness(rng: np.random.Generator, draws: Draws, blocks: list[_Replicated]) -> pd.DataFrame:
    # Samples with little data are likeliest to be in the largest cluster, so the most probable labels
    # would go with missingness even where the model holds. Drawn labels do not.
    drawn, rows = draws.pooled("z", 5), []
    for model, block in draws.joint.paired(blocks):
        lacking = np.ones(draws.joint.n, np.intp)
        lacking[model.observed.block.rows] = 0
        if lacking.any():
            tests = [association.of_categories(rng, lacking, z) for z in drawn]
            rows.append((model.name, "blocks", lacking.mean(), *np.median(tests, axis=0)))
        if block.missing.any():
            tests = [association.of_numbers(block.missing, z[block.rows]) for z in drawn]
            rows.append((model.name, "cells", block.missing.mean(), *np.median(tests, axis=0)))
    table = pd.DataFrame(rows, columns=["block", "what", "missing", "strength", "p_value"])
    table = association.with_adjusted(table.set_index(["block", "what"]))
    return table.assign(flagged=table["p_adjusted"] < MISSINGNESS_LEVEL)


def _problems(predictive: pd.DataFrame, correlation: pd.DataFrame, missingness: pd.DataFrame) -> list[str]:
    found = []
    for name, misfits in predictive[predictive["flagged"]].groupby("block", sort=False):
        rows = misfits.droplevel("block").itertuples()
        listed = ", ".join(f"{row.Index} {row.observed:.2g} against {row.replicated:z.2f}" for row in rows)
        remedy = "Try a transformation or another family."
        found.append(f"Block {name!r} is unlike its replicates ({listed}). {remedy}")
    pairs = correlation.index[correlation["flagged"]]
    if inside := [repr(a) for a, b in pairs if a == b]:
        found.append(
            f"Within clusters, correlation is left inside {', '.join(inside)}. Evidence is then counted more "
            "than once, so probabilities are too sure. Try more `factors`, more clusters or a lower weight."
        )
    if between := [f"{a!r} and {b!r}" for a, b in pairs if a != b]:
        found.append(
            f"Within clusters, correlation is left between {'; '.join(between)}. The model allows for no "
            "more than the blocks' shared factors, so probabilities are too sure."
        )
    if absent := missingness.index[missingness["flagged"]].unique("block").tolist():
        found.append(
            f"Being missing from {', '.join(map(repr, absent))} goes with the cluster, which the model "
            "assumes it does not. Check whether a cluster is a cohort or a platform."
        )
    return found
