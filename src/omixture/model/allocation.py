"""The prior of the labels."""

from dataclasses import dataclass
from typing import Any, override

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.special import gammaln

from omixture.families.base import Values
from omixture.numerics.jit import boxed, kernel
from omixture.numerics.random import draw_log_gamma, normalise


@dataclass(frozen=True, eq=False)
class Allocation:
    """The prevalences, and each sample's weight for each cluster before its blocks are seen.

    ::

        pi ~ Dirichlet(alpha)        P(z_i = c | pi) ∝ pi_c exp(offset_ic)

    Its values in a chain are ``log_pi``; ``alpha``, if that has a hyperprior; and any ``offsets``, which
    carry the terms that a user added. An offset of minus infinity rules a label out, and so can fix one.
    """

    alpha: np.ndarray

    def concentration(self, labels: np.ndarray, values: Values) -> np.ndarray:
        """Return alpha + counts."""
        return _concentration(values.get("alpha", self.alpha), labels)

    def draw(self, rng: np.random.Generator, labels: np.ndarray, values: Values) -> Values:
        """Draw pi | z ~ Dirichlet(alpha + counts)."""
        return values | {"log_pi": _draw(boxed(rng), values.get("alpha", self.alpha), labels)}

    def urn(self, labels: np.ndarray, values: Values) -> tuple[np.ndarray, float]:
        """Return the clusters' weights with pi integrated out, and how much each member adds to its own."""
        return self.concentration(labels, values), 1.0

    @property
    def classes(self) -> np.ndarray:
        """Number the clusters so that two have the same number if swapping them leaves p(z) unchanged."""
        return np.unique(self.alpha, return_inverse=True)[1]

    def likeliest_order(self, membership: np.ndarray, offsets: np.ndarray | None = None) -> np.ndarray:
        """Find the numbering of a partition that this prior favours most; of equals, largest cluster first."""
        sizes, k = membership.sum(axis=0), len(self.alpha)
        score = gammaln(self.alpha[:, None] + sizes) - 1e-3 * np.outer(np.arange(k) / k, sizes / sizes.sum())
        if offsets is not None:
            score += np.maximum(offsets, -1e6).T @ membership
        return linear_sum_assignment(score, maximize=True)[1]


class HeldAllocation(Allocation):
    """An allocation whose prevalences are fixed, or are drawn by another step."""

    @override
    def draw(self, rng: np.random.Generator, labels: np.ndarray, values: Values) -> Values:
        return values

    @override
    def urn(self, labels: np.ndarray, values: Values) -> tuple[np.ndarray, float]:
        return np.exp(values["log_pi"]), 0.0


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
