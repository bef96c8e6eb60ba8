"""Any shape, family and pattern of gaps gives a valid result or a clear error."""

import numpy as np
import pytest
from helpers import METHODS, quick
from hypothesis import given, settings
from hypothesis import strategies as st

import omixture as om

FAMILIES = {
    "normal": "normal",
    "factors": om.Normal(factors=2),
    "given": om.Normal(0, 1, 2, 1),
    "known": om.KnownVarianceNormal(1, 0, 4),
    "bernoulli": "bernoulli",
    "beta": om.Bernoulli(1, 1),
    "categorical": "categorical",
    "dirichlet": om.Categorical(0.5),
    "counts": "counts",
    "poisson": om.Poisson(1, 1, "depth"),
    "overdispersed": om.NegativeBinomial(),
}


@st.composite
def problems(draw):
    n, rng = draw(st.integers(1, 25)), np.random.default_rng(draw(st.integers(0, 1000)))
    data, families = {}, {}
    for name in draw(st.lists(st.sampled_from(sorted(FAMILIES)), min_size=1, max_size=3, unique=True)):
        families[name], shape = FAMILIES[name], (n, draw(st.sampled_from([1, 2, 5, 60])))
        kind = getattr(families[name], "kind", families[name])
        top = {"bernoulli": 2, "categorical": 4, "counts": draw(st.sampled_from([2, 10, 10**6]))}.get(kind)
        values = (
            rng.integers(top, size=shape)
            if top
            else rng.normal(size=shape) * 10.0 ** draw(st.integers(-8, 8))
        )
        gaps = (rng.random(shape) < draw(st.sampled_from([0, 0.3, 0.9]))) | (
            rng.random((n, 1)) < draw(st.sampled_from([0, 0.5]))
        )
        data[name] = np.where(gaps, np.nan, values)
    options = {"k": draw(st.sampled_from([1, 2, 3, 7, "auto"])), "select_features": draw(st.booleans())}
    return data, options | {"families": families, "weights": {name: draw(st.sampled_from([1, 1, 0.3, 2]))}}


def check(problem, method, init):
    data, options = problem
    try:
        model = om.Mixture(data, **options)
    except om.InputError:
        return
    fit = quick(model, method, draws=10, tune=4, init=init)
    assert fit.probabilities.shape == (len(next(iter(data.values()))), model.k)
    np.testing.assert_allclose(fit.probabilities.sum(axis=1), 1)
    assert all(np.isfinite(variable).all() for variable in fit.idata["posterior"].values())
    assert (np.diff(np.bincount(fit.labels)) <= 0).all()
    np.testing.assert_allclose(fit.predict(data).sum(axis=1), 1)


@pytest.mark.parametrize("method", METHODS)
@settings(max_examples=40)
@given(problem=problems(), init=st.sampled_from(["search", "random"]))
def test_a_valid_result_or_a_clear_error(method, problem, init):
    check(problem, method, init)


@pytest.mark.slow
@settings(max_examples=15)
@given(problem=problems())
def test_advi_gives_a_valid_result_or_a_clear_error(problem):
    check(problem, "advi", "search")
