"""Writing and reading a tree of arrays as netCDF, with what the format lacks: any kind of label, and a checksum."""

import io
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any

import h5netcdf
import numpy as np
import pandas as pd
import pyarrow as pa
import xarray as xr

from omixture.io.files import FilePath
from omixture.io.tables import is_lazy
from omixture.signals import deferred

#: A group with the originals of the labels that are written as text, and the attribute that names each one's.
_LABELS = "exact_labels"
#: The file ends with this and its CRC-32, after the place where HDF5 takes it to end.
_SEAL = b"CRC:"


def index_to_bytes(index: pd.Index) -> np.ndarray:
    """Encode labels of any one type, such as dates with a time zone, in Arrow's format."""
    table, sink = pa.Table.from_pandas(pd.DataFrame({"label": index.array})), pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return np.frombuffer(sink.getvalue(), np.uint8)


def index_from_bytes(encoded: np.ndarray) -> pd.Index:
    """Undo `index_to_bytes`."""
    return pd.Index(pa.ipc.open_stream(encoded.tobytes()).read_pandas()["label"]).rename(None)


def write(groups: dict[str, xr.Dataset], path: Path) -> None:
    """Write datasets by their paths in the tree. Dask arrays are written a chunk at a time."""
    labels: dict[str, Any] = {}
    groups = {name: _with_plain_labels(group, labels) for name, group in groups.items()}
    groups[f"/{_LABELS}"] = xr.Dataset(labels)
    lazy = {
        (g, str(n)): v for g, group in groups.items() for n, v in group.data_vars.items() if is_lazy(v.data)
    }
    for group, name in lazy:
        groups[group] = groups[group].drop_vars(name)
    tree = xr.DataTree.from_dict(groups)
    with path.open("w+b", buffering=0) as raw:
        file = _Unfailing(raw)
        with deferred():  # An exception inside HDF5's calls of `file` would crash it too.
            tree.to_netcdf(file, engine="h5netcdf")
        for (group, name), variable in lazy.items():
            _append(file, group, name, variable)
        file.check()
    seal = _seal(path, path.stat().st_size)
    with path.open("ab") as sealed:
        sealed.write(seal)


def read(path: FilePath) -> xr.DataTree:
    """Read what `write` wrote, or any netCDF file."""
    _check_seal(Path(path).expanduser())
    tree = xr.load_datatree(path, engine="h5netcdf")
    groups = {name: group for name, group in tree.to_dict().items() if name != f"/{_LABELS}"}
    for name, group in groups.items():
        marked = {dim: own.attrs[_LABELS] for dim, own in group.coords.items() if _LABELS in own.attrs}
        exact = {
            dim: index_from_bytes(tree[_LABELS][key].to_numpy()).to_numpy() for dim, key in marked.items()
        }
        groups[name] = group.assign_coords(exact)
    return xr.DataTree.from_dict(groups)


def _with_plain_labels(group: xr.Dataset, labels: dict[str, Any]) -> xr.Dataset:
    """Turn labels that netCDF cannot hold into text, and add the originals to `labels`."""
    for dim, index in group.indexes.items():
        text = index.inferred_type == "string" and not index.str.contains("\0").any()
        if not (text or index.dtype.kind in "biuf"):
            attributes, key = {}, f"labels_{len(labels)}"
            with suppress(pa.ArrowException):  # Labels of mixed types stay text.
                labels[key], attributes = (f"{key}_byte", index_to_bytes(index)), {_LABELS: key}
            shown = np.array([str(label).replace("\0", r"\0") for label in index], object)
            group = group.assign_coords({dim: (dim, shown, attributes)})
    return group


def _seal(path: Path, length: int) -> bytes:
    checksum = 0
    with path.open("rb") as file:
        for start in range(0, length, 2**24):
            checksum = zlib.crc32(file.read(min(2**24, length - start)), checksum)
    return _SEAL + checksum.to_bytes(4)


def _check_seal(path: Path) -> None:
    """Find damage before HDF5 does. It would return damaged numbers as they are, and loop for ever on damaged text."""
    with path.open("rb") as file:
        # Where the superblock records the end depends on its version.
        superblock, size = file.read(48), path.stat().st_size
        end = int.from_bytes(superblock[40:48] if superblock[8:9] == b"\0" else superblock[28:36], "little")
        # A file that another program wrote or changed has no seal.
        if size == end + len(_SEAL) + 4 and file.seek(end) and file.read() != _seal(path, end):
            raise ValueError("its checksum is wrong")


def _append(file: "_Unfailing", group: str, name: str, variable: xr.DataArray) -> None:
    """Write a Dask array whose chunks are whole rows."""
    start = 0
    for block in variable.data.blocks:
        file.check()
        rows = np.ascontiguousarray(block.compute(), variable.dtype)
        with deferred(), h5netcdf.File(file, "a") as opened:
            if name not in (node := opened[group]).variables:
                node.dimensions.update(variable.sizes)
                node.create_variable(name, variable.dims, variable.dtype)
            node[name][start : start + len(rows)] = rows
        start += len(rows)


class _Unfailing(io.RawIOBase):
    """A file that keeps in memory what it cannot write, and raises the error only when asked.

    After a failed write, as to a full disk, HDF5 crashes the interpreter.
    """

    def __init__(self, file: io.FileIO) -> None:
        self.file, self.size = file, 0
        self.error: OSError | None = None
        self.unwritten: list[tuple[int, bytes]] = []

    def check(self) -> None:
        if self.error:
            raise self.error

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return self.file.seek(self.size + offset) if whence == io.SEEK_END else self.file.seek(offset, whence)

    def truncate(self, size: int | None = None) -> int:
        self.size = self.tell() if size is None else size
        try:
            self.file.truncate(self.size)
        except OSError as error:
            self.error = error
        return self.size

    def write(self, data: Any) -> int:
        start, view, written = self.tell(), memoryview(data).cast("B"), 0
        try:
            while written < len(view) and not self.error:
                written += self.file.write(view[written:])
        except OSError as error:
            self.error = error
        if self.error:
            self.unwritten.append((start, view.tobytes()))
        self.size = max(self.size, self.seek(start + len(view)))
        return len(view)

    def readinto(self, buffer: Any) -> int:
        start, view = self.tell(), memoryview(buffer).cast("B")
        view[:] = self.file.read(len(view)).ljust(len(view), b"\0")
        for offset, data in self.unwritten:
            low, high = max(offset, start), min(offset + len(data), start + len(view))
            if low < high:
                view[low - start : high - start] = data[low - offset : high - offset]
        self.seek(start + len(view))
        return len(view)
