import numpy as np
import pytest

import omixture as om
from omixture.results import contributions, parts
from omixture.results.own_clusters import crosses

pytestmark = pytest.mark.filterwarnings("ignore::omixture.ConvergenceWarning")

N = 180
SHARED, OTHER = np.arange(N) % 3, np.arange(N) // 3 % 2


def block(rng, labels, p=30):
    return rng.normal(size=(3, p))[labels] + rng.normal(size=(N, p))


def correlated(rng):
    return rng.normal(size=(N, 2)) @ rng.normal(size=(2, 30)) + rng.normal(size=(N, 30))


def fitted(data, **options):
    return om.Mixture(data, 3, **options).fit("cavi", draws=30, chains=1, random_seed=1, progressbar=False)


CASES = {
    "another partition": (True, lambda rng: block(rng, OTHER)),
    "another, under factors": (True, lambda rng: 1.5 * block(rng, OTHER) + correlated(rng)),
    "another, in binary": (True, lambda rng: block(rng, OTHER) > 0),
    "the same": (False, lambda rng: block(rng, SHARED)),
    "merged": (False, lambda rng: block(rng, SHARED // 2)),
    "noise": (False, lambda rng: rng.normal(size=(N, 30))),
    "correlated": (False, correlated),
    "correlated, in binary": (False, lambda rng: correlated(rng) > 0),
    "skewed": (False, lambda rng: np.exp(correlated(rng) / 2)),
}


@pytest.mark.parametrize("case", CASES)
def test_only_a_block_with_another_partition_is_reported(case):
    rng, (expected, make) = np.random.default_rng(0), CASES[case]
    data = {"main": block(rng, SHARED, 200), "x": make(rng)}
    # Without factors to absorb its clusters, the main block sets the labels.
    found = fitted(data, families={"main": om.Normal(factors=0)}).contributions()
    assert found.summary["another_partition"].tolist() == [False, expected]
    assert ("'x' follows another partition" in repr(found)) == expected


def test_nested_partitions_do_not_cross():
    fine, apart = np.arange(1440) % 12, ~np.eye(12, dtype=bool)
    assert not crosses(fine, fine // 4, apart[:3, :3])
    assert not crosses(fine // 4, fine, apart)
    assert crosses(fine // 4, fine // 6, apart[:2, :2])
    assert crosses(fine, np.arange(1440) // 120, apart)
    assert not crosses(fine, np.arange(1440) // 120, apart & False)


def test_a_block_with_fifty_times_the_features_decides_until_it_is_weighted():
    rng = np.random.default_rng(1)
    data = {"large": block(rng, SHARED, 500), "small": block(rng, SHARED, 10)}
    families = dict.fromkeys(data, om.Normal(factors=0))
    found = fitted(data, families=families).contributions()
    assert found.summary["decides"].tolist() == [True, False]
    assert "'large' decides the labels" in found.cautions[0]
    weighted = fitted(data, families=families, weights={"large": 0.03}).contributions()
    assert not weighted.summary.loc["large", "decides"]


@pytest.fixture(scope="module")
def swapped():
    """Sample 0 has another sample's second block, and sample 1 has none."""
    rng = np.random.default_rng(2)
    first, second = block(rng, SHARED, 60), block(rng, SHARED)
    second[0], second[1] = second[2], np.nan
    return fitted({"first": first, "second": second}), first


def test_a_swapped_sample_is_the_one_whose_blocks_disagree(swapped):
    found = swapped[0].contributions()
    assert found.disagreements.index.tolist() == [0]
    assert found.evidence.loc[0, "second"] <= 0 < found.evidence.loc[0, "first"]
    assert found.alone["second"].isna().tolist() == (np.arange(N) == 1).tolist()
    np.testing.assert_allclose(found.shares.sum(axis=1), 1)
    assert found.summary["share"].sum() == pytest.approx(1)


def test_alone_and_without_agree_with_predicting_from_those_blocks(swapped):
    fit, first = swapped
    predicted, found = fit.predict({"first": first}).idxmax(axis=1).tolist(), fit.contributions()
    assert found.alone["first"].tolist() == found.without["second"].tolist() == predicted


def test_chunks_do_not_change_the_result(swapped, monkeypatch):
    whole = swapped[0].contributions()
    monkeypatch.setattr(contributions, "chunks", lambda joint: parts.chunks(joint, 5000))
    np.testing.assert_allclose(contributions.contributions(swapped[0].draws).evidence, whole.evidence)
