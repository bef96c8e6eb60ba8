import numpy as np
import pandas as pd
import pytest
import structures
from helpers import quick, separated

import omixture as om
from omixture.inference.resampling import resampled
from omixture.results.stability import _consensus, _describe


@pytest.fixture(scope="module")
def fit():
    return quick(om.Mixture(om.simulate(120, separation=2).blocks, 3), "cavi")


def test_real_clusters_are_stable_and_their_neighbours_less_so(fit):
    found = fit.stability(8)
    assert found.summary.index.tolist() == [2, 3, 4]
    assert found.labels[3].equals(fit.labels.rename(3))
    assert found.clusters.loc[3, "jaccard"].min() > 0.9 > found.summary.loc[4, "least_stable"]
    assert found.samples[3].median() > 0.95
    assert "8 refits had 80% of the samples" in repr(found)
    assert len(fit.plot.consensus(found).axes) == 7


def test_slices_of_a_cloud_are_not_stable():
    blocks, _, _ = structures.make("gradient", seed=0, clusters=False, n=150, p=60)
    assert quick(om.Mixture(blocks, 4), "cavi").stability(8).summary.loc[4, "least_stable"] < 0.7


def test_a_refit_lacks_some_samples_and_some_features(fit):
    rows, subset = resampled(np.random.default_rng(0), fit.draws.joint, 0.5)
    assert len(rows) == subset.n == 60
    assert np.isnan(subset.observations[0].block.values).all(axis=0).sum() == 50


def test_the_figures_by_hand():
    labels, refits = np.array([0, 0, 1, 1]), np.array([[0, 0, 1, -1], [1, 0, 0, 0], [-1, 1, 0, 0]])
    np.testing.assert_allclose(_consensus(refits)[1], [1 / 2, 1, 1 / 3, 1 / 2])
    summary, clusters, samples = _describe(labels, refits, 2)
    np.testing.assert_allclose(samples, [0.5, 0.5, 1, 1])
    np.testing.assert_allclose(clusters["jaccard"], [(1 + 1 / 2 + 1) / 3, (1 + 2 / 3 + 1) / 3])
    assert summary["ambiguous"] == 0.5


def test_a_loaded_fit_gives_the_same(fit, tmp_path):
    fit.save(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(om.load(tmp_path / "fit.nc").stability(8).samples, fit.stability(8).samples)


def test_one_cluster_is_compared_with_two_and_bad_options_are_refused():
    fit = quick(om.Mixture({"a": separated()[0]}, 1), "cavi")
    assert fit.stability(3).summary.index.tolist() == [2]
    for options, message in [
        ({"share": 1}, "share"),
        ({"resamples": 1}, "resamples"),
        ({"share": 0.01}, "too few"),
    ]:
        with pytest.raises(om.InputError, match=message):
            fit.stability(**options)
