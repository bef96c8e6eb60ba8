"""Counts on the log scale."""

from dataclasses import replace
from functools import cached_property
from typing import Any, Self, override

import numpy as np
from scipy import sparse

from omixture.data.designs import as_dense
from omixture.families import LogCounts
from omixture.families.base import Values, column_moments
from omixture.families.exposure import size_factors
from omixture.model.observation.real import Real
from omixture.numerics import truncated


class LogNormalised(Real):
    """y = log(1 + count / size factor). A count stands for every y that would round to it."""

    family: LogCounts

    @cached_property
    def _depth(self) -> np.ndarray:
        return size_factors(self.block.values, self.family.reference)

    @property
    @override
    def measured(self) -> Any:
        counts = self.block.values
        if not sparse.issparse(counts):
            return np.log1p(counts / self._depth[:, None])
        data = counts.data / np.repeat(self._depth, np.diff(counts.indptr))
        return sparse.csr_array((np.log1p(data, out=data), counts.indices, counts.indptr), counts.shape)

    @override
    def to_data(self, cells: np.ndarray) -> np.ndarray:
        depth = self.for_every_sample(self._depth, 1.0)[:, None]
        return np.rint(np.expm1(self.in_units(cells).clip(0, 700)) * depth)

    def _log_normalising(self) -> np.ndarray:
        """Return each row's sum of log dy/dx = -y - log size factor."""
        logs, log_depth = self.measured, np.log(self._depth)
        if sparse.issparse(logs):
            return -logs.sum(axis=1) - self.n_features * log_depth
        return -np.nansum(logs + log_depth[:, None], axis=1)

    @override
    def _converted(self) -> tuple[Any, np.ndarray]:
        values, log_jacobian = super()._converted()
        return values, log_jacobian + self._log_normalising()

    @cached_property
    def _bounds(self) -> np.ndarray:
        """For every sample's cells, the least and the greatest working value that rounds to its count."""
        counts = self.for_every_sample(as_dense(self.block.values))
        depth = self.for_every_sample(self._depth, 1.0)[:, None]
        low, high = (self.to_working(np.log1p(np.abs(counts + half) / depth)) for half in (-0.5, 0.5))
        return np.array([np.where(counts == 0, -np.inf, low), high])

    @override
    def log_probability(self, variables: Values) -> np.ndarray:
        low, high = (self._bounds - variables["mean"]) * np.sqrt(variables["precision"])
        # Far out in a tail, a count's interval can be narrower than rounding error.
        return np.where(np.isnan(high), np.nan, truncated.log_masses(np.minimum(low, high - 1e-12), high))

    def log_rounding(self, variables: Values) -> np.ndarray:
        """Return, by sample, the log of the counts' probability over the density that the kernels give them."""
        by_sample = np.nansum(self.log_probability(variables) - super().log_probability(variables), axis=1)
        return by_sample - self._normalising

    @cached_property
    def _normalising(self) -> np.ndarray:
        return self.for_every_sample(self._log_normalising(), 0.0)

    @override
    def resolved(self, labels: np.ndarray, k: int, size: int) -> Self:
        family = replace(self.family, reference=column_moments(self.block.values)[1])
        return Real.resolved(replace(self, family=family), labels, k, size)
