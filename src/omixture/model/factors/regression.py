"""The regression of each feature on the factor scores.

::

    x_ij | f_i   ~  Normal(offset_j + loadings_j . f_i, 1 / precision_j)
    loadings_j   ~  Normal(0, I / (p * precision_j)), or zero if feature j is left out

The offset and precision have the `Normal` family's prior. Dividing by the number of features p sets
the scores' scale: the block measures each to within about one unit.
"""

from typing import Any, NamedTuple

import numpy as np

from omixture.families.base import Family, Values
from omixture.model.profiles import Conditional
from omixture.numerics.linalg import apply, inverse_roots, log_diagonals, masked_sums, outer_products
from omixture.numerics.special import LOG_2PI, digamma


class Moments(NamedTuple):
    """The (expected) log density of a cell given the scores, with w = (1, f).

    ::

        natural_j . (1, x, x^2) + weight_j (x coefficients_j . w - (coefficients_j . w)^2 / 2)
            - inclusion_j w' covariance_j w / 2

    The last term is the coefficients' uncertainty, and is absent at a draw.
    """

    natural: np.ndarray
    coefficients: np.ndarray
    weight: np.ndarray
    inclusion: Any = None
    covariance: np.ndarray | None = None

    def second(self, pooled: bool) -> np.ndarray:
        """Return each feature's E[precision * coefficients coefficients'], or if `pooled`, their sum."""
        second = outer_products(self.coefficients, self.weight, pooled)
        if self.covariance is None:
            return second
        if pooled and len(self.covariance) == 1:
            return second + self.inclusion.sum() * self.covariance
        spread = self.inclusion[:, None, None] * self.covariance
        return second + (spread.sum(axis=0) if pooled else spread)


def moments(offset: np.ndarray, loadings: np.ndarray, log_precision: np.ndarray) -> Moments:
    """Return the moments of drawn values."""
    precision = np.exp(log_precision)
    return Moments(_noise(precision, log_precision), np.column_stack([offset, loadings]), precision)


def _noise(precision: np.ndarray, log_precision: np.ndarray) -> np.ndarray:
    return np.array([[(log_precision - LOG_2PI) / 2, np.zeros_like(precision), -precision / 2]])


def sums(design: Any, scores: np.ndarray, uncertainty: Any = 0.0) -> tuple[np.ndarray, ...]:
    """Return `Posterior`'s sums over observed cells: of (1, x, x^2), of x w and of w w'."""
    regressors = np.column_stack([np.ones(len(scores)), scores])
    gram = outer_products(regressors, regressors[:, 0], pooled=design.complete)
    gram[:, 1:, 1:] += uncertainty
    gram = gram if design.complete else masked_sums(design.mask.T, gram)
    return design.pooled, design.cross(regressors), gram


class Posterior:
    """The Normal-Gamma conditional of every feature, both with and without its loadings.

    With w = (1, f), K the prior precision of the coefficients and sums over observed cells::

        root' root = (K + sum w w')^-1          effects = root (K prior_mean + sum x w)
        shape      = shape_0 + n / 2            rate    = rate_0 + (sum x^2 + weight_0 mean_0^2 - |effects|^2) / 2

    The root is triangular and the offset comes first, so the model without loadings is the same
    with all effects but the first set to zero.
    """

    def __init__(self, family: Family, totals: np.ndarray, cross: np.ndarray, gram: np.ndarray) -> None:
        self.family, self.totals = family, totals
        mean_0, weight_0, shape_0, rate_0 = family.prior
        self.p, size = cross.shape
        # Features that have the same prior and no missing cells share one matrix.
        offset_weight = weight_0 if np.ptp(weight_0) else weight_0[:1]
        self.prior_weights = np.column_stack([offset_weight, np.full((len(offset_weight), size - 1), self.p)])
        self.root = inverse_roots(gram + self.prior_weights[:, None] * np.eye(size))
        target = cross.copy()
        target[:, 0] += weight_0 * mean_0
        self.effects = apply(self.root, target)
        self.shape = shape_0 + totals[0, 0] / 2
        residual = totals[0, 2] + weight_0 * mean_0**2 - self.effects[:, 0] ** 2
        explained = np.einsum("jd,jd->j", self.effects[:, 1:], self.effects[:, 1:])
        self.rate_without = rate_0 + np.abs(residual) / 2
        self.rate = rate_0 + np.abs(residual - explained) / 2
        occam = log_diagonals(self.root)[:, 1:].sum(axis=1) + (size - 1) * np.log(self.p) / 2
        self.log_bayes = occam + self.shape * np.log(self.rate_without / self.rate)

    def draw(self, rng: np.random.Generator, relevant: np.ndarray | None = None) -> Values:
        """Draw the precisions, then the coefficients. Loadings that are left out come from the prior."""
        left_out = np.zeros(self.p, bool) if relevant is None else relevant == 0
        gamma = np.maximum(rng.standard_gamma(self.shape), 1e-250)
        precision = gamma / np.where(left_out, self.rate_without, self.rate)
        noise = rng.standard_normal(self.effects.shape) / np.sqrt(precision)[:, None]
        effects = self.effects + noise
        effects[left_out, 1:] = 0
        coefficients = apply(self.root.mT, effects)
        coefficients[left_out, 1:] = noise[left_out, 1:] / np.sqrt(self.p)
        offset, loadings = coefficients[:, 0].copy(), coefficients[:, 1:].copy()
        return {"offset": offset, "loadings": loadings, "precision": np.log(precision)}

    def expected(self, inclusion: np.ndarray | None = None) -> tuple[Moments, float]:
        """Return the moments, mixing the two models by `inclusion`, and the divergence from the prior."""
        mean_0, _, _, rate_0 = self.family.prior
        inclusion = np.ones(self.p) if inclusion is None else inclusion
        natural_without, kl_without = Conditional(self.family, self.totals).expected()
        precision, log_precision = self.shape / self.rate, digamma(self.shape) - np.log(self.rate)
        coefficients, covariance = apply(self.root.mT, self.effects), self.root.mT @ self.root

        from_prior = coefficients.copy()
        from_prior[:, 0] -= mean_0
        residual = 2 * (self.rate - rate_0) - (self.prior_weights * from_prior**2).sum(axis=1)
        fitted = coefficients.shape[1] - (self.prior_weights * covariance.diagonal(0, 1, 2)).sum(axis=1)
        log_likelihood = (self.totals[0, 0] * (log_precision - LOG_2PI) - precision * residual - fitted) / 2
        kl = log_likelihood - self.family.log_marginal(self.totals)[0] - self.log_bayes

        natural = inclusion * _noise(precision, log_precision) + (1 - inclusion) * natural_without
        expected = Moments(natural, coefficients, inclusion * precision, inclusion, covariance)
        return expected, inclusion @ kl + (1 - inclusion) @ kl_without
