"""Filling, dropping, labelling and splitting, against pandas."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import spu_kernels as sk
from tests.tables.frames import DAYS, NAMES, assert_same_rows, random_frame, share

FRAME = random_frame(4, 30, age=[17, 40, 65], rate=[0.1, -2.5e9], name=NAMES, day=DAYS, ok=[True, False])
FRAME["row"] = range(len(FRAME))
KEPT = FRAME[FRAME.row % 4 > 0]


@pytest.fixture
def table(mpc):
    return share(mpc, FRAME)[0].filter(lambda t: t["row"] % 4 > 0)


def assert_rows(mpc, table, expected):
    assert_same_rows(mpc.reveal(table.sort("row")), expected, True, rtol=0)


def test_fillna(mpc, table):
    values = {"age": 0, "rate": 0.3, "name": "not known at all, as yet", "day": "2000-01-01", "ok": False}
    assert_rows(mpc, table.fillna(values), KEPT.fillna(values | {"day": pd.Timestamp("2000-01-01")}))
    assert table.fillna(values).types == table.types | {"name": "text[32]"}
    with pytest.raises(sk.UnsupportedError, match="cannot hold both 0 and column 'name'"):
        table.fillna(0)


def test_fillna_takes_a_fraction_a_secret_and_a_new_category(mpc):
    frame = pd.DataFrame(
        {"n": pd.array([1, None], "Int64"), "kind": ["z", None], "none": None, "row": [0, 1]}
    )
    table = share(mpc, frame, types={"kind": ["z", "a"]})[0]
    filled = table.fillna({"n": 0.5, "kind": "other", "none": "x"})
    assert_rows(mpc, filled, frame.assign(n=[1, 0.5], kind=["z", "other"], none="x"))
    assert mpc.reveal(table.fillna({"n": mpc.run(lambda t: t["n"].max() + 6, table)})["n"]).tolist() == [1, 7]


@pytest.mark.parametrize("subset", [None, ["age", "name"]])
def test_dropna(mpc, table, subset):
    assert_rows(mpc, table.dropna(subset), KEPT.dropna(subset=subset))


@pytest.mark.parametrize(("subset", "keep"), [("name", "first"), (["age", "rate"], "last")])
def test_drop_duplicates_keeps_the_order(mpc, table, subset, keep):
    kept = table.drop_duplicates(subset, keep)
    assert_rows(mpc, kept, KEPT.drop_duplicates(subset, keep=keep))
    assert (
        mpc.reveal(kept.head(2)["row"]).tolist() == KEPT.drop_duplicates(subset, keep=keep).row[:2].tolist()
    )


def test_split_deals_each_present_row_once_and_at_random(mpc, table):
    tests = []
    for _ in range(3):
        train, test = table.split(0.25)
        assert (len(train.present), len(test.present)) == (22, 8)
        assert_rows(mpc, train.stack(test), KEPT)
        tests.append(frozenset(mpc.reveal(test)["row"]))
    assert {len(each) for each in tests} == {6} and len(set(tests)) > 1
    assert [len(mpc.reveal(each)) for each in table.head(1).split(0.5)] == [0, 1]


@pytest.mark.parametrize("declared", ["text", "category"])
def test_startswith(mpc, declared):
    table = share(mpc, FRAME, types={"name": declared})[0]
    prefixes = {"a": "north", "b": "north-north-w", "c": "", "d": ("é", "=", "x" * 40), "e": "sout"}
    found = table.assign(**{label: lambda t, x=x: t["name"].startswith(x) for label, x in prefixes.items()})
    assert_rows(
        mpc, found, FRAME.assign(**{label: FRAME.name.str.startswith(x) for label, x in prefixes.items()})
    )


def test_labels_from_conditions(mpc, table):
    found = table.assign(
        band=lambda t: sk.where(t["age"] > 60, "senior", sk.where(t["age"] > 18, "adult", "child")),
        shown=lambda t: sk.where(t["row"] > 9, t["name"], "hidden"),
        late=lambda t: sk.where(t["row"] > 9, t["day"], None),
    )
    bands = KEPT.age.map({17: "child", 40: "adult", 65: "senior"})
    expected = KEPT.assign(
        band=bands, shown=KEPT.name.where(KEPT.row > 9, "hidden"), late=KEPT.day.where(KEPT.row > 9)
    )
    assert_rows(mpc, found, expected)
    sizes = found.group_by("band").agg(n=("row", "size"))
    assert len(sizes.present) == 3
    assert_same_rows(mpc.reveal(sizes), expected.groupby("band").size().reset_index(name="n"), True)


@pytest.mark.parametrize(
    ("step", "ours"),
    [
        (lambda t: t.groupby("age"), r"t\.group_by\("),
        (lambda t: t.merge(t), r"t\.join\("),
        (lambda t: t.sort_values("age"), r"t\.sort\("),
        (lambda t: t.age, r"t\['age'\]"),
        (lambda t: t.group_by("age").mean(), r"agg\(mean=\('x', 'mean'\)\)"),
        (lambda t: t.group_by("age")["rate"], r"agg\(total=\('rate', 'sum'\)\)"),
        (lambda t: t.__setitem__("x", 1), "assign"),
        (len, "secret.*agg"),
        (lambda t: t.filter(lambda t: t["day"].dt.year > 0), r"Leave out `\.dt`"),
        (lambda t: t.assign(x=lambda t: jnp.where(t["ok"], "a", "b")), r"sk\.where"),
        (lambda t: t.split(25), "between 0 and 1"),
        (lambda t: t.array(["age", "name"], np.nan), "'name' is text"),
    ],
)
def test_a_spelling_of_pandas_is_answered_with_ours(table, step, ours):
    with pytest.raises(sk.UnsupportedError, match=ours):
        step(table)
