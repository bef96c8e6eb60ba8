"""All that one chain carries from a draw to the next."""

from collections.abc import Iterator
from dataclasses import dataclass
from inspect import isfunction
from typing import Any

import numpy as np

from omixture.data.designs.tally import Tally
from omixture.inference.gibbs import Move
from omixture.model.component import Component
from omixture.model.joint import Joint


@dataclass(eq=False)
class Chain:
    """A chain's memory. It holds nothing of PyMC's, and a copy of it goes on to exactly the same draws."""

    #: Its generator.
    rng: np.random.Generator
    #: Its own copy of the joint, whose components keep the running totals and other caches.
    joint: Joint
    #: Its move of the labels, if any. A tempered chain's is its `Ladder`.
    move: Move | None = None
    #: Its latest `State`; None before the first draw.
    state: Any = None

    @property
    def shared(self) -> list[Any]:
        """What every chain of this model has, so that a saved one need only refer to it."""
        components = list(_nested(self.joint.components))
        move = self.move if isfunction(self.move) else None
        return [move, self.joint, *components, *(getattr(c, "observed", None) for c in components)]

    def memory(self) -> tuple[dict[str, Any], list[dict[str, Any]]]:
        """Return every attribute but the joint, and its running totals, whose rounding depends on the past."""
        totals = list(map(_running_totals, _nested(self.joint.components)))
        return {name: value for name, value in vars(self).items() if name != "joint"}, totals

    def restore(self, attributes: dict[str, Any], totals: list[dict[str, Any]]) -> None:
        """Take on another chain's `memory`."""
        vars(self).update(attributes)
        for component, tallies in zip(_nested(self.joint.components), totals, strict=True):
            for name, memory in tallies.items():
                getattr(component, name).restore(component.observed.design, *memory)


def _nested(components: Any) -> Iterator[Any]:
    for component in components:
        if isinstance(component, Component):
            yield component
            yield from _nested(vars(component).values())


def _running_totals(component: Any) -> dict[str, Any]:
    # Those of a design that changes with the state are summed afresh at every draw.
    tallies = {name: value for name, value in vars(component).items() if isinstance(value, Tally)}
    return {name: own.memory() for name, own in tallies.items() if own.design is component.observed.design}
