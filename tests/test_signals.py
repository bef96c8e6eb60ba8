"""Signals, dead workers and a full disk lose no work and leave no mess, under every start method."""

import errno
import multiprocessing
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
from helpers import assert_same_fit, quick, separated

import omixture as om
from omixture import cli, signals
from omixture.io import files

START_METHODS = multiprocessing.get_all_start_methods()
FIT = [
    "fit",
    "a.csv",
    "-k",
    "3",
    "--plain",
    "--method",
    "gibbs",
    "--draws",
    "400",
    "--tune",
    "20",
    "--chains",
    "2",
    "--cores",
    "2",
    "--seed",
    "1",
]
QUICK = ["fit", "a.csv", "-k", "3", "--plain", "--method", "gibbs", "--draws", "20", "--chains", "1"]
PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    separated(gap=0.8)[0].to_csv(tmp_path / "a.csv")
    monkeypatch.chdir(tmp_path)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield tmp_path
    signal.signal(signal.SIGINT, previous)


def results():
    return {path.name: path.read_bytes() for path in Path("results").iterdir() if path.name != "checkpoint"}


def gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def stopped(start_method, hold_at, fault):
    """Start or resume the fit, do something to it, and return its status and error message."""
    command = [sys.executable, Path(__file__).with_name("paced_cli.py"), start_method, str(hold_at), *FIT]
    with subprocess.Popen([*command, "--resume"], start_new_session=True, **PIPES) as process:
        try:
            assert any("held" in line for line in process.stdout), process.stderr.read()
            descendants = psutil.Process(process.pid).children(recursive=True)
            fault(process.pid, max(descendants, key=lambda child: child.pid).pid)
            _, error = process.communicate(timeout=300)
        finally:
            process.kill()
    for _ in range(600):
        if all(map(gone, descendants)):
            return process.returncode, error
        time.sleep(0.1)
    pytest.fail("A worker outlived its parent.")


@pytest.mark.parametrize("start_method", START_METHODS)
def test_a_run_goes_on_to_the_same_draws_after_each_kind_of_stop(start_method, capsys):
    advice = "To go on, run the same command with --resume.\n"
    terminated = stopped(start_method, 10, lambda parent, _: os.killpg(parent, signal.SIGTERM))
    assert terminated == (143, f"omixture: terminated. {advice}")
    assert results() == {}

    status, error = stopped(start_method, 60, lambda _, worker: os.kill(worker, signal.SIGKILL))
    assert status == 1 and error.count("\n") == 1 and "worker process died" in error and advice in error

    assert stopped(start_method, 110, lambda parent, _: os.kill(parent, signal.SIGKILL)) == (-9, "")

    interrupted = stopped(start_method, 160, lambda parent, _: os.killpg(parent, signal.SIGINT))
    assert interrupted == (130, f"omixture: interrupted. {advice}")
    partial = om.load("results/fit.nc")
    assert not partial.complete and partial.idata["posterior"].sizes["draw"] > 50

    assert cli.main(FIT) == 2 and "--resume" in capsys.readouterr().err
    assert cli.main([*FIT, "--resume", "--draws", "401"]) == 2 and "draws" in capsys.readouterr().err
    assert cli.main([*FIT, "--resume"]) == 0
    assert sorted(os.listdir("results")) == sorted(cli.RESULTS)
    unbroken = quick(om.Mixture(om.read("a.csv"), 3, plain=True), draws=400, random_seed=1)
    assert_same_fit(om.load("results/fit.nc"), unbroken)


@pytest.mark.parametrize("start_method", [method for method in START_METHODS if method != "fork"])
def test_a_missing_main_guard_is_named(start_method):
    fit = f"om.Mixture('a.csv', 3, plain=True).fit(draws=5, cores=2, mp_ctx='{start_method}')"
    Path("script.py").write_text(f"import omixture as om\n{fit}\n")
    done = subprocess.run([sys.executable, "script.py"], timeout=600, **PIPES)
    last = done.stderr.splitlines()[-1]
    assert done.returncode == 1 and "FitError" in last and '__name__ == "__main__"' in last


def test_a_script_still_dies_of_sigterm_once_its_checkpoint_is_saved(folder, monkeypatch):
    from omixture.inference.following import Follower

    def run():
        take = Follower.take
        Follower.take = lambda f, *draw: (
            take(f, *draw) or (f.position == 30 and signal.raise_signal(signal.SIGTERM))
        )
        quick(mixture, checkpoint="run")

    mixture = om.Mixture("a.csv", 3, plain=True)
    (process := multiprocessing.get_context("fork").Process(target=run)).start()
    process.join()
    assert process.exitcode == -signal.SIGTERM
    positions, take = [], Follower.take
    monkeypatch.setattr(Follower, "take", lambda f, *draw: positions.append(f.position) or take(f, *draw))
    assert_same_fit(quick(mixture, checkpoint="run"), quick(mixture))
    assert positions[0] == 30


def test_a_second_ctrl_c_is_not_put_off_but_an_echo_is(monkeypatch):
    monkeypatch.setattr(signals, "ECHO", float("inf"))
    with signals.deferred(insist=RuntimeError) as received:
        signal.raise_signal(signal.SIGINT)
        signal.raise_signal(signal.SIGINT)
        monkeypatch.setattr(signals, "ECHO", -1)
        with pytest.raises(RuntimeError):
            signal.raise_signal(signal.SIGINT)
        received.remove(signal.SIGINT)


def before(monkeypatch, owner, name, action):
    original = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *given, **named: action(*given) or original(*given, **named))


def test_a_results_folder_changes_whole_or_not_at_all(monkeypatch, capsys):
    from omixture.inference.following import Follower

    assert cli.main([*QUICK, "--seed", "1"]) == 0
    Path("results/notes.txt").write_text("mine")
    old, again = results(), [*QUICK, "--seed", "2", "--overwrite"]
    moments = [
        (Follower, "take", lambda f, *_: f.position == 15 and signal.raise_signal(signal.SIGINT), 130),
        (om.Fit, "to_csv", lambda *_: signal.raise_signal(signal.SIGINT), 130),
        (om.Fit, "report", lambda *_: signal.raise_signal(signal.SIGTERM), 143),
    ]
    for owner, name, action, status in moments:
        with monkeypatch.context() as patch:
            before(patch, owner, name, action)
            assert cli.main(again) == status
        assert results() == old
        assert not list(Path().rglob(f"{files.TEMPORARY}*"))

    # A signal in the middle of the move waits for its end, and old and new are never there together.
    def on_move(_, target):
        if Path(target).parent == Path("results"):
            assert not any(content == old[name] for name, content in results().items() if name in cli.RESULTS)
            signal.raise_signal(signal.SIGTERM)

    before(monkeypatch, Path, "replace", on_move)
    assert cli.main([*again, "--resume"]) == 143
    assert [name for name, content in results().items() if content == old[name]] == ["notes.txt"]
    assert results().keys() == old.keys()


def test_a_move_that_fails_half_way_is_undone(folder, monkeypatch):
    def failing(source, _):
        if source.name == "b" and source.parent != folder:
            raise PermissionError

    for name in "ab":
        (folder / name).write_text("old")
    before(monkeypatch, Path, "replace", failing)
    with pytest.raises(PermissionError), files.replacing_together(folder, folder, overwrite=True) as staging:
        for name in "ab":
            (staging / name).write_text("new")
    assert [(folder / name).read_text() for name in "ab"] == ["old", "old"]


LIMITED = """
import resource, sys
import omixture as om
from omixture import cli

def limit(size):
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))
"""


def test_a_full_disk_gives_one_line_and_leaves_nothing_temporary():
    """A limit on the size of files stands in for it: first in the checkpoint, and then in fit.nc."""
    program = f"""{LIMITED}
cli.main({QUICK} + ["--out", "warm"])
for size in (1000, 70_000):
    limit(size)
    print("status", cli.main({QUICK} + ["--out", f"new-{{size}}/results"]))
"""
    done = subprocess.run([sys.executable, "-c", program], **PIPES)
    assert done.returncode == 0 and done.stdout.count("status 1\n") == 2
    first, second = done.stderr.splitlines()
    assert os.strerror(errno.EFBIG) in first and "--resume" not in first
    assert os.strerror(errno.EFBIG) in second and "--resume" in second
    assert not Path("new-1000").exists() and os.listdir("new-70000/results") == ["checkpoint"]
    assert not list(Path().rglob(f"{files.TEMPORARY}*"))
    assert cli.main([*QUICK, "--out", "new-70000/results", "--resume"]) == 0


def test_saving_to_a_disk_that_fills_at_any_point_raises():
    pytest.importorskip("dask")
    program = f"""{LIMITED}
import os, dask.array, numpy
fit = om.Mixture(dask.array.from_array(numpy.random.default_rng(0).normal(size=(900, 40)), 300), 2, plain=True)
fit = fit.fit(draws=5, chains=1, progressbar=False)
fit.save("fit.nc")
for size in numpy.linspace(0, os.path.getsize("fit.nc") - 1, 12):
    limit(int(size))
    try:
        fit.save("fit.nc", overwrite=True)
    except OSError as error:
        print(error.errno, error.filename)
"""
    done = subprocess.run([sys.executable, "-W", "ignore", "-c", program], **PIPES)
    assert (done.returncode, done.stdout, done.stderr) == (0, f"{errno.EFBIG} fit.nc\n" * 12, "")
    assert sorted(os.listdir()) == ["a.csv", "fit.nc"] and om.load("fit.nc").k == 2
