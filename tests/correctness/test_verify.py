"""The public checking tools, as a user meets them."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import softmax
from textbook import EXPOSURE, log_label_prior, with_conditional
from tiny import FACTORS, IDS, LEVEL, PLAIN, SELECTED, WEIGHTED, Problem, efforts, over

import omixture as om
from omixture import verify

PROBLEM = Problem("Normal")


@pytest.fixture(scope="module")
def exact():
    return verify.exact_posterior(PROBLEM.model)


def sticky_draws(rng, exact, shape, stay=0.0, power=1.0):
    """Draw exactly, but repeat the last draw with probability `stay`."""
    fresh = rng.choice(len(exact.labels), shape, p=softmax(power * exact.log_joint))
    latest = np.maximum.accumulate(np.arange(fresh.shape[-1]) * (rng.random(shape) >= stay), axis=-1)
    return exact.labels[np.take_along_axis(fresh, latest, axis=-1)]


@over(PLAIN + SELECTED[-1:] + WEIGHTED[:1] + FACTORS[2:3])
def test_label_probabilities(problem):
    variables, pi = (
        problem.variables(problem.start(np.random.default_rng(0))),
        problem.alpha / problem.alpha.sum(),
    )
    profiles = {f"{block}_{name}": value for block, own in variables.items() for name, value in own.items()}
    found = verify.label_probabilities(problem.model, pi, profiles)
    assert list(found.index) == IDS
    assert_allclose(found, softmax(np.log(pi) + problem.log_likelihood(variables), axis=1), atol=1e-12)


@over(PLAIN + WEIGHTED)
def test_profile_conditional_is_prior_times_likelihood(problem):
    """Read as a prior, the conditional's parameters must give that product, up to a constant."""
    example, rng, labels = problem.examples["x"], np.random.default_rng(0), np.array([0, 0, 1, 0, 0])
    given = {name: np.array([0.7, 2.0, 4.0]) for name in example.family.nonconjugate}
    found = verify.profile_conditional(problem.model, labels, "x", **given).sel(cluster=0)
    assert list(found["x_feature"]) == ["f", "g", "h"]
    conditional = with_conditional(example, {name: array.to_numpy() for name, array in found.items()})
    gaps, names = [], example.family.parameters
    for u in rng.random((4, 2, 3)):
        variables = example.quantiles(u, given)
        log_posterior = conditional.log_prior(variables, names)
        cells = example.log_density(problem.values["x"], variables, EXPOSURE[:, None])
        gaps.append(
            example.log_prior(variables, names) + problem.weight * cells[labels == 0].sum() - log_posterior
        )
    assert np.ptp(gaps) < 1e-9


def test_labels_are_matched_by_id():
    labels = pd.Series([0, 0, 1, 2, 2], IDS)
    found = verify.profile_conditional(PROBLEM.model, labels[::-1], "x")
    assert found.equals(verify.profile_conditional(PROBLEM.model, labels.to_numpy(), "x"))


def test_exact_posterior_of_two_coins():
    tables, families = {"x": pd.DataFrame({"f": [1, 1]})}, {"x": om.Bernoulli(1, 1)}
    exact = verify.exact_posterior(om.Mixture(tables, 2, families=families, select_features=False))
    # Together: prior 2/3 and likelihood 1/3. Apart: 1/3 and 1/4.
    assert np.exp(exact.log_evidence) == pytest.approx(11 / 36)
    assert_allclose(exact.coclustering, [[1, 8 / 11], [8 / 11, 1]])
    assert "4 labellings" in repr(exact)


def test_enumeration_in_several_chunks():
    x = np.random.default_rng(0).normal(size=(12, 1))
    model = om.Mixture({"x": x}, 2, families={"x": om.KnownVarianceNormal(2, 1, 3)}, select_features=False)
    exact = verify.exact_posterior(model)
    for labels, found in zip(exact.labels[::401], exact.log_joint[::401], strict=True):
        covariance = 2 * np.eye(12) + 3 * (labels[:, None] == labels)
        expected = stats.multivariate_normal(np.ones(12), covariance).logpdf(x[:, 0])
        assert found == pytest.approx(expected + log_label_prior(labels[None], np.ones(2))[0])


@pytest.mark.parametrize("shape", [(18, 2), (4, 51), (2000, 10)])
def test_a_large_model_is_refused_before_any_work(shape, monkeypatch):
    model = om.Mixture({"x": np.random.default_rng(0).normal(size=shape)}, 2)
    monkeypatch.delattr(om.Mixture, "joint")
    with pytest.raises(om.InputError, match="200,000 labellings"):
        verify.exact_posterior(model)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: verify.exact_posterior(FACTORS[0].model), "factors=0"),
        (lambda m: verify.exact_posterior(Problem("NegativeBinomial").model), "size of block 'x'"),
        (lambda m: verify.exact_posterior(m, lambda z: np.nan), "`added`"),
        (lambda m: verify.profile_conditional(FACTORS[0].model, [0] * 5, "x"), "factors=0"),
        (lambda m: verify.profile_conditional(m, [0] * 5, "rna"), "no block 'rna'"),
        (lambda m: verify.profile_conditional(m, [0] * 5, "x", size=2), "'size'"),
        (lambda m: verify.prevalence_conditional(m, [1, 2, 3, 1, 1]), "from 0 to 2"),
        (lambda m: verify.prevalence_conditional(m, [0, 1]), "5 samples"),
        (lambda m: verify.label_probabilities(m, [0.2, 0.3, 0.5], {}), "'x_mean'.*cluster x feature"),
        (lambda m: verify.label_probabilities(m, [0.2, 0.3, 0.5], {"x_mean": [1, 2, 3]}), r"\(3, 3\)"),
        (lambda m: verify.combine_likelihoods([0.5, 0.6], {"a": [1, 1]}), "sum to one"),
        (lambda m: verify.combine_likelihoods([0.5, 0.5], {"a": [-1.2, -3]}), "not negative"),
        (lambda m: verify.combine_likelihoods([0.5, 0.5], {"a": [np.nan, 1]}), "all NaN"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(om.InputError, match=message):
        call(PROBLEM.model)


@pytest.mark.parametrize(
    ("draws", "message"),
    [
        (np.zeros((10, 4)), "5 samples"),
        (np.zeros((0, 5)), "shape"),
        (np.full((10, 5), 0.3), "probabilities"),
        (np.full((10, 5), np.nan), "missing"),
        (pd.DataFrame(np.zeros((10, 5))), "no sample 's0'"),
    ],
)
def test_bad_draws(draws, message, exact):
    with pytest.raises(om.InputError, match=message):
        verify.compare(draws, exact)


def test_names_of_clusters_and_order_of_samples_do_not_matter(exact):
    rng = np.random.default_rng(0)
    draws = sticky_draws(rng, exact, 3000)
    plain = verify.compare(draws, exact, level=LEVEL)
    assert plain.ok
    assert repr(plain).startswith("Agree")
    switched = np.take_along_axis(rng.permuted(np.tile([7, 8, 9], (3000, 1)), axis=1), draws, axis=1)
    frame = pd.DataFrame(switched, columns=IDS).iloc[:, ::-1]
    for form in (switched, frame, xr.DataArray(frame.T, dims=("obs", "draw"))):
        pd.testing.assert_frame_equal(verify.compare(form, exact, level=LEVEL).table, plain.table)


@efforts
@pytest.mark.parametrize("stay", [0.0, 0.9])
def test_false_alarms_are_no_commoner_than_the_level(stay, effort, exact):
    rng, runs = np.random.default_rng(0), 60 * effort
    verdicts = [
        verify.compare(sticky_draws(rng, exact, (2, 3000), stay), exact, level=0.05).verdict
        for _ in range(runs)
    ]
    assert verdicts.count("agree") > runs / 2
    assert stats.binomtest(verdicts.count("disagree"), runs, 0.05, alternative="greater").pvalue > LEVEL


def test_a_slightly_wrong_posterior_is_found(exact):
    comparison = verify.compare(sticky_draws(np.random.default_rng(0), exact, 40_000, power=1.1), exact)
    assert comparison.verdict == "disagree"
    assert not comparison
    worst = comparison.table.iloc[0]
    assert abs(worst["draws"] - worst["reference"]) > worst["tolerance"]


@pytest.mark.parametrize(
    ("shape", "stay"), [(5000, 1.0), ((4, 5000), 1.0), ((500, 20), 1.0), (5000, 0.985), (60, 0), (1, 0)]
)
def test_frozen_slow_or_short_draws_never_agree(shape, stay, exact):
    assert (
        verify.compare(sticky_draws(np.random.default_rng(0), exact, shape, stay), exact).verdict
        == "inconclusive"
    )


def test_draws_frozen_at_a_certain_partition_do_not_agree(exact):
    certain = replace(exact, log_joint=100 * exact.log_joint)
    draws = np.tile(certain.labels[certain.log_joint.argmax()], (1000, 1))
    assert "changes only 0 times" in verify.compare(draws, certain).explanation


@pytest.mark.filterwarnings("ignore::omixture.ConvergenceWarning")
@pytest.mark.parametrize("method", ["gibbs", "collapsed"])
def test_a_fit_matches_enumeration_and_serves_as_a_reference(method, exact):
    fit = PROBLEM.model.fit(method, draws=2000, tune=50, chains=2, cores=1, random_seed=1, progressbar=False)
    rng = np.random.default_rng(0)
    assert verify.compare(fit.idata["posterior"]["z"], exact, level=LEVEL).ok
    assert verify.compare(sticky_draws(rng, exact, 4000), fit, level=LEVEL).ok
    assert verify.compare(sticky_draws(rng, exact, 4000, power=0.3), fit).verdict == "disagree"


@pytest.mark.filterwarnings("ignore::omixture.ConvergenceWarning")
def test_a_variational_fit_is_no_reference():
    with pytest.raises(om.InputError, match="variational"):
        verify.compare(np.zeros((10, 5)), PROBLEM.model.fit("cavi", draws=5, cores=1, progressbar=False))
