"""Undoing label switching in a result of `pm.sample`."""

from typing import Any

import numpy as np
import xarray as xr

from omixture.errors import InputError
from omixture.inference import sampled_models
from omixture.inference.matching import by_size, match_draws, renumber, reorder, settle_reference
from omixture.model.extension import Extension


def relabel(idata: xr.DataTree, model: Any = None) -> xr.DataTree:
    """Undo label switching in a result of `pm.sample`. `Mixture.fit` does this itself.

    Only clusters that the model cannot tell apart change places. One that has its own ``alpha``, or that
    an added term singles out, keeps its number.

    Parameters
    ----------
    idata
        A result whose posterior has ``z``.
    model
        The model that was sampled. It need not be given if omixture's steps drew ``z`` in this process.

    Returns
    -------
    xarray.DataTree
        A copy in which ``z``, and every posterior variable with a ``cluster`` dimension, use the same
        cluster numbers in every draw and chain, largest cluster first. Added deterministics are recomputed.

    Raises
    ------
    InputError
        If the draws are of an extended model that is not at hand.
    """
    if "membership" in idata.children:  # A fit's draws are relabelled already.
        return idata.copy()
    posterior = idata["posterior"].to_dataset().copy()
    if "z" not in posterior:
        raise InputError("These draws have no labels `z` to match the clusters by.")
    statistics: Any = idata.children.get("sample_stats", {})
    key = int(statistics[sampled_models.STATISTIC].max()) if sampled_models.STATISTIC in statistics else 0
    if model is None and key and (model := sampled_models.recall(key)) is None:
        raise InputError("Which clusters can change places depends on the model: `om.relabel(idata, model)`.")
    extension = None if model is None else Extension(model)
    classes = extension.classes if extension else np.zeros(posterior.sizes["cluster"], int)

    z = posterior["z"].transpose("chain", "draw", "obs")
    labels = z.to_numpy().reshape(-1, z.sizes["obs"]).astype(np.intp)
    reference = settle_reference(labels, classes)
    orders = match_draws(labels, reference, classes)[:, by_size(reference, z["obs"].to_numpy(), classes)]
    posterior["z"] = z.copy(data=renumber(labels, orders).reshape(z.shape))
    for name, variable in list(posterior.items()):
        moved = variable.transpose("chain", "draw", ..., missing_dims="ignore")
        if "cluster" in (dims := extension.moving(moved.dims[2:]) if extension else moved.dims[2:]):
            values = reorder(moved.to_numpy().reshape(len(labels), *moved.shape[2:]), orders, dims)
            posterior[name] = moved.copy(data=values.reshape(moved.shape)).transpose(*variable.dims)
    relabelled = idata.copy()
    relabelled["posterior"] = extension.recomputed(posterior) if extension else posterior
    return relabelled
