"""A PyMC step method for each of the Gibbs sweep's three conditionals."""

from dataclasses import replace
from typing import Any, override

import pymc as pm
from pymc.util import get_value_vars_from_user_vars

from omixture.errors import InputError
from omixture.inference import gibbs
from omixture.inference.steps import STATISTICS, MixtureStep, Result
from omixture.model.extension import extension_of
from omixture.model.points import Point


class PrevalenceStep(MixtureStep):
    """Draw ``pi | z ~ Dirichlet(alpha + counts)``.

    Parameters
    ----------
    vars
        Accepted as for any PyMC step; this one always draws ``pi``.
    model
        A model from `Mixture.to_pymc`. By default, the one in context.
    rng
        A seed or generator, for use outside `pm.sample`.
    """

    name = "prevalence"

    def __init__(self, vars: Any = None, *, model: pm.Model | None = None, rng: Any = None) -> None:
        super().__init__(extension_of(model), [0], False, rng, None)

    @override
    def advance(self, point: Point) -> Result:
        known = self.layout.completed(point)
        prevalence = self.target.allocation.draw(self.rng, known["z"], self.layout.values(0, known))
        return point | self.layout.entries(0, prevalence), [{}]


class ProfileStep(MixtureStep):
    """Draw each block's profiles from their prior times the likelihood of the observed cells.

    A cluster with no observed value for a feature draws that feature's profile from the prior.

    Parameters
    ----------
    vars
        Free variables of the blocks to draw; a block is always drawn whole. By default, every block.
    model, rng
        As for `PrevalenceStep`.
    """

    name = "profile"

    def __init__(self, vars: Any = None, *, model: pm.Model | None = None, rng: Any = None) -> None:
        model = (extension := extension_of(model)).model
        given = model.value_vars if vars is None else get_value_vars_from_user_vars(vars, model)
        wanted = {value.name for value in given}
        slots = enumerate(extension.declared.groups)
        if not (
            groups := [
                g for g, own in slots if g and wanted & {slot.name for slot in own.values()} - {"shared"}
            ]
        ):
            raise InputError("None of the variables given to ProfileStep is a block's profile.")
        super().__init__(extension, groups, False, rng, None)

    @override
    def advance(self, point: Point) -> Result:
        known, joint = self.layout.completed(point), self.chain.joint
        joint, labels = (
            replace(joint, components=[joint.components[group - 1] for group in self.groups]),
            known["z"],
        )
        profiles = [self.layout.values(group, known) for group in self.groups]
        profiles = [
            c.draw(self.rng, labels, c.augment(self.rng, labels, v)) for c, v in joint.paired(profiles)
        ]
        if any(component.local for component in joint.components):  # Any shared factors may be held.
            profiles = joint.settled(self.rng, labels, profiles, joint.integrate(profiles)[1])
        for group, values in zip(self.groups, profiles, strict=True):
            point = point | self.layout.entries(group, values)
        return point, [{}]


class LabelStep(MixtureStep):
    """Draw each ``z_i`` with weights ``pi_c`` times the likelihood of the sample's observed cells.

    Added terms that depend on ``z`` multiply the weights. If each of their entries depends on one
    sample's label alone, k evaluations give all the weights. Otherwise the labels are drawn one at a
    time from the added terms' full log density, which is slower and as exact.

    Its statistic ``data_logp`` is log p(x | pi, profiles, added terms) for the blocks, with the labels summed out.
    The parameters are those of `PrevalenceStep`.
    """

    name = "label"
    stats_dtypes_shapes = STATISTICS

    def __init__(self, vars: Any = None, *, model: pm.Model | None = None, rng: Any = None) -> None:
        if not (extension := extension_of(model)).labels_free:
            raise InputError("LabelStep has nothing to draw: `z` is not a free variable of this model.")
        super().__init__(extension, [], True, rng, None)

    @override
    def advance(self, point: Point) -> Result:
        joint, before = self.chain.joint, self._read(point)
        assignment = gibbs.assign(joint, before.prevalence, joint.log_likelihood(before.profiles))
        after = before._replace(labels=gibbs.draw_labels(self.rng, assignment.probabilities))
        labels = self._with_added(point, before, after).labels
        return point | {"z": labels}, [self._statistics(assignment, labels)]


def gibbs_steps(model: pm.Model | None = None) -> list[MixtureStep]:
    """Return the three steps of the Gibbs sweep, for ``pm.sample(step=...)``.

    Call it after adding your own terms. If one of them depends on ``pi`` or on a block's profiles,
    those variables are no longer conjugate and get no step here, so PyMC assigns them its own.

    Parameters
    ----------
    model
        A model from `Mixture.to_pymc`. By default, the one in context.
    """
    extension, steps = extension_of(model), list[MixtureStep]()
    if not extension.obstacles[0]:
        steps.append(PrevalenceStep(model=extension))
    groups = zip(extension.declared.groups[1:], extension.obstacles[1:], strict=True)
    if names := {slot.name for slots, obstacle in groups if not obstacle for slot in slots.values()}:
        steps.append(ProfileStep([v for v in extension.model.value_vars if v.name in names], model=extension))
    return [*steps, LabelStep(model=extension)] if extension.labels_free else steps
