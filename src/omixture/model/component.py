"""A factor of p(x | z), and what each kind of engine needs from one."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, Self, override

import numpy as np
from scipy import sparse

from omixture.data.designs import Design
from omixture.data.designs.tally import Tally
from omixture.data.designs.term import Term, as_pointers
from omixture.families.base import Family, Values
from omixture.families.links import Link
from omixture.model.observation import Observation
from omixture.model.selection import EveryFeature, Selection
from omixture.model.sharing import Message, Shared
from omixture.numerics.components import principal_components

if TYPE_CHECKING:
    from omixture.model.scope import Scope

#: Principal components are sought this many at a time.
BATCH = 32
#: Arrays that add up over any split of the samples.
type Statistics = tuple[np.ndarray, ...]


class Component(ABC):
    """The likelihood of one or more blocks given the labels. The Gibbs sweep needs no more than this."""

    #: Whether it is also `Collapsible`. If not, the collapsed moves hold its values still.
    collapsible = False
    #: Whether it has unknowns for each sample, and so is `Local`.
    local = False

    def augment(self, rng: np.random.Generator, labels: np.ndarray, values: Values) -> Values:
        """Add a draw of any latent variables that make it conjugate."""
        return values

    @abstractmethod
    def draw(self, rng: np.random.Generator, labels: np.ndarray, values: Values) -> Values:
        """Draw the profiles given the labels and the latent variables."""

    @abstractmethod
    def add_log_likelihood(self, values: Values, out: np.ndarray) -> None:
        """Add log f(x_i | profile c) to ``out[i, c]``, over observed cells only."""

    def message(self, values: Values) -> Message | None:
        """Return the log-likelihood with the samples' own unknowns integrated out, if the latent variables allow."""
        return None

    def fresh(self) -> Self:
        """Return a copy for one chain, without the caches that depend on another's history."""
        return self


class Local(Protocol):
    """A component with unknowns for each sample, which are drawn together with its label and are not stored."""

    @property
    def censored(self) -> bool:
        """Whether an `estimate` at one label says little about the others."""

    def settle(
        self, rng: np.random.Generator, labels: np.ndarray, values: Values, shared: np.ndarray
    ) -> Values:
        """Draw what its `message` integrated out, given the labels and the shared factors."""

    def estimate(self, labels: np.ndarray, values: Values, shared: Shared | None) -> Values:
        """Improve a guess at the latent variables, or with no shared factors yet, make the first."""

    def like(self, values: Values, estimated: Values) -> Values:
        """Borrow the scales that were estimated at parameters close to these. No cell may be `censored`."""

    def expanded(self, values: Values) -> Values:
        """Integrate out a chain's censored cells too, by expanding their likelihood around its scores."""


class Collapsible(Protocol):
    """A component whose profiles can be integrated out, given its latent variables."""

    def term(self, labels: np.ndarray, values: Values) -> tuple:
        """Return its `Term`, and the two operations on that."""

    def log_evidence(self, labels: np.ndarray, values: Values, powers: np.ndarray) -> np.ndarray:
        """Return the log Bayes factor of these labels against one cluster, tempered by each power."""

    def reheat(self, rng: np.random.Generator, labels: np.ndarray, values: Values, power: float) -> Values:
        """Draw whatever `log_evidence` sums out, at this power."""

    def label_free(self, values: Values) -> Values:
        """Replace the latent variables by their best guess from the data alone."""


class MeanField(Protocol):
    """A component with a coordinate-ascent update. Its approximation `q` has `kl`, its divergence from the prior."""

    #: How many factors it shares with other blocks. If any, it also has `first_scores` for them to start from.
    shared: int = 0

    def add_expected_log_likelihood(self, q: Any, out: np.ndarray, latent: Any = None) -> Any:
        """Add E_q log f(x_i | profile c) to ``out[i, c]``, or return something whose ``message`` holds it.

        `latent` is the last `expect`'s, if that was on the same samples.
        """

    def expect(self, membership: np.ndarray, local: Any, shared: Shared) -> tuple[Statistics, Any]:
        """Return expected sufficient statistics, and the approximation to any latent variables of the samples.

        `local` is what `add_expected_log_likelihood` returned, and None at the start.
        """

    def update(self, statistics: Statistics, previous: Any = None) -> Any:
        """Return the best approximation to the profiles' posterior, given the statistics."""


@dataclass(eq=False)
class Held(Component):
    """A component whose values are fixed, or are drawn by another step."""

    inner: Component

    @override
    def draw(self, rng: np.random.Generator, labels: np.ndarray, values: Values) -> Values:
        return values

    @override
    def add_log_likelihood(self, values: Values, out: np.ndarray) -> None:
        self.inner.add_log_likelihood(values, out)

    @override
    def fresh(self) -> Self:
        return replace(self, inner=self.inner.fresh())


class Unknown(NamedTuple):
    """A parameter's dimensions, and the link from its value to its variable."""

    dims: tuple[str, ...]
    link: Link

    @property
    def local(self) -> bool:
        """Whether each sample has its own."""
        return self.dims[0] in ("row", "obs")


@dataclass(eq=False)
class BlockComponent(Component):
    """A component of one block, which can also be declared in PyMC, started and summarised."""

    #: The block and its family.
    observed: Observation
    #: The number of clusters.
    k: int
    #: The power to which the likelihood is raised.
    weight: float = 1.0
    #: Whether a feature may be the same in every cluster.
    select: bool = False
    #: Principal components, by how many were sought. Copies that keep the data share them.
    found: dict[int, tuple[np.ndarray, np.ndarray]] = field(default_factory=dict, repr=False)
    #: How many factors it shares with other blocks.
    shared: int = 0

    @property
    @abstractmethod
    def unknowns(self) -> dict[str, Unknown]:
        """The parameters that the likelihood reads."""

    @property
    @abstractmethod
    def switched(self) -> tuple[str, ...]:
        """Those of them that a feature has only if it is relevant."""

    @abstractmethod
    def sample(self, rng: np.random.Generator, q: Any) -> Values:
        """Draw values from a `MeanField` approximation."""

    @abstractmethod
    def cells(self, rng: np.random.Generator, variables: Values, labels: np.ndarray) -> Values:
        """Return the family's variables for a new row with each of these labels."""

    @abstractmethod
    def declare(self, scope: Scope) -> None:
        """Declare the priors."""

    @abstractmethod
    def symbolic_log_likelihood(self, variables: dict[str, Any], x: Any, observed: Any, exposure: Any) -> Any:
        """Return the working values' samples x clusters log-likelihood, as a PyTensor graph."""

    @property
    def name(self) -> str:
        """The block's name."""
        return self.observed.name

    @cached_property
    def family(self) -> Family:
        """The block's family."""
        return self.observed.family

    @cached_property
    def selection(self) -> EveryFeature:
        """The prior on which features take part."""
        switched = {name: self.unknowns[name] for name in self.switched}
        return Selection(switched) if self.select else EveryFeature(switched)

    def variable_name(self, key: str) -> str:
        """Name one of its PyMC variables. The shared factors belong to no one block."""
        return key if key == "shared" else f"{self.name}_{key}"

    def of_samples(self, variables: dict[str, Any], samples: Any) -> dict[str, Any]:
        """Give any PyMC variables that have a row for each sample the rows of these."""
        return variables

    def symbolic_log_prior(self, variables: dict[str, Any], samples: Any) -> Any:
        """Return these samples' log density of their own unknowns, by cluster, where the labels are summed out."""
        return 0.0

    def described(self) -> list[str]:
        """Say in phrases how it goes beyond the plain model."""
        return self.observed.described()

    def on(self, observed: Observation) -> Self:
        """Apply the same model to other data."""
        return replace(self, observed=observed, found={})

    @override
    def fresh(self) -> Self:
        return replace(self)

    def weighted(self, array: Any) -> Any:
        """Multiply by the block's weight."""
        return array if self.weight == 1 else self.weight * array

    @property
    def cell_weight(self) -> float:
        """The power of each cell's own probability."""
        return self.weight

    @cached_property
    def _tally(self) -> Tally:
        return Tally(len(self.observed.samples), self.k)

    def _term(self, design: Design, move: Any, predict: Any, values: np.ndarray, *arrays: Any) -> tuple:
        """Make a `Term` from its `values`, and then its prior, totals and shared state."""
        n = len(self.observed.samples)
        row_of = self.observed.block.row_of(n) if values.shape[1] else np.full(n, -1)
        prior, totals, shared = (np.array(array, dtype=float, order="C") for array in arrays)
        values = np.ascontiguousarray(values)
        term = Term(values, design.exposure, row_of, prior, totals, shared, self.weight, design.complete)
        return term, as_pointers(move, predict)

    # The search for a start, and the length of a default run

    def principal_components(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Return up to `count` leading scores of the data, with unit variance, and the variance that each explains.

        Both describe what any covariates leave. Their shifts along those axes are then put back, since only a fit
        can tell them from differences between the clusters.
        """
        # They are sought in batches, so that a scan of k finds them once. All of them are found in another way.
        sought, p = BATCH * math.ceil(count / BATCH), self.observed.n_features
        sought = min(sought, p - 1) if count < p else sought
        if sought not in self.found:
            scores, variances = self._find_components(self.observed.embedded(), sought)
            self.found[sought] = scores + self.observed.shifts_along(scores), variances
        scores, variances = self.found[sought]
        return scores[:, :count], variances[:count]

    def _find_components(self, columns: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        return principal_components(columns, count)

    @property
    def _stored_cells(self) -> int:
        values = self.observed.block.values  # A sparse value takes as long to read as eight dense.
        return int(values.nnz * 8 if sparse.issparse(values) else np.prod(values.shape))

    @property
    def costs(self) -> tuple[float, float]:
        """Rough nanoseconds for a Gibbs sweep and for the collapsed moves. Unlike a clock's, a seed fixes them."""
        rows, p = len(self.observed.block.rows), self.observed.n_features
        profiles = (self.k + 1) * p * (100 if self.select else 40) + (60_000 if self.select else 10_000)
        passes = self._stored_cells * (50 if self.family.nonconjugate else 0.2 + 0.04 * self.k)
        return profiles + passes + 5 * rows * self.k, 100_000 + rows * (self.k + 4) * (80 + 1.5 * p)

    # Results

    @property
    def coordinates(self) -> dict[str, np.ndarray]:
        """The labels of the block's own dimensions."""
        labels = {"feature": self.observed.block.schema.features, "level": self.family.level_names()}
        return {dim: np.array(names, dtype=object) for dim, names in labels.items() if names}

    @property
    def reported(self) -> dict[str, tuple[str, ...]]:
        """The variables that a fit stores for every draw, with their dimensions."""
        own = {name: unknown.dims for name, unknown in self.unknowns.items()}
        return own | ({"relevant": ("feature",)} if self.select else {})

    def variables(self, values: Values) -> Values:
        """Convert values, which may have leading axes, to the data's units."""
        own = {
            name: unknown.link.variable(values[name])
            for name, unknown in self.unknowns.items()
            if name in values
        }
        return own | ({"relevant": values["relevant"].astype(np.int8)} if self.select else {})

    def cells_given_data(self, rng: np.random.Generator, values: Values, labels: np.ndarray) -> Values:
        """Do as `cells` for the samples themselves, given their observed cells and any `Local` unknowns."""
        return self.cells(rng, self.variables(values), labels)
