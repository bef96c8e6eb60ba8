"""Checks a fit's options, and chooses those that were left out."""

import math
from dataclasses import dataclass, field
from multiprocessing import current_process
from typing import Any

import numpy as np

from omixture.data.blocks import Dataset
from omixture.errors import InputError, whole_number
from omixture.inference.recorder import bytes_per_draw
from omixture.inference.tempering import RUNGS
from omixture.inference.workers import context_for
from omixture.model.joint import Joint
from omixture.numerics.memory import available_memory
from omixture.numerics.threads import available_cores

SAMPLERS = ("gibbs", "collapsed", "tempered")
METHODS = (*SAMPLERS, "advi", "cavi")

CHAINS = 4
#: A default run starts with the fewest draws, and doubles them until the chains have mixed.
FEWEST_DRAWS, MOST_DRAWS = 100, 800
#: The default warm-up is half the draws, up to a limit. A searched start needs less.
MOST_TUNE, SEARCHED_TUNE = 250, 30
#: What the default run may take: seconds for each chain, by `Joint.costs`, and bytes in all.
SECONDS, BYTES = 5.0, 250e6
#: Storage may grow to this, to keep the draws in each chain that the diagnostics need.
MOST_BYTES, CHECKABLE_DRAWS = 1.1e9, 64
#: A draw's share of a chain is at least this many seconds: quicker sweeps are thinned, up to a limit.
SECONDS_PER_DRAW, MOST_THINNING = 3e-4, 5
#: The default is the collapsed sampler up to this many samples and cells, and Gibbs beyond.
COLLAPSED_SAMPLES, COLLAPSED_CELLS = 10_000, 5_000_000
#: A searched start needs no collapsed moves if a sample's own pull adds less than about this to its label's log odds.
MOST_PULL = 0.5


@dataclass(frozen=True)
class Options:
    """A fit's options as the user gave them. Making one checks them."""

    method: str | None
    draws: int | None
    tune: int | None
    chains: int | None
    cores: int | None
    thin: int | None
    random_seed: Any
    mp_ctx: Any = None

    def __post_init__(self) -> None:
        context_for(self.mp_ctx)
        if self.method is not None and self.method not in METHODS:
            raise InputError(f"`method` must be one of {', '.join(METHODS)}; got {self.method!r}.")
        for name, least in dict(draws=1, tune=0, chains=1, cores=1, thin=1, random_seed=0).items():  # noqa: C408
            if getattr(self, name) is not None:
                whole_number(getattr(self, name), f"`{name}`", least)


@dataclass(frozen=True)
class Plan:
    """A fit's options, all filled in. For a variational method, `chains` counts the starts."""

    method: str
    #: The draws that a chain may have in the end, and those of its first round.
    draws: int
    first_round: int
    tune: int
    chains: int
    thin: int
    #: The draws do not depend on these two.
    cores: int = field(compare=False)
    processes: int = field(compare=False)
    pointwise: bool
    seed: int

    @property
    def rounds(self) -> list[int]:
        """The draws that each chain has after each round."""
        doublings = math.ceil(math.log2(self.draws / self.first_round))
        return [min(self.first_round << number, self.draws) for number in range(doublings + 1)]


def default_method(joint: Joint, searched: bool = True) -> str:
    """Choose the collapsed sampler where its moves are needed and can be afforded. They cost several sweeps."""
    small = joint.n <= COLLAPSED_SAMPLES and joint.n * joint.width <= COLLAPSED_CELLS
    # Through each number that describes it, a sample pulls its cluster towards itself.
    described = sum(getattr(c, "dimensions", c.observed.n_features) for c in joint.components)
    needed = not searched or described * joint.k / joint.n > MOST_PULL
    return "cavi" if joint.lazy else "collapsed" if small and needed else "gibbs"


def _method(joint: Joint, method: str | None, extension: Any, searched: bool) -> str:
    if not (extension and extension.changed):
        return method or default_method(joint, searched)
    if method not in (None, *SAMPLERS):
        raise InputError(f"A model with added terms or hyperpriors needs a sampler, and not {method!r}.")
    coupled = extension.label_density and not extension.label_density.separable
    return method or ("gibbs" if coupled else default_method(extension.layout.joint, searched=False))


def make_plan(joint: Joint, options: Options, extension: Any = None, searched: bool = True) -> Plan:
    """Fill in the options from the model's size, and from what any `Extension` of it allows."""
    method = _method(joint, options.method, extension, searched)
    sweep, collapsed = joint.costs
    chains, cores = int(options.chains or CHAINS), int(options.cores or available_cores())
    if method not in SAMPLERS:
        draws = int(options.draws or FEWEST_DRAWS)
        pointwise = bool(not joint.lazy and joint.marginal_cost <= SECONDS / max(draws, 500))
        return Plan(method, draws, draws, 0, chains, 1, cores, 1, pointwise, int(options.random_seed))

    rungs = {"gibbs": 0, "collapsed": 1, "tempered": RUNGS}[method]
    cost = sweep + collapsed * rungs
    # A ladder needs time to tune itself, and for its replicas to travel.
    fewest = MOST_TUNE if method == "tempered" else FEWEST_DRAWS
    in_time = int(np.clip(SECONDS / (1.2 * cost), fewest, MOST_DRAWS))
    size = chains * bytes_per_draw(joint)
    in_space = int(max(BYTES / size, min(MOST_BYTES / size, CHECKABLE_DRAWS), 10))
    draws = int(options.draws or min(in_time, in_space))
    spare = max(round(fewest / draws), int(np.clip(SECONDS_PER_DRAW / cost, 1, MOST_THINNING)))
    thin = int(options.thin or (1 if options.draws else spare))
    first = int(options.draws or min(fewest, draws))
    settled = searched and not (options.draws or method == "tempered" or (extension and extension.changed))
    warm_up = min(draws // 2, SEARCHED_TUNE if settled else MOST_TUNE)
    tune = int(warm_up if options.tune is None else options.tune)
    # Starting a worker costs more than a quick chain: seconds, where it must import everything afresh.
    starting = 0.1 if context_for(options.mp_ctx).get_start_method() == "fork" else 5
    worth_processes = options.cores or cost * thin * (min(2 * first, draws) + tune) > starting
    # The workers of a `multiprocessing.Pool` may not have workers of their own.
    processes = min(cores, chains) if worth_processes and not current_process().daemon else 1
    return Plan(method, draws, first, tune, chains, thin, cores, processes, True, int(options.random_seed))


def check_draws(data: Dataset, k: int, options: Options) -> None:
    """Refuse, before any search, a number of draws whose labels and profile means alone would not fit."""
    chains = (options.chains or CHAINS) if options.method in (None, *SAMPLERS) else 1
    features = sum(len(block.schema.features) for block in data.blocks.values())
    _require(chains, options.draws or 1, len(data.samples) + 8 * k * features, working=0)


def check_memory(joint: Joint, plan: Plan) -> None:
    """Refuse a fit that would not fit in the memory that is free."""
    chains = plan.chains if plan.method in SAMPLERS else 1
    cells = sum(int(np.prod(observed.block.values.shape)) for observed in joint.observations)
    working = 8 * joint.n * joint.k * (2 * chains + 4 * plan.processes)
    if plan.method in ("collapsed", "tempered") or (joint.lazy and plan.method != "cavi"):
        working += 8 * cells * (plan.processes + 2 * joint.lazy)
    _require(chains, plan.draws, bytes_per_draw(joint, plan.pointwise), working)


def _require(chains: int, draws: int, per_draw: int, working: float) -> None:
    stored = 1.25 * chains * draws * per_draw
    free = available_memory()
    if stored + working > free:
        fewer = "fewer `draws` (with `thin` to run as long) or `chains`"
        change = fewer if stored > working else "method='cavi'"
        raise InputError(
            f"This fit needs about {(stored + working) / 1e9:,.1f} GB of memory ({stored / 1e9:,.1f} GB for "
            f"{chains} x {draws:,} draws), and {free / 1e9:,.1f} GB is free. Use {change}, or fewer features."
        )
