"""Finding the header, the IDs and the values among the rows of a text file or worksheet."""

import re
from collections.abc import Iterable

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from omixture.errors import InputError
from omixture.io.cells import FLAGS, blank_missing, to_numbers
from omixture.io.decimals import with_decimal_points
from omixture.io.sheets import Sheet, typed_frame
from omixture.io.tables import count

# GEO's series matrices mark their comments with "!".
COMMENT = ("#", "!")
ID_NAME = re.compile(r"(sample|patient|subject)[-_. ]?(id|name)?|id", re.IGNORECASE)


class Grid:
    """The rows that are not blank. Cells stay in Arrow, as Python strings would take far more memory."""

    def __init__(self, place: str, rows: Iterable[tuple[int, list[str]]]) -> None:
        self.place = place
        self.rows: list[pa.Array] = []
        lines, marks, firsts = [], [], []
        for line, row in rows:
            cells = pc.utf8_trim_whitespace(pa.array(row, pa.large_string()))
            mark = np.diff(np.frombuffer(cells.buffers()[1], np.int64)[: len(row) + 1]) > 0
            if mark.any():
                self.rows.append(cells)
                lines.append(line)
                marks.append(mark)
                firsts.append(row[mark.argmax()].lstrip())
        self.lines = np.array(lines, dtype=int)
        self.widths = np.array([len(mark) for mark in marks], dtype=int)
        self.comment = np.array([first.startswith(COMMENT) for first in firsts], dtype=bool)
        self.filled = np.zeros((len(marks), self.widths.max(initial=0)), dtype=bool)
        for i, mark in enumerate(marks):
            self.filled[i, : len(mark)] = mark

    def column(self, rows: np.ndarray, column: int) -> list[str]:
        """Give one column's cells."""
        return [self.rows[i][column].as_py() if self.filled[i, column] else "" for i in rows.tolist()]

    def refuse(self, row: int, problem: str) -> InputError:
        """Make an error that names the row's line."""
        return InputError(f"{self.place}, line {self.lines[row]}: {problem}")


def find_table(grid: Grid, delimiter: str | None, decimal: str | None) -> Sheet:
    """Give the table in a grid, as it lies there, with notes on what was skipped or assumed."""
    if len(grid.rows) < 2:
        raise InputError(f"{grid.place} has no data. It needs a header, and rows that start with an ID.")
    header, short = _find_header(grid)
    below = np.arange(header + 1, len(grid.rows))
    # A sample may be called "#1", but its row is as wide as any other.
    remark = grid.comment[below] & (grid.widths[below] != grid.widths[header] + short)
    remark |= grid.comment[below] & (grid.filled[below].sum(axis=1) == 1)
    body = below[~remark]
    if not body.size:
        raise grid.refuse(header, "there is no data below this header.")
    names = [""] * short + grid.rows[header].to_pylist()
    names += [""] * (grid.filled.shape[1] - len(names))
    used = np.flatnonzero(grid.filled[body].any(axis=0) | np.array([bool(name) for name in names]))
    _check_widths(grid, header, body, used, names)

    notes = []
    if header or remark.any():
        skipped = count(header + int(remark.sum()), "title or comment line")
        notes.append(f"skipped {skipped}; the header is line {grid.lines[header]}")
    if (other := _other_id_column(grid, body, used, names)) is not None:
        used = np.array([other, *(j for j in used.tolist() if j != other and names[j])])
        notes.append(f"the IDs were taken from column {names[other]!r}")
    ids = grid.column(body, used[0])
    corner, *columns = (names[j] for j in used.tolist())
    _check_names(grid, header, body, corner, ids, columns)

    first, width = used[0] + 1, len(columns)
    if (np.diff(used) == 1).all():
        parts = [grid.rows[i].slice(first, width) for i in body.tolist()]
    else:
        parts = [grid.rows[i].take(used[1:]) for i in body.tolist()]
    grid.rows.clear()
    text = blank_missing(pa.concat_arrays(parts))
    del parts
    lines = grid.lines[body]
    text, commas = with_decimal_points(
        text,
        delimiter,
        decimal,
        lambda at: f"{grid.place}, line {lines[at // width]}, column {columns[at % width]!r}",
    )
    if commas:
        notes.append("commas were read as decimal marks")
    frame = typed_frame(text, pd.Index(ids, name=corner or None), pd.Index(columns, dtype="str"))
    return Sheet(grid.place, frame, lines=lines, notes=notes)


def _find_header(grid: Grid) -> tuple[int, bool]:
    """Give the first row that names every column, and whether it is one field short, as R writes it."""
    sizes = grid.filled.sum(axis=1)
    broad = ~grid.comment & (2 * sizes > sizes[~grid.comment].max(initial=0))
    if not broad.any():
        broad = sizes == sizes.max()
    start = int(broad.argmax())
    used = np.flatnonzero(grid.filled[start:][~grid.comment[start:] | broad[start:]].any(axis=0))
    doubted = None
    for i in range(len(sizes) - 1):
        complete = grid.filled[i, used[1:]].all()
        short = not complete and grid.widths[i] == grid.widths[i + 1] - 1 and grid.filled[i, used[:-1]].all()
        if complete and not grid.comment[i]:
            if doubted is None or _reads_as_header(grid, i, used):
                return i, False
            break
        if short and doubted is not None:
            break
        if complete or short:
            # A title or comment can have this width by chance, but then the real header follows it.
            follows = (grid.comment[i + 1] and not broad[i + 1]) or _reads_as_header(grid, i + 1, used)
            if short and follows and not grid.comment[i] and _could_be_data(grid, i + 1, used):
                raise grid.refuse(
                    i,
                    "this is either a title, or a header without a name for the ID column. "
                    "Start a title with #, or begin the header with a name such as 'sample'.",
                )
            if not follows and grid.filled[i + 1, used[0]]:
                return i, bool(short)
        elif broad[i] and doubted is None:
            doubted = i
    # The check of its widths then says what is wrong with it.
    return (start if doubted is None else doubted), False


def _could_be_data(grid: Grid, row: int, used: np.ndarray) -> bool:
    """Test whether a row of words has an ID of its own, and only words below it."""
    if row + 1 >= len(grid.rows) or grid.comment[row] or not grid.filled[row : row + 2, used].all():
        return False
    below = grid.rows[row + 1].take(used[1:])
    words = np.isnan(to_numbers(pc.replace_substring(blank_missing(below), ",", "."))).all()
    flags = any(cell.lower() in FLAGS for cell in below.to_pylist())
    return bool(words) and not flags and not ID_NAME.fullmatch(grid.rows[row][used[0]].as_py())


def _reads_as_header(grid: Grid, row: int, used: np.ndarray) -> bool:
    """Test whether a row holds distinct words that do not come again below it."""
    if not grid.filled[row, used[1:]].all():
        return False
    cells = blank_missing(grid.rows[row].take(used[1:]))
    names = cells.to_pylist()
    if None in names or len(set(names)) < 0.9 * len(names) or any(name.lower() in FLAGS for name in names):
        return False
    if not np.isnan(to_numbers(pc.replace_substring(cells, ",", "."))).all():
        return False
    below = np.arange(row + 1, min(row + 200, len(grid.rows)))
    pairs = zip(names[:20], used[1:].tolist(), strict=False)
    return not any(name in grid.column(below, j) for name, j in pairs)


def _check_widths(grid: Grid, header: int, body: np.ndarray, used: np.ndarray, names: list[str]) -> None:
    for j in (j for j in used[1:].tolist() if not names[j]):
        raise grid.refuse(
            body[grid.filled[body, j].argmax()],
            f"field {j + 1} has a value but no name in the header (line {grid.lines[header]}). "
            "Name the column, or look for a stray delimiter or a decimal comma in this line.",
        )
    for i in body[grid.widths[body] <= used[-1]]:
        raise grid.refuse(
            i,
            f"the row has {count(grid.widths[i], 'field')}, but the table has {used[-1] + 1:,} columns. "
            "Check that the file is complete, write NA for missing values, and start comments with #.",
        )


def _other_id_column(grid: Grid, body: np.ndarray, used: np.ndarray, names: list[str]) -> int | None:
    """Find IDs that follow the row numbers of R or pandas, or that are named as IDs further along."""
    corner = names[used[0]]
    if len(used) < 2 + (not corner) or ID_NAME.fullmatch(corner):
        return None
    first = grid.column(body, used[0])
    if corner:
        numeric = not np.isnan(to_numbers(blank_missing(pa.array(first)).drop_null())).any()
        candidates = [j for j in used.tolist() if ID_NAME.fullmatch(names[j])] if numeric else []
    else:
        counted = any(first == [str(i + start) for i in range(len(first))] for start in (0, 1))
        candidates = [int(used[1])] if counted else []
    for j in candidates:
        cells = grid.column(body, j)
        named = ID_NAME.fullmatch(names[j]) or np.isnan(to_numbers(pa.array(cells))).all()
        if named and len(set(cells)) == len(cells):
            return j
    return None


def _check_names(grid: Grid, header: int, body: np.ndarray, corner: str, ids: list, columns: list) -> None:
    if "" in ids:
        row = body[ids.index("")]
        raise grid.refuse(row, "the row has no ID in its first column. Add one, or remove it.")
    if corner in ids and grid.rows[again := body[ids.index(corner)]].equals(grid.rows[header]):
        raise grid.refuse(again, "the header is repeated here. Remove the repeat.")
    if _are_values(ids):
        problem = f"the first column holds values such as {ids[0]}, not IDs. Add a first column of IDs."
        raise grid.refuse(body[0], problem)
    if _are_values(columns, header=True):
        raise grid.refuse(header, f"the first row holds values such as {columns[0]}. Add a header of names.")


def _are_values(cells: list[str], header: bool = False) -> bool:
    text = blank_missing(pa.array(cells, pa.string()))
    numbers = to_numbers(pc.replace_substring(text.drop_null(), ",", "."))
    if not numbers.size or np.isnan(numbers).any():
        return False
    # Spectra and time courses name their columns by increasing numbers.
    if header and len(numbers) > 5 and (np.diff(numbers) > 0).all():
        return False
    repeats = len(cells) > 2 and 2 * len(set(cells)) <= len(cells) + 1
    return bool((numbers > np.floor(numbers)).any()) or (header and repeats)
