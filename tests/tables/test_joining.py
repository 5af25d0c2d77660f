"""Joins against pandas."""

import pandas as pd
import pytest

import spu_kernels as sk
from tests.deploy.parties import in_threads, new_cluster
from tests.support import CONFIGURATIONS
from tests.tables.frames import DAYS, NAMES, assert_same_rows, merged, random_frame, share

slow = pytest.mark.slow
KEYS = {
    "integer": {"id": list(range(-6, 6))},
    "long integer": {"id": [2**63 - 1, 2**63 - 2, -(2**63), 2**32, 2**53 + 1, 2**53, 0]},
    "text": {"id": NAMES},
    "several": {"id": ["a", "ab"], "part": ["bc", "c"], "day": DAYS, "flag": [True, False]},
}


def pair(seed, keys, rows=(23, 17)):
    left = random_frame(seed, rows[0], x=[0.5, -3e30, 52000.25], **keys, note=NAMES)
    return left, random_frame(seed + 100, rows[1], **keys, x=[1, 2**31 - 1], ok=[True, False])


@pytest.mark.parametrize("how", ["inner", "outer", *(pytest.param(x, marks=slow) for x in ("left", "right"))])
@pytest.mark.parametrize(
    "kind", ["integer", "text", *(pytest.param(x, marks=slow) for x in ("long integer", "several"))]
)
def test_keys_that_repeat_on_one_side(mpc, kind, how):
    on = list(KEYS[kind])
    for seed in range(4):
        frames = list(pair(seed, KEYS[kind]))
        frames[seed % 2].loc[frames[seed % 2].duplicated(on), on[0]] = None
        a, b = share(mpc, *frames)
        assert_same_rows(mpc.reveal(a.join(b, on=on, how=how)), merged(*frames, on, how))


def test_each_key_may_repeat_on_another_side(mpc):
    frames = (
        pd.DataFrame({"id": [1, 1, 2, 3, 3], "x": range(5)}),
        pd.DataFrame({"id": [2, 1, 2, 4, 4], "y": range(5)}),
    )
    a, b = share(mpc, *frames)
    assert_same_rows(mpc.reveal(a.join(b, "id")), merged(*frames, ["id"]))


def test_no_row_is_lost_where_different_keys_repeat_on_the_two_sides(mpc):
    a, b = share(mpc, pd.DataFrame({"id": [1, 1, 2]}), pd.DataFrame({"id": [1, 2, 2]}))
    with pytest.raises(sk.ConfigError, match="max_rows"):
        a.join(b, "id")
    assert sorted(mpc.reveal(a.join(b, "id", "left"))["id"]) == [1, 1, 2, 2]


@pytest.mark.parametrize("how", ["inner", *(pytest.param(x, marks=slow) for x in ("left", "right", "outer"))])
def test_keys_that_repeat_on_both_sides_need_a_bound(mpc, how):
    frames = pair(0, KEYS["integer"])
    expected, (a, b) = merged(*frames, ["id"], how), share(mpc, *frames)
    with pytest.raises(sk.ConfigError, match=r"repeated in both tables.*max_rows"):
        a.join(b, "id", how)
    with pytest.raises(sk.ConfigError, match=f"more than max_rows={len(expected) - 1} rows"):
        a.join(b, "id", how, max_rows=len(expected) - 1)
    assert_same_rows(mpc.reveal(a.join(b, "id", how, max_rows=len(expected))), expected)


@slow
@pytest.mark.parametrize("options", [*CONFIGURATIONS.values(), {"numbers": "float"}, {"ring": 128}], ids=str)
@pytest.mark.parametrize("max_rows", [None, 900])
def test_longer_tables_in_every_setting(options, max_rows):
    left, right = pair(5, {"id": list(range(400))}, (500, 300))
    right = right if max_rows else right.drop_duplicates("id")
    with sk.simulate(**options) as mpc:
        a, b = share(mpc, left, right)
        both = a.filter(lambda t: t["x"] > 0).join(b, "id", "left", max_rows=max_rows)
        assert_same_rows(mpc.reveal(both), merged(left[left.x > 0], right, ["id"], "left"))


def test_a_join_within_a_run_raises_too(mpc):
    a, b = share(mpc, *[pd.DataFrame({"id": [1, 1]})] * 2)
    with pytest.raises(sk.ConfigError, match=r"test_joining.py.*repeated in both"):
        mpc.run(lambda a, b: a.join(b, "id").present.sum(), a, b)


def test_real_parties_go_on_after_a_refused_join():
    cluster = new_cluster()

    def play(party):
        with sk.connect(cluster, party, numbers="fixed") as mpc:
            a, b = share(mpc, pd.DataFrame({"id": [1, 1]}), pd.DataFrame({"id": [1, 1]}))
            with pytest.raises(sk.ConfigError, match="repeated"):
                a.join(b, "id")
            return mpc.reveal(a.join(b.head(1), "id"), to="bob")

    alice, bob, carol = in_threads(play)
    assert alice is None and carol is None and bob["id"].tolist() == [1, 1]


@pytest.mark.parametrize(
    ("left", "right", "matches"),
    [
        ([1, 2], [3, 4], []),
        ([], [3, 4], []),
        ([None, None], ["a", None], []),
        ([1, 2], [2, 2**40], [2]),
        ([1.0, None, 3.0], [3, 0], [3]),
        ([123456789.0, None, 123456790.0], [123456790, 0], [123456790]),
        (["007", "7", "a"], ["7", "a" * 20, "007\0"], ["7"]),
    ],
)
def test_keys_of_different_kinds(mpc, left, right, matches):
    a, b = share(mpc, *(pd.DataFrame({"id": pd.Series(ids, dtype=object)}) for ids in (left, right)))
    assert mpc.reveal(a.join(b, "id"))["id"].tolist() == matches


def test_categories_join_text(mpc):
    a = mpc.table("alice", lambda: pd.DataFrame({"id": ["b", "a", None]}), types={"id": ["c", "b", "a"]})
    b = mpc.table("bob", lambda: pd.DataFrame({"id": ["a", "c"]}))
    assert mpc.reveal(a.join(b, "id"))["id"].tolist() == ["a"]


def test_text_does_not_join_numbers(mpc):
    a, b = share(mpc, pd.DataFrame({"id": ["1", "2"]}), pd.DataFrame({"id": [1, 2]}))
    with pytest.raises(sk.UnsupportedError, match=r"text.8. in one table and int64.*types="):
        a.join(b, "id")
