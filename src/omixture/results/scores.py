"""The samples' principal components over all blocks. No separation is added.

The labels serve only to estimate any covariates' effects, which are taken out.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd

from omixture.data.designs import as_dense
from omixture.families import Ordinal
from omixture.families.base import column_moments
from omixture.families.exposure import ExposureFamily
from omixture.model.joint import Joint
from omixture.model.observation import Observation
from omixture.numerics.adjusting import effects
from omixture.numerics.components import principal_components
from omixture.results.draws import Draws
from omixture.results.parts import affordable_rows, chunks, pick

COMPONENTS = 10
#: Each block is first reduced to this many components of its own.
BLOCK_COMPONENTS = 30
#: Blocks have equal variance in all, but one with fewer columns than this has less, or its noise would lead.
NARROW = 20
#: In finding a block's axes, no row is longer than this quantile, or one wild sample would get an axis.
LONGEST = 0.9
ROUNDS = 30


class _Reduction(NamedTuple):
    """A block's columns, scaled and turned to its own leading axes."""

    depth: float
    slopes: np.ndarray
    centre: np.ndarray
    scale: np.ndarray
    axes: np.ndarray
    variance: float

    @classmethod
    def of(cls, observed: Observation, weight: float, labels: np.ndarray) -> "_Reduction":
        depth = observed.exposure.mean()
        slopes = effects(
            columns := _columns(observed, depth), observed.regressors, labels[observed.block.rows]
        )
        columns = columns - observed.regressors @ slopes
        _, centre, variance = column_moments(columns)
        # Standardising each discrete feature would magnify the rarest.
        discrete = observed.block.schema.kind in ("bernoulli", "categorical")
        spread = np.ones_like(variance) if discrete else np.sqrt(variance)
        centred = np.nan_to_num((columns - centre) / spread)
        squares, total = np.vecdot(centred, centred), weight * min(len(centre) / NARROW, 1)
        if not squares.any():
            return cls(depth, slopes, centre, spread, np.zeros((len(centre), 0)), 0.0)
        longest = np.quantile(squares[squares > 0], LONGEST)
        centred *= np.sqrt(longest / np.maximum(squares, longest))[:, None]
        axes = np.linalg.qr(centred.T @ principal_components(centred, BLOCK_COMPONENTS)[0])[0]
        return cls(depth, slopes, centre, np.sqrt(total / squares.mean()) / spread, axes, total)

    def apply(self, observed: Observation) -> np.ndarray:
        """Return samples x axes, with NaN for the samples that lack the block."""
        centred = (
            _columns(observed, self.depth) - observed.regressors @ self.slopes - self.centre
        ) * self.scale
        # Without this, a sample would be drawn to the centre by the share of each axis that it lacks.
        seen = np.maximum(~np.isnan(centred) @ self.axes**2, 0.25)
        return observed.for_every_sample(np.nan_to_num(centred) @ self.axes / seen)


def _columns(observed: Observation, depth: float) -> np.ndarray:
    """Return a block's rows as real columns, on a scale that does not depend on which rows they are."""
    if isinstance(observed.family, ExposureFamily):
        return np.log1p(as_dense(observed.block.values) * (depth / observed.design.exposure)[:, None])
    if isinstance(observed.family, Ordinal):
        return observed.working.values
    return observed.family.embed(observed.working, observed.ids)


def scores(draws: Draws) -> pd.DataFrame:
    """Find the axes on a subset of the samples, and place every sample on them."""
    joint, most = draws.joint, 5 * affordable_rows(draws.joint.width)
    own = [pick(draws, observed.block.rows, most // 10) for observed in joint.observations]
    some = joint.take(
        picked := np.unique(np.concatenate([pick(draws, np.flatnonzero(draws.seen), most), *own]))
    )
    reductions = [
        _Reduction.of(model.observed, model.weight, draws.labels[picked]) for model in some.components
    ]

    def reduced(part: Joint) -> np.ndarray:
        return np.hstack([r.apply(o) for r, o in zip(reductions, part.observations, strict=True)])

    variances, axes, covariance = _axes(reduced(some))
    placed = np.full((joint.n, len(variances)), np.nan)
    for rows, part in chunks(joint, 4_000_000, np.flatnonzero(draws.seen)):
        placed[rows] = _completed(reduced(part), covariance)[0] @ axes
    placed -= np.nanmean(placed, axis=0)
    placed *= np.where(np.nansum(placed**3, axis=0) < 0, -1, 1)
    names = pd.Index([f"PC{j + 1}" for j in range(len(variances))], name="component")
    table = pd.DataFrame(placed, joint.samples.rename("sample"), names)
    shares = variances / max(sum(r.variance for r in reductions), variances.sum(), 1e-300)
    table.attrs["explained"] = dict(zip(names, shares.tolist(), strict=True))
    return table


def _axes(values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the leading variances and axes, and the covariance under probabilistic PCA, by EM if blocks are absent."""
    covariance = np.diag(np.nanmean(values**2, axis=0))
    for _ in range(ROUNDS if np.isnan(values).any() else 1):
        filled, doubt = _completed(values, covariance)
        variances, axes = np.linalg.eigh((filled.T @ filled + doubt) / len(values))
        kept = np.flatnonzero(variances > 1e-9 * variances.max(initial=0))[::-1][:COMPONENTS]
        variances, axes = variances[kept], axes[:, kept]
        noise = variances.min(initial=np.inf) / 2
        covariance = (axes * (variances - noise)) @ axes.T + noise * np.eye(len(axes))
    return variances, axes, covariance


def _completed(values: np.ndarray, covariance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Give absent blocks their Normal mean given the others. Also return the sum of their covariances."""
    filled, doubt, absent = values.copy(), np.zeros_like(covariance), np.isnan(values)
    incomplete = np.flatnonzero(absent.any(axis=1))
    patterns = pd.Series(incomplete).groupby([row.tobytes() for row in absent[incomplete]])
    for _, rows in patterns:
        lacks, has = absent[rows.iloc[0]], ~absent[rows.iloc[0]]
        slopes = np.linalg.solve(covariance[np.ix_(has, has)], covariance[np.ix_(has, lacks)])
        filled[np.ix_(rows, lacks)] = values[np.ix_(rows, has)] @ slopes
        left = covariance[np.ix_(lacks, lacks)] - covariance[np.ix_(lacks, has)] @ slopes
        doubt[np.ix_(lacks, lacks)] += len(rows) * left
    return filled, doubt
