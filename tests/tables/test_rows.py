"""Filtering, assigning, sorting and stacking; and tables in runs, files and reports."""

import datetime
import sys

import duckdb
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import spu_kernels as sk
from tests.tables.frames import DAYS, NAMES, assert_same_rows, random_frame, share

FRAME = random_frame(
    3, 30, age=[17, 40, 65], pay=[52000, 2**31 - 1], rate=[0.5, -2.5e9], name=NAMES, day=DAYS
)
FRAME["row"] = range(len(FRAME))


def by_sql(query):
    with duckdb.connect() as database:
        database.register("t", FRAME)
        return database.sql(query).df()


@pytest.fixture
def table(mpc):
    return share(mpc, FRAME)[0]


CONDITIONS = {
    "age < 40": lambda t: t["age"] < 40,
    "not (rate > 0)": lambda t: ~(t["rate"] > 0),
    "age >= 40 or rate < 0": lambda t: (t["age"] >= 40) | (t["rate"] < 0),
    "not (age > 17 and name = 'north')": lambda t: ~((t["age"] > 17) & (t["name"] == "north")),
    "name != 'north-north-west' and name >= 'north'": lambda t: (
        (t["name"] != NAMES[4]) & (t["name"] >= "north")
    ),
    "name in ('é', '')": lambda t: t["name"].isin(["é", "", "x" * 40]),
    "day > '2024-02-29' or day < '1970-01-01'": lambda t: (
        (t["day"] > "2024-02-29") | (t["day"] < datetime.date(1970, 1, 1))
    ),
    "age is null or rate is null": lambda t: t.missing("age") | jnp.isnan(t["rate"]),
    "age is not null": lambda t: ~jnp.isnan(t["age"] / 2),
    "pay >= 2147483647 and pay < 2147483648": lambda t: (t["pay"] >= 2147483647.0) & (t["pay"] < 2.0**31),
    "age in (17, 65)": lambda t: jnp.isin(t["age"], jnp.array([17, 65])),
}


@pytest.mark.parametrize("condition", CONDITIONS)
def test_a_filter_treats_missing_values_as_sql_does(mpc, table, condition):
    passed = mpc.reveal(table.filter(CONDITIONS[condition])[["row"]])
    assert_same_rows(passed, by_sql(f"select row from t where {condition}"))


def test_assigned_columns(mpc, table):
    result = table.assign(
        square=lambda t: t["pay"] * t["pay"],
        ratio=lambda t: t["age"] / t["square"],
        filled=lambda t: jnp.where(t.missing("age"), -1, t["age"] // 10),
        log=lambda t: jnp.log(jnp.nan_to_num(t["rate"], nan=2.0)),
        wait=lambda t: t["day"] - "2024-01-01",
        copy=lambda t: t["name"],
        source="alice",
        age=lambda t: t["age"] > 18,
    )
    expected = by_sql(
        """select row, age > 18 as age, pay * pay as square, t.age / square as ratio,
        coalesce(t.age // 10, -1) as filled,
        case when rate < 0 then null else ln(coalesce(rate, 2)) end as log,
        day::date - date '2024-01-01' as wait,
        name as copy, 'alice' as source from t"""
    )
    assert result.columns[:6] == tuple(FRAME)
    assert_same_rows(mpc.reveal(result[list(expected)].sort("row")), expected, True)


@pytest.mark.parametrize(
    ("by", "descending"), [("rate", False), (["name", "age"], [True, False]), (["day", "rate"], True)]
)
def test_sorting_is_stable_with_missing_values_last(mpc, table, by, descending):
    result = table.filter(lambda t: t["row"] % 3 > 0).sort(by, descending)
    ascending = np.logical_not(descending).tolist()
    expected = FRAME[FRAME.row % 3 > 0].sort_values(by, ascending=ascending, kind="stable")
    assert_same_rows(mpc.reveal(result), expected, True)
    assert_same_rows(mpc.reveal(result.head(4)), expected.head(4), True)


@pytest.mark.parametrize("n", [0, 99])
def test_head_at_its_ends(mpc, table, n):
    assert_same_rows(mpc.reveal(table.head(n)), FRAME.head(n))


def test_stacking_finds_a_type_for_each_column(mpc):
    frames = (
        pd.DataFrame({"x": [1, 2], "name": ["a", None], "id": [1, 2]}),
        pd.DataFrame({"name": ["b" * 30], "id": [2**60 + 1], "x": [0.5]}),
        pd.DataFrame({"name": [None], "id": [3], "x": [None]}),
    )
    a, *others = share(mpc, *frames)
    stacked = a.stack(*others)
    assert stacked.types == {"x": "float64", "name": "text[32]", "id": "int64"}
    assert_same_rows(mpc.reveal(stacked.sort("id")), pd.concat(frames).sort_values("id"), True)
    with pytest.raises(sk.UnsupportedError, match="'x' is int64 in one table and text"):
        a.stack(a.rename({"x": "name", "name": "x"}))


def test_columns_with_no_value_compare_with_anything(mpc):
    table = share(mpc, pd.DataFrame({"x": [None, None]}))[0]
    for condition in (lambda t: t["x"] != "a", lambda t: t["x"] < DAYS[0], lambda t: jnp.log(t["x"] + 1) < 9):
        assert mpc.reveal(table.filter(condition)).empty


def test_a_function_sees_arrays_and_may_return_a_table(mpc, table):
    def function(t):
        rich = t.filter(lambda t: t["pay"] > 60000)
        mean = jnp.nansum(rich["rate"]) / jnp.sum(~rich.missing("rate"))
        sums = rich["age"].sum(), jnp.nansum(rich["rate"]), rich.present.sum()
        return *sums, rich.assign(gap=lambda t: t["rate"] - mean)[["gap"]]

    ages, rates, count, gaps = mpc.reveal(mpc.run(function, table))
    rich = (FRAME.pay > 60000).fillna(False).to_numpy(bool)
    assert (ages, rates, count) == (FRAME.age[rich].sum(), pytest.approx(FRAME.rate[rich].sum()), rich.sum())
    assert_same_rows(gaps, pd.DataFrame({"gap": FRAME.rate[rich] - FRAME.rate[rich].mean()}))


def test_shared_arrays_become_columns_and_conditions(mpc, table):
    scores = mpc.run(lambda row: row * 0.25, table["row"])
    result = table.assign(score=scores).filter(mpc.run(lambda x: x > 6.8, scores))
    assert mpc.reveal(result.sort("row"))["score"].tolist() == [7, 7.25]


def test_a_table_may_be_mapped_over(mpc, table):
    doubled = mpc.run(lambda t: jax.lax.map(lambda row: row["rate"] * 2, t), table)
    np.testing.assert_allclose(mpc.reveal(doubled), FRAME.rate * 2)


def test_a_table_is_saved_and_loaded(mpc, tmp_path):
    table = share(mpc, FRAME, types={"name": "category"})[0].sort("row", descending=True)
    mpc.save({"both": table}, tmp_path)
    with sk.simulate() as later:
        loaded = later.load(tmp_path)["both"]
        assert loaded.types == table.types
        assert_same_rows(later.reveal(loaded), FRAME[::-1], True)


def test_cost_foretells_a_step_and_names_it(mpc, table):
    def function(t):
        return t.filter(lambda t: t["rate"] > 1).head(3)

    cost, before = sk.cost(function, table), mpc.traffic
    mpc.run(function, table)
    used = mpc.traffic - before
    assert (cost.rounds, cost.bytes) == (used.rounds, used.bytes)
    assert "head" in str(cost) and "test_rows.py" in str(cost)


@pytest.mark.parametrize(
    ("step", "complaint"),
    [
        (lambda t: t.filter(lambda t: t["pay"] > t["pay"].mean()), "each row alone"),
        (lambda t: t.assign(x=lambda t: jnp.cumsum(t["pay"])), "each row alone"),
        (lambda t: t.filter(lambda t: t["age"] == "40"), "boolean for each row"),
        (lambda t: t.filter(lambda t: t["name"] > 4), "'name' .text.16.. does not hold numbers"),
        (lambda t: t.filter(lambda t: t["day"] > "1/2/2024"), "not a date"),
        (lambda t: t.join(t, "row", how="cross"), '"inner", "left"'),
        (lambda t: t.join(FRAME, "row"), "from `mpc.table`"),
        (lambda t: t.filter(t["age"] > 1), "is secret: pass it"),
        (lambda t: t.assign(x=lambda t: t["day"] + 30), "Use its `.days`"),
        (lambda t: t.head(-1), "whole number"),
        (lambda t: t["name"], "select it with"),
    ],
)
def test_a_mistake_is_explained(table, step, complaint):
    with pytest.raises(sk.UnsupportedError, match=complaint):
        step(table)


def test_a_missing_extra_is_named(mpc, monkeypatch):
    for name in [name for name in sys.modules if name.startswith("spu_kernels.tables.files.")]:
        monkeypatch.delitem(sys.modules, name)
    for name in ("frames", "headers", "reading", "delimited", "database"):
        monkeypatch.delattr(f"spu_kernels.tables.files.{name}", raising=False)
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(sk.ConfigError, match=r"needs pyarrow.*spu-kernels\[tables\]"):
        share(mpc, FRAME)
