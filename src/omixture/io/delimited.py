"""Splitting a text file into rows of cells."""

import csv
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa

from omixture.errors import InputError

# In order of preference. A file of decimal commas splits evenly on commas too.
DELIMITERS = "\t;,|"
SAMPLED_LINES = 30


def read_rows(path: Path, encoding: str) -> tuple[Iterator[tuple[int, list[str]]], str]:
    """Give a file's rows, each with its line number, and its delimiter."""
    with pa.input_stream(str(path), compression="detect") as stream:
        raw = stream.read()
    try:
        lines = raw.decode(encoding).splitlines(keepends=True)
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(
            f"{path}, line {line}: the text is not {error.encoding.upper()}. Save the file as 'CSV UTF-8', "
            "or name its encoding, as in om.read(path, encoding='cp1252') or 'utf-16'."
        ) from None
    except LookupError:
        raise InputError(f"{encoding!r} is not an encoding. Try 'utf-8', 'cp1252' or 'utf-16'.") from None
    for line in (i for i, text in enumerate(lines, 1) if "\0" in text):
        raise InputError(f"{path}, line {line}: there is a NUL byte. Save the file again as 'CSV UTF-8'.")
    delimiter = _delimiter(lines)
    return _rows(path, lines, delimiter), delimiter


def _split(lines: list[str], delimiter: str) -> Any:
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True)


def _delimiter(lines: list[str]) -> str:
    """Choose the delimiter that gives the most lines one width. `csv.Sniffer` fails on titles."""
    sample = [line for line in lines if not line.isspace() and line[0] not in "#!"] or lines
    if len(sample) > SAMPLED_LINES:
        sample = sample[: SAMPLED_LINES - 10] + sample[-10:]

    def even_lines(delimiter: str) -> int:
        try:
            widths = Counter(len(row) for row in _split(sample, delimiter) if len(row) > 1)
        except csv.Error:  # a whole wide line as one field is over the size limit
            return 0
        return max(widths.values(), default=0)

    scores = {delimiter: even_lines(delimiter) for delimiter in DELIMITERS}
    best = max(scores, key=scores.__getitem__)
    # R's write.table separates by spaces, but so does any prose.
    return " " if 2 * scores[best] < len(sample) and even_lines(" ") > max(1, 2 * scores[best]) else best


def _rows(path: Path, lines: list[str], delimiter: str) -> Iterator[tuple[int, list[str]]]:
    reader, line = _split(lines, delimiter), 1
    try:
        for row in reader:
            spanning = [cell for cell in row if len(cell.splitlines()) > 1] if reader.line_num > line else []
            if any(cell.count(delimiter) >= max(1, len(row) - 1) for cell in spanning):
                raise csv.Error("a quoted cell runs on into the next rows")
            yield line, row
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{path}, line {line}: {error}. Look for a quotation mark left open.") from None
