"""`fit` is what a user could write, and the design has the room that it claims."""

import inspect
import pickle
import tracemalloc
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pymc as pm
import pytest
from helpers import quick, separated
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats

import omixture as om
from omixture.data.designs import Design
from omixture.inference import collapsed, gibbs, plan
from omixture.model.allocation import Allocation
from omixture.model.component import BlockComponent, Collapsible, Component, MeanField
from omixture.model.joint import Joint, State
from omixture.model.observation import Observation
from omixture.verify import compare, exact_posterior

STEPS = {"gibbs": om.GibbsStep, "collapsed": om.CollapsedStep, "tempered": om.TemperedStep}
MIXTURE = om.Mixture(om.simulate(40).blocks, 2, families={"rna": om.Normal(factors=1)})


@pytest.mark.filterwarnings("error::FutureWarning", "error::DeprecationWarning")
@pytest.mark.parametrize("method", STEPS)
def test_fit_runs_a_public_step_on_the_declared_model(method, monkeypatch):
    calls, sample = [], pm.sample
    monkeypatch.setattr(
        pm, "sample", lambda *given, **options: calls.append(options) or sample(*given, **options)
    )
    quick(MIXTURE, method, draws=5, tune=5)
    ((options),) = calls
    assert [type(step) for step in options["step"]] == [STEPS[method]]
    assert not {"trace", "return_inferencedata"} & set(options)
    assert list(options["model"].named_vars) == list(MIXTURE.to_pymc().named_vars)
    assert [variable.name for variable in options["model"].observed_RVs] == list(MIXTURE.data.blocks)


@pytest.mark.parametrize("method", STEPS)
def test_a_user_gets_the_same_chain_from_pm_sample(method):
    fit = quick(MIXTURE, method, draws=8, tune=4)
    with MIXTURE.to_pymc():
        options = {"tune": 4, "chains": 2, "cores": 1, "quiet": True, "compute_convergence_checks": False}
        idata = pm.sample(8, step=STEPS[method](), random_seed=0, **options)
    assert_allclose(idata["sample_stats"]["data_logp"], fit.idata["sample_stats"]["data_logp"])
    assert_allclose(
        np.sort(idata["posterior"]["rna_mean"], axis=2), np.sort(fit.idata["posterior"]["rna_mean"], axis=2)
    )


@pytest.mark.parametrize("method", STEPS)
def test_the_conditionals_are_within_three_files_of_the_runner(method, monkeypatch):
    files, draw = set(), gibbs.draw_labels

    def noting(*given):
        paths = [Path(frame.filename) for frame in inspect.stack(0)]
        files.update(path.name for path in paths if Path(om.__file__).parent in path.parents)
        return draw(*given)

    monkeypatch.setattr(gibbs, "draw_labels", noting)
    quick(MIXTURE, method, draws=1, tune=0, chains=1)
    assert files - {"mixture.py", "rounds.py"} == {"runner.py", "steps.py", "gibbs.py"}


def test_sampling_makes_no_dense_copy_of_a_sparse_block(monkeypatch):
    from omixture.inference import start

    monkeypatch.setattr(start, "PILOT_SAMPLES", 200)
    rng, (n, p) = np.random.default_rng(0), (20_000, 2000)
    values = sparse.random_array((n, p), density=0.002, rng=rng, format="csr").astype(bool)
    mixture = om.Mixture({"x": values}, 2)
    with mixture.to_pymc() as model:
        pm.Normal("y", pm.Normal("b", dims="cluster")[model["z"]], observed=rng.normal(size=n))
    quick(mixture, model=model, draws=2, tune=2, chains=1)  # Loads what is loaded once.
    tracemalloc.start()
    quick(mixture, draws=2, tune=2, chains=1)
    quick(mixture, model=model, draws=2, tune=2, chains=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * n * p / 4


@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
def test_the_declared_data_are_the_users_own_array(form):
    values = np.random.default_rng(0).poisson(1, (30, 5)) * 1.0
    mixture = om.Mixture({"x": form(values)}, 2, families={"x": "counts"})
    model, stored = mixture.to_pymc(), mixture.data.blocks["x"].values
    (shared,) = pm.pytensorf.graph_inputs([model.rvs_to_values[model["x"]]]) if form is np.array else [None]
    assert_array_equal(pm.backends.arviz.find_observations(model)["x"], values)
    assert shared is None or np.shares_memory(shared.get_value(borrow=True), stored)


@pytest.mark.parametrize(
    ("n", "p", "searched", "method"),
    [
        (10_000, 500, False, "collapsed"),
        (10_001, 2, False, "gibbs"),
        (100, 50_001, True, "gibbs"),
        (100, 26, True, "collapsed"),
        (100, 25, True, "gibbs"),
    ],
)
def test_the_default_method_follows_the_stated_rule(n, p, searched, method):
    block = SimpleNamespace(observed=SimpleNamespace(n_features=p))
    size = SimpleNamespace(n=n, k=2, width=p, lazy=False, components=[block])
    assert plan.default_method(size, searched) == method


@pytest.mark.parametrize("method", STEPS)
def test_a_copy_of_a_chain_goes_on_to_the_same_draws(method):
    model = MIXTURE.to_pymc()
    step = STEPS[method](model=model)
    step.setup_chain(np.random.default_rng(0), tune=6, draws=6)
    point = model.initial_point()
    for _ in range(4):
        point, _ = step.step(point)
    saved = pickle.dumps(step.chain)
    assert b"pymc" not in saved and b"pytensor" not in saved
    chains = [pickle.loads(saved), step.chain]
    for chain, _ in product(chains, range(8)):
        chain.state, _ = gibbs.sweep(chain.rng, chain.joint, chain.state, chain.move)
    np.testing.assert_equal(chains[0].state, chains[1].state)


def test_what_must_be_implemented_is_small():
    def required(kind):
        return {
            name for name in getattr(kind, "__annotations__", ()) if not hasattr(kind, name)
        } | kind.__abstractmethods__

    protocols = {name for kind in (Collapsible, MeanField) for name in vars(kind) if not name.startswith("_")}
    assert len(required(om.Family)) <= 12
    assert len(BlockComponent.__abstractmethods__) <= 12
    assert len(Design.__abstractmethods__) <= 12
    assert len(protocols) <= 12
    assert Component.__abstractmethods__ == {"draw", "add_log_likelihood"}


def labels_drawn(joint, state, move, count=4000):
    rng, labels = np.random.default_rng(0), []
    for _ in range(count):
        state, _ = gibbs.sweep(rng, joint, state, move)
        labels.append(state.labels)
    return labels


@dataclass
class SharedMean(Component):
    """Two blocks that measure one mean: a_i, b_i | z_i = c ~ Normal(mean_c, 1), with mean_c ~ Normal(0, 1)."""

    blocks: np.ndarray

    def draw(self, rng, labels, values):
        precision = 1 + 2 * np.bincount(labels, minlength=2)
        return {
            "mean": rng.normal(np.bincount(labels, self.blocks.sum(axis=0), 2) / precision, precision**-0.5)
        }

    def add_log_likelihood(self, values, out):
        out -= ((self.blocks[..., None] - values["mean"]) ** 2).sum(axis=0) / 2


@pytest.mark.parametrize("move", [None, collapsed.sweep])
def test_a_component_of_two_blocks_needs_two_methods(move):
    mixture = om.Mixture({"x": separated(5, 2, 2, gap=0.5)[0]}, 2, plain=True)
    blocks = np.array([[1.5, -1.0, 0.2, 2.0, -0.7], [0.9, -1.4, 0.8, 1.1, 0.1]])
    joint = Joint(
        mixture.joint.samples,
        [mixture.joint.components[0].fresh(), SharedMean(blocks)],
        Allocation(np.ones(2)),
    )

    def added(z):
        return stats.multivariate_normal(cov=np.eye(10) + np.tile(z[:, None] == z, (2, 2))).logpdf(
            blocks.ravel()
        )

    state = State(np.zeros(5, np.intp), {}, [{}, {"mean": np.zeros(2)}])
    assert compare(labels_drawn(joint, state, move), exact_posterior(mixture, added), level=5e-5).ok


class Adjusted(Observation):
    """Working values that depend on the chain: the data less a shift for each sample."""

    def at(self, values):
        return self.family.encode(replace(self.block, values=self.block.values - values["shift"]), self.ids)


def test_working_values_may_depend_on_the_chain():
    values, family = np.array([[0.1], [3.2], [-0.4], [2.5], [1.0]]), om.KnownVarianceNormal(1, 0, 4)
    shift = np.array([[0.0], [3.0], [3.0], [0.0], [-2.0]])
    given, adjusted = (
        om.Mixture({"x": x}, 2, families={"x": family}, plain=True) for x in (values, values - shift)
    )
    (component,) = given.joint.components
    joint = replace(
        given.joint,
        components=[component.on(Adjusted(component.family, component.observed.block, given.joint.samples))],
    )
    state, _ = gibbs.sweep(np.random.default_rng(0), joint, State(np.zeros(5, np.intp), {}, [{"shift": 0.0}]))
    state = state._replace(profiles=[{"shift": shift}])
    assert compare(
        labels_drawn(joint, state, collapsed.sweep, 2000), exact_posterior(adjusted), level=5e-5
    ).ok
