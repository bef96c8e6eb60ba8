"""Binary blocks with one shared label, fitted by variational inference.

    pi ~ Dirichlet(1, 1, 1)        z_i ~ Categorical(pi)
    x_imj | z_i = c ~ Bernoulli(probability_cmj)        probability_cmj ~ Beta(1, 1)

Coordinate ascent keeps q(z) and the conjugate Beta and Dirichlet factors. ADVI runs on the PyMC
model with the labels summed out, `mixture.to_pymc(marginal=True)`. Missing cells have no term.
"""

import numpy as np
import pandas as pd

import omixture as om


def simulate(n=300, seed=0):
    rng = np.random.default_rng(seed)
    labels = rng.choice(3, n, p=[0.5, 0.3, 0.2])
    probability = {"mutations": rng.beta(1, 1, (3, 12)), "methylation": rng.beta(1, 1, (3, 20))}
    ids, blocks = [f"s{i}" for i in range(n)], {}
    for name, profiles in probability.items():
        table = pd.DataFrame(rng.binomial(1, profiles[labels]), ids).add_prefix("site_")
        blocks[name] = table.mask(rng.random(table.shape) < 0.1)
    return blocks, {"labels": labels, "probability": probability}


def build(blocks, k=3):
    families = dict.fromkeys(blocks, om.Bernoulli(a=1, b=1))
    return om.Mixture(blocks, k, families=families, alpha=1, select_features=False)


def main():
    blocks, truth = simulate()
    mixture = build(blocks)
    # For a variational method, `chains` counts the starts. The one with the highest ELBO is kept.
    fits = {method: mixture.fit(method, chains=8, random_seed=1) for method in ("cavi", "advi")}
    print(fits["cavi"].diagnose(), fits["advi"].compare(fits["cavi"]), sep="\n\n")
    return fits, truth


if __name__ == "__main__":
    main()
