"""Finds one type for each column of a table that comes in parts, so that no part shows its own."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from protocols.errors import ConfigError, Error
from spu_kernels.tables.files import frames, parsing, reading
from spu_kernels.tables.files.request import Request
from spu_kernels.tables.files.values import Typed, is_filled, matches
from spu_kernels.tables.kinds import EXACT, WIDE_BITS, Kind, required_common


class Found(NamedTuple):
    """Of one part of a column."""

    kind: Kind
    longest: int | None  # of its cells as they were typed, if they were
    size: float = 0  # of its largest number
    is_whole: bool = True  # or, of text, whether it may be ids among whole numbers
    is_negative: bool = False
    marks: frozenset[str] = frozenset()  # the decimal marks that its file shows


def survey(source: reading.Given, request: Request) -> dict[str, Found]:
    read, columns = frames.typed_columns(source, request)
    lengths = {
        name: pc.max(pc.binary_length(x)).as_py() or 0 for name, x in read.columns.items() if read.is_text
    }
    marks = frozenset(request.decimal or (parsing.marks_shown(read, request) if read.is_text else "."))
    return {name: _found(x, lengths.get(name))._replace(marks=marks) for name, x in columns.items()}


def _found(column: Typed, longest: int | None) -> Found:
    if not (column.kind.is_real or column.kind.name in EXACT):
        cells, name = column.cells, column.kind.name
        are_ids = name == "text" and 2 * matches(cells, r".*\d.*").sum() > is_filled(cells).sum()
        return Found(column.kind, longest, is_whole=are_ids or name == "empty")
    values = column.cells.drop_null().cast(pa.float64(), safe=False).to_numpy()
    is_whole = column.kind.is_whole or (column.kind.is_real and (values == np.floor(values)).all())
    return Found(column.kind, longest, abs(values).max(initial=0), bool(is_whole), bool((values < 0).any()))


def kinds(surveys: Sequence[Mapping[str, Found]]) -> dict[str, Kind]:
    """Of the columns whose parts differ."""
    for number, found in enumerate(surveys):
        if different := sorted(found.keys() ^ surveys[0].keys()):
            raise ConfigError(f"column {different[0]!r} is in only one of the partitions 0 and {number}")
    parts = {name: [own[name] for own in surveys] for name in surveys[0]}
    for name, own in parts.items():
        is_guessed = any(x.kind.places and not x.marks for x in own)
        if is_guessed and any("," in x.marks for x in own):
            raise ConfigError(f"column {name!r} may have a decimal comma in every partition. Pass `decimal=`")
    return {name: _shared(name, own) for name, own in parts.items() if len({x.kind for x in own}) > 1}


def _shared(name: str, parts: Sequence[Found]) -> Kind:
    kinds = [x.kind for x in parts if x.kind.name != "empty"]
    names = {x.name for x in kinds}
    if names == {"category"}:
        return Kind("category", 0, tuple(sorted({each for x in kinds for each in x.categories})))
    # Of ids, only some may be padded or have letters.
    if "text" in names and len(names) > 1 and all(x.is_whole and x.longest is not None for x in parts):
        return Kind.of_text(max(x.longest or 0 for x in parts))
    kind = kinds[0]
    for number, part in enumerate(parts):
        try:
            kind = required_common(kind, part.kind, name, ("one partition", f"partition {number}"))
        except Error as error:
            raise ConfigError(str(error)) from None
    size, exact = max(x.size for x in parts), [x for x in parts if x.kind.name in EXACT]
    if kind.name == "decimal" and kind.places:
        return Kind.of_decimal(kind.places, 64 if size * 10**kind.places < 9e18 else WIDE_BITS)
    # pandas makes floats of integers that have a gap.
    are_integers = all(x.is_whole and (x.size < 2**53 or not x.kind.is_real) for x in parts)
    if exact and are_integers and kind.name in ("decimal", "float64"):
        return Kind("uint64" if "uint64" in names and not any(x.is_negative for x in parts) else "int64")
    if kind.is_real and any(x.size * 10**x.kind.places >= 2**53 for x in exact):
        raise ConfigError(
            f"column {name!r} is a float in one partition, and in another it has more digits than a float "
            f"holds exactly. Declare one type, such as types={{{name!r}: 'text'}}"
        )
    return kind
