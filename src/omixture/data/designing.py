"""From a user's tables of covariates, labels and survival to a `Study`."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from omixture.data.blocks import Dataset
from omixture.data.covariates import MOST_COLUMNS, Covariates
from omixture.data.sample_table import aligned
from omixture.data.study import Known, Outcome, Study
from omixture.data.survival import Survival
from omixture.errors import InputError
from omixture.io.cells import MISSING
from omixture.io.tables import as_text, count, some


def with_study(data: Dataset, covariates: Any, labels: Any, outcome: Any, predictors: Any) -> Dataset:
    """Check and align what `Mixture` was given, any of which may be None."""
    notes, coded = list(data.notes), dict[int, Covariates | None]()

    def code(given: Any, what: str) -> Covariates | None:
        table, matching = aligned(given, data.samples, what)
        found, assumed = Covariates.of(table, codes=what == "covariates")
        notes.extend([*(note for note in matching if not note.startswith("Only ")), *assumed])
        return found

    tables = _by_block(covariates, data)
    for given in tables.values():
        coded[id(given)] = coded[id(given)] if id(given) in coded else code(given, "covariates")
    adjusting = {name: own for name, given in tables.items() if (own := coded[id(given)])}
    # Batches seldom hold the clusters in equal shares. Assuming so would pass a cluster off as a batch's effect.
    sources = [None if predictors is None else code(predictors, "predictors"), *adjusting.values()]
    known = None if labels is None else _known(labels, data.samples, notes)
    followed = None if outcome is None else _outcome(outcome, data.samples, notes)
    study = Study(adjusting, Covariates.joined(filter(None, sources)), known, followed)
    return replace(data, notes=tuple(dict.fromkeys(notes)), study=study)


def new_study(
    fitted: Study, data: Dataset, covariates: Any, predictors: Any
) -> tuple[Study, dict[str, pd.Series], list[str]]:
    """Code new samples' covariates as a fit's were. Also return, by covariate, any levels that are new; and notes."""
    if not fitted.predictors:
        if covariates is not None or predictors is not None:
            raise InputError("This fit has no covariates or predictors, so the new samples need none.")
        return Study(), {}, []
    terms, unseen, notes = fitted.predictors.terms, {}, []
    given = [*(covariates.values() if isinstance(covariates, Mapping) else [covariates]), predictors]
    tables = [aligned(one, data.samples, "covariates")[0] for one in given if one is not None]
    table = pd.DataFrame({name: values for own in tables for name, values in own.items()})
    if absent := [term.name for term in terms if term.name not in table]:
        raise InputError(
            f"The fit used {some(absent, 10)}. Give the new samples' values as `covariates` or --annotations."
        )
    for term in terms:
        if (gaps := table[term.name].isna().sum()) and not term.has_gaps:
            notes.append(
                f"{term.name!r} is missing for {count(gaps, 'sample')}, which are taken as average in it."
            )
        if len(levels := (new := term.unseen(table[term.name])).dropna().unique()):
            if len(levels) > MOST_COLUMNS:
                raise InputError(
                    f"{term.name!r} has {len(levels):,} new levels, and the limit is {MOST_COLUMNS}."
                )
            unseen[term.name] = new
            notes.append(
                f"The fit has not seen {term.name!r} at {some(levels)}. Any effect on the blocks is estimated from the "
                "new samples themselves, which takes several of them, and the prevalences are taken as average."
            )
    coded = {name: Covariates.coded(own.terms, table) for name, own in fitted.covariates.items()}
    return Study(coded, Covariates.coded(terms, table)), unseen, notes


def _by_block(covariates: Any, data: Dataset) -> dict[str, Any]:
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
