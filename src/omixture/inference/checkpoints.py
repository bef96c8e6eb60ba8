"""A folder that keeps the chains of a run, so that another process can go on with them.

Each chain has one file with its latest bookmark, which lists the files of its draws. Those are written
first and never changed, so the folder is consistent whenever the run is killed.
"""

import shutil
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

from omixture.errors import InputError
from omixture.inference import packing
from omixture.inference.fingerprint import fingerprint
from omixture.inference.recorder import Log
from omixture.inference.tracks import Track
from omixture.io.files import TEMPORARY, FilePath, check_folder, replacing

_BOOKMARKS, _DRAWS = "chain-*.bookmark", "chain-*.draws"


class Checkpoint:
    """The saved chains in a folder, which is made when there is first something to keep."""

    def __init__(self, folder: FilePath) -> None:
        self.folder = check_folder(folder)
        saved = [self._read(path.name) for path in self.folder.glob(_BOOKMARKS)]
        self._chains = {chain["number"]: chain for chain in saved}
        self._identity: dict[str, Any] = {}
        self.require({"omixture version": version("omixture")})

    @property
    def seed(self) -> int | None:
        """The seed of the saved run, if there is one."""
        return next((chain["identity"].get("seed") for chain in self._chains.values()), None)

    def require(self, parts: dict[str, Any]) -> None:
        """Add to what identifies this run, and refuse chains that were saved by another."""
        parts = {name: part if type(part) is int else fingerprint(part) for name, part in parts.items()}
        for chain in self._chains.values():
            if differing := [name for name, part in parts.items() if chain["identity"].get(name) != part]:
                raise self._refusal(f"is of another run, with different {', '.join(differing)}")
        self._identity |= parts

    def restore(self, tracks: list[Track]) -> None:
        """Bring the chains to where they were last saved."""
        for number, chain in self._chains.items():
            tracks[number] = Track(log := Log(tracks[number].log.draws), chain["bookmark"])
            for name in chain["files"]:
                log.add(self._read(name))

    def save(self, number: int, track: Track) -> None:
        """Keep a chain whose log ends at its bookmark. Only its new draws are written."""
        self.folder.mkdir(parents=True, exist_ok=True)
        last, log = self._chains.get(number), track.log
        files, start = (last["files"], last["bookmark"].stored) if last else ([], 0)
        if log.stored > start:
            # Two runs that were given one folder then never write different draws under one name.
            run = fingerprint(self._identity)[:8]
            files = [*files, f"chain-{number}-{run}-{start}-{log.stored}.draws"]
            self._write(files[-1], log.since(start, last["states"] if last else 0))
        chain = {"number": number, "identity": self._identity, "files": files, "states": len(log.states)}
        self._write(f"chain-{number}.bookmark", chain := chain | {"bookmark": track.bookmark})
        self._chains[number] = chain

    def _write(self, name: str, value: Any) -> None:
        with replacing(self.folder / name, overwrite=True) as temporary, temporary.open("wb") as file:
            packing.dump(value, file)

    def _read(self, name: str) -> Any:
        try:
            return packing.loads((self.folder / Path(name).name).read_bytes())
        except (FileNotFoundError, packing.UnreadableError) as error:
            raise self._refusal(f"has a missing or damaged file, {name}") from error

    def _refusal(self, problem: str) -> InputError:
        remedy = "To start again, remove it or choose another folder (--overwrite without --resume)."
        return InputError(f"The checkpoint in {self.folder} {problem}. {remedy}")


def has_chains(folder: Path) -> bool:
    """Say whether a folder holds anything to go on from."""
    return any(folder.glob(_BOOKMARKS))


def discard(folder: Path) -> None:
    """Remove a checkpoint and whatever a killed run left half written, but no other file."""
    for path in [*folder.glob(_BOOKMARKS), *folder.glob(_DRAWS)]:
        path.unlink()
    for path in folder.glob(f"{TEMPORARY}*"):
        shutil.rmtree(path)
    with suppress(OSError):
        folder.rmdir()
