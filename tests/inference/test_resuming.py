"""A run that is killed, or lengthened, has exactly the draws of one that was not."""

import itertools
import multiprocessing
import os
import pickle
import signal
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from examples import every_family
from helpers import assert_same_fit, quick, separated
from scipy import sparse

import omixture as om
from omixture.inference import following, gibbs, packing
from omixture.inference.checkpoints import Checkpoint, discard
from omixture.inference.fingerprint import fingerprint

pytestmark = pytest.mark.filterwarnings("ignore::omixture.ConvergenceWarning")

SAMPLERS = ["gibbs", "collapsed", "tempered"]
TABLE = separated(gap=0.6)[0]
RUN = {"draws": 12, "tune": 8, "chains": 3}
QUIETLY = {"cores": 1, "progressbar": False}


@pytest.fixture(scope="module", params=["some", pytest.param("all", marks=pytest.mark.slow)])
def mixture(request):
    """Running totals, a parameter that is not conjugate, censored cells, counts and a shared factor."""
    data, options = every_family(np.random.default_rng(0))
    names = data if request.param == "all" else ["spread", "intensities", "logs", "calls"]
    families = {name: options["families"][name] for name in names}
    return om.Mixture({name: data[name] for name in names}, 2, families=families, shared_factors=1)


@pytest.fixture
def bookmark_every_step(monkeypatch):
    monkeypatch.setattr(following.Follower, "due", True)
    monkeypatch.setattr(following, "batch_size", lambda joint: 5)


def killed(run, writes):
    """Run in a process that gets SIGKILL in the middle of writing a file, once it has written so many."""

    def doomed():
        count = itertools.count()
        os.fsync = lambda _: next(count) < writes or os.kill(os.getpid(), signal.SIGKILL)
        run()

    (process := multiprocessing.get_context("fork").Process(target=doomed)).start()
    process.join()
    assert process.exitcode == -signal.SIGKILL


def count_sweeps(monkeypatch):
    sweeps, sweep = [], gibbs.sweep
    monkeypatch.setattr(gibbs, "sweep", lambda *given: sweeps.append(1) or sweep(*given))
    return sweeps


@pytest.mark.parametrize("seed", [0, *(pytest.param(s, marks=pytest.mark.slow) for s in range(1, 3))])
@pytest.mark.parametrize("method", SAMPLERS)
def test_a_run_killed_at_three_random_moments_equals_an_unbroken_one(
    mixture, method, seed, tmp_path, bookmark_every_step, monkeypatch
):
    unbroken, rng = quick(mixture, method, **RUN), np.random.default_rng([seed, SAMPLERS.index(method)])
    for writes, cores in zip(rng.integers(2, 20, 3), rng.permutation([1, 2, 2]), strict=True):
        options = RUN | {"cores": cores, "mp_ctx": "fork", "checkpoint": tmp_path}
        killed(lambda options=options: quick(mixture, method, **options), writes)
    sweeps = count_sweeps(monkeypatch)
    assert_same_fit(quick(mixture, method, checkpoint=tmp_path, **RUN), unbroken)
    assert 0 < len(sweeps) < 60


def test_a_second_ctrl_c_falls_back_on_the_last_bookmark(tmp_path, bookmark_every_step, monkeypatch):
    mixture, sweep, count = om.Mixture({"a": TABLE}, 3), gibbs.sweep, itertools.count()
    unbroken, previous = quick(mixture), signal.signal(signal.SIGINT, signal.default_int_handler)
    monkeypatch.setattr("omixture.signals.ECHO", -1)  # The first then counts as a second.
    monkeypatch.setattr(
        gibbs,
        "sweep",
        lambda *given: (next(count) == 34 and signal.raise_signal(signal.SIGINT)) or sweep(*given),
    )
    partial = quick(mixture, checkpoint=tmp_path)
    signal.signal(signal.SIGINT, previous)
    assert not partial.complete and partial.idata["posterior"]["pi"].shape[:2] == (1, 13)
    assert partial.extend(2, **QUIETLY).idata["posterior"]["pi"].shape[:2] == (1, 15)
    assert_same_fit(quick(mixture, checkpoint=tmp_path), unbroken)


def test_a_dask_cluster_goes_on_with_a_run_that_was_killed_elsewhere(tmp_path, bookmark_every_step):
    distributed, mixture = pytest.importorskip("distributed"), om.Mixture({"a": TABLE}, 3)
    unbroken = quick(mixture, **RUN)
    killed(lambda: quick(mixture, checkpoint=tmp_path, **RUN), 12)
    with distributed.Client(processes=False, n_workers=1, dashboard_address=None) as client:
        assert_same_fit(quick(mixture, checkpoint=tmp_path, client=client, **RUN), unbroken)


def with_an_outcome(mixture, scale=1.0):
    with mixture.to_pymc() as model:
        effect = pm.Normal("effect", 0, scale, dims="cluster")
        pm.Poisson("extra", 2)
        pm.Normal("y", effect[model["z"]], observed=TABLE["f0"].to_numpy(), dims="obs")
    return model


def test_pymcs_own_steps_go_on_too(tmp_path, bookmark_every_step):
    mixture, run = om.Mixture({"a": TABLE}, 2, plain=True), RUN | {"chains": 2}
    unbroken = quick(mixture, model=(model := with_an_outcome(mixture)), **run)
    for writes in (4, 4, 7):  # In the warm-up, at its end, and after it.
        killed(lambda: quick(mixture, model=model, checkpoint=tmp_path, **run), writes)
    with pytest.raises(om.InputError, match="different model"):
        quick(mixture, model=with_an_outcome(mixture, 2.0), checkpoint=tmp_path, **run)
    assert_same_fit(quick(mixture, model=with_an_outcome(mixture), checkpoint=tmp_path, **run), unbroken)

    short = quick(mixture, model=model, **run | {"draws": 5})
    assert_same_draws(short.extend(7, **QUIETLY), unbroken)
    short.save(tmp_path / "fit.nc")
    for wrong in (None, mixture.to_pymc(), with_an_outcome(mixture, 2.0)):
        with pytest.raises(om.InputError, match="Declare the same model"):
            om.load(tmp_path / "fit.nc").extend(7, model=wrong)
    again = with_an_outcome(om.Mixture({"a": TABLE}, 2, plain=True))
    assert_same_draws(om.load(tmp_path / "fit.nc").extend(7, model=again, cores=2, mp_ctx="spawn"), unbroken)


@pytest.fixture(scope="module")
def saved_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    return folder, quick(om.Mixture({"a": TABLE}, 3), random_seed=None, checkpoint=folder)


def test_a_finished_checkpoint_gives_its_fit_with_its_own_seed(saved_run, monkeypatch):
    sweeps = count_sweeps(monkeypatch)
    again = quick(om.Mixture({"a": TABLE.copy()}, 3), random_seed=None, cores=2, checkpoint=saved_run[0])
    assert_same_fit(again, saved_run[1])
    assert not sweeps


@pytest.mark.parametrize(
    ("model", "options", "named"),
    [
        ({"data": {"a": TABLE.mask(TABLE.iloc[7, 3] == TABLE, 0.5)}}, {}, "data"),
        ({"data": {"a": TABLE.rename(index={"s000": "other"})}}, {}, "data"),
        ({"k": 2}, {}, "k"),
        ({"alpha": 2}, {}, "alpha"),
        ({"alpha": pm.Uniform.dist(0.5, 1.5)}, {}, "alpha"),
        ({"weights": {"a": 2}}, {}, "weights"),
        ({"families": {"a": om.Normal(factors=2)}}, {}, "families"),
        ({}, {"method": "collapsed"}, "method"),
        ({}, {"method": "cavi"}, "method"),
        ({}, {"draws": 41}, "draws"),
        ({}, {"chains": 3}, "chains"),
        ({}, {"init": "random"}, "init"),
        ({}, {"random_seed": 2**33}, "seed"),
    ],
)
def test_a_checkpoint_of_another_run_is_refused_and_kept(saved_run, model, options, named):
    folder = saved_run[0]
    before = {path: path.read_bytes() for path in folder.iterdir()}
    with pytest.raises(om.InputError, match=f"another run, with different {named}"):
        mixture = om.Mixture(**{"data": {"a": TABLE}, "k": 3} | model)
        quick(mixture, checkpoint=folder, **{"random_seed": None} | options)
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


@pytest.mark.parametrize("pattern", ["*.bookmark", "*.draws"])
def test_a_damaged_checkpoint_is_refused(tmp_path, pattern):
    quick(mixture := om.Mixture({"a": TABLE}, 3), checkpoint=tmp_path)
    content = bytearray((path := next(tmp_path.glob(pattern))).read_bytes())
    content[300] ^= 1
    path.write_bytes(content)
    with pytest.raises(om.InputError, match=f"damaged file, {path.name}"):
        quick(mixture, checkpoint=tmp_path)
    (tmp_path / "notes.txt").write_text("mine")
    discard(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


def test_a_pickle_is_not_a_checkpoint(tmp_path):
    (tmp_path / "chain-0.bookmark").write_bytes(pickle.dumps({"number": 0, "identity": {}}))
    with pytest.raises(om.InputError, match="damaged"):
        Checkpoint(tmp_path)


def test_packing_keeps_sharing_and_layout_and_takes_only_a_samplers_classes():
    array, rng = np.arange(24.0).reshape(4, 6), np.random.default_rng(1)
    views = [array, array.T, array[::-1, 1::2], array[:0], np.broadcast_to(array[0], (3, 6)), np.array(True)]
    first, second, generator, known = packing.loads(packing.dumps([views, views, rng, len], [len]), [max])
    assert first is second and known is max
    assert generator.random() == rng.random() and generator.spawn(1)[0].random() == rng.spawn(1)[0].random()
    for new, old in zip(first, views, strict=True):
        np.testing.assert_array_equal(new, old, strict=True)
        assert new.strides == old.strides or not old.size
    for foreign in (TABLE, gibbs.sweep, np.array([None])):
        with pytest.raises(TypeError):
            packing.dumps(foreign)


def test_a_fingerprint_sees_every_field_and_no_layout():
    @dataclass(frozen=True)
    class Added:
        values: object

    array = np.arange(6.0).reshape(2, 3)
    forms = [array, array + 1, array.reshape(3, 2), sparse.csr_array(array), sparse.csr_array(array[::-1])]
    forms += [
        pd.Series([1, 2]),
        pd.Series([1, 2], ["a", "b"]),
        pd.DataFrame(array),
        None,
        "None",
        1,
        "1",
        ("a", "b"),
    ]
    assert len({fingerprint(Added({"x": form})) for form in forms}) == len(forms)
    assert fingerprint(Added(np.asfortranarray(array))) == fingerprint(Added(array))


def assert_same_draws(fit, other):
    """Compare what does not depend on the clusters' numbers, which are matched in other batches."""
    assert fit.complete and fit.draws.settings["draws"] == other.draws.settings["draws"]
    for name, array in other.idata["posterior"].data_vars.items():
        found = fit.idata["posterior"][name].to_numpy()
        if name == "z":
            found, array = (z[..., None] == z[..., None, :] for z in (found, array.to_numpy()))
        elif "cluster" in array.dims:
            found, array = (np.sort(a, array.dims.index("cluster")) for a in (found, array.to_numpy()))
        np.testing.assert_array_equal(found, array, err_msg=name)
    pd.testing.assert_frame_equal(fit.probabilities, other.probabilities, atol=0.05)


@pytest.mark.parametrize("method", SAMPLERS)
def test_extending_a_finished_or_loaded_fit_gives_the_longer_run(mixture, method, tmp_path):
    short = quick(mixture, method, **RUN | {"draws": 5})
    before = short.idata.copy(deep=True)
    short.extend(1, **QUIETLY).save(tmp_path / "fit.nc")
    longer, unbroken = om.load(tmp_path / "fit.nc").extend(6, cores=2), quick(mixture, method, **RUN)
    assert_same_draws(longer, unbroken)
    xr.testing.assert_identical(short.idata, before)
    # The rounding of counts is averaged over other states, which shifts each sample's by a constant.
    shift = longer.idata["log_likelihood"]["data"] - unbroken.idata["log_likelihood"]["data"]
    assert shift.std(["chain", "draw"]).max() < 1e-9 and abs(shift).max() < 0.1
    assert len(longer.impute().cells) == len(unbroken.impute().cells) > 0


def test_extending_keeps_the_evidence_and_a_bounded_number_of_states(tmp_path):
    fit = quick(om.Mixture({"a": separated()[0]}, "auto"), draws=100)
    longer = fit.extend(100, checkpoint=tmp_path, **QUIETLY).extend(100, **QUIETLY)
    assert longer.idata["posterior"].sizes["draw"] == 300 and len(longer.draws.states) <= 204
    pd.testing.assert_frame_equal(longer.evidence, fit.evidence)
    pd.testing.assert_series_equal(longer.labels, fit.labels)
    with pytest.raises(om.InputError, match="another run"):
        longer.extend(100, checkpoint=tmp_path)


def test_what_cannot_be_extended_says_why(saved_run):
    released = om.load(Path(__file__).parents[1] / "released/format-1/gibbs.nc")
    approximate = quick(om.Mixture({"a": TABLE}, 3), "cavi")
    for fit, draws, message in [
        (released, 5, "version"),
        (approximate, 5, "no chains"),
        (saved_run[1], 0, "draws"),
    ]:
        with pytest.raises(om.InputError, match=message):
            fit.extend(draws)
