"""Different routes to one posterior."""

import numpy as np
import pytest
from helpers import default, quick, separated
from sklearn.metrics import adjusted_rand_score as ari

import omixture as om
from omixture.inference import advi


@pytest.fixture(scope="module")
def every_family():
    """Well-separated data for each family, with missing cells and blocks."""
    rng, (table, truth) = np.random.default_rng(0), separated(150, 12, 2, gap=3)
    counts = rng.poisson(np.array([[2, 9, 4], [8, 3, 4]])[truth], size=(2, 150, 3)).astype(float)
    levels = (truth[:, None] + rng.choice(3, (150, 3), p=[0.8, 0.1, 0.1])) % [3, 3, 2]
    correlated = table.iloc[:, 6:].to_numpy() + rng.normal(size=(150, 1))
    data = {
        "normal": table.iloc[:, :4].to_numpy(),
        "known": table.iloc[:, 4:6].to_numpy(),
        "factor": correlated,
    }
    data |= {"binary": rng.random((150, 4)) < 0.2 + 0.6 * truth[:, None], "levels": levels}
    data |= {"poisson": counts[0], "overdispersed": counts[1]}
    data = {
        name: np.where((rng.random(x.shape) < 0.05) | (rng.random((150, 1)) < 0.1), np.nan, x)
        for name, x in data.items()
    }
    families = {
        "normal": om.Normal(factors=0),
        "known": om.KnownVarianceNormal(1),
        "factor": om.Normal(factors=1),
    }
    families |= {"levels": "categorical", "poisson": om.Poisson(), "overdispersed": om.NegativeBinomial()}
    return data, families, truth


def test_gibbs_advi_and_cavi_agree(every_family):
    data, families, truth = every_family
    model = om.Mixture(data, 2, families=families, select_features=False)
    sampled = default(model, "gibbs", draws=250)
    for method in ("cavi", "advi"):
        fit = default(model, method, draws=500)
        assert fit.labels.equals(sampled.labels)
        assert fit.diagnose().ok
        for name in (
            "normal_mean",
            "known_mean",
            "factor_mean",
            "binary_probability",
            "levels_probability",
            "poisson_rate",
        ):
            exact, found = (f.idata["posterior"][name] for f in (sampled, fit))
            difference = abs(exact.mean(["chain", "draw"]) - found.mean(["chain", "draw"]))
            # Each mean is of at least 500 draws, and ADVI's optimum is an average of 50 noisy gradients.
            error = exact.std(["chain", "draw"]) * np.sqrt(2 / 500 + (method == "advi") / advi.WINDOW)
            assert (difference <= 4 * error).all(), (method, name)
    assert ari(truth, sampled.labels) == 1

    compiled_step = model._advi.step
    assert default(model, "advi", draws=500).idata.equals(fit.idata)
    assert model._advi.step is compiled_step


def test_advi_in_minibatches_with_feature_selection(monkeypatch):
    monkeypatch.setattr(advi, "BATCH", 100)
    table, truth = separated(400, 4, gap=4)
    values = np.hstack([table, np.random.default_rng(0).normal(size=(400, 4))])
    fit = default(om.Mixture({"a": values}, 3), "advi")
    assert ari(truth, fit.labels) > 0.98
    means = np.array([values[fit.labels == c].mean(axis=0) for c in range(3)])
    np.testing.assert_allclose(
        fit.idata["posterior"]["a_mean"].mean(["chain", "draw"]), means, atol=4 / np.sqrt(90)
    )


def test_stated_probabilities_are_calibrated():
    """Data from the model itself, with overlapping clusters: the errors are as many as the fit expects."""
    rng, stated, right = np.random.default_rng(0), [], []
    family = om.KnownVarianceNormal(1, 0, 1)
    for _ in range(4):
        truth = rng.integers(2, size=500)
        values = np.array([[0.5, -0.4, 0.6], [-0.5, 0.4, -0.6]])[truth] + rng.normal(size=(500, 3))
        fit = quick(om.Mixture({"a": values}, 2, families={"a": family}), draws=500, tune=200)
        matches = fit.labels.to_numpy() == truth
        stated.extend(fit.probabilities.max(axis=1))
        right.extend(matches if matches.mean() > 0.5 else ~matches)
    near = np.abs(np.array(stated) - 0.8) < 0.1
    assert abs(np.mean(right, where=near) - np.mean(stated, where=near)) < 4 * np.sqrt(0.16 / near.sum())
