"""A table as a file holds it, and turning it so that samples are in rows."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from omixture.errors import InputError
from omixture.io.cells import parse, to_numbers
from omixture.io.tables import Table, some

# A table with this many numeric features, and a tenth as many of text, is a matrix with annotations.
MATRIX = 20
# Columns of numbers that describe features, as featureCounts, cBioPortal and BED files have them.
NUMERIC_ANNOTATIONS = {"chr", "chrom", "chromosome", "start", "end", "length", "position", "entrez_gene_id"}
TEXT_ANNOTATIONS = {"description", "comment", "comments", "note", "notes", "remark", "remarks"}
SUMMARIES = {"total", "totals", "grand total", "sum", "mean", "average"}


@dataclass(eq=False)
class Sheet:
    """One table of a file."""

    #: The file, and the sheet within it, for messages.
    place: str
    #: A DataFrame, or a `LabelledMatrix` if `oriented`.
    table: Any
    #: Its name within a file that can hold several.
    name: str | None = None
    #: Each row's line in the file, if it has lines.
    lines: np.ndarray | None = None
    #: Whether the format itself says that samples are in rows.
    oriented: bool = False
    notes: list[str] = field(default_factory=list)

    def row(self, position: int) -> str:
        """Say where a row is."""
        return f"row {position + 1}" if self.lines is None else f"line {self.lines[position]}"


def typed_frame(text: pa.Array, index: pd.Index, columns: pd.Index) -> pd.DataFrame:
    """Make a frame from cells listed row by row: float columns where all are numbers, else text."""
    n, p = len(index), len(columns)
    numbers = to_numbers(text).reshape(n, p)
    words = np.isnan(numbers) & text.is_valid().to_numpy(zero_copy_only=False).reshape(n, p)
    worded = np.flatnonzero(words.any(axis=0))
    frame = pd.DataFrame(numbers, copy=False)
    if worded.size:
        cells = pd.array(text.take((worded[:, None] + p * np.arange(n)).ravel()), dtype="str")
        by_column = {j: cells[i * n : (i + 1) * n] for i, j in enumerate(worded.tolist())}
        texts = pd.DataFrame(by_column, copy=False)
        frame = pd.concat([frame.drop(columns=worded), texts], axis=1).sort_index(axis=1)
    frame.index, frame.columns = index, columns
    return frame


def samples_in_rows(sheet: Sheet, transpose: bool) -> pd.DataFrame:
    """Give a sheet as samples by features, refusing what is neither a sample nor a feature."""
    frame: pd.DataFrame = sheet.table
    numeric = all(dtype.kind in "iuf" for dtype in set(frame.dtypes))
    if not numeric:
        _check_text(sheet, transpose)
    if transpose and (found := [name for name in frame.columns if name.lower() in NUMERIC_ANNOTATIONS]):
        raise _annotation(sheet, f"column {some(found)} describes the features and is not a sample")
    for where, name in ((sheet.row(len(frame) - 1), frame.index[-1]), ("last column", frame.columns[-1])):
        if str(name).lower() in SUMMARIES and (transpose or where != "last column"):
            raise InputError(f"{sheet.place}, {where}: {name!r} summarises the data. Remove or rename it.")
    check_distinct(sheet, transpose)
    if not transpose:
        return frame
    index, columns = frame.columns, frame.index.rename(None)
    if numeric:
        return pd.DataFrame(frame.to_numpy(np.float64).T, index, columns)
    cells = [pa.array(column.astype("str").array, pa.large_string()) for _, column in frame.items()]
    return typed_frame(pa.chunked_array(cells).combine_chunks(), index, columns)


def check_distinct(sheet: Sheet, in_columns: bool = False) -> None:
    """Refuse repeated sample IDs."""
    ids = sheet.table.columns if in_columns else sheet.table.index
    if ids.is_unique:
        return
    repeated = ids[ids.duplicated()][0]
    first, second = np.flatnonzero(ids.isin([repeated]))[:2].tolist()
    where = "header" if in_columns else f"{sheet.row(first)} and {sheet.row(second)}"
    raise InputError(
        f"{sheet.place}, {where}: the sample ID {str(repeated)!r} is repeated. Keep one of them, or give "
        "replicates their own IDs. If these are not sample IDs, put the IDs in the first column, or set "
        "the file's orientation."
    )


def _check_text(sheet: Sheet, transpose: bool) -> None:
    """Refuse a whole row or column of text among numbers. Single cells are judged with their family."""
    frame: pd.DataFrame = sheet.table
    cells = parse(Table(sheet.place, frame, frame.index, tuple(frame.columns), labelled=True))
    number = ~np.isnan(cells.numbers)
    text = np.zeros_like(number)
    for j in np.flatnonzero(cells.has_text).tolist():
        text[cells.text_rows(j), j] = True

    # From here on, samples are in rows.
    text, number = (text.T, number.T) if transpose else (text, number)
    numeric = number.sum(axis=0) >= np.maximum(text.sum(axis=0), 1)
    samples = np.flatnonzero((text[:, numeric].sum(axis=1) > 1) & ~number.any(axis=1))
    features = np.flatnonzero(text.any(axis=0) & ~numeric)
    if numeric.sum() < max(MATRIX, 10 * len(features)):
        names = frame.index if transpose else frame.columns
        features = features[[str(names[j]).lower() in TEXT_ANNOTATIONS for j in features.tolist()]]

    for odd, marks, in_columns in ((samples, text, transpose), (features, text.T, not transpose)):
        if odd.size:
            at = int(odd[0]), int(marks[odd[0]].argmax())
            where = f"column {some(frame.columns[odd], 6)}" if in_columns else sheet.row(at[0])
            word = cells.word(*(at[::-1] if in_columns else at))
            raise _annotation(sheet, f"{where} holds text, such as {word!r}, where data is expected")


def _annotation(sheet: Sheet, problem: str) -> InputError:
    return InputError(
        f"{sheet.place}: {problem}. Remove annotations from the matrix. To cluster on an annotation of the "
        "samples, put it in a file of its own."
    )
