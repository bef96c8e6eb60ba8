"""Stores draws as they arrive: relabelled, and in the data's units."""

from __future__ import annotations

from collections.abc import Sequence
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


class Batch(NamedTuple):
    """Consecutive draws, with every array stacked on a first axis."""

    states: State
    assignments: Assignment | None
    statistics: dict[str, np.ndarray]

    def state(self, draw: int) -> State:
        """Copy out one draw."""
        labels, prevalence, profiles = self.states
        values = [{name: array[draw, ...].copy() for name, array in block.items()} for block in profiles]
        return State(labels[draw].copy(), prevalence[draw].copy(), values)


def stack(draws: Sequence[tuple[State, Assignment | None, dict[str, Any]]]) -> Batch:
    """Make a batch from each draw's state, label conditional and statistics."""

    def stacked(items: Any) -> Any:
        if isinstance(first := items[0], dict):
            return {name: stacked([item[name] for item in items]) for name in first}
        if isinstance(first, tuple | list):
            parts = [stacked(part) for part in zip(*items, strict=True)]
            return type(first)(*parts) if hasattr(first, "_fields") else parts
        return None if first is None else np.asarray(first)[None] if len(items) == 1 else np.array(items)

    return Batch(*stacked(draws))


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


def state_bytes(joint: Joint) -> int:
    """Return roughly the size of one whole state."""
    loadings = sum(model.n_features * len(model.coordinates.get("factor", ())) for model in joint.blocks)
    return bytes_per_draw(joint) + 8 * loadings


def batch_size(joint: Joint) -> int:
    """Return how many draws to process at once."""
    return max(BATCH_BYTES // (state_bytes(joint) + 8 * joint.n * joint.k), 1)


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
        self.joint, self.draws, self.membership = joint, draws, membership
        self.posterior: dict[str, np.ndarray] = {}
        self.statistics: dict[str, np.ndarray] = {}
        self.states: list[State] = []
        self.total = np.zeros((joint.n, joint.k))
        self.stored = 0
        kept = -(-np.clip(STATE_BYTES // state_bytes(joint), FEWEST_STATES, MOST_STATES) // chains)
        self.spacing = -(-draws // kept)

    def add(self, batch: Batch) -> None:
        """Relabel and store some draws."""
        (labels, free, profiles), k = batch.states, self.joint.k
        orders = np.tile(np.arange(k), (len(labels), 1))
        if self.membership is None and batch.assignments:
            orders = match_draws(labels, self.total if self.stored else settle_reference(labels, k))
            _add_reordered(batch.assignments.probabilities, orders, self.total)

        pi = np.column_stack([free, -free.sum(axis=1)])
        normalise(pi)
        self._store(self.posterior, "pi", reorder(pi, orders))
        self._store(self.posterior, "z", renumber(labels, orders), label_type(k))
        for model, values in self.joint.paired(profiles):
            variables = model.variables(
                values | {name: reorder(values[name], orders) for name in model.per_cluster}
            )
            for name in model.reported:
                self._store(self.posterior, f"{model.name}_{name}", variables[name])
        pointwise = {"log_density": batch.assignments.log_density} if batch.assignments else {}
        for name, array in (batch.statistics | pointwise).items():
            self._store(self.statistics, name, array)

        for draw in range(-self.stored % self.spacing, len(labels), self.spacing):
            self.states.append(reordered_state(self.joint, batch.state(draw), orders[draw]))
        self.stored += len(labels)  # Last, so that Ctrl-C cannot leave half a batch counted.

    def finish(self) -> Chain:
        """Return what has been recorded."""
        posterior, statistics = (
            {name: array[: self.stored] for name, array in arrays.items()}
            for arrays in (self.posterior, self.statistics)
        )
        self.posterior, self.statistics = {}, {}
        mean = self.total / np.maximum(self.total.sum(axis=1, keepdims=True), 1e-300)
        return Chain(posterior, statistics, mean if self.membership is None else self.membership, self.states)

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
