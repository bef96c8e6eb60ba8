"""The exceptions and warnings that omixture raises on purpose."""

from numbers import Integral
from typing import Any


class InputError(ValueError):
    """The data or an option cannot be used. The message names the cause and the remedy."""


class FitError(RuntimeError):
    """A computation failed in a way that would make its result wrong."""


class ConvergenceWarning(UserWarning):
    """A fit finished, but its diagnostics say not to trust it yet."""


def whole_number(value: Any, what: str, least: int) -> int:
    """Return a user's integer, if it is one and large enough."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"{what} must be a whole number, at least {least}; got {value!r}.")
    return int(value)
