"""Integrating the factor scores out of a sample's likelihood, and their moments once the labels are back in."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from omixture.model.factors.latent import COEFFICIENTS, Density
from omixture.model.factors.regression import Reading
from omixture.model.sharing import Message, Regressors
from omixture.numerics import covariances, stacks
from omixture.numerics.covariances import Covariances
from omixture.numerics.jit import kernel
from omixture.numerics.special import LOG_2PI


class Scores(NamedTuple):
    """The first two moments of each row's scores f, jointly with its regressors t.

    `values` has an entry for each of the regressors' own: the rows' means, and then the deviations.
    What is left of Var(f) is `spread`. A draw has neither deviations nor spread.
    """

    regressors: Regressors
    values: np.ndarray
    spread: Covariances | None = None

    @classmethod
    def known(cls, regressors: Regressors, scores: np.ndarray) -> "Scores":
        """Take the scores as fixed, whatever the regressors are."""
        values = np.zeros((len(regressors.rows), scores.shape[1]))
        values[: len(scores)] = scores
        return cls(regressors, values)

    @property
    def mean(self) -> np.ndarray:
        """Each row's mean."""
        return self.values[: self.regressors.count]

    def _by_row(self, entries: np.ndarray) -> np.ndarray:
        count, rows, _ = self.regressors
        return entries if len(rows) == count else np.bincount(rows, entries, count)

    def _joined(self) -> np.ndarray:
        return np.concatenate([self.regressors.values, self.values], axis=1)

    def distances(self, density: Density) -> np.ndarray:
        """Return each row's E[(f - M't)' precision (f - M't)]."""
        joined = self._joined()
        total = self._by_row(np.vecdot(joined @ density.form, joined))
        return total + self.spread.traces(stacks.packed(density.precision)) if self.spread else total

    def residuals(self, reading: Reading) -> np.ndarray:
        """Return each row's expected sum of squared residuals, in units of the features' noise."""
        (count, rows, _), curvature, f = self.regressors, reading.curvature, self.values
        products = stacks.times(
            curvature[:, rows] if len(rows) > curvature.shape[1] > 1 else curvature, f.T
        ).T
        products[:count] -= 2 * reading.shift
        total = reading.squares + self._by_row(np.vecdot(products, f))
        return total + self.spread.traces(curvature) if self.spread else total

    def variance(self, weights: np.ndarray, pooled: bool) -> Any:
        """Return the stack of weight_i Var(f_i), or if `pooled`, a stack holding only their sum."""
        if not self.spread:
            return None
        rows, n = self.regressors.rows[self.regressors.count :], self.regressors.count
        products = stacks.products(self.values[n:].T, weights[rows], pooled)
        if not pooled:
            products = products @ sparse.csr_array(
                (np.ones(len(rows)), rows, np.arange(len(rows) + 1)), (len(rows), n)
            )
        return self.spread.total(weights, pooled) + products

    def sums(self, scale: np.ndarray) -> tuple:
        """Return what `latent.Posterior` needs: the number of rows, and the sum of v s s', where s = (t, f)."""
        joined, q = self._joined(), self.values.shape[1]
        moments = joined.T * scale[self.regressors.rows] @ joined
        if self.spread:
            moments[-q:, -q:] += stacks.unpacked(self.spread.total(scale, pooled=True))
        return float(len(scale)), moments


class Conditional(NamedTuple):
    """A block with its scores integrated out, and f_i | t_i ~ Normal(own_i + v_i spread_i linear' t_i, spread_i)."""

    message: Message
    own: np.ndarray
    spread: Covariances
    linear: np.ndarray
    scale: np.ndarray

    def given(self, regressors: Regressors) -> Scores:
        """Return the scores' moments."""
        rows = regressors.rows if len(regressors.rows) > regressors.count else slice(None)
        values = self.spread.times(self.scale[rows, None] * (regressors.values @ self.linear), rows)
        values[: regressors.count] += self.own
        return Scores(regressors, values, self.spread)

    def draw(self, rng: np.random.Generator, regressors: Regressors) -> np.ndarray:
        """Draw the scores, given a draw of the regressors."""
        return self.given(regressors).values + self.spread.draw(rng)


def integrate(
    rows: np.ndarray,
    k: int,
    reading: Reading,
    density: Density,
    covariates: np.ndarray,
    u: np.ndarray,
    v: np.ndarray,
    base: Any = 0.0,
) -> Conditional:
    """Integrate each row's scores out of p(y | f, u) p(f | t, v). The terms in log u and log v belong in `base`.

    With S = (u curvature + v precision)^-1 and b = u shift + v linear' t, completing the square gives
    the two constants + log |2 pi S| / 2 + (b' S b - u squares - v t' quadratic t) / 2.
    """
    spread = covariances.inverting(u, reading.curvature, v, density.precision)
    centre = own = spread.times(shift := u[:, None] * reading.shift)
    (constant, precision, linear, quadratic), squares, products = density, u * reading.squares, 0.0
    if covariates.size:
        (*_, linear, quadratic), pull, more, products = density.given(covariates)
        centre, squares = spread.times(shift := shift + v[:, None] * pull), squares + v * more
    base = base + reading.constant + (spread.log_determinants - squares + np.vecdot(centre, shift)) / 2
    base += constant + len(precision) * LOG_2PI / 2
    left, right = Message.pairs(k, len(linear))
    slopes, forms = centre @ linear.T - products, spread.forms(linear[left], linear[right])
    message = Message(rows, *_message(k, base, v, slopes, quadratic[left, right], forms))
    return Conditional(message, own, spread, density.linear, v)


@kernel
def _message(k: int, base: Any, v: Any, slopes: Any, quadratic: Any, forms: Any) -> tuple:
    """Write base + v slopes . t - t' H t / 2 as a `Message`, where H = v (quadratic - v forms) at its `pairs`."""
    n, size = len(slopes), slopes.shape[1] - k
    level, slope, curvature = np.empty((n, k)), np.empty((n, k, size)), np.empty((n, size, size))
    for i in range(n):
        for c in range(k):
            level[i, c] = base[i] + v[i] * (slopes[i, c] - (quadratic[c] - v[i] * forms[i, c]) / 2)
        for c in range(k + size):
            for a in range(size):
                mixed = v[i] * (quadratic[k + c * size + a] - v[i] * forms[i, k + c * size + a])
                if c < k:
                    slope[i, c, a] = v[i] * slopes[i, k + a] - mixed
                else:
                    curvature[i, c - k, a] = mixed
    return level, slope, curvature


def symbolic_density(coefficients: Any, precision: Any, q: int, weight: float) -> Density:
    """Return the scores' weighted density as PyTensor graphs."""
    import pytensor.tensor as pt

    linear, log_root = coefficients @ precision, pt.log(pt.diagonal(pt.linalg.cholesky(precision))).sum()
    return Density(log_root - q * LOG_2PI / 2, precision, linear, linear @ coefficients.T).weighted(weight, q)


def symbolic(
    variables: dict[str, Any], residual: Any, observed: Any, q: int, weight: float, complete: bool
) -> Any:
    """Return `integrate`'s log-likelihood where u = v = 1, at PyMC variables, which are in the data's units.

    `residual` is the data less their offsets and the features' own slopes.
    """
    import pytensor.tensor as pt

    coefficients = pt.concatenate([variables[name] for name in COEFFICIENTS if name in variables])
    density = symbolic_density(coefficients, variables["factor_precision"], q, weight)
    loadings, noise, residual = variables["loadings"], variables["precision"], residual * observed
    scaled = loadings * noise[:, None]
    at_zero, shift, products = (
        (observed @ (pt.log(noise) - LOG_2PI) - residual**2 @ noise) / 2,
        residual @ scaled,
        0,
    )
    if "regressors" in variables:
        density, pull, squares, products = density.given(variables["regressors"])
        at_zero, shift = at_zero - squares / 2, shift + pull
    constant, precision, linear, quadratic = density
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
    by_cluster = (squares - pt.diagonal(quadratic)) / 2 - products
    return (common[:, None] + constant + by_cluster) * observed.max(axis=1)[:, None]
