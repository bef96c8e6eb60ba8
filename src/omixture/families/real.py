"""What the families of real values share: standardising."""

from dataclasses import dataclass, field, replace
from typing import Any, override

import numpy as np
import pandas as pd
from scipy import sparse

from omixture.data.blocks import Block
from omixture.data.designs import PowerDesign, as_dense, power_design
from omixture.families.base import Family


@dataclass(frozen=True, eq=False, repr=False)
class RealFamily(Family):
    """A family whose kernels see (x - centre) / scale, so that no offset or unit costs precision."""

    centre: Any = field(default=None, repr=False, kw_only=True)
    scale: Any = field(default=None, repr=False, kw_only=True)

    @staticmethod
    def centre_for(block: Block, mean: np.ndarray) -> np.ndarray:
        """Centre on the mean, unless that would fill in a sparse block."""
        return np.zeros_like(mean) if sparse.issparse(block.values) else mean

    @override
    def encode(self, block: Block, ids: pd.Index) -> PowerDesign:
        values, log_scale = block.values, np.log(self.scale)
        log_jacobian = np.full(len(block.rows), -log_scale.sum())
        if sparse.issparse(values) and not self.centre.any():
            scaled = (values.data / self.scale[values.indices], values.indices, values.indptr)
            standardised = sparse.csr_array(scaled, values.shape)
        else:
            standardised = as_dense(values) - self.centre
            standardised /= self.scale
            log_jacobian += np.einsum("ij,j->i", np.isnan(standardised), log_scale)
        return replace(power_design(standardised, block.rows, degree=2), log_base=log_jacobian)

    def _symbolic_normal(self, mean: Any, precision: Any, x: Any, observed: Any) -> Any:
        import pytensor.tensor as pt

        x, mean = (x - self.centre) * observed, mean - self.centre
        at_zero = (pt.log(precision / (2 * np.pi)) - precision * mean**2) / 2
        return observed @ at_zero.T + x @ (precision * mean).T - x**2 @ precision.T / 2
