"""Tables show nothing of their absent rows, their matches or their order; and a planted leak is caught."""

import functools
import itertools

import jax
import numpy as np
import pandas as pd
import pytest

import spu_kernels as sk
from hal import ops
from hal.core import BOOL, evaluate_public, secret
from hal.ordering import counting
from protocols.defaults import Shuffle
from spu_kernels.tables import joining, running
from spu_kernels.tables import rows as row_steps
from spu_kernels.tables.statistics import grouping
from tests.privacy.scenarios import Scenario, assert_private
from tests.privacy.structure import Leak
from tests.tables.frames import share

_bandwidths = itertools.count(1001)


@pytest.fixture
def thin(watch):
    """A network on which even short tables are shuffled, and for which no program is cached."""
    watch.keeps_ledger = False
    return sk.Network(0, next(_bandwidths))


def on_tables(function, first, second, to_member=False):
    """Each secret is the ids of two tables. The function is traced once."""
    function = jax.jit(function)

    def play(mpc, shared, member):
        result = mpc.run(function, *shared)
        return mpc.reveal(result, to=member) if to_member else result

    def encoded(ids):
        with sk.simulate(protocol="plain") as mpc:
            [table] = share(mpc, pd.DataFrame({"id": pd.array(ids, "Int64")}))
            return jax.tree.map(mpc.reveal, table)

    return Scenario(play, tuple(tuple(map(encoded, secret)) for secret in (first, second)), shuffles=True)


APART, ALIKE = (list(range(20)), list(range(20, 26))), ([9, 9, None, 9] * 5, [9, 8, 8, 8, 8, 8])


# In their owners' order, and long enough to be merged by blocks.
SORTED_APART = (list(range(32)), list(range(32, 64)))
SORTED_ALIKE = ([9] * 28 + [None] * 4, list(range(-6, 26)))


def merge(a, b):
    plan = joining.Join(["id"], False, False, None, ("_x", "_y"), is_presorted=True)
    return running.run("join", functools.partial(joining.join, plan=plan), a._rows, b._rows)


def positive(table):
    return table.filter(lambda t: t["id"] > 0)


SCENARIOS = {
    "head": (lambda a: positive(a).head(2), ([0] * 24,), ([1, 0, 1] * 8,)),
    "revealed filter": (positive, ([5, 5, 0, 0],), ([-7, None, 5, 5],), True),
    "revealed sort": (lambda a: positive(a).sort("id"), ([5, 6, 0, 0],), ([6, None, 5, None],), True),
    "join": (lambda a, b: a.join(b, "id"), APART, ALIKE),
    "bounded join": (lambda a, b: a.join(b, "id", "left", max_rows=21), APART, ALIKE),
    "outer join": (lambda a, b: a.join(b, "id", "outer"), APART, ALIKE),
    "duplicates": (lambda a, _: a.drop_duplicates(), APART, ALIKE),
    "split": (lambda a: positive(a).split(0.25), ([0] * 24,), ([1, 0, 1] * 8,)),
    "revealed mean": (lambda a: a.agg(x=("id", "mean")), ([3, 3, 3],), ([-(2**40), 2**40 + 6, None],), True),
    "revealed large groups": (
        lambda a: a.group_by("id", min_size=2).agg(n=("id", "size"))["n"],
        ([5, 5, None, None],),
        ([1, 5, 9, 5],),
        True,
    ),
    "group": (lambda a, _: a.group_by("id").agg(n=("id", "count"), top=("id", "max")), APART, ALIKE),
}


@pytest.mark.slow
@pytest.mark.parametrize("party", ["alice", "carol"])
@pytest.mark.parametrize(
    "name", [pytest.param(x, marks=[pytest.mark.thorough] * (x == "revealed mean")) for x in SCENARIOS]
)
def test_no_party_tells_two_tables_apart(name, party, thin):
    assert_private(on_tables(*SCENARIOS[name]), [party], network=thin)


@pytest.mark.slow
def test_the_views_show_a_small_group_that_is_only_hidden(thin, monkeypatch):
    def hidden(rows, by, statistics, _, min_size, sound=grouping.aggregate):
        groups = sound(rows, by, statistics)
        return row_steps.kept(groups, groups.columns["n"].units().int64 >= min_size)

    monkeypatch.setattr(grouping, "aggregate", hidden)
    function, *secrets = SCENARIOS["revealed large groups"]
    with pytest.raises(Leak):
        assert_private(on_tables(lambda a: function(a), *secrets), ["carol"], network=thin)


def test_the_views_show_places_that_are_not_shuffled(thin, monkeypatch):
    sound = counting.revealed_order
    monkeypatch.setattr(counting, "revealed_order", lambda bits, _: sound(bits, Shuffle(lambda x: x, None)))
    with pytest.raises(Leak, match="depends on the secret"):
        assert_private(on_tables(*SCENARIOS["head"]), ["carol"], network=thin)


@pytest.mark.slow
@pytest.mark.parametrize("party", ["alice", "carol"])
def test_no_party_tells_two_merges_apart_even_by_the_sizes_of_frames(party, thin, monkeypatch):
    opened, sound = [], counting.order_of
    monkeypatch.setattr(counting, "order_of", lambda x, shuffle: opened.append(x.size) or sound(x, shuffle))
    scenario = on_tables(merge, SORTED_APART, SORTED_ALIKE)._replace(shuffles=False)
    assert_private(scenario, [party], network=thin)
    assert min(opened) < 64  # the places of blocks


@pytest.mark.slow
def test_the_views_show_blocks_that_are_not_shuffled(thin, monkeypatch):
    sound, still = counting.order_of, Shuffle(lambda x: x, None)

    def leaky(places, shuffle):
        if places.size < 64:
            places.context.graph.check(lambda _: None, sound(places, still).data)
        return sound(places, shuffle)

    monkeypatch.setattr(counting, "order_of", leaky)
    with pytest.raises(Leak, match="depends on the secret"):
        assert_private(on_tables(merge, SORTED_APART, SORTED_ALIKE), ["carol"], network=thin)


def _marks_in_place(sound, bits, _, kept):
    return sound(bits, Shuffle(lambda x: x, None), kept)


def _marks_of_matches(_, bits, shuffle, kept):
    opened = ops.reveal(secret(bits.context, shuffle.apply(bits.data), BOOL))
    return evaluate_public(bits.context, counting._clear_first, [opened])[:, :kept]


@pytest.mark.slow
@pytest.mark.parametrize("fault", [_marks_in_place, _marks_of_matches])
def test_the_views_show_which_rows_a_join_keeps_or_how_many_match(fault, thin, monkeypatch):
    monkeypatch.setattr(counting, "revealed_front", functools.partial(fault, counting.revealed_front))
    with pytest.raises(Leak, match="depends on the secret"):
        assert_private(on_tables(merge, SORTED_APART, SORTED_ALIKE), ["carol"], network=thin)


def test_the_views_show_a_reveal_that_is_not_shuffled(thin, monkeypatch):
    monkeypatch.setattr(row_steps, "shuffled", lambda rows: rows)
    with pytest.raises(Leak, match="depends on the secret"):
        assert_private(on_tables(*SCENARIOS["revealed filter"]), ["alice"], network=thin)


def check_split():
    """The first rows of a file must be no likelier than any others to be set apart."""
    with sk.simulate(check=False) as mpc:
        [table] = share(mpc, pd.DataFrame({"id": range(40)}))
        if len({frozenset(mpc.reveal(table.split(0.5)[1])["id"]) for _ in range(3)}) < 3:
            raise Leak("the split follows the file's order")


def check_words(first, second, function):
    """Two tables whose revealed frames are equal must open the same words."""
    with sk.simulate(check=False) as mpc:
        opened = [
            jax.tree.leaves(mpc.reveal(mpc.run(lambda t: jax.tree.leaves(sk.reveal(function(t))), table)))
            for table in (mpc.table("alice", x) for x in (first, second))
        ]
    if not all(map(np.array_equal, *opened)):
        raise Leak("the words say more than the frame")


def check_offsets(folder):
    for name, instant in [("a", "12:00+02:00"), ("b", "10:00Z")]:
        (folder / name).write_text(f"at\n2024-01-01T{instant}\n")
    check_words(folder / "a", folder / "b", lambda t: t)


def test_neither_a_split_nor_an_offset_shows(tmp_path):
    check_split()
    check_offsets(tmp_path)


def test_one_that_does_is_caught(tmp_path, monkeypatch):
    monkeypatch.setattr(row_steps, "shuffled", lambda rows: rows)
    with pytest.raises(Leak, match="follows the file"):
        check_split()
    monkeypatch.setattr(row_steps, "for_revealing", lambda rows, is_sorted: rows)
    with pytest.raises(Leak, match="say more"):
        check_offsets(tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("terms", [[2.0**40, 1.5 - 2.0**40], [1.5, None]], ids=str)
def test_a_sum_keeps_no_trace_of_its_terms(terms):
    frames = (lambda x=x: pd.DataFrame({"x": x}) for x in ([0.75, 0.75], terms))
    check_words(*frames, lambda t: t.agg(x=("x", "sum")))


def test_a_reveal_within_a_function_opens_no_absent_row():
    with sk.simulate() as mpc:
        [table] = share(mpc, pd.DataFrame({"id": range(-20, 20), "name": "secret"}))
        opened = mpc.run(lambda t: jax.tree.leaves(sk.reveal(positive(t))), table)
        *cells, present = mpc.reveal(opened)
    assert present.sum() == 19 and not present[21:].all()
    assert not any(words[~present].any() for words in cells[::2])
    assert all(missing[~present].all() for missing in cells[1::2])


def test_a_join_keeps_no_trace_of_the_order_of_its_keys():
    with sk.simulate() as mpc:
        a, b = share(mpc, pd.DataFrame({"id": range(40)}), pd.DataFrame({"id": range(20, 60)}))
        first, second = (mpc.reveal(a.join(b, "id").array("id", fill=0)) for _ in range(2))
    assert sorted(first) == sorted(second) == [0] * 20 + list(range(20, 40))
    assert not np.array_equal(first > 0, second > 0)
    assert not np.array_equal(first[first > 0], second[second > 0])
