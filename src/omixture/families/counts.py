"""Sequencing counts, modelled on the log scale."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any, Self, override

import numpy as np
import pandas as pd
from scipy import sparse

from omixture.data.blocks import Block
from omixture.families.base import column_moments
from omixture.families.exposure import size_factors
from omixture.families.normal import Normal


@dataclass(frozen=True, eq=False, repr=False)
class LogCounts(Normal):
    """The `Normal` family for log(1 + count / size factor). This is what ``"counts"`` means.

    A sample's size factor is its total count relative to the average, which removes unequal depth.
    The variance absorbs overdispersion, and the factors absorb correlation between genes. Zeros
    stay zero, so sparse counts stay sparse. Priors and results are on the log scale.
    """

    reference: Any = field(default=None, repr=False, kw_only=True)

    kind = "counts"

    @override
    def resolve(self, block: Block, ids: pd.Index, labels: np.ndarray) -> Self:
        family = replace(self, reference=column_moments(block.values)[1])
        return Normal.resolve(family, block, ids, labels)

    @override
    def modelled(self, block: Block) -> Any:
        counts, depth = block.values, size_factors(block.values, self.reference)
        if not sparse.issparse(counts):
            return np.log1p(counts / depth[:, None])
        data = counts.data / np.repeat(depth, np.diff(counts.indptr))
        return sparse.csr_array((np.log1p(data, out=data), counts.indices, counts.indptr), counts.shape)
