"""What every step of a table relies on, and a reader guarantees. A cheater's table must be tested for it."""

from collections import OrderedDict
from dataclasses import replace
from typing import Any

import jax.numpy as jnp
import numpy as np

from spu_kernels.tables.columns import Column, Rows
from spu_kernels.tables.kinds import BIAS, DAY, MAX_PLACES, MAX_TEXT_BYTES, WIDE_BITS, WORD, Kind

_SECONDS_A_DAY = DAY // 10**6
# A reader's times are within 2^62 microseconds, and then a zone's offset. These bound their first words.
_FARTHEST = {"date": 2**62 // DAY + 2, "timestamp": (2**62 + DAY >> 32) + 1}


def without_tags(rows: Rows) -> Rows:
    """Nobody could test a text's tag on shares, since it is a hash. So whole texts are compared."""

    def bare(column: Column) -> Column:
        kind = column.kind._replace(is_bare=column.kind.has_tag or column.kind.is_bare)
        return Column(kind, column.words[:, : kind.words], column.missing)

    return replace(rows, columns=OrderedDict((name, bare(x)) for name, x in rows.columns.items()))


def has_its_types(rows: Rows) -> bool:
    """Whether the public shapes and dtypes of its arrays are those of its columns' kinds."""
    count = rows.present.shape[:1]
    arrays: list[tuple[Any, Any, Any]] = [(rows.present, count, bool)]
    for column in rows.columns.values():
        arrays += [(column.words, (*count, column.kind.words), WORD), (column.missing, count, bool)]
    return (
        count > (0,)
        and all(x.shape == shape and x.dtype == dtype for x, shape, dtype in arrays)
        and bool(rows.columns)
        and all(_is_read(column.kind) for column in rows.columns.values())
    )


def _is_read(kind: Kind) -> bool:
    """Other kinds arise only from computing, or never."""
    return (
        not kind.has_tag
        and len(set(kind.categories)) == len(kind.categories)
        and all(len(each.encode(errors="replace")) <= MAX_TEXT_BYTES for each in kind.categories)
        and (kind.name != "decimal" or (kind.bits in (64, WIDE_BITS) and 0 < kind.places <= MAX_PLACES))
    )


def is_malformed(rows: Rows) -> Any:
    """All rows are present, but for the one that stands for none."""
    faults = [~rows.present] if rows.count > 1 else []
    for column in rows.columns.values():
        is_zero = (column.words == 0).all(-1)
        faults.append(jnp.where(column.missing, ~is_zero, ~rows.present | _is_no_value(column)))
    return jnp.concatenate([np.zeros(1, bool), *faults]).any()


def _is_no_value(column: Column) -> Any:
    kind, first = column.kind, column.words[:, 0]
    if kind.name == "empty":
        return True
    if kind.name == "bool":
        return first > 1
    if kind.name == "category":
        return (first == 0) | (first > len(kind.categories))
    if kind.name == "float32":
        return first % WORD.type(BIAS) > 0x7F80_0000
    if kind.name == "float64":
        size = column.words[:, 1] % WORD.type(BIAS)
        return size + (first > 0) > 0x7FF0_0000
    if kind.name == "duration":  # pandas shows the least as a missing one
        return (column.words == 0).all(-1)
    if farthest := _FARTHEST.get(kind.name):
        is_far = (first < WORD.type(BIAS - farthest)) | (first > WORD.type(BIAS + farthest))
        if not kind.zone:
            return is_far
        return is_far | (abs(column.words[:, -1].astype(np.int32).astype(np.int64)) >= _SECONDS_A_DAY)
    if spare := -kind.bits % 32:
        top = first.astype(np.int64) - BIAS
        return (top < -(BIAS >> spare)) | (top >= BIAS >> spare)
    return False
