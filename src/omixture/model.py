"""Declares the joint distribution as a PyMC model."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from omixture.designs import as_dense
from omixture.families.base import Values
from omixture.families.transforms import finite_log, held
from omixture.joint import Joint, State
from omixture.names import coordinates, observed_name
from omixture.profiles import BlockModel
from omixture.profiles.scope import Scope

type Point = dict[str, np.ndarray]


@dataclass(frozen=True)
class Layout:
    """Where a model's point keeps each part of a `State`, and how a chain should start."""

    joint: Joint
    start: Callable[[np.random.Generator], State]
    prevalence: str
    profiles: list[dict[str, str]]

    def read(self, point: Point) -> State:
        """Take a state from a point."""
        profiles = [{short: point[name] for short, name in names.items()} for names in self.profiles]
        return State(point["z"], point[self.prevalence], profiles)

    def write(self, point: Point, state: State) -> Point:
        """Put a state in a copy of a point. PyMC reads points by position, so the order of keys stays."""
        point = point.copy()
        point["z"], point[self.prevalence] = state.labels, state.prevalence
        for names, values in zip(self.profiles, state.profiles, strict=False):
            for short, name in names.items():
                point[name] = values[short]
        return point


def declare(
    joint: Joint, start: Callable[[np.random.Generator], State], *, likelihood: bool = True
) -> pm.Model:
    """Declare the model with explicit labels.

    The steps take the data from the joint and never evaluate the observed terms. `fit` therefore
    leaves them out, with ``likelihood=False``, which saves a dense copy of every block.
    """
    with _empty_model(joint) as model:
        pi = pm.Dirichlet("pi", joint.alpha, dims="cluster")
        z = pm.Categorical("z", pi, dims="obs")
        scopes = [Scope(block.name) for block in joint.blocks]
        for block, scope in joint.paired(scopes):
            block.declare(scope)
            if likelihood:
                _observe(block, scope, z)
    model.layout = _layout(model, joint, start, scopes)
    model.own_terms = frozenset(model.basic_RVs)
    return model


def declare_marginal(joint: Joint, start: State, batch: Joint | None = None) -> pm.Model:
    """Declare the model with the labels summed out, so that every free variable is continuous.

    Feature indicators cannot be summed out as well, so they are held as in `start`. With a `batch`,
    the likelihood is that of its samples, scaled up, and `load_batch` swaps in others.
    """
    with _empty_model(joint) as model:
        log_weights = finite_log(pm.Dirichlet("pi", joint.alpha, dims="cluster"))
        scopes = [Scope(block.name, values) for block, values in joint.paired(start.profiles)]
        model.held_data = [[held(array) for array in _filled(block)] for block in (batch or joint).blocks]
        for block, scope, data in zip(joint.blocks, scopes, model.held_data, strict=True):
            block.declare(scope)
            log_weights = log_weights + block.symbolic_log_likelihood(scope.variables, *data)
        pm.Potential("data_logp", pt.logsumexp(log_weights, axis=1).sum() * (joint.n / (batch or joint).n))
        if batch is None:
            pm.Deterministic(
                "probabilities", pt.special.softmax(log_weights, axis=1), dims=("obs", "cluster")
            )
    model.marginal_layout = _layout(model, joint, lambda rng: start, scopes)
    return model


def starting_at(model: pm.Model, state: State) -> pm.Model:
    """Make a state the initial point of a marginal model."""
    point = model.marginal_layout.write({}, state)
    variables = model.replace_rvs_by_values(model.free_RVs)
    evaluate = model.compile_fn(variables, inputs=model.value_vars, mode="FAST_COMPILE")
    for variable, value in zip(
        model.free_RVs, evaluate({v.name: point[v.name] for v in model.value_vars}), strict=True
    ):
        model.set_initval(variable, value)
    return model


def load_batch(model: pm.Model, batch: Joint) -> None:
    """Replace the samples in a marginal model's likelihood with as many others."""
    for block, data in zip(batch.blocks, model.held_data, strict=True):
        for variable, array in zip(data, _filled(block), strict=True):
            variable.set_value(array, borrow=True)


def _empty_model(joint: Joint) -> pm.Model:
    # Without `model=None`, a model made inside another's `with` block would be nested in it.
    return pm.Model(coords=coordinates(joint), model=None)


def _layout(model: pm.Model, joint: Joint, start: Callable, scopes: list[Scope]) -> Layout:
    names = {variable: model.rvs_to_values[variable].name for variable in model.free_RVs}
    profiles = [{short: names[v] for short, v in scope.variables.items() if v in names} for scope in scopes]
    return Layout(joint, start, names[model["pi"]], profiles)


def _filled(block: BlockModel) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return a row for every sample: values with zeros where missing, the mask, and the exposure."""
    values = block.modelled()
    return np.nan_to_num(values), as_dense(~np.isnan(values)), block.exposure


def _observe(block: BlockModel, scope: Scope, z: Any) -> None:
    """Declare a block's likelihood: one term for each sample, over its observed cells."""
    names = block.likelihood_variables
    parameters = [scope.variables[name] for name in names]
    ranks = [parameter.ndim for parameter in parameters]

    def by_name(values: tuple[Any, ...]) -> Values:
        # PyMC gives each parameter a leading axis of length one, to broadcast against the samples.
        return {name: v[(0,) * (v.ndim - rank)] for name, v, rank in zip(names, values, ranks, strict=True)}

    def logp(value: Any, labels: Any, observed: Any, exposure: Any, *values: Any) -> Any:
        x = pt.switch(observed, value, 0.0)
        by_cluster = block.symbolic_log_likelihood(by_name(values), x, observed.astype(x.dtype), exposure)
        return by_cluster[pt.arange(by_cluster.shape[0]), labels]

    def random(labels: Any, observed: Any, exposure: Any, *values: Any, rng: Any, size: Any) -> np.ndarray:
        return block.simulate(rng, by_name(values), labels, exposure)

    values = block.modelled()
    cores = ",".join(f"({','.join(f'd{i}{axis}' for axis in range(rank))})" for i, rank in enumerate(ranks))
    pm.CustomDist(
        observed_name(block.name),
        z,
        held(~np.isnan(values)),
        held(block.exposure),
        *parameters,
        logp=logp,
        random=random,
        signature=f"(),(p),(),{cores}->(p)",
        # PyMC imputes the NaNs of an array. Those of a held variable reach `logp`, which skips them.
        observed=held(values),
        dims=("obs", f"{block.name}_feature"),
    )
