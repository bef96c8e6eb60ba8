from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from helpers import quick, separated
from scipy import optimize, stats

import omixture as om
from omixture.results import hazards
from omixture.results import log_rank as log_rank_module
from omixture.results.hazards import hazard_ratios
from omixture.results.log_rank import RiskSets, log_rank


def trial(rng, sizes, ratios=None, censoring=0.5, tied=False):
    groups = np.repeat(np.arange(len(sizes)), sizes)
    death = rng.exponential(1 / np.array(ratios or [1.0] * len(sizes))[groups])
    end = rng.exponential(1 / np.broadcast_to(censoring, len(sizes))[groups])
    time = np.minimum(death, end)
    return np.ceil(8 * time) if tied else time, death <= end, groups, len(sizes)


def scipy_test(time, event, first):
    return stats.logrank(
        *(stats.CensoredData.right_censored(time[own], ~event[own]) for own in (first, ~first))
    )


# Reading


@pytest.mark.parametrize(
    "coding",
    [
        (0, 1), (0.0, 1.0), ("0", "1"), (False, True), ("No", "YES"), (1, 2), ("Alive", " dead"),
        ("0:LIVING", "1:DECEASED"), ("0:DiseaseFree", "1:Recurred/Progressed"), ("1:Alive", "0:Dead"),
        ("0:ALIVE OR DEAD TUMOR FREE", "1:DEAD WITH TUMOR"),
    ],
    ids=str,
)  # fmt: skip
@pytest.mark.parametrize("dtype", [None, "category"])
def test_events_are_read_as_users_have_them(coding, dtype):
    no, yes = coding
    survival = om.Survival(pd.Series([1, 2, 3, 4]), pd.Series([yes, no, None, yes], dtype=dtype))
    np.testing.assert_array_equal(survival.event, [1, 0, np.nan, 1])
    np.testing.assert_array_equal(survival.time, [1, 2, np.nan, 4])
    assert any("as in R" in note for note in survival.notes) == (coding == (1, 2))


@pytest.mark.parametrize(
    ("time", "event", "message"),
    [
        ([1, 2, 3], pd.Series([0, 1, 2]), "holds '0', '1', '2'"),
        ([1, 2, 3], pd.Series(["Dead", "Alive", "Lost"]), "'Lost'"),
        ([1, 2, 3], pd.Series([0, 1, 1], name="is_censored"), "may mark the samples with no event"),
        ([1, 2, 3], pd.Series([0, 1, 1], list("abc")), "same sample IDs"),
        ([1, 2, 3], pd.Series([0, 1, 1], list("aab")), "repeats sample IDs"),
        ([1, 2, 3], pd.Series([np.nan] * 3), "No sample has both"),
        ([1, 2, 3], [0, 1, 1], "must be a pandas Series"),
        ([-1, -2, 3], pd.Series([0, 1, 1]), "negative"),
        (["1", "2 years", "3"], pd.Series([0, 1, 1]), "'2 years'"),
        (pd.date_range("2020", periods=3), pd.Series([0, 1, 1]), "Give numbers"),
    ],
)
def test_unclear_columns_are_refused(time, event, message):
    with pytest.raises(om.InputError, match=message):
        om.Survival(pd.Series(time), event)


def test_impossible_and_missing_times_are_unknown():
    survival = om.Survival(
        pd.Series(["0", -3, np.inf, "[Not Available]", 5.5, 7]), pd.Series([1, 1, 0, 0, 0, 1])
    )
    np.testing.assert_array_equal(survival.time, [0, np.nan, np.nan, np.nan, 5.5, 7])
    assert "negative or infinite for 2 samples" in survival.notes[0]
    assert om.Survival(pd.Series(pd.to_timedelta(["36h"])), pd.Series([True])).time.item() == 1.5


def test_ids_are_matched_as_between_blocks():
    patients = ["TCGA-AA-0001", "TCGA-AA-0002"]
    survival = om.Survival(pd.Series([10, 20], patients), pd.Series([0, 1], patients[::-1]))
    time, event, notes = survival.aligned(pd.Index(["TCGA-AA-0002-01", "other", "TCGA-AA-0001-01"]))
    np.testing.assert_array_equal([time, event], [[20, np.nan, 10], [0, np.nan, 1]])
    assert notes[-1] == "Survival is known for 2 of the 3 samples."


# The log-rank test


@pytest.mark.parametrize("tied", [False, True])
def test_two_large_groups_match_scipy(tied):
    time, event, groups, k = trial(rng := np.random.default_rng(0), [150, 200], [1, 1.3], tied=tied)
    found, expected = log_rank(rng, time, event, groups, k), scipy_test(time, event, groups == 0)
    assert (found.statistic, found.p_value) == pytest.approx((expected.statistic**2, expected.pvalue))
    assert (found.degrees, found.permutations) == (1, 0)


def test_several_groups_match_scipys_hypergeometric_moments():
    time, event, groups, k = trial(rng := np.random.default_rng(1), [30, 12, 5, 20], [1, 2, 3, 1], tied=True)
    u, v = np.zeros(k), np.zeros((k, k))
    for t in np.unique(time[event]):
        dead = np.bincount(groups[event & (time == t)], minlength=k)
        law = stats.multivariate_hypergeom(np.bincount(groups[time >= t], minlength=k), dead.sum())
        u, v = u + dead - law.mean(), v + np.nan_to_num(law.cov())
    found = log_rank(rng, time, event, groups, k)
    assert (found.statistic, found.degrees) == pytest.approx((u[1:] @ np.linalg.solve(v[1:, 1:], u[1:]), 3))
    np.testing.assert_allclose(np.bincount(groups, event) - found.expected, u)


def test_the_permutation_p_value_matches_enumeration():
    time, event, groups, k = trial(rng := np.random.default_rng(2), [9, 3], [1, 4])
    every = [
        scipy_test(time, event, np.isin(np.arange(12), few)).statistic for few in combinations(range(12), 3)
    ]
    exact = np.mean(np.abs(every) >= abs(scipy_test(time, event, groups == 1).statistic) - 1e-9)
    found = log_rank(rng, time, event, groups, k)
    assert found.p_value == pytest.approx(exact, abs=4 * np.sqrt(exact * (1 - exact) / found.permutations))


def test_tiny_clusters_keep_the_level_that_the_chi_squared_distribution_loses(monkeypatch):
    monkeypatch.setattr(log_rank_module, "MOST", 199)
    rng, runs = np.random.default_rng(3), 1000
    tests = [log_rank(rng, *trial(rng, [40, 2, 1])) for _ in range(runs)]
    margin = 3 * np.sqrt(0.05 * 0.95 / runs)
    assert np.mean([test.p_value <= 0.05 for test in tests]) == pytest.approx(0.05, abs=margin)
    assert np.mean([stats.chi2.sf(test.statistic, test.degrees) <= 0.05 for test in tests]) > 0.05 + margin


# Hazard ratios


def penalised(b, time, event, groups):
    """Efron's partial likelihood and Firth's penalty, sample by sample."""
    x = np.eye(len(b) + 1)[groups][:, 1:]
    value, information = (x @ b)[event].sum(), 0
    for t in np.unique(time[event]):
        dead = event & (time == t)
        for gone in np.arange(dead.sum()) / dead.sum():
            weights = np.exp(x @ b) * ((time >= t) - gone * dead)
            value -= np.log(weights.sum())
            information += np.cov(x.T, aweights=weights, bias=True)
    return value + np.linalg.slogdet(information)[1] / 2


@pytest.mark.parametrize("ratio", [0.5, 1e-9], ids=["events", "no events"])
def test_ratios_and_intervals_match_a_direct_maximisation(ratio):
    *data, k = trial(np.random.default_rng(4), [25, 12, 6], [1, 2, ratio], tied=True)
    found = np.log(hazard_ratios(RiskSets.of(*data, k), 0, 0.95)[1:])
    best = optimize.minimize(lambda b: -penalised(b, *data), [0, 0])
    np.testing.assert_allclose(found[:, 0], best.x, atol=1e-3)
    for end in found[1, 1:]:
        profile = optimize.minimize_scalar(lambda b, end=end: -penalised(np.array([b, end]), *data), (0, 1))
        assert 2 * (profile.fun - best.fun) == pytest.approx(stats.chi2.ppf(0.95, 1), abs=1e-3)


def test_many_events_get_nearly_the_profile_interval(monkeypatch):
    sets = RiskSets.of(*trial(np.random.default_rng(5), [300, 200], [1, 2]))
    assert sets.events.sum(axis=0).min() >= hazards.MANY_EVENTS
    normal = hazard_ratios(sets, 0, 0.95)
    monkeypatch.setattr(hazards, "MANY_EVENTS", np.inf)
    np.testing.assert_allclose(normal, hazard_ratios(sets, 0, 0.95), rtol=0.01)


# As an annotation


@pytest.fixture(scope="module")
def fit():
    return quick(om.Mixture({"x": separated(90)[0]}, 3), "cavi")


@pytest.fixture(scope="module")
def clinic(fit):
    rng = np.random.default_rng(6)
    death, end = rng.exponential(100 / 3.0**fit.labels), rng.uniform(0, 200, 90)
    columns = {"time": np.minimum(death, end), "event": death <= end, "age": rng.normal(60, 9, 90)}
    return pd.DataFrame(columns, fit.labels.index)


def test_survival_gets_one_row_and_its_columns_get_none(fit, clinic):
    found = fit.annotate(clinic.sample(frac=1, random_state=0), survival=("time", "event"))
    assert found.tests["test"].to_dict() == {"survival": "log-rank", "age": "Kruskal-Wallis"}
    clusters = found.survival.clusters
    assert clusters["events"].tolist() == clinic["event"].groupby(fit.labels).sum().tolist()
    assert (clusters["lower"] < [1, 3, 9])[1:].all() and (clusters["upper"] > [1, 3, 9])[1:].all()
    alone = fit.annotate(survival=om.Survival(clinic["time"], clinic["event"]))
    assert alone.tests.loc["survival", "p_value"] == found.tests.loc["survival", "p_value"] < 0.01


def test_curves_medians_and_numbers_at_risk(fit):
    ids = fit.labels.index[fit.labels == 0][:5]
    found = fit.annotate(
        survival=om.Survival(pd.Series([1, 2, 3, 3, 9], ids), pd.Series([1, 0, 1, 1, 0], ids))
    )
    curve = found.survival.curves.loc[0]
    np.testing.assert_allclose(curve["survival"], [4 / 5, 4 / 5, 4 / 15, 4 / 15])
    assert curve["at_risk"].tolist() == [5, 4, 3, 1]
    assert found.survival.clusters["median"].tolist() == [3]
    assert found.tests.empty and "no log-rank test" in found.notes[-1]


def test_a_cluster_that_is_never_at_risk_has_no_ratio(fit, clinic):
    early = clinic.assign(
        time=clinic["time"].where(fit.labels > 0, 0), event=clinic["event"] & (fit.labels > 0)
    )
    found = fit.annotate(early, survival=("time", "event")).survival
    assert (found.reference, found.test.degrees) == (1, 1)
    assert found.clusters["hazard_ratio"].isna().tolist() == [True, False, False]


def test_no_events_is_not_an_error(fit, clinic):
    found = fit.annotate(clinic.assign(event=0), survival=("time", "event"))
    assert found.tests.index.tolist() == ["age"]
    assert found.survival.clusters["hazard_ratio"].isna().all()


@pytest.mark.parametrize(
    ("time", "event", "censored"),
    [
        ("time", "event", True), ("time", "status", True), ("OS_MONTHS", "smoker", True), ("OS.time", "OS", True),
        ("days_to_last_follow_up", "smoker", True), ("graftDays", "graftEvent", True), ("TTD", "died", True),
        ("survival", "smoker", True), ("time", "smoker", False), ("age_years", "event", False),
        ("ischaemia_time", "event", False), ("survival_score", "event", False),
    ],
)  # fmt: skip
@pytest.mark.parametrize("another", [False, True])
def test_a_censored_time_is_never_ranked(fit, clinic, time, event, censored, another):
    survival = om.Survival(clinic["time"], clinic["event"]) if another else None
    found = fit.annotate(clinic.drop(columns="age").set_axis([time, event], axis=1), survival)
    assert ("Kruskal-Wallis" not in found.tests["test"].tolist()) == censored
    assert any("censored times" in note for note in found.notes) == censored


def test_an_infinite_value_is_missing(fit, clinic):
    ages = clinic["age"].mask(np.arange(90) < 4)
    found = fit.annotate(ages.fillna(-np.inf))
    pd.testing.assert_frame_equal(found.tests, fit.annotate(ages).tests)
    assert "infinite for 4 samples" in found.notes[0]


@pytest.mark.parametrize(
    ("survival", "message"),
    [
        ("time", "two columns"),
        (("days", "event"), "no column 'days'"),
        (("time", "time"), "twice"),
        (("event", "time"), "Give numbers"),
    ],
)
def test_wrong_names_are_refused(fit, clinic, survival, message):
    with pytest.raises(om.InputError, match=message):
        fit.annotate(clinic, survival=survival)
