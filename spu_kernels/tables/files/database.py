"""DuckDB, which splits files and converts their cells. It works in memory, and fetches nothing."""

import functools
import uuid
from typing import Any

import duckdb
import fsspec
import numpy as np
import pyarrow as pa

_SETTINGS: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "temp_directory": "",
}
_LEAST_LINE_BYTES, MAX_LINE_BYTES = 1 << 16, 1 << 24
# DuckDB 1 lets a row have one field too many if that is empty, which would hide a delimiter with no quotes.
_DROPS_EMPTY_FIELDS = duckdb.__version__.startswith("1.")
_READ = """
    from read_csv($path, columns = $columns, delim = $delimiter, quote = '"', escape = '"', header = false,
        auto_detect = false, nullstr = chr(1), max_line_size = $longest, store_rejects = true{})
"""


@functools.cache
def _database() -> Any:
    database = duckdb.connect(config=_SETTINGS)
    database.register_filesystem(fsspec.filesystem("memory"))
    return database


def _table(cursor: Any, query: str, parameters: dict[str, Any]) -> Any:
    cursor.execute(f"create temporary table result as {query}", parameters)
    return cursor.table("result").to_arrow_table()


def split(text: str, delimiter: str, width: int) -> tuple[list[Any], list[tuple[int, str, str]]]:
    """The columns of CSV text; and the number, the fault and the text of each line that is left out."""
    path, data, files = f"memory:///{uuid.uuid4().hex}", text.encode(), fsspec.filesystem("memory")
    parameters = {
        "path": path,
        "columns": {f"c{i}": "VARCHAR" for i in range(width)},
        "delimiter": delimiter,
        "longest": min(len(data) + _LEAST_LINE_BYTES, MAX_LINE_BYTES),
    }
    files.pipe(path, data)
    try:
        with _database().cursor() as cursor:
            columns = _table(cursor, _READ.format(""), parameters).columns
            rejects = cursor.execute(
                "select line, error_type, csv_line from reject_errors order by 1"
            ).fetchall()
        if _DROPS_EMPTY_FIELDS and (f"{delimiter}\n" in text or text.endswith(delimiter)):
            rejects += _with_a_spare_field(parameters)
        return columns, rejects
    finally:
        files.rm(path)


def _with_a_spare_field(parameters: dict[str, Any]) -> list[tuple[int, str, str]]:
    wider = parameters | {"columns": parameters["columns"] | {"spare": "VARCHAR"}}
    with _database().cursor() as cursor:
        rows = _table(cursor, _READ.format(", null_padding = true, parallel = false"), wider)
    places = np.flatnonzero(rows["spare"].is_valid())
    return [
        (int(i) + 1, "", "".join(filter(None, row.values())))
        for i, row in zip(places, rows.take(places).to_pylist())
    ]


def select(expression: str, cells: Any, **parameters: Any) -> Any:
    """An SQL expression in `x`, for each cell."""
    with _database().cursor() as cursor:
        cursor.register("cells", pa.table({"x": cells}))
        return _table(cursor, f"select {expression} from cells", parameters).column(0).combine_chunks()
