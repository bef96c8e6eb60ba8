import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from omixture.data import align
from omixture.data.conforming import conform
from omixture.errors import InputError
from omixture.io.tables import LabelledMatrix

NAN = np.nan
RNA = pd.DataFrame([[0.5, 1.5, 2.5], [3.5, 4.5, 5.5]], ["p", "q"], ["a", "b", "c"])
CLINIC = pd.DataFrame({"site": ["x", "y"], "grade": pd.Categorical([1, 3]), "ill": ["no", "yes"]}, RNA.index)
TRAINED = align({"rna": RNA, "clinic": CLINIC})
SCHEMAS = [block.schema for block in TRAINED.blocks.values()]


@pytest.mark.parametrize("data", [{"rna": RNA, "clinic": CLINIC}, TRAINED])
def test_training_data_is_coded_as_in_training(data):
    for name, block in conform(data, SCHEMAS).blocks.items():
        assert block.schema == TRAINED.blocks[name].schema
        assert_array_equal(block.values, TRAINED.blocks[name].values)


def test_columns_are_matched_by_name_and_absent_tables_have_no_rows():
    dataset = conform({"rna": RNA[["c", "a"]].assign(extra="text")}, SCHEMAS)
    assert_array_equal(dataset.blocks["rna"].values, [[0.5, NAN, 2.5], [3.5, NAN, 5.5]])
    assert dataset.blocks["clinic_categorical"].values.shape == (0, 2)
    assert "'b'" in dataset.notes[0] and "'extra'" in dataset.notes[1]


def test_levels_are_the_training_ones_and_unseen_ones_are_missing():
    new = pd.DataFrame({"ill": [True, False], "grade": [3.0, NAN], "site": ["y", "z"]}, ["u", "v"])
    with pytest.warns(UserWarning, match="site=z"):
        dataset = conform({"rna": RNA, "clinic": new}, SCHEMAS)
    assert dataset.samples.tolist() == list("pquv")
    assert dataset.blocks["clinic_categorical"].rows.tolist() == [2]
    assert dataset.blocks["clinic_categorical"].values.tolist() == [[1, 1]]
    assert dataset.blocks["clinic_bernoulli"].values.tolist() == [[1], [0]]


@pytest.mark.parametrize("form", [sparse.csr_array, da.from_array])
@pytest.mark.parametrize("columns", [["c", "a", "b"], ["c", "a"]])
def test_sparse_and_lazy_columns_are_matched_too(form, columns):
    new = LabelledMatrix(form(RNA[columns].to_numpy()), RNA.index, pd.Index(columns))
    values = conform({"rna": new}, SCHEMAS).blocks["rna"].values
    assert_array_equal(
        values.toarray() if sparse.issparse(values) else values, RNA[columns].reindex(columns=RNA.columns)
    )


def test_a_bare_array_is_matched_to_the_only_table():
    assert_array_equal(conform(RNA.to_numpy(), SCHEMAS[:1]).blocks["rna"].values, RNA)


def test_the_fitted_features_orient_a_file(tmp_path):
    RNA.T.to_csv(tmp_path / "rna.csv")
    assert_array_equal(conform(tmp_path / "rna.csv", SCHEMAS).blocks["rna"].values, RNA)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"protein": RNA}, "no table named 'protein'"),
        ({"rna": RNA.T}, "shares no feature"),
        ({"rna": np.ones((2, 2))}, "2 unnamed columns"),
        ({"clinic": CLINIC.assign(ill=[0, 2])}, "'clinic_bernoulli', sample 'q', feature 'ill'"),
        (align({"rna": RNA[["a"]]}), "not coded as in the fit"),
    ],
)
def test_data_that_does_not_match_is_refused(data, message):
    with pytest.raises(InputError, match=message):
        conform(data, SCHEMAS)
