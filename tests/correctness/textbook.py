"""The models written out again with SciPy, sharing no mathematics with the library.

To have a new family tested, add it to `EXAMPLES`.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
from scipy import stats
from scipy.special import betaln, gammaln, logsumexp, xlogy

import omixture as om

EXPOSURE = np.array([1.0, 0.5, 2.0, 1.3, 0.8])
#: Features x levels. The last feature lacks the block's first level.
ALLOWED = np.array([[1, 1, 1], [1, 1, 0], [0, 1, 1]])


class Dirichlet:
    """Over up to three levels, as two broken sticks. A level with concentration zero is absent."""

    def __init__(self, concentration):
        self.concentration = concentration

    def ppf(self, u):
        a, b, c = np.moveaxis(np.maximum(self.concentration, 1e-300), -1, 0)
        first = np.where(a > 1e-300, stats.beta.ppf(u[0], a, b + c), 0)
        second = np.where(c > 1e-300, stats.beta.ppf(u[1], b, c), 1)
        return np.stack([first, (1 - first) * second, (1 - first) * (1 - second)], axis=-1)

    def logpdf(self, value):
        a = np.where(self.concentration > 0, self.concentration, 1.0)
        return (xlogy(a - 1, value) - gammaln(a)).sum(axis=-1) + gammaln(self.concentration.sum(axis=-1))


class Levels:
    def __init__(self, probability):
        self.probability = probability

    def logpdf(self, x):
        return np.log((self.probability * (x[..., None] == np.arange(3))).sum(axis=-1) + 1e-300)

    def rvs(self, random_state):
        u = random_state.random((*self.probability.shape[:-1], 1))
        return (self.probability.cumsum(axis=-1)[..., :-1] < u).sum(axis=-1)


@dataclass(frozen=True, eq=False)
class Example:
    """A family with every prior given, five samples of three features, and the same model in SciPy.

    `prior(family, earlier variables)` gives each variable's distribution, and `cell(family, variables,
    exposure)` that of a value. `transform` turns data into modelled values, if they differ.
    """

    family: om.Family
    data: list
    prior: dict[str, Callable]
    cell: Callable
    transform: Callable | None = None

    def quantiles(self, u, fixed=()):
        """Turn two arrays of uniforms into variables. Those in `fixed` are taken as they are."""
        variables = dict(fixed)
        for i, (name, distribution) in enumerate(self.prior.items()):
            if name not in variables:
                frozen = distribution(self.family, variables)
                variables[name] = frozen.ppf(u if isinstance(frozen, Dirichlet) else u[i])
        return variables

    def log_jacobian(self, data):
        """Return each row's log |d modelled / d data|, which for log(1 + x / s) is -log(s + x)."""
        return (
            -np.nansum(np.log(size_factors(data) + data), axis=1) if self.transform else np.zeros(len(data))
        )

    def log_prior(self, variables, names):
        return sum(self.prior[name](self.family, variables).logpdf(variables[name]).sum() for name in names)

    def log_density(self, x, variables, exposure):
        """Return each cell's log density, and zero where it is missing."""
        frozen = self.cell(self.family, variables, exposure)
        density = frozen.logpmf if hasattr(frozen, "logpmf") else frozen.logpdf
        return np.where(np.isnan(x), 0.0, density(np.nan_to_num(x)))


def with_conditional(example, parameters):
    """Return the example with a conditional's parameters in place of its prior's."""
    parameters = {"mean_variance" if name == "variance" else name: v for name, v in parameters.items()}
    return replace(example, family=replace(example.family, **parameters))


def size_factors(counts):
    return ((np.nansum(counts, axis=1) + 1) / (~np.isnan(counts) @ np.nanmean(counts, axis=0) + 1))[:, None]


def log_counts(counts):
    return np.log1p(counts / size_factors(counts))


def by_level(concentration):
    return concentration[:, None] * ALLOWED if concentration.ndim == 1 else concentration


def each(*values):
    return np.array(values, dtype=float)


REALS = [[8.9, -1.2, 0.21], [9.4, 2.0, 0.35], [12.1, 3.1, 0.02], [10.0, 0.3, 0.4], [11.6, 2.2, -0.15]]
COUNTS = [[0, 5, 1], [1, 2, 0], [9, 1, 4], [3, 3, 0], [4, 0, 2]]
NORMAL_GAMMA = {
    "precision": lambda f, v: stats.gamma(f.shape, scale=1 / f.rate),
    "mean": lambda f, v: stats.norm(f.mean, (f.mean_weight * v["precision"]) ** -0.5),
}
BETA = {"probability": lambda f, v: stats.beta(f.a, f.b)}


def normal_cell(family, variables, exposure):
    return stats.norm(variables["mean"], variables["precision"] ** -0.5)


EXAMPLES = {
    "Normal": Example(
        om.Normal(each(10, 0.5, 0), each(0.5, 1, 0.8), each(3, 2.5, 4), each(2, 4, 0.15), factors=0),
        REALS,
        NORMAL_GAMMA,
        normal_cell,
    ),
    "LogCounts": Example(
        om.LogCounts(each(1, 1.2, 0.6), 0.5, 3.0, each(0.6, 0.9, 0.7), factors=0),
        COUNTS,
        NORMAL_GAMMA,
        normal_cell,
        log_counts,
    ),
    "KnownVarianceNormal": Example(
        om.KnownVarianceNormal(each(1, 3, 0.05), each(10, 0.5, 0), each(2, 4, 0.04)),
        REALS,
        {"mean": lambda f, v: stats.norm(f.mean, np.sqrt(f.mean_variance))},
        lambda f, v, e: stats.norm(v["mean"], np.sqrt(f.variance)),
    ),
    "Bernoulli": Example(
        om.Bernoulli(each(0.5, 1, 0.7), each(0.6, 0.5, 2)),
        [[1, 0, 1], [1, 0, 1], [0, 1, 0], [1, 1, 0], [0, 1, 0]],
        BETA,
        lambda f, v, e: stats.bernoulli(v["probability"]),
    ),
    "Categorical": Example(
        om.Categorical(each(0.5, 0.8, 1.2)),
        [[0, 0, 1], [0, 0, 1], [1, 1, 2], [1, 0, 2], [2, 1, 2]],
        {"probability": lambda f, v: Dirichlet(by_level(f.concentration))},
        lambda f, v, e: Levels(v["probability"]),
    ),
    "Poisson": Example(
        om.Poisson(each(2, 1.5, 0.8), each(0.8, 0.6, 0.7), EXPOSURE),
        COUNTS,
        {"rate": lambda f, v: stats.gamma(f.shape, scale=1 / f.rate)},
        lambda f, v, e: stats.poisson(e * v["rate"]),
    ),
    "NegativeBinomial": Example(
        om.NegativeBinomial(each(3, 5, 1.5), each(0.8, 0.5, 1), each(2, 1.5, 2.5), each(3, 4, 3.5), EXPOSURE),
        COUNTS,
        {"size": lambda f, v: stats.lognorm(f.size_sigma, scale=f.size)} | BETA,
        lambda f, v, e: stats.nbinom(e * v["size"], 1 - v["probability"]),
    ),
}


def log_label_prior(labels, alpha):
    """Return log p(z) by Polya's urn."""
    earlier = np.tril(labels[:, :, None] == labels[:, None, :], -1).sum(axis=2)
    return np.log((alpha[labels] + earlier) / (alpha.sum() + np.arange(labels.shape[1]))).sum(axis=1)


def over_indicators(relevant, irrelevant, select):
    """Multiply the features' evidence (the last axis), summing over every set of relevant ones."""
    if not select:
        return relevant.sum(axis=-1)
    sets = np.array(list(product([0, 1], repeat=relevant.shape[-1])))
    log_prior = betaln(1 + sets.sum(axis=1), 1 + (1 - sets).sum(axis=1))
    return logsumexp(relevant @ sets.T + irrelevant @ (1 - sets).T + log_prior, axis=-1)


def by_quadrature(example, x, weight):
    """Return log p(x) as subsets of the rows x nodes of the shared variable x features, and node weights.

    The nodes are evenly spaced normal scores of the prior, for which the trapezoid rule converges fast.
    """
    scores = np.linspace(-6.5, 6.5, 105)
    u, log_mass = stats.norm.cdf(scores), stats.norm.logpdf(scores) + np.log(scores[1] - scores[0])
    variables = example.quantiles(np.broadcast_arrays(u[:, None, None], u[:, None], np.zeros(3))[:2])
    cells = np.array([example.log_density(row, variables, e) for row, e in zip(x, EXPOSURE, strict=True)])
    subsets = np.arange(2 ** len(x))[:, None] >> np.arange(len(x)) & 1
    inner = logsumexp(np.tensordot(subsets, weight * np.maximum(cells, -1e6), 1) + log_mass[:, None], axis=2)
    if example.family.nonconjugate:
        return inner, log_mass
    return logsumexp(inner + log_mass[:, None], axis=1, keepdims=True), np.zeros(1)


def log_normal(x, mean, covariance):
    """SciPy's multivariate normal takes one covariance at a time, and this takes a stack."""
    residual = x - mean
    distance = (residual * np.linalg.solve(covariance, residual[..., None])[..., 0]).sum(axis=-1)
    return -(np.linalg.slogdet(2 * np.pi * covariance)[1] + distance) / 2


def draw_normal(rng, mean, covariance):
    return mean + (np.linalg.cholesky(covariance) @ rng.standard_normal((*mean.shape, 1)))[..., 0]


def draw_score_clusters(rng, size, k, q):
    precision = stats.wishart(q + 2, np.eye(q)).rvs(size, random_state=rng).reshape(size, q, q)
    mean = draw_normal(rng, np.zeros((size, k, q)), 10 * np.linalg.inv(precision)[:, None])
    return {"factor_mean": mean, "factor_precision": precision}


def weighted_scores(variables, weight):
    """Write p(f | c)^w Normal(f; 0, I)^max(1 - w, 0) as a normal: its mean, covariance and log mass."""
    mean, precision = variables["factor_mean"], variables["factor_precision"][..., None, :, :]
    rest, identity = max(1 - weight, 0), np.eye(mean.shape[-1])
    covariance = np.linalg.inv(weight * precision + rest * identity)
    centre = (covariance @ (weight * precision) @ mean[..., None])[..., 0]
    at_zero = weight * log_normal(0, mean, np.linalg.inv(precision)) + rest * log_normal(
        0, 0 * mean, identity
    )
    return centre, covariance, at_zero - log_normal(0, centre, covariance)


def factor_log_likelihood(x, variables, weight=1.0):
    """Return the multivariate normal log density of each row's observed cells, as ... x rows x clusters."""
    centre, covariance, log_mass = weighted_scores(variables, weight)
    loadings = variables["loadings"][..., None, :, :]
    mean = variables["offset"][..., None, :] + (loadings @ centre[..., None])[..., 0]
    full = loadings @ covariance @ loadings.mT + np.eye(3) / variables["precision"][..., None, None, :]
    rows = []
    for row in np.moveaxis(x, -2, 0):
        seen = ~np.isnan(row.reshape(-1, 3)[0])
        density = log_normal(row[..., None, seen], mean[..., seen], full[..., seen, :][..., seen])
        rows.append(density + log_mass * seen.any())
    return np.stack(rows, axis=-2)


def given_scores(family, x, scores):
    """Return each feature's multivariate t log density given a stack of scores."""
    features = []
    for j, seen in enumerate(~np.isnan(x.T)):
        n, shape, residual = seen.sum(), family.shape[j], x[seen, j] - family.mean[j]
        matrix = np.eye(n) + 1 / family.mean_weight[j] + scores[:, seen] @ scores[:, seen].mT / 3
        matrix *= family.rate[j] / shape
        distance = np.linalg.solve(matrix, residual) @ residual
        peak = stats.multivariate_t.logpdf(np.zeros(n), shape=np.eye(n), df=2 * shape)
        features.append(
            peak - np.linalg.slogdet(matrix)[1] / 2 - (shape + n / 2) * np.log1p(distance / shape / 2)
        )
    return np.stack(features, axis=-1)
