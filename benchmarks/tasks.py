"""The scored tasks on public data, and simulated structure that is not clusters."""

import io
import time
from contextlib import redirect_stdout

import numpy as np
import pandas as pd
import structures
from measure import show, watched
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score as ari
from studies import Study, data_folder

import omixture as om

SEEDS = (1, 2)
#: The peers' scores come with the data, in tasks.csv.
PEERS = {
    "kmeans": "k-means",
    "pca_kmeans": "PCA + k-means",
    "ward": "Ward",
    "snf": "SNF",
    "mofa_kmeans": "MOFA+ + k-means",
    "mclust": "mclust",
}
CHOOSING_PEERS = {
    "released": "0.1.0",
    "snf": "SNF, eigengap",
    "mclust": "mclust, BIC",
    "leiden": "Leiden",
    "silhouette": "k-means, silhouette",
}


def scored_tasks():
    """Yield each row of tasks.csv with its study. Its wide categorical blocks all have ordered levels."""
    for _, task in pd.read_csv(data_folder() / "tasks.csv", keep_default_na=False).iterrows():
        families = dict(pair.split("=") for pair in task["families"].split())
        families = {name: "ordinal" if name in ("alleles", "cnv") else f for name, f in families.items()}
        yield task, Study(task["set"], task["label"], task["k"], families)


def _one_task(task, study):
    tables, scores, seconds, warned = study.tables(), [], [], 0
    for seed in SEEDS:
        with watched() as used:
            fit = om.Mixture(tables, study.k, families=study.families).fit(
                random_seed=seed, progressbar=False
            )
        scores.append(study.score(fit.labels))
        seconds.append(used.seconds)
        warned += not fit.diagnose().ok
    peers = {name: float(task[column]) for column, name in PEERS.items()}
    row = {"data (label)": f"{study.folder} ({study.label})", "k": study.k, "omixture": np.mean(scores)}
    row |= {"lowest": min(scores), "0.1.0": float(task["released"])} | peers
    return row | {"best peer": max(peers.values()), "seconds": np.median(seconds), "warned": warned}


def with_mean(one_row):
    """Yield each task's row as it is made, and then their mean."""
    found = []
    for task, study in list(scored_tasks()):
        found.append(one_row(task, study))
        yield _rounded(found[-1])
    means = pd.DataFrame(found).select_dtypes(float).mean()
    yield dict.fromkeys(found[0], "") | {"data (label)": "mean"} | dict(means.round(3))


def _rounded(row):
    return {key: round(value, 2) if isinstance(value, float) else value for key, value in row.items()}


def beside_peers():
    title = f"ARI with k given: omixture's mean over {len(SEEDS)} seeds, and the peers' recorded scores"
    show(title, with_mean(_one_task))


def _one_choice(task, study):
    fit = om.Mixture(study.tables(), "auto", families=study.families).fit(random_seed=1, progressbar=False)
    row = {"data (label)": f"{study.folder} ({study.label})", "classes": study.k, "k": fit.k}
    row |= {"smallest": np.bincount(fit.labels, minlength=fit.k).min(), "omixture": study.score(fit.labels)}
    return row | {name: float(task[f"{column}_auto"]) for column, name in CHOOSING_PEERS.items()}


def choosing_k():
    show("ARI with k chosen: omixture at seed 1, and the peers' recorded scores", with_mean(_one_choice))


def _mofa(tables, study):
    """Return the seconds that MOFA+ and k-means take, given omixture's working values, standardised."""
    from mofapy2.run.entry_point import entry_point

    observations = om.Mixture(tables, 1, families=study.families).joint.observations
    views = [[observed.for_every_sample(observed.embedded())] for observed in observations]
    started = time.perf_counter()
    with redirect_stdout(io.StringIO()):
        model = entry_point()
        model.set_data_matrix(views, likelihoods=["gaussian"] * len(views))
        model.set_model_options(factors=15)
        model.set_train_options(convergence_mode="fast", seed=1)
        model.build()
        model.run()
    KMeans(study.k, random_state=1).fit(model.model.nodes["Z"].getExpectation())
    return time.perf_counter() - started


def _one_race(study):
    tables, row = study.tables(), {"data (label)": f"{study.folder} ({study.label})"}
    row["MOFA+"] = _mofa(tables, study)
    for name, method in {"CAVI": "cavi", "default": None}.items():
        started = time.perf_counter()
        fit = om.Mixture(tables, "auto", families=study.families).fit(
            method, random_seed=1, progressbar=False
        )
        row[name] = time.perf_counter() - started
    row |= {f"MOFA+ / {name}": row["MOFA+"] / row[name] for name in ("CAVI", "default")}
    return row | {"draws": fit.draws.settings["draws"], "diagnosis": "ok" if fit.diagnose().ok else "warns"}


def beside_mofa():
    def rows():
        found, studies = [], [study for _, study in scored_tasks()]
        for study in studies:  # A first pass loads or compiles every kernel.
            om.Mixture(study.tables(), 2, families=study.families).fit(draws=1, chains=1, progressbar=False)
        _one_race(studies[0])
        for study in studies:
            found.append(_one_race(study))
            yield found[-1]
        means = np.exp(np.log(pd.DataFrame(found).select_dtypes(float)).mean())
        yield dict.fromkeys(found[0], "") | {"data (label)": "geometric mean"} | dict(means)

    show("Seconds for the whole job with k chosen, beside MOFA+", rows())


def _chosen(name, seed, n, clusters):
    blocks, families, truth = structures.make(name, seed, clusters, n=n)
    model = om.Mixture(blocks, "auto", families=families)
    if model.k != 3 or not clusters:
        return model.k == 1 + 2 * clusters
    labels = model.fit("cavi", draws=2, random_seed=seed, progressbar=False).labels
    return ari(truth[labels.index], labels) >= 0.85


def choosing_beneath_structure(sizes=(150, 400, 1000)):
    def right(name, clusters):
        return sum(_chosen(name, seed, n, clusters) for n in sizes for seed in range(1, 6))

    rows = (
        {"structure": name, "none": right(name, False), "three": right(name, True)}
        for name in structures.NAMES
    )
    show(f"Runs of {5 * len(sizes)} in which k='auto' is right, with no clusters and with three", rows)


def _recovered(name, seed, n):
    blocks, families, truth = structures.make(name, seed, clusters=True, n=n)
    fit = om.Mixture(blocks, 3, families=families).fit(random_seed=seed, progressbar=False)
    return ari(truth[fit.labels.index], fit.labels)


def beneath_structure(sizes=(150, 400)):
    def rows():
        for name in structures.NAMES:
            scores = np.array([[_recovered(name, seed, n) for seed in range(1, 6)] for n in sizes])
            lowest = {f"lowest, n = {n}": own.min() for n, own in zip(sizes, scores, strict=True)}
            yield {
                "structure": name,
                "runs at 0.85 or more": f"{(scores >= 0.85).sum()} of {scores.size}",
            } | lowest

    show("ARI for three clusters beneath ordinary structure, over five seeds", rows())
