"""Parallel tempering of the collapsed model.

Rung r targets p(z) B(z)^power_r, where B is the Bayes factor of the labels against one cluster. Only
the evidence about the partition is tempered, so a short ladder spans the prior and the posterior.

Factor scores and non-conjugate parameters travel with their replica and are redrawn only when it is
on the first rung. Holding them still elsewhere leaves every rung's target invariant.
"""

from dataclasses import dataclass

import numpy as np

from omixture.families.base import Values
from omixture.joint import Joint, State
from omixture.moves import collapsed, gibbs

RUNGS = 12
#: The share of swaps that a tuned ladder may reject.
MOST_REJECTED = 0.6


def collapsed_moves(
    rng: np.random.Generator, joint: Joint, labels: np.ndarray, augmented: list[Values], power: float = 1.0
) -> tuple[np.ndarray, list[Values]]:
    """Redraw every label, then try one split-merge move, at this power."""
    augmented = [model.reheat(rng, labels, values, power) for model, values in joint.paired(augmented)]
    if partition := collapsed.partition(joint, labels, augmented, power):
        collapsed.redraw_labels(rng, partition)
        collapsed.split_or_merge(rng, partition)
        return partition.labels, augmented
    log_pi = gibbs.log_prevalence(gibbs.draw_prevalence(rng, joint.alpha, labels))
    return gibbs.draw_labels(rng, np.tile(np.exp(log_pi), (joint.n, 1))), augmented


def collapsed_sweep(rng: np.random.Generator, joint: Joint, state: State) -> tuple[State, gibbs.Assignment]:
    """Make the collapsed moves, then draw everything else from its conditional."""
    labels, augmented = collapsed_moves(rng, joint, state.labels, gibbs.augment(rng, joint, state))
    return gibbs.complete_sweep(rng, joint, labels, augmented)


def extra_sweeps(joint: Joint, rungs: int = 1) -> int:
    """Count the Gibbs sweeps to add to each draw. Where they are far cheaper, they mix more for the time."""
    sweep, collapsed = joint.costs
    return int(min(rungs * collapsed / sweep / 2, 10))


@dataclass
class Replica:
    """One copy of the chain. `heading` is +1 once it has been coldest, and -1 once it has then been hottest."""

    labels: np.ndarray
    augmented: list[Values]
    heading: int = 0


class Ladder:
    """The replicas of one chain, and the powers of their rungs, from 1 down towards 0.

    Parameters
    ----------
    rungs
        The number of replicas.
    warm_up
        Sweeps during which the powers are tuned. In the first half the labels explore under factor
        scores that favour no partition. In the second, all replicas share the coldest one's scores
        while its loadings settle. Neither half leaves the posterior invariant; every later sweep does.

    Attributes
    ----------
    round_trips
        How often a replica has gone from the first rung to the last and back, since warm-up.
    swap_rate
        The mean acceptance probability of the last sweep's neighbouring pairs.
    """

    def __init__(self, rungs: int, warm_up: int = 0) -> None:
        self.warm_up = warm_up
        self.powers = np.append(np.geomspace(1, 1e-3, rungs - 1), 0.0)
        self.replicas: list[Replica] = []
        self.sweeps = self.round_trips = 0
        self.swap_rate = 0.0
        self._rejections: list[np.ndarray] = []

    @property
    def exploring(self) -> bool:
        """Whether this is the first half of the warm-up."""
        return self.sweeps < self.warm_up // 2

    def sweep(self, rng: np.random.Generator, joint: Joint, state: State) -> tuple[State, gibbs.Assignment]:
        """Move every replica, swap neighbours, and complete the coldest by a Gibbs sweep."""
        if not self.replicas:
            neutral = [model.label_free(values) for model, values in joint.paired(state.profiles)]
            first = neutral if self.exploring else gibbs.augment(rng, joint, state)
            self.replicas = [Replica(state.labels, first) for _ in self.powers]
        if not self.exploring:
            self.replicas[0].labels, augmented = state.labels, gibbs.augment(rng, joint, state)
            for replica in self.replicas if self.sweeps < self.warm_up else self.replicas[:1]:
                replica.augmented = augmented

        evidence = np.zeros((len(self.powers), len(self.powers)))
        for rung, (replica, power) in enumerate(zip(self.replicas, self.powers, strict=True)):
            replica.labels, replica.augmented = collapsed_moves(
                rng, joint, replica.labels, replica.augmented, power
            )
            near = slice(max(rung - 1, 0), rung + 2)
            for model, values in joint.paired(replica.augmented):
                evidence[rung, near] += model.log_evidence(replica.labels, values, self.powers[near])
        acceptance = self._swap(rng, evidence)
        if self.sweeps <= self.warm_up:
            self._tune(1 - acceptance)
            self.round_trips = 0
        return gibbs.complete_sweep(rng, joint, self.replicas[0].labels, self.replicas[0].augmented)

    def _swap(self, rng: np.random.Generator, evidence: np.ndarray) -> np.ndarray:
        """Try even and odd pairs on alternate sweeps, so that a replica keeps moving in one direction."""
        own = evidence.diagonal()
        acceptance = np.exp(np.minimum(evidence.diagonal(1) + evidence.diagonal(-1) - own[:-1] - own[1:], 0))
        for rung in range(self.sweeps % 2, len(acceptance), 2):
            if rng.random() < acceptance[rung]:
                self.replicas[rung], self.replicas[rung + 1] = self.replicas[rung + 1], self.replicas[rung]
        self.sweeps += 1
        self.swap_rate = float(acceptance.mean())
        coldest, hottest = self.replicas[0], self.replicas[-1]
        self.round_trips += coldest.heading < 0
        coldest.heading, hottest.heading = 1, -abs(hottest.heading)
        return acceptance

    def _tune(self, rejection: np.ndarray) -> None:
        """Space the rungs so that every pair is rejected equally often, in rounds that grow longer."""
        self._rejections.append(rejection)
        if len(self._rejections) < 4 + self.sweeps / 10:
            return
        # The floor keeps rungs apart where every swap is accepted.
        barrier = np.append(0, np.cumsum(np.mean(self._rejections, axis=0) + 0.01))
        self._rejections = []
        # Once the labels have explored, a short ladder that is connected serves better than a long one that is not.
        reach = barrier[-1] if self.exploring else min(barrier[-1], MOST_REJECTED * (len(barrier) - 1))
        # Powers span orders of magnitude, so they are interpolated on a log scale that reaches zero.
        offset = self.powers[-2] / 2
        spaced = np.interp(np.linspace(0, reach, len(barrier)), barrier, np.log(self.powers + offset))
        self.powers[1:] = np.maximum(np.exp(spaced[1:]) - offset, 0)
