import numpy as np
import pandas as pd
import pytest
import structures
from helpers import quick, separated
from pages import report

import omixture as om
from omixture import cli


@pytest.fixture(scope="module")
def fit():
    """The first three samples have failed, and the sixth has one mistyped cell."""
    return quick(om.Mixture(structures.make("outliers", seed=0, clusters=True)[0], "auto"))


def test_failed_samples_are_marked_and_get_no_cluster(fit, tmp_path):
    assert fit.k == 3
    assert np.flatnonzero(fit.outliers).tolist() == [0, 1, 2]
    fit.to_csv(tmp_path / "clusters.csv")
    assert pd.read_csv(tmp_path / "clusters.csv", index_col="sample")["outlier"].equals(fit.outliers)
    text = report(fit, tmp_path / "report.html").text
    assert text.index("No cluster explains 3 samples ('s00000'") < text.index("The clusters")


@pytest.mark.parametrize(
    "name", [name for name in structures.NAMES if name not in ("outliers", "rare_mutations")]
)
def test_ordinary_samples_are_seldom_marked_in_fitting_or_predicting(name):
    blocks, families, _ = structures.make(name, seed=0, clusters=True, n=200, p=100)
    train, new = (
        {b: t.iloc[part] for b, t in blocks.items() if len(t.iloc[part])}
        for part in (np.s_[:100], np.s_[100:])
    )
    fit = quick(om.Mixture(train, 3, families=families), "cavi", chains=1)
    assert fit.outliers.sum() + len(fit.predict(new).attrs["outliers"]) <= 4


@pytest.mark.parametrize("plain", [False, True])
def test_new_samples_that_no_cluster_explains_are_marked(plain, tmp_path):
    blocks, _, _ = structures.make("gaussian", seed=0, clusters=True, n=160)
    table = separated(160, 30)[0] if plain else blocks["a"]
    new = table.iloc[150:].copy()
    new.iloc[0] += np.random.default_rng(0).normal(0, 3, new.shape[1])
    new.iloc[1] = table.mean() + 8 * (new.iloc[1] - table.mean())
    new.iloc[2, 5:] = np.nan
    fit = quick(om.Mixture({"a": table.iloc[:150]}, 3, plain=plain))
    predicted = fit.predict({"a": new})
    assert predicted.attrs["outliers"] == list(new.index[:2])
    assert "No cluster explains 2 samples" in predicted.attrs["notes"][-1]

    fit.save(tmp_path / "fit.nc")
    new.to_csv(tmp_path / "a.csv")
    assert (
        cli.main(
            ["predict", *(str(tmp_path / name) for name in ("fit.nc", "a.csv")), f"--out={tmp_path}/p.csv"]
        )
        == 0
    )
    assert pd.read_csv(tmp_path / "p.csv")["outlier"].tolist() == [True] * 2 + [False] * 8


def test_a_sample_far_along_a_factor_is_marked_although_its_cells_fit():
    rng = np.random.default_rng(0)
    scores = rng.normal(size=(150, 1))
    scores[0] = 9
    fit = quick(om.Mixture({"a": scores @ rng.normal(0, 0.15, (1, 2000)) + rng.normal(size=(150, 2000))}, 1))
    assert np.flatnonzero(fit.outliers).tolist() == [0]
