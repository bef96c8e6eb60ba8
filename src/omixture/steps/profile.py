"""The step for the cluster profiles."""

from typing import Any, override

import pymc as pm
from pymc.util import get_value_vars_from_user_vars

from omixture.errors import InputError
from omixture.model import Point
from omixture.steps.base import MixtureStep, Result, layout_of


class ProfileStep(MixtureStep):
    """Draw each block's profiles from their prior times the likelihood of the observed cells.

    A cluster with no observed value for a feature draws that feature's profile from the prior.

    Parameters
    ----------
    vars
        Free variables of the blocks to draw; a block is always drawn whole. By default, every block.
    model
        A model from `Mixture.to_pymc`. By default, the one in context.
    rng
        A seed or generator, for use outside `pm.sample`.
    """

    name = "profile"

    def __init__(self, vars: Any = None, *, model: pm.Model | None = None, rng: Any = None) -> None:
        model = pm.modelcontext(model)
        layout = layout_of(model)
        wanted = {
            v.name for v in (model.value_vars if vars is None else get_value_vars_from_user_vars(vars, model))
        }
        self.blocks = [b for b, names in enumerate(layout.profiles) if wanted & set(names.values())]
        if not self.blocks:
            raise InputError("None of the variables given to ProfileStep is a block's profile.")
        for b in self.blocks:
            self.require_conjugate(
                model, layout.profiles[b].values(), f"block {layout.joint.blocks[b].name!r}"
            )
        super().__init__(model, [name for b in self.blocks for name in layout.profiles[b].values()], rng)

    @override
    def advance(self, point: Point) -> Result:
        state = self.layout.read(point)
        for b in self.blocks:
            block = self.joint.blocks[b]
            augmented = block.augment(self.rng, state.labels, state.profiles[b])
            state.profiles[b] = block.draw(self.rng, state.labels, augmented)
        return self.layout.write(point, state), [{}]
