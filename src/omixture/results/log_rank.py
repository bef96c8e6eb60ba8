"""The log-rank test of whether groups differ in a censored time."""

from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc

#: The chi-squared distribution is trusted if every group expects this many events.
MANY_EVENTS = 50
#: Permutations: as many as fill this many cells of risk tables, within these limits.
CELLS, FEWEST, MOST = 200_000_000, 999, 9_999
_BATCH_CELLS = 2_000_000


class RiskSets(NamedTuple):
    """Event times x groups: how many were at risk just before each time, and how many had the event at it."""

    at_risk: np.ndarray
    events: np.ndarray

    @classmethod
    def of(cls, time: np.ndarray, event: np.ndarray, groups: np.ndarray, k: int) -> "RiskSets":
        """Count them, for groups numbered from 0 to k - 1."""
        last, times = _last_at_risk(time, event)
        return cls(
            _at_risk(last, times, groups[None], k)[0],
            _tally(last[event], times, groups[None, event], k)[0, 1:],
        )


class LogRank(NamedTuple):
    """The test's result."""

    statistic: float
    degrees: int
    p_value: float
    #: How many permutations gave the p-value, or 0 if the chi-squared distribution did.
    permutations: int
    #: Each group's expected number of events, if all had one hazard.
    expected: np.ndarray
    #: The correlation ratio of the samples' log-rank scores, from 0 to 1.
    strength: float


def log_rank(
    rng: np.random.Generator, time: np.ndarray, event: np.ndarray, groups: np.ndarray, k: int
) -> LogRank:
    """Test that k groups have one hazard.

    With d_t events among n_t at risk, of whom a share p_tc are in group c::

        U_c       = events in c - sum_t d_t p_tc
        V         = sum_t d_t (n_t - d_t) / (n_t - 1) (diag(p_t) - p_t p_t')
        statistic = U' V^-1 U

    If a group expects few events, the statistic is referred to its values under permuted groups. That is exact if
    the groups are censored alike, and since V is recomputed each time it stays right in large samples if not.
    """
    last, times = _last_at_risk(time, event)
    n, d = (counts.sum(axis=1) for counts in RiskSets.of(time, event, groups, k))
    weights, hazard = d * (n - d) / np.maximum(n - 1, 1), np.append(0, np.cumsum(d / n))[last]
    scores = event - hazard

    def tested(assigned: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        shares = _at_risk(last, times, assigned, k) / n[:, None]
        u = _tally(0, 0, assigned, k, scores)[:, 0]
        v = (weights @ shares)[:, None] * np.eye(k) - (shares.mT * weights) @ shares
        values, vectors = np.linalg.eigh(v)
        kept = values > 1e-9 * max(weights.sum(), 1) / max(len(time), 1) ** 0.5
        terms = np.divide((u[:, None] @ vectors)[:, 0] ** 2, values, out=np.zeros_like(values), where=kept)
        return terms.sum(axis=1), kept.sum(axis=1)

    (statistic,), (degrees,) = tested(groups[None])
    sizes, expected = np.bincount(groups, minlength=k), np.bincount(groups, hazard, k)
    if not degrees:
        return LogRank(0.0, 0, 1.0, 0, expected, 0.0)
    strength = np.sqrt(np.sum(np.bincount(groups, scores, k) ** 2 / sizes.clip(1)) / (scores @ scores))
    p_value, permutations = chdtrc(degrees, statistic), 0
    if expected[sizes > 0].min() < MANY_EVENTS:
        cells = len(time) + times * k
        permutations, batch, reached = (
            int(np.clip(CELLS // cells, FEWEST, MOST)),
            _BATCH_CELLS // cells + 1,
            0,
        )
        for done in range(0, permutations, batch):
            permuted = rng.permuted(np.tile(groups, (min(batch, permutations - done), 1)), axis=1)
            reached += int(np.sum(tested(permuted)[0] >= statistic * (1 - 1e-9)))
        p_value = (reached + 1) / (permutations + 1)
    return LogRank(float(statistic), int(degrees), float(p_value), permutations, expected, float(strength))


def _last_at_risk(time: np.ndarray, event: np.ndarray) -> tuple[np.ndarray, int]:
    """Return at how many of the distinct event times each sample was at risk, and how many there are."""
    times = np.unique(time[event])
    return np.searchsorted(times, time, side="right"), len(times)


def _tally(
    last: np.ndarray | int, times: int, assigned: np.ndarray, k: int, weights: np.ndarray | None = None
) -> np.ndarray:
    """Count the samples, or sum their weights, as assignments x values of `last` x groups."""
    shape = len(assigned), times + 1, k
    cells = (np.arange(len(assigned))[:, None] * (times + 1) + last) * k + assigned
    repeated = None if weights is None else np.tile(weights, len(assigned))
    return np.bincount(cells.ravel(), repeated, np.prod(shape)).reshape(shape)


def _at_risk(last: np.ndarray, times: int, assigned: np.ndarray, k: int) -> np.ndarray:
    return _tally(last, times, assigned, k)[:, :0:-1].cumsum(axis=1)[:, ::-1]
