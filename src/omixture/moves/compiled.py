"""Many Gibbs sweeps in one compiled call, for the plain model on small data.

There a sweep's arithmetic takes less time than the dozen Python calls that make it. This loop runs
the same kernels on the same random numbers as `gibbs.sweep`, and so gives the same chain.
"""

from functools import cache
from typing import Any

import numpy as np
from numba import typeof, types

from omixture.joint import Joint, State
from omixture.moves import gibbs
from omixture.numerics.jit import as_pointer, boxed, kernel, put, typed_list
from omixture.profiles import Independent

#: The most samples x statistics. Beyond the processor's cache, the blocks' own designs are quicker.
LIMIT = 250_000


def applies(joint: Joint) -> bool:
    """Say whether the model is plain and small, and every family has a compiled update."""
    plain = all(type(model) is Independent and model.family.compiled_update for model in joint.blocks)
    return plain and (joint.n + _width(joint)) * _width(joint) <= LIMIT


def _width(joint: Joint) -> int:
    return sum(model.design.n_statistics * model.n_features for model in joint.blocks)


@cache
def _as_pointer(update: Any) -> Any:
    cube, matrix, vector = types.float64[:, :, ::1], types.float64[:, ::1], types.float64[::1]
    return as_pointer(update, cube(typeof(boxed(np.random.default_rng(0))), cube, matrix, vector))


class Sweeper:
    """Holds every block's weighted statistics as one samples x statistics matrix."""

    def __init__(self, joint: Joint) -> None:
        self.joint, self.base, columns = joint, np.zeros(joint.n), []
        for model in joint.blocks:
            design, shape = model.design, (model.design.n_statistics, model.n_features)
            # A unit coefficient picks out one statistic.
            units, statistics = np.eye(shape[0] * shape[1]), np.zeros((joint.n, shape[0] * shape[1]))
            design.add_log_likelihood(units.reshape(-1, *shape), np.zeros(len(design.rows)), statistics)
            columns.append(model.weighted(statistics))
            self.base[design.rows] += model.weighted(design.log_base)
        self.statistics, self.edges = np.hstack(columns), np.cumsum([0, *(part.shape[1] for part in columns)])
        # Statistics that are the same for every sample need adding only once.
        self.varying = np.flatnonzero(np.ptp(self.statistics, axis=0))
        self.transposed = np.zeros((-(-len(self.varying) // 4) * 4, joint.n))
        self.transposed[: len(self.varying)] = self.statistics[:, self.varying].T

    def run(
        self, rng: np.random.Generator, state: State, draws: int, thin: int
    ) -> tuple[State, gibbs.Assignment]:
        """Return these many draws, stacked on a first axis."""
        joint, profiles, blocks = self.joint, [], []
        for model, example in joint.paired(state.profiles):
            names = model.family.parameters
            values = np.empty((draws, len(names), *example[names[0]].shape))
            profiles.append({name: values[:, position] for position, name in enumerate(names)})
            blocks.append(
                (model.family.prior, values.reshape(draws, -1), _as_pointer(model.family.compiled_update))
            )
        n, k = joint.n, joint.k
        drawn = State(np.empty((draws, n), np.intp), np.empty((draws, k - 1)), profiles)
        probabilities, log_density = np.empty((draws, n, k)), np.empty((draws, n))
        data = (self.statistics, self.edges, self.varying, self.transposed, self.base)
        results = (drawn.labels, drawn.prevalence, probabilities, log_density)
        _run(boxed(rng), typed_list(blocks), data, joint.alpha, state.labels, thin, *results)
        if not np.isfinite(data_logp := log_density.sum(axis=1)).all():
            raise gibbs.unexplained(joint, int(np.argwhere(~np.isfinite(log_density))[0, 1]))
        return drawn, gibbs.Assignment(probabilities, log_density, data_logp)


@kernel
def _run(
    box: Any,
    blocks: Any,
    data: tuple,
    alpha: np.ndarray,
    labels: np.ndarray,
    thin: int,
    drawn_labels: np.ndarray,
    drawn_prevalence: np.ndarray,
    probabilities: np.ndarray,
    log_density: np.ndarray,
) -> None:
    statistics, edges, varying, transposed, base = data
    (n, width), k = statistics.shape, len(alpha)
    totals, natural, counted = np.zeros((k, width)), np.empty((k, width)), np.full(n, -1)
    for sweep in range(len(drawn_labels) * thin):
        draw = sweep // thin
        for i in range(n):
            if labels[i] != counted[i]:
                _add(totals[labels[i]], statistics[i], 1.0)
                _add(totals[max(counted[i], 0)], statistics[i], -1.0 if counted[i] >= 0 else 0.0)
                counted[i] = labels[i]
        prevalence = gibbs.prevalence_kernel(box, alpha, labels)
        for b, (prior, values, update) in enumerate(blocks):
            start, size, p = edges[b], edges[b + 1] - edges[b], prior.shape[1]
            own = np.zeros((k, size))
            for c in range(k):
                _add(own[c], totals[c, start : start + size], 1.0)
            own = update(box, own.reshape(k, size // p, p), prior, values[draw]).reshape(k, size)
            for c in range(k):
                put(natural[c, start : start + size], own[c])
        _log_likelihood(natural, statistics[0], varying, transposed, base, probabilities[draw])
        put(log_density[draw], gibbs.assign_kernel(prevalence, probabilities[draw])[0])
        labels = gibbs.labels_kernel(box, probabilities[draw])
        put(drawn_labels[draw], labels)
        put(drawn_prevalence[draw], prevalence)


@kernel
def _add(total: np.ndarray, row: np.ndarray, sign: float) -> None:
    for j in range(len(row)):
        total[j] += sign * row[j]


@kernel
def _log_likelihood(
    natural: np.ndarray,
    first_row: np.ndarray,
    varying: np.ndarray,
    transposed: np.ndarray,
    base: np.ndarray,
    out: np.ndarray,
) -> None:
    """Vectorise over the samples, since the rows are too short for that."""
    n, k = out.shape
    sums, coefficients = np.empty((k, n)), np.zeros((k, len(transposed)))
    for c in range(k):
        for slot in range(len(varying)):
            coefficients[c, slot], natural[c, varying[slot]] = natural[c, varying[slot]], 0.0
        constant = 0.0
        for j in range(len(first_row)):
            constant += natural[c, j] * first_row[j]
        for i in range(n):
            sums[c, i] = base[i] + constant
    for j in range(0, len(transposed), 4):
        x0, x1, x2, x3 = transposed[j], transposed[j + 1], transposed[j + 2], transposed[j + 3]
        for c in range(k):
            a, total = coefficients[c, j : j + 4], sums[c]
            a0, a1, a2, a3 = a[0], a[1], a[2], a[3]
            for i in range(n):
                total[i] += a0 * x0[i] + a1 * x1[i] + a2 * x2[i] + a3 * x3[i]
    for i in range(n):
        for c in range(k):
            out[i, c] = sums[c, i]
