"""What an owner does alone for a join: it splits its rows into parts by a keyed hash, and pads them.

It sends nothing, and the size of every file follows from public numbers.
"""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from protocols.crypto.intersection import blocks
from protocols.crypto.intersection.keys import Cells, digests
from protocols.errors import ConfigError
from spu_kernels.dask import padding, records
from spu_kernels.dask.records import SealedArrays
from spu_kernels.runtime.engine import Engine
from spu_kernels.tables.kinds import Kind

_STARTS, _DIGESTS, _RECORDS = range(3)  # the arrays of a split partition


@dataclass(frozen=True)
class Side:
    """What is public about one table of a join."""

    name: str  # "left" or "right"
    owner: str
    kinds: Mapping[str, Kind]
    keys: Mapping[str, Kind]  # with the kinds in which they are compared
    rows: int
    parts: int
    capacity: int  # the rows of each part, with its padding
    is_unique: bool

    def split(self, engine: Engine, source: SealedArrays, hash_key: SealedArrays, path: Path) -> SealedArrays:
        """One partition, in the order of the parts."""
        own = source.read(engine)
        hashed = self._digests(own, hash_key.read(engine))
        parts = hashed[:, 1] % np.uint64(self.parts)  # `blocks.find` needs the other word to stay uniform
        order = np.argsort(parts, kind="stable")
        starts = np.searchsorted(parts[order], np.arange(self.parts + 1, dtype=np.uint64))
        return SealedArrays.write(engine, path, starts, hashed[order], own[order])

    def census(self, engine: Engine, splits: Sequence[SealedArrays], part: int, path: Path) -> SealedArrays:
        """How a part's keys repeat. One key may have most of the table's rows, so they are never all held."""
        tallies = [_tally(x, np.ones(len(x))) for x in _pieces(engine, splits, part, _DIGESTS)]
        _, repeats = _tally(*map(np.concatenate, zip(*tallies)))
        extremes = np.array([repeats.max(initial=0), repeats.sum()], np.int64)
        return SealedArrays.write(engine, path, padding.cumulant(repeats, self.parts), extremes)

    def require_fit(self, engine: Engine, censuses: Sequence[SealedArrays]) -> None:
        """Goes by the chance of an overflow, so a refusal tells how keys repeat and not how they hashed."""
        most, fullest = np.max([each.read(engine, 1) for each in censuses], 0)
        if self.is_unique and most > 1:
            raise ConfigError(
                f"`validate` declares the keys of the {self.name} table unique, but one has {most:,} rows"
            )
        whole = np.sum([each.read(engine) for each in censuses], 0)
        needed = max(padding.room(whole, self.rows, self.parts), fullest)
        if needed > self.capacity:
            repeats = padding.repeats_for(needed, self.rows, self.parts)
            raise ConfigError(
                f"the keys of the {self.name} table repeat too much for parts of {self.capacity:,} rows: one "
                f"has {most:,} rows. Pass repeats={repeats}, which pads each part to "
                f"{padding.capacity(self.rows, self.parts, repeats):,} rows. If that key stands for no "
                "value, name it in `missing=` instead"
            )

    def padded(self, engine: Engine, splits: Sequence[SealedArrays], part: int) -> np.ndarray:
        pieces = list(_pieces(engine, splits, part, _RECORDS))
        return np.concatenate([*pieces, records.blank(self.kinds, self.capacity - sum(map(len, pieces)))])

    def _digests(self, own: np.ndarray, hash_key: np.ndarray) -> np.ndarray:
        """A row with no key matches nothing, so it goes to any part, and many such rows are no skew."""
        from spu_kernels.tables.files import frames

        columns = records.columns_of(own, self.kinds)
        keys = [Cells.of_rows(*frames.comparable(columns[name], kind)) for name, kind in self.keys.items()]
        hashed, keyless = digests(keys, hash_key), np.any([cells.missing for cells in keys], 0)
        hashed[keyless] = np.frombuffer(os.urandom(hashed[keyless].nbytes), np.uint64).reshape(-1, 2)
        return hashed


def _pieces(engine: Engine, splits: Sequence[SealedArrays], part: int, array: int) -> Iterator[np.ndarray]:
    """What each partition has for that part."""
    for each in splits:
        yield each.read(engine, array, slice(*each.read(engine, _STARTS, slice(part, part + 2))))


def _tally(hashed: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct digests, and the total count of each."""
    totals = np.bincount(blocks.find(hashed, hashed), counts, len(hashed))
    return hashed[totals > 0], totals[totals > 0]
