"""CITE-seq: sparse RNA counts and antibody counts from the same cells.

    pi ~ Dirichlet(1, 1, 1, 1)        z_i ~ Categorical(pi)
    log(1 + rna_i / size factor_i) | z_i = c ~ Normal(mean_c, latent factors + noise)
    adt_ij | z_i = c ~ NegativeBinomial(size_j * depth_i, probability_cj)

The factors take up a programme, such as the cell cycle, that varies within every cell type. Feature
selection lets a gene or an antibody be the same in all types.
"""

import arviz as az
import numpy as np
import pymc as pm
from scipy import sparse

import omixture as om


def simulate(n=400, genes=120, antibodies=10, seed=0):
    rng = np.random.default_rng(seed)
    labels = rng.choice(4, n, p=[0.4, 0.3, 0.2, 0.1])

    def counts(log_mean, size):
        mean = rng.lognormal(0, 0.3, (n, 1)) * np.exp(log_mean)  # Each cell has its own depth.
        return rng.negative_binomial(size, size / (size + mean))

    # Types 2 and 3 have the same RNA, so only the antibodies tell them apart.
    markers = rng.normal(0, 1, (3, genes))[[0, 1, 2, 2]] * (np.arange(genes) < 30)
    cycle = np.outer(rng.normal(size=n), rng.normal(0, 0.4, genes))
    rna = counts(rng.normal(-0.5, 0.7, genes) + markers[labels] + cycle, size=5)
    adt = counts(3 + rng.normal(0, 0.8, (4, antibodies))[labels], size=8)
    return {"rna": sparse.csr_array(rna), "adt": adt}, {"labels": labels}


def build(blocks, k=4):
    families = {"rna": "counts", "adt": om.NegativeBinomial(exposure="depth")}
    return om.Mixture(blocks, k, families=families).to_pymc()


def sample(model, seed=1):
    with model:
        idata = pm.sample(
            200,
            tune=100,
            chains=2,
            step=om.CollapsedStep(),
            var_names=["pi", "z", "rna_mean", "adt_probability", "adt_size"],  # Loadings are large.
            random_seed=seed,
            compute_convergence_checks=False,
        )
    return om.relabel(idata)


def main():
    blocks, truth = simulate()
    idata = sample(build(blocks))
    print(az.summary(idata, var_names=["pi"]))
    return idata, truth


if __name__ == "__main__":
    main()
