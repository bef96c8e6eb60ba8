"""What surrounds a call of `pm.sample` in a fit: recording, Ctrl-C, workers, and steps for added variables."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pymc as pm
import pytensor
from pymc.sampling.mcmc import assign_step_methods, instantiate_steppers
from pymc.sampling.parallel import ParallelSamplingError

from omixture.errors import FitError
from omixture.inference import collapsed, gibbs
from omixture.inference.plan import Plan
from omixture.inference.recorder import Record, Recorder, batch_size
from omixture.inference.steps import STEPS, GibbsStep
from omixture.model.extension import Extension
from omixture.model.points import stacked
from omixture.numerics.threads import mapper, using
from omixture.progress import counter

# PyTensor's settings are global, so the threads of a Dask worker take turns.
_pymc_lock = threading.Lock()
#: The sampler statistics that a fit keeps, besides ``data_logp``.
_KEPT = ("swap_rate", "round_trips", "diverging")


def sample(
    extension: Extension, plan: Plan, init: Any, progressbar: bool, client: Any, mp_ctx: Any
) -> list[Record]:
    """Run a plan's chains, here or on a Dask cluster."""
    length, records = plan.tune + plan.draws, []
    run = partial(_chains, init=init, mp_ctx=mp_ctx)
    with counter(f"{plan.chains} {plan.method} chains", plan.chains * length, progressbar) as report:
        if client is None:
            return longest(run(extension, plan, range(plan.chains), report))
        jobs = [(replace(plan, cores=1, processes=1), range(c, c + 1), int) for c in range(plan.chains)]
        for chain in mapper(client, extension)(run, jobs):
            records += chain
            report(length)
    return records


def _chains(extension: Extension, plan: Plan, chains: range, report: Any, init: Any, mp_ctx: Any) -> list:
    """Run these chains as a user could: `pm.sample`, with a public step, on the declared model."""
    step = STEPS[plan.method](model=extension, thin=plan.thin, init=init)
    run = Run(extension, step, plan, chains, report)
    with run.options() as options:
        pm.sample(plan.draws, tune=plan.tune, model=extension.model, callback=run, mp_ctx=mp_ctx, **options)
    return run.records()


class _Stop(Exception):
    """Ends all the chains. After a `KeyboardInterrupt`, PyMC would go on to the next."""


class Run:
    """The callback of `pm.sample`, which passes each chain's draws to its `Recorder`.

    PyMC's own trace keeps the sampler statistics and any added variables. The mixture's variables are far
    larger, so they are relabelled and stored as they arrive, and the warm-up's are never stored.
    """

    def __init__(self, extension: Extension, step: GibbsStep, plan: Plan, chains: range, report: Any) -> None:
        self.extension, self.step, self.plan, self.chains, self.report = extension, step, plan, chains, report
        joint, self.traces, self.interrupted = step.layout.joint, dict[int, Any](), False
        self.recorders = [Recorder(joint, extension.classes, plan.draws, plan.chains) for _ in chains]
        self.waiting, self.batch = [list[Any]() for _ in chains], batch_size(joint)

    def __call__(self, trace: Any, draw: Any) -> None:
        """Take one draw."""
        self.traces[draw.chain] = trace
        if not draw.tuning:
            point, assignment = self.step.layout.completed(draw.point), draw.stats[0].assignment
            if self.step.added or any(self.extension.obstacles):
                assignment = self.step.reassessed(draw.point)._replace(probabilities=assignment.probabilities)
            self.waiting[draw.chain].append((point, assignment._asdict()))
            if len(self.waiting[draw.chain]) == self.batch:
                self._record(draw.chain)
        self.report(1)
        if self.interrupted:
            raise _Stop

    def _record(self, chain: int) -> None:
        points, assignments = map(stacked, zip(*self.waiting[chain], strict=True))
        self.waiting[chain] = []
        self.recorders[chain].add(self.step.layout.read(points), gibbs.Assignment(**assignments))  # type: ignore[arg-type]

    @contextmanager
    def options(self) -> Iterator[dict[str, Any]]:
        """Prepare the process, and give the arguments that `pm.sample` needs besides the run's length."""
        plan, model = self.plan, self.extension.model
        # PyMC spawns one stream for each chain, so skipping the earlier ones gives a chain its own anywhere.
        rng = np.random.default_rng(np.random.SeedSequence(plan.seed, n_children_spawned=self.chains.start))
        options: dict[str, Any] = {"chains": len(self.chains), "cores": plan.processes, "random_seed": rng}
        options |= {"quiet": True, "compute_convergence_checks": False, "blas_cores": None}
        # PyMC's trace needs a variable. The labels take no computing, and `pi` no room.
        short = self.extension.labels_free and self.step.target.n <= 1000
        options["var_names"] = list(self.extension.traced) or ["z" if short else model.free_RVs[0].name]
        # Given the real model, PyMC would put a dense copy of its data in the result.
        options["idata_kwargs"] = {"model": pm.Model(model=None)}
        with _pymc_lock, using(plan.cores // plan.processes):
            options["step"] = [self.step, *_other_steps(self.extension, self.step)]
            if plan.processes > 1:
                self._warm_up()
            try:
                # The trace's function is too quick, and too short-lived, to repay compiling.
                with pytensor.config.change_flags(linker="py"), self._deferring_ctrl_c(), suppress(_Stop):
                    yield options
            except ParallelSamplingError as error:
                raise FitError(str(error)) from error
            except (EOFError, ConnectionError) as error:
                if not self.interrupted:
                    raise FitError("A worker process died, perhaps out of memory. Try cores=1.") from error

    def _warm_up(self) -> None:
        """Encode the data and load the kernels before forking, so that no worker repeats either."""
        rng, joint = np.random.default_rng(0), self.step.declared.joint.fresh()
        state = self.step.start.at(rng, rng.integers(joint.k, size=joint.n))
        gibbs.sweep(rng, joint, state, self.step.chain.move and collapsed.sweep)

    @contextmanager
    def _deferring_ctrl_c(self) -> Iterator[None]:
        """Put Ctrl-C off until a draw is whole. Raised inside a compiled call, it would lose the run.

        A second Ctrl-C takes effect at once. Forked workers inherit the handler, and wait to be told to stop.
        """

        def request(*_: Any) -> None:
            if self.interrupted:
                raise _Stop if os.getpid() == parent else KeyboardInterrupt
            self.interrupted = True

        # Only the main thread gets signals, and a program may have a handler of its own.
        parent, ours = os.getpid(), threading.current_thread() is threading.main_thread()
        if not ours or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
            yield
            return
        signal.signal(signal.SIGINT, request)
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, signal.default_int_handler)

    def records(self) -> list[Record]:
        """Return the chains that have any draws."""
        for chain in [chain for chain, draws in enumerate(self.waiting) if draws]:
            self._record(chain)
        records, tune = [], self.plan.tune
        for chain, trace in sorted(self.traces.items()):
            if count := self.recorders[chain].stored:
                traced = {n: (trace.get_values(n, tune), dims) for n, dims in self.extension.traced.items()}
                records.append(record := self.recorders[chain].finish(traced))
                for name in sorted(trace.stat_names.intersection(_KEPT)):
                    record.statistics[name] = trace.get_sampler_stats(name, burn=tune)[:count]
        return records


def _other_steps(extension: Extension, step: GibbsStep) -> list[Any]:
    """Let PyMC choose steps for the variables that are left, and evaluate only the terms that they are in."""
    model = extension.model
    ours = [model.values_to_rvs[value] for value in step.vars]
    if not (left := set(model.free_RVs).difference(ours)):
        return []
    terms = [term for term in extension.terms if term in left or left & extension.parents[term]]
    # PyMC's choice of steps fails unless the density reads one of the mixture's variables.
    view = extension.restricted_to(terms if set(ours) & set(terms) else terms + ours[:1])
    return instantiate_steppers(view, *assign_step_methods(view, step))[1:]


def longest(records: list[Record]) -> list[Record]:
    """Keep the chains that hold the most draws between them. Only Ctrl-C leaves them unequal."""
    if not records:
        raise KeyboardInterrupt
    lengths = np.array([len(record.posterior["pi"]) for record in records])
    shortest = max(lengths, key=lambda length: length * (lengths >= length).sum())
    return [record for record, length in zip(records, lengths, strict=True) if length >= shortest]
