"""From a user's tables of covariates, labels and survival to a `Study`."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from omixture.data.blocks import Dataset
from omixture.data.covariates import Covariates
from omixture.data.sample_table import aligned
from omixture.data.study import Known, Outcome, Study
from omixture.data.survival import Survival
from omixture.errors import InputError
from omixture.io.cells import MISSING
from omixture.io.tables import as_text, some


def with_study(data: Dataset, covariates: Any, labels: Any, outcome: Any, predictors: Any) -> Dataset:
    """Check and align what `Mixture` was given, any of which may be None."""
    notes, coded = list(data.notes), dict[int, Covariates | None]()

    def code(given: Any, what: str) -> Covariates | None:
        table, matching = aligned(given, data.samples, what)
        found, assumed = Covariates.of(table, codes=what == "covariates")
        notes.extend([*(note for note in matching if not note.startswith("Only ")), *assumed])
        return found

    tables = by_block(covariates, data)
    for given in tables.values():
        coded[id(given)] = coded[id(given)] if id(given) in coded else code(given, "covariates")
    adjusting = {name: own for name, given in tables.items() if (own := coded[id(given)])}
    # Batches seldom hold the clusters in equal shares. Assuming so would pass a cluster off as a batch's effect.
    sources = [None if predictors is None else code(predictors, "predictors"), *adjusting.values()]
    known = None if labels is None else _known(labels, data.samples, notes)
    followed = None if outcome is None else _outcome(outcome, data.samples, notes)
    study = Study(adjusting, Covariates.joined(filter(None, sources)), known, followed)
    return replace(data, notes=tuple(dict.fromkeys(notes)), study=study)


def by_block(covariates: Any, data: Dataset) -> dict[str, Any]:
    """Give each block its table of covariates, from one for all or a dictionary by block or table."""
    if not isinstance(covariates, Mapping):
        return {} if covariates is None else dict.fromkeys(data.blocks, covariates)
    given = {str(name): table for name, table in covariates.items() if table is not None}
    names = {name: (name, block.schema.table) for name, block in data.blocks.items()}
    if unknown := set(given).difference(*names.values()):
        raise InputError(f"`covariates` names {min(unknown)!r}, but the blocks are {list(data.blocks)}.")
    return {
        name: given.get(name, given.get(table))
        for name, table in names.values()
        if given.keys() & {name, table}
    }


def _known(labels: Any, samples: pd.Index, notes: list[str]) -> Known:
    if isinstance(labels, Mapping):
        labels = pd.Series(labels)
    if not isinstance(labels, pd.Series):
        raise InputError(f"`labels` must be a pandas Series by sample ID; got {type(labels).__name__}.")
    values = labels.astype("category")
    spelt = as_text(values.cat.categories).str.strip()
    values = values.cat.remove_categories(values.cat.categories[spelt.str.lower().isin(MISSING)]).dropna()
    if values.empty:
        raise InputError("`labels` gives no sample a class.")
    table, matching = aligned(values, samples, "labels")
    notes += [note for note in matching if not note.startswith("Only ")]
    classes = table.iloc[:, 0].cat.remove_unused_categories()
    names, codes = classes.cat.categories, classes.cat.codes.to_numpy(np.intp)
    if (used := np.count_nonzero(codes >= 0)) < len(values):
        notes.append(f"Of the {len(values):,} labels, only {used:,} are for samples in the data.")
    if pd.api.types.is_any_real_numeric_dtype(names) and not (names.to_numpy() % 1).any():
        return Known(tuple(map(int, names)), codes)
    if (folded := as_text(names).str.strip().str.lower()).has_duplicates:
        alike = some(names[folded == folded[folded.duplicated()][0]])
        raise InputError(
            f"`labels` has the classes {alike}, which differ only in spaces or case. Spell them alike."
        )
    return Known(tuple(as_text(names)), codes)


def _outcome(outcome: Any, samples: pd.Index, notes: list[str]) -> Outcome:
    if not isinstance(outcome, Survival):
        raise InputError(f"`outcome` must be an `om.Survival(time, event)`; got {type(outcome).__name__}.")
    time, event, assumed = outcome.aligned(samples)
    if not np.nansum(event) or not np.nansum(time):
        raise InputError("The outcome has no events, or no time at risk, among these samples.")
    notes += assumed
    return Outcome.of(time, event)
