"""Whether events occur as often in a chain as they should, allowing for Monte Carlo error."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from omixture.errors import InputError

#: Chains are cut into about this many batches in all, whose spread measures the autocorrelation.
BATCHES = 50
#: With fewer effective draws than this, batches are too short to be independent, and there is no verdict.
FEWEST_EFFECTIVE = 100


class Frequencies(NamedTuple):
    """How often each event occurs, in how many effective draws, as judged from how many batches."""

    value: np.ndarray
    effective: np.ndarray | None = None
    batches: int = 0

    def interval(self, tail: float) -> tuple[np.ndarray, np.ndarray]:
        """Return Clopper-Pearson limits on the effective draws, or the value itself if it is exact."""
        if self.effective is None:
            return self.value, self.value
        # The effective number is itself an estimate, which Student's t allows for.
        size = self.effective * (stats.norm.isf(tail) / stats.t.isf(tail, self.batches - 1)) ** 2
        hits, misses = size * self.value, size * (1 - self.value)
        low, high = stats.beta.ppf(tail, hits, misses + 1), stats.beta.isf(tail, hits + 1, misses)
        return np.where(hits > 0, low, 0.0), np.where(misses > 0, high, 1.0)


def estimate(draws: np.ndarray, events: Callable[[np.ndarray], np.ndarray] = np.asarray) -> Frequencies:
    """Count events in chains x draws x anything. `events` turns draws into draws x events, true or false."""
    pieces = min(-(-BATCHES // len(draws)), draws.shape[1])
    batches = [batch for chain in draws for batch in np.array_split(chain, pieces)]
    sizes = np.array([len(batch) for batch in batches])
    counts = np.array([events(batch).sum(axis=0) for batch in batches])
    total = sizes.sum()
    value = counts.sum(axis=0) / total
    variance = sizes @ (counts / sizes[:, None] - value) ** 2 / (max(len(batches) - 1, 1) * total)
    effective = np.divide(value * (1 - value), variance, out=np.full_like(value, total), where=variance > 0)
    effective = np.minimum(effective, total)
    # An event that few batches see, or miss, says little about its own autocorrelation.
    rare = np.minimum((counts > 0).sum(axis=0), (counts < sizes[:, None]).sum(axis=0)) < BATCHES / 5
    return Frequencies(value, np.where(rare, effective.min(), effective), max(len(batches), 2))


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """The result of `compare`. Print it.

    Attributes
    ----------
    verdict
        ``"agree"``, ``"disagree"``, or ``"inconclusive"`` if the draws move too little to tell.
    explanation
        The reason, in words.
    table
        For each event, worst first: its frequency in the draws and under the reference, and the
        largest difference, in that direction, that Monte Carlo error explains.
    """

    verdict: Literal["agree", "disagree", "inconclusive"]
    explanation: str
    table: pd.DataFrame

    @property
    def ok(self) -> bool:
        """Whether the verdict is ``"agree"``."""
        return self.verdict == "agree"

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        return f"{self.verdict.capitalize()}: {self.explanation}\n{self.table.head(5).round(4).to_string()}"


def judge(
    names: Sequence[str], draws: Frequencies, reference: Frequencies, level: float, doubts: Sequence[str] = ()
) -> Comparison:
    """Find the events whose intervals do not overlap. `level` is shared out among them, by Bonferroni."""
    if not 0 < level < 1:
        raise InputError(f"`level` must lie between 0 and 1; got {level!r}.")
    tail = level / (2 * len(names))
    (low, high), (reference_low, reference_high) = draws.interval(tail), reference.interval(tail)
    difference = draws.value - reference.value
    if_higher = draws.value - low + reference_high - reference.value
    tolerance = np.where(difference > 0, if_higher, high - draws.value + reference.value - reference_low)
    excess = np.abs(difference) / np.maximum(tolerance, 1e-9)
    columns = {"draws": draws.value, "reference": reference.value, "tolerance": tolerance}
    table = pd.DataFrame(columns, pd.Index(names, name="event")).iloc[np.argsort(-excess, kind="stable")]

    doubts = list(doubts)
    for whose, side in (("The draws", draws), ("The reference's draws", reference)):
        if side.effective is not None and (worth := side.effective.min()) < FEWEST_EFFECTIVE:
            need = f"{FEWEST_EFFECTIVE} are needed. Run for longer."
            doubts.append(f"{whose} are worth at most {worth:.0f} independent ones, and {need}")
    if doubts:
        return Comparison("inconclusive", " ".join(doubts), table)
    if failed := int((excess > 1).sum()):
        reason = f"{failed} of {len(names)} probabilities differ by more than Monte Carlo error explains."
        return Comparison("disagree", reason, table)
    reason = f"All {len(names)} probabilities are within Monte Carlo error, which allows up to "
    return Comparison("agree", f"{reason}{tolerance.max():.3f}.", table)
