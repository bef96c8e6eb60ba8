"""Clusters of factor scores, with one covariance.

::

    f_i | z_i = c  ~  Normal(mean_c, precision^-1)
    mean_c         ~  Normal(0, (MEAN_WEIGHT * precision)^-1)
    precision      ~  Wishart(q + 2, I)

With the covariance integrated out, the evidence for a partition hardly depends on how the scores
are scaled or rotated. That lets labels move freely, without the loadings having to follow.
"""

import math
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np

from omixture.data.designs.term import Term
from omixture.families.base import Declare, Values
from omixture.numerics.jit import inline
from omixture.numerics.linalg import inverse_roots
from omixture.numerics.special import LOG_2, LOG_2PI, digamma, gammaln

#: How many samples the prior of a cluster's mean is worth.
MEAN_WEIGHT = 0.1
#: Added to the number of dimensions, this gives the Wishart prior a mean covariance of I.
EXTRA_DEGREES = 2


class Density(NamedTuple):
    """log p(f | c) = constant_c + linear_c . f - f' precision f / 2."""

    constant: np.ndarray
    linear: np.ndarray
    precision: np.ndarray


def density(values: Values) -> Density:
    """Return the scores' density at drawn values."""
    mean, precision = values["factor_mean"], values["factor_precision"]
    linear = mean @ precision
    log_normaliser = (np.linalg.slogdet(precision)[1] - len(precision) * LOG_2PI) / 2
    return Density(log_normaliser - (linear * mean).sum(axis=1) / 2, linear, precision)


def draw_bartlett(rng: np.random.Generator, degrees: float, q: int) -> np.ndarray:
    """Draw a lower triangular A such that A A' ~ Wishart(degrees, I)."""
    bartlett = rng.standard_normal((q, q)) * _lower(q)
    np.fill_diagonal(bartlett, np.sqrt(rng.chisquare(degrees - np.arange(q))))
    return bartlett


@cache
def _lower(q: int) -> np.ndarray:
    return np.tri(q, dtype=bool)


class Posterior:
    """The Normal-Wishart conditional, given each cluster's count and sum, and the sum of f f'.

    ::

        weight_c = MEAN_WEIGHT + n_c       mean_c  = sum_c f / weight_c
        degrees  = q + 2 + n               scatter = I + sum f f' - sum_c weight_c mean_c mean_c'
    """

    def __init__(self, counts: np.ndarray, sums: np.ndarray, squares: np.ndarray) -> None:
        self.counts, self.sums, self.squares, self.q = counts, sums, squares, len(squares)
        self.weights = MEAN_WEIGHT + counts
        self.means = sums / self.weights[:, None]
        self.degrees = self.q + EXTRA_DEGREES + counts.sum()
        self.root = inverse_roots((np.eye(self.q) + squares - sums.T @ self.means)[None])[0]
        self.log_det = -2 * np.log(self.root.diagonal()).sum()
        self._halves = (self.degrees - np.arange(self.q)) / 2

    @property
    def log_marginal(self) -> float:
        """Log p(f | z)."""
        n = self.counts.sum()
        gammas = (gammaln(self._halves) - gammaln(self._halves - n / 2)).sum()
        shrinkage = np.log(MEAN_WEIGHT / self.weights).sum()
        return gammas + (self.q * (shrinkage - n * math.log(math.pi)) - self.degrees * self.log_det) / 2

    @cached_property
    def expected(self) -> Density:
        """E log p(f | c)."""
        precision = self.degrees * (self.root.T @ self.root)
        linear = self.means @ precision
        log_det = digamma(self._halves).sum() + self.q * LOG_2 - self.log_det
        squares = (linear * self.means).sum(axis=1) + self.q / self.weights
        return Density((log_det - self.q * LOG_2PI - squares) / 2, linear, precision)

    @cached_property
    def kl(self) -> float:
        """The divergence from the prior: the expected log-likelihood less the log marginal."""
        constant, linear, precision = self.expected
        expected = self.counts @ constant + np.vdot(self.sums, linear) - np.vdot(self.squares, precision) / 2
        return expected - self.log_marginal

    def draw(self, rng: np.random.Generator) -> Values:
        """Draw the precision by Bartlett's decomposition, then the means."""
        half = self.root.T @ draw_bartlett(rng, self.degrees, self.q)
        noise = np.linalg.solve(half.T, rng.standard_normal(self.means.shape).T).T
        means = self.means + noise / np.sqrt(self.weights)[:, None]
        return {"factor_mean": means, "factor_precision": half @ half.T}

    def running(self) -> tuple[np.ndarray, np.ndarray]:
        """Return a `Term`'s totals, and its shared state: degrees, log |scatter|, scatter^-1, work space."""
        totals = np.stack([np.broadcast_to(self.counts[:, None], self.sums.shape), self.sums], axis=1)
        inverse = (self.root.T @ self.root).ravel()
        return totals, np.concatenate([[self.degrees, self.log_det], inverse, np.zeros(2 * self.q)])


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
    """Add or remove a row, by the Sherman-Morrison formula."""
    q, shared, power = term.values.shape[1], term.shared, sign * term.weight
    gain, leverage = _leverage(term, row, cluster, power)
    solved = shared[2 + q * q + q :]
    shared[0] += power
    shared[1] += math.log1p(leverage)
    for a in range(q):
        inverse, scaled = shared[2 + a * q : 2 + a * q + q], solved[a] * gain / (1 + leverage)
        for b in range(q):
            inverse[b] -= scaled * solved[b]
        term.totals[cluster, 0, a] += power
        term.totals[cluster, 1, a] += power * term.values[row, a]


def log_predictive(term: Term, row: int, cluster: int) -> float:
    """Return the log of the multivariate t density, less the part that depends only on n."""
    q, power = term.values.shape[1], term.weight
    gain, leverage = _leverage(term, row, cluster, power)
    degrees, log_det = term.shared[0], term.shared[1]
    return (q * math.log(gain / power) - (degrees + power) * math.log1p(leverage) - power * log_det) / 2


def declare(declare: Declare, q: int) -> None:
    """Declare the scores' means and precision."""
    import pymc as pm

    precision = declare("factor_precision", pm.Wishart, q + EXTRA_DEGREES, np.eye(q))
    declare("factor_mean", pm.MvNormal, np.zeros(q), tau=MEAN_WEIGHT * precision)
