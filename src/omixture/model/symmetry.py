"""Which renumberings of the clusters leave a model unchanged, and applying them to its variables."""

from __future__ import annotations

from collections.abc import Collection
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import xarray as xr
from pytensor.graph.replace import graph_replace, vectorize_graph
from pytensor.graph.traversal import ancestors

from omixture.errors import InputError
from omixture.model.points import Point

if TYPE_CHECKING:
    from omixture.model.extension import Extension

#: Random points at which each swap of two clusters is tried.
PROBES = 24


def random_points(extension: Extension, rng: np.random.Generator, count: int) -> list[Point]:
    """Scatter points around the model's initial one, with random labels."""
    model, joint = extension.model, extension.declared.joint
    initial, points, priors = model.initial_point(0), list[Point](), {}
    for variable in [v for v in extension.added if v in model.free_RVs and "float" not in v.dtype]:
        with suppress(NotImplementedError):  # Its prior may be improper.
            priors[variable.name] = pm.draw(variable, count, random_seed=rng, mode="FAST_COMPILE")
    for index in range(count):
        points.append(point := {})
        for name, value in initial.items():
            if value.dtype.kind == "f":
                value = value + rng.standard_normal(value.shape)
            elif name in priors and rng.random() < 2 / 3:
                value = priors[name][index]
            else:
                value = np.abs(value - rng.integers(2, size=value.shape))
            point[name] = np.asarray(value, initial[name].dtype)
        point["z"] = rng.integers(joint.k, size=joint.n)
    return points


def classes(extension: Extension, along: set[str]) -> np.ndarray:
    """Give two clusters the same number if swapping them leaves the model unchanged.

    A swap moves the labels, and every free variable `along` these dimensions. It counts if no
    term's log density changes at any of many points. A term that is impossible at all of them shows
    nothing, and then no swap counts.
    """
    joint, rng = extension.declared.joint, np.random.default_rng(0)
    if not extension.changed:
        return joint.allocation.classes
    found = np.arange(joint.k)
    if not extension.labels_free:
        return found
    terms = {term for term in extension.added if term in extension.terms}
    for group in range(len(extension.obstacles)):
        if group == 0 or extension.is_replaced(group):
            terms |= extension.own_terms(group)
    logps = extension.restricted_to(list(terms)).logp(jacobian=False, sum=False)
    log_densities = extension.compiled(logps, mode="FAST_COMPILE")
    swap, points = _swapping(extension, along), random_points(extension, rng, PROBES)

    def unchanged(a: int, b: int) -> bool:
        order, possible = np.arange(joint.k), [False] * len(terms)
        order[[a, b]] = b, a
        # Labels of these two clusters alone are sure to meet a term that singles out either.
        pairs = [point | {"z": np.where(rng.random(joint.n) < rng.random(), a, b)} for point in points[::2]]
        for point in [points[0] | {"z": np.full(joint.n, a)}, *pairs, *points[1::2]]:
            before, after = log_densities(point), log_densities(point | swap(point, order))
            if not np.allclose(_totals(before), _totals(after), rtol=1e-9, atol=1e-9):
                return False
            possible = [seen | np.isfinite(entries) for seen, entries in zip(possible, before, strict=True)]
        return all(np.all(seen) for seen in possible)

    with np.errstate(all="ignore"):
        for b in range(joint.k):
            found[b] = next((a for a in np.unique(found[:b]) if unchanged(a, b)), b)
    return found


def _totals(terms: list[np.ndarray]) -> list[tuple[float, int]]:
    return [(np.sum(entries, where=np.isfinite(entries)), np.isfinite(entries).sum()) for entries in terms]


def _swapping(extension: Extension, along: set[str]) -> Any:
    """Compile the swap on PyMC's own scale, where a constraint such as being ordered makes it undefined."""
    model, order = extension.model, pt.lvector("new order")
    moved = {extension.z: order[model.rvs_to_values[extension.z]]}
    for variable, natural in zip(model.free_RVs, model.replace_rvs_by_values(model.free_RVs), strict=True):
        for axis in [axis for axis, dim in enumerate(extension.dims(variable)) if dim in along]:
            natural = pt.specify_shape(pt.take(natural, order, axis), variable.type.shape)
        moved.setdefault(variable, natural)
    transforms = [(variable, model.rvs_to_transforms[variable]) for variable in model.free_RVs]
    values = [t.forward(v, *v.owner.inputs) if t else v.copy() for v, t in transforms]
    values = graph_replace(values, moved, strict=False)
    function = extension.compiled(values, inputs=[*model.value_vars, order], mode="FAST_COMPILE")
    names = [value.name for value in model.value_vars]
    return lambda point, new: dict(zip(names, function(point | {order.name: new}), strict=True))


def inputs_of(model: Any, deterministics: list[Any], known: Collection[Any]) -> list[Any]:
    """Return the variables from which these are computed: free ones, unless any of these `known` names comes first."""
    stops = model.basic_RVs + [variable for variable in model.deterministics if variable.name in known]
    return [v for v in ancestors(deterministics, stops) if v in stops and v not in model.observed_RVs]


def recomputed(extension: Extension, posterior: xr.Dataset) -> xr.Dataset:
    """Compute the added deterministics of a renumbered posterior afresh.

    Renumbering cannot carry them along: ``b[1] - b[0]`` has no cluster dimension, and ``b - b[0]`` has one
    but depends on the numbering.
    """
    model = extension.model
    wanted = [v for v in extension.added if v in model.deterministics and v.name in posterior]
    if not wanted:
        return posterior
    inputs = inputs_of(model, wanted, set(posterior) - {variable.name for variable in wanted})
    if absent := [variable.name for variable in inputs if variable.name not in posterior]:
        raise InputError(f"The draws lack {absent[0]!r}, which is needed to recompute the deterministics.")
    draws = {v: pt.tensor(dtype=v.dtype, shape=(None, *v.type.shape)) for v in inputs}
    outputs = vectorize_graph(wanted, draws | {v: model.rvs_to_values[v] for v in model.observed_RVs})
    function = pytensor.function(list(draws.values()), outputs, mode="FAST_COMPILE", on_unused_input="ignore")
    arrays = [posterior[variable.name].to_numpy().astype(variable.dtype) for variable in inputs]
    by_chain = [function(*(array[chain] for array in arrays)) for chain in range(posterior.sizes["chain"])]
    posterior = posterior.copy()
    for variable, chains in zip(wanted, zip(*by_chain, strict=True), strict=True):
        old = posterior[variable.name]
        arrays = [np.broadcast_to(own, old.shape[1:]) for own in chains]
        posterior[variable.name] = old.copy(data=np.array(arrays))
    return posterior
