"""Covariates, known labels, predictors and an outcome, as users meet them."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import adjusted_rand_score as ari

import omixture as om
from omixture import cli

pytestmark = pytest.mark.filterwarnings("ignore::omixture.ConvergenceWarning")

QUICK = {"draws": 60, "tune": 30, "chains": 2, "cores": 1, "random_seed": 1, "progressbar": False}
CAVI = {"method": "cavi", "draws": 100, "chains": 2, "random_seed": 1, "progressbar": False}
#: How a Normal value is recorded, the number of features, and how many factors they have.
KINDS = {
    "independent": (lambda y: y, 12, 0, "normal"),
    "correlated": (lambda y: y, 40, 2, "normal"),
    "skewed": (lambda y: np.exp(y / 2), 40, 2, "normal"),
    "counts": (lambda y: np.rint(np.exp(3 + y / 3)), 60, 1, "counts"),
    "narrow binary": (lambda y: 1.0 * (y > 0), 30, 0, "bernoulli"),
    "wide binary": (lambda y: 1.0 * (y > 0), 80, 1, "bernoulli"),
    "ordinal": (lambda y: np.digitize(y, [-1, 1]), 25, 0, "ordinal"),
    "categorical": (lambda y: np.array(list("bca"))[np.digitize(y, [-1, 1])], 25, 0, "categorical"),
}


def batched(kind="correlated", n=180, batches=None, shift=2.0, seed=0):
    """Two clusters, in batches that differ more than they do."""
    (record, p, factors, _), rng = KINDS[kind], np.random.default_rng(seed)
    truth = pd.Series(np.arange(n) % 2, [f"s{i:03}" for i in range(n)])
    batch = pd.Series(rng.choice(list("abc"), n) if batches is None else batches, truth.index, name="batch")
    profiles, effects = rng.normal(0, 1.1, (2, p)), rng.normal(0, shift, (4, p))
    y = profiles[truth] + effects[batch.map("abcd".index)] + rng.normal(size=(n, p))
    y += rng.normal(size=(n, factors)) @ rng.normal(0, 0.7, (factors, p))
    return pd.DataFrame(record(y), truth.index).add_prefix("f"), batch, truth, effects


@pytest.fixture(scope="module")
def adjusted():
    x, batch, truth, effects = batched()
    return om.Mixture({"x": x}, 2, covariates=batch).fit(**QUICK), x, batch, truth, effects


# Covariates


@pytest.mark.parametrize("kind", KINDS)
def test_every_default_family_is_adjusted(kind, tmp_path):
    x, batch, truth, _ = batched(kind, shift=1.5)
    x, families = x.mask(np.random.default_rng(0).random(x.shape) < 0.05), {"x": KINDS[kind][3]}
    model = om.Mixture({"x": x}, 2, families=families, covariates=batch)
    fit = model.fit(**QUICK)
    assert min(ari(truth, fit.labels), ari(truth, model.fit(**CAVI).labels)) > 0.85
    assert fit.relevance().mean() > 0.3
    assert not fit.check().predictive["flagged"].xs("spread", level="statistic").any()
    assert len(fit.impute().cells) == x.loc[:, x.nunique() > 1].isna().sum().sum()
    fit.save(tmp_path / "fit.nc")
    loaded = om.load(tmp_path / "fit.nc")
    assert_frame_equal(loaded.effects(), fit.effects())
    assert ari(truth, loaded.predict({"x": x}, covariates=batch).idxmax(axis=1)) > 0.85


def test_without_the_covariate_the_batches_win(adjusted):
    _, x, _, truth, _ = adjusted
    assert ari(truth, om.Mixture({"x": x}, 2).fit(**CAVI).labels) < 0.2


def test_effects_are_in_the_datas_units(adjusted):
    fit, *_, effects = adjusted
    table = fit.effects().loc["x"].xs("batch: c vs a", level="covariate")
    assert (
        np.mean((table["lower"] < effects[2] - effects[0]) & (effects[2] - effects[0] < table["upper"])) > 0.7
    )
    assert "batch" in repr(om.Mixture({"x": adjusted[1]}, 2, covariates=adjusted[2]))


def test_markers_the_heatmap_and_the_scores_are_adjusted():
    x, _, truth, _ = batched(shift=0.0)
    sex = pd.Series(np.random.default_rng(0).random(len(x)) < 0.2 + 0.6 * truth, name="female")
    x["XIST"] = 8.0 * sex + np.random.default_rng(1).normal(size=len(x))
    fit = om.Mixture({"x": x}, 2, covariates=sex).fit(**CAVI)
    assert fit.markers(None).query("feature == 'XIST'")["difference"].abs().max() < 0.7
    assert fit.relevance()["x", "XIST"] < 0.5
    row = fit.plot.heatmap(["XIST"]).axes[1].images[0].get_array()[0]
    assert abs(row[: len(row) // 2].mean()) < 0.3
    x, batch, truth, _ = batched()
    scores = om.Mixture({"x": x}, 2, covariates=batch).fit(**CAVI).scores.iloc[:, :3]
    assert scores.groupby(batch).mean().var().sum() < scores.groupby(truth).mean().var().sum() / 10


def test_a_fits_labels_as_a_covariate_give_the_next_partition():
    x, batch, truth, _ = batched()
    first = om.Mixture({"x": x}, 3).fit(**CAVI).labels
    second = om.Mixture({"x": x}, "auto", covariates=first).fit(**CAVI).labels
    assert (ari(batch, first), ari(truth, second)) == (1, 1)


def test_covariates_can_be_for_some_blocks():
    (x, batch, truth, _), y = batched(), batched(shift=0.0, seed=1)[0]
    fit = om.Mixture({"x": x, "y": y}, 2, covariates={"x": batch.to_frame()}).fit(**CAVI)
    assert ari(truth, fit.labels) == 1
    assert set(fit.effects().index.unique("block")) == {"x"}
    assert ari(truth, fit.predict({"y": y}, covariates={"x": batch}).idxmax(axis=1)) > 0.9


@pytest.mark.parametrize("form", ["sparse", "dask"])
def test_large_forms_of_data_are_adjusted(form):
    x, batch, truth, _ = batched("counts")
    values = (
        sparse.csr_array(x.to_numpy())
        if form == "sparse"
        else pytest.importorskip("dask.array").from_array(x.to_numpy(), chunks=(70, 60))
    )
    model = om.Mixture({"x": values}, 2, families={"x": "counts"}, covariates=batch.reset_index(drop=True))
    assert ari(truth, model.fit(**CAVI).labels) > 0.9


def test_mixed_batches_identify_what_pure_ones_cannot():
    x, batch, truth, _ = batched(batches=np.resize(list("ababcc"), 180), shift=0.3)
    fit = om.Mixture({"x": x}, 2, covariates=batch).fit(**QUICK)
    assert ari(truth, fit.labels) == 1
    assert "one cluster alone fills 'a', 'b'" in fit.diagnose().cautions[0]


@pytest.mark.parametrize("k", [2, "auto"])
def test_groups_that_are_batches_are_never_erased_silently(k):
    x, batch, *_ = batched(batches=np.resize(list("ab"), 180), shift=0.3)
    diagnosis = om.Mixture({"x": x}, k, covariates=batch).fit(**CAVI).diagnose()
    assert any(
        "No level of 'batch' links" in text or "no fit can tell" in text for text in diagnosis.cautions
    )


def test_balanced_batches_raise_no_caution(adjusted):
    diagnosis = adjusted[0].diagnose()
    assert not any("batch" in text for text in diagnosis.cautions)
    assert any("the covariates explain" in text for text in diagnosis.notes)


@pytest.mark.parametrize("kind", ["correlated", "narrow binary"])
@pytest.mark.parametrize("pure", [False, True])
def test_a_new_batch_is_predicted(kind, pure):
    x, batch, truth, _ = batched(kind, 240, np.repeat(list("abcd"), 60), shift=0.7 if pure else 2.0)
    fit = om.Mixture({"x": x[:180]}, 2, covariates=batch).fit(**CAVI)
    new = truth.index[180 :: 1 + pure]
    predicted = fit.predict({"x": x.loc[new]}, covariates=batch)
    assert np.mean(predicted.idxmax(axis=1).to_numpy() == fit.labels.to_numpy()[truth[new]]) > 0.9
    assert "has not seen 'batch' at 'd'" in " ".join(predicted.attrs["notes"])
    assert len(predicted.attrs["outliers"]) < 3


def test_each_block_can_have_a_batch_of_its_own():
    (x, first, truth, _), (y, second, *_) = batched(), batched(seed=1)
    blocks, covariates = {"x": x, "y": y}, {"x": first, "y": second}
    fit = om.Mixture(blocks, 2, covariates=covariates).fit(**CAVI)
    assert {"batch (x): b vs a", "batch (y): b vs a"} <= set(fit.odds_ratios().index.unique("predictor"))
    predicted = fit.predict(blocks, covariates=covariates)
    assert (ari(truth, predicted.idxmax(axis=1)), predicted.attrs["outliers"]) == (1, [])


def test_a_batch_that_lacked_a_block_is_new_to_it():
    x, batch, truth, _ = batched(n=240, batches=np.repeat(list("dcba"), 60))
    fit = om.Mixture({"x": x[:180], "y": batched(n=240, shift=0.0, seed=1)[0]}, 2, covariates=batch).fit(
        **CAVI
    )
    assert set(fit.effects().loc["x"].index.unique("covariate")) == {"batch: c vs b", "batch: d vs b"}
    assert ari(truth[180:], fit.predict({"x": x[180:]}, covariates=batch).idxmax(axis=1)) == 1


@pytest.mark.parametrize(
    ("values", "labels"),
    [
        (pd.Series(np.full(180, 36.6)), []),
        (pd.Series([None] * 180, dtype="Int64"), []),
        (pd.Series(np.arange(180) % 50 + 20).astype(str), ["c"]),
        (pd.Series(np.arange(180) % 50 + 20).astype(object), ["c"]),
        (pd.Series(np.resize([1, 2], 180)), ["c: 2 vs 1"]),
        (pd.Series(np.resize(["", "b ", "NA", "a", "b"], 180)), ["c: b vs a", "c: (missing) vs a"]),
        (pd.Series(np.resize(["b", "a", "NA"], 180), dtype="category"), ["c: b vs a", "c: (missing) vs a"]),
        (
            pd.to_datetime(pd.Series(np.resize(["2020-01-01", "2020-02-01"], 180))),
            ["c: 2020-02-01 vs 2020-01-01"],
        ),
    ],
)
def test_columns_are_coded_as_their_values_suggest(values, labels):
    x = batched()[0]
    coded = om.Mixture({"x": x}, 2, covariates=values.set_axis(x.index).rename("c")).data.study.predictors
    assert (list(coded.labels) if coded else []) == labels


def test_prediction_needs_the_covariates(adjusted):
    fit, x, *_ = adjusted
    with pytest.raises(om.InputError, match="The fit used 'batch'"):
        fit.predict({"x": x})


def test_gaps_in_covariates_have_a_stated_treatment(adjusted):
    _, x, batch, truth, _ = adjusted
    clinic = pd.DataFrame({"batch": batch.mask(batch == "c"), "age": np.linspace(20, 80, 180)})
    clinic.iloc[:5, 1] = np.nan
    model = om.Mixture({"x": x}, 2, covariates=clinic)
    assert "'age' is missing for 5 samples" in repr(model)
    fit = model.fit(**CAVI)
    assert ari(truth, fit.labels) == 1
    assert {"batch: (missing) vs a", "age: (missing)"} <= set(fit.effects().index.unique("covariate"))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda b: b.reset_index(drop=True), "shares no sample ID"),
        (lambda b: b.index.to_series(), "Leave out any IDs"),
        (
            lambda b: pd.Series(np.r_[np.inf, np.arange(179.0)], b.index, name="age"),
            "finite number; sample 's000'",
        ),
        (lambda b: pd.Series([">89", *map(str, np.arange(179) % 40)], b.index, name="age"), "but also '>89'"),
        (lambda b: {"y": b}, "`covariates` names 'y'"),
        (lambda b: b.to_numpy(), "must be a DataFrame"),
    ],
)
def test_unusable_covariates_are_refused(change, message):
    x, batch, *_ = batched()
    with pytest.raises(om.InputError, match=message):
        om.Mixture({"x": x}, 2, covariates=change(batch))


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        ("counts", {"families": {"x": om.Poisson()}}, "Poisson has no covariates"),
        ("narrow binary", {"families": {"x": om.Bernoulli(1, 1)}}, "priors of its profiles have no use"),
        ("narrow binary", {"weights": {"x": 2}}, "cannot have both covariates and a weight"),
    ],
)
def test_families_that_cannot_be_adjusted_say_so(kind, options, message):
    x, batch, *_ = batched(kind)
    with pytest.raises(om.InputError, match=message):
        repr(om.Mixture({"x": x}, 2, covariates=batch, **options))


# Known labels


@pytest.fixture(scope="module")
def partly_labelled():
    blocks, truth = om.simulate(150, separation=1.5)
    classes = truth.map({0: "Luminal", 1: "=Basal", 2: "Her2"})
    return blocks, classes, classes.groupby(classes).head(2)


@pytest.mark.parametrize("init", ["search", "random"])
def test_six_labels_name_the_clusters_in_every_chain(partly_labelled, init):
    blocks, classes, known = partly_labelled
    fit = om.Mixture(blocks, 3, labels=known).fit(init=init, **QUICK | {"chains": 4})
    assert (fit.labels[known.index] == known).all()
    assert (fit.probabilities.loc[known.index].max(axis=1) == 1).all()
    if init == "search":
        assert fit.modes.shape[1] == 1
        assert (fit.labels == classes).mean() > 0.95


def test_the_names_are_in_every_output(partly_labelled, tmp_path):
    blocks, classes, known = partly_labelled
    om.Mixture(blocks, 3, labels=known).fit(**QUICK).save(tmp_path / "fit.nc")
    fit, names = om.load(tmp_path / "fit.nc"), set(classes)
    fit.to_csv(tmp_path / "clusters.csv")
    found = [
        fit.labels, fit.probabilities.columns, fit.predict(blocks).columns, fit.partition(), fit.modes[0],
        fit.uncertainty["runner_up"], fit.credible_ball().partitions["upper"], fit.markers()["cluster"],
        fit.contributions().without["rna"], fit.idata["posterior"]["cluster"].to_numpy(), fit.compare(fit).matching,
        fit.stability(2).labels[3], fit.annotate(classes.rename("c")).tables["c"].columns,
    ]  # fmt: skip
    assert [set(own) for own in found] == [names] * len(found)
    assert set(pd.read_csv(tmp_path / "clusters.csv")["cluster"]) == {"Luminal", "'=Basal", "Her2"}
    assert "Her2" in repr(fit)
    assert fit.plot.consensus(fit.stability(2)).png()


@pytest.mark.parametrize("k", [3, "auto"])
def test_a_class_without_labels_is_found(partly_labelled, k):
    blocks, classes, known = partly_labelled
    fit = om.Mixture(blocks, k, labels=known[known != "Her2"]).fit(**CAVI)
    assert (fit.labels == classes.replace("Her2", "new 1")).mean() > 0.95


def test_numbered_classes_keep_their_numbers(partly_labelled):
    blocks, classes, known = partly_labelled
    fit = om.Mixture(blocks, 3, labels=known.map({"Luminal": 7, "=Basal": 2})).fit(**CAVI)
    assert (fit.labels == classes.map({"Luminal": 7, "=Basal": 2, "Her2": 8})).mean() > 0.95


@pytest.mark.parametrize("unknown", [-1, "Unknown", "NA", None])
def test_placeholders_are_no_class(partly_labelled, unknown):
    blocks, classes, known = partly_labelled
    labels = pd.Series(unknown, classes.index, object)
    labels[known.index] = pd.factorize(known)[0]
    found = om.Mixture(blocks, 3, labels=labels).data.study.known
    assert (found.names, np.sum(found.codes >= 0)) == ((0, 1, 2), 6)


def test_known_classes_may_overlap():
    rng = np.random.default_rng(0)
    classes = pd.Series(np.resize(["a", "b"], 200))
    x = rng.normal(size=(200, 8)) + 0.9 * (classes == "a").to_numpy()[:, None]
    fit = om.Mixture({"x": x}, "auto", labels=classes[:100]).fit(**CAVI)
    assert fit.k == 2
    assert (fit.labels == classes)[100:].mean() > 0.8
    assert not any("continuum" in text for text in fit.diagnose().cautions)


@pytest.mark.parametrize(
    ("k", "change", "message"),
    [
        (2, lambda known: known, "3 classes, but k is 2"),
        (3, lambda known: known.mask(known.notna()), "gives no sample a class"),
        (3, lambda known: known.add_prefix("x"), "shares no sample ID"),
        (
            4,
            lambda known: known.mask(known.duplicated() & (known == "Her2"), "HER2"),
            "differ only in spaces or case",
        ),
    ],
)
def test_unusable_labels_are_refused(partly_labelled, k, change, message):
    blocks, _, known = partly_labelled
    with pytest.raises(om.InputError, match=message):
        om.Mixture(blocks, k, labels=change(known))


# Predictors and an outcome


@pytest.fixture(scope="module")
def cohort():
    rng, n = np.random.default_rng(0), 400
    clinic = pd.DataFrame({"age": rng.normal(60, 10, n)}, [f"p{i}" for i in range(n)])
    clinic["truth"] = 1 * (rng.logistic(size=n) < 0.08 * (clinic["age"] - 66))
    time, followed = rng.exponential(np.where(clinic["truth"], 1, 4)), rng.uniform(0, 8, n)
    clinic = clinic.assign(time=np.minimum(time, followed), event=1 * (time < followed))
    return pd.DataFrame(rng.normal(size=(n, 10)), clinic.index), clinic


@pytest.mark.parametrize("method", ["gibbs", "cavi"])
def test_with_clear_clusters_the_ratios_are_the_usual_estimates(cohort, method):
    x, clinic = cohort
    outcome = om.Survival(clinic["time"], clinic["event"])
    model = om.Mixture(
        {"x": x.add(3 * clinic["truth"], axis=0)}, 2, predictors=clinic[["age"]], outcome=outcome
    )
    fit = model.fit(method, **QUICK | {"draws": 400})
    odds, hazards = fit.odds_ratios().loc[1, "age"], fit.hazard_ratios().loc[1]
    slope = LogisticRegression().fit(clinic[["age"]], clinic["truth"]).coef_[0, 0]
    cox = fit.annotate(survival=outcome).survival.clusters.loc[1]
    assert_allclose(
        np.log([odds["odds_ratio"], hazards["hazard_ratio"]]), [slope, np.log(cox["hazard_ratio"])], rtol=0.05
    )
    assert_allclose(
        np.log(hazards["upper"] / hazards["lower"]),
        np.log(cox["upper"] / cox["lower"]) * 1.645 / 1.96,
        rtol=0.2,
    )
    assert_allclose(fit.odds_ratios(reference=1)["odds_ratio"], 1 / odds["odds_ratio"], rtol=1e-3)
    assert_allclose(fit.survival_curves([2.0])["survival"], np.exp([-0.5, -2]), atol=0.06)


def test_an_outcome_informs_the_labels_and_is_not_needed_to_predict(cohort):
    x, clinic = cohort
    x, outcome = x.add(0.9 * clinic["truth"], axis=0), om.Survival(clinic["time"], clinic["event"])
    guided, alone = (om.Mixture({"x": x}, 2, plain=True, outcome=own).fit(**CAVI) for own in (outcome, None))
    right = [fit.probabilities.to_numpy()[range(400), clinic["truth"]].mean() for fit in (guided, alone)]
    assert right[0] > right[1]
    assert_allclose(guided.predict({"x": x}), alone.predict({"x": x}), atol=0.15)


def test_predictors_move_a_prediction(cohort):
    x, clinic = cohort
    fit = om.Mixture({"x": x.add(3 * clinic["truth"], axis=0)}, 2, predictors=clinic["age"]).fit(**CAVI)
    midway = pd.DataFrame([[np.nan] * 9 + [1.5]] * 2, ["young", "old"])
    found = fit.predict({"x": midway}, predictors=pd.Series([30, 90], midway.index, name="age"))[1]
    assert found["young"] < 0.2 < 0.7 < found["old"]


# Everything at once


@pytest.fixture(scope="module")
def whole_study():
    x, batch, truth, _ = batched(n=90)
    rng = np.random.default_rng(0)
    clinic = pd.DataFrame({"batch": batch, "age": rng.normal(60, 10, 90), "time": rng.exponential(1 + truth)})
    clinic = clinic.assign(
        event=1 * (rng.random(90) < 0.7), diagnosis=truth[:10].map({0: "<b>benign", 1: "malignant"})
    )
    blocks = {"x": x, "calls": batched("categorical", 90, batch)[0].iloc[5:, :6]}
    options = {"covariates": batch, "predictors": clinic["age"], "labels": clinic["diagnosis"]}
    return (
        om.Mixture(blocks, 2, outcome=om.Survival(clinic["time"], clinic["event"]), **options),
        blocks,
        clinic,
        truth,
    )


@pytest.mark.parametrize("method", ["gibbs", "tempered", pytest.param("advi", marks=pytest.mark.slow)])
def test_every_method_takes_a_whole_study(whole_study, method):
    model, *_, truth = whole_study
    fit = model.fit(method, **QUICK | {"draws": 20, "tune": 10})
    assert (fit.labels == truth.map({0: "<b>benign", 1: "malignant"})).all()


def test_a_whole_study_goes_on_after_loading(whole_study, tmp_path):
    model = whole_study[0]
    model.fit(**QUICK | {"draws": 10, "tune": 5}).save(tmp_path / "fit.nc")
    longer, whole = (
        om.load(tmp_path / "fit.nc").extend(10, cores=1, progressbar=False),
        model.fit(**QUICK | {"draws": 20, "tune": 5}),
    )
    assert_frame_equal(longer.hazard_ratios(), whole.hazard_ratios())
    assert_frame_equal(longer.odds_ratios(), whole.odds_ratios())


def test_a_whole_study_can_be_extended_in_pymc(whole_study):
    import pymc as pm

    model, *_, truth = whole_study
    with model.to_pymc() as extended:
        pm.Potential("prefers", 0.1 * pm.math.eq(extended["z"], 0))
        idata = pm.sample(
            10,
            tune=10,
            chains=1,
            step=om.gibbs_steps(),
            random_seed=1,
            quiet=True,
            compute_convergence_checks=False,
        )
    assert (om.relabel(idata)["posterior"]["z"][0, -1].to_numpy() == truth).all()
    assert ari(model.fit(model=extended, **QUICK | {"draws": 10}).labels, truth) == 1


def test_the_command_line_takes_a_whole_study(whole_study, tmp_path, monkeypatch, capsys):
    _, blocks, clinic, truth = whole_study
    monkeypatch.chdir(tmp_path)
    blocks["x"].rename_axis("sample").to_csv("x.csv")
    clinic.assign(batch=clinic["batch"].map({"a": 1, "b": 2, "c": 3})).rename_axis("sample").to_csv(
        "clinic.csv"
    )
    design = "--adjust batch --predictors age --labels diagnosis --outcome time,event --survival time,event"
    assert cli.main(f"fit x.csv --annotations clinic.csv --method cavi --seed 1 {design}".split()) == 0
    page = (tmp_path / "results" / "report.html").read_text()
    assert all(
        text in page for text in ("no independent test", "batch: 3 vs 1", "plot-survival", "&lt;b&gt;benign")
    )
    assert "<b>" not in page
    assert cli.main(["predict", "results/fit.nc", "x.csv", "--annotations", "clinic.csv"]) == 0
    assert ari(truth, pd.read_csv("predictions.csv")["cluster"]) == 1
    assert cli.main(["fit", "x.csv", "--adjust", "batch", "--out", "other"]) == 2
    assert "--annotations" in capsys.readouterr().err
