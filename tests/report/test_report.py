import csv
import os
import re
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from pages import Page, report

import omixture as om
from omixture.report.tables import write_clusters

pytestmark = pytest.mark.filterwarnings("ignore::omixture.ConvergenceWarning")

MARKUP = "<script>alert(1)<"


@pytest.fixture(scope="module")
def fit():
    simulated = om.simulate(120, separation=1.5)
    data = {
        f"{MARKUP}{name}": table.add_prefix(MARKUP).rename(index=MARKUP.__add__)
        for name, table in simulated.blocks.items()
    }
    return om.Mixture(data, 3).fit("gibbs", draws=40, chains=2, cores=1, random_seed=77, progressbar=False)


@pytest.fixture(scope="module")
def path(fit, tmp_path_factory):
    path = tmp_path_factory.mktemp("report") / "report.html"
    fit.report(path, pd.DataFrame({f"{MARKUP}stage": MARKUP + "level" + fit.labels.astype(str)}))
    return path


def test_the_page_is_self_contained_and_starts_with_the_answer(fit, path):
    page = Page(path.read_text(encoding="utf-8"))
    assert all(address.startswith(("#", "data:image/png")) for address in page.addresses)
    assert page.tags.count("img") == 7
    order = [
        "3 clusters in 120 samples",
        fit.diagnose().verdict,
        "What defines",
        "R-hat, effective",
        "Dirichlet(1)",
    ]
    positions = [page.text.index(text) for text in order]
    assert positions == sorted(positions)
    for text in ("seed 77", "pymc 6", "Bernoulli(a=", "the run was complete", *fit.draws.settings["notes"]):
        assert text in page.text
    assert "follows another partition" not in page.text


def test_names_stay_text_in_the_page(path):
    page = Page(path.read_text(encoding="utf-8"))
    assert "script" not in page.tags
    assert all(MARKUP + name in page.text for name in ("rna", "gene_", "stage", "level0"))


def test_a_block_with_another_partition_is_reported_at_the_top(tmp_path):
    first, second = (om.simulate(200, separation=2, missing=0, random_seed=seed).blocks for seed in (0, 1))
    fit = om.Mixture(first | {"protein": second["protein"]}, 3).fit("cavi", draws=40, random_seed=1)
    text = report(fit, tmp_path / "report.html").text
    assert text.index("follows another partition") < text.index("The clusters")
    assert "approximate probability" in text
    assert "R-hat" not in text


def test_several_modes_and_an_interruption_are_shown(fit, tmp_path):
    idata = fit.idata.copy(deep=True)
    idata["membership"]["mode"].values[:] = [0, 1]
    broken = om.Fit(replace(fit.draws, idata=idata, settings=fit.draws.settings | {"complete": False}))
    text = report(broken, tmp_path / "report.html").text
    assert all(part in text for part in ("Do not trust", "found 2 modes", "interrupted and is incomplete"))


def test_files_are_replaced_only_on_request(fit, tmp_path):
    (path := tmp_path / "taken").write_text("mine")
    for write in (fit.report, fit.to_csv):
        with pytest.raises(om.InputError, match="overwrite"):
            write(path)
    assert path.read_text() == "mine"
    fit.to_csv(path, overwrite=True)
    table = pd.read_csv(path, index_col="sample")
    assert table.pop("cluster").equals(fit.labels)
    assert not table.pop("outlier").any()
    assert table.columns.tolist() == ["probability_0", "probability_1", "probability_2"]
    np.testing.assert_allclose(table, fit.probabilities, rtol=1e-7)


def test_names_stay_text_in_a_spreadsheet(tmp_path):
    formulas = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1", " =1", "\r=1"]
    ordinary = ["TCGA-01", "-7", "007", 'a,"b"', "a\r=1", "é"]
    write_clusters(pd.DataFrame({0: 0.2, 1: 0.8}, formulas + ordinary), False, tmp_path / "a.csv", False)
    with (tmp_path / "a.csv").open(newline="", encoding="utf-8") as file:
        assert [row["sample"] for row in csv.DictReader(file)] == [f"'{name}" for name in formulas] + ordinary


def test_chromium_loads_the_page_and_decodes_its_plots(path, tmp_path):
    if not (browser := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not on the PATH")
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]
    flags += ["--disable-background-networking", "--disable-component-update"]
    flags += [f"--user-data-dir={tmp_path / 'profile'}", f"--print-to-pdf={tmp_path / 'page.pdf'}"]
    flags += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    run = subprocess.run(
        [browser, *flags, "--dump-dom", path.as_uri()], capture_output=True, timeout=120, check=True
    )
    page = Page(run.stdout.decode())
    assert "3 clusters in 120 samples" in page.text
    assert "script" not in page.tags
    widths = re.findall(rb"/Subtype /Image\s+/Width (\d+)", (tmp_path / "page.pdf").read_bytes())
    assert sum(int(width) > 500 for width in widths) >= page.tags.count("img") > 0


def test_the_report_on_cll_is_small(study, tmp_path):
    tables, known = study("cll")
    fit = om.Mixture(tables, 2).fit("cavi", draws=100, chains=1, random_seed=1, progressbar=False)
    assert "IGHV" in report(fit, tmp_path / "cll.html", known).text
    assert (tmp_path / "cll.html").stat().st_size < 5e6


def test_loading_a_fit_imports_nothing_for_reports():
    heavy = "{'matplotlib', 'jinja2', 'scipy.stats', 'arviz', 'pymc'}"
    code = f"import sys, omixture.fit; print(sorted({heavy} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
