"""Principal components, refined by factor analysis."""

from typing import Any

import numpy as np

from omixture.numerics.components import principal_components, standardised

STEPS = 15


def refine(single: Any, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Fit a factor component with one cluster, from its principal components, and return better ones.

    That weights each feature by its precision and uses observed cells only, which brings out
    weak directions beneath strong ones.
    """
    everyone = np.ones((len(single.observed.samples), 1))
    q = single.update(single.statistics(everyone))
    for _ in range(STEPS):
        scores = single.add_expected_log_likelihood(q, np.zeros_like(everyone))
        q = single.update(single.statistics(everyone, scores), q)
    basis, _ = principal_components(standardised(scores.own + scores.covariance @ scores.linear[0]), count)
    # Directions are ranked against what the other features cannot predict of each one. Against the
    # fitted noise, a spare factor that has fixed on a single feature would look strong.
    loadings, precision = q.moments.coefficients[:, 1:], q.moments.weight
    leverage = precision * np.einsum("ja,ja->j", loadings @ scores.covariance.mean(axis=0), loadings)
    weights = -2 * q.moments.natural[0, 2] * np.maximum(1 - leverage, 0.01)
    columns = standardised(single.observed.design.columns(np.arange(len(weights))))
    correlations = columns.T @ basis / len(basis)
    weighted = correlations * np.sqrt(weights / weights.mean())[:, None]
    _, singular, rotation = np.linalg.svd(weighted, full_matrices=False)
    return basis @ rotation.T, singular**2
