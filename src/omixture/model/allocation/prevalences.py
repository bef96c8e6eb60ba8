"""Prevalences that are the same for every sample."""

from dataclasses import dataclass
from typing import Any, NamedTuple, override

import numpy as np

from omixture.families.base import Values
from omixture.families.links import LogSimplex
from omixture.model.allocation.part import Part
from omixture.model.component import Unknown
from omixture.numerics.jit import boxed, kernel
from omixture.numerics.random import draw_log_gamma, normalise
from omixture.numerics.special import log_rising, psi


class Dirichlet(NamedTuple):
    """q(pi), with its E log pi."""

    concentration: np.ndarray
    log_pi: np.ndarray
    kl: float


@dataclass(frozen=True, eq=False)
class Prevalences(Part):
    """pi ~ Dirichlet(alpha), and P(z_i = c | pi) = pi_c. A chain's values hold ``alpha`` if that has a hyperprior."""

    alpha: np.ndarray

    @property
    @override
    def unknowns(self) -> dict[str, Unknown]:
        return {"log_pi": Unknown(("cluster",), LogSimplex())}

    def concentration(self, labels: np.ndarray, values: Values) -> np.ndarray:
        """Return alpha + counts."""
        return _concentration(values.get("alpha", self.alpha), labels)

    @override
    def draw(self, rng: np.random.Generator, labels: np.ndarray, values: Values) -> Values:
        """Draw pi | z ~ Dirichlet(alpha + counts)."""
        return {"log_pi": _draw(boxed(rng), values.get("alpha", self.alpha), labels)}

    @override
    def update(self, membership: np.ndarray, previous: Any) -> Dirichlet:
        return Dirichlet(*dirichlet(self.alpha, np.ones(len(membership)) @ membership))

    @override
    def expected(self, q: Dirichlet) -> np.ndarray:
        return q.log_pi

    @override
    def sample(self, rng: np.random.Generator, q: Dirichlet) -> Values:
        return Prevalences(q.concentration).draw(rng, np.zeros(0, np.intp), {})


@kernel
def dirichlet(alpha: np.ndarray, counts: np.ndarray) -> tuple:
    """Return the parts of q(pi) = Dirichlet(alpha + counts)."""
    concentration, log_pi, prior, total = (
        np.empty(len(alpha)),
        np.empty(len(alpha)),
        alpha.sum(),
        counts.sum(),
    )
    kl = log_rising(prior, total)
    for c in range(len(alpha)):
        concentration[c] = alpha[c] + counts[c]
        log_pi[c] = psi(concentration[c]) - psi(prior + total)
        kl += counts[c] * log_pi[c] - log_rising(alpha[c], counts[c])
    return concentration, log_pi, kl


@kernel
def _concentration(alpha: np.ndarray, labels: np.ndarray) -> np.ndarray:
    counts = np.zeros(len(alpha))
    for label in labels:
        counts[label] += 1
    return alpha + counts


@kernel
def _draw(box: Any, alpha: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return log pi as log Gamma variates less the log of their sum, so that no prevalence underflows."""
    log_pi = _concentration(alpha, labels)
    for c in range(len(log_pi)):
        log_pi[c] = draw_log_gamma(box[0], log_pi[c])
    log_total = normalise(log_pi.copy().reshape(1, len(log_pi)))[0]
    return log_pi - log_total
