"""How findings are printed."""

import textwrap
from collections.abc import Iterable

import pandas as pd


def printed(sentences: Iterable[str], *tables: pd.DataFrame) -> str:
    """List sentences, and then any tables that have rows."""
    lines = [textwrap.fill(text, 100, initial_indent="- ", subsequent_indent="  ") for text in sentences]
    shown = [table.to_string(float_format="{:.3g}".format) for table in tables if len(table)]
    return "\n\n".join(filter(None, ["\n".join(lines), *shown]))
