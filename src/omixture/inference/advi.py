"""PyMC's ADVI on the model with the labels summed out."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pymc as pm
import pytensor
from pytensor.compile import get_default_mode

from omixture.errors import FitError
from omixture.model.declaration import Declaration, layout_of
from omixture.model.joint import State
from omixture.model.precision import in_double_precision

#: Above this many samples, each step sees a random batch of this size.
BATCH = 2048
WINDOW = 50
MAX_ITERATIONS = 5000
#: The step size is divided by three whenever the ELBO levels off, and the run stops at this plateau.
PLATEAUS = 3


class Optimum(NamedTuple):
    """A finished run. `elbo` holds one noisy estimate for each step."""

    draw: Callable[[np.random.Generator], State]
    elbo: np.ndarray
    converged: bool


class Advi:
    """Mean-field ADVI, compiled once and then run from any start.

    From PyMC's default start a mixture collapses into one cluster, so each run begins at the mean
    and spread of draws from another approximation. Feature indicators stay as they are in it.
    """

    @in_double_precision
    def __init__(self, declaration: Declaration, example: State) -> None:
        self.joint, self.batched = declaration.joint, declaration.joint.n > BATCH
        batch = self.joint.take(np.arange(BATCH)) if self.batched else None
        self.model, self.samples, self.data = declaration.marginal(example, batch)
        self.layout, self.rate = layout_of(self.model, self.joint), pytensor.shared(0.0)
        with pytensor.config.change_flags(linker="py"):  # The initial point is not worth compiling.
            self.inference = pm.ADVI(model=self.model, random_seed=0)
        adam = pm.adam(learning_rate=self.rate)
        # That rewrite fails on a graph with arrays of one element, as with one cluster and one factor.
        options = {"mode": get_default_mode().excluding("scalarize")}
        self.step = self.inference.objective.step_function(
            obj_optimizer=adam, score=True, compile_kwargs=options
        )
        # Adam's running moments and the generators, as they must be at the start of every run.
        updated = [variable.variable for variable in self.step.maker.inputs if variable.update is not None]
        self.initial = [(variable, variable.get_value()) for variable in updated]
        self.group = self.inference.approx.groups[0]

    def run(self, rng: np.random.Generator, start: list[State]) -> Optimum:
        """Optimise from the moments of these draws, which must agree on the feature indicators."""
        indicators = start[0]
        for variable, value in self.initial:
            variable.set_value(rng.spawn(1)[0] if isinstance(value, np.random.Generator) else value)
        for model, values in self.joint.paired(indicators.profiles):
            if "relevant" in values:
                self.model.set_data(f"{model.name}_relevant", values["relevant"])
        flat = np.array([self._flatten(state) for state in start])
        # Quartiles, because a vague prior can give draws with no variance.
        low, centre, high = np.quantile(flat, [0.25, 0.5, 0.75], axis=0)
        mean, rho = self.group.params_dict["mu"], self.group.params_dict["rho"]
        mean.set_value(centre)
        rho.set_value(np.log(np.expm1(np.clip((high - low) / 1.35, 1e-4, 1.0))))
        # Values are standardised, so a posterior standard deviation is about 1 / sqrt(n).
        self.rate.set_value(0.3 / np.sqrt(self.joint.n))

        elbo, plateaus = np.empty((0, WINDOW)), 0
        while plateaus < PLATEAUS and elbo.size < MAX_ITERATIONS:
            window, average = np.empty(WINDOW), np.zeros_like(centre)
            for i in range(WINDOW):
                if self.batched:
                    self._load(np.sort(rng.choice(self.joint.n, BATCH, replace=False)))
                window[i] = -self.step()
                average += mean.get_value(borrow=True) / WINDOW
            if not np.isfinite(window).all():
                raise FitError("ADVI's ELBO stopped being finite. Check for extreme priors, or use 'cavi'.")
            elbo = np.vstack([elbo, window])
            if len(elbo) > 1 and window.mean() - elbo[-2].mean() < np.sqrt(
                elbo[-2:].var(axis=1).sum() / WINDOW
            ):
                plateaus += 1
                self.rate.set_value(self.rate.get_value() / 3)
        spread = np.logaddexp(0, rho.get_value())

        def draw(rng: np.random.Generator) -> State:
            return self._unflatten(average + spread * rng.standard_normal(len(average)), indicators)

        return Optimum(draw, elbo.ravel(), plateaus == PLATEAUS)

    def _load(self, samples: np.ndarray) -> None:
        self.samples.set_value(samples)
        for observed, variables in zip(self.joint.take(samples).observations, self.data, strict=True):
            for variable, array in zip(variables, observed.filled(), strict=True):
                variable.set_value(array, borrow=True)

    def _flatten(self, state: State) -> np.ndarray:
        point = self.layout.write({}, state)
        return np.concatenate([point[name].ravel() for name in self.group.ordering])

    def _unflatten(self, flat: np.ndarray, rest: State) -> State:
        point = {name: flat[part].reshape(shape) for name, part, shape, _ in self.group.ordering.values()}
        profiles = [self.layout.values(b + 1, point, given) for b, given in enumerate(rest.profiles)]
        return State(rest.labels, self.layout.values(0, point), profiles)
