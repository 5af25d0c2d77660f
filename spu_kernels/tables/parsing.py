"""Gives each of an owner's columns its type: the declared one, or the one that its cells show."""

import datetime
import re
from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from protocols.errors import ConfigError
from spu_kernels.tables.kinds import MAX_TEXT_BYTES, Kind

_TYPES = {"integer": int, "real": float, "boolean": bool, "text": str, "date": "date", "category": "category"}
_TEXT = pa.large_string()

_MISSING = r"(?i:#?n/?a|<na>|nan|nat|null|none|-|\\N)"
_WHOLE = r"[+-]?\d+"
_EXPONENT = r"([eE][+-]?\d+)?"
_REAL = rf"[+-]?((\d+\.?\d*|\.\d+){_EXPONENT}|(?i:inf|infinity))"
# With each, the mark that groups thousands and the decimal one.
_LOCAL_REALS = {
    r"[+-]?([1-9]\d{0,2}(,\d{3})+|\d+)(\.\d*)?" + _EXPONENT: (",", "."),
    r"[+-]?([1-9]\d{0,2}(\.\d{3})+|\d+)(,\d*)?" + _EXPONENT: (".", ","),
}
_DECORATED = r"[-+(\x{2212}]?\p{Sc}\s?-?[\d.,]+\)?|[-+]?[\d.,]+\s?[%\p{Sc}]"
_DECORATED += r"|[-+]?[1-9]\d{0,2}([\p{Zs}']\d{3})+([.,]\d+)?"
_PADDED = r"[+-]?0\d+"
_CODE = r"\pL[\pL_-]*\d[\w-]*"
_BOOLEAN = r"(?i:true|false)"
_DATE = r"\d{4}-\d\d-\d\d([ T]00:00(:00(\.0+)?)?)?"
_TIME = r"\d{4}-\d\d-\d\d[ T]\d\d:\d\d.*"
_OTHER_DATE = (
    r"\d\d?[-/.]\d\d?[-/.](\d{4})|\d\d?/\d\d?/\d\d|\d{4}[/.]\d\d?[/.]\d\d?|\d\d?[- ]\pL{3}[- ]\d{2,4}"
)


def typed(array: Any, name: str, source: str, declared: Any, is_text: bool) -> Any:
    """An Arrow array of booleans, int64, float64, dates, text, a dictionary of text, or nulls."""
    column = _Column(array, name, source)
    if pinned := pinned_kind(declared, array):
        declared = "text" if pinned.name == "text" else "integer"
    if isinstance(declared, list | tuple):
        return column.categories(declared)
    wanted = next((label for label, alias in _TYPES.items() if declared in (label, alias)), None)
    if isinstance(declared, str) and "%" in declared:
        return column.dates(declared)
    if declared is not None and wanted is None:
        raise ConfigError(
            f"the type of column {name!r} must be one of {', '.join(map(repr, _TYPES))}, a list of "
            f"categories or a date's format such as '%d/%m/%Y', not {declared!r}"
        )
    wanted = wanted or (column.guess() if is_text else column.own_type())
    if wanted == "category":
        return column.categories(sorted(pc.unique(column.text().drop_null()).to_pylist()))
    return {
        "integer": column.integers,
        "real": column.reals,
        "boolean": column.booleans,
        "date": column.dates,
        "text": column.text,
        "empty": lambda: pa.nulls(len(array)),
    }[wanted]()


def pinned_kind(declared: Any, array: Any) -> Kind | None:
    """Of "int32", "int64", "text[32]" or a frame's narrow integers: these widths say nothing of the data."""
    if (
        declared is None
        and pa.types.is_integer(own := array.type)
        and own.bit_width <= 32
        and own != pa.uint32()
    ):
        return Kind("int32")
    if declared in ("int32", "int64"):
        return Kind(declared)
    match = re.fullmatch(r"text\[(\d+)\]", declared) if isinstance(declared, str) else None
    if match and float(match[1]) > MAX_TEXT_BYTES:
        raise ConfigError(f"{declared} is too wide: a cell holds at most {MAX_TEXT_BYTES:,} bytes of text")
    return Kind.of_text(int(match[1])) if match else None


def refuse_cell(array: Any, wrong: Any, name: str, source: str, cause: str) -> NoReturn:
    """Names the first wrong one. Rows count from 1, below the header."""
    row = int(np.argmax(wrong))
    raise ConfigError(f"column {name!r} of {source}, row {row + 1}: {str(array[row].as_py())[:40]!r} {cause}")


def _flags(array: Any) -> np.ndarray:
    return array.fill_null(False).to_numpy(zero_copy_only=False)


def _matches(cells: Any, pattern: str) -> np.ndarray:
    return _flags(pc.match_substring_regex(cells, f"^(?:{pattern})$"))


class _Column:
    def __init__(self, array: Any, name: str, source: str) -> None:
        self._array, self._name, self._source = array, name, source

    def _refuse_if(self, wrong: np.ndarray, cause: str, remedy: str = "text") -> None:
        if wrong.any():
            advice = f". Correct it, or declare types={{{self._name!r}: {remedy!r}}}"
            refuse_cell(self._array, wrong, self._name, self._source, cause + advice * bool(remedy))

    def _cells(self) -> tuple[Any, np.ndarray]:
        """Its text without the marks that stand for a missing value, and where it has some."""
        cells = pc.utf8_trim_whitespace(self.text())
        cells = pc.if_else(pa.array(_matches(cells, f"{_MISSING}|")), None, cells)
        return cells, _flags(cells.is_valid())

    def own_type(self) -> str:
        array, own = self._array, self._array.type
        if pa.types.is_null(own) or pa.types.is_boolean(own):
            return "empty" if pa.types.is_null(own) else "boolean"
        if pa.types.is_integer(own) or (pa.types.is_decimal(own) and own.scale <= 0):
            return "text" if self._beyond_int64(self.text()).any() else "integer"
        if pa.types.is_floating(own):  # pandas makes these of integers that have a gap: keep an id's digits
            values = self._whole_reals()
            has_gap = values is not None and values.null_count > 0
            loses = (
                has_gap
                and _flags(pc.not_equal(values.cast(pa.float32(), safe=False).cast(pa.int64()), values)).any()
            )
            return "integer" if loses else "real"
        if pa.types.is_decimal(own):
            return "real"
        if pa.types.is_date(own) or pa.types.is_timestamp(own):
            return "date" if _matches(self.text().drop_null(), _DATE).all() else "text"
        if own != _TEXT and not pa.types.is_time(own):
            raise ConfigError(
                f"column {self._name!r} of {self._source} holds {str(array.type)!r}, which a table cannot: "
                "convert it, or leave it out with `columns=`"
            )
        return "text"

    def guess(self) -> str:
        """By most of its cells, so that a slip is reported and does not turn a column into text."""
        cells, filled = self._cells()
        if not filled.any():
            return "text" if _matches(self._array, "(?i:none|na|-)").any() else "empty"

        def mostly(pattern: str) -> bool:
            return bool(2 * _matches(cells, pattern).sum() > filled.sum())

        if mostly(_BOOLEAN):
            return "boolean"
        if mostly(_DATE):
            return "text" if (_matches(cells, _TIME) & ~_matches(cells, _DATE)).any() else "date"
        if mostly(f"{_OTHER_DATE}|{_DATE}"):
            self._refuse_if(_matches(cells, _OTHER_DATE), "is not a date of the form 2024-12-31", "%d/%m/%Y")
        if not mostly("|".join([_REAL, *_LOCAL_REALS, _DECORATED])) or _matches(cells, _PADDED).any():
            return "text"
        whole, codes = _matches(cells, _WHOLE), _matches(cells, _CODE)
        if np.all((whole | codes) == filled):
            return "text" if codes.any() or self._beyond_int64(cells).any() else "integer"
        return "real"

    def _whole_reals(self) -> Any:
        """As integers, if all are whole and exact."""
        values = self.reals()
        is_odd = _flags(pc.not_equal(pc.floor(values), values)) | _flags(
            pc.greater_equal(pc.abs(values), 2.0**53)
        )
        return None if is_odd.any() else values.cast(pa.int64())

    def text(self) -> Any:
        """As a CSV file would have it."""
        if pa.types.is_floating(self._array.type):
            whole = self._whole_reals()
            return (self.reals() if whole is None else whole).cast(_TEXT)
        try:
            cells, is_time = self._array.cast(_TEXT), pa.types.is_temporal(self._array.type)
            return pc.replace_substring_regex(cells, r"(:\d\d)\.0+($|[-+Z])", r"\1\2") if is_time else cells
        except pa.ArrowException as error:
            raise ConfigError(
                f"column {self._name!r} of {self._source} cannot be read as text: {str(error)!r}"
            ) from None

    def _plain_numbers(self) -> Any:
        """As text, with a decimal point and no grouping."""
        cells, filled = self._cells()
        if (plain := _matches(cells, _REAL))[filled].all():
            return cells
        fits = {marks: _matches(cells, pattern) for pattern, marks in _LOCAL_REALS.items()}
        best = max([plain, *fits.values()], key=np.sum)
        self._refuse_if(filled & ~best, "is not a number like the others")
        (group, point), *others = [marks for marks, fit in fits.items() if fit[filled].all()]
        self._refuse_if(~plain & filled & bool(others), "may have a decimal comma or a thousands separator")
        return pc.replace_substring(pc.replace_substring(cells, group, ""), point, ".")

    @staticmethod
    def _beyond_int64(cells: Any) -> np.ndarray:
        digits = pc.utf8_ltrim(cells, "+-0")
        lengths, limit = pc.utf8_length(digits), pa.scalar(str(2**63), _TEXT)
        is_large = _flags(pc.greater(lengths, 19)) | _flags(pc.equal(lengths, 19)) & _flags(
            pc.greater_equal(digits, limit)
        )
        return is_large & ~_matches(cells, str(-(2**63)))

    def integers(self) -> Any:
        if pa.types.is_floating(self._array.type):
            values, exact = self.reals(), 2.0 ** {16: 11, 32: 24, 64: 53}[self._array.type.bit_width]
            self._refuse_if(_flags(pc.not_equal(pc.floor(values), values)), "is not a whole number", "real")
            self._refuse_if(
                _flags(pc.greater_equal(pc.abs(values), exact)), "has lost digits as a real number", ""
            )
            return values.cast(pa.int64())
        if pa.types.is_boolean(self._array.type) or pa.types.is_signed_integer(self._array.type):
            return self._array.cast(pa.int64())
        cells = pc.replace_substring_regex(self._plain_numbers(), r"^\+|\.0*$", "")
        self._refuse_if(_flags(cells.is_valid()) & ~_matches(cells, _WHOLE), "is not a whole number", "real")
        self._refuse_if(self._beyond_int64(cells), "is beyond 64 bits")
        return cells.cast(pa.int64())

    def reals(self) -> Any:
        is_text = self._array.type == _TEXT
        values = pc.utf8_ltrim(self._plain_numbers(), "+") if is_text else self._array
        values = values.cast(pa.float64(), safe=False)
        return pc.if_else(pc.is_nan(values), None, values)

    def booleans(self) -> Any:
        cells, filled = self._cells()
        true, false = _matches(cells, "(?i:true|yes|[ty1])"), _matches(cells, "(?i:false|no|[fn0])")
        self._refuse_if(filled & ~(true | false), "is neither true nor false")
        return pa.array(true, mask=~filled)

    def dates(self, form: str | None = None) -> Any:
        cells, filled = self._cells()
        if form is None:
            self._refuse_if(filled & ~_matches(cells, _DATE), "is not a date of the form 2024-12-31")
            cells = pc.utf8_slice_codeunits(cells, 0, 10)
        distinct = cells.dictionary_encode()
        days = pa.array(
            [_date(each, form or "%Y-%m-%d") for each in distinct.dictionary.to_pylist()], pa.date32()
        )
        days = days.take(distinct.indices)
        self._refuse_if(
            filled & ~_flags(days.is_valid()), f"is not a date of the form {form or '2024-12-31'}"
        )
        return days

    def categories(self, declared: Sequence[Any]) -> Any:
        if not all(isinstance(each, str) for each in declared) or len(set(declared)) < len(declared):
            raise ConfigError(f"the categories of column {self._name!r} must be different strings")
        cells, names = self.text(), pa.array(declared, _TEXT)
        codes = pc.index_in(cells, names)
        self._refuse_if(_flags(cells.is_valid()) & ~_flags(codes.is_valid()), "is not among the categories")
        return pa.DictionaryArray.from_arrays(codes, names)


def _date(text: str, form: str) -> datetime.date | None:
    """Arrow's own parser takes 30 February for a day in March."""
    try:
        return datetime.datetime.strptime(text, form).date()
    except ValueError:
        return None
