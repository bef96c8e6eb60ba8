"""Parallel tempering of the collapsed model.

Rung r targets p(z) B(z)^power_r, where B is the Bayes factor of the labels against one cluster. Only
the evidence about the partition is tempered, so a short ladder spans the prior and the posterior.

Whatever is not integrated out travels with its replica: factor scores, non-conjugate parameters, and
any variables that a user added. It is redrawn only when the replica is on the first rung. Holding it
still elsewhere leaves every rung's target invariant.
"""

from dataclasses import dataclass

import numpy as np

from omixture.inference import collapsed
from omixture.model.joint import Joint, State

RUNGS = 12
#: The share of swaps that a tuned ladder may reject.
MOST_REJECTED = 0.6


@dataclass
class Replica:
    """One copy of the chain. `heading` is +1 once it has been coldest, and -1 once it has then been hottest."""

    state: State
    heading: int = 0


class Ladder:
    """The replicas of one chain, and the powers of their rungs, from 1 down towards 0.

    The powers are tuned for `warm_up` sweeps. In the first half the labels explore under factor
    scores that favour no partition. In the second, all replicas share the coldest one's scores
    while its loadings settle. Neither half leaves the posterior invariant; every later sweep does.

    `round_trips` counts a replica's journeys from the first rung to the last and back, since warm-up.
    `swap_rate` is the mean acceptance probability of the last sweep's neighbouring pairs.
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

    def __call__(self, rng: np.random.Generator, joint: Joint, state: State) -> State:
        """Move every replica, swap neighbours, and return the coldest, for a Gibbs sweep to complete."""
        self._receive(joint, state)
        evidence = np.zeros((len(self.powers), len(self.powers)))
        for rung, (replica, power) in enumerate(zip(self.replicas, self.powers, strict=True)):
            replica.state = moved = collapsed.sweep(rng, joint, replica.state, power)
            near = slice(max(rung - 1, 0), rung + 2)
            for component, values in joint.paired(moved.profiles):
                if component.collapsible:
                    evidence[rung, near] += component.log_evidence(moved.labels, values, self.powers[near])
        acceptance = self._swap(rng, evidence)
        if self.sweeps <= self.warm_up:
            self._tune(1 - acceptance)
            self.round_trips = 0
        return self.replicas[0].state

    def _receive(self, joint: Joint, state: State) -> None:
        """Put the chain's state on the first rung or, during warm-up, share parts of it among all."""
        own = [self.exploring and component.collapsible for component in joint.components]
        if not self.replicas:
            pairs = enumerate(joint.paired(state.profiles))
            neutral = [component.label_free(values) if own[b] else values for b, (component, values) in pairs]
            self.replicas = [Replica(state._replace(profiles=neutral)) for _ in self.powers]
        if not self.exploring:
            self.replicas[0].state = state
        for replica in self.replicas if self.sweeps < self.warm_up else []:
            profiles = [replica.state.profiles[b] if own[b] else new for b, new in enumerate(state.profiles)]
            replica.state = state._replace(labels=replica.state.labels, profiles=profiles)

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
