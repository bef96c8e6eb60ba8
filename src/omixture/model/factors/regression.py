"""The regression of each feature on the factor scores.

::

    y_ij | f_i, u_i  ~  Normal(offset_j + slopes_j . c_i + loadings_j . f_i, 1 / (u_i * precision_j))
    slopes_j         ~  Normal(0, I / precision_j)
    loadings_j       ~  Normal(0, I / (loading_weight * precision_j)), or zero if feature j is left out

The offset and precision have the `Normal` family's prior. Any covariates are in c_i, and u_i is one unless
samples differ in their noise.
The loadings' weight sets the scores' scale: if it is the number of features, the block measures each
score to within about one unit.

Coefficients are held with a column for each feature, and matrices as `numerics/stacks.py` holds them.
"""

from typing import Any, NamedTuple

import numpy as np

from omixture.families.base import Family, Values
from omixture.numerics import stacks
from omixture.numerics.jit import boxed, kernel
from omixture.numerics.random import draw_log_gammas, standard_normals
from omixture.numerics.special import LOG_2PI, exp, log, log_rising, psi


class Spread(NamedTuple):
    """The coefficients' uncertainty, times the precision: root' diag(shares) root + deviations deviations'."""

    root: stacks.Roots
    shares: np.ndarray
    deviations: np.ndarray


class Moments(NamedTuple):
    """The (expected) log density of a cell, given w = (1, c, f) and u.

    ::

        (log(u) + log_precision_j - log(2 pi)) / 2 - u (precision_j y^2 - 2 y linear_j . w + w' second_j w) / 2
        second_j = linear_j linear_j' / precision_j + spread_j

    A draw has no spread.
    """

    log_precision: np.ndarray
    precision: np.ndarray
    linear: np.ndarray
    spread: Spread | None = None
    #: The result of `second`, if it is known.
    known: np.ndarray | None = None

    def second(self, pooled: bool) -> np.ndarray:
        """Return each feature's E[precision * coefficients coefficients'], or if `pooled`, their sum."""
        if self.known is not None and (pooled or self.known.shape[1] > 1):
            return self.known.sum(axis=1, keepdims=True) if pooled else self.known
        second = stacks.products(self.linear, 1 / self.precision, pooled)
        if self.spread:
            second += stacks.products(self.spread.deviations, np.ones(len(self.precision)), pooled)
            second += self.spread.root.squared(self.spread.shares, pooled)
        return second


def coefficients(values: Values) -> np.ndarray:
    """Gather drawn values' offsets, slopes and loadings."""
    parts = [values["offset"][None], *(values[name].T for name in ("slopes", "loadings") if name in values)]
    return np.concatenate(parts, out=np.empty((sum(map(len, parts)), len(values["offset"]))))


def by_name(gathered: np.ndarray, fixed: int) -> Values:
    """Undo `coefficients`, of which the first few are the offsets and slopes."""
    values = {"offset": gathered[0], "loadings": gathered[fixed:].T}
    return values | {"slopes": gathered[1:fixed].T} if fixed > 1 else values


def moments(values: Values) -> Moments:
    """Return the moments of drawn values."""
    precision, linear = np.exp(values["precision"]), coefficients(values)
    linear *= precision
    return Moments(values["precision"], precision, linear)


def precisions_prior(family: Family, loading_weight: float, values: Values) -> tuple[float, float]:
    """Return the total shape of the precisions' priors given the coefficients in use, and of precision * rate."""
    (mean_0, weight_0, shape_0, rate_0), loadings = family.prior, values["loadings"]
    squares = weight_0 * (values["offset"] - mean_0) ** 2 + loading_weight * np.einsum(
        "ja,ja->j", loadings, loadings
    )
    count = len(squares) + loadings.shape[1] * int(
        values["relevant"].sum() if "relevant" in values else len(squares)
    )
    if "slopes" in values:
        squares, count = (
            squares + np.vecdot(values["slopes"], values["slopes"]),
            count + values["slopes"].size,
        )
    return shape_0.sum() + count / 2, np.exp(values["precision"]) @ (rate_0 + squares / 2)


class Reading(NamedTuple):
    """What each row's observed cells say about its scores.

    ::

        log p(y_i | f, u) = constant_i + count_i log(u) / 2 - u (squares_i - 2 shift_i . f + f' curvature_i f) / 2
    """

    count: Any  # type: ignore[assignment]
    constant: np.ndarray
    squares: np.ndarray
    shift: np.ndarray
    curvature: np.ndarray


def read(design: Any, moments: Moments, covariates: np.ndarray) -> Reading:
    """Sum the cells' log densities by row. Complete rows share one curvature."""
    second, first = moments.second(pooled=design.complete), design.project(moments.linear.T)
    (n, size), fixed = first.shape, 1 + covariates.shape[1]
    if design.complete:
        count, log_precision = float(len(moments.precision)), moments.log_precision.sum()
    else:
        count, log_precision, second = (
            design.counts,
            design.mask @ moments.log_precision,
            second @ design.mask.T,
        )
    known = np.zeros((size, n))
    known[0], known[1:fixed] = 1, covariates.T
    products = stacks.times(second, known).T
    squares = design.row_squares(moments.precision)
    squares += np.vecdot(products[:, :fixed] - 2 * first[:, :fixed], known[:fixed].T)
    constant = design.log_base + (log_precision - count * LOG_2PI) / 2
    shift = first[:, fixed:] - products[:, fixed:]
    return Reading(count, constant, squares, shift, second[stacks.corner(size, size - fixed)])


def sums(design: Any, scores: np.ndarray, noise: np.ndarray | None = None, spread: Any = None) -> tuple:
    """Return `Posterior`'s sums over observed cells: of u y^2, u y w and u w w'.

    `scores` holds (c, f), and `spread` is u Var(f).
    """
    regressors = np.ones((1 + scores.shape[1], len(scores)))
    regressors[1:] = scores.T
    squares = design.pooled[0, 2] if noise is None else design.column_squares(noise)
    noise = regressors[0] if noise is None else noise
    gram = stacks.products(regressors, noise, pooled=design.complete)
    if spread is not None:
        gram[stacks.corner(len(regressors), len(stacks.layout_of(spread).places))] += spread
    return squares, design.cross(regressors * noise), gram if design.complete else gram @ design.mask


class Posterior:
    """The Normal-Gamma conditional of every feature, both with and without its loadings.

    With w = (1, c, f), K the prior precision of the coefficients and sums over observed cells::

        root' root = (K + sum u w w')^-1      effects = root (K prior_mean + sum u y w)
        shape      = shape_0 + n / 2          rate    = rate_0 + (sum u y^2 + weight_0 mean_0^2 - |effects|^2) / 2

    The root is triangular and the loadings come last, so the model without them is the same with their
    effects set to zero.
    """

    def __init__(self, family: Family, loading_weight: float, covariates: int, *sums: np.ndarray) -> None:
        self.prior, self.loading_weight, self.sums, self.fixed = (
            family.prior,
            loading_weight,
            sums,
            1 + covariates,
        )
        (mean_0, weight_0, *_), (counts, squares, cross, gram) = self.prior, sums
        # Features that have the same prior and no missing cells share one matrix.
        total = gram + (0 * weight_0 if (weight_0 != weight_0[0]).any() else 0)
        diagonal, weights = (
            stacks.layout(len(cross)).places.diagonal(),
            np.full((len(cross), 1), loading_weight),
        )
        weights[: self.fixed] = 1
        total[0] += weight_0[: total.shape[1]]
        total[diagonal[1:]] += weights[1:]
        self.root, target = stacks.Roots.inverting(total), cross.copy()
        target[0] += weight_0 * mean_0
        self.effects, self.volumes = self.root.times(target), self.root.log_diagonals + np.log(weights) / 2
        self.shape, self.rate, self.rate_without, gain = _rates(
            self.prior, counts, squares, self.effects, self.fixed
        )
        self.log_bayes = gain + self.volumes[self.fixed :].sum(axis=0)

    def draw(self, rng: np.random.Generator, relevant: np.ndarray | None = None) -> Values:
        """Draw the precisions, then the coefficients. Loadings that are left out come from the prior."""
        used = np.ones(len(self.shape), bool) if relevant is None else relevant != 0
        rate = np.where(used, self.rate, self.rate_without)
        log_precision, effects, unused = _draw(boxed(rng), self.shape, rate, self.effects, used, self.fixed)
        drawn = self.root.times(effects, transposed=True)
        drawn[self.fixed :] += unused * self.loading_weight**-0.5
        return by_name(drawn, self.fixed) | {"precision": log_precision}

    def expected(self, inclusion: np.ndarray | None = None) -> tuple[Moments, float]:
        """Return the moments, mixing the two models by `inclusion`, and the divergence from the prior.

        Since q = prior * likelihood / marginal, that is the expected log-likelihood less the log marginal.
        """
        (counts, squares, cross, gram), shares = self.sums, np.ones(self.effects.shape)
        inclusion = shares[0] if inclusion is None else inclusion
        shares[self.fixed :], rates = inclusion, (self.shape, self.rate, self.rate_without)
        log_precision, precision, linear, deviations = _mixed(*rates, inclusion, self.effects, self.fixed)
        spread = Spread(self.root, shares, self.root.times(deviations, transposed=True))
        found = Moments(log_precision, precision, self.root.times(linear, transposed=True), spread)
        found = found._replace(known=(second := found.second(pooled=gram.shape[1] == 1)))
        distance = precision @ squares - 2 * np.vdot(found.linear, cross) + stacks.traces(gram, second).sum()
        log_marginal = _log_marginal(self.prior, self.shape, self.rate_without) + inclusion @ self.log_bayes
        log_marginal += np.sum(self.volumes[: self.fixed] + np.zeros(len(counts)))
        return found, float((counts @ log_precision - distance) / 2 - log_marginal)


@kernel
def _rates(
    prior: np.ndarray, counts: np.ndarray, squares: np.ndarray, effects: np.ndarray, fixed: int
) -> tuple:
    """Return the shape, the rates with and without the loadings, and what those add to the log marginal's last term."""
    p = len(counts)
    shape, rate, without, gain = np.zeros(p), np.zeros(p), np.zeros(p), np.zeros(p)
    for a in range(len(effects)):
        stacks.add_product(without if a < fixed else rate, effects[a], effects[a], 1.0)
    for j in range(p):
        residual = squares[j] + prior[1, j] * prior[0, j] ** 2 - without[j]
        shape[j], without[j] = prior[2, j] + counts[j] / 2, prior[3, j] + abs(residual) / 2
        rate[j] = prior[3, j] + abs(residual - rate[j]) / 2
    for j in range(p):
        gain[j] = shape[j] * log(without[j] / rate[j])
    return shape, rate, without, gain


@kernel
def _log_marginal(prior: np.ndarray, shape: np.ndarray, rate: np.ndarray) -> float:
    """Add up the features' log marginals, but for the powers of 2 pi and the root's volume."""
    total = 0.0
    for j in range(len(shape)):
        total += log(prior[1, j]) / 2 + log_rising(prior[2, j], shape[j] - prior[2, j])
        total += prior[2, j] * log(prior[3, j]) - shape[j] * log(rate[j])
    return total


@kernel
def _draw(
    box: Any, shape: np.ndarray, rate: np.ndarray, effects: np.ndarray, used: np.ndarray, fixed: int
) -> tuple:
    """Return the log precisions, the effects with their noise, and the noise of the loadings that are not `used`."""
    size, p = effects.shape
    precision, sigma, unused = draw_log_gammas(box, shape), np.empty(p), np.empty((size - fixed, p))
    for j in range(p):
        precision[j] = max(precision[j], -575.0) - log(rate[j])
    for j in range(p):
        sigma[j] = exp(-precision[j] / 2)
    noisy = standard_normals(box, size, p)
    for a in range(size):
        for j in range(p):
            noise, own = noisy[a, j] * sigma[j], used[j] | (a < fixed)
            noisy[a, j] = effects[a, j] + noise if own else 0.0
            if a >= fixed:
                unused[a - fixed, j] = 0.0 if own else noise
    return precision, noisy, unused


@kernel
def _mixed(shape: Any, rate: Any, without: Any, inclusion: Any, effects: Any, fixed: int) -> tuple:
    """Return E log precision and E precision, and the effects of E[precision * coefficients] and of the deviations."""
    size, p = effects.shape
    log_precision, precision, own, apart = np.empty(p), np.empty(p), np.empty(p), np.empty(p)
    linear, deviations = np.zeros((size, p)), np.zeros((size, p))
    for j in range(p):
        log_precision[j] = psi(shape[j]) - inclusion[j] * log(rate[j]) - (1 - inclusion[j]) * log(without[j])
    for j in range(p):
        own[j], other = inclusion[j] * shape[j] / rate[j], (1 - inclusion[j]) * shape[j] / without[j]
        precision[j], apart[j] = own[j] + other, np.sqrt(own[j] * other / (own[j] + other))
    for a in range(size):
        stacks.add_product(linear[a], precision if a < fixed else own, effects[a], 1.0)
        stacks.add_product(deviations[a], apart, effects[a], 1.0 * (a >= fixed))
    return log_precision, precision, linear, deviations
