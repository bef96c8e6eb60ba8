"""A small stand-in for a block, on which many starts can be tried."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, override

import numpy as np

from omixture.model.component import BlockComponent, MeanField, Statistics
from omixture.model.factors import latent, tails
from omixture.model.factors.component import Factors
from omixture.model.factors.robust import RobustFactors
from omixture.model.observation.levels import Thresholded
from omixture.model.sharing import Message, Shared
from omixture.numerics.components import MAX_FACTORS, count_directions, typical_variance

#: Components on which values of k are compared. Factor analysis needs a few to spare, to find the best.
COMPARED_COMPONENTS = 15


class Read(NamedTuple):
    """A sketch's log-likelihood under an approximation, the scales that it is given, and its value at distance zero."""

    message: Message
    scale: np.ndarray
    peak: Any


@dataclass(eq=False)
class Sketch(MeanField):
    """A block's leading principal components, as clusters with one covariance.

    This is the factor model with its scores taken as known. It runs under coordinate ascent only.
    """

    rows: np.ndarray
    scores: np.ndarray
    regressors: np.ndarray
    k: int
    weight: float
    #: As in the block's own component.
    degrees: float = math.inf
    prior_samples: float = 0.0
    shared: int = 0

    @property
    def first_scores(self) -> tuple[np.ndarray, ...]:
        """The samples, their scores and their covariates."""
        return self.rows, self.scores, self.regressors

    @cached_property
    def _first_scales(self) -> tails.Scales:
        n, q = self.scores.shape
        return tails.update(self.degrees, q, np.full(n, q))

    @override
    def add_expected_log_likelihood(self, q: latent.Posterior, out: np.ndarray, latent: Any = None) -> Read:
        (constant, precision, linear, quadratic), pull, squares, products = q.expected.given(self.regressors)
        f = self.scores
        v, log_terms = latent or self._first_scales
        peak, scale = self.weight * (constant + log_terms), self.weight * v
        curvatures = scale[:, None] * quadratic[Message.pairs(self.k, len(linear))]
        base = peak - scale * (np.vecdot(f @ precision - 2 * pull, f) + squares) / 2
        slopes = scale[:, None] * (f @ linear.T - products)
        return Read(Message.of(self.rows, self.k, base, slopes, curvatures), scale, peak)

    @override
    def expect(self, membership: np.ndarray, local: Read | None, shared: Shared) -> tuple[Statistics, Any]:
        f, scales = self.scores, self._first_scales
        if local and self.degrees < math.inf:
            distances = 2 * (local.peak - shared.expected(local.message, membership)) / local.scale
            scales = tails.update(self.degrees, f.shape[1], distances)
        scale = self.weight * scales.values
        regressors, gram = shared.weighted(membership, self.rows, self.shared, scale)
        if self.regressors.shape[1]:
            regressors = np.hstack([regressors, scale[:, None] * self.regressors])
            products = regressors.T @ self.regressors
            gram = np.hstack([np.vstack([gram, products[: len(gram)].T]), products])
        return (np.array(self.weight * len(f))[()], gram, regressors.T @ f, f.T * scale @ f), scales

    @override
    def update(self, statistics: Statistics, previous: Any = None) -> latent.Posterior:
        return latent.Posterior(self.k, self.prior_samples, *statistics)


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
    rows, regressors = model.observed.block.rows, model.observed.regressors
    if not isinstance(model, RobustFactors):
        return Sketch(rows, np.ascontiguousarray(scores), regressors, model.k, model.weight)
    scores = np.ascontiguousarray(scores * np.sqrt(variances / typical_variance(variances)))
    return Sketch(
        rows, scores, regressors, model.k, model.weight, model.degrees, model.prior_samples, model.shared
    )
