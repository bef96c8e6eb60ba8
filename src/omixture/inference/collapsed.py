"""Label moves with the prevalences and profiles integrated out.

Their target is p(z) p(x | z)^power, where p(z) is the Dirichlet-multinomial prior times whatever is
held still. In the uncollapsed sweep each sample pulls its own cluster's profile towards itself, which
with many features freezes every label. Here a sample is compared with each cluster as it would be without it.
"""

import math
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from omixture.model.joint import Joint, State
from omixture.numerics.jit import boxed, inline, kernel, typed_list
from omixture.numerics.random import draw_index


class Partition(NamedTuple):
    """Labels, with the running totals that the moves keep in step with them. See also `Allocation.urn`."""

    labels: np.ndarray
    concentration: np.ndarray
    per_member: float
    offsets: np.ndarray
    power: float
    #: Each component's `Term`, and its two operations.
    terms: Any
    moves: Any
    predicts: Any


def sweep(rng: np.random.Generator, joint: Joint, state: State, power: float = 1.0) -> State:
    """Draw any feature indicators, redraw every label, then try one split-merge move, at this power."""
    labels, pairs = state.labels, joint.paired(state.profiles)
    profiles = [c.reheat(rng, labels, values, power) if c.collapsible else values for c, values in pairs]
    if (moving := partition(joint, state._replace(profiles=profiles), power)) is None:
        return state
    redraw_labels(rng, moving)
    split_or_merge(rng, moving)
    return state._replace(labels=moving.labels, profiles=profiles)


def partition(joint: Joint, state: State, power: float = 1.0) -> Partition | None:
    """Prepare a copy of the labels for moving. Return None if no component can be integrated out."""
    found = [c.term(state.labels, values) for c, values in joint.paired(state.profiles) if c.collapsible]
    if not found:
        return None
    urn = joint.allocation.urn(state.labels, state.prevalence)
    terms, operations = zip(*found, strict=True)
    lists = typed_list(terms), *map(_listed, zip(*operations, strict=True))
    return Partition(state.labels.copy(), *urn, offsets(joint, state), float(power), *lists)


# Numba takes longer to recognise a compiled function than to make a move.
_listed = cache(typed_list)


def offsets(joint: Joint, state: State) -> np.ndarray:
    """Return each sample's log weights from added terms, the study's design, and the components that are held still."""
    total = np.zeros((joint.n, joint.k)) + state.prevalence.get("offsets", 0.0)
    joint.allocation.add_offsets(state.prevalence, total)
    for component, values in joint.paired(state.profiles):
        if not component.collapsible:
            component.add_log_likelihood(values, total)
    return total


def redraw_labels(rng: np.random.Generator, partition: Partition) -> None:
    """Draw each label in turn, with weights (alpha_c + n_c) p(x_i | the other samples in c)^power."""
    _redraw_labels(boxed(rng), partition[:-3], *partition[-3:])


def split_or_merge(rng: np.random.Generator, partition: Partition) -> bool:
    """Make one sequentially allocated split-merge move, and say whether it was accepted.

    Two samples are picked as anchors. If they share a cluster, it is split into an empty one.
    Otherwise their clusters are merged or, as often, divided afresh: with k fixed there is rarely an
    empty cluster, and this is the move that can then redraw a boundary.

    A division sends the members, in random order, to one anchor's cluster or the other's by their
    predictive weights. Its target density over its proposal density is then the product of the
    weights' totals, so each acceptance ratio is a ratio of two such products.
    """
    return _split_or_merge(boxed(rng), partition[:-3], *partition[-3:])


@inline
def _move(partition: Partition, sample: int, cluster: int, sign: float) -> None:
    partition.concentration[cluster] += sign * partition.per_member
    for term, move in zip(partition.terms, partition.moves):  # noqa: B905
        if term.row_of[sample] >= 0:
            move(term, term.row_of[sample], cluster, sign)


@inline
def _log_weights(partition: Partition, sample: int, clusters: np.ndarray, out: np.ndarray) -> None:
    for c in range(len(clusters)):
        out[c] = math.log(partition.concentration[clusters[c]]) + partition.offsets[sample, clusters[c]]
    for term, predict in zip(partition.terms, partition.predicts):  # noqa: B905
        if term.row_of[sample] >= 0:
            for c in range(len(clusters)):
                out[c] += partition.power * predict(term, term.row_of[sample], clusters[c])


@inline
def _exponentiate(weights: np.ndarray) -> float:
    """Turn log weights into weights on a safe scale, and return the log of their true total."""
    largest = -np.inf
    for weight in weights:
        largest = max(largest, weight)
    for c in range(len(weights)):
        weights[c] = math.exp(weights[c] - largest)
    return largest + math.log(weights.sum())


@kernel
def _redraw_labels(box: Any, arrays: tuple, terms: Any, moves: Any, predicts: Any) -> None:
    partition = Partition(*(*arrays, terms, moves, predicts))
    rng, labels = box[0], partition.labels
    clusters, weights = np.arange(len(partition.concentration)), np.empty(len(partition.concentration))
    for i in range(len(labels)):
        _move(partition, i, labels[i], -1.0)
        _log_weights(partition, i, clusters, weights)
        _exponentiate(weights)
        labels[i] = draw_index(rng, weights)
        _move(partition, i, labels[i], 1.0)


@kernel
def _shift(partition: Partition, members: np.ndarray, labels: np.ndarray, sign: float) -> None:
    for m in range(len(members)):
        _move(partition, members[m], labels[m], sign)


@kernel
def _allocate(
    box: Any, partition: Partition, members: np.ndarray, first: int, second: int, labels: np.ndarray
) -> float:
    """Add the members to two clusters, or to one if these are the same, and return the log product.

    The first two members are the anchors. Entries of `labels` that are -1 are drawn.
    """
    rng, pair, weights, total = box[0], np.array([first, second]), np.empty(2), 0.0
    for m in range(len(members)):
        start, stop = (m, m + 1) if m < 2 else (0, 1 if first == second else 2)
        _log_weights(partition, members[m], pair[start:stop], weights[start:stop])
        total += _exponentiate(weights[start:stop])
        if labels[m] < 0:
            labels[m] = pair[start + draw_index(rng, weights[start:stop])]
        _move(partition, members[m], labels[m], 1.0)
    return total


@inline
def _below(rng: np.random.Generator, limit: int) -> int:
    return int(rng.random() * limit)


@kernel
def _split_or_merge(box: Any, arrays: tuple, terms: Any, moves: Any, predicts: Any) -> bool:
    partition = Partition(*(*arrays, terms, moves, predicts))
    rng, labels, k = box[0], partition.labels, len(partition.concentration)
    if len(labels) < 2:
        return False
    i, j = _below(rng, len(labels)), _below(rng, len(labels) - 1)
    j += j >= i
    first, second = labels[i], labels[j]

    occupied, members, size = np.zeros(k, np.bool_), np.empty(len(labels), np.intp), 2
    members[0], members[1] = i, j
    for sample in range(len(labels)):
        occupied[labels[sample]] = True
        if labels[sample] in (first, second) and sample not in (i, j):
            slot = 2 + _below(rng, size - 1)  # Fisher-Yates, as the list grows.
            members[size] = members[slot]
            members[slot] = sample
            size += 1
    members, empty = members[:size], [c for c in range(k) if not occupied[c]]

    # `log_odds` is the chance of proposing the reverse move over that of proposing this one.
    if first == second:
        if not len(empty):
            return False
        target, log_odds = empty[_below(rng, len(empty))], math.log(len(empty) / 2)
    elif rng.random() < 0.5:
        target, log_odds = first, math.log(2 / (len(empty) + 1))
    else:
        target, log_odds = second, 0.0

    current, proposed = labels[members], np.full(size, -1)
    _shift(partition, members, current, -1.0)
    log_ratio = log_odds + _allocate(box, partition, members, first, target, proposed)
    _shift(partition, members, proposed, -1.0)
    log_ratio -= _allocate(box, partition, members, first, second, current)
    if not -rng.standard_exponential() < log_ratio:
        return False
    _shift(partition, members, current, -1.0)
    _shift(partition, members, proposed, 1.0)
    for m in range(size):
        labels[members[m]] = proposed[m]
    return True
