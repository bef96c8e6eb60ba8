"""What the benchmarks share: timing, memory and printing."""

import threading
import time
from contextlib import contextmanager
from types import SimpleNamespace

import pandas as pd
import psutil

import omixture as om


def show(title, rows):
    print(f"\n## {title}\n")
    table = pd.DataFrame(rows).map(lambda v: f"{v:.3g}" if isinstance(v, float) and abs(v) < 1000 else v)
    table = table.map(lambda v: f"{v:,.0f}" if isinstance(v, float) else v).astype(str).replace("nan", "")
    for cells in [table.columns, ["---"] * table.shape[1], *table.fillna("").to_numpy()]:
        print("| " + " | ".join(cells) + " |", flush=True)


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
        while not done.wait(0.25):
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
