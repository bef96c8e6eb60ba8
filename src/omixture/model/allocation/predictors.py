"""Prevalences that depend on each sample's predictors, as in latent class regression.

::

    P(z_i = c | w_i)  ∝  pi_c exp(w_i . slopes_c)        pi ~ Dirichlet(alpha)        slopes ~ Normal(0, I)

The predictors w are centred, so pi is the prevalence of an average sample. Every cluster has slopes, which keeps
the prior the same under any renumbering. Only their differences are identified.

The work is done on theta = (log pi + a shift, slopes), where the shift has a standard Normal prior of its own. There
the Dirichlet prior is one more row of a multinomial regression, with w = 0 and alpha for its counts.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, override

import numpy as np
from scipy import sparse
from scipy.linalg import cho_solve, solve_triangular

from omixture.data.covariates import Covariates
from omixture.families.base import Declare, Values
from omixture.families.links import Link, LogSimplex
from omixture.model.allocation.part import Part
from omixture.model.component import Unknown
from omixture.numerics.slicing import elliptical_slice

#: The prior standard deviation of a log odds ratio for one step of a predictor. It lets a batch lack a cluster.
LOG_ODDS = 4.0
#: Newton's method stops when it expects to gain fewer nats than this, or after so many steps.
TOLERANCE, MOST_STEPS = 1e-3, 50
SLICES = 3


class Gaussian(NamedTuple):
    """q(theta) = Normal(mean, root root'), with the bound on E log P(z = c) for each of the rows it was fitted on."""

    mean: np.ndarray
    root: np.ndarray
    rows: np.ndarray
    log_probabilities: np.ndarray
    kl: float


@dataclass(frozen=True, eq=False)
class Predicted(Part):
    """The regression of the labels on the predictors."""

    alpha: np.ndarray
    predictors: Covariates

    @property
    @override
    def unknowns(self) -> dict[str, Unknown]:
        slopes = Unknown(("cluster", "predictor"), Link())
        return {"log_pi": Unknown(("cluster",), LogSimplex()), "predictor_slopes": slopes}

    @property
    def _root(self) -> np.ndarray:
        return self.predictors.root * LOG_ODDS / math.sqrt(2)

    @cached_property
    def _rows(self) -> np.ndarray:
        """The samples' distinct rows of (1, w), and last the prior's."""
        distinct = self.predictors.distinct[0] @ self._root
        return np.insert(np.pad(distinct, [(0, 1), (0, 0)]), 0, 1.0, axis=1)

    @cached_property
    def _summing(self) -> Any:
        row_of = self.predictors.distinct[1]
        positions = (row_of, np.arange(len(row_of)))
        return sparse.csr_array((np.ones(len(row_of)), positions), (len(self._rows), len(row_of)))

    def _counts(self, membership: np.ndarray, alpha: np.ndarray) -> np.ndarray:
        counts = self._summing @ membership
        counts[-1] = alpha
        return counts

    @cached_property
    def _prior_precision(self) -> np.ndarray:
        precision = np.eye((k := len(self.alpha)) * self._rows.shape[1])
        precision[:k, :k] = 1 / k
        return precision

    def _log_softmax(self, theta: np.ndarray) -> np.ndarray:
        logits = self._rows @ theta.reshape(-1, len(self.alpha))
        logits -= logits.max(axis=1, keepdims=True)
        return logits - np.log(np.exp(logits).sum(axis=1, keepdims=True))

    def _log_density(self, theta: np.ndarray, counts: np.ndarray) -> float:
        return np.vdot(counts, self._log_softmax(theta)) - theta @ self._prior_precision @ theta / 2

    def _mean_gradients(self, probabilities: np.ndarray) -> np.ndarray:
        """Return each row's gradient in theta of sum_c p_c logit_c."""
        return (self._rows[:, :, None] * probabilities[:, None]).reshape(len(probabilities), -1)

    def _laplace(self, counts: np.ndarray, theta: Any = None, steps: int = MOST_STEPS) -> tuple:
        """Climb by Newton's method. Return the end, and R such that R R' is the inverse of the last curvature."""
        rows, k, sizes = self._rows, len(self.alpha), counts.sum(axis=1, keepdims=True)
        theta = np.zeros(len(self._prior_precision)) if theta is None else theta
        for _ in range(steps):
            probabilities = np.exp(self._log_softmax(theta))
            gradient = (rows.T @ (counts - sizes * probabilities)).ravel() - self._prior_precision @ theta
            mean = self._mean_gradients(probabilities)
            own = (rows * sizes).T @ mean
            curvature = own.reshape(len(own), 1, -1, k) * np.eye(k)[:, None]
            curvature = curvature.reshape(len(theta), -1) - (mean * sizes).T @ mean + self._prior_precision
            lower = np.linalg.cholesky(curvature)
            step, here = (
                cho_solve((lower, True), gradient, check_finite=False),
                self._log_density(theta, counts),
            )
            while step @ gradient > TOLERANCE and self._log_density(theta + step, counts) < here:
                step /= 2
            theta = theta + step
            if step @ gradient <= TOLERANCE:
                break
        return theta, solve_triangular(lower, np.eye(len(lower)), lower=True, check_finite=False).T

    def _values(self, theta: np.ndarray) -> Values:
        logs, *slopes = theta.reshape(-1, len(self.alpha))
        return {"log_pi": logs - np.logaddexp.reduce(logs), "predictor_slopes": np.transpose(slopes).copy()}

    @override
    def draw(self, rng: np.random.Generator, labels: np.ndarray, values: Values) -> Values:
        """Slice-sample theta around its Laplace approximation, which depends on the labels alone."""
        k, log_pi = len(self.alpha), values["log_pi"]
        counts = self._counts(np.eye(k)[labels], values.get("alpha", self.alpha))
        shifted = log_pi - log_pi.mean() + rng.standard_normal() / math.sqrt(k)
        mode, root = self._laplace(counts)
        x = solve_triangular(
            root, np.append(shifted, values["predictor_slopes"].T) - mode, check_finite=False
        )
        for _ in range(SLICES):
            x = elliptical_slice(rng, x, lambda x: self._log_density(mode + root @ x, counts))
        return self._values(mode + root @ x)

    @override
    def offsets(self, values: Values, xp: Any = np) -> Any:
        tilts = self.predictors.values @ self._root @ values["predictor_slopes"].T
        top = (logits := values["log_pi"] + tilts).max(axis=1, keepdims=True)
        return tilts - top - xp.log(xp.exp(logits - top).sum(axis=1, keepdims=True))

    def _gaussian(self, mean: np.ndarray, root: np.ndarray) -> Gaussian:
        """Bound E log P(z = c) by Jensen's inequality, applied to the logits less their mean under p.

        With p the probabilities at the mean, that gives log p_c - log sum_b p_b exp(Var(logit_b - p . logits) / 2).
        """
        rows, k, log_p = self._rows, len(self.alpha), self._log_softmax(mean)
        covariance, gradients = root @ root.T, self._mean_gradients(np.exp(log_p))
        blocks = np.einsum("acbc->abc", covariance.reshape(rows.shape[1], k, -1, k))
        own, with_mean = rows @ blocks.reshape(len(blocks), -1), gradients @ covariance
        variances = np.einsum("ua,uac->uc", rows, (own - 2 * with_mean).reshape(len(rows), -1, k))
        variances += np.vecdot(with_mean, gradients)[:, None]
        bound = log_p - np.logaddexp.reduce(log_p + variances / 2, axis=1, keepdims=True)
        squares = mean @ self._prior_precision @ mean + np.vdot(self._prior_precision, covariance)
        # The Normal part of the prior has k - 1 fewer dimensions than q, and its shift has a Jacobian of sqrt(k).
        log_beta = sum(map(math.lgamma, self.alpha)) - math.lgamma(self.alpha.sum())
        constant = math.log(k) / 2 + (k - 1) * math.log(2 * math.pi) / 2 - log_beta
        kl = (squares - len(mean)) / 2 - np.log(root.diagonal()).sum() - self.alpha @ bound[-1] - constant
        return Gaussian(mean, root, rows, bound, float(kl))

    def _on_own_rows(self, q: Gaussian) -> Gaussian:
        return q if q.rows is self._rows else self._gaussian(q.mean, q.root)

    @override
    def update(self, membership: np.ndarray, previous: Gaussian | None) -> Gaussian:
        counts = self._counts(membership, self.alpha)
        if previous is None:
            return self._gaussian(*self._laplace(counts))
        both = self._gaussian(*self._laplace(counts, previous.mean, steps=1)), self._on_own_rows(previous)
        return max(both, key=lambda q: np.vdot(counts[:-1], q.log_probabilities[:-1]) - q.kl)

    @override
    def expected(self, q: Gaussian) -> np.ndarray:
        return self._on_own_rows(q).log_probabilities[self.predictors.distinct[1]]

    @override
    def sample(self, rng: np.random.Generator, q: Gaussian) -> Values:
        return self._values(q.mean + q.root @ rng.standard_normal(len(q.mean)))

    @property
    @override
    def cost(self) -> float:  # type: ignore[override]
        size = len(self._prior_precision)
        return 1e6 + len(self._rows) * (2000 * len(self.alpha) + size**2) + size**3

    @override
    def declare(self, declare: Declare) -> None:
        import pymc as pm

        declare("predictor_slopes", pm.Normal, 0.0, 1.0)

    @property
    @override
    def reported(self) -> dict[str, tuple[str, ...]]:
        return {"predictor_log_odds": ("cluster", "predictor")}

    @override
    def variables(self, values: Values, xp: Any = np) -> Values:
        """Return the slopes in the predictors' own units, less their mean over the clusters."""
        slopes = values["predictor_slopes"] @ self._root.T
        return {"predictor_log_odds": slopes - slopes.mean(axis=-2, keepdims=True)}

    @property
    @override
    def coordinates(self) -> dict[str, np.ndarray]:
        return {"predictor": self.predictors.labels}
