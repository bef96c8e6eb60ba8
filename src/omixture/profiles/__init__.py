"""How a block's cluster profiles are tied together: not at all, by feature selection, or by factors."""

import pandas as pd

from omixture.data.blocks import Block
from omixture.families import Family, Normal
from omixture.profiles.base import BlockModel
from omixture.profiles.factors import Factors
from omixture.profiles.independent import Independent
from omixture.profiles.selected import Selected

__all__ = ["BlockModel", "Factors", "Independent", "Selected", "block_model"]


def block_model(
    family: Family, block: Block, samples: pd.Index, k: int, weight: float, select: bool
) -> BlockModel:
    """Choose the structure that a resolved family and the options call for."""
    if isinstance(family, Normal) and family.factors:
        return Factors(family, block, samples, k, weight, select)
    return (Selected if select else Independent)(family, block, samples, k, weight, select)
