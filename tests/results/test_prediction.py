import numpy as np
import pandas as pd
import pytest
from helpers import quick, separated
from scipy import stats
from scipy.special import softmax

import omixture as om

pytestmark = pytest.mark.filterwarnings("ignore::omixture.ConvergenceWarning")


def fitted(data, k, method="gibbs", **options):
    model = om.Mixture(data, k, **options)
    return model.fit(method, draws=100, chains=1, cores=1, random_seed=1, progressbar=False)


@pytest.fixture(scope="module")
def blocks():
    return om.simulate(150).blocks


@pytest.fixture(scope="module")
def fit(blocks):
    return fitted(blocks, 3)


def test_predicting_the_training_samples_gives_their_probabilities(fit, blocks):
    """A chain draws each sample's own scales, and a prediction estimates them. Without those it is exact."""
    pd.testing.assert_frame_equal(fit.predict(blocks), fit.probabilities, atol=0.05)
    normal = fitted(blocks, 3, families={"rna": om.Normal(tails=False)})
    pd.testing.assert_frame_equal(normal.predict(blocks), normal.probabilities, atol=1e-9)


def test_prediction_follows_the_formula_on_observed_cells(fit, blocks):
    new = blocks["protein"].iloc[:5, :6]
    pi, mean, precision = (fit.draws.pooled(name) for name in ("pi", "protein_mean", "protein_precision"))
    cells = stats.norm.logpdf(new.to_numpy()[:, None, None], mean[..., :6], precision[..., :6] ** -0.5)
    expected = softmax(np.log(pi) + np.nansum(cells, axis=3), axis=2).mean(axis=1)
    found = fit.predict({"protein": new.iloc[:, ::-1].assign(unknown=1.5)})
    np.testing.assert_allclose(found, expected, atol=1e-9)
    assert any("34 absent features" in note for note in found.attrs["notes"])


def test_a_sample_with_nothing_observed_gets_the_prevalences(fit, blocks):
    new = blocks["rna"].iloc[:2].copy()
    new.iloc[1] = np.nan
    np.testing.assert_allclose(fit.predict({"rna": new}).iloc[1], fit.draws.pooled("pi").mean(axis=0))


def test_new_samples_need_their_own_exposures():
    rng, depth = np.random.default_rng(0), np.linspace(1, 9, 60)
    counts = rng.poisson(depth[:, None] * np.where(np.arange(60) % 3, 2.0, 6.0)[:, None], (60, 10))
    fit = fitted({"x": counts}, 2, families={"x": om.Poisson(exposure=depth)})
    new = {"x": np.full((2, 10), 12)}
    assert fit.predict(new, exposure={"x": [6, 2]}).idxmax(axis=1).tolist() == [0, 1]
    with pytest.raises(om.InputError, match="no exposure"):
        fit.predict(new)
    with pytest.raises(om.InputError, match="'y'"):
        fit.predict(new, exposure={"y": 1})


def hide(tables):
    rng = np.random.default_rng(0)
    return {name: table.mask(rng.random(table.shape) < 0.1) for name, table in tables.items()}


def score(cells, tables, hidden):
    """Return the share of the feature means' squared error that is saved, the coverage, and the count."""
    truth = pd.concat({name: table.stack() for name, table in tables.items()}).reindex(cells.index).dropna()
    cells = cells.loc[truth.index]
    means = pd.concat({name: table.mean() for name, table in hidden.items()})[truth.index.droplevel(1)]
    saved = 1 - ((truth - cells["estimate"]) ** 2).sum() / ((truth - means.to_numpy()) ** 2).sum()
    return saved, truth.between(cells["lower"], cells["upper"]).mean(), len(truth)


@pytest.mark.parametrize("prob", [0.5, 0.9])
def test_imputation_is_calibrated_on_data_from_the_model(blocks, prob):
    tables = {name: blocks[name] for name in ("rna", "protein")}
    hidden = hide(tables)
    saved, coverage, count = score(fitted(hidden, 3).impute(prob=prob).cells, tables, hidden)
    assert saved > 0.3
    assert coverage == pytest.approx(prob, abs=4 * np.sqrt(prob * (1 - prob) / count))


def test_filling_keeps_what_was_observed(fit, blocks):
    imputed = fit.impute()
    filled, given = imputed.filled("protein"), blocks["protein"].reindex(fit.labels.index)
    np.testing.assert_array_equal(filled.where(given.notna()), given)
    assert filled.stack()[given.isna().stack()].tolist() == imputed.cells.loc["protein", "estimate"].tolist()
    assert imputed.cells.equals(fit.impute().cells)


def test_absent_blocks_of_new_samples_are_imputed_with_their_levels():
    rng, group = np.random.default_rng(0), np.arange(90) % 2
    clinic = pd.DataFrame({"site": np.where(group, "lung", rng.choice(["skin", "gut"], 90))})
    clinic["smoker"] = np.where(group, "yes", "no")
    fit = fitted({"x": pd.DataFrame(rng.normal(4 * group[:, None], 1, (90, 5))), "clinic": clinic}, 2)
    imputed = fit.impute({"x": pd.DataFrame(np.full((1, 5), 4.0), ["new"])})
    assert imputed.cells["level"].droplevel([0, 1]).to_dict() == {"site": "lung", "smoker": "yes"}
    assert (imputed.cells["probability"] > 0.85).all()


def test_an_absent_block_of_counts_is_imputed_at_the_usual_exposure():
    rng, depth = np.random.default_rng(0), np.linspace(50, 150, 60)
    counts = pd.DataFrame(rng.poisson(2 * depth[:, None], (60, 3))).iloc[1:]
    data = {"x": pd.DataFrame(rng.normal(size=(60, 2))), "counts": counts}
    fit = fitted(data, 1, families={"counts": om.Poisson(exposure=pd.Series(depth))})
    np.testing.assert_allclose(fit.impute().cells["estimate"], counts.mean(), atol=4 * np.sqrt(200 / 100))


def test_breast_test_tumours_are_classified_without_their_proteins(study):
    tables, known = study("breast_tcga_mixomics")
    train, test = (known.index[known["split"] == split] for split in ("train", "test"))
    model = om.Mixture({name: table.loc[train] for name, table in tables.items()}, 3)
    fit = model.fit(cores=1, random_seed=1, progressbar=False)
    subtypes = pd.crosstab(fit.labels, known["subtype"]).idxmax(axis=1)
    predicted = fit.predict({name: tables[name].loc[test] for name in ("mrna", "mirna")}).idxmax(axis=1)
    assert (predicted.map(subtypes) == known.loc[test, "subtype"]).sum() >= 65


def test_hidden_breast_cells_are_imputed(study):
    tables, _ = study("breast_tcga_mixomics")
    hidden = hide(tables)
    saved, coverage, _ = score(fitted(hidden, 3, None).impute().cells, tables, hidden)
    assert saved >= 0.2
    assert 0.85 <= coverage <= 0.95


@pytest.fixture(scope="module")
def logs():
    table = separated(p=12, gap=1.0)[0] / 2 + 8
    return table, quick(om.Mixture({"a": table, "b": table.iloc[:, :3] - 8}, 3), "cavi")


@pytest.mark.parametrize(
    "change",
    [np.exp, np.log, lambda x: x - 8, lambda x: x * 1000, lambda x: 8 + 50 * (x - 8), lambda x: 8 + x / 1e4],
)
def test_a_block_on_another_scale_is_refused_by_name(logs, change):
    table, fit = logs
    for operation in (fit.predict, fit.impute):
        with pytest.raises(om.InputError, match="Block 'a' seems to be on another scale"):
            operation({"a": change(table), "b": table.iloc[:, :3] - 8})


def test_a_few_samples_on_another_scale_get_a_warning(logs):
    with pytest.warns(UserWarning, match="another scale"):
        assert "another scale" in " ".join(logs[1].predict({"a": np.exp(logs[0].head(2))}).attrs["notes"])


@pytest.mark.filterwarnings("error")
def test_one_cluster_a_shifted_cohort_and_some_wild_samples_are_on_the_same_scale(logs):
    table, fit = logs
    wild = pd.concat([table.head(50), np.exp(table.tail(10))])
    for new in (table[fit.labels == 2], table.head(1), table + 0.5, wild):
        assert len(fit.predict({"a": new})) == len(new)


def test_finding_few_of_the_features_is_said(logs):
    table, fit = logs
    with pytest.warns(UserWarning, match="a: only 2 of the fit's 12 features"):
        notes = fit.predict(
            {"a": table.rename(columns=lambda f: f if f in ("f0", "f1") else f.upper())}
        ).attrs["notes"]
    assert "only 2 of" in " ".join(notes)


def test_real_intensities_are_refused_by_a_fit_of_their_logs_and_the_reverse(study):
    ((name, raw),) = study("mtbls79")[0].items()
    for fitted, new in [(np.log(raw), raw), (raw, np.log(raw))]:
        fit = quick(om.Mixture({name: fitted.iloc[::2]}, 2), "cavi", chains=1)
        assert len(fit.predict({name: fitted.iloc[1::2]})) == len(raw) // 2
        with pytest.raises(om.InputError, match=f"{name}' seems to be on another scale"):
            fit.predict({name: new})
