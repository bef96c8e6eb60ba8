"""A fit as one netCDF file.

The ArviZ groups are stored as they are. The rest is under ``model`` and ``states``, as arrays, with
one JSON attribute for what is not an array. Nothing in the file is code, and nothing is pickled.
"""

from __future__ import annotations

import json
import os
from dataclasses import fields
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy import sparse

from omixture.data.blocks import Block, Schema
from omixture.errors import InputError
from omixture.families import FAMILIES
from omixture.files import replacing
from omixture.joint import Joint, State, in_memory, is_lazy
from omixture.names import observed_name
from omixture.posterior.draws import Draws
from omixture.profiles import BlockModel, block_model

#: Raise this, and add a migration to `load`, whenever the layout or the meaning of a value changes.
FORMAT_VERSION = 1
_OWN_GROUPS = ("model", "states")


def save(draws: Draws, path: str | os.PathLike[str], overwrite: bool = False) -> None:
    """Write a fit, with its model and data."""
    joint, groups = draws.joint, draws.idata.to_dict()
    described = []
    for b, model in enumerate(joint.blocks):
        description, arrays = _describe(model)
        described.append(description)
        groups[f"/model/block_{b}"] = _dataset(arrays)
        names = draws.states[0].profiles[b]
        groups[f"/states/block_{b}"] = _dataset(
            {n: np.array([s.profiles[b][n] for s in draws.states]) for n in names}
        )
    labels = np.array([state.labels for state in draws.states], draws.idata["posterior"]["z"].dtype)
    prevalence = np.array([state.prevalence for state in draws.states])
    groups["/states/mixture"] = _dataset({"labels": labels, "prevalence": prevalence})
    header = {"settings": draws.settings, "alpha": joint.alpha.tolist(), "blocks": described}
    header["inputs"] = [vars(schema) for schema in draws.inputs]
    groups["/"] = xr.Dataset(attrs={"omixture_format": FORMAT_VERSION, "omixture": json.dumps(header)})
    with replacing(path, overwrite) as temporary:
        xr.DataTree.from_dict(groups).to_netcdf(temporary, engine="h5netcdf")


def load(path: str | os.PathLike[str]) -> Draws:
    """Read what `save` wrote."""
    try:
        tree = xr.load_datatree(path, engine="h5netcdf")
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {path} as a saved fit: {error}") from error
    if (found := tree.attrs.get("omixture_format")) is None:
        raise InputError(f"{path} is a netCDF file, but not one that `Fit.save` wrote.")
    if found > FORMAT_VERSION:
        raise InputError(
            f"{path} has format {found}, and this omixture reads up to {FORMAT_VERSION}. Upgrade it."
        )
    header = json.loads(tree.attrs["omixture"])
    alpha, samples = (
        np.array(header["alpha"]),
        pd.Index(tree["posterior"]["obs"].to_numpy().tolist(), name="sample"),
    )
    blocks = [
        _rebuild(description, _arrays(tree[f"model/block_{b}"]), tree, samples, len(alpha))
        for b, description in enumerate(header["blocks"])
    ]
    mixture, values = (
        _arrays(tree["states/mixture"]),
        [_arrays(tree[f"states/block_{b}"]) for b in range(len(blocks))],
    )
    states = [
        State(
            labels.astype(np.intp), prevalence, [{n: array[s, ...] for n, array in v.items()} for v in values]
        )
        for s, (labels, prevalence) in enumerate(zip(mixture["labels"], mixture["prevalence"], strict=True))
    ]
    idata = xr.DataTree.from_dict(
        {n: child.to_dataset() for n, child in tree.children.items() if n not in _OWN_GROUPS}
    )
    return Draws(
        Joint(samples, blocks, alpha),
        idata,
        states,
        header["settings"],
        list(map(Schema.from_json, header["inputs"])),
    )


def _describe(model: BlockModel) -> tuple[dict[str, Any], dict[str, Any]]:
    family, values = model.family, model.block.values
    plain, arrays = {}, {"rows": model.block.rows}
    for field in fields(family):
        value = getattr(family, field.name)
        if isinstance(value, pd.Series):
            arrays |= {
                f"series_{field.name}": value.to_numpy(float),
                f"index_{field.name}": value.index.to_numpy(object),
            }
        elif np.ndim(value) and isinstance(value, np.ndarray):
            arrays[f"family_{field.name}"] = value
        else:
            plain[field.name] = np.asarray(value).tolist()
    if is_lazy(values) and sparse.issparse(values._meta):
        values = in_memory(values)
    if sparse.issparse(values):
        arrays |= {"data": values.data, "indices": values.indices, "indptr": values.indptr}
    elif is_lazy(values):  # Dense values that are in memory are in `observed_data` already.
        arrays["values"] = values
    description = {"schema": vars(model.block.schema), "family": type(family).__name__, "fields": plain}
    return description | {"weight": model.weight, "select": bool(model.select)}, arrays


def _rebuild(
    description: dict[str, Any], arrays: dict[str, np.ndarray], tree: xr.DataTree, samples: pd.Index, k: int
) -> BlockModel:
    if description["family"] not in FAMILIES:
        raise InputError(
            f"This fit uses the family {description['family']}. Import the module that defines it first."
        )
    keywords = {name: tuple(v) if isinstance(v, list) else v for name, v in description["fields"].items()}
    for key, array in arrays.items():
        prefix, _, name = key.partition("_")
        if prefix in ("family", "series"):
            keywords[name] = array if prefix == "family" else pd.Series(array, arrays[f"index_{name}"])
    schema, rows = Schema.from_json(description["schema"]), arrays["rows"]
    if "indptr" in arrays:
        stored = (arrays["data"], arrays["indices"], arrays["indptr"])
        values = sparse.csr_array(stored, (len(rows), len(schema.features)))
        values.check_format()
    elif "values" in arrays:
        values = arrays["values"]
    else:
        values = tree["observed_data"][observed_name(schema.name)].to_numpy()
        values = values if len(rows) == len(values) else values[rows]
    family = FAMILIES[description["family"]](**keywords)
    return block_model(
        family, Block(schema, rows, values), samples, k, description["weight"], description["select"]
    )


def _dataset(arrays: dict[str, Any]) -> xr.Dataset:
    return xr.Dataset({name: ([f"{name}_{axis}" for axis in range(a.ndim)], a) for name, a in arrays.items()})


def _arrays(node: Any) -> dict[str, np.ndarray]:
    return {name: variable.to_numpy() for name, variable in node.data_vars.items()}
