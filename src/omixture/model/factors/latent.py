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
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np

from omixture.data.designs.term import Term
from omixture.families.base import Declare, Values
from omixture.numerics.jit import inline, kernel
from omixture.numerics.linalg import inverse_roots
from omixture.numerics.special import LOG_2, LOG_2PI, log_gamma, psi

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
    coefficients = np.vstack([values[name] for name in COEFFICIENTS if name in values])
    precision = values["factor_precision"]
    linear = coefficients @ precision
    constant = (np.linalg.slogdet(precision)[1] - len(precision) * LOG_2PI) / 2
    return Density(constant, precision, linear, linear @ coefficients.T)


def draw_bartlett(rng: np.random.Generator, degrees: float, q: int) -> np.ndarray:
    """Draw a lower triangular A such that A A' ~ Wishart(degrees, I)."""
    bartlett = rng.standard_normal((q, q)) * _lower(q)
    np.fill_diagonal(bartlett, np.sqrt(rng.chisquare(degrees - np.arange(q))))
    return bartlett


@cache
def _lower(q: int) -> np.ndarray:
    return np.tri(q, dtype=bool)


class Posterior:
    """The matrix Normal-Wishart conditional, given the number of rows and the sums of v t t', v t f' and v f f'.

    With K the diagonal of the coefficients' prior weights::

        weights = K + sum v t t'        means   = weights^-1 sum v t f'
        degrees = q + 2 + m + n         scatter = (1 + m) I + sum v f f' - means' weights means
    """

    def __init__(
        self, k: int, m: float, n: Any, gram: np.ndarray, cross: np.ndarray, squares: np.ndarray
    ) -> None:
        self.k, self.n, self.gram, self.cross, self.squares, self.q = k, n, gram, cross, squares, len(squares)
        self.degrees = self.q + EXTRA_DEGREES + m + n
        self.mean_root, self.means, self.root, self.log_marginal = _solve(
            k, m, n, self.degrees, gram, cross, squares
        )

    @cached_property
    def expected(self) -> Density:
        """E log p(f | t, v)."""
        return Density(*_expected(self.degrees, self.mean_root, self.means, self.root))

    @cached_property
    def kl(self) -> float:
        """The divergence from the prior: the expected log-likelihood less the log marginal."""
        constant, precision, linear, quadratic = self.expected
        distance = (
            np.vdot(self.squares, precision) - 2 * np.vdot(self.cross, linear) + np.vdot(self.gram, quadratic)
        )
        return self.n * constant - distance / 2 - self.log_marginal

    def draw(self, rng: np.random.Generator, shared: int = 0) -> Values:
        """Draw the precision by Bartlett's decomposition, then the coefficients."""
        half = self.root.T @ draw_bartlett(rng, self.degrees, self.q)
        noise = np.linalg.solve(half.T, rng.standard_normal(self.means.shape).T).T
        parts = np.split(self.means + self.mean_root.T @ noise, [self.k, self.k + shared])
        values = {name: part for name, part in zip(COEFFICIENTS, parts, strict=True) if len(part)}
        return values | {"factor_precision": half @ half.T}

    def running(self) -> tuple[np.ndarray, np.ndarray]:
        """Return a `Term`'s totals, and its shared state: degrees, log |scatter|, scatter^-1, work space.

        The regressors must be the clusters' indicators alone.
        """
        totals = np.stack(
            [np.broadcast_to(self.gram.diagonal()[:, None], self.cross.shape), self.cross], axis=1
        )
        inverse, log_det = (self.root.T @ self.root).ravel(), -2 * np.log(self.root.diagonal()).sum()
        return totals, np.concatenate([[self.degrees, log_det], inverse, np.zeros(2 * self.q)])


@kernel
def _solve(
    k: int, m: float, n: float, degrees: float, gram: np.ndarray, cross: np.ndarray, squares: np.ndarray
) -> Any:
    """Return the inverse root of the weights, the means, the inverse root of the scatter, and log p(f | t, v)."""
    q, weights = len(squares), gram + np.eye(len(gram))
    for c in range(k):
        weights[c, c] += MEAN_WEIGHT - 1
    mean_root = inverse_roots(weights.reshape(1, *weights.shape))[0]
    effects = mean_root @ cross
    root = inverse_roots(((1 + m) * np.eye(q) + squares - effects.T @ effects).reshape(1, q, q))[0]
    total = q * (k * math.log(MEAN_WEIGHT) - n * math.log(math.pi) + (degrees - n) * math.log(1 + m)) / 2
    for c in range(len(weights)):
        total += q * math.log(mean_root[c, c])
    for a in range(q):
        total += (
            log_gamma((degrees - a) / 2) - log_gamma((degrees - n - a) / 2) + degrees * math.log(root[a, a])
        )
    return mean_root, mean_root.T @ effects, root, total


@kernel
def _expected(degrees: float, mean_root: np.ndarray, means: np.ndarray, root: np.ndarray) -> tuple:
    q, precision = len(root), degrees * (root.T @ root)
    linear, constant = means @ precision, q * (LOG_2 - LOG_2PI) / 2
    for a in range(q):
        constant += psi((degrees - a) / 2) / 2 + math.log(root[a, a])
    return constant, precision, linear, linear @ means.T + q * (mean_root.T @ mean_root)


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
