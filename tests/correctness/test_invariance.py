"""Every sampler leaves the posterior invariant: against enumeration, and by Geweke's test."""

from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import textbook
from geweke import carried, from_prior, geweke, one, stacked
from scipy import stats
from tiny import (
    EVERY,
    FACTORS,
    LEVEL,
    PLAIN,
    SELECTED,
    WEIGHTED,
    WEIGHTED_FACTORS,
    Problem,
    assert_agrees,
    conjugate,
    efforts,
    over,
)

from omixture.families import NegativeBinomial
from omixture.inference import collapsed, gibbs, tempering
from omixture.model.allocation import Allocation
from omixture.model.factors import latent, rescaling
from omixture.model.joint import State
from omixture.model.selection import Selection
from omixture.verify import compare

pytestmark = efforts
#: Geweke's test draws modelled values, so a family that transforms its data is tested through its parent.
GENERATIVE = [p for p in PLAIN + SELECTED + FACTORS if not p.examples["x"].transform]
MOVES = pytest.mark.parametrize("move", [collapsed.redraw_labels, collapsed.split_or_merge])


def chain(problem, sweep, draws):
    rng, joint = np.random.default_rng(1), problem.joint
    state, labels = problem.start(rng), []
    for _ in range(50 + draws):
        state = sweep(rng, joint, state)[0]
        labels.append(state.labels)
    return np.array(labels[50:])


def by_enumeration(problem, sweep, effort, draws=3000):
    return problem.check(chain(problem, sweep, draws * effort), effort)


def labels_only_by(move):
    """Make a sweep in which nothing else moves a label, so that no correct move can mask a wrong one."""

    def moved(rng, joint, state):
        partition = collapsed.partition(joint, state)
        for _ in range(3):
            move(rng, partition)
        return state._replace(labels=partition.labels)

    return keeping_labels_of(moved)


def keeping_labels_of(move):
    def sweep(rng, joint, state):
        moved = []
        state, _ = gibbs.sweep(rng, joint, state, lambda *given: moved.append(move(*given)) or moved[0])
        return state._replace(labels=moved[0].labels), None

    return sweep


def after(move):
    return partial(gibbs.sweep, move=move)


def short_ladder():
    ladder = tempering.Ladder(3)
    ladder.powers[1] = 0.4
    return ladder


@over(EVERY)
def test_gibbs_matches_enumeration(problem, effort):
    assert_agrees(by_enumeration(problem, gibbs.sweep, effort, 4000))


@over(GENERATIVE)
def test_gibbs_passes_geweke(problem, effort):
    assert_agrees(geweke(problem, lambda: gibbs.sweep, effort))


@MOVES
@over(conjugate(PLAIN + [replace(p, select=False) for p in WEIGHTED]))
def test_one_collapsed_move_matches_enumeration(problem, move, effort):
    rng, draws = np.random.default_rng(1), np.empty((10_000 * effort, 5), int)
    partition = collapsed.partition(problem.joint, State(np.zeros(5, np.intp), {}, [{}, {}]))
    for draw in draws:
        move(rng, partition)
        draw[:] = partition.labels
    assert_agrees(problem.check(draws[100:]))


@MOVES
@over([Problem("NegativeBinomial", select=True), FACTORS[0], WEIGHTED_FACTORS[0]])
def test_one_collapsed_move_with_latent_variables_matches_enumeration(problem, move, effort):
    assert_agrees(by_enumeration(problem, labels_only_by(move), effort, 1500))


@MOVES
@over([p for p in GENERATIVE if not p.select and not p.complete])
def test_one_collapsed_move_passes_geweke(problem, move, effort):
    assert_agrees(geweke(problem, lambda: labels_only_by(move), effort, steps=1))


@over(SELECTED + WEIGHTED[::2] + FACTORS[1:3] + WEIGHTED_FACTORS[1:])
def test_collapsed_sweep_matches_enumeration(problem, effort):
    assert_agrees(by_enumeration(problem, after(collapsed.sweep), effort, 1200))


@over([p for p in GENERATIVE if p.select])
def test_collapsed_sweep_passes_geweke(problem, effort):
    assert_agrees(geweke(problem, lambda: after(collapsed.sweep), effort, steps=2))


@over([*SELECTED, WEIGHTED[0], FACTORS[2]])
def test_tempering_matches_enumeration(problem, effort):
    assert_agrees(by_enumeration(problem, after(short_ladder()), effort, 700))


def test_every_rung_of_a_tuned_ladder_has_its_own_target(effort):
    problem, rng, ladder = PLAIN[0], np.random.default_rng(1), tempering.Ladder(4, warm_up=200)
    joint, state, untuned, draws = problem.joint, problem.start(rng), ladder.powers.copy(), []
    for _ in range(200 + 1200 * effort):
        state, _ = gibbs.sweep(rng, joint, state, ladder)
        draws.append([replica.state.labels for replica in ladder.replicas])
    assert (np.diff(ladder.powers) < 0).all()
    assert ladder.powers[1] > untuned[1]
    assert ladder.round_trips > 0

    exact = problem.posterior()
    log_prior = textbook.log_label_prior(exact.labels, problem.alpha)
    for rung, power in enumerate(ladder.powers):
        target = replace(exact, log_joint=log_prior + power * (exact.log_joint - log_prior))
        assert_agrees(compare(np.array(draws)[200:, rung], target, level=LEVEL / 4))


def prior_and_posterior(problem, rng):
    """Make a ladder of two rungs, the second started from its target.

    That target is the prior of the labels and the share. In a conjugate model it does not involve the
    data, so redrawing them from the first rung alone is valid. No rung in between has that property.
    """
    ladder = tempering.Ladder(2)
    labels = rng.choice(problem.k, 5, p=rng.dirichlet(problem.alpha))
    shares = [{"relevant_share": rng.logistic()} if problem.select else {} for _ in problem.examples]
    ladder.replicas = [tempering.Replica(State(labels, {}, shares)) for _ in range(2)]

    def sweep(rng, joint, state):
        ladder.sweeps = 0  # The only pair is even, so it would be tried on alternate sweeps.
        # The labels as they were just after the swap: the Gibbs draw that follows would mask a wrong one.
        return keeping_labels_of(ladder)(rng, joint, state)

    return sweep


@over([PLAIN[0], *(p for p in conjugate(GENERATIVE) if p.select)])
def test_tempering_passes_geweke(problem, effort):
    assert_agrees(geweke(problem, partial(prior_and_posterior, problem, np.random.default_rng(2)), effort, 2))


def rescaled_prior(size):
    """Rescale draws from the prior. Return the least p-value of their still following it."""
    problem, rng, moved = FACTORS[2], np.random.default_rng(1), []
    block, before = problem.joint.components[0], from_prior(rng, problem, size)[2]["x"]
    for i in range(size):
        moved.append(rescaling.draw(rng, carried(block, one(before, i)), 3, 0))
    later = block.variables(stacked(moved))
    # With the likelihood unchanged, keeping the prior is the same as keeping the posterior.
    fits = [textbook.factor_log_likelihood(problem.values["x"], v) for v in (before, later)]
    np.testing.assert_allclose(*fits, rtol=1e-6)
    assert not np.allclose(before["factor_mean"], later["factor_mean"])

    precision = later["factor_precision"]
    loadings = (later["loadings"] * np.sqrt(3 * later["precision"])[..., None])[before["relevant"] == 1]
    means = later["factor_mean"] @ np.linalg.cholesky(precision / 10)
    claims = [(precision[:, a, a], stats.chi2(4)) for a in range(2)]
    claims += [(loadings.ravel(), stats.norm), (means.ravel(), stats.norm)]
    return len(claims) * min(stats.kstest(draws, law.cdf).pvalue for draws, law in claims)


def test_rescaling_the_factors_keeps_the_posterior(effort, monkeypatch):
    assert rescaled_prior(2000 * effort) > LEVEL
    monkeypatch.setattr(latent, "EXTRA_DEGREES", latent.EXTRA_DEGREES + 1)
    assert rescaled_prior(2000 * effort) < LEVEL


# Deliberately wrong samplers. Each function breaks the library and returns a problem and its sweep.


def likelihood_counted_twice(patch):
    right = gibbs.assign
    patch.setattr(gibbs, "assign", lambda joint, prevalence, fit: right(joint, prevalence, 2 * fit))
    return Problem("Bernoulli"), gibbs.sweep


def prevalence_ignores_the_counts(patch):
    right = Allocation.draw
    patch.setattr(Allocation, "draw", lambda self, rng, labels, values: right(self, rng, labels[:0], values))
    return Problem("Categorical"), gibbs.sweep


def missing_cells_are_zeros(patch):
    def sweep(rng, joint, state):
        blocks = {b.name: replace(b.block, values=np.nan_to_num(b.block.values)) for b in joint.observations}
        return gibbs.sweep(rng, joint.on(replace(joint.data, blocks=blocks)), state)

    return Problem("Bernoulli"), sweep


def indicators_have_the_wrong_odds(patch):
    right = Selection.draw

    def draw(self, rng, features, values):
        return right(self, rng, SimpleNamespace(log_bayes=features.log_bayes - 1.5), values)

    patch.setattr(Selection, "draw", draw)
    return Problem("Normal", select=True), gibbs.sweep


def size_move_ignores_the_profiles(patch):
    right = NegativeBinomial.move_nonconjugate

    def move(self, rng, design, values, weight, evidence):
        return right(self, rng, design, values, weight, lambda family: 0.0)

    patch.setattr(NegativeBinomial, "move_nonconjugate", move)
    return Problem("NegativeBinomial"), gibbs.sweep


def score_means_have_the_wrong_prior(patch):
    right = latent.Posterior.draw

    def draw(self, *arguments):
        values = right(self, *arguments)
        return values | {"factor_mean": values["factor_mean"] / 5}

    patch.setattr(latent.Posterior, "draw", draw)
    return FACTORS[1], gibbs.sweep


def collapsed_move_is_tempered(patch):
    def move(rng, partition):
        collapsed.redraw_labels(rng, partition._replace(power=0.05))

    return Problem("Poisson"), labels_only_by(move)


def always_swap(patch):
    right = tempering.Ladder._swap
    patch.setattr(tempering.Ladder, "_swap", lambda self, rng, evidence: right(self, rng, 0 * evidence))


FAULTS = pytest.mark.parametrize(
    "fault",
    [
        likelihood_counted_twice,
        prevalence_ignores_the_counts,
        missing_cells_are_zeros,
        indicators_have_the_wrong_odds,
        size_move_ignores_the_profiles,
        score_means_have_the_wrong_prior,
        collapsed_move_is_tempered,
    ],
)


@FAULTS
def test_enumeration_catches_a_wrong_sampler(fault, monkeypatch, effort):
    assert by_enumeration(*fault(monkeypatch), effort, 4000).verdict == "disagree"


@FAULTS
def test_geweke_catches_a_wrong_sampler(fault, monkeypatch, effort):
    problem, sweep = fault(monkeypatch)
    assert geweke(problem, lambda: sweep, effort).verdict == "disagree"


def test_both_catch_swaps_that_are_always_accepted(monkeypatch, effort):
    always_swap(monkeypatch)
    problem = PLAIN[0]
    assert by_enumeration(problem, after(short_ladder()), effort, 700).verdict == "disagree"
    ladders = partial(prior_and_posterior, problem, np.random.default_rng(2))
    assert geweke(problem, ladders, effort, 2).verdict == "disagree"
