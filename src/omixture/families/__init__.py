"""One file for each likelihood, holding all of its mathematics."""

from omixture.families.base import Family
from omixture.families.bernoulli import Bernoulli
from omixture.families.categorical import Categorical
from omixture.families.counts import LogCounts
from omixture.families.known_variance import KnownVarianceNormal
from omixture.families.negative_binomial import NegativeBinomial
from omixture.families.normal import Normal
from omixture.families.poisson import Poisson

#: The family for each kind of block, unless the user gives another.
DEFAULTS: dict[str, Family] = {
    family.kind: family for family in (Normal(), Bernoulli(), Categorical(), LogCounts())
}
#: The same for the plain model, which has no transform and no factors.
PLAIN = DEFAULTS | {"normal": Normal(factors=0), "counts": Poisson(exposure="depth")}

__all__ = [
    "DEFAULTS",
    "PLAIN",
    "Bernoulli",
    "Categorical",
    "Family",
    "KnownVarianceNormal",
    "LogCounts",
    "NegativeBinomial",
    "Normal",
    "Poisson",
]
