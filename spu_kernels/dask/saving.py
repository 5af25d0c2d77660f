"""A partitioned save: an ordinary save of each partition, and last one that lists them."""

import contextlib
import functools
import re
from pathlib import Path

from protocols.errors import ConfigError, UnsupportedError
from spu_kernels.dask import tasks
from spu_kernels.dask.partitioned import Partitioned
from spu_kernels.runtime import storage
from spu_kernels.runtime.engine import Engine
from spu_kernels.runtime.sessions import Session

_PARTITIONS = "partitions"  # the folder that they are saved in, and the key that lists them
_SAVE = {"operation": "save partitions"}
_NAME = re.compile(r"[0-9a-f]{32}-\d+-\d+")


def save(value: Partitioned, path: Path) -> None:
    engine, folder = value._runner.session._engine, path / _PARTITIONS
    earlier = _partitions_in(folder)
    try:
        paths = _write(value, path)
    except BaseException:
        with contextlib.suppress(OSError):
            _undo(engine, path, _partitions_in(folder) - earlier)
        raise
    _delete(engine, _partitions_in(folder) - paths)


def listed(session: Session, path: Path) -> list[Path]:
    """The saves of the partitions, in order."""
    try:
        names = [name for [name] in session.load(path)[_PARTITIONS]]
        if not names or not all(map(_NAME.fullmatch, names)):
            raise ValueError
    except (KeyError, TypeError, ValueError, UnsupportedError):
        raise ConfigError(f"{path} holds no partitioned value: use `mpc.load`") from None
    return [path / _PARTITIONS / name for name in names]


def _write(value: Partitioned, path: Path) -> set[Path]:
    session, folder, recipe_for = value._runner.session, path / _PARTITIONS, value._recipes()
    names, _ = value._runner.collect(
        value.npartitions, lambda batch: functools.partial(tasks.save, recipe_for(batch), folder)
    )
    paths = {folder / name for name in names}

    def look(party: str) -> None:
        if not all(storage.is_saved(each, party) for each in paths):
            raise ConfigError(f"the workers' files are not in {folder}: they must share it with the script")
        storage.sync(folder)

    session._engine.poll(_SAVE, "find its workers' files", look)
    session.save({_PARTITIONS: [{name: None} for name in names]}, path)
    # Until every party has the new list, the old one may be the one that counts.
    session._engine.poll(_SAVE, "save", lambda _: "")
    return paths


def _undo(engine: Engine, path: Path, new: set[Path]) -> None:
    """If the new list is here, even as a pending file, it may have counted elsewhere."""
    lists = b"".join(file.read_bytes() for file in path.glob("*.shares*") if file.is_file())
    mentioned = set(_NAME.findall(lists.decode("ascii", "replace")))
    _delete(engine, {each for each in new if each.name not in mentioned})
    (path / _PARTITIONS).rmdir()  # if that was all


def _partitions_in(folder: Path) -> set[Path]:
    try:
        return {each for each in folder.iterdir() if _NAME.fullmatch(each.name)}
    except OSError:  # writing there will tell why, at every party
        return set()


def _delete(engine: Engine, partitions: set[Path]) -> None:
    for partition in partitions:
        for party in filter(engine.is_local, engine.options.parties):
            storage.delete(partition, party)
        with contextlib.suppress(OSError):  # parties that share a disk share the folder
            partition.rmdir()
