"""Priors that a user gave as PyMC distributions."""

from typing import Any

import numpy as np

from omixture.errors import InputError
from omixture.io.tables import is_instance


def is_hyperprior(value: Any) -> bool:
    """Say whether a prior was given as something from PyMC, without importing that."""
    return is_instance(value, "pytensor.graph.basic", "Variable")


def median(distribution: Any, name: str, positive: bool) -> np.ndarray:
    """Check a hyperprior, and return the value that stands for it while priors are scaled and starts sought."""
    import pymc as pm
    from pymc.distributions.shape_utils import change_dist_size
    from pymc.logprob.abstract import MeasurableOp
    from pymc.pytensorf import rvs_in_graph

    from omixture.model import compiledir  # noqa: F401

    node = distribution.owner
    if distribution.name or not (node and isinstance(node.op, MeasurableOp)) or rvs_in_graph(node.inputs):
        raise InputError(f"`{name}` takes an unnamed distribution with fixed parameters, from `.dist`.")
    try:
        drawn = pm.draw(change_dist_size(distribution, 1001, expand=True), random_seed=0, mode="FAST_COMPILE")
    except NotImplementedError as error:
        raise InputError(f"The hyperprior of `{name}` must be a proper distribution.") from error
    if positive and (drawn < 0).any():
        raise InputError(f"`{name}` must be positive, and its hyperprior allows negative values.")
    return np.median(drawn, axis=0)
