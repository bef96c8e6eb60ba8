"""What a study's design says about its samples, besides their blocks."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from omixture.data.covariates import Covariates

#: The hazard is constant over at most so many intervals, each with at least so many events.
MOST_INTERVALS, FEWEST_EVENTS = 8, 10


class Known(NamedTuple):
    """The classes that some samples are known to have. They are the first clusters."""

    names: tuple[Any, ...]
    #: Each sample's position in `names`, or -1.
    codes: np.ndarray

    def take(self, samples: Any) -> Self:
        """Keep the samples at these positions."""
        return self._replace(codes=self.codes[samples])


@dataclass(frozen=True, eq=False)
class Outcome:
    """Censored times. A sample without one has a time of zero and no event, which says nothing."""

    time: np.ndarray
    event: np.ndarray
    #: Where each interval of constant hazard starts, and the events in a unit of time over all of them.
    starts: np.ndarray
    rate: float

    @classmethod
    def of(cls, time: np.ndarray, event: np.ndarray) -> Self:
        """Divide the time so that the intervals have equally many events. NaN means unknown."""
        time, event = np.where(np.isnan(time + event), 0.0, [time, event])
        intervals = np.clip(int(event.sum()) // FEWEST_EVENTS, 1, MOST_INTERVALS)
        cuts = np.quantile(time[event == 1], np.arange(1, intervals) / intervals)
        return cls(time, event, np.unique([0, *cuts[cuts < time.max()]]), event.sum() / time.sum())

    def take(self, samples: Any) -> Self:
        """Keep the samples at these positions."""
        return replace(self, time=self.time[samples], event=self.event[samples])

    def spent(self, time: np.ndarray) -> np.ndarray:
        """Return how much of each time lies in each interval."""
        return np.clip(time[:, None] - self.starts, 0, np.diff(self.starts, append=np.inf))

    @cached_property
    def at_risk(self) -> np.ndarray:
        """Samples x intervals: the time at risk."""
        return self.spent(self.time)

    @cached_property
    def events(self) -> np.ndarray:
        """Samples x intervals: one where the event happened. An interval includes its end."""
        last = np.searchsorted(self.starts, self.time).clip(1) - 1
        return self.event[:, None] * (last[:, None] == np.arange(len(self.starts)))


@dataclass(frozen=True, eq=False)
class Study:
    """Each part has a row for every sample, and may be absent."""

    #: By block, the covariates that shift its values.
    covariates: dict[str, Covariates] = field(default_factory=dict)
    #: Those that the prevalences depend on: the user's predictors, and then every block's covariates.
    predictors: Covariates | None = None
    known: Known | None = None
    outcome: Outcome | None = None

    def take(self, samples: Any) -> Study:
        """Keep the samples at these positions."""
        parts: Any = (part and part.take(samples) for part in (self.predictors, self.known, self.outcome))
        return Study({name: own.take(samples) for name, own in self.covariates.items()}, *parts)

    def unguided(self) -> Study:
        """Leave out what speaks of the labels directly."""
        return replace(self, known=None, outcome=None)
