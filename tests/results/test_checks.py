import numpy as np
import pytest

import omixture as om

pytestmark = pytest.mark.filterwarnings("ignore::omixture.ConvergenceWarning")

N = 300
LABELS = np.arange(N) % 2


def clustered(rng, p=20):
    return rng.normal(size=(2, p))[LABELS] * 2 + rng.normal(size=(N, p))


def checked(data, k=2, **options):
    model = om.Mixture(data, k, **options)
    return model.fit("gibbs", draws=60, chains=1, cores=1, random_seed=1, progressbar=False).check()


def flagged(table):
    return table.index[table["flagged"]].tolist()


def test_data_from_the_model_pass():
    checks = checked(om.simulate().blocks, 3)
    assert checks.ok
    assert "No check found a misfit" in repr(checks)
    assert len(checks.correlation) == 6
    assert checks.missingness.index.tolist() == [
        ("protein", "blocks"),
        ("protein", "cells"),
        ("mutations", "blocks"),
    ]


def test_skewness_and_extra_zeros_are_found_in_their_own_blocks():
    rng = np.random.default_rng(0)
    data = {
        "good": clustered(rng),
        "skewed": rng.exponential(size=(N, 10)),
        "inflated": rng.poisson(6, (N, 10)) * (rng.random((N, 10)) < 0.7),
    }
    checks = checked(data, families={"inflated": om.Poisson(), "skewed": om.Normal(factors=0)})
    assert {("skewed", "skewness"), ("inflated", "zeros")} <= set(flagged(checks.predictive))
    assert not checks.predictive.loc["good", "flagged"].any()
    assert "'skewed' is unlike its replicates" in checks.problems[0]


@pytest.mark.parametrize(("factors", "expected"), [(0, [("x", "x")]), (1, [])])
def test_correlation_inside_a_block_is_found_unless_factors_explain_it(factors, expected):
    rng = np.random.default_rng(1)
    x = clustered(rng) + np.outer(rng.normal(size=N), rng.normal(size=20))
    checks = checked({"x": x, "y": clustered(rng)}, families={"x": om.Normal(factors=factors)})
    assert flagged(checks.correlation) == expected


@pytest.mark.parametrize(("shared", "expected"), [(0, [("x", "y")]), (1, [])])
def test_correlation_between_blocks_is_found_unless_a_shared_factor_explains_it(shared, expected):
    rng = np.random.default_rng(2)
    purity = rng.normal(size=N)
    data = {name: clustered(rng) + np.outer(purity, rng.normal(size=20)) for name in "xy"}
    assert flagged(checked(data | {"z": clustered(rng)}, shared_factors=shared).correlation) == expected


def test_missingness_that_goes_with_the_cluster_is_found():
    rng = np.random.default_rng(3)
    data = {name: clustered(rng) for name in ("whole", "cohort", "dropout", "random")}
    data["cohort"][rng.random(N) < 0.5 * LABELS] = np.nan
    data["dropout"][rng.random((N, 20)) < 0.05 + 0.1 * LABELS[:, None]] = np.nan
    data["random"][rng.random(N) < 0.3] = np.nan
    checks = checked(data)
    assert flagged(checks.missingness) == [("cohort", "blocks"), ("dropout", "cells")]
    assert "'cohort', 'dropout' goes with the cluster" in checks.problems[-1]
