"""The reading cases in `tests/cases`. Each folder's `expected.txt` says in words what is asserted here."""

import io
import runpy
import sys
from pathlib import Path

import pytest

from omixture import read, read_annotations
from omixture.data import align
from omixture.errors import InputError
from omixture.results.annotations import aligned

CASES = Path(__file__).parents[1] / "cases"


def files(case):
    return [path for path in sorted((CASES / case).iterdir()) if path.name != "expected.txt"]


# By case: the shape, the first sample, feature and value, and what the notes must name.
ONE_TABLE = {
    "cbio-clinical-sample": ((7, 2), "TCGA-ZZ-9000-01", "GRADE", "G1", "'PATIENT_ID'"),
    "cbio-clinical-uuid-first": ((6, 2), "TCGA-ZZ-9000", "SEX", "Male", "'OTHER_PATIENT_ID'"),
    "cbio-entrez": ((6, 12), "TCGA-ZZ-9000-01", "ZQA1", 6.25, "'Entrez_Gene_Id'"),
    "empty-annotation-column": ((6, 12), "X7L-00100", "ENSG90000000000", 3.27, "'Symbol'"),
    "featurecounts": ((6, 12), "L0", "ZQA1", 55, "'Chr', 'Start', 'End', 'Strand', 'Length'"),
    "firehose-two-headers": ((6, 24), "TCGA-ZZ-9000-01A-11R-Z999-07", "ZQ0A|900100", 4.12, "line 2"),
    "gct12": (
        (6, 12),
        "GTEX-ZZ0-0001",
        "ENSG90000000000.1",
        0.92,
        "expr: left out its metadata: 'Description'",
    ),
    "gct13": ((6, 12), "X7L-00100", "ZQA1", 1.21, "'gene_id', 'dose', 'time'"),
    "geo-detection-pval": ((3, 12), "A1", "cg90000000", 0.51, "'A1 Detection Pval'"),
    "gistic-arms": ((6, 12), "X7L-00100", "1p", -0.05, "GISTIC"),
    "gistic-by-genes": ((6, 12), "X7L-00100", "ZQA1", 0, "'Locus ID', 'Cytoband'"),
    "htseq-summary-rows": ((6, 12), "X7L-00100", "ENSG90000000000", 245, "5 rows: '__no_feature'"),
    "linkedomics-cct": ((6, 12), "X7L-00100", "ZQA1", 7.81, "proteome: 6 samples"),
    "maf": ((5, 4), "TCGA-ZZ-9000-01", "ZQA1", 1, "MAF"),
    "maxquant-lfq-only": ((6, 12), "T0", "Z9ZZ00", 743970209.5, "18 cells of 0 taken as missing"),
    "remarks-column": ((3, 2), "S1", "a", 1.5, "'Remarks'"),
    "two-row-number-columns": ((6, 12), "X7L-00100", "cg90000000", 0.91, "'ID_REF'"),
}


@pytest.mark.parametrize("case", ONE_TABLE)
def test_a_download_gives_its_table(case):
    *expected, noted = ONE_TABLE[case]
    tables = read(files(case))
    (table,) = tables.values()
    assert [table.shape, table.index[0], table.columns[0], table.iloc[0, 0]] == expected
    assert noted in " ".join(tables.notes)


def test_annotations_have_the_same_ids_as_data():
    (path,) = files("cbio-clinical-sample")
    table = read_annotations(path)
    assert (table.index[-1], table.columns.tolist()) == ("TCGA-ZZ-9000-06", ["GRADE", "PURITY"])


def test_patients_annotate_their_samples():
    clinical, rppa = files("annotations-patient-barcodes")
    table, notes = aligned(clinical, align(rppa).samples)
    assert table["STAGE"].to_dict() == {f"TCGA-ZZ-900{i}-01": "AB"[i % 2] for i in range(6)}
    assert "TCGA barcodes" in notes[0]


def test_genes_that_became_dates_are_noted():
    tables = read(files("excel-date-genes"))
    assert [table.shape for table in tables.values()] == [(6, 7)]
    assert any("dates stand for 3 feature names" in note and "Excel" in note for note in tables.notes)


def test_an_anndata_is_split_by_feature_type(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(CASES / "h5ad-antibody-capture" / "make.py"))
    shapes = {name: table.shape for name, table in read("cite.h5ad").items()}
    assert shapes == {"gene_expression": (30, 20), "antibody_capture": (30, 4)}


@pytest.mark.parametrize(
    ("case", "how", "sample"),
    [
        ("ids-partly-mangled", "cna: 4 sample IDs matched one to one as names that R respelt", "03-CD"),
        ("tcga-barcode-lengths", "prot: 6 sample IDs matched one to one as TCGA barcodes", "TCGA-ZZ-9000-01"),
        ("tcga-barcodes-shared-genes", "cna: 6 sample IDs matched one to one as names that R", "01ZZ000_T"),
    ],
)
def test_respelt_samples_are_matched(case, how, sample):
    dataset = align(files(case))
    assert len(dataset.samples) == 6 and sample in dataset.samples
    assert {block.values.shape for block in dataset.blocks.values()} == {(6, 12)}
    assert how in " ".join(dataset.notes)


def test_spellings_of_a_level_are_one_level():
    dataset = align(files("level-spellings"))
    levels = dataset.blocks["clinic"].schema.levels
    assert levels[:2] == (("early", "late"), ("Left lung", "Right lung")) and len(levels[2]) == 2
    assert "EARLY as early" in " ".join(dataset.notes)


def test_a_long_table_gives_a_block_for_each_view():
    tables = read(files("long-table"))
    assert {name: table.shape for name, table in tables.items()} == {"rna": (4, 3), "prot": (4, 3)}
    assert tables["rna"].loc["S1", "rna_0"] == 9.72


def test_maxquant_gives_its_lfq_intensities():
    table = read(files("maxquant"))["proteinGroups"]
    assert table.index.tolist() == [f"T{i}" for i in range(6)]
    assert table.columns.tolist() == [f"Z9ZZ{j:02}" for j in range(12) if j not in (3, 7)]
    assert table["Z9ZZ00"].fillna(-1).tolist()[:3] == [-1, 438352262, -1]


def test_a_note_is_escaped_for_a_narrow_console(monkeypatch):
    console = io.TextIOWrapper(io.BytesIO(), "cp1252", write_through=True)
    monkeypatch.setattr(sys, "stdout", console)
    assert read(files("non-utf8-stdout"))["a"].shape == (3, 2)
    assert len(align(files("non-utf8-stdout")).samples) == 3
    assert console.buffer.getvalue().count(rb"P\u03b1") == 2


def test_tcga_codes_are_missing():
    tables = read(files("tcga-not-available"))
    table = tables["data_clinical_patient"]
    assert table.shape == (6, 3) and table["OS_MONTHS"].dtype == float
    assert table.index[table["OS_MONTHS"].isna()].tolist() == ["TCGA-ZZ-9002"]
    smoker = align(tables).blocks["data_clinical_patient_bernoulli"]
    assert (smoker.schema.features, smoker.values.ravel().tolist()) == (("SMOKER",), [1, 0, 1, 0])


def test_a_10x_folder_is_split_by_feature_type():
    genes, antibodies = read(files("tenx-folder")).values()
    assert (genes.columns.tolist(), genes.values.toarray().tolist()) == (
        ["ZQA1", "ZQB2"],
        [[4, 0], [0, 1], [7, 0]],
    )
    assert (antibodies.columns.tolist(), antibodies.values.toarray().tolist()) == (
        ["ABZ1"],
        [[90], [12], [0]],
    )


def test_xenas_corner_does_not_make_samples_of_genes():
    with pytest.raises(InputError, match="--orientation protein_matrix=features"):
        read(files("xena-sample-corner"))
    assert read(files("xena-sample-corner"), orientation="features")["protein_matrix"].shape == (6, 12)
