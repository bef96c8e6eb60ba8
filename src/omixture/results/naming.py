"""Clusters by the names that the fit's tables give them."""

import pandas as pd

from omixture.results.draws import Draws


def cluster_names(draws: Draws) -> pd.Index:
    """Return each cluster's name, by position."""
    return draws.joint.allocation.names.rename("cluster")


def named_labels(draws: Draws) -> pd.Categorical:
    """Return each sample's most probable cluster. The codes are the clusters' positions."""
    return pd.Categorical.from_codes(draws.labels, cluster_names(draws))


def named(draws: Draws, positions: pd.DataFrame) -> pd.DataFrame:
    """Replace clusters' positions, which may be missing, by their names."""
    if not draws.joint.allocation.named:
        return positions
    return positions.apply(lambda own: own.map(dict(enumerate(cluster_names(draws)))).convert_dtypes())
