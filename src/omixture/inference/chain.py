"""All that one chain carries from a draw to the next."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from omixture.inference.gibbs import Move
from omixture.model.joint import Joint


@dataclass(eq=False)
class Chain:
    """A chain's memory. It holds nothing of PyMC's, and a copy of it goes on to exactly the same draws."""

    #: Its generator.
    rng: np.random.Generator
    #: Its own copy of the joint, whose components keep the running totals and other caches.
    joint: Joint
    #: Its move of the labels, if any. A tempered chain's is its `Ladder`.
    move: Move | None = None
    #: Its latest `State`; None before the first draw.
    state: Any = None
