"""How much memory this process can still use. psutil knows the machine's, but not a container's or a job's limit."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

MEMBERSHIP, CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
#: By controller, which version 2 leaves unnamed: the limit, the use, and the prefix of the statistics.
_FILES = {
    "": ("memory.max", "memory.current", ""),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
}


def available_memory() -> int:
    """Return the free bytes, within the limit of every control group that this process is in."""
    return min([psutil.virtual_memory().available, *_headroom()])


def _headroom() -> Iterator[int]:
    lines = []
    with suppress(OSError):
        lines = MEMBERSHIP.read_text().splitlines()
    for _, controller, group in (line.split(":", 2) for line in lines):
        # A scheduler limits a group above the process's own, and a container sees its own as the root.
        path = Path(group.lstrip("/"))
        for level in (path, *path.parents) if controller in _FILES else ():
            with suppress(OSError, ValueError):  # No such group here, or no limit.
                yield _left_in(CGROUPS / controller / level, *_FILES[controller])


def _left_in(folder: Path, limit: str, used: str, prefix: str) -> int:
    left = int((folder / limit).read_text()) - int((folder / used).read_text())
    # Cached files count as used, but are dropped when the memory is wanted.
    with suppress(OSError):
        statistics = dict(line.split() for line in (folder / "memory.stat").read_text().splitlines())
        left += sum(int(statistics.get(f"{prefix}{kind}_file", 0)) for kind in ("active", "inactive"))
    return max(left, 0)
