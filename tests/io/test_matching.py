"""Sample IDs and levels that are spelt in more than one way, and values that mean missing."""

import anndata
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from omixture import read, read_annotations
from omixture.data import align, write_back
from omixture.data.conforming import conform
from omixture.errors import InputError
from omixture.results.annotations import aligned

P = "TCGA-ZZ-9000"


def joined(*id_lists):
    """Give the sets of IDs that became one sample, and the notes. A sample in common links the tables."""
    tables = {
        f"t{m}": pd.Series(np.arange(len(ids) + 1) + 0.5, [*ids, "link"]) for m, ids in enumerate(id_lists)
    }
    dataset = align(tables)
    members = [set() for _ in dataset.samples]
    for name, block in dataset.blocks.items():
        for row, value in zip(block.rows, block.values.ravel(), strict=True):
            members[row].add(tables[name].index[int(value)])
    return [ids for ids in members if len(ids) > 1], " ".join(dataset.notes)


@pytest.mark.parametrize(
    "ids",
    [
        (f"{P}-01A-11R-Z999-07", f"{P}-01A-21D-Z998-05", f"{P}-01", P),
        ("tcga-zz-9000", "TCGA.ZZ.9000.01B"),
        ("A-01", "A.01"),
        ("X7", "7"),
        ("X1_a.b", "1_a b", "X1.a.b"),
    ],
)
def test_ids_that_match_one_to_one_are_one_sample(ids):
    matched, notes = joined(*([name] for name in ids))
    assert matched == [set(ids)] and "matched one to one" in notes


@pytest.mark.parametrize(
    "ids", [(f"{P}-01", f"{P}-11"), (f"{P}-01", f"{P}-06A"), ("CD4+", "CD4-"), ("a1", "A1"), ("X7", "07")]
)
def test_different_samples_stay_apart(ids):
    assert joined(*([name] for name in ids))[0] == []


@pytest.mark.parametrize(
    "id_lists",
    [
        ([f"{P}-01", f"{P}-11"], [P]),
        ([f"{P}-01"], [P], [f"{P}-11"]),
        ([f"{P}-01A", f"{P}-01B"], [f"{P}-01"]),
        (["A-1", "A+1"], ["A.1"]),
    ],
)
def test_an_id_with_two_candidates_matches_neither_and_is_named(id_lists):
    matched, notes = joined(*id_lists)
    assert matched == [] and "could match several samples" in notes


def test_tumour_normal_and_vials_each_find_their_own():
    matched, notes = joined([f"{P}-01A-11R", f"{P}-01B-11R", f"{P}-11A-11R"], [f"{P}-11", f"{P}-01B-21D"])
    assert matched == [{f"{P}-01B-11R", f"{P}-01B-21D"}, {f"{P}-11A-11R", f"{P}-11"}]
    assert "several" not in notes
    assert "matched to normal tissue" in joined([P], [f"{P}-11A"])[1]


def test_annotations_are_matched_as_data_are():
    clinic = pd.Series(["I", "II"], ["TCGA-ZZ-9001", P], name="stage")
    table, notes = aligned(clinic, pd.Index([f"{P}-01", f"{P}-11", "TCGA.ZZ.9001.01"]))
    assert table["stage"].fillna("").to_dict() == {f"{P}-01": "", f"{P}-11": "", "TCGA.ZZ.9001.01": "I"}
    assert f"so matched none: '{P}'" in notes[1]
    with pytest.raises(InputError, match=r"shares no sample ID.*tumour and normal"):
        aligned(clinic, pd.Index([f"{P}-01", f"{P}-11"]))


def test_results_are_written_back_to_respelt_ids():
    target = anndata.AnnData(pd.DataFrame({"u": [0.5, 1.5]}, ["X2.b", "X1.a"]))
    probabilities = pd.DataFrame([[0.9, 0.1], [0.2, 0.8]], ["1-a", "2-b"])
    write_back(target, probabilities.idxmax(axis=1), probabilities)
    assert target.obs["omixture"].to_dict() == {"X2.b": "1", "X1.a": "0"}
    assert target.obsm["omixture_probabilities"]["0"].tolist() == [0.2, 0.9]


@pytest.mark.parametrize(
    ("column", "levels"),
    [
        (["Stage II", "stage  ii", "StageII", "Stage II", "other"], ("Stage II", "other")),
        (["AA", "Aa", "aa"], ("AA", "Aa", "aa")),
        (pd.Categorical(["x", "X", "y"]), ("X", "x", "y")),
    ],
)
def test_levels_are_merged_unless_their_case_means_something(column, levels):
    (block,) = align(pd.Series(column, name="f")).blocks.values()
    assert block.schema.levels == (levels,)
    assert_array_equal(
        conform(pd.Series(column, name="f"), [block.schema]).blocks["data"].values, block.values
    )


def test_a_new_spelling_is_a_level_that_the_fit_knows():
    (block,) = align(pd.Series(["early", "late"], name="f")).blocks.values()
    new = conform(pd.Series(["LATE", "Early."], name="f"), [block.schema])
    assert new.blocks["data"].values.ravel().tolist() == [1, 0]


def test_an_accent_is_the_same_however_it_is_stored(write):
    paths = [write(f"sample,u\nZo{e},0.5\nAl,1.5\n", f"{i}.csv") for i, e in enumerate(["\u00e9", "e\u0301"])]
    assert align(paths).samples.tolist() == ["Zo\u00e9", "Al"]


def test_words_can_mean_missing(write, tmp_path):
    path = write("sample,u,site\nA,n.d.,x\nB,2.5,N.D.\nC,-9,a\u2028b\n")
    pd.read_csv(path, dtype="category").to_parquet(tmp_path / "x.parquet")
    missing = ["n.d.", "-9"]
    for table in (read(path, missing=missing)["x"], read_annotations(path, missing=missing)):
        assert_array_equal(table["u"], [np.nan, 2.5, np.nan])
        assert table["site"].fillna("").tolist() == ["x", "", "a\u2028b"]
    assert read(tmp_path / "x.parquet", missing=missing)["x"].isna().sum().tolist() == [2, 1]


def test_every_block_that_needs_a_family_is_named_at_once():
    whole = np.array([[0, 5], [2, 1]])
    with pytest.raises(InputError, match=r"'a', 'c' hold only whole.*--family a=counts --family c=counts"):
        align({"a": whole, "b": whole / 2, "c": sparse.csr_array(whole), "d": whole}, {"d": "counts"})


def test_the_gaps_of_a_sparse_frame_are_zeros_unless_it_stores_zeros():
    values = np.array([[0, 1.5], [2.5, 0]])
    nan_filled = pd.DataFrame(np.where(values, values, np.nan)).astype(pd.SparseDtype(float, np.nan))
    for frame in (pd.DataFrame.sparse.from_spmatrix(sparse.csr_array(values)), nan_filled):
        assert_array_equal(align(frame).blocks["data"].values.toarray(), values)
    assert "does not store are zeros" in align(nan_filled).notes[0]
    gappy = pd.DataFrame([[0, 1.5], [2.5, np.nan]])
    assert_array_equal(align(gappy.astype(pd.SparseDtype(float, np.nan))).blocks["data"].values, gappy)
