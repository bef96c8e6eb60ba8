"""A censored time whose hazard depends on the cluster.

::

    hazard of sample i at time t  =  risk_c * baseline_m        for z_i = c, and t in interval m
    risk_c ~ Gamma(1, 1)          baseline_m ~ Gamma(1, 1 / rate)

With d_im its events and e_im its time at risk, a sample's log-likelihood is
sum_m d_im log(risk_c baseline_m) - e_im risk_c baseline_m. So each of the two is conjugate given the other. Only
their products are identified.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple, override

import numpy as np

from omixture.data.study import Outcome
from omixture.families.base import Declare, Values
from omixture.families.links import Log
from omixture.model.allocation.part import Part
from omixture.model.component import Unknown
from omixture.numerics.special import digamma, gammaln

#: Rounds of the two mean-field updates, and the size of a Metropolis step in the log of the unidentified scale.
ROUNDS, STEP = 3, 0.7


class Gamma(NamedTuple):
    """Independent Gamma distributions."""

    shape: np.ndarray
    rate: np.ndarray

    @property
    def mean(self) -> np.ndarray:
        """E x."""
        return self.shape / self.rate

    @property
    def mean_log(self) -> np.ndarray:
        """E log x."""
        return digamma(self.shape) - np.log(self.rate)

    def draw_log(self, rng: np.random.Generator) -> np.ndarray:
        """Draw log x."""
        return np.log(rng.standard_gamma(self.shape) / self.rate)

    def divergence(self, rate: float) -> float:
        """Return the divergence from Gamma(1, rate)."""
        negentropy = (
            self.shape * (np.log(self.rate) - 1) - gammaln(self.shape) + (self.shape - 1) * self.mean_log
        )
        return float(np.sum(negentropy - np.log(rate) + rate * self.mean))


class Approximation(NamedTuple):
    """q(risk) q(baseline)."""

    risk: Gamma
    baseline: Gamma
    kl: float


@dataclass(frozen=True, eq=False)
class Hazards(Part):
    """Proportional hazards, with a baseline that is constant within each of a few intervals."""

    outcome: Outcome
    k: int

    @property
    @override
    def unknowns(self) -> dict[str, Unknown]:
        baseline = Unknown(("outcome_interval",), Log())
        return {"outcome_risk": Unknown(("cluster",), Log()), "outcome_baseline": baseline}

    def _risk(self, membership: np.ndarray, baseline: np.ndarray) -> Gamma:
        """Return risk_c | baseline ~ Gamma(1 + events in c, 1 + the sum over c of e_i . baseline)."""
        return Gamma(1 + self.outcome.event @ membership, 1 + self.outcome.at_risk @ baseline @ membership)

    def _baseline(self, membership: np.ndarray, risk: np.ndarray) -> Gamma:
        """Return baseline_m | risk ~ Gamma(1 + events in m, 1 / rate + sum_i e_im risk_i)."""
        outcome = self.outcome
        return Gamma(1 + outcome.events.sum(axis=0), 1 / outcome.rate + membership @ risk @ outcome.at_risk)

    @override
    def draw(self, rng: np.random.Generator, labels: np.ndarray, values: Values) -> Values:
        membership = np.eye(self.k)[labels]
        risk = self._risk(membership, np.exp(values["outcome_baseline"])).draw_log(rng)
        baseline = self._baseline(membership, np.exp(risk)).draw_log(rng)
        # The two draws hardly move the scale that one can pass to the other, which only their priors see.
        shift = STEP * rng.standard_normal()
        log_ratio = shift * (len(risk) - len(baseline)) - np.expm1(shift) * np.exp(risk).sum()
        log_ratio -= np.expm1(-shift) * np.exp(baseline).sum() / self.outcome.rate
        shift *= -rng.standard_exponential() < log_ratio
        return {"outcome_risk": risk + shift, "outcome_baseline": baseline - shift}

    def _log_likelihood(self, log_risk: Any, risk: Any, log_baseline: Any, baseline: Any) -> Any:
        outcome = self.outcome
        events = outcome.event[:, None] * log_risk + (outcome.events @ log_baseline)[:, None]
        return events - (outcome.at_risk @ baseline)[:, None] * risk

    @override
    def offsets(self, values: Values, xp: Any = np) -> Any:
        risk, baseline = values["outcome_risk"], values["outcome_baseline"]
        return self._log_likelihood(risk, xp.exp(risk), baseline, xp.exp(baseline))

    @override
    def update(self, membership: np.ndarray, previous: Approximation | None) -> Approximation:
        risk = previous.risk if previous else Gamma(*np.ones((2, self.k)))
        for _ in range(ROUNDS):
            baseline = self._baseline(membership, risk.mean)
            risk = self._risk(membership, baseline.mean)
        return Approximation(
            risk, baseline, risk.divergence(1.0) + baseline.divergence(1 / self.outcome.rate)
        )

    @override
    def expected(self, q: Approximation) -> np.ndarray:
        return self._log_likelihood(q.risk.mean_log, q.risk.mean, q.baseline.mean_log, q.baseline.mean)

    @override
    def sample(self, rng: np.random.Generator, q: Approximation) -> Values:
        return {"outcome_risk": q.risk.draw_log(rng), "outcome_baseline": q.baseline.draw_log(rng)}

    @override
    def declare(self, declare: Declare) -> None:
        import pymc as pm

        declare("outcome_risk", pm.Gamma, 1.0, 1.0)
        declare("outcome_baseline", pm.Gamma, 1.0, 1 / self.outcome.rate)

    @property
    @override
    def reported(self) -> dict[str, tuple[str, ...]]:
        return {"outcome_hazard": ("cluster", "outcome_interval")}

    @override
    def variables(self, values: Values, xp: Any = np) -> Values:
        return {
            "outcome_hazard": xp.exp(
                values["outcome_risk"][..., None] + values["outcome_baseline"][..., None, :]
            )
        }

    @property
    @override
    def coordinates(self) -> dict[str, np.ndarray]:
        return {"outcome_interval": self.outcome.starts}
