"""Every example in the README and docs runs, and the pages keep up with the code."""

import re
import shlex
import sys
import types
from pathlib import Path

import nbformat
import pytest

import omixture as om
from omixture import cli

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))
FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def examples(page):
    """Return a page's Python blocks and `omixture` commands in order, as (language, code)."""
    found = []
    for language, code in FENCE.findall(page.read_text(encoding="utf-8")):
        if language == "python":
            found.append((language, code))
        elif language in ("sh", "bash"):
            found += [("sh", line) for line in code.splitlines() if line.startswith("omixture ")]
    return found


def prose(path):
    if path.suffix == ".ipynb":
        return "\n".join(c.source for c in nbformat.read(path, 4).cells if c.cell_type == "markdown")
    return FENCE.sub("", path.read_text(encoding="utf-8"))


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # Dataclasses and Numba's cache look for a real module and a real file.
    module = types.ModuleType("example")
    monkeypatch.setitem(sys.modules, module.__name__, module)
    for number, (language, code) in enumerate(examples(page)):
        if language == "sh":
            assert cli.main(shlex.split(code, comments=True)[1:]) == 0, code
        else:
            file = tmp_path / f"example_{number}.py"
            file.write_text(code, encoding="utf-8")
            exec(compile(code, file, "exec"), vars(module))
    if page.name == "README.md":
        assert module.fit.k == 3
        assert module.fit.diagnose().ok
        assert {"heatmap.png", "report.html"} <= {path.name for path in tmp_path.iterdir()}


@pytest.mark.parametrize("page", PAGES + NOTEBOOKS, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_api_page_has_every_public_name():
    text = prose(ROOT / "docs" / "api.md")
    names = [f"om.{name}" for name in om.__all__]
    for prefix, kind in {"model": om.Mixture, "fit": om.Fit}.items():
        names += [f"{prefix}.{name}" for name in vars(kind) if not name.startswith("_")]
    assert [name for name in names if not re.search(rf"`{re.escape(name)}\b", text)] == []


@pytest.mark.parametrize("command", ["fit", "predict", "demo"])
def test_the_api_page_has_every_option(command, capsys):
    with pytest.raises(SystemExit):
        cli.main([command, "--help"])
    options = set(re.findall(r"--[a-z]+", capsys.readouterr().out)) - {"--help"}
    assert options and options <= set(re.findall(r"--[a-z]+", prose(ROOT / "docs" / "api.md")))


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.name)
def test_notebooks_are_stored_with_their_output(path):
    cells = [cell for cell in nbformat.read(path, 4).cells if cell.cell_type == "code"]
    assert [cell.execution_count for cell in cells] == list(range(1, len(cells) + 1))
    assert any("image/png" in output.get("data", {}) for cell in cells for output in cell.outputs)
