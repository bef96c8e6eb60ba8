"""The step for the prevalences."""

from typing import Any, override

import pymc as pm

from omixture.model import Point
from omixture.moves.gibbs import draw_prevalence
from omixture.steps.base import MixtureStep, Result, layout_of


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
        model = pm.modelcontext(model)
        names = [layout_of(model).prevalence]
        self.require_conjugate(model, names, "`pi`")
        super().__init__(model, names, rng)

    @override
    def advance(self, point: Point) -> Result:
        return point | {
            self.layout.prevalence: draw_prevalence(self.rng, self.layout.joint.alpha, point["z"])
        }, [{}]
