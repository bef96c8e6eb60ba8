"""What the families that can have latent factors share."""

import math
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any, override

from omixture.errors import InputError
from omixture.families.base import Family, checked

#: The degrees of freedom of the default model's heavy tails, until `inference/tuning.py` has chosen them.
DEGREES = 10.0


@dataclass(frozen=True, eq=False, repr=False)
class FactorFamily(Family):
    """A family with a `factors` field: ``"auto"``, or how many describe the correlation within a cluster."""

    #: The degrees of freedom of the scores' and the noise's Student-t distributions.
    degrees: float | None = field(default=None, kw_only=True)
    #: The variance that a score is expected to have within clusters, in units of the noise.
    factor_variance: float | None = field(default=None, kw_only=True, repr=False)

    def __post_init__(self) -> None:
        factors: Any = vars(self)["factors"]
        if not self.needs_partition and not (isinstance(factors, Integral) and int(factors) >= 0):
            raise InputError(f"`factors` must be 'auto' or a whole number from 0; got {factors!r}.")
        if self.degrees not in (None, math.inf) and checked(self.degrees, "`degrees`").ndim:
            raise InputError("`degrees` must be one number.")

    @property
    @override
    def needs_partition(self) -> bool:
        return isinstance(vars(self)["factors"], str) and vars(self)["factors"] == "auto"

    @property
    def textbook(self) -> bool:
        """Whether it was given priors or no factors, and so gets nothing that it does not name."""
        return vars(self)["factors"] == 0 or any(getattr(self, name) is not None for name in self.priors)

    @property
    def robust(self) -> bool:
        """Whether, once resolved, it calls for the default factor model, with its scores for each sample."""
        return self.factor_variance is not None
