"""Execute the notebooks, and fail on any error or warning in their output."""

import argparse
import os
import shutil
import sys
import tempfile
import time
from pathlib import Path

import nbformat
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError

import omixture as om

FOLDER = Path(__file__).parent
#: The notebooks that need published data, and its loader.
NEEDS = {"2-breast-cancer": "breast_tcga"}
#: Those that read a folder of files, which is copied from OMIXTURE_DATA.
FOLDERS = {"6-study-design": "miniacc"}


def use_local_data(cache):
    """Fill a cache from OMIXTURE_DATA, if that holds the published files, so that nothing is downloaded."""
    if folder := os.environ.get("OMIXTURE_DATA"):
        for file in Path(folder, "upstream").glob("*.rda"):
            shutil.copy(file, cache)
            os.environ["OMIXTURE_CACHE"] = cache


def source_folder(path):
    return Path(os.environ.get("OMIXTURE_DATA", ""), FOLDERS[path.stem])


def missing_data(path):
    """Return the reason why a notebook's data cannot be had, if it cannot."""
    if path.stem in FOLDERS and not source_folder(path).is_dir():
        return (
            f"Make the folder {FOLDERS[path.stem]} as the notebook says, and set OMIXTURE_DATA to its parent."
        )
    try:
        if path.stem in NEEDS:
            getattr(om.datasets, NEEDS[path.stem])()
    except om.datasets.DownloadError as error:
        return str(error)
    return None


def execute(path, write):
    """Run a notebook in a temporary folder. Return what went wrong, if anything did."""
    notebook = nbformat.read(path, as_version=4)
    with tempfile.TemporaryDirectory() as folder:
        if path.stem in FOLDERS:
            shutil.copytree(source_folder(path), Path(folder, FOLDERS[path.stem]))
        client = NotebookClient(
            notebook,
            timeout=900,
            record_timing=False,
            coalesce_streams=True,
            extra_arguments=["--log-level=ERROR"],
        )
        try:
            client.execute(cwd=folder)
        except CellExecutionError as error:
            return str(error)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    if stray := [output.text for output in outputs if output.get("name") == "stderr"]:
        return "".join(stray)
    if write:
        notebook.metadata = {"kernelspec": notebook.metadata.kernelspec, "language_info": {"name": "python"}}
        nbformat.write(notebook, path)
    return None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="paths, or the starts of names, such as 2; by default, all")
    parser.add_argument("--write", action="store_true", help="store the output in the notebooks")
    options = parser.parse_args()
    paths = []
    for name in options.names or [""]:
        if not (found := sorted(p for p in FOLDER.glob("*.ipynb") if p.name.startswith(Path(name).name))):
            parser.error(f"no notebook's name starts with {name!r}")
        paths += found

    failed = False
    with tempfile.TemporaryDirectory() as cache:
        use_local_data(cache)
        for path in paths:
            started = time.perf_counter()
            if reason := missing_data(path):
                result = f"skipped. {reason}"
            elif problem := execute(path, options.write):
                result, failed = f"FAILED\n{problem}", True
            else:
                result = f"ran in {time.perf_counter() - started:.0f} s"
            print(f"{path.name}: {result}", flush=True)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
