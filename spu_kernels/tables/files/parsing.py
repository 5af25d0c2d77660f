"""Gives each of an owner's columns its type: the declared one, or the one that its cells show."""

import functools
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from protocols.errors import ConfigError
from spu_kernels.tables.files import instants, numerals
from spu_kernels.tables.files.reading import Source
from spu_kernels.tables.files.request import Declared, Request
from spu_kernels.tables.files.values import TEXT, Place, Typed, flags, is_filled, matches
from spu_kernels.tables.kinds import EXACT, MAX_PLACES, MAX_TEXT_BYTES, SHORT_TEXT_BYTES, TIMES, Kind

_NO_TEXT = r"NULL|null|#?N/A|n/a|#NA|<NA>|NaN|nan|NaT|\\N"
_NO_VALUE = r"(?i:#?n/?a|<na>|nan|nat|null|none|-|\\N)"  # among numbers, times or booleans
_DECORATED = (
    r"[-+(\x{2212}]?\p{Sc}\s?-?[\d.,]+\)?|[-+]?[\d.,]+\s?[%\p{Sc}]|\([\d.,]+\)|\x{2212}[\d.,]+|[\d.,]+-"
)
_PADDED, _CODE, _LONG_ID = r"[+-]?0\d+", r"\pL.*\d.*", r"[\pL\d]{9,}"
_SAMPLE = 10_000  # cells, evenly spaced, that decide a column's type. All are then held to it
_INTEGERS = {"uint64": "uint64", "int64": "int64", "uint32": "int64"}  # the others fit int32
_FREE_BYTES, _MOST_PADDING = 1 << 26, 32  # a larger column may be so many times its text, once padded


def typed(source: Source, request: Request) -> dict[str, Typed]:
    if unknown := [name for name in request.types if name not in source.columns]:
        raise ConfigError(
            f"`types` names {unknown[0]!r}, but {source.name} has {', '.join(map(repr, source.columns))}"
        )
    parser = _Parser(source, request)
    return {name: parser.column(name, request.types.get(name, Declared())) for name in source.columns}


def marks_shown(source: Source, request: Request) -> set[str]:
    return numerals.marks_shown(_values(x, request) for x in source.columns.values() if x.type == TEXT)


def _values(text: Any, request: Request) -> Any:
    """Of a column that is not text."""
    cells, marks = pc.utf8_trim_whitespace(text), request.missing
    return _without(
        cells, matches(cells, f"{_NO_VALUE}|") if marks is None else _is_among(cells, [*marks, ""])
    )


def as_text(place: Place) -> Any:
    """As a CSV file would have it."""
    cells = place.cells
    if pa.types.is_floating(cells.type):
        cells = pc.if_else(pc.is_nan(cells), None, cells)
        values = cells.fill_null(0).to_numpy()
        cells = (
            cells.cast(pa.int64())
            if ((values == np.floor(values)) & (abs(values) < 2.0**53)).all()
            else cells
        )
    try:
        text = cells.cast(TEXT)
    except pa.ArrowException:
        raise ConfigError(
            f"{place} holds {str(cells.type)!r}, which a table cannot: convert it, or leave it out with "
            "`columns=`"
        ) from None
    return (
        pc.replace_substring_regex(text, r"(:\d\d)\.0+($|[-+Z])", r"\1\2")
        if pa.types.is_temporal(cells.type)
        else text
    )


def _without(cells: Any, marks: np.ndarray) -> Any:
    return pc.if_else(pa.array(marks), None, cells)


class _Parser:
    def __init__(self, source: Source, request: Request) -> None:
        self._source, self._request = source, request

    def column(self, name: str, declared: Declared) -> Typed:
        place = Place(name, self._source.name, self._source.columns[name])
        own, kind = place.cells.type, declared.kind
        if own == TEXT or pa.types.is_null(own):
            return self._of_text(place, declared)
        is_time = pa.types.is_temporal(own) and not pa.types.is_time(own) and not pa.types.is_interval(own)
        if is_time and declared.family in (None, *(["duration"] if pa.types.is_duration(own) else TIMES[:2])):
            return instants.of_array(place, place.cells, declared)
        if pa.types.is_floating(own) and declared.family in (None, "float32", "float64"):
            return numerals.floats(place, place.cells, kind or Kind(f"float{own.bit_width}"))
        if pa.types.is_floating(own) and declared.family in ("integer", *EXACT[:3]):
            is_rough = flags(
                pc.greater_equal(pc.abs(place.cells), 2.0 ** (24 if own.bit_width == 32 else 53))
            )
            place.refuse(is_rough, "has lost digits as a real number", "")
        if pa.types.is_integer(own) and not declared.family:
            return Typed(Kind(_INTEGERS.get(str(own), "int32")), place.cells)
        if pa.types.is_boolean(own) and declared.family in ("integer", *EXACT, "float32", "float64"):
            place = Place(name, place.source, place.cells.cast(pa.int8()))
        natural = "bool" if pa.types.is_boolean(own) else "decimal" if pa.types.is_decimal(own) else "text"
        return self._of_text(place, declared if declared.family else Declared(natural))

    def _of_text(self, place: Place, declared: Declared) -> Typed:
        text = as_text(place)
        natural = "text" if place.cells.type == TEXT else "empty"
        family = declared.family or (self._guess(text) if self._source.is_text else natural)
        if family in ("text", "category"):
            return _text(place, self._words(text), declared)
        if family == "empty":
            return Typed(Kind("empty"), pa.nulls(len(text)))
        cells = _values(text, self._request)
        if family in (*TIMES, "time"):
            return instants.of_text(place, cells, Declared(family) if family == "duration" else declared)
        if family == "bool":
            true, false = matches(cells, "(?i:true|yes|[ty1])"), matches(cells, "(?i:false|no|[fn0])")
            place.refuse(is_filled(cells) & ~(true | false), "is neither true nor false")
            return Typed(Kind("bool"), pa.array(true, mask=~is_filled(cells)))
        return self._numbers(place, cells, family, declared) or _text(place, self._words(text), declared)

    def _numbers(self, place: Place, cells: Any, family: str, declared: Declared) -> Typed | None:
        """None for whole numbers beyond 64 bits that were not declared: those are ids."""
        mark = self._request.decimal if place.cells.type == TEXT else "."
        cells = numerals.plain(
            place, cells, mark, lambda: self._usual_mark(cells), family == "number" and not mark
        )
        family = numerals.family_of(place, cells) if family == "number" else family
        if family == "text":
            return None
        if family.startswith("float"):
            return numerals.floats(place, cells, Kind(family))
        if pa.types.is_decimal(own := place.cells.type) and not declared.kind and family == "decimal":
            return numerals.exact(place, cells, min(max(own.scale, 0), MAX_PLACES))
        return numerals.exact(place, cells, declared.kind or (0 if family == "integer" else None))

    def _words(self, text: Any) -> Any:
        """Among codes in capitals, NA is Namibia or North America."""
        if self._request.missing is not None:
            return _without(text, _is_among(text, self._request.missing))
        if not self._source.is_text:
            return text
        cells = _without(text, matches(text, _NO_TEXT))
        return (
            cells if matches(cells.drop_null(), "[A-Z]{2,5}").all() else _without(cells, matches(cells, "NA"))
        )

    def _usual_mark(self, cells: Any) -> str | None:
        """Spreadsheets that write a decimal comma put no comma between cells."""
        may_have_commas = self._source.delimiter not in (None, ",")
        if self._marks_shown == {"."} or (self._marks_shown == {","} and may_have_commas):
            return next(iter(self._marks_shown))
        return None if may_have_commas or self._marks_shown or matches(cells, ".*,.*").any() else "."

    @functools.cached_property
    def _marks_shown(self) -> set[str]:
        return marks_shown(self._source, self._request)

    def _guess(self, text: Any) -> str:
        """By most of its cells, so that a slip is reported and does not turn a column into text."""
        cells = _values(text, self._request).drop_null()
        sample = cells[:: len(cells) // _SAMPLE + 1]

        def mostly(pattern: str) -> bool:
            return bool(2 * matches(sample, pattern).sum() > len(sample))

        if not len(cells):
            return "text" if matches(self._words(text), "(?i:none|-)").any() else "empty"
        if mostly("(?i:true|false)"):
            return "bool"
        if mostly(instants.DURATION):
            return "duration"
        if mostly(f"{instants.ISO}|{instants.OTHER}"):
            return "time"
        return "number" if mostly(f"{numerals.NUMBER}|{_DECORATED}") and not _are_ids(cells) else "text"


def _is_among(cells: Any, marks: Any) -> np.ndarray:
    return flags(pc.is_in(cells, pa.array(marks, TEXT)))


def _are_ids(cells: Any) -> bool:
    """Of cells that are mostly numbers: some are padded, or the others are codes, or all are as long."""
    is_number, is_whole = matches(cells, numerals.NUMBER), matches(cells, numerals.WHOLE)
    if matches(cells, _PADDED).any():
        return True
    if is_number.all() or (is_number != is_whole).any():
        return False
    is_even = matches(cells, _LONG_ID).all() and len(pc.unique(pc.utf8_length(cells))) == 1
    return bool(is_even or 2 * matches(cells, _CODE).sum() > (~is_number).sum())


def _text(place: Place, cells: Any, declared: Declared) -> Typed:
    pinned = declared.kind if declared.family == "text" else None
    lengths, most = (
        pc.binary_length(cells).fill_null(0).to_numpy(),
        pinned.width if pinned else MAX_TEXT_BYTES,
    )
    place.refuse(
        lengths > most, f"is longer than {most} bytes. Shorten it, or leave it out with `columns=`", ""
    )
    if declared.family == "category":
        names = (
            declared.kind.categories if declared.kind else sorted(pc.unique(cells.drop_null()).to_pylist())
        )
        if any(len(each.encode()) > MAX_TEXT_BYTES for each in names):
            raise ConfigError(f"a category of {place} is longer than {MAX_TEXT_BYTES} bytes")
        codes = pc.index_in(cells, pa.array(names, TEXT))
        place.refuse(is_filled(cells) & ~is_filled(codes), "is not among the categories")
        return Typed(Kind("category", 0, tuple(names)), codes)
    kind = pinned or Kind.of_text(int(lengths.max(initial=0)))
    if not pinned and kind.width * len(cells) > max(
        _FREE_BYTES, _MOST_PADDING * int(np.maximum(lengths, SHORT_TEXT_BYTES).sum())
    ):
        cause = f"is so long that each of {len(cells):,} cells would take {kind.width:,} bytes"
        place.refuse(lengths > kind.width // 2, cause, str(kind))
    return Typed(kind, cells)
