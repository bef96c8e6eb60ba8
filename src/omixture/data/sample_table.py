"""Tables about the samples, put in the order of the data."""

from typing import Any

import pandas as pd

from omixture.errors import InputError
from omixture.io.matching import match_ids
from omixture.io.opening import is_path
from omixture.io.reading import read_annotations
from omixture.io.tables import as_text, some


def aligned(
    given: Any, samples: pd.Index, what: str = "annotations", *, note_absent: bool = False
) -> tuple[pd.DataFrame, list[str]]:
    """Give a DataFrame, a Series or a file one row for each sample.

    The notes say how their IDs were matched and, with `note_absent`, whether some samples had no row.
    """
    samples = as_text(samples)
    table = read_annotations(given) if is_path(given) else given
    if isinstance(table, pd.Series):
        table = table.to_frame("annotation" if table.name is None else table.name)
    if not isinstance(table, pd.DataFrame):
        raise InputError(f"The {what} must be a DataFrame, a Series or a path; got {type(table).__name__}.")
    table = table.set_axis(as_text(table.index)).set_axis(as_text(table.columns), axis=1)
    for names, kind in ((table.index, "sample IDs"), (table.columns, "column names")):
        if names.has_duplicates:
            raise InputError(f"The {what} repeat {kind}: {some(names[names.duplicated()].unique())}.")
    ids, notes = match_ids({"the fit": samples, f"the {what}": table.index})
    rows = ids[f"the {what}"].get_indexer(ids["the fit"])
    if not (matched := int((rows >= 0).sum())):
        remedy = " ".join(notes) or "Put the IDs in the index, or in a file's first column."
        raise InputError(
            f"The table of {what} shares no sample ID with the data: it has {some(table.index, 1)}, and "
            f"the data have {some(samples, 1)}. {remedy}"
        )
    if note_absent and matched < len(samples):
        notes.append(f"Only {matched:,} of the {len(samples):,} samples are annotated.")
    return table.reset_index(drop=True).reindex(rows).set_axis(samples), notes


def column(table: pd.DataFrame, name: Any) -> pd.Series:
    """Return the column of an aligned table that a user named."""
    if str(name) not in table.columns:
        raise InputError(f"The annotations have no column {name!r}. They have {some(table.columns, 20)}.")
    return table[str(name)]
