"""Reads a declared model back, with whatever a user has added, fixed, observed or replaced."""

from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.logprob.transforms import IntervalTransform
from pymc.pytensorf import extract_obs_data
from pytensor.graph.traversal import ancestors

from omixture.errors import InputError
from omixture.families.links import Link
from omixture.model import symmetry
from omixture.model.added import LabelTerms
from omixture.model.allocation import HeldAllocation
from omixture.model.component import Held
from omixture.model.declaration import layout_of
from omixture.model.joint import Joint
from omixture.model.likelihood import BlockVariable
from omixture.model.names import STUDY_TERMS, hyperprior_name, stored_variables
from omixture.model.points import Layout, Slot, free_variables
from omixture.model.scope import marked


class Extension:
    """A model from `Mixture.to_pymc`, and which of its conditionals are still the known ones.

    Its variables fall into groups: number 0 is the prevalences, and each block follows. A group is
    *conjugate* if it is as declared and no other term depends on it. Any other is left to PyMC's own
    samplers, and omixture's steps hold it still; its entry in `obstacles` says why.
    """

    recomputed = symmetry.recomputed

    def __init__(self, model: pm.Model) -> None:
        blocks = [variable for variable in model.observed_RVs if isinstance(variable.owner.op, BlockVariable)]
        if not blocks:
            raise InputError("This needs a model from `Mixture.to_pymc()` with explicit labels and a block.")
        self.model, self.blocks = model, sorted(blocks, key=lambda variable: variable.owner.op.index)
        self.declaration, self.z = blocks[0].owner.op.declaration, model["z"]
        joint = self.declaration.joint
        components = [variable.owner.op.observing(model.rvs_to_values[variable]) for variable in self.blocks]
        joint = joint if components == joint.components else replace(joint, components=components)
        #: Where the point has the declared variables that are still free.
        self.declared = layout_of(model, joint)

        self.terms = model.basic_RVs + model.potentials
        self.labels_free = self.z in model.free_RVs
        self.label_terms = [
            t for t in self.dependents({self.z}) if not marked(t) and t not in blocks and self.labels_free
        ]
        parameters = [parameter for block in blocks for parameter in block.owner.inputs[3:]]
        scores = [model[c.variable_name("scores")] for c in joint.components if c.local]
        if replaced := [variable for variable in scores if not (marked(variable) and variable in self.terms)]:
            raise InputError(
                f"{replaced[0].name!r} ties a block to the labels, so it cannot be fixed or replaced."
            )
        if self.z in ancestors(parameters, scores):
            raise InputError("A block's profiles cannot depend on the labels. Add a term of your own.")
        self.obstacles = [self._obstacle(group) for group in range(len(blocks) + 1)]

    def dependents(self, variables: set[Any]) -> list[Any]:
        """Return the random variables and potentials whose densities read any of these variables."""
        return [term for term in self.terms if not variables.isdisjoint(self.parents[term])]

    @cached_property
    def parents(self) -> dict[Any, set[Any]]:
        """Everything that each term's density reads."""
        model = self.model
        # A variable with bounds is stored relative to them, so whatever moves its bounds moves it too.
        transforms = model.rvs_to_transforms
        stops = [v for v in model.basic_RVs if not isinstance(transforms.get(v), IntervalTransform)]
        return {t: set(ancestors(t.owner.inputs if t in model.basic_RVs else [t], stops)) for t in self.terms}

    def own_terms(self, group: int) -> set[Any]:
        """Return a group's priors that are in the model, and the term that they are for."""
        names = {slot.name for slot in free_variables(self.declared.joint)[group].values()}
        names |= (
            {self.declared.joint.components[group - 1].variable_name("weight")} if group else {*STUDY_TERMS}
        )
        return {term for term in self.terms if term.name in names or term is [self.z, *self.blocks][group]}

    def is_replaced(self, group: int) -> bool:
        """Say whether any of a group's variables was fixed, observed, replaced or transformed."""
        model, joint = self.model, self.declared.joint
        if len(self.declared.groups[group]) < len(free_variables(joint)[group]):
            return True
        if group == 0:
            return not (marked(self.z) and self.z in model.basic_RVs)
        component = joint.components[group - 1]
        variables = [model[component.variable_name(name)] for name in component.unknowns]
        return any(not marked(variable) or variable in model.observed_RVs for variable in variables)

    def _obstacle(self, group: int) -> str | None:
        what, own = f"block {self.blocks[group - 1].name!r}" if group else "`pi`", self.own_terms(group)
        if self.is_replaced(group):
            return f"part of the declaration of {what} was changed"
        others = [
            term
            for term in self.dependents(own - {self.z, *self.blocks})
            if not marked(term) and term not in own
        ]
        return f"the added term {others[0].name!r} depends on {what}" if others else None

    @property
    def added(self) -> list[Any]:
        """The random variables, potentials and deterministics that are not omixture's."""
        return [variable for variable in self.terms + self.model.deterministics if not marked(variable)]

    @property
    def changed(self) -> bool:
        """Whether the model differs at all from a mixture with fixed priors."""
        same_data = self.declared.joint is self.declaration.joint
        return bool(self.added) or any(self.obstacles) or not (self.labels_free and same_data)

    @cached_property
    def _symmetry(self) -> tuple[np.ndarray, set[str]]:
        """The classes, and the dimensions that move with the clusters: unnamed ones of length k too, if that helps."""
        k, free = self.declared.joint.k, [v for v in self.added if v in self.model.free_RVs]
        unnamed = {f"{v.name}_dim_{v.type.shape.index(k)}" for v in free if v.type.shape.count(k) == 1}
        found = symmetry.classes(self, along := {"cluster"})
        if (
            found.any()
            and unnamed
            and len(set(more := symmetry.classes(self, along | unnamed))) < len(set(found))
        ):
            return more, along | unnamed
        return found, along

    @property
    def classes(self) -> np.ndarray:
        """A number for each cluster. Clusters with the same number can change places."""
        return self._symmetry[0]

    def moving(self, dims: Any) -> tuple[str, ...]:
        """Call every dimension that moves with the clusters ``cluster``."""
        return tuple("cluster" if dim in self._symmetry[1] else dim for dim in dims)

    @cached_property
    def label_density(self) -> LabelTerms | None:
        """The compiled `label_terms`, if there are any."""
        return LabelTerms(self) if self.label_terms else None

    @cached_property
    def traced(self) -> dict[str, tuple[str, ...]]:
        """The dimensions of the added variables, and of any others that a fit lacks and they are computed from."""
        model, stored = self.model, stored_variables(self.layout.joint)
        added = [variable for variable in self.added if variable in model.unobserved_RVs]
        inputs = symmetry.inputs_of(model, added, stored)
        return {v.name: self.moving(self.dims(v)) for v in added + inputs if v.name not in stored}

    @property
    def added_data(self) -> dict[str, tuple]:
        """The dimensions and values of the added terms that are observed."""
        observed = [variable for variable in self.added if variable in self.model.observed_RVs]
        return {v.name: (self.dims(v), extract_obs_data(self.model.rvs_to_values[v])) for v in observed}

    def dims(self, variable: Any) -> tuple[str, ...]:
        """Return a variable's dimensions, naming as PyMC does any that have no name."""
        named = self.model.named_vars_to_dims.get(variable.name) or [None] * variable.ndim
        return tuple(dim or f"{variable.name}_dim_{axis}" for axis, dim in enumerate(named))

    @cached_property
    def layout(self) -> Layout:
        """Where a state is read from. A group that is held is read from the variables that its likelihood sees."""
        model, joint = self.model, self.declared.joint
        groups, components = [dict(slots) for slots in self.declared.groups], list(joint.components)
        derived = {} if self.labels_free else {"z": self.z}

        def derive(group: int, key: str, link: Any, variable: Any) -> None:
            groups[group][key] = Slot(f"{group} {key}", link, derived=True)
            derived[f"{group} {key}"] = variable

        if self.obstacles[0]:
            groups[0] = {}
            for key, slot in free_variables(joint)[0].items():
                derive(0, key, slot.link, model[slot.name])
        elif "alpha" in self.declaration.hyperpriors:
            derive(0, "alpha", Link(), model["alpha"] * np.ones(joint.k))
        for group, component in enumerate(joint.components, start=1):
            names = {prior: hyperprior_name(component.name, prior) for prior in component.family.priors}
            if self.obstacles[group]:
                groups[group], components[group - 1] = {}, replace(component, select=False)
                for key, (_, link) in component.unknowns.items():
                    derive(group, key, link, model[component.variable_name(key)])
            elif drawn := {
                prior: model[name] for prior, name in names.items() if name in self.declaration.hyperpriors
            }:
                priors = [drawn.get(prior, getattr(component.family, prior)) for prior in names]
                ones = np.ones(component.observed.n_features)
                derive(group, "priors", Link(), pt.stack([prior * ones for prior in priors]))
        if not derived:
            return self.declared
        function = self.compiled(model.replace_rvs_by_values(list(derived.values())), mode="FAST_COMPILE")
        joint = replace(joint, components=components)
        return Layout(joint, groups, partial(_by_name, list(derived), function))

    def view(self) -> pm.Model:
        """Return a model with the same variables, whose attributes can be changed."""
        view = object.__new__(type(self.model))
        vars(view).update(vars(self.model))
        return view

    def restricted_to(self, terms: list[Any]) -> pm.Model:
        """Return a view of the model whose `logp` is that of these terms alone.

        PyMC would build every block's graph, which is slow to compile and makes the data dense.
        """
        model, view = self.model, self.view()
        unused = set(self.blocks).difference(terms, *(self.parents[term] for term in terms))
        view.rvs_to_values = {v: value for v, value in model.rvs_to_values.items() if v not in unused}
        view.observed_RVs = [variable for variable in model.observed_RVs if variable not in unused]
        view.logp = lambda vars=None, **options: type(model).logp(view, vars or terms, **options)
        return view

    def compiled(self, outputs: Any, **options: Any) -> Any:
        """Compile graphs of the value variables as a function of a point."""
        options = {"inputs": self.model.value_vars, "on_unused_input": "ignore"} | options
        return self.model.compile_fn(outputs, **options)

    @property
    def target(self) -> Joint:
        """The joint that the sweep runs on."""
        joint = self.layout.joint
        components = [Held(c) if obstacle else c for c, obstacle in joint.paired(self.obstacles[1:])]
        allocation = joint.allocation
        if self.obstacles[0]:
            allocation = HeldAllocation(allocation.alpha, allocation.study)
        return replace(joint, components=components, allocation=allocation)


def extension_of(model: pm.Model | Extension | None) -> Extension:
    """Read a model, by default the one in context, unless that has been done."""
    return model if isinstance(model, Extension) else Extension(pm.modelcontext(model))


def _by_name(names: list[str], function: Any, point: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {name: np.array(array, order="C") for name, array in zip(names, function(point), strict=True)}
