import arviz as az
import numpy as np
import pytest
from helpers import default, quick, separated
from sklearn.metrics import adjusted_rand_score

import omixture as om
from omixture.inference.agreement import adjusted_rand
from omixture.results.diagnostics import diagnose


@pytest.fixture(scope="module")
def model():
    return om.Mixture({"a": separated()[0]}, 3)


def test_certain_labels_are_not_called_stuck(model):
    diagnosis = default(model, "gibbs").diagnose()
    assert diagnosis.ok
    assert "certain, not stuck" in " ".join(diagnosis.notes)


@pytest.mark.parametrize("options", [{"chains": 1}, {"init": separated()[1]}])
def test_still_labels_prove_nothing_without_independent_starts(model, options):
    assert "cannot be told" in default(model, "gibbs", **options).diagnose().problems[0]


def test_a_gap_in_log_density_is_a_problem(model):
    draws = default(model, "gibbs").draws
    draws.idata["sample_stats"]["data_logp"].to_numpy()[0] -= 100
    assert any("nats apart" in problem for problem in diagnose(draws).problems)


def test_a_drifting_parameter_is_named(model):
    draws = default(model, "gibbs").draws
    mean = draws.idata["posterior"]["a_mean"].to_numpy()
    mean[:, :, 0, 0] += np.linspace(0, 3, mean.shape[1])
    assert "for a_mean[0, f0]" in diagnose(draws).problems[0]


def test_too_few_draws_are_a_problem(model):
    assert "too few draws" in quick(model, draws=3).diagnose().problems[0]


def test_the_table_is_arviz_own(model):
    fit = default(model, "gibbs")
    row = fit.diagnose().parameters.loc["pi[1]"]
    expected = [statistic(fit.idata, var_names="pi")["pi"][1] for statistic in (az.rhat, az.ess, az.mcse)]
    np.testing.assert_allclose(row, expected)


def test_loo_prefers_the_true_number_of_clusters():
    table, _ = separated(120, 2, gap=4)
    fits = {
        str(k): default(om.Mixture({"a": table}, k, families={"a": om.Normal(factors=0)}), "gibbs")
        for k in (1, 3)
    }
    assert az.compare({k: fit.idata for k, fit in fits.items()}).index[0] == "3"
    idata = fits["3"].idata
    np.testing.assert_allclose(idata["log_likelihood"]["data"].sum("obs"), idata["sample_stats"]["data_logp"])


def test_tempering_reports_round_trips():
    table, _ = separated(30, 2, 2, gap=2)
    chains = quick(om.Mixture({"a": table}, 2), "tempered", draws=200, tune=60).diagnose().chains
    assert (chains["round_trips"] > 0).all()


def test_a_variational_fit_is_called_approximate_and_has_no_r_hat(model):
    fit = default(model, "cavi")
    text = f"{fit}{fit.diagnose()}"
    assert "approximate" in text
    assert "hat" not in text.replace("that", "").replace("what", "")
    assert list(fit.diagnose().chains) == ["elbo", "agreement"]
    assert (np.diff(fit.elbo) >= -1e-6).all()


@pytest.mark.parametrize("seed", range(5))
def test_the_rand_index_matches_scikit_learn(seed):
    first, second = np.random.default_rng(seed).integers(1 + seed, size=(2, 12))
    assert adjusted_rand(first, second) == pytest.approx(adjusted_rand_score(first, second))
