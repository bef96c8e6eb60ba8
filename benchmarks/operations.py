"""Every public operation, through Python, `pm.sample` and the command line, on several shapes."""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from measure import in_own_process, show, watched
from scenarios import clustered

import omixture as om

#: name: (samples, features). `wide` and `tall` are `medium` with ten times one of the two.
SHAPES = {"small": (60, 30), "medium": (400, 200), "wide": (400, 2000), "tall": (4000, 200)}
SHORT = {"draws": 20, "tune": 10, "chains": 1, "random_seed": 1, "progressbar": False}


def tables(n, p, k, missing):
    rng = np.random.default_rng(7)
    blocks, _ = clustered(rng, n, k, factors=2, sizes=(p // 2, p // 4, p // 4))
    blocks["second"] = rng.normal(size=(n, p // 4))
    gaps = {name: np.where(rng.random(x.shape) < missing, np.nan, x) for name, x in blocks.items()}
    return {
        name: pd.DataFrame(x).rename(index="S{}".format, columns=f"{name}{{}}".format)
        for name, x in gaps.items()
    }


def plain_pymc(model):
    import pymc as pm

    with model.to_pymc():
        pm.sample(20, tune=10, chains=1, step=om.gibbs_steps(), quiet=True, compute_convergence_checks=False)


def one_input(shape, k, missing):
    data, found = tables(*SHAPES[shape], k, missing), {}

    def run(name, operation):
        with watched() as used:
            result = operation()
        found[name], found["peak GB"] = used.seconds, max(used.peak, found.pop("peak GB", 0))
        return result

    with tempfile.TemporaryDirectory() as name:
        folder, files = Path(name), [f"{name}/{block}.csv" for block in data]
        warm = om.Mixture(tables(40, 12, 2, missing), 2)  # So that no row pays for imports.
        plain_pymc(warm)
        warm.fit(**SHORT).report(folder / "warm.html")
        for table, file in zip(data.values(), files, strict=True):
            table.to_csv(file)
        data = run("read", lambda: om.read(files, quiet=True))
        model = run("Mixture", lambda: om.Mixture(data, k))
        run("priors and factors", lambda: model.joint)
        run("start search", lambda: model._start()(np.random.default_rng(0)))
        run("k='auto'", lambda: om.Mixture(data, "auto").k)
        run("default fit", lambda: model.fit(random_seed=1, progressbar=False))
        run("cavi", lambda: model.fit("cavi", random_seed=1, progressbar=False))
        for method in ("tempered", "collapsed", "gibbs"):
            fit = run(f"30 {method} draws", lambda method=method: model.fit(method, init="random", **SHORT))
        run("30 pm.sample draws", lambda: plain_pymc(model))
        fit = model.fit(**SHORT | {"draws": 100})
        run("save", lambda: fit.save(folder / "fit.nc"))
        fit = run("load", lambda: om.load(folder / "fit.nc"))
        run("diagnose", lambda: repr(fit.diagnose()))
        for summary in (
            "partition",
            "credible_ball",
            "markers",
            "relevance",
            "contributions",
            "check",
            "impute",
        ):
            run(summary, getattr(fit, summary))
        run("predict", lambda: fit.predict(data))
        run("report", lambda: om.load(folder / "fit.nc").report(folder / "report.html"))
        command = [
            sys.executable,
            "-m",
            "omixture",
            "fit",
            *files,
            "-k",
            str(k),
            "--method",
            "cavi",
            "--out",
            f"{name}/out",
        ]
        run("omixture fit --method cavi", lambda: subprocess.run(command, check=True, capture_output=True))
    return found


def by_shape():
    cases = [(shape, 3, 0) for shape in SHAPES] + [("medium", 3, 0.3), ("medium", 20, 0), ("tall", 20, 0.3)]
    table = pd.DataFrame(
        {f"{s}, k={k}" + ", gaps" * bool(m): in_own_process(one_input, s, k, m) for s, k, m in cases}
    )
    table["worst 10x"] = table[["wide, k=3", "tall, k=3"]].max(axis=1) / table["medium, k=3"]
    show(
        "Seconds for each operation", table.round(2).rename_axis("operation").reset_index().to_dict("records")
    )


def by_family():
    rng, rows = np.random.default_rng(0), []
    labels = rng.integers(3, size=400)
    real = rng.normal(size=(3, 60))[labels] + rng.normal(size=(400, 60))
    counts = rng.poisson(np.exp(real / 2 + 1))
    cases = {
        "Normal": (real, om.Normal(factors=0)),
        "Normal, factors": (real, om.Normal(factors=3)),
        "KnownVarianceNormal": (real, om.KnownVarianceNormal(1)),
        "Bernoulli": (real > 0, "bernoulli"),
        "Categorical": (np.digitize(real, [-1, 0, 1]), "categorical"),
        "Poisson": (counts, om.Poisson()),
        "NegativeBinomial": (counts, om.NegativeBinomial()),
        "counts": (counts, "counts"),
    }
    for name, (values, family) in cases.items():
        model, row = om.Mixture({"x": values}, 3, families={"x": family}), {"family": name}
        for method in ("gibbs", "collapsed", "tempered", "cavi", "advi"):
            model.fit(method, **SHORT | {"draws": 2, "tune": 0})
            with watched() as used:
                model.fit(method, **SHORT | {"draws": 100, "tune": 0})
            row[method] = round(used.seconds, 2)
        rows.append(row)
    show("Seconds for a search and 100 draws on 400 x 60, once compiled", rows)
