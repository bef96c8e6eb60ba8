"""Putting off Ctrl-C and SIGTERM until the work in hand is whole."""

import signal
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

STOPPING = (signal.SIGINT, signal.SIGTERM)
#: Launchers pass on a signal that the process also gets directly, so a repeat within this many seconds is the same one.
ECHO = 1.0


class Terminated(BaseException):
    """What `KeyboardInterrupt` is to Ctrl-C, for SIGTERM."""


def _terminate(*_: Any) -> None:
    raise Terminated


@contextmanager
def _handled(numbers: Iterable[int], handler: Any) -> Iterator[None]:
    # Only the main thread gets signals, and a program may ignore one or have a handler of its own.
    usual = (signal.SIG_DFL, signal.default_int_handler, _terminate)
    ours = threading.current_thread() is threading.main_thread()
    previous = {n: signal.signal(n, handler) for n in numbers if ours and signal.getsignal(n) in usual}
    try:
        yield
    finally:
        for number, old in previous.items():
            signal.signal(number, old)


@contextmanager
def unwinding() -> Iterator[None]:
    """Let SIGTERM raise `Terminated`, so that temporary files are removed."""
    with _handled([signal.SIGTERM], _terminate):
        yield


@contextmanager
def deferred(numbers: Iterable[int] = STOPPING, insist: type[Exception] | None = None) -> Iterator[set[int]]:
    """Collect these signals in a set, and deliver on leaving those that are still in it.

    With `insist`, a second signal raises that at once.
    """
    received, first = set[int](), 0.0

    def collect(number: int, _: Any) -> None:
        nonlocal first
        received.add(number)
        first = first or time.monotonic()
        if insist and time.monotonic() - first > ECHO:
            raise insist

    try:
        with _handled(numbers, collect):
            yield received
    finally:
        for number in sorted(received, reverse=True):
            signal.raise_signal(number)
            raise SystemExit(128 + number)  # A container's first process survives the default action.
