"""What every factor of the labels' prior supplies."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from omixture.families.base import Declare, Values
from omixture.model.component import Unknown


class Part(ABC):
    """Some parameters, and the log weight that they give each sample for each cluster.

    Members that take `xp` run on NumPy or on PyTensor. An approximation `q` has `kl`, its divergence from the prior.
    """

    #: Rough nanoseconds for `draw`.
    cost = 0.0

    @property
    @abstractmethod
    def unknowns(self) -> dict[str, Unknown]:
        """Its values in a chain. Any dimension ``cluster`` comes first."""

    @abstractmethod
    def draw(self, rng: np.random.Generator, labels: np.ndarray, values: Values) -> Values:
        """Draw its values given the labels."""

    def offsets(self, values: Values, xp: Any = np) -> Any:
        """Return samples x clusters: what it adds to ``log_pi``. None means nothing."""
        return None

    @abstractmethod
    def update(self, membership: np.ndarray, previous: Any) -> Any:
        """Return an approximation that suits these label probabilities at least as well as the previous one."""

    @abstractmethod
    def expected(self, q: Any) -> np.ndarray:
        """Return its mean log weights under an approximation, or a lower bound."""

    @abstractmethod
    def sample(self, rng: np.random.Generator, q: Any) -> Values:
        """Draw values from an approximation."""

    def declare(self, declare: Declare) -> None:
        """Declare the priors of its values, other than ``log_pi``."""
        return None

    @property
    def reported(self) -> dict[str, tuple[str, ...]]:
        """The dimensions of the variables that a fit stores for every draw, other than ``pi``."""
        return {}

    def variables(self, values: Values, xp: Any = np) -> Values:
        """Compute the `reported` variables from values, which may have leading axes."""
        return {}

    @property
    def coordinates(self) -> dict[str, np.ndarray]:
        """The labels of its own dimensions."""
        return {}
