"""Showing progress."""

import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress, TimeElapsedColumn


def status(message: str, shown: bool) -> AbstractContextManager:
    """Show a spinner on a terminal, for a stage that has no steps to count."""
    console = Console(stderr=True)
    return console.status(message) if shown and console.is_terminal else nullcontext()


@contextmanager
def counter(description: str, total: int, shown: bool) -> Iterator[Callable[[int], None]]:
    """Show a bar, and give the function that advances it."""
    if not shown:
        yield lambda steps: None
        return
    columns = (*Progress.get_default_columns(), MofNCompleteColumn(), TimeElapsedColumn())
    # A refreshing thread could hold a lock at the moment that workers are forked.
    with Progress(*columns, auto_refresh=False) as bar:
        task = bar.add_task(description, total=total)
        done, shown_at = 0, 0.0

        def advance(steps: int) -> None:
            nonlocal done, shown_at
            done += steps
            if (
                done == total or time.monotonic() - shown_at > 0.1
            ):  # Drawing the bar takes longer than a sweep.
                bar.update(task, completed=done, refresh=True)
                shown_at = time.monotonic()

        yield advance
