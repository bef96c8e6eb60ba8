"""A small stand-in for a block, on which many starts can be tried."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from omixture.joint import Joint
from omixture.numerics.components import MAX_FACTORS, count_directions
from omixture.profiles import BlockModel, Factors, latent
from omixture.profiles.base import Statistics


@dataclass(eq=False)
class Sketch:
    """A block's leading principal components, as clusters with one covariance.

    This is the factor model with its scores taken as known. It runs under coordinate ascent only.
    """

    rows: np.ndarray
    scores: np.ndarray
    weight: float

    @cached_property
    def _squares(self) -> np.ndarray:
        return self.weight * (self.scores.T @ self.scores)

    def add_expected_log_likelihood(self, q: latent.Posterior, out: np.ndarray) -> None:
        """As for a `BlockModel`."""
        constant, linear, precision = q.expected
        quadratic = np.einsum("ia,ia->i", self.scores @ precision, self.scores) / 2
        rows = slice(None) if len(self.rows) == len(out) else self.rows
        out[rows] += self.weight * (self.scores @ linear.T + constant - quadratic[:, None])

    def statistics(self, membership: np.ndarray, local: None = None) -> Statistics:
        """As for a `BlockModel`."""
        weighted = self.weight * (membership if len(self.rows) == len(membership) else membership[self.rows])
        return np.ones(len(weighted)) @ weighted, weighted.T @ self.scores, self._squares

    def update(self, statistics: Statistics, previous: Any = None) -> latent.Posterior:
        """As for a `BlockModel`."""
        return latent.Posterior(*statistics)


def directions(model: BlockModel, most: int) -> int:
    """Count a block's principal components that stand above noise, up to a limit."""
    _, variances = model.components(most)
    columns = np.count_nonzero(getattr(model.family, "allowed", np.ones(model.n_features)))
    return count_directions(variances, max(len(model.block.rows), 1), max(int(columns), 1))


def sketch(model: BlockModel, dimensions: int | None = None, most: int = MAX_FACTORS) -> Any:
    """Sketch a block, by default in as many dimensions as its factors and clusters need."""
    if dimensions is None and isinstance(model, Factors):
        dimensions = model.dimensions
    elif dimensions is None:
        dimensions = min(max(directions(model, most), model.k - 1), most)
    scores = np.ascontiguousarray(model.components(dimensions)[0])
    return Sketch(model.block.rows, scores, model.weight) if scores.size else model


def with_blocks(joint: Joint, blocks: list[Any]) -> Joint:
    """Replace a joint's blocks by stand-ins."""
    return replace(joint, blocks=blocks)
