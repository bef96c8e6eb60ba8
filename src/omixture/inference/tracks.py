"""How far a chain has got: what it has drawn, and the place from which it can go on."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from omixture.inference.recorder import Log
from omixture.model.points import Point


class Bookmark(NamedTuple):
    """All that a chain needs to go on exactly as it would have."""

    #: The steps that it has made, with the warm-up's.
    position: int
    #: The point and the memory of every step method, packed.
    sampler: bytes
    #: Its recorder's count of draws, and their total label probabilities.
    stored: int
    total: np.ndarray
    #: The later draws, which do not fill a batch yet. Each of a draw's parts is stacked.
    waiting: tuple[Point, ...] = ()


@dataclass(eq=False)
class Track:
    """A chain, as the main process knows it. Its log may run ahead of its bookmark."""

    log: Log
    bookmark: Bookmark | None = None

    @property
    def position(self) -> int:
        """The steps that need not be made again."""
        return self.bookmark.position if self.bookmark else 0
