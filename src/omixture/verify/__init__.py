"""Check a sampler of your own: single conditionals, the exact posterior of tiny data, and a verdict."""

from omixture.verify.comparison import compare
from omixture.verify.conditionals import (
    combine_likelihoods,
    label_probabilities,
    prevalence_conditional,
    profile_conditional,
)
from omixture.verify.exact import ExactPosterior, exact_posterior
from omixture.verify.frequencies import Comparison

__all__ = [
    "Comparison",
    "ExactPosterior",
    "combine_likelihoods",
    "compare",
    "exact_posterior",
    "label_probabilities",
    "prevalence_conditional",
    "profile_conditional",
]
