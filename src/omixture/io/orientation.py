"""Deciding whether each file has its samples in rows or in columns."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from itertools import combinations, product

import pandas as pd

from omixture.errors import InputError
from omixture.io.sheets import Sheet
from omixture.io.tables import as_text

SAMPLE_NAME = re.compile(
    r"tcga[-.].*|gtex[-.].*|(gsm|[sed]rr)\d+|.*[acgt]{12,}(-\d+)?"
    r"|(s|sample|patient|subject|donor|cell|mouse|tumou?r)[-_. ]?\d+",
    re.IGNORECASE,
)
FEATURE_NAME = re.compile(
    r"ens[a-z]*[gtp]\d{6,}.*|cg\d{8}|rs\d+|ilmn_\d+|.*_at|[a-z]{3}[-.](mir|let)[-.].*|chr\w+[-:_]\d+.*"
    r"|(g|f|gene|feature|probe|protein|otu|asv)[-_. ]?\d+",
    re.IGNORECASE,
)
COMMON_GENES = {"ACTB", "GAPDH", "TP53", "EGFR", "MYC", "KRAS", "PTEN", "ESR1", "A1BG", "A2M", "CD4", "XIST"}
SAMPLE_CORNER = re.compile(r"sample|patient|subject|donor|barcode|participant|^cell", re.IGNORECASE)
FEATURE_CORNER = re.compile(
    r"^#?(gene|feature|probe|protein|transcript|mirna|metabolite|otu|taxon|hugo|symbol|ensembl|id_ref)"
    r"s?[-_. ]?(id|name|symbol|gene_id)?$",
    re.IGNORECASE,
)
# Beyond this many rows, genes are as likely as samples, and a wrong guess is too costly to make.
MOST_ROWS_ASSUMED = 10_000
#: By file: the names of its rows, and of its columns.
type Axes = Mapping[str, tuple[set[str], set[str]]]


@dataclass(frozen=True)
class Choice:
    """The axis that holds the samples, 0 for rows or 1 for columns, and the reason."""

    axis: int
    reason: str


def settle(
    sheets: Mapping[str, Sheet],
    given: Mapping[str, Choice],
    known: Mapping[str, pd.Index],
    features: Mapping[str, Collection[str]],
) -> dict[str, Choice]:
    """Orient every sheet: as given, by a fit's `features`, by shared IDs, or by what names look like.

    `known` holds the sample IDs of tables that did not come from files.
    """
    axes = {name: (_names(s.table.index), _names(s.table.columns)) for name, s in sheets.items()}
    choices = dict(given)
    for name in sheets.keys() & features.keys() - choices.keys():
        trained = set(features[name])
        if (axis := _clear_winner([_overlap(names, trained) for names in axes[name][::-1]])) is not None:
            choices[name] = Choice(axis, "its features match the fit's")
    while pending := [name for name in sheets if name not in choices]:
        samples = {name: _names(ids) for name, ids in known.items()}
        samples |= {name: axes[name][choice.axis] for name, choice in choices.items()}
        choices |= (
            _by_settled_samples(pending, axes, samples)
            or _by_shared_names(pending, axes, sheets)
            or _by_appearance(pending, sheets)
        )
    return choices


def _names(index: pd.Index) -> set[str]:
    return set(as_text(index).tolist())


def _overlap(a: set[str], b: set[str]) -> float:
    return len(a & b) / max(1, min(len(a), len(b)))


def _clear_winner(scores: list[float]) -> int | None:
    second, best = sorted(scores)[-2:]
    return scores.index(best) if best > 4 * second else None


def _by_settled_samples(pending: list[str], axes: Axes, samples: Mapping[str, set[str]]) -> dict[str, Choice]:
    for name, other in product(pending, samples):
        if (axis := _clear_winner([_overlap(names, samples[other]) for names in axes[name]])) is not None:
            return {name: Choice(axis, f"they match the IDs in {other}")}
    return {}


def _by_shared_names(pending: list[str], axes: Axes, sheets: Mapping[str, Sheet]) -> dict[str, Choice]:
    for a, b in combinations(pending, 2):
        best = _clear_winner([_overlap(x, y) for x, y in product(axes[a], axes[b])])
        if best is None:
            continue
        first, second = divmod(best, 2)
        # Two files can share their genes while a difference in spelling hides their shared samples.
        if not (_unlikely(sheets[a], first) and _unlikely(sheets[b], second)):
            reason = "they match the IDs in"
            return {a: Choice(first, f"{reason} {b}"), b: Choice(second, f"{reason} {a}")}
    return {}


def _unlikely(sheet: Sheet, axis: int) -> bool:
    against = _appearance(sheet) * (1 if axis else -1)
    return against > 1 or (against == 1 and sheet.table.shape[axis] > sheet.table.shape[1 - axis])


def _by_appearance(pending: list[str], sheets: Mapping[str, Sheet]) -> dict[str, Choice]:
    scores = {name: _appearance(sheets[name]) for name in pending}
    name = max(pending, key=lambda name: abs(scores[name]))
    if scores[name]:
        return {name: Choice(int(scores[name] < 0), "assumed from the names")}
    n, p = sheets[name].table.shape
    if n > max(p, MOST_ROWS_ASSUMED):
        raise InputError(
            f"{sheets[name].place} has {n:,} rows and {p:,} columns, and nothing in it says which are the "
            f"samples. Say what its rows are with {option(name, 'features')}, or 'samples'."
        )
    return {name: Choice(0, "assumed")}


def option(name: str, rows: str) -> str:
    """Show how to set a file's orientation, in Python and on the command line."""
    return f'orientation={{"{name}": "{rows}"}} (--orientation {name}={rows})'


def _appearance(sheet: Sheet) -> int:
    """Score the signs that samples are in rows (positive) or in columns (negative)."""
    corner = str(sheet.table.index.name or "")
    # "sample" counts for less, because some portals write it above a column of genes.
    score = -2 if FEATURE_CORNER.search(corner) else int(bool(SAMPLE_CORNER.search(corner)))
    return score + 2 * (_like_samples(sheet.table.index) - _like_samples(sheet.table.columns))


def _like_samples(index: pd.Index) -> int:
    names = as_text(index[:: max(1, len(index) // 100)]).tolist()
    for sign, pattern in ((1, SAMPLE_NAME), (-1, FEATURE_NAME)):
        if 2 * sum(bool(pattern.fullmatch(name)) for name in names) > len(names):
            return sign
    return -1 if len(COMMON_GENES.intersection(name.upper() for name in _names(index))) > 1 else 0
