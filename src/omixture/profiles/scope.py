"""Names and dimensions for one block's PyMC variables."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from omixture.families.base import Declare, Values


@dataclass
class Scope:
    """Declares variables as ``<block>_<name>`` in the current PyMC model, and keeps them by short name.

    Attributes
    ----------
    block
        The block's name.
    fixed
        If given, values at which the discrete variables are held, leaving a differentiable model.
    """

    block: str
    fixed: Values | None = None
    variables: dict[str, Any] = field(default_factory=dict)

    def over(self, *dims: str, suffix: str = "") -> Declare:
        """Return a function that declares variables with these dimensions."""

        def declare(name: str, distribution: Any, *arguments: Any, **keywords: Any) -> Any:
            variable = distribution(
                f"{self.block}_{name}{suffix}",
                *arguments,
                dims=full_dims(self.block, dims) or None,
                **keywords,
            )
            self.variables[name + suffix] = variable
            return variable

        return declare


def full_dims(block: str, dims: tuple[str, ...]) -> tuple[str, ...]:
    """Prefix the dimensions that belong to one block with its name."""
    return tuple(dim if dim == "cluster" else f"{block}_{dim}" for dim in dims)
