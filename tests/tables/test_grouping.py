"""Statistics, by group and of a whole table, against pandas."""

import jax
import numpy as np
import pandas as pd
import pytest

import spu_kernels as sk
from spu_kernels.versions import enable_x64
from tests.tables.frames import DAYS, NAMES, assert_same_rows, random_frame, share

slow = pytest.mark.slow
VALUES = {
    "reals": [52000.25, -81000.5, 2.3e9, 1e-3, 0.0],
    "float32": [52000.25, -81000.5, 2.3e9, 1e-3, 0.0],
    "decimals": [398047819.23, 398047819.24, -0.07, 52000.5],
    "close reals": [1e300**0.5 * (1 + i * 2**-20) for i in (0, 3, 50)],
    "integers": [2**31 - 1, 2**31 - 2, -7, 52000],
    "close integers": [1_700_000_000_000 + i for i in (0, 3, 50)],
}
DECLARED = {"float32": "float32", "decimals": "decimal[2]"}
NAMED = ["size", "count", "nunique", "sum", "mean", "var", "std", "min", "max", "median"]
EVERY = {name: ("x", name) for name in NAMED} | {"tenth": ("x", "quantile", 0.1)}


def by_pandas(frame, by, statistics):
    groups = frame.groupby(by or np.zeros(len(frame)))
    columns = {
        label: getattr(groups[column], name)(*rest) for label, (column, name, *rest) in statistics.items()
    }
    return pd.DataFrame(columns).reset_index(drop=not by)


@pytest.mark.parametrize("by", [["g"], pytest.param([], marks=slow)], ids=["groups", "whole"])
@pytest.mark.parametrize("kind", [pytest.param(x, marks=[slow] * (x != "decimals")) for x in VALUES])
def test_every_statistic(mpc, kind, by):
    for seed in range(3):
        frame = random_frame(seed, 40, g=list(range(-4, 9)), x=VALUES[kind], kept=[True, True, False])
        table = share(mpc, frame, types={"x": DECLARED.get(kind)})[0].filter(lambda t: t["kept"])
        result = (table.group_by(by) if by else table).agg(**EVERY)
        expected = by_pandas(frame[frame.kept.fillna(False)], by, EVERY)
        assert_same_rows(mpc.reveal(result), expected, True, 1e-5)


@pytest.mark.parametrize(
    "keys",
    [
        {"g": NAMES},
        pytest.param({"g": [-0.0, 0.0, -1.5, np.inf], "day": DAYS, "flag": [True, False]}, marks=slow),
    ],
    ids=["text", "several"],
)
def test_keys_of_every_kind_come_out_sorted(mpc, keys):
    frame = random_frame(1, 60, **keys, x=[2**31 - 1, 5], flag2=[True, False])
    statistics = {"total": ("x", "sum"), "true": ("flag2", "sum")}
    result = share(mpc, frame)[0].group_by(list(keys)).agg(**statistics)
    assert_same_rows(mpc.reveal(result), by_pandas(frame, list(keys), statistics), True)


def test_declared_categories_bound_the_result_and_order_it(mpc):
    frame = pd.DataFrame({"g": ["low", "high", None, "low"] * 5, "name": list("dcbaefghijklmnopqrst")})
    table = share(mpc, frame, types={"g": ["low", "middle", "high"]})[0]
    result = table.group_by("g").agg(n=("g", "count"), first=("name", "min"))
    assert result.present.shape == (3,)
    assert mpc.reveal(result).to_numpy().tolist() == [["low", 10, "a"], ["high", 5, "c"]]


def test_a_table_with_no_rows(mpc):
    table = share(mpc, pd.DataFrame({"g": [], "x": []}))[0]
    statistics = {"n": ("x", "count"), "total": ("x", "sum"), "least": ("x", "min")}
    assert mpc.reveal(table.group_by("g").agg(**statistics)).shape == (0, 4)
    assert_same_rows(
        mpc.reveal(table.agg(**statistics)), pd.DataFrame({"n": [0], "total": [0.0], "least": [None]})
    )


@slow
def test_a_small_group_keeps_its_digits_beside_a_large_one(mpc):
    frame = pd.DataFrame({"g": [1, 2, 3] * 200, "x": [3e30, 1e-20, np.inf] * 200})
    statistics = {"mean": ("x", "mean")}
    result = share(mpc, frame)[0].group_by("g").agg(**statistics)
    assert_same_rows(mpc.reveal(result), by_pandas(frame, ["g"], statistics), True)


@slow
def test_float64_with_the_wide_ring():
    frame = random_frame(2, 30, g=[-1.5, 1e300], x=[123456789.01, -0.07, 5e8])
    with enable_x64(True), sk.simulate(ring=128) as mpc:
        result = share(mpc, frame)[0].group_by("g").agg(**EVERY)
        assert_same_rows(mpc.reveal(result), by_pandas(frame, ["g"], EVERY), True, rtol=1e-11)
    assert not jax.config.jax_enable_x64


@pytest.mark.parametrize(
    ("statistic", "complaint"),
    [
        (("name", "mean"), "'name' is text.8., which has no mean"),
        (("x", "average"), "one of size, count"),
        (("x", "quantile", 90), "q from 0 to 1"),
        ("mean", "must be .column, statistic"),
        (("X", "sum"), "no column 'X', only 'name', 'x'"),
    ],
)
def test_a_wrong_statistic_is_explained(mpc, statistic, complaint):
    with pytest.raises(sk.UnsupportedError, match=complaint):
        share(mpc, pd.DataFrame({"name": ["a"], "x": [1]}))[0].agg(result=statistic)


@pytest.mark.parametrize(
    ("by", "min_size", "is_presorted"),
    [
        (["a"], 12, True),
        pytest.param(["a", "b"], 5, False, marks=pytest.mark.slow),
        pytest.param(["b", "c"], 8, False, marks=pytest.mark.slow),
        pytest.param(["c", "b"], 8, True, marks=pytest.mark.thorough),
        pytest.param(["a"], 2**40, False, marks=pytest.mark.thorough),
    ],
)
def test_small_groups_are_left_out(mpc, by, min_size, is_presorted):
    frame = random_frame(5, 70, a=[3, 1, 4, 15, 9], b=[True, False], c=["x", "y", "z"], v=[1, 2, 7], w=[5, 6])
    [table] = share(mpc, frame, types={"c": ["x", "y", "z"]})
    if not is_presorted:
        table, frame = table.filter(lambda t: ~t.missing("w")), frame.dropna(subset="w")
    statistics = {"n": ("v", "size"), "top": ("v", "max"), "kinds": ("w", "nunique")}
    every = frame.groupby(by).agg(**statistics).reset_index()
    expected = every[every["n"] >= min_size]
    assert len(expected) < len(every) and (len(expected) or min_size > 70)
    assert_same_rows(mpc.reveal(table.group_by(by, min_size=min_size).agg(**statistics)), expected, True)


@pytest.mark.parametrize("min_size", [0, 2.5, None])
def test_min_size_is_a_whole_number(mpc, min_size):
    with pytest.raises(sk.UnsupportedError, match="min_size"):
        share(mpc, random_frame(0, 3, a=[1]))[0].group_by("a", min_size=min_size)
