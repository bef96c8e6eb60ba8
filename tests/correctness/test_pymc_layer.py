"""The PyMC model is the stated joint density, and the steps sample it whatever is added to it."""

from dataclasses import replace
from functools import partial

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
import xarray as xr
from geweke import data_given, from_prior
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.special import expit, logsumexp
from textbook import ALLOWED, log_label_prior, size_factors
from tiny import (
    FACTORS,
    IDS,
    LEVEL,
    PLAIN,
    SELECTED,
    WEIGHTED,
    WEIGHTED_FACTORS,
    Problem,
    assert_agrees,
    efforts,
    over,
)

import omixture as om
from omixture.inference import gibbs
from omixture.model.declaration import layout_of
from omixture.verify import compare, exact_posterior

PROBLEM = Problem("Normal")
OUTCOME, EFFECT = np.array([1.2, -0.8, 0.1, 1.5, -1.0]), np.array([-1.0, 0.0, 1.5])
QUIET = {"progressbar": False, "random_seed": 1}


@pytest.fixture(autouse=True)
def uncompiled():
    # Each graph here is too small and short-lived to repay compiling.
    with pytensor.config.change_flags(mode="FAST_COMPILE", linker="py"):
        yield


def sample(draws, **options):
    options = {"tune": 50, "chains": 1, "cores": 1} | options
    step = options.pop("step", None) or om.gibbs_steps()
    return pm.sample(draws, step=step, quiet=True, compute_convergence_checks=False, **QUIET, **options)


def assert_matches(idata, exact):
    assert_agrees(compare(idata["posterior"]["z"], exact, level=LEVEL))


def log_prior(problem, state, indicators=True):
    """Return the SciPy log density of the prevalences and of every block's free variables."""
    total = stats.dirichlet(problem.alpha).logpdf(np.exp(state.prevalence["log_pi"]))
    for block, values in problem.joint.paired(state.profiles):
        example, family = problem.examples[block.name], block.family
        if block.select and indicators:
            total += stats.bernoulli(expit(values["relevant_share"])).logpmf(values["relevant"]).sum()
        if "offset" in values:
            v = block.variables(values | {"loadings": values.get("loadings_own", values["loadings"])})
            total += example.log_prior(v | {"mean": v["offset"]}, family.parameters)
            total += stats.norm(0, (3 * v["precision"][:, None]) ** -0.5).logpdf(v["loadings"]).sum()
            total += stats.wishart(4, np.eye(2)).logpdf(v["factor_precision"])
            covariance = 10 * np.linalg.inv(v["factor_precision"])
            total += stats.multivariate_normal(cov=covariance).logpdf(v["factor_mean"]).sum()
            continue
        for suffix in ("_own", "_shared") if block.select else ("",):
            v = block.variables(values | {name: values[name + suffix] for name in family.parameters})
            total += example.log_prior(v, family.parameters)
        total += example.log_prior(v, family.nonconjugate)
    return total


@over(PLAIN + SELECTED + WEIGHTED[:3] + FACTORS[1:3] + WEIGHTED_FACTORS)
def test_logp_is_the_joint_density_and_gives_the_label_weights(problem):
    model, state = problem.model.to_pymc(), problem.start(np.random.default_rng(0))
    logp = model.compile_logp(jacobian=False)

    def at(labels):
        return logp(layout_of(model, problem.joint).write({"z": None}, state._replace(labels=labels)))

    log_weights = state.prevalence["log_pi"] + problem.log_likelihood(problem.variables(state))
    assert_allclose(at(state.labels), log_prior(problem, state) + log_weights[range(5), state.labels].sum())

    joint = problem.joint
    found = np.log(gibbs.assign(joint, state.prevalence, joint.log_likelihood(state.profiles)).probabilities)
    moved = np.array(
        [[at(np.where(np.arange(5) == i, c, state.labels)) for c in range(joint.k)] for i in range(5)]
    )
    assert_allclose(found - found[:, :1], moved - moved[:, :1], atol=1e-8)


@over([*PLAIN, WEIGHTED[1], FACTORS[2]])
def test_marginal_logp_sums_the_labels_out(problem):
    model, state = problem.model.to_pymc(marginal=True), problem.start(np.random.default_rng(0))
    for block, values in problem.joint.paired(state.profiles):
        if block.select:
            model.set_data(f"{block.name}_relevant", values["relevant"])
    point = layout_of(model, problem.joint).write({}, state)
    log_weights = state.prevalence["log_pi"] + problem.log_likelihood(problem.variables(state))
    expected = log_prior(problem, state, indicators=False) + logsumexp(log_weights, axis=1).sum()
    assert_allclose(model.compile_logp(jacobian=False)(point), expected)


@pytest.mark.parametrize("name", ["x_mean", "x_precision", "x_probability"])
def test_jacobians_of_the_transforms(name):
    model = Problem("Categorical" if name == "x_probability" else "Normal").model.to_pymc()
    transform, rng = model.rvs_to_transforms[model[name]], np.random.default_rng(0)
    value = pt.vector(shape=(4 if name == "x_probability" else 3,))
    variable, at = transform.backward(value), rng.normal(size=value.type.shape)
    free = variable[[0, 0, 1, 2], [1, 2, 1, 2]] if name == "x_probability" else variable
    outputs = [pytensor.gradient.jacobian(free, value, vectorize=True), transform.log_jac_det(value).sum()]
    jacobian, log_determinant, back = pytensor.function([value], [*outputs, transform.forward(variable)])(at)
    assert_allclose(log_determinant, np.linalg.slogdet(jacobian)[1])
    assert_allclose(back, at)


@pytest.mark.filterwarnings("ignore::pymc.exceptions.ImplicitFreezeWarning")
@over([*PLAIN, SELECTED[4], FACTORS[2]])
def test_predictive_sampling_and_pointwise_likelihood(problem):
    with problem.model.to_pymc():
        prior = pm.sample_prior_predictive(150, random_seed=1)
        idata = sample(3, tune=0)
        predicted = pm.sample_posterior_predictive(idata, **QUIET)["posterior_predictive"]["x"]
        pm.compute_log_likelihood(idata, progressbar=False)
    assert predicted.shape == (1, 3, 5, 3)
    assert np.isfinite(predicted).all()
    assert_array_equal(np.isnan(idata["observed_data"]["x"]), np.isnan(problem.values["x"]))

    labels, _, variables = from_prior(np.random.default_rng(0), problem, 2000)
    expected = data_given(np.random.default_rng(1), problem, labels, variables)["x"]
    # The model's variable is the data as given: counts, and levels in each feature's own numbering.
    if problem.family == "LogCounts":
        expected = np.rint(np.expm1(expected.clip(0)) * np.nan_to_num(size_factors(problem.raw["x"])))
    elif problem.family == "Categorical":
        expected = expected - ALLOWED.argmax(axis=1)
    for j in range(3):
        found = prior["prior_predictive"]["x"][0, :, 2, j]
        assert stats.ks_2samp(found, expected[:, 2, j], method="asymp").pvalue > LEVEL

    draw = idata["posterior"].to_dataset().isel(chain=0, draw=-1)
    variables = {b: {n[2:]: v.to_numpy() for n, v in draw.items() if n[:2] == f"{b}_"} for b in "xy"}
    found = (idata["log_likelihood"]["x"] + idata["log_likelihood"]["y"])[0, -1]
    assert_allclose(found, problem.log_likelihood(variables)[range(5), draw["z"]])


@pytest.mark.filterwarnings("error::pymc.exceptions.ImplicitFreezeWarning")
def test_posterior_predictive_sampling_warns_of_nothing():
    with PROBLEM.model.to_pymc():
        idata = sample(200)
        predicted = pm.sample_posterior_predictive(idata, **QUIET)["posterior_predictive"]["x"]
    own = idata["posterior"].to_dataset().drop_vars("cluster").isel(cluster=idata["posterior"]["z"])
    residuals = (predicted - own["x_mean"]) * np.sqrt(own["x_precision"])
    assert stats.kstest(residuals.to_numpy().ravel(), stats.norm.cdf).pvalue > LEVEL


@pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")
@efforts
def test_steps_match_enumeration_on_two_cores(effort):
    with SELECTED[0].model.to_pymc():
        idata = sample(600 * effort, chains=3, cores=2, var_names=["z"])
    assert_matches(idata, exact_posterior(SELECTED[0].model))
    assert not np.array_equal(*idata["posterior"]["z"][:2])


@pytest.mark.parametrize(
    "step", [om.CollapsedStep, partial(om.TemperedStep, rungs=3)], ids=["collapsed", "tempered"]
)
def test_sweep_steps_match_enumeration(step):
    with PROBLEM.model.to_pymc():
        assert_matches(sample(1000, step=step(), var_names=["z"]), exact_posterior(PROBLEM.model))


# Each of these adds a term to the model in context, and returns its log density as a function of z.


def outcome(z):
    pm.Normal("outcome", pt.constant(EFFECT)[z], 0.7, observed=OUTCOME)
    return lambda z: stats.norm.logpdf(OUTCOME, EFFECT[z], 0.7).sum()


def outcome_of_some_samples(z):
    pm.Normal("outcome", pt.constant(EFFECT)[z[3:]], 0.7, observed=OUTCOME[3:])
    return lambda z: stats.norm.logpdf(OUTCOME[3:], EFFECT[z[3:]], 0.7).sum()


def neighbours_attract(z):
    """This has one entry for each sample, and so looks separable."""
    pm.Potential("neighbours", 1.0 * pt.eq(z, z[[1, 2, 3, 4, 0]]))
    return lambda z: (z == np.roll(z, -1)).sum()


def two_labels_are_known(z):
    pm.Potential("known", pt.switch(pt.eq(z[3:], [2, 2]), 0.0, -np.inf))
    return lambda z: 0.0 if (z[3:] == 2).all() else -np.inf


@efforts
@pytest.mark.parametrize("add", [outcome, outcome_of_some_samples, neighbours_attract, two_labels_are_known])
def test_an_added_term_matches_enumeration(add, effort):
    with PROBLEM.model.to_pymc() as model:
        added = add(model["z"])
        idata = sample(1200 * effort, var_names=["z"])
    assert_matches(idata, exact_posterior(PROBLEM.model, added))
    assert compare(idata["posterior"]["z"], exact_posterior(PROBLEM.model)).verdict == "disagree"


@pytest.mark.slow
def test_an_outcome_with_effects_that_nuts_samples():
    with pytensor.config.change_flags(mode="NUMBA"), PROBLEM.model.to_pymc() as model:
        pm.Normal("outcome", pm.Normal("effect", dims="cluster")[model["z"]], 0.7, observed=OUTCOME)
        idata = sample(10_000, tune=500, var_names=["z"])

    def added(z):
        return stats.multivariate_normal(cov=0.49 * np.eye(5) + (z[:, None] == z)).logpdf(OUTCOME)

    assert_matches(idata, exact_posterior(PROBLEM.model, added))


def test_a_term_that_depends_on_the_labels_through_another_variables_bounds():
    """The point holds `level` relative to its bounds, so a change of label moves it, and `reading` too."""
    with PROBLEM.model.to_pymc() as model:
        level = pm.Uniform("level", 0, pt.constant([1.0, 2.0, 20.0])[model["z"]])
        pm.Normal("reading", level, 0.1, observed=np.full(5, 10.0))
        step = om.LabelStep(rng=0)
    point = layout_of(model, PROBLEM.joint).write(
        model.initial_point(), PROBLEM.start(np.random.default_rng(0))
    )
    assert_array_equal(step.step(point)[0]["z"], 2)


@pytest.mark.parametrize(
    ("name", "refusing", "left"),
    [("pi", om.PrevalenceStep, {"pi"}), ("x_mean", om.ProfileStep, {"x_mean", "x_precision"})],
)
@pytest.mark.parametrize("kind", ["observed", "potential"])
def test_a_term_that_breaks_conjugacy_is_left_to_pymc(name, refusing, left, kind):
    with PROBLEM.model.to_pymc() as model:
        first = pm.Deterministic("first", model[name][0].sum())
        if kind == "observed":
            pm.Normal("extra", first, 1, observed=0.3)
        else:
            pm.Potential("extra", -(first**2))
        with pytest.raises(om.InputError, match="'extra'"):
            refusing()
        taken = {value for step in om.gibbs_steps() for value in step.vars}
        assert all(set(step().vars) == taken for step in (om.GibbsStep, om.CollapsedStep, om.TemperedStep))
    assert {rv.name for rv in model.free_RVs if model.rvs_to_values[rv] not in taken} == left


@pytest.mark.slow
def test_pymc_samples_the_prevalences_that_were_left_to_it():
    with pytensor.config.change_flags(mode="NUMBA"), PROBLEM.model.to_pymc() as model:
        pm.Potential("extra", 4 * pt.log(model["pi"][0]))
        idata = sample(10_000, tune=500, var_names=["z"])
    exact, alpha = exact_posterior(PROBLEM.model), PROBLEM.alpha
    change = log_label_prior(exact.labels, alpha + np.array([4, 0, 0])) - log_label_prior(exact.labels, alpha)
    assert_matches(idata, replace(exact, log_joint=exact.log_joint + change))


def test_a_term_added_after_the_steps_is_noticed():
    with PROBLEM.model.to_pymc() as model:
        steps = om.gibbs_steps()
        outcome(model["z"])
        with pytest.raises(om.InputError, match="after"):
            sample(2, step=steps)


def test_a_sample_that_no_cluster_explains_is_named():
    with PROBLEM.model.to_pymc() as model:
        pm.Uniform("outcome", 0, 1 + model["z"], observed=[0.5, 0.5, 9.0, 0.5, 0.5])
        with pytest.raises(om.FitError, match="'s2'"):
            sample(2)


def test_relabel_undoes_any_switching():
    rng, labels = np.random.default_rng(0), np.array([2, 0, 0, 1, 0, 1])
    new_names = rng.permuted(np.tile([0, 1, 2], (2, 30, 1)), axis=2)
    posterior = xr.Dataset(
        {
            "z": (("chain", "draw", "obs"), new_names[..., labels]),
            "mean": (("chain", "draw", "feature", "cluster"), 10.0 * new_names.argsort(axis=2)[:, :, None]),
        },
        {"obs": [*IDS, "s5"]},
    )
    idata = xr.DataTree.from_dict({"posterior": posterior})
    found = om.relabel(idata)["posterior"]
    assert (found["z"].to_numpy() == labels).all()
    assert (found["mean"].to_numpy() == [0, 10, 20]).all()
    assert_array_equal(idata["posterior"]["z"], new_names[..., labels])


@over([SELECTED[4], FACTORS[2]])
def test_nuts_and_advi_run_on_the_marginal_model(problem):
    with problem.model.to_pymc(marginal=True):
        idata = sample(4, tune=4, step=pm.NUTS(max_treedepth=2, early_max_treedepth=2, step_scale=0.02))
        approximation = pm.fit(5, **QUIET)
    assert_allclose(idata["posterior"]["probabilities"].sum("cluster"), 1)
    assert np.isfinite(idata["sample_stats"]["energy"]).all()
    assert np.isfinite(approximation.hist).all()
