"""How a parameter's value, which the kernels work on, relates to its variable, which is in the data's units."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import expit, logit

#: Stands in for log 0, which would give NaN when multiplied by a count of zero.
_LOG_ZERO = -1e100


@dataclass(frozen=True, eq=False)
class Identity:
    """variable = value. Every link takes arrays with any leading axes."""

    def variable(self, value: np.ndarray) -> np.ndarray:
        """Convert a value to the data's units."""
        return value

    def value(self, variable: np.ndarray) -> np.ndarray:
        """Undo `variable`."""
        return variable


type Link = Identity


@dataclass(frozen=True, eq=False)
class Affine(Identity):
    """variable = centre + scale * value."""

    centre: Any
    scale: Any

    def variable(self, value: np.ndarray) -> np.ndarray:
        """Convert a value to the data's units."""
        return self.centre + self.scale * value

    def value(self, variable: np.ndarray) -> np.ndarray:
        """Undo `variable`."""
        return (variable - self.centre) / self.scale


@dataclass(frozen=True, eq=False)
class Log(Identity):
    """variable = scale * exp(value)."""

    scale: Any = 1.0

    def variable(self, value: np.ndarray) -> np.ndarray:
        """Convert a value to the data's units."""
        return self.scale * np.exp(value)

    def value(self, variable: np.ndarray) -> np.ndarray:
        """Undo `variable`."""
        with np.errstate(divide="ignore"):
            return np.maximum(np.log(variable / self.scale), _LOG_ZERO)


class LogOdds(Identity):
    """variable = 1 / (1 + exp(-value))."""

    def variable(self, value: np.ndarray) -> np.ndarray:
        """Convert log odds to a probability."""
        return expit(value)

    def value(self, variable: np.ndarray) -> np.ndarray:
        """Undo `variable`. Certainty gets large odds that a sum over features can still cancel."""
        return np.clip(logit(variable), -700, 700)


class LogSimplex(Log):
    """Probabilities that sum to one."""


@dataclass(frozen=True, eq=False)
class LogLevels(Log):
    """Probabilities, as features x levels, that sum to one over the levels that each feature is `allowed`."""

    allowed: Any = None


class PositiveDefinite(Identity):
    """A symmetric, positive definite matrix."""
