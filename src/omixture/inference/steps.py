"""The PyMC step methods that make whole sweeps: thin adapters over `gibbs.py`, `collapsed.py` and `tempering.py`."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self, override

import numpy as np
from pymc.step_methods.compound import BlockedStep, StepMethodState

from omixture.errors import FitError, InputError, whole_number
from omixture.inference import collapsed, gibbs, tempering
from omixture.inference.chain import Chain
from omixture.inference.sampled_models import STATISTIC, remember
from omixture.inference.start import Start, checked_init
from omixture.model.extension import Extension, extension_of
from omixture.model.joint import State
from omixture.model.points import Point

type Result = tuple[Point, list[dict[str, Any]]]

STATISTICS: dict[str, Any] = {"data_logp": (np.float64, []), STATISTIC: (np.int64, [])}


class Statistics(dict):
    """A draw's statistics. The labels' conditional goes with them to a callback, and no trace stores it."""

    assignment: gibbs.Assignment


class MixtureStep(BlockedStep):
    """A step that draws some groups of a mixture's variables, numbered as in `Extension`, and perhaps ``z``.

    PyMC starts every label at zero, from which a mixture rarely recovers. A chain that has a
    warm-up, and was given no labels of its own, therefore first searches for a start.
    """

    _state_class = StepMethodState
    stats_dtypes_shapes: dict[str, tuple[type, list[int]]] = {}

    def __new__(cls, *arguments: Any, **keywords: Any) -> Self:
        """Make a bare instance."""
        # BlockedStep's own would keep the whole model, to be pickled for every worker.
        return object.__new__(cls)

    def __getnewargs_ex__(self) -> tuple[tuple, dict]:
        return (), {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {
            "_lists": [[None] * len(variables) for variables in self._lists],
            "on_start": None,
        }

    def __init__(self, extension: Extension, groups: list[int], labels: bool, rng: Any, init: Any) -> None:
        model, self.groups = extension.model, groups
        if obstacle := next(filter(None, (extension.obstacles[group] for group in self.groups)), None):
            raise InputError(
                f"{type(self).__name__} cannot sample this model: {obstacle}, so the conjugate conditional is no "
                "longer right. Use `om.gibbs_steps()`, which leaves such variables to PyMC's own samplers."
            )
        self.layout, self.declared, self.target = extension.layout, extension.declared, extension.target
        names = {slot.name for group in self.groups for slot in self.layout.groups[group].values()}
        # The shared factors' conditional needs every block that has them.
        if any("shared" in slots and group not in groups for group, slots in enumerate(self.layout.groups)):
            self.target, names = replace(self.target, holds_shared=True), names - {"shared"}
        self.vars = [v for v in model.value_vars if v.name in names or (labels and v.name == "z")]
        self.added = extension.label_density
        self.init = None if init is None else checked_init(init, self.target.samples, self.target.k)
        self.start = Start.of(extension.declaration, self.declared.joint, self.init)
        # The model's own live lists, so that what is added after this step was made can be noticed.
        self._lists = (model.free_RVs, model.observed_RVs, model.potentials, model.deterministics)
        self._lengths = list(map(len, self._lists))
        self._changed = extension.changed or any(self.target.allocation.classes)
        self._key = remember(model, self._changed)
        self.stats_dtypes = [{name: dtype for name, (dtype, _) in self.stats_dtypes_shapes.items()}]
        self.setup_chain(np.random.default_rng(rng), tune=0, draws=0)

    def setup_chain(self, rng: np.random.Generator, tune: int, draws: int) -> None:
        """Forget the previous chain: one instance may serve several in turn."""
        lengths = list(map(len, self._lists))
        if lengths[:3] != self._lengths[:3]:
            raise InputError("Terms were added to the model after its steps were made. Make the steps last.")
        self.rng, self.tune, self._starting = rng, tune > 0, tune > 0 or self.init is not None
        self.chain = Chain(rng, self.target.fresh())
        self._model_key = self._key if self._changed or lengths != self._lengths else 0

    def step(self, point: Point) -> Result:
        """Return the next point and its statistics."""
        if self._starting and (self.init is not None or "z" not in point or self._unstarted(point["z"])):
            point = self._started(point)
        self._starting = False
        return self.advance(point)

    @abstractmethod
    def advance(self, point: Point) -> Result:
        """Make this step's draws."""

    def _unstarted(self, labels: np.ndarray) -> bool:
        """Say whether these are PyMC's own initial labels: all alike, but for any that are known."""
        known = self.target.allocation.study.known
        return len(np.unique(labels[known.codes < 0] if known else labels)) <= 1

    def _started(self, point: Point) -> Point:
        if "z" not in point:
            return self.declared.write(point, self.start.at(self.rng, self.layout.completed(point)["z"]))
        return self._moved_to(point, self.start(self.rng))

    def _moved_to(self, point: Point, state: State) -> Point:
        """Write a start, numbering its clusters to suit whatever in the model tells them apart."""
        if self._changed and not isinstance(self.init, np.ndarray):
            offsets = collapsed.offsets(self.target, self._read(point))
            if self.added:
                offsets += self.added.preferences(self.rng, point, state.labels)
            order = self.target.allocation.likeliest_order(np.eye(self.target.k)[state.labels], offsets)
            state = self.declared.joint.reordered(state, order)
        return self.declared.write(point, state)

    def _read(self, point: Point) -> State:
        state = self.layout.read(self.layout.completed(point))
        if "z" not in point:
            state.prevalence["offsets"] = np.where(np.eye(self.target.k)[state.labels], 0.0, -np.inf)
        elif self.added and self.added.separable:
            state.prevalence["offsets"] = self.added.offsets(point)
        return state

    def reassessed(self, point: Point) -> gibbs.Assignment:
        """Evaluate a point that other steps have moved. The total, which ranks modes, has the added terms too."""
        state, joint = self._read(point), self.layout.joint
        plain = {name: state.prevalence[name] for name in joint.allocation.unknowns}
        weights = joint.marginal_log_likelihood(state.profiles, state.labels)
        total = gibbs.assign(joint, plain, weights.copy()).data_logp
        total += self.added.entries(point, state.labels).sum() if self.added else 0
        return gibbs.assign(joint, state.prevalence, weights)._replace(data_logp=total)

    def _with_added(self, point: Point, before: State, after: State) -> State:
        """Keep labels that were drawn with the added terms as offsets if that was exact, or else draw them in turn."""
        if not self.added:
            return after
        point = self.layout.write(point, after)
        if self.added.separable:
            # Agreement at the old and the new labels makes the Metropolis-Hastings ratio one.
            if self.added.agrees(point, after.prevalence["offsets"], before.labels, after.labels):
                return after
            if self.chain.move:
                raise FitError("An added term turns out to tie labels together. Use method='gibbs'.")
            self.added.separable = False
        prevalence = {name: value for name, value in after.prevalence.items() if name != "offsets"}
        log_likelihood, shared = self.chain.joint.integrate(after.profiles)
        self.target.allocation.add_offsets(prevalence, log_likelihood)
        labels = self.added.draw_in_turn(
            self.rng, point, before.labels, prevalence["log_pi"] + log_likelihood
        )
        profiles = self.chain.joint.settled(self.rng, labels, after.profiles, shared)
        return after._replace(labels=labels, prevalence=prevalence, profiles=profiles)

    def _statistics(self, assignment: gibbs.Assignment, labels: np.ndarray) -> Statistics:
        if self.added and not self.added.separable:  # No label then has a conditional of its own.
            assignment = assignment._replace(probabilities=np.eye(self.target.k)[labels])
        statistics = Statistics({"data_logp": assignment.data_logp, STATISTIC: self._model_key})
        statistics.assignment = assignment
        return statistics


class GibbsStep(MixtureStep):
    """Make the draws of `PrevalenceStep`, `ProfileStep` and `LabelStep` in one call, as `gibbs_steps` would.

    Parameters
    ----------
    model
        A model from `Mixture.to_pymc`. By default, the one in context.
    thin
        Sweeps for each draw.
    init
        As for `Mixture.fit`. By default, a chain with a warm-up searches unless `initvals` gives it labels.
    rng
        A seed or generator, for use outside `pm.sample`.
    """

    name = "gibbs"
    stats_dtypes_shapes = STATISTICS
    #: If set, it is given each chain's first point, and returns the one to use. PyMC has by then reset every step.
    on_start: Callable[[Point], Point] | None = None

    def __init__(self, *, model: Any = None, thin: int = 1, init: Any = None, rng: Any = None) -> None:
        extension, self.thin = extension_of(model), whole_number(thin, "`thin`", 1)
        conjugate = [group for group, obstacle in enumerate(extension.obstacles) if not obstacle]
        super().__init__(extension, conjugate, True, rng, init)
        self._others = [value.name for value in extension.model.value_vars if value not in self.vars]
        if self.chain.move and self.added and not self.added.separable:
            raise InputError(
                f"The {self.name} sampler cannot run on this model: an added term ties several labels together, "
                f"among {[term.name for term in extension.label_terms]}. Use method='gibbs', or `om.GibbsStep`."
            )

    @override
    def step(self, point: Point) -> Result:
        return super().step(self.on_start(point) if self.on_start and self.chain.state is None else point)

    def memory(self) -> tuple:
        """Return all that the next draws depend on, besides the point. It shares its arrays with the chain."""
        return self.chain.memory(), self._written, self.added and self.added.separable

    def restore(self, memory: tuple) -> None:
        """Go on from the `memory` of a step on the same model."""
        chain, self._written, separable = memory
        self.chain.restore(*chain)
        self.rng, self._starting = self.chain.rng, False
        if self.added:
            self.added.separable = separable

    @override
    def advance(self, point: Point) -> Result:
        chain = self.chain
        if chain.state is None or not all(map(_same, point.values(), self._written.values())):
            # With several cores the point is a buffer that PyMC overwrites, and replicas outlive a step.
            point = {name: np.array(value) for name, value in point.items()}
            chain.state = self._read(point)._replace(rest={name: point[name] for name in self._others})
        for _ in range(self.thin):
            state, assignment = gibbs.sweep(chain.rng, chain.joint, chain.state, chain.move)
            chain.state = self._with_added(point, chain.state, state) if self.added else state
        if not self.tune:
            assignment = gibbs.with_censoring_integrated(chain.joint, state, assignment)
        self._written = self.layout.write(point, chain.state)
        return self._written.copy(), [self._statistics(assignment, chain.state.labels)]


def _same(first: np.ndarray, second: np.ndarray) -> bool:
    return first is second or np.array_equal(first, second)


class CollapsedStep(GibbsStep):
    """Redraw the labels with the profiles integrated out, try a split-merge move, then sweep.

    It refuses an added term that ties several labels together. The parameters are those of `GibbsStep`.
    """

    name = "collapsed"

    @override
    def setup_chain(self, rng: np.random.Generator, tune: int, draws: int) -> None:
        super().setup_chain(rng, tune, draws)
        self.chain.move = collapsed.sweep


class TemperedStep(GibbsStep):
    """Run `CollapsedStep`'s moves on a ladder of temperatures, which is tuned during warm-up.

    Its statistics ``swap_rate`` and ``round_trips`` show whether the ladder connects the posterior
    with the prior. Round trips are counted from the end of warm-up.

    Halfway through warm-up, a chain from random labels is offered the result of a search, and takes it if that
    has more evidence than its own partition.

    Parameters
    ----------
    rungs
        The number of temperatures.
    **options
        As for `GibbsStep`.
    """

    name = "tempered"
    stats_dtypes_shapes = STATISTICS | {"swap_rate": (np.float64, []), "round_trips": (np.int64, [])}

    def __init__(self, *, rungs: int = tempering.RUNGS, **options: Any) -> None:
        self.rungs = whole_number(rungs, "`rungs`", 2)
        super().__init__(**options)

    @override
    def setup_chain(self, rng: np.random.Generator, tune: int, draws: int) -> None:
        super().setup_chain(rng, tune, draws)
        self.chain.move = tempering.Ladder(self.rungs, tune * self.thin)

    @override
    def advance(self, point: Point) -> Result:
        # The factors settle on the labels that they first meet, and no rung of the ladder frees them again.
        settling = 0 <= self.ladder.sweeps - self.ladder.warm_up // 2 < self.thin
        if self.tune and settling and isinstance(self.init, str) and self.init == "random" and "z" in point:
            point = (
                self._moved_to(point, state) if (state := self.start.rival(self.rng, point["z"])) else point
            )
        return super().advance(point)

    @property
    def ladder(self) -> Any:
        """The chain's `Ladder`."""
        return self.chain.move

    @override
    def _statistics(self, assignment: gibbs.Assignment, labels: np.ndarray) -> Statistics:
        statistics = super()._statistics(assignment, labels)
        statistics.update(swap_rate=self.ladder.swap_rate, round_trips=self.ladder.round_trips)
        return statistics


#: The step for each of `Mixture.fit`'s samplers.
STEPS = {step.name: step for step in (GibbsStep, CollapsedStep, TemperedStep)}
