"""The names of dimensions and variables, shared by the PyMC model and a fit's results."""

from typing import Any

from omixture.model.joint import Joint

_TAKEN = ("z", "pi", "obs", "cluster", "chain", "draw", "sample", "shared", "sharing")


def observed_variable(block: str) -> tuple[str, tuple[str, ...]]:
    """Name a block's data after the block, unless the model uses that name itself, and give their dimensions."""
    return f"{block}_observed" if block in _TAKEN else block, full_dims(block, ("obs", "feature"))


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
