"""A Gaussian and a Bernoulli block with one shared label, sampled by the uncollapsed Gibbs sweep.

    pi ~ Dirichlet(1, 1, 1)        z_i ~ Categorical(pi)
    rna_ij     | z_i = c ~ Normal(mean_cj, variance 4)     mean_cj ~ Normal(0, variance 9)
    protein_ij | z_i = c ~ Bernoulli(probability_cj)       probability_cj ~ Beta(1, 1)

A sample that lacks a block has no term for it.
"""

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm

import omixture as om


def simulate(n=200, seed=0):
    rng = np.random.default_rng(seed)
    labels = rng.choice(3, n, p=[0.5, 0.3, 0.2])
    mean, probability = rng.normal(0, 3, (3, 6)), rng.beta(1, 1, (3, 8))
    ids = [f"s{i}" for i in range(n)]
    rna = pd.DataFrame(rng.normal(mean[labels], 2), ids).add_prefix("gene_")
    protein = pd.DataFrame(rng.binomial(1, probability[labels]), ids).add_prefix("protein_")
    return {"rna": rna, "protein": protein[rng.random(n) > 0.25]}, {"labels": labels, "mean": mean}


def build(blocks, k=3):
    families = {
        "rna": om.KnownVarianceNormal(variance=4, mean=0, mean_variance=9),
        "protein": om.Bernoulli(a=1, b=1),
    }
    return om.Mixture(blocks, k, families=families, alpha=1, select_features=False).to_pymc()


def sample(model, seed=1):
    with model:
        steps = [om.PrevalenceStep(), om.ProfileStep(), om.LabelStep()]
        idata = pm.sample(
            500, tune=100, chains=4, step=steps, random_seed=seed, compute_convergence_checks=False
        )
    # Chains number their clusters differently, so R-hat means nothing until they are matched.
    return om.relabel(idata)


def main():
    blocks, truth = simulate()
    idata = sample(build(blocks))
    print(az.summary(idata, var_names=["pi", "rna_mean"]))
    return idata, truth


if __name__ == "__main__":
    main()
