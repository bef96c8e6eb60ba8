"""Writing a file so that it is whole or absent, and replaces nothing by accident."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from omixture.errors import InputError

type FilePath = str | os.PathLike[str]


def check_writable(path: FilePath, overwrite: bool) -> Path:
    """Refuse a path that exists, unless asked to overwrite it, or whose folder cannot be written to."""
    path = Path(path).expanduser()
    if path.is_dir():
        raise InputError(f"{path} is a folder. Give the name of a file.")
    if path.exists() and not overwrite:
        raise InputError(f"{path} exists. Choose another name, or pass overwrite=True (--overwrite).")
    try:
        tempfile.TemporaryFile(dir=path.parent).close()
    except OSError as error:
        raise InputError(f"Cannot write to the folder {path.parent}: {error.strerror}.") from error
    return path


@contextmanager
def replacing(path: FilePath, overwrite: bool) -> Iterator[Path]:
    """Give a temporary path, and move it into place if the block finishes."""
    path = check_writable(path, overwrite)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".omixture-") as folder:
        temporary = Path(folder) / path.name
        yield temporary
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())
        temporary.replace(check_writable(path, overwrite))
