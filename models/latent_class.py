"""Latent class analysis: categorical answers that are independent given a respondent's class.

    pi ~ Dirichlet(1, 1, 1)        z_i ~ Categorical(pi)
    answer_ij | z_i = c ~ Categorical(probability_cj)        probability_cj ~ Dirichlet(1, ..., 1)

Each question has its own levels. An unanswered question has no term, and is never a level.
"""

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm

import omixture as om

OFTEN, YES_NO = ["never", "sometimes", "often"], ["no", "yes"]
QUESTIONS = dict.fromkeys(["cough", "wheeze", "fatigue", "headache", "nausea", "insomnia"], OFTEN)
QUESTIONS |= dict.fromkeys(["fever", "rash", "smoker", "allergy"], YES_NO)


def simulate(n=500, seed=0):
    rng = np.random.default_rng(seed)
    labels = rng.choice(3, n, p=[0.5, 0.3, 0.2])
    probability = {name: rng.dirichlet([0.7] * len(levels), 3) for name, levels in QUESTIONS.items()}
    answers = pd.DataFrame(
        {name: [rng.choice(QUESTIONS[name], p=p[c]) for c in labels] for name, p in probability.items()},
        index=[f"r{i}" for i in range(n)],
    )
    return answers.mask(rng.random(answers.shape) < 0.05), {"labels": labels, "probability": probability}


def build(answers, k=3):
    families = {"answers": om.Categorical(concentration=1)}
    return om.Mixture({"answers": answers}, k, families=families, select_features=False).to_pymc()


def sample(model, seed=1):
    with model:
        step = om.CollapsedStep()
        idata = pm.sample(
            400, tune=100, chains=2, step=step, random_seed=seed, compute_convergence_checks=False
        )
    return om.relabel(idata)


def main():
    answers, truth = simulate()
    idata = sample(build(answers))
    print(az.summary(idata, var_names=["pi"]))
    profiles = idata.posterior["answers_probability"].mean(["chain", "draw"])
    print(profiles.sel(answers_feature="cough", answers_level=OFTEN).to_pandas().round(2))
    return idata, truth


if __name__ == "__main__":
    main()
