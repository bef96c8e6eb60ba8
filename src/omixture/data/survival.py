"""Right-censored times, as clinical tables hold them."""

import re
from typing import NamedTuple

import numpy as np
import pandas as pd

from omixture.data.sample_table import aligned
from omixture.errors import InputError
from omixture.io.cells import FLAGS, MISSING
from omixture.io.tables import as_text, count, some, spell

_UNKNOWN = {*MISSING, "unknown", "not reported"}
#: Words that say what happened, whatever their column is called.
_STATES = dict.fromkeys(["alive", "living", "censored", "no event", "diseasefree", "disease free"], 0.0)
_STATES |= dict.fromkeys(["dead", "deceased", "died", "death", "event", "relapse", "relapsed"], 1.0)
_STATES |= dict.fromkeys(["recurred", "recurrence", "progressed", "progression", "recurred/progressed"], 1.0)
_ANSWERS = FLAGS | {"n": 0.0, "y": 1.0}
#: In a column with such a name, a one may well mean that there was no event.
_OPPOSITES = {"censored", "cnsr", "alive", "living", "survived"}
_CODINGS = "Code it as 1 or True for an event, and 0 or False for a censored time."

# The words of columns' names
_ENDPOINTS = {"os", "pfs", "dfs", "dss", "rfs", "efs", "dmfs", "pfi", "dfi", "ttd", "ttp", "ttt", "futime"}
_ENDPOINTS |= {"survival", "surv", "survtime", "followup", "follow", "death", "relapse", "recurrence"}
_ENDPOINTS |= {"progression", "event", "contact"}
_TIMES = {"time", "times", "day", "days", "weeks", "month", "months", "year", "years", "yrs", "duration"}
_EVENTS = {"event", "status", "dead", "death", "died", "censor", "cens", "vital", "fustat"} | _OPPOSITES
_FILLERS = {"overall", "free", "disease", "specific", "last", "up", "to", "in"}


class Followed(NamedTuple):
    """Survival in the order of some samples. Both arrays are NaN for a sample that lacks either value."""

    time: np.ndarray
    event: np.ndarray
    #: How the IDs were matched and the values read.
    notes: list[str]


class Survival:
    """Each sample's time to an event, or to the end of its follow-up.

    Parameters
    ----------
    time
        A Series by sample ID: numbers in any one unit, or time differences, which are taken in days.
        A negative or infinite time counts as unknown, with a note.
    event
        A Series by sample ID: whether the event was seen. It may hold 1 and 0, True and False, yes and no,
        words such as ``Dead`` and ``Alive``, cBioPortal's ``1:DECEASED`` and ``0:LIVING``, or R's 2 and 1.

    Attributes
    ----------
    time, event
        Float Series with one index. An event is 1 and a censored time 0. Both are NaN where either is unknown.
    notes
        What was assumed or left out.
    """

    def __init__(self, time: pd.Series, event: pd.Series) -> None:
        self.notes: list[str] = []
        time, event = _by_sample(time, "time"), _by_sample(event, "event")
        time, event = _times(time, self.notes).align(_events(event, self.notes), join="left")
        if not (known := time.notna() & event.notna()).any():
            raise InputError(
                "No sample has both a time and an event. Index both Series by the same sample IDs."
            )
        self.time, self.event = time.where(known), event.where(known)

    def aligned(self, samples: pd.Index) -> Followed:
        """Give the times and events of these samples, matching IDs as between blocks."""
        both = pd.DataFrame({"time": self.time, "event": self.event})
        table, notes = aligned(both, samples, "survival times")
        time, event = (table[name].to_numpy(float, copy=True) for name in both)
        if not (known := np.count_nonzero(~np.isnan(time))):
            raise InputError("None of the data's samples has both a survival time and an event.")
        if known < len(samples):
            notes.append(f"Survival is known for {known:,} of the {len(samples):,} samples.")
        return Followed(time, event, self.notes + notes)

    def __repr__(self) -> str:
        return (
            f"Survival of {count(self.time.count(), 'sample')}, with {count(int(self.event.sum()), 'event')}"
        )


def _by_sample(values: pd.Series, what: str) -> pd.Series:
    if not isinstance(values, pd.Series):
        raise InputError(f"`{what}` must be a pandas Series by sample ID; got {type(values).__name__}.")
    if (ids := as_text(values.index)).has_duplicates:
        raise InputError(f"`{what}` repeats sample IDs: {some(ids[ids.duplicated()].unique())}.")
    return values.set_axis(ids).rename(what if values.name is None else str(values.name))


def _texts(values: pd.Series) -> pd.Series:
    """Spell the values in lower case, with NaN for every way of saying that one is missing."""
    text = values.astype(object).map(lambda value: spell(value).strip().lower(), na_action="ignore")
    return text.mask(text.isin(_UNKNOWN))


def _times(values: pd.Series, notes: list[str]) -> pd.Series:
    if values.dtype.kind == "m":
        values = values / pd.Timedelta(days=1)
    text = values if values.dtype.kind in "iuf" else _texts(values)
    time = pd.to_numeric(text, errors="coerce").astype(float)
    if (unread := time.isna() & text.notna()).any():
        raise InputError(
            f"The survival time {values.name!r} holds {some(values[unread].unique())}. Give numbers: the time from "
            "the start of follow-up to the event, or to the last contact."
        )
    impossible = (time < 0) | np.isinf(time)
    if impossible.sum() > time.count() / 2:
        raise InputError(
            f"Most values of {values.name!r} are negative or infinite, so it is no survival time."
        )
    if impossible.any():
        notes.append(
            f"{values.name!r} is negative or infinite for {count(impossible.sum(), 'sample')}, whose survival "
            f"counts as unknown: {some(time.index[impossible])}."
        )
    return time.mask(impossible)


def _events(values: pd.Series, notes: list[str]) -> pd.Series:
    text, name = _texts(values), values.name
    levels = sorted(text.dropna().unique())
    # cBioPortal writes a code, a colon and its meaning. Where the meaning is known, it outranks the code.
    states = {level: _STATES.get(level.rpartition(":")[2].strip(), np.nan) for level in levels}
    if not np.isnan(list(states.values())).any():
        return text.map(states).astype(float)
    codes = pd.Series({level: _ANSWERS.get(level, level.partition(":")[0]) for level in levels})
    codes = pd.to_numeric(codes, errors="coerce").fillna(pd.Series(states))
    if not (codes.isin([0, 1]).all() or codes.isin([1, 2]).all()):
        raise InputError(f"The event {name!r} holds {some(values.dropna().unique(), 6)}. {_CODINGS}")
    if _words(name) & _OPPOSITES:
        raise InputError(
            f"By its name, {name!r} may mark the samples with no event. {_CODINGS} Then rename it."
        )
    if codes.max() == 2:
        notes.append(f"In {name!r}, 2 is read as an event and 1 as a censored time, as in R.")
        codes -= 1
    elif codes.min() == 1:
        notes.append(f"{name!r} does not vary, so every time is read as an event.")
    return text.map(codes).astype(float)


def _words(name: object) -> set[str]:
    return set(re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", str(name)).lower()))


def censored_times(table: pd.DataFrame) -> list[str]:
    """Name the columns of numbers that are plainly censored times.

    Such a column is named for an endpoint, like ``OS_MONTHS`` or ``days_to_death``; or for a time, with an event
    beside it, like ``time`` and ``status`` or ``graft_days`` and ``graft_event``.
    """
    events = [_words(name) - _EVENTS for name, values in table.items() if _is_event(values)]
    found = []
    for name, values in table.items():
        if not pd.api.types.is_any_real_numeric_dtype(values) or values.nunique() <= 2:
            continue
        words = _words(name)
        subject = words - _TIMES - _FILLERS
        endpoint = words & _ENDPOINTS and (words & _TIMES or subject <= _ENDPOINTS)
        if endpoint or (words & _TIMES and any(not subject or subject == own for own in events)):
            found.append(str(name))
    return found


def _is_event(values: pd.Series) -> bool:
    if values.nunique() > 4:
        return False
    if _words(values.name) & (_EVENTS - {"status"}):
        return True
    try:
        _events(values.drop_duplicates(), [])
    except InputError:
        return False
    return bool(_words(values.name) & (_EVENTS | _ENDPOINTS))
