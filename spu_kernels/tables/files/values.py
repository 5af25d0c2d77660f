"""One of an owner's columns on its way to a type, and the errors that name a cell of it."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from protocols.errors import ConfigError
from spu_kernels.tables.kinds import Kind

TEXT = pa.large_string()


class Typed(NamedTuple):
    kind: Kind
    cells: Any  # an Arrow array. Times are counts, and categories are positions in their list
    offsets: Any = None  # of local times, in seconds


def flags(array: Any) -> np.ndarray:
    return array.fill_null(False).to_numpy(zero_copy_only=False)


def matches(cells: Any, pattern: str) -> np.ndarray:
    return flags(pc.match_substring_regex(cells, f"^(?:{pattern})$"))


def is_filled(cells: Any) -> np.ndarray:
    return flags(cells.is_valid())


@dataclass(frozen=True)
class Place:
    """A column as its source has it."""

    name: str
    source: str
    cells: Any

    def __str__(self) -> str:
        return f"column {self.name!r} of {self.source}"

    def refuse(self, wrong: np.ndarray, cause: str, remedy: str = "text") -> None:
        """Names the first wrong cell, if there is one. Rows count from 1, below the header."""
        if wrong.any():
            row, advice = (
                int(np.argmax(wrong)),
                f". Correct it, or declare types={{{self.name!r}: {remedy!r}}}",
            )
            raise ConfigError(
                f"{self}, row {row + 1}: {self._shown(row)[:40]!r} {cause}{advice * bool(remedy)}"
            )

    def _shown(self, row: int) -> str:
        cell = self.cells[row : row + 1]
        return str((cell.cast(TEXT) if pa.types.is_temporal(cell.type) else cell)[0].as_py())
