"""What every observation does."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from omixture.data.blocks import Block
from omixture.data.covariates import Covariates
from omixture.data.designs import Design, as_dense
from omixture.families import Family
from omixture.families.base import Values, column_moments
from omixture.numerics.adjusting import effects
from omixture.numerics.components import standardised


@dataclass(frozen=True, eq=False)
class Observation:
    """A block as its family sees it. In this class the working values are the data themselves.

    A cell has weight one if it is observed, and zero if not. Methods that take cells take a row for
    each of `samples`, which includes those that lack the block.
    """

    family: Family
    block: Block
    samples: pd.Index
    #: Any covariates of the `samples`, and the prior size of each column's effect, in standard deviations.
    covariates: Covariates | None = None
    effect_scale: Any = 1.0

    @property
    def name(self) -> str:
        """The block's name."""
        return self.block.name

    @property
    def n_features(self) -> int:
        """The number of features."""
        return len(self.block.schema.features)

    @property
    def ids(self) -> pd.Index:
        """The samples that have the block."""
        return self.samples[self.block.rows]

    @property
    def working(self) -> Block:
        """The block with its working values."""
        return self.block

    def to_data(self, cells: np.ndarray) -> np.ndarray:
        """Convert working values to data."""
        return cells

    def in_units(self, cells: Any) -> Any:
        """Convert working values to the units in which results are given."""
        return cells

    def to_working(self, values: np.ndarray) -> np.ndarray:
        """Undo `in_units`."""
        return values

    def shown(self) -> np.ndarray:
        """Return `cells` in the units in which results are given."""
        return self.cells()

    def as_recorded(self, cells: np.ndarray) -> np.ndarray:
        """Censor simulated working values as the data were."""
        return cells

    def simulate(self, rng: np.random.Generator, variables: Values, exposure: np.ndarray) -> np.ndarray:
        """Draw working values, given the family's variables for each cell."""
        drawn = self.family.distribution(variables, exposure).rvs(random_state=rng)
        return self.as_recorded(np.asarray(drawn, dtype=float).reshape(len(exposure), -1))

    def simulate_at(
        self, rng: np.random.Generator, variables: Values, exposure: np.ndarray, places: Any
    ) -> np.ndarray:
        """Draw only the cells at these flat positions."""
        return self.simulate(rng, variables, exposure).take(places)

    def columns(self) -> np.ndarray:
        """Return the rows as real numbers, NaN where missing."""
        return self.family.embed(self.working, self.ids)

    def embedded(self, labels: np.ndarray | None = None, columns: Any = None) -> np.ndarray:
        """Return centred columns with a mean variance of one, in which distances guide the search for a start.

        They are `adjusted`, given any labels of the rows. The `columns` may be known already.
        """
        return standardised(self.adjusted(self.columns() if columns is None else columns, labels))

    def described(self) -> list[str]:
        """Say how the working values differ from the data, in phrases."""
        return [f"effects of {', '.join(t.name for t in self.covariates.terms)}"] if self.covariates else []

    # Covariates

    @property
    def effect_root(self) -> np.ndarray:
        """What turns the slopes of the `regressors` into effects in the covariates' own units."""
        return self.covariates.root * self.effect_scale if self.covariates else np.zeros((0, 0))

    @cached_property
    def every_regressor(self) -> np.ndarray:
        """Every sample's covariates, on the scale at which their slopes are independent and standard."""
        return (
            self.covariates.values @ self.effect_root if self.covariates else np.zeros((len(self.samples), 0))
        )

    @cached_property
    def regressors(self) -> np.ndarray:
        """The same for the rows."""
        return self.every_regressor[self.block.rows]

    def with_regressors(self, scores: np.ndarray) -> np.ndarray:
        """Put the `regressors` before other columns."""
        return np.hstack([self.regressors, scores]) if self.covariates else scores

    def adjusted(self, columns: np.ndarray, labels: np.ndarray | None = None) -> np.ndarray:
        """Take the covariates' least-squares effects out of columns, within any clusters of the rows."""
        return (
            columns - self.regressors @ effects(columns, self.regressors, labels)
            if self.covariates
            else columns
        )

    def shifts_along(self, scores: np.ndarray) -> Any:
        """Return how far the covariates move each row along the axes of these `adjusted` scores."""
        if not (self.covariates and scores.size):
            return 0.0
        slopes = effects(columns := self.columns(), self.regressors)
        counts, means, variances = column_moments(adjusted := columns - self.regressors @ slopes)
        loadings = np.nan_to_num(adjusted - means).T @ scores / counts.clip(1)[:, None]
        spread = np.sqrt(_floored(variances, slopes))[:, None]
        return self.regressors @ np.linalg.lstsq(loadings / spread, slopes.T / spread)[0].T

    def with_effect_scale(self, labels: np.ndarray) -> Self:
        """Widen the prior of any covariate whose effects are larger than the spread within clusters."""
        if not self.covariates:
            return self
        regressors, own = (
            self.covariates.values[self.block.rows] @ self.covariates.root,
            labels[self.block.rows],
        )
        slopes = effects(columns := self.columns(), regressors, own)
        residuals = pd.DataFrame(columns - regressors @ slopes)
        variances = (residuals - residuals.groupby(own).transform("mean")).var().fillna(0).to_numpy()
        ratios = slopes**2 / _floored(variances, slopes)
        scales = [np.full(len(own), max(own.mean(), 1.0) ** 0.5) for own in self.covariates.by_term(ratios)]
        return replace(self, effect_scale=np.concatenate(scales))

    # The data as the engines read them

    @property
    def log_jacobian(self) -> np.ndarray:
        """What turns each row's log density of working values into one of data."""
        return np.zeros(len(self.block.rows))

    def log_probability(self, variables: Values) -> np.ndarray:
        """Return each cell's log probability or, if it is continuous, density; NaN where missing."""
        law = self.family.distribution(variables, self.exposure)
        return (law.logpmf if hasattr(law, "logpmf") else law.logpdf)(self.cells())

    def resolved(self, labels: np.ndarray, k: int, size: int) -> Self:
        """Fill in the family's scaling and priors, given each sample's provisional cluster among k.

        These may be a few of the samples. `size` is the number of rows in the whole block.
        """
        return replace(self, family=self.family.resolve(self.working, self.ids, labels[self.block.rows]))

    def with_family(self, family: Family) -> Self:
        """Change priors or factors, keeping the design, which depends on neither."""
        changed = replace(self, family=family)
        vars(changed)["design"] = self.design
        return changed

    @cached_property
    def design(self) -> Design:
        """The sufficient statistics of the working values."""
        values, log_jacobian = self._converted()
        design = self.family.encode(replace(self.block, values=values), self.ids)
        return replace(design, log_base=design.log_base + log_jacobian)

    def _converted(self) -> tuple[Any, np.ndarray]:
        """Return the `working` values and the `log_jacobian`, which may be found together."""
        return self.working.values, self.log_jacobian

    def at(self, values: Values) -> Design:
        """Return the design at a chain's values. Samplers ask here, so working values may depend on them."""
        return self.design

    def cells(self) -> np.ndarray:
        """Return the working values as dense samples x features, with NaN where missing."""
        return self.for_every_sample(as_dense(self.working.values))

    def for_every_sample(self, rows: np.ndarray, fill: float = np.nan) -> np.ndarray:
        """Add rows for the samples that lack the block."""
        if len(rows) == len(self.samples):
            return rows
        full = np.full((len(self.samples), *rows.shape[1:]), fill)
        full[self.block.rows] = rows
        return full

    @property
    def exposure(self) -> np.ndarray:
        """Every sample's exposure; the average for those that lack the block."""
        known = self.design.exposure
        return self.for_every_sample(known, known.mean() if len(known) else 1.0)

    def filled(self) -> tuple[np.ndarray, ...]:
        """Return what a PyTensor graph reads: `cells` with zeros where missing, the mask, exposures and Jacobians."""
        cells, log_jacobian = self.cells(), self.for_every_sample(self.log_jacobian, 0.0)
        return np.nan_to_num(cells), as_dense(~np.isnan(cells)), self.exposure, log_jacobian


def _floored(variances: np.ndarray, slopes: np.ndarray) -> np.ndarray:
    """Keep a feature that the covariates explain exactly from outweighing all the others."""
    return variances + np.mean(slopes**2, axis=0) / 1000 + 1e-300
