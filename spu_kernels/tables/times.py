"""Dates, timestamps and durations: Python's own as columns, and the calendar on shares.

A date counts days from 1970, and the others count microseconds. A timestamp with a zone has a third word, the
seconds by which its local time is ahead, so that no table of the zone's rules is searched in secret.
"""

import datetime
from typing import Any

import jax.numpy as jnp
import numpy as np

from protocols.errors import UnsupportedError
from spu_kernels.tables.columns import Column
from spu_kernels.tables.kinds import BIAS, DAY, OWN_OFFSETS, Kind
from spu_kernels.tables.numbers.arithmetic import Exact
from spu_kernels.tables.numbers.wide import Wide

_SECOND = 10**6
_CYCLE = 146_097  # the days in 400 years
_CYCLES_BEFORE, _DAYS_FROM_MARCH_0 = 100, 719_468  # so that no count is negative
_OF_A_DAY = {"hour": (3600, 24), "minute": (60, 60)}


def microseconds(duration: datetime.timedelta | np.timedelta64) -> int:
    if isinstance(duration, np.timedelta64):
        return int(duration.astype("m8[us]").astype(np.int64))
    return duration // datetime.timedelta(microseconds=1)


def as_text(value: datetime.date | np.datetime64) -> str:
    moment = np.datetime64(value).astype("M8[us]").item()
    return str(moment if moment.time() != datetime.time() else moment.date())


def constant(value: Any, like: Kind) -> Column | None:
    """A time as a column of one row. Beside a column of dates or timestamps, so is text."""
    if isinstance(value, str) and like.name in ("date", "timestamp"):
        try:
            value = datetime.datetime.fromisoformat(value.replace("Z", "+00:00"))
        except ValueError:
            raise UnsupportedError(
                f"{value!r} is not a date: write 2024-12-31, or 2024-12-31 23:59:59"
            ) from None
    if not isinstance(value, datetime.date | datetime.timedelta | np.datetime64 | np.timedelta64):
        return None
    if value != value:  # NaT
        return Column.blank(Kind("empty"), 1)
    if isinstance(value, datetime.timedelta | np.timedelta64):
        return _one(Kind("duration"), microseconds(value))
    offset = value.utcoffset() if isinstance(value, datetime.datetime) else None
    if isinstance(value, datetime.datetime) and offset is not None:
        instant = _count(value.replace(tzinfo=None)) - microseconds(offset)
        return _one(Kind("timestamp", zone=OWN_OFFSETS), instant, int(offset.total_seconds()))
    count = _count(value)
    if count % DAY or like.name == "timestamp":
        return _one(Kind("timestamp"), count)
    return Column.constant(Kind("date"), [count // DAY + BIAS])


def _count(value: datetime.date | np.datetime64) -> int:
    return int(np.datetime64(value).astype("M8[us]").astype(np.int64))


def _one(kind: Kind, count: int, offset: int = 0) -> Column:
    return Column.constant(kind, [x % (1 << 32) for x in ((count >> 32) + BIAS, count, offset)[: kind.words]])


def local(column: Column) -> Column:
    """Timestamps that have a zone, as their clocks showed them."""
    return Column.of_units(Kind("timestamp"), Wide.of(_local_count(column)), column.missing)


def _local_count(column: Column) -> Any:
    count = column.units().int64 * (DAY if column.kind.name == "date" else 1)
    return (
        count + column.words[..., 2].astype(np.int32).astype(np.int64) * _SECOND
        if column.kind.zone
        else count
    )


def shifted(column: Column, by: Column, sign: int, is_days: bool) -> Column:
    """Dates stay dates if `is_days`. A named zone gives way to UTC, since its clocks may have changed."""
    missing, kind = column.missing | by.missing, column.kind
    if kind.name == "date" and is_days:
        return Column.of_units(kind, column.units() + by.units() // DAY * sign, missing)
    if kind.name in ("date", "empty"):
        column = column.to(kind := Kind("timestamp"))
    moved = Column.of_units(
        kind._replace(zone=kind.zone and "UTC"), column.units() + by.units() * sign, missing
    )
    if kind.zone != OWN_OFFSETS:
        return moved
    return Column(
        kind, jnp.concatenate([moved.words[..., :2], column.hidden(missing).words[..., 2:]], -1), missing
    )


def between(later: Column, earlier: Column) -> Column:
    return Column.of_units(Kind("duration"), later.units() - earlier.units(), later.missing | earlier.missing)


def part(name: str, column: Column) -> Any:
    if name == "total_seconds":
        return Exact(column.units(), 6)
    count = _local_count(column)
    days = column.units().int64 if column.kind.name == "date" else count // DAY
    if name in _OF_A_DAY:
        seconds = ((count - days * DAY).astype(np.uint64) // np.uint64(_SECOND)).astype(np.uint32)
        length, most = map(np.uint32, _OF_A_DAY[name])
        return (seconds // length % most).astype(np.int32)
    if name == "days":
        return days.astype(np.int32)
    return _calendar((days + _CYCLES_BEFORE * _CYCLE + _DAYS_FROM_MARCH_0).astype(np.uint32))[name].astype(
        np.int32
    )


def _calendar(days: Any) -> dict[str, Any]:
    """In years that begin in March. See Neri and Schneider, "Euclidean Affine Functions" (2023)."""
    century, rest = jnp.divmod(4 * days + 3, _CYCLE)
    year, rest = jnp.divmod(rest // 4 * 4 + 3, 1461)
    month, rest = jnp.divmod(rest // 4 * 5 + 461, 153)
    is_next = (month > 12).astype(np.uint32)
    return {
        "year": 100 * century + year + is_next - 400 * _CYCLES_BEFORE,
        "month": month - 12 * is_next,
        "day": rest // 5 + 1,
        "weekday": (days + 2) % 7,
    }
