"""From a user's tables of covariates, labels and survival to a `Study`."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from omixture.data.blocks import Dataset
from omixture.data.covariates import MOST_COLUMNS, Covariates, without_placeholders
from omixture.data.sample_table import aligned
from omixture.data.study import Known, Outcome, Study
from omixture.data.survival import Survival
from omixture.errors import InputError
from omixture.io.tables import as_text, count, some

#: By block and covariate: the samples' levels that a fit has no effect for, and NA for the others.
type Unseen = dict[tuple[str, str], pd.Series]

#: Besides the usual words for a gap, these mean that a sample has no class.
UNLABELLED = ("unknown", "unlabelled", "unlabeled", "unassigned", "?")


def with_study(data: Dataset, covariates: Any, labels: Any, outcome: Any, predictors: Any) -> Dataset:
    """Check and align what `Mixture` was given, any of which may be None."""
    notes, sources, adjusting = list(data.notes), [], {}
    tables = _told_apart(_tables(data, covariates, predictors, notes))
    for block, table in tables.items():
        # Batches seldom hold the clusters in equal shares. Assuming so would pass a cluster off as a batch's effect.
        sources.append(whole := Covariates.of(table, codes=block is not None))
        notes += _assumed(table, whole)
        if block is not None and (own := Covariates.of(table, True, data.blocks[block].rows)):
            adjusting[block] = own
    known = None if labels is None else _known(labels, data.samples, notes)
    followed = None if outcome is None else _outcome(outcome, data.samples, notes)
    study = Study(adjusting, Covariates.joined(filter(None, sources)), known, followed)
    return replace(data, notes=tuple(dict.fromkeys(notes)), study=study)


def _tables(
    data: Dataset, covariates: Any, predictors: Any, notes: list[str]
) -> dict[str | None, pd.DataFrame]:
    """Align any predictors, under None, and then each block's covariates."""
    tables = {}
    for block, given in [(None, predictors), *_by_block(covariates, data).items()]:
        if given is not None:
            table, matching = aligned(given, data.samples, "predictors" if block is None else "covariates")
            tables[block] = table.apply(without_placeholders)
            notes += matching
    return tables


def _qualified(name: Any, block: str | None) -> str:
    return name if block is None else f"{name} ({block})"


def _told_apart(tables: dict[str | None, pd.DataFrame]) -> dict[str | None, pd.DataFrame]:
    """Add the block's name to columns that share a name and not their values, as each platform's ``batch`` does."""
    first: dict[Any, pd.Series] = {}
    columns = [column for table in tables.values() for column in table.items()]
    clashing = {name for name, values in columns if not values.equals(first.setdefault(name, values))}
    return {b: table.rename(columns={n: _qualified(n, b) for n in clashing}) for b, table in tables.items()}


def _assumed(table: pd.DataFrame, coded: Covariates | None) -> Iterator[str]:
    terms = {term.name: term for term in coded.terms} if coded else {}
    for name, values in table.items():
        if name not in terms:
            yield f"The covariate {name!r} is left out: it does not vary."
            continue
        if terms[name].levels and pd.api.types.is_any_real_numeric_dtype(values):
            yield f"The numbers of {name!r} are taken as categories. As floats they would be a slope."
        if gaps := values.isna().sum():
            yield f"{name!r} is missing for {count(gaps, 'sample')}, which get an effect of their own."


def new_study(
    fitted: Study, data: Dataset, covariates: Any, predictors: Any
) -> tuple[Study, Unseen, list[str]]:
    """Code new samples' covariates as a fit's were. Also return any levels that are new, and notes."""
    if not fitted.predictors:
        given = covariates is not None or predictors is not None
        return Study(), {}, ["The fit has no covariates or predictors, so those given were not used."] * given
    notes, unseen, columns = list[str](), {}, dict[str, pd.Series]()
    for block, own in _tables(data, covariates, predictors, notes).items():
        for name, values in own.items():
            columns[_qualified(name, block)] = values
            columns.setdefault(str(name), values)
    if absent := [term.name for term in fitted.predictors.terms if term.name not in columns]:
        raise InputError(
            f"The fit used {some(absent, 10)}. Give the new samples' values as `covariates` or --annotations."
        )
    table = pd.DataFrame({term.name: columns[term.name] for term in fitted.predictors.terms})
    for term in fitted.predictors.terms:
        if (gaps := table[term.name].isna().sum()) and not term.has_gaps:
            notes.append(
                f"{term.name!r} is missing for {count(gaps, 'sample')}, which are taken as average in it."
            )
        if len(levels := term.unseen(table[term.name]).dropna().unique()):
            notes.append(
                f"The fit has not seen {term.name!r} at {some(levels)}, so the prevalences there are average."
            )
    for block, term in ((block, term) for block, own in fitted.covariates.items() for term in own.terms):
        new = term.unseen(table[term.name])
        if len(levels := new.iloc[data.blocks[block].rows].dropna().unique()) > MOST_COLUMNS:
            raise InputError(
                f"{term.name!r} has {len(levels):,} new levels, and the limit is {MOST_COLUMNS}."
            )
        if len(levels):
            unseen[block, term.name] = new.where(new.isin(levels))
            notes.append(
                f"The effect of {term.name!r} at {some(levels)} on block {block!r} is estimated from the new samples "
                "themselves, which takes several of them."
            )
    coded = {block: Covariates.coded(own.terms, table) for block, own in fitted.covariates.items()}
    return Study(coded, Covariates.coded(fitted.predictors.terms, table)), unseen, list(dict.fromkeys(notes))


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
    values = without_placeholders(labels, UNLABELLED).dropna().astype("category")
    if {-1, 0} <= set(values.cat.categories):
        values = values[values != -1]
        notes.append("In `labels`, -1 is taken to mean unknown, as in scikit-learn.")
    if values.empty:
        raise InputError("`labels` gives no sample a class.")
    table, matching = aligned(values, samples, "labels")
    notes += matching
    classes = table.iloc[:, 0].cat.remove_unused_categories()
    names, codes = classes.cat.categories, classes.cat.codes.to_numpy(np.intp)
    if (used := np.count_nonzero(codes >= 0)) < len(values):
        notes.append(f"Of the {len(values):,} labels, only {used:,} are for samples in the data.")
    if used == len(samples):
        notes.append("Every sample has a label, so none is left to cluster. Leave the unknown ones blank.")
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
