"""A block's cells as numbers that can be averaged, whatever its family."""

import numpy as np

from omixture.designs import as_dense
from omixture.families.exposure import ExposureFamily
from omixture.profiles import BlockModel

LOG_NORMALISED = "log-normalised counts"


def cell_units(model: BlockModel) -> str:
    """Name the scale of the values that the likelihood describes."""
    kind = model.block.schema.kind
    if kind == "counts":
        return "counts" if isinstance(model.family, ExposureFamily) else LOG_NORMALISED
    return "data units" if kind == "normal" else "probability"


def mean_units(model: BlockModel) -> str:
    """Name the scale of a cluster's mean."""
    return cell_units(model) + " per unit of exposure" * isinstance(model.family, ExposureFamily)


def observed(model: BlockModel) -> np.ndarray:
    """Return the modelled values of the samples that have the block, with NaN in missing cells."""
    return as_dense(model.family.modelled(model.block))


def column_keys(model: BlockModel) -> tuple[np.ndarray, np.ndarray | None]:
    """List the columns: each one's feature and, if features have levels, its position in `level_names`."""
    if not (names := model.family.level_names()):
        return np.arange(model.n_features), None
    position = {name: i for i, name in enumerate(names)}
    keys = [(j, position[name]) for j, own in enumerate(model.block.schema.levels) for name in own]
    features, levels = np.array(keys).T
    return features, levels


def as_columns(model: BlockModel, cells: np.ndarray, chosen: np.ndarray | slice = slice(None)) -> np.ndarray:
    """Put real or simulated rows of the block on the scale of `Family.expectation`.

    Counts are divided by their exposure, and each level becomes an indicator. `chosen` holds
    positions in `column_keys`.
    """
    features, levels = column_keys(model)
    values = cells[:, features[chosen]]
    if levels is not None:
        return np.where(np.isnan(values), np.nan, values == levels[chosen])
    return values / model.design.exposure[:, None]
