"""Values that are one of a few ordered levels."""

from dataclasses import dataclass, field
from typing import Any, Literal

from omixture.families.categorical import Categorical
from omixture.families.factored import FactorFamily


@dataclass(frozen=True, eq=False, repr=False)
class Ordinal(FactorFamily, Categorical):
    """Ordered levels, such as copy-number calls, genotypes or ratings.

    With factors, a level says between which two thresholds a latent Normal value lies, and those values follow
    the factor model. Without, this is `Categorical`: latent class analysis, which ignores the order.

    Numbers are ordered by value. Text needs the order of a pandas ``Categorical``, unless all its levels are
    equally long, like ``AA``, ``AB`` and ``BB``.

    Parameters
    ----------
    concentration
        As for `Categorical`. Giving it rules factors out.
    factors
        How many latent factors describe the correlation within a cluster. By default they are counted
        from the data if there are 50 features or more, and otherwise there are none.
    degrees
        The degrees of freedom of the factor scores' Student-t distribution. By default, as for `Normal`.
    """

    factors: int | Literal["auto"] = "auto"
    #: Levels + 1 x features: the latent values at which one level gives way to the next.
    thresholds: Any = field(default=None, repr=False, kw_only=True)
