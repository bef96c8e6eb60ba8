"""The regression of each feature on the factor scores.

::

    y_ij | f_i, u_i  ~  Normal(offset_j + slopes_j . c_i + loadings_j . f_i, 1 / (u_i * precision_j))
    slopes_j         ~  Normal(0, I / precision_j)
    loadings_j       ~  Normal(0, I / (loading_weight * precision_j)), or zero if feature j is left out

The offset and precision have the `Normal` family's prior. Any covariates are in c_i, and u_i is one unless
samples differ in their noise.
The loadings' weight sets the scores' scale: if it is the number of features, the block measures each
score to within about one unit.
"""

from typing import Any, NamedTuple

import numpy as np

from omixture.families.base import Family, Values
from omixture.numerics.linalg import apply, inverse_roots, log_diagonals, masked_sums, outer_products
from omixture.numerics.special import LOG_2PI, digamma, gammaln


class Moments(NamedTuple):
    """The (expected) log density of a cell, given w = (1, c, f) and u.

    ::

        (log(u) + log_precision_j - log(2 pi)) / 2 - u (precision_j y^2 - 2 y linear_j . w + w' second_j w) / 2
        second_j = linear_j linear_j' / precision_j + spread_j

    The spread is the coefficients' uncertainty, and is absent at a draw. It is a sum of
    `shares` x `covariances`, whose features may share a matrix, and of an outer product of `deviations`.
    """

    log_precision: np.ndarray
    precision: np.ndarray
    linear: np.ndarray
    shares: Any = ()
    covariances: Any = ()
    deviations: np.ndarray | None = None

    def second(self, pooled: bool) -> np.ndarray:
        """Return each feature's E[precision * coefficients coefficients'], or if `pooled`, their sum."""
        second = outer_products(self.linear, 1 / self.precision, pooled)
        if self.deviations is not None:
            second += outer_products(self.deviations, np.ones(len(self.linear)), pooled)
        for share, covariance in zip(self.shares, self.covariances, strict=True):
            share, size = (
                share.sum(keepdims=True) if pooled and len(covariance) == 1 else share,
                covariance.shape[1],
            )
            spread = share[:, None, None] * covariance
            second[:, :size, :size] += spread.sum(axis=0) if pooled else spread
        return second


def moments(values: Values) -> Moments:
    """Return the moments of drawn values."""
    precision, coefficients = (
        np.exp(values["precision"]),
        np.column_stack([values[name] for name in ("offset", "slopes", "loadings") if name in values]),
    )
    return Moments(values["precision"], precision, coefficients * precision[:, None])


class Reading(NamedTuple):
    """What each row's observed cells say about its scores.

    ::

        log p(y_i | f, u) = constant_i + count_i log(u) / 2 - u (squares_i - 2 shift_i . f + f' curvature_i f) / 2
    """

    count: np.ndarray  # type: ignore[assignment]
    constant: np.ndarray
    squares: np.ndarray
    shift: np.ndarray
    curvature: np.ndarray


def read(design: Any, moments: Moments, covariates: np.ndarray) -> Reading:
    """Sum the cells' log densities by row. Complete rows share one curvature."""
    (n, p), second = design.values.shape, moments.second(pooled=design.complete)
    per_cell = np.column_stack([np.ones(p), (moments.log_precision - LOG_2PI) / 2])
    count, constant = (np.tile(per_cell.sum(axis=0), (n, 1)) if design.complete else design.mask @ per_cell).T
    second = second if design.complete else masked_sums(design.mask, second)
    first, squares = design.project(moments.linear), np.zeros((design.rows.max(initial=0) + 1, 1))
    natural = np.array([[np.zeros(p), np.zeros(p), moments.precision]])
    known = np.insert(covariates, 0, 1.0, axis=1)
    size, products = known.shape[1], apply(second[:, :, : known.shape[1]], known)
    design.add_log_likelihood(natural, np.vecdot(products[:, :size] - 2 * first[:, :size], known), squares)
    shift = first[:, size:] - products[:, size:]
    return Reading(count, constant + design.log_base, squares[design.rows, 0], shift, second[:, size:, size:])


def sums(design: Any, scores: np.ndarray, noise: np.ndarray | None = None, spread: Any = None) -> tuple:
    """Return `Posterior`'s sums over observed cells: of u y^2, u y w and u w w'.

    `scores` holds (c, f), and `spread` is u Var(f).
    """
    regressors = np.column_stack([np.ones(len(scores)), scores])
    if noise is None:
        totals, noise = design.pooled, regressors[:, 0]
    else:
        totals = design.totals(np.bincount(design.rows, noise, 1)[:, None].astype(float))
    gram = outer_products(regressors, noise, pooled=design.complete)
    if spread is not None:
        gram[:, -spread.shape[1] :, -spread.shape[1] :] += spread
    gram = gram if design.complete else masked_sums(design.mask.T, gram)
    return totals[0, 2], design.cross(regressors * noise[:, None]), gram


class Posterior:
    """The Normal-Gamma conditional of every feature, both with and without its loadings.

    With w = (1, c, f), K the prior precision of the coefficients and sums over observed cells::

        root' root = (K + sum u w w')^-1      effects = root (K prior_mean + sum u y w)
        shape      = shape_0 + n / 2          rate    = rate_0 + (sum u y^2 + weight_0 mean_0^2 - |effects|^2) / 2

    The root is triangular and the loadings come last, so the model without them is the same with their
    effects set to zero.
    """

    def __init__(self, family: Family, loading_weight: float, covariates: int, *sums: np.ndarray) -> None:
        self.prior, self.loading_weight, (counts, squares, cross, gram) = family.prior, loading_weight, sums
        mean_0, weight_0, shape_0, rate_0 = self.prior
        self.p, size = cross.shape
        self.fixed = fixed = 1 + covariates
        # Features that have the same prior and no missing cells share one matrix.
        offset_weight = weight_0 if np.ptp(weight_0) else weight_0[:1]
        others = np.tile([1.0] * covariates + [loading_weight] * (size - fixed), (len(offset_weight), 1))
        self.prior_weights = np.column_stack([offset_weight, others])
        self.root = inverse_roots(gram + self.prior_weights[:, None] * np.eye(size))
        target = cross.copy()
        target[:, 0] += weight_0 * mean_0
        self.effects = apply(self.root, target)
        self.shape = shape_0 + counts / 2
        known, explained = (np.vecdot(own, own) for own in np.split(self.effects, [fixed], axis=1))
        residual = squares + weight_0 * mean_0**2 - known
        self.rate_without = rate_0 + np.abs(residual) / 2
        self.rate = rate_0 + np.abs(residual - explained) / 2
        occam = log_diagonals(self.root)[:, fixed:].sum(axis=1) + (size - fixed) * np.log(loading_weight) / 2
        self.log_bayes = occam + self.shape * np.log(self.rate_without / self.rate)

    def draw(self, rng: np.random.Generator, relevant: np.ndarray | None = None) -> Values:
        """Draw the precisions, then the coefficients. Loadings that are left out come from the prior."""
        left_out = np.zeros(self.p, bool) if relevant is None else relevant == 0
        gamma = np.maximum(rng.standard_gamma(self.shape), 1e-250)
        precision = gamma / np.where(left_out, self.rate_without, self.rate)
        noise = rng.standard_normal(self.effects.shape) / np.sqrt(precision)[:, None]
        effects = self.effects + noise
        effects[left_out, self.fixed :] = 0
        coefficients = apply(self.root.mT, effects)
        coefficients[left_out, self.fixed :] = noise[left_out, self.fixed :] / np.sqrt(self.loading_weight)
        offset, slopes, loadings = map(np.ascontiguousarray, np.split(coefficients, [1, self.fixed], axis=1))
        values = {"offset": offset[:, 0], "loadings": loadings, "precision": np.log(precision)}
        return values | {"slopes": slopes} if slopes.size else values

    def _part(self, size: int, rate: np.ndarray) -> tuple[np.ndarray, ...]:
        """For the first `size` coefficients, return their mean and scaled covariance, and KL(q || prior)."""
        mean_0, _, shape_0, rate_0 = self.prior
        root, weights, shape = self.root[:, :size, :size], self.prior_weights[:, :size], self.shape
        means, covariance = np.zeros_like(self.effects), root.mT @ root
        means[:, :size] = apply(root.mT, self.effects[:, :size])
        distance = (weights * (means[:, :size] - mean_0[:, None] * np.eye(size)[0]) ** 2).sum(axis=1)
        volume = weights * covariance.diagonal(0, 1, 2) - 1 - np.log(weights) - 2 * log_diagonals(root)
        gamma = (shape - shape_0) * digamma(shape) - gammaln(shape) + gammaln(shape_0)
        gamma += shape_0 * np.log(rate / rate_0) + shape * (rate_0 / rate - 1)
        return means, covariance, gamma + (volume.sum(axis=1) + shape / rate * distance) / 2

    def expected(self, inclusion: np.ndarray | None = None) -> tuple[Moments, float]:
        """Return the moments, mixing the two models by `inclusion`, and the divergence from the prior."""
        inclusion = np.ones(self.p) if inclusion is None else inclusion
        shares, rates = np.array([inclusion, 1 - inclusion]), np.array([self.rate, self.rate_without])
        means, covariances, kl = zip(
            *map(self._part, (self.effects.shape[1], self.fixed), rates), strict=True
        )
        own, without = shares * self.shape / rates
        linear = own[:, None] * means[0] + without[:, None] * means[1]
        deviations = np.sqrt(own * without / (own + without))[:, None] * (means[0] - means[1])
        log_precision = digamma(self.shape) - (shares * np.log(rates)).sum(axis=0)
        expected = Moments(log_precision, own + without, linear, shares, covariances, deviations)
        return expected, float(np.sum(shares * kl))
