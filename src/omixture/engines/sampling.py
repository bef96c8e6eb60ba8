"""Runs a sampler's chains through `pm.sample`.

Each of PyMC's iterations makes a batch of draws, which goes straight to the chain's `Recorder`. Quick
sweeps then do not wait on PyMC's loop or on a worker's pipe, and no draw is stored twice.
"""

from __future__ import annotations

import os
import signal
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import pymc as pm
import pytensor
from pymc.backends.ndarray import NDArray
from pymc.sampling.parallel import ParallelSamplingError

from omixture.engines.plan import Plan
from omixture.errors import FitError
from omixture.model import Point, declare
from omixture.moves import compiled
from omixture.numerics.threads import using
from omixture.posterior.recorder import Batch, Chain, Recorder, stack
from omixture.progress import counter
from omixture.search.start import Start
from omixture.steps import CollapsedStep, GibbsStep, TemperedStep
from omixture.steps.base import MixtureStep, Result

STEPS: dict[str, type[GibbsStep]] = {"gibbs": GibbsStep, "collapsed": CollapsedStep, "tempered": TemperedStep}

# PyTensor's settings are global, so the threads of a Dask worker take turns.
_pymc_lock = threading.Lock()


class _Interruption:
    """Puts Ctrl-C off until a batch is whole. Raised inside a compiled call, it would lose the run.

    A second Ctrl-C takes effect at once. Forked workers inherit the handler, and wait to be told to stop.
    """

    requested = False

    @contextmanager
    def deferred(self) -> Iterator[None]:
        # Only the main thread gets signals, and a program may have a handler of its own.
        ours = threading.current_thread() is threading.main_thread()
        if not ours or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
            yield
            return
        signal.signal(signal.SIGINT, self._request)
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, signal.default_int_handler)

    def _request(self, *_: Any) -> None:
        self.check()
        self.requested = True

    def check(self) -> None:
        if self.requested:
            raise KeyboardInterrupt


class _InBatches(MixtureStep):
    """Starts a chain, and runs a sweep step on it for a batch of draws at a time."""

    name = "batches"

    def __init__(self, model: pm.Model, plan: Plan) -> None:
        self.inner, self.plan = STEPS[plan.method](model=model, thin=plan.thin), plan
        joint, self.interruption, self.parent = self.inner.layout.joint, _Interruption(), os.getpid()
        self.sweeper = compiled.Sweeper(joint) if plan.method == "gibbs" and compiled.applies(joint) else None
        self.tuning, self.keeping = (
            np.diff([*range(0, n, plan.batch), n]).tolist() for n in (plan.tune, plan.draws)
        )
        super().__init__(model, [value.name for value in self.inner.vars])

    def setup_chain(self, rng: np.random.Generator, tune: int, draws: int) -> None:
        super().setup_chain(rng, 0, draws)
        self.inner.setup_chain(rng, self.plan.tune, self.plan.draws)
        self.state, self.made = None, 0

    def advance(self, point: Point) -> Result:
        if os.getpid() == self.parent:
            self.interruption.check()  # PyMC would otherwise go on to the next chain.
        state, size = self.state or self.layout.start(self.rng), (self.tuning + self.keeping)[self.made]
        if self.sweeper:
            states, assignments = self.sweeper.run(self.rng, state, size, self.plan.thin)
            batch = Batch(states, assignments, {"data_logp": assignments.data_logp})
            state = batch.state(-1)
        else:
            draws = []
            for _ in range(size):
                draws.append(self.inner.draw(state))
                state = draws[-1][0]
            batch = stack(draws)
        self.state, self.made = state, self.made + 1  # type: ignore[assignment]
        kept = batch if self.made > len(self.tuning) else None
        return self.layout.write(point, state), [{"size": size, "batch": kept}]

    def warm_up(self, start: Start) -> None:
        """Encode the data and load the kernels before forking, so that no worker repeats either."""
        rng = np.random.default_rng(0)
        self.inner.sweep(replace(start, init=rng.integers(start.joint.k, size=start.joint.n))(rng))


class _Forwarding(NDArray):
    """A PyMC trace that hands each batch to its chain's `Recorder`, and itself stores nothing."""

    recorders: list[Recorder]
    report: Callable[[int], None]
    interruption: _Interruption

    def setup(self, draws: int, chain: int, sampler_vars: Any = None) -> None:
        self.chain, self.draws, self.draw_idx = chain, draws, 0
        # PyMC rejects a trace with no variable, or one that Ctrl-C left empty.
        self.samples = {name: np.zeros((draws, *shape)) for name, shape in self.var_shapes.items()}

    def record(self, point: Point, sampler_stats: Any = None, *, in_warmup: bool) -> None:
        if batch := sampler_stats[0]["batch"]:
            self.recorders[self.chain].add(batch)
        self.report(sampler_stats[0]["size"])
        self.draw_idx += 1
        self.interruption.check()

    def close(self) -> None:
        self.interruption.requested |= self.draw_idx < self.draws
        self.draw_idx = self.draws


def sample(
    start: Start, plan: Plan, progressbar: bool, client: Any = None, mp_ctx: Any = None
) -> list[Chain]:
    """Run the chains. After Ctrl-C, return those that hold the most draws between them."""
    with counter(
        f"{plan.chains} {plan.method} chains", plan.chains * (plan.tune + plan.draws), progressbar
    ) as report:
        if client is None:
            chains = _run(start, plan, range(plan.chains), report, mp_ctx)
        else:
            chains = list(_on_cluster(client, start, plan, report))
    lengths = np.array([len(chain.posterior.get("pi", ())) for chain in chains])
    if not lengths.any():
        raise KeyboardInterrupt
    shortest = max(lengths, key=lambda length: length * (lengths >= length).sum())
    return [chain for chain, length in zip(chains, lengths, strict=True) if length >= shortest]


def _on_cluster(client: Any, start: Start, plan: Plan, report: Callable[[int], None]) -> Iterator[Chain]:
    shared, alone = client.scatter(start, broadcast=True, hash=False), replace(plan, cores=1, processes=1)
    for task in [client.submit(_run, shared, alone, range(c, c + 1), pure=False) for c in range(plan.chains)]:
        yield from task.result()
        report(plan.tune + plan.draws)


def _run(start: Start, plan: Plan, chains: range, report: Any = None, mp_ctx: Any = None) -> list[Chain]:
    # PyMC spawns one stream for each chain, so skipping the earlier ones gives a chain its own anywhere.
    rng = np.random.default_rng(np.random.SeedSequence(plan.seed, n_children_spawned=chains.start))
    # Nothing that PyMC compiles here runs more than once.
    with _pymc_lock, using(plan.cores // plan.processes), pytensor.config.change_flags(linker="py"):
        model = declare(start.joint, start, likelihood=False)
        step = _InBatches(model, plan)
        if plan.processes > 1:
            step.warm_up(start)
        placeholder = model.rvs_to_values[model["pi"]]
        shapes, dtypes = {placeholder.name: (start.joint.k - 1,)}, {placeholder.name: float}
        trace = _Forwarding(model=model, vars=[placeholder], fn=tuple, var_shapes=shapes, var_dtypes=dtypes)
        trace.report, trace.interruption = report or (lambda draws: None), step.interruption
        trace.recorders = [Recorder(start.joint, plan.draws, plan.chains) for _ in chains]
        try:
            with step.interruption.deferred(), warnings.catch_warnings():
                warnings.filterwarnings("ignore", ".*return_inferencedata=False")
                pm.sample(
                    len(step.keeping),
                    tune=len(step.tuning),
                    chains=len(chains),
                    cores=plan.processes,
                    step=step,
                    trace=trace,
                    model=model,
                    random_seed=rng,
                    quiet=True,
                    mp_ctx=mp_ctx,
                    blas_cores=None,
                    compute_convergence_checks=False,
                    return_inferencedata=False,
                )
        except ParallelSamplingError as error:
            raise FitError(str(error)) from error
        except (EOFError, ConnectionError) as error:
            raise FitError("A worker process died, perhaps for lack of memory. Try cores=1.") from error
    return [recorder.finish() for recorder in trace.recorders]
