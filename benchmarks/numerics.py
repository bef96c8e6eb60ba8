"""Each hand-written numeric routine beside the library call that it replaces. One stays only if it is quicker."""

import math
from functools import partial
from operator import matmul

import numpy as np
from measure import best_time, show
from numba import njit
from scipy import sparse, special, stats
from sklearn.metrics import adjusted_rand_score
from threadpoolctl import threadpool_limits

from omixture.data.designs import LevelDesign, power_design
from omixture.inference.agreement import adjusted_rand
from omixture.inference.gibbs import draw_labels
from omixture.numerics import special as ours
from omixture.numerics import stacks
from omixture.numerics.jit import OPTIONS, boxed
from omixture.numerics.random import draw_log_gammas, normalise

K = 5


def in_a_loop(function):
    """Scalar functions are used inside kernels, where NumPy's vectorised ones cannot be."""

    @njit(**OPTIONS)
    def total(x):
        found = 0.0
        for i in range(len(x)):
            found += function(x[i])
        return found

    return total


def pairs(rng):
    x, weights = rng.gamma(5, size=5000), rng.normal(size=(5000, K))
    scalars = {
        "log": (ours.log, math.log),
        "exp": (ours.exp, math.exp),
        "log_gamma": (ours.log_gamma, math.lgamma),
    }
    for name, functions in scalars.items():
        own, theirs = map(in_a_loop, functions)
        yield f"{name}, in a kernel", "math", partial(own, x), partial(theirs, x)
    yield "gammaln", "SciPy", lambda: ours.gammaln(x), lambda: special.gammaln(x)
    yield "digamma", "SciPy", lambda: ours.digamma(x), lambda: special.digamma(x)
    yield (
        "log Gamma draws",
        "NumPy",
        lambda: draw_log_gammas(boxed(rng), x),
        lambda: np.log(rng.standard_gamma(x)),
    )
    yield "normalise", "SciPy", lambda: normalise(weights.copy()), lambda: special.softmax(weights, axis=1)
    shares = special.softmax(weights, axis=1)
    yield (
        "label draws",
        "NumPy",
        lambda: draw_labels(rng, shares),
        lambda: (shares.cumsum(1) < rng.random((5000, 1))).sum(1),
    )
    matrices = stats.wishart(15, np.eye(12)).rvs(500, rng)
    stack = np.hstack(list(map(stacks.packed, matrices)))
    yield (
        "inverse roots",
        "NumPy",
        lambda: stacks.Roots.inverting(stack.copy()),
        lambda: np.linalg.inv(np.linalg.cholesky(matrices)),
    )
    first, second = rng.integers(K, size=(2, 5000))
    yield (
        "adjusted Rand index",
        "scikit-learn",
        lambda: adjusted_rand(first, second),
        lambda: adjusted_rand_score(first, second),
    )

    n, p = 5000, 300
    rows, ones, out, members = np.arange(n), np.ones(n), np.zeros((n, K)), np.eye(K)[first]
    values, codes = rng.normal(size=(n, p)), rng.integers(3, size=(n, p), dtype=np.int16)
    thin = sparse.random_array((n, p), density=0.05, rng=rng, format="csr")
    designs = {
        "dense": (power_design(values, rows, 2), np.hstack([values, values**2]), "BLAS"),
        "sparse": (power_design(thin, rows, 2), sparse.hstack([thin, thin**2], "csr"), "SciPy"),
        "level": (
            LevelDesign(codes, rows, 3, ones, ones),
            np.hstack([codes == c for c in range(3)]) * 1.0,
            "BLAS",
        ),
    }
    for name, (design, statistics, library) in designs.items():
        natural, flat = rng.normal(size=(K, 3, p)), rng.normal(size=(statistics.shape[1], K))
        own = partial(design.add_log_likelihood, natural, ones, out)
        yield f"{name} log-likelihood", library, own, partial(matmul, statistics, flat)
        yield (
            f"{name} totals",
            library,
            partial(design.totals, members),
            partial(matmul, members.T, statistics),
        )


@threadpool_limits.wrap(1)
def routines():
    rows = []
    for name, library, *calls in pairs(np.random.default_rng(0)):
        own, theirs = (1e6 * best_time(call, 100) for call in calls)
        rows.append(
            {"routine": name, "against": library, "ours": own, "theirs": theirs, "ratio": theirs / own}
        )
    show("Microseconds a call", rows)
