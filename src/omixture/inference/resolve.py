"""Settles everything that the user left to the data: priors, factors and k."""

from dataclasses import dataclass, replace
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from omixture.data.blocks import Block, Dataset
from omixture.data.designs import as_dense
from omixture.errors import InputError
from omixture.families.base import Family, varies
from omixture.inference.choose_k import Choice, compare_k
from omixture.inference.search import Search
from omixture.inference.start import pilot_samples, ranks
from omixture.inference.tuning import with_degrees, with_sharing
from omixture.inference.weights import softened, with_softness
from omixture.io.tables import is_lazy
from omixture.model.allocation import Allocation
from omixture.model.component import BlockComponent
from omixture.model.joint import Joint, component_for, in_memory, loaded
from omixture.model.observation import observe
from omixture.numerics.threads import in_threads

#: The most shared factors that are chosen from the data. Clusters are shared too, and further factors absorb them.
MOST_SHARED = 1


@dataclass(frozen=True)
class Request:
    """A user's checked choices. `k` and `shared` are None if they are to be chosen."""

    data: Dataset
    families: dict[str, Family]
    weights: dict[str, float]
    k: int | None
    alpha: np.ndarray
    select: bool
    shared: int | None
    #: Whether low weights soften the labels' probabilities, or are no more than powers.
    soften: bool


class Resolved(NamedTuple):
    """The model; the same on the pilot samples, and their positions; and the evidence for k if it was chosen."""

    joint: Joint
    pilot: Joint
    rows: np.ndarray
    evidence: pd.DataFrame | None


def resolve(request: Request, client: Any = None) -> Resolved:
    """Fill in the model. The result depends on the data alone, never on a fit's seed.

    Factors describe correlation within clusters, so counting them takes a provisional partition.
    That is found under a model which treats all correlation as factors.
    """
    rows = pilot_samples(request.data)
    data = loaded(request.data if len(rows) == len(request.data.samples) else request.data.take(rows))
    rng, evidence = np.random.default_rng(0), None
    if request.k is None:
        evidence, labels, pilot = _choose_k(rng, request, _sorted(data, place := ranks(data.samples)), client)
        pilot = _in_order_of(_tuned(rng, request, pilot, labels), data, place)
    else:
        pilot = _build(request, data, labels := np.zeros(len(rows), int), request.k)
        if any(c.local or request.families[c.name].needs_partition for c in pilot.components):
            labels = Search(pilot.with_shared(0)).run(rng).labels if pilot.k > 1 else labels
            pilot = _tuned(rng, request, _build(request, data, labels, request.k, pilot), labels)
    if request.soften:
        pilot = with_softness(rng, pilot, list(request.weights.values()))
    lazy = any(is_lazy(block.values) for block in request.data.blocks.values())
    whole = len(rows) == len(request.data.samples) and not lazy
    return Resolved(pilot if whole else pilot.on(request.data), pilot, rows, evidence)


def _sorted(data: Dataset, place: np.ndarray) -> Dataset:
    """Put the samples in these places and the blocks in order of name, so that a search cannot depend on either."""
    blocks = {}
    for name, block in sorted(data.blocks.items()):
        order = np.argsort(place[block.rows])
        blocks[name] = replace(block, rows=place[block.rows][order], values=block.values[order])
    order = np.argsort(place)
    return replace(data, samples=data.samples[order], blocks=blocks, study=data.study.take(order))


def _in_order_of(joint: Joint, data: Dataset, place: np.ndarray) -> Joint:
    """Undo `_sorted`, keeping the principal components."""
    moved, components = joint.on(data), {}
    for old, new in joint.paired(moved.components):
        rows = np.searchsorted(old.observed.block.rows, place[new.observed.block.rows])
        found = {count: (scores[rows], variances) for count, (scores, variances) in old.found.items()}
        components[new.name] = replace(new, found=found)
    return replace(moved, components=[components[name] for name in data.blocks])


def _choose_k(rng: np.random.Generator, request: Request, data: Dataset, client: Any) -> tuple:
    """Scan k, and once more if the clusters that this finds leave a block without factors.

    Return the evidence, the chosen labels and the model that they give.
    """
    fewest = len(data.study.known.names) if data.study.known else 1
    first = _build(request, data, np.zeros(len(data.samples), int), fewest)
    choice = compare_k(rng, first, client)

    def built(choice: Choice) -> Joint:
        return _build(request, data, choice.labels, int(choice.table["chosen"].idxmax()), first, afresh=True)

    # The low weights may be on the only blocks that show clusters.
    if request.soften and not choice.labels.any():
        lifted = {name: max(weight, 1.0) for name, weight in request.weights.items()}
        table, labels, _ = _choose_k(rng, replace(request, weights=lifted, soften=False), data, client)
        return table, labels, built(Choice(table, labels, labels))
    if not choice.labels.any():
        return choice.table, choice.labels, first
    model = built(choice)
    if (choice.finer_labels != choice.labels).any() or _kinds(model) != _kinds(first):
        revised = _build(request, data, choice.finer_labels, fewest, first)
        if _kinds(revised) != _kinds(first):
            model = built(choice := compare_k(rng, revised, client))
    return choice.table, choice.labels, model


def _kinds(joint: Joint) -> list[type]:
    return list(map(type, joint.components))


def _build(
    request: Request, data: Dataset, labels: np.ndarray, k: int, earlier: Any = None, afresh: bool = False
) -> Joint:
    """Fit each block's priors and factors to a partition. Unless `afresh`, keep what an `earlier` model settled."""

    def build(b: int) -> BlockComponent:
        name, block = list(data.blocks.items())[b]
        observed = observe(request.families[name], block, data.samples, data.study.covariates.get(name))
        before = earlier and earlier.components[b]
        # The partition can only take away factors that the block as a whole seemed to have.
        if before and not (afresh or before.local or observed.family.needs_partition):
            observed = before.observed
        else:
            observed = observed.resolved(labels, k, len(request.data.blocks[name].rows)).with_effect_scale(
                labels
            )
        component = component_for(observed, k, request.weights[name], request.select)
        alike = before and (type(before) is type(component) or not afresh)
        return replace(component, found=before.found) if alike else component

    components = in_threads(build, range(len(data.blocks)))
    joint = Joint(
        data.samples, components, Allocation(np.array(np.broadcast_to(request.alpha, k)), data.study)
    )
    if request.soften:
        weights = [request.weights[name] for name in data.blocks]
        joint = softened(joint, weights, min(max(weights), 1.0))
    return joint.with_shared(MOST_SHARED if request.shared is None else request.shared)


def _tuned(rng: np.random.Generator, request: Request, joint: Joint, labels: np.ndarray) -> Joint:
    free = [
        b
        for b, c in enumerate(joint.components)
        if c.local and c.degrees < np.inf and vars(request.families[c.name])["degrees"] is None
    ]
    joint = with_degrees(joint, labels, free) if free else joint
    return (
        with_sharing(rng, joint, labels)
        if request.shared is None and any(c.shared for c in joint.components)
        else joint
    )


def without_constants(data: Dataset, families: dict[str, Family]) -> Dataset:
    """Leave out the features that do not vary, wherever a prior is to be scaled from their spread.

    Such a feature would otherwise favour large clusters, in which its constancy is best attested.
    """
    blocks = {}
    for name, block in data.blocks.items():
        keep = _varying(block) if families[name].scales_from_data else np.ones(block.values.shape[1], bool)
        if block.schema.kind == "categorical":  # A feature with no values has no levels to put a prior on.
            keep &= np.array([bool(levels) for levels in block.schema.levels])
        if keep.any():
            blocks[name] = block.with_features(list(compress(block.schema.features, keep)))
    if not blocks:
        raise InputError("No feature varies between the samples, so there is nothing to cluster on.")
    return replace(data, blocks=blocks)


def _varying(block: Block) -> np.ndarray:
    """Look at ever more rows, but only of the columns that have not varied yet."""
    n, p = block.values.shape
    found, low, high = np.zeros(p, bool), np.full(p, np.nan), np.full(p, np.nan)
    start = 0
    while start < n and not found.all():
        open_columns = np.flatnonzero(~found)
        stop = start + max(min(8 * start, 20_000_000 // len(open_columns)), 64)
        part = as_dense(in_memory(block.values[start:stop][:, open_columns]))
        part = np.vstack([part, low[open_columns], high[open_columns]])
        low[open_columns], high[open_columns] = np.fmin.reduce(part), np.fmax.reduce(part)
        found[open_columns], start = varies(part), stop
    return found
