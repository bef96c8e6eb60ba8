"""A fit as one netCDF file.

The ArviZ groups are stored as they are. The rest is under ``model`` and ``states``, as arrays, with
one JSON attribute for what is not an array. Nothing in the file is code, and nothing is pickled.
"""

import json
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy import sparse

from omixture.data.blocks import Block, Schema
from omixture.data.study import Study
from omixture.errors import InputError
from omixture.families import BUILT_IN, Bernoulli, Normal
from omixture.families.base import FAMILIES, Family, Values
from omixture.io import netcdf
from omixture.io.files import FilePath, replacing
from omixture.io.tables import has_sparse_chunks, is_lazy
from omixture.model.allocation import Allocation
from omixture.model.component import BlockComponent
from omixture.model.joint import Joint, State, component_for, in_memory
from omixture.model.names import full_dims
from omixture.model.observation import observe
from omixture.model.points import Layout, free_variables, stacked
from omixture.results import stored_study
from omixture.results.draws import Draws, End
from omixture.results.predictive import count_rounding

#: Raise this, and add a migration to `load`, whenever the layout or the meaning of a value changes.
FORMAT_VERSION = 3
_OWN_GROUPS = ("model", "states")


def save(draws: Draws, path: FilePath, overwrite: bool = False) -> None:
    """Write a fit, with its model and data."""
    joint, groups = draws.joint, draws.idata.to_dict()
    described = []
    for b, model in enumerate(joint.components):
        description, arrays = _describe(model)
        described.append(description)
        groups[f"/model/block_{b}"] = _dataset(arrays)
        groups[f"/states/block_{b}"] = _dataset(stacked([state.profiles[b] for state in draws.states]))
    labels = np.array([state.labels for state in draws.states], draws.idata["posterior"]["z"].dtype)
    prevalences = stacked([state.prevalence for state in draws.states])
    groups["/states/mixture"] = _dataset({"labels": labels} | prevalences)
    header = {"settings": draws.settings, "alpha": joint.allocation.alpha.tolist(), "blocks": described}
    header["softness"] = joint.softness
    header["study"], arrays = stored_study.flattened(joint.allocation.study)
    groups["/model/study"] = _dataset(arrays)
    header["inputs"] = [vars(schema) for schema in draws.inputs]
    header["end_states"] = [end.states for end in draws.ends]
    groups["/model/samples"] = _dataset({"ids": netcdf.index_to_bytes(joint.samples)})
    ends = {f"end_{c}": np.frombuffer(end.sampler, np.uint8) for c, end in enumerate(draws.ends)}
    groups["/states/chains"] = _dataset(
        ends | ({} if draws.rounding is None else {"rounding": draws.rounding})
    )
    groups["/"] = xr.Dataset(attrs={"omixture_format": FORMAT_VERSION, "omixture": json.dumps(header)})
    with replacing(path, overwrite) as temporary:
        netcdf.write(groups, temporary)


def load(path: FilePath) -> Draws:
    """Read what `save` wrote."""
    try:
        tree = netcdf.read(path)
    except MemoryError:
        raise
    except Exception as error:  # HDF5 reports damage as errors of many kinds.
        cause = (
            "it is damaged, incomplete or of another kind"
            if Path(path).is_file()
            else "there is no such file"
        )
        raise InputError(f"Cannot read {path} as a saved fit: {cause} ({error}).") from error
    if (found := tree.attrs.get("omixture_format")) is None:
        raise InputError(f"{path} is a netCDF file, but not one that `Fit.save` wrote.")
    if found > FORMAT_VERSION:
        raise InputError(f"{path} has format {found}, and omixture reads up to {FORMAT_VERSION}. Upgrade it.")
    header = json.loads(tree.attrs["omixture"])
    header = _from_format_2(header) if found <= 2 else header
    alpha = np.array(header["alpha"])
    samples = _samples(tree, found).rename("sample")
    study = stored_study.rebuilt(header["study"], _arrays(tree["model/study"])) if found >= 3 else Study()
    blocks = [_rebuild(own, b, tree, samples, study, len(alpha)) for b, own in enumerate(header["blocks"])]
    joint = Joint(samples, blocks, Allocation(alpha, study), softness=header["softness"])
    names = ["mixture", *(f"block_{b}" for b in range(len(blocks)))]
    groups = [_arrays(tree[f"states/{name}"]) for name in names]
    labels = groups[0].pop("labels").astype(np.intp)
    if found == 1:
        groups = _from_format_1(joint, groups)
    by_draw = [[{n: array[s, ...] for n, array in own.items()} for own in groups] for s in range(len(labels))]
    states = [State(z, own[0], own[1:]) for z, own in zip(labels, by_draw, strict=True)]
    idata = xr.DataTree.from_dict({n: tree[n].to_dataset() for n in tree.children if n not in _OWN_GROUPS})
    draws = Draws(joint, idata, states, header["settings"], list(map(Schema.from_json, header["inputs"])))
    if found == 1:  # Its log-likelihood of "counts" is a density of their logs.
        count_rounding(draws, with_jacobian=True)
    if found >= 3:
        chains = _arrays(tree["states/chains"])
        draws.ends = [
            End(chains[f"end_{c}"].tobytes(), count) for c, count in enumerate(header["end_states"])
        ]
        draws.rounding = chains.get("rounding")
    return draws


def _samples(tree: xr.DataTree, version: int) -> pd.Index:
    if version >= 3:
        return netcdf.index_from_bytes(_arrays(tree["model/samples"])["ids"])
    return pd.Index(list(tree["posterior"].indexes["obs"]))


def _from_format_2(header: dict[str, Any]) -> dict[str, Any]:
    """Name as absent what the earlier formats' model did not have."""
    for block in header["blocks"]:
        family, block["shared"] = _family(block), 0
        if issubclass(family, Normal):
            block["fields"] |= {"transform": "none", "floors": False, "tails": False}
        elif issubclass(family, Bernoulli):
            block["fields"] |= {"factors": 0}
    return header | {"softness": 1.0}


def _from_format_1(joint: Joint, groups: list[Values]) -> list[Values]:
    """Convert states that hold the free variables on PyMC's scale."""
    point = {f"{c.name}_{key}": array for c, own in joint.paired(groups[1:]) for key, array in own.items()}
    point["pi"] = groups[0]["prevalence"]
    state = Layout(joint, free_variables(joint)).read(point | {"z": np.zeros(0)})
    return [state.prevalence, *state.profiles]


def _describe(model: BlockComponent) -> tuple[dict[str, Any], dict[str, Any]]:
    family, values = model.family, model.observed.block.values
    plain, arrays = {}, {"rows": model.observed.block.rows}
    if model.observed.covariates:
        arrays["effect_scale"] = model.observed.effect_scale
    for field in fields(family):
        value = getattr(family, field.name)
        if isinstance(value, pd.Series):
            arrays[f"series_{field.name}"] = value.to_numpy(float)
            arrays[f"index_{field.name}"] = netcdf.index_to_bytes(value.index)
        elif np.ndim(value) and isinstance(value, np.ndarray):
            arrays[f"family_{field.name}"] = value
        else:
            plain[field.name] = np.asarray(value).tolist()
    if has_sparse_chunks(values):
        values = in_memory(values)
        arrays |= {"data": values.data, "indices": values.indices, "indptr": values.indptr}
    elif is_lazy(values):  # Dense values that are in memory are in `observed_data` already.
        arrays["values"] = values
    description = {"schema": vars(model.observed.block.schema), "family": type(family).__name__}
    module = None if type(family) in BUILT_IN.values() else type(family).__module__
    rest = {
        "module": module,
        "fields": plain,
        "weight": model.weight,
        "select": bool(model.select),
        "shared": model.shared,
    }
    return description | rest, arrays


def _rebuild(
    description: dict, b: int, tree: xr.DataTree, samples: pd.Index, study: Study, k: int
) -> BlockComponent:
    arrays = _arrays(tree[f"model/block_{b}"])
    keywords = {name: tuple(v) if isinstance(v, list) else v for name, v in description["fields"].items()}
    for key, array in arrays.items():
        prefix, _, name = key.partition("_")
        if prefix == "family":
            keywords[name] = array
        elif prefix == "series":  # Earlier formats have the index as text.
            index = arrays[f"index_{name}"]
            keywords[name] = pd.Series(
                array, netcdf.index_from_bytes(index) if index.dtype == np.uint8 else index
            )
    schema, rows = Schema.from_json(description["schema"]), arrays["rows"]
    if "indptr" in arrays:
        stored = (arrays["data"], arrays["indices"], arrays["indptr"])
        values = sparse.csr_array(stored, (len(rows), len(schema.features)))
        values.check_format()
    elif "values" in arrays:
        values = arrays["values"]
    else:
        # Its name may have a suffix. Any added observations with the same dimensions come after it.
        dims = full_dims(schema.name, ("obs", "feature"))
        values = next(own for own in tree["observed_data"].data_vars.values() if own.dims == dims).to_numpy()
        values = values if len(rows) == len(values) else values[rows]
    observed = observe(
        _family(description)(**keywords),
        Block(schema, rows, values),
        samples,
        study.covariates.get(schema.name),
    )
    observed = replace(observed, effect_scale=arrays["effect_scale"]) if observed.covariates else observed
    component = component_for(observed, k, description["weight"], description["select"])
    return replace(component, shared=description["shared"])


def _family(description: dict[str, Any]) -> type[Family]:
    """Find a family's class. A user's own never stands in for omixture's, nor the reverse."""
    name, module = description["family"], description.get("module")  # Format 1 has no module.
    if module is None and name in BUILT_IN:
        return BUILT_IN[name]
    own = {
        where: f for (where, called), f in FAMILIES.items() if called == name and f not in BUILT_IN.values()
    }
    # What was `__main__` when the fit was saved has another name when it is imported.
    if module in own or len(own) == 1:
        return own.get(module) or own.popitem()[1]  # type: ignore[arg-type]
    where = f", {module}," if module else ""
    raise InputError(f"This fit uses the family {name}. Import the module that defines it{where} first.")


def _dataset(arrays: dict[str, Any]) -> xr.Dataset:
    return xr.Dataset({name: ([f"{name}_{axis}" for axis in range(a.ndim)], a) for name, a in arrays.items()})


def _arrays(node: Any) -> dict[str, np.ndarray]:
    return {name: variable.to_numpy() for name, variable in node.data_vars.items()}
