"""What the factor model needs of a block: Normal working values, of which some may be known only to an interval."""

from abc import ABC, abstractmethod
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy.special import ndtr

from omixture.families import Normal
from omixture.families.base import Values
from omixture.families.factored import DEGREES
from omixture.model.factors.censoring import Intervals
from omixture.model.observation.base import Observation
from omixture.numerics.components import noise_share, robust_components, typical_variance

#: Each censored cell is drawn in every sweep, so a block gets no more than this many, in ten times as many cells.
MOST_CENSORED = 5_000_000


def upper_tail(x: Any, xp: Any) -> Any:
    """Return P(Z > x) for a standard normal."""
    return ndtr(-x) if xp is np else xp.erfc(x / np.sqrt(2)) / 2


class NormalScale(Observation, ABC):
    """A block that factors can describe. Members that take `xp` run on NumPy or on PyTensor."""

    family: Any
    #: The dimension of the Normal values.
    normal_dim = "feature"

    @property
    def normal_names(self) -> np.ndarray:
        """The labels of `normal_dim`."""
        return np.array(self.block.schema.features, dtype=object)

    @property
    def owners(self) -> np.ndarray:
        """The feature of each entry of `normal_dim`."""
        return np.arange(self.n_features)

    @property
    @abstractmethod
    def normal(self) -> Normal:
        """The family that holds the Normal values' scaling, and the priors of their offsets and precisions."""

    @property
    @abstractmethod
    def normal_design(self) -> Any:
        """The standardised Normal values, with a stand-in for each that is censored."""

    @property
    @abstractmethod
    def censors(self) -> bool:
        """Whether any cell can be censored."""

    @abstractmethod
    def bounds(self, cells: Any, xp: Any = np) -> tuple[Any, Any]:
        """Return the bounds of the Normal value behind each working value. They are equal if it is exact."""

    @abstractmethod
    def variables(self, mean: Any, precision: Any) -> Values:
        """Return the family's variables for cells whose Normal values have this mean and precision."""

    @abstractmethod
    def profile(self, mean: Any, variance: Any, xp: Any = np) -> Values:
        """Return what a fit reports of clusters whose Normal values have these moments, in the results' units."""

    @cached_property
    def intervals(self) -> Intervals | None:
        """The censored cells, or None if there can be none."""
        if not self.censors:
            return None
        cells, normal = self.cells()[self.block.rows], self.normal
        low, high = ((bound - normal.centre) / normal.scale for bound in self.bounds(np.nan_to_num(cells)))
        rows, columns = map(np.ascontiguousarray, np.nonzero((low < high) & ~np.isnan(cells)))
        return Intervals(rows, columns, low[rows, columns], high[rows, columns])

    def _with_factors(
        self, family: Any, k: int, columns: Any = None, noise: Any = None
    ) -> tuple[Self, float]:
        """Scale the scores' prior from the leading components. Also return the noise: by default, what they leave."""
        _, variances = robust_components(
            replace(self, family=family).embedded(None, columns), max(family.factors + k - 1, 1)
        )
        noise = noise or noise_share(variances, self.n_features)
        scaled = {
            "factor_variance": typical_variance(variances) / noise,
            "degrees": family.degrees or DEGREES,
        }
        return replace(self, family=replace(family, **scaled)), noise
