"""The prior of the labels, with any predictors, known labels and outcome."""

from dataclasses import dataclass, field
from functools import cached_property
from itertools import count, islice
from typing import Any, NamedTuple, override

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment
from scipy.special import gammaln

from omixture.data.study import Study
from omixture.families.base import Values
from omixture.model.allocation.outcome import Hazards
from omixture.model.allocation.part import Part
from omixture.model.allocation.predictors import Predicted
from omixture.model.allocation.prevalences import Prevalences
from omixture.model.component import Unknown


class Approximation(NamedTuple):
    """Each part's mean-field approximation, and the number of samples that it was fitted to."""

    parts: list[Any]
    samples: int

    @property
    def kl(self) -> float:
        """The divergence from the prior."""
        return sum(part.kl for part in self.parts)


@dataclass(frozen=True, eq=False)
class Allocation:
    """Each sample's weight for each cluster before its blocks are seen.

    ::

        weight_ic  =  P(z_i = c | pi, predictors_i)  *  p(outcome_i | c)  *  [c is not ruled out by a known label]

    Its values in a chain are those of its `parts`, and any ``offsets`` from the terms that a user added.
    """

    alpha: np.ndarray
    study: Study = field(default_factory=Study)

    @cached_property
    def prevalences(self) -> Prevalences | Predicted:
        """The part that gives P(z)."""
        return (
            Predicted(self.alpha, self.study.predictors) if self.study.predictors else Prevalences(self.alpha)
        )

    @cached_property
    def parts(self) -> list[Part]:
        """The prevalences, and then any outcome."""
        outcome = self.study.outcome
        return [self.prevalences, *([Hazards(outcome, len(self.alpha))] if outcome else [])]

    @cached_property
    def ruled_out(self) -> np.ndarray | None:
        """Samples x clusters: minus infinity where a sample is known to be in another cluster, and else zero."""
        if not self.study.known:
            return None
        codes = self.study.known.codes[:, None]
        return np.where((codes < 0) | (codes == np.arange(len(self.alpha))), 0.0, -np.inf)

    def add_offsets(self, values: Values, out: np.ndarray) -> None:
        """Add each sample's log weights, less ``log_pi``."""
        for offsets in (self.ruled_out, *(part.offsets(values) for part in self.parts)):
            if offsets is not None:
                out += offsets

    # Sampling

    def draw(self, rng: np.random.Generator, labels: np.ndarray, values: Values) -> Values:
        """Draw every part's values given the labels."""
        for part in self.parts:
            values = values | part.draw(rng, labels, values)
        return values

    def urn(self, labels: np.ndarray, values: Values) -> tuple[np.ndarray, float]:
        """Return the clusters' weights, with pi integrated out if it can be, and what each member adds to its own."""
        if isinstance(self.prevalences, Prevalences):
            return self.prevalences.concentration(labels, values), 1.0
        return _held_urn(values)

    # Coordinate ascent

    def update(self, membership: np.ndarray, previous: Approximation | None = None) -> Approximation:
        """Fit every part to these label probabilities."""
        pairs = zip(self.parts, previous.parts if previous else [None] * len(self.parts), strict=True)
        return Approximation([part.update(membership, q) for part, q in pairs], len(membership))

    def expected(self, q: Approximation) -> np.ndarray:
        """Return the mean log weights, by cluster or as samples x clusters."""
        total: Any = sum(part.expected(own) for part, own in zip(self.parts, q.parts, strict=True))
        return total if self.ruled_out is None else total + self.ruled_out

    def sample(self, rng: np.random.Generator, q: Approximation) -> Values:
        """Draw values from an approximation."""
        return _merged(part.sample(rng, own) for part, own in zip(self.parts, q.parts, strict=True))

    # Numbering and naming the clusters

    @property
    def named(self) -> int:
        """How many of the clusters are known classes."""
        return len(self.study.known.names) if self.study.known else 0

    @property
    def names(self) -> pd.Index:
        """The known classes' names, followed by new ones like them. Without known labels, the clusters' numbers."""
        if not self.study.known:
            return pd.RangeIndex(len(self.alpha))
        known = pd.Index(self.study.known.names)
        new = count(known.max() + 1) if known.dtype.kind == "i" else (f"new {i}" for i in count(1))
        return pd.Index([*known, *islice((n for n in new if n not in known), len(self.alpha) - len(known))])

    @property
    def classes(self) -> np.ndarray:
        """Number the clusters so that two have the same number if swapping them leaves p(z) unchanged."""
        keys = np.column_stack([np.minimum(np.arange(len(self.alpha)), self.named), self.alpha])
        return np.unique(keys, axis=0, return_inverse=True)[1]

    def likeliest_order(self, membership: np.ndarray, offsets: np.ndarray | None = None) -> np.ndarray:
        """Find the numbering of a partition that this prior favours most; of equals, largest cluster first."""
        sizes, k = membership.sum(axis=0), len(self.alpha)
        score = gammaln(self.alpha[:, None] + sizes) - 1e-3 * np.outer(np.arange(k) / k, sizes / sizes.sum())
        for own in (offsets, self.ruled_out):
            score += 0 if own is None else np.maximum(own, -1e6).T @ membership
        return linear_sum_assignment(score, maximize=True)[1]

    def conformed(self, labels: np.ndarray) -> np.ndarray:
        """Renumber a partition to agree with the known labels as far as it can, and then impose them."""
        if not self.study.known:
            return labels
        order, codes = self.likeliest_order(np.eye(len(self.alpha))[labels]), self.study.known.codes
        return np.where(codes < 0, np.argsort(order)[labels], codes)

    # Results

    @property
    def unknowns(self) -> dict[str, Unknown]:
        """Its values in a chain."""
        return _merged(part.unknowns for part in self.parts)

    @property
    def reported(self) -> dict[str, tuple[str, ...]]:
        """The variables that a fit stores for every draw, with their dimensions."""
        return _merged([{"pi": ("cluster",)}, *(part.reported for part in self.parts)])

    def variables(self, values: Values) -> Values:
        """Compute the `reported` variables from values, which may have leading axes."""
        return _merged([{"pi": np.exp(values["log_pi"])}, *(part.variables(values) for part in self.parts)])

    @property
    def coordinates(self) -> dict[str, np.ndarray]:
        """The labels of its dimensions."""
        return _merged([{"cluster": self.names.to_numpy()}, *(part.coordinates for part in self.parts)])


class HeldAllocation(Allocation):
    """An allocation whose values are fixed, or are drawn by another step."""

    @override
    def draw(self, rng: np.random.Generator, labels: np.ndarray, values: Values) -> Values:
        return values

    @override
    def urn(self, labels: np.ndarray, values: Values) -> tuple[np.ndarray, float]:
        return _held_urn(values)


def _held_urn(values: Values) -> tuple[np.ndarray, float]:
    return np.exp(values["log_pi"]), 0.0


def _merged(dictionaries: Any) -> dict[str, Any]:
    return {key: value for own in dictionaries for key, value in own.items()}
