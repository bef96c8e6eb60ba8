import numpy as np
import pandas as pd
import pytest

import omixture as om

pytestmark = pytest.mark.filterwarnings("ignore::omixture.ConvergenceWarning")

N = 300
SMALL = np.arange(N) < 100


@pytest.fixture(scope="module")
def tables():
    """The first features of each block differ in the smaller cluster, which is number 1."""
    rng = np.random.default_rng(0)
    first = np.outer(SMALL, np.arange(20) < 4)
    factor = np.outer(rng.normal(size=N), rng.normal(size=20))
    stage = np.where(SMALL, "late", rng.choice(["early", "middle"], N))
    return {
        "plain": pd.DataFrame(1000 + 50 * (rng.normal(size=(N, 20)) + 3 * first)),
        "correlated": pd.DataFrame(rng.normal(size=(N, 20)) + factor - 3 * first),
        "rates": pd.DataFrame(rng.poisson(2 * (5 + 10 * first))),
        "reads": pd.DataFrame(rng.poisson(20 + 60 * first)),
        "clinic": pd.DataFrame({"stage": stage, "site": rng.choice(list("abcd"), N)}),
    }


@pytest.fixture(scope="module", params=[("gibbs", True), ("cavi", True), ("gibbs", False)], ids=str)
def fit(request, tables):
    method, select = request.param
    families = {"rates": om.Poisson(exposure=2.0), "reads": "counts", "correlated": om.Normal(factors=1)}
    model = om.Mixture(tables, 2, families=families, select_features=select)
    return model.fit(method, draws=200, chains=1, cores=1, random_seed=1, progressbar=False)


@pytest.mark.parametrize(
    ("block", "difference", "sd", "units"),
    [("plain", 150, 50, "data units"), ("correlated", -3, 2, "data units"), ("rates", 10, 2.5, "counts per")],
)
def test_markers_recover_the_differences_in_the_datas_units(fit, block, difference, sd, units):
    found = fit.markers(4).query("block == @block and cluster == 1")
    assert set(found["feature"]) == set("0123")
    np.testing.assert_allclose(found["difference"], difference, atol=4 * sd * np.sqrt(1 / 100 + 1 / 200))
    assert found["difference"].between(found["lower"], found["upper"]).all()
    assert found["units"].str.startswith(units).all()


def test_intervals_and_effects_match_the_classical_ones(fit, tables):
    found = (
        fit.markers(None).query("block == 'plain' and cluster == 1").set_index("feature").loc[list("0123")]
    )
    width = 2 * 1.645 * 50 * np.sqrt(1 / 100 + 1 / 200)
    # A width from 200 draws has a relative error of 7%, and this is the mean of four.
    assert (found["upper"] - found["lower"]).mean() == pytest.approx(width, rel=0.15)
    np.testing.assert_allclose(
        found["effect"], found["difference"] / tables["plain"].std(ddof=0)[:4].to_numpy()
    )


def test_levels_and_log_counts_are_named(fit):
    best = fit.markers(1).query("cluster == 1").set_index("block")
    assert tuple(best.loc["clinic", ["feature", "level", "units"]]) == ("stage", "late", "probability")
    assert best.loc["reads", "units"] == "log-normalised counts"
    assert len(fit.markers(None).query("block == 'clinic' and cluster == 0")) == 3 + 4


def test_relevance_separates_signal_from_noise(fit):
    relevance = fit.relevance()
    for block in ("plain", "correlated", "rates"):
        assert relevance[block].iloc[:4].min() > 0.99
        assert relevance[block].iloc[4:].median() < 0.1
    assert relevance["clinic", "stage"] > 0.99 > relevance["clinic", "site"]
    assert ("approximate" in relevance.name) == fit.approximate


def test_relevance_estimates_the_mean_of_the_indicator():
    model = om.Mixture({"protein": om.simulate(100, missing=0).blocks["protein"]}, 2)
    fit = model.fit("gibbs", draws=1000, chains=1, cores=1, random_seed=1, progressbar=False)
    # Fifty states bound the standard error at 0.07, and most features are far below that.
    error = fit.relevance() - fit.draws.pooled("protein_relevant").mean(axis=0)
    assert error.abs().mean() < 0.03
