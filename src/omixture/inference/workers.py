"""Worker processes that report as they go, stop when asked, and never outlive their parent.

Nothing heavy is imported here, so a spawned worker has its signals in hand before it loads its job.
"""

import gc
import multiprocessing
import os
import pickle
import signal
import threading
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from multiprocessing.connection import wait
from typing import Any

import cloudpickle

from omixture.errors import FitError, InputError

type Send = Callable[[Any], None]
#: ``job(share, send, stopping)`` does its share of the work, and returns early if ``stopping()``.
type Job = Callable[[Any, Send, Callable[[], bool]], None]

_STARTED, _DONE = "started", "done"
_UNGUARDED = (
    "A worker process could not start. Where workers are not forked, each one imports your script, which must "
    'therefore call `fit` under `if __name__ == "__main__":`. Add that guard, or pass cores=1.'
)


def context_for(mp_ctx: Any) -> Any:
    """Return the multiprocessing context with this name, or by default the program's, without fixing that."""
    methods = multiprocessing.get_all_start_methods()
    mp_ctx = mp_ctx or multiprocessing.get_start_method(allow_none=True) or methods[0]
    if mp_ctx in methods:
        return multiprocessing.get_context(mp_ctx)
    if not hasattr(mp_ctx, "Process"):
        raise InputError(f"`mp_ctx` must be a context or one of {', '.join(methods)}; got {mp_ctx!r}.")
    return mp_ctx


def in_processes(
    job: Job, shares: Sequence, receive: Send, stopping: Callable[[], bool], mp_ctx: Any
) -> None:
    """Run each share in a process of its own, and pass on what they send. If one dies, the others are stopped."""
    context, processes = context_for(mp_ctx), {}
    forked = context.get_start_method() == "fork"
    try:
        for share in shares:
            ours, theirs = context.Pipe()
            process = context.Process(
                target=_work, args=(theirs, job if forked else None, share), daemon=True
            )
            try:
                process.start()
            except (EOFError, ConnectionError) as error:  # A fork server may import the script too.
                raise FitError(_UNGUARDED) from error
            processes[ours] = process
            theirs.close()
        # As an argument, a large job would block for ever on a worker that failed to start.
        failure = _listen(processes, b"" if forked else cloudpickle.dumps(job), receive, stopping)
        for process in processes.values():
            process.join(5)
    finally:
        for connection, process in processes.items():
            process.kill()
            process.join()
            connection.close()
    if failure and not stopping():
        raise FitError(failure)


def _listen(processes: dict, job: bytes, receive: Send, stopping: Callable[[], bool]) -> str | None:
    """Serve the workers until all have ended, and say why if one ended of its own accord."""
    running, started, told, failure = set(processes), set[Any](), set[Any](), None
    while running:
        ready: list[Any] = wait(running, timeout=0.1)
        for connection in ready:
            try:
                message = connection.recv()
            except (EOFError, OSError):
                running.remove(connection)
                failure = failure or _cause_of_death(processes[connection], connection in started)
                continue
            if isinstance(message, Exception):
                raise message
            if not isinstance(message, str):
                receive(message)
            elif message == _STARTED:
                started.add(connection)
                _tell(connection, job)
            else:
                running.remove(connection)
                failure = failure or (None if message == _DONE else message)
        if failure or stopping():
            for connection in started - told:
                _tell(connection, b"")
            told |= started
    return failure


def _tell(connection: Any, message: bytes) -> None:
    with suppress(OSError):  # The next read finds that the worker has gone.
        connection.send_bytes(message)


def _cause_of_death(process: Any, started: bool) -> str:
    process.join(5)
    if process.exitcode == 1 and not started:
        return _UNGUARDED
    # The kernel ends a process that is out of memory with signal 9.
    cause = ", perhaps out of memory. Try fewer `cores`" if process.exitcode == -9 else ""
    return f"A worker process died with status {process.exitcode}{cause}."


def _work(connection: Any, job: Job | None, share: Any) -> None:
    # Ctrl-C reaches every process of a terminal, and is for the parent to act on.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    gc.freeze()  # Collecting garbage would visit every object of a forked parent, and so copy its pages.
    reasons: list[str] = []
    signal.signal(signal.SIGTERM, lambda *_: reasons.append("A worker process was stopped by SIGTERM."))
    threading.Thread(target=_end_with_parent, daemon=True).start()

    def await_stop() -> None:
        with suppress(EOFError, OSError):
            connection.recv_bytes()
        reasons.append(_DONE)

    try:
        connection.send(_STARTED)
        sent = connection.recv_bytes()
        threading.Thread(target=await_stop, daemon=True).start()
        (job or pickle.loads(sent))(share, connection.send, lambda: bool(reasons))
        connection.send(reasons[0] if reasons else _DONE)
    except Exception as error:
        error.add_note(f"In a worker process:\n{traceback.format_exc()}")
        with suppress(OSError):
            connection.send(error)


def _end_with_parent() -> None:
    multiprocessing.parent_process().join()  # type: ignore[union-attr]
    os._exit(1)
