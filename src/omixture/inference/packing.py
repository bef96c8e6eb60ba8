"""Nested values and arrays as a ZIP archive, without pickle.

One member lists the objects as JSON, each after its parts, and the other holds the arrays' bytes. Reading
fills in the attributes of a sampler's own classes, and calls nothing that the archive names.
"""

import io
import json
import sys
import zipfile
from collections.abc import Sequence
from functools import cached_property
from typing import IO, Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

#: The modules whose classes a sampler's state may refer to.
_TRUSTED = (
    "omixture.data.designs.", "omixture.families.", "omixture.inference.", "omixture.model.",
    "omixture.numerics.", "pymc.step_methods.", "pymc.util.",
)  # fmt: skip
_CONTAINERS: dict[str, type] = {"list": list, "tuple": tuple, "set": set}


class UnreadableError(ValueError):
    """An archive is damaged, or was written by other code."""


def dump(value: Any, file: IO[bytes], known: Sequence[Any] = ()) -> None:
    """Write a value. The `known` objects, which the reader will have too, are only referred to."""
    with zipfile.ZipFile(file, "w") as archive:
        with archive.open("arrays", "w", force_zip64=True) as arrays:
            writer = _Writer(arrays, known)
            root = writer.add(value)
        archive.writestr(zipfile.ZipInfo("objects.json"), json.dumps([writer.nodes, root]))


def dumps(value: Any, known: Sequence[Any] = ()) -> bytes:
    """Return what `dump` writes."""
    dump(value, buffer := io.BytesIO(), known)
    return buffer.getvalue()


def loads(packed: bytes, known: Sequence[Any] = ()) -> Any:
    """Rebuild a value, with the same sharing of parts and the same layout of arrays, on which rounding depends."""
    objects = list(known)

    def resolved(entry: Any) -> Any:
        return objects[entry[0]] if isinstance(entry, list) else entry

    try:
        with zipfile.ZipFile(io.BytesIO(packed)) as archive, archive.open("arrays") as arrays:
            nodes, root = json.loads(archive.read("objects.json"))
            for kind, *parts in nodes:
                objects.append(
                    _array(arrays, *parts) if kind == "array" else _built(kind, *map(resolved, parts))
                )
        return resolved(root)
    except MemoryError:
        raise
    except Exception as error:
        raise UnreadableError(str(error)) from error


class _Writer:
    """Lists each object once, as its kind and its parts. A part is a JSON scalar, or ``[position]``."""

    def __init__(self, arrays: IO[bytes], known: Sequence[Any]) -> None:
        self.arrays, self.nodes = arrays, list[list]()
        self.objects = list(known)  # Held, so that no other object takes one's `id`.
        self.positions = {id(value): position for position, value in enumerate(known)}

    def add(self, value: Any) -> Any:
        if value is None or type(value) in (bool, int, float, str):
            return value
        if id(value) not in self.positions:
            if isinstance(value, np.ndarray):
                node = self._array(value)
            else:
                kind, *parts = _taken_apart(value)
                node = [kind, *map(self.add, parts)]
            self.nodes.append(node)
            self.positions[id(value)] = len(self.objects)
            self.objects.append(value)
        return [self.positions[id(value)]]

    def _array(self, array: np.ndarray) -> list:
        low, high = byte_bounds(array) if array.size else (array.ctypes.data,) * 2
        layout = array.shape, array.dtype.str, array.ctypes.data - low, array.strides
        if array.flags.c_contiguous:
            buffer = array.reshape(-1).view(np.uint8)
        else:
            _laid_out(buffer := np.zeros(high - low, np.uint8), *layout)[...] = array
        self.arrays.write(buffer.data)
        return ["array", buffer.size, *layout]


def _array(arrays: IO[bytes], size: int, *layout: Any) -> np.ndarray:
    return _laid_out(np.frombuffer(arrays.read(size), np.uint8).copy(), *layout)


def _laid_out(buffer: np.ndarray, shape: Any, dtype: str, offset: int, strides: Any) -> np.ndarray:
    if np.dtype(dtype).hasobject:
        raise TypeError("An array of objects cannot be packed.")
    return np.ndarray(shape, dtype, buffer, offset, strides if buffer.size else None)


def _taken_apart(value: Any) -> tuple:
    kind = type(value)
    match value:
        case _ if kind in _CONTAINERS.values():
            return kind.__name__, *value
        case dict() if kind is dict:
            return "dict", *(part for item in value.items() for part in item)
        case np.generic():
            return "scalar", np.asarray(value)
        case bytes():
            return "bytes", np.frombuffer(value, np.uint8)
        case np.dtype():
            return "dtype", value.str
        case slice():
            return "slice", value.start, value.stop, value.step
        case np.random.Generator(bit_generator=np.random.PCG64() as bits):
            return "generator", bits.state, bits.seed_seq.state  # type: ignore[attr-defined]
        case tuple():
            return "record", *_name(kind), *value
    name = _name(kind)
    kept = {
        n: part for n, part in vars(value).items() if not isinstance(getattr(kind, n, None), cached_property)
    }
    return "object", *name, kept


def _built(kind: str, *parts: Any) -> Any:
    match kind:
        case "dict":
            return dict(zip(parts[::2], parts[1::2], strict=True))
        case "scalar":
            return parts[0][()]
        case "bytes":
            return parts[0].tobytes()
        case "dtype":
            return np.dtype(*parts)
        case "slice":
            return slice(*parts)
        case "generator":
            bits = np.random.PCG64(np.random.SeedSequence(**parts[1]))
            bits.state = parts[0]
            return np.random.Generator(bits)
        case "record":
            return tuple.__new__(_named(*parts[:2]), parts[2:])
        case "object":
            value = object.__new__(_named(*parts[:2]))
            vars(value).update(parts[2])
            return value
    return _CONTAINERS[kind](parts)


def _name(kind: type) -> tuple[str, str]:
    _named(*(name := (kind.__module__, kind.__qualname__)))  # Refuse now what could not be read.
    return name


def _named(module: str, name: str) -> Any:
    found = vars(sys.modules[module]).get(name) if f"{module}.".startswith(_TRUSTED) else None
    if not isinstance(found, type) or found.__module__ != module:
        raise TypeError(f"{module}.{name} cannot be part of a saved chain.")
    return found
