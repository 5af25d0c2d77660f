"""Splits a CSV file into its header and its columns of text.

The header is public, so the rows never choose it: it is the first line, or the line that has the names which
the program gives.
"""

import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from protocols.errors import ConfigError
from spu_kernels.tables.files import database
from spu_kernels.tables.files.request import Request
from spu_kernels.tables.files.values import TEXT, is_filled

_DELIMITERS = ",;\t|"
_WHOLE_LINE = "\x1f"  # the delimiter of a file with one column
_TOP_LINES = 200  # the header is among them
_QUOTE_IT = "Put quotes around a cell that holds the delimiter"
_FAULTS = {
    "UNQUOTED VALUE": "has a quote that is not closed, or text after a closing quote",
    "LINE SIZE OVER MAXIMUM": f"is over {database.MAX_LINE_BYTES:,} bytes, or a quote in it is not closed",
}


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


def read(path: Path, request: Request, known: Sequence[str]) -> tuple[str | None, list[tuple[str, Any]]]:
    """The delimiter, and each name with its cells. A title is dropped only above the `known` names."""
    text = _text(path, request.encoding)
    lines = list(itertools.islice(io.StringIO(text), _TOP_LINES))
    hint = re.fullmatch(r'"?sep=(.)"?\n', lines[0]) if lines else None  # as Excel takes it
    csv.field_size_limit(max(csv.field_size_limit(), database.MAX_LINE_BYTES))
    try:
        top = _Top(
            path,
            ["\n", *lines[1:]] if hint else lines,
            request.delimiter or (hint[1] if hint else _DELIMITERS),
        )
        header = top.named(known) if known else top.first()
    except csv.Error as error:
        raise ConfigError(f"cannot read {path}: {error}") from None
    columns = _columns(path, header, text[sum(map(len, lines[: header.number - 1])) :])
    return None if header.delimiter == _WHOLE_LINE else header.delimiter, columns


def _text(path: Path, encoding: str) -> str:
    """Decompressed if its name says so, and with one kind of line end."""
    refusal = ConfigError(
        f"{path} is not text in {encoding.upper()}. Name its encoding, as in encoding='cp1252' or "
        "encoding='utf-16'"
    )
    try:
        with io.TextIOWrapper(pa.input_stream(str(path)), encoding) as file:
            text = file.read().removeprefix("\ufeff")
    except UnicodeError:
        raise refusal from None
    if "\0" in text.partition("\n")[0]:
        raise refusal
    return text


def _records(lines: Iterable[str], delimiter: str) -> Any:
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=delimiter != " ")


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
        has_trailing_delimiter = usual == (header.delimiter, len(header.cells) + 1) and not likely.cells[-1]
        if has_trailing_delimiter or 2 * count < sum(number >= likely.number for number in self._numbers):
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


def _columns(path: Path, header: _Line, text: str) -> list[tuple[str, Any]]:
    """Without blank rows, and without the columns that have neither a name nor a cell."""
    columns, rejects = database.split(text, header.delimiter, len(header.cells))
    for number, fault, line in rejects:
        if fault in _FAULTS or line.strip(f' \t\n"{header.delimiter}'):
            cause = _FAULTS.get(fault, f"has another number of fields than the header. {_QUOTE_IT}")
            raise ConfigError(f"line {header.number + number - 1} of {path} {cause}")
    trimmed = [pc.utf8_trim_whitespace(_unquoted(x.combine_chunks().cast(TEXT)[1:])) for x in columns]
    cells = [pc.if_else(pc.equal(x, ""), None, x) for x in trimmed]
    kept = pa.array(np.any(list(map(is_filled, cells)), 0))
    return [
        (name or f"column {i + 1}", x.filter(kept))
        for i, (name, x) in enumerate(zip(header.cells, cells))
        if name or x.null_count < len(x)
    ]


def _unquoted(cells: Any) -> Any:
    """DuckDB sees no quote after more than one space."""
    return pc.replace_substring_regex(cells, r'^  +"([^"]*)" *$', r"\1")
