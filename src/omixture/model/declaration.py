"""Declares the joint distribution as a PyMC model."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.shape_utils import change_dist_size

from omixture.errors import InputError
from omixture.families.links import Log
from omixture.families.symbolic import finite_log
from omixture.model.joint import Joint, State
from omixture.model.likelihood import declare_block, held, log_likelihood
from omixture.model.names import STUDY_TERMS, coordinates, full_dims, hyperprior_name
from omixture.model.points import Layout, free_variables
from omixture.model.precision import in_double_precision
from omixture.model.scope import Scope, mark, marked
from omixture.model.transforms import constant, transform_for


@dataclass(frozen=True, eq=False, repr=False)
class Declaration:
    """What a PyMC model is declared from."""

    #: The model, with each prior that has a hyperprior at that one's median.
    joint: Joint
    #: The same on the samples among which starts are sought, and their positions.
    pilot: Joint
    rows: np.ndarray
    #: PyMC distributions, by the names that their variables are to have.
    hyperpriors: dict[str, Any]

    @in_double_precision
    def explicit(self) -> pm.Model:
        """Declare the model with its labels."""
        # Without `model=None`, a model made inside another's `with` block would be nested in it.
        with pm.Model(coords=coordinates(self.joint), model=None) as model:
            z = self._labels()
            for index, component in enumerate(self.joint.components):
                declare_block(self, index, z, self._priors(component, labels=z))
        return model

    @in_double_precision
    def marginal(self, start: State, batch: Joint | None = None) -> tuple[pm.Model, Any, list[list[Any]]]:
        """Declare the model with the labels summed out, so that every free variable is continuous.

        Feature indicators cannot be summed out as well, so they are held as in `start`. With a `batch`,
        the likelihood is that of its samples, scaled up. Also return the shared variables that hold their
        positions and their data.
        """
        used = batch or self.joint
        data = [list(map(held, observed.filled())) for observed in used.observations]
        samples = held(np.arange(used.n)) if batch else slice(None)
        with pm.Model(coords=coordinates(self.joint), model=None) as model:
            log_weights = self._log_weights(samples)
            for component, fixed, filled in zip(self.joint.components, start.profiles, data, strict=True):
                variables = self._priors(component, fixed)
                log_weights += log_likelihood(component, variables, filled, samples)
                log_weights += component.symbolic_log_prior(variables, samples)
            pm.Potential("data_logp", pt.logsumexp(log_weights, axis=1).sum() * (self.joint.n / used.n))
            if batch is None:
                probabilities = pt.special.softmax(log_weights, axis=1)
                pm.Deterministic("probabilities", probabilities, dims=("obs", "cluster"))
        return model, samples, data

    def _allocation(self) -> dict[str, Any]:
        """Declare the allocation's variables, and return its values."""
        allocation = self.joint.allocation
        pi = mark(pm.Dirichlet("pi", self._prior("alpha", allocation.alpha, ("cluster",)), dims="cluster"))
        values = {"log_pi": finite_log(pi)}

        def declare(name: str, law: Any, *arguments: Any) -> None:
            dims, link = allocation.unknowns[name]
            variable = mark(law(name, *arguments, dims=dims, default_transform=transform_for(link)))
            values[name] = pt.log(variable) if isinstance(link, Log) else variable

        for part in allocation.parts:
            part.declare(declare)
            for name, expression in part.variables(values, pt).items():
                mark(pm.Deterministic(name, mark(expression), dims=part.reported[name]))
        return values

    def _labels(self) -> Any:
        """Declare z. Where it is known it is held at its class, and that class is an observation."""
        allocation, values, p = self.joint.allocation, self._allocation(), pm.modelcontext(None)["pi"]
        prevalences, *outcome = (part.offsets(values, pt) for part in allocation.parts)
        p = p if prevalences is None else pt.special.softmax(values["log_pi"] + prevalences, axis=1)
        if known := allocation.study.known:
            rows, p = np.flatnonzero(known.codes >= 0), pt.broadcast_to(p, (self.joint.n, self.joint.k))
            mark(pm.Potential(STUDY_TERMS[0], finite_log(p[rows, known.codes[rows]])))
            p = p[rows].set(np.eye(self.joint.k)[known.codes[rows]])
        z = mark(pm.Categorical("z", p, dims="obs"))
        for log_likelihood_by_cluster in outcome:
            mark(
                pm.Potential(
                    STUDY_TERMS[1], log_likelihood_by_cluster[np.arange(self.joint.n), z], dims="obs"
                )
            )
        return z

    def _log_weights(self, samples: Any) -> Any:
        """Declare the allocation, and return these samples' log weights."""
        allocation, values = self.joint.allocation, self._allocation()
        offsets = [part.offsets(values, pt) for part in allocation.parts]
        if allocation.ruled_out is not None:  # A gradient needs it finite.
            offsets.append(constant(allocation.ruled_out.clip(-1e30)))
        return values["log_pi"] + sum(own[samples] for own in offsets if own is not None)

    def _priors(self, component: Any, fixed: Any = None, labels: Any = None) -> dict[str, Any]:
        block, family, dims = component.name, component.family, full_dims(component.name, ("feature",))
        priors = {n: self._prior(hyperprior_name(block, n), getattr(family, n), dims) for n in family.priors}
        component.declare(scope := Scope(component, priors, fixed, labels))
        return scope.variables

    def _prior(self, name: str, value: np.ndarray, dims: tuple[str, ...]) -> Any:
        if (distribution := self.hyperpriors.get(name)) is None:
            return constant(value)
        if distribution.ndim and distribution.type.shape != value.shape:
            raise InputError(f"`{name}` has entries for constant features. Remove those from the data.")
        # Resizing makes a copy, so that the user's distribution can serve several variables and models.
        variable = change_dist_size(distribution, (), expand=True)
        pm.modelcontext(None).register_rv(variable, name, dims=dims if variable.ndim else None)
        return variable * np.ones(len(value))


def layout_of(model: pm.Model, joint: Joint) -> Layout:
    """Find those of a joint's variables that are still free in a model, and as they were declared."""
    free, groups = {variable.name: variable for variable in model.free_RVs if marked(variable)}, list[dict]()
    for slots in free_variables(joint):
        groups.append({})
        for key, slot in slots.items():
            if (variable := free.get(slot.name)) is not None and _usual(
                model.rvs_to_transforms[variable], slot.link
            ):
                groups[-1][key] = slot._replace(name=model.rvs_to_values[variable].name)
    return Layout(joint, groups)


def _usual(transform: Any, link: Any) -> bool:
    usual = transform_for(link)
    return transform is not None if usual is pm.util.UNSET else type(transform) is type(usual)


def start_at(model: pm.Model, joint: Joint, state: State) -> None:
    """Make a state the initial point of a marginal model."""
    point = layout_of(model, joint).write(model.initial_point(), state)
    variables = model.replace_rvs_by_values(model.free_RVs)
    evaluate = model.compile_fn(variables, inputs=model.value_vars, mode="FAST_COMPILE")
    for variable, value in zip(model.free_RVs, evaluate(point), strict=True):
        model.set_initval(variable, value)
