"""The names of dimensions and variables, shared by the PyMC model and a fit's results."""

from itertools import combinations
from typing import Any

from omixture.errors import InputError
from omixture.model.joint import Joint
from omixture.model.points import free_variables

#: The potentials that hold the known labels' probabilities, and the outcome's likelihood.
STUDY_TERMS = ("known_labels", "outcome_logp")
#: The dots are paths to netCDF and xarray.
_TAKEN = (
    "z",
    "pi",
    "obs",
    "cluster",
    "chain",
    "draw",
    "sample",
    "shared",
    "sharing",
    ".",
    "..",
    *STUDY_TERMS,
)


def observed_variable(joint: Joint, block: str) -> tuple[str, tuple[str, ...]]:
    """Name a block's data after the block, unless the model uses that name itself, and give their dimensions."""
    names, taken = {}, set().union(*_names_by_owner(joint).values())
    for own in (blocks := [component.name for component in joint.components]):
        names[own] = own
        while names[own] in taken or (names[own] != own and names[own] in blocks):
            names[own] += "_observed"
        taken.add(names[own])
    return names[block], full_dims(block, ("obs", "feature"))


def check_names(joint: Joint) -> None:
    """Refuse blocks such as ``a`` and ``a_factor``, if both would have a variable ``a_factor_mean``."""
    for (first, ours), (second, theirs) in combinations(_names_by_owner(joint).items(), 2):
        if both := ours & theirs:
            other = "the model itself" if first is None else f"block {first!r}"
            raise InputError(
                f"Block {second!r} and {other} would both use the name {min(both)!r}. Rename it."
            )


def _names_by_owner(joint: Joint) -> dict[str | None, set[str]]:
    """List the variables and dimensions of the model as a whole, and then of each block."""
    allocation, (_, *free) = joint.allocation, free_variables(joint)
    common = {*_TAKEN, *allocation.unknowns, *allocation.reported, *allocation.coordinates}
    owned: dict[str | None, set[str]] = {None: common}
    for c, slots in joint.paired(free):
        keys = {*slots, *c.unknowns, *c.reported, *c.coordinates, *["weight"] * (c.local and c.weight != 1)}
        owned[c.name] = {f"{c.name}_{key}" for key in keys - {"shared", "sharing"}}
    return owned


def hyperprior_name(block: str, prior: str) -> str:
    """Name a family's prior that is itself a variable."""
    return f"{block}_prior_{prior}"


def full_dims(block: str, dims: tuple[str, ...]) -> tuple[str, ...]:
    """Prefix the dimensions that belong to one block with its name."""
    return tuple(dim if dim in ("cluster", "obs", "sharing") else f"{block}_{dim}" for dim in dims)


def stored_variables(joint: Joint) -> dict[str, tuple[str, ...]]:
    """Return the variables that a fit has for every draw, with their dimensions."""
    stored: dict[str, tuple[str, ...]] = joint.allocation.reported | {"z": ("obs",)}
    for c in joint.components:
        stored |= {f"{c.name}_{name}": full_dims(c.name, dims) for name, dims in c.reported.items()}
    return stored


def coordinates(joint: Joint) -> dict[str, Any]:
    """Return every dimension's labels."""
    coords: dict[str, Any] = joint.allocation.coordinates | {"obs": joint.samples.to_numpy()}
    for component in joint.components:
        coords |= dict(
            zip(full_dims(component.name, tuple(own := component.coordinates)), own.values(), strict=True)
        )
    return coords
