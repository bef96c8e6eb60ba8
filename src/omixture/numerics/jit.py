"""How this package uses Numba."""

import hashlib
from collections.abc import Sequence
from contextlib import suppress
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.core.caching import FunctionCache
from numba.core.ccallback import CFunc
from numba.core.sigutils import normalize_signature
from numba.extending import intrinsic, register_jitable
from numba.typed import List

# Sums may be reordered, which lets them vectorise. NaN and infinity keep their meaning.
OPTIONS: dict[str, Any] = {"error_model": "numpy", "fastmath": {"reassoc", "contract", "nsz", "arcp"}}

#: A small piece of a hot loop, merged into its caller so that the loop can vectorise.
inline = njit(forceinline=True, **OPTIONS)

#: A formula that takes arrays when Python calls it, and scalars inside a kernel.
formula = register_jitable(forceinline=True, **OPTIONS)


@cache
def _all_sources() -> bytes:
    paths = sorted(Path(__file__).parents[1].rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).digest()


def _cached(compiled: Any, function: Any) -> Any:
    """Keep machine code on disk until any source changes. Numba itself would watch the function's file alone."""
    # With no folder to write to, or no file behind the function, each process compiles for itself.
    with suppress(RuntimeError):
        compiled._cache = FunctionCache(function)
        index = compiled._cache._cache_file
        index._source_stamp = (index._source_stamp, _all_sources())
    return compiled


def kernel(function: Any, **options: Any) -> Any:
    """Compile a hot loop, once."""
    return _cached(njit(nogil=True, **OPTIONS, **options)(function), function)


#: A kernel that allocates nothing, and so need not count references to the slices that it takes.
lean_kernel = partial(kernel, _nrt=False)


@cache
def as_pointer(function: Any, signature: Any) -> Any:
    """Compile a function so that kernels can take it as an argument, and so run any family."""
    pointer = _cached(CFunc(function, normalize_signature(signature), {}, dict(OPTIONS)), function)
    pointer.compile()
    return pointer


def typed_list(items: Sequence[Any]) -> Any:
    """Make a list that kernels can read. Numba's own constructor would compile afresh in every process."""
    listed = _list_of(items[0])
    for item in items[1:]:
        _append(listed, item)
    return listed


@kernel
def _list_of(item: Any) -> Any:
    items = List()
    items.append(item)
    return items


@kernel
def _append(items: Any, item: Any) -> None:
    items.append(item)


@intrinsic
def prefetch(context: Any, array: Any, offset: Any) -> Any:
    """Ask the processor to start loading the memory this many bytes into an array. Any address is safe."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        address = builder.gep(builder.bitcast(data, cgutils.voidptr_t), [arguments[1]])
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, *map(cgutils.int32_t, (0, 3, 1))])  # To read, and keep, as data.

    return types.void(array, types.intp), generate


@lru_cache(maxsize=32)
def boxed(rng: np.random.Generator) -> Any:
    """Wrap a generator for kernels, which read it as ``box[0]`` and advance the same stream.

    Numba takes several microseconds to unpack a bare generator, on every call.
    """
    return _list_of(rng)
