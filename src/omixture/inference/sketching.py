"""The compiled updates of `sketch.py`. A search makes thousands, so every loop runs along the samples' axis.

Sample i has regressors t = (the indicators of z, the shared factors g) and, in each block, known columns x: any
covariates, and the scores. As in `model/factors/latent.py`, with s = (t, x)::

    E log p(scores | t, v) = constant + q log(v) / 2 - v s' form s / 2
"""

from typing import Any, NamedTuple

import numpy as np

from omixture.model.allocation.prevalences import dirichlet
from omixture.model.factors import latent, tails
from omixture.model.sharing import add_integral
from omixture.numerics.jit import kernel
from omixture.numerics.special import exp, log
from omixture.numerics.stacks import add_product

#: The first guess at a shared factor is shrunk by this much, and has this variance. Without some doubt, the
#: first loadings would explain more than the blocks do share.
SHRINKAGE, DOUBT = 0.9, 0.2


class Blocks(NamedTuple):
    """Sketched blocks. Every array has a first axis for them."""

    #: Columns x samples.
    known: np.ndarray
    #: The block's weight for each sample that has it, and zero for the others.
    weights: np.ndarray
    #: The degrees of freedom of the scores' tails.
    degrees: np.ndarray
    priors: latent.Prior


@kernel
def ascend(blocks: Blocks, alpha: Any, offsets: Any, membership: Any, iterations: int, least: float) -> tuple:
    """Do as `cavi.begin` and `cavi.ascend`, where there are only sketches and a Dirichlet prior.

    `offsets` are added to the log weights. Stop at a gain below `least`.
    """
    (k, n), elbo, ones = membership.shape, np.empty(iterations), np.ones(membership.shape[1])
    moments, distances = begin(blocks, membership)
    for iteration in range(iterations):
        prevalences, q = dirichlet(alpha, membership @ ones), update(blocks, moments)
        membership = np.empty((k, n))
        for c in range(k):
            for i in range(n):
                membership[c, i] = offsets[c, i] + prevalences[1][c]
        products, mean, variance = weigh(blocks, q[0], q[1], distances, membership)
        elbo[iteration] = _normalise_columns(membership) - prevalences[2] - q[2]
        if iteration + 1 == iterations or (iteration and not elbo[iteration] - elbo[iteration - 1] >= least):
            break
        moments, distances = expect(blocks, membership, q[0], products, mean, variance)
    return prevalences, q, distances, membership, elbo[: iteration + 1]


@kernel
def begin(blocks: Blocks, membership: np.ndarray) -> tuple:
    """Return the first moments and distances."""
    means, pairs = _regressors(membership, *first_guess(blocks, membership))
    return _moments(blocks.known, blocks.weights, len(membership), means, pairs), first_distances(blocks)


@kernel
def first_distances(blocks: Blocks) -> np.ndarray:
    """Return the distances at which every scale v is one."""
    distances = np.empty(blocks.weights.shape)
    for b in range(len(distances)):
        distances[b] = blocks.priors.q[b]
    return distances


@kernel
def update(blocks: Blocks, moments: np.ndarray) -> tuple:
    """Return each block's form and constant, given its sum of v E[s s'], and the divergence from the prior."""
    forms, constants, kl, p = np.empty(moments.shape), np.empty(len(moments)), 0.0, blocks.priors
    for b in range(len(moments)):
        prior = latent.Prior(p.weights[b], p.powers[b], p.q[b], p.n[b], p.constant[b], p.log_marginal[b])
        constants[b], own_kl = latent.expected(prior, latent.solve(prior.weights, moments[b]), forms[b])
        kl += own_kl
    return forms, constants, kl


@kernel
def weigh(blocks: Blocks, forms: np.ndarray, constants: np.ndarray, distances: Any, out: Any) -> tuple:
    """Add the log-likelihood to clusters x samples, with g integrated out as in `sharing.integrate`.

    Return each block's t-by-x part of the form times x, followed by x' form x; and g's mean and variance.
    """
    (k, n), (count, width, _) = out.shape, blocks.known.shape
    size = forms.shape[1] - width
    products, scale, base = np.empty((count, size + width, n)), np.empty(n), np.empty(n)
    slope, curvature = np.zeros((size - k, k, n)), np.zeros((size - k, size - k, n))
    for b in range(count):
        form, x, product, degrees, q = (
            forms[b],
            blocks.known[b],
            products[b],
            blocks.degrees[b],
            blocks.priors.q[b],
        )
        np.dot(form[size:].T, x, product)
        squares, peak = product[size], constants[b] + tails.log_normaliser(degrees, q)
        for i in range(n):
            squares[i] *= x[0, i]
        for a in range(1, width):
            for i in range(n):
                squares[i] += product[size + a, i] * x[a, i]
        for i in range(n):
            v = tails.mean(degrees, q, distances[b, i])
            scale[i] = blocks.weights[b, i] * v
            log_terms = peak + tails.log_terms(degrees, q, distances[b, i], v)
            base[i] = blocks.weights[b, i] * log_terms - scale[i] * squares[i] / 2
        for c in range(k):
            _add_term(out[c], scale, product[c], form[c, c] / 2)
            for i in range(n):
                out[c, i] += base[i]
            for a in range(k, size):
                _add_term(slope[a - k, c], scale, product[a], form[c, a])
        for a in range(k, size):
            for other in range(k, size):
                for i in range(n):
                    curvature[a - k, other - k, i] += scale[i] * form[a, other]
    mean, _, variance = add_integral(slope, curvature, out)
    return products, mean, variance


@kernel
def _add_term(out: np.ndarray, scale: np.ndarray, product: np.ndarray, constant: float) -> None:
    for i in range(len(out)):
        out[i] -= scale[i] * (product[i] + constant)


@kernel
def expect(blocks: Blocks, membership: Any, forms: Any, products: Any, mean: Any, variance: Any) -> tuple:
    """Return each block's sum of v E[s s'], and each sample's E[s' form s], from which its v is updated."""
    (k, n), count, (means, pairs) = membership.shape, len(forms), _regressors(membership, mean, variance)
    size, coefficients = len(means), np.empty((count, len(pairs)))
    for b in range(count):
        for pair in range(len(pairs)):
            left, right = _pair(k, size, pair)
            coefficients[b, pair] = forms[b, left, right] * (2 if left < k <= right else 1)
    distances, scales = coefficients @ pairs, np.empty((count, n))
    for b in range(count):
        for a in range(size):
            add_product(distances[b], means[a], products[b, a], 2.0)
        degrees, q = blocks.degrees[b], blocks.priors.q[b]
        for i in range(n):
            distances[b, i] += products[b, size, i]
            scales[b, i] = blocks.weights[b, i] * tails.mean(degrees, q, distances[b, i])
    return _moments(blocks.known, scales, k, means, pairs), distances


@kernel
def _pair(k: int, size: int, number: int) -> tuple[int, int]:
    """Return one of `Message.pairs`."""
    return (number, number) if number < k else ((number - k) // (size - k), k + (number - k) % (size - k))


@kernel
def _regressors(membership: np.ndarray, mean: np.ndarray, variance: np.ndarray) -> tuple:
    """Return E[t], and E[t t'] at each `_pair`."""
    shared, k, n = mean.shape
    means, pairs = np.zeros((k + shared, n)), np.zeros((k + (k + shared) * shared, n))
    for c in range(k):
        for i in range(n):
            means[c, i] = pairs[c, i] = membership[c, i]
        for a in range(shared):
            add_product(pairs[k + c * shared + a], membership[c], mean[a, c], 1.0)
            add_product(means[k + a], membership[c], mean[a, c], 1.0)
    for a in range(shared):
        for b in range(shared):
            second = pairs[k + (k + a) * shared + b]
            for i in range(n):
                second[i] = variance[a, b, i]
            for c in range(k):
                add_product(second, pairs[k + c * shared + a], mean[b, c], 1.0)
    return means, pairs


@kernel
def _moments(known: np.ndarray, scales: np.ndarray, k: int, means: np.ndarray, pairs: np.ndarray) -> Any:
    (count, width, n), size = known.shape, len(means)
    moments, sums = np.zeros((count, size + width, size + width)), scales @ pairs.T
    scaled = np.empty((width, n))
    for b in range(count):
        for a in range(width):
            for i in range(n):
                scaled[a, i] = scales[b, i] * known[b, a, i]
        latent.place(moments[b], means @ scaled.T, known[b] @ scaled.T)
        for pair in range(len(pairs)):
            left, right = _pair(k, size, pair)
            moments[b, left, right] = moments[b, right, left] = sums[b, pair]
    return moments


@kernel
def first_guess(blocks: Blocks, membership: np.ndarray) -> tuple:
    """Return a mean and variance for g: the leading components of all the blocks' whitened residuals."""
    (k, n), (count, width, _), priors = membership.shape, blocks.known.shape, blocks.priors
    shared = priors.weights.shape[1] - width - k
    mean, variance = np.zeros((shared, k, n)), np.zeros((shared, shared, n))
    if not shared:
        return mean, variance
    moments = _moments(blocks.known, blocks.weights, k, *_regressors(membership, mean, variance))
    residuals, columns, row = np.zeros((priors.q.sum(), n)), np.zeros((k + shared + width, n)), 0
    for b in range(count):
        if priors.powers[b, k]:
            for i in range(n):
                for c in range(k):
                    columns[c, i] = membership[c, i] * np.sqrt(blocks.weights[b, i])
                for a in range(width):
                    columns[k + shared + a, i] = blocks.known[b, a, i] * np.sqrt(blocks.weights[b, i])
            np.dot(
                latent.solve(priors.weights[b], moments[b])[-priors.q[b] :],
                columns,
                residuals[row : row + priors.q[b]],
            )
            row += priors.q[b]
    for a in range(shared):
        leading = _take_leading(residuals)
        scale = SHRINKAGE * np.sqrt(n / max(leading @ leading, 1.0))
        for i in range(n):
            variance[a, a, i] = DOUBT
            for c in range(k):
                mean[a, c, i] = scale * leading[i]
    return mean, variance


@kernel
def _take_leading(rows: np.ndarray) -> np.ndarray:
    """Remove the rows' leading component, and return it. A high power of their Gram matrix has its axis in each row."""
    power, top = rows @ rows.T, 0
    for _ in range(7):
        for a in range(len(rows)):
            top = a if power[a, a] > power[top, top] else top
        largest, flat = max(power[top, top], 1e-100), power.reshape(-1)
        for cell in range(len(flat)):
            flat[cell] /= largest
        power = power @ power
    axis, length = power[top : top + 1], np.sqrt(max(power[top] @ power[top], 1e-100))
    leading = (axis @ rows)[0]
    for i in range(len(leading)):
        leading[i] /= length
    for a in range(len(rows)):
        for i in range(len(leading)):
            rows[a, i] -= axis[0, a] / length * leading[i]
    return leading


@kernel
def _normalise_columns(weights: np.ndarray) -> float:
    """Do as `random.normalise` for each column, and return the sum of its results."""
    k, n = weights.shape
    largest, totals, result = np.full(n, -np.inf), np.zeros(n), 0.0
    for c in range(k):
        for i in range(n):
            largest[i] = max(largest[i], weights[c, i])
    for c in range(k):
        for i in range(n):
            # A smaller share could only slow the products that it enters.
            weights[c, i] = exp(weights[c, i] - largest[i]) if weights[c, i] > largest[i] - 100 else 0.0
            totals[i] += weights[c, i]
    for i in range(n):
        result += largest[i] + log(totals[i])
        totals[i] = 1 / totals[i]
    for c in range(k):
        for i in range(n):
            weights[c, i] *= totals[i]
    return result
