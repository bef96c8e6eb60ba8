"""The joint distribution: an allocation, and the components that share its labels."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import starmap
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from omixture.data.blocks import Dataset
from omixture.errors import InputError
from omixture.families import Normal
from omixture.families.base import Values
from omixture.families.factored import FactorFamily
from omixture.io.tables import is_lazy
from omixture.model import sharing
from omixture.model.adjusted import AdjustedProfiles
from omixture.model.allocation import Allocation
from omixture.model.component import BlockComponent
from omixture.model.factors import recentring
from omixture.model.factors.component import Factors
from omixture.model.factors.robust import RobustFactors
from omixture.model.observation import Observation
from omixture.model.profiles import Profiles
from omixture.model.sharing import Shared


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
    #: Whether the factors that blocks share are fixed, or are drawn by another step.
    holds_shared: bool = False
    #: The power that turns the labels' probabilities into those that are reported; see `inference/weights.py`.
    softness: float = 1.0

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

    def integrate(self, profiles: list[Values]) -> tuple[np.ndarray, Shared | None]:
        """Return, for each sample and cluster, the log-likelihood of the sample's observed blocks.

        If any block's latent variables let its samples' own unknowns be integrated out, they are, and the
        shared factors' conditional comes too. `settled` must then follow a draw of the labels.
        """
        total, messages = np.zeros((self.n, self.k)), []
        for component, values in self.paired(profiles):
            if message := component.message(values):
                messages.append(message)
            else:
                component.add_log_likelihood(values, total)
        if not messages:
            return total, None
        held = [values["shared"] for values in profiles if self.holds_shared and "shared" in values]
        return total, sharing.integrate(messages, total, *held[:1])

    def log_likelihood(self, profiles: list[Values]) -> np.ndarray:
        """Return the first result of `integrate`."""
        return self.integrate(profiles)[0]

    def settled(
        self,
        rng: np.random.Generator,
        labels: np.ndarray,
        profiles: list[Values],
        shared: Shared | None = None,
    ) -> list[Values]:
        """Draw whatever `integrate` integrates out, given the labels. Its second result saves work."""
        if not any(component.local for component in self.components):
            return profiles
        return sharing.settled(rng, list(self.paired(profiles)), labels, shared)

    def augmented(self, rng: np.random.Generator, labels: np.ndarray, profiles: list[Values]) -> list[Values]:
        """Draw any latent variables that make the profiles conjugate, and recentre any shared factors."""
        profiles = [component.augment(rng, labels, values) for component, values in self.paired(profiles)]
        return recentring.draw(rng, labels, profiles) if self._recentres else profiles

    @cached_property
    def _recentres(self) -> bool:
        return not self.holds_shared and any(c.local and c.shared for c in self.components)

    def estimated(self, profiles: list[Values], labels: Any) -> list[Values]:
        """Add to parameters the samples' likely latent variables, at these labels."""
        local = [(component, values) for component, values in self.paired(profiles) if component.local]
        found = iter(sharing.estimated(local, labels) if local else ())
        return [next(found) if component.local else values for component, values in self.paired(profiles)]

    def with_locals(self, rng: np.random.Generator, state: State) -> State:
        """Give a state that has only parameters a likely value of each sample's own unknowns."""
        profiles = self.settled(rng, state.labels, self.estimated(state.profiles, state.labels))
        return state._replace(
            profiles=[{k: v for k, v in own.items() if k != "integrated"} for own in profiles]
        )

    def marginal_log_likelihood(self, profiles: list[Values], labels: np.ndarray | None = None) -> np.ndarray:
        """Return the log-likelihood given the parameters alone, by integrating around the samples' likely unknowns.

        Those are sought at these labels if any are given. Otherwise a sample's likeliest two clusters each get
        their own or, where cells are censored, all its clusters do.
        """
        local = [component for component in self.components if component.local]
        if labels is not None or not local:
            return self.log_likelihood(self.estimated(profiles, labels))
        zeros, everyone = np.zeros(self.n, int), np.arange(self.n)
        if any(component.censored for component in local):
            first, *others = (zeros + c for c in range(self.k))
        else:
            guesses = [c.estimate(zeros, own, None) if c.local else own for c, own in self.paired(profiles)]
            first, *others = np.argsort(-self.log_likelihood(guesses), axis=1).T[:2]
        total = self.marginal_log_likelihood(profiles, first)
        for other in others:
            total[everyone, other] = self.marginal_log_likelihood(profiles, other)[everyone, other]
        return total

    @property
    def observations(self) -> list[Observation]:
        """Each block, with its family."""
        return [component.observed for component in self.components]

    @property
    def data(self) -> Dataset:
        """The blocks' data."""
        blocks = {observed.name: observed.block for observed in self.observations}
        return Dataset(self.samples, blocks, study=self.allocation.study)

    def on(self, data: Dataset) -> Joint:
        """Apply the same priors and scaling to other samples."""
        observed = [
            replace(
                o,
                block=data.blocks[o.name],
                samples=data.samples,
                covariates=data.study.covariates.get(o.name),
            )
            for o in self.observations
        ]
        moved = [component.on(new) for component, new in self.paired(observed)]
        allocation = replace(self.allocation, study=data.study)
        return replace(self, samples=data.samples, components=moved, allocation=allocation)

    def unguided(self) -> Joint:
        """Leave out any known labels and outcome."""
        return replace(self, allocation=replace(self.allocation, study=self.allocation.study.unguided()))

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
        sweep += sum(part.cost for part in self.allocation.parts)
        return (sweep + 10 * self.n * self.k) / 1e9, collapsed / 1e9

    @property
    def marginal_cost(self) -> float:
        """Rough seconds for `marginal_log_likelihood`."""
        rounds = [3 * (1 + 2 * self.k if c.censored else 2) for c in self.components if c.local]
        return self.costs[0] * max(rounds, default=1)

    def soften(self, probabilities: np.ndarray) -> np.ndarray:
        """Raise the labels' probabilities to the power `softness`, which leaves their order as it is."""
        if self.softness == 1:
            return probabilities
        weights = probabilities**self.softness
        return weights / weights.sum(axis=1, keepdims=True)

    def with_shared(self, factors: int) -> Joint:
        """Let the blocks that have scores for each sample share this many factors, if there are several."""
        factors *= sum(component.local for component in self.components) > 1
        return replace(self, components=[replace(c, shared=factors * c.local) for c in self.components])

    def with_k(self, k: int) -> Joint:
        """Change the number of clusters, under a symmetric prior."""
        components = [replace(component, k=k) for component in self.components]
        return Joint(
            self.samples, components, replace(self.allocation, alpha=np.full(k, self.allocation.alpha[0]))
        )

    def reordered(self, state: State, order: np.ndarray) -> State:
        """Renumber a state's clusters, so that the new cluster c is the old ``order[c]``."""

        def moved(owner: Any, values: Values) -> Values:
            own = [name for name, (dims, _) in owner.unknowns.items() if "cluster" in dims]
            return {name: a[order] if name.removesuffix("_own") in own else a for name, a in values.items()}

        prevalence = moved(
            self.allocation, {name: state.prevalence[name] for name in self.allocation.unknowns}
        )
        return State(
            np.argsort(order)[state.labels], prevalence, list(starmap(moved, self.paired(state.profiles)))
        )


def component_for(observed: Any, k: int, weight: float, select: bool) -> BlockComponent:
    """Choose the component that a resolved family calls for."""
    family = observed.family
    if isinstance(family, FactorFamily) and family.robust:
        return RobustFactors(observed, k, weight, select)
    if isinstance(family, Normal) and family.factors:
        return Factors(observed, k, weight, select)
    if observed.covariates and observed.censors and weight != 1:
        raise InputError(
            f"Block {observed.name!r} has levels and no factors, so it cannot have both covariates and a weight."
        )
    return (AdjustedProfiles if observed.covariates else Profiles)(observed, k, weight, select)


def in_memory(values: Any) -> Any:
    """Return computed values in the form that a `Block` holds."""
    values = values.compute() if is_lazy(values) else values
    return sparse.csr_array(values) if sparse.issparse(values) else np.ascontiguousarray(values, dtype=float)


def loaded(data: Dataset) -> Dataset:
    """Compute any Dask arrays."""
    blocks = {name: replace(block, values=in_memory(block.values)) for name, block in data.blocks.items()}
    return replace(data, blocks=blocks)
