"""Each file in models/ runs, and recovers what it simulated."""

import runpy
from pathlib import Path

import arviz as az
import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment

MODELS = Path(__file__).parents[1] / "models"


def run(name):
    return runpy.run_path(str(MODELS / f"{name}.py"))["main"]()


def matched(idata, truth):
    """Return the posterior with its clusters in the true order, and the share of samples labelled rightly."""
    posterior = idata["posterior"].to_dataset()
    z = posterior["z"].to_numpy()
    labels = np.array([(z == c).mean(axis=(0, 1)) for c in range(posterior.sizes["cluster"])]).argmax(axis=0)
    overlap = np.zeros((posterior.sizes["cluster"],) * 2)
    np.add.at(overlap, (truth["labels"], labels), 1)
    true, found = linear_sum_assignment(overlap, maximize=True)
    return posterior.isel(cluster=found), overlap[true, found].sum() / len(labels)


def errors(draws, truth):
    """Return each estimate's distance from the truth, in posterior standard deviations."""
    return np.abs((draws.mean(["chain", "draw"]) - truth) / draws.std(["chain", "draw"])).to_numpy()


def test_every_model_has_a_test():
    assert {f"test_{path.stem}" for path in MODELS.glob("*.py")} <= set(globals())


def test_gaussian_bernoulli():
    idata, truth = run("gaussian_bernoulli")
    posterior, accuracy = matched(idata, truth)
    assert accuracy > 0.9
    assert errors(posterior["rna_mean"], truth["mean"]).max() < 4
    assert az.rhat(idata, var_names=["rna_mean"])["rna_mean"].max() < 1.05


def test_beta_bernoulli():
    fits, truth = run("beta_bernoulli")
    for fit in fits.values():
        posterior, accuracy = matched(fit.idata, truth)
        assert accuracy > 0.95
        for block, probability in truth["probability"].items():
            estimate = posterior[f"{block}_probability"].mean(["chain", "draw"])
            assert np.abs(estimate - probability).mean() < 0.06


def test_latent_class():
    idata, truth = run("latent_class")
    posterior, accuracy = matched(idata, truth)
    assert accuracy > 0.85
    cough = posterior["answers_probability"].sel(answers_feature="cough")
    levels = ["never", "sometimes", "often"]
    assert errors(cough.sel(answers_level=levels), truth["probability"]["cough"]).max() < 4
    assert (cough.sel(answers_level="yes") == 0).all()


def test_cite_seq():
    idata, truth = run("cite_seq")
    posterior, accuracy = matched(idata, truth)
    assert accuracy > 0.95  # Without the antibodies, a tenth of the cells would be wrong.
    assert errors(posterior["pi"], [0.4, 0.3, 0.2, 0.1]).max() < 4


def test_outcome_guided():
    idata, truth = run("outcome_guided")
    posterior, accuracy = matched(idata, truth)
    assert accuracy > 0.9
    assert errors(posterior["effect"], truth["effect"]).max() < 4
    assert float(posterior["slope"].mean()) == pytest.approx(truth["slope"], abs=0.2)
