"""CSV output."""

import re
from typing import Any

import numpy as np
import pandas as pd

from omixture.io.files import FilePath, replacing
from omixture.io.tables import as_text

_FORMULA = re.compile(r"[\t\r\n]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")
_NUMBER = re.compile(r"-[0-9]+(\.[0-9]+)?")


def as_plain_text(name: str) -> str:
    """Put an apostrophe before a name that a spreadsheet would run as a formula."""
    return f"'{name}" if _FORMULA.match(name) and not _NUMBER.fullmatch(name) else name


def write_clusters(
    probabilities: pd.DataFrame, outliers: Any, path: FilePath, overwrite: bool = False
) -> None:
    """Write ``sample``, ``cluster``, each cluster's probability, named as approximate if it is, and ``outlier``."""
    approximate = "approximate" in str(probabilities.columns.name)
    table = probabilities.add_prefix("approximate_" * approximate + "probability_")
    table.insert(
        0,
        "cluster",
        np.array(list(map(as_plain_text, as_text(probabilities.columns))))[
            probabilities.to_numpy().argmax(axis=1)
        ],
    )
    table.insert(0, "sample", as_text(probabilities.index).map(as_plain_text))
    table["outlier"] = outliers
    with replacing(path, overwrite) as temporary:
        # With this line ending, a name that holds either character of it is quoted.
        table.to_csv(temporary, index=False, float_format="%.8g", lineterminator="\r\n")
