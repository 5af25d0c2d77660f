"""Splits a CSV file into its header and its columns of text.

The header is public, so the rows never choose it: it is the first line, or the line that has the names which
the program gives.
"""

import csv
import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from protocols.errors import ConfigError

_DELIMITERS = ",;\t|"
_WHOLE_LINE = "\x1f"  # the delimiter of a file with one column
_TOP_LINES = 200  # the header is among them
_BATCH_CELLS = 1 << 16
_MAX_CELL_CHARACTERS = 1 << 24
_QUOTE_IT = "Put quotes around a cell that holds the delimiter"


class _Line(NamedTuple):
    number: int  # from 1
    delimiter: str
    cells: list[str]

    @property
    def names(self) -> list[str]:
        return list(filter(None, self.cells))

    @property
    def shape(self) -> tuple[str, int]:
        return self.delimiter, len(self.cells)


def read(path: Path, delimiter: str | None, known: Sequence[str]) -> list[tuple[str, Any]]:
    """Each name, and its cells. A title is dropped only above a line that has the `known` names."""
    if delimiter is not None and not (
        isinstance(delimiter, str) and len(delimiter) == 1 and delimiter not in '"\r\n\0'
    ):
        raise ConfigError(f"`delimiter` must be one character, such as ';' or '\\t', not {delimiter!r}")
    csv.field_size_limit(max(csv.field_size_limit(), _MAX_CELL_CHARACTERS))
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            lines = list(itertools.islice(file, _TOP_LINES))
            top = _Top(path, lines, delimiter or _DELIMITERS)
            header = top.named(known) if known else top.first()
            return _columns(path, header, itertools.chain(lines[header.number - 1 :], file))
    except UnicodeDecodeError:
        raise ConfigError(f"{path} is not text in UTF-8: save it as that") from None
    except csv.Error as error:
        raise ConfigError(f"cannot read {path}: {error}") from None


def _records(lines: Iterable[str], delimiter: str, strict: bool = False) -> Any:
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=delimiter != " ", strict=strict)


class _Top:
    """The first lines of a file that are not blank, each split at the delimiter that it holds."""

    def __init__(self, path: Path, lines: list[str], delimiters: str) -> None:
        self._path, self._lines, self._delimiters = path, lines, delimiters
        self._numbers = [i for i, line in enumerate(lines, 1) if line.strip(f' \t\r\n"{delimiters}')]
        if not self._numbers:
            raise ConfigError(f"{path} is empty: it needs at least a header")

    def _split(self, number: int, delimiter: str) -> _Line:
        cells = next(_records(self._lines[number - 1 :], delimiter))
        return _Line(number, delimiter, [cell.strip() for cell in cells])

    def _readings(self, number: int) -> list[_Line]:
        readings = [self._split(number, each) for each in self._delimiters]
        return [x for x in readings if len(x.cells) > 1] or [self._split(number, _WHOLE_LINE)]

    def _best(self, readings: Sequence[_Line]) -> _Line:
        """Of a line that holds several delimiters: by the one that the rows share."""

        def fit(line: _Line) -> tuple[int, bool]:
            records = _records(self._lines[line.number - 1 :], line.delimiter)
            return sum(len(x) == len(line.cells) for x in records), '"' not in "".join(line.cells)

        best, *others = sorted(readings, key=fit, reverse=True)
        if others and fit(others[0]) == fit(best):
            raise ConfigError(
                f"line {best.number} of {self._path} may be split at {best.delimiter!r} or at "
                f"{others[0].delimiter!r}: say which with `delimiter=`"
            )
        return best

    def first(self) -> _Line:
        header = self._best(self._readings(self._numbers[0]))
        lines = [x for number in self._numbers[1:] for x in self._readings(number) if len(x.names) > 1]
        shapes = Counter(x.shape for x in lines)
        if not shapes or (shapes[header.shape] and any(header.cells[1:])):
            return header
        [(usual, count)] = shapes.most_common(1)
        likely = next(x for x in lines if x.shape == usual)
        if 2 * count < sum(number >= likely.number for number in self._numbers):
            return header
        own = f"Otherwise, correct line {header.number}. {_QUOTE_IT}"
        if len(header.cells) == 1:
            own = f"If the file has one column, write columns={header.names!r}"
        raise ConfigError(
            f"line {header.number} of {self._path} has another number of fields than line {likely.number}. "
            f"If it is a title and line {likely.number} is the header, write columns={likely.names!r}. {own}"
        )

    def named(self, known: Sequence[str]) -> _Line:
        """Failing that the nearest, whose names an error will list."""

        def found(line: _Line) -> tuple[int, bool]:
            return len(set(known).intersection(line.cells)), len(line.names) > 1

        lines = [x for number in self._numbers for x in self._readings(number)]
        if (whole := self._split(self._numbers[0], _WHOLE_LINE)) not in lines:
            lines.append(whole)
        nearest = max(lines, key=found)
        if not found(nearest)[0]:
            return nearest
        header = self._best([x for x in lines if x.number == nearest.number and found(x) == found(nearest)])
        for number in self._numbers[: self._numbers.index(header.number)]:
            line = self._split(number, header.delimiter)
            if line.shape == header.shape and (any(line.cells[1:]) or len(line.cells) == 1):
                raise ConfigError(
                    f"line {number} of {self._path} looks like a row, but the header is line "
                    f"{header.number}. Remove it, or move it below the header"
                )
        return header


def _rows(path: Path, header: _Line, lines: Iterable[str]) -> Iterator[list[str]]:
    """The header's too."""
    records, width, number = _records(lines, header.delimiter, True), len(header.cells), header.number
    try:
        for record in records:
            if len(record) == width:
                yield record
            elif "".join(record).strip():
                raise ConfigError(
                    f"line {number} of {path} has another number of fields than the header. {_QUOTE_IT}"
                )
            number = header.number + records.line_num
    except csv.Error as error:
        raise ConfigError(
            f"line {number} of {path} has a quote that is not closed, text after a closing quote, or a cell "
            f"that cannot be read: {str(error)!r}"
        ) from None


def _columns(path: Path, header: _Line, lines: Iterable[str]) -> list[tuple[str, Any]]:
    """Without blank rows, and without the columns that have neither a name nor a cell."""
    rows, width, batches = _rows(path, header, lines), len(header.cells), []
    while batch := list(itertools.islice(rows, _BATCH_CELLS // width + 1)):
        cells = pa.array(list(itertools.chain.from_iterable(batch)), pa.large_string())
        batches.append(pc.utf8_trim_whitespace(cells))
    cells = pa.concat_arrays(batches)[width:]
    filled = pc.not_equal(cells, "").to_numpy(zero_copy_only=False).reshape(-1, width)
    kept = np.flatnonzero(filled.any(1))
    return [
        (name or f"column {i + 1}", cells.take(pa.array(kept * width + i, mask=~filled[kept, i])))
        for i, name in enumerate(header.cells)
        if name or filled[:, i].any()
    ]
