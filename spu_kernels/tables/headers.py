"""A CSV file's first line is published as its header only if something sets it apart from the rows."""

import re
from collections.abc import Collection, Mapping
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from protocols.errors import ConfigError

_LIKE_DATA = r"(?s)(?!(19|20)\d\d$)[-+]?\d[-\d.,/: ]*|\S+@\S+\.\w+|.*[\r\n].*"  # a year may name a column
# What people type among numbers, dates or booleans: a code, an answer, or a word for a missing value.
_NO_NAME = (
    r"[\W_]*\d.*|[\W_]*|(?![A-Z]\d\d?$)[A-Z\W_]*\d[A-Z\d\W_]*|.{0,3}\d{3}[\d\W]*|#[A-Z/0]+[!?]|(?i:[\W_]*(true|false|yes|no|inf|infinity|n\W*a|"
    r"n\W+d|nan|nat|null|none|nil|tb[acd]|unknown|missing|pending|blank|empty|withheld|refused|declined|absent|other|not\s.*)[\W_]*)|\\N"
)
_WORD = r"[^\W\d]+"


def confirm(
    source: str, text: Mapping[str, Any], typed: Mapping[str, Any], declared: Collection[str]
) -> None:
    """Both have every column, before and after it got its type. A name that is `declared` is no data."""
    doubt = next(
        (f"has {name!r}, which looks like data" for name in text if _is_data(name, text[name])), None
    )
    named = [name for name in text if not re.fullmatch(r"column \d+", name)]
    if not doubt and any(name in declared or _sets_apart(name, typed) for name in named):
        return
    raise ConfigError(
        f"the first line of {source} {doubt or 'may be data, since nothing sets it apart from the rows'}. "
        f"Every party would be told it. If it is data, add a header. If it is the header, write "
        f"columns={list(text)!r}"
    )


def _is_data(name: str, cells: Any) -> bool:
    return bool(re.fullmatch(_LIKE_DATA, name) or pc.any(pc.equal(cells, name)).as_py())


def _sets_apart(name: str, columns: Mapping[str, Any]) -> bool:
    cells = columns[name]
    if cells.null_count == len(cells) or re.fullmatch(_NO_NAME, name):
        return False
    if not pa.types.is_large_string(cells.type):
        return True
    # Times, padded ids and addresses begin with a digit. That is weak, so the names must be bare words.
    are_numbered = pc.all(pc.match_substring_regex(cells, r"^\d")).as_py()
    return are_numbered and all(re.fullmatch(_WORD, each) for each in columns)
