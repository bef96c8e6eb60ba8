from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from examples import DEPTH, GROUP, N, every_family
from helpers import quick
from hypothesis import example, given, settings
from hypothesis import strategies as st
from scipy import sparse

import omixture as om
from omixture.families.base import FAMILIES
from omixture.results.storage import FORMAT_VERSION

pytestmark = pytest.mark.filterwarnings("ignore::omixture.ConvergenceWarning")


def sparse_blocks(rng):
    counts = sparse.csr_array(rng.poisson(0.5 + 4 * GROUP * [1, 1, 1, 0, 0, 0]))
    return {"rna": counts, "peaks": (counts > 1) * 1}, {"families": {"rna": "counts"}}


def lazy_blocks(rng):
    array = pytest.importorskip("dask.array")
    values = np.where(rng.random((N, 4)) < 0.1, np.nan, rng.normal(4 * GROUP, 1, (N, 4)))
    return {"x": array.from_array(values, (20, 4)), "y": rng.normal(GROUP, 1, (N, 3))}, {}


def odd_names(rng):
    ids = ["007", "=1+1", "a/b", "naïve 细胞", "NA", *(f"s {i}" for i in range(N - 5))]
    table = pd.DataFrame(rng.normal(3 * GROUP, 1, (N, 4)), ids, ["a", "a", "$x_$", "<b>/é"])
    return {"z": table, "model": table + 1, "my block (µ)": table.iloc[5:] * 2}, {"weights": {"z": 0.5}}


def one_feature(rng):
    return {"x": rng.normal(6 * GROUP)}, {"select_features": False}


CASES = {
    "every family": (every_family, 2, "gibbs"),
    "every family, variational": (every_family, 2, "cavi"),
    "sparse": (sparse_blocks, 2, "gibbs"),
    "lazy": (lazy_blocks, 2, "cavi"),
    "odd names": (odd_names, "auto", "gibbs"),
    "one cluster": (odd_names, 1, "gibbs"),
    "empty clusters": (one_feature, 6, "cavi"),
}


@pytest.fixture(scope="module", params=CASES)
def saved(request, tmp_path_factory):
    make, k, method = CASES[request.param]
    data, options = make(np.random.default_rng(0))
    fit = om.Mixture(data, k, **options).fit(
        method, draws=10, chains=2, cores=1, random_seed=1, progressbar=False
    )
    fit.save(path := tmp_path_factory.mktemp("saved") / "fit.nc")
    return fit, om.load(path), data


def test_no_family_is_left_out():
    tested = {type(family) for family in every_family(np.random.default_rng(0))[1]["families"].values()}
    built_in = [family for family in FAMILIES.values() if family.__module__.startswith("omixture.")]
    assert tested == {family for family in built_in if hasattr(family, "parameters")}


def test_the_draws_and_settings_come_back(saved):
    fit, loaded, _ = saved
    xr.testing.assert_equal(loaded.idata, fit.idata)
    assert loaded.draws.settings == fit.draws.settings
    assert repr(loaded.diagnose()) == repr(fit.diagnose())
    pd.testing.assert_frame_equal(loaded.probabilities, fit.probabilities)


def test_a_loaded_fit_gives_the_same_findings(saved, tmp_path):
    fit, loaded, data = saved
    exposure = {"rates": pd.Series(DEPTH)} if "rates" in data else None
    findings = [
        lambda f: f.uncertainty,
        lambda f: f.similarity(),
        lambda f: f.credible_ball().partitions,
        lambda f: f.markers(None),
        lambda f: f.relevance().to_frame(),
        lambda f: f.check().predictive,
        lambda f: f.predict(data, exposure),
        lambda f: f.impute().cells,
        lambda f: f.compare(fit).widths,
    ]
    for finding in findings:
        pd.testing.assert_frame_equal(finding(loaded), finding(fit))
    loaded.report(tmp_path / "report.html", fit.labels)
    assert f"in {N} samples" in (tmp_path / "report.html").read_text(encoding="utf-8")


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    model = om.Mixture(om.simulate(40).blocks, 2)
    fit = model.fit("gibbs", draws=20, chains=2, cores=1, random_seed=1, progressbar=False)
    fit.save(path := tmp_path_factory.mktemp("plain") / "fit.nc")
    return fit, path


def test_arviz_opens_the_file(plain):
    import arviz as az

    fit, path = plain
    with az.from_netcdf(path) as idata:
        pd.testing.assert_frame_equal(
            az.summary(idata, var_names="pi"), az.summary(fit.idata, var_names="pi")
        )


def test_a_loaded_fit_writes_back_to_anndata(plain):
    fit, path = plain
    target = pytest.importorskip("anndata").AnnData(
        obs=pd.DataFrame(index=fit.labels.index[::-1].astype(object))
    )
    om.load(path).write_back(target)
    assert target.obs["omixture"].astype(int).tolist() == fit.labels[::-1].tolist()
    np.testing.assert_array_equal(target.obsm["omixture_probabilities"], fit.probabilities[::-1])


def test_files_that_are_not_whole_fits_are_refused_clearly(plain, tmp_path):
    whole = plain[1].read_bytes()
    (tmp_path / "text.nc").write_text("sample,cluster")
    (tmp_path / "truncated.nc").write_bytes(whole[: len(whole) // 2])
    plain[0].idata.to_netcdf(tmp_path / "foreign.nc", engine="h5netcdf")
    xr.Dataset(attrs={"omixture_format": FORMAT_VERSION + 1}).to_netcdf(
        tmp_path / "newer.nc", engine="h5netcdf"
    )
    messages = dict.fromkeys(["absent", "text", "truncated"], "Cannot read")
    for name, message in (messages | {"foreign": "not one that", "newer": "Upgrade"}).items():
        with pytest.raises(om.InputError, match=message):
            om.load(tmp_path / f"{name}.nc")


def test_a_file_with_a_zeroed_tail_or_a_changed_number_is_refused(plain, tmp_path):
    whole, path = plain[1].read_bytes(), tmp_path / "damaged.nc"
    starts = [len(whole) - size for size in (1, 100, 4096, 50_000, len(whole) // 2)]
    starts.append(whole.rindex(b"GCOL") + 40)  # Within HDF5's heap of strings, which has no checksum.
    inside = whole.index(plain[0].idata["posterior"]["pi"].to_numpy().tobytes())
    changed = whole[:inside] + bytes(8) + whole[inside + 8 :]
    for content in [*(whole[:start].ljust(len(whole), b"\0") for start in starts), changed]:
        path.write_bytes(content)
        with pytest.raises(om.InputError, match="damaged, incomplete"):
            om.load(path)


def test_a_file_that_another_program_added_to_still_loads(plain, tmp_path):
    (path := tmp_path / "fit.nc").write_bytes(plain[1].read_bytes())
    xr.Dataset({"mine": ("x", [1.0])}).to_netcdf(path, mode="a", group="notes", engine="h5netcdf")
    pd.testing.assert_frame_equal(om.load(path).probabilities, plain[0].probabilities)


SUFFIXES = ["", "_feature", "_mean", "_mean_own", "_precision", "_row", "_factor", "_observed", "_shared"]
TEXT = st.text(st.characters(codec="utf-8"), max_size=4)
NAMES = st.one_of(
    st.sampled_from([f"rna{suffix}" for suffix in SUFFIXES]),
    st.sampled_from([".", "..", "z", "z_observed", "obs", "pi", "model", "data", "a b", "exact_labels"]),
    TEXT.filter(lambda name: name.strip() and not {"/", ":", "\0"} & set(name)),
)
DAYS = pd.date_range("2021-03-20", periods=12)
KINDS_OF_ID = [
    pd.RangeIndex(12), pd.Index(np.arange(12) - 2**62), pd.Index(np.arange(12, dtype=np.uint64) + 2**63),
    pd.Index(range(12), "Int32"), pd.Index(np.arange(12) / 4), DAYS, DAYS.as_unit("ns") + pd.Timedelta(1),
    DAYS.tz_localize("Europe/Paris"), DAYS.to_period(), DAYS - DAYS[0], pd.interval_range(0, 12),
    pd.Index(DAYS.date), pd.CategoricalIndex(list("abcdefghijkl")), pd.Index([*range(11), "a"]),
]  # fmt: skip
IDS = st.sampled_from(KINDS_OF_ID) | st.lists(TEXT, min_size=12, max_size=12, unique=True).map(pd.Index)


def round_trip(names, ids, features, path):
    rng, group = np.random.default_rng(0), np.arange(12)[:, None] % 2
    tables = {name: pd.DataFrame(rng.normal(8 * group, 1, (12, 2)), ids, features) for name in names}
    tables["counts"] = pd.DataFrame(rng.poisson(5, (12, 2)), ids)
    families = {"counts": om.Poisson(exposure=np.linspace(1, 2, 12)), names[0]: om.Normal(factors=1)}
    fit = quick(om.Mixture(tables, 2, families=families), draws=2, tune=0, chains=1, init=group[:, 0])
    fit.save(path, overwrite=True)
    loaded = om.load(path)
    pd.testing.assert_frame_equal(loaded.probabilities, fit.probabilities, check_freq=False)
    xr.testing.assert_equal(loaded.idata, fit.idata)
    for name, block in fit.draws.joint.data.blocks.items():
        np.testing.assert_array_equal(loaded.draws.joint.data.blocks[name].values, block.values)
    assert list(loaded.predict({names[0]: tables[names[0]]}).index) == list(fit.labels.index)
    return loaded


@pytest.mark.parametrize("ids", KINDS_OF_ID[1:], ids=lambda ids: str(ids.dtype))
def test_each_kind_of_id_comes_back(ids, tmp_path):
    found = round_trip(["rna"], ids, ["a", "b"], tmp_path / "fit.nc").labels.index
    assert list(found) == list(ids.map(str) if ids.dtype == object else ids)


@settings(max_examples=15)
@given(st.lists(NAMES, min_size=1, max_size=3, unique=True), IDS, st.lists(TEXT, min_size=2, max_size=2))
@example(["rna", "rna_feature", "rna_feature_observed"], DAYS, ["", "\0"])
@example([".", "..", "z"], DAYS, ["a", "a"])
@example(["rna", "rna_mean", "rna_row"], DAYS, ["a", "b"])
@example(["rna", "rna_factor"], DAYS, ["a", "b"])
def test_any_names_and_ids_come_back_or_are_refused_before_the_fit(tmp_path_factory, names, ids, features):
    try:
        round_trip(names, ids, features, tmp_path_factory.getbasetemp() / "names.nc")
    except om.InputError as error:
        assert "would both use the name" in str(error)
        assert {"rna", "rna_factor"} <= set(names) or {"rna", "rna_shared"} <= set(names)


def test_a_users_family_with_a_built_in_name_is_kept_apart(plain, tmp_path, monkeypatch):
    fit, path = plain
    monkeypatch.setattr("omixture.families.base.FAMILIES", registry := dict(FAMILIES))
    monkeypatch.setattr("omixture.results.storage.FAMILIES", registry)

    class Bernoulli(om.Bernoulli):
        def natural(self, *values):
            return 0 * super().natural(*values)

    def family_of(path, block):
        return type({o.name: o.family for o in om.load(path).draws.joint.observations}[block])

    assert family_of(path, "mutations") is om.Bernoulli
    assert family_of(Path(__file__).parents[1] / "released/format-1/gibbs.nc", "mutations") is om.Bernoulli
    assert om.load(path).contributions().evidence.equals(fit.contributions().evidence)

    own = om.Mixture({"m": GROUP * np.ones(3)}, 2, families={"m": Bernoulli()})
    own.fit("gibbs", draws=5, chains=1, progressbar=False).save(tmp_path / "own.nc")
    assert family_of(tmp_path / "own.nc", "m") is Bernoulli
    del registry[__name__, "Bernoulli"]
    with pytest.raises(om.InputError, match="Import the module"):
        om.load(tmp_path / "own.nc")
