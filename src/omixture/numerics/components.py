"""Principal components, and how many of them stand above noise.

They set starting points and the number of factors. A missing cell counts as zero after centring,
which only adds noise; no likelihood ever sees it.
"""

import numpy as np

#: The most factors that are chosen from the data. Cost grows with their square where cells are missing.
MAX_FACTORS = 10
#: No feature counts more than this many times as much as one of pure noise.
MOST_WEIGHT = 3
#: The components that may count as signal when features are weighted. Each further one makes noise look like signal.
MOST_LEADING = 15
#: With no more samples than this, or no more features, the Gram matrix gives components sooner than iterating does.
EXACT = 300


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
    n, p = centred.shape
    if (count := min(count, n, p)) == 0:
        return np.zeros((n, 0)), np.zeros(0)
    if min(n, p) <= EXACT:
        squares, axes = (found[..., ::-1][..., :count] for found in np.linalg.eigh(_gram(centred)))
        scores = axes if n <= p else centred @ axes / np.sqrt(np.where(squares > 0, squares, np.inf))
        # An axis has no sign of its own, and the order of the features must not give it one.
        scores = scores * np.where(np.vecdot(scores.T, scores.T**2) < 0, -1, 1)
    else:
        from sklearn.utils.extmath import randomized_svd

        # Transposed, its random numbers go with the samples, and so the order of the features does not matter.
        values = centred.astype(np.float32)
        scores, singular, _ = randomized_svd(values, count, n_iter=5, transpose=True, random_state=0)
        squares = singular.astype(float) ** 2
    kept = squares > 1e-8 * squares[0]
    return scores[:, kept].astype(float) * np.sqrt(n), squares[kept] / n


def _gram(values: np.ndarray) -> np.ndarray:
    return values @ values.T if len(values) <= values.shape[1] else values.T @ values


def robust_components(centred: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Do the same, but find the axes with no row longer than the median. A noisy sample would get one of its own."""
    squares = np.einsum("ij,ij->i", centred, centred)
    if count >= centred.shape[1] or not len(squares) or not (typical := np.median(squares)):
        return principal_components(centred, count)
    shrunk = centred * np.sqrt(typical / np.maximum(squares, typical))[:, None]
    directions, variances = principal_components(shrunk, count)
    return standardised(centred @ (shrunk.T @ directions)), variances * squares.sum() / np.minimum(
        squares, typical
    ).sum()


def weighted_components(centred: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Do the same again, with each column weighted by how little of it is noise, as factor analysis would.

    Standardising shrinks the features that carry the most, and that can hide a weak direction. With more
    features than samples the gain is small, and a group of near copies would be the likelier winner.
    """
    (n, p), (scores, variances) = centred.shape, robust_components(centred, count)
    totals = np.maximum(np.einsum("ij,ij->j", centred, centred) / max(n, 1), 1e-300)
    for _ in range(2 if count < p <= n and len(variances) else 0):
        leading = scores[:, : max(count_directions(variances[:MOST_LEADING], n, p), 1)]
        weights = 1 / np.maximum(1 - ((centred.T @ leading / n) ** 2).sum(axis=1) / totals, 1 / MOST_WEIGHT)
        scores, variances = robust_components(
            centred * np.sqrt(weights / np.average(weights, weights=totals)), count
        )
    return scores, variances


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


def stressing_gaps(columns: np.ndarray) -> np.ndarray:
    """Stretch each standardised column that alone has two humps, until it stands above noise as a component.

    Kurtosis less squared skewness is 3 for a Normal, with variance 24 / n, and 1 for two points. A column is
    alone if the others predict less than half of its variance.
    """
    n, p = columns.shape
    if n <= 2 * p:
        return columns
    third, fourth = (np.mean(columns**power, axis=0) for power in (3, 4))
    humped = columns.any(axis=0) & (fourth - third**2 < min(3 - 3.5 * np.sqrt(24 / n), 2))
    unpredicted = 1 / np.linalg.inv(columns.T @ columns / n + 1e-6 * np.eye(p)).diagonal()
    variances = np.where(humped & (unpredicted > 0.5), 2 * noise_edge(n, p), 1.0)
    return columns * np.sqrt(variances / variances.mean())


def rows_differ(values: np.ndarray, labels: np.ndarray) -> bool:
    """Say whether, within clusters, the rows' totals vary much more than independent columns would make them."""
    residuals = standardised(values, labels)
    columns = max(np.count_nonzero(residuals.any(axis=0)), 1)
    return bool(np.mean(residuals.sum(axis=1) ** 2) / columns > 1 + max(0.5, 5 * np.sqrt(2 / len(values))))


def noise_share(variances: np.ndarray, p: int) -> float:
    """Return the share of p standardised columns' variance that these components leave, but at least a tenth."""
    return max(1 - variances.sum() / p, 0.1)


def least_noise(values: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return a variance for each column that leaves room, within clusters, for the columns' whole covariance."""
    residuals = standardised(values, labels)
    within = (np.vecdot(residuals.T, standardised(values).T) / len(values)) ** 2
    weakest = np.linalg.eigvalsh(residuals.T @ residuals / len(values))[0]
    return np.maximum(max(weakest, 0.02) / 2 * within, 1e-4) * np.nanvar(values, axis=0)


def typical_variance(variances: np.ndarray) -> float:
    """Guess the variance within clusters along leading components: half of the weakest one's.

    A larger guess would hide clusters that lie along a weak direction, beneath strong factors.
    """
    return float(variances.min() / 2) if len(variances) else 1.0


def count_directions(variances: np.ndarray, n: int, p: int) -> int:
    """Count leading components that stand above the noise that the earlier ones leave."""
    before = np.arange(len(variances))
    noise = (p - np.cumsum(variances) + variances) / np.maximum(p - before, 1)
    return int(np.cumprod(variances > noise * noise_edge(n, p)).sum())
