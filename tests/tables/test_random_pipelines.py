"""Random chains of table operations, against pandas itself: on float64, and on Python's `Decimal`."""

from decimal import Decimal

import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import strategies as st

import spu_kernels as sk
from tests import features
from tests.features import slow, thorough
from tests.tables.frames import NAMES, cells, merged, random_frame, share

COLUMNS = ["k", "name", "at", "x"]
TIMES = pd.to_datetime(["1969-12-31 23:59:59.999999", "2024-02-29 10:00:00.0", "2024-02-29 10:00:00.000001"])


def true(condition):
    return condition.fillna(False).astype(bool)


def ledger(seed, rows, money):
    """Amounts of every size up to 10^11, so that sums and products stay within 10^13."""
    r = np.random.default_rng(seed)
    cents = [30000000, 30000001, *(r.integers(-(10**13), 10**13, 6) // 10 ** r.integers(0, 12, 6)).tolist()]
    frame = random_frame(seed, rows, k=list(range(6)), name=NAMES[:2], at=[0, 1, 2], x=cents)
    amounts = [money("NaN") if pd.isna(x) else money(f"{x}e-2") for x in frame.x]
    return frame.assign(
        at=pd.to_datetime(frame["at"].map(dict(enumerate(TIMES)))), x=gaps(pd.Series(amounts))
    )


def gaps(amounts):
    """pandas takes None, and not Decimal's NaN, for missing among objects."""
    return amounts.map(lambda x: None if x != x else x) if amounts.dtype == object else amounts


def each(function, *columns):
    """Missing where any column is."""
    known = pd.concat(columns, axis=1).notna().all(axis=1)
    return (
        function(*(x[known] if x.dtype.kind in "fO" else x[known].astype(object) for x in columns))
        .reindex(known.index)
        .astype(columns[0].dtype)
    )


def grouped(frame, statistic):
    groups = frame.groupby("k")
    x = groups["x"].agg(lambda x: getattr(x.dropna(), statistic)()).astype(frame.x.dtype)
    name = groups["name"].agg(lambda x: x.dropna().min()).astype(object)
    return pd.DataFrame({"name": name, "at": groups["at"].max(), "x": x}).reset_index()


def group_step(statistic):
    return (
        lambda t, _: t.group_by("k").agg(name=("name", "min"), at=("at", "max"), x=("x", statistic)),
        lambda f, *_: grouped(f, statistic),
    )


# Each takes a table with the `COLUMNS`, and gives one: first on shares, and then in pandas.
STEPS = {
    "join": (
        lambda t, other: t.join(other, "k").assign(x=lambda t: t["x"] - t["y"])[COLUMNS],
        lambda f, other, _: merged(f, other, ["k"]).assign(x=lambda f: each(lambda x, y: x - y, f.x, f.y))[
            COLUMNS
        ],
    ),
    "outer join": (
        lambda t, other: t.join(other, "k", "outer")[["k", "name", "at", "y"]].rename({"y": "x"}),
        lambda f, other, _: merged(f, other, ["k"], "outer").assign(x=lambda f: f.y)[COLUMNS],
    ),
    "filter": (
        lambda t, _: t.filter(lambda t: t["x"] > 300000),
        lambda f, *_: f[true(each(lambda x: x > 300000, f.x))],
    ),
    "either": (
        lambda t, _: t.filter(lambda t: (t["k"] < 2) | (t["at"] <= "2024-02-29 10:00")),
        lambda f, *_: f[true((f.k < 2) | (f["at"] <= "2024-02-29 10:00"))],
    ),
    "multiply": (
        lambda t, _: t.assign(x=lambda t: t["x"] * t["k"] + 0.01),
        lambda f, _, money: f.assign(x=each(lambda x, k: x * k + money("0.01"), f.x, f.k)),
    ),
    "months": (
        lambda t, _: t.assign(k=lambda t: (t["k"] + t["at"].month) % 3),
        lambda f, *_: f.assign(k=(f.k + f["at"].dt.month.astype("Int64")) % 3),
    ),
    "fill": (
        lambda t, _: t.fillna({"x": 0.07}),
        lambda f, _, money: f.assign(x=f.x.where(f.x.notna(), money("0.07"))),
    ),
    "drop": (lambda t, _: t.dropna(["at", "x"]), lambda f, *_: f.dropna(subset=["at", "x"])),
    "distinct": (lambda t, _: t.drop_duplicates(), lambda f, *_: f.drop_duplicates()),
    "stack": (lambda t, _: t.stack(t), lambda f, *_: pd.concat([f, f])),
    "top": (
        lambda t, _: t.sort(["x", "at", "k", "name"], [True, False, False, False]).head(5),
        lambda f, *_: f.sort_values(["x", "at", "k", "name"], ascending=[False, True, True, True]).head(5),
    ),
    "sum": group_step("sum"),
    "max": group_step("max"),
}
STATISTICS = ["mean", "std", "median"]


def in_cents(frame):
    rows = cells(frame[COLUMNS])
    return sorted(
        ([*row[:3], None if row[3] is None else round(Decimal(row[3]) * 100)] for row in rows), key=str
    )


@pytest.mark.parametrize("examples", [2, pytest.param(25, marks=[slow, thorough])])
@pytest.mark.parametrize("money", [Decimal, pytest.param(float, marks=slow)])
@pytest.mark.parametrize(
    ("numbers", "prepared", "two_parties"),
    [
        ("float", False, False),
        *(pytest.param(*x, marks=slow) for x in [("fixed", True, False), ("float", False, True)]),
        pytest.param("fixed", True, True, marks=[slow, thorough]),
    ],
)
def test_a_random_pipeline_gives_pandas_rows(numbers, prepared, two_parties, money, examples):
    def check(data):
        names = data.draw(st.lists(st.sampled_from(list(STEPS)), min_size=2, max_size=4, unique=True))
        seed, memory = data.draw(st.integers(0, 99)), data.draw(st.sampled_from([None, 1 << 27]))
        frame = ledger(seed, 12, money)
        other = ledger(seed + 100, 5, money).drop_duplicates("k")[["k", "x"]].rename(columns={"x": "y"})

        def pipeline(table, other):
            for name in names:
                table = STEPS[name][0](table, other)
            return table, table.agg(**{name: ("x", name) for name in STATISTICS})

        with sk.simulate(**data.draw(features.options(numbers, two_parties)), memory=memory) as mpc:
            tables, function = share(mpc, frame, other), jax.jit(pipeline)
            if prepared:
                mpc.prepare(function, *tables)
            result, statistics = mpc.reveal(mpc.run(function, *tables) if prepared else pipeline(*tables))
        for name in names:
            frame = STEPS[name][1](frame, other, money).reset_index(drop=True)
        assert in_cents(result) == in_cents(frame)
        np.testing.assert_allclose(
            statistics.iloc[0].astype(float), frame.x.astype(float).agg(STATISTICS), 1e-6
        )

    features.for_examples(examples, check)
