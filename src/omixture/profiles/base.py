"""The operations on one block that every engine is written on."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from scipy import sparse

from omixture.designs import as_dense
from omixture.designs.term import Term, as_pointers
from omixture.numerics.components import principal_components, standardised
from omixture.numerics.jit import kernel

if TYPE_CHECKING:
    from omixture.data.blocks import Block
    from omixture.designs import Design
    from omixture.families.base import Family, Values
    from omixture.profiles.scope import Scope

#: Arrays that add up over any split of the samples.
type Statistics = tuple[np.ndarray, ...]


@dataclass(eq=False)
class BlockModel(ABC):
    """One block's data, with the prior and likelihood of its k profiles.

    Attributes
    ----------
    family
        The likelihood, with its priors resolved.
    block
        The data.
    samples
        The IDs of all samples, including those that lack this block.
    k
        The number of clusters.
    weight
        The power to which the likelihood is raised.
    select
        Whether a feature may be the same in every cluster.
    """

    family: Family
    block: Block
    samples: pd.Index
    k: int
    weight: float = 1.0
    select: bool = False

    @property
    def name(self) -> str:
        """The block's name."""
        return self.block.name

    @property
    def n_features(self) -> int:
        """The number of features."""
        return len(self.block.schema.features)

    @cached_property
    def design(self) -> Design:
        """The data's sufficient statistics."""
        return self.family.encode(self.block, self.samples[self.block.rows])

    @cached_property
    def _components(self) -> list[tuple[int, np.ndarray, np.ndarray]]:
        return []

    def components(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Return up to `count` leading scores of the data, with unit variance, and the variance that each explains."""
        if not self._components or self._components[-1][0] < count:
            self._components.append((count, *self._find_components(count)))
        _, scores, variances = self._components[-1]
        return scores[:, :count], variances[:count]

    def _find_components(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        return principal_components(
            standardised(self.family.embed(self.block, self.samples[self.block.rows])), count
        )

    def sharing_data(self, other: BlockModel | None = None) -> Self:
        """Copy the model, keeping only the caches that depend on the data alone: its own or another's."""
        copy, source = replace(self), other or self
        copy.design, copy._components = source.design, source._components
        return copy

    @cached_property
    def _tally(self) -> Tally:
        return Tally(self.design, len(self.samples), self.k)

    def totals(self, labels: np.ndarray) -> np.ndarray:
        """Sum the statistics of each cluster's observed cells. The array is valid until the next call."""
        return self.weighted(self._tally.update(labels))

    def weighted(self, array: np.ndarray) -> np.ndarray:
        """Multiply by the block's weight."""
        return array if self.weight == 1 else self.weight * array

    @property
    def stored_cells(self) -> int:
        """How many values one pass over the data reads. A sparse one takes as long as eight dense."""
        values = self.block.values
        return int(values.nnz * 8 if sparse.issparse(values) else np.prod(values.shape))

    @property
    @abstractmethod
    def costs(self) -> tuple[float, float]:
        """Rough nanoseconds for a Gibbs sweep and for the collapsed moves.

        Default run lengths come from these and not from a clock, so that a seed fixes the result.
        """

    # Gibbs sampling

    def augment(self, rng: np.random.Generator, labels: np.ndarray, values: Values) -> Values:
        """Add a draw of any latent variables that make the block conjugate."""
        return values

    @abstractmethod
    def draw(self, rng: np.random.Generator, labels: np.ndarray, augmented: Values) -> Values:
        """Draw the profiles given the labels."""

    @abstractmethod
    def add_log_likelihood(self, values: Values, out: np.ndarray) -> None:
        """Add log f(x_i | profile c) to ``out[i, c]``, over observed cells only."""

    # Collapsed and tempered sampling

    @abstractmethod
    def term(self, labels: np.ndarray, augmented: Values) -> tuple | None:
        """Return the block's `Term` and its two operations, or None if no feature bears on the labels."""

    @abstractmethod
    def log_evidence(self, labels: np.ndarray, augmented: Values, powers: np.ndarray) -> np.ndarray:
        """Return the log Bayes factor of these labels against one cluster, tempered by each power."""

    def label_free(self, values: Values) -> Values:
        """Add the latent variables' best guess from the data alone, in place of `augment`'s draw."""
        return values

    def reheat(self, rng: np.random.Generator, labels: np.ndarray, augmented: Values, power: float) -> Values:
        """Draw whatever `log_evidence` sums out, at this power."""
        return augmented

    def _term(
        self,
        values: np.ndarray,
        prior: np.ndarray,
        totals: np.ndarray,
        move: Any,
        predict: Any,
        shared: Any = (),
    ) -> tuple:
        row_of = np.full(len(self.samples), -1)
        row_of[self.block.rows] = np.arange(len(self.block.rows))
        arrays = (np.array(array, dtype=float, order="C") for array in (prior, totals, shared))
        complete = self.design.complete
        term = Term(values, self.design.exposure, row_of, *arrays, float(self.weight), complete)  # type: ignore[call-arg, arg-type]
        return (term, *as_pointers(move, predict))

    # Coordinate ascent. The approximation `q` has a `kl` attribute: its divergence from the prior.

    @abstractmethod
    def add_expected_log_likelihood(self, q: Any, out: np.ndarray) -> Any:
        """Add E_q log f(x_i | profile c) to ``out[i, c]``. Return what `statistics` needs."""

    @abstractmethod
    def statistics(self, membership: np.ndarray, local: Any = None) -> Statistics:
        """Return expected sufficient statistics. `local` is None at the start."""

    @abstractmethod
    def update(self, statistics: Statistics, previous: Any = None) -> Any:
        """Return the best approximation to the profiles' posterior, given the statistics."""

    @abstractmethod
    def sample(self, rng: np.random.Generator, q: Any) -> Values:
        """Draw values from an approximation."""

    # Results

    @property
    @abstractmethod
    def per_cluster(self) -> tuple[str, ...]:
        """The values whose first axis is the cluster."""

    @abstractmethod
    def variables(self, values: Values) -> Values:
        """Convert values, which may have leading axes, to the likelihood's variables in the data's units."""

    @property
    def coordinates(self) -> dict[str, np.ndarray]:
        """The labels of the block's own dimensions."""
        labels = {"feature": self.block.schema.features, "level": self.family.level_names()}
        return {dim: np.array(names, dtype=object) for dim, names in labels.items() if names}

    def modelled(self) -> np.ndarray:
        """Return the values that the likelihood describes, as samples x features with NaN where missing."""
        return self.for_every_sample(as_dense(self.family.modelled(self.block)))

    def for_every_sample(self, rows: np.ndarray) -> np.ndarray:
        """Add rows of NaN for the samples that lack the block."""
        if len(rows) == len(self.samples):
            return rows
        full = np.full((len(self.samples), rows.shape[1]), np.nan)
        full[self.block.rows] = rows
        return full

    @property
    def reported(self) -> dict[str, tuple[str, ...]]:
        """The variables that a fit stores for every draw, with their dimensions."""
        feature = ("feature", "level") if self.family.level_names() else ("feature",)
        shared = dict.fromkeys(self.family.nonconjugate, ("feature",))
        return dict.fromkeys(self.family.parameters, ("cluster", *feature)) | shared

    @property
    def likelihood_variables(self) -> tuple[str, ...]:
        """The variables that `simulate` and `symbolic_log_likelihood` read."""
        return self.family.parameters + self.family.nonconjugate

    def simulate(
        self, rng: np.random.Generator, variables: Values, labels: np.ndarray, exposure: np.ndarray
    ) -> np.ndarray:
        """Draw a row of data for each label."""
        own = {name: variables[name][labels] for name in self.family.parameters}
        return self.family.simulate(rng, variables | own, exposure)

    def simulate_given_observed(
        self, rng: np.random.Generator, values: Values, labels: np.ndarray
    ) -> np.ndarray:
        """Draw every sample's row afresh, given its label and what its observed cells say about it."""
        return self.simulate(rng, self.variables(values), labels, self.exposure)

    @property
    def exposure(self) -> np.ndarray:
        """Every sample's exposure; the average for those that lack the block."""
        known = self.design.exposure
        exposure = np.full(len(self.samples), known.mean() if len(known) else 1.0)
        exposure[self.block.rows] = known
        return exposure

    # PyMC

    @abstractmethod
    def declare(self, scope: Scope) -> None:
        """Declare the priors."""

    def symbolic_log_likelihood(self, variables: dict[str, Any], x: Any, observed: Any, exposure: Any) -> Any:
        """Return `add_log_likelihood`'s samples x clusters array as a PyTensor graph."""
        return self.weighted(self.family.symbolic_log_likelihood(variables, x, observed, exposure))


class Tally:
    """Totals by cluster, updated only for the samples whose labels changed."""

    #: Totals are summed afresh after this many moves per sample, so that rounding cannot build up.
    REFRESH = 16

    def __init__(self, design: Design, n: int, k: int) -> None:
        self.design = design
        self.labels = np.empty(n, np.intp)
        self.changes = np.empty((n, k))
        self.totals = np.empty((k, design.n_statistics, design.values.shape[1]))
        self.moves_left = -1

    def update(self, labels: np.ndarray) -> np.ndarray:
        """Return the totals for these labels."""
        if self.moves_left < 0:
            self.labels[:], self.totals[:], self.moves_left = -1, 0.0, self.REFRESH * len(labels)
        if moved := _record_changes(self.labels, labels, self.changes):
            self.design.add_totals(self.changes, self.totals)
            self.moves_left -= moved
        return self.totals


@kernel
def _record_changes(current: np.ndarray, labels: np.ndarray, changes: np.ndarray) -> int:
    changes[:] = 0
    moved = 0
    for i in range(len(labels)):
        if labels[i] != current[i]:
            if current[i] >= 0:
                changes[i, current[i]] = -1
            changes[i, labels[i]] = 1
            current[i] = labels[i]
            moved += 1
    return moved
