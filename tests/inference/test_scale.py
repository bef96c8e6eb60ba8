"""Sparse data, chunks, threads and Dask all give the result of the plain computation."""

import dask.array as da
import numpy as np
import pytest
import xarray as xr
from distributed import Client, LocalCluster
from helpers import quick
from scenarios import sequenced
from scipy import sparse
from sklearn.metrics import adjusted_rand_score as ari

import omixture as om
from omixture.inference import chunks, plan, start
from omixture.inference.recorder import bytes_per_draw
from omixture.numerics import threads

COUNTS, TRUTH = sequenced(np.random.default_rng(0), 240, 60, 3, mean=2, effect=2.5)


@pytest.fixture(scope="module")
def client():
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(**options) as cluster, Client(cluster, set_as_default=False) as client:
        yield client


@pytest.mark.parametrize("method", ["cavi", "collapsed"])
@pytest.mark.parametrize(
    "family",
    [
        om.LogCounts(factors=0),
        om.LogCounts(factors=2),
        om.Poisson(exposure="depth"),
        om.NegativeBinomial(),
        om.Bernoulli(),
    ],
    ids=repr,
)
def test_sparse_data_stays_sparse_and_gives_the_dense_result(family, method):
    values = np.minimum(COUNTS, 1) if family.kind == "bernoulli" else COUNTS
    models = [
        om.Mixture({"x": form(values)}, 3, families={"x": family}) for form in (np.array, sparse.csr_matrix)
    ]
    dense, thin = (quick(model, method, init=TRUTH, chains=1) for model in models)
    assert sparse.issparse(models[1].joint.observations[0].design.values)
    np.testing.assert_allclose(thin.probabilities, dense.probabilities, atol=1e-3)


def test_chunks_and_a_pilot_give_the_whole_result(monkeypatch):
    blocks, truth = om.simulate(1200, separation=2)
    monkeypatch.setattr(start, "PILOT_SAMPLES", 400)
    whole = quick(om.Mixture(blocks, 3), "cavi")
    monkeypatch.setattr(chunks, "CHUNK", 250)
    model = om.Mixture(blocks, 3)
    chunked = quick(model, "cavi", cores=2)
    np.testing.assert_allclose(chunked.elbo, whole.elbo, rtol=1e-12)
    assert ari(truth, chunked.labels) > 0.98
    assert ari(truth, quick(model).labels) > 0.98


def test_threads_do_not_change_a_chain(monkeypatch):
    monkeypatch.setattr(threads, "WORTH_SHARING", 5000)
    model = om.Mixture(om.simulate(100).blocks, 3)
    assert quick(model, chains=1, cores=1).idata.equals(quick(model, chains=1, cores=2).idata)


def test_default_storage_is_bounded():
    joint = om.Mixture({"x": np.random.default_rng(0).integers(2, size=(20, 40_000))}, 5).joint
    chosen = plan.make_plan(joint, plan.Options(None, None, None, None, None, None, 0))
    assert chosen.chains * chosen.draws * bytes_per_draw(joint) <= plan.MOST_BYTES
    assert chosen.thin > 1


@pytest.mark.parametrize("method", ["collapsed", "cavi"])
def test_a_cluster_gives_the_local_result(client, method):
    blocks = om.simulate(80, separation=2).blocks
    local, remote = (quick(om.Mixture(blocks, "auto"), method, client=c) for c in (None, client))
    assert local.idata.equals(remote.idata)
    assert local.stability(3).samples.equals(remote.stability(3, client=client).samples)


@pytest.mark.slow
def test_a_cluster_fits_an_extended_model(client):
    import pymc as pm

    levels = np.where(COUNTS[:, :4] > 1, "high", np.where(COUNTS[:, :4], "low", "none"))
    mixture = om.Mixture(
        {"x": COUNTS, "y": levels}, 3, families={"x": "counts", "y": om.Categorical(pm.Gamma.dist(2, 1))}
    )
    with mixture.to_pymc() as model:
        pm.Normal("outcome", pm.Normal("b", dims="cluster")[model["z"]], observed=TRUTH)
    local, remote = (quick(mixture, model=model, draws=10, tune=10, client=c) for c in (None, client))
    # PyTensor's code rounds differently when it is first compiled and when it is loaded.
    xr.testing.assert_allclose(*(fit.idata["posterior"].to_dataset() for fit in (local, remote)))


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_cavi_on_dask_arrays_gives_the_local_result(client, form, tmp_path, monkeypatch):
    monkeypatch.setattr("omixture.inference.cavi.TOLERANCE", 1e-7)  # The two stop at different iterations.
    other = np.where(np.random.default_rng(0).random((240, 3)) < 0.2, np.nan, TRUTH[:, None] + 0.5)
    other += np.random.default_rng(1).normal(size=other.shape)
    lazy = da.from_array(COUNTS.astype(float), chunks=(70, 60)).map_blocks(form, meta=form(np.zeros((0, 0))))
    local, remote = (
        quick(om.Mixture({"x": x, "y": other}, 3, families={"x": "counts"}), "cavi", client=c)
        for x, c in ((form(COUNTS.astype(float)), None), (lazy, client))
    )
    assert remote.draws.joint.lazy
    np.testing.assert_allclose(remote.probabilities, local.probabilities, atol=0.01)
    assert remote.elbo.iloc[-1] == pytest.approx(local.elbo.iloc[-1], abs=0.5)
    remote.save(tmp_path / "fit.nc")
    assert om.load(tmp_path / "fit.nc").markers().equals(remote.markers())
