"""Moves along the directions that a factor model's likelihood cannot see.

For any invertible B, the likelihood is unchanged by

::

    loadings -> loadings B        scores -> B^-1 scores        precision -> B' precision B

Only the priors pin B down, so alternating between scores and loadings takes hundreds of steps to
move it. With L = loading_weight * loadings' T loadings, over the p features that have loadings, those
priors make

::

    B' (L + (1 + m) precision) B ~ Wishart(p + q + 2 + m, I)

independent of all that B leaves unchanged. Drawing B so is a generalised Gibbs step (Liu and Sabatti, 2000),
and that matrix's mean maximises the ELBO.
"""

from typing import cast

import numpy as np

from omixture.families.base import Values
from omixture.model.component import Statistics
from omixture.model.factors import latent
from omixture.model.factors.regression import Moments, Spread
from omixture.numerics import stacks
from omixture.numerics.jit import boxed
from omixture.numerics.linalg import inverse_root, inverse_upper


def draw(rng: np.random.Generator, values: Values, loading_weight: float, m: float) -> Values:
    """Draw B and apply it to values whose ``loadings`` include those left out, which do not move."""
    loadings, precision, used = (
        values["loadings"].T,
        values["factor_precision"],
        values.get("relevant", 1) != 0,
    )
    weights, q = loading_weight * used * np.exp(values["precision"]), len(loadings)
    degrees = np.count_nonzero(weights) + q + latent.EXTRA_DEGREES + m
    # A rotation would change nothing that matters, so B is triangular.
    root = inverse_root(loadings * weights @ loadings.T + (1 + m) * precision)
    change = root.T @ latent.draw_bartlett(boxed(rng), float(degrees), q).T
    inverse, loadings = inverse_upper(change).T, np.where(used, change.T @ loadings, loadings)
    moved = {name: values[name] @ inverse for name in (*latent.COEFFICIENTS, "scores") if name in values}
    return values | moved | {"loadings": loadings.T, "factor_precision": change.T @ precision @ change}


def optimise(
    statistics: Statistics, moments: Moments, density: latent.Density, loading_weight: float, m: float
) -> Statistics:
    """Apply the best B, under the approximation that gave these statistics, to them."""
    counts, cell_squares, cross, gram, n, sums = statistics
    q, used = len(density.precision), cast(Spread, moments.spread).shares[-1].sum()
    scatter = (
        loading_weight * stacks.unpacked(moments.second(pooled=True))[-q:, -q:] + (1 + m) * density.precision
    )
    # The symmetric root turns the scores least, so a converged approximation stays where it is.
    variances, axes = np.linalg.eigh(scatter / (used + q + latent.EXTRA_DEGREES + m))
    features, clusters = np.eye(len(cross)), np.eye(len(sums))
    features[-q:, -q:] = clusters[-q:, -q:] = (axes * np.sqrt(variances)) @ axes.T
    return (
        counts,
        cell_squares,
        features @ cross,
        stacks.congruent(gram, features),
        n,
        clusters @ sums @ clusters,
    )
