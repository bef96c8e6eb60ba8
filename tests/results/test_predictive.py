"""Replicates and log-likelihoods are of the data as they were given."""

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pymc as pm
import pytest
from helpers import quick, separated
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats
from scipy.special import logsumexp

import omixture as om

pytestmark = pytest.mark.filterwarnings("ignore:Estimated shape parameter")
TABLE, TRUTH = separated(80, 4, k=2)
FORWARD = {"progressbar": False, "random_seed": 0, "compile_kwargs": {"mode": "FAST_COMPILE"}}


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize(
    "options", [{}, {"plain": True, "families": {"x": om.Normal(factors=1)}}], ids=["selection", "factors"]
)
def test_pymc_refuses_to_predict_from_the_prior(options, compiled):
    mixture = om.Mixture({"x": TABLE}, 2, **options)
    idata, forward = quick(mixture, draws=5).idata, {"progressbar": False} if compiled else FORWARD
    with pytest.raises(om.InputError, match=r"fit\.predictive\(\)"):
        pm.sample_posterior_predictive(idata, model=mixture.to_pymc().copy(), **forward)


@pytest.mark.filterwarnings("ignore::pymc.exceptions.ImplicitFreezeWarning")
def test_pymc_predicts_from_a_fit_that_has_every_free_variable():
    mixture = om.Mixture({"x": TABLE}, 2, plain=True)
    found = pm.sample_posterior_predictive(quick(mixture).idata, model=mixture.to_pymc(), **FORWARD)
    means = found["posterior_predictive"]["x"].mean(["chain", "draw"]).to_numpy()
    assert_allclose(means[TRUTH == 1].mean(axis=0), TABLE[TRUTH == 1].mean(), atol=0.3)


@pytest.fixture(scope="module")
def every_kind():
    rng, n = np.random.default_rng(0), 150
    truth = rng.integers(2, size=(n, 1))
    data = {
        "real": rng.normal(3 * truth, 1, (n, 3)),
        "factor": rng.normal(truth + rng.normal(size=(n, 1)), 1, (n, 8)),
        "binary": 1.0 * (rng.random((n, 4)) < 0.2 + 0.6 * truth),
        "levels": rng.integers([0, 1, 2], [3, 4, 4], (n, 3)) * 1.0,
        "logs": np.rint(np.exp(rng.normal(3 + truth * np.resize([1, -1], 30), 0.4, (n, 30)))),
        "rates": rng.poisson(2 + 3 * truth, (n, 3)) * 1.0,
    }
    data = {
        name: np.where((rng.random(x.shape) < 0.05) | (rng.random((n, 1)) < 0.1), np.nan, x)
        for name, x in data.items()
    }
    families = {"real": om.Normal(factors=0), "factor": om.Normal(factors=1), "levels": "categorical"}
    fit = quick(om.Mixture(data, 2, families=families | {"logs": "counts", "rates": om.Poisson()}), draws=100)
    return fit, fit.predictive()


def test_replicates_are_like_the_data(every_kind):
    fit, predictive = every_kind
    for name, data in fit.idata["observed_data"].items():
        replicates = predictive["posterior_predictive"][name]
        assert_array_equal(predictive["observed_data"][name], data)
        assert (replicates.isnull() == data.isnull()).all()
        assert (predictive["log_likelihood"][name].isnull() == data.isnull()).all()
        assert (np.nan_to_num(replicates) % 1 == 0).all() == (name not in ("real", "factor"))
        means = replicates.isel(obs=fit.labels.to_numpy() == 0).mean("obs")
        error = data[fit.labels.to_numpy() == 0].mean("obs") - means.mean(["chain", "draw"])
        assert (abs(error) < 4 * means.std(["chain", "draw"])).all(), name
    assert fit.predictive(draws=7)["posterior_predictive"].sizes["draw"] == 7


def test_arviz_reads_them_and_finds_a_true_model_calibrated(every_kind):
    _, predictive = every_kind
    az.plot_ppc_dist(predictive)
    plt.close("all")
    for name, pit in az.loo_pit(predictive).items():
        values = pit.to_numpy()[predictive["observed_data"][name].notnull()]
        assert stats.kstest(values, stats.uniform.cdf).pvalue > 1e-4, name


@pytest.mark.parametrize("mean", [0.1, 3, 200])
@pytest.mark.parametrize("factors", [0, 1])
def test_counts_do_not_beat_the_family_that_made_them(mean, factors):
    rng = np.random.default_rng(0)
    rates = mean * rng.lognormal(0, 0.5, (2, 60))[rng.integers(2, size=150)]
    counts = rng.negative_binomial(3, 3 / (3 + rates))
    families = {"true": om.NegativeBinomial(exposure="depth"), "counts": om.LogCounts(factors=factors)}
    fits = {
        name: quick(om.Mixture({"x": counts}, 2, families={"x": f}), draws=150, tune=100)
        for name, f in families.items()
    }
    idata = fits["counts"].idata
    assert (idata["log_likelihood"]["data"][fits["counts"].draws.chains].mean(["chain", "draw"]) < 0).all()
    assert_allclose(idata["log_likelihood"]["data"].sum("obs"), idata["sample_stats"]["data_logp"])
    assert az.compare({name: fit.idata for name, fit in fits.items()}).index[0] == "true"


@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
def test_the_probability_of_counts_is_that_of_the_values_that_round_to_them(form):
    counts = np.random.default_rng(0).poisson([0.3, 2, 40], (300, 3))
    fit = quick(om.Mixture({"x": form(counts)}, 1, families={"x": om.LogCounts(factors=0)}), draws=100)
    depth = (counts.sum(axis=1, keepdims=True) + 1) / (counts.mean(axis=0).sum() + 1)
    law = stats.norm(fit.draws.pooled("x_mean"), fit.draws.pooled("x_precision") ** -0.5)
    edges = [np.log1p(np.abs(counts + half) / depth) for half in (0.5, -0.5)]
    exact = np.log(law.cdf(edges[0]) - np.where(counts, law.cdf(edges[1]), 0)).sum(axis=2)
    density = fit.idata["log_likelihood"]["data"].to_numpy().reshape(exact.shape)
    # Leave-one-out estimates: the harmonic mean of the fit's own, and the exact probabilities under its weights.
    found, expected = (
        np.log(len(exact)) - logsumexp(-density, axis=0),
        logsumexp(exact - density, axis=0) - logsumexp(-density, axis=0),
    )
    assert (abs(found - expected) < 5 * (exact - density).std(axis=0) / np.sqrt(50)).all()
