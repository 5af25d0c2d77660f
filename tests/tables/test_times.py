"""Dates, timestamps and durations, against pandas."""

import datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import spu_kernels as sk
from tests.tables.frames import assert_same_rows, cells, share

slow = pytest.mark.slow
WRITTEN = [
    "1899-12-31 23:59:59.999999",
    "2024-01-01 10:00:00.0",
    "2024-06-30 00:00:00.0",
    "2024-06-30 00:00:00.000001",
]
AT = pd.to_datetime(pd.Series([*WRITTEN, None]))
ZONED = AT[1:].dt.tz_localize("Europe/Berlin")
PARTS = ["year", "month", "day", "weekday", "hour", "minute"]


def rows_where(mpc, table, condition):
    return sorted(mpc.reveal(table.filter(condition)[["row"]])["row"])


@pytest.mark.parametrize("other", ["nanoseconds", "another zone", "text with T", "text with offsets"])
def test_the_same_instants_match_however_they_are_written(mpc, read, other):
    utc = pd.to_datetime(pd.Series(["2024-03-31 00:59:00.250", "2024-10-27 01:30:00.000"]), utc=True)
    own = pa.array(utc).cast(pa.timestamp("ms", None if other in ("nanoseconds", "text with T") else "UTC"))
    a = mpc.table("bob", lambda: pa.table({"at": own}))
    b = {
        "nanoseconds": lambda: share(mpc, pa.table({"at": own.cast(pa.timestamp("ns"))}))[0],
        "another zone": lambda: share(mpc, pd.DataFrame({"at": utc.dt.tz_convert("Asia/Kolkata")}))[0],
        "text with T": lambda: read("at\n2024-03-31T00:59:00.25\n2024-10-27 01:30\n"),
        "text with offsets": lambda: read("at\n2024-03-31T00:59:00.25Z\n2024-10-26 20:30:00 -0500\n"),
    }[other]()
    assert len(mpc.reveal(a.join(b, "at"))) == len(mpc.intersect(a, b, "at", "bob")) == 2


CONDITIONS = {
    "a date in text": lambda at: at <= "2024-06-30",
    "a time in text": lambda at: at > "2024-01-01T10:00",
    "Python's": lambda at: at == datetime.datetime(2024, 1, 1, 10),
    "pandas'": lambda at: pd.Timestamp("2024-06-30") < at,
    "NumPy's": lambda at: at >= np.datetime64("1900-01-01"),
    "a list": lambda at: at.isin([pd.Timestamp("2024-06-30")]),
    "a difference": lambda at: at - pd.Timestamp("2024-01-01") > datetime.timedelta(hours=10),
    "a sum": lambda at: at + datetime.timedelta(days=181) >= "2024-06-30 10:00",
}


@pytest.mark.parametrize("name", CONDITIONS)
def test_comparisons(mpc, name):
    frame = pd.DataFrame({"at": AT, "row": range(5)})
    found = rows_where(mpc, share(mpc, frame)[0], lambda t: CONDITIONS[name](t["at"]))
    assert found == frame.row[CONDITIONS[name](frame["at"])].tolist()


def test_a_zone_is_kept_and_is_that_of_text_without_one(mpc):
    frame = pd.DataFrame({"at": ZONED, "row": range(4)})
    table = share(mpc, frame)[0]
    assert table.types["at"] == "timestamp[Europe/Berlin]"
    assert_same_rows(mpc.reveal(table.sort("at")), frame, True)
    assert str(mpc.reveal(table)["at"].dt.tz) == "Europe/Berlin"
    for constant in (
        "2024-06-30",
        "2024-06-29T22:00Z",
        pd.Timestamp("2024-06-29 18:00", tz="America/New_York"),
    ):
        assert rows_where(mpc, table, lambda t, constant=constant: t["at"] == constant) == [1]


def test_a_zone_does_not_meet_the_lack_of_one(mpc):
    zoned, plain = share(mpc, pd.DataFrame({"at": ZONED}), pd.DataFrame({"at": AT}))
    for step in (
        lambda: zoned.join(plain, "at"),
        lambda: plain.stack(zoned),
        lambda: mpc.intersect(zoned, plain, "at", "bob"),
        lambda: zoned.filter(lambda t: t["at"] > datetime.datetime(2024, 1, 1)),
        lambda: plain.filter(lambda t: t["at"] > "2024-01-01T00:00Z"),
    ):
        with pytest.raises(sk.UnsupportedError, match="One has a time zone and the other has none"):
            step()
    declared = mpc.table(
        "bob", lambda: pd.DataFrame({"at": AT[1:]}), types={"at": "timestamp[Europe/Berlin]"}
    )
    assert len(mpc.reveal(zoned.join(declared, "at"))) == 3


@pytest.mark.parametrize(
    "kind", [pytest.param("dates", marks=slow), pytest.param("plain", marks=slow), "zoned"]
)
def test_the_parts_are_pandas(mpc, kind):
    seconds = np.random.default_rng(0).integers(-(2**33) + 2**30, 2**31, 300)
    edges = pd.to_datetime(
        pd.Series(["2000-02-29 23:59:59", "1900-03-01 00:00:00", "2023-12-31 23:00:00", None])
    )
    at = pd.concat([pd.Series(pd.to_datetime(seconds, unit="s")), edges], ignore_index=True)
    at = {
        "dates": at.dt.floor("D"),
        "plain": at,
        "zoned": at.dt.tz_localize("UTC").dt.tz_convert("Europe/Berlin"),
    }[kind]
    table = share(mpc, pd.DataFrame({"at": at, "row": range(len(at))}))[0]
    parts = table.assign(**{name: lambda t, name=name: getattr(t["at"], name) for name in PARTS})
    expected = pd.DataFrame({name: getattr(at.dt, name.replace("weekday", "day_of_week")) for name in PARTS})
    assert_same_rows(mpc.reveal(parts.sort("row")[PARTS]), expected, True)


def test_an_hour_is_the_one_that_the_file_wrote(mpc, read):
    table = read("at\n2024-01-01 00:30:00+01:00\n2024-07-01 00:30:00+02:00\n").assign(
        hour=lambda t: t["at"].hour
    )
    found = mpc.reveal(table.sort("at"))
    assert found["hour"].tolist() == [0, 0] and found["at"].dt.hour.tolist() == [23, 22]


def test_differences_are_durations(mpc):
    frame = pd.DataFrame({"a": AT, "b": AT[::-1].to_numpy(), "day": AT.dt.floor("D"), "row": range(5)})
    found = share(mpc, frame)[0].assign(
        wait=lambda t: t["a"] - t["b"],
        days=lambda t: t["wait"].days,
        seconds=lambda t: (t["a"] - t["day"]).total_seconds(),
        hours=lambda t: t["wait"] / pd.Timedelta(hours=1),
        back=lambda t: t["a"] - t["wait"],
        due=lambda t: t["day"] + datetime.timedelta(30),
    )
    wait = frame.a - frame.b
    expected = frame.assign(
        wait=wait,
        days=wait.dt.days,
        seconds=(frame.a - frame.day).dt.total_seconds(),
        hours=wait / pd.Timedelta(hours=1),
        back=frame.a - wait,
        due=frame.day + datetime.timedelta(30),
    )
    assert (found.types["wait"], found.types["due"]) == ("duration", "date")
    assert_same_rows(mpc.reveal(found.sort("row")), expected, True, 1e-12)


def test_the_last_day_of_the_calendar_comes_back(mpc, read):
    found = cells(mpc.reveal(read("day,at\n9999-12-31,9999-12-31 23:59:59\n")))
    assert [str(cell)[:10] for cell in found[0]] == ["9999-12-31"] * 2


def test_parts_within_a_run_skip_absent_rows(mpc):
    table = share(mpc, pd.DataFrame({"at": AT}))[0].filter(lambda t: t["at"].year > 2000)
    assert mpc.reveal(mpc.run(lambda t: (t["at"].month.min(), (t["at"].month == 6).sum()), table)) == (1, 2)
