"""Missing cells and blocks, predicted from a finished fit."""

from copy import deepcopy
from dataclasses import dataclass

import numpy as np
import pandas as pd

from omixture.errors import InputError
from omixture.inference.gibbs import draw_labels
from omixture.io.tables import count, has_sparse_chunks, some
from omixture.model.joint import Joint
from omixture.model.observation import Observation
from omixture.numerics.threads import in_threads
from omixture.results.columns import cell_units
from omixture.results.draws import Draws
from omixture.results.parts import affordable_rows, alone, generator, pick
from omixture.results.prediction import conditional
from omixture.results.wording import printed

#: With one less than a round number of draws, the usual intervals end exactly on a draw.
REPLICATES = 399
#: Missing cells in one chunk, each of which is held once for every replicate. An observed one counts for less.
CHUNK_CELLS, OBSERVED_SHARE = 80_000, 1 / 16
#: However long each takes, the replicates come from this many states, if the fit has them.
FEWEST_STATES = 20


@dataclass(frozen=True, repr=False)
class Imputation:
    """The posterior predictive distribution of every missing cell.

    Attributes
    ----------
    cells
        By block, sample and feature: the mean as the ``estimate``, with its interval from ``lower`` to
        ``upper``. On a log or logit scale the mean is taken on that scale and converted back. Binary and
        categorical cells also have their likeliest ``level`` and its ``probability``; categorical ones
        have only those.
    units
        Each block's scale.
    prob
        The intervals' probability.
    approximate
        Whether the fit was variational.
    """

    cells: pd.DataFrame
    units: dict[str, str]
    prob: float
    approximate: bool
    _joint: Joint

    def filled(self, block: str) -> pd.DataFrame:
        """Return a block as dense samples x features, with the estimates or levels in its missing cells."""
        if block not in self.units:
            raise InputError(f"There is no block {block!r}; the blocks are {some(self.units, 20)}.")
        joint = alone(self._joint, list(self.units).index(block))
        model = joint.take(np.arange(joint.n)).observations[0]
        values, features = np.array(model.shown()), pd.Index(model.block.schema.features, name="feature")
        missing = np.isnan(values)
        if levels := model.family.level_names():
            values = np.array(levels, dtype=object)[np.nan_to_num(values).astype(int)]
        if missing.any():
            own = self.cells[self.cells.index.get_level_values("block") == block]
            values[missing] = own["level" if levels else "estimate"]
        return pd.DataFrame(values, joint.samples.rename("sample"), features)

    def __repr__(self) -> str:
        counts = self.cells.groupby("block").size().reindex(list(self.units), fill_value=0)
        kind = "approximate " * self.approximate
        sentence = f"{count(len(self.cells), 'cell')} imputed, with {kind}{100 * self.prob:g}% intervals."
        return printed([sentence], pd.DataFrame({"cells": counts, "units": self.units}))


def impute(draws: Draws, joint: Joint, prob: float) -> Imputation:
    """Draw each missing cell given a state, a label drawn under it, and the sample's observed cells."""
    if joint is not draws.joint:  # The result keeps the new data, which must not change with the caller's.
        joint = joint.on(deepcopy(joint.data))
    states = draws.some_states(max(len(draws.affordable_states(joint)), FEWEST_STATES))
    usual = [_usual_exposure(draws, b) for b in range(len(joint.observations))]
    # Added terms know things about the fitted samples' labels that the blocks do not.
    known = bool(joint is draws.joint and draws.settings.get("extended"))
    parts = _chunks(joint)
    jobs = zip(parts, generator(draws).spawn(len(parts)), strict=True)
    tables = in_threads(lambda job: _impute_rows(joint, *job, states, usual, known, prob), jobs)
    found = [own[b] for b in range(len(joint.observations)) for own in tables if b in own]
    keys, always = ["block", "sample", "feature"], ["estimate", "lower", "upper"]
    cells = pd.concat(found) if found else pd.DataFrame(columns=keys + always)
    units = {model.name: cell_units(model) for model in joint.observations}
    return Imputation(cells.set_index(keys), units, prob, draws.approximate, joint)


def _impute_rows(
    joint: Joint,
    rows: np.ndarray,
    rng: np.random.Generator,
    states: list,
    usual: list,
    known: bool,
    prob: float,
) -> dict[int, pd.DataFrame]:
    part = joint.take(rows)
    masks = {
        b: mask for b, observed in enumerate(part.observations) if (mask := np.isnan(observed.cells())).any()
    }
    places = {b: np.flatnonzero(mask) for b, mask in masks.items()}
    exposures = {
        b: np.where(mask.all(axis=1), usual[b], part.observations[b].exposure) for b, mask in masks.items()
    }
    drawn = {b: np.empty((REPLICATES, len(own))) for b, own in places.items()}
    for state, replicates in zip(states, np.array_split(np.arange(REPLICATES), len(states)), strict=True):
        probabilities = np.eye(joint.k)[state.labels[rows]] if known else conditional(part, state)
        # The samples' scales hardly depend on their labels, so one estimate serves every draw of those.
        estimated = part.estimated(state.profiles, probabilities.argmax(axis=1))
        for replicate in replicates:
            profiles = part.settled(rng, labels := draw_labels(rng, probabilities), estimated)
            for b, own in places.items():
                cells = part.components[b].cells_given_data(rng, profiles[b], labels)
                drawn[b][replicate] = part.observations[b].simulate_at(rng, cells, exposures[b], own)
    return {b: _summarise(part.observations[b], mask, drawn.pop(b), prob) for b, mask in masks.items()}


def _usual_exposure(draws: Draws, b: int) -> float:
    """Return the fitted samples' average exposure, for the samples that lack the block."""
    observed = draws.joint.observations[b]
    rows = pick(draws, observed.block.rows, affordable_rows(observed.n_features))
    return float(alone(draws.joint, b).take(rows).observations[0].exposure.mean())


def _chunks(joint: Joint) -> list[np.ndarray]:
    """Share out the samples that lack a block or a cell."""
    missing = np.full(joint.n, joint.width)
    for model in joint.observations:
        values = model.block.values
        gaps = 0 if has_sparse_chunks(values) else np.asarray(np.isnan(values).sum(axis=1))
        missing[model.block.rows] += gaps - model.n_features
    rows = np.flatnonzero(missing)
    numbers = np.cumsum(missing[rows] + OBSERVED_SHARE * (joint.width + joint.k)) // CHUNK_CELLS
    return np.split(rows, np.flatnonzero(np.diff(numbers)) + 1) if len(rows) else []


def _summarise(model: Observation, mask: np.ndarray, drawn: np.ndarray, prob: float) -> pd.DataFrame:
    rows, features = np.nonzero(mask)
    schema = model.block.schema
    names = pd.Index(schema.features)[features]
    table = pd.DataFrame({"block": model.name, "sample": model.samples[rows], "feature": names})
    if levels := model.family.level_names():
        shares = np.array([(drawn == level).mean(axis=0) for level in range(len(levels))])
        table[["estimate", "lower", "upper"]] = np.nan
        return table.assign(level=np.array(levels)[shares.argmax(axis=0)], probability=shares.max(axis=0))
    # A new draw falls below the r-th of m with probability r / (m + 1).
    outside = max(int((1 - prob) / 2 * (len(drawn) + 1) + 1e-9), 1)
    # Sorting is far quicker along rows.
    ends = np.vstack(
        [
            np.sort(own.T.copy())[:, [outside - 1, -outside]]
            for own in np.array_split(drawn, 1 + len(rows) // 256, axis=1)
        ]
    ).T
    summaries = np.zeros((3, *mask.shape))
    summaries[:, mask] = drawn.mean(axis=0), *ends
    mean, lower, upper = model.in_units(summaries)[:, mask]
    table = table.assign(estimate=mean, lower=lower, upper=upper)
    if schema.kind == "bernoulli":
        spelt = np.array(schema.levels)[features, (mean > 0.5).astype(int)]
        return table.assign(level=spelt, probability=np.maximum(mean, 1 - mean))
    return table
