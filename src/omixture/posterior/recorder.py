"""Stores draws as they arrive: relabelled, and in the data's units."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from omixture.joint import Joint, State
from omixture.moves.gibbs import Assignment
from omixture.numerics.jit import kernel
from omixture.numerics.random import normalise
from omixture.posterior.relabel import match_draws, renumber, reorder, settle_reference

#: Draws are processed in batches of about this many bytes, which spreads NumPy's overhead over many.
BATCH_BYTES = 2_000_000
#: Whole states, loadings included, are kept for prediction: as many as fit in this, within the limits.
STATE_BYTES, FEWEST_STATES, MOST_STATES = 64_000_000, 8, 200


class Chain(NamedTuple):
    """One chain's record, with cluster numbers that are consistent within it.

    Attributes
    ----------
    posterior, statistics
        Arrays by name, with draws first.
    probabilities
        The mean over draws of the labels' conditional probabilities.
    states
        Whole states at evenly spaced draws.
    """

    posterior: dict[str, np.ndarray]
    statistics: dict[str, np.ndarray]
    probabilities: np.ndarray
    states: list[State]


def label_type(k: int) -> type:
    """Return a small integer type that holds k labels."""
    return np.int8 if k <= 127 else np.int32


def bytes_per_draw(joint: Joint, pointwise: bool = True) -> int:
    """Return the storage for one draw."""
    total = joint.n * (np.dtype(label_type(joint.k)).itemsize + 8 * pointwise)
    for model in joint.blocks:
        sizes = {"cluster": joint.k} | {dim: len(labels) for dim, labels in model.coordinates.items()}
        total += 8 * sum(int(np.prod([sizes[dim] for dim in dims])) for dims in model.reported.values())
    return total


class Recorder:
    """Collects one chain.

    Each draw is matched to the chain's running mean of label probabilities, so nothing of size
    draws x samples x clusters is ever stored.

    Parameters
    ----------
    joint
        The model.
    draws
        How many draws to expect.
    chains
        How many chains share the allowance of whole states.
    membership
        For a variational fit, whose labels do not switch: its probabilities.
    """

    def __init__(
        self, joint: Joint, draws: int, chains: int = 1, membership: np.ndarray | None = None
    ) -> None:
        self.joint, self.draws, self.chains, self.membership = joint, draws, chains, membership
        self.posterior: dict[str, np.ndarray] = {}
        self.statistics: dict[str, np.ndarray] = {}
        self.states: list[State] = []
        self.total = np.zeros((joint.n, joint.k))
        self.stored = 0
        self._pending: list[tuple[State, Assignment | None, dict[str, Any]]] = []
        self._batch = 0

    def add(self, state: State, assignment: Assignment | None, statistics: dict[str, Any]) -> None:
        """Take a draw. Its arrays must not be changed afterwards."""
        if not self._batch:
            size = state.labels.nbytes + sum(v.nbytes for values in state.profiles for v in values.values())
            self._batch = max(BATCH_BYTES // (size + self.total.nbytes), 1)
            kept = -(-np.clip(STATE_BYTES // size, FEWEST_STATES, MOST_STATES) // self.chains)
            self._spacing = max(self.draws // kept, 1)
        self._pending.append((state, assignment, statistics))
        if len(self._pending) >= self._batch:
            self._flush()

    def finish(self) -> Chain:
        """Return what has been recorded."""
        self._flush()
        posterior, statistics = (
            {name: array[: self.stored] for name, array in arrays.items()}
            for arrays in (self.posterior, self.statistics)
        )
        mean = self.total / np.maximum(self.total.sum(axis=1, keepdims=True), 1e-300)
        return Chain(posterior, statistics, mean if self.membership is None else self.membership, self.states)

    def _flush(self) -> None:
        pending, self._pending = self._pending, []
        if not pending:
            return
        states, assignments, statistics = zip(*pending, strict=True)
        labels, k = np.array([state.labels for state in states]), self.joint.k
        if self.membership is None:
            orders = match_draws(labels, self.total if self.stored else settle_reference(labels, k))
            _add_reordered(
                np.array([assignment.probabilities for assignment in assignments]), orders, self.total
            )
        else:
            orders = np.tile(np.arange(k), (len(labels), 1))

        free = np.array([state.prevalence for state in states])
        pi = np.column_stack([free, -free.sum(axis=1)])
        normalise(pi)
        self._store(self.posterior, "pi", reorder(pi, orders))
        self._store(self.posterior, "z", renumber(labels, orders), label_type(k))
        for b, model in enumerate(self.joint.blocks):
            values = {
                name: np.array([state.profiles[b][name] for state in states])
                for name in states[0].profiles[b]
            }
            variables = model.variables(
                values | {name: reorder(values[name], orders) for name in model.per_cluster}
            )
            for name in model.reported:
                self._store(self.posterior, f"{model.name}_{name}", variables[name])
        for name in statistics[0]:
            self._store(self.statistics, name, np.array([drawn[name] for drawn in statistics]))
        if assignments[0] is not None:
            self._store(
                self.statistics, "log_density", np.array([drawn.log_density for drawn in assignments])
            )
        for draw in range(-self.stored % self._spacing, len(states), self._spacing):
            self.states.append(reordered_state(self.joint, states[draw], orders[draw]))
        self.stored += len(states)

    def _store(self, arrays: dict[str, np.ndarray], name: str, batch: np.ndarray, dtype: Any = None) -> None:
        if name not in arrays:
            arrays[name] = np.empty((self.draws, *batch.shape[1:]), dtype or batch.dtype)
        arrays[name][self.stored : self.stored + len(batch)] = batch


@kernel
def _add_reordered(probabilities: np.ndarray, orders: np.ndarray, total: np.ndarray) -> None:
    for draw in range(len(orders)):
        for i in range(len(total)):
            for c in range(total.shape[1]):
                total[i, c] += probabilities[draw, i, orders[draw, c]]


def reordered_state(joint: Joint, state: State, order: np.ndarray) -> State:
    """Renumber a state's clusters."""
    prevalence = np.append(state.prevalence, -state.prevalence.sum())[order][:-1]
    profiles = [
        values | {name: values[name][order] for name in model.per_cluster}
        for model, values in joint.paired(state.profiles)
    ]
    return State(np.argsort(order)[state.labels], prevalence, profiles)
