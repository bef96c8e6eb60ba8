"""The prior that decides which features take part.

::

    relevant_j ~ Bernoulli(share)        share ~ Uniform(0, 1)

Learning the share corrects for the number of features: the more noise there is, the more evidence
a feature needs. Each function takes the features' log Bayes factors for being relevant.
"""

import math
from typing import Any

import numpy as np
from scipy.special import entr, expit

from omixture.families.base import Values
from omixture.numerics.jit import boxed, kernel
from omixture.numerics.random import draw_log_gamma
from omixture.numerics.special import digamma, exp
from omixture.profiles.scope import Scope


def draw(rng: np.random.Generator, log_bayes: np.ndarray, values: Values) -> Values:
    """Draw the indicators given the share, then the share given them."""
    return sample(rng, expit(log_bayes + values["relevant_share"]))


def sample(rng: np.random.Generator, inclusion: np.ndarray) -> Values:
    """Draw indicators with these probabilities, and the share's log odds from Beta(1 + in, 1 + out)."""
    relevant, log_odds = _sample(boxed(rng), inclusion)
    return {"relevant": relevant, "relevant_share": np.array(log_odds)}


@kernel
def _sample(box: Any, inclusion: np.ndarray) -> tuple[np.ndarray, float]:
    rng, relevant = box[0], np.empty(len(inclusion), np.int64)
    for j in range(len(inclusion)):
        relevant[j] = rng.random() < inclusion[j]
    count = relevant.sum()
    return relevant, draw_log_gamma(rng, 1.0 + count) - draw_log_gamma(rng, 1.0 + len(relevant) - count)


def summed_out(log_bayes: np.ndarray, values: Values) -> np.ndarray:
    """Return log(1 - share + share * Bayes factor)."""
    log_odds = values["relevant_share"]
    return np.logaddexp(0, log_bayes + log_odds) - np.logaddexp(0, log_odds)


def update(log_bayes: np.ndarray, previous: np.ndarray | None) -> tuple[np.ndarray, float]:
    """Return the mean-field inclusion probabilities, and KL(q || prior) of indicators and share."""
    p = len(log_bayes)
    inclusion = _alternate(log_bayes, p / 2 if previous is None else previous.sum())
    count = inclusion.sum()
    log_beta = math.lgamma(1 + count) + math.lgamma(1 + p - count) - math.lgamma(2 + p)
    return inclusion, -log_beta - float(entr(inclusion).sum() + entr(1 - inclusion).sum())


@kernel
def _alternate(log_bayes: np.ndarray, count: float) -> np.ndarray:
    inclusion = np.empty_like(log_bayes)
    for _ in range(20):
        expected_logs = digamma(np.array([1 + count, 1 + len(log_bayes) - count]))
        log_odds, before, count = expected_logs[0] - expected_logs[1], count, 0.0
        for j in range(len(log_bayes)):
            inclusion[j] = 1 / (1 + exp(min(-log_bayes[j] - log_odds, 700.0)))
            count += inclusion[j]
        if abs(count - before) < 1e-3:
            break
    return inclusion


def declare(scope: Scope) -> Any:
    """Declare the indicators and their share."""
    import pymc as pm

    if scope.fixed is not None:
        return scope.over("feature")("relevant", pm.Data, scope.fixed["relevant"])
    share = scope.over()("relevant_share", pm.Beta, 1.0, 1.0)
    return scope.over("feature")("relevant", pm.Bernoulli, share)
