"""Other people's processes, settings, limits and memory."""

import ast
import multiprocessing
import os
import re
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions
from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import assert_same_fit, quick, separated
from scipy import sparse
from threadpoolctl import threadpool_info

import omixture as om
from omixture.inference import plan
from omixture.numerics import memory, threads

TABLE, TRUTH = separated()
COUNTS = np.random.default_rng(0).poisson(0.5 + 4 * (TRUTH[:, None] == np.arange(9) % 3))
START_METHODS = multiprocessing.get_all_start_methods()


def fit_on(cores):
    return quick(om.Mixture({"a": TABLE}, 3, plain=True), cores=cores)


@pytest.mark.parametrize("start_method", START_METHODS)
def test_a_pools_worker_can_fit_and_return_the_result(start_method):
    with multiprocessing.get_context(start_method).Pool(1) as pool:
        assert_same_fit(pool.apply(fit_on, [2]), fit_on(1))


class Watchful(om.Bernoulli):
    def draw(self, rng, totals):
        assert {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"} == {
            1
        }
        return super().draw(rng, totals)


@pytest.mark.parametrize("start_method", START_METHODS)
def test_workers_keep_blas_to_one_thread_so_cores_changes_nothing(start_method, monkeypatch):
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "2")
    families = {"a": om.Normal(factors=1), "b": Watchful(factors=0)}
    mixture = om.Mixture({"a": TABLE, "b": COUNTS > 1}, 3, families=families)
    short = {"draws": 5, "tune": 2, "chains": 3}
    assert_same_fit(quick(mixture, cores=2, mp_ctx=start_method, **short), quick(mixture, **short))


def test_an_error_in_a_worker_reaches_the_caller(monkeypatch):
    def failing(*_):
        raise om.FitError("No cluster can explain it")

    monkeypatch.setattr("omixture.inference.following.Follower.take", failing)
    with pytest.raises(om.FitError, match="No cluster"):
        quick(om.Mixture({"a": TABLE}, 3, plain=True), cores=2, mp_ctx="fork")
    assert not multiprocessing.active_children()


def test_editing_the_inputs_afterwards_changes_nothing(tmp_path):
    anndata, dask = pytest.importorskip("anndata"), pytest.importorskip("dask.array")
    arrays = [TABLE.to_numpy(copy=True).copy(order="C") for _ in range(4)]
    matrix, rate, alpha = sparse.csr_array(COUNTS * 1.0), np.ones(8), np.ones(3)
    cells = anndata.AnnData(arrays[2], obs=pd.DataFrame(index=TABLE.index.astype(object)))
    frame = pd.DataFrame(arrays[1], TABLE.index, copy=False)
    data = {
        "array": arrays[0],
        "frame": frame,
        "cells": cells,
        "lazy": dask.from_array(arrays[3]),
        "sparse": matrix,
    }
    mixture = om.Mixture(data, 3, alpha=alpha, families={"sparse": "counts", "array": om.Normal(rate=rate)})
    fit = quick(mixture, "cavi", chains=1)
    imputed = fit.impute({"array": arrays[0]})
    for array in (*arrays, matrix.data, rate, alpha):
        array *= 100
    fit.save(tmp_path / "fit.nc")
    for joint in (fit.draws.joint, om.load(tmp_path / "fit.nc").draws.joint):
        *real, counts = (block.values for block in joint.data.blocks.values())
        assert all(np.array_equal(values, TABLE) for values in real) and (counts.toarray() == COUNTS).all()
    assert "alpha=[1. 1. 1.]" in repr(mixture) and (mixture._request.families["array"].rate == 1).all()
    np.testing.assert_allclose(imputed.filled("array"), TABLE)


@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
@pytest.mark.parametrize("rows", [(30, 30, 0), (0, 25, 0, 35)])
def test_dask_counts_with_empty_chunks_are_fitted_and_imputed(form, rows):
    lazy = pytest.importorskip("dask.array").from_array(form(COUNTS), (rows, (9,)), asarray=False)
    data = {"counts": lazy, "a": TABLE.mask(TABLE.iloc[2, 1] == TABLE)}
    fit = quick(om.Mixture(data, 3, families={"counts": "counts"}), "cavi", chains=1)
    assert (fit.labels == TRUTH).all()
    assert fit.impute().cells.index.tolist() == fit.impute(data).cells.index.tolist() == [("a", "s002", "f1")]


@pytest.mark.slow
@pytest.mark.parametrize("tails", [False, True])
def test_advi_fits_one_cluster_with_one_factor(tails):
    family = om.Normal(factors=1, tails=tails, floors=False, transform="none")
    fit = quick(om.Mixture({"a": TABLE}, 1, families={"a": family}), "advi", chains=1)
    assert (abs(fit.draws.pooled("a_mean").mean(axis=0)[0] - TABLE.mean()) < TABLE.std() / 2).all()


SINGLE = """
import pymc as pm, pytensor
import omixture as om
from helpers import quick, separated

table, truth = separated()
mixture = om.Mixture({"a": table, "b": table > 0}, 3, families={"a": om.Normal(factors=1)})
assert (quick(mixture).labels == truth).all()
with mixture.to_pymc():
    pm.sample(5, tune=5, chains=1, step=om.gibbs_steps(), quiet=True, compute_convergence_checks=False)
"""
SINGLE_COMPILED = """
with mixture.to_pymc() as model:
    pm.Normal("y", pm.Normal("effect", dims="cluster")[model["z"]], observed=truth - 1.0)
    pm.Potential("pull", -model["pi"][0])
assert len(set(zip(quick(mixture, model=model).labels, truth))) == 3
assert (quick(om.Mixture({"a": table}, 3, alpha=pm.Gamma.dist(2, 1), plain=True)).labels == truth).all()
assert (quick(mixture, "advi", chains=1).labels == truth).all()
mixture.to_pymc(marginal=True).point_logps()
"""


@pytest.mark.parametrize(
    "more", ["", pytest.param(SINGLE_COMPILED, marks=pytest.mark.slow)], ids=["steps", "all"]
)
def test_pytensor_may_be_set_to_single_precision(more):
    program = f"{SINGLE}{more}assert pytensor.config.floatX == 'float32'"
    settings = os.environ | {"PYTENSOR_FLAGS": f"{os.environ.get('PYTENSOR_FLAGS', '')},floatX=float32"}
    done = subprocess.run(
        [sys.executable, "-c", program],
        cwd=Path(__file__).parent,
        env=settings,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr


VERSION_1 = {
    "memory.limit_in_bytes": 9000,
    "memory.usage_in_bytes": 7000,
    "memory.stat": "total_inactive_file 500",
}
VERSION_2 = {"memory.max": 9000, "memory.current": 7000, "memory.stat": "active_file 200\ninactive_file 300"}
UNLIMITED = {"memory.max": "max", "memory.current": 10}


@pytest.mark.parametrize(
    ("membership", "groups"),
    [
        ("0::/", {"": VERSION_2}),
        ("0::/slurm/job_1/step_0", {"slurm/job_1": VERSION_2, "slurm/job_1/step_0": UNLIMITED}),
        ("5:cpu,cpuacct:/other\n4:memory:/docker/abc\n0::/", {"memory": VERSION_1}),
        ("4:memory:/slurm/job_1/step_0", {"memory/slurm/job_1": VERSION_1}),
    ],
    ids=["container", "job", "version 1 container", "version 1 job"],
)
def test_the_memory_check_keeps_to_a_control_groups_limit(membership, groups, tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "MEMBERSHIP", tmp_path / "cgroup")
    monkeypatch.setattr(memory, "CGROUPS", tmp_path)
    assert memory.available_memory() > 1e6
    (tmp_path / "cgroup").write_text(membership)
    for group, files in groups.items():
        (tmp_path / group).mkdir(parents=True, exist_ok=True)
        for name, content in files.items():
            (tmp_path / group / name).write_text(f"{content}\n")
    assert memory.available_memory() == 2500
    with pytest.raises(om.InputError, match="GB is free"):
        quick(om.Mixture({"a": TABLE}, 3))


def test_the_default_cores_keep_to_a_cpu_quota(monkeypatch):
    monkeypatch.setattr("joblib.externals.loky.backend.context._cpu_count_cgroup", lambda *_: 1)
    options = plan.Options("gibbs", 10_000, *[None] * 4, 0)
    assert (
        threads.available_cores() == plan.make_plan(om.Mixture({"a": TABLE}, 3).joint, options).processes == 1
    )


def test_every_package_that_is_imported_is_declared():
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
    required = [*project["dependencies"], *chain(*project["optional-dependencies"].values())]
    declared, imported = {re.match(r"[\w-]+", line)[0] for line in required}, set()
    for path in Path(om.__file__).parent.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                names = [node.module] if isinstance(node, ast.ImportFrom) else [a.name for a in node.names]
                imported |= {name.partition(".")[0] for name in names}
    owners = packages_distributions()
    found = {
        owners.get(name, [name])[0].lower().replace("_", "-") for name in imported - sys.stdlib_module_names
    }
    assert found - declared == set()
