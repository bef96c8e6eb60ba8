"""What the terms that a user added say about the labels."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from pytensor.compile import ViewOp
from pytensor.tensor.math import Sum
from scipy.special import softmax

from omixture.errors import FitError
from omixture.model.points import Point
from omixture.model.symmetry import random_points

if TYPE_CHECKING:
    from omixture.model.extension import Extension


class LabelTerms:
    """The log densities of the added terms that depend on the labels, as one list of entries.

    They are `separable` while each entry has depended on one sample's label alone. They are then a
    table of `offsets`, which every move can use. Otherwise the labels are drawn in turn.
    """

    def __init__(self, extension: Extension) -> None:
        joint, rng = extension.declared.joint, np.random.default_rng(0)
        self.n, self.k, self.samples = joint.n, joint.k, joint.samples
        logps = extension.restricted_to(extension.label_terms).logp(sum=False)
        entries = [_unsummed(logp).ravel() for logp in logps]
        self._entries, points = extension.compiled(entries), random_points(extension, rng, 3)
        found = np.bitwise_or.reduce([self._owners(point) for point in points])
        # An entry that no label moves may be anyone's, so it goes by its place, to name the right sample in an error.
        places = np.hstack([np.arange(len(term)) * self.n // len(term) for term in self._entries(points[0])])
        self.owners = np.where(found, np.minimum(found, self.n) - 1, places)
        trials = [rng.choice(self.k, self.n, p=rng.dirichlet(np.ones(self.k))) for _ in range(10)]
        tables = [(point, self.offsets(point)) for point in points]
        # A constraint that no trial meets agrees with a table that forbids everything.
        possible = any(np.isfinite(table.max(axis=1)).all() for _, table in tables)
        self.separable = possible and all(self.agrees(*table, *trials) for table in tables)

    def entries(self, point: Point, labels: np.ndarray) -> np.ndarray:
        """Evaluate the terms at these labels. What is undefined counts as impossible."""
        entries = np.concatenate(self._entries(point | {"z": labels}))
        return np.where(np.isfinite(entries), entries, -np.inf)

    def _owners(self, point: Point) -> np.ndarray:
        """Find each entry's sample, counted from 1, a binary digit at a time: by moving all that have the digit."""
        owners = np.zeros(len(self.entries(point, point["z"])), np.intp)
        for c in range(self.k - 1):
            unmoved = self.entries(point, np.full(self.n, c))
            for digit in range(self.n.bit_length()):
                moved = self.entries(point, c + (np.arange(1, self.n + 1) >> digit & 1))
                owners |= (moved != unmoved) << digit
        return owners

    def _by_sample(self, point: Point, labels: np.ndarray) -> np.ndarray:
        return np.bincount(self.owners, self.entries(point, labels), self.n)

    def offsets(self, point: Point) -> np.ndarray:
        """Return each sample's log weight for each cluster."""
        return np.column_stack([self._by_sample(point, np.full(self.n, c)) for c in range(self.k)])

    def preferences(self, rng: np.random.Generator, point: Point, labels: np.ndarray) -> np.ndarray:
        """Return what `offsets` leaves unsaid about the best numbering of a partition, in the same form."""
        # Added variables start out uninformed. Chains then try different numberings, and show any that matters.
        table = rng.random((self.k, self.k)) / 20
        for c, new in np.ndindex(table.shape) if not self.separable else ():
            table[c, new] += self.entries(point, np.where(labels == c, new, labels)).clip(-1e5).sum()
        return table[labels] / np.bincount(labels)[labels, None]

    def agrees(self, point: Point, offsets: np.ndarray, *labels: np.ndarray) -> bool:
        """Say whether the offsets give the terms' true density at each of these labellings."""
        actual, tabled = [self._by_sample(point, z) for z in labels], offsets[np.arange(self.n), labels]
        return np.allclose(actual, tabled, rtol=1e-10, atol=1e-10)

    def draw_in_turn(
        self, rng: np.random.Generator, point: Point, labels: np.ndarray, log_weights: np.ndarray
    ) -> Any:
        """Draw each label given the others, with weights from the rest of the model and the terms' full density."""
        labels, broken = labels.copy(), np.zeros(self.k)
        for i, own in enumerate(log_weights.copy()):
            for c in range(self.k):
                labels[i] = c
                possible = np.isfinite(entries := self.entries(point, labels))
                own[c] += entries[possible].sum()
                broken[c] = len(entries) - possible.sum()
            # A start may break a constraint on other samples. From a valid state the least is zero.
            labels[i] = rng.choice(self.k, p=softmax(np.where(broken == broken.min(), own, -np.inf)))
        if broken.min():
            first = self.samples[self.owners[self.entries(point, labels).argmin()]]
            whose = f" for sample {str(first)!r}" if len(entries) >= self.n else ""
            raise FitError(f"No labels were found that the added terms allow{whose}. Give some as `init`.")
        return labels


def _unsummed(logp: Any) -> Any:
    """Undo a final sum, which would hide that a term has an entry for each sample."""
    while logp.owner and isinstance(logp.owner.op, Sum | ViewOp):
        logp = logp.owner.inputs[0]
    return logp
