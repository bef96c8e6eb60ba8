"""Moves along the directions that a factor model's likelihood cannot see.

For any invertible B, the likelihood is unchanged by

::

    loadings -> loadings B        scores -> B^-1 scores        precision -> B' precision B

Only the priors pin B down, so alternating between scores and loadings takes hundreds of steps to
move it. With L = p loadings' T loadings, over the m features that have loadings, those priors and
the Jacobian give B a density, against the group's invariant measure, under which

::

    B B' ~ Wishart(m + q + 2, (L + precision)^-1)

Drawing B from it is a generalised Gibbs step (Liu and Sabatti, 2000), and its mean maximises the ELBO.
"""

import numpy as np

from omixture.families.base import Values
from omixture.model.component import Statistics
from omixture.model.factors import latent
from omixture.model.factors.regression import Moments
from omixture.numerics.linalg import inverse_roots


def draw(rng: np.random.Generator, values: Values) -> Values:
    """Draw B and apply it to values whose ``loadings`` include those left out, which do not move."""
    loadings, (p, q) = values["loadings"].copy(), values["loadings"].shape
    included = np.flatnonzero(values["relevant"]) if "relevant" in values else slice(None)
    used, precision = loadings[included], values["factor_precision"]
    scatter = p * (used.T * np.exp(values["precision"][included])) @ used + precision
    rotation, triangle = np.linalg.qr(rng.standard_normal((q, q)))
    bartlett = latent.draw_bartlett(rng, len(used) + q + latent.EXTRA_DEGREES, q)
    change = inverse_roots(scatter[None])[0].T @ bartlett @ (rotation * np.sign(triangle.diagonal()))
    loadings[included] = used @ change
    mean = np.linalg.solve(change, values["factor_mean"].T).T.copy()
    precision = change.T @ precision @ change
    return values | {"loadings": loadings, "factor_mean": mean, "factor_precision": precision}


def optimise(statistics: Statistics, moments: Moments, density: latent.Density) -> Statistics:
    """Apply the best B, under the approximation that gave these statistics, to them."""
    totals, cross, gram, counts, sums, squares = statistics
    p, q = len(cross), len(squares)
    scatter = p * moments.second(pooled=True)[0, 1:, 1:] + density.precision
    # The symmetric root turns the scores least, so a converged approximation stays where it is.
    variances, axes = np.linalg.eigh(scatter / (moments.inclusion.sum() + q + latent.EXTRA_DEGREES))
    inverse = np.eye(q + 1)
    inverse[1:, 1:] = scores = (axes * np.sqrt(variances)) @ axes.T
    return totals, cross @ inverse, inverse @ gram @ inverse, counts, sums @ scores, scores @ squares @ scores
