"""From an owner's file or data frame to Arrow arrays."""

import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from protocols.errors import ConfigError, UnsupportedError
from spu_kernels.tables import delimited


class Source(NamedTuple):
    name: str  # what errors call it
    columns: dict[str, Any]
    is_text: bool = False  # every cell is as it was typed


def read(
    source: str | os.PathLike[str] | Callable[[], Any],
    wanted: Sequence[str] | None,
    delimiter: str | None = None,
    keys: Sequence[str] = (),
) -> Source:
    """A CSV file's header is the line that has the `wanted` names or the `keys`, or else its first."""
    if callable(source):
        return _from_frame(source(), "the loader's table", wanted)
    path = Path(source).expanduser()
    if not path.is_file():
        raise ConfigError(f"there is no file {source}")
    try:
        if path.suffix.lower() not in (".parquet", ".pq"):
            return _from_csv(path, wanted, delimiter, keys)
        with path.open("rb") as file:
            return _from_frame(pq.read_table(file), str(path), wanted)
    except (pa.ArrowException, OSError) as error:
        raise ConfigError(f"cannot read {path}: {str(error)!r}") from None


def _chosen(name: str, columns: Sequence[tuple[str, Any]], wanted: Sequence[str] | None) -> dict[str, Any]:
    names = [label for label, _ in columns]
    for label in names if wanted is None else wanted:
        if label not in names:
            raise ConfigError(f"{name} has no column {label!r}, only {', '.join(map(repr, names))}")
        if names.count(label) > 1:
            raise ConfigError(f"{name} has {names.count(label)} columns named {label!r}")
    if not (chosen := {label: dict(columns)[label] for label in (names if wanted is None else wanted)}):
        raise ConfigError(f"{name} has no columns")
    return chosen


def _from_frame(frame: Any, name: str, wanted: Sequence[str] | None) -> Source:
    frame = frame.collect() if hasattr(frame, "collect") else frame
    frame = frame.to_arrow() if hasattr(frame, "to_arrow") else frame
    if isinstance(frame, pd.DataFrame):
        named = [level for level in frame.index.names if level is not None and level not in frame.columns]
        columns = [(str(label), x) for label, x in (frame.reset_index(named) if named else frame).items()]
    elif isinstance(frame, pa.Table | pa.RecordBatch):
        columns = [x for x in zip(frame.schema.names, frame.columns) if not x[0].startswith("__index_level_")]
    else:
        raise UnsupportedError(
            f"a loader must return a pandas, Polars or Arrow table, not a {type(frame).__name__}"
        )
    return Source(
        name, {label: _array(x, label, name) for label, x in _chosen(name, columns, wanted).items()}
    )


def _array(column: Any, label: str, name: str) -> Any:
    try:
        array = pa.array(column, from_pandas=True) if isinstance(column, pd.Series) else column
    except (pa.ArrowException, OverflowError) as error:
        raise ConfigError(
            f"column {label!r} of {name} does not hold values of one type: {str(error)!r}"
        ) from None
    array = array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array
    if pa.types.is_dictionary(array.type):
        values = array.dictionary
        array = (values.cast(pa.large_string()) if str(values.type) == "string_view" else values).take(
            array.indices
        )
    return array.cast(pa.large_string()) if "string" in str(array.type).split("_") else array


def _from_csv(path: Path, wanted: Sequence[str] | None, delimiter: str | None, keys: Sequence[str]) -> Source:
    columns = delimited.read(path, delimiter, wanted or keys)
    name, cells = columns[0]
    if wanted is None and len(cells) and re.fullmatch("(?i)(grand )?totals?:?", cells[-1].as_py() or ""):
        raise ConfigError(
            f"column {name!r} of {path}: the last row is a total. Remove it, or confirm the file as it is by "
            "listing its `columns=`"
        )
    return Source(str(path), _chosen(str(path), columns, wanted), is_text=True)
