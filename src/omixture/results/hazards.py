"""Hazard ratios between groups, by Cox's model with Firth's penalty.

The penalty keeps a ratio and its interval finite when a group has no events, and fades as events accumulate.
"""

import numpy as np
from scipy.optimize import brentq, minimize
from scipy.special import ndtri

from omixture.results.log_rank import RiskSets

#: With this many events in a group and in the reference, the likelihood is near enough Normal not to be profiled.
MANY_EVENTS = 100


class _Cox:
    """The penalised partial likelihood of log hazards b, of which the first is zero.

    ::

        l(b) = sum_c events_c b_c - sum_e log sum_c r_ec exp(b_c) + log det I(b) / 2
        I(b) = sum_e diag(p_e) - p_e p_e',  with p_ec proportional to r_ec exp(b_c)

    Here r_ec counts those at risk at event e. As Efron has it, tied events leave the risk set a share at a time.
    """

    def __init__(self, at_risk: np.ndarray, events: np.ndarray) -> None:
        tied = events.sum(axis=1)
        times = np.repeat(np.arange(len(tied)), tied)
        gone = (np.arange(len(times)) - (tied.cumsum() - tied)[times]) / tied[times]
        self.risks, self.events = at_risk[times] - gone[:, None] * events[times], events.sum(axis=0)

    def terms(self, b: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        """Return l(b), its gradient, and the inverse of I(b) with zeros for the reference."""
        hazards = np.exp(b)
        totals = self.risks @ hazards
        p = self.risks * hazards / totals[:, None]
        information, inverse = (np.diag(p.sum(axis=0)) - p.T @ p)[1:, 1:], np.zeros((len(b), len(b)))
        inverse[1:, 1:] = np.linalg.inv(information)
        leverages = p * (inverse.diagonal() - 2 * p @ inverse)
        penalty = leverages.sum(axis=0) - leverages.sum(axis=1) @ p
        value = self.events @ b - np.log(totals).sum() + np.linalg.slogdet(information)[1] / 2
        return value, self.events - p.sum(axis=0) + penalty / 2, inverse

    def maximum(self, start: np.ndarray, free: np.ndarray, scale: np.ndarray) -> tuple[float, np.ndarray]:
        """Maximise over the free entries, whose standard errors are about `scale`."""
        steps = np.diag(scale)[free]

        def loss(x: np.ndarray) -> tuple[float, np.ndarray]:
            value, gradient, _ = self.terms(start + x @ steps)
            return -value, -steps @ gradient

        if not len(steps):
            return self.terms(start)[0], start
        found = minimize(loss, np.zeros(len(steps)), jac=True, method="BFGS")
        return -found.fun, start + found.x @ steps


def hazard_ratios(sets: RiskSets, reference: int, prob: float) -> np.ndarray:
    """Return groups x (ratio to the reference, lower end, upper end), with intervals by profile likelihood.

    A group with nobody at risk at any event has NaN. The reference must not be one.
    """
    k = sets.events.shape[1]
    others = [c for c in range(k) if c != reference and sets.at_risk[:, c].any()]
    ratios = np.full((k, 3), np.nan)
    if not others:
        return ratios
    cox = _Cox(*(counts[:, [reference, *others]] for counts in sets))
    free, z = np.arange(len(others) + 1) > 0, ndtri((1 + prob) / 2)
    peak, best = cox.maximum(np.zeros(len(free)), free, 1 / np.sqrt(cox.events + 1))
    covariance = cox.terms(best)[2]
    errors = np.sqrt(covariance.diagonal())

    def end(j: int, direction: int) -> float:
        def excess(distance: float) -> float:
            start = best + direction * distance * covariance[j] / errors[j]
            profile = cox.maximum(start, free & (np.arange(len(free)) != j), errors)[0]
            return np.sqrt(2 * max(peak - profile, 0)) - z

        distance = z
        if min(cox.events[0], cox.events[j]) < MANY_EVENTS:
            while excess(distance) < 0:
                distance *= 1.5
            distance = brentq(excess, 0, distance, xtol=1e-5)
        return best[j] + direction * distance * errors[j]

    ratios[reference, 0] = 1
    ratios[others] = np.exp([[best[j], end(j, -1), end(j, 1)] for j in range(1, len(free))])
    return ratios
