"""The exceptions and warnings that omixture raises on purpose."""


class InputError(ValueError):
    """The data or an option cannot be used. The message names the cause and the remedy."""


class FitError(RuntimeError):
    """A computation failed in a way that would make its result wrong."""


class ConvergenceWarning(UserWarning):
    """A fit finished, but its diagnostics say not to trust it yet."""
