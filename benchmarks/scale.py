"""The largest inputs, each in a process of its own so that its peak memory is its own."""

import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from measure import best_time, in_own_process, show, watched
from scenarios import clustered, single_cells
from sklearn.metrics import adjusted_rand_score

import omixture as om


def dense(n, p, factors):
    rng = np.random.default_rng(1)
    sizes = (p * 7 // 10, p // 10, p // 5)
    blocks, labels = clustered(rng, n, 5, factors=factors, informative=0.1, effect=0.7, sizes=sizes)
    return blocks, labels, {"k": 5}, None


def cells(n):
    return *single_cells(n), {"k": 10, "families": {"rna": "counts"}}, "cavi"


CASES = {
    "20,000 x 500": (dense, 20_000, 500, 0),
    "20,000 x 500, correlated": (dense, 20_000, 500, 3),
    "500 x 50,000": (dense, 500, 50_000, 0),
    "500 x 50,000, correlated": (dense, 500, 50_000, 3),
    "1,000,000 x 2,020, sparse": (cells, 1_000_000),
}


def one_case(name):
    make, *arguments = CASES[name]
    blocks, labels, options, method = make(*arguments)
    with watched() as used:
        fit = om.Mixture(blocks, **options).fit(method, random_seed=1, progressbar=False)
    settings = fit.draws.settings
    row = {"input": name, "method": fit.method, "draws x thin": f"{settings['draws']} x {settings['thin']}"}
    row |= {"seconds": used.seconds, "peak GB": used.peak, "ARI": adjusted_rand_score(labels, fit.labels)}
    return row | {"diagnosis": "ok" if fit.diagnose().ok else "warns"}


def large():
    show("Default fits of large inputs", (in_own_process(one_case, name) for name in CASES))


def _timed(run):
    with watched() as used:
        result = run()
    return result, used.seconds


def _proteomics():
    rng = np.random.default_rng(1)
    values = clustered(rng, 300, 3, factors=10, informative=0.1, sizes=(5000, 1, 1))[0]["first"]
    values[rng.random(values.shape) < 0.3] = np.nan
    for rows in (60, 300):  # The first loads the kernels.
        model = om.Mixture({"protein": values[:rows, : rows * 50 // 3]}, "auto")
        fit, fitting = _timed(partial(model.fit, random_seed=1, progressbar=False))
        imputing = _timed(fit.impute)[1]
    return {"fit of 300 x 5,000, 30% missing": fitting, "imputing those cells": imputing}


def _report():
    for n in (1000, 50_000):
        blocks, _, options, method = cells(n)
        fit = om.Mixture(blocks, **options).fit(method, random_seed=1, progressbar=False)
        with tempfile.TemporaryDirectory() as folder:
            seconds = _timed(partial(fit.report, Path(folder, "report.html")))[1]
    return {"report on 50,000 x 2,020 sparse cells": seconds}


def summaries():
    times = in_own_process(_proteomics) | in_own_process(_report)
    show("Seconds for large summaries", [{"task": name, "seconds": value} for name, value in times.items()])


def command_line():
    def seconds(*arguments, repeats=1, **environment):
        command = [sys.executable, "-m", "omixture", *arguments]
        options = {"cwd": folder, "env": os.environ | environment, "check": True, "capture_output": True}
        return best_time(lambda: subprocess.run(command, **options), repeats)

    with tempfile.TemporaryDirectory() as folder:
        caches = {
            "NUMBA_CACHE_DIR": f"{folder}/numba",
            "PYTENSOR_FLAGS": f"base_compiledir={folder}/pytensor",
        }
        times = {"omixture --help": seconds("--help", repeats=3)}
        times["omixture demo, compiling"] = seconds("demo", MPLCONFIGDIR=f"{folder}/fonts", **caches)
        times["omixture demo"] = seconds("demo", MPLCONFIGDIR=f"{folder}/fonts", **caches)
        table = pd.DataFrame(np.random.default_rng(0).normal(size=(500, 20_000)).round(4))
        table, path = table.rename(index="S{}".format, columns="gene{}".format), Path(folder, "rna.csv")
        for rows, written in {"samples": table, "features": table.T}.items():
            written.to_csv(path)
            times[f"reading 500 x 20,000, {rows} in rows"] = best_time(
                lambda r=rows: om.read(path, orientation=r, quiet=True), 1
            )
    show("Seconds to start and to read", [{"task": name, "seconds": value} for name, value in times.items()])
