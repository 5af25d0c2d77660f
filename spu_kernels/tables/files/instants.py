"""Dates, timestamps and durations, from text or from a data frame."""

from typing import Any

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from protocols.errors import ConfigError
from spu_kernels.tables.files.database import select
from spu_kernels.tables.files.request import Declared
from spu_kernels.tables.files.values import Place, Typed, is_filled, matches
from spu_kernels.tables.kinds import DAY, OWN_OFFSETS, Kind

_TIME, _ZONE = r"\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?", r"Z|UTC|GMT|[+-]\d\d(?::?\d\d)?"
ISO = r"\d{4}(?:-\d\d?-|/\d\d?/)\d\d?(?:[ T]\d\d?:\d\d.*)?"
DURATION = r"-?\d+ days? \+?\d\d:\d\d:\d\d(?:\.\d+)?"  # as pandas writes one
OTHER = (
    r"(?:\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?/\d\d?/\d\d|\d\d\.\d\d\.\d\d|"
    r"\d{4}\.\d\d?\.\d\d?|\d\d?[- ]\pL{3,9}[- ]\d{2,4}|\pL{3,9} \d\d?, \d{4})"
    r"(?:,? \d\d?:\d\d.*)?"
)
_DATE_FORMS = [
    "%d/%m/%Y",
    "%m/%d/%Y",
    "%d.%m.%Y",
    "%d-%m-%Y",
    "%m-%d-%Y",
    "%d-%b-%Y",
    "%d %b %Y",
    "%b %d, %Y",
]
_TIME_FORMS = ["", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p"]
_SECOND, _YEAR_100 = 10**6, -683_003 * DAY
_PER_MICROSECOND = {"s": (10**6, 1), "ms": (1000, 1), "us": (1, 1), "ns": (1, 1000)}
_PANDAS_RANGE = 9 * 10**15  # in which every version of it knows a zone's rules


def _by_form(cells: Any, form: str) -> Any:
    """Two digits are no year for %Y."""
    counts = select("epoch_us(try_strptime(x, $form))", cells, form=form)
    return pc.if_else(pc.less(counts, _YEAR_100), None, counts)


def refuse_other_forms(place: Place, cells: Any) -> None:
    """Which of the day and the month comes first is for the owner to say. The error shows what would fit."""
    sample = pc.unique(cells.drop_null())[:1000]
    forms = (
        day.replace("%Y", year) + time for year in ("%Y", "%y") for day in _DATE_FORMS for time in _TIME_FORMS
    )
    form = next((x for x in forms if not _by_form(sample, x).null_count), "%d/%m/%Y")
    place.refuse(
        matches(cells, OTHER), "is not a date of the form 2024-12-31, so its format must be given", form
    )


def of_text(place: Place, cells: Any, declared: Declared) -> Typed:
    filled, form = is_filled(cells), declared.form
    if declared.family == "duration":
        counts = select("epoch_us(try_cast(replace(x, '+', '') as interval))", cells)
        place.refuse(filled & ~is_filled(counts), "is not a duration of the form 2 days 03:04:05")
        return Typed(Kind("duration"), counts)
    zoned = rf"^(.*{_TIME if form is None else '[^ ]'}) ?({_ZONE})$"
    has_zone = matches(cells, zoned) if form is None or "%z" in form else np.zeros(len(cells), bool)
    local = pc.replace_substring_regex(cells, zoned, r"\1") if has_zone.any() else cells
    if form is None:
        whole = pc.replace_substring_regex(
            pc.replace_substring(local, ",", "."), r"([ T]\d\d?:\d\d)$", r"\1:00"
        )
        shape = rf"\d{{4}}[-/]\d\d?[-/]\d\d?(?:[ T]{_TIME})?"
        shaped = pc.if_else(pa.array(matches(whole, shape)), whole, None)
        counts = select("epoch_us(try_cast(x as timestamp))", shaped)
    else:
        try:
            counts = _by_form(local, form.replace("%z", "").strip())
        except duckdb.Error as error:
            raise ConfigError(f"{form!r} is no format for {place}: {str(error).splitlines()[0]!r}") from None
    if (wrong := filled & ~is_filled(counts)).any() and form is None:
        refuse_other_forms(place, pc.if_else(pa.array(wrong), cells, None))
    place.refuse(wrong, f"is not a date of the form {form or '2024-12-31, or 2024-12-31 23:59:59'}")
    if not has_zone.any():
        return _without_zone(place, _numbers(counts), filled, declared)
    place.refuse(filled & ~has_zone, "has no time zone, and others have")
    names = pc.replace_substring_regex(pc.replace_substring_regex(cells, zoned, r"\2"), "[A-Z]+", "+00")
    offsets = -_numbers(select("epoch_us(try_cast('1970-01-01 00:00:00' || x as timestamptz))", names))
    return _with_zone(place, _numbers(counts) - offsets, filled, declared, OWN_OFFSETS, offsets)


def of_array(place: Place, cells: Any, declared: Declared) -> Typed:
    """Whatever is finer than a microsecond is dropped."""
    filled = is_filled(cells)
    cells = cells.cast(pa.timestamp("ms")) if pa.types.is_date(cells.type) else cells
    (up, down), counts = _PER_MICROSECOND[cells.type.unit], _numbers(cells.cast(pa.int64()))
    place.refuse(abs(counts // down) >= 2**62 // up, "is beyond the range of a timestamp", "")
    counts = counts * up // down
    if pa.types.is_duration(cells.type):
        return Typed(Kind("duration"), pa.array(counts, mask=~filled))
    if zone := cells.type.tz:
        return _with_zone(place, counts, filled, declared, zone, _offsets(place, counts, zone))
    return _without_zone(place, counts, filled, declared)


def _numbers(counts: Any) -> np.ndarray:
    return counts.fill_null(0).to_numpy()


def _without_zone(place: Place, counts: np.ndarray, filled: np.ndarray, declared: Declared) -> Typed:
    """pandas has no other type for dates than timestamps at midnight."""
    if zone := declared.kind and declared.kind.zone:
        near = np.clip(counts, -_PANDAS_RANGE, _PANDAS_RANGE)
        instants = _in_zone(
            place, zone, lambda: _index(near).tz_localize(zone, ambiguous="NaT", nonexistent="NaT")
        )
        place.refuse(
            instants.isna() & filled,
            f"was skipped or shown twice by the clocks of {zone}: write its offset",
            "",
        )
        offsets = near - _counts(instants.tz_convert(None))
        return Typed(
            Kind("timestamp", zone=zone), pa.array(counts - offsets, mask=~filled), offsets // _SECOND
        )
    if declared.family == "date":
        place.refuse(counts % DAY != 0, "has a time of day", "timestamp")
    if declared.family == "timestamp" or (counts % DAY).any():
        return Typed(Kind("timestamp"), pa.array(counts, mask=~filled))
    return Typed(Kind("date"), pa.array(counts // DAY, mask=~filled))


def _with_zone(
    place: Place, instants: np.ndarray, filled: np.ndarray, declared: Declared, zone: str, offsets: np.ndarray
) -> Typed:
    if declared.family == "date":
        return _without_zone(place, (instants + offsets) * filled, filled, declared)
    if declared.kind and declared.kind.zone not in ("", zone):
        zone = declared.kind.zone
        offsets = offsets if zone == OWN_OFFSETS else _offsets(place, instants, zone)
    return Typed(Kind("timestamp", zone=zone), pa.array(instants, mask=~filled), offsets // _SECOND)


def _offsets(place: Place, instants: np.ndarray, zone: str) -> np.ndarray:
    near = np.clip(instants, -_PANDAS_RANGE, _PANDAS_RANGE)
    return (
        _counts(
            _in_zone(place, zone, lambda: _index(near).tz_localize("UTC").tz_convert(zone)).tz_localize(None)
        )
        - near
    )


def _index(counts: np.ndarray) -> Any:
    return pd.DatetimeIndex(counts.astype("M8[us]"))


def _counts(index: Any) -> np.ndarray:
    return index.values.astype("M8[us]").astype(np.int64)


def _in_zone(place: Place, zone: str, convert: Any) -> Any:
    try:
        return convert()
    except (KeyError, ValueError, OSError):
        raise ConfigError(
            f"{zone!r}, for {place}, is no time zone: name one such as 'UTC' or 'Europe/Paris'"
        ) from None
