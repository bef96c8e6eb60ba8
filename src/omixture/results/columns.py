"""A block's cells as numbers that can be averaged, whatever its family."""

import numpy as np

from omixture.families.exposure import ExposureFamily
from omixture.model.observation import Observation

LOG_NORMALISED = "log-normalised counts"


def cell_units(observed: Observation) -> str:
    """Name the scale of the values that the likelihood describes."""
    kind = observed.block.schema.kind
    if kind == "counts":
        return "counts" if isinstance(observed.family, ExposureFamily) else LOG_NORMALISED
    return "data units" if kind == "normal" else "probability"


def mean_units(observed: Observation) -> str:
    """Name the scale of a cluster's mean."""
    return cell_units(observed) + " per unit of exposure" * isinstance(observed.family, ExposureFamily)


def column_keys(observed: Observation) -> tuple[np.ndarray, np.ndarray | None]:
    """List the columns: each one's feature and, if features have levels, its position in `level_names`."""
    if not (names := observed.family.level_names()):
        return np.arange(observed.n_features), None
    position = {name: i for i, name in enumerate(names)}
    keys = [(j, position[name]) for j, own in enumerate(observed.block.schema.levels) for name in own]
    features, levels = np.array(keys).T
    return features, levels


def column_names(observed: Observation) -> tuple[np.ndarray, np.ndarray]:
    """Name each column's feature, and its level if it has one."""
    features, levels = column_keys(observed)
    spelt = np.full(len(features), "") if levels is None else np.array(observed.family.level_names())[levels]
    return np.array(observed.block.schema.features, dtype=object)[features], spelt.astype(object)


def as_columns(
    observed: Observation, cells: np.ndarray, chosen: np.ndarray | slice = slice(None)
) -> np.ndarray:
    """Put real or simulated working values on the scale of `Family.expectation`.

    Counts are divided by their exposure, and each level becomes an indicator. `chosen` holds
    positions in `column_keys`.
    """
    features, levels = column_keys(observed)
    values = cells[:, features[chosen]]
    if levels is not None:
        return np.where(np.isnan(values), np.nan, values == levels[chosen])
    return values / observed.design.exposure[:, None]
