"""Tests of whether something known about the samples goes with their clusters."""

import numpy as np
import pandas as pd

from omixture.inference.agreement import contingency

#: Below this expected count in any cell, the chi-squared distribution is not trusted.
SMALL_CELL = 5


def of_categories(rng: np.random.Generator, codes: np.ndarray, labels: np.ndarray) -> tuple[float, float]:
    """Return Cramer's V and the p-value of Pearson's test, from random tables if any cell is small."""
    from scipy import stats

    table = contingency(codes, labels)
    table = table[table.any(axis=1)][:, table.any(axis=0)]
    if min(table.shape) < 2:
        return 0.0, 1.0
    small = stats.contingency.expected_freq(table).min() < SMALL_CELL
    method = stats.MonteCarloMethod(rng=rng, batch=1000) if small else None
    p_value = stats.chi2_contingency(table, correction=False, method=method).pvalue
    return float(stats.contingency.association(table)), float(p_value)


def of_numbers(values: np.ndarray, labels: np.ndarray) -> tuple[float, float]:
    """Return the ranks' correlation ratio, sqrt(H / (n - 1)), and the p-value of Kruskal and Wallis's H."""
    from scipy import stats

    groups = [values[labels == c] for c in np.unique(labels)]
    if len(groups) < 2 or values.min() == values.max():
        return 0.0, 1.0
    statistic, p_value = stats.kruskal(*groups)
    return float(np.sqrt(max(statistic, 0) / (len(values) - 1))), float(p_value)


def with_adjusted(tests: pd.DataFrame) -> pd.DataFrame:
    """Add Benjamini and Hochberg's adjustment of the ``p_value`` column."""
    from scipy.stats import false_discovery_control

    return tests.assign(p_adjusted=false_discovery_control(tests["p_value"].to_numpy(float)))
