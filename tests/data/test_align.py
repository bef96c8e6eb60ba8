import subprocess
import sys

import anndata
import dask.array as da
import mudata
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy import sparse

from omixture.data import align, large
from omixture.errors import InputError
from omixture.io.writing import write_back

NAN = np.nan


def real(ids, p=2, seed=0):
    values = np.random.default_rng(seed).normal(size=(len(ids), p))
    return pd.DataFrame(values, list(ids), [f"f{j}" for j in range(p)])


def kinds_of(dataset):
    return {name: block.schema.kind for name, block in dataset.blocks.items()}


def only(data, kind=None):
    (block,) = align({"x": data}, {"x": kind} if kind else None).blocks.values()
    return block


def densify(values):
    values = values.compute() if isinstance(values, da.Array) else values
    return values.toarray() if sparse.issparse(values) else values


@settings(derandomize=True, deadline=None, max_examples=40, database=None)
@given(st.lists(st.lists(st.integers(1, 9), unique=True), min_size=1, max_size=3), st.integers(0, 99))
def test_every_observed_value_ends_up_beside_its_own_sample(id_lists, seed):
    rng = np.random.default_rng(seed)
    tables = {}
    for m, ids in enumerate(id_lists):
        table = real([0, *ids], seed=seed + m)
        table.iloc[1:] = table.iloc[1:].mask(rng.random((len(ids), 2)) < 0.4)
        tables[f"t{m}"] = table.iloc[rng.permutation(len(table))]
    dataset = align(tables)

    assert dataset.samples.tolist() == list(dict.fromkeys(i for t in tables.values() for i in t.index))
    for name, block in dataset.blocks.items():
        assert (np.diff(block.rows) > 0).all() and block.values.flags.c_contiguous
        expected = tables[name].dropna(how="all")
        assert set(dataset.samples[block.rows]) == set(expected.index)
        assert_array_equal(block.values, expected.loc[dataset.samples[block.rows]])


def test_overlap_and_unobserved_samples_are_noted():
    a = real("pqr")
    a.loc["r"] = NAN
    dataset = align({"a": a, "b": real("sq")})
    assert dataset.samples.tolist() == list("pqrs")
    assert "4 samples, 1 in every block: a 2, b 2." in dataset.notes
    assert any("nothing observed" in note and "'r'" in note for note in dataset.notes)
    assert align(dataset) is dataset


def test_ids_of_different_types_are_joined_as_text():
    assert align({"a": real([1, 2]), "b": real(["2", "3"])}).samples.tolist() == ["1", "2", "3"]


def test_arrays_are_matched_by_position():
    assert isinstance(align(real("pq").to_numpy()).samples, pd.RangeIndex)
    assert align({"b": real("pq").to_numpy(), "a": real("pq")}).samples.tolist() == ["p", "q"]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"a": real(["A-01"]), "b": real(["A01"])}, r"share no sample ID.*'A-01'.*'A01'"),
        ({"a": real("pq"), "b": real("pq").T}, "transpose"),
        ({"a": real("pq"), "b": real("pq"), "c": real("xy"), "d": real("xy")}, "'a' and 'c' share no"),
        ({"a": real("pqp")}, "repeats sample IDs: 'p'"),
        ({"a": real(["p", None])}, "row 2 has no sample ID"),
        ({"a": real("pq"), "b": np.ones((3, 2))}, "has 3 rows"),
        ({"a": real("pq"), "b": real("qp"), "c": np.ones((2, 2))}, "cannot be matched"),
        ({"a/b": real("pq")}, "cannot name a block"),
        ({"a": np.ones((2, 2, 2))}, "3 dimensions"),
        ({"a": real("")}, "is empty"),
        ({"a": real("pq") * NAN}, "has no values"),
        ({"a": {"b": 1}}, "is a dict"),
        ({"a": pd.DataFrame({"day": pd.date_range("2020", periods=2)})}, "feature 'day'"),
        ({"a": real("abcdefghijkl").reset_index()}, "make them the index"),
        ({"a": pd.DataFrame({"purity": ["12%", "40%"]})}, "'12%' is not a plain number"),
        ({"a": real("pq").assign(t="u"), "a_normal": real("pq")}, "name of another table"),
        ([real("pq"), real("pq")], "Give a mapping"),
        ({}, "no data"),
    ],
)
def test_unusable_tables_are_refused_with_the_cause(data, message):
    with pytest.raises(InputError, match=message):
        align(data)


@pytest.mark.parametrize(
    ("column", "kind", "levels", "codes"),
    [
        ([0, 1, None], "bernoulli", ("0", "1"), [0, 1]),
        ([False, True, True], "bernoulli", ("False", "True"), [0, 1, 1]),
        (pd.array([False, None, True]), "bernoulli", ("False", "True"), [0, 1]),
        (["TRUE", "false", "NA"], "bernoulli", ("False", "True"), [1, 0]),
        (["Yes", " no", "YES"], "bernoulli", ("no", "yes"), [1, 0, 1]),
        (["yes", "unsure", "Yes"], "categorical", ("yes", "unsure"), [0, 1, 0]),
        (["b", "None", None], "categorical", ("None", "b"), [1, 0]),
        (pd.Categorical(["lo", "hi", None], ["lo", "mid", "hi"]), "categorical", ("lo", "hi"), [0, 1]),
        (pd.Categorical([10, 2, 10]), "categorical", ("2", "10"), [1, 0, 1]),
    ],
)
def test_kinds_and_levels_are_inferred(column, kind, levels, codes):
    block = only(pd.Series(column))
    assert (block.schema.kind, block.schema.levels) == (kind, (levels,))
    assert block.values.ravel().tolist() == codes


def test_a_mixed_table_is_split_and_its_parts_can_be_set():
    table = pd.DataFrame(
        {"age": [61, 47, 55], "ill": [0, 1, 1], "site": list("aba"), "sex": ["m", None, "f"]}
    )
    before = table.copy()
    dataset = align({"t": table})
    assert kinds_of(dataset) == {f"t_{kind}": kind for kind in ("normal", "bernoulli", "categorical")}
    assert dataset.blocks["t_categorical"].schema.levels == (("a", "b"), ("f", "m"))
    assert_array_equal(dataset.blocks["t_categorical"].values, [[0, 1], [1, NAN], [0, 0]])
    assert kinds_of(align({"t": table}, {"t_normal": "counts"}))["t_normal"] == "counts"
    assert kinds_of(align({"t": table.astype(object)})) == kinds_of(dataset)
    assert only(table[["sex"]], "bernoulli").schema.levels == (("f", "m"),)
    pd.testing.assert_frame_equal(table, before)


def test_coding_categories_leaves_the_users_array_alone():
    codes = np.array([[7.0, 3.0], [9.0, 3.0]])
    assert only(codes, "categorical").values.tolist() == [[0, 0], [1, 0]]
    assert codes.tolist() == [[7, 3], [9, 3]]


def test_odd_columns_do_not_split_a_real_matrix():
    narrow = real("abcd").assign(zero=0.0, one=1.0, empty=NAN, whole=[3, 1, 4, 1])
    dataset = align(narrow)
    assert kinds_of(dataset) == {"data": "normal"}
    assert "'zero', 'one'" in dataset.notes[0] and "1 empty feature" in dataset.notes[1]
    assert only(real("abcd", 60).assign(rare=[0, 1, 0, 0])).schema.kind == "normal"
    rng = np.random.default_rng(0)
    assert only(np.log2(1 + rng.poisson(rng.gamma(0.5, size=200), (30, 200)))).schema.kind == "normal"


def test_whole_numbers_need_their_family_and_are_never_split():
    counts = pd.DataFrame({"a": [0, 1, 0], "b": [5, 0, 2]})
    with pytest.raises(InputError, match=r'families={"rna": "counts"} \(--family rna=counts\)'):
        align({"rna": counts})
    assert kinds_of(align({"rna": counts}, {"rna": "counts"})) == {"rna": "counts"}


@pytest.mark.parametrize("kinds", [{"rnA": "normal"}, {"rna_normal": "normal"}, {"rna": "gaussian"}])
def test_unknown_names_and_kinds_are_refused(kinds):
    with pytest.raises(InputError, match="family"):
        align({"rna": real("pq")}, kinds)


LARGE_FORMS = {
    "csr_matrix": sparse.csr_matrix,
    "csc": sparse.csc_array,
    "dask": lambda x: da.from_array(x, chunks=(2, 2)),
    "dask_sparse": lambda x: da.from_array(sparse.csr_matrix(x), chunks=(2, -1), asarray=False),
}
BAD_VALUES = [(np.inf, None), (np.inf, "counts"), (2, "bernoulli"), (-1, "counts"), (0.5, "counts")]


@pytest.mark.parametrize("form", [np.asarray, *LARGE_FORMS.values()])
@pytest.mark.parametrize(("value", "kind"), BAD_VALUES)
def test_a_bad_value_is_located(form, value, kind, monkeypatch):
    monkeypatch.setattr(large, "PIECE", 2)
    values = np.eye(5, 3)
    values[3, 1] = value
    with pytest.raises(InputError, match=f"Block 'x', sample '3', feature '1': {value} is not"):
        only(form(values), kind)


@pytest.mark.parametrize("kind", [None, "normal", "bernoulli", "counts"])
def test_text_among_numbers_is_located(kind):
    table = pd.DataFrame({"g": [1, "n.d.", 0]}, list("pqr"))
    with pytest.raises(InputError, match=r"Block 'x', sample 'q', feature 'g': 'n\.d\.'"):
        only(table, kind)
    assert only(table, "categorical").schema.levels == (("0", "1", "n.d."),)


def test_values_under_a_mask_have_no_effect():
    masked = np.ma.masked_array([[0.5, np.inf], [1.5, 2.5]], [[0, 1], [0, 0]])
    assert_array_equal(only(masked).values, [[0.5, NAN], [1.5, 2.5]])


def test_repeated_feature_names_are_made_distinct():
    table = real("pq", 4).set_axis(["a", "a", "a.1", "a"], axis=1)
    assert only(table).schema.features == ("a", "a.2", "a.1", "a.3")


@pytest.mark.parametrize("form", LARGE_FORMS.values(), ids=LARGE_FORMS)
@pytest.mark.parametrize(("scale", "kind"), [(1, None), (0.5, None), (3, "counts")])
def test_sparse_and_lazy_tables_match_their_dense_twin(form, scale, kind):
    values = np.column_stack([np.eye(5, 2), np.ones(5), np.zeros(5)]) * scale
    found, twin = (align(x, {"data": kind} if kind else None) for x in (form(values), values))
    block = found.blocks["data"]
    assert (block.schema, found.notes) == (twin.blocks["data"].schema, twin.notes)
    assert isinstance(block.values, sparse.csr_array) or block.values.numblocks[1] == 1
    assert block.rows.tolist() == [0, 1, 2, 3, 4]
    assert_array_equal(densify(block.values), values)


def test_large_input_is_not_copied_or_changed():
    matrix = sparse.csr_matrix(np.eye(3, dtype=np.float32))
    assert np.shares_memory(only(matrix).values.data, matrix.data)
    array = np.full((2, 2), 0.5)
    assert np.shares_memory(only(array).values, array)
    repeats = sparse.csr_array(([0.5, 0.25, 0.5], [1, 0, 1], [0, 3]))
    assert only(repeats).values.data.tolist() == [0.25, 1.0]
    assert repeats.indices.tolist() == [1, 0, 1]


@pytest.mark.parametrize(
    ("value", "kind", "message"),
    [(NAN, None, "NaN is stored"), (2, None, "only whole numbers"), (2, "categorical", "cannot be sparse")],
)
def test_sparse_limits_are_explained(value, kind, message):
    with pytest.raises(InputError, match=message):
        only(sparse.csr_array([[0, value]]), kind)


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_mudata_goes_in_and_results_come_back(tmp_path):
    rna, protein = real("pqr"), real("rsp").add_prefix("p")
    stored = anndata.AnnData(protein)
    stored.X = sparse.csr_matrix(stored.X)
    mdata = mudata.MuData({"rna": anndata.AnnData(rna), "protein": stored})
    dataset = align(mdata)
    assert dataset.samples.tolist() == list("pqrs")
    assert_array_equal(dataset.blocks["protein"].values.toarray(), protein.loc[list("prs")])

    probabilities = pd.DataFrame([[0.1, 0.9], [0.8, 0.2]], ["r", "p"])
    write_back(mdata, probabilities.idxmax(axis=1), probabilities)
    mdata.write(tmp_path / "out.h5mu")
    saved = mudata.read_h5mu(tmp_path / "out.h5mu")
    assert saved.obs["omixture"].dropna().to_dict() == {"p": "0", "r": "1"}
    assert_array_equal(saved.obsm["omixture_probabilities"].loc[list("pqr"), "1"], [0.2, NAN, 0.9])
    with pytest.raises(InputError, match="share no sample ID"):
        write_back(anndata.AnnData(real("xy")), probabilities.idxmax(axis=1), probabilities)


def test_optional_packages_are_not_imported():
    code = (
        "import sys, numpy; from omixture.data import align; align(numpy.eye(2));"
        "print(sorted({'dask', 'anndata', 'mudata'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
