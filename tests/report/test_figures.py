import gc
import weakref
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from helpers import METHODS, quick, separated
from matplotlib.colors import to_rgba
from matplotlib.legend import Legend
from scipy import sparse
from sklearn.decomposition import PCA

import omixture as om
from omixture.data.study import Known, Study
from omixture.report import canvas
from omixture.results import parts, scores

N = 90
TEXT = r"$\bad{$ <b>"


def fitted(data, k=3, **options):
    return quick(om.Mixture(data, k, **options), "cavi", chains=1)


@pytest.fixture(scope="module")
def data():
    (rna, labels), rng = separated(N), np.random.default_rng(0)
    # Mostly lost, so that a single loss lies above each feature's mean.
    calls = rng.choice([-2, -1, 0, 1], (N, 4), p=[0.6, 0.2, 0.1, 0.1])
    cnv = pd.DataFrame(calls, rna.index, rna.columns[:4])
    return {"rna": rna, "cnv": cnv.iloc[5:]}, labels


@pytest.fixture(scope="module")
def fit(data):
    return fitted(data[0], families={"cnv": "ordinal"})


@pytest.fixture(scope="module")
def clinic(fit):
    rng = np.random.default_rng(1)
    columns = {TEXT: rng.choice([TEXT, "_other"], N), "age": rng.normal(60, 9, N)}
    columns |= {f"{TEXT} time": rng.exponential(30, N), "event": rng.random(N) < 0.6}
    return pd.DataFrame(columns, fit.labels.index)


def panel(figure, title):
    (ax,) = (ax for ax in figure.axes if ax.get_title("left") == title)
    return ax


def texts(artists):
    return [artist.get_text() for artist in artists]


def in_order(fit, table):
    return table.reindex(fit.labels.index).iloc[canvas.in_cluster_order(fit.draws)]


# The heatmap


WORDS = {-2: "HOMDEL", -1: "Loss", 0: "Neutral", 1: "Gain"}


@pytest.mark.parametrize("form", ["ordinal", "categorical", "normal", "words", "binary"])
def test_a_loss_is_blue_and_a_gain_red_however_the_calls_are_modelled(data, form):
    calls = data[0]["cnv"].clip(-1, 0) if form == "binary" else data[0]["cnv"]
    given = calls.map(WORDS.get) if form in ("words", "binary") else calls
    fit = fitted(data[0] | {"cnv": given}, families={} if given is not calls else {"cnv": form})
    ax = panel(fit.plot.heatmap({"cnv": ["f2", "f0"]}), "cnv")
    colours, expected = ax.images[0].get_array(), in_order(fit, calls)[["f2", "f0"]].to_numpy().T
    assert texts(ax.get_yticklabels()) == ["f2", "f0"]
    np.testing.assert_array_equal(
        np.sign((colours[..., 0] - colours[..., 2]).round(1)), np.sign(np.nan_to_num(expected))
    )
    np.testing.assert_array_equal((colours == to_rgba(canvas.MISSING)).all(axis=2), np.isnan(expected))
    (key,) = ax.findobj(Legend)
    assert set(given.to_numpy(str).ravel()) <= set(texts(key.texts))


def test_counts_of_a_lesion_are_not_red(data):
    fit = fitted(data[0] | {"cnv": (data[0]["cnv"] + 2).clip(0, 2)}, families={"cnv": "ordinal"})
    colours = panel(fit.plot.heatmap(), "cnv").images[0].get_array()
    assert (colours[..., 0] <= colours[..., 2]).all()


def test_chosen_features_are_found_in_every_block_and_can_keep_their_units(fit, data):
    figure = fit.plot.heatmap(["f6", "f1"], standardise=False)
    assert texts(panel(figure, "cnv").get_yticklabels()) == ["f1"]
    image = panel(figure, "rna").images[0]
    np.testing.assert_allclose(image.get_array(), in_order(fit, data[0]["rna"])[["f6", "f1"]].T)
    assert image.norm(0) == 0.5


def test_a_track_follows_its_samples(fit):
    figure = fit.plot.heatmap(annotations=fit.labels.map({0: "a", 1: "b", 2: "c"})[::-1])
    (key,) = figure.axes[-2].findobj(Legend)
    shades = np.array([handle.get_facecolor() for handle in key.legend_handles])
    assert texts(key.texts) == ["a", "b", "c"]
    np.testing.assert_allclose(figure.axes[1].images[0].get_array()[0], shades[np.sort(fit.labels)])


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda plot, _: plot.heatmap(["f0", "TP53"]), "no feature 'TP53'"),
        (lambda plot, _: plot.heatmap({"cnv": ["f7"]}), "Block 'cnv' has no feature 'f7'"),
        (lambda plot, _: plot.heatmap({"dna": ["f0"]}), "names block 'dna'"),
        (lambda plot, _: plot.heatmap([]), "empty"),
        (lambda plot, _: plot.heatmap(0), "at least 1"),
        (lambda plot, table: plot.heatmap(annotations=table.index.to_series()), "90 levels"),
        (lambda plot, table: plot.samples("sex", table), "no column 'sex'"),
        (lambda plot, _: plot.samples("age"), "a Series by sample ID"),
        (lambda plot, _: plot.samples(components=(1, 11)), "has 10 components"),
        (lambda plot, table: plot.survival(table), "Name the time and the event"),
    ],
)
def test_what_cannot_be_drawn_is_named(fit, clinic, draw, message):
    with pytest.raises(om.InputError, match=message):
        draw(fit.plot, clinic)


def test_figures_fit_their_page_and_keep_users_text_as_text(fit, clinic):
    survival = f"{TEXT} time", "event"
    for figure in (
        fit.plot.heatmap(3, clinic),
        fit.plot.samples(TEXT, clinic),
        fit.plot.survival(clinic, survival),
    ):
        figure.draw_without_rendering()
        assert (figure.get_tightbbox().size <= figure.get_size_inches() + 0.01).all()
        assert any(
            canvas.plain(TEXT) in text for text in texts(figure.findobj(lambda a: hasattr(a, "get_text")))
        )


def test_the_curves_have_their_numbers_at_risk(fit, clinic):
    time = clinic[f"{TEXT} time"]
    curves, table = fit.plot.survival(om.Survival(time, clinic["event"])).axes
    expected = [(time[fit.labels == c] >= tick).sum() for c in range(3) for tick in curves.get_xticks()]
    assert list(map(int, texts(table.texts))) == expected


def test_the_report_has_the_curves_the_test_and_the_ratios(fit, clinic, tmp_path):
    survival = f"{TEXT} time", "event"
    fit.report(tmp_path / "report.html", clinic, survival=survival)
    page, found = (
        (tmp_path / "report.html").read_text(encoding="utf-8"),
        fit.annotate(clinic, survival).survival,
    )
    ratio = found.clusters["upper"].iloc[1]
    assert all(
        part in page for part in ("plot-survival", "plot-samples", found.finding, f" to {ratio:#.3g}<")
    )
    assert "<b>" not in page


def test_clusters_keep_the_names_that_the_fit_gives_them(fit, clinic):
    names, joint = ["Luminal", TEXT, "Basal"], fit.draws.joint
    study = Study(known=Known(tuple(names), np.full(joint.n, -1)))
    named = om.Fit(replace(fit.draws, joint=joint.on(replace(joint.data, study=study))))
    survival = (f"{TEXT} time", "event")
    assert named.labels.tolist() == [names[c] for c in fit.draws.labels]
    assert named.markers()["cluster"].unique().tolist() == names
    assert all(table.columns.tolist() == names for table in named.annotate(clinic, survival).tables.values())
    spelt = list(map(canvas.plain, names))
    assert texts(named.plot.survival(clinic, survival).axes[1].get_yticklabels()) == spelt
    assert texts(named.plot.samples().legends[0].texts) == spelt
    assert texts(named.plot.heatmap().axes[0].get_xticklabels()) == spelt
    assert [ax.get_title() for ax in named.plot.markers().axes] == [f"Cluster {name}" for name in spelt]


# Scores


def test_one_blocks_scores_are_its_principal_components():
    table = separated(N, gap=1.0)[0]
    found = fitted({"x": table}, plain=True).scores
    pca = PCA().fit(standard := (table - table.mean()) / table.std())
    np.testing.assert_allclose(
        list(found.attrs["explained"].values()), pca.explained_variance_ratio_, atol=1e-6
    )
    np.testing.assert_allclose(
        np.abs(found.corrwith(pd.DataFrame(pca.transform(standard), table.index, found.columns))), 1
    )


def test_clusters_forced_on_noise_do_not_show():
    noise = {"x": np.random.default_rng(2).normal(size=(60, 300))}
    one, two = fitted(noise, 1, plain=True), fitted(noise, 2, plain=True)
    pd.testing.assert_frame_equal(one.scores, two.scores)


def test_a_sample_that_lacks_a_block_is_placed_by_the_other():
    table = separated(150, 60, gap=2.0)[0]
    whole = {"a": table.iloc[:, :30], "b": table.iloc[:, 30:]}
    full, part = (fitted(data).scores.iloc[:50, :2] for data in (whole, whole | {"b": whole["b"][50:]}))
    # At the centre of the absent block, they would be at half their distance.
    ratios = np.linalg.norm(part, axis=1) / np.linalg.norm(full, axis=1)
    assert np.median(ratios) == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("method", METHODS)
def test_every_kind_of_fit_has_the_same_scores_when_loaded(fit, data, method, tmp_path):
    quick(om.Mixture(data[0], 3, families={"cnv": "ordinal"}), method, draws=5, tune=5, chains=1).save(
        tmp_path / "fit.nc"
    )
    pd.testing.assert_frame_equal(om.load(tmp_path / "fit.nc").scores, fit.scores, atol=1e-6)


@pytest.mark.parametrize("family", ["counts", om.Poisson()], ids=str)
def test_chunks_and_sparsity_do_not_change_the_scores(family, monkeypatch):
    rng = np.random.default_rng(3)
    counts = rng.poisson(rng.gamma(1, 3, (3, 20))[np.arange(N) % 3] * np.linspace(1, 4, N)[:, None])
    expected = fitted({"x": counts}, families={"x": family}).scores
    monkeypatch.setattr(scores, "chunks", lambda joint, _, rows: parts.chunks(joint, 300, rows))
    np.testing.assert_allclose(
        fitted({"x": sparse.csr_array(counts)}, families={"x": family}).scores, expected, atol=1e-4
    )


def test_the_view_draws_the_scores_to_one_scale(fit):
    ax = fit.plot.samples(components=(1, 3)).axes[0]
    whole, lacking = (np.sort(points.get_offsets(), axis=0) for points in ax.collections)
    np.testing.assert_allclose(lacking, np.sort(fit.scores[["PC1", "PC3"]][:5], axis=0))
    assert (len(whole), ax.get_aspect()) == (N - 5, 1)


def test_one_feature_and_a_sample_with_nothing_can_be_drawn():
    column = separated(N, 1)[0]
    column.iloc[0] = np.nan
    fit = fitted({"x": column})
    assert fit.scores["PC1"].isna().tolist() == (np.arange(N) == 0).tolist()
    assert len(fit.plot.samples().axes[0].collections[0].get_offsets()) == N - 1


def test_a_diagnosed_fit_is_freed_without_the_collector(fit):
    gc.disable()
    try:
        copy = om.Fit(fit.draws)
        diagnosis, reference = copy.diagnose(), weakref.ref(copy)
        del copy
        assert reference() is None
        assert diagnosis.cautions == fit.diagnose().cautions
    finally:
        gc.enable()
