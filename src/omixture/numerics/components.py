"""Principal components, and how many of them stand above noise.

They set starting points and the number of factors. A missing cell counts as zero after centring,
which only adds noise; no likelihood ever sees it.
"""

import numpy as np

#: The most factors that are chosen from the data. Cost grows with their square where cells are missing.
MAX_FACTORS = 10


def standardised(values: np.ndarray, labels: np.ndarray | None = None) -> np.ndarray:
    """Centre each column, within clusters if given, and scale it to unit variance."""
    centred = values.copy()
    for members in [slice(None)] if labels is None else [labels == c for c in np.unique(labels)]:
        part = centred[members]
        observed = ~np.isnan(part)
        mean = np.sum(part, axis=0, where=observed) / np.maximum(observed.sum(axis=0), 1)
        centred[members] = np.where(observed, part - mean, 0.0)
    spread = np.sqrt(np.einsum("ij,ij->j", centred, centred) / max(len(centred), 1))
    # What is left of a column that the clusters explain exactly is rounding error.
    noise = 1e-14 * np.fmax.reduce(np.abs(values), axis=0, initial=0.0)
    centred *= np.divide(1, spread, out=np.zeros_like(spread), where=spread > noise)
    return centred


def principal_components(centred: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return up to `count` leading scores, with unit variance, and the variance that each explains."""
    from sklearn.utils.extmath import randomized_svd

    n = len(centred)
    count = min(count, *centred.shape)
    if count == 0:
        return np.zeros((n, 0)), np.zeros(0)
    scores, singular, _ = randomized_svd(centred.astype(np.float32), count, n_iter=7, random_state=0)
    kept = singular > 1e-4 * singular[0]
    return scores[:, kept].astype(float) * np.sqrt(n), singular[kept].astype(float) ** 2 / n


def noise_edge(n: int, p: int) -> float:
    """Return the variance that the first component of independent columns rarely exceeds.

    This is the Marchenko-Pastur edge plus two Tracy-Widom scales, about its 99th percentile.
    """
    root = np.sqrt(n) + np.sqrt(p)
    return float(root**2 + 2 * root * (n**-0.5 + p**-0.5) ** (1 / 3)) / n


def count_factors(values: np.ndarray, labels: np.ndarray) -> int:
    """Count the components of the correlation within clusters that stand above noise."""
    residuals = standardised(values, labels)
    n, p = len(residuals) - len(np.unique(labels)), int(residuals.any(axis=0).sum())
    if n < 2 or p < 2:
        return 0
    if p >= 10:  # A sample that is merely noisier than the rest would otherwise look like a factor.
        residuals /= np.maximum(np.sqrt(np.mean(residuals**2, axis=1, keepdims=True)), 1e-12)
        residuals = standardised(residuals)
    _, variances = principal_components(residuals, min(MAX_FACTORS, p - 1))
    return int((variances > noise_edge(n, p)).sum())


def count_directions(variances: np.ndarray, n: int, p: int) -> int:
    """Count leading components that stand above the noise that the earlier ones leave."""
    before = np.arange(len(variances))
    noise = (p - np.cumsum(variances) + variances) / np.maximum(p - before, 1)
    return int(np.cumprod(variances > noise * noise_edge(n, p)).sum())
