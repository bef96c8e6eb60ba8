"""Runs a sampler's chains through `pm.sample`."""

from __future__ import annotations

import threading
import warnings
from dataclasses import replace
from typing import Any

import numpy as np
import pymc as pm
import pytensor
from pymc.backends.ndarray import NDArray
from pymc.sampling.parallel import ParallelSamplingError

from omixture.engines.plan import Plan
from omixture.errors import FitError
from omixture.joint import State
from omixture.model import Layout, declare
from omixture.numerics.threads import using
from omixture.posterior.recorder import Chain, Recorder
from omixture.search.start import Start
from omixture.steps import CollapsedStep, GibbsStep, TemperedStep

STEPS: dict[str, type[GibbsStep]] = {"gibbs": GibbsStep, "collapsed": CollapsedStep, "tempered": TemperedStep}

# PyTensor's settings are global, so the threads of a Dask worker take turns.
_pymc_lock = threading.Lock()


class _Forwarding(NDArray):
    """A PyMC trace that hands each draw to its chain's `Recorder`, and itself stores nothing."""

    layout: Layout
    recorders: list[Recorder]
    interrupted: threading.Event

    def setup(self, draws: int, chain: int, sampler_vars: Any = None) -> None:
        self.samples: dict[str, np.ndarray] = {}
        super().setup(draws, chain)
        self.recorded = 0
        # PyMC would reject an empty trace, and is slow to convert a long one.
        self.samples = {name: np.zeros((draws, *shape)) for name, shape in self.var_shapes.items()}

    def record(self, point: dict[str, np.ndarray], sampler_stats: Any = None, *, in_warmup: bool) -> None:
        if not self.draw_idx and self.interrupted.is_set():
            raise KeyboardInterrupt  # PyMC would otherwise go on to the next chain.
        if not in_warmup:
            statistics = sampler_stats[0]
            self.recorders[self.chain].add(self.layout.read(point), statistics.pop("assignment"), statistics)
        self.draw_idx += 1

    def close(self) -> None:
        if self.draw_idx < self.draws:
            self.interrupted.set()
        self.draw_idx = self.draws


def sample(start: Start, plan: Plan, progressbar: Any, client: Any = None, mp_ctx: Any = None) -> list[Chain]:
    """Run the chains. After Ctrl-C, return those that hold the most draws between them."""
    if client is None:
        chains = _run(start, plan, range(plan.chains), progressbar, mp_ctx)
    else:
        shared, alone = client.scatter(start, broadcast=True, hash=False), replace(plan, cores=1, processes=1)
        tasks = [client.submit(_run, shared, alone, range(c, c + 1), pure=False) for c in range(plan.chains)]
        chains = [chain for result in client.gather(tasks) for chain in result]
    lengths = np.array([len(chain.posterior.get("pi", ())) for chain in chains])
    if not lengths.any():
        raise KeyboardInterrupt
    shortest = max(lengths, key=lambda length: length * (lengths >= length).sum())
    return [chain for chain, length in zip(chains, lengths, strict=True) if length >= shortest]


def _run(
    start: Start, plan: Plan, chains: range, progressbar: Any = False, mp_ctx: Any = None
) -> list[Chain]:
    # PyMC spawns one stream for each chain, so skipping the earlier ones gives a chain its own anywhere.
    rng = np.random.default_rng(np.random.SeedSequence(plan.seed, n_children_spawned=chains.start))
    # Nothing that PyMC compiles here runs more than once.
    with _pymc_lock, using(plan.cores // plan.processes), pytensor.config.change_flags(linker="py"):
        model = declare(start.joint, start, likelihood=False)
        step = STEPS[plan.method](model=model, thin=plan.thin)
        step.for_fit = True
        if plan.processes > 1:
            _warm_up(step, start)
        placeholder = model.rvs_to_values[model["pi"]]
        shapes, dtypes = {placeholder.name: (start.joint.k - 1,)}, {placeholder.name: float}
        trace = _Forwarding(model=model, vars=[placeholder], fn=tuple, var_shapes=shapes, var_dtypes=dtypes)
        trace.layout, trace.interrupted = model.layout, threading.Event()
        trace.recorders = [Recorder(start.joint, plan.draws, plan.chains) for _ in chains]
        try:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", ".*return_inferencedata=False")
                pm.sample(
                    plan.draws,
                    tune=plan.tune,
                    chains=len(chains),
                    cores=plan.processes,
                    step=step,
                    trace=trace,
                    model=model,
                    random_seed=rng,
                    progressbar=progressbar,
                    quiet=not progressbar,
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


def _warm_up(step: GibbsStep, start: Start) -> State:
    """Encode the data and load the kernels before forking, so that no worker repeats either."""
    step.setup_chain(np.random.default_rng(0), tune=0, draws=1)
    return step.sweep(replace(start, init="random")(step.rng))[0]
