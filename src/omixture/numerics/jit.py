"""The three ways in which this package uses Numba."""

from functools import lru_cache
from typing import Any

import numpy as np
from numba import njit
from numba.extending import register_jitable
from numba.typed import List

# Sums may be reordered, which lets them vectorise. NaN and infinity keep their meaning.
OPTIONS: dict[str, Any] = {"error_model": "numpy", "fastmath": {"reassoc", "contract", "nsz", "arcp"}}

#: A hot loop, compiled once and cached on disk.
kernel = njit(cache=True, nogil=True, **OPTIONS)

#: A small piece of a hot loop, merged into its caller so that the loop can vectorise.
inline = njit(forceinline=True, **OPTIONS)

#: A formula that takes arrays when Python calls it, and scalars inside a kernel.
formula = register_jitable(forceinline=True, **OPTIONS)


@kernel
def list_of(item: Any) -> Any:
    """Start a typed list. Building one from Python would compile afresh in every process."""
    items = List()
    items.append(item)
    return items


@kernel
def append(items: Any, item: Any) -> None:
    """Add to a typed list."""
    items.append(item)


@lru_cache(maxsize=32)
def boxed(rng: np.random.Generator) -> Any:
    """Wrap a generator for kernels, which read it as ``box[0]`` and advance the same stream.

    Numba takes several microseconds to unpack a bare generator, on every call.
    """
    return list_of(rng)
