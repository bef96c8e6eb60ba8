"""The joint distribution: the blocks, and the prevalences that tie their labels together."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from omixture.data.blocks import Dataset
from omixture.families.base import Values
from omixture.profiles import BlockModel


class State(NamedTuple):
    """One value of every unknown, on the unconstrained scale that PyMC samples on.

    Attributes
    ----------
    labels
        Each sample's cluster.
    prevalence
        The first k - 1 entries of log pi less its mean.
    profiles
        Each block's values.
    """

    labels: np.ndarray
    prevalence: np.ndarray
    profiles: list[Values]


@dataclass(frozen=True, eq=False)
class Joint:
    """pi ~ Dirichlet(alpha), z_i ~ Categorical(pi), and x_im | z_i from each block's model."""

    samples: pd.Index
    blocks: list[BlockModel]
    alpha: np.ndarray

    @property
    def n(self) -> int:
        """The number of samples."""
        return len(self.samples)

    @property
    def k(self) -> int:
        """The number of clusters."""
        return len(self.alpha)

    @property
    def data(self) -> Dataset:
        """The blocks' data."""
        return Dataset(self.samples, {model.name: model.block for model in self.blocks})

    def on(self, data: Dataset) -> Joint:
        """Apply the same priors and scaling to other samples."""
        blocks = [
            replace(model, block=data.blocks[model.name], samples=data.samples) for model in self.blocks
        ]
        return Joint(data.samples, blocks, self.alpha)

    def take(self, samples: np.ndarray) -> Joint:
        """Keep the samples at these increasing positions, loading any lazy blocks."""
        return self if len(samples) == self.n and not self.lazy else self.on(loaded(self.data.take(samples)))

    @property
    def lazy(self) -> bool:
        """Whether any block is a Dask array."""
        return any(is_lazy(model.block.values) for model in self.blocks)

    @cached_property
    def costs(self) -> tuple[float, float]:
        """Rough seconds for a Gibbs sweep and for the collapsed moves."""
        sweep, collapsed = np.sum([model.costs for model in self.blocks], axis=0)
        return (sweep + 10 * self.n * self.k) / 1e9, collapsed / 1e9

    def with_k(self, k: int) -> Joint:
        """Change the number of clusters, under a symmetric prior."""
        blocks = [replace(model, k=k).sharing_data(model) for model in self.blocks]
        return Joint(self.samples, blocks, np.full(k, self.alpha[0]))

    def fresh(self) -> Joint:
        """Copy the joint for one chain, so that no chain's running totals depend on another's."""
        return replace(self, blocks=[model.sharing_data() for model in self.blocks])

    def paired[T](self, items: list[T]) -> Iterator[tuple[BlockModel, T]]:
        """Pair each block with its entry of a list."""
        return zip(self.blocks, items, strict=True)

    def log_likelihood(self, profiles: list[Values]) -> np.ndarray:
        """Return, for each sample and cluster, the sum of log f over the sample's observed blocks."""
        total = np.zeros((len(self.samples), len(self.alpha)))
        for index, model in enumerate(self.blocks):
            model.add_log_likelihood(profiles[index], total)
        return total


def is_lazy(values: Any) -> bool:
    """Say whether values are a Dask array."""
    return hasattr(values, "dask")


def in_memory(values: Any) -> Any:
    """Return computed values in the form that a `Block` holds."""
    values = values.compute() if is_lazy(values) else values
    return sparse.csr_array(values) if sparse.issparse(values) else np.ascontiguousarray(values, dtype=float)


def loaded(data: Dataset) -> Dataset:
    """Compute any Dask arrays."""
    return replace(
        data, blocks={name: replace(b, values=in_memory(b.values)) for name, b in data.blocks.items()}
    )
