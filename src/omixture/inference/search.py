"""A search for the partitions with the most evidence."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from omixture.data.kinds import WIDE
from omixture.inference import cavi, sketching
from omixture.inference.agreement import adjusted_rand
from omixture.inference.cavi import score
from omixture.inference.k_means import TRIALS, k_means, squared_distances
from omixture.inference.sketch import COMPARED_COMPONENTS, Approximation, Sketches, joined, sketch
from omixture.model.adjusted import AdjustedProfiles
from omixture.model.allocation import whole
from omixture.model.allocation.prevalences import Dirichlet, Prevalences
from omixture.model.component import BlockComponent
from omixture.model.factors.component import Factors
from omixture.model.joint import Joint
from omixture.numerics.components import MAX_FACTORS

STARTS = 18
FINALISTS = 3
BLUR = 0.1
#: Partitions with this adjusted Rand index are variations on one. A sketch can misjudge others by so many nats.
ALIKE, CLOSE = 0.7, 10.0


class Search:
    """Coordinate ascent from many k-means starts, then from merges and splits of the best.

    The first stage sees wide blocks as a few principal components. That is quick, and labels move
    freely there, while on thousands of features they stay wherever they start. The best few
    partitions are then scored on the blocks themselves.
    The joint must be small enough to hold densely. `dimensions` fixes the size of each factor block's
    sketch, so that the evidence compares across k.
    """

    def __init__(self, joint: Joint, dimensions: Sequence[int] | None = None) -> None:
        count = max(COMPARED_COMPONENTS, 0 if dimensions else MAX_FACTORS + joint.k + 2)
        components = [
            c.principal_components(max(count, getattr(c, "dimensions", 0))) for c in joint.components
        ]
        sizes: Sequence[int | None] = dimensions or [None] * len(joint.components)
        sized = joint.paired(list(sizes))
        fine = [sketch(c, size) if isinstance(c, Factors) else c for c, size in sized]
        wide = [c is own and _is_slow(c) for c, own in joint.paired(fine)]
        coarse = [sketch(c, most=count) if is_wide else c for c, is_wide in zip(fine, wide, strict=True)]
        self.n, self.k, self.two_stage = joint.n, joint.k, any(wide)
        self.fine = replace(joint, components=joined(fine, self.n, self.k))
        self.coarse = replace(joint, components=joined(coarse, self.n, self.k)) if any(wide) else self.fine

        blocks = [(model.observed, scores) for model, (scores, _) in joint.paired(components)]
        points = np.hstack(
            [observed.for_every_sample(observed.adjusted(scores)) for observed, scores in blocks]
        )
        self.points, self.observed = np.nan_to_num(points.T.copy()), 1.0 - np.isnan(points.T.copy())
        # Where batches hold different clusters, taking out their means takes out the clusters' too.
        self.unadjusted = None
        if any(observed.covariates for observed in joint.observations):
            self.unadjusted = np.hstack([o.for_every_sample(scores, 0.0) for o, scores in blocks]).T.copy()
        self.variances = np.concatenate([model.weight * v for model, (_, v) in joint.paired(components)])
        # Clusters make a direction flat or skewed, however weak it is. Outliers make it peaked.
        squares, counts = self.points**2, self.observed.sum(axis=1)
        third, fourth = np.vecdot(squares, self.points) / counts, np.vecdot(squares, squares) / counts
        self.non_normality = np.sqrt(np.minimum(third**2, 1) + np.maximum(3 + third**2 - fourth, 0) ** 2)
        self.rank = np.concatenate([np.arange(len(v)) for _, v in components])
        self.block = np.concatenate([np.full(len(v), b) for b, (_, v) in enumerate(components)])

    def run(self, rng: np.random.Generator, seeds: Sequence = (), starts: int = STARTS) -> cavi.Ascent:
        """Return the best ascent found. `seeds` are partitions to try besides the random starts."""
        return self.rivals(rng, seeds, starts)[0]

    def rivals(
        self, rng: np.random.Generator, seeds: Sequence = (), starts: int = STARTS
    ) -> list[cavi.Ascent]:
        """Return the best ascent, and then a few that end elsewhere and are nearly as good."""
        everyone = np.arange(self.n)
        if self.k == 1:
            return [self._climb(self.fine, np.zeros(self.n, int))]
        candidates = [*seeds, *(self.k_means(rng, everyone, self.k) for _ in range(starts))]
        found = [self._climb(self.coarse, labels) for labels in candidates] + self._from_known()
        found, failures = _distinct(found), 0
        best = _Revision(self, found[0])
        while failures < starts + self.k * starts // 3:
            best = best if best.ascent is found[0] else _Revision(self, found[0])
            trial = self._climb(self.coarse, best.merged_and_split(rng))
            failures = 0 if score(trial) > score(found[0]) + 1 else failures + 1
            found = _distinct([*found, trial])
        finalists = [ascent.labels for ascent in (found if self.two_stage else _close(found))]
        if self.two_stage:
            # Plain k-means is close to a model of independent features, which the sketch is not.
            plain = [self.k_means(rng, everyone, self.k, np.sqrt(self.variances)) for _ in range(FINALISTS)]
            finalists += [*plain, *seeds[:1]]
        return _close(_distinct(list(map(self.climb, finalists))))

    def climb(self, labels: np.ndarray) -> cavi.Ascent:
        """Ascend from one partition."""
        return self._climb(self.fine, labels, cavi.TOLERANCE)

    def _climb(self, joint: Joint, labels: np.ndarray, tolerance: float = 1e-3) -> cavi.Ascent:
        sizes = np.bincount(labels := joint.allocation.conformed(labels), minlength=self.k)
        # A level that a cluster starts without would be all but barred from it for good.
        return _ascend(joint, ((1 - BLUR) * np.eye(self.k) + BLUR * sizes / self.n)[labels], 40, tolerance)

    def _from_known(self) -> list[cavi.Ascent]:
        """Ascend from the known labels alone, if there are any."""
        if not (known := self.coarse.allocation.study.known):
            return []
        membership = 1.0 * (known.codes[:, None] == np.arange(self.k))
        return [_ascend(self.coarse, membership, 100, 1e-4)]

    def _random_view(self, rng: np.random.Generator) -> np.ndarray:
        """Weight the components at random, so that the starts do not all follow the strongest ones."""
        blocks = np.sqrt(rng.exponential(size=self.block.max(initial=0) + 1))[self.block]
        if rng.random() < 1 / 3:  # One block may carry the clusters alone.
            blocks[blocks < blocks.max(initial=0)] *= 0.1
        kind = rng.integers(3)
        if kind == 0:
            return blocks * self.non_normality * rng.exponential(size=len(blocks))
        leading = self.rank < (self.k if kind == 1 else rng.integers(1, MAX_FACTORS + self.k))
        return blocks * leading * self.variances ** (rng.random() / 2)

    def k_means(self, rng: np.random.Generator, members: np.ndarray, k: int, view: Any = None) -> np.ndarray:
        """Divide these samples into k groups, by default under a random view of the components."""
        points = self.points if self.unadjusted is None or rng.random() < 2 / 3 else self.unadjusted
        view = self._random_view(rng) if view is None else view
        return k_means(points, self.observed, members, view, rng.random((k, TRIALS)))

    def split(self, rng: np.random.Generator, labels: np.ndarray, spare: int) -> np.ndarray:
        """Move part of one cluster, picked by size, to an empty one."""
        members, labels = np.flatnonzero(labels == labels[int(rng.random() * self.n)]), labels.copy()
        labels[members[self.k_means(rng, members, 2) == 1]] = spare
        return labels

    def gather(self, rng: np.random.Generator, labels: np.ndarray, spare: int, worst: Any) -> np.ndarray:
        """Start a cluster from a badly fitted sample and its neighbours. Splits rarely find a small one."""
        seed = worst[int(self.n ** rng.random()) - 1]
        shared = self.observed * self.observed[:, seed, None]
        squares = squared_distances(self.points, shared, self.points[:, seed].copy())
        distances = (squares + 2) / (self.observed[:, seed] @ self.observed + 1)
        size = min(int(3 * max(self.n / self.k / 3, 1) ** rng.random()), self.n)
        labels[np.argpartition(distances, size - 1)[:size]] = spare
        return labels


class _Revision:
    """Proposes changes to a partition."""

    def __init__(self, search: Search, ascent: cavi.Ascent) -> None:
        self.search, self.ascent, everyone = search, ascent, np.arange(search.n)
        weights = cavi.log_weights(search.coarse, ascent.q)[0]
        # A known label rules others out.
        weights = np.maximum(weights, weights.max(axis=1, keepdims=True) - 1e6)
        self.best, self.second = np.argsort(-weights, axis=1)[:, :2].T
        own, other = weights[everyone, self.best], weights[everyone, self.second]
        #: The clusters from the one whose members would lose least without it, and the samples from the worst fitted.
        self.needless = np.argsort(np.bincount(self.best, own - other, search.k))
        self.worst = np.argsort(own / np.maximum(search.observed.sum(axis=0), 1))

    def merged_and_split(self, rng: np.random.Generator) -> np.ndarray:
        """Dissolve one cluster, most often a needless one, and start another."""
        spare = self.needless[min(rng.geometric(0.4), self.search.k) - 1]
        labels = np.where(self.best == spare, self.second, self.best)
        if rng.random() < 0.5:
            return self.search.split(rng, labels, spare)
        return self.search.gather(rng, labels, spare, self.worst)


def _ascend(joint: Joint, membership: np.ndarray, iterations: int, tolerance: float) -> cavi.Ascent:
    """Ascend from these probabilities: in one compiled call, if the model holds nothing but sketches."""
    (first, *others), allocation = joint.components, joint.allocation
    if others or not isinstance(first, Sketches) or list(map(type, allocation.parts)) != [Prevalences]:
        return cavi.ascend(joint, cavi.begin(joint, membership), iterations=iterations, tolerance=tolerance)
    offsets = np.zeros((joint.k, joint.n)) if allocation.ruled_out is None else allocation.ruled_out.T.copy()
    prevalences, q, distances, membership, elbo = sketching.ascend(
        first.blocks, allocation.alpha, offsets, membership.T.copy(), iterations, tolerance * joint.n
    )
    own = whole.Approximation([Dirichlet(*prevalences)], joint.n)
    q = cavi.Approximation(own, [Approximation(*q)], [distances])
    return cavi.Ascent(q, membership.T.copy(), elbo, len(elbo) < iterations)


def _is_slow(model: BlockComponent) -> bool:
    return model.observed.n_features > WIDE or (
        isinstance(model, AdjustedProfiles) and model.observed.censors
    )


def _distinct(ascents: list[cavi.Ascent]) -> list[cavi.Ascent]:
    """Keep the best few that differ from each other."""
    kept: list[cavi.Ascent] = []
    for ascent in sorted(ascents, key=score, reverse=True):
        if len(kept) < FINALISTS and all(adjusted_rand(ascent.labels, k.labels) < ALIKE for k in kept):
            kept.append(ascent)
    return kept


def _close(ascents: list[cavi.Ascent]) -> list[cavi.Ascent]:
    return [ascent for ascent in ascents if score(ascent) >= score(ascents[0]) - CLOSE]
