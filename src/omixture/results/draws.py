"""Joins chains into one result, with the same cluster numbers throughout."""

from copy import deepcopy
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from omixture.data.blocks import Schema
from omixture.inference.agreement import group_chains, mean_distance
from omixture.inference.fingerprint import model_fingerprint
from omixture.inference.matching import best_order, by_size, renumber, reorder
from omixture.inference.recorder import BATCH_BYTES, Record
from omixture.model.joint import Joint, State
from omixture.model.names import coordinates, observed_variable, stored_variables

#: Seconds of passes over the data, by `Joint.marginal_cost`, that one summary may spend.
SUMMARY_SECONDS = 2.0


class End(NamedTuple):
    """Where a chain stopped."""

    #: The sampler's packed state.
    sampler: bytes
    #: How many of the fit's whole states are this chain's.
    states: int


@dataclass(eq=False)
class Draws:
    """Everything that a fit knows. Summaries are functions of this."""

    #: The model and its data.
    joint: Joint
    #: The ArviZ groups. ``membership`` adds each chain's label probabilities and its mode.
    idata: xr.DataTree
    #: Whole states from the leading mode, at evenly spaced draws.
    states: list[State]
    #: How the fit was run, as plain JSON values.
    settings: dict[str, Any]
    #: The blocks as the user gave them, with the constant features that the model leaves out.
    inputs: list[Schema]
    #: For a sampler, what each chain needs to go on.
    ends: list[End] = field(default_factory=list)
    #: What `count_rounding` added to each sample's log-likelihood, if anything.
    rounding: np.ndarray | None = None
    #: The PyMC model, if it was changed. It is neither saved nor pickled.
    model: Any = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"model": None}

    @property
    def approximate(self) -> bool:
        """Whether the draws come from a variational approximation."""
        return self.settings["method"] in ("advi", "cavi")

    @cached_property
    def chains(self) -> np.ndarray:
        """The chains in the leading mode. Summaries use these alone, and never average over modes."""
        return np.flatnonzero(self.idata["membership"]["mode"].to_numpy() == 0)

    @cached_property
    def probabilities(self) -> np.ndarray:
        """Samples x clusters."""
        return self.joint.soften(self.idata["membership"]["probability"].to_numpy()[self.chains].mean(axis=0))

    @cached_property
    def labels(self) -> np.ndarray:
        """Each sample's most probable cluster."""
        return self.probabilities.argmax(axis=1)

    @property
    def seen(self) -> np.ndarray:
        """Which samples have anything observed."""
        rows = np.concatenate([observed.block.rows for observed in self.joint.observations])
        return np.isin(np.arange(self.joint.n), rows)

    def by_cluster(self, probabilities: np.ndarray, samples: pd.Index | None = None) -> pd.DataFrame:
        """Label a samples x clusters array of probabilities, saying so if they are approximate."""
        columns = self.joint.allocation.names.rename(
            "cluster (approximate)" if self.approximate else "cluster"
        )
        index = (self.joint.samples if samples is None else samples).rename("sample")
        return pd.DataFrame(probabilities, index, columns)

    def pooled(self, name: str, most: int | None = None) -> np.ndarray:
        """Return a posterior variable with the leading mode's draws on one axis, thinned to at `most`."""
        array = self.idata["posterior"][name].to_numpy()
        chain, draw = np.divmod(evenly(len(self.chains) * array.shape[1], most), array.shape[1])
        return array[self.chains[chain], draw]

    def some_states(self, most: int) -> list[State]:
        """Thin `states` evenly."""
        return [self.states[i] for i in evenly(len(self.states), most)]

    def affordable_states(self, joint: Joint | None = None, most: int | None = None) -> list[State]:
        """Thin `states` to as many as a summary can afford to evaluate on this joint's data."""
        count = max(int(SUMMARY_SECONDS / (joint or self.joint).marginal_cost), 4)
        return self.some_states(min(count, most or count))


def evenly(length: int, most: int | None) -> np.ndarray:
    """Return at `most` evenly spaced positions."""
    count = min(length, most or length)
    return np.arange(count) * length // max(count, 1)


def from_chains(extension: Any, chains: list[Record], settings: dict, inputs: list) -> Draws:
    """Assemble a sampler's chains, with what it takes to go on with them."""
    complete = [len(chain.posterior["pi"]) for chain in chains] == [settings["draws"]] * settings["chains"]
    settings = settings | {"complete": complete, "extended": extension.changed}
    settings |= {"added": [v.name for v in extension.added], "model": model_fingerprint(extension)}
    draws = assemble(extension.layout.joint, chains, settings, inputs, extension)
    draws.ends = [End(chain.end, len(chain.states) * (c in draws.chains)) for c, chain in enumerate(chains)]
    draws.model = extension.model if extension.changed else None
    return draws


def assemble(
    joint: Joint, chains: list[Record], settings: dict, inputs: list, extension: Any = None
) -> Draws:
    """Match the chains' clusters to each other, number them by size, and label every array.

    A sampled fit has an `Extension`, which says which clusters can change places and what was added.
    """
    classes = extension.classes if extension else joint.allocation.classes
    length = min(len(chain.posterior["pi"]) for chain in chains)
    data_logp = np.array([chain.statistics.get("data_logp", np.zeros(1)).mean() for chain in chains])
    reference = chains[data_logp.argmax()].probabilities
    orders = np.array([best_order(reference.T @ chain.probabilities, classes) for chain in chains])
    probabilities = np.array([chain.probabilities[:, orders[c]] for c, chain in enumerate(chains)])
    modes = np.zeros(1, int)
    if len(chains) > 1:
        drift = np.array([_drift(chain.posterior["z"], joint.k) for chain in chains])
        modes = group_chains(probabilities, drift, data_logp)
    final = by_size(probabilities[modes == 0].mean(axis=0), joint.samples.to_numpy(), classes)
    orders, probabilities = orders[:, final], probabilities[:, :, final]

    dims = stored_variables(joint) | (extension.traced if extension else {})
    arrays, others = [chain.posterior for chain in chains], [chain.statistics for chain in chains]
    posterior = {n: (("chain", "draw", *d), _stack(arrays, n, d, orders, length)) for n, d in dims.items()}
    statistics = {n: _stack(others, n, (), orders, length) for n in list(others[0])}
    membership = {"probability": (("chain", "obs", "cluster"), probabilities), "mode": ("chain", modes)}
    groups: dict[str, dict] = {"posterior": posterior, "membership": membership, "observed_data": {}}
    for observed in joint.observations:
        if isinstance(observed.block.values, np.ndarray):
            name, own = observed_variable(joint, observed.name)
            groups["observed_data"][name] = own, observed.for_every_sample(observed.block.values)
    if "log_density" in statistics:
        groups["log_likelihood"] = {"data": (("chain", "draw", "obs"), statistics.pop("log_density"))}
    groups["sample_stats"] = {name: (("chain", "draw"), array) for name, array in statistics.items()}

    coords = coordinates(joint) | {"chain": np.arange(len(chains)), "draw": np.arange(length)}
    if extension:
        groups["observed_data"] |= deepcopy(extension.added_data)
        coords = {dim: list(own) for dim, own in extension.model.coords.items() if own is not None} | coords
    datasets = {name: labelled(variables, coords) for name, variables in groups.items() if variables}
    if extension:
        datasets["posterior"] = extension.recomputed(datasets["posterior"])
    states = [joint.reordered(s, orders[c]) for c in np.flatnonzero(modes == 0) for s in chains[c].states]
    draws = Draws(joint, xr.DataTree.from_dict(datasets), states, settings, inputs)
    if "log_likelihood" in datasets and not draws.seen.all():
        # A sample with nothing observed has nothing to predict, and `az.loo` rejects its constant zero.
        draws.idata["log_likelihood"] = datasets["log_likelihood"].isel(obs=draws.seen)
    return draws


def _drift(labels: np.ndarray, k: int) -> float:
    """Measure how far the label frequencies in a chain's two halves differ."""
    if len(labels) < 2:
        return 0.0
    halves = np.array_split(labels, 2)
    return mean_distance(*(np.stack([(half == c).mean(axis=0) for c in range(k)], axis=1) for half in halves))


def _stack(chains: list[dict], name: str, dims: tuple, orders: np.ndarray, length: int) -> np.ndarray:
    """Move a variable out of the chains one at a time, so that it is never held twice."""
    first = chains[0][name][None, :length]
    joined = first if len(chains) == 1 else np.empty((len(chains), *first.shape[1:]), first.dtype)
    del first
    for chain, order, out in zip(chains, orders, joined, strict=True):
        out[:] = chain.pop(name)[:length]
        if (name == "z" or "cluster" in dims) and (order != np.arange(len(order))).any():
            for part in np.array_split(out, 1 + out.nbytes // BATCH_BYTES):
                repeated = np.tile(order, (len(part), 1))
                part[:] = renumber(part, repeated) if name == "z" else reorder(part, repeated, dims)
    return joined


def labelled(variables: dict, coords: dict[str, Any]) -> xr.Dataset:
    """Make one of ArviZ's groups."""
    dataset = xr.Dataset(variables, attrs={"inference_library": "omixture"})
    return dataset.assign_coords({d: coords.get(str(d), np.arange(n)) for d, n in dataset.sizes.items()})
