"""Follows a chain from inside `pm.sample`, turning its draws into batches and its state into bookmarks.

PyMC's own trace computes any added variables. The mixture's variables are far larger, so they are
relabelled as they arrive, and the warm-up's are never stored.
"""

import time
from typing import Any

from omixture.inference import gibbs, packing
from omixture.inference.plan import Plan
from omixture.inference.recorder import Batch, Record, Recorder, batch_size
from omixture.inference.tracks import Bookmark, Track
from omixture.inference.workers import Send
from omixture.model.extension import Extension
from omixture.model.points import Point, stacked

#: The sampler statistics that a fit keeps, besides ``data_logp``.
_KEPT = ("swap_rate", "round_trips", "diverging")
#: A bookmark is due after a tenth of the time so far, within these limits in seconds.
SOONEST, LATEST = 2.0, 300.0
#: But bookmarks take no more than this share of the time.
MOST_SPENT = 0.01


class Follower:
    """Sends ``(chain, news)`` for one chain after another: a count of steps, a `Batch` or a `Bookmark`."""

    def __init__(self, extension: Extension, plan: Plan, steps: list[Any], send: Send, first: int) -> None:
        self.extension, self.plan, self.send, self.first = extension, plan, send, first
        self.step, *self.others = steps
        self.batch = batch_size(extension.layout.joint)
        self.started = self.reported_at = time.monotonic()
        self.due_at = self.started + SOONEST

    def begin(self, number: int, bookmark: Bookmark | None, point: Point) -> Point:
        """Take up a chain, and return its point. The step methods go back to any bookmark."""
        self.number, self.recorder = number, _recorder(self.extension, self.plan, bookmark, self.first)
        self.position = self.reported = bookmark.position if bookmark else 0
        self.waiting: list[tuple[Point, ...]] = []
        if bookmark is None:
            return point
        for draw in range(len(bookmark.waiting[1]["data_logp"]) if bookmark.waiting else 0):
            self.waiting.append(tuple({n: a[draw] for n, a in part.items()} for part in bookmark.waiting))
        point, memory, states = packing.loads(bookmark.sampler, self.step.chain.shared)
        self.step.restore(memory)
        for step, state in zip(self.others, states, strict=True):
            step.sampling_state = state
            if self.position >= self.plan.tune:
                step.stop_tuning()
        return point

    def take(self, trace: Any, draw: Any) -> None:
        """Take one step's result, as a callback gets it."""
        self.position += 1
        if not draw.tuning:
            step, assignment = self.step, draw.stats[0].assignment
            if step.added or any(self.extension.obstacles):
                assignment = step.reassessed(draw.point)._replace(probabilities=assignment.probabilities)
            traced = {name: trace.get_values(name)[len(trace) - 1] for name in self.extension.traced}
            kept = {name: own[name] for own in draw.stats for name in _KEPT if name in own}
            self.waiting.append((step.layout.completed(draw.point), assignment._asdict(), traced, kept))
            if len(self.waiting) == self.batch or self.done:
                self.send((self.number, _recorded(self.extension, self.recorder, *self._stacked())))
                self.waiting = []
        if self.done or time.monotonic() - self.reported_at > 0.1:
            self.send((self.number, self.position - self.reported))
            self.reported, self.reported_at = self.position, time.monotonic()

    @property
    def done(self) -> bool:
        """Whether the chain has made its last step."""
        return self.position == self.plan.tune + self.plan.draws

    @property
    def due(self) -> bool:
        """Whether it is time for a bookmark."""
        return time.monotonic() >= self.due_at

    def mark(self, point: Point) -> None:
        """Send a bookmark. Making one changes nothing, so the draws do not depend on the clock."""
        began, recorder = time.monotonic(), self.recorder
        memory = point, self.step.memory(), [step.sampling_state for step in self.others]
        sampler = packing.dumps(memory, self.step.chain.shared)
        bookmark = Bookmark(self.position, sampler, recorder.stored, recorder.total.copy(), self._stacked())
        self.send((self.number, bookmark))
        now = time.monotonic()
        self.due_at = now + max(SOONEST, min((now - self.started) / 10, LATEST), (now - began) / MOST_SPENT)

    def _stacked(self) -> tuple[Point, ...]:
        return tuple(map(stacked, zip(*self.waiting, strict=True)))


def finished(extension: Extension, plan: Plan, track: Track, last: bool) -> Record | None:
    """Return a chain's draws up to its bookmark, if it has any. Unless this is the `last` round, they are a copy."""
    if not (bookmark := track.bookmark) or bookmark.position <= plan.tune:
        return None
    recorder = _recorder(extension, plan, bookmark)
    track.log.stored = bookmark.stored
    if bookmark.waiting:
        track.log.add(_recorded(extension, recorder, *bookmark.waiting))
    stride = -(-track.log.stored // plan.first_round)
    record = track.log.finish(recorder.probabilities, keep=not last)
    return record._replace(states=record.states[::stride], end=bookmark.sampler)


def _recorder(extension: Extension, plan: Plan, bookmark: Bookmark | None, first: int = 0) -> Recorder:
    recorder = Recorder(extension.layout.joint, extension.classes, plan.first_round, plan.chains, first=first)
    if bookmark:
        recorder.stored, recorder.total = bookmark.stored, bookmark.total.copy()
    return recorder


def _recorded(
    extension: Extension, recorder: Recorder, points: Point, assignments: Any, traced: Point, kept: Point
) -> Batch:
    others = {name: (traced[name], dims) for name, dims in extension.traced.items()}
    batch = recorder.add(extension.layout.read(points), gibbs.Assignment(**assignments), others)
    return batch._replace(statistics=batch.statistics | dict(sorted(kept.items())))
