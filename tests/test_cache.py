"""Compiled code is kept between runs, never outlives its sources, and is not needed."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import omixture

# `normalise` is compiled from one file, and inlines `log` from another.
PROGRAM = """
import numpy as np
from omixture.numerics.random import normalise
print(normalise(np.zeros((1, 2)))[0], sum(normalise.stats.cache_hits.values()))
"""


@pytest.fixture
def installed(tmp_path):
    ignored = shutil.ignore_patterns("__pycache__")
    return shutil.copytree(Path(omixture.__file__).parent, tmp_path / "site" / "omixture", ignore=ignored)


def run(installed, *arguments, **variables):
    inherited = {
        name: value for name, value in os.environ.items() if "CACHE" not in name and "XDG" not in name
    }
    environment = inherited | {"PYTHONPATH": str(installed.parent)} | variables
    done = subprocess.run(
        [sys.executable, *arguments],
        env=environment,
        cwd=installed.parents[1],
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


def read_only(installed):
    """Leave no folder to write to, and return the home. Permissions would not stop root, but a file in the way does."""
    for folder in [installed, *(path for path in installed.rglob("*") if path.is_dir())]:
        (folder / "__pycache__").touch()
    return str(installed / "__pycache__" / "home")


def test_an_edit_to_any_source_recompiles(installed):
    first, again = run(installed, "-c", PROGRAM), run(installed, "-c", PROGRAM)
    assert (first[1], again) == ("0", [first[0], "1"])
    special = installed / "numerics" / "special.py"
    special.write_text(special.read_text().replace("LOG_2 = math.log(2)", "LOG_2 = 0.5"))
    value, hits = run(installed, "-c", PROGRAM)
    assert (float(value), hits) == (0.5, "0")


def test_kernels_run_where_nothing_can_be_written(installed):
    value, hits = run(installed, "-c", PROGRAM, HOME=read_only(installed))
    assert (float(value), hits) == (pytest.approx(0.693147), "0")


@pytest.mark.slow
@pytest.mark.parametrize("method", ["collapsed", "advi"])
def test_the_demo_runs_where_nothing_can_be_written(installed, method):
    printed = run(installed, "-m", "omixture", "demo", "--method", method, HOME=read_only(installed))
    assert float(printed[-1]) > 0.9
