"""Heavy tails, censoring, levels and shared factors: against SciPy, PyMC's logp and Geweke's test."""

from functools import partial

import numpy as np
import pytensor
import pytest
import textbook
from default_model import DEGREES, Design, K, N, cell_law, local_unknowns, log_cells
from joint_checks import geweke, imbalance, one_draw, whole_sweep
from numba import njit
from numpy.testing import assert_allclose
from scipy import stats
from scipy.linalg import block_diag
from scipy.special import logsumexp, softmax
from tiny import LEVEL, assert_agrees, efforts, over

from omixture.inference import cavi, collapsed, gibbs, tempering
from omixture.inference.search import Search
from omixture.model import sharing
from omixture.model.declaration import layout_of
from omixture.model.factors import censoring, latent, recentring, sliding, tails
from omixture.model.factors.integration import Scores
from omixture.model.factors.robust import RobustFactors
from omixture.numerics import truncated

pytestmark = pytest.mark.filterwarnings("ignore:divide by zero encountered in log")

TAILS = Design(("real",), select=True)
CENSORED = Design(("limited", "ordinal"), shared=1)
BINARY = Design(("binary", "real"), shared=1, select=True, complete=True)
WEIGHTED = Design(("logged", "real"), shared=1, weight=0.6, drawn_in=True)
ADJUSTED = Design(("limited", "binary"), shared=1, select=True, covariates=True)
ADJUSTED_WEIGHTED = Design(("real",), weight=0.6, complete=True, covariates=True)
GENERATIVE = [TAILS, CENSORED, BINARY, ADJUSTED]
INTERVALS = [(-np.inf, -6), (-np.inf, 1), (-0.3, 0.5), (-1, 4), (0.2, np.inf), (3, 3.2), (3, 5), (40, np.inf)]


@njit
def truncated_draws(rng, low, high):
    return np.array([truncated.draw(rng, low, high) for _ in range(5000)]), truncated.moments(low, high)


@pytest.mark.parametrize(("low", "high"), INTERVALS)
def test_the_truncated_normal(low, high):
    draws, (log_mass, *moments) = truncated_draws(np.random.default_rng(0), float(low), float(high))
    law = stats.truncnorm(low, high)
    assert stats.kstest(draws, law.cdf).pvalue > LEVEL
    assert_allclose(moments, law.stats(), rtol=1e-3)
    assert_allclose(log_mass, stats.norm.logpdf(draws[0]) - law.logpdf(draws[0]))


# Densities


@over([CENSORED, BINARY, WEIGHTED, ADJUSTED, ADJUSTED_WEIGHTED])
def test_logp_is_the_joint_density_and_gives_the_label_weights(problem):
    drawn, joint = one_draw(problem), problem.joint
    state, weights = problem.state(drawn), problem.log_weights(drawn)
    assert_allclose(state.prevalence["log_pi"] + joint.log_likelihood(state.profiles), weights, atol=1e-4)
    with pytensor.config.change_flags(mode="FAST_COMPILE", linker="py"):
        explicit, marginal = problem.model.to_pymc(), problem.model._declaration().marginal(state)[0]
        found = explicit.compile_logp(jacobian=False)(layout_of(explicit, joint).write({"z": None}, state))
        summed = marginal.compile_logp(jacobian=False)(layout_of(marginal, joint).write({}, state))
    assert_allclose(found, problem.log_joint(drawn), atol=1e-4)
    if not problem.select:  # The marginal model holds the indicators fixed.
        gain = logsumexp(weights, axis=1) - weights[range(N), drawn["labels"]]
        assert_allclose(summed, found + gain.sum(), atol=1e-4)


@over([CENSORED, BINARY, ADJUSTED])
def test_labels_are_drawn_with_the_scores_and_shared_factors_integrated_out(problem):
    """Given the scales and the censored cells' values, a sample's blocks are one multivariate Normal."""
    drawn, joint, rng = one_draw(problem), problem.joint, np.random.default_rng(0)
    profiles = [c.augment(rng, drawn["labels"], v) for c, v in joint.paired(problem.state(drawn).profiles)]
    found = joint.log_likelihood(profiles)
    for i in range(N):
        y, means, covariances, shared = [], [], [], []
        for block, values in joint.paired(profiles):
            if (row := block.observed.block.row_of(N)[i]) < 0:
                continue
            own, seen = drawn[block.name], ~np.isnan(problem.data[block.name][i])
            (u, _), (v, _), completed = values["integrated"].latent
            normal, design = block.observed.normal, completed.design if completed else block.observed.design
            y.append((normal.centre + normal.scale * design.values[row])[seen])
            loadings = own["loadings"][seen]
            offset = own["offset"] + own["slopes"] @ own["regressors"][i]
            means.append(
                offset[seen] + (own["factor_mean"] + own["regressors"][i] @ own["score_slopes"]) @ loadings.T
            )
            spread = loadings @ np.linalg.inv(v[row] * own["factor_precision"]) @ loadings.T
            covariances.append(spread + np.diag(1 / (u[row] * own["precision"][seen])))
            shared.append(own["shared_loadings"] @ loadings.T)
        covariance = block_diag(*covariances) + np.hstack(shared).T @ np.hstack(shared)
        expected = textbook.log_normal(np.hstack(y), np.hstack(means), covariance)
        assert_allclose(np.diff(found[i]), np.diff(expected), atol=1e-8)


def by_simulation(problem, drawn, size=40_000):
    """Return log p(x_i | c, parameters), by averaging over the prior of the samples' own unknowns."""
    rng, columns = np.random.default_rng(0), []
    for c in range(K):
        shared, total = rng.normal(size=(size, N, problem.shared)), 0
        for block in problem.joint.components:
            own = {name: value[None] for name, value in drawn[block.name].items()}
            own |= local_unknowns(rng, block, own, np.full((size, N), c), shared)
            total = total + log_cells(block.family, problem.data[block.name], cell_law(own))
        columns.append(logsumexp(total, axis=0) - np.log(size))
    return np.column_stack(columns)


@over([TAILS, CENSORED])
def test_new_samples_get_nearly_their_exact_probabilities(problem):
    rng, joint = np.random.default_rng(0), problem.joint
    state = cavi.sample(rng, joint, cavi.begin(joint, np.eye(K)[[0, 0, 1, 1, 0]]), np.zeros(N, int))
    drawn = problem.drawn(joint.with_locals(rng, state), one_draw(problem))
    found, exact = joint.marginal_log_likelihood(state.profiles), by_simulation(problem, drawn)
    assert_allclose(softmax(found, axis=1), softmax(exact, axis=1), atol=0.05)
    # The scales are estimated and not integrated out, which errs low.
    assert (found <= exact + 1e-9).all()


# Geweke's test


def collapsed_move(rng, joint, state):
    """Move the labels, and redraw only what the move integrated out, so that no later draw can mask a fault."""
    profiles = [c.augment(rng, state.labels, values) for c, values in joint.paired(state.profiles)]
    labels, _, profiles, _ = collapsed.sweep(rng, joint, state._replace(profiles=profiles))
    profiles = [c.draw(rng, labels, values) for c, values in joint.paired(profiles)]
    return state._replace(labels=labels, prevalence=joint.allocation.draw(rng, labels, {}), profiles=profiles)


def separate_steps(rng, joint, state):
    """Do as `ProfileStep` and `LabelStep`, which pass each other only the model's variables."""
    labels, prevalence = state.labels, joint.allocation.draw(rng, state.labels, {})
    profiles = [c.draw(rng, labels, c.augment(rng, labels, v)) for c, v in joint.paired(state.profiles)]
    profiles = joint.settled(rng, labels, profiles, joint.integrate(profiles)[1])
    profiles = [{name: v for name, v in values.items() if name != "integrated"} for values in profiles]
    labels = gibbs.draw_labels(
        rng, gibbs.assign(joint, prevalence, joint.log_likelihood(profiles)).probabilities
    )
    return state._replace(labels=labels, prevalence=prevalence, profiles=profiles)


@efforts
@pytest.mark.parametrize(
    ("problem", "sweep"),
    [
        *((p, whole_sweep) for p in GENERATIVE),
        (TAILS, collapsed_move),
        (CENSORED, collapsed_move),
        (ADJUSTED, collapsed_move),
        (BINARY, separate_steps),
    ],
    ids=lambda value: getattr(value, "__name__", str(value)),
)
def test_sweeps_pass_geweke(problem, sweep, effort):
    assert_agrees(geweke(problem, sweep, effort))


def scales_ignore_their_residuals(patch):
    right = tails.update
    patch.setattr(
        tails, "update", lambda degrees, count, squares, rng: right(degrees, count, 0 * squares, rng)
    )
    return TAILS


def censored_cells_are_not_drawn(patch):
    right = censoring.complete

    def complete(design, intervals, moments, scores, noise, rng):
        return right(design, intervals, moments, 0 * scores, noise, rng)

    patch.setattr(censoring, "complete", complete)
    return CENSORED


def shared_factors_take_their_mean(patch):
    patch.setattr(sharing.Shared, "draw", lambda self, rng, labels: self.mean[range(N), labels])
    return CENSORED


def coefficients_slide_under_a_wide_prior(patch):
    right = sliding.slide
    patch.setattr(sliding, "slide", lambda *given: right(*given[:-1], 3 * given[-1]))
    return BINARY


def the_common_noise_ignores_the_precisions_shape(patch):
    right = tails.common_factor
    patch.setattr(
        tails, "common_factor", lambda rng, degrees, scales, _, rate: right(rng, degrees, scales, 0, rate)
    )
    return TAILS


@efforts
def test_repeated_draws_of_a_block_pass_geweke(effort, monkeypatch):
    monkeypatch.setattr(RobustFactors, "repeats", property(lambda self: 2))
    assert_agrees(geweke(BINARY, whole_sweep, effort))


def test_recentring_keeps_the_prior_and_the_scores_means():
    rng, labels, means, shared = np.random.default_rng(0), np.array([0, 0, 1]), [], []
    fixed = {"shared_loadings": rng.normal(0, 3, (2, 3)), "factor_precision": np.diag([1.0, 2.0, 4.0])}
    sigma = (latent.MEAN_WEIGHT * fixed["factor_precision"].diagonal()) ** -0.5
    for _ in range(3000):
        before = fixed | {"shared": rng.normal(size=(3, 2)), "factor_mean": sigma * rng.normal(size=(2, 3))}
        (after,) = recentring.draw(rng, labels, [before])
        means.append(after["factor_mean"] / sigma)
        shared.append(after["shared"])
    assert_allclose(*(v["factor_mean"][labels] + v["shared"] @ v["shared_loadings"] for v in (before, after)))
    assert not np.allclose(before["shared"], after["shared"])
    columns = np.hstack([np.reshape(means, (3000, -1)), np.reshape(shared, (3000, -1))])
    assert stats.kstest(np.sum(columns**2, axis=1), stats.chi2(12).cdf).pvalue > LEVEL
    assert stats.kstest(columns, "norm").pvalue.min() > LEVEL / 12


@pytest.mark.parametrize(
    "fault",
    [
        scales_ignore_their_residuals,
        censored_cells_are_not_drawn,
        shared_factors_take_their_mean,
        coefficients_slide_under_a_wide_prior,
        the_common_noise_ignores_the_precisions_shape,
    ],
)
def test_geweke_catches_a_wrong_sampler(fault, monkeypatch):
    assert geweke(fault(monkeypatch), whole_sweep, 1).verdict == "disagree"


# The sampler's draws against PyMC's own logp


@pytest.mark.slow
@pytest.mark.parametrize("move", [lambda: None, lambda: collapsed.sweep, partial(tempering.Ladder, 3)])
@over([CENSORED, BINARY, WEIGHTED, ADJUSTED, ADJUSTED_WEIGHTED])
def test_the_draws_follow_the_logp(problem, move):
    assert imbalance(problem, move(), 6000) > LEVEL


@pytest.mark.slow
def test_the_logp_catches_a_wrong_sampler(monkeypatch):
    monkeypatch.setattr(latent.Density, "weighted", lambda self, weight, q: self)
    assert imbalance(WEIGHTED, None, 6000) < LEVEL


# Coordinate ascent


@over([*GENERATIVE, WEIGHTED, ADJUSTED_WEIGHTED])
@pytest.mark.parametrize("seed", range(3))
def test_the_elbo_never_falls(problem, seed):
    joint, membership = problem.joint, np.random.default_rng(seed).dirichlet([0.5, 0.5], N)
    elbo = cavi.ascend(joint, cavi.begin(joint, membership), iterations=60, tolerance=-1).elbo
    assert np.diff(elbo).min() > -1e-9
    assert elbo[-1] > elbo[0]


@over([CENSORED, WEIGHTED, ADJUSTED, Design(("real", "logged"), shared=2)])
def test_the_sketchs_quick_updates_are_the_models(problem):
    joint = Search(problem.joint).fine
    start = cavi.begin(joint, np.random.default_rng(0).dirichlet([1, 1], N))
    q, sketches = cavi.ascend(joint, start, iterations=3, tolerance=-1).q, joint.components[0]
    weights, (read,), _ = cavi.log_weights(joint, q)
    membership, root = softmax(weights, axis=1), np.linalg.cholesky(read.variance.T).mT.copy()
    shared = sharing.Shared(read.mean.T.copy(), root)
    (moments,), distances = sketches.expect(membership, read, None)
    for b, (model, own) in enumerate(sketches.sketches):
        rows, used = model.observed.block.rows, sketches.blocks.priors.powers[b] > 0
        regressors = shared.regressors(membership, rows, model.shared).followed_by(model.observed.regressors)
        scores, form, size = Scores.known(regressors, own), q.blocks[0].forms[b][used][:, used], own.shape[1]
        density = latent.Density(0, form[-size:, -size:], -form[:-size, -size:].copy(), form[:-size, :-size])
        assert_allclose(distances[b, rows], scores.distances(density))
        scales = tails.update(DEGREES, size, distances[b, rows]).values
        assert_allclose(moments[b][used][:, used], model.weight * scores.sums(scales)[1], atol=1e-12)


@over([CENSORED, WEIGHTED, Design(("real", "logged"), shared=2)])
def test_the_compiled_climb_is_coordinate_ascent(problem):
    search, labels = Search(problem.joint), np.array([0, 0, 1, 1, 0])
    found, membership = search.climb(labels), 0.9 * np.eye(K)[labels] + 0.1 * np.bincount(labels) / N
    start = cavi.begin(search.fine, membership)
    expected = cavi.ascend(search.fine, start, iterations=40, tolerance=cavi.TOLERANCE)
    assert_allclose(found.elbo, expected.elbo)
    assert_allclose(found.membership, expected.membership, atol=1e-12)


def test_a_scale_has_the_student_t_bound_at_its_best():
    squares = np.array([0.1, 3.0, 80.0])
    scale, terms = tails.update(DEGREES, 2, squares)
    points = np.column_stack([np.sqrt(squares), np.zeros(3)])
    expected = stats.multivariate_t(np.zeros(2), df=DEGREES).logpdf(points)
    assert_allclose(terms - scale * squares / 2 - np.log(2 * np.pi), expected)
