"""An owner's rows in the clear, as they wait in sealed files for a join."""

from collections import OrderedDict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from spu_kernels.dask.sealing import Key, Seal
from spu_kernels.dask.spill import reporting
from spu_kernels.runtime.engine import Engine
from spu_kernels.tables.columns import Column, Rows
from spu_kernels.tables.kinds import WORD, Kind
from spu_kernels.tables.table import Table

_CHUNK_BYTES = 1 << 14  # short, since each part reads a few rows of every file


@dataclass(frozen=True)
class SealedArrays:
    """Dask carries this, so the arrays' shapes must be public."""

    path: Path
    seal: Seal
    dtypes: Sequence[np.dtype]  # of one row of each

    @classmethod
    def write(cls, engine: Engine, path: Path, *arrays: np.ndarray) -> "SealedArrays":
        buffers = [x.ravel().view(np.uint8).data for x in arrays]
        with reporting("write", path), path.open("xb") as file:
            seal = Key(engine.sealing_key).seal(buffers, file.write, _CHUNK_BYTES)
        return cls(path, seal, [np.dtype((x.dtype, x.shape[1:])) for x in arrays])

    def read(self, engine: Engine, number: int = 0, rows: slice = slice(None)) -> np.ndarray:
        """Consecutive rows of one of the arrays."""
        size = self.dtypes[number].itemsize
        start, stop, _ = rows.indices(self.seal.sizes[number] // size)
        with reporting("read", self.path), self.path.open("rb") as file:
            data = Key(engine.sealing_key).open_span(self.seal, file, number, start * size, stop * size)
        return np.frombuffer(data, self.dtypes[number])


class OwnedPartition(NamedTuple):
    kinds: Mapping[str, Kind]
    rows: int
    records: SealedArrays | None  # at the owner only


class Owned(NamedTuple):
    """Of a partitioned table that is as its owner shared it."""

    owner: str
    partitions: Sequence[OwnedPartition]
    names: Sequence[str]  # that its columns have now

    @property
    def kinds(self) -> dict[str, Kind]:
        return dict(zip(self.names, self.partitions[0].kinds.values()))

    @property
    def rows(self) -> int:
        return sum(each.rows for each in self.partitions)

    def blank(self) -> Table:
        """A table of one row with its columns, on which a method can check its arguments."""
        return Table(Rows(columns_of(blank(self.kinds, 1), self.kinds), np.ones(1, bool)))


def blank(kinds: Mapping[str, Kind], rows: int) -> np.ndarray:
    """Records of rows that are not in the table, and whose cells are all missing."""
    words = sum(kind.words for kind in kinds.values())
    return np.zeros(rows, [("words", WORD, (words,)), ("filled", bool, (len(kinds),)), ("present", bool)])


def of_columns(columns: Mapping[str, Column], rows: int, is_present: bool) -> np.ndarray:
    records = blank({name: each.kind for name, each in columns.items()}, rows)
    records["words"] = np.hstack([each.words for each in columns.values()])
    records["filled"] = ~np.column_stack([each.missing for each in columns.values()])
    records["present"] = is_present
    return records


def columns_of(records: np.ndarray, kinds: Mapping[str, Kind]) -> OrderedDict[str, Column]:
    words = np.split(records["words"], np.cumsum([kind.words for kind in kinds.values()]), 1)
    return OrderedDict(
        (name, Column(kind, np.ascontiguousarray(own), ~filled))
        for (name, kind), own, filled in zip(kinds.items(), words, records["filled"].T)
    )
