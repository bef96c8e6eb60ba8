"""The names of dimensions and variables, shared by the PyMC model and a fit's results."""

from typing import Any

import numpy as np

from omixture.joint import Joint

_TAKEN = ("z", "pi", "obs", "cluster", "chain", "draw", "sample")


def observed_name(block: str) -> str:
    """Name a block's data after the block, unless the model uses that name itself."""
    return f"{block}_observed" if block in _TAKEN else block


def coordinates(joint: Joint) -> dict[str, Any]:
    """Return every dimension's labels."""
    coords: dict[str, Any] = {"cluster": np.arange(joint.k), "obs": joint.samples.to_numpy()}
    for model in joint.blocks:
        coords |= {f"{model.name}_{dim}": labels for dim, labels in model.coordinates.items()}
    return coords
