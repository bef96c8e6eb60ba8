"""Chooses the exact steps that a model still allows."""

import pymc as pm

from omixture.steps.base import MixtureStep, added_terms, layout_of
from omixture.steps.label import LabelStep
from omixture.steps.prevalence import PrevalenceStep
from omixture.steps.profile import ProfileStep


def gibbs_steps(model: pm.Model | None = None) -> list[MixtureStep]:
    """Return the steps of the uncollapsed sweep, for ``pm.sample(step=...)``.

    Call it after adding your own terms. If one of them depends on ``pi`` or on a block's profiles,
    those variables are no longer conjugate and get no step here, so PyMC assigns them its own.

    Parameters
    ----------
    model
        A model from `Mixture.to_pymc`. By default, the one in context.
    """
    model = pm.modelcontext(model)
    layout, steps = layout_of(model), list[MixtureStep]()
    if not added_terms(model, [layout.prevalence]):
        steps.append(PrevalenceStep(model=model))
    conjugate = {
        name for block in layout.profiles if not added_terms(model, block.values()) for name in block.values()
    }
    if conjugate:
        steps.append(
            ProfileStep([value for value in model.value_vars if value.name in conjugate], model=model)
        )
    return [*steps, LabelStep(model=model)]
