from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from scipy.stats import entropy
from sklearn.metrics import mutual_info_score

import omixture as om
from omixture.results import partition

pytestmark = pytest.mark.filterwarnings("ignore::omixture.ConvergenceWarning")


@pytest.fixture(scope="module")
def fit():
    model = om.Mixture(om.simulate(80, separation=0.9).blocks, 3)
    return model.fit("gibbs", draws=60, chains=2, cores=1, random_seed=1, progressbar=False)


def variation_of_information(a, b):
    return entropy(np.bincount(a)) + entropy(np.bincount(b)) - 2 * mutual_info_score(a, b)


def test_similarity_is_how_often_two_samples_are_together(fit):
    z = fit.draws.pooled("z")
    np.testing.assert_allclose(fit.similarity(), (z[:, :, None] == z[:, None]).mean(axis=0))
    chosen = ["tumour_09", "tumour_02"]
    assert fit.similarity(chosen).equals(fit.similarity().loc[chosen, chosen])
    with pytest.raises(om.InputError, match="'nobody'"):
        fit.similarity(["nobody"])


def test_similarity_of_many_samples_is_a_stated_subset(fit, monkeypatch):
    monkeypatch.setattr(partition, "SIMILARITY_SAMPLES", 30)
    matrix = fit.similarity()
    assert matrix.shape == (30, 30)
    assert matrix.attrs["notes"] == ["A random 30 of the 80 samples."]
    assert fit.similarity(80).shape == (80, 80)


def test_only_the_leading_mode_is_summarised(fit):
    idata = fit.idata.copy(deep=True)
    idata["membership"]["mode"].values[:] = [0, 1]
    z = idata["posterior"]["z"].values
    z[1] = 0
    split = om.Fit(replace(fit.draws, idata=idata))
    np.testing.assert_allclose(split.similarity(), (z[0, :, :, None] == z[0, :, None]).mean(axis=0))


def test_distances_match_the_definition():
    drawn = np.random.default_rng(0).integers(4, size=(5, 30))
    expected = [variation_of_information(drawn[0], z) for z in drawn]
    np.testing.assert_allclose(partition.distances(drawn[0], drawn, 4), expected, atol=1e-12)


@pytest.mark.parametrize("noise", [0.1, 0.3, 0.5, 1.0])
def test_the_search_finds_the_enumerated_minimum(noise):
    rng, truth = np.random.default_rng(1), np.array([0, 0, 0, 1, 1, 2, 2])
    drawn = np.where(rng.random((40, 7)) < noise, rng.integers(3, size=(40, 7)), truth)
    best = min(partition.distances(np.array(c), drawn, 3).mean() for c in product(range(3), repeat=7))
    found = partition.minimise_distance(drawn[-1], drawn, 3)
    assert partition.distances(found, drawn, 3).mean() == pytest.approx(best)


def test_clusters_that_are_not_told_apart_are_merged():
    rng = np.random.default_rng(2)
    drawn = np.hstack([rng.integers(2, size=(50, 40)), np.full((50, 20), 2)])
    found = partition.minimise_distance(drawn[0], drawn, 3)
    assert len(set(found[:40])) == len(set(found[40:])) == 1
    assert found[0] != found[-1]


def test_the_estimate_beats_the_labels_and_every_draw(fit):
    estimate, z = fit.partition(), fit.draws.pooled("z")
    rivals = [partition.distances(labels, z, 3).mean() for labels in (fit.labels.to_numpy(), *z)]
    assert estimate.attrs["expected_vi"] <= min(rivals) + 1e-12
    assert (estimate == fit.labels).mean() > 0.9


def test_the_ball_is_the_smallest_with_its_probability(fit):
    ball = fit.credible_ball(0.8)
    distance = partition.distances(fit.partition().to_numpy(), fit.draws.pooled("z"), 3)
    assert (distance < ball.radius).mean() < 0.8 <= (distance <= ball.radius).mean()
    edge = variation_of_information(ball.partitions["estimate"], ball.partitions["horizontal"])
    assert edge == pytest.approx(ball.radius)
    assert repr(ball).startswith("80% credible ball")
    with pytest.raises(om.InputError, match="between 0 and 1"):
        fit.credible_ball(95)


def test_uncertainty_ranks_each_samples_clusters(fit):
    table, ranked = fit.uncertainty, np.sort(fit.probabilities, axis=1)
    assert table["cluster"].equals(fit.labels)
    np.testing.assert_allclose(table[["runner_up_probability", "probability"]], ranked[:, -2:])
    np.testing.assert_allclose(table["entropy"], entropy(ranked, axis=1), atol=1e-12)
