"""Coordinate ascent climbs the true ELBO, constants included."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import textbook
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from scipy import stats
from scipy.linalg import sqrtm
from scipy.special import digamma, entr
from textbook import EXPOSURE
from tiny import EVERY, FACTORS, LEVEL, PLAIN, SELECTED, WEIGHTED, Problem, conjugate, over

import omixture as om
from omixture.inference import cavi
from omixture.model.factors import rescaling
from omixture.numerics import stacks
from omixture.verify import exact_posterior

seeds = given(seed=st.integers(0, 2**32))
enumerated = cache(lambda problem: exact_posterior(problem.model))


def random_start(problem, seed):
    return np.random.default_rng(seed).dirichlet(np.full(problem.k, 0.5), 5)


def from_random_scores(problem, joint, seed):
    """Start a factor model. On five samples its own start has scores of zero, where many terms vanish."""
    scores = np.random.default_rng(seed).normal(0, 2, (4, 2)), np.full(2, 2.0)
    joint.components[0].found = dict.fromkeys(range(1, 33), scores)
    return cavi.begin(joint, random_start(problem, seed))


def dirichlet_part(concentration, prior, counts):
    """Return E log p(counts, pi) - E log q(pi), for q(pi) = Dirichlet(concentration)."""
    expected_log = digamma(concentration) - digamma(concentration.sum())
    uniform = np.full(len(prior), 1 / len(prior))
    log_normaliser = stats.dirichlet(prior).logpdf(uniform) - (prior - 1) @ np.log(uniform)
    return log_normaliser + (prior - 1 + counts) @ expected_log + stats.dirichlet(concentration).entropy()


def profile_part(example, family, totals, x, membership):
    """Return, by feature, E log p(x, profiles) - E log q(profiles), by Gauss-Hermite quadrature over q."""
    scores, mass = np.polynomial.hermite_e.hermegauss(16)
    # Further out, a Beta quantile rounds to one.
    u, mass = stats.norm.cdf(scores.clip(-5, 5)), mass / mass.sum()
    u = np.broadcast_arrays(u[:, None, None, None], u[:, None, None], np.zeros(totals[:, 0].shape))[:2]
    q = textbook.with_conditional(example, family.conditional(totals))
    variables = q.quantiles(u, {name: getattr(family, name) for name in family.nonconjugate})
    total = sum(
        example.prior[name](example.family, variables).logpdf(variables[name])
        - q.prior[name](q.family, variables).logpdf(variables[name])
        for name in family.parameters
    )
    for row, exposure, weights in zip(x, EXPOSURE, membership, strict=True):
        total = total + weights[:, None] * example.log_density(row, variables, exposure)
    return np.einsum("a,b,abcj->j", mass, mass, total)


def textbook_elbo(problem, q, membership):
    """Evaluate the definition, at any q(z): unlike the library's formula, it need not be up to date."""
    total = (
        dirichlet_part(q.allocation.parts[0].concentration, problem.alpha, membership.sum(axis=0))
        + entr(membership).sum()
    )
    total += problem.log_jacobian.sum()
    for block, own in problem.joint.paired(q.blocks):
        example, x, k = problem.examples[block.name], problem.values[block.name], problem.k
        apart = profile_part(example, block.family, own.features.totals, x, block.weight * membership)
        if not block.select:
            total += apart.sum()
            continue
        together = profile_part(
            example, block.family, own.features.with_pooled[k:], x, np.full((5, 1), block.weight)
        )
        total += indicator_part(own.inclusion) + own.inclusion @ apart + (1 - own.inclusion) @ together
    return total


def indicator_part(inclusion):
    counts = np.array([inclusion.sum(), (1 - inclusion).sum()])
    return dirichlet_part(1 + counts, np.ones(2), counts) + (entr(inclusion) + entr(1 - inclusion)).sum()


@over(PLAIN + SELECTED + WEIGHTED[:2])
@settings(max_examples=2, phases=[Phase.generate])
@seeds
def test_no_coordinate_update_lowers_the_elbo(problem, seed):
    joint, membership = problem.joint, random_start(problem, seed)
    q = cavi.begin(joint, membership)
    values = [textbook_elbo(problem, q, membership)]
    for _ in range(2):
        expectation = cavi.update_labels(joint, q)
        values.append(textbook_elbo(problem, q, expectation.membership))
        assert expectation.log_normaliser - cavi.divergence(q) == pytest.approx(values[-1], abs=1e-4)
        updated = cavi.update_parameters(joint, expectation, q)
        for q in (q._replace(allocation=updated.allocation), updated):  # noqa: B020
            values.append(textbook_elbo(problem, q, expectation.membership))
    assert np.diff(values).min() > -1e-4
    assert values[-1] > values[0]


@over(conjugate(EVERY))
@settings(max_examples=10)
@seeds
def test_the_elbo_is_below_the_evidence(problem, seed):
    joint = problem.joint
    ascent = cavi.ascend(joint, cavi.begin(joint, random_start(problem, seed)))
    assert ascent.converged
    assert ascent.elbo.max() < enumerated(problem).log_evidence


@over(conjugate(PLAIN + [replace(problem, select=False) for problem in WEIGHTED]))
def test_the_elbo_of_one_cluster_is_the_evidence(problem):
    model = problem.mixture(k=1)
    ascent = cavi.ascend(model.joint, cavi.begin(model.joint, np.ones((5, 1))))
    assert ascent.elbo[-1] == pytest.approx(exact_posterior(model).log_evidence, abs=1e-10)


@pytest.mark.parametrize(("change", "message"), [(-5.0, "fell"), (np.nan, "nan")])
def test_a_falling_or_undefined_elbo_raises(change, message):
    problem = Problem("Normal")
    joint, changes = problem.joint, iter([0.0, change])

    def expect(q):
        expectation = cavi.update_labels(joint, q)
        return expectation._replace(log_normaliser=expectation.log_normaliser + next(changes))

    q = cavi.ascend(joint, cavi.begin(joint, random_start(problem, 0))).q
    with pytest.raises(om.FitError, match=message):
        cavi.ascend(joint, q, expect=expect)


@over([problem for problem in EVERY if problem.factors])
@settings(max_examples=4)
@seeds
def test_the_factor_elbo_never_falls(problem, seed):
    joint = problem.joint
    elbo = cavi.ascend(joint, from_random_scores(problem, joint, seed), iterations=40, tolerance=-1).elbo
    assert np.diff(elbo).min() > -1e-10
    assert elbo[-1] > elbo[0]


@over(FACTORS)
def test_no_other_rescaling_gives_a_higher_elbo(problem):
    joint = problem.joint
    q = from_random_scores(problem, joint, 0)
    statistics, own = cavi.update_labels(joint, q).statistics[0], q.blocks[0]
    # The clusters' sums are multiplied on both sides by B's inverse, which is symmetric, so the identity reveals it.
    square = rescaling.optimise((*statistics[:5], np.eye(4)), own.moments, own.density, 3, 0)[5][2:, 2:]
    found = np.linalg.inv(sqrtm(square))
    scatter = 3 * stacks.unpacked(own.moments.second(pooled=True))[1:, 1:] + own.density.precision

    def gain(change):
        return (own.moments.spread.shares[-1].sum() + 4) * np.linalg.slogdet(change)[1] - np.trace(
            change.T @ scatter @ change
        ) / 2

    nearby = found + np.random.default_rng(0).normal(0, 0.01, (20, 2, 2))
    assert gain(found) > max(gain(np.eye(2)), *map(gain, nearby))


def regression_draws(rng, problem, q, j, columns, size):
    """Draw feature j's first `columns` coefficients and its precision from q. Add log prior - log q."""
    family, features = problem.joint.components[0].family, q.features
    mean_0, weight_0, shape_0, rate_0 = family.prior[:, j]
    rate = (features.rate if columns > 1 else features.rate_without)[j]
    root = np.stack([features.root.times(np.outer(axis, np.ones(3)))[:, j] for axis in np.eye(3)], axis=1)
    root = root[:columns, :columns]
    gamma = stats.gamma(features.shape[j], scale=1 / rate)
    precision, mean = gamma.rvs(size, rng), root.T @ features.effects[:columns, j]
    covariance = root.T @ root / precision[:, None, None]
    drawn = textbook.draw_normal(rng, np.tile(mean, (size, 1)), covariance)
    prior = stats.norm([mean_0, 0, 0][:columns], (precision[:, None] * [weight_0, 3, 3][:columns]) ** -0.5)
    log_ratio = prior.logpdf(drawn).sum(axis=1) + stats.gamma(shape_0, scale=1 / rate_0).logpdf(precision)
    return (
        drawn,
        precision,
        log_ratio - gamma.logpdf(precision) - textbook.log_normal(drawn, mean, covariance),
    )


@over(FACTORS)
def test_the_factor_elbo_against_monte_carlo(problem):
    rng, size, joint = np.random.default_rng(0), 8000, problem.joint
    joint = replace(joint, components=joint.components[:1])
    ascent, (block,) = (
        cavi.ascend(joint, from_random_scores(problem, joint, 0), iterations=2),
        joint.components,
    )
    (q,), r, rows = ascent.q.blocks, ascent.membership, block.observed.block.rows
    total = (
        dirichlet_part(ascent.q.allocation.parts[0].concentration, problem.alpha, r.sum(axis=0))
        + entr(r).sum()
    )
    total += np.full(size, indicator_part(q.inclusion) if problem.select else 0.0)

    wishart = stats.wishart(q.clusters.degrees, q.clusters.root.T @ q.clusters.root)
    precision = wishart.rvs(size, rng)
    total += stats.wishart(4, np.eye(2)).logpdf(precision.T) - wishart.logpdf(precision.T)
    within = np.linalg.inv(precision)[:, None]
    spread = within * q.clusters.mean_root.diagonal()[:, None, None] ** 2
    means = textbook.draw_normal(rng, np.tile(q.clusters.means, (size, 1, 1)), spread)
    total += (
        textbook.log_normal(means, 0, 10 * within) - textbook.log_normal(means, q.clusters.means, spread)
    ).sum(axis=1)

    local = block.add_expected_log_likelihood(q, np.zeros((5, 2)))
    labels = (rng.random((size, len(rows))) < r[rows, 1]).astype(int)
    covariance = np.stack([local.spread.times(np.tile(axis, (len(rows), 1))) for axis in np.eye(2)], axis=1)
    centre = local.own + (covariance @ local.linear[labels][..., None])[..., 0]
    scores = textbook.draw_normal(rng, centre, covariance)
    log_ratio = textbook.log_normal(scores, means[np.arange(size)[:, None], labels], within)
    total += (log_ratio - textbook.log_normal(scores, centre, covariance)).sum(axis=1)

    regressors = np.concatenate([np.ones((size, len(rows), 1)), scores], axis=2)
    for j, (centre, scale) in enumerate(zip(block.family.centre, block.family.scale, strict=True)):
        inclusion = q.moments.spread.shares[-1, j]
        for columns, share in ((3, inclusion), (1, 1 - inclusion)):
            coefficients, noise, log_ratio = regression_draws(rng, problem, q, j, columns, size)
            fitted = centre + scale * np.einsum("sia,sa->si", regressors[..., :columns], coefficients)
            cells = stats.norm(fitted, scale / np.sqrt(noise[:, None])).logpdf(problem.values["x"][rows, j])
            total += share * (log_ratio + np.nansum(cells, axis=1))
    assert stats.sem(total) < 0.06
    assert stats.ttest_1samp(total, ascent.elbo[-1]).pvalue > LEVEL
