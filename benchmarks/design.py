"""Covariates and known labels on the scored tasks, and the coverage of a study's intervals in simulations."""

import numpy as np
import pandas as pd
from measure import show, watched
from scipy.optimize import linear_sum_assignment
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import adjusted_rand_score as ari
from tasks import SEEDS, scored_tasks, with_mean

import omixture as om

QUIET = {"progressbar": False}


def annotations(study):
    return pd.read_csv(study.path() / "labels.csv", index_col=0)


def covariates():
    def rows():
        for task, study in scored_tasks():
            if name := task["covariate"] or {"cell_lines": "batch"}.get(study.folder):
                tables, given, scores = study.tables(), annotations(study)[[name]], []
                for seed in SEEDS:
                    with watched() as used:
                        model = om.Mixture(tables, study.k, families=study.families, covariates=given)
                        scores.append(study.score(model.fit(random_seed=seed, **QUIET).labels))
                row = {"data (label)": f"{study.folder} ({study.label})", "covariate": name}
                yield row | {"ARI": np.mean(scores), "lowest": min(scores), "seconds": used.seconds}

    show(f"ARI with a covariate, over {len(SEEDS)} seeds", rows())


def _guided(task, study):
    tables, rng = study.tables(), np.random.default_rng(1)
    alone = om.Mixture(tables, study.k, families=study.families)
    truth = annotations(study)[study.label].dropna().astype(str)
    truth = truth[truth.index.isin(alone.data.samples)]
    known = pd.concat(
        [own.sample(max(round(len(own) / 5), 1), random_state=rng) for _, own in truth.groupby(truth)]
    )
    # One task has a class more than its k.
    rest, k = truth.drop(known.index), max(study.k, truth.nunique())
    guided = om.Mixture(tables, k, families=study.families, labels=known)
    # The regression gets omixture's working scales, standardised, with gaps at the mean.
    columns = [observed.for_every_sample(observed.embedded(), 0.0) for observed in alone.joint.observations]
    features = pd.DataFrame(np.hstack(columns), alone.data.samples)
    regression = LogisticRegression(max_iter=2000).fit(features.loc[known.index], known)
    row = {"data (label)": f"{study.folder} ({study.label})"}
    for name, model in {"with labels": guided, "without": alone}.items():
        row[name] = ari(rest, model.fit(random_seed=1, **QUIET).labels[rest.index])
    return row | {"logistic regression": ari(rest, regression.predict(features.loc[rest.index]))}


def known_labels():
    show("ARI on the other samples, with a fifth of each class labelled", with_mean(_guided))


def _simulated(rng, n=300, k=3):
    """Overlapping clusters whose shares depend on age, in three batches, with censored Weibull times."""
    clinic = pd.DataFrame({"batch": rng.choice(list("abc"), n), "age": rng.normal(60, 10, n)})
    columns = np.column_stack([clinic["batch"] == "b", clinic["batch"] == "c", clinic["age"] - 60])
    truth = {"log_odds": rng.normal(0, 0.04, k), "log_hazard": rng.normal(0, 0.6, k)}
    labels = (np.outer(columns[:, 2], truth["log_odds"]) + rng.gumbel(size=(n, k))).argmax(axis=1)

    def block(name, p, factors, size):
        truth[name] = rng.normal(0, size, (p, 3)) * [1, 1, 0.05]
        noise = rng.normal(size=(n, p)) + rng.normal(size=(n, factors)) @ rng.normal(0, 0.7, (factors, p))
        return rng.normal(0, 0.6, (k, p))[labels] + columns @ truth[name].T + noise

    blocks = {"correlated": block("correlated", 40, 2, 0.8), "independent": block("independent", 10, 0, 0.8)}
    blocks["binary"] = 1.0 * (block("binary", 10, 0, 0.5) > 0)
    time, followed = (
        (rng.exponential(size=n) / np.exp(truth["log_hazard"])[labels]) ** (1 / 1.5),
        rng.uniform(0, 2.4, n),
    )
    return (
        blocks,
        clinic,
        om.Survival(pd.Series(np.minimum(time, followed)), pd.Series(time < followed)),
        labels,
        truth,
    )


def coverage(runs=100):
    found = {}

    def record(name, table, true):
        found.setdefault(name, []).extend((table["lower"] <= true) & (true <= table["upper"]))

    for seed in range(runs):
        blocks, clinic, outcome, labels, truth = _simulated(np.random.default_rng(seed))
        model = om.Mixture(blocks, 3, covariates=clinic, outcome=outcome)
        fit = model.fit(chains=2, draws=300, random_seed=seed, **QUIET)
        order = linear_sum_assignment(fit.probabilities.T @ np.eye(3)[labels], maximize=True)[1]
        for name, table in fit.effects().groupby("block"):
            record(f"effects on the {name} block", table, truth[name].ravel())
        odds, hazards = (
            np.exp(truth[name][order[1:]] - truth[name][order[0]]) for name in ("log_odds", "log_hazard")
        )
        record("odds ratios", fit.odds_ratios(), np.column_stack([np.ones((2, 2)), odds]).ravel())
        record("hazard ratios", fit.hazard_ratios()[1:], hazards)
    rows = ({"quantity": name, "intervals": len(own), "cover": np.mean(own)} for name, own in found.items())
    show(f"Coverage of 90% intervals in {runs} simulations", rows)
