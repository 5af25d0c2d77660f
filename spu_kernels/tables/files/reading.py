"""From an owner's file or data frame to Arrow arrays."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from protocols.errors import ConfigError, UnsupportedError
from spu_kernels.tables.files import delimited
from spu_kernels.tables.files.request import Request
from spu_kernels.tables.files.values import TEXT

Given = str | os.PathLike[str] | Callable[[], Any]

_PARQUET, _ARCHIVES = b"PAR1", (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")  # how such files begin


class Source(NamedTuple):
    name: str  # what errors call it
    columns: dict[str, Any]
    is_text: bool = False  # every cell is as it was typed
    delimiter: str | None = None
    last_row: Sequence[str | None] = ()  # of a CSV file, with the columns that were not asked for


def read(source: Given, request: Request, keys: Sequence[str] = ()) -> Source:
    """A CSV file's header is the line that has the requested names or the `keys`, or else its first."""
    if callable(source):
        return _from_frame(source(), "the loader's table", request.columns)
    path = Path(source).expanduser()
    if not path.is_file():
        raise ConfigError(f"there is no file {source}")
    try:
        with path.open("rb") as file:
            if (start := file.read(4)) == _PARQUET:
                return _from_frame(_parquet(file), str(path), request.columns)
        if start in _ARCHIVES:
            raise ConfigError(
                f"{path} is a workbook or a zip archive, not a CSV or Parquet file. Save it as CSV, or pass "
                f"a function such as lambda: pandas.read_excel({str(path)!r})"
            )
        delimiter, columns = delimited.read(path, request, request.columns or keys)
    except (pa.ArrowException, OSError) as error:
        raise ConfigError(f"cannot read {path}: {str(error)!r}") from None
    last_row = [x[-1].as_py() for _, x in columns if len(x)]
    return Source(str(path), _chosen(str(path), columns, request.columns), True, delimiter, last_row)


def _parquet(file: Any) -> Any:
    """A range index and periods are in pandas' own notes on a file, so pandas reads a file that has them."""
    notes = pq.read_schema(file).pandas_metadata or {}
    has_range = any(isinstance(x, dict) and x["name"] is not None for x in notes.get("index_columns", ()))
    has_periods = any(x["numpy_type"].startswith("period") for x in notes.get("columns", ()))
    return pd.read_parquet(file) if has_range or has_periods else pq.read_table(file)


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
    frame = frame.collect() if hasattr(type(frame), "collect") else frame
    if isinstance(frame, pd.DataFrame):
        named = [level for level in frame.index.names if level is not None and level not in frame.columns]
        columns = [(str(label), x) for label, x in (frame.reset_index(named) if named else frame).items()]
    elif isinstance(frame, pa.Table | pa.RecordBatch):
        columns = [x for x in zip(frame.schema.names, frame.columns) if not x[0].startswith("__index_level_")]
    elif hasattr(type(frame), "get_columns"):  # Polars
        columns = [(x.name, x) for x in frame.get_columns()]
    else:
        raise UnsupportedError(
            f"a loader must return a pandas, Polars or Arrow table, not a {type(frame).__name__}"
        )
    return Source(
        name, {label: _array(x, label, name) for label, x in _chosen(name, columns, wanted).items()}
    )


def _array(column: Any, label: str, name: str) -> Any:
    try:
        if isinstance(column, pd.Series):
            if column.dtype == object and pd.api.types.infer_dtype(column) == "datetime":
                _require_one_sort_of_time(column, label, name)
            is_period = isinstance(column.dtype, pd.PeriodDtype)
            column = pa.array(
                column.map(str).astype(object).mask(column.isna()) if is_period else _whole(column),
                from_pandas=True,
            )
        array = column.to_arrow() if hasattr(column, "to_arrow") else column
        array = array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array
        if pa.types.is_dictionary(array.type):
            return _plain(array.dictionary).take(array.indices)
        return _plain(array)
    except (pa.ArrowException, OverflowError) as error:
        raise ConfigError(
            f"column {label!r} of {name} does not hold values of one type that a table has, such as UTF-8 "
            f"text or integers of 64 bits. Convert it, or leave it out with `columns=`: {str(error)!r}"
        ) from None


def _require_one_sort_of_time(column: pd.Series, label: str, name: str) -> None:
    """Arrow would take those that have no zone to be in UTC."""
    if len({x.tzinfo is None for x in column.dropna()}) > 1:
        raise ConfigError(f"column {label!r} of {name} has times with a zone and times without one")


def _whole(column: pd.Series) -> pd.Series:
    """Arrow takes Python's integers to be signed."""
    is_unsigned = (
        pd.api.types.infer_dtype(column) == "integer"
        and column.dtype == object
        and column.dropna().min() >= 0
        and column.dropna().max() >= 2**63
    )
    return column.astype("UInt64") if is_unsigned else column


def _plain(array: Any) -> Any:
    if {"string", "binary"} & set(str(array.type).split("_")) and not pa.types.is_nested(array.type):
        return array.cast(TEXT)
    return array.cast(pa.float32()) if pa.types.is_float16(array.type) else array
