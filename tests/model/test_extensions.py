"""A model with added terms gives a whole fit, and its clusters are renumbered only where that changes nothing."""

import gc

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
import xarray as xr
from helpers import quick, separated
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import omixture as om
from omixture.inference import sampled_models
from omixture.model.extension import Extension

TABLE, TRUTH = separated(60, 4, k=2, gap=20)
OUTCOME = np.random.default_rng(0).normal(np.array([1.0, -1.0])[TRUTH], 0.3)
OPTIONS = {
    "tune": 60,
    "chains": 4,
    "cores": 1,
    "random_seed": 1,
    "quiet": True,
    "compute_convergence_checks": False,
}


@pytest.fixture(autouse=True)
def uncompiled():
    with pytensor.config.change_flags(mode="FAST_COMPILE"):
        yield


def with_outcome(mixture):
    with mixture.to_pymc() as model:
        b = pm.Normal("b", 0, 2, dims="cluster")
        pm.Normal("outcome", b[model["z"]], 0.3, observed=OUTCOME, dims="obs")
        pm.Deterministic("logHR", b[1] - b[0])
        pm.Deterministic("against_first", b - b[0], dims="cluster")
        pm.Deterministic("gap", model["x_mean"][1, 0] - model["x_mean"][0, 0])
        pm.Deterministic("own", b[model["z"]], dims="obs")
    return model


def assert_consistent(posterior):
    b, means = posterior["b"].to_numpy(), posterior["x_mean"].to_numpy()
    assert (posterior["z"].to_numpy() == TRUTH).all()
    assert_allclose(posterior["logHR"], b[..., 1] - b[..., 0])
    assert_allclose(posterior["against_first"], b - b[..., :1])
    assert_allclose(posterior["gap"], means[..., 1, 0] - means[..., 0, 0])
    assert_allclose(posterior["own"], b[..., TRUTH])
    difference = OUTCOME[TRUTH == 1].mean() - OUTCOME[TRUTH == 0].mean()
    assert_allclose(posterior["logHR"].mean("draw"), difference, atol=0.1)


@pytest.fixture(scope="module")
def guided():
    mixture = om.Mixture({"x": TABLE}, 2)
    with pytensor.config.change_flags(mode="FAST_COMPILE"):
        return quick(mixture, None, model=with_outcome(mixture), draws=150, tune=100)


def test_an_extended_fit_is_whole(guided, tmp_path):
    assert guided.method == "collapsed"
    assert_consistent(guided.idata["posterior"])
    assert_array_equal(guided.idata["observed_data"]["outcome"], OUTCOME)
    assert {"b[0]", "logHR"} <= set(guided.diagnose().parameters.index)
    assert len(guided.markers()) and guided.check().predictive.size
    guided.save(tmp_path / "fit.nc")
    loaded = om.load(tmp_path / "fit.nc")
    xr.testing.assert_equal(loaded.idata, guided.idata)
    assert_array_equal(loaded.predict({"x": TABLE}).idxmax(axis=1), TRUTH)
    loaded.report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "What was added" in page and "logHR" in page


def test_divergences_are_a_problem(guided):
    statistics = guided.idata["sample_stats"].to_dataset()
    idata = guided.idata.copy()
    idata["sample_stats"] = statistics.assign(diverging=statistics["diverging"] | (statistics["draw"] == 0))
    changed = om.Fit(
        type(guided.draws)(guided.draws.joint, idata, guided.draws.states, guided.draws.settings, [])
    )
    assert any("diverged" in problem for problem in changed.diagnose().problems)


def test_a_fit_recomputes_deterministics_after_renumbering():
    """Every chain is given the numbering that the result must not have."""
    mixture = om.Mixture({"x": TABLE}, 2)
    fit = quick(mixture, "gibbs", model=with_outcome(mixture), init=1 - TRUTH, draws=60, tune=60)
    assert_consistent(fit.idata["posterior"])


def test_relabel_recomputes_deterministics_and_finds_the_model(monkeypatch):
    def sampled():
        with with_outcome(om.Mixture({"x": TABLE}, 2, plain=True)) as model:
            starts = [{"z": (TRUTH + chain) % 2} for chain in range(4)]
            return pm.sample(60, step=om.gibbs_steps(), initvals=starts, **OPTIONS), id(model)

    idata, _ = sampled()
    gc.collect()
    assert abs(idata["posterior"]["logHR"].mean()) < 0.1
    assert_consistent(om.relabel(idata)["posterior"])

    monkeypatch.setattr(sampled_models, "recall", lambda key: None)  # As in another process.
    with pytest.raises(om.InputError, match=r"relabel\(idata, model\)"):
        om.relabel(idata)
    assert_consistent(om.relabel(idata, with_outcome(om.Mixture({"x": TABLE}, 2, plain=True)))["posterior"])


def fix_labels(model):
    pm.Potential("known", pt.switch(pt.eq(model["z"][:6], 1 - TRUTH[:6]), 0.0, -np.inf))


@pytest.mark.parametrize(
    ("alpha", "add"), [(1, fix_labels), ([1, 30], id)], ids=["fixed labels", "unequal alpha"]
)
def test_clusters_that_the_model_tells_apart_keep_their_numbers(alpha, add):
    """In both, cluster 1 is the larger."""
    mixture = om.Mixture({"x": TABLE}, 2, alpha=alpha)
    with mixture.to_pymc() as model:
        add(model)
        idata = om.relabel(pm.sample(20, step=om.gibbs_steps(), **OPTIONS))
    assert (idata["posterior"]["z"].to_numpy() == 1 - TRUTH).all()
    for method in ("gibbs", "collapsed", *["cavi"] * (add is id)):
        assert_array_equal(quick(mixture, method, model=model, chains=4).labels, 1 - TRUTH)


def test_chains_stuck_in_different_numberings_are_different_modes():
    from omixture.inference.agreement import group_chains

    probabilities = np.eye(2)[[TRUTH, 1 - TRUTH, TRUTH]]
    assert list(group_chains(probabilities, np.zeros(3), np.array([0.0, -1.0, 0.0]))) == [0, 1, 0]


def by_cluster(**options):
    return pm.Normal("b", **{"mu": 0, "dims": "cluster"} | options)


def fixed(z, labels):
    return pt.switch(pt.eq(z[: len(labels)], labels), 0.0, -np.inf)


CLASSES = {
    "an outcome": (lambda m: pm.Normal("y", by_cluster()[m["z"]], observed=OUTCOME), [0, 0, 0]),
    "a deterministic": (lambda m: pm.Deterministic("d", m["pi"][0]), [0, 0, 0]),
    "samples that must be together": (
        lambda m: pm.Potential("p", fixed(m["z"][:9] - m["z"][9], [0] * 9).sum()),
        [0, 0, 0],
    ),
    "a zero sum": (lambda m: pm.ZeroSumNormal("b", dims="cluster"), [0, 0, 0]),
    "a second axis": (lambda m: pm.Normal("b", dims=("x_feature", "cluster")), [0, 0, 0]),
    "one known label": (lambda m: pm.Potential("p", fixed(m["z"], [1])), [0, 1, 0]),
    "known labels that balance": (lambda m: pm.Potential("p", fixed(m["z"], [0, 1, 2])), [0, 1, 2]),
    "many known labels as one number": (lambda m: pm.Potential("p", fixed(m["z"], TRUTH).sum()), [0, 1, 2]),
    "unequal priors": (lambda m: by_cluster(sigma=[1, 2, 2]), [0, 1, 1]),
    "unequal discrete priors": (lambda m: pm.Bernoulli("b", [0.5, 0.5, 0.9], dims="cluster"), [0, 0, 2]),
    "a reference cluster": (lambda m: pm.Potential("p", -(by_cluster()[0] ** 2)), [0, 1, 1]),
    "an order": (
        lambda m: by_cluster(transform=pm.distributions.transforms.ordered, initval=[0, 1, 2]),
        [0, 1, 2],
    ),
    "no cluster dimension": (
        lambda m: pm.Normal("y", pm.Normal("b", shape=3)[m["z"]], observed=OUTCOME),
        [0, 0, 0],
    ),
    "as many covariates as clusters": (
        lambda m: pm.Normal("y", TABLE.to_numpy()[:, :3] @ pm.Normal("b", shape=3), observed=OUTCOME),
        [0, 0, 0],
    ),
    "fixed prevalences": (lambda m: pm.do(m, {"pi": [0.25, 0.5, 0.25]}), [0, 1, 0]),
    "fixed profiles": (
        lambda m: pm.do(m, {"x_mean": np.repeat([[0.0], [1.0], [1.0]], 4, axis=1)}),
        [0, 1, 1],
    ),
}


@pytest.mark.parametrize("case", CLASSES)
def test_which_clusters_can_change_places(case):
    add, expected = CLASSES[case]
    with om.Mixture({"x": TABLE}, 3, plain=True).to_pymc() as model:
        changed = add(model)
    assert list(Extension(changed if isinstance(changed, pm.Model) else model).classes) == expected


def test_a_copy_gives_the_same_fit_as_no_model():
    mixture = om.Mixture(om.simulate(40).blocks, 2)
    fit = quick(mixture, "collapsed", model=mixture.to_pymc().copy())
    assert fit.idata.equals(quick(mixture, "collapsed").idata)
    assert not fit.draws.settings["extended"]


@pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")
@pytest.mark.parametrize("context", ["fork", pytest.param("spawn", marks=pytest.mark.slow)])
def test_an_extended_fit_does_not_depend_on_the_cores(context):
    mixture = om.Mixture({"x": TABLE}, 2, alpha=pm.Gamma.dist(2, 1))
    options = {"model": with_outcome(mixture), "draws": 10, "tune": 10, "mp_ctx": context}
    one, two = (quick(mixture, "tempered", cores=cores, **options) for cores in (1, 2))
    xr.testing.assert_equal(one.idata, two.idata)


def test_hyperpriors_are_named_variables_of_the_model_and_the_fit(tmp_path):
    shared = pm.Gamma.dist(2, 1)
    family = om.Normal(mean=pm.Normal.dist(0, 5, shape=4), rate=shared, factors=1)
    mixture = om.Mixture({"x": TABLE}, 2, alpha=shared, families={"x": family})
    names = {"alpha", "x_prior_mean", "x_prior_rate"}
    assert all(names <= set(mixture.to_pymc(marginal).named_vars) for marginal in (False, True))
    assert "x_prior_rate has a hyperprior" in repr(mixture)
    fit = quick(mixture, None, draws=10, tune=10, chains=1)
    assert fit.idata["posterior"]["x_prior_mean"].dims == ("chain", "draw", "x_feature")
    assert all(np.ptp(fit.draws.pooled(name)) for name in names)
    fit.save(tmp_path / "fit.nc")
    assert om.load(tmp_path / "fit.nc").relevance().equals(fit.relevance())
    with pytest.raises(om.InputError, match="hyperprior"):
        om.verify.prevalence_conditional(mixture, TRUTH)


@pytest.mark.slow
def test_hyperpriors_near_zero_survive_probabilities_that_underflow():
    levels = np.random.default_rng(0).choice(list("abc"), (40, 3), p=[0.9, 0.05, 0.05])
    family = om.Categorical(pm.LogNormal.dist(-7, 0.2))
    mixture = om.Mixture({"x": levels}, 6, alpha=pm.Gamma.dist(5, 5000), families={"x": family})
    with pytensor.config.change_flags(mode="NUMBA"):
        posterior = quick(mixture, None).idata["posterior"]
    assert (posterior["pi"] == 0).any()
    assert np.ptp(posterior["alpha"].to_numpy()) and np.ptp(posterior["x_prior_concentration"].to_numpy())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (lambda: {"alpha": pm.Normal.dist(0, 1)}, "negative"),
        (lambda: {"alpha": pm.HalfFlat.dist()}, "proper"),
        (lambda: {"alpha": pm.Gamma.dist(2, 1, shape=3)}, "each cluster"),
        (lambda: {"alpha": 2 * pm.Gamma.dist(2, 1)}, "unnamed"),
        (lambda: {"alpha": pm.Gamma.dist(2, pm.Exponential.dist(1))}, "fixed parameters"),
        (lambda: {"families": {"x": om.KnownVarianceNormal(pm.Gamma.dist(2, 1))}}, "known"),
    ],
)
def test_a_bad_hyperprior_is_refused(options, message):
    with pytest.raises(om.InputError, match=message):
        om.Mixture({"x": TABLE}, 2, **options())


def test_a_model_that_cannot_be_fitted_is_refused():
    mixture = om.Mixture({"x": TABLE, "y": TABLE > 0}, 2, plain=True)
    cases = {
        "own `to_pymc": ("gibbs", om.Mixture({"x": TABLE}, 2).to_pymc()),
        "explicit labels": ("gibbs", mixture.to_pymc(marginal=True)),
        "needs a sampler": ("cavi", with_outcome(mixture)),
        "cannot hold 2": (
            "gibbs",
            pm.observe(mixture.to_pymc(), {"y": np.full(mixture.data.blocks["y"].values.shape, 2.0)}),
        ),
    }
    for message, (method, model) in cases.items():
        with pytest.raises(om.InputError, match=message):
            quick(mixture, method, model=model)


def test_plain_is_the_textbook_model():
    blocks = dict(om.simulate(80).blocks) | {"reads": np.random.default_rng(0).poisson(4, (80, 5))}
    blocks = {name: blocks[name] for name in ("rna", "reads")}
    plain = om.Mixture(blocks, 3, families={"reads": "counts"}, plain=True)
    families = {"rna": om.Normal(factors=0), "reads": om.Poisson(exposure="depth")}
    spelt_out = om.Mixture(blocks, 3, families=families, select_features=False)
    assert quick(plain).idata.equals(quick(spelt_out).idata)
    assert {v.name for v in plain.to_pymc().free_RVs} == {
        "pi",
        "z",
        "rna_mean",
        "rna_precision",
        "reads_rate",
    }
    given = om.Mixture(
        blocks, 3, families={"rna": om.Normal(shape=2), "reads": om.LogCounts(factors=1)}, plain=True
    )
    assert [family.factors for family in given.families.values()] == [0, 1]


THREE, GROUPS = separated(60, 4, k=3, gap=20)
RESPONSE = np.random.default_rng(1).normal(np.array([2.0, 0.0, -2.0])[GROUPS], 0.3)


def fitted(add, table=THREE, **options):
    mixture = om.Mixture({"x": table}, 3, plain=True)
    with mixture.to_pymc() as model:
        add(model["z"])
    return quick(mixture, "gibbs", model=model, **{"draws": 40, "tune": 60, "cores": 1} | options)


def test_the_numbering_that_suits_an_added_term_leads():
    def reference_coding(z):
        b = pt.concatenate([[0.0], pm.Normal("b", 0, 3, shape=2)])
        pm.Normal("y", b[z], 0.3, observed=RESPONSE)

    fit = fitted(reference_coding, chains=12, draws=15, tune=25)
    assert (fit.labels[GROUPS == 1] == 0).all()
    assert len(set(fit.idata["membership"]["mode"].to_numpy())) > 1


def test_a_cluster_parameter_without_dimensions_moves_with_the_clusters():
    fit = fitted(lambda z: pm.Normal("y", pm.Normal("b", 0, 3, shape=3)[z], 0.3, observed=RESPONSE), chains=4)
    assert not fit.idata["membership"]["mode"].any()
    means = [RESPONSE[fit.labels == c].mean() for c in range(3)]
    assert_allclose(fit.idata["posterior"]["b"].mean("draw"), [means] * 4, atol=0.1)


@pytest.mark.parametrize("form", ["hard", "soft"])
def test_known_labels_in_one_number_set_the_numbering(form):
    known, wanted = np.arange(0, 60, 6), np.array([2, 0, 1])[GROUPS]
    forms = {
        "hard": lambda z: pm.Potential("p", pt.switch(pt.eq(z[known], wanted[known]).all(), 0, -np.inf)),
        "soft": lambda z: pm.Potential("p", -50.0 * pt.neq(z[known], wanted[known]).sum()),
    }
    fit = fitted(forms[form], draws=5, tune=5, **({"init": wanted} if form == "hard" else {}))
    assert_array_equal(fit.labels, wanted)


@pytest.mark.parametrize(
    "mean",
    [
        lambda z: pm.Bernoulli("gate", 0.3) * pt.constant([2.0, 0.0, -2.0])[z],
        lambda z: 2.0 * pt.eq(z, pm.Categorical("worst", np.ones(3) / 3)),
    ],
)
def test_a_discrete_variable_cannot_hide_that_clusters_differ(mean):
    with om.Mixture({"x": THREE}, 3, plain=True).to_pymc() as model:
        pm.Normal("y", mean(model["z"]), 0.5, observed=RESPONSE)
    assert_array_equal(Extension(model).classes, [0, 1, 2])


def test_an_added_regression_may_ignore_the_mixture():
    fit = fitted(lambda z: pm.Normal("y", pm.Normal("beta", 0, 10), 1, observed=RESPONSE + 5))
    assert abs(fit.idata["posterior"]["beta"].mean() - RESPONSE.mean() - 5) < 0.2


def test_an_outcome_informs_the_imputation_and_the_log_likelihood():
    table = THREE.copy()
    table.iloc[0] = np.nan
    fit = fitted(lambda z: pm.Normal("y", pt.constant([2.0, 0, -2])[z], 0.3, observed=RESPONSE), table)
    assert_allclose(fit.impute().filled("x").iloc[0], table[GROUPS[0] == GROUPS].mean(), atol=2)

    draw = fit.idata["posterior"].isel(chain=0, draw=3)
    weights = draw["pi"].to_numpy() * stats.norm.pdf(RESPONSE[1], [2, 0, -2], 0.3)
    cells = stats.norm.pdf(table.iloc[1], draw["x_mean"], draw["x_precision"] ** -0.5)
    stored = fit.idata["log_likelihood"]["data"].sel(chain=0, draw=3, obs=table.index[1])
    assert_allclose(stored, np.log(weights @ cells.prod(axis=1) / weights.sum()))


def test_relabel_leaves_a_fit_alone():
    fit = quick(om.Mixture({"x": THREE}, 3, alpha=[1, 5, 20], plain=True), "gibbs")
    xr.testing.assert_identical(om.relabel(fit.idata), fit.idata)
