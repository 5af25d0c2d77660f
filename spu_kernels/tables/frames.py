"""Tables in the clear: an owner's columns as words, and revealed words as a data frame."""

import os
from collections import OrderedDict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from protocols.errors import ConfigError, UnsupportedError
from spu_kernels.tables import headers
from spu_kernels.tables.columns import Column, Rows
from spu_kernels.tables.kinds import BIAS, MAX_TEXT_BYTES, SHORT_TEXT_BYTES, WORD, Kind, text_words, texts
from spu_kernels.tables.parsing import pinned_kind, refuse_cell, typed
from spu_kernels.tables.reading import read

_FREE_BYTES, _MOST_PADDING = 1 << 26, 32  # a larger column may be so many times its text, once padded
_NULLABLE = {pa.int64(): pd.Int64Dtype(), pa.bool_(): pd.BooleanDtype()}


def load(
    source: str | os.PathLike[str] | Callable[[], Any],
    wanted: Sequence[str] | None,
    types: Mapping[str, Any],
    delimiter: str | None,
    real: str,
    most_words: int,
) -> tuple[Rows, dict[str, Any]]:
    """The rows to share, and the typed columns that they stand for. With no rows, one is absent."""
    name, columns, is_text = read(source, wanted, delimiter)
    if unknown := [label for label in types if label not in columns]:
        raise ConfigError(f"`types` names {unknown[0]!r}, but {name} has {', '.join(map(repr, columns))}")
    cells = {label: typed(x, label, name, types.get(label), is_text) for label, x in columns.items()}
    kinds = {
        label: _kind(x, label, name, real, pinned_kind(types.get(label), columns[label]))
        for label, x in cells.items()
    }
    if is_text and wanted is None:
        headers.confirm(name, columns, cells, types)
    count = len(next(iter(cells.values())))
    if (words := count * (1 + sum(kind.words + 1 for kind in kinds.values()))) > most_words:
        raise UnsupportedError(
            f"{name} takes {words:,} words, beyond the limit of {most_words:,}: choose fewer with "
            "`columns=`, or share it in partitions, as docs/dask.md shows"
        )
    encoded = OrderedDict(
        (label, _encode(x if count else pa.nulls(1, x.type), kinds[label])) for label, x in cells.items()
    )
    return Rows(encoded, np.full(max(count, 1), count > 0)), cells


def _array(cells: Any, blank: Any) -> np.ndarray:
    return cells.fill_null(blank).to_numpy(zero_copy_only=False)


def _kind(cells: Any, label: str, source: str, real: str, pinned: Kind | None = None) -> Kind:
    if pa.types.is_dictionary(cells.type):
        kind = Kind("category", 0, tuple(cells.dictionary.to_pylist()))
        _kind(cells.dictionary, label, f"the categories for {source}", real)
        return kind
    if pa.types.is_large_string(cells.type):
        lengths, most = _array(pc.binary_length(cells), 0), pinned.width if pinned else MAX_TEXT_BYTES
        if (lengths > most).any():
            cause = f"is longer than {most} bytes. Shorten it, or leave it out with `columns=`"
            refuse_cell(cells, lengths > most, label, source, cause)
        kind = pinned or Kind.of_text(int(lengths.max(initial=0)))
        own = _MOST_PADDING * int(np.maximum(lengths, SHORT_TEXT_BYTES).sum())
        if not pinned and kind.width * len(cells) > max(_FREE_BYTES, own):
            cause = (
                f"is so long that each of {len(cells):,} cells would take {kind.width:,} bytes. Shorten it, "
                f"leave it out with `columns=`, or declare types={{{label!r}: '{kind}'}}"
            )
            refuse_cell(cells, lengths > kind.width // 2, label, source, cause)
        return kind
    if pa.types.is_int64(cells.type):
        is_wide = (_array(cells, 0) < -BIAS) | (_array(cells, 0) >= BIAS)
        if pinned == Kind("int32") and is_wide.any():
            refuse_cell(cells, is_wide, label, source, "is beyond 32 bits")
        return pinned or Kind("int64")
    if pa.types.is_float64(cells.type):
        sizes = np.abs(_array(cells, 0))
        if (beyond := np.isfinite(sizes) & (sizes > float(np.finfo(real).max))).any():
            refuse_cell(
                cells, beyond, label, source, "is beyond float32. Turn on jax_enable_x64, with ring=128"
            )
        return Kind(real)
    return Kind({"bool": "bool", "null": "empty"}.get(str(cells.type), "date"))


def _encode(cells: Any, kind: Kind) -> Column:
    missing = cells.is_null().to_numpy(zero_copy_only=False)
    if kind.name == "text":
        words = text_words(cells.fill_null("").cast(pa.large_binary()).to_pylist(), kind)
    elif kind.name == "category":
        words = _array(cells.indices, 0) + 1
    elif kind.is_real:
        words = _array(cells, 0).astype(kind.name).view(WORD)
    elif kind.name in ("bool", "empty"):
        words = _array(cells.cast(pa.bool_()), False)
    else:
        values = _array(cells.cast(pa.int32()) if kind.name == "date" else cells, 0).astype(np.int64)
        words = np.stack([(values >> 32) + BIAS, values], -1) if kind.name == "int64" else values + BIAS
    words = words.astype(WORD).reshape(len(cells), kind.words)
    return Column(kind, np.where(missing[:, None], WORD.type(0), words), missing)


def _decode(kind: Kind, words: np.ndarray, missing: np.ndarray) -> Any:
    first = words[:, 0].astype(np.int64)
    if kind.name == "text":
        return pa.array(texts(words, kind), pa.large_string(), mask=missing)
    if kind.name == "category":
        return pa.DictionaryArray.from_arrays(
            pa.array(first - 1, mask=missing), pa.array(kind.categories, pa.string())
        )
    if kind.is_real or kind.name == "empty":
        return pa.array(words.view(kind.name if kind.is_real else np.float32).ravel(), mask=missing)
    if kind.name == "bool":
        return pa.array(first > 0, mask=missing)
    values = (first - BIAS << 32) + words[:, 1] if kind.name == "int64" else first - BIAS
    array = pa.array(values, mask=missing)
    return array.cast(pa.int32()).cast(pa.date32()) if kind.name == "date" else array


def to_frame(columns: Mapping[str, Any]) -> pd.DataFrame:
    """From Arrow arrays. Integers and booleans with a gap get pandas' nullable types."""

    def series(array: Any) -> Any:
        options = {"types_mapper": _NULLABLE.get} if array.null_count else {}
        return pa.table({"": array}).to_pandas(date_as_object=False, **options)[""]

    return pd.DataFrame({label: series(array) for label, array in columns.items()})


def revealed(rows: Rows) -> pd.DataFrame:
    kept = rows.present
    return to_frame(
        {label: _decode(x.kind, x.words[kept], x.missing[kept]) for label, x in rows.columns.items()}
    )
