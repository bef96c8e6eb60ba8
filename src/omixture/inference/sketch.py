"""A small stand-in for a block, on which many starts can be tried."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, override

import numpy as np

from omixture.model.component import BlockComponent, MeanField, Statistics
from omixture.model.factors import latent
from omixture.model.factors.component import Factors
from omixture.numerics.components import MAX_FACTORS, count_directions


@dataclass(eq=False)
class Sketch(MeanField):
    """A block's leading principal components, as clusters with one covariance.

    This is the factor model with its scores taken as known. It runs under coordinate ascent only.
    """

    rows: np.ndarray
    scores: np.ndarray
    weight: float

    @cached_property
    def _squares(self) -> np.ndarray:
        return self.weight * (self.scores.T @ self.scores)

    @override
    def add_expected_log_likelihood(self, q: latent.Posterior, out: np.ndarray) -> None:
        constant, linear, precision = q.expected
        quadratic = np.einsum("ia,ia->i", self.scores @ precision, self.scores) / 2
        rows = slice(None) if len(self.rows) == len(out) else self.rows
        out[rows] += self.weight * (self.scores @ linear.T + constant - quadratic[:, None])

    @override
    def statistics(self, membership: np.ndarray, local: None = None) -> Statistics:
        weighted = self.weight * (membership if len(self.rows) == len(membership) else membership[self.rows])
        return np.ones(len(weighted)) @ weighted, weighted.T @ self.scores, self._squares

    @override
    def update(self, statistics: Statistics, previous: Any = None) -> latent.Posterior:
        return latent.Posterior(*statistics)


def directions(model: BlockComponent, most: int) -> int:
    """Count a block's principal components that stand above noise, up to a limit."""
    _, variances = model.principal_components(most)
    columns = np.count_nonzero(getattr(model.family, "allowed", np.ones(model.observed.n_features)))
    return count_directions(variances, max(len(model.observed.block.rows), 1), max(int(columns), 1))


def sketch(model: BlockComponent, dimensions: int | None = None, most: int = MAX_FACTORS) -> Any:
    """Sketch a block, by default in as many dimensions as its factors and clusters need."""
    if dimensions is None and isinstance(model, Factors):
        dimensions = model.dimensions
    elif dimensions is None:
        dimensions = min(max(directions(model, most), model.k - 1), most)
    scores = np.ascontiguousarray(model.principal_components(dimensions)[0])
    return Sketch(model.observed.block.rows, scores, model.weight) if scores.size else model
