"""One loader per file format, each giving the tables that a file holds."""

import importlib
import re
from pathlib import Path
from types import ModuleType
from typing import Any

import pandas as pd

from omixture.errors import InputError
from omixture.io.delimited import read_rows
from omixture.io.layout import Grid, find_table
from omixture.io.sheets import Sheet
from omixture.io.tables import as_text, from_anndata, spell

COMPRESSED = (".gz", ".bz2", ".zst")
EXCEL = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
PARQUET = (".parquet", ".pq")
TEXT = (".csv", ".tsv", ".txt", ".tab", ".dat")
KNOWN = (*TEXT, *EXCEL, *PARQUET, ".h5ad", ".h5mu")
_OBJECTS = (".pkl", ".pickle", ".rds", ".rda", ".rdata")
UNREAD = (*_OBJECTS, ".npy", ".npz", ".mtx", ".h5", ".loom", ".json", ".zip")
DEFAULT_SHEET = re.compile(r"(sheet|tabelle|feuil|hoja|foglio|blad) ?\d*", re.IGNORECASE)


def require(module: str, purpose: str, packages: str | None = None) -> ModuleType:
    """Import an optional package, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        packages = packages or module
        raise InputError(f"{purpose} needs an optional package. Run: pip install {packages}") from error


def split_name(path: Path) -> tuple[str, str]:
    """Give a file's name without its extensions, and the extension that tells its format."""
    path = path.with_suffix("") if path.suffix.lower() in COMPRESSED else path
    suffix = path.suffix.lower()
    return (path.stem if suffix in KNOWN else path.name), suffix


def load(path: Path, encoding: str, decimal: str | None) -> list[Sheet]:
    """Give the tables in a file, as they lie there."""
    if not path.is_file():
        problem = "is a folder. List the files in it" if path.is_dir() else "does not exist. Check the path"
        raise InputError(f"{path} {problem}.")
    suffix = split_name(path)[1]
    if suffix in UNREAD:
        raise InputError(f"{path}: {suffix} files are not read. Save it as CSV, Excel, Parquet or .h5ad.")
    try:
        if suffix in EXCEL:
            return _excel(path, decimal)
        if suffix in PARQUET:
            return [_parquet(path)]
        if suffix == ".h5ad":
            return [_annotated(path, None, require("anndata", f"Reading {path}").read_h5ad(path))]
        if suffix == ".h5mu":
            mdata = require("mudata", f"Reading {path}").read_h5mu(path)
            return [_annotated(path, name, adata) for name, adata in mdata.mod.items()]
        rows, delimiter = read_rows(path, encoding)
    except (InputError, MemoryError):
        raise
    except Exception as error:  # each library has its own exceptions for a damaged file
        remedy = "Check that it is complete and that its extension is right."
        raise InputError(f"{path} could not be read: {error}. {remedy}") from error
    return [find_table(Grid(str(path), rows), delimiter, decimal)]


def _excel(path: Path, decimal: str | None) -> list[Sheet]:
    calamine = require("python_calamine", f"Reading {path}", "python-calamine")
    sheets, notes = [], []
    with calamine.CalamineWorkbook.from_path(path) as book:
        for about in book.sheets_metadata:
            if about.typ != calamine.SheetTypeEnum.WorkSheet:
                continue
            sheet = book.get_sheet_by_name(about.name, load_merged_cells=False)
            cells = sheet.to_python(skip_empty_area=False)
            rows = ((i, [spell(cell) for cell in row]) for i, row in enumerate(cells, 1))
            grid = Grid(f"{path}, sheet {about.name!r}", rows)
            if about.visible != calamine.SheetVisibleEnum.Visible:
                notes.append(f"skipped the hidden sheet {about.name!r}")
            elif grid.filled.any(axis=0).sum() > 1:
                sheets.append(find_table(grid, None, decimal))
                sheets[-1].name = about.name
            elif grid.rows:
                notes.append(f"skipped the sheet {about.name!r}, which has one column")
    if not sheets:
        raise InputError(f"{path} has no sheet with data. It needs a header, and rows that start with an ID.")
    if len(sheets) == 1 and DEFAULT_SHEET.fullmatch(sheets[0].name or ""):
        sheets[0].name = None
    sheets[0].notes += notes
    return sheets


def _parquet(path: Path) -> Sheet:
    frame = pd.read_parquet(path)
    notes = []
    if isinstance(frame.index, pd.RangeIndex) and frame.index.name is None and frame.shape[1]:
        name, first = frame.columns[0], frame.iloc[:, 0]
        named = re.search(r"(^|[\W_])(id|sample|patient|gene)$", str(name), re.IGNORECASE)
        if named or (first.dtype.kind == "O" and first.is_unique):
            frame = frame.set_index(name)
        else:
            notes.append("it has no ID column, so its rows are numbered from 0")
    frame.columns = as_text(frame.columns).rename(None)
    if not len(frame):
        raise InputError(f"{path} has no rows.")
    return Sheet(str(path), frame, notes=notes)


def _annotated(path: Path, name: str | None, adata: Any) -> Sheet:
    place = str(path) if name is None else f"{path}, modality {name!r}"
    return Sheet(place, from_anndata(place, adata), name, oriented=True)
