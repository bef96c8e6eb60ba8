import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.metrics import adjusted_rand_score

import omixture as om

pytestmark = pytest.mark.filterwarnings("ignore::omixture.ConvergenceWarning")


@pytest.fixture(scope="module")
def fit():
    return om.Mixture(om.simulate(150).blocks, 3).fit("cavi", draws=20, random_seed=1, progressbar=False)


@pytest.fixture(scope="module")
def table(fit):
    rng = np.random.default_rng(0)
    columns = {
        "subtype": np.array(list("ABC"))[fit.labels],
        "batch": rng.integers(1, 3, 150),
        "age": 50 + 5 * fit.labels + rng.normal(0, 5, 150),
        "barcode": [f"b{i}" for i in range(150)],
        "species": "human",
    }
    return pd.DataFrame(columns, fit.labels.index)


def test_each_column_gets_its_own_kind_of_test(fit, table):
    found = fit.annotate(table.sample(frac=1, random_state=0))
    tests, batches = found.tests, pd.crosstab(table["batch"], fit.labels)
    assert tests.index.tolist() == ["subtype", "age", "batch"]
    assert tests.loc["subtype", "strength"] == pytest.approx(1)
    assert tests.loc["batch", "p_value"] == pytest.approx(stats.chi2_contingency(batches).pvalue)
    assert tests.loc["batch", "adjusted_rand"] == pytest.approx(
        adjusted_rand_score(table["batch"], fit.labels)
    )
    ages = [group for _, group in table["age"].groupby(fit.labels)]
    assert tests.loc["age", "p_value"] == pytest.approx(stats.kruskal(*ages).pvalue)
    np.testing.assert_array_equal(found.tables["batch"], batches)
    assert [note.split()[0] for note in found.notes] == ["'barcode'", "'species'"]


def test_small_tables_get_the_exact_p_value(fit):
    members = [fit.labels.index[fit.labels == c][:3] for c in (0, 1)]
    found = fit.annotate(pd.Series(list("aaabbb"), members[0].append(members[1]), name="few"))
    exact = stats.fisher_exact([[3, 0], [0, 3]]).pvalue
    assert found.tests.loc["few", "p_value"] == pytest.approx(
        exact, abs=4 * np.sqrt(exact * (1 - exact) / 9999)
    )
    assert found.notes == ["Only 6 of the 150 samples are annotated."]


def test_a_file_with_gaps_reads_like_its_table(fit, table, tmp_path):
    gappy = table.mask(np.random.default_rng(1).random(table.shape) < 0.2)
    gappy.to_csv(tmp_path / "clinic.csv")
    found = fit.annotate(tmp_path / "clinic.csv")
    pd.testing.assert_frame_equal(found.tests, fit.annotate(gappy).tests)
    assert found.tests.loc["age", "samples"] == gappy["age"].count()
    assert found.tables["batch"].index.tolist() == ["1", "2"]


def test_nothing_to_test_is_not_an_error(fit, table):
    assert fit.annotate(table[["species"]]).tests.empty


def test_unusable_tables_are_refused(fit, table):
    with pytest.raises(om.InputError, match=r"'TUMOUR_001'.*'tumour_001'"):
        fit.annotate(table.rename(index=str.upper))
    with pytest.raises(om.InputError, match="repeat sample IDs"):
        fit.annotate(pd.concat([table, table]))
    with pytest.raises(om.InputError, match="got list"):
        fit.annotate([1, 2])
