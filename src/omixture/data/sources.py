"""Turning whatever was passed as data into named tables."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

from omixture.data.tables import Table, as_table, is_instance
from omixture.errors import InputError


def gather(data: Any, features: Mapping[str, Collection[str]] | None = None) -> tuple[list[Table], list[str]]:
    """Give the tables and the notes from reading them. `features` are a fitted model's, by table."""
    notes = list(getattr(data, "notes", ())) if isinstance(data, dict) else []
    if is_instance(data, "mudata", "MuData"):
        data = data.mod
    elif not isinstance(data, Mapping):
        data = {next(iter(features)) if features and len(features) == 1 else "data": data}
    if not data:
        raise InputError("There is no data. Give at least one table, as in {'rna': table}.")
    tables = [as_table(str(name), value) for name, value in data.items()]
    return tables, notes + [note for table in tables for note in table.notes]
