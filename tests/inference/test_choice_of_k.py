"""Clusters are reported only where there are clusters, and a given k is judged likewise."""

import numpy as np
import pandas as pd
import pytest
import structures
from continua import chosen_k
from helpers import default, separated
from pages import report

import omixture as om
from omixture import cli
from omixture.inference import gaps


@pytest.mark.parametrize("clusters", [False, True])
@pytest.mark.parametrize("name", structures.NAMES)
def test_structure_is_not_taken_for_clusters(name, clusters):
    blocks, families, _ = structures.make(name, seed=0, clusters=clusters)
    assert om.Mixture(blocks, "auto", families=families).k == (3 if clusters else 1)


@pytest.mark.parametrize(
    ("shape", "n", "k"),
    [
        ("even spread", 800, 1),
        ("two groups, 4 sd apart", 800, 2),
        ("a twentieth of the samples, 8 sd away", 200, 2),
    ],
)
def test_small_and_overlapping_classes_are_kept_and_slices_are_not(shape, n, k):
    assert chosen_k(shape, n, seed=0) == k


def test_one_gaussian_with_the_breast_covariance_is_one_cluster(study):
    tables, _ = study("breast_tcga_mixomics")
    joined = pd.concat(tables, axis=1).dropna()
    draws = (
        np.random.default_rng(0).normal(size=(220, len(joined)))
        @ (joined - joined.mean())
        / np.sqrt(len(joined))
    )
    assert om.Mixture({name: draws[name] for name in tables}, "auto").k == 1


def test_the_discriminant_leaves_each_sample_out():
    rng, labels = np.random.default_rng(0), np.arange(14) % 3
    scores, (along, information) = rng.normal(size=(14, 4)), np.zeros((2, 14))
    gaps._Whitened.of(np.arange(14), scores, labels).add_discriminant(0, 2, along, information)
    for i in np.flatnonzero(labels != 1):
        x, z = np.delete(scores, i, axis=0), np.delete(labels, i)
        means = np.array([x[z == c].mean(axis=0) for c in range(3)])
        direction = 14 * np.linalg.solve((x - means[z]).T @ (x - means[z]) + np.eye(4), means[2] - means[0])
        assert (along[i], information[i]) == pytest.approx(
            [scores[i] - means[0], means[2] - means[0]] @ direction
        )


@pytest.mark.parametrize("cut", [0.1, 0.5])
def test_an_even_spread_has_no_gap_wherever_it_is_cut(cut):
    t = np.linspace(0, 1, 2000)
    assert gaps._gap(t[t < cut], t[t >= cut]) == pytest.approx((0, np.sqrt(12)), abs=0.02)


def shuffled(tables, rng):
    names = rng.permutation(list(tables))
    return {
        name: tables[name].sample(frac=1, random_state=rng).sample(frac=1, random_state=rng, axis=1)
        for name in names
    }


def test_the_choice_does_not_depend_on_the_order_of_anything(study):
    tables, rng = study("miniacc")[0], np.random.default_rng(0)
    first, second = (
        om.Mixture(shuffled(tables, rng), "auto", families={"cnv": "ordinal", "mirna": "counts"})
        for _ in range(2)
    )
    assert first.k == second.k
    pd.testing.assert_frame_equal(first.evidence, second.evidence, atol=0.5)


def test_the_model_says_why():
    blocks, _, _ = structures.make("curved", seed=0, clusters=False)
    model = om.Mixture(blocks, "auto")
    assert model.evidence["gain"].max() > 20
    assert all(text in repr(model) for text in ("leaves a clear gap", "with slices of a continuum"))


def test_nested_groups_that_the_mixture_fits_are_all_kept_and_the_coarser_level_is_listed(tmp_path):
    rng, labels = np.random.default_rng(0), np.arange(240) % 8
    means = 2 * rng.normal(size=(2, 60))[np.arange(8) // 4] + rng.normal(size=(8, 60))
    fit = default(om.Mixture({"a": means[labels] + rng.normal(size=(240, 60))}, "auto"), "cavi")
    assert fit.k == 8
    assert fit.evidence["plausible"][2]
    assert "also plausible" in report(fit, tmp_path / "report.html").text


# With k given


def test_slices_of_a_gradient_are_named():
    blocks, _, _ = structures.make("gradient", seed=0, clusters=False, n=500)
    diagnosis = default(om.Mixture(blocks, 2), "cavi").diagnose()
    assert "No gap in the density separates clusters 0 and 1" in diagnosis.cautions[0]
    assert "No problem" not in repr(diagnosis)


def test_empty_and_tiny_clusters_are_named():
    table, _ = separated(k=2)
    assert (
        "No sample is most likely in cluster 2"
        in default(om.Mixture({"a": table}, 3), "cavi").diagnose().cautions[0]
    )
    table.iloc[:2] += 40
    cautions = default(om.Mixture({"a": table}, 3, plain=True), "cavi").diagnose().cautions
    assert "only 2 samples in cluster 2" in cautions[0]


def test_the_terminal_and_the_report_give_one_verdict(tmp_path, capsys):
    table, labels = separated(200)
    table[labels == 0] = table[labels == 0].mask(
        np.random.default_rng(0).random(((labels == 0).sum(), 8)) < 0.3
    )
    table.to_csv(tmp_path / "a.csv")
    assert (
        cli.main(["fit", str(tmp_path / "a.csv"), "-k3", "--method=cavi", "--seed=1", f"--out={tmp_path}"])
        == 0
    )
    for text in (capsys.readouterr().out, (tmp_path / "report.html").read_text(encoding="utf-8")):
        assert "Read this fit with caution." in text
        assert "goes with the cluster" in " ".join(text.split())
        assert "No problem" not in text
