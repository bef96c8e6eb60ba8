"""Whether a gap in the density separates two clusters, or they are slices of one continuum.

No mixture fits real data exactly, so the evidence rises with every slice of a gradient. What slices lack is a
gap. Each sample of a pair of clusters is placed on Fisher's discriminant, estimated without it. Two signs
of a gap are then looked for:

- The *separation* is the distance between the two means, over the mean of the two standard deviations. Cut
  an even spread anywhere and it is sqrt(12); cut a Normal or a skewed one and it is less.
- The *dip* needs more samples, and sees more overlap. Between the means, at 0 and 1, the positions are given
  log density(t) = constant + slope_0 t + (slope_1 - slope_0) t^2 / 2. It is the log likelihood ratio of the
  best such density that falls and then rises, to the best that does not.
"""

from functools import cache
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy.sparse.csgraph import connected_components
from scipy.special import chdtrc, logsumexp

from omixture.inference.sketch import COMPARED_COMPONENTS, directions
from omixture.model.component import BlockComponent
from omixture.model.factors.component import Factors
from omixture.model.joint import Joint
from omixture.numerics.components import principal_components
from omixture.numerics.linalg import inverse_root

#: The separation of an even spread's slices, and of a Normal's with a margin.
EVEN, HUMPED = np.sqrt(12), 3.0
#: A separation or a dip of this size is a gap. `benchmarks/continua.py` measures how often slices reach one.
CLEAR_SEPARATION, CLEAR_DIP = 4.5, 2.0
#: A smaller cluster has no density to speak of.
FEWEST_MEMBERS = 3


class Gaps(NamedTuple):
    """Clusters x clusters arrays. NaN is on the diagonal, and for a tiny cluster or two known classes."""

    #: The larger of the two signs, on a scale where slices have 0 and a clear gap has 1 or more.
    widths: np.ndarray
    separations: np.ndarray

    def runs(self) -> np.ndarray:
        """Give one number to each run of clusters that touch."""
        return connected_components(self.widths < 1)[1]


def measure(joint: Joint, labels: np.ndarray) -> Gaps:
    """Measure the gap between each two clusters."""
    gaps = np.full((joint.k, joint.k, 2), np.nan)
    if joint.k == 1:
        return Gaps(*gaps.T)
    found = [(model.observed.block.rows, _scores(model, labels)) for model in joint.components]
    blocks = [_Whitened.of(rows, scores, labels) for rows, scores in found if scores.size]
    for a, b in combinations(np.flatnonzero(np.bincount(labels) >= FEWEST_MEMBERS).tolist(), 2):
        along, information = np.zeros((2, joint.n))
        for block in blocks:
            block.add_discriminant(a, b, along, information)
        # A sample that lacks the telling blocks could lie anywhere, and would fill any gap.
        placed = information > min(_upper_quartile(information[labels == c]) for c in (a, b)) / 2
        first, second = (
            along[own] / information[own] for own in (placed & (labels == a), placed & (labels == b))
        )
        gaps[a, b] = gaps[b, a] = _gap(first, second)
    named = joint.allocation.named
    gaps[:named, :named] = np.nan  # Known classes are real, however they overlap.
    return Gaps(*gaps.T)


def _upper_quartile(values: np.ndarray) -> float:
    return float(np.interp(0.75 * (len(values) - 1), np.arange(len(values)), np.sort(values)))


def _scores(model: BlockComponent, labels: np.ndarray) -> np.ndarray:
    """Return a block's leading principal components or, if it has no factors, those of its telling features."""
    own = labels[model.observed.block.rows]
    if isinstance(model, Factors):
        count = max(directions(model, COMPARED_COMPONENTS), min(model.k - 1, COMPARED_COMPONENTS))
        return model.observed.adjusted(model.principal_components(count)[0], own)
    columns, members = model.observed.embedded(own), np.eye(model.k)[own]
    between = ((members.T @ columns) ** 2).T @ (1 / members.sum(axis=0).clip(1))
    telling = chdtrc(model.k - 1, between) < 0.05 / columns.shape[1]
    return principal_components(columns[:, telling], max(COMPARED_COMPONENTS, model.k))[0]


class _Whitened(NamedTuple):
    """A block's scores, in units in which their scatter within all the clusters is I."""

    rows: np.ndarray
    labels: np.ndarray
    sizes: np.ndarray
    means: np.ndarray
    residuals: np.ndarray

    @classmethod
    def of(cls, rows: np.ndarray, scores: np.ndarray, labels: np.ndarray) -> "_Whitened":
        members = np.eye(labels.max() + 1)[labels[rows]]
        sizes = members.sum(axis=0)
        means = members.T @ scores / sizes.clip(1)[:, None]
        residuals = scores - members @ means
        root = inverse_root(residuals.T @ residuals + np.eye(scores.shape[1]))
        return cls(rows, labels[rows], sizes, means @ root.T, residuals @ root.T)

    def add_discriminant(self, a: int, b: int, along: np.ndarray, information: np.ndarray) -> None:
        """Add (x - mean_a)' S^-1 d and d' S^-1 d, for d = mean_b - mean_a, leaving each sample out of all three."""
        if min(self.sizes[a], self.sizes[b]) < 2:
            return
        members = np.flatnonzero((self.labels == a) | (self.labels == b))
        own, residual, step = (
            self.labels[members, None],
            self.residuals[members],
            self.means[b] - self.means[a],
        )
        shift = residual / (self.sizes[own] - 1)
        step = step + np.where(own == a, shift, -shift)
        offset = residual + shift + (own == b) * step
        # Sherman and Morrison's formula takes the sample out of the scatter.
        gain = 1 / (1 - 1 / self.sizes[own[:, 0]] - np.vecdot(residual, residual))
        for vector, total in ((offset, along), (step, information)):
            left_out = gain * np.vecdot(vector, residual) * np.vecdot(step, residual)
            total[self.rows[members]] += len(self.rows) * (np.vecdot(vector, step) + left_out)


def _gap(first: np.ndarray, second: np.ndarray) -> tuple[float, float]:
    if min(len(first), len(second)) < 2 or (distance := second.mean() - first.mean()) <= 0:
        return 0.0, 0.0
    separation = 2 * distance / max(first.std(ddof=1) + second.std(ddof=1), distance / 100)
    t, dip = (np.append(first, second) - first.mean()) / distance, 0.0
    if separation > HUMPED:
        t = t[(t >= 0) & (t <= 1)]
        dipping, others = (np.dot([len(t), t.sum(), t @ t], densities).max() for densities in _densities())
        dip = dipping - others
    return max(0.0, (separation - EVEN) / (CLEAR_SEPARATION - EVEN), dip / CLEAR_DIP), separation


@cache
def _densities() -> tuple[np.ndarray, np.ndarray]:
    """Return a grid of log densities on [0, 1], by their coefficients of (1, t, t^2): those that dip, and the rest."""
    slopes, t = np.sinh(np.linspace(-5, 5, 101)), (np.arange(200) + 0.5) / 200
    first, last = (grid.ravel() for grid in np.meshgrid(slopes, slopes))
    shapes = np.column_stack([first, (last - first) / 2])
    constants = -logsumexp(shapes @ [t, t * t], axis=1, b=1 / len(t))
    densities, dips = np.vstack([constants, shapes.T]), (first < -1e-9) & (last > 1e-9)
    return densities.compress(dips, axis=1), densities.compress(~dips, axis=1)
