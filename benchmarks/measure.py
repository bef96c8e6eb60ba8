"""What the benchmarks share: timing, memory and printing."""

import multiprocessing
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from types import SimpleNamespace

import psutil

import omixture as om


def show(title, rows):
    """Print dictionaries as a Markdown table, each as soon as it is made."""

    def cell(value):
        return (
            str(value)
            if not isinstance(value, float)
            else f"{value:.3g}"
            if abs(value) < 1000
            else f"{value:,.0f}"
        )

    print(f"\n## {title}\n")
    for number, row in enumerate(rows):
        for cells in [row, ["---"] * len(row)] * (number == 0) + [map(cell, row.values())]:
            print("| " + " | ".join(cells) + " |", flush=True)


def in_own_process(function, *arguments):
    """Run in a new interpreter, so that its peak memory is its own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_call, multiprocessing.get_start_method(), function, arguments).result()


def _call(start_method, function, arguments):
    # A spawned process would spawn its own workers too, which a user's would not.
    multiprocessing.set_start_method(start_method, force=True)
    return function(*arguments)


def best_time(run, repeats=3):
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return min(times)


@contextmanager
def watched():
    """Measure seconds, and the peak memory of this process and its workers in GB.

    Pages that a worker shares with its parent count once.
    """
    result, done, process = SimpleNamespace(seconds=0.0, peak=0.0), threading.Event(), psutil.Process()

    def memory():
        total = process.memory_info().rss
        for child in process.children(recursive=True):
            try:
                total += child.memory_full_info().uss
            except psutil.Error:
                continue
        return total / 1e9

    def poll():
        while not done.wait(0.5):
            result.peak = max(result.peak, memory())

    watcher, start = threading.Thread(target=poll), time.perf_counter()
    watcher.start()
    try:
        yield result
    finally:
        result.seconds = time.perf_counter() - start
        done.set()
        watcher.join()
        result.peak = max(result.peak, memory())


def plain_model(real, binary, k):
    """The model and priors of the hand-coded samplers."""
    families = {"real": om.Normal(0, 1, 2, 1, factors=0), "binary": om.Bernoulli(1, 1)}
    return om.Mixture({"real": real, "binary": binary}, k, families=families, select_features=False)
