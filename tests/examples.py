"""A small study that has a block of every family."""

import numpy as np
import pandas as pd

import omixture as om

N = 48
GROUP = (np.arange(N) % 3 == 0)[:, None]
DEPTH = np.linspace(1, 2, N)


def every_family(rng):
    def gappy(values):
        return pd.DataFrame(values).mask(rng.random((N, 4)) < 0.1).iloc[rng.integers(3) :]

    counts = rng.poisson(DEPTH[:, None] * (3 + 6 * GROUP * [1, 1, 0, 0]))
    blocks = {
        "normal": (om.Normal(factors=0), rng.normal(3 * GROUP, 1, (N, 4))),
        "factors": (om.Normal(factors=1), rng.normal(3 * GROUP, 1, (N, 4))),
        "known": (om.KnownVarianceNormal(1.0, 0.0, 4.0), rng.normal(GROUP, 1, (N, 4))),
        "binary": (om.Bernoulli(), (rng.random((N, 4)) < 0.2 + 0.6 * GROUP) * 1),
        "levels": (om.Categorical(), rng.integers([2, 3, 4, 2], size=(N, 4)) + GROUP),
        "grades": (om.Ordinal(factors=1), rng.integers(3, size=(N, 4)) + GROUP),
        "calls": (om.Bernoulli(factors=1), (rng.random((N, 4)) < 0.2 + 0.6 * GROUP) * 1),
        "intensities": (om.Normal(), np.exp(rng.normal(2 * GROUP, 1.5, (N, 4))).clip(0.8)),
        "logs": (om.LogCounts(factors=0), counts),
        "rates": (om.Poisson(exposure=pd.Series(DEPTH)), counts),
        "spread": (om.NegativeBinomial(), counts),
    }
    families = {name: family for name, (family, _) in blocks.items()}
    return {name: gappy(values) for name, (_, values) in blocks.items()}, {
        "families": families,
        "shared_factors": 1,
    }
