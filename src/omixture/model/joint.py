"""The joint distribution: an allocation, and the components that share its labels."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from omixture.data.blocks import Dataset
from omixture.families import Normal
from omixture.families.base import Values
from omixture.io.tables import is_lazy
from omixture.model.allocation import Allocation
from omixture.model.component import BlockComponent
from omixture.model.factors.component import Factors
from omixture.model.observation import Observation
from omixture.model.profiles import Profiles


class State(NamedTuple):
    """One value of every unknown. Parameters are standardised, and in log form if positive."""

    #: Each sample's cluster.
    labels: np.ndarray
    #: The allocation's values, and each component's.
    prevalence: Values
    profiles: list[Values]
    #: The part of a PyMC point that other steps draw. No move reads it, but it travels with a replica.
    rest: Values | None = None


@dataclass(frozen=True, eq=False)
class Joint:
    """z from the allocation, and x_i | z_i from each component.

    The samplers need only `Component`s, and coordinate ascent only `MeanField` ones. The members
    from `observations` on need `BlockComponent`s.
    """

    samples: pd.Index
    components: list[Any]
    allocation: Allocation

    @cached_property
    def n(self) -> int:
        """The number of samples."""
        return len(self.samples)

    @cached_property
    def k(self) -> int:
        """The number of clusters."""
        return len(self.allocation.alpha)

    def fresh(self) -> Joint:
        """Copy the joint for one chain, so that no chain's running totals depend on another's."""
        return replace(self, components=[component.fresh() for component in self.components])

    def paired[T](self, items: list[T]) -> Iterator[tuple[Any, T]]:
        """Pair each component with its entry of a list."""
        return zip(self.components, items, strict=True)

    def log_likelihood(self, profiles: list[Values]) -> np.ndarray:
        """Return, for each sample and cluster, the sum of log f over the sample's observed blocks."""
        total = np.zeros((self.n, self.k))
        for component, values in self.paired(profiles):
            component.add_log_likelihood(values, total)
        return total

    @property
    def observations(self) -> list[Observation]:
        """Each block, with its family."""
        return [component.observed for component in self.components]

    @property
    def data(self) -> Dataset:
        """The blocks' data."""
        return Dataset(self.samples, {observed.name: observed.block for observed in self.observations})

    def on(self, data: Dataset) -> Joint:
        """Apply the same priors and scaling to other samples."""
        observed = [replace(o, block=data.blocks[o.name], samples=data.samples) for o in self.observations]
        moved = [component.on(new) for component, new in self.paired(observed)]
        return Joint(data.samples, moved, self.allocation)

    def take(self, samples: np.ndarray) -> Joint:
        """Keep the samples at these increasing positions, loading any lazy blocks."""
        return self if len(samples) == self.n and not self.lazy else self.on(loaded(self.data.take(samples)))

    @property
    def lazy(self) -> bool:
        """Whether any block is a Dask array."""
        return any(is_lazy(observed.block.values) for observed in self.observations)

    @property
    def width(self) -> int:
        """The number of features in all blocks."""
        return sum(observed.n_features for observed in self.observations)

    @cached_property
    def costs(self) -> tuple[float, float]:
        """Rough seconds for a Gibbs sweep and for the collapsed moves."""
        sweep, collapsed = np.sum([component.costs for component in self.components], axis=0)
        return (sweep + 10 * self.n * self.k) / 1e9, collapsed / 1e9

    def with_k(self, k: int) -> Joint:
        """Change the number of clusters, under a symmetric prior."""
        components = [replace(component, k=k) for component in self.components]
        return Joint(self.samples, components, Allocation(np.full(k, self.allocation.alpha[0])))

    def reordered(self, state: State, order: np.ndarray) -> State:
        """Renumber a state's clusters, so that the new cluster c is the old ``order[c]``."""
        profiles = []
        for component, values in self.paired(state.profiles):
            own = [name for name, (dims, _) in component.unknowns.items() if "cluster" in dims]
            moved = {name: array[order] for name, array in values.items() if name.removesuffix("_own") in own}
            profiles.append(values | moved)
        return State(np.argsort(order)[state.labels], {"log_pi": state.prevalence["log_pi"][order]}, profiles)


def component_for(observed: Observation, k: int, weight: float, select: bool) -> BlockComponent:
    """Choose the component that a resolved family calls for."""
    factors = isinstance(observed.family, Normal) and observed.family.factors
    return (Factors if factors else Profiles)(observed, k, weight, select)


def in_memory(values: Any) -> Any:
    """Return computed values in the form that a `Block` holds."""
    values = values.compute() if is_lazy(values) else values
    return sparse.csr_array(values) if sparse.issparse(values) else np.ascontiguousarray(values, dtype=float)


def loaded(data: Dataset) -> Dataset:
    """Compute any Dask arrays."""
    blocks = {name: replace(block, values=in_memory(block.values)) for name, block in data.blocks.items()}
    return replace(data, blocks=blocks)
