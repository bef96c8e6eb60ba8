"""The prior that decides which features take part, for every kind of component.

::

    share ~ Uniform(0, 1)        relevant_j ~ Bernoulli(share)
    parameter_j = own_j if relevant_j, otherwise shared_j

A plain profile has a shared value with the same prior. A regression's coefficient is zero when it is
not in use. Learning the share corrects for the number of features: the more noise there is, the more
evidence a feature needs.

A component's part is to supply `features`, whose ``log_bayes`` holds each feature's log Bayes factor for
being relevant, with its parameters integrated out.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, override

import numpy as np
from scipy.special import entr

from omixture.families.base import Declare, Values
from omixture.families.links import Link, LogOdds
from omixture.numerics.jit import boxed, kernel
from omixture.numerics.special import exp, log, psi, softplus

if TYPE_CHECKING:
    from omixture.model.scope import Scope


#: The width of the interval in which the share's log odds are sought.
SLICE = 6.0


@dataclass(frozen=True, eq=False)
class EveryFeature:
    """No selection. `switched` has the dimensions and link of each parameter that selection would switch."""

    switched: dict[str, Any]
    #: The dimension of the features, and whether the parameters have shared values.
    dim: str = "feature"
    pooled: bool = True

    def draw(self, rng: np.random.Generator, features: Any, values: Values, power: float = 1.0) -> Values:
        """Draw the share with the indicators summed out, and then those, with the Bayes factors to this power."""
        return {}

    def summed_out(self, log_bayes: np.ndarray, values: Values) -> np.ndarray:
        """Return each feature's log(1 - share + share * Bayes factor)."""
        return log_bayes

    def update(self, features: Any, previous: np.ndarray | None) -> tuple[np.ndarray | None, float]:
        """Return the mean-field inclusion probabilities, and KL(q || prior) of indicators and share."""
        return None, 0.0

    def sample(self, rng: np.random.Generator, inclusion: Any) -> Values:
        """Draw indicators with these probabilities, then the share's log odds from Beta(1 + in, 1 + out)."""
        return {}

    def switch(self, values: Values) -> Values:
        """Take each switched parameter as the features' own, and put the one in use in its place."""
        return values

    def free(self, links: dict[str, Link]) -> dict[str, Link]:
        """Given the links of a component's parameters, return those of its free variables."""
        return links

    def declare(self, scope: Scope, declare_priors: Callable[[Declare], Any]) -> None:
        """Declare the priors, and whatever switches them."""
        declare_priors(scope.declare)


class Selection(EveryFeature):
    """Feature selection."""

    @override
    def draw(self, rng: np.random.Generator, features: Any, values: Values, power: float = 1.0) -> Values:
        relevant, log_odds = _draw(boxed(rng), power * features.log_bayes, float(values["relevant_share"]))
        return {"relevant": relevant, "relevant_share": np.array(log_odds)}

    @override
    def summed_out(self, log_bayes: np.ndarray, values: Values) -> np.ndarray:
        log_odds = values["relevant_share"]
        return np.logaddexp(0, log_bayes + log_odds) - np.logaddexp(0, log_odds)

    @override
    def update(self, features: Any, previous: np.ndarray | None) -> tuple[np.ndarray, float]:
        p = len(features.log_bayes)
        inclusion = _alternate(features.log_bayes, p / 2 if previous is None else previous.sum())
        count = inclusion.sum()
        log_beta = math.lgamma(1 + count) + math.lgamma(1 + p - count) - math.lgamma(2 + p)
        return inclusion, -log_beta - float(entr(inclusion).sum() + entr(1 - inclusion).sum())

    @override
    def sample(self, rng: np.random.Generator, inclusion: Any) -> Values:
        relevant = (rng.random(len(inclusion)) < inclusion).astype(np.int64)
        count = np.count_nonzero(relevant)
        odds = rng.standard_gamma(1 + count) / rng.standard_gamma(1 + len(relevant) - count)
        return {"relevant": relevant, "relevant_share": np.array(math.log(odds))}

    @override
    def switch(self, values: Values) -> Values:
        own = {f"{name}_own": values[name] for name in self.switched}
        return values | own | {name: self._in_use(np.where, values | own, name) for name in self.switched}

    def _in_use(self, where: Callable, values: dict[str, Any], name: str) -> Any:
        """Apply the switch to arrays, which may have leading axes, or to tensors."""
        dims, whole = self.switched[name].dims, slice(None)
        relevant = values["relevant"][..., *(whole if dim == self.dim else None for dim in dims)]
        shared = values[f"{name}_shared"][..., None, *[whole] * len(dims[1:])] if self.pooled else 0.0
        return where(relevant, values[f"{name}_own"], shared)

    @override
    def free(self, links: dict[str, Link]) -> dict[str, Link]:
        free = {f"{name}_own" if name in self.switched else name: link for name, link in links.items()}
        free |= {f"{name}_shared": link for name, (_, link) in self.switched.items() if self.pooled}
        return free | {"relevant": Link(), "relevant_share": LogOdds()}

    @override
    def declare(self, scope: Scope, declare_priors: Callable[[Declare], Any]) -> None:
        import pymc as pm

        if scope.fixed is None:
            share = scope.add("relevant_share", (), pm.Beta, 1.0, 1.0)
            scope.add("relevant", (self.dim,), pm.Bernoulli, share)
        else:
            scope.add("relevant", (self.dim,), pm.Data, scope.fixed["relevant"])
        declare_priors(scope.declaring("own"))
        if self.pooled:
            declare_priors(scope.declaring("shared"))
        for name, (dims, _) in self.switched.items():
            scope.derive(name, dims, self._in_use(pm.math.switch, scope.variables, name))


@kernel
def _draw(box: Any, log_bayes: np.ndarray, log_odds: float) -> tuple:
    """Draw the share by slice sampling, and the indicators. Given those it would creep, if the evidence were weak."""
    rng, p = box[0], len(log_bayes)
    # Each feature's two terms are scaled so that the larger is one.
    used, unused, relevant = np.empty(p), np.empty(p), np.empty(p, np.int64)
    for j in range(p):
        used[j], unused[j] = exp(min(log_bayes[j], 0.0)), exp(min(-log_bayes[j], 0.0))
    level, start = _log_evidence(used, unused, log_odds) - rng.standard_exponential(), log_odds
    low = start - SLICE * rng.random()
    high = low + SLICE
    while True:
        log_odds = low + (high - low) * rng.random()
        if not _log_evidence(used, unused, log_odds) < level:
            break
        low, high = (log_odds, high) if log_odds < start else (low, log_odds)
    odds = exp(log_odds)
    for j in range(p):
        relevant[j] = rng.random() * (unused[j] + odds * used[j]) >= unused[j]
    return relevant, log_odds


@kernel
def _log_evidence(used: np.ndarray, unused: np.ndarray, log_odds: float) -> float:
    """Return the log density of the share's log odds, up to a constant."""
    odds, total = exp(log_odds), 0.0
    for j in range(len(used)):
        total += log(unused[j] + odds * used[j])
    return total + log_odds - (len(used) + 2) * softplus(log_odds)


@kernel
def _alternate(log_bayes: np.ndarray, count: float) -> np.ndarray:
    inclusion = np.empty_like(log_bayes)
    for _ in range(20):
        log_odds, before, count = psi(1 + count) - psi(1 + len(log_bayes) - count), count, 0.0
        for j in range(len(log_bayes)):
            inclusion[j] = 1 / (1 + exp(min(-log_bayes[j] - log_odds, 700.0)))
            count += inclusion[j]
        if abs(count - before) < 1e-3:
            break
    return inclusion
