"""A wheel, an install from a git URL and the lowest declared versions each work in a clean environment."""

import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[1]
UV = shutil.which("uv")
#: Settings that would let the checkout, or code compiled for it, stand in for the installed package.
INHERITED = ("PYTHONPATH", "VIRTUAL_ENV", "NUMBA_CACHE_DIR", "PYENV_VERSION", "PYENV_DIR")


def attempt(*command, folder):
    environment = {name: value for name, value in os.environ.items() if name not in INHERITED}
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, timeout=1800)


def run(*command, folder):
    done = attempt(*command, folder=folder)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def requirement(source, folder):
    if source == "wheel":
        run(UV, "build", "--wheel", "--out-dir", folder / "dist", ROOT, folder=folder)
        (wheel,) = (folder / "dist").glob("*.whl")
        return wheel
    if not (shutil.which("git") and (ROOT / ".git").exists()):
        pytest.skip("this is not a git checkout, or git is not on PATH")
    return f"omixture @ git+{ROOT.as_uri()}"  # This installs the last commit, not the working files.


@pytest.mark.skipif(UV is None, reason="uv is not on PATH")
@pytest.mark.parametrize("version", ["3.12", "3.13"])
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_a_clean_install_runs_the_demo_and_the_readme(source, version, tmp_path):
    (tmp_path / ".python-version").write_text(f"{version}\n")  # Both uv and pyenv read this.
    found = attempt(UV, "python", "find", "--system", version, folder=tmp_path)
    if found.returncode:
        pytest.skip(f"uv finds no Python {version}")
    environment = tmp_path / "environment"
    run(UV, "venv", "--python", found.stdout.strip(), environment, folder=tmp_path)
    python, package = environment / "bin" / "python", requirement(source, tmp_path)
    run(UV, "pip", "install", "--python", python, "--compile-bytecode", package, folder=tmp_path)

    assert run(python, "--version", folder=tmp_path).startswith(f"Python {version}.")
    location = run(python, "-c", "import omixture; print(omixture.__file__)", folder=tmp_path)
    assert Path(location.strip()).is_relative_to(environment)

    printed = run(environment / "bin" / "omixture", "demo", folder=tmp_path)
    assert float(printed.split()[-1]) > 0.9  # The adjusted Rand index.
    written = {path.name for path in (tmp_path / "omixture-demo").iterdir()}
    assert written == {"clusters.csv", "fit.nc", "report.html"}

    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    example = re.search(r"^```python\n(.*?)^```$", readme, re.MULTILINE | re.DOTALL)[1]
    (tmp_path / "example.py").write_text(example, encoding="utf-8")
    assert "No problem was found" in run(python, "example.py", folder=tmp_path)
    assert "data:image/png" in (tmp_path / "report.html").read_text(encoding="utf-8")


WITH_EXTRAS = """
import anndata, dask.array, mudata, numpy, pandas
import omixture as om

fit = om.load("omixture-demo/fit.nc").extend(5, cores=1, progressbar=False)
fit.save("longer.nc")
assert om.load("longer.nc").idata.equals(fit.idata)

blocks = om.simulate(60, missing=0).blocks
cells = mudata.MuData({name: anndata.AnnData(blocks[name]) for name in ("rna", "protein")})
cells.write("cells.h5mu")
cells["rna"].write_h5ad("rna.h5ad")
assert om.read("rna.h5ad")["rna"].shape == blocks["rna"].shape
fit = om.Mixture(om.read("cells.h5mu"), 3).fit("cavi", progressbar=False)
fit.write_back(cells)
cells.write("labelled.h5mu")

days = pandas.date_range("2020", periods=60, tz="UTC")
data = {"a": blocks["protein"].set_axis(days), "b": dask.array.from_array(blocks["rna"].to_numpy(), 25)}
om.Mixture(data, 3).fit(progressbar=False).save("lazy.nc")
assert om.load("lazy.nc").labels.index.equals(days)
"""


@pytest.mark.skipif(UV is None, reason="uv is not on PATH")
def test_the_lowest_declared_versions_run_the_demo_and_save_and_load(tmp_path):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    declared = [
        *project["dependencies"],
        *(line for lines in project["optional-dependencies"].values() for line in lines),
    ]
    # Pinned, since a resolver would quietly pass over a bound that cannot be installed.
    pins = [
        f"{r.name}=={s.version}"
        for r in map(Requirement, declared)
        for s in r.specifier
        if s.operator == ">="
    ]
    assert len(pins) == len(declared) - 1  # All but omixture's own extras.
    run(UV, "venv", "--python", sys.executable, environment := tmp_path / "environment", folder=tmp_path)
    python, package = environment / "bin" / "python", f"{requirement('wheel', tmp_path)}[all]"
    run(UV, "pip", "install", "--python", python, "--compile-bytecode", package, *pins, folder=tmp_path)
    assert float(run(environment / "bin" / "omixture", "demo", folder=tmp_path).split()[-1]) > 0.9
    run(python, "-c", WITH_EXTRAS, folder=tmp_path)
