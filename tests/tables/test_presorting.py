"""Joins and groups of tables that their owners sort, against pandas and against the secret sort."""

import datetime
import decimal
import functools

import jax
import numpy as np
import pandas as pd
import pytest

import spu_kernels as sk
from hal.core import Context
from hal.ordering import merging
from spu_kernels.runtime.dry_run import DryEngine, Placeholders
from spu_kernels.runtime.sessions import Session, parse
from spu_kernels.tables import joining, primitives, routes, running, table
from tests.deploy.parties import in_threads, new_cluster
from tests.support import CONFIGURATIONS
from tests.tables.frames import DAYS, NAMES, assert_same_rows, merged, random_frame, share
from tests.tables.test_joining import KEYS, pair

slow = pytest.mark.slow
THIN = sk.Network(0, 1e3)  # on which even short lists are merged by blocks
SETTINGS = {**CONFIGURATIONS, "two": {"protocol": "two_party"}, "wide": {"ring": 128}}


@pytest.fixture
def sorters(monkeypatch):
    """The owners who have sorted a table. Even short tables are merged."""
    owners, sound = [], routes.presorted
    monkeypatch.setattr(routes, "_FEWEST_MERGED", 0)
    for user in (routes, table):
        monkeypatch.setattr(user, "presorted", lambda *x: owners.append(x[0].owner) or sound(*x))
    return owners


def assert_merges(mpc, m, n):
    def order(keys):
        return primitives.sorted_by([keys[:, 0], keys[:, 1]], np.arange(m + n, dtype=np.int32), m)

    generator, top = np.random.default_rng(m), 2**32 - 1
    lists = [[generator.choice([0, 1, top], (x, 2)) for x in (m, n)]]
    lists += [[generator.integers(0, [3, top], (x, 2)) for x in (m, n)]]
    lists += [[np.full((m, 2), a), np.full((n, 2), b)] for a in (0, top) for b in (0, top)]
    for both in lists:
        keys = np.concatenate([x[np.lexsort(x.T[::-1])] for x in both]).astype(np.uint32)
        result = running.run("merge", order, mpc.input("alice", lambda keys=keys: keys))
        np.testing.assert_array_equal(mpc.reveal(result), np.lexsort(keys.T[::-1]))


@pytest.mark.parametrize(
    ("m", "n", "levels"),
    [(1, 9, 0), (61, 64, 1), pytest.param(403, 251, 3, marks=slow), pytest.param(3001, 2048, 3, marks=slow)],
)
def test_a_merge_is_the_stable_sort(m, n, levels):
    with sk.simulate(check=False, network=THIN) as mpc:
        costs = Context.new(mpc._engine.settings).costs
        assert len(merging._plan(m, n, (34, 32), costs, merging._MOST_LEVELS)[1]) == levels
        assert_merges(mpc, m, n)


@pytest.mark.parametrize(
    ("kind", "how"),
    [
        pytest.param(kind, how, marks=[slow] * ((kind, how) not in [("integer", "inner"), ("text", "outer")]))
        for kind in KEYS
        for how in ("inner", "left", "right", "outer")
    ],
)
def test_keys_that_repeat_on_one_side(mpc, sorters, kind, how):
    on = list(KEYS[kind])
    for seed in range(2):
        frames = list(pair(seed, KEYS[kind]))
        frames[seed].loc[frames[seed].duplicated(on), on[0]] = None
        a, b = share(mpc, *frames)
        assert_same_rows(mpc.reveal(a.join(b, on=on, how=how)), merged(*frames, on, how))
    assert sorters == ["alice", "bob"] * 2


@slow
@pytest.mark.parametrize("how", ["inner", "left", "right", "outer"])
def test_keys_that_repeat_on_both_sides(mpc, sorters, how):
    frames = pair(0, KEYS["integer"])
    expected, (a, b) = merged(*frames, ["id"], how), share(mpc, *frames)
    with pytest.raises(sk.ConfigError, match="repeated in both tables"):
        a.join(b, "id", how)
    assert_same_rows(mpc.reveal(a.join(b, "id", how, max_rows=len(expected))), expected)
    assert len(sorters) == 4


@slow
@pytest.mark.parametrize("options", SETTINGS.values(), ids=SETTINGS)
def test_longer_tables_in_every_setting(options, sorters):
    left, right = pair(5, {"id": list(range(150))}, (130, 200))
    right = right.drop_duplicates("id").rename(columns={"id": "key"})
    with sk.simulate(network=THIN, **options) as mpc:
        a, b = share(mpc, left, right)
        both = a[["x", "id"]].join(b.rename({"key": "id"}), "id")
        expected = merged(left[["x", "id"]], right.rename(columns={"key": "id"}), ["id"])
        assert_same_rows(mpc.reveal(both), expected)
    assert len(sorters) == 2


CENT, NOON = decimal.Decimal("0.01"), datetime.datetime(2024, 3, 1, 12)
MIDNIGHT = NOON.replace(hour=0)
MIXED = {  # the two sides' keys and declared types, and whether their owners can sort them
    "no rows": ([], [3, 4], None, None, True),
    "no values": ([None, None], ["a", None], None, None, True),
    "decimals": ([3, -2, None, 0], [-200 * CENT, CENT, 300 * CENT], None, None, True),
    "unsigned": ([2**64 - 1, 5, 2**63], [-1, 5, 2**63 - 1], None, None, True),
    "widths": (["b", "7", "a", "zz"], ["zz", "a" * 20, "7", "b" * 9], None, None, True),
    "categories": (["b", "a", None, "c"], ["a", "d", "c"], ["c", "b", "a"], ["d", "a", "c"], True),
    "times": (DAYS[::-1], [NOON, MIDNIGHT], None, None, True),
    "float32": ([0.5, -0.0, -2.5, np.inf], [np.inf, 0.0, -2.5, -3.5], "float32", "float32", True),
    "float64": ([0.5, -0.0, -2.5, 1e-310], [-np.inf, 0.5, -2.5, 0.0], None, None, True),
    "rounded": ([2**53 + 1, 2**53, 1], [2.0**53, 0.5], None, None, False),
}


@slow
@pytest.mark.parametrize("name", MIXED)
def test_owners_sort_keys_of_any_kinds_as_a_run_does(mpc, sorters, name):
    *keys, left_type, right_type, is_merged = MIXED[name]
    frames = [pd.DataFrame({"id": pd.Series(ids, dtype=object), "row": range(len(ids))}) for ids in keys]
    a, b = (
        mpc.table(owner, lambda x=x: x, types=declared and {"id": declared})
        for owner, x, declared in zip(["alice", "bob"], frames, [left_type, right_type])
    )
    expected = mpc.reveal(mpc.run(lambda a, b: a.join(b, "id", "right"), a, b))
    assert len(expected) >= len(keys[1]) and not sorters
    assert_same_rows(mpc.reveal(a.join(b, "id", "right")), expected)
    assert len(sorters) == 2 * is_merged


@pytest.mark.parametrize("by", [["name", "day"], pytest.param([], marks=slow)], ids=str)
def test_owners_sort_groups_as_a_run_does(mpc, sorters, by):
    def statistics(t):
        groups = t.group_by(by) if by else t
        return groups.agg(n=("x", "size"), low=("x", "min"), kinds=("y", "nunique"))

    [table] = share(mpc, random_frame(0, 30, name=NAMES, day=DAYS, x=[-1.5, 0.0, 7.25], y=[-3, 0, 2**40]))
    expected = mpc.reveal(mpc.run(statistics, table))
    assert_same_rows(mpc.reveal(statistics(table)), expected, in_order=True)
    assert sorters == ["alice"]


def test_a_table_of_another_session_is_not_shared_again(mpc, sorters):
    with sk.simulate() as other:
        [a], [b] = (share(each, pd.DataFrame({"id": [1]})) for each in (mpc, other))
        with pytest.raises(sk.UnsupportedError, match="another session"):
            a.join(b, "id")
    assert not sorters


@slow
def test_a_dry_run_needs_no_owner_to_sort(tmp_path, sorters):
    (tmp_path / "sample.csv").write_text("id,x\n1,2\n")
    declared = [f"{owner}={tmp_path / 'sample.csv'}[50]" for owner in ("alice", "bob")]
    with Session(DryEngine(parse({"check": False}), Placeholders([], declared))) as mpc:
        a, b = (mpc.table(owner, "unread.csv") for owner in ("alice", "bob"))
        assert len(a.join(b, "id", "left").present) == 100
    assert sorters == ["alice", "bob"]


@slow
def test_real_parties_and_a_helper_that_owns_a_table(sorters):
    cluster = new_cluster()

    def play(party):
        with sk.connect(cluster, party, numbers="fixed") as mpc:
            a = mpc.table("carol", lambda: pd.DataFrame({"id": [5, 1, 5, 2], "x": range(4)}))
            b = mpc.table("bob", lambda: pd.DataFrame({"id": [5, 3, 2]}))
            return mpc.reveal(a.join(b, "id"), to="alice")

    assert sorted(in_threads(play)[0]["x"]) == [0, 2, 3] and len(sorters) == 6


@slow
def test_a_merge_sends_less_than_a_sort_and_the_same_for_any_keys(mpc):
    rows, traffic = routes._FEWEST_MERGED // 2, []
    for keys in ([range(rows), range(rows, 0, -1)], [[7] * rows, range(7, 7 + rows)]):
        a, b = share(mpc, *(pd.DataFrame({"id": ids, "x": 0.5}) for ids in keys))
        before = mpc.traffic
        a.join(b, "id")
        traffic.append(mpc.traffic - before)
    assert traffic[0] == traffic[1]
    assert traffic[0].bytes < sk.cost(lambda a, b: a.join(b, "id"), a, b).bytes


@slow
def test_a_merge_of_a_million_rows_keeps_to_its_budget(mpc):
    def join(a, b):
        plan = joining.Join(["id"], False, False, None, ("_x", "_y"), is_presorted=True)
        return running.run("join", functools.partial(joining.join, plan=plan), a._rows, b._rows)

    [table] = share(mpc, pd.DataFrame({"id": [1], **dict.fromkeys("abcde", np.ones(1, "float32"))}))
    large = jax.tree.map(lambda x: jax.ShapeDtypeStruct((10**6, *x.shape[1:]), x.dtype), table)
    cost = sk.cost(join, large, large, memory=3 * 2**30)
    assert cost.rounds <= 80 and cost.bytes <= 4_800 * 10**6  # which leaves room for sharing again
