"""Factors that the blocks share, such as tumour purity.

Each sample has g_i ~ Normal(0, I), which shifts the scores of every block that takes part. Each such block
sends a `Message`, its log-likelihood as a quadratic in g. Their sum is integrated over g, so that what the
blocks have in common is counted once.
"""

from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple, Self

import numpy as np

from omixture.numerics import stacks
from omixture.numerics.jit import kernel
from omixture.numerics.special import log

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
        rows, values = (
            np.arange(len(labels)),
            np.zeros((len(labels), k if shared is None else k + shared.shape[1])),
        )
        values[rows, labels], values[:, k:] = 1, 0 if shared is None else shared
        return cls(len(labels), rows, values)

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
        return mean + np.einsum("iab,ia->ib", self.root, rng.standard_normal(mean.shape))

    def regressors(self, membership: np.ndarray, rows: np.ndarray, factors: int) -> Regressors:
        """Return the moments of these samples' regressors, for a block that has this many shared factors."""
        return Regressors(len(rows), *_regressors(membership, rows, self.mean, self.root, factors))


def integrate(messages: Sequence[Message], out: np.ndarray, held: np.ndarray | None = None) -> Shared:
    """Add the blocks' joint log-likelihood to `out`, with g integrated out or, if it is `held`, at that value.

    With J = I + sum curvature and h_c = sum slope_c, the integral adds (h_c' J^-1 h_c - log |J|) / 2,
    and g | c ~ Normal(J^-1 h_c, J^-1).
    """
    (n, k), size = out.shape, max((message.slope.shape[2] for message in messages), default=0)
    slope, curvature = np.zeros((size, k, n)), np.zeros((size, size, n))
    for message in messages:
        _add(*message, out, slope, curvature)
    if not size:
        return Shared(slope.T.copy(), curvature.T.copy())
    if held is not None:
        out += np.einsum("aci,ia->ic", slope - np.einsum("abi,ib->ai", curvature, held)[:, None] / 2, held)
        return Shared.known(held, k)
    mean, root, _ = add_integral(slope, curvature, integral := np.zeros((k, n)))
    out += integral.T
    return Shared(mean.T.copy(), root.transpose(2, 0, 1).copy())


@kernel
def _add(
    rows: Any, level: Any, slope: Any, curvature: Any, levels: Any, slopes: Any, curvatures: Any
) -> None:
    for row, i in enumerate(rows):
        for c in range(level.shape[1]):
            levels[i, c] += level[row, c]
        for a in range(slope.shape[2]):
            for c in range(level.shape[1]):
                slopes[a, c, i] += slope[row, c, a]
            for b in range(slope.shape[2]):
                curvatures[a, b, i] += curvature[row, a, b]


@kernel
def add_integral(slope: np.ndarray, curvature: np.ndarray, out: np.ndarray) -> tuple:
    """Do the work of `integrate`, with the samples on every array's last axis. Return g's mean, root and variance."""
    size, k, n = slope.shape
    mean, root, variance = np.zeros(slope.shape), np.zeros(curvature.shape), np.zeros(curvature.shape)
    stack, volume = np.empty((stacks.place(size, 0), n)), np.zeros(n)
    for a in range(size):
        for b in range(a + 1):
            for i in range(n):
                stack[stacks.place(a, b), i] = curvature[a, b, i] + (a == b)
    stacks.invert_in_place(stack)
    for a in range(size):
        for b in range(a + 1):
            for i in range(n):
                root[a, b, i] = stack[stacks.place(a, b), i]
        for i in range(n):
            volume[i] += log(root[a, a, i])
    for a in range(size):
        for b in range(size):
            for row in range(size):
                stacks.add_product(variance[a, b], root[row, a], root[row, b], 1.0)
            for c in range(k):
                stacks.add_product(mean[a, c], variance[a, b], slope[b, c], 1.0)
        for c in range(k):
            stacks.add_product(out[c], mean[a, c], slope[a, c], 0.5)
    for c in range(k if size else 0):
        for i in range(n):
            out[c, i] += volume[i]
    return mean, root, variance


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
