"""Steps that draw all of a mixture's variables at once. `Mixture.fit` runs these."""

from functools import cached_property
from typing import Any, override

import numpy as np
import pymc as pm

from omixture.errors import InputError
from omixture.joint import State
from omixture.model import Point
from omixture.moves import gibbs, tempering
from omixture.steps.base import MixtureStep, Result, layout_of


class GibbsStep(MixtureStep):
    """Make the draws of `PrevalenceStep`, `ProfileStep` and `LabelStep` in one call.

    It refuses a model with added terms that depend on the mixture's variables.

    Parameters
    ----------
    model
        A model from `Mixture.to_pymc`. By default, the one in context.
    thin
        Sweeps for each draw.
    rng
        A seed or generator, for use outside `pm.sample`.
    """

    name = "gibbs"
    stats_dtypes_shapes = {"data_logp": (np.float64, [])}  # noqa: RUF012

    def __init__(self, *, model: pm.Model | None = None, thin: int = 1, rng: Any = None) -> None:
        model = pm.modelcontext(model)
        layout, self.thin = layout_of(model), thin
        names = ["z", layout.prevalence, *(name for block in layout.profiles for name in block.values())]
        self.require_conjugate(model, names, "the mixture's variables")
        super().__init__(model, names, rng)

    def sweep(self, state: State) -> tuple[State, gibbs.Assignment]:
        """Draw every unknown once."""
        return gibbs.sweep(self.rng, self.joint, state)

    def statistics(self, assignment: gibbs.Assignment) -> dict[str, Any]:
        """Describe the latest draw."""
        return {"data_logp": assignment.data_logp}

    def draw(self, state: State) -> tuple[State, gibbs.Assignment, dict[str, Any]]:
        """Make the sweeps of one draw."""
        for _ in range(self.thin):
            state, assignment = self.sweep(state)
        return state, assignment, self.statistics(assignment)

    @override
    def advance(self, point: Point) -> Result:
        # With several cores the point is a buffer that PyMC overwrites, and replicas outlive a step.
        state, _, statistics = self.draw(
            self.layout.read({name: value.copy() for name, value in point.items()})
        )
        return self.layout.write(point, state), [statistics]


class CollapsedStep(GibbsStep):
    """Redraw the labels with the profiles integrated out, try a split-merge move, then sweep.

    The parameters are those of `GibbsStep`.
    """

    name = "collapsed"
    rungs = 1

    @override
    def sweep(self, state: State) -> tuple[State, gibbs.Assignment]:
        result = self._move(state)
        for _ in range(self._extra):
            result = super().sweep(result[0])
        return result

    def _move(self, state: State) -> tuple[State, gibbs.Assignment]:
        return tempering.collapsed_sweep(self.rng, self.joint, state)

    @cached_property
    def _extra(self) -> int:
        return tempering.extra_sweeps(self.layout.joint, self.rungs)


class TemperedStep(CollapsedStep):
    """Run `CollapsedStep`'s moves on a ladder of temperatures, which is tuned during warm-up.

    Its statistics ``swap_rate`` and ``round_trips`` show whether the ladder connects the posterior
    with the prior. Round trips are counted from the end of warm-up.

    Parameters
    ----------
    rungs
        The number of temperatures.
    **options
        As for `GibbsStep`.
    """

    name = "tempered"
    stats_dtypes_shapes = GibbsStep.stats_dtypes_shapes | {
        "swap_rate": (np.float64, []),
        "round_trips": (np.int64, []),
    }

    def __init__(self, *, rungs: int = tempering.RUNGS, **options: Any) -> None:
        if rungs < 2:
            raise InputError(f"`rungs` must be at least 2; got {rungs}.")
        self.rungs = rungs
        super().__init__(**options)

    @override
    def setup_chain(self, rng: np.random.Generator, tune: int, draws: int) -> None:
        super().setup_chain(rng, tune, draws)
        self.ladder = tempering.Ladder(self.rungs, tune * self.thin)

    @override
    def _move(self, state: State) -> tuple[State, gibbs.Assignment]:
        return self.ladder.sweep(self.rng, self.joint, state)

    @override
    def statistics(self, assignment: gibbs.Assignment) -> dict[str, Any]:
        ladder = {"swap_rate": self.ladder.swap_rate, "round_trips": self.ladder.round_trips}
        return super().statistics(assignment) | ladder
