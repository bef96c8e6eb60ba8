"""Feature selection, for any conjugate family."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, override

import numpy as np

from omixture.families.base import Family, Values
from omixture.profiles import inclusion
from omixture.profiles.base import Statistics
from omixture.profiles.independent import (
    Approximation,
    Independent,
    conjugate_update,
    log_bayes_factors,
    with_pooled,
)
from omixture.profiles.scope import Scope


@dataclass(eq=False)
class Selected(Independent):
    """A relevant feature has a profile for each cluster. Any other has one that they all share.

    ::

        profile_cj = own_cj if relevant_j else shared_j

    Both have the family's prior. The indicator is drawn with both integrated out, and whichever is
    not in use is then drawn from the prior.
    """

    def _feature_evidence(self, totals: np.ndarray, values: Values, family: Family) -> np.ndarray:
        log_marginals = family.log_marginal(with_pooled(totals))
        return log_marginals[-1] + inclusion.summed_out(log_bayes_factors(log_marginals), values)

    def _draw_conjugate(
        self, rng: np.random.Generator, family: Family, totals: np.ndarray, values: Values
    ) -> Any:
        totals = with_pooled(totals)
        indicators = inclusion.draw(rng, log_bayes_factors(family.log_marginal(totals)), values)
        return self._draw_given(rng, family, totals, indicators)

    def _draw_given(
        self, rng: np.random.Generator, family: Family, totals: np.ndarray, indicators: Values
    ) -> Values:
        in_use = totals * indicators["relevant"]
        in_use[-1] = totals[-1] - in_use[-1]
        values = dict(indicators)
        for name, drawn in zip(family.parameters, family.draw(rng, in_use), strict=True):
            values[f"{name}_own"], values[f"{name}_shared"] = drawn[:-1], drawn[-1]
        return values

    @staticmethod
    def _stacked(values: Values, name: str) -> np.ndarray:
        return np.concatenate([values[f"{name}_own"], values[f"{name}_shared"][..., None, :]], axis=-2)

    def _natural(self, family: Family, values: Values) -> np.ndarray:
        natural = family.natural(*(self._stacked(values, name) for name in family.parameters))
        return np.where(values["relevant"], natural[:-1], natural[-1])

    def _active(self, values: Values) -> np.ndarray:
        return np.flatnonzero(values["relevant"])

    @override
    def log_evidence(self, labels: np.ndarray, augmented: Values, powers: np.ndarray) -> np.ndarray:
        return inclusion.summed_out(
            powers[:, None] * self.log_bayes_factors(labels, augmented), augmented
        ).sum(axis=1)

    @override
    def reheat(self, rng: np.random.Generator, labels: np.ndarray, augmented: Values, power: float) -> Values:
        return augmented | inclusion.draw(rng, power * self.log_bayes_factors(labels, augmented), augmented)

    def update(self, statistics: Statistics, previous: Any = None) -> Approximation:
        """Update q(relevant, profiles) jointly, so that an indicator's odds are an exact Bayes factor."""
        totals = with_pooled(statistics[0])
        natural, log_marginals, kl = conjugate_update(self.family, totals)
        included, kl_included = inclusion.update(
            log_bayes_factors(log_marginals), previous and previous.inclusion
        )
        return Approximation(
            totals,
            included * natural[:-1] + (1 - included) * natural[-1],
            kl_included + included @ kl[:-1].sum(axis=0) + (1 - included) @ kl[-1],
            included,
        )

    @override
    def sample(self, rng: np.random.Generator, q: Any) -> Values:
        indicators = inclusion.sample(rng, q.inclusion)
        return self._draw_given(rng, self.family, q.totals, indicators) | self.family.nonconjugate_start()

    @property
    @override
    def per_cluster(self) -> tuple[str, ...]:
        return tuple(f"{name}_own" for name in self.family.parameters)

    @property
    @override
    def reported(self) -> dict[str, tuple[str, ...]]:
        return super().reported | {"relevant": ("feature",)}

    @override
    def variables(self, values: Values) -> Values:
        relevant = values["relevant"].astype(np.int8)
        variables = self.family.variables(
            values | {name: self._stacked(values, name) for name in self.family.parameters}
        )
        for name in self.family.parameters:
            own, shared = np.split(variables[name], [-1], axis=relevant.ndim - 1)
            variables[name] = np.where(self._spread(relevant[..., None, :]), own, shared)
        return variables | {"relevant": relevant}

    def _spread(self, relevant: Any) -> Any:
        return relevant[..., None] if self.family.level_names() else relevant

    @override
    def declare(self, scope: Scope) -> None:
        import pymc as pm

        dims = self.reported[self.family.parameters[0]]
        relevant = self._spread(inclusion.declare(scope))
        self.family.declare_nonconjugate(scope.over("feature"))
        self.family.declare(scope.over(*dims, suffix="_own"))
        self.family.declare(scope.over(*dims[1:], suffix="_shared"))
        for name in self.family.parameters:
            own, shared = scope.variables[f"{name}_own"], scope.variables[f"{name}_shared"]
            scope.over(*dims)(name, pm.Deterministic, pm.math.switch(relevant, own, shared))
