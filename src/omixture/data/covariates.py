"""Categories and numbers about each sample, coded as the columns of a regression."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from scipy.linalg import block_diag

from omixture.errors import InputError
from omixture.io import cells
from omixture.io.tables import as_text, some

#: The level that stands for a gap.
MISSING = "(missing)"
#: The most columns that one regression may have. Its cost grows with their cube.
MOST_COLUMNS = 100
#: Whole numbers with no more different values than this are codes, where `Term.of` is told to look for those.
MOST_CODES = 12


class Term(NamedTuple):
    """How one covariate is coded. It holds only text and numbers, so it can be saved as JSON.

    A category has a column for each level but the first. A number has one, and another for its gaps if it has any.
    """

    name: str
    #: Empty for a number.
    levels: tuple[str, ...]
    #: The columns' means, which are subtracted.
    centres: tuple[float, ...]
    #: The change that the priors take as one step: twice a number's standard deviation.
    step: float = 1.0

    @classmethod
    def of(cls, values: pd.Series, codes: bool) -> Self:
        """Choose the coding of a column. With `codes`, whole numbers such as batches 1 to 4 are categories."""
        name, known = str(values.name), values.dropna()
        if pd.api.types.is_any_real_numeric_dtype(values) and not (codes and _are_codes(values)):
            numbers, gaps = _numbers(known), values.isna().mean()
            spread = 2 * numbers.std() if len(numbers) and np.ptp(numbers) else 0.0
            return cls(name, (), (numbers.mean(), *[gaps] * bool(gaps)) if spread else (), spread)
        levels = _spelt(pd.Categorical(known).remove_unused_categories().categories)
        numeric = pd.to_numeric(levels, errors="coerce").notna()
        if (
            len(levels) > MOST_CODES
            and numeric.all()
            and not _is_category(values)
            and values.dtype.kind == "O"
        ):
            return cls.of(pd.to_numeric(values), codes)
        if len(levels) > MOST_CODES and 0.8 < numeric.mean() < 1:
            raise InputError(f"The covariate {name!r} holds numbers, but also {some(levels[~numeric])}.")
        levels = levels.append(pd.Index([MISSING] * (len(known) < len(values)))).unique()
        shares = _text(values).value_counts(normalize=True)
        return cls(name, tuple(levels), tuple(shares[levels[1:]]))

    @property
    def has_gaps(self) -> bool:
        """Whether a gap has an effect of its own."""
        return MISSING in self.levels if self.levels else len(self.centres) > 1

    @property
    def labels(self) -> list[str]:
        """Name each column's effect."""
        if self.levels:
            return [f"{self.name}: {level} vs {self.levels[0]}" for level in self.levels[1:]]
        return [self.name, f"{self.name}: {MISSING}"][: len(self.centres)]

    @property
    def root(self) -> np.ndarray:
        """R such that under effects R b, with b ~ Normal(0, I), any step or change of level has variance one."""
        size = len(self.centres)
        return (
            np.linalg.cholesky((np.eye(size) + 1) / 2) if self.levels else np.diag([1 / self.step, 1][:size])
        )

    def codes(self, columns: np.ndarray) -> np.ndarray:
        """Undo `columns` for a category, giving positions in `levels`."""
        return np.rint((columns + self.centres) @ np.arange(1, len(self.levels))).astype(np.intp)

    def unseen(self, values: pd.Series) -> pd.Series:
        """Return the values that are levels without an effect, and NA in place of the others."""
        text = _text(values)
        return text.where(~text.isin([*self.levels, MISSING]) & bool(self.levels))

    def columns(self, values: pd.Series) -> np.ndarray:
        """Code and centre values. A level or a gap that has no column is put at the average."""
        if self.levels:
            codes = pd.Index(self.levels).get_indexer(pd.Index(_text(values)))[:, None]
            return np.where(
                codes < 0, 0.0, (codes == np.arange(1, len(self.levels))) - np.array(self.centres)
            )
        numbers = _numbers(values)
        both = np.column_stack([numbers, np.isnan(numbers)])[:, : len(self.centres)]
        return np.nan_to_num(both - self.centres)


def _are_codes(values: pd.Series) -> bool:
    """Floats are numbers, unless only their gaps have made them floats."""
    if (known := values.dropna()).empty:
        return False
    whole = pd.api.types.is_integer_dtype(values) or (values.hasnans and not (known % 1).any())
    numbered = known.min() in (0, 1) and known.max() - known.min() < known.nunique() <= len(known) / 3
    return bool(whole and (known.nunique() <= MOST_CODES or numbered))


def _is_category(values: pd.Series) -> bool:
    return isinstance(values.dtype, pd.CategoricalDtype)


def _spelt(levels: Any) -> pd.Index:
    """Write levels as text. A day is the same whether it comes as a date or from a file."""
    return as_text(pd.Index(levels)).astype("str").str.strip().str.removesuffix(" 00:00:00")


def without_placeholders(values: pd.Series, words: Iterable[str] = ()) -> pd.Series:
    """Make gaps of text such as ``NA``, and of any other `words`."""
    if values.dtype.kind != "O":
        return values
    distinct = pd.Index(values.dropna().unique())
    return values.mask(
        values.isin(distinct[_spelt(distinct).str.lower().isin([*cells.MISSING, *words])])
    ).infer_objects()


def _text(values: pd.Series) -> pd.Series:
    codes, distinct = pd.factorize(values)
    return pd.Series(_spelt(distinct).append(pd.Index([MISSING]))[codes], values.index)


def _numbers(values: pd.Series) -> np.ndarray:
    numbers = pd.to_numeric(values, errors="coerce").to_numpy(float, na_value=np.nan)
    if (wrong := ~np.isfinite(numbers) & values.notna().to_numpy()).any():
        sample, value = values.index[wrong][0], values[wrong].iloc[0]
        raise InputError(
            f"The covariate {values.name!r} must be a finite number; sample {str(sample)!r} has {value}."
        )
    return numbers


@dataclass(frozen=True, eq=False)
class Covariates:
    """Some covariates of every sample."""

    terms: tuple[Term, ...]
    #: Samples x the terms' centred columns.
    values: np.ndarray

    @classmethod
    def of(cls, table: pd.DataFrame, codes: bool, rows: Any = slice(None)) -> Self | None:
        """Code the columns of a table that vary among these rows. The table has a row for each sample."""
        terms = [term for _, values in table.iloc[rows].items() if (term := Term.of(values, codes)).centres]
        widths = {term.name: len(term.centres) for term in terms}
        if (total := sum(widths.values())) > (most := min(MOST_COLUMNS, len(table) // 2)):
            widest = max(widths, key=widths.__getitem__)
            raise InputError(
                f"The covariates have {total:,} effects, {widths[widest]:,} of them for {widest!r}, and the limit "
                f"for {len(table):,} samples is {most}. Leave out any IDs, and merge rare levels."
            )
        return cls.coded(terms, table) if terms else None

    @classmethod
    def coded(cls, terms: Iterable[Term], table: pd.DataFrame) -> Self:
        """Apply a coding to a table."""
        return cls(terms := tuple(terms), np.hstack([term.columns(table[term.name]) for term in terms]))

    @classmethod
    def joined(cls, several: Iterable[Self]) -> Self | None:
        """Put covariates side by side, keeping the first of each name."""
        found: dict[str, tuple[Term, np.ndarray]] = {}
        for one in several:
            for term, own in zip(one.terms, one.by_term(one.values.T), strict=True):
                found.setdefault(term.name, (term, own.T))
        terms, values = zip(*found.values(), strict=True) if found else ((), ())
        return cls(terms, np.hstack(values)) if found else None

    def by_term(self, array: np.ndarray) -> list[np.ndarray]:
        """Split an array that has a row for each column."""
        return np.split(array, np.cumsum([len(term.centres) for term in self.terms])[:-1])

    def take(self, samples: Any) -> Self:
        """Keep the samples at these positions."""
        return replace(self, values=self.values[samples])

    @property
    def labels(self) -> np.ndarray:
        """Name each column's effect."""
        return np.array([label for term in self.terms for label in term.labels], dtype=object)

    @cached_property
    def root(self) -> np.ndarray:
        """The terms' `Term.root`s, on a diagonal."""
        return block_diag(*(term.root for term in self.terms))

    @cached_property
    def distinct(self) -> tuple[np.ndarray, np.ndarray]:
        """The different rows of `values`, and which of them each sample has."""
        return np.unique(self.values, axis=0, return_inverse=True)
