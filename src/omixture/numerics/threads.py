"""One setting for how many threads this process may use, and work shared among them."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any

import joblib
from threadpoolctl import ThreadpoolController

#: Multiply-adds below which starting threads costs more than it saves.
WORTH_SHARING = 10_000_000

_allowed = ContextVar("threads", default=1)
_libraries = cache(ThreadpoolController)


def available_cores() -> int:
    """Count the cores that this process may run on, within any container's quota."""
    return joblib.cpu_count()


@contextmanager
def using(threads: int) -> Iterator[None]:
    """Allow this many threads.

    BLAS keeps to one, since the work is split above it. That also makes results the same, to the
    last bit, for any number of threads.
    """
    token = _allowed.set(threads)
    try:
        with _libraries().limit(limits=1):
            yield
    finally:
        _allowed.reset(token)


def in_threads[T, R](function: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """Map a function over items. Inside it, one thread is allowed."""
    items = list(items)
    if min(_allowed.get(), len(items)) <= 1:
        return [function(item) for item in items]
    # A pool that outlived this call would not survive a fork.
    with ThreadPoolExecutor(_allowed.get()) as pool:
        return list(pool.map(function, items))


def mapper(client: Any, shared: Any) -> Callable[..., Iterable]:
    """Return ``run(function, jobs)``, which calls ``function(shared, *job)`` in threads or on a Dask cluster."""
    if client is None:
        return lambda function, jobs: in_threads(lambda job: function(shared, *job), jobs)
    sent = client.scatter(shared, broadcast=True, hash=False)

    def run(function: Callable, jobs: Iterable[tuple]) -> Iterable:
        return (task.result() for task in [client.submit(function, sent, *job, pure=False) for job in jobs])

    return run


def over_ranges[R](function: Callable[[slice], R], length: int, work: int) -> list[R]:
    """Call a function on consecutive ranges. How they are cut depends on the work alone."""
    parts = min(1 + work // WORTH_SHARING, 16, max(length, 1))
    if parts == 1:
        return [function(slice(0, length))]
    return in_threads(function, [slice(length * i // parts, length * (i + 1) // parts) for i in range(parts)])
