"""The choices that are left to the data, and what they find on simulated and real data."""

import numpy as np
import pytest
from hand_coded import WORKLOADS, simulate
from helpers import default, quick
from scenarios import clustered, sequenced, single_cells
from sklearn.metrics import adjusted_rand_score as ari
from studies import STUDIES

import omixture as om
from omixture.inference.choose_k import NEGLIGIBLE


@pytest.mark.parametrize("missing", [0, 0.2])
@pytest.mark.parametrize("factors", [0, 1, 4])
def test_factors_are_counted_within_clusters(factors, missing):
    blocks, truth = clustered(np.random.default_rng(0), 300, 4, factors=factors, missing=missing)
    model = om.Mixture(blocks, 4)
    assert [model.families[name].factors for name in ("first", "second")] == [factors, factors]
    assert ari(truth, default(model, "cavi").labels) > 0.9


@pytest.mark.parametrize(("n", "k", "seed"), [(4000, 2, 0), (200, 3, 3), (200, 3, 4)])
def test_a_weak_direction_is_kept_beneath_strong_factors(n, k, seed):
    blocks, truth = om.simulate(n, k, random_seed=seed, **{"missing": 0} if k == 3 else {})
    assert ari(truth, default(om.Mixture({"rna": blocks["rna"]}, k), "cavi", chains=1).labels) > 0.7


def test_a_direction_that_few_features_carry_counts_towards_k():
    blocks, _ = om.simulate(200, separation=2, missing=0)
    assert om.Mixture({"protein": blocks["protein"]}, "auto").k == 3


@pytest.mark.parametrize(("k", "factors"), [(1, 0), (1, 3), (2, 3), (5, 0), (6, 2)])
def test_k_is_chosen(k, factors):
    blocks, _ = clustered(np.random.default_rng(k), 300, k, factors=factors, informative=0.5, missing=0.1)
    model = om.Mixture(blocks, "auto")
    assert model.k == k
    assert model.evidence["gain"].max() < NEGLIGIBLE


def test_a_given_prior_is_used_as_given_in_the_data_units():
    values = np.array([[100.0, 0.1], [300.0, 0.3], [np.nan, 0.2]])
    family = om.KnownVarianceNormal(variance=[400, 0.04], mean=[0, 1], mean_variance=900)
    fit = quick(
        om.Mixture({"a": values}, 1, families={"a": family}, select_features=False), draws=4000, chains=1
    )
    precision = 1 / 900 + np.array([2 / 400, 3 / 0.04])
    expected = (np.array([0, 1]) / 900 + np.nansum(values, axis=0) / [400, 0.04]) / precision
    found = fit.idata["posterior"]["a_mean"].mean(["chain", "draw"])[0]
    assert (abs(found - expected) < 4 / np.sqrt(4000 * precision)).all()


@pytest.mark.parametrize("family", ["counts", om.NegativeBinomial(exposure="depth")], ids=repr)
def test_counts_are_clustered_by_profile_and_not_by_depth(family):
    counts, truth = sequenced(np.random.default_rng(0), 200, 150, 3, mean=10, effect=1)
    assert ari(truth, quick(om.Mixture({"rna": counts}, 3, families={"rna": family})).labels) > 0.95


@pytest.mark.parametrize("logged", [False, True])
def test_clusters_of_sparse_counts_are_not_patterns_of_zeros(logged):
    blocks, truth, *_ = single_cells(800, genes=1000, k=3)
    data, families = (blocks["rna"].log1p(), None) if logged else (blocks["rna"], {"rna": "counts"})
    assert ari(truth, default(om.Mixture({"rna": data}, 3, families=families), "cavi", chains=1).labels) > 0.9


def test_the_wide_workload():
    real, binary, truth = simulate(*WORKLOADS["wide"])
    assert ari(truth, quick(om.Mixture({"real": real, "binary": binary}, 5), None, chains=1).labels) >= 0.98


@pytest.mark.parametrize(
    ("name", "least"),
    [("breast", 0.9), ("nutrimouse", 1), ("citeseq", 0.95), ("cll", 0.775), ("pancan", 0.9)],
)
def test_known_subtypes_are_found(data_folder, name, least):
    assert STUDIES[name].score(quick(STUDIES[name].model(), None, draws=100, tune=50).labels) >= least


def test_breast_cancer_has_three_clusters(data_folder):
    assert STUDIES["breast"].model(k="auto").k == 3


def test_latent_classes_approach_the_published_maximum(study):
    tables, _ = study("polca_carcinoma")
    model = om.Mixture(tables, 3, families={"items": om.Bernoulli(0.5, 0.5)}, select_features=False)
    assert -303.705 < default(model, "gibbs").idata["sample_stats"]["data_logp"].max() < -293.705
