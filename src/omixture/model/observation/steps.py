"""Unordered levels as a series of binary choices, which gives covariates a Normal scale to act on."""

from dataclasses import replace
from functools import cached_property
from typing import Any, override

import numpy as np

from omixture.families import Bernoulli, Normal
from omixture.families.base import Values
from omixture.model.observation.levels import SharedLevels, Thresholded
from omixture.model.observation.normal_scale import NormalScale


class Steps(NormalScale, SharedLevels):
    """A feature takes its commonest level, or goes on to the next, and so on. Each step is a probit of its own.

    A sample takes no part in the steps after the one at which it stops, so the model can give any probabilities.
    """

    normal_dim = "step"

    @cached_property
    def _order(self) -> np.ndarray:
        """Features x ranks: the levels, from the commonest."""
        return np.argsort(-self.family.pseudo_counts.T, axis=1, kind="stable")

    @cached_property
    def _taken(self) -> np.ndarray:
        """Features x ranks: whether there is a step. A feature's last level needs none."""
        return np.arange(1, self._order.shape[1] + 1) < self.family.allowed.sum(axis=1, keepdims=True)

    @property
    @override
    def owners(self) -> np.ndarray:
        return np.nonzero(self._taken)[0]

    @cached_property
    def _binary(self) -> Thresholded:
        (features, ranks), cells = np.nonzero(self._taken), self.working.values
        reached = self._order.argsort(axis=1)[np.arange(self.n_features), np.nan_to_num(cells).astype(int)]
        reached = np.where(np.isnan(cells), -1, reached)[:, features]
        names, levels = self.block.schema.features, self._order[self._taken]
        steps = tuple(f"{names[j]}={self.family.levels[c]}" for j, c in zip(features, levels, strict=True))
        schema = replace(self.block.schema, kind="bernoulli", features=steps, levels=())
        block = replace(self.block, schema=schema, values=np.where(reached < ranks, np.nan, reached == ranks))
        thresholds = np.repeat([[-np.inf], [0.0], [np.inf]], len(steps), axis=1)
        return Thresholded(Bernoulli(factors=0, thresholds=thresholds), block, self.samples)

    @property
    @override
    def normal_names(self) -> np.ndarray:
        return self._binary.normal_names

    @property
    @override
    def normal(self) -> Normal:
        return self._binary.normal

    @property
    @override
    def normal_design(self) -> Any:
        return self._binary.normal_design

    @property
    @override
    def intervals(self) -> Any:  # type: ignore[override]
        return self._binary.intervals

    @property
    @override
    def censors(self) -> bool:
        return True

    @override
    def filled(self) -> tuple[np.ndarray, ...]:
        cells, zeros = self._binary.cells(), np.zeros(len(self.samples))
        return np.nan_to_num(cells), 1.0 - np.isnan(cells), zeros + 1, zeros

    @override
    def bounds(self, cells: Any, xp: Any = np) -> tuple[Any, Any]:
        return self._binary.bounds(cells, xp)

    @override
    def variables(self, mean: Any, precision: Any) -> Values:
        return self.profile(mean, 1 / precision)

    @override
    def profile(self, mean: Any, variance: Any, xp: Any = np) -> Values:
        step_of = self._taken.cumsum().reshape(self._taken.shape).clip(1) - 1
        stops = xp.where(
            self._taken, self._binary.profile(mean, variance, xp)["probability"][..., step_of], 1.0
        )
        passed = xp.concatenate(
            [xp.ones_like(stops[..., :1]), xp.cumprod(1 - stops[..., :-1], axis=-1)], axis=-1
        )
        return {
            "probability": (passed * stops)[
                ..., np.arange(self.n_features)[:, None], self._order.argsort(axis=1)
            ]
        }

    @override
    def described(self) -> list[str]:
        return [*super().described(), "a latent Normal value behind each choice between levels"]
