import os
import socket
import threading
from contextlib import contextmanager
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import numpy as np
import pytest

from omixture import datasets, read, read_annotations
from omixture.data import align


@pytest.fixture
def published():
    if "OMIXTURE_DATA" not in os.environ:
        pytest.skip("OMIXTURE_DATA does not name the folder that holds the published files")
    return Path(os.environ["OMIXTURE_DATA"])


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("OMIXTURE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    return tmp_path / "cache"


@contextmanager
def serving(folder, monkeypatch):
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setattr(datasets, "BASE_URL", f"http://127.0.0.1:{server.server_port}/")
        try:
            yield
        finally:
            server.shutdown()


@pytest.mark.parametrize(
    ("load", "folder"), [(datasets.breast_tcga, "breast_tcga_mixomics"), (datasets.nutrimouse, "nutrimouse")]
)
def test_a_study_is_downloaded_once_and_matches_its_tables(load, folder, published, tmp_path, monkeypatch):
    with serving(published / "upstream", monkeypatch):
        load()
    with serving(tmp_path / "nothing", monkeypatch):
        study = load()
    for name, table in read(sorted((published / folder).glob("*.csv.gz"))).items():
        assert study.blocks[name].index.equals(table.index)
        assert study.blocks[name].columns.equals(table.columns)
        np.testing.assert_allclose(study.blocks[name], table, rtol=1e-4)
    assert study.annotations.equals(read_annotations(published / folder / "labels.csv"))
    assert align(study.blocks).samples.equals(study.annotations.index)
    assert "mixOmics" in repr(study)


def test_a_changed_file_is_refused(tmp_path, cache, monkeypatch):
    (tmp_path / "nutrimouse.rda").write_text("something else")
    with serving(tmp_path, monkeypatch), pytest.raises(datasets.DownloadError, match="not the published"):
        datasets.nutrimouse()
    assert not (cache / "nutrimouse.rda").exists()


def test_offline_the_message_says_what_to_put_where(cache, monkeypatch):
    # A port that is bound but not listening refuses connections.
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}/"
        monkeypatch.setattr(datasets, "BASE_URL", url)
        with pytest.raises(datasets.DownloadError) as caught:
            datasets.nutrimouse()
    assert f"Download {url}nutrimouse.rda and save it as {cache / 'nutrimouse.rda'}" in str(caught.value)
