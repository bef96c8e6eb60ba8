"""Between a `State` and a PyMC point, which holds each free variable on an unconstrained scale.

For most links that scale is the value's own. `transforms.py` has the same conversions as PyTensor graphs.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from omixture.families.base import Values
from omixture.families.links import Link, LogLevels, LogSimplex, PositiveDefinite
from omixture.model.joint import Joint, State

type Point = dict[str, np.ndarray]


def free_levels(allowed: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """List every level but each feature's first, as its feature, itself, and that first level."""
    first = allowed.argmax(axis=1)
    features, levels = np.nonzero(allowed & (np.arange(allowed.shape[1]) != first[:, None]))
    return features, levels, first[features]


def unconstrained(link: Link, value: np.ndarray) -> np.ndarray:
    """Convert a value to PyMC's scale."""
    match link:
        case LogSimplex():
            return value[:-1] - value.sum() / len(value)
        case LogLevels():
            features, levels, first = free_levels(link.allowed)
            return np.ascontiguousarray(value[..., features, levels] - value[..., features, first])
        case PositiveDefinite():
            root = np.linalg.cholesky(value)
            np.fill_diagonal(root, np.log(root.diagonal()))
            return root[np.tri(len(root), dtype=bool)]
    return value


def constrained(link: Link, array: np.ndarray) -> np.ndarray:
    """Undo `unconstrained`. The array may have leading axes."""
    match link:
        case LogSimplex():
            logs = np.concatenate([array, -array.sum(axis=-1, keepdims=True)], axis=-1)
        case LogLevels():
            logs = np.zeros((*array.shape[:-1], 1, 1)) + np.where(link.allowed, 0.0, -np.inf)
            logs[..., *free_levels(link.allowed)[:2]] = array
        case PositiveDefinite():
            diagonal = np.arange(math.isqrt(2 * array.shape[-1]))
            root = np.zeros((*array.shape[:-1], len(diagonal), len(diagonal)))
            root[..., np.tri(len(diagonal), dtype=bool)] = array
            root[..., diagonal, diagonal] = np.exp(root[..., diagonal, diagonal])
            return root @ root.mT
        case _:
            return array
    return logs - np.logaddexp.reduce(logs, axis=-1, keepdims=True)


class Slot(NamedTuple):
    """Where a point holds one value. A `derived` one is a variable in the data's units, and is only read."""

    name: str
    link: Link
    derived: bool = False


def free_variables(joint: Joint) -> list[dict[str, Slot]]:
    """Name the free variables by the values that they hold: the allocation's, then each component's."""
    groups = [
        {key: Slot(key.removeprefix("log_"), link) for key, (_, link) in joint.allocation.unknowns.items()}
    ]
    for component in joint.components:
        links = component.selection.free({name: link for name, (_, link) in component.unknowns.items()})
        groups.append({key: Slot(component.variable_name(key), link) for key, link in links.items()})
    return groups


@dataclass(frozen=True, eq=False)
class Layout:
    """Where a model's point keeps each part of a `State`."""

    #: Whose state it is.
    joint: Joint
    #: The slots of the allocation, and then of each component.
    groups: list[dict[str, Slot]]
    #: If anything is not a free variable of omixture's own: a function that computes it from a point.
    derive: Callable[[Point], Point] | None = None

    def completed(self, point: Point) -> Point:
        """Add what is derived. Reading takes such a point, or several stacked on a first axis."""
        return point | self.derive(point) if self.derive else point

    def values(self, group: int, point: Point, given: Values | None = None) -> Values:
        """Read one group. `given` has any values that the point lacks."""
        values = dict(given or {})
        for key, (name, link, derived) in self.groups[group].items():
            value = link.value(point[name]) if derived else constrained(link, point[name])
            values[key.removesuffix("_own")] = value
        return self.joint.components[group - 1].selection.switch(values) if group else values

    def read(self, point: Point) -> State:
        """Read every group."""
        prevalence, *profiles = (self.values(group, point) for group in range(len(self.groups)))
        return State(point["z"], prevalence, profiles)

    def entries(self, group: int, values: Values) -> Point:
        """Return the entries of a point that hold one group's values."""
        slots = self.groups[group].items()
        return {name: unconstrained(link, values[key]) for key, (name, link, derived) in slots if not derived}

    def write(self, point: Point, state: State) -> Point:
        """Put a state in a copy of a point. PyMC reads points by position, so the order of keys stays."""
        point = point | state.rest if state.rest else point.copy()
        for group, values in enumerate([state.prevalence, *state.profiles]):
            point.update(self.entries(group, values))
        if "z" in point:
            point["z"] = state.labels
        return point


def stacked(points: Sequence[dict[str, Any]]) -> Point:
    """Stack points on a first axis. A single one, which may be large, is not copied."""
    if len(points) == 1:
        return {name: np.asarray(value)[None] for name, value in points[0].items()}
    return {name: np.array([point[name] for point in points]) for name in points[0]}
