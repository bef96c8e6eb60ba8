"""How a parameter's value, which the kernels work on, relates to its variable, which is in the data's units."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import expit, logit


@dataclass(frozen=True, eq=False)
class Link:
    """variable = centre + scale * g(value), where g is the identity unless a subclass says otherwise."""

    centre: Any = 0.0
    scale: Any = 1.0

    _g = _inverse = staticmethod(np.asarray)
    #: Values are kept this far from infinity, which would give NaN when multiplied by a count of zero.
    _limit = np.inf

    def variable(self, value: np.ndarray) -> np.ndarray:
        """Convert values, which may have leading axes, to the data's units."""
        return self.centre + self.scale * self._g(value)

    def value(self, variable: np.ndarray) -> np.ndarray:
        """Undo `variable`."""
        with np.errstate(divide="ignore"):
            return np.clip(self._inverse((variable - self.centre) / self.scale), -self._limit, self._limit)


class Standardised(Link):
    """A real number with a centre and a scale."""


class Log(Link):
    """A positive number."""

    _g, _inverse, _limit = np.exp, np.log, 1e100  # type: ignore[assignment]


class LogOdds(Link):
    """A probability. Certainty gets odds that are large, but that a sum over features can still cancel."""

    _g, _inverse, _limit = expit, logit, 700


class LogSimplex(Log):
    """Probabilities that sum to one."""


@dataclass(frozen=True, eq=False)
class LogLevels(Log):
    """Probabilities, as features x levels, that sum to one over the levels that each feature is `allowed`."""

    allowed: Any = None


class PositiveDefinite(Link):
    """A symmetric, positive definite matrix."""
