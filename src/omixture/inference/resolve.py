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
from omixture.inference.choose_k import compare_k
from omixture.inference.search import Search
from omixture.inference.start import pilot_samples
from omixture.io.tables import is_lazy
from omixture.model.allocation import Allocation
from omixture.model.joint import Joint, component_for, in_memory, loaded
from omixture.model.observation import observe


@dataclass(frozen=True)
class Request:
    """A user's checked choices. `k` is None if it is to be chosen."""

    data: Dataset
    families: dict[str, Family]
    weights: dict[str, float]
    k: int | None
    alpha: np.ndarray
    select: bool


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
    pilot = _build(request, data, np.zeros(len(rows), int), request.k or 1)
    if request.k is None:
        evidence, labels = compare_k(rng, pilot, client)
        revised = _build(request, data, labels, 1, pilot)
        if [type(model) for model in revised.components] != [type(model) for model in pilot.components]:
            evidence, labels = compare_k(rng, revised, client)
        pilot = _build(request, data, labels, int(evidence["chosen"].idxmax()), pilot)
    elif any(family.needs_partition for family in request.families.values()):
        pilot = _build(request, data, Search(pilot).run(rng).labels, request.k, pilot)
    lazy = any(is_lazy(block.values) for block in request.data.blocks.values())
    whole = len(rows) == len(request.data.samples) and not lazy
    return Resolved(pilot if whole else pilot.on(request.data), pilot, rows, evidence)


def _build(request: Request, data: Dataset, labels: np.ndarray, k: int, earlier: Any = None) -> Joint:
    components = []
    for b, (name, block) in enumerate(data.blocks.items()):
        observed = observe(request.families[name], block, data.samples)
        before = earlier and earlier.components[b]
        if not before:
            observed = observed.resolved(labels)
        elif observed.family.needs_partition:
            observed = before.observed.with_family(observed.resolved(labels).family)
        else:
            observed = before.observed
        component = component_for(observed, k, request.weights[name], request.select)
        components.append(replace(component, found=before.found) if before else component)
    return Joint(data.samples, components, Allocation(np.array(np.broadcast_to(request.alpha, k))))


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
