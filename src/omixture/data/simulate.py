"""Simulated multi-omics data with known clusters."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd


class Simulated(NamedTuple):
    """Tables by block name, and the true labels."""

    blocks: dict[str, pd.DataFrame]
    labels: pd.Series


def simulate(
    n: int = 300, k: int = 3, *, separation: float = 1.0, missing: float = 0.2, random_seed: Any = 0
) -> Simulated:
    """Simulate tumours with correlated RNA, independent proteins and binary mutations.

    A fifth of the features differ between the clusters, and the rest are noise.

    Parameters
    ----------
    n, k
        The numbers of samples and clusters.
    separation
        Scales the differences between clusters; at zero there are none.
    missing
        The share of samples that lack the proteins, and likewise the mutations. A quarter of this share
        of the proteins' remaining cells is missing too.
    random_seed
        An integer or a generator.
    """
    rng = np.random.default_rng(random_seed)
    samples = pd.Index([f"tumour_{i + 1:0{len(str(n))}}" for i in range(n)], name="sample")
    shares = np.linspace(2, 1, k)
    labels = rng.choice(k, n, p=shares / shares.sum())

    def effects(p: int, size: float) -> np.ndarray:
        return (rng.normal(0, size * separation, (k, p)) * (np.arange(p) < p // 5))[labels]

    def table(values: np.ndarray, prefix: str, absent: float) -> pd.DataFrame:
        frame = pd.DataFrame(values, samples, [f"{prefix}_{j + 1}" for j in range(values.shape[1])])
        return frame[rng.random(n) >= absent]

    correlated = rng.normal(size=(n, 3)) @ rng.normal(0, 0.6, (3, 100))
    rna = rng.normal(8, 2, 100) + effects(100, 0.7) + correlated + rng.normal(size=(n, 100))
    protein = effects(40, 0.8) + rng.normal(size=(n, 40))
    protein[rng.random(protein.shape) < missing / 4] = np.nan
    mutated = rng.logistic(size=(n, 30)) < rng.normal(-1.5, 0.5, 30) + effects(30, 1.5)
    blocks = {
        "rna": table(rna, "gene", 0),
        "protein": table(protein, "protein", missing),
        "mutations": table(mutated.astype(int), "mutation", missing),
    }
    return Simulated(blocks, pd.Series(labels, samples, name="truth"))
