import gzip
import os
import sys
from pathlib import Path

import anndata
import mudata
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal
from scipy import sparse

from omixture import read, read_annotations
from omixture.data import align
from omixture.errors import InputError

CLEAN = "sample,a,b,c\n007,1.5,-2,0.25\n010,,4.5,1e-3\nB 3,7,8.5,9\n"
TABLE = pd.DataFrame(
    [[1.5, -2, 0.25], [np.nan, 4.5, 1e-3], [7, 8.5, 9]], ["007", "010", "B 3"], ["a", "b", "c"]
)
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
TWINS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": EUROPEAN,
    "decimal commas and tabs": EUROPEAN.replace(";", "\t"),
    "quoted decimal commas": '"' + EUROPEAN.replace(";", '","').replace("\n", '"\n"')[:-1],
    "mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "unnamed IDs": CLEAN.removeprefix("sample"),
    "short header": CLEAN.removeprefix("sample,"),
    "short header, semicolons": EUROPEAN.removeprefix("sample;"),
    "write.table": '"a" "b" "c"\n"007" 1.5 -2 0.25\n"010" NA 4.5 1e-3\n"B 3" 7 8.5 9\n',
    "row numbers": ","
    + CLEAN.replace("\n007", "\n1,007").replace("\n010", "\n2,010").replace("\nB", "\n3,B"),
    "IDs last": "a,b,c,sample\n1.5,-2,0.25,007\n,4.5,1e-3,010\n7,8.5,9,B 3\n",
    "title": "Table S1: expression\n\n" + CLEAN,
    "padded title": "Table S1,,,\n,,,\n" + CLEAN,
    "title as wide as a short header": "Liver, batch 2, March\n" + CLEAN,
    "title and short header": "Table S1\n" + CLEAN.removeprefix("sample,"),
    "comments": "# made by a, b, c, d\n#v1\n" + CLEAN.replace("\nB", "\n# late\nB") + "# end\n",
    "commented header": "# from biom\n#" + CLEAN,
    "blank rows": "\n" + CLEAN.replace("\n", "\n \n,,,\n"),
    "blank columns": "," + CLEAN.replace("\n", ",\n,"),
    "spaces": CLEAN.replace(",", " , ").replace("\n", " \n "),
    "line separator in a comment": "# one\u2028two,a,b,c\n" + CLEAN,
    "units without an ID": CLEAN.replace("\n007", "\n,mg,kg/m2,%\n007"),
    "row numbers twice": ",Unnamed: 0,sample,a,b,c\n0,7,007,1.5,-2,0.25\n1,3,010,,4.5,1e-3\n2,9,B 3,7,8.5,9\n",
    "minus sign": CLEAN.replace("-2", "\N{MINUS SIGN}2"),
    "features in rows": "gene,007,010,B 3\na,1.5,,7\nb,-2,4.5,8.5\nc,0.25,1e-3,9\n",
    **{word: CLEAN.replace(",,", f",{word},") for word in ("NA", "NaN", "#N/A", "n/a", "[Unknown]", "NULL")},
}


def assert_same(found, expected):
    assert_frame_equal(found, expected, check_names=False, check_exact=True)


@pytest.mark.parametrize("text", TWINS.values(), ids=TWINS)
def test_an_ordinary_file_reads_as_its_clean_twin(write, text):
    assert_same(read(write(text))["x"], TABLE)


@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(
    shape=st.tuples(st.integers(2, 6), st.integers(1, 5)),
    marks=st.sampled_from([",.", "\t.", ";,", ";.", "\t,"]),
    corner=st.sampled_from([None, False, "id"]),
    rows=st.sampled_from(["samples", "features"]),
    title=st.sampled_from(["", "A study\n", "# note\n\n"]),
    seed=st.integers(0, 99),
)
def test_any_layout_gives_back_the_table(tmp_path_factory, shape, marks, corner, rows, title, seed):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=shape)).add_prefix("v").add_prefix("n", axis=0)
    table = table.mask(rng.random(shape) < 0.2)
    stored = table if rows == "samples" else table.T
    path = tmp_path_factory.mktemp("layout") / "x.txt"
    path.write_text(title + stored.to_csv(sep=marks[0], decimal=marks[1], index_label=corner, na_rep="NA"))
    assert_same(read(path, orientation=rows, quiet=True)["x"], table)


def test_other_formats_read_as_their_twin(tmp_path, write):
    write(gzip.compress(CLEAN.encode()), "zipped.v2.CSV.GZ")
    TABLE.to_parquet(tmp_path / "indexed.parquet")
    TABLE.rename_axis("gene", axis=1).T.reset_index().to_parquet(tmp_path / "turned.parquet")
    TABLE.to_excel(tmp_path / "plain.xlsx")
    with pd.ExcelWriter(tmp_path / "book.xlsx") as book:
        pd.Series(["About this file"]).to_excel(book, sheet_name="readme", index=False)
        TABLE.to_excel(book, sheet_name="rna", startrow=2, startcol=1)
        book.sheets["rna"]["A1"] = "Table S1"
        TABLE.T.add_prefix("p", axis=0).to_excel(book, sheet_name="protein")
    anndata.AnnData(TABLE).write_h5ad(tmp_path / "cells.h5ad")
    tables = read(sorted(tmp_path.iterdir()))
    assert set(tables) == {"zipped.v2", "indexed", "turned", "plain", "rna", "protein", "cells"}
    for name, table in tables.items():
        assert_same(table, TABLE.add_prefix("p") if name == "protein" else TABLE)
    assert any("skipped the sheet 'readme'" in note for note in tables.notes)


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_sparse_modalities_stay_sparse(tmp_path):
    adata = anndata.AnnData(TABLE.fillna(0))
    adata.X = sparse.csr_matrix(adata.X)
    mudata.MuData({"rna": adata}).write(tmp_path / "cells.h5mu")
    dataset = align(read(tmp_path / "cells.h5mu"))
    assert dataset.samples.tolist() == TABLE.index.tolist()
    np.testing.assert_array_equal(dataset.blocks["rna"].values.toarray(), TABLE.fillna(0))


def test_text_tables_read_the_same_either_way_round(write):
    upright = write("id,ill,site,bmi\np,TRUE,x,1.5\nq,false,NA,2\nr,True,y,\n")
    turned = write("id,p,q,r\nill,TRUE,false,True\nsite,x,NA,y\nbmi,1.5,2,\n", "y.csv")
    tables = read([upright, turned], orientation={"x": "samples"})
    assert_same(tables["y"], tables["x"])
    assert align(tables).blocks["y_bernoulli"].values.ravel().tolist() == [1, 0, 1]


@pytest.mark.parametrize("turned", [(False, False), (True, False), (False, True), (True, True)])
def test_shared_ids_settle_the_orientation(write, turned, capsys):
    tables = {"x": TABLE, "y": TABLE.add_prefix("y").iloc[:0:-1]}
    paths = [
        write((t.T if turn else t).to_csv(), f"{n}.csv")
        for (n, t), turn in zip(tables.items(), turned, strict=True)
    ]
    found = read(paths)
    for name, table in tables.items():
        assert_same(found[name], table)
    assert capsys.readouterr().out.count("samples in columns (they match the IDs") == sum(turned)


def test_a_table_in_memory_orients_a_file_and_keeps_its_place(write):
    dataset = align({"file": write(TABLE.T.to_csv()), "frame": TABLE.add_prefix("p")})
    assert list(dataset.blocks) == ["file", "frame"]
    assert dataset.blocks["file"].schema.features == ("a", "b", "c")


def test_shared_genes_are_not_taken_for_samples(write):
    paths = [write(f"gene,A{mark}01,A{mark}02\nx,1.5,2\ny,3,4\n", f"{i}.csv") for i, mark in enumerate("-+")]
    with pytest.raises(InputError, match=r"share no sample ID.*A-01.*A\+01"):
        align(paths)


def test_names_outweigh_a_misleading_corner(write):
    path = write("sample,TCGA-01,TCGA-02\nx,1.5,2\ny,3,4\nz,5,6\n")
    assert read(path)["x"].index.tolist() == ["TCGA-01", "TCGA-02"]


def test_an_assumption_is_printed_kept_and_can_be_overruled(write, capsys):
    path = write(TWINS["unnamed IDs"])
    tables = read(path)
    assert "samples in rows (assumed)" in tables.notes[0] and "--orientation x=features" in tables.notes[0]
    assert tables.notes[0] in capsys.readouterr().out and tables.notes[0] in align(tables).notes
    assert_same(read(path, orientation="features", quiet=True)["x"], TABLE.T)
    assert capsys.readouterr().out == ""


def test_options_settle_what_is_ambiguous(write):
    path = write("id\ta\np\t1,234\nq\t12\n")
    assert read(path, decimal=".")["x"]["a"].tolist() == [1234, 12]
    assert read(path, decimal=",")["x"]["a"].tolist() == [1.234, 12]
    assert read(write("id;a\np;1.234,5\nq;2.000\n"))["x"]["a"].tolist() == [1234.5, 2000]
    assert_same(read(write(CLEAN.encode("utf-16")), encoding="utf-16")["x"], TABLE)


MATRIX = pd.DataFrame(np.full((4, 25), 0.5), list("pqrs")).add_prefix("v")
TURNED = TABLE.T.rename_axis("gene")
ANNOTATED = {
    "'name'": (TURNED.assign(name=["alpha", "beta", "gamma"]).to_csv(), TABLE),
    "'Length'": (TURNED.assign(Length=1500).to_csv(), TABLE),
    "'pathway'": (TURNED.assign(pathway=["x", "y", "x"]).to_csv(), TABLE),
    "'significant'": (TURNED.assign(significant=True).to_csv(), TABLE),
    "'GC', 'class'": (TURNED.assign(GC=0.4, **{"class": "x"})[["GC", "class", *TABLE.index]].to_csv(), TABLE),
    "'alias'": (TURNED.assign(alias=np.nan)[["alias", *TABLE.index]].to_csv(), TABLE),
    "'Mean'": (TURNED.assign(Mean=2.5).to_csv(), TABLE),
    "'subtype'": (MATRIX.assign(subtype=list("ABAB")).to_csv(), MATRIX),
    "'Remarks'": (TABLE.assign(Remarks="checked").to_csv(), TABLE),
    "'patient_id'": (TABLE.assign(patient_id=[4, 4, 5]).rename_axis("sample").to_csv(), TABLE),
    "'unit'": (CLEAN.replace("\n007", "\nunit,mg,mg,kg\n007"), TABLE),
    "'Total'": (CLEAN + "Total,8.5,11,9.251\n", TABLE),
    "'__no_feature', '__ambiguous'": (TABLE.assign(__no_feature=9, __ambiguous=8).to_csv(), TABLE),
}


@pytest.mark.parametrize("names", ANNOTATED)
def test_annotations_are_left_out_with_a_note(write, names):
    text, expected = ANNOTATED[names]
    tables = read(write(text))
    assert_same(tables["x"], expected)
    assert any("left out" in note and names in note for note in tables.notes)


def test_what_only_resembles_an_annotation_stays(write):
    mostly_low = MATRIX.assign(dioxin=["<LOD", "<LOD", "<LOD", "0.2"], note=[1.5, 2, 3, 4], ambiguous=0.5)
    mostly_low.loc["r", :] = np.nan
    path = write(mostly_low.to_csv())
    assert read(path)["x"].shape == mostly_low.shape
    with pytest.raises(InputError, match=r"feature 'dioxin': '<LOD'.*`missing`"):
        align(path)
    failed = read(write(CLEAN + "C4,failed,failed,failed\n"), missing="failed")["x"]
    assert_same(failed, TABLE.reindex([*TABLE.index, "C4"]))


REFUSED = {
    "line 2 and line 5: the sample ID '007' is repeated": CLEAN + "007,1,2,3\n",
    "header: the sample ID 'p' is repeated": "gene,p,q,p,r\na,1.5,2,3,4\n",
    "line 4: the text is not UTF-8": CLEAN.replace("B 3", "Zürich").encode("cp1252"),
    "line 1: there is a NUL byte": CLEAN.encode("utf-16-le"),
    "line 5: the row has 2 fields": CLEAN + "x,1",
    "line 5: field 5 has a value but no name": CLEAN + "x,1,5,2,3\n",
    "line 2: field 3 has a value but no name": CLEAN.replace(",b,", ",,"),
    "line 2: a quoted cell runs on": CLEAN.replace("0.25", '"0.25'),
    "line 2: the row has no ID": CLEAN.replace("007", ""),
    "line 5: the row has no ID": CLEAN + ",1,2,3\n",
    "line 5: the header is repeated": CLEAN * 2,
    "Add a first column of IDs": "a,b\n1.5,2\n2.5,3\n",
    "Add a header": CLEAN.partition("\n")[2],
    "'1,234' could have a decimal mark or a thousands": "id\ta\np\t1,234\nq\t12\n",
    "'1.234' could have a decimal mark or a thousands": "id;a\np;1.234\nq;12\n",
    "line 4, column 'b': '8.5' is in a file whose decimal mark is ','": EUROPEAN.replace("8,5", "8.5"),
    "line 1: this is either a title, or a header": "type\ns1\trare\ns2\tcommon\ns3\tcommon\n",
    "only one column": "sample\np\nq\n",
    "has no data": "sample,a\n",
    "says which are the samples": "id,a\n" + "".join(f"n{i},0.5\n" for i in range(10_001)),
}


@pytest.mark.parametrize("message", REFUSED)
def test_an_ambiguous_file_is_refused_with_its_name_and_the_place(write, message):
    path = write(REFUSED[message])
    with pytest.raises(InputError) as caught:
        read(path)
    assert str(caught.value).startswith(str(path)) and message in str(caught.value)


@pytest.mark.parametrize("name", ["x.csv.gz", "x.xlsx", "x.parquet", "x.h5ad", "x.h5", "x.pkl"])
def test_a_damaged_or_foreign_file_is_named(write, name):
    with pytest.raises(InputError, match=f"{name}.* read"):
        read(write(CLEAN, name))


def test_mistakes_in_the_call_are_explained(write, tmp_path):
    path = write(CLEAN)
    for paths, options, message in [
        (tmp_path / "absent.csv", {}, "does not exist"),
        (tmp_path, {}, "is a folder"),
        ([path, write(CLEAN, "x.tsv")], {}, "both be the block 'x'"),
        (path, {"orientation": "rows"}, "'samples' or 'features'"),
        (path, {"orientation": {"y": "samples"}}, "the blocks are 'x'"),
        (path, {"layer": "counts"}, "have no layers"),
        (path, {"layer": 3}, "must be a name"),
        ({"x": []}, {}, "Give a file's path"),
    ]:
        with pytest.raises(InputError, match=message):
            read(paths, **options)


@pytest.mark.parametrize(
    ("module", "name"), [("python_calamine", "x.xlsx"), ("anndata", "x.h5ad"), ("mudata", "x.h5mu")]
)
def test_a_missing_reader_names_its_install_command(write, monkeypatch, module, name):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(InputError, match=f"pip install {module.replace('_', '-')}"):
        read(write("", name))


def test_annotations_keep_their_types(write):
    found = read_annotations(write("Cohort\nid;type;age;bmi\n007;A;61;22,5\n008;NA;47;\n"))
    expected = pd.DataFrame({"type": ["A", None], "age": [61, 47], "bmi": [22.5, np.nan]}, ["007", "008"])
    assert_same(found, expected)


@pytest.mark.skipif("OMIXTURE_DATA" not in os.environ, reason="OMIXTURE_DATA does not name the data folder")
@pytest.mark.parametrize("study", ["breast_tcga_mixomics", "heart", "pancan12_coca", "polca_election"])
def test_published_tables_read_as_pandas_reads_them(study):
    paths = sorted(Path(os.environ["OMIXTURE_DATA"], study).glob("*.csv.gz"))
    for path, table in zip(paths, read(paths).values(), strict=True):
        assert_frame_equal(table, pd.read_csv(path, index_col=0), check_dtype=False)
