"""From a block's data to the working values that its family describes, and back."""

from typing import Any

import pandas as pd

from omixture.data.blocks import Block
from omixture.data.covariates import Covariates
from omixture.families import Bernoulli, Categorical, LogCounts, Normal, Ordinal
from omixture.model.observation.base import Observation
from omixture.model.observation.counts import LogNormalised
from omixture.model.observation.levels import OrderedLevels, SharedLevels, Thresholded
from omixture.model.observation.real import Real
from omixture.model.observation.steps import Steps

__all__ = ["LogNormalised", "Observation", "observe"]

_KINDS = {
    LogCounts: LogNormalised,
    Normal: Real,
    Ordinal: OrderedLevels,
    Categorical: SharedLevels,
    Bernoulli: Thresholded,
}


def observe(
    family: Any, block: Block, samples: pd.Index, covariates: Covariates | None = None
) -> Observation:
    """Choose the working values that a family calls for."""
    kind = next((_KINDS[base] for base in _KINDS if isinstance(family, base)), Observation)
    return (Steps if covariates and kind is SharedLevels else kind)(family, block, samples, covariates)
