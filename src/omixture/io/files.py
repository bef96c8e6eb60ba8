"""Writing a file so that it is whole or absent, and replaces nothing by accident."""

import errno
import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from omixture.errors import InputError
from omixture.signals import deferred

type FilePath = str | os.PathLike[str]

#: How the names of temporary folders start.
TEMPORARY = ".omixture-"
_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def check_writable(path: FilePath, overwrite: bool) -> Path:
    """Refuse a path that exists, unless asked to overwrite it, or whose folder cannot be written to."""
    path = Path(path).expanduser()
    if path.is_dir():
        raise InputError(f"{path} is a folder. Give the name of a file.")
    if path.exists() and not overwrite:
        raise InputError(f"{path} exists. Choose another name, or pass overwrite=True (--overwrite).")
    _try_writing(path.parent)
    return path


def check_folder(folder: FilePath) -> Path:
    """Refuse a folder that cannot be made or written to, without making it."""
    folder = Path(folder).expanduser()
    existing = next(path for path in (folder, *folder.parents) if path.exists())
    if not existing.is_dir():
        raise InputError(f"{existing} is a file, so nothing can go in it. Choose another folder.")
    _try_writing(existing)
    return folder


def _try_writing(folder: Path) -> None:
    try:
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        if error.errno in _FULL:  # That is no mistake of the user's.
            raise OSError(error.errno, error.strerror, str(folder)) from error
        raise InputError(f"Cannot write to the folder {folder}: {error.strerror}.") from error


@contextmanager
def replacing(path: FilePath, overwrite: bool) -> Iterator[Path]:
    """Give a temporary path, and move it into place if the block finishes."""
    path = check_writable(path, overwrite)
    with _staging(path.parent, path) as folder:
        temporary = folder / path.name
        yield temporary
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())
        temporary.replace(check_writable(path, overwrite))


@contextmanager
def replacing_together(folder: Path, scratch: Path, overwrite: bool) -> Iterator[Path]:
    """Give a temporary folder within `scratch`, whose files all move into `folder` if the block finishes.

    The folder itself is not swapped, since it may be a mount point or hold other files.
    """
    with _staging(scratch, folder) as staging:
        yield staging
        new = [(path, check_writable(folder / path.name, overwrite)) for path in sorted(staging.iterdir())]
        old = [(path, staging / f"old-{path.name}") for _, path in new if path.exists()]
        # The old files all leave first, so that not even SIGKILL can put a new one beside them.
        with deferred(), ExitStack() as undo:
            for source, target in old + new:
                source.replace(target)
                undo.callback(target.replace, source)
            undo.pop_all()


@contextmanager
def _staging(parent: Path, destination: Path) -> Iterator[Path]:
    try:
        with tempfile.TemporaryDirectory(dir=parent, prefix=TEMPORARY) as folder:
            yield Path(folder)
    except OSError as error:
        if error.errno not in _FULL:
            raise
        raise OSError(error.errno, error.strerror, str(destination)) from error
