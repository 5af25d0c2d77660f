"""Joins of partitions against pandas, in simulation."""

import datetime
import gc
from decimal import Decimal

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import spu_kernels as sk
from spu_kernels.dask import joining, padding
from spu_kernels.tables.running import run
from tests.tables.frames import assert_same_rows, merged
from tests.tables.test_joining import KEYS, pair

slow, thorough = pytest.mark.slow, pytest.mark.thorough
HOWS = ["inner", "left", "right", "outer"]


@pytest.fixture
def mpc():
    with sk.simulate(check=False) as session:
        yield session


def share(workers, left, right, partitions=(3, 2), owners=("alice", "bob"), types=(None, None)):
    def table(owner, frame, count, types):
        return workers.table(owner, lambda: dd.from_pandas(frame, npartitions=count), types=types)

    return list(map(table, owners, (left, right), partitions, types))


def revealed(mpc, tables):
    parts = [mpc.reveal(tables.get_partition(i)).astype(object) for i in range(tables.npartitions)]
    return pd.concat(parts, ignore_index=True)


def orders_and_customers(kind="integer"):
    orders, customers = pair(0, KEYS[kind])
    on = list(KEYS[kind])
    customers.loc[customers.duplicated(on), on[0]] = None
    return orders, customers


def with_ids(ids, name, dtype=None):
    return pd.DataFrame({"id": pd.Series(ids, dtype=dtype), name: np.arange(len(ids))})


QUICK = [("integer", "outer", None), ("text", "inner", "many_to_one")]
SLOW = [("several", "left", "many_to_one"), ("long integer", "right", None), ("text", "outer", "many_to_one")]
CASES = [
    pytest.param(*case, marks=() if case in QUICK else slow if case in SLOW else thorough)
    for case in [(kind, how, validate) for kind in KEYS for how in HOWS for validate in (None, "many_to_one")]
]


@pytest.mark.parametrize(("kind", "how", "validate"), CASES)
def test_repeated_and_missing_keys(mpc, workers, kind, how, validate):
    frames, on = orders_and_customers(kind), list(KEYS[kind])
    orders, customers = share(workers, *frames)
    both = orders.join(customers, on, how, validate=validate, npartitions=3)
    assert_same_rows(revealed(mpc, both), merged(*frames, on, how))


@slow
@pytest.mark.parametrize("how", HOWS[::-1])
@pytest.mark.one_in(4)
def test_keys_that_repeat_on_both_sides_need_a_bound(mpc, workers, how):
    frames = pair(0, KEYS["integer"])
    expected, (a, b) = merged(*frames, ["id"], how), share(workers, *frames)
    with pytest.raises(sk.ConfigError, match=r"repeated in both tables.*max_rows"):
        a.join(b, "id", how, npartitions=2)
    with pytest.raises(sk.ConfigError, match="more than max_rows=5 rows, or a few keys"):
        a.join(b, "id", max_rows=5, npartitions=2)
    assert_same_rows(revealed(mpc, a.join(b, "id", how, max_rows=len(expected), npartitions=2)), expected)


@pytest.mark.parametrize(
    ("right", "options", "message"),
    [
        ([0, 1], {"how": "left", "validate": "m:1", "max_rows": 7}, "more than max_rows=7 rows"),
        pytest.param([0, 1, 2, 3], {"validate": "m:1", "max_rows": 4}, "more than max_rows=4", marks=slow),
        pytest.param([*range(7), 6], {}, "Pass `max_rows=`", marks=slow),
    ],
)
def test_a_bound_is_on_the_whole_wherever_the_keys_fall(workers, right, options, message):
    """Each join has one row too many, so that its parts would nearly always have room."""
    a, b = share(workers, with_ids([0, *range(7)], "x"), with_ids(right, "y"))
    with pytest.raises(sk.ConfigError, match=message):
        a.join(b, "id", npartitions=3, **options)


def test_the_rows_of_the_whole_are_counted_beyond_32_bits(mpc):
    rows = run("count", lambda x: x.astype(np.uint64) << 30, mpc.input("alice", lambda: np.int32(3)))
    whole = mpc.run(joining.combined, *[joining.Report({}, rows)] * 2)
    for most, is_beyond in [(6 << 30, False), ((6 << 30) - 1, True), (1 << 31, True)]:
        assert mpc.reveal(joining.faults_of(whole, joining.Bound(most, "", "long"))) == {"long": is_beyond}


DAYS = [datetime.date(2024, 1, day) for day in range(1, 13)]
INSTANTS = pd.date_range("2024", periods=12, freq="h", tz="UTC")
WORDS = list("abcdefghijkl")
COMPARABLE = {  # the same twelve values, as each table has them
    "int32 and float64": (np.arange(-6, 6), "int32", -np.arange(6.0, -6, -1), "float64"),
    "categories and wide text": (WORDS, WORDS[::-1], WORDS, "text[32]"),
    "int32 and int64": (np.arange(-6, 6), "int32", np.arange(-6, 6), "int64"),
    "int64 and uint64": (np.arange(12) << 59, "int64", np.arange(12) << 59, "uint64"),
    "integers and decimals": (np.arange(-6, 6), "int64", list(map(Decimal, range(-6, 6))), "decimal[3]"),
    "decimals and float64": (np.arange(12) / 10, "decimal[2]", np.arange(12) / 10, "float64"),
    "float32 and float64": (np.arange(12) / 4, "float32", np.arange(12) / 4, "float64"),
    "two lists of categories": (WORDS, WORDS[::-1], WORDS, ["a" * 20, *WORDS]),
    "dates and timestamps": (DAYS, "date", pd.to_datetime(DAYS), "timestamp"),
    "two time zones": (INSTANTS, None, INSTANTS.tz_convert("Asia/Tokyo"), None),
}


@slow
@pytest.mark.parametrize("name", COMPARABLE)
@pytest.mark.one_in(3)
def test_equal_keys_of_different_types_meet_in_one_part(mpc, workers, name):
    left, left_type, right, right_type = COMPARABLE[name]
    types = {"id": left_type}, {"id": right_type}
    a, b = share(workers, with_ids(left, "x"), with_ids(right, "y"), types=types)
    both = revealed(mpc, a.join(b, "id", npartitions=4))
    assert sorted(zip(both.x, both.y)) == [(row, row) for row in range(12)]


@slow
@pytest.mark.parametrize("validate", [None, "one_to_one"])
@pytest.mark.parametrize("how", HOWS[::-1])
@pytest.mark.parametrize("empty", [[0], [1], [0, 1]], ids=str)
@pytest.mark.one_in(13)
def test_empty_tables(mpc, workers, empty, how, validate):
    frames = [with_ids([1, 2], "x"), with_ids([2, 3], "y")]
    frames = [x[:0] if side in empty else x for side, x in enumerate(frames)]
    a, b = share(workers, *frames)
    both = a.join(b, "id", how, validate=validate, npartitions=2)
    assert_same_rows(revealed(mpc, both), merged(*frames, ["id"], how))


def test_an_empty_file_is_no_row_and_an_empty_row_is_one(mpc, workers, tmp_path):
    parts = [with_ids([1, 2], "x")[:0], with_ids([1, 2], "x"), pd.DataFrame({"id": [None], "x": [None]})]
    for number, part in enumerate(parts):
        part.to_parquet(tmp_path / f"{number}.parquet")
    a = workers.table("alice", sorted(tmp_path.glob("*.parquet")))
    b = workers.table("bob", [tmp_path / "1.parquet"]).rename({"x": "y"})
    for path in tmp_path.glob("*.parquet"):  # the join is of what was shared
        path.unlink()
    expected = pd.DataFrame({"id": [1, 2, None], "x": [0, 1, None], "y": [0, 1, None]}, dtype="Int64")
    assert_same_rows(revealed(mpc, a.join(b, "id", "left")), expected)


@slow
def test_the_result_is_filtered_grouped_and_saved(mpc, workers, tmp_path):
    random = np.random.default_rng(0)
    orders = pd.DataFrame({"buyer": random.integers(0, 3000, 9000), "amount": random.integers(0, 99, 9000)})
    customers = pd.DataFrame({"id": np.arange(500, 3000), "is_new": random.random(2500) < 0.3})
    a, b = share(workers, orders, customers)
    both = a.rename({"buyer": "id"}).join(b, "id", validate="many_to_one", npartitions=2)
    workers.save(both.map_partitions(lambda t: t.filter(lambda t: t["amount"] > 9)), tmp_path / "saved")
    statistics = {"n": ("id", "size"), "total": ("amount", "sum")}
    result = workers.load(tmp_path / "saved").group_by("is_new").agg(**statistics)
    plain = orders[orders.amount > 9].merge(customers, left_on="buyer", right_on="id")
    assert_same_rows(mpc.reveal(result), plain.groupby("is_new", as_index=False).agg(**statistics), True)
    del a, b, both
    gc.collect()
    assert not [path for path in (tmp_path / "waiting").rglob("*") if path.is_file()]


@pytest.mark.parametrize(
    ("options", "owners"),
    [
        pytest.param({}, ("carol", "alice"), marks=slow),
        pytest.param({}, ("bob", "bob"), marks=thorough),
        pytest.param({"protocol": "two_party"}, ("alice", "bob"), marks=thorough),
        pytest.param({"numbers": "fixed", "check": True}, ("bob", "alice"), marks=thorough),
    ],
    ids=str,
)
def test_other_owners_and_protocols(options, owners):
    frames = orders_and_customers()[::-1]
    with sk.simulate(**{"check": False} | options) as mpc, sk.dask.Workers(mpc) as workers:
        a, b = share(workers, *frames, owners=owners)
        both = a.join(b, "id", "right", validate="one_to_many", suffixes=("", "2"), npartitions=2)
        expected = merged(*frames, ["id"], "right").rename(columns={"x_x": "x", "x_y": "x2"})
        assert_same_rows(revealed(mpc, both), expected)


@slow
def test_skew_is_met_or_refused_with_what_would_meet_it(mpc, workers):
    """With `repeats=1`, each of four parts has room for little more than a quarter of the rows."""

    def joined(ids, **options):
        frames = with_ids(ids, "x", "Int64"), with_ids(range(0, 2000, 2), "y")
        a, b = share(workers, *frames)
        both = a.join(b, "id", "left", validate="many_to_one", npartitions=4, **options)
        assert_same_rows(revealed(mpc, both), merged(*frames, ["id"], "left"))

    joined([None] * 1500 + list(range(500)), repeats=1)
    one_key = [8] * 1000 + list(range(1000))
    with pytest.raises(sk.ConfigError, match=r"left table repeat too much.*one has 1,001 rows") as refusal:
        joined(one_key, repeats=1)
    joined(one_key, repeats=int(str(refusal.value).split("repeats=")[1].split(",")[0]))


@pytest.mark.parametrize(
    ("rows", "parts", "repeats"), [(10**7, 100, 1), (10**7, 100, 100), (10**9, 10**4, 1000), (1000, 100, 1)]
)
def test_the_padding_meets_the_exact_tail_and_is_not_much_more(rows, parts, repeats):
    capacity = padding.capacity(rows, parts, repeats)
    keys = stats.binom(rows // repeats, 1 / parts)
    assert parts * keys.sf(capacity // repeats) <= 2**-40
    assert parts * keys.sf((rows / parts + 0.85 * (capacity - rows / parts)) // repeats) > 2**-40


def test_by_default_a_few_keys_may_have_far_more_rows():
    def fits(*repeats):
        singles = padding.cumulant(np.ones(1), 100) * (10**7 - sum(repeats))
        whole = singles + padding.cumulant(np.array(repeats), 100)
        return padding.room(whole, 10**7, 100) <= padding.capacity(10**7, 100, 100)

    assert fits(*[100] * 10**5) and fits(20_000) and fits(*[2000] * 50)
    assert not fits(30_000) and not fits(*[20_000] * 2)  # which meet once in a hundred times


REFUSALS = {
    "keys of the left table unique, but one has 2 rows": lambda a, b: a.join(b, "id", validate="one_to_one"),
    "keys of the right table unique": lambda a, b: b.join(a, "id", validate="m:1"),
    "as `workers.table` gave them": lambda a, b: a.map_partitions(lambda t: t.dropna()).join(b, "id"),
    "with a small table": lambda a, b: a.join(b.get_partition(0), "id"),
    "no column 'x'": lambda a, b: a.join(b, "x"),
    "no column 'z'": lambda a, b: a.rename({"z": "x"}),
    "`how` must be": lambda a, b: a.join(b, "id", "cross"),
    "`validate` must be": lambda a, b: a.join(b, "id", validate="unique"),
    "other `suffixes=`": lambda a, b: a.join(a, "id", suffixes=("", "")),
    "int64 in one table and text": lambda a, b: a.join(b.rename({"y": "x"}), "x"),
    "repeats must be": lambda a, b: a.join(b, "id", repeats=0),
    "npartitions must be": lambda a, b: a.join(b, "id", npartitions=0),
    "raise `npartitions`": lambda a, b: a.join(b, "id", max_rows=2**30, npartitions=2),
    r"Write t\.join": lambda a, b: a.merge(b),
}


def test_a_mistake_is_named_and_the_session_goes_on(mpc, workers):
    a, b = share(workers, with_ids([1, 2, 1], "x"), pd.DataFrame({"id": [1, 2], "y": ["a", "b"]}))
    for message, mistake in REFUSALS.items():
        with pytest.raises(sk.Error, match=message):
            mistake(a, b)
    assert mpc.reveal(a.get_partition(0))["id"].tolist() == [1]
