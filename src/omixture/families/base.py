"""What a family supplies. No engine knows which family it runs."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pandas as pd

from omixture.data.designs import as_dense, power_design
from omixture.errors import InputError

if TYPE_CHECKING:
    from omixture.data.blocks import Block, Kind, Schema
    from omixture.data.designs import Design
    from omixture.families.links import Link

#: Parameter values by name.
type Values = dict[str, np.ndarray]
#: A scalar, one value per feature (in order, or a Series by name), a PyMC ``.dist()`` as a hyperprior, or
#: None to scale it from the data.
type Prior = Any
#: Declares a PyMC variable: ``declare(name, distribution, *arguments, **keywords)``.
type Declare = Callable[..., Any]

#: Every family, by module and class name. A family joins by being defined.
FAMILIES: dict[tuple[str, str], type[Family]] = {}


@dataclass(frozen=True, eq=False)
class Family(ABC):
    """A likelihood with a conjugate prior, for features that are independent given the label.

    Its log density is ``sum_s T_s(x) natural_s + log_base``. Throughout, *totals* are the statistics
    T summed by cluster, and both they and *natural* coefficients are arrays of clusters x
    statistics x features. *Values* are parameters as the kernels hold them: standardised, and in
    log form if positive. *Variables* are the same parameters in the data's units.

    A family must give `parameters`, `priors` and the abstract methods.
    """

    #: The kind of block that it models.
    kind: ClassVar[Kind] = "normal"
    #: The parameters that each cluster has, with the links from their values to their variables.
    parameters: ClassVar[dict[str, Link]]
    #: The fields that are priors, with a value for each feature.
    priors: ClassVar[tuple[str, ...]]
    #: Those of them that may be zero or negative, and those that cannot be given a hyperprior.
    signed: ClassVar[tuple[str, ...]] = ("mean",)
    known: ClassVar[tuple[str, ...]] = ()
    #: Parameters that the clusters share and that have no conjugate prior, with their links.
    nonconjugate: ClassVar[dict[str, Link]] = {}
    #: Optionally ``(term, row, cluster)``, for Numba to compile: the rise in `log_marginal` from adding a row
    #: to a cluster. Without it, the collapsed moves hold this family's profiles still.
    log_predictive: ClassVar[Any] = None

    def __init_subclass__(cls) -> None:
        FAMILIES[cls.__module__, cls.__name__] = cls

    def __repr__(self) -> str:
        shown = [(f.name, getattr(self, f.name)) for f in fields(self) if f.repr]
        arguments = ", ".join(f"{name}={_brief(value)}" for name, value in shown if value is not None)
        return f"{type(self).__name__}({arguments})"

    # Fitting the prior to a block

    @abstractmethod
    def resolve(self, block: Block, ids: pd.Index, labels: np.ndarray) -> Self:
        """Give every prior a value per feature, scaling those left out from the data.

        `ids` and `labels` hold each row's sample ID and provisional cluster.
        """

    @property
    def needs_partition(self) -> bool:
        """Whether `resolve` reads its labels."""
        return False

    @property
    def scales_from_data(self) -> bool:
        """Whether any prior was left out."""
        return any(getattr(self, name) is None for name in self.priors)

    def labelled(self, schema: Schema, samples: pd.Index) -> Self:
        """Check the given priors, and key those that vary by feature name."""
        for name in self.priors:
            if getattr(self, name) is not None:
                checked(getattr(self, name), f"`{name}` for block {schema.name!r}", name not in self.signed)
        given = {name: getattr(self, name) for name in self.priors if np.ndim(getattr(self, name))}
        return replace(self, **{name: self._by_feature(name, value, schema) for name, value in given.items()})

    def _by_feature(self, name: str, value: Any, schema: Schema) -> Any:
        where = f"`{name}` of {type(self).__name__} for block {schema.name!r}"
        if isinstance(value, pd.Series):
            value = value.rename(index=str)
            if absent := [feature for feature in schema.features if feature not in value.index]:
                raise InputError(f"{where} has no value for feature {absent[0]!r}.")
            return value
        if np.shape(value) != (len(schema.features),):
            raise InputError(
                f"{where} has shape {np.shape(value)}. Give a scalar, or one value for each of its "
                f"{len(schema.features)} features."
            )
        return pd.Series(value, index=schema.features)

    def prior_or(self, name: str, default: Any, block: Block) -> np.ndarray:
        """Return a prior for each feature: as given, or else the default."""
        value = getattr(self, name)
        value = value[list(block.schema.features)] if isinstance(value, pd.Series) else value
        return np.full(len(block.schema.features), default if value is None else value, dtype=float)

    def with_defaults(self, block: Block, **defaults: Any) -> Self:
        """Set these fields. Those that are priors keep any value that the user gave."""
        priors = {name: self.prior_or(name, defaults[name], block) for name in self.priors}
        return replace(self, **defaults | priors)

    # The data, as working values

    def encode(self, block: Block, ids: pd.Index) -> Design:
        """Prepare a block's sufficient statistics. By default they are T = (1, x)."""
        return power_design(block.values, block.rows, degree=1)

    def embed(self, block: Block, ids: pd.Index) -> np.ndarray:
        """Return real columns, NaN where missing, in which distances guide the search for a start."""
        return as_dense(block.values)

    def log_base(self, design: Design) -> np.ndarray:
        """Return the part of each row's log density that is the same in every cluster."""
        return design.log_base

    # The mathematics

    @cached_property
    def prior(self) -> np.ndarray:
        """Hyperparameters x features, on the standardised scale."""
        return np.array([getattr(self, name) for name in self.priors])

    def given(self, values: Values) -> Self:
        """Return the conjugate family at a chain's values, which hold ``priors`` if any has a hyperprior."""
        if "priors" not in values:
            return self
        return replace(self, **dict(zip(self.priors, values["priors"], strict=True)))

    @abstractmethod
    def conditional(self, totals: np.ndarray) -> Values:
        """Return the parameters of the profiles' conditional distribution, in the data's units."""

    @abstractmethod
    def draw(self, rng: np.random.Generator, totals: np.ndarray) -> tuple[np.ndarray, ...]:
        """Draw the values of `parameters` from their conditional."""

    @abstractmethod
    def natural(self, *values: np.ndarray) -> np.ndarray:
        """Return the natural coefficients at these values."""

    @abstractmethod
    def expected_natural(self, totals: np.ndarray) -> np.ndarray:
        """Return the natural coefficients' mean under the conditional."""

    @abstractmethod
    def log_marginal(self, totals: np.ndarray) -> np.ndarray:
        """Return log p(x) for each cluster and feature, with the profile integrated out and no `log_base`."""

    # Results

    @abstractmethod
    def distribution(self, variables: Values, exposure: np.ndarray) -> Any:
        """Return the cells' frozen SciPy distribution, given each row's own variables and its exposure."""

    def expectation(self, variables: Values) -> np.ndarray:
        """Return a cell's mean at unit exposure; for levels, the probability of each."""
        return variables[next(iter(self.parameters))]

    def level_names(self) -> tuple[str, ...]:
        """Name the entries of the variables' last axis, if it comes after the features."""
        return ()

    # PyMC

    @abstractmethod
    def declare(self, declare: Declare, prior: dict[str, Any]) -> None:
        """Declare each parameter, given `priors` as tensors. `declare` sets names, dimensions and transforms."""

    @abstractmethod
    def symbolic_log_likelihood(self, variables: dict[str, Any], x: Any, observed: Any, exposure: Any) -> Any:
        """Return the samples x clusters log-likelihood as a PyTensor graph. Missing `x` are zero."""

    # Hooks for families with `nonconjugate` parameters

    def nonconjugate_start(self) -> Values:
        """Return the values at which coordinate ascent holds them, and chains start."""
        return {}

    def move_nonconjugate(
        self, rng: np.random.Generator, design: Design, values: Values, weight: float, evidence: Callable
    ) -> Values:
        """Update them. ``evidence(family)`` is each feature's log marginal under the current labels."""
        return {}


def checked(value: Any, what: str, positive: bool = True) -> np.ndarray:
    """Return a user's numbers as an array, if they are finite and, unless waived, positive."""
    problem = InputError(f"{what} must be finite{' and positive' if positive else ''}; got {_brief(value)}.")
    try:
        array = np.asarray(value, dtype=float)
    except (TypeError, ValueError):
        raise problem from None
    if not np.isfinite(array).all() or (positive and (array <= 0).any()):
        raise problem
    return array


def column_moments(values: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each column's count, mean and variance over observed cells.

    A column with no spread gets variance one, so that it can still set a scale.
    """
    dense = as_dense(values)
    observed = ~np.isnan(dense)
    count = observed.sum(axis=0)
    mean = np.sum(dense, axis=0, where=observed) / np.maximum(count, 1)
    variance = np.sum((dense - mean) ** 2, axis=0, where=observed) / np.maximum(count, 1)
    return count, mean, np.where(varies(dense), variance, 1.0)


def varies(dense: np.ndarray) -> np.ndarray:
    """Say which columns have two different observed values."""
    return np.fmax.reduce(dense, axis=0, initial=-np.inf) > np.fmin.reduce(dense, axis=0, initial=np.inf)


def _brief(value: Any) -> str:
    array = np.asarray(value)
    if array.dtype.kind not in "fiu" or array.size == 0:
        return repr(value)
    low, high = f"{array.min():.3g}", f"{array.max():.3g}"
    return low if low == high else f"{low} to {high}"
