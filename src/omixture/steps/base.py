"""What the step methods share: finding their variables, and checking that they may draw them."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterable
from typing import Any, Self

import numpy as np
import pymc as pm
from pymc.logprob.transforms import IntervalTransform
from pymc.step_methods.compound import BlockedStep, StepMethodState
from pytensor.graph.traversal import ancestors

from omixture.errors import InputError
from omixture.model import Layout, Point

type Result = tuple[Point, list[dict[str, Any]]]


def layout_of(model: pm.Model) -> Layout:
    """Return the layout of a model that `Mixture.to_pymc` made."""
    if not isinstance(layout := getattr(model, "layout", None), Layout):
        raise InputError(
            "These steps need the model that `Mixture.to_pymc()` returns, with explicit labels. They cannot "
            "sample a marginal model, or a copy made by `pm.do` or `pm.observe`."
        )
    return layout


def added_terms(model: pm.Model, value_names: Iterable[str]) -> list[Any]:
    """Return the random variables and potentials that a user added and that depend on these variables."""
    names = set(value_names)
    targets = {variable for variable in model.free_RVs if model.rvs_to_values[variable].name in names}
    terms = model.basic_RVs
    # A variable with bounds is stored relative to them, so whatever moves its bounds moves it too.
    stops = [term for term in terms if not isinstance(model.rvs_to_transforms.get(term), IntervalTransform)]

    def depends(term: Any) -> bool:
        inputs = term.owner.inputs if term in terms else [term]
        return not targets.isdisjoint(ancestors(inputs, blockers=stops))

    return [term for term in terms + model.potentials if term not in model.own_terms and depends(term)]


class MixtureStep(BlockedStep):
    """A step that draws some of a mixture's variables.

    PyMC starts every label at zero, from which a mixture rarely recovers. A chain that has a
    warm-up, and was given no labels of its own, therefore first searches for a start.
    """

    _state_class = StepMethodState
    stats_dtypes_shapes: dict[str, tuple[type, list[int]]] = {}  # noqa: RUF012

    def __new__(cls, *arguments: Any, **keywords: Any) -> Self:
        """Make a bare instance."""
        # BlockedStep's own would keep the whole model, to be pickled for every worker.
        return object.__new__(cls)

    def __getnewargs_ex__(self) -> tuple[tuple, dict]:
        return (), {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_terms": [[None] * len(terms) for terms in self._terms]}

    def __init__(self, model: pm.Model, value_names: Iterable[str], rng: Any = None) -> None:
        self.layout, names = layout_of(model), set(value_names)
        # The model's own live lists, so that terms added after this step was made can be noticed.
        self._terms = (model.free_RVs, model.observed_RVs, model.potentials)
        self._n_terms = sum(map(len, self._terms))
        self.vars = [value for value in model.value_vars if value.name in names]
        self.stats_dtypes = [{name: dtype for name, (dtype, _) in self.stats_dtypes_shapes.items()}]
        self.setup_chain(np.random.default_rng(rng), tune=0, draws=0)

    def require_conjugate(self, model: pm.Model, value_names: Iterable[str], what: str) -> None:
        """Refuse if an added term depends on variables whose conditional this step takes as known."""
        if terms := added_terms(model, value_names):
            raise InputError(
                f"{type(self).__name__} cannot sample this model: the added term {terms[0].name!r} depends on "
                f"{what}, so the conjugate conditional is no longer right. Use `om.gibbs_steps()`, which leaves "
                "such variables to PyMC's own samplers."
            )

    def setup_chain(self, rng: np.random.Generator, tune: int, draws: int) -> None:
        """Forget the previous chain: one instance may serve several in turn."""
        if sum(map(len, self._terms)) != self._n_terms:
            raise InputError(
                f"Terms were added to the model after {type(self).__name__} was made. Make the steps last."
            )
        self.rng, self.tune, self._may_restart = rng, tune > 0, tune > 0
        self._joint = None

    @property
    def joint(self) -> Any:
        """The current chain's copy of the joint."""
        if self._joint is None:
            self._joint = self.layout.joint.fresh()  # type: ignore[assignment]
        return self._joint

    def step(self, point: Point) -> Result:
        """Return the next point and its statistics."""
        if self._may_restart:
            self._may_restart = False
            if np.ptp(point["z"]) == 0:
                point = self.layout.write(point, self.layout.start(self.rng))
        return self.advance(point)

    @abstractmethod
    def advance(self, point: Point) -> Result:
        """Make this step's draws."""
