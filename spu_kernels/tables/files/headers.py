"""A CSV file's first line is published as its header only if something sets it apart from the rows.

Its last line is no row if it is a total.
"""

import math
import re
from collections.abc import Mapping
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from protocols.errors import ConfigError
from spu_kernels.tables.files.reading import Source
from spu_kernels.tables.files.request import Request
from spu_kernels.tables.files.values import Typed
from spu_kernels.tables.kinds import NUMBERS

# A year may name a column, and a name may have one line break. A quote that is astray may take in whole rows.
_LIKE_DATA = r"(?s)(?!(19|20)\d\d$)[-+]?\d[-\d.,/: ]*|\S+@\S+\.\w+|.*\n.*[\n,;\t|].*|.*[,;\t|].*\n.*"
# What people type among numbers, dates or booleans: a code, an answer, or a word for a missing value.
_NO_NAME = (
    r"[\W_]*\d.*|[\W_]*|(?![A-Z]\d\d?$)[A-Z\W_]*\d[A-Z\d\W_]*|.{0,3}\d{3}[\d\W]*|#[A-Z/0]+[!?]|(?i:[\W_]*(true|false|yes|no|inf|infinity|n\W*a|"
    r"n\W+d|nan|nat|null|none|nil|tb[acd]|unknown|missing|pending|blank|empty|withheld|refused|declined|absent|other|not\s.*)[\W_]*)|\\N"
)
_WORD = r"[^\W\d]+"
_TOTAL = (
    r"(?i)((grand|sub) ?)?(total[es]?|totaal|sum(me|ma|a)?|somm[ae]|gesamt(summe)?|razem|итого|合计|合計):?"
)


def confirm(source: Source, columns: Mapping[str, Typed], request: Request) -> None:
    if request.columns is None:
        _confirm_header(source, columns, request)
    _confirm_last_row(source, columns, request)


def _confirm_last_row(source: Source, columns: Mapping[str, Typed], request: Request) -> None:
    """A total is known by two of: its label, its sum, and the owner not having listed the columns."""
    if not source.last_row:
        return
    labels = [bool(re.fullmatch(_TOTAL, x or "")) for x in source.last_row]
    sums = [name for name, x in columns.items() if x.kind.name in NUMBERS and _ends_in_its_sum(x.cells)]
    is_unlisted, has_no_label = request.columns is None, source.last_row[0] is None
    if (sums and (any(labels) or (has_no_label and is_unlisted))) or (labels[0] and is_unlisted):
        advice = ", or confirm the file as it is by listing its `columns=`" * (not sums or not any(labels))
        raise ConfigError(
            f"column {[*sums, *columns][0]!r} of {source.name}: the last row is a total. Remove it{advice}"
        )


def _ends_in_its_sum(cells: Any) -> bool:
    values = cells.cast(pa.float64(), safe=False).fill_null(0).to_numpy()
    return len(values) > 2 and 0 < abs(values[-1]) < math.inf and math.isclose(values[:-1].sum(), values[-1])


def _confirm_header(source: Source, columns: Mapping[str, Typed], request: Request) -> None:
    """A name that has a declared type is no data."""
    text = source.columns
    doubt = next(
        (f"has {name!r}, which looks like data" for name in text if _is_data(name, text[name])), None
    )
    named = [name for name in text if not re.fullmatch(r"column \d+", name)]
    if not doubt and any(name in request.types or _sets_apart(name, columns) for name in named):
        return
    raise ConfigError(
        f"the first line of {source.name} {doubt or 'may be data, as nothing sets it apart from the rows'}. "
        f"Every party would be told it. If it is data, add a header. If it is the header, write "
        f"columns={list(text)!r}"
    )


def _is_data(name: str, cells: Any) -> bool:
    return bool(re.fullmatch(_LIKE_DATA, name) or pc.any(pc.equal(cells, name)).as_py())


def _sets_apart(name: str, columns: Mapping[str, Typed]) -> bool:
    kind, cells, _ = columns[name]
    if cells.null_count == len(cells) or re.fullmatch(_NO_NAME, name):
        return False
    if kind.name != "text":
        return True
    # Times, padded ids and addresses begin with a digit. That is weak, so the names must be bare words.
    are_numbered = pc.all(pc.match_substring_regex(cells, r"^\d")).as_py()
    return are_numbered and all(re.fullmatch(_WORD, each) for each in columns)
