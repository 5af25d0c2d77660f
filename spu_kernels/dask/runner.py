"""Runs tasks on batches of partitions: on a party's Dask cluster, or else in the session itself."""

import functools
import itertools
import os
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from protocols.errors import ConfigError, UnsupportedError, needing_extra
from spu_kernels.dask import tasks
from spu_kernels.dask.folders import Folder
from spu_kernels.runtime.engine import digest
from spu_kernels.runtime.sessions import Session

MAX_PARTITIONS = 1 << 17
_NONCE_BYTES = 16


class Kept(NamedTuple):
    results: list[Any]  # one for each partition
    folders: list[Folder]


class Runner:
    def __init__(self, session: Session, client: Any, folder: str | os.PathLike[str] | None) -> None:
        self.session, engine = session, session._engine
        self.client = client if len(engine.transport.local) == 1 else None
        self._numbers, roots = itertools.count(), list[Folder]()

        def get_ready(_: str) -> str:
            if self.client and folder is None:
                raise ConfigError("with a Dask client, give a `folder` that all its workers can reach")
            if self.client:
                with needing_extra("dask"):
                    import distributed  # noqa: F401
            nonce = os.urandom(_NONCE_BYTES).hex()
            roots.append(Folder(Path(folder or tempfile.gettempdir()).absolute() / f"spu-kernels-{nonce}"))
            return f"{nonce} {'with' if self.client else 'without'}"

        heard = engine.poll({"operation": "workers"}, "use its workers", get_ready)
        without = [party for party, note in heard.items() if note.endswith("without")]
        if 0 < len(without) < len(heard):
            raise ConfigError(
                f"every party must give a Dask client, or none: {' and '.join(without)} gave none"
            )
        self.root, self._name = roots[0], digest(repr(heard).encode())[: 2 * _NONCE_BYTES]

    def new_folder(self) -> Folder:
        """Its name is the same at every party, and is never used again."""
        if not self.root.remove.alive:
            raise UnsupportedError("these `Workers` have been closed, and their partitions deleted")
        return Folder(self.root.path / f"{self._name}-{next(self._numbers)}", self.root)

    def in_order(
        self, count: int, task_for: Callable[[range], tasks.Task]
    ) -> Iterator[tuple[Folder, list[Any]]]:
        """The folder and the results of each batch."""
        if not self.client:
            folder = self.new_folder()
            yield folder, task_for(range(count))(self.session, folder.path)
            return
        from spu_kernels.dask.coordinator import Coordinator

        early, due = dict[int, tuple[int, Folder, list[Any]]](), 0
        coordinator = Coordinator(self.session._engine, self.client, self.new_folder)
        for batch, folder, results in coordinator.run(count, task_for):
            early[batch.start] = batch.stop, folder, results
            while due in early:
                due, folder, results = early.pop(due)
                yield folder, results

    def collect(self, count: int, task_for: Callable[[range], tasks.Task]) -> Kept:
        folders, batches = zip(*self.in_order(count, task_for))
        return Kept(list(itertools.chain(*batches)), list(folders))

    def keep(self, count: int, values_for: Callable[[range], Callable[[Session], Any]]) -> Kept:
        return self.collect(count, lambda batch: functools.partial(tasks.keep, values_for(batch)))
