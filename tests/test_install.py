"""A wheel, and an install from a git URL, each work in a clean environment outside the checkout."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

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
