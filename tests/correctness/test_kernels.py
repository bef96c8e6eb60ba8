"""The fast kernels against SciPy."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import textbook
from numba import njit
from numpy.linalg import cholesky, inv
from numpy.testing import assert_allclose
from scipy import sparse, special, stats
from textbook import EXAMPLES
from tiny import EVERY, FACTORS, LEVEL, PLAIN, SELECTED, WEIGHTED, WEIGHTED_FACTORS, conjugate, over

import omixture as om
from omixture import verify
from omixture.data.designs.tally import Tally
from omixture.families.base import FAMILIES
from omixture.inference import cavi, collapsed
from omixture.model.allocation import Allocation
from omixture.model.factors import latent
from omixture.numerics import linalg, stacks
from omixture.numerics import special as fast
from omixture.numerics.components import principal_components
from omixture.numerics.jit import boxed
from omixture.numerics.random import draw_log_gammas, normalise, standard_normals


def test_every_family_has_an_example():
    ours = {name: family for (module, name), family in FAMILIES.items() if module.startswith("omixture.")}
    concrete = {name for name, family in ours.items() if not family.__abstractmethods__}
    assert {type(example.family).__name__ for example in EXAMPLES.values()} == set(EXAMPLES)
    # Ordinal is Categorical but for its factors, which test_default_model.py covers.
    assert concrete == {*EXAMPLES, "Ordinal"}


def test_special_functions():
    positive, real = np.geomspace(1e-12, 1e15, 500), np.linspace(-690, 700, 501)
    assert_allclose(fast.gammaln(positive), special.gammaln(positive), rtol=1e-13, atol=1e-13)
    assert_allclose(fast.digamma(positive), special.digamma(positive), rtol=1e-13, atol=1e-13)
    assert_allclose(
        fast.betaln(positive[:300], positive[299::-1]),
        special.betaln(positive[:300], positive[299::-1]),
        atol=1e-9,
    )
    assert_allclose([fast.log(x) for x in np.exp(real)], real, rtol=1e-14, atol=1e-15)
    assert_allclose([fast.exp(x) for x in real], np.exp(real), rtol=1e-12)
    assert_allclose([fast.softplus(x) for x in real], np.logaddexp(0, real), rtol=1e-14, atol=1e-15)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [(fast.log, np.log), (fast.exp, np.exp), (fast.log_gamma, special.gammaln), (fast.psi, special.digamma)],
    ids=["log", "exp", "log_gamma", "psi"],
)
def test_special_functions_at_the_edges_of_their_domains(ours, theirs):
    edges = [np.nan, np.inf, 0.0, 1e-305, 1e-30, 709.7, 709.8, 800.0, 1e40, 1e300]
    edges += [-np.inf, -1.0, -800.0, 5e-324] if ours in (fast.log, fast.exp) else []
    with np.errstate(all="ignore"):
        assert_allclose([ours(x) for x in edges], theirs(edges), rtol=1e-12)
    assert np.isnan(ours(-0.5)) == (ours is not fast.exp)


def test_normalise():
    weights = np.random.default_rng(0).normal(-1e4, 30, (20, 5))
    weights[0, 1:] = -np.inf
    found = weights.copy()
    assert_allclose(normalise(found), special.logsumexp(weights, axis=1))
    assert_allclose(found, special.softmax(weights, axis=1), rtol=1e-10)
    assert not np.isfinite(normalise(np.array([[-np.inf, -np.inf], [0, np.nan], [np.inf, 0]]))).any()


@pytest.mark.parametrize("count", [1, 4])
def test_stacks_of_matrices(count):
    rng = np.random.default_rng(0)
    matrices, vectors = (
        stats.wishart(7, np.eye(5)).rvs(count, rng).reshape(-1, 5, 5),
        rng.normal(size=(4, 5, 1)),
    )
    stack, change, shares = (
        np.hstack(list(map(stacks.packed, matrices))),
        rng.normal(size=(5, 5)),
        rng.random((4, 5)),
    )
    columns, roots, expected = (
        vectors[..., 0].T,
        stacks.Roots.inverting(stack.copy()),
        inv(cholesky(matrices)),
    )

    def whole(stack):
        return stack.T[:, stacks.layout(5).places]

    assert_allclose(stacks.times(stack, columns).T, (matrices @ vectors)[..., 0])
    assert_allclose(whole(stacks.congruent(stack, change)), change @ matrices @ change.T)
    assert_allclose(stacks.traces(stack, stack), np.trace(matrices @ matrices, axis1=1, axis2=2))
    assert_allclose(roots.times(columns).T, (expected @ vectors)[..., 0])
    assert_allclose(roots.times(columns, transposed=True).T, (expected.mT @ vectors)[..., 0])
    assert_allclose(whole(roots.squared(shares.T, pooled=False)), expected.mT * shares[:, None] @ expected)
    assert_allclose(
        whole(stacks.products(columns, shares[:, 0], False)), shares[:, :1, None] * vectors * vectors.mT
    )
    assert_allclose(linalg.inverse_upper(upper := cholesky(matrices[0]).T.copy()), inv(upper), atol=1e-12)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("shape", [(40, 12), (12, 40), (400, 320)])
@pytest.mark.parametrize("rank", [0, 3])
def test_principal_components_match_the_singular_vectors(shape, rank):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(shape[0], rank)) @ rng.normal(size=(rank, shape[1]))
    (scores, variances), (left, singular, _) = principal_components(values, 10), np.linalg.svd(values)
    assert_allclose(variances, singular[:rank] ** 2 / shape[0], rtol=1e-4)
    assert_allclose(abs(left[:, :rank].T @ scores), np.sqrt(shape[0]) * np.eye(rank), atol=1e-3)


def test_normal_draws_are_standard_and_independent():
    first, second = standard_normals(boxed(np.random.default_rng(0)), 2, 100_001)
    for draws in (first, second, (first + second) / np.sqrt(2), (first[1:] - second[:-1]) / np.sqrt(2)):
        assert stats.kstest(draws, "norm").pvalue > LEVEL
    assert stats.kstest(first[1:] ** 2 + second[:-1] ** 2, stats.chi2(2).cdf).pvalue > LEVEL


@over(EVERY)
def test_log_likelihood(problem):
    state = problem.start(np.random.default_rng(0))
    expected = problem.log_likelihood(problem.variables(state))
    assert_allclose(problem.joint.log_likelihood(state.profiles), expected, rtol=1e-10)


def test_the_textbook_normal_is_scipys():
    rng = np.random.default_rng(0)
    x, mean, covariance = rng.normal(size=3), rng.normal(size=3), stats.wishart(5, np.eye(3)).rvs(1, rng)
    assert_allclose(
        textbook.log_normal(x, mean, covariance), stats.multivariate_normal(mean, covariance).logpdf(x)
    )


@pytest.mark.parametrize("name", EXAMPLES)
@pytest.mark.parametrize("form", ["dense", "masked", "sparse"])
def test_wide_blocks_in_every_form(name, form):
    """The sizes leave a remainder after the kernels' tiles of features and their groups of four."""
    example, rng, (n, p, k) = EXAMPLES[name], np.random.default_rng(0), (11, 1100, 6)
    if form == "sparse" and example.family.kind == "categorical":
        pytest.skip("Levels have no sparse form.")
    x = rng.integers(2 if example.family.kind == "bernoulli" else 3, size=(n, p)).astype(float)
    x[:2] = [[0], [1]]
    if form == "masked":
        x[2:][rng.random((n - 2, p)) < 0.2] = np.nan
    exposure = {"exposure": rng.uniform(0.5, 2, n)} if hasattr(example.family, "exposure") else {}
    family = replace(example.family, **dict.fromkeys(example.family.priors), **exposure)
    data = {"x": sparse.csr_array(x) if form == "sparse" else x}
    (block,) = om.Mixture(data, k, families={"x": family}, plain=True).joint.components
    x, log_jacobian = (example.transform or np.array)(x), example.log_jacobian(x)

    labels = rng.integers(k, size=n)
    values = block.draw(rng, labels, block.family.nonconjugate_start())
    found, variables = np.zeros((n, k)), block.variables(values)
    block.add_log_likelihood(values, found)
    cells = replace(example, family=block.family).log_density(
        x[:, None], variables, block.observed.exposure[:, None, None]
    )
    assert_allclose(found, cells.sum(axis=2) + log_jacobian[:, None], rtol=1e-10)

    # Totals are right if, with any coefficients, they give the sum of the members' log-likelihoods.
    given = block.family.given(values)
    natural = given.natural(*(values[key] for key in given.parameters))
    base = np.bincount(labels, given.log_base(block.observed.design), k)
    by_cluster = np.bincount(labels, found[np.arange(n), labels], k)
    assert_allclose(
        (block.conditional(labels, values).totals * natural).sum(axis=(1, 2)) + base, by_cluster, rtol=1e-10
    )


@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
def test_factor_likelihood_is_the_same_for_sparse_data(form):
    problem, rng = FACTORS[1], np.random.default_rng(0)
    x = rng.normal(size=(5, 3)) * rng.integers(2, size=(5, 3))
    family = replace(problem.examples["x"].family, factors=1)
    model = om.Mixture({"x": form(x)}, 2, families={"x": family})
    (block,) = model.joint.components
    values = block.sample(rng, cavi.begin(model.joint, np.eye(2)[[0, 1, 0, 1, 1]]).blocks[0])
    expected = textbook.factor_log_likelihood(x, block.variables(values))
    assert_allclose(model.joint.log_likelihood([values]), expected)


@over(conjugate(PLAIN + SELECTED + WEIGHTED))
def test_log_marginals_and_enumeration_against_quadrature(problem):
    assert_allclose(
        verify.exact_posterior(problem.model).log_joint, problem.integrated().log_joint, atol=1e-4
    )


@over(EVERY)
def test_collapsed_weights_are_differences_of_log_marginals(problem):
    """Rows are moved at random, so the running totals are checked too."""
    rng, joint = np.random.default_rng(0), problem.joint
    state, block = problem.start(rng), joint.components[0]
    values, labels = block.augment(rng, state.labels, state.profiles[0]), state.labels
    active = np.array([1, 0, 1]) if block.select and not problem.factors else np.ones(3, int)
    values = values | {"relevant": active}
    term, (move, predict) = block.term(labels, values)

    def log_marginal(z):
        if problem.factors:
            return block.log_evidence(z, values, np.ones(1))[0]
        statistics, _ = block.expect(np.eye(joint.k)[z], None, None)
        return block.family.given(values).log_marginal(*statistics).sum(axis=0) @ active

    for sample in rng.choice(block.observed.block.rows, 12):
        move._pyfunc(term, term.row_of[sample], labels[sample], -1.0)
        found, expected = np.empty((2, joint.k))
        for c in rng.permutation(joint.k):
            labels[sample] = c
            found[c], expected[c] = predict._pyfunc(term, term.row_of[sample], c), log_marginal(labels)
        assert_allclose(found - found[0], expected - expected[0], atol=1e-9)
        move._pyfunc(term, term.row_of[sample], labels[sample], 1.0)


@over(SELECTED + WEIGHTED + FACTORS[:1] + WEIGHTED_FACTORS)
def test_compiled_moves_keep_their_totals_up_to_date(problem):
    rng, joint = np.random.default_rng(0), problem.joint
    state = problem.start(rng)
    augmented = [
        c.augment(rng, state.labels, v) | {"relevant": np.ones(3)} for c, v in joint.paired(state.profiles)
    ]
    state = state._replace(profiles=augmented)
    moved, accepted = collapsed.partition(joint, state), 0
    for _ in range(300):
        collapsed.redraw_labels(rng, moved)
        accepted += collapsed.split_or_merge(rng, moved)
    assert 0 < accepted < 300
    fresh = collapsed.partition(problem.joint, state._replace(labels=moved.labels))
    assert_allclose(moved.concentration, fresh.concentration)
    for b in range(2):
        running, term = term_at(moved.terms, b), term_at(fresh.terms, b)
        assert_allclose(running.totals, term.totals, atol=1e-9)
        assert_allclose(running.shared[:6], term.shared[:6], atol=1e-8)


@njit
def term_at(terms, index):
    return terms[index]


def test_score_marginal_by_the_chain_rule():
    scores, labels = np.random.default_rng(0).normal(size=(6, 2)), [0, 1, 0, 0, 2, 1]
    means, weights, scatter, expected = np.zeros((3, 2)), np.full(3, 0.1), np.eye(2), 0.0
    for i, (f, c) in enumerate(zip(scores, labels, strict=True)):
        shrinkage, deviation = weights[c] / (weights[c] + 1), f - means[c]
        expected += stats.multivariate_t(means[c], scatter / shrinkage / (3 + i), df=3 + i).logpdf(f)
        scatter += shrinkage * np.outer(deviation, deviation)
        weights[c] += 1
        means[c] += deviation / weights[c]
    joined = np.hstack([np.eye(3)[labels], scores])
    found = latent.Posterior(3, 2, 0, 6, joined.T @ joined).log_marginal
    assert found == pytest.approx(expected)


@over(PLAIN)
def test_running_totals_equal_fresh_sums(problem):
    rng, design = np.random.default_rng(0), problem.joint.observations[0].design
    tally = Tally(5, 3)
    for labels in rng.integers(3, size=(3 * Tally.REFRESH, 5)):
        assert_allclose(tally.update(design, labels), design.totals(np.eye(3)[labels]), atol=1e-12)


@pytest.mark.parametrize("shape", [0.001, 0.3, 1.0, 1.01, 40.0])
def test_log_gamma_draws(shape):
    draws = draw_log_gammas(boxed(np.random.default_rng(0)), np.full(20_000, shape))
    assert stats.kstest(draws, stats.loggamma(shape).cdf).pvalue > LEVEL


def log_odds_cdf(a, b):
    """Return the distribution function of logit Beta(a, b), by its leading term where expit underflows."""

    def lower_tail(x, a, b):
        far = np.exp(a * x - np.log(a) - special.betaln(a, b))
        return np.where(x < -30, far, special.betainc(a, b, special.expit(x)))

    return lambda x: np.where(x < 0, lower_tail(-abs(x), a, b), 1 - lower_tail(-abs(x), b, a))


def test_prevalences_of_empty_clusters_under_a_tiny_alpha():
    rng, alpha, labels = np.random.default_rng(0), np.full(3, 0.001), np.zeros(4, np.intp)
    log_pi = np.array([Allocation(alpha).draw(rng, labels, {})["log_pi"] for _ in range(5000)])
    assert np.isfinite(log_pi).all()
    assert stats.kstest(log_pi[:, 1] - log_pi[:, 0], log_odds_cdf(0.001, 4.001)).pvalue > LEVEL
    assert stats.kstest(log_pi[:, 1] - log_pi[:, 2], log_odds_cdf(0.001, 0.001)).pvalue > LEVEL


def test_profiles_under_a_tiny_beta_prior():
    tables = {"x": pd.DataFrame(np.ones((2, 5000)))}
    model = om.Mixture(tables, 2, families={"x": om.Bernoulli(0.01, 0.01)}, select_features=False)
    values = model.joint.components[0].draw(np.random.default_rng(0), np.zeros(2, np.intp), {})
    assert np.isfinite(model.joint.log_likelihood([values])).all()
    for log_odds, a in zip(values["probability"], (2.01, 0.01), strict=True):
        assert stats.kstest(log_odds, log_odds_cdf(a, 0.01)).pvalue > LEVEL
