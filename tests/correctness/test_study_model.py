"""Covariates, predictors, known labels and outcomes: against SciPy, PyMC's logp, enumeration and Geweke's test."""

from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd
import pytensor
import pytest
from default_model import K, N, clinic
from joint_checks import geweke, imbalance, one_draw, whole_sweep
from numpy.testing import assert_allclose
from scipy.special import logsumexp
from study_model import Study
from tiny import IDS, LEVEL, Problem, assert_agrees, efforts, over

import omixture as om
from omixture.inference import cavi
from omixture.model.allocation import outcome, predictors
from omixture.model.declaration import layout_of
from omixture.verify import compare, exact_posterior

pytestmark = pytest.mark.filterwarnings("ignore:divide by zero encountered in log")

REAL = Study("real", select=True, outcome=True)
ORDINAL = Study("ordinal", known=True, outcome=True)
NOMINAL = Study("nominal", select=True)
EVERY = [REAL, ORDINAL, NOMINAL]


@over(EVERY)
def test_logp_is_the_joint_density_and_gives_the_label_weights(problem):
    drawn, joint = one_draw(problem) | {"labels": np.array([1, 0, 0, 1, 1])}, problem.joint
    state, weights = problem.state(drawn), problem.log_weights(drawn)
    joint.allocation.add_offsets(state.prevalence, found := joint.log_likelihood(state.profiles))
    assert_allclose(state.prevalence["log_pi"] + found, weights, atol=1e-5)
    with pytensor.config.change_flags(mode="FAST_COMPILE", linker="py"):
        explicit, marginal = problem.model.to_pymc(), problem.model._declaration().marginal(state)[0]
        found = explicit.compile_logp(jacobian=False)(layout_of(explicit, joint).write({"z": None}, state))
        summed = marginal.compile_logp(jacobian=False)(layout_of(marginal, joint).write({}, state))
    assert_allclose(found, problem.log_joint(drawn), atol=1e-5)
    if not problem.select:  # The marginal model holds the indicators fixed.
        gain = logsumexp(weights, axis=1) - weights[range(N), drawn["labels"]]
        assert_allclose(summed, found + gain.sum(), atol=1e-5)


@efforts
@over(EVERY)
def test_sweeps_pass_geweke(problem, effort):
    assert_agrees(geweke(problem, whole_sweep, effort))


def the_laplace_approximation_is_taken_as_exact(patch):
    patch.setattr(predictors, "elliptical_slice", lambda rng, x, log_density: rng.standard_normal(len(x)) / 2)


def censored_times_count_as_events(patch):
    right = outcome.Hazards._risk

    def risk(self, membership, baseline):
        return right(self, membership, baseline)._replace(shape=1 + membership.sum(axis=0))

    patch.setattr(outcome.Hazards, "_risk", risk)


@pytest.mark.parametrize(
    "fault", [the_laplace_approximation_is_taken_as_exact, censored_times_count_as_events]
)
def test_geweke_catches_a_wrong_sampler(fault, monkeypatch):
    fault(monkeypatch)
    assert geweke(REAL, whole_sweep, 1).verdict == "disagree"


@pytest.mark.slow
@over([REAL, NOMINAL])
def test_the_draws_follow_the_logp(problem):
    assert imbalance(problem, None, 6000) > LEVEL


@over(EVERY)
@pytest.mark.parametrize("seed", range(2))
def test_the_elbo_never_falls_and_bounds_the_evidence(problem, seed):
    joint, rng = problem.joint, np.random.default_rng(seed)
    elbo = cavi.ascend(
        joint, cavi.begin(joint, rng.dirichlet([0.5, 0.5], N)), iterations=60, tolerance=-1
    ).elbo
    assert np.diff(elbo).min() > -1e-9
    evidence = logsumexp(
        logsumexp(problem.log_weights(problem.from_prior(rng, 20_000)), axis=2).sum(axis=1), b=5e-5
    )
    assert elbo[0] < elbo[-1] < evidence


def test_the_allocations_bound_is_tight_with_many_samples():
    """With the labels known, it is a regression and a survival model, whose evidence importance sampling gives."""
    rng, ids = np.random.default_rng(0), pd.RangeIndex(400)
    labels = pd.Series(rng.integers(2, size=400))
    age = pd.Series(labels + rng.normal(size=400), name="age")
    model = om.Mixture({"x": rng.normal(size=(400, 1))}, 2, labels=labels, predictors=age, plain=True)
    (part,), membership = model.joint.allocation.parts, np.eye(2)[labels[ids]]
    q = part.update(membership, None)
    bound = np.vdot(part.expected(q), membership) - q.kl
    pi, slopes = rng.random(400_000), rng.normal(0, 4, 400_000)
    sign, w = 2 * labels.to_numpy() - 1, ((age - age.mean()) / (2 * age.std(ddof=0))).to_numpy()
    near = (abs(pi - 0.5) < 0.2) & (abs(slopes - 2.3) < 1.5)
    logits = np.log(pi / (1 - pi))[near, None] + slopes[near, None] * w
    evidence = logsumexp(-np.logaddexp(0, -sign * logits).sum(axis=1), b=1 / len(pi))
    assert bound == pytest.approx(evidence, abs=0.1)


def labelled(problem, known):
    model = problem.mixture()
    tables = {name: pd.DataFrame(x, IDS, ["f", "g", "h"]) for name, x in problem.raw.items()}
    options = {"alpha": problem.alpha, "select_features": problem.select, "labels": known}
    return om.Mixture(tables, problem.k, families=model.families, **options)


@pytest.mark.filterwarnings("ignore::omixture.ConvergenceWarning")
@efforts
@pytest.mark.parametrize("method", ["gibbs", "collapsed", "tempered"])
def test_known_labels_match_enumeration(method, effort):
    problem = Problem("Normal", select=True)
    model, textbook = labelled(problem, pd.Series({"s0": "b", "s4": "a"})), problem.integrated()
    allowed = (textbook.labels[:, 0] == 1) & (textbook.labels[:, 4] == 0)
    expected = replace(textbook, log_joint=np.where(allowed, textbook.log_joint, -np.inf))
    assert_allclose(exact_posterior(model).probabilities, expected.probabilities, atol=1e-5)
    draws = effort * {"gibbs": 3000, "collapsed": 1500, "tempered": 400}[method]
    fit = model.fit(method, draws=draws, tune=50, chains=2, cores=1, random_seed=1, progressbar=False)
    assert_agrees(compare(fit.idata["posterior"]["z"].to_numpy(), expected, level=LEVEL))


def test_a_model_with_normal_factors_and_covariates_has_the_kernels_logp():
    rng, covariates = np.random.default_rng(0), clinic(np.random.default_rng(1))
    for gaps, weight in product((0.0, 0.1), (1.0, 1.5)):
        x = pd.DataFrame(rng.normal(size=(40, 4)), covariates.index).mask(rng.random((40, 4)) < gaps)
        families = {"x": om.Normal(0, 1, 2, 2, factors=1)}
        model = om.Mixture({"x": x}, K, families=families, covariates=covariates, weights={"x": weight})
        joint, labels = model.joint, rng.integers(K, size=40)
        state = cavi.sample(rng, joint, cavi.begin(joint, np.eye(K)[labels]), labels)
        joint.allocation.add_offsets(state.prevalence, weights := joint.log_likelihood(state.profiles))
        with pytensor.config.change_flags(mode="FAST_COMPILE", linker="py"):
            marginal = model._declaration().marginal(state)[0]
            found = marginal.compile_logp([marginal["data_logp"]])(
                layout_of(marginal, joint).write({}, state)
            )
        assert_allclose(found, logsumexp(state.prevalence["log_pi"] + weights, axis=1).sum())
