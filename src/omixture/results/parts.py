"""Parts of the samples, which keep a summary's memory bounded on data of any size."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from omixture.model.joint import Joint
from omixture.results.draws import Draws

#: Cells in one chunk, counted as if they were dense.
CHUNK_CELLS = 20_000_000


def generator(draws: Draws) -> np.random.Generator:
    """Start the stream of random numbers that makes a summary the same every time."""
    return np.random.default_rng([draws.settings["seed"], 1])


def chunks(joint: Joint, cells: int = CHUNK_CELLS, rows: Any = None) -> Iterator[tuple[np.ndarray, Joint]]:
    """Yield the positions of a few samples at a time, by default of all, and the joint on them in memory."""
    rows = np.arange(joint.n) if rows is None else rows
    size = max(cells // (joint.width + joint.k), 4)
    for start in range(0, len(rows), size):
        yield rows[start : start + size], joint.take(rows[start : start + size])


def pick(draws: Draws, rows: np.ndarray, most: int) -> np.ndarray:
    """Keep a fixed random subset of these positions, in order, if there are more than `most`."""
    return rows if len(rows) <= most else np.sort(generator(draws).choice(rows, most, replace=False))


def affordable_rows(features: int, cells: int = 4_000_000) -> int:
    """Say how many samples a summary that needs only a subset should use."""
    return int(np.clip(cells // features, 150, 1000))


def alone(joint: Joint, block: int) -> Joint:
    """Keep one block."""
    return Joint(joint.samples, [joint.components[block]], joint.allocation)
