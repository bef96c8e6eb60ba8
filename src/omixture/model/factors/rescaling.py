"""Moves along the directions that a factor model's likelihood cannot see.

For any invertible B, the likelihood is unchanged by

::

    loadings -> loadings B        scores -> B^-1 scores        precision -> B' precision B

Only the priors pin B down, so alternating between scores and loadings takes hundreds of steps to
move it. With L = loading_weight * loadings' T loadings, over the p features that have loadings, those
priors and the Jacobian give B a density, against the group's invariant measure, under which

::

    B B' ~ Wishart(p + q + 2 + m, (L + (1 + m) precision)^-1)

Drawing B from it is a generalised Gibbs step (Liu and Sabatti, 2000), and its mean maximises the ELBO.
"""

import numpy as np

from omixture.families.base import Values
from omixture.model.component import Statistics
from omixture.model.factors import latent
from omixture.model.factors.regression import Moments
from omixture.numerics.linalg import inverse_roots


def draw(rng: np.random.Generator, values: Values, loading_weight: float, m: float) -> Values:
    """Draw B and apply it to values whose ``loadings`` include those left out, which do not move."""
    loadings, q = values["loadings"].copy(), values["loadings"].shape[1]
    included = np.flatnonzero(values["relevant"]) if "relevant" in values else slice(None)
    used, precision = loadings[included], values["factor_precision"]
    scatter = loading_weight * (used.T * np.exp(values["precision"][included])) @ used + (1 + m) * precision
    rotation, triangle = np.linalg.qr(rng.standard_normal((q, q)))
    bartlett = latent.draw_bartlett(rng, len(used) + q + latent.EXTRA_DEGREES + m, q)
    change = inverse_roots(scatter[None])[0].T @ bartlett @ (rotation * np.sign(triangle.diagonal()))
    loadings[included], inverse = used @ change, np.linalg.inv(change).T
    moved = {name: values[name] @ inverse for name in (*latent.COEFFICIENTS, "scores") if name in values}
    return values | moved | {"loadings": loadings, "factor_precision": change.T @ precision @ change}


def optimise(
    statistics: Statistics, moments: Moments, density: latent.Density, loading_weight: float, m: float
) -> Statistics:
    """Apply the best B, under the approximation that gave these statistics, to them."""
    counts, cell_squares, cross, gram, n, regressor_gram, sums, squares = statistics
    q = len(squares)
    scatter = loading_weight * moments.second(pooled=True)[0, -q:, -q:] + (1 + m) * density.precision
    # The symmetric root turns the scores least, so a converged approximation stays where it is.
    variances, axes = np.linalg.eigh(scatter / (moments.shares[0].sum() + q + latent.EXTRA_DEGREES + m))
    inverse = np.eye(gram.shape[1])
    inverse[-q:, -q:] = scores = (axes * np.sqrt(variances)) @ axes.T
    features = counts, cell_squares, cross @ inverse, inverse @ gram @ inverse
    return *features, n, regressor_gram, sums @ scores, scores @ squares @ scores
