"""Clusters that are guided by an outcome as well as by the omics.

    pi, z and the expression block, as in any mixture
    response_i | z_i = c ~ Normal(effect_c + slope * age_i, sigma)
    effect_c ~ Normal(0, 3)        slope ~ Normal(0, 1)        sigma ~ HalfNormal(1)

omixture's steps draw the mixture, with the outcome's likelihood in each label's weights, and PyMC
gives the rest to NUTS. The outcome shapes the clusters, so a difference in outcome between them is
not an independent test of them.
"""

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm

import omixture as om


def simulate(n=200, seed=0):
    rng = np.random.default_rng(seed)
    labels = rng.choice(3, n, p=[0.5, 0.3, 0.2])
    effect, ids = np.array([0.0, 2.0, -2.0]), [f"p{i}" for i in range(n)]
    expression = pd.DataFrame(rng.normal(rng.normal(0, 0.7, (3, 12))[labels]), ids).add_prefix("gene_")
    age = rng.normal(size=n)
    clinic = pd.DataFrame({"age": age, "response": rng.normal(effect[labels] + 0.5 * age, 0.7)}, ids)
    return {"expression": expression}, clinic, {"labels": labels, "effect": effect, "slope": 0.5}


def build(blocks, clinic, k=3):
    families = {"expression": om.Normal(factors=0)}
    mixture = om.Mixture(blocks, k, families=families, select_features=False)
    clinic = clinic.loc[mixture.data.samples]  # The order of `z`.
    with mixture.to_pymc() as model:
        effect = pm.Normal("effect", 0, 3, dims="cluster")
        slope, sigma = pm.Normal("slope", 0, 1), pm.HalfNormal("sigma", 1)
        mean = effect[model["z"]] + slope * clinic["age"].to_numpy()
        pm.Normal("response", mean, sigma, observed=clinic["response"].to_numpy(), dims="obs")
    return model


def sample(model, seed=1):
    with model:
        steps = om.gibbs_steps()  # Made last, so that they see the added terms.
        idata = pm.sample(
            400, tune=300, chains=2, step=steps, random_seed=seed, compute_convergence_checks=False
        )
    return om.relabel(idata)


def main():
    blocks, clinic, truth = simulate()
    idata = sample(build(blocks, clinic))
    print(az.summary(idata, var_names=["pi", "effect", "slope", "sigma"]))
    return idata, truth


if __name__ == "__main__":
    main()
