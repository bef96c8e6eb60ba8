"""Progress for the stages that have no steps to count."""

from contextlib import AbstractContextManager, nullcontext


def status(message: str, shown: bool) -> AbstractContextManager:
    """Show a spinner on a terminal."""
    from rich.console import Console

    console = Console(stderr=True)
    return console.status(message) if shown and console.is_terminal else nullcontext()
