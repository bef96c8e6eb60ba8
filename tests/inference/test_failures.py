"""Mistakes are refused before the slow work, and an interrupted run loses nothing."""

import os
import signal
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from helpers import quick, separated

import omixture as om
from omixture.inference import gibbs
from omixture.inference.recorder import Log
from omixture.io import files

TABLE = separated()[0]


@pytest.fixture(autouse=True)
def ctrl_c_as_at_a_terminal():
    """A test runner in the background may have been told to ignore Ctrl-C."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"k": 0}, "`k`"),
        ({"k": 2.5}, "`k`"),
        ({"k": True}, "`k`"),
        ({"k": "best"}, "'auto'"),
        ({"alpha": 0}, "`alpha`"),
        ({"alpha": [1, 1]}, "`alpha`"),
        ({"alpha": [1, 1, 1], "k": "auto"}, "`alpha`"),
        ({"weights": {"b": 1}}, "'b'"),
        ({"weights": {"a": -1}}, "positive"),
        ({"weights": [1]}, "dictionary"),
        ({"families": {"a": "gaussian"}}, "not a family"),
        ({"families": {"a": om.Normal}}, "not a family"),
        ({"families": {"b": "normal"}}, "'b'"),
        ({"families": {"a": om.Normal(rate=[1, 2])}}, "8 features"),
        ({"families": {"a": om.Normal(rate=-1)}}, "`rate`"),
        ({"families": {"a": om.Normal(mean="zero")}}, "`mean`"),
        ({"families": {"a": om.Normal(rate=pd.Series({"f0": 1}))}}, "'f1'"),
    ],
)
def test_a_bad_specification_is_refused_at_once(options, message):
    with pytest.raises(om.InputError, match=message):
        om.Mixture({"a": TABLE}, **{"k": 3} | options)


@pytest.mark.parametrize(
    "options",
    [{"method": "nuts"}, {"draws": 0}, {"tune": -1}, {"chains": 1.5}, {"cores": 0}, {"thin": 0}, {"random_seed": -1},
     {"init": "kmeans"}, {"init": [0, 1]}, {"init": np.arange(60)}, {"init": pd.Series([0], ["s000"])}],
)  # fmt: skip
def test_a_bad_option_is_refused_before_the_search(options):
    model = om.Mixture({"a": TABLE}, 3)
    with pytest.raises(om.InputError, match=next(iter(options))):
        model.fit(**options)
    assert "_resolved" not in vars(model)


def test_a_fit_too_large_for_memory_is_refused_before_the_search():
    model = om.Mixture({"a": TABLE}, 3)
    with pytest.raises(om.InputError, match=r"about [\d,.]+ GB.*fewer `draws`"):
        model.fit(draws=10**11)
    assert "_resolved" not in vars(model)


def test_data_in_which_nothing_varies_is_refused():
    with pytest.raises(om.InputError, match="No feature varies"):
        om.Mixture({"a": np.full((5, 2), 0.5)}, 2)


def interrupt_after(monkeypatch, draws):
    """Send this process a real SIGINT once it has stored this many draws."""
    add, seen = Log.add, [0]

    def counting(self, batch):
        add(self, batch)
        before, seen[0] = seen[0], seen[0] + len(batch.posterior["pi"])
        if before < draws <= seen[0]:
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(Log, "add", counting)


@pytest.mark.parametrize("cores", [1, 2])
def test_ctrl_c_keeps_the_draws_so_far(monkeypatch, tmp_path, cores):
    interrupt_after(monkeypatch, 50)
    with pytest.warns(om.ConvergenceWarning, match="interrupted"):
        fit = om.Mixture({"a": TABLE}, 3).fit(
            draws=20_000, tune=5, cores=cores, random_seed=0, progressbar=False
        )
    assert 25 <= fit.idata["posterior"].sizes["draw"] < 20_000
    assert np.isfinite(fit.idata["posterior"]["a_mean"]).all()
    fit.save(tmp_path / "fit.nc")
    assert not om.load(tmp_path / "fit.nc").complete


def test_ctrl_c_before_any_draw_is_an_interruption(monkeypatch):
    sweep = gibbs.sweep
    monkeypatch.setattr(gibbs, "sweep", lambda *given: signal.raise_signal(signal.SIGINT) or sweep(*given))
    with pytest.raises(KeyboardInterrupt):
        quick(om.Mixture({"a": TABLE}, 3))
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


@pytest.mark.parametrize("cores", ["1", "2"])
def test_ctrl_c_at_a_terminal_still_writes_the_results(tmp_path, cores):
    """The signal goes to the whole process group, at whatever instruction each process has reached."""
    TABLE.to_csv(tmp_path / "a.csv")
    program = """
import signal, sys
from omixture import cli
from omixture.inference.recorder import Log
signal.signal(signal.SIGINT, signal.default_int_handler)
add = Log.add
Log.add = lambda self, batch: (add(self, batch), self.stored > 20 and print("drawing", flush=True))
sys.exit(cli.main())
"""
    command = [
        sys.executable,
        "-c",
        program,
        *["fit", "a.csv", "-k", "3", "--draws", "100000", "--tune", "1", "--cores"],
        cores,
    ]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(command, cwd=tmp_path, start_new_session=True, **pipes) as process:
        assert any("drawing" in line for line in process.stdout)
        os.killpg(process.pid, signal.SIGINT)
        output = process.stdout.read()
    assert process.returncode == 130
    assert "Traceback" not in output
    assert not om.load(tmp_path / "results/fit.nc").complete


def test_a_worker_that_dies_is_an_error(monkeypatch):
    parent, sweep = os.getpid(), gibbs.sweep

    def dying(*given):
        return sweep(*given) if os.getpid() == parent else os.kill(os.getpid(), signal.SIGKILL)

    monkeypatch.setattr(gibbs, "sweep", dying)
    with pytest.raises(om.FitError, match="worker process died"):
        quick(om.Mixture({"a": TABLE}, 3), cores=2, mp_ctx="fork")


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    path = tmp_path / "result.txt"
    path.write_text("old")
    with pytest.raises(OSError, match="full"), files.replacing(path, overwrite=True) as temporary:
        temporary.write_text("half")
        raise OSError("The disk is full")
    assert [(file, file.read_text()) for file in tmp_path.iterdir()] == [(path, "old")]
