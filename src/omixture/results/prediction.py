"""The clusters of new samples."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from omixture.data.conforming import conform
from omixture.errors import InputError
from omixture.families.exposure import ExposureFamily
from omixture.inference.gibbs import assign
from omixture.io.tables import some
from omixture.model.joint import Joint, State
from omixture.results.draws import Draws
from omixture.results.parts import chunks


def predict(draws: Draws, new: Any, exposure: Mapping[str, Any] | None = None) -> pd.DataFrame:
    """Average p(z = c | x, pi, profiles) over the fit's states, which the new samples do not change."""
    joint, notes = on_new_samples(draws, new, exposure)
    states, probabilities = draws.affordable_states(joint), np.empty((joint.n, joint.k))
    for rows, part in chunks(joint):
        probabilities[rows] = sum(conditional(part, state) for state in states) / len(states)
    table = draws.by_cluster(probabilities, joint.samples)
    table.attrs["notes"] = list(notes)
    return table


def conditional(joint: Joint, state: State) -> np.ndarray:
    """Return each sample's label probabilities at one state."""
    return assign(joint, state.prevalence, block_log_likelihoods(joint, state).sum(axis=0)).probabilities


def block_log_likelihoods(joint: Joint, state: State) -> np.ndarray:
    """Return blocks x samples x clusters, with zero where a sample lacks the block."""
    found = np.zeros((len(joint.components), joint.n, joint.k))
    for model, values, out in zip(joint.components, state.profiles, found, strict=True):
        if len(model.observed.block.rows):
            model.add_log_likelihood(values, out)
    return found


def on_new_samples(draws: Draws, new: Any, exposure: Mapping | None) -> tuple[Joint, tuple[str, ...]]:
    """Apply the fit's levels, scaling and priors to new data. Also return what was assumed on the way."""
    data = conform(new, draws.inputs)
    fitted = draws.joint.data.blocks
    used_blocks = {name: data.blocks[name].with_features(fitted[name].schema.features) for name in fitted}
    joint = draws.joint.on(replace(data, blocks=used_blocks))
    if not isinstance(exposure, Mapping | None):
        raise InputError("`exposure` must be a dictionary by block name, as in {'rna': depths}.")
    given, used, blocks = dict(exposure or {}), set(), []
    for model in joint.components:
        family, schema = model.family, model.observed.block.schema
        if isinstance(family, ExposureFamily):
            if names := [name for name in (schema.name, schema.table) if name in given]:
                family = family.exposed(given[names[0]], schema, data.samples)
                used.update(names)
            elif isinstance(getattr(family, "exposure", None), pd.Series) and _unnamed(data.samples):
                # Row 0 of a new array is not the training sample 0, so it must not get that one's exposure.
                family = family.exposed(pd.Series(dtype=float), schema, data.samples)
        blocks.append(model.on(replace(model.observed, family=family)))
    if unused := [name for name in given if name not in used]:
        raise InputError(f"`exposure` names {some(unused)}, but the fit has no such block with an exposure.")
    return replace(joint, components=blocks), data.notes


def _unnamed(samples: pd.Index) -> bool:
    return samples.equals(pd.RangeIndex(len(samples)))
