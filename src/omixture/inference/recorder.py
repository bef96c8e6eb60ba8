"""Stores draws as they arrive: relabelled, and in the data's units."""

from copy import deepcopy
from typing import Any, NamedTuple

import numpy as np

from omixture.inference.gibbs import Assignment
from omixture.inference.matching import match_draws, renumber, reorder, settle_reference
from omixture.model.joint import Joint, State
from omixture.numerics.jit import kernel

#: Draws are processed in batches of about this many bytes, which spreads NumPy's overhead over many.
BATCH_BYTES = 2_000_000
#: Whole states, loadings included, are kept for prediction: as many as fit in this, within the limits.
STATE_BYTES, FEWEST_STATES, MOST_STATES = 64_000_000, 8, 200


class Record(NamedTuple):
    """One chain's record, with cluster numbers that are consistent within it."""

    #: Arrays by name, with draws first.
    posterior: dict[str, np.ndarray]
    statistics: dict[str, np.ndarray]
    #: The mean over draws of the labels' conditional probabilities.
    probabilities: np.ndarray
    #: Whole states at evenly spaced draws.
    states: list[State]
    #: A sampler's packed state after the last draw.
    end: bytes = b""


class Batch(NamedTuple):
    """Some consecutive draws of a `Record`."""

    posterior: dict[str, np.ndarray]
    statistics: dict[str, np.ndarray]
    states: list[State]


def label_type(k: int) -> type:
    """Return a small integer type that holds k labels."""
    return np.int8 if k <= 127 else np.int32


def bytes_per_draw(joint: Joint, pointwise: bool = True) -> int:
    """Return the storage for one draw."""
    total = joint.n * (np.dtype(label_type(joint.k)).itemsize + 8 * pointwise)
    for model in joint.components:
        sizes = {"cluster": joint.k} | {dim: len(labels) for dim, labels in model.coordinates.items()}
        total += 8 * sum(int(np.prod([sizes[dim] for dim in dims])) for dims in model.reported.values())
    return total


def state_bytes(joint: Joint) -> int:
    """Return roughly the size of one whole state."""
    loadings = sum(c.observed.n_features * len(c.coordinates.get("factor", ())) for c in joint.components)
    return bytes_per_draw(joint) + 8 * loadings


def batch_size(joint: Joint) -> int:
    """Return how many draws to process at once."""
    scores = sum(len(c.coordinates["factor"]) + 2 for c in joint.components if c.local)
    return max(BATCH_BYTES // (state_bytes(joint) + 8 * joint.n * (joint.k + scores)), 1)


def state_spacing(joint: Joint, draws: int, chains: int) -> int:
    """Return how many draws apart whole states are kept. All the chains share one allowance."""
    kept = -(-np.clip(STATE_BYTES // state_bytes(joint), FEWEST_STATES, MOST_STATES) // chains)
    return int(-(-draws // kept))


class Recorder:
    """Relabels one chain.

    Each draw is matched to the chain's running mean of label probabilities, so nothing of size
    draws x samples x clusters is ever stored. Clusters change places only within their `classes`, and
    never in a variational fit, which gives its `membership`. A run's `first` draw always keeps its state.
    """

    def __init__(
        self,
        joint: Joint,
        classes: np.ndarray,
        draws: int,
        chains: int = 1,
        membership: Any = None,
        first: int = 0,
    ) -> None:
        self.joint, self.classes, self.membership, self.first = joint, classes, membership, first
        self.total = np.zeros((joint.n, joint.k))
        self.stored, self.spacing = 0, state_spacing(joint, draws, chains)

    @property
    def probabilities(self) -> np.ndarray:
        """The mean over the draws so far of the labels' conditional probabilities."""
        return self.total / np.maximum(self.total.sum(axis=1, keepdims=True), 1e-300)

    def add(
        self, states: State, assignments: Assignment | None, others: dict[str, tuple] | None = None
    ) -> Batch:
        """Relabel some draws, whose arrays are stacked on a first axis. `others` come with their dimensions."""
        labels, allocation = states.labels, self.joint.allocation
        orders = np.tile(np.arange(self.joint.k), (len(labels), 1))
        if self.membership is None and assignments:
            reference = self.total if self.stored else settle_reference(labels, self.classes)
            orders[:] = match_draws(labels, reference, self.classes)
            _add_reordered(assignments.probabilities, orders, self.total)

        batch, variables = Batch({}, {}, []), allocation.variables(states.prevalence)
        for name, dims in allocation.reported.items():
            batch.posterior[name] = reorder(variables[name], orders, dims)
        batch.posterior["z"] = renumber(labels, orders).astype(label_type(self.joint.k))
        for component, values in self.joint.paired(states.profiles):
            variables = component.variables(values)
            for name, dims in component.reported.items():
                batch.posterior[f"{component.name}_{name}"] = reorder(variables[name], orders, dims)
        for name, (array, dims) in (others or {}).items():
            batch.posterior[name] = reorder(array, orders, dims)
        for name in ("data_logp", "log_density") if assignments else ():
            batch.statistics[name] = getattr(assignments, name)

        # What selection has switched off is of no use to a summary, and nor are these samples' own unknowns.
        kept = []
        for component, values in self.joint.paired(states.profiles):
            local = [name for name, unknown in component.unknowns.items() if unknown.local]
            kept.append(
                (values, [n for n in values if not n.endswith(("_own", "_shared")) and n not in local])
            )
        numbers = self.stored + np.arange(len(labels))
        for draw in np.flatnonzero((numbers % self.spacing == 0) | (numbers == self.first)):
            profiles = [{name: values[name][draw, ...].copy() for name in used} for values, used in kept]
            prevalence = {name: states.prevalence[name][draw] for name in allocation.unknowns}
            state = State(labels[draw], prevalence, profiles)
            batch.states.append(self.joint.reordered(state, orders[draw]))
        self.stored += len(labels)
        return batch


class Log:
    """Collects one chain's batches, in arrays with room for this many draws."""

    def __init__(self, draws: int) -> None:
        self.draws, self.stored = draws, 0
        self.posterior: dict[str, np.ndarray] = {}
        self.statistics: dict[str, np.ndarray] = {}
        self.states: list[State] = []

    def add(self, batch: Batch) -> None:
        """Store the next draws."""
        stop = self.stored + len(batch.posterior["pi"])
        for arrays, new in ((self.posterior, batch.posterior), (self.statistics, batch.statistics)):
            for name, array in new.items():
                if name not in arrays:
                    arrays[name] = np.empty((self.draws, *array.shape[1:]), array.dtype)
                arrays[name][self.stored : stop] = array
        self.states += batch.states
        self.stored = stop

    def since(self, draw: int, state: int) -> Batch:
        """Return what follows this many draws and states."""
        posterior = {name: array[draw : self.stored] for name, array in self.posterior.items()}
        statistics = {name: array[draw : self.stored] for name, array in self.statistics.items()}
        return Batch(posterior, statistics, self.states[state:])

    def finish(self, probabilities: np.ndarray, keep: bool = False) -> Record:
        """Hand everything over, so that nothing is held twice, or else `keep` it and give a copy."""
        posterior, statistics, states = self.since(0, 0)
        if keep:
            posterior, statistics = deepcopy((posterior, statistics))
        else:
            self.posterior, self.statistics = {}, {}
        return Record(posterior, statistics, probabilities, states)


@kernel
def _add_reordered(probabilities: np.ndarray, orders: np.ndarray, total: np.ndarray) -> None:
    for draw in range(len(orders)):
        for i in range(len(total)):
            for c in range(total.shape[1]):
                total[i, c] += probabilities[draw, i, orders[draw, c]]
