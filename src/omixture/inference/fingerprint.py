"""Digests that tell whether two runs have the same data, options and model."""

import hashlib
import re
from collections.abc import Iterator, Mapping
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from omixture.io.tables import is_lazy


def fingerprint(value: Any) -> str:
    """Digest nested containers, dataclasses, arrays and tables by their contents."""
    digest = hashlib.sha256()
    for piece in _pieces(value):
        digest.update(piece)
    return digest.hexdigest()


def by_field(value: Any) -> dict[str, Any]:
    """Return those of a dataclass's fields that count when it is compared."""
    return {field.name: getattr(value, field.name) for field in fields(value) if field.compare}


def model_fingerprint(extension: Any) -> str | None:
    """Digest the graph and data of a model that was changed. Python functions inside a distribution are not seen."""
    if not extension.changed:
        return None
    model = extension.model
    observed = [model.rvs_to_values[variable] for variable in model.observed_RVs]
    values = [value.name for value in model.value_vars]  # These name the transforms.
    return fingerprint([values, _graph([*extension.terms, *model.deterministics, *observed])])


def _graph(outputs: list[Any]) -> list[Any]:
    from pytensor.graph.traversal import ancestors

    positions = {variable: position for position, variable in enumerate(ancestors(outputs))}
    described: list[Any] = []
    for variable in positions:
        if node := variable.owner:
            inner = _graph(node.op.inner_outputs) if hasattr(node.op, "inner_outputs") else None
            described.append((variable.name, _text(node.op), inner, [positions[v] for v in node.inputs]))
        else:
            value = getattr(getattr(variable, "container", variable), "data", None)
            described.append(None if isinstance(value, np.random.Generator) else value)
    return described


def _text(value: Any) -> str:
    return re.sub(r" at 0x[0-9a-fA-F]+", "", str(value))


def _pieces(value: Any) -> Iterator[Any]:
    parts: Any = ()
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        yield f"{value.dtype} {value.shape};".encode()
        yield np.ascontiguousarray(value).reshape(-1).view(np.uint8)
        return
    if isinstance(value, pd.Index | pd.Series | np.ndarray):
        values = pd.Series(value.ravel() if isinstance(value, np.ndarray) else value)
        parts = getattr(value, "index", None), pd.util.hash_pandas_object(values, index=False).to_numpy()
    elif isinstance(value, pd.DataFrame | Mapping):
        parts = value.items()
    elif isinstance(value, list | tuple):
        parts = value
    elif sparse.issparse(value):
        parts = value.shape, (matrix := value.tocsr()).data, matrix.indices, matrix.indptr
    elif is_lazy(value):
        parts = (chunk.compute() for chunk in value.blocks)
    elif is_dataclass(value):
        parts = type(value).__name__, by_field(value)
    else:
        yield (repr(str(value)) if isinstance(value, str) else _text(value)).encode()
    yield b"("
    for part in parts:
        yield from _pieces(part)
    yield b")"
