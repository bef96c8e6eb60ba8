"""A small stand-in for wide blocks, on which many starts can be tried."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, override

import numpy as np

from omixture.inference import sketching
from omixture.model.component import BlockComponent, MeanField, Statistics
from omixture.model.factors import latent
from omixture.model.factors.component import Factors
from omixture.model.factors.robust import RobustFactors
from omixture.model.observation.levels import Thresholded
from omixture.model.sharing import Shared
from omixture.numerics.components import MAX_FACTORS, count_directions, typical_variance

#: Components on which values of k are compared. Factor analysis needs a few to spare, to find the best.
COMPARED_COMPONENTS = 15


class Sketch(NamedTuple):
    """A block's leading principal components, with a row for each of the block's own."""

    model: BlockComponent
    scores: np.ndarray


class Approximation(NamedTuple):
    """Each block's `latent.expected` form and constant, and the divergence of them all from the prior."""

    forms: np.ndarray
    constants: np.ndarray
    kl: float


class Read(NamedTuple):
    """What the labels' update leaves for the other unknowns. The shared factors are integrated out already."""

    forms: np.ndarray
    products: np.ndarray
    #: The shared factors' mean given each label, and their variance.
    mean: np.ndarray
    variance: np.ndarray
    message: None = None


@dataclass(eq=False)
class Sketches(MeanField):
    """Sketched blocks, each as clusters with one covariance.

    This is the factor model with its scores taken as known. It runs under coordinate ascent only, and its latent
    variables are the samples' expected squared distances from their clusters, as blocks x samples.
    """

    sketches: Sequence[Sketch]
    n: int
    k: int

    @cached_property
    def blocks(self) -> sketching.Blocks:
        """The blocks, padded to one size."""
        shared = max(model.shared for model, _ in self.sketches)
        columns = [model.observed.with_regressors(scores) for model, scores in self.sketches]
        known = np.zeros((len(columns), max(own.shape[1] for own in columns), self.n))
        weights, priors, degrees = np.zeros((len(columns), self.n)), [], []
        for b, (model, scores) in enumerate(self.sketches):
            rows, (count, size), q = model.observed.block.rows, columns[b].shape, scores.shape[1]
            known[b, -size:, rows], weights[b, rows] = columns[b], model.weight
            m = getattr(model, "prior_samples", 0.0)
            prior = latent.prior(self.k, model.shared + size - q, q, m, model.weight * count)
            priors.append(prior.padded(self.k + model.shared, shared - model.shared + known.shape[1] - size))
            degrees.append(model.degrees if isinstance(model, RobustFactors) else math.inf)
        stacked = latent.Prior(*map(np.array, zip(*priors, strict=True)))
        return sketching.Blocks(known, weights, np.array(degrees, float), stacked)

    def first_guess(self, membership: np.ndarray) -> Shared:
        """Start the shared factors along the directions in which the blocks agree within clusters."""
        mean, variance = sketching.first_guess(self.blocks, membership.T.copy())
        return Shared(mean.T.copy(), np.sqrt(variance.T.copy()))

    @override
    def add_expected_log_likelihood(self, q: Approximation, out: np.ndarray, latent: Any = None) -> Read:
        distances = sketching.first_distances(self.blocks) if latent is None else latent
        weights = out.T.copy()
        found = sketching.weigh(self.blocks, q.forms, q.constants, distances, weights)
        out[:] = weights.T
        return Read(q.forms, *found)

    @override
    def expect(self, membership: np.ndarray, local: Read | None, shared: Shared) -> tuple[Statistics, Any]:
        blocks, membership = self.blocks, membership.T.copy()
        moments, distances = (
            sketching.expect(blocks, membership, *local[:-1])
            if local
            else sketching.begin(blocks, membership)
        )
        return (moments,), distances

    @override
    def update(self, statistics: Statistics, previous: Any = None) -> Approximation:
        return Approximation(*sketching.update(self.blocks, *statistics))


def directions(model: BlockComponent, most: int) -> int:
    """Count a block's principal components that stand above noise, up to a limit."""
    observed, n = model.observed, max(len(model.observed.block.rows), 1)
    if isinstance(observed, Thresholded) and observed.family.thresholds is not None:
        return min(observed.directions, most)
    if isinstance(model, RobustFactors) and model.family.factors == observed.n_features:  # type: ignore[attr-defined]
        return min(observed.n_features, most)  # Every feature of a narrow block is a score.
    ones = np.ones(observed.n_features)
    columns = np.count_nonzero(getattr(model.family, "allowed", ones))
    return count_directions(model.principal_components(most)[1], n, max(int(columns), 1))


def sketch(model: BlockComponent, dimensions: int | None = None, most: int = MAX_FACTORS) -> Any:
    """Sketch a block, by default in as many dimensions as its factors and clusters need."""
    if dimensions is None and isinstance(model, Factors):
        dimensions = model.dimensions
    elif dimensions is None:
        dimensions = min(max(directions(model, most), model.k - 1), most)
    scores, variances = model.principal_components(dimensions)
    if not scores.size:
        return replace(model, shared=0)
    if isinstance(model, RobustFactors):
        scores = scores * np.sqrt(variances / typical_variance(variances))
    return Sketch(model, scores)


def joined(blocks: list[Any], n: int, k: int) -> list[Any]:
    """Turn blocks into components: one for all that are sketches, and then the rest."""
    sketches = [block for block in blocks if isinstance(block, Sketch)]
    rest = [block for block in blocks if not isinstance(block, Sketch)]
    return [Sketches(sketches, n, k), *rest] if sketches else rest
