"""Clusters of factor scores, with one covariance.

::

    f_i | z_i = c, g_i, v_i  ~  Normal(mean_c + g_i shared_loadings + w_i score_slopes, (v_i * precision)^-1)
    mean_c                   ~  Normal(0, (MEAN_WEIGHT * precision)^-1)
    shared_loadings_a        ~  Normal(0, precision^-1), and so is each row of score_slopes
    precision                ~  Wishart(q + 2 + m, I / (1 + m))

Here g_i holds any factors that blocks share, w_i any covariates, and v_i is one unless the scores have heavy tails.
This is a regression of the scores on t_i = (the indicators of z_i, g_i, w_i), with coefficients M. Covariates act
here as well as on each feature, because a batch's effects are correlated as the features themselves are.

The prior's mean covariance is I, and m says how many samples that is worth. With m = 0, the evidence for a
partition hardly depends on how the scores are scaled or rotated. A larger m favours clusters that lie along
strong directions, which keeps a small study from finding them in its weakest ones.
"""

import math
from collections.abc import Container
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from omixture.data.designs.term import Term
from omixture.families.base import Declare, Values
from omixture.numerics.jit import boxed, inline, kernel
from omixture.numerics.linalg import inverse_root, inverse_upper
from omixture.numerics.special import LOG_2, LOG_2PI, digamma, gammaln

#: How many samples the prior of a cluster's mean is worth.
MEAN_WEIGHT = 0.1
#: Added to the number of dimensions, this gives the Wishart prior a mean covariance of I.
EXTRA_DEGREES = 2
#: The parts of M, in order.
COEFFICIENTS = ("factor_mean", "shared_loadings", "score_slopes")


class Density(NamedTuple):
    """log p(f | t, v) = constant + q log(v) / 2 - v (f' precision f - 2 t' linear f + t' quadratic t) / 2."""

    constant: Any
    precision: Any
    linear: Any
    quadratic: Any

    def weighted(self, weight: float, q: int) -> "Density":
        """Raise it to a block's weight. Below one, Normal(0, I / v) takes up the rest. The parts may be tensors."""
        if weight == 1:
            return self
        rest = max(1 - weight, 0)
        constant, precision, linear, quadratic = (weight * part for part in self)
        return Density(constant - rest * q * LOG_2PI / 2, precision + rest * np.eye(q), linear, quadratic)

    @property
    def form(self) -> np.ndarray:
        """The matrix of the whole distance, as a quadratic form in (t, f)."""
        size = len(self.quadratic)
        form = np.empty((size + len(self.precision),) * 2)
        form[:size, :size] = self.quadratic
        place(form, -self.linear, np.ascontiguousarray(self.precision))
        return form

    def given(self, covariates: Any) -> tuple["Density", Any, Any, Any]:
        """Fix the last regressors, w. Return the density's terms in the rest, and by row its three terms in w.

        Those are w' linear, w' quadratic w, and the part of w' quadratic that multiplies the rest.
        """
        size = self.linear.shape[0] - covariates.shape[1]
        rest = self._replace(linear=self.linear[:size], quadratic=self.quadratic[:size, :size])
        products = covariates @ self.quadratic[size:]
        squares = (products[:, size:] * covariates).sum(axis=1)
        return rest, covariates @ self.linear[size:], squares, products[:, :size]


def density(values: Values) -> Density:
    """Return the scores' density at drawn values."""
    coefficients = np.concatenate([values[name] for name in COEFFICIENTS if name in values])
    precision = np.array(values["factor_precision"], order="C")
    linear = coefficients @ precision
    constant = -np.log(inverse_root(precision).diagonal()).sum() - len(precision) * LOG_2PI / 2
    return Density(constant, precision, linear, linear @ coefficients.T)


@kernel
def draw_bartlett(box: Any, degrees: float, q: int) -> np.ndarray:
    """Draw a lower triangular A such that A A' ~ Wishart(degrees, I)."""
    rng, bartlett = box[0], np.zeros((q, q))
    for a in range(q):
        bartlett[a, a] = np.sqrt(2 * rng.standard_gamma((degrees - a) / 2))
        for b in range(a):
            bartlett[a, b] = rng.standard_normal()
    return bartlett


class Prior(NamedTuple):
    """The prior and the number of rows, as they act on the sum of v s s', where s = (t, f)."""

    #: What is added to that sum's diagonal: K, the coefficients' prior weights, and then 1 + m.
    weights: Any
    #: The power of each diagonal entry of the inverse root: q for a regressor, and q + 2 + m + n for a score.
    powers: Any
    q: Any
    n: Any
    #: The parts of `Density.constant` and of the log marginal that the sum does not change.
    constant: Any
    log_marginal: Any

    def padded(self, place: int, count: int) -> "Prior":
        """Insert regressors whose coefficients are held at zero."""
        weights, powers = (
            np.insert(a, [place] * count, fill) for a, fill in ((self.weights, 1e100), (self.powers, 0))
        )
        return self._replace(weights=weights, powers=powers)


@lru_cache(maxsize=256)
def prior(k: int, others: int, q: int, m: float, n: float) -> Prior:
    """Describe a regression of q scores on k clusters and some other regressors."""
    degrees, counts = q + EXTRA_DEGREES + m + n, (k, others, q)
    halves = (degrees - np.arange(q)) / 2
    constant = (q * (LOG_2 - LOG_2PI) + digamma(halves).sum()) / 2
    log_marginal = (
        q * (k * math.log(MEAN_WEIGHT) - n * math.log(math.pi) + (degrees - n) * math.log(1 + m)) / 2
    )
    log_marginal += np.sum(gammaln(halves) - gammaln(halves - n / 2))
    weights, powers = np.repeat([MEAN_WEIGHT, 1, 1 + m], counts), np.repeat([q, q, float(degrees)], counts)
    return Prior(weights, powers, q, float(n), constant, log_marginal)


class Posterior:
    """The matrix Normal-Wishart conditional, given the number of rows and the sum of v s s', where s = (t, f).

    With K the diagonal of the coefficients' prior weights::

        weights = K + sum v t t'        means   = weights^-1 sum v t f'
        degrees = q + 2 + m + n         scatter = (1 + m) I + sum v f f' - means' weights means

    The inverse roots of the weights and of the scatter are the two diagonal blocks of what `solve` returns.
    """

    def __init__(self, k: int, q: int, m: float, n: Any, moments: np.ndarray) -> None:
        self.k, self.q, self.moments, size = k, q, moments, len(moments) - q
        self.prior = prior(k, size - k, q, m, float(n))
        self.degrees, self.whole = self.prior.powers[-1], solve(self.prior.weights, moments)
        self.mean_root, self.root = self.whole[:size, :size], self.whole[size:, size:]

    @property
    def means(self) -> np.ndarray:
        """The coefficients' mean."""
        return self.mean_root.T @ (self.mean_root @ self.moments[: -self.q, -self.q :])

    @property
    def log_marginal(self) -> float:
        """Return log p(f | t, v)."""
        return self.prior.log_marginal + self.prior.powers @ np.log(self.whole.diagonal())

    def expected(self) -> tuple[Density, float]:
        """Return E log p(f | t, v), and the divergence from the prior."""
        form, size = np.empty(self.whole.shape), len(self.mean_root)
        constant, kl = expected(self.prior, self.whole, form)
        return Density(
            constant, form[size:, size:].copy(), -form[:size, size:], form[:size, :size].copy()
        ), kl

    def draw(self, rng: np.random.Generator, shared: int = 0) -> Values:
        """Draw the precision by Bartlett's decomposition, then the coefficients."""
        # With its rows and columns reversed, Bartlett's factor is upper triangular, and so is the product.
        half, means = self.root.T @ draw_bartlett(boxed(rng), self.degrees, self.q)[::-1, ::-1], self.means
        drawn, end = (
            means + self.mean_root.T @ rng.standard_normal(means.shape) @ inverse_upper(half),
            self.k + shared,
        )
        parts = drawn[: self.k], drawn[self.k : end], drawn[end:]
        values = {name: part for name, part in zip(COEFFICIENTS, parts, strict=True) if len(part)}
        return values | {"factor_precision": half @ half.T}

    def running(self) -> tuple[np.ndarray, np.ndarray]:
        """Return a `Term`'s totals, and its shared state: degrees, log |scatter|, scatter^-1, work space.

        The regressors must be the clusters' indicators alone.
        """
        totals = np.empty((self.k, 2, self.q))
        totals[:, 0], totals[:, 1] = self.moments.diagonal()[: self.k, None], self.moments[: self.k, self.k :]
        inverse, log_det = (self.root.T @ self.root).ravel(), -2 * np.log(self.root.diagonal()).sum()
        return totals, np.concatenate([[self.degrees, log_det], inverse, np.zeros(2 * self.q)])


@kernel
def place(moments: np.ndarray, cross: np.ndarray, squares: np.ndarray) -> None:
    """Fill in the last rows and columns of a symmetric matrix."""
    size = len(cross)
    for a in range(len(squares)):
        for b in range(size + len(squares)):
            moments[size + a, b] = moments[b, size + a] = cross[b, a] if b < size else squares[a, b - size]


@kernel
def solve(weights: np.ndarray, moments: np.ndarray) -> np.ndarray:
    """Return the inverse root of the sum of v s s' and the prior's weights. Its last rows whiten the residuals."""
    total = moments.copy()
    for a in range(len(weights)):
        total[a, a] += weights[a]
    return inverse_root(total)


@kernel
def expected(prior: Prior, root: np.ndarray, form: np.ndarray) -> tuple[float, float]:
    """Fill in the form with which E log p(f | t, v) = constant + q log(v) / 2 - v s' form s / 2.

    Return the constant, and the divergence from the prior: the expected log-likelihood less the log marginal.
    """
    scaled, constant, kl = root.copy(), prior.constant, -prior.log_marginal
    for a in range(len(root)):
        for b in range(a + 1):
            scaled[a, b] *= prior.powers[a]
    np.dot(root.T, scaled, form)
    for a in range(len(root)):
        log_root = math.log(root[a, a])
        constant += log_root if a >= len(root) - prior.q else 0.0
        kl += (prior.weights[a] * form[a, a] - prior.powers[a]) / 2 - prior.powers[a] * log_root
    return constant, kl + prior.n * constant


@inline
def _leverage(term: Term, row: int, cluster: int, power: float) -> tuple[float, float]:
    """Adding a row changes the scatter by gain * d d'. Return the gain and gain * d' scatter^-1 d.

    The work space is left holding scatter^-1 d.
    """
    q, shared = term.values.shape[1], term.shared
    deviation, solved = shared[2 + q * q : 2 + q * q + q], shared[2 + q * q + q :]
    weight = MEAN_WEIGHT + term.totals[cluster, 0, 0]
    for a in range(q):
        deviation[a] = term.values[row, a] - term.totals[cluster, 1, a] / weight
    distance = 0.0
    for a in range(q):
        inverse, total = shared[2 + a * q : 2 + a * q + q], 0.0
        for b in range(q):
            total += inverse[b] * deviation[b]
        solved[a] = total
        distance += total * deviation[a]
    gain = weight * power / (weight + power)
    return gain, gain * distance


def move(term: Term, row: int, cluster: int, sign: float) -> None:
    """Add or remove a row, by the Sherman-Morrison formula. Its exposure is its v."""
    q, shared, power = term.values.shape[1], term.shared, sign * term.weight * term.exposure[row]
    gain, leverage = _leverage(term, row, cluster, power)
    solved = shared[2 + q * q + q :]
    shared[0] += sign * term.weight
    shared[1] += math.log1p(leverage)
    for a in range(q):
        inverse, scaled = shared[2 + a * q : 2 + a * q + q], solved[a] * gain / (1 + leverage)
        for b in range(q):
            inverse[b] -= scaled * solved[b]
        term.totals[cluster, 0, a] += power
        term.totals[cluster, 1, a] += power * term.values[row, a]


def log_predictive(term: Term, row: int, cluster: int) -> float:
    """Return the log of the multivariate t density, less the part that depends only on n and v."""
    q, weight, power = term.values.shape[1], term.weight, term.weight * term.exposure[row]
    gain, leverage = _leverage(term, row, cluster, power)
    degrees, log_det = term.shared[0], term.shared[1]
    return (q * math.log(gain / power) - (degrees + weight) * math.log1p(leverage) - weight * log_det) / 2


def declare(declare: Declare, q: int, m: float, unknowns: Container[str]) -> None:
    """Declare the scores' precision and coefficients."""
    import pymc as pm

    precision = declare("factor_precision", pm.Wishart, q + EXTRA_DEGREES + m, np.eye(q) / (1 + m))
    declare("factor_mean", pm.MvNormal, np.zeros(q), tau=MEAN_WEIGHT * precision)
    for name in filter(unknowns.__contains__, COEFFICIENTS[1:]):
        declare(name, pm.MvNormal, np.zeros(q), tau=precision)
