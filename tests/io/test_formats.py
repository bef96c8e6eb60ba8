"""Each known format, as its publisher writes it. In the texts here, "|" stands for a tab."""

import gzip
import re
import zipfile

import anndata
import h5py
import numpy as np
import openpyxl
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from omixture import read, read_annotations
from omixture.data import align
from omixture.data.conforming import conform
from omixture.errors import InputError

NAN = np.nan


@pytest.fixture
def tabbed(write):
    return lambda text, name="x.txt": write(text.replace("|", "\t"), name)


def assert_holds(table, samples, features, values):
    assert (table.index.tolist(), table.columns.tolist()) == (list(samples), list(features))
    dense = table.to_numpy(float) if isinstance(table, pd.DataFrame) else table.values.toarray()
    assert_array_equal(dense, values)


# Each holds the samples A and B, and the features u and v.
MATRICES = {
    "cBioPortal, Entrez first": "Entrez_Gene_Id|Hugo_Symbol|A|B\n7|u|1|3\n8|v|2|4\n",
    "cBioPortal, no symbol": "Hugo_Symbol|Entrez_Gene_Id|Cytoband|A|B\nu|7|1p1|1|3\n|v|1p2|2|4\n||1q|5|6\n",
    "cBioPortal, generic assay": "ENTITY_STABLE_ID|NAME|DESCRIPTION|URL|A|B\nu|1|x|NA|1|3\nv|2|y|NA|2|4\n",
    "Firehose methylation": (
        "Hybridization REF|A|A|A|A|B|B|B|B\n"
        "Composite Element REF" + "|Beta_value|Gene_Symbol|Chromosome|Genomic_Coordinate" * 2 + "\n"
        "u|1|K|1|500|3|K|1|500\nv|2|L|X|900|4|L|X|900\n"
    ),
    "Firehose RSEM": (
        "Hybridization REF|A|A|A|B|B|B\ngene_id" + "|raw_count|scaled_estimate|transcript_id" * 2 + "\n"
        "u|1|0.1|t1,t2|3|0.3|t1,t2\nv|2|0.2|t3|4|0.4|t3\n"
    ),
    "GEO series": (
        '!Series_title|"A study"\n\n!Sample_title|"x"|"y"\n!Sample_type|"RNA"|"RNA"\n!series_matrix_table_begin\n'
        '"ID_REF"|"A"|"B"\n"u"|1|3\n"v"|2|4\n!series_matrix_table_end\n'
    ),
    "GEO data set": (
        "^DATASET = GDS0\n!dataset_title = x\n#ID_REF = probe\n!dataset_table_begin\n"
        "ID_REF|IDENTIFIER|A|B\nu|K|1|3\nv|L|2|4\n!dataset_table_end\n"
    ),
    "GEO, bare p-values": "ID_REF|A|Detection Pval|B|Detection Pval\nu|1|0|3|0.1\nv|2|0.5|4|0\n",
    "GEO, through R": "PROBE_ID|A|Detection.Pval|B|Detection.Pval.1\nu|1|0|3|0.1\nv|2|0.5|4|0\n",
    "GenomeStudio": (
        "TargetID|A.Signal_A|A.AVG_Beta|A.Intensity|B.Signal_A|B.AVG_Beta|B.Intensity|MAPINFO\n"
        "u|9|1|9|9|3|9|5\nv|9|2|9|9|4|9|6\n"
    ),
    "GCT 1.3, narrow": "#1.3\n2|2|0|1\nid|A|B\nage|50|60\nu|1|3\nv|2|4\n",
    "GCT 1.3, GTEx": "#1.3\n2|2|2|0\nid|Name|Description|A|B\n0|u|K|1|3\n1|v|L|2|4\n",
    "MaxQuant sites": (
        "Proteins|Localization prob|Intensity|Intensity___1|Intensity A|Intensity A___1|Intensity B|id\n"
        "u|0.9|4|4|1|1|3|0\nv|0.8|6|6|2|2|4|1\n"
    ),
    "GCT 1.2, padded": "#1.2|||\n2|2||\nNAME|Description|A|B\nu|na|1|3\nv|7|2|4\n",
    "GISTIC lesions": (
        "Unique Name|Descriptor|Wide Peak Limits|q values|Broad or Focal|Amplitude Threshold|A|B|\n"
        "u|1p3 |chr1:1-2|0.02||0: t<0.1; 1: t>0.9|1|3|\nv|2q1|chr2:1-2|0.01||0: t<0.1; 1: t>0.9|2|4|\n"
        "u - CN values|1p3|chr1:1-2|0.02||Actual Copy Change Given|0.5|0.1|\n"
    ),
    "featureCounts of STAR": (
        "Geneid|Chr|Start|End|Strand|Length|x/A_Aligned.sortedByCoord.out.bam|x/B.sorted.bam\n"
        "u|1|1|2|+|9|1|3\nv|1;1|1;5|2;7|-;-|9|2|4\n"
    ),
    "STAR, merged": "|A|B\nN_unmapped|9|9\nN_multimapping|9|9\nN_noFeature|9|9\nN_ambiguous|9|9\nu|1|3\nv|2|4\n",
    "MaxQuant intensities": (
        "Protein IDs|Intensity|Intensity A|Intensity B|iBAQ peptides|Only identified by site|Evidence IDs\n"
        "u|4|1|3|5||" + "1;" * 70_000 + "\nv|6|2|4|5||1\nw|2|1|1|5|+|2\nREV__y|2|1|1|5||3\n"
    ),
    "long": "group|gene|Sample ID|count\ng|u|A|1\ng|u|B|3\ng|v|B|4\ng|v|A|2\n",
}


@pytest.mark.parametrize("text", MATRICES.values(), ids=MATRICES)
def test_a_format_gives_only_its_data(tabbed, text):
    assert_holds(read(tabbed(text))["x"], "AB", "uv", [[1, 2], [3, 4]])


def test_a_layer_chooses_among_measures(tabbed):
    path = tabbed(MATRICES["Firehose RSEM"])
    assert "can choose 'scaled_estimate'." in " ".join(read(path).notes)
    assert_holds(read(path, layer="scaled_estimate")["x"], "AB", "uv", [[0.1, 0.2], [0.3, 0.4]])
    with pytest.raises(InputError, match=r"no layer 'tpm'\. It has 'raw_count', 'scaled_estimate'"):
        read(path, layer={"x": "tpm"})


def test_maxquant_channels_are_samples_and_their_sums_are_not(tabbed):
    names = [
        f"Reporter intensity {kind}{channel}"
        for kind in ("corrected ", "", "count ")
        for channel in ("1", "1 a", "1 b")
    ]
    path = tabbed("|".join(["Protein IDs", *names]) + "\nu|5|0|5|7|3|4|2|1|1\nv|3|1|2|4|2|2|2|1|1\n")
    assert_holds(read(path)["x"], ["1 a", "1 b"], "uv", [[NAN, 1], [5, 2]])
    assert_holds(read(path, layer="reporter intensity")["x"], ["1 a", "1 b"], "uv", [[3, 2], [4, 2]])


# The file's name, its block, and its text, with {} for the values of u and v.
ONE_SAMPLE = {
    "HTSeq": ("{}.htseq.counts", "counts", "u|{}\nv|{}\n__no_feature|9\n__alignment_not_unique|9\n"),
    "HTSeq with names": ("{}.txt", "counts", "u|K|{}\nv|L|{}\n__no_feature||9\n__ambiguous||9\n"),
    "STAR": (
        "{}/ReadsPerGene.out.tab",
        "counts",
        "N_unmapped|9|9|9\nN_ambiguous|9|8|7\nu|{}|0|0\nv|{}|0|0\n",
    ),
    "GDC": (
        "{}.rna_seq.augmented_star_gene_counts.tsv",
        "counts",
        "# gene-model: GENCODE v36\n"
        "gene_id|gene_name|gene_type|unstranded|stranded_first|stranded_second|tpm_unstranded\n"
        "N_unmapped|||9|9|9|\nu|K|lncRNA|{}|0|0|0.5\nv|L|lncRNA|{}|0|0|0.5\n",
    ),
    "GDC miRNA": (
        "{}.txt",
        "mirna",
        "miRNA_ID|read_count|reads_per_million_miRNA_mapped|cross-mapped\nu|{}|0.5|N\nv|{}|0.5|Y\n",
    ),
    "featureCounts": (
        "{}.txt",
        "counts",
        "Geneid|Chr|Start|End|Strand|Length|{2}.bam\nu|1|1|2|+|9|{0}\nv|1|1|2|+|9|{1}\n",
    ),
    "Salmon": (
        "{}/quant.sf",
        "counts",
        "Name|Length|EffectiveLength|TPM|NumReads\nu|9|8|0.5|{}\nv|9|8|0.5|{}\n",
    ),
    "GEO": ("{}.txt", "values", "ID_REF|VALUE|ABS_CALL|DETECTION P-VALUE\nu|{}|P|0.1\nv|{}|A|0.5\n"),
}


@pytest.mark.parametrize(("name", "block", "text"), ONE_SAMPLE.values(), ids=ONE_SAMPLE)
def test_files_of_one_sample_make_one_block(tabbed, name, block, text):
    paths = [
        tabbed(text.format(1, 2, "A"), name.format("A")),
        tabbed(text.format(3, 4, "B"), name.format("B")),
    ]
    assert_holds(read(paths)[block], "AB", "uv", [[1, 2], [3, 4]])
    assert_holds(read({"rna": paths})["rna"], "AB", "uv", [[1, 2], [3, 4]])


def test_files_of_one_sample_must_agree(tabbed):
    first, other = (
        tabbed("cg00000001|0.5\ncg00000002|NA\n", "A.txt"),
        tabbed("cg00000001|0.5\ncg00000003|1\n"),
    )
    assert_holds(read(first)["values"], "A", ["cg00000001", "cg00000002"], [[0.5, NAN]])
    with pytest.raises(InputError, match="list different features"):
        read([first, other])
    with pytest.raises(InputError, match="both the sample 'A'"):
        read([first, first])


MAF = "Hugo_Symbol|Variant_Classification|Tumor_Sample_Barcode|HGVSp\n"


def test_silent_variants_do_not_count_and_their_samples_stay(tabbed):
    variants = "v|Nonsense_Mutation|A|p1\nv|Frame_Shift_Del|A\nu|Splice_Site|B|\n"
    variants += "u|Silent|A|\nw|3'UTR|C|\nUnknown|x|B|\n"
    table = read(tabbed("#sequenced_samples: A B C D\n" + MAF + variants, "x.maf"))["x"]
    assert_holds(table, "ABCD", "uv", [[0, 1], [1, 0], [0, 0], [0, 0]])
    xena = (
        "sample|chr|alt|gene|effect\nA|1|T|u|missense_variant;splice_region_variant\nB|1|T|u|intron_variant\n"
    )
    assert_holds(read(tabbed(xena))["x"], "AB", "u", [[1], [0]])


def test_mafs_of_one_sample_make_one_block(tabbed):
    rows = ["v|Missense_Mutation|A|\n", "u|Missense_Mutation|B|\n", "u|Silent|C|\n"]
    paths = [tabbed(MAF + row, f"{i}.maf") for i, row in enumerate(rows)]
    assert_holds(read(paths)["mutations"], "ABC", "uv", [[0, 1], [1, 0], [0, 0]])


def test_a_long_table_may_have_gaps_and_text(tabbed, tmp_path):
    path = tabbed(
        "sample|feature|value|view\nA|u|1.5|rna\nB|v|2|rna\nA|sex|f|clinic\nB|sex|m|clinic\nA|age|9|clinic\n"
    )
    pd.read_csv(path, sep="\t").to_parquet(tmp_path / "x.parquet")
    for tables in (read(path), read(tmp_path / "x.parquet")):
        assert_holds(tables["rna"], "AB", "uv", [[1.5, NAN], [NAN, 2]])
        assert tables["clinic"]["sex"].tolist() == ["f", "m"]
        assert_array_equal(tables["clinic"]["age"], [9, NAN])


def test_a_wide_table_is_not_taken_for_a_long_one(tabbed):
    assert_holds(
        read(tabbed("id|protein|count\nA|1|2\nB|3|4\n"))["x"], "AB", ["protein", "count"], [[1, 2], [3, 4]]
    )


CLINICAL = {
    "cBioPortal's site": "Study ID|Patient ID|Sample ID|age|stage\ns|p|A|50|I\ns|q|B|60|NA\n",
    "GDC": (
        "case_id|case_submitter_id|project_id|age|stage|treatment\n"
        "1f|A|x|50|I|drug\n1f|A|x|50|I|rays\n2e|B|x|60|not reported|drug\n2e|B|x|60|'--|rays\n"
    ),
    "TCGA": (
        "bcr_patient_uuid|bcr_patient_barcode|age|stage\nbcr_patient_uuid|bcr_patient_barcode|years|grade\n"
        "CDE_ID:|CDE_ID:2003301|CDE_ID:1|CDE_ID:2\n1f|A|50|I\n2e|B|60|[Discrepancy]\n"
    ),
    "Firehose": "Hybridization REF|A|B\nComposite Element REF|value|value\nage|50|60\nstage|I|NA\n",
    "LinkedOmics": "attrib_name|A|B\nage|50|60\nstage|I|NA\n",
}


@pytest.mark.parametrize("text", CLINICAL.values(), ids=CLINICAL)
def test_a_clinical_file_is_the_same_as_data_and_as_annotations(tabbed, text):
    for table in (read(tabbed(text))["x"], read_annotations(tabbed(text))):
        assert table.fillna("").to_dict() == {"age": {"A": 50, "B": 60}, "stage": {"A": "I", "B": ""}}


def test_annotations_lose_their_units_and_keep_their_words(tabbed):
    table = read_annotations(
        tabbed("id|age|bmi|Remarks\ntype|CON|CON|CAT\nA|50|22.5|sites 1\nB|60|24.5|1,2\n")
    )
    assert table.loc["B"].tolist() == [60, 24.5, "1,2"] and len(table) == 2


def test_a_header_below_comments_may_recur_as_a_value(tabbed):
    table = read_annotations(tabbed("#Patient|Drug\n#1|1\nPATIENT_ID|CHEMO\nA|CHEMO\nB|NONE\n"))
    assert table.to_dict() == {"CHEMO": {"A": "CHEMO", "B": "NONE"}}


def test_dates_in_parquet_are_text_as_in_a_csv_file(tmp_path):
    pd.DataFrame({"id": ["A", "B"], "seen": pd.to_datetime(["2020-01-31", None])}).to_parquet(
        tmp_path / "x.pq"
    )
    assert read_annotations(tmp_path / "x.pq")["seen"].fillna("").tolist() == ["2020-01-31", ""]


def test_an_extension_outweighs_the_corner(tabbed):
    assert_holds(read(tabbed("Sample_ID|A|B\nu|1|3\nv|2|4\n", "x.cct"))["x"], "AB", "uv", [[1, 2], [3, 4]])


def test_a_parquet_column_of_lists_is_refused(tmp_path):
    pd.DataFrame({"id": ["A"], "u": [[1, 2]]}).to_parquet(tmp_path / "x.parquet")
    with pytest.raises(InputError, match="column 'u' holds list"):
        read(tmp_path / "x.parquet")


REFUSED = {
    "line 2: it promises 3 rows and 2 samples, but the file has 2 and 2": "#1.2\n3|2\nName|D|A|B\nu|x|1|3\nv|x|2|4\n",
    "line 2: a GCT file gives its numbers": "#1.2\nName|D|A|B\nu|x|1|3\n",
    "line 1: the first row holds the values of 'u'": "u|5|6|7\nv|1|2|3\n__no_feature|9|9|9\n",
    "line 4: sample 'A' already has a value of 'u', in line 2": "sample|feature|value\nA|u|1\nA|v|2\nA|u|3\n",
    "line 3: 'Tumor_Sample_Barcode' is empty": MAF + "u|Silent|A|\nv|Silent",
    "only annotations": "Hugo_Symbol|Entrez_Gene_Id\nu|7\nv|8\n",
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_broken_format_is_refused_with_the_place(tabbed, message):
    with pytest.raises(InputError, match=message):
        read(tabbed(REFUSED[message]))


ID_COLUMNS = {
    "whole numbers": {"SampleID": [7, 9, 8], "u": [0.5, 1.5, 2.5]},
    "last": {"u": [0.5, 1.5, 2.5], "Patient No.": [7, 9, 8]},
    "after a repeating column": {"site": list("xxy"), "sample": ["7", "9", "8"], "u": [0.5, 1.5, 2.5]},
}


@pytest.mark.parametrize("index", [True, False])
@pytest.mark.parametrize("columns", ID_COLUMNS.values(), ids=ID_COLUMNS)
def test_every_kind_of_file_finds_the_same_ids(tmp_path, columns, index):
    frame = pd.DataFrame(columns)
    frame.to_csv(tmp_path / "a.csv", index=index)
    frame.to_excel(tmp_path / "b.xlsx", index=index)
    frame.to_parquet(tmp_path / "c.parquet", index=None if index else False)
    for table in read(sorted(tmp_path.iterdir())).values():
        assert table["u"].to_dict() == {"7": 0.5, "9": 1.5, "8": 2.5}
        assert table.shape[1] == len(columns) - 1


# Single cells

COUNTS = np.array([[4, 0, 90], [0, 1, 12]])
TYPES = ["Gene Expression", "Gene Expression", "Antibody Capture"]


@pytest.mark.parametrize("version", [2, 3])
def test_a_10x_h5_file(tmp_path, version):
    matrix, ids, names = sparse.csc_array(COUNTS.T), [b"E1", b"E2", b"CD3"], [b"u", b"v", b"w"]
    features = {
        "features/id": ids,
        "features/name": names,
        "features/feature_type": [t.encode() for t in TYPES],
    }
    with h5py.File(tmp_path / "x.h5", "w") as file:
        group = file.create_group("matrix" if version == 3 else "GRCh38")
        group.update({part: getattr(matrix, part) for part in ("data", "indices", "indptr", "shape")})
        fields = features if version == 3 else {"genes": ids, "gene_names": names}
        group.update({key: np.array(text) for key, text in (fields | {"barcodes": [b"A", b"B"]}).items()})
    tables = read(tmp_path / "x.h5")
    if version == 2:
        assert_holds(tables["x"], "AB", "uvw", COUNTS)
    else:
        assert_holds(tables["gene_expression"], "AB", "uv", COUNTS[:, :2])
        assert_holds(tables["antibody_capture"], "AB", ["CD3"], COUNTS[:, 2:])


def test_a_10x_matrix_finds_its_lists_by_their_prefix(write):
    matrix = "%%MatrixMarket matrix coordinate integer general\n%\n2 3 2\n1 1 4\n2 3 7\n"
    path = write(gzip.compress(matrix.encode()), "GSM1_matrix.mtx.gz")
    write(gzip.compress(b"E1\tNA\nE2\tv\n"), "GSM1_genes.tsv.gz")
    with pytest.raises(InputError, match=r"needs GSM1_barcodes\.tsv"):
        read(path)
    write("A\nB\n", "GSM1_barcodes.tsv")
    with pytest.raises(InputError, match="3 barcodes, but 2 and 2 are listed"):
        read(path)
    write("A\nB\nC\n", "GSM1_barcodes.tsv")
    assert_holds(read({"rna": path})["rna"], "ABC", ["NA", "v"], [[4, 0], [0, 0], [0, 7]])


@pytest.fixture
def cite(tmp_path):
    adata = anndata.AnnData(pd.DataFrame(COUNTS / 2, list("AB"), list("uvw")))
    adata.layers["counts"], adata.var["feature_types"] = sparse.csr_matrix(COUNTS), TYPES
    adata.raw = adata[:, 1:].copy()
    adata.write_h5ad(tmp_path / "cite.h5ad")
    return tmp_path / "cite.h5ad"


def test_each_feature_type_takes_its_own_layer(cite):
    tables = read(cite, layer={"gene_expression": "counts"})
    assert_holds(tables["gene_expression"], "AB", "uv", COUNTS[:, :2])
    assert_holds(tables["antibody_capture"], "AB", "w", COUNTS[:, 2:] / 2)
    assert_holds(read(cite, layer="raw")["gene_expression"], "AB", "v", COUNTS[:, 1:2] / 2)
    with pytest.raises(InputError, match="only 'antibody_capture', 'gene_expression' can have one"):
        read(cite, layer={"cite": "counts"})


def test_a_fit_of_a_whole_anndata_predicts_from_its_file(cite):
    (block,) = align({"cite": anndata.read_h5ad(cite)}).blocks.values()
    assert_array_equal(conform(cite, [block.schema]).blocks["cite"].values, COUNTS / 2)


# Workbooks


@pytest.fixture
def workbook(tmp_path):
    def save(merge=(), **cells):
        book = openpyxl.Workbook()
        for row in (["Table 1"], ["sample", "site", "age"], ["A", "x", 50], ["B", "y", 60]):
            book.active.append(row)
        book.active.title = "clinic"
        for address, value in cells.items():
            book.active[address] = value
        for cells in merge:
            book.active.merge_cells(cells)
        book.save(tmp_path / "x.xlsx")
        return tmp_path / "x.xlsx"

    return save


def test_a_cell_merged_downwards_fills_its_rows(workbook, capsys):
    assert read_annotations(workbook(["A1:C1", "B3:B4"]))["site"].tolist() == ["x", "x"]
    assert "merged cells gave their value to each of their rows: 'B3:B4'" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"merge": ["B4:C4"]}, "B4:C4 are merged"),
        ({"C4": "=C3+1"}, "cell C4: the formula has no stored value"),
    ],
)
def test_cells_whose_values_are_unknown_are_refused(workbook, change, message):
    with pytest.raises(InputError, match=f"sheet 'clinic'.*{message}"):
        read(workbook(**change))


def test_a_formula_reads_as_its_stored_value_unless_that_is_a_placeholder(workbook, tmp_path):
    def storing(value):
        with (
            zipfile.ZipFile(workbook(C4="=C3+1")) as source,
            zipfile.ZipFile(tmp_path / "y.xlsx", "w") as copy,
        ):
            for name in source.namelist():
                copy.writestr(name, re.sub(rb"<v ?/>|<v></v>", b"<v>%d</v>" % value, source.read(name)))
        return tmp_path / "y.xlsx"

    assert read(storing(51))["clinic"]["age"].tolist() == [50, 51]
    with pytest.raises(InputError, match="no stored value"):
        read(storing(0))


@pytest.mark.parametrize("name", ["1-Mar", "Sep-02", "2024-03-01", "01/03/2024", "45352"])
def test_a_gene_that_became_a_date_is_noted(tabbed, name):
    assert f"Excel changed: '{name}'" in read(tabbed(f"gene|A|B\nOCT4|1|2\n{name}|3|4\nDEC1|5|6\n")).notes[-1]


# Orientation

GENES = [f"{letter}QZ{j}" for j, letter in enumerate("ABCDEFGHIJKLMNOPQRST")]
LINES = ["HeLa", "MCF7", "Jurkat", "K562"]
CODES = [f"X7-{i:04}" for i in range(30)]


def matrix(rows, columns, corner=""):
    return pd.DataFrame(0.5, pd.Index(rows, name=corner), columns).to_csv()


@pytest.mark.parametrize(
    "text",
    [
        matrix(GENES, LINES),
        matrix(GENES, CODES),
        matrix(GENES, CODES, "sample"),
        matrix([f"M{j}" for j in range(50)], CODES),
        matrix([f"S{i}" for i in range(5)], GENES, "gene"),
        "ID,Gene symbol,liver,lung,skin\nA_1,K,1,2,3\nA_2,L,4,5,6\n",
    ],
    ids=["tall", "codes across", "Xena", "two series", "contradiction", "gene symbols"],
)
def test_an_unknown_orientation_is_asked_for(write, text):
    with pytest.raises(InputError, match=r"nothing in it says which are the samples.*--orientation x="):
        read(write(text))


@pytest.mark.parametrize(
    ("rows", "columns", "corner"),
    [
        (LINES, GENES, ""),
        (CODES, GENES, ""),
        (GENES, LINES, "sample"),
        (GENES, CODES, "patient"),
        (range(30), range(5), ""),
        ([f"TCGA-ZZ-{i:04}" for i in range(5)], GENES, "Hugo_Symbol"),
    ],
)
def test_samples_in_rows_need_no_option(write, rows, columns, corner):
    assert read(write(matrix(rows, columns, corner)))["x"].index.tolist() == list(map(str, rows))


@pytest.mark.parametrize("turn", [False, True])
def test_files_are_never_joined_on_their_genes(write, turn):
    axes = [(GENES, LINES), (GENES, ["liver", "lung", "skin"])]
    paths = [write(matrix(*own[:: -1 if turn else 1]), f"{i}.csv") for i, own in enumerate(axes)]
    with pytest.raises(InputError, match="share no sample ID" if turn else "which are the samples"):
        align(paths)
