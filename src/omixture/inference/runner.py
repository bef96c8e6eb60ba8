"""Runs a plan's chains with `pm.sample`, from wherever they have got to: here, in workers or on a Dask cluster."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import groupby
from typing import Any

import numpy as np
import pymc as pm
import pytensor
from pymc.sampling.mcmc import assign_step_methods, instantiate_steppers

from omixture.inference import collapsed, gibbs
from omixture.inference.checkpoints import Checkpoint
from omixture.inference.fingerprint import model_fingerprint
from omixture.inference.following import Follower, finished
from omixture.inference.plan import Plan
from omixture.inference.recorder import Batch, Log, Record
from omixture.inference.steps import STEPS, GibbsStep
from omixture.inference.tracks import Bookmark, Track
from omixture.inference.workers import Send, in_processes
from omixture.model.extension import Extension
from omixture.model.joint import State
from omixture.model.names import coordinates
from omixture.numerics.threads import mapper, using
from omixture.progress import counter
from omixture.signals import STOPPING, deferred

#: Chains to run, each as its number and the bookmark from which it goes on, if any.
type Share = list[tuple[int, Bookmark | None]]

# PyTensor's settings are global, so the threads of a Dask worker take turns.
_pymc_lock = threading.Lock()


class _Stop(Exception):
    """Ends all the chains. After a `KeyboardInterrupt`, PyMC would go on to the next."""


@contextmanager
def chains(
    extension: Extension,
    plan: Plan,
    init: Any,
    *,
    earlier: list[Track] | None = None,
    checkpoint: Checkpoint | None = None,
    **running: Any,
) -> Iterator["Run"]:
    """Take up a plan's chains, from any `earlier` tracks or from a checkpoint. `running` is the rest of a `Run`.

    Ctrl-C is put off until a draw is whole, and gives the draws so far. So is SIGTERM, if there is a
    checkpoint to keep them in. A second signal falls back on the last bookmarks.
    """
    tracks = earlier or [Track(Log(plan.draws)) for _ in range(plan.chains)]
    job = _Job(extension, plan, init, first=tracks[0].log.stored)
    if checkpoint:
        # Another machine's rounding could settle on another k, or other numbers of factors.
        sizes = {dim: len(labels) for dim, labels in coordinates(extension.declared.joint).items()}
        checkpoint.require({"model": [sizes, model_fingerprint(extension)]})
        checkpoint.restore(tracks)
    # A chain that is in a later round shows that the earlier ones were not enough.
    rounds = [length for length in plan.rounds if plan.tune + length >= max(t.position for t in tracks)]
    numbers = () if running.get("client") else STOPPING if checkpoint else [signal.SIGINT]
    with deferred(numbers, insist=_Stop) as signals:
        try:
            yield Run(job, tracks, rounds, checkpoint, lambda: bool(signals), **running)
        except _Stop:  # It came between rounds.
            raise KeyboardInterrupt from None
        signals.discard(signal.SIGINT)


@dataclass(eq=False)
class Run:
    """Chains that can be run to one length after another."""

    job: "_Job"
    tracks: list[Track]
    #: The lengths that are still to come.
    rounds: list[int]
    checkpoint: Checkpoint | None
    stopping: Callable[[], bool]
    progressbar: bool = False
    client: Any = None
    mp_ctx: Any = None

    def next_round(self) -> tuple[int, list[Record]]:
        """Run every chain to the next length. Return that, and the draws."""
        job, tracks = self.job, self.tracks
        job.plan = plan = replace(job.plan, draws=self.rounds.pop(0))
        end = plan.tune + plan.draws
        left = [(number, track.bookmark) for number, track in enumerate(tracks) if track.position < end]
        title, steps = (
            f"{plan.chains} {plan.method} chains to {plan.draws} draws",
            sum(end - t.position for t in tracks),
        )
        with counter(title, steps, self.progressbar) as report:
            receive = partial(self._receive, report)
            if self.client is not None:
                remote = replace(job, plan=replace(plan, cores=1, processes=1), streaming=False)
                for messages in mapper(self.client, remote)(_collected, [([chain],) for chain in left]):
                    for message in messages:
                        receive(message)
            elif left:
                # A program's own handler may raise `KeyboardInterrupt`.
                with suppress(_Stop, KeyboardInterrupt), _pymc_lock:
                    _share_out(job, left, receive, self.stopping, self.mp_ctx)
        records = (finished(job.extension, plan, track, last=not self.rounds) for track in tracks)
        return plan.draws, _longest([record for record in records if record])

    def _receive(self, report: Callable[[int], None], message: tuple[int, int | Batch | Bookmark]) -> None:
        number, news = message
        if isinstance(news, Batch):
            self.tracks[number].log.add(news)
        elif isinstance(news, Bookmark):
            self.tracks[number].bookmark = news
            if self.checkpoint:
                self.checkpoint.save(number, self.tracks[number])
        else:
            report(news)


def _share_out(job: "_Job", chains: Share, receive: Send, stopping: Callable[[], bool], mp_ctx: Any) -> None:
    if (count := min(job.plan.processes, len(chains))) == 1:
        return job(chains, receive, stopping)
    job.warm_up()
    shares = [chains[len(chains) * i // count : len(chains) * (i + 1) // count] for i in range(count)]
    return in_processes(job, shares, receive, stopping, mp_ctx)


def _collected(job: "_Job", share: Share) -> list[Any]:
    messages: list[Any] = []
    with _pymc_lock:  # A worker's threads share the job, so each takes a copy, with steps of its own.
        replace(job)(share, messages.append, lambda: False)
    return messages


@dataclass(eq=False)
class _Job:
    """Runs chains as a user could: `pm.sample`, with a public step, on the declared model."""

    extension: Extension
    plan: Plan
    init: Any
    #: How many draws each chain had before this run.
    first: int
    #: Whether what is sent arrives at once, so that bookmarks on the way are of use.
    streaming: bool = True

    @cached_property
    def steps(self) -> list[Any]:
        step = STEPS[self.plan.method](model=self.extension, thin=self.plan.thin, init=self.init)
        return [step, *_other_steps(self.extension, step)]

    @cached_property
    def _example(self) -> State:
        rng, step = np.random.default_rng(0), self.steps[0]
        joint = step.declared.joint.fresh()
        state = step.start.at(rng, rng.integers(joint.k, size=joint.n))
        return gibbs.sweep(rng, joint, state, step.chain.move and collapsed.sweep)[0]

    def warm_up(self) -> State:
        """Encode the data and compile the kernels once, so that no worker repeats either. That leaves a state."""
        return self._example

    def _model(self) -> pm.Model:
        """Return the model or, to spare PyMC compiling an initial point that the step replaces, a view that has one."""
        if self.extension.changed:
            return self.extension.model
        names = dict.fromkeys(value.name for value in self.extension.model.value_vars)
        point = self.steps[0].declared.write(names, self.warm_up())
        view = self.extension.view()
        view._make_initial_point = lambda **_: lambda seed: point.copy()
        return view

    def __call__(self, share: Share, send: Send, stopping: Callable[[], bool]) -> None:
        def call(item: tuple[int, tuple[int, Bookmark | None]]) -> tuple[int, int]:
            place, (number, bookmark) = item
            return number - place, bookmark.position if bookmark else 0

        with using(self.plan.cores // self.plan.processes), suppress(_Stop):
            untuned = [step.sampling_state for step in self.steps]
            # One call serves consecutive chains that have got equally far.
            for (_, position), group in groupby(enumerate(share), call):
                for step, state in zip(self.steps, untuned, strict=True):
                    step.sampling_state = state
                self._sample([chain for _, chain in group], position, send, stopping)

    def _sample(self, chains: Share, position: int, send: Send, stopping: Callable[[], bool]) -> None:
        extension, plan, model = self.extension, self.plan, self._model()
        following, follower = iter(chains), Follower(extension, plan, self.steps, send, self.first)

        def begin(point: Any) -> Any:
            if stopping():
                raise _Stop
            return follower.begin(*next(following), point)

        def callback(trace: Any, draw: Any) -> None:
            follower.take(trace, draw)
            stop = stopping()
            if stop or follower.done or (self.streaming and follower.due):
                follower.mark(draw.point)
            if stop:
                raise _Stop

        self.steps[0].on_start, tune = begin, max(plan.tune - position, 0)
        # PyMC's trace needs a variable. The labels take no computing, and `pi` no room.
        short = extension.labels_free and extension.declared.joint.n <= 1000
        # The trace's function is too quick, and too short-lived, to repay compiling.
        with pytensor.config.change_flags(linker="py"):
            pm.sample(
                plan.tune + plan.draws - position - tune,
                tune=tune,
                model=model,
                step=list(self.steps),
                callback=callback,
                chains=len(chains),
                cores=1,
                # PyMC spawns one stream for each chain, so skipping the earlier ones gives a chain its own anywhere.
                random_seed=np.random.default_rng(
                    np.random.SeedSequence(plan.seed, n_children_spawned=chains[0][0])
                ),
                var_names=list(extension.traced) or ["z" if short else model.free_RVs[0].name],
                # Given the real model, PyMC would put a dense copy of its data in the result.
                idata_kwargs={"model": pm.Model(model=None)},
                quiet=True,
                compute_convergence_checks=False,
                blas_cores=None,
            )


def _other_steps(extension: Extension, step: GibbsStep) -> list[Any]:
    """Let PyMC choose steps for the variables that are left, and evaluate only the terms that they are in."""
    model = extension.model
    ours = [model.values_to_rvs[value] for value in step.vars]
    if not (left := set(model.free_RVs).difference(ours)):
        return []
    terms = [term for term in extension.terms if term in left or left & extension.parents[term]]
    # PyMC's choice of steps fails unless the density reads one of the mixture's variables.
    view = extension.restricted_to(terms if set(ours) & set(terms) else terms + ours[:1])
    steps, chosen = assign_step_methods(view, step)
    # NUTS takes one precision. Under floatX=float32 the added variables have that, and the mixture's do not.
    for precision, single in (("float64", False), ("float32", True)):
        own = {
            kind: [v for v in values if (v.dtype == "float32") == single] for kind, values in chosen.items()
        }
        with pytensor.config.change_flags(floatX=precision):
            instantiate_steppers(view, steps, {kind: values for kind, values in own.items() if values})
    return steps[1:]


def _longest(records: list[Record]) -> list[Record]:
    """Keep the chains that hold the most draws between them. Only Ctrl-C leaves them unequal."""
    if not records:
        raise KeyboardInterrupt
    lengths = np.array([len(record.posterior["pi"]) for record in records])
    shortest = max(lengths, key=lambda length: length * (lengths >= length).sum())
    return [record for record, length in zip(records, lengths, strict=True) if length >= shortest]
