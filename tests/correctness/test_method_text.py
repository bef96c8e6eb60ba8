"""The worked examples, exercises and basic checks of the Gibbs method, on the library's own code."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from tiny import LEVEL, PLAIN, over

import omixture as om
from omixture import verify
from omixture.inference import gibbs


def gaussian(values, k=2, **options):
    family = om.KnownVarianceNormal(variance=4, mean=0, mean_variance=9)
    tables = {"rna": pd.DataFrame({"gene": values}), "protein": pd.DataFrame({"marker": [1] * len(values)})}
    families = {"rna": family, "protein": om.Bernoulli(1, 1)}
    return om.Mixture(tables, k, families=families, select_features=False, **options)


def drawn_means(model, labels, cluster):
    rng, block = np.random.default_rng(0), model.joint.components[0]
    return [block.variables(block.draw(rng, np.array(labels), {}))["mean"][cluster, 0] for _ in range(3000)]


def test_example_two_observed_modalities():
    found = verify.combine_likelihoods([0.6, 0.4], {"rna": [0.2, 0.5], "protein": [0.8, 0.25]})
    assert_allclose(found, [[0.6575, 0.3425]], atol=5e-5)


def test_example_two_observed_modalities_through_the_kernels():
    # At variance 1/4, these means give a value of zero the densities 0.2 and 0.5.
    mean = np.sqrt(-np.log(np.array([[0.2], [0.5]]) * np.sqrt(np.pi / 2)) / 2)
    families = {"rna": om.KnownVarianceNormal(0.25, 0, 1), "protein": om.Bernoulli(1, 1)}
    tables = {"rna": np.zeros((2, 1)), "protein": np.ones((2, 1))}
    joint = om.Mixture(tables, 2, families=families, select_features=False).joint
    profiles = [{"mean": mean / 0.5}, {"probability": np.log([[0.8 / 0.2], [0.25 / 0.75]])}]
    assignment = gibbs.assign(joint, {"log_pi": np.log([0.6, 0.4])}, joint.log_likelihood(profiles))
    assert_allclose(np.exp(assignment.log_density), 0.146)
    assert_allclose(assignment.probabilities[0] * 0.146, [0.096, 0.050])


def test_example_gaussian_mean():
    model, labels = gaussian([2.0, 4.0, np.nan, 50.0]), [0, 0, 0, 1]
    found = verify.profile_conditional(model, labels, "rna").sel(cluster=0, rna_feature="gene")
    assert_allclose([found["mean"], found["variance"]], [27 / 11, 18 / 11])
    assert (
        stats.kstest(drawn_means(model, labels, 0), stats.norm(27 / 11, (18 / 11) ** 0.5).cdf).pvalue > LEVEL
    )


def test_example_prevalences():
    model, labels = gaussian([1.0, 2.0, 3.0, 4.0], k=3), np.array([0, 0, 0, 1])
    concentration = verify.prevalence_conditional(model, labels)
    assert list(concentration) == [4, 2, 1]
    assert_allclose(concentration / concentration.sum(), [0.5714, 0.2857, 0.1429], atol=5e-5)
    rng = np.random.default_rng(0)
    draws = [model.joint.allocation.draw(rng, labels, {})["log_pi"] for _ in range(3000)]
    for column, a in zip(np.exp(draws).T, concentration, strict=True):
        assert stats.kstest(column, stats.beta(a, 7 - a).cdf).pvalue > LEVEL


def test_exercise_missing_protein_block():
    tables = {"rna": pd.DataFrame({"g": [1.0, 2.0]}), "protein": pd.DataFrame({"m": [np.nan, 1]})}
    families = {"rna": om.KnownVarianceNormal(4, 0, 9), "protein": om.Bernoulli(1, 1)}
    profiles = {"rna_mean": [[0], [3]], "protein_probability": [[0.9], [0.1]]}
    found = verify.label_probabilities(om.Mixture(tables, 2, families=families), [0.7, 0.3], profiles)
    weights = [0.7, 0.3] * stats.norm([0, 3], 2).pdf(1.0)
    assert_allclose(found.iloc[0], weights / weights.sum())


def test_exercise_one_modality():
    found = verify.combine_likelihoods([0.7, 0.3], {"seen": [0.1, 0.4], "missing": [np.nan, np.nan]})
    assert_allclose(found, [[0.3684, 0.6316]], atol=5e-5)


@pytest.mark.parametrize("labels", [[0, 0, 1], [0, 0, 0]], ids=["members lack the block", "empty"])
def test_exercise_a_cluster_with_no_observation_keeps_its_prior(labels):
    model = gaussian([2.0, 4.0, np.nan])
    found = verify.profile_conditional(model, labels, "rna").sel(cluster=1, rna_feature="gene")
    assert_allclose([found["mean"], found["variance"]], [0, 9], atol=1e-12)
    assert stats.kstest(drawn_means(model, labels, 1), stats.norm(0, 3).cdf).pvalue > LEVEL


def test_exercise_prevalence_conditional():
    model = gaussian(np.arange(6.0), alpha=[2, 1])
    assert list(verify.prevalence_conditional(model, [0, 0, 1, 1, 1, 1])) == [4, 5]


@over(PLAIN)
def test_check_probabilities_and_counts_at_every_sweep(problem):
    rng, joint = np.random.default_rng(0), problem.joint
    state = problem.start(rng)
    for _ in range(30):
        state, assignment = gibbs.sweep(rng, joint, state)
        assert (assignment.probabilities >= 0).all()
        assert_allclose(assignment.probabilities.sum(axis=1), 1)
        counts = verify.prevalence_conditional(problem.model, state.labels) - problem.alpha
        assert_allclose(counts, np.bincount(state.labels, minlength=3), atol=1e-12)
        assert counts.sum() == pytest.approx(5)


@over(PLAIN)
def test_check_a_missing_block_is_in_neither_update(problem):
    joint, rng = problem.joint, np.random.default_rng(0)
    first, second = problem.start(rng).profiles, problem.start(rng).profiles
    before, after = joint.log_likelihood(first), joint.log_likelihood([second[0], first[1]])
    assert_array_equal(np.isclose(before, after).all(axis=1), [False, False, False, True, False])
    here, there = (verify.profile_conditional(problem.model, [0, 1, 1, c, 2], "x") for c in (0, 2))
    assert here.equals(there)
    assert not here.equals(verify.profile_conditional(problem.model, [0, 1, 0, 0, 2], "x"))


def test_check_a_sample_with_nothing_observed_follows_the_prevalences():
    model = om.Mixture({"b": pd.DataFrame({"m": [1, 0, np.nan]})}, 2, select_features=False)
    log_likelihood = model.joint.log_likelihood([{"probability": np.array([[2.0], [-1.0]])}])
    found = gibbs.assign(model.joint, {"log_pi": np.log([0.6, 0.4])}, log_likelihood)
    assert_allclose(found.probabilities[2], [0.6, 0.4])


def test_check_labels_are_drawn_and_never_impossible():
    probabilities = verify.combine_likelihoods([0.25] * 4, {"b": [0, 0.3, 0.7, 0]}).to_numpy()
    labels = gibbs.draw_labels(np.random.default_rng(0), np.repeat(probabilities, 20_000, axis=0))
    assert set(labels) == {1, 2}
    assert stats.binomtest(int((labels == 1).sum()), 20_000, 0.3).pvalue > LEVEL


def test_check_tiny_weights_do_not_underflow():
    found = verify.combine_likelihoods([0.5, 0.5], {"a": [1e-300, 3e-300], "b": [1e-300, 1e-300]})
    assert_allclose(found, [[0.25, 0.75]])


def test_check_a_sample_that_no_cluster_explains_is_named():
    tables = {"b": pd.DataFrame({"m": [0, 1]}, ["ann", "bob"])}
    with pytest.raises(om.FitError, match="'bob'"):
        verify.label_probabilities(om.Mixture(tables, 2), [0.5, 0.5], {"b_probability": 0.0})
