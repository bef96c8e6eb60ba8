from dataclasses import replace

import numpy as np
import pytest

import omixture as om

pytestmark = pytest.mark.filterwarnings("ignore::omixture.ConvergenceWarning")


def fitted(values, method, k=2):
    model = om.Mixture({"x": values}, k, families={"x": om.Normal(factors=0)}, select_features=False)
    return model.fit(method, draws=1000, chains=1, cores=1, random_seed=1, progressbar=False)


def two_clusters(gap):
    return np.random.default_rng(0).normal(gap * (np.arange(150) < 50)[:, None], 1, (150, 2))


def test_clear_clusters_leave_the_approximation_nothing_to_miss():
    found = fitted(two_clusters(8), "cavi").compare(fitted(two_clusters(8), "gibbs"))
    assert found.agreement == 1
    # Each width from 1,000 draws has a relative error of 3%.
    np.testing.assert_allclose(found.widths["ratio"], 1, atol=4 * 0.03 * np.sqrt(2))
    assert "not much more confident" in found.findings[-1]
    assert found.confidence["method"].tolist() == ["cavi (approximate)", "gibbs"]


def test_overlapping_clusters_show_overconfidence_from_either_side():
    approximate, sampled = (fitted(two_clusters(1.7), method) for method in ("cavi", "gibbs"))
    found = approximate.compare(sampled)
    assert found.widths.loc["pi", "ratio"] < 0.8
    assert "is more confident" in found.findings[-1]
    assert "is more confident" in sampled.compare(approximate).findings[-1]


def test_cluster_numbers_and_row_order_play_no_part():
    fit = fitted(two_clusters(3), "gibbs")
    draws, backwards = fit.draws, slice(None, None, -1)
    idata = draws.idata.isel(cluster=backwards, obs=backwards)
    idata["posterior"] = idata["posterior"].to_dataset().assign_coords(cluster=[0, 1])
    joint = type(draws.joint)(draws.joint.samples[backwards], draws.joint.components, draws.joint.allocation)
    found = fit.compare(om.Fit(replace(draws, joint=joint, idata=idata)))
    assert (found.agreement, found.distance, found.matching.tolist()) == (1, 0, [1, 0])
    assert found.widths["ratio"].tolist() == [1, 1, 1]


def test_fits_that_cannot_be_matched_are_refused():
    values = two_clusters(8)
    fit = fitted(values, "cavi")
    for other, message in [
        (fitted(values[1:], "cavi"), "samples"),
        (fitted(values, "cavi", 3), "2 and 3"),
        (3, "int"),
    ]:
        with pytest.raises(om.InputError, match=message):
            fit.compare(other)
