"""Factors that the blocks share, such as tumour purity.

Each sample has g_i ~ Normal(0, I), which shifts the scores of every block that takes part. Each such block
sends a `Message`, its log-likelihood as a quadratic in g. Their sum is integrated over g, so that what the
blocks have in common is counted once.
"""

from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple, Self

import numpy as np

from omixture.numerics.adjusting import effects
from omixture.numerics.jit import kernel
from omixture.numerics.linalg import apply, inverse_roots, log_diagonals

#: A label that is this near to certain, or to impossible, adds nothing to a variance.
NEGLIGIBLE = 1e-14
#: Rounds in which a sample's scales are estimated at fixed parameters; more if it may have censored cells.
ROUNDS, NEWTON_ROUNDS = 4, 7


class Message(NamedTuple):
    """log p(row i | z = c, g) = level_ic + slope_ic . g - g' curvature_i g / 2. There may be no g."""

    #: The sample that each row belongs to.
    rows: np.ndarray
    level: np.ndarray
    slope: np.ndarray
    curvature: np.ndarray

    @staticmethod
    @cache
    def pairs(k: int, size: int) -> tuple[np.ndarray, np.ndarray]:
        """List the pairs of regressors whose product can be other than zero: (c, c), then (any, shared)."""
        left, right = np.indices((size, size - k)).reshape(2, -1)
        return np.append(np.arange(k), left), np.append(np.arange(k), k + right)

    @classmethod
    def constant(cls, rows: np.ndarray, level: np.ndarray) -> Self:
        """Make the message of a block that has no part in g."""
        return cls(rows, level, np.zeros((*level.shape, 0)), np.zeros((len(level), 0, 0)))

    @classmethod
    def of(
        cls, rows: np.ndarray, k: int, base: np.ndarray, slopes: np.ndarray, curvatures: np.ndarray
    ) -> Self:
        """Rewrite base + slopes . t - t' H t / 2, where t = (indicators of z, g) and H is given at the `pairs`."""
        n, size = slopes.shape
        mixed = curvatures[:, k:].reshape(n, size, size - k)
        level = base[:, None] + slopes[:, :k] - curvatures[:, :k] / 2
        return cls(rows, level, slopes[:, None, k:] - mixed[:, :k], mixed[:, k:])


class Regressors(NamedTuple):
    """The first two moments of t = (indicators of z, g), for each of `count` rows.

    The first `count` entries of `values` are the means. The rest are deviations, whose outer products
    add up to the variance of the row that `rows` gives each.
    """

    count: int  # type: ignore[assignment]
    rows: np.ndarray
    values: np.ndarray

    @classmethod
    def drawn(cls, k: int, labels: np.ndarray, shared: np.ndarray | None = None) -> Self:
        """Take labels, and any shared factors, as known."""
        values = np.eye(k)[labels]
        return cls(
            len(labels), np.arange(len(labels)), values if shared is None else np.hstack([values, shared])
        )

    def followed_by(self, covariates: np.ndarray) -> Self:
        """Add regressors that are known."""
        if not covariates.shape[1]:
            return self
        known = np.zeros((len(self.rows), covariates.shape[1]))
        known[: self.count] = covariates
        return self._replace(values=np.hstack([self.values, known]))


class Shared(NamedTuple):
    """g_i | z_i = c ~ Normal(mean_ic, root_i' root_i)."""

    mean: np.ndarray
    root: np.ndarray

    @classmethod
    def known(cls, values: np.ndarray, k: int) -> Self:
        """Hold the factors at these values, of which there may be no columns."""
        return cls(np.repeat(values[:, None], k, axis=1), np.zeros((*values.shape, values.shape[1])))

    def draw(self, rng: np.random.Generator, labels: np.ndarray) -> np.ndarray:
        """Draw the factors given the labels."""
        mean = self.mean[np.arange(len(labels)), labels]
        return mean + apply(self.root.mT, rng.standard_normal(mean.shape))

    def regressors(self, membership: np.ndarray, rows: np.ndarray, factors: int) -> Regressors:
        """Return the moments of these samples' regressors, for a block that has this many shared factors."""
        return Regressors(len(rows), *_regressors(membership, rows, self.mean, self.root, factors))

    def weighted(self, membership: np.ndarray, rows: np.ndarray, factors: int, scale: np.ndarray) -> tuple:
        """Return just each row's v E[t], and the sum of v E[t t']. That is k times quicker than `regressors`."""
        return _weighted(membership, rows, self.mean, self.root, factors, scale)

    def expected(self, message: Message, membership: np.ndarray) -> np.ndarray:
        """Return the mean of a message for each of its rows, over the labels and the factors."""
        return _expected(*message, membership, self.mean, self.root)


def integrate(messages: Sequence[Message], out: np.ndarray, held: np.ndarray | None = None) -> Shared:
    """Add the blocks' joint log-likelihood to `out`, with g integrated out or, if it is `held`, at that value.

    With J = I + sum curvature and h_c = sum slope_c, the integral adds (h_c' J^-1 h_c - log |J|) / 2,
    and g | c ~ Normal(J^-1 h_c, J^-1).
    """
    (n, k), size = out.shape, max((message.slope.shape[2] for message in messages), default=0)
    slope, curvature = np.zeros((n, k, size)), np.zeros((n, size, size))
    for message in messages:
        rows: Any = slice(None) if len(message.rows) == n else message.rows
        out[rows] += message.level
        if message.slope.size:
            slope[rows] += message.slope
            curvature[rows] += message.curvature
    if not size:
        return Shared(slope, curvature)
    if held is not None:
        out += np.vecdot(slope - apply(curvature, held)[:, None] / 2, held[:, None])
        return Shared.known(held, k)
    root = inverse_roots(curvature + np.eye(size))
    mean = np.einsum("ica,iab->icb", slope, np.einsum("ida,idb->iab", root, root))
    out += np.einsum("ica,ica->ic", mean, slope) / 2 + log_diagonals(root).sum(axis=1)[:, None]
    return Shared(mean, root)


def estimated(pairs: list[tuple], labels: np.ndarray) -> list[Any]:
    """Estimate what each pair of a `Local` component and its values needs to send a message, at these labels."""
    shared = None
    for remaining in reversed(range(NEWTON_ROUNDS if any(c.censored for c, _ in pairs) else ROUNDS)):
        pairs = [(component, component.estimate(labels, values, shared)) for component, values in pairs]
        shared = _given_messages(pairs, len(labels)) if remaining else None
    return [values for _, values in pairs]


def settled(
    rng: np.random.Generator, pairs: list[tuple], labels: np.ndarray, shared: Shared | None
) -> list[Any]:
    """Draw the shared factors given the labels, and then the scores of each block that sent a message."""
    drawn = (shared or _given_messages(pairs, len(labels))).draw(rng, labels)
    return [c.settle(rng, labels, values, drawn) if c.message(values) else values for c, values in pairs]


def _given_messages(pairs: list, n: int) -> Shared:
    messages = [message for component, values in pairs if (message := component.message(values))]
    return integrate(messages, np.zeros((n, messages[0].level.shape[1])))


def first_guess(blocks: Sequence[tuple[np.ndarray, ...]], membership: np.ndarray, size: int) -> Shared:
    """Start the factors along the directions in which blocks agree within clusters.

    Each is given as its rows, its scores and its covariates.
    """
    (n, k), columns = membership.shape, []
    for rows, scores, covariates in blocks if size else ():
        own, scores = (
            membership[rows],
            scores - covariates @ effects(scores, covariates, membership[rows].argmax(axis=1)),
        )
        residuals = scores - own @ (own.T @ scores / (own.sum(axis=0)[:, None] + 1e-9))
        whiten = inverse_roots((residuals.T @ residuals + np.eye(scores.shape[1]))[None])[0]
        columns.append(np.zeros((n, scores.shape[1])))
        columns[-1][rows] = residuals @ whiten.T
    guess = np.zeros((n, size))
    if columns:
        stacked = np.hstack(columns)
        strengths, axes = np.linalg.eigh(stacked.T @ stacked)
        leading = stacked @ (axes * np.sqrt(n / np.maximum(strengths, 1)))[:, ::-1][:, :size]
        guess[:, : leading.shape[1]] = leading
    # Some doubt keeps the first loadings from explaining more than the blocks do share.
    return Shared.known(0.9 * guess, k)._replace(root=np.tile(0.45 * np.eye(size), (n, 1, 1)))


@kernel
def _weighted(membership: Any, rows: Any, mean: Any, root: Any, size: int, scale: Any) -> tuple:
    k = membership.shape[1]
    values, gram = np.zeros((len(rows), k + size)), np.zeros((k + size, k + size))
    for row, i in enumerate(rows):
        for c in range(k):
            values[row, c] = share = scale[row] * membership[i, c]
            gram[c, c] += share
            for a in range(size):
                values[row, k + a] += share * mean[i, c, a]
                gram[c, k + a] += share * mean[i, c, a]
                for b in range(size):
                    gram[k + a, k + b] += share * mean[i, c, a] * mean[i, c, b]
        for a in range(size):
            for b in range(size):
                for d in range(size):
                    gram[k + a, k + b] += scale[row] * root[i, d, a] * root[i, d, b]
    gram[k:, :k] = gram[:k, k:].T.copy()
    return values, gram


@kernel
def _expected(
    rows: Any, level: Any, slope: Any, curvature: Any, membership: Any, mean: Any, root: Any
) -> Any:
    found, size = np.zeros(len(rows)), slope.shape[2]
    for row, i in enumerate(rows):
        for c in range(level.shape[1]):
            total = level[row, c]
            for a in range(size):
                total += slope[row, c, a] * mean[i, c, a]
                for b in range(size):
                    total -= curvature[row, a, b] * mean[i, c, a] * mean[i, c, b] / 2
            found[row] += membership[i, c] * total
        for a in range(size):
            for b in range(size):
                for d in range(size):
                    found[row] -= curvature[row, a, b] * root[i, d, a] * root[i, d, b] / 2
    return found


@kernel
def _regressors(
    membership: np.ndarray, rows: np.ndarray, mean: np.ndarray, root: np.ndarray, size: int
) -> tuple:
    n, k, doubtful = len(rows), membership.shape[1], 0
    for i in rows:
        for share in membership[i]:
            doubtful += share * (1 - share) > NEGLIGIBLE
    owners, values = (
        np.empty(n * (1 + size) + doubtful, np.intp),
        np.zeros((n * (1 + size) + doubtful, k + size)),
    )
    entry = n
    for row, i in enumerate(rows):
        owners[row] = row
        for c in range(k):
            values[row, c] = membership[i, c]
            for a in range(size):
                values[row, k + a] += membership[i, c] * mean[i, c, a]
        for c, share in enumerate(membership[i]):
            if share * (1 - share) > NEGLIGIBLE:
                for a in range(k + size):
                    own = (1.0 if a == c else 0.0) if a < k else mean[i, c, a - k]
                    values[entry, a] = np.sqrt(share) * (own - values[row, a])
                owners[entry] = row
                entry += 1
        for b in range(size):
            for a in range(size):
                values[entry, k + a] = root[i, b, a]
            owners[entry] = row
            entry += 1
    return owners, values
