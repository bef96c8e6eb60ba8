"""Small data sets and quick fits for the tests."""

import warnings

import numpy as np
import pandas as pd
import xarray as xr

import omixture as om

METHODS = ["gibbs", "collapsed", "tempered", "cavi"]


def separated(n=60, p=8, k=3, seed=0, gap=6.0):
    """A table whose clusters are far apart and of different sizes, and their labels."""
    rng = np.random.default_rng(seed)
    labels = rng.permutation(
        np.repeat(np.arange(k), np.diff(np.round(n * np.linspace(0, 1, k + 1) ** 0.7)).astype(int))
    )
    values = gap * rng.normal(size=(k, p))[labels] + rng.normal(size=(n, p))
    return pd.DataFrame(values, [f"s{i:03}" for i in range(n)], [f"f{j}" for j in range(p)]), labels


def quick(mixture, method="gibbs", **options):
    """Fit briefly. Short chains fail their diagnostics, which is not what most tests are about."""
    options = {
        "draws": 40,
        "tune": 20,
        "chains": 2,
        "cores": 1,
        "random_seed": 0,
        "progressbar": False,
    } | options
    with warnings.catch_warnings(action="ignore", category=om.ConvergenceWarning):
        return mixture.fit(method, **options)


def default(model, method=None, **options):
    """Fit with the default run length, on one core, without the warning."""
    return quick(model, method, **{"draws": None, "tune": None, "chains": None} | options)


def assert_same_fit(fit, other):
    """Require every draw, probability and kept state to be equal to the last bit."""
    assert fit.complete
    xr.testing.assert_equal(fit.idata, other.idata)
    np.testing.assert_equal(fit.draws.states, other.draws.states)
