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
from omixture.results.columns import cell_units
from omixture.results.draws import Draws, evenly
from omixture.results.parts import affordable_rows, alone, chunks, generator, pick
from omixture.results.prediction import conditional
from omixture.results.wording import printed

#: With one less than a round number of draws, the usual intervals end exactly on a draw.
REPLICATES = 399
#: Cells in one chunk. Each missing one is held once for every replicate.
CHUNK_CELLS = 100_000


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
    rng, states = generator(draws), draws.states
    if joint is not draws.joint:  # The result keeps the new data, which must not change with the caller's.
        joint = joint.on(deepcopy(joint.data))
    extended = joint is draws.joint and draws.settings.get("extended")
    tables: list[list[pd.DataFrame]] = [[] for _ in joint.observations]
    usual = [_usual_exposure(draws, b) for b in range(len(joint.observations))]
    repeats = np.diff(np.append(evenly(REPLICATES, len(states)), REPLICATES))
    for rows, part in chunks(joint, CHUNK_CELLS, _incomplete(joint)):
        masks = {b: mask for b, m in enumerate(part.observations) if (mask := np.isnan(m.cells())).any()}
        drawn: dict[int, list[np.ndarray]] = {b: [] for b in masks}
        for state, times in zip(states, repeats, strict=False):
            # Added terms know things about the fitted samples' labels that the blocks do not.
            probabilities = np.eye(joint.k)[state.labels[rows]] if extended else conditional(part, state)
            # The samples' scales hardly depend on their labels, so one estimate serves every draw of those.
            estimated = part.estimated(state.profiles, probabilities.argmax(axis=1))
            for _ in range(times):
                profiles = part.settled(rng, labels := draw_labels(rng, probabilities), estimated)
                for b, mask in masks.items():
                    component = part.components[b]
                    cells = component.cells_given_data(rng, profiles[b], labels)
                    exposure = np.where(mask.all(axis=1), usual[b], component.observed.exposure)
                    drawn[b].append(component.simulate(rng, cells, exposure)[mask])
        for b, mask in masks.items():
            tables[b].append(_summarise(part.observations[b], mask, np.array(drawn.pop(b)), prob))
    found = [table for own in tables for table in own]
    keys, always = ["block", "sample", "feature"], ["estimate", "lower", "upper"]
    cells = pd.concat(found) if found else pd.DataFrame(columns=keys + always)
    units = {model.name: cell_units(model) for model in joint.observations}
    return Imputation(cells.set_index(keys), units, prob, draws.approximate, joint)


def _usual_exposure(draws: Draws, b: int) -> float:
    """Return the fitted samples' average exposure, for the samples that lack the block."""
    observed = draws.joint.observations[b]
    rows = pick(draws, observed.block.rows, affordable_rows(observed.n_features))
    return float(alone(draws.joint, b).take(rows).observations[0].exposure.mean())


def _incomplete(joint: Joint) -> np.ndarray:
    """Find the samples that lack a block or a cell."""
    complete = np.zeros(joint.n, int)
    for model in joint.observations:
        values = model.block.values
        gaps = np.zeros(values.shape[0]) if has_sparse_chunks(values) else np.asarray(values.sum(axis=1))
        complete[model.block.rows] += ~np.isnan(gaps.ravel())
    return np.flatnonzero(complete < len(joint.observations))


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
    drawn.sort(axis=0)
    summaries = np.zeros((3, *mask.shape))
    summaries[:, mask] = drawn.mean(axis=0), drawn[outside - 1], drawn[-outside]
    mean, lower, upper = model.in_units(summaries)[:, mask]
    table = table.assign(estimate=mean, lower=lower, upper=upper)
    if schema.kind == "bernoulli":
        spelt = np.array(schema.levels)[features, (mean > 0.5).astype(int)]
        return table.assign(level=spelt, probability=np.maximum(mean, 1 - mean))
    return table
