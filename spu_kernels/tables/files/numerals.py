"""Numbers from text. DuckDB converts them, but it would take 2.5 for the integer 3, and 1,5 for 15.

So a cell's shape is checked first: where its marks stand, and how many places it has.
"""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spu_kernels.tables.files.database import select
from spu_kernels.tables.files.values import Place, Typed, flags, is_filled, matches
from spu_kernels.tables.kinds import MAX_PLACES, WIDE_BITS, Kind

WHOLE = r"[+-]?\d+"
_SPACES = r"\p{Zs}'’"
_CENTS = 2  # the fewest places, since a spreadsheet drops the zeros at the end
_USUAL_PLACES = 9  # a column with more was written from floats
_FLOAT_DIGITS = 17
_CUT_BY_SPREADSHEET = r"\d(\.\d{1,5})?E\+(1[1-9]|2\d)"


def _shape(point: str) -> str:
    groups = r"(,\d{2,3})*,\d{3}" if point == "." else r"(\.\d{3})+"
    whole = rf"\d+|[1-9]\d{{0,2}}({groups}|([{_SPACES}]\d{{3}})+)"
    return rf"[+-]?((({whole})([{point}]\d*)?|[{point}]\d+)([eE][+-]?\d+)?|(?i:inf|infinity))"


NUMBER = f"{_shape('.')}|{_shape(',')}"


def marks_shown(columns: Iterable[Any]) -> set[str]:
    """The decimal marks of the columns that can be read in only one way."""
    found = ([mark for mark in ".," if matches(x.drop_null(), _shape(mark)).all()] for x in columns)
    return {marks[0] for marks in found if len(marks) == 1}


def plain(
    place: Place, cells: Any, mark: str | None, usual_mark: Callable[[], str | None], may_be_text: bool
) -> Any:
    """With a decimal point and no grouping. `usual_mark` gives the file's, for a column that shows none."""
    filled = is_filled(cells)
    if matches(cells, WHOLE)[filled].all():
        return cells
    fits = {each: matches(cells, _shape(each)) for each in mark or ".,"}
    best = max(fits, key=lambda each: fits[each].sum())
    place.refuse(
        filled & ~fits[best], f"is not a number {'like the others' if not mark else f'with decimal={mark!r}'}"
    )
    if len(fits) > 1 and all(each[filled].all() for each in fits.values()):
        if may_be_text:  # it may be a telephone number
            place.refuse(matches(cells, rf"[+-]?\d+([{_SPACES}]\d+)+"), "may be a number or an id", "integer")
        if (marked := matches(cells, ".*[.,].*")).any() and not (best := usual_mark() or ""):
            cause = "may have a decimal mark or a thousands separator. Write decimal='.' or decimal=','"
            place.refuse(marked, cause, "")
    groups = f"[{_SPACES}{'.' if best == ',' else ','}]"
    return pc.replace_substring(pc.replace_substring_regex(cells, groups, ""), ",", ".")


def family_of(place: Place, cells: Any) -> str:
    """Of plain numbers: the one that holds them all as they are."""
    filled, is_whole = is_filled(cells), matches(cells, WHOLE)
    if is_whole[filled].all():
        return (
            "integer"
            if any(is_filled(_cast(cells, x))[filled].all() for x in ("bigint", "ubigint"))
            else "text"
        )
    is_cut, is_float = matches(cells, _CUT_BY_SPREADSHEET), matches(cells, ".*[eEiI].*")
    if (is_whole | is_cut)[filled].all():
        place.refuse(
            is_cut,
            "looks like an id whose digits a spreadsheet has cut. Export the column as text",
            "float64",
        )
    digits = select("length(trim(regexp_replace(x, '\\D', '', 'g'), '0'))", cells)
    is_long = flags(pc.greater(digits, _FLOAT_DIGITS)) & ~is_float
    if not is_float.any() and _places(cells) <= (MAX_PLACES if is_long.any() else _USUAL_PLACES):
        return "decimal"
    place.refuse(is_long, "has more digits than a table keeps", "float64")
    return "float64"


def _places(cells: Any) -> int:
    return pc.max(select("length(split_part(x, '.', 2))", cells)).as_py() or 0


def _cast(cells: Any, name: str) -> Any:
    return select(f"try_cast(x as {name})", cells)


def floats(place: Place, cells: Any, kind: Kind) -> Typed:
    """From plain text, or from numbers."""
    is_text = not pa.types.is_floating(cells.type)
    values = _cast(cells.cast(pa.string()), "double") if is_text else cells
    narrowed = pc.if_else(pc.is_nan(values), None, values).cast(kind.name, safe=False)
    was_infinite = matches(cells.cast(pa.string()), ".*[iI].*") if is_text else flags(pc.is_inf(cells))
    place.refuse(
        flags(pc.is_inf(narrowed)) & ~was_infinite,
        f"is beyond {kind}",
        "float64" if kind.name == "float32" else "text",
    )
    return Typed(kind, narrowed)


def exact(place: Place, cells: Any, wanted: Kind | int | None) -> Typed:
    """Integers or decimals from plain text: of a kind, with so many places, or with those that they show."""
    kind = wanted if isinstance(wanted, Kind) else None
    places = (
        wanted.places
        if isinstance(wanted, Kind)
        else min(max(_places(cells), _CENTS), MAX_PLACES)
        if wanted is None
        else wanted
    )
    filled = is_filled(cells)
    values = _cast(cells, f"decimal(18, {places})")  # which is many times quicker
    is_short = is_filled(values)[filled].all()
    values = values.cast(pa.decimal128(38, places)) if is_short else _cast(cells, f"decimal(38, {places})")
    is_rounded = matches(cells, rf"[^.eE]*\.\d{{{places}}}\d*[1-9]\d*")
    if (has_exponent := matches(cells, ".*[eE].*")).any():
        differs = flags(pc.not_equal(_cast(values.cast(pa.string()), "double"), _cast(cells, "double")))
        is_rounded |= has_exponent & (differs | (not places))
    place.refuse(
        is_rounded, f"has more than {places} places" if places else "is not a whole number", "float64"
    )
    narrow = Kind.of_decimal(places) if places else Kind("int64")
    choices = [kind] if kind else [narrow, Kind.of_decimal(places, WIDE_BITS) if places else Kind("uint64")]
    kind = next((each for each in choices if _fits(values, each)[filled].all()), choices[0])
    place.refuse(filled & ~_fits(values, kind), f"is beyond {kind.bits or kind.name[-2:]} bits, as {kind}")
    return Typed(kind, values)


def words_of(decimals: Any) -> np.ndarray:
    """The two's complement of their units, lowest word first."""
    stored = np.frombuffer(decimals.buffers()[1] or b"", np.uint32)
    return stored[4 * decimals.offset :][: 4 * len(decimals)].reshape(-1, 4)


def _fits(decimals: Any, kind: Kind) -> np.ndarray:
    words = words_of(decimals).view(np.int32)
    if kind.name == "uint64":
        return is_filled(decimals) & ~words[:, 2:].any(1)
    top = words[:, kind.words - 1 : kind.words] >> (kind.bits_at(kind.places) - 1) % 32
    return is_filled(decimals) & (np.hstack([top, words[:, kind.words :]]) == words[:, 3:] >> 31).all(1)
