"""Fits that a release saved still open, whole.

Each folder of `released/` holds fits of simulated data in one format, and what the release that wrote them
found: a `.csv` of probabilities, followed by the predictions for `new/`, and sums of three summaries by block.
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import omixture as om

FITS = sorted((Path(__file__).parents[1] / "released").glob("*/*.nc"))


@pytest.fixture(scope="module", params=FITS, ids=lambda path: f"{path.parent.name}-{path.stem}")
def path(request):
    return request.param


def probabilities_and_predictions(fit, folder):
    new = om.read(sorted((folder / "new").glob("*.csv")), quiet=True)
    return pd.concat([fit.probabilities, fit.predict(new)])


def test_probabilities_and_predictions_are_unchanged(path):
    expected = pd.read_csv(path.with_suffix(".csv"), index_col=0)
    found = probabilities_and_predictions(om.load(path), path.parent)
    assert list(found.index) == list(expected.index)
    assert_allclose(found, expected, atol=1e-8)


def test_the_draws_are_unchanged(path):
    fit, saved = om.load(path), xr.load_datatree(path)
    for group in ("posterior", "membership", "observed_data"):
        xr.testing.assert_equal(fit.idata[group].to_dataset(), saved[group].to_dataset())


def test_summaries_are_unchanged(path):
    """The probabilities are all near 0 or 1, so it takes the evidence to show a misread profile."""
    fit, expected = om.load(path), json.loads((path.parent / "summaries.json").read_text())[path.stem]
    markers = fit.markers(None)
    assert_allclose(fit.contributions().evidence.sum(), expected["evidence"], rtol=1e-7)
    assert_allclose(fit.relevance().groupby("block", sort=False).sum(), expected["relevance"], rtol=1e-6)
    assert_allclose(markers["effect"].abs().groupby(markers["block"], sort=False).sum(), expected["markers"])


def test_it_reports_imputes_and_saves_again(path, tmp_path):
    fit = om.load(path)
    fit.report(tmp_path / "report.html")
    assert "in 70 samples" in (tmp_path / "report.html").read_text(encoding="utf-8")
    assert np.isfinite(fit.impute().filled("protein")).all(axis=None)
    fit.save(tmp_path / "again.nc")
    again = om.load(tmp_path / "again.nc")
    xr.testing.assert_equal(again.idata, fit.idata)
    pd.testing.assert_frame_equal(*(probabilities_and_predictions(f, path.parent) for f in (again, fit)))


def test_log_likelihoods_change_only_for_log_normalised_counts(path):
    """Format 1 has the density of their logs. It becomes the probability of the counts, which is far lower."""
    fit, saved = om.load(path), xr.load_datatree(path)
    change = (fit.idata["log_likelihood"]["data"] - saved["log_likelihood"]["data"]).to_numpy()
    reads = fit.draws.joint.observations[-1]
    if not isinstance(reads.family, om.LogCounts):
        assert not change.any()
        return
    counts = reads.block.values
    depth = (counts.sum(axis=1, keepdims=True) + 1) / (counts.mean(axis=0).sum() + 1)
    assert_allclose(np.ptp(change, axis=(0, 1)), 0, atol=1e-9)
    # With counts near ten, rounding changes little beyond the Jacobian.
    assert np.median(abs(change[0, 0] + np.log(depth + counts).sum(axis=1))) < 0.2
