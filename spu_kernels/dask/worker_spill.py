"""Encrypts what a worker spills. No share is among that, but an owner's plain partitions can be."""

import io
from collections.abc import Iterator, MutableMapping
from typing import Any

import distributed
from distributed.spill import SpillBuffer

from spu_kernels.dask.sealing import Key, Seal


class SealSpills(distributed.WorkerPlugin):
    """It lasts as long as the cluster. Each worker has a key of its own, which dies with it."""

    name = "spu-kernels-seal-spills"
    idempotent = True

    def setup(self, worker: Any) -> None:
        if isinstance(worker.data, SpillBuffer):  # a worker with no memory limit has none
            disk: Any = worker.data._slow_uncached
            if not isinstance(disk.d, _SealedFiles):
                disk.d = _SealedFiles(disk.d)


class _SealedFiles(MutableMapping[Any, Any]):
    """Like Dask's own, it takes a list of frames and gives them back joined."""

    def __init__(self, files: MutableMapping[Any, Any]) -> None:
        self._files, self._key, self._seals = files, Key(), dict[Any, Seal]()
        for name in list(files):
            self[name] = [files[name]]

    def __setitem__(self, name: Any, frames: Any) -> None:
        chunks: list[bytes] = []
        seal = self._key.seal([memoryview(x).cast("B") for x in frames if len(x)], chunks.append)
        self._files[name], self._seals[name] = chunks, seal

    def __getitem__(self, name: Any) -> bytearray:
        frames = self._key.open(self._seals[name], io.BytesIO(self._files[name]).read, "a spilled file")
        return bytearray().join(frames)

    def __delitem__(self, name: Any) -> None:
        del self._files[name], self._seals[name]

    def __contains__(self, name: Any) -> bool:
        return name in self._seals

    def __iter__(self) -> Iterator[Any]:
        return iter(self._seals)

    def __len__(self) -> int:
        return len(self._seals)
