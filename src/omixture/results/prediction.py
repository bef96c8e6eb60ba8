"""The clusters of new samples."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from omixture.data.conforming import conform
from omixture.data.designing import new_study
from omixture.data.placeholders import refuse_placeholders
from omixture.data.scale_check import check_scale
from omixture.errors import InputError
from omixture.families import Normal
from omixture.families.exposure import ExposureFamily
from omixture.inference.gibbs import assign
from omixture.io.tables import some
from omixture.model.joint import Joint, State
from omixture.results import outliers
from omixture.results.draws import Draws
from omixture.results.new_levels import with_new_levels
from omixture.results.parts import alone, chunks


class NewSamples(NamedTuple):
    """A fit applied to new data."""

    #: The fit, with effects for any new batches.
    draws: Draws
    joint: Joint
    #: What was assumed on the way.
    notes: list[str]


def predict(draws: Draws, joint: Joint, notes: list[str]) -> pd.DataFrame:
    """Average p(z = c | x, pi, profiles) over the fit's states, which the new samples do not change."""
    states, probabilities = draws.affordable_states(joint), np.empty((joint.n, joint.k))
    for rows, part in chunks(joint):
        probabilities[rows] = sum(conditional(part, state) for state in states) / len(states)
    table = draws.by_cluster(draws.joint.soften(probabilities), joint.samples)
    far = outliers.unexplained(draws, joint, probabilities.argmax(axis=1))
    table.attrs = {
        "notes": [*notes, *outliers.described(far)],
        "outliers": far.index[far.any(axis=1)].tolist(),
    }
    return table


def conditional(joint: Joint, state: State) -> np.ndarray:
    """Return each sample's label probabilities at one state."""
    return assign(joint, state.prevalence, joint.marginal_log_likelihood(state.profiles)).probabilities


def block_log_likelihoods(joint: Joint, state: State) -> np.ndarray:
    """Return blocks x samples x clusters, with zero where a sample lacks the block."""
    return np.array([alone(joint, b).marginal_log_likelihood([own]) for b, own in enumerate(state.profiles)])


def on_new_samples(
    draws: Draws, new: Any, exposure: Mapping | None, covariates: Any, predictors: Any
) -> NewSamples:
    """Apply the fit's levels, scaling and priors to new data."""
    data = conform(new, draws.inputs)
    fitted = draws.joint.data.blocks
    used_blocks = {name: data.blocks[name].with_features(fitted[name].schema.features) for name in fitted}
    data = replace(data, blocks=used_blocks)
    study, unseen, notes = new_study(draws.joint.allocation.study, data, covariates, predictors)
    joint = draws.joint.on(replace(data, study=study))
    if not isinstance(exposure, Mapping | None):
        raise InputError("`exposure` must be a dictionary by block name, as in {'rna': depths}.")
    given, used, blocks, notes = dict(exposure or {}), set(), [], [*data.notes, *notes]
    for model in joint.components:
        family, schema = model.family, model.observed.block.schema
        if type(family) is Normal and isinstance(trained := fitted[model.name].values, np.ndarray):
            refuse_placeholders(model.observed.block, [np.fmin.reduce(trained), np.fmax.reduce(trained)])
        notes += check_scale(
            model.observed.block, fitted[model.name], any(block == model.name for block, _ in unseen)
        )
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
    return NewSamples(*with_new_levels(draws, replace(joint, components=blocks), unseen), notes)


def _unnamed(samples: pd.Index) -> bool:
    return samples.equals(pd.RangeIndex(len(samples)))
