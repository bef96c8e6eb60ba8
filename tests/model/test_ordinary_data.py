"""Clusters are found beneath what real data have besides: skew, floors, wild values, noise and shared factors."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import structures
from helpers import default, quick
from scipy.special import logsumexp
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score as ari
from studies import STUDIES

import omixture as om
from omixture import cli

CASES = Path(__file__).parents[1] / "cases"


def case(name, **options):
    tables = om.read(sorted((CASES / name).glob("*.csv")), quiet=True, **options)
    (table,) = tables.values()
    return tables, np.arange(len(table)) % 3


def found(blocks, k=3, **options):
    return quick(om.Mixture(blocks, k, **options), "cavi", draws=4, chains=1).labels


@pytest.mark.parametrize("name", structures.NAMES)
def test_three_clusters_are_found_beneath_other_structure(name):
    blocks, families, truth = structures.make(name, seed=0, clusters=True)
    assert ari(truth, found(blocks, families=families)) > 0.85


def test_floored_values_are_clustered_at_least_as_well_as_by_k_means():
    tables, truth = case("floored-at-zero")
    model = om.Mixture(tables, 3)
    assert "censoring at the floor of 12 of the features" in repr(model)
    peer = KMeans(3, n_init=10, random_state=0).fit_predict(tables["adt"])
    assert ari(truth, quick(model, None).labels) >= ari(truth, peer)


@pytest.mark.parametrize("k", [3, "auto"])
@pytest.mark.parametrize(
    ("name", "missing"), [("near-zero-variance", ()), ("unlogged-intensities", ()), ("zeros-for-missing", 0)]
)
def test_small_tables_give_their_three_clusters(name, missing, k):
    tables, truth = case(name, missing=missing)
    assert ari(truth, quick(om.Mixture(tables, k), None).labels) == 1


@pytest.mark.parametrize("wild", [1e4, -1e9, 1e30])
def test_one_wild_cell_moves_no_other_sample(wild):
    blocks, _, _ = structures.make("gaussian", seed=0, clusters=True, n=120, p=100)
    before = found(blocks)
    blocks["a"].iloc[0, 0] = wild
    assert ari(before[1:], found(blocks)[1:]) == 1


def test_a_factor_is_shared_only_where_the_blocks_have_one():
    blocks, _, _ = structures.make("shared", seed=0, clusters=True, n=150, p=80)
    assert "a, b, c share 1 factor" in repr(om.Mixture(blocks, 3))
    assert om.Mixture(blocks, 3, shared_factors=0).shared_factors == 0
    apart = {"a": blocks["a"], "b": structures.make("gaussian", seed=1, clusters=False, n=150, p=80)[0]["a"]}
    assert om.Mixture(apart, 3).shared_factors == 0


# Placeholders


def test_zeros_far_below_the_other_values_are_refused_with_the_remedy(tmp_path, capsys):
    with pytest.raises(om.InputError, match=r"cells of 0, .* `missing=0`"):
        om.Mixture(case("zeros-for-missing")[0], 3)
    arguments = ["fit", str(CASES / "zeros-for-missing/protein.csv"), "-k", "3", "--method", "cavi"]
    assert cli.main([*arguments, "--out", str(tmp_path / "refused")]) != 0
    assert "--missing=0" in "".join(capsys.readouterr())
    for number, option in enumerate(["--missing=0,-999", "--missing=protein=0"]):
        assert cli.main([*arguments, option, "--out", str(out := tmp_path / str(number))]) == 0
        assert ari(np.arange(45) % 3, pd.read_csv(out / "clusters.csv")["cluster"]) == 1


@pytest.mark.parametrize("code", [-999, 9999, -9])
def test_a_repeated_code_is_refused_in_fitting_and_in_predicting(code):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 6)))
    coded = table.mask(np.eye(40, 6, dtype=bool), code)
    with pytest.raises(om.InputError, match=f"missing={code}"):
        om.Mixture({"a": coded}, 2)
    with pytest.raises(om.InputError, match=f"missing={code}"):
        quick(om.Mixture({"a": table}, 2), "cavi").predict({"a": coded})


def test_codes_are_missing_only_where_they_can_be(tmp_path):
    (tmp_path / "a.csv").write_text("sample,x,y\nP1,0,-999.0\nP2,2.5,stage 1\nP3,1.5,0\n")
    (tmp_path / "b.csv").write_text("sample,TP53,KRAS\nP1,0,1\nP2,1,0\nP3,0,0\n")
    paths = sorted(tmp_path.iterdir())
    tables = om.read(paths, missing={"a": [0, -999]}, quiet=True)
    assert tables["a"].isna().to_numpy().tolist() == [[True, True], [False, False], [False, True]]
    assert tables["b"].notna().all(axis=None)
    assert om.read(paths, missing=[0, -999], quiet=True)["b"].equals(tables["b"])
    for missing, message in [({"c": 0}, "'c'"), ([None], "number")]:
        with pytest.raises(om.InputError, match=message):
            om.read(paths, missing=missing)


# The working scale


@pytest.fixture(scope="module", params=["log", "logit"])
def rescaled(request):
    """A fit to skewed values with some hidden, the values, their true clusters, and the inverse of their scale."""
    rng, truth = np.random.default_rng(0), np.arange(150) % 2
    y = (
        rng.normal(0, 1, (2, 60))[truth]
        + rng.normal(size=(150, 1)) * rng.normal(0, 0.7, 60)
        + rng.normal(size=(150, 60))
    )
    undo = (lambda y: 1e4 * np.exp(y)) if request.param == "log" else (lambda y: 1 / (1 + np.exp(-1.5 * y)))
    table = pd.DataFrame(undo(y)).add_prefix("f")
    model = om.Mixture({"a": table.mask(rng.random(y.shape) < 0.05)}, 2)
    assert f"With a {request.param} scale" in repr(model)
    return quick(model, draws=100), table, truth


def test_profiles_and_markers_are_in_the_datas_units(rescaled):
    fit, table, _ = rescaled
    medians = table.groupby(fit.labels.to_numpy()).median()
    markers = fit.markers(10)
    expected = [
        medians.loc[c, feature] for c, feature in zip(markers["cluster"], markers["feature"], strict=True)
    ]
    assert np.median(abs(np.log(markers["mean"] / expected))) < 0.15
    assert np.median(abs(np.log(fit.draws.pooled("a_mean").mean(axis=0) / medians))) < 0.15


def test_imputations_are_in_the_datas_units(rescaled):
    fit, table, _ = rescaled
    imputed = fit.impute(prob=0.8)
    cells = imputed.cells.loc["a"]
    covered = table.stack()[cells.index].between(cells["lower"], cells["upper"])
    assert covered.mean() == pytest.approx(0.8, abs=4 * np.sqrt(0.16 / len(cells)))
    assert (imputed.filled("a") == table).sum(axis=None) == table.size - len(cells)


def test_prediction_reuses_the_scale(rescaled, tmp_path):
    fit, table, truth = rescaled
    fit.save(tmp_path / "fit.nc")
    # One cluster's samples would have another scale, if it were chosen afresh.
    new = table[truth == 0].iloc[:6]
    predicted = om.load(tmp_path / "fit.nc").predict({"a": new})
    assert (predicted[fit.labels[0]] > 0.99).all()
    pd.testing.assert_frame_equal(predicted.iloc[:1], fit.predict({"a": new.iloc[:1]}))


def test_priors_or_no_factors_switch_the_working_scale_off():
    table = np.exp(2 * np.random.default_rng(0).normal(size=(60, 8)))
    for options in (
        {"plain": True},
        {"families": {"a": om.Normal(factors=0)}},
        {"families": {"a": om.Normal(0)}},
    ):
        family = om.Mixture({"a": table}, 2, **options).families["a"]
        assert (family.transform, family.floors, family.tails) == ("none", False, False)
    with pytest.raises(om.InputError, match="not positive"):
        repr(om.Mixture({"a": np.log(table)}, 2, families={"a": om.Normal(transform="log")}))


# Levels


def genotypes(p):
    rng, truth = np.random.default_rng(0), np.arange(200) % 2
    y = rng.normal(0, 0.5, (2, p))[truth] + rng.normal(size=(200, 2)) @ rng.normal(0, 0.7, (2, p))
    return pd.DataFrame(np.digitize(y + rng.normal(size=y.shape), [-0.5, 1]) - 1), truth


@pytest.mark.parametrize("spelling", [{-1: -1, 0: 0, 1: 10}, {-1: "AA", 0: "AB", 1: "BB"}], ids=str)
def test_wide_ordinal_blocks_get_factors(spelling):
    table, truth = genotypes(100)
    model = om.Mixture({"a": table.map(spelling.get)}, 2, families={"a": "ordinal"})
    fit = quick(model)
    assert model.families["a"].factors == 2
    assert ari(truth, fit.labels) > 0.9
    frequencies = np.eye(3)[table[fit.labels.to_numpy() == 0] + 1].mean(axis=0)
    assert abs(fit.draws.pooled("a_probability").mean(axis=0)[0] - frequencies).mean() < 0.04


def test_narrow_questionnaires_stay_latent_class_models():
    table, _ = genotypes(12)
    model = om.Mixture({"ratings": table, "answers": table > 0}, 2, families={"ratings": "ordinal"})
    assert [family.factors for family in model.families.values()] == [0, 0]


def test_an_unknown_order_of_levels_is_refused():
    table = genotypes(4)[0].map({-1: "low", 0: "medium", 1: "high"}.get)
    with pytest.raises(om.InputError, match=r"order of .* is unknown"):
        repr(om.Mixture({"a": table}, 2, families={"a": "ordinal"}))
    ordered = table.astype(pd.CategoricalDtype(["low", "medium", "high"], ordered=True))
    assert om.Mixture({"a": ordered}, 2, families={"a": "ordinal"}).families["a"].levels == (
        "low",
        "medium",
        "high",
    )


def test_leukaemias_with_tp53_and_5q_are_a_cluster(study):
    tables, _ = study("laml")
    labels = quick(om.Mixture(tables, 2), None).labels
    both = (tables["mutations"]["TP53"] + tables["gistic"]["Del_5q31.2"]).reindex(labels.index)
    assert (labels[both == 2] == 1).all()
    assert (labels[both == 0] == 0).mean() > 0.9


# Weights


def test_low_weights_soften_the_probabilities_and_keep_the_clusters(data_folder):
    study, sure = STUDIES["breast"], []
    for weight in (1, 0.5, 0.25):
        fit = quick(study.model(weights=dict.fromkeys(study.tables(), weight)), None, draws=100, tune=50)
        assert study.score(fit.labels) >= 0.8
        sure.append(fit.probabilities.max(axis=1).mean())
    assert sure == sorted(sure, reverse=True)


@pytest.mark.parametrize(("weight", "seed"), [(0.3, 0), (0.01, 0), (0.01, 1), (0.01, 2)])
def test_a_low_weight_on_the_only_block_that_shows_the_clusters_keeps_them(weight, seed):
    blocks, _, truth = structures.make("gaussian", seed=seed, clusters=True, n=150)
    blocks["noise"] = structures.make("gaussian", seed=seed + 1, clusters=False, n=150, p=60)[0]["a"]
    assert ari(truth, default(om.Mixture(blocks, 3, weights={"a": weight}), "cavi", chains=1).labels) > 0.85


# Summaries of the default model


def test_a_feature_that_is_seldom_detected_is_still_a_marker():
    rng, truth = np.random.default_rng(0), np.arange(200) % 2
    y = 2 * rng.normal(size=(2, 12))[truth] + rng.normal(size=(200, 12))
    y[:, 0] = np.where(truth, -0.4, -4) + rng.normal(size=200)
    fit = quick(om.Mixture({"a": pd.DataFrame(y.clip(0)).add_prefix("f")}, 2))
    marker = fit.markers(None).set_index(["cluster", "feature"]).loc[fit.labels[1], "f0"]
    assert marker["lower"] > 0
    assert marker["mean"] == pytest.approx(y[truth == 1, 0].clip(0).mean(), abs=0.1)


def test_an_absent_block_is_imputed_from_the_shared_factor_even_for_one_sample():
    rng = np.random.default_rng(0)
    purity = rng.normal(size=(120, 1))
    blocks = {
        name: pd.DataFrame(2 * purity * rng.normal(size=30) + rng.normal(size=(120, 30))) for name in "ab"
    }
    i = purity.argmax()
    fit = quick(om.Mixture(blocks | {"b": blocks["b"].drop(i)}, 1))
    error = fit.impute().cells["estimate"].to_numpy() - blocks["b"].loc[i]
    assert error.std() < blocks["b"].loc[i].std() / 2


def test_the_stored_log_likelihood_does_not_depend_on_the_drawn_censored_values():
    blocks, _, _ = structures.make("binary", seed=0, clusters=True, n=120, p=60)
    draws = quick(om.Mixture(blocks, 3), chains=1).draws
    joint = draws.joint
    expected = [
        logsumexp(s.prevalence["log_pi"] + joint.marginal_log_likelihood(s.profiles), axis=1)
        for s in draws.states
    ]
    # Given those values it would be lower by over a nat.
    assert float(draws.idata["log_likelihood"]["data"].mean()) == pytest.approx(np.mean(expected), abs=0.25)
