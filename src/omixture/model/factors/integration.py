"""Integrating the factor scores out of a sample's likelihood, in NumPy and as a PyTensor graph."""

from typing import Any, NamedTuple

import numpy as np

from omixture.model.factors import latent, regression
from omixture.numerics.linalg import apply, inverse_roots, log_diagonals, masked_sums
from omixture.numerics.special import LOG_2PI


class Scores(NamedTuple):
    """The scores' conditional: f_i | z_i = c ~ Normal(own_i + covariance_i linear_c, covariance_i)."""

    own: np.ndarray
    root: np.ndarray
    covariance: np.ndarray
    linear: np.ndarray
    log_likelihood: np.ndarray


def _weigh(density: Any, weight: float, identity: Any, q: Any) -> Any:
    """Raise p(f | z) to the block's weight. Below one, a standard normal takes up the rest."""
    rest = max(1 - weight, 0)
    constant, linear, precision = (weight * part for part in density)
    return constant - rest * q * LOG_2PI / 2, linear, precision + rest * identity


def integrate(design: Any, moments: regression.Moments, density: latent.Density, weight: float) -> Scores:
    """Integrate each sample's scores out of p(x | f) p(f | c), using its observed cells only.

    With a = loadings' T (x - offset) and S = (loadings' T loadings + precision)^-1, completing the square gives
    log p(x | c) = log p(x | f = 0) + constant_c + log |2 pi S| / 2 + (a + linear_c)' S (a + linear_c) / 2.
    """
    q, complete = len(density.precision), design.complete
    constant, linear, precision = _weigh(density, weight, np.eye(q), q)

    second = moments.second(pooled=complete)
    second = second if complete else masked_sums(design.mask, second)
    first = design.project(moments.coefficients * moments.weight[:, None])
    at_zero = np.zeros((design.rows.max(initial=0) + 1, 1))
    design.add_log_likelihood(moments.natural, design.log_base + first[:, 0] - second[:, 0, 0] / 2, at_zero)

    shift = first[:, 1:] - second[:, 1:, 0]
    root = inverse_roots(second[:, 1:, 1:] + precision)
    covariance = root.mT @ root
    own = apply(covariance, shift)
    common = at_zero[design.rows, 0] + log_diagonals(root).sum(axis=1) + np.einsum("ia,ia->i", own, shift) / 2
    curvature = covariance.reshape(-1, q * q) @ (linear[:, :, None] * linear[:, None]).reshape(-1, q * q).T
    log_likelihood = own @ linear.T + (curvature / 2 + constant + q * LOG_2PI / 2) + common[:, None]
    return Scores(own, root, covariance, linear, log_likelihood)


def symbolic(variables: list[Any], x: Any, observed: Any, q: int, weight: float, complete: bool) -> Any:
    """Return `integrate`'s log-likelihood at PyMC variables, which are in the data's units."""
    import pytensor.tensor as pt

    offset, loadings, noise, mean, precision = variables
    linear = mean @ precision
    log_det = pt.log(pt.diagonal(pt.linalg.cholesky(precision))).sum()
    density = (log_det - q * LOG_2PI / 2 - (linear * mean).sum(axis=1) / 2, linear, precision)
    constant, linear, precision = _weigh(density, weight, pt.eye(q), q)

    residual, scaled = (x - offset) * observed, loadings * noise[:, None]
    at_zero = (observed @ (pt.log(noise) - LOG_2PI) - residual**2 @ noise) / 2
    shift = residual @ scaled
    if complete:
        root = pt.linalg.cholesky(loadings.T @ scaled + precision)
        own, pulls = (pt.linalg.solve_triangular(root, v.T, lower=True).T for v in (shift, linear))
        squares = (own**2).sum(axis=1)[:, None] + 2 * own @ pulls.T + (pulls**2).sum(axis=1)
    else:
        second = observed @ (loadings[:, :, None] * scaled[:, None, :]).reshape((-1, q * q))
        root = pt.linalg.cholesky(second.reshape((-1, q, q)) + precision)
        solved = pt.linalg.solve_triangular(root, shift[:, :, None] + linear.T, lower=True, b_ndim=2)
        squares = (solved**2).sum(axis=1)
    common = at_zero - pt.log(pt.diagonal(root, axis1=-2, axis2=-1)).sum(axis=-1) + q * LOG_2PI / 2
    return (common[:, None] + constant + squares / 2) * observed.max(axis=1)[:, None]
