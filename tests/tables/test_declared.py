"""Joins with `validate`, against pandas and against the secret sort."""

import pandas as pd
import pytest

import spu_kernels as sk
from spu_kernels.runtime import matching
from spu_kernels.runtime.dry_run import DryEngine, Placeholders
from spu_kernels.runtime.sessions import Session, parse
from tests.deploy.parties import in_threads, new_cluster
from tests.tables.frames import assert_same_rows, merged, share
from tests.tables.test_joining import KEYS, pair
from tests.tables.test_presorting import MIXED, SETTINGS

slow = pytest.mark.slow
UNIQUE = {"many_to_one": [1], "one_to_many": [0], "one_to_one": [0, 1]}
HOWS = ("inner", "left", "right", "outer")


@pytest.fixture
def lookups(monkeypatch):
    made, sound = [], matching.match
    monkeypatch.setattr(matching, "match", lambda *given: made.append(given[-1]) or sound(*given))
    return made


def as_declared(frames, on, validate):
    for side in UNIQUE[validate]:
        frames[side].loc[frames[side].duplicated(on), on[0]] = None
    return frames


def cases(*quick):
    """Every declaration with every way of joining, and the kinds of key in turn."""
    for index, (validate, how) in enumerate((x, y) for x in UNIQUE for y in HOWS):
        kind = list(KEYS)[(index + index // 4) % len(KEYS)]
        yield pytest.param(validate, how, kind, marks=[slow] * ((validate, how) not in quick))


@pytest.mark.parametrize(
    ("validate", "how", "kind"), list(cases(("many_to_one", "inner"), ("one_to_many", "outer")))
)
def test_a_declared_join_is_pandas(mpc, lookups, validate, how, kind):
    on = list(KEYS[kind])
    for seed in range(3):
        frames = as_declared(pair(seed, KEYS[kind]), on, validate)
        a, b = share(mpc, *frames)
        assert_same_rows(mpc.reveal(a.join(b, on, how, validate=validate)), merged(*frames, on, how))
    assert len(lookups) >= 3


@pytest.mark.parametrize(("validate", "how", "kind"), list(cases(("many_to_one", "left"))))
def test_so_is_one_by_bins(mpc, lookups, validate, how, kind):
    """The helper owns a table, so it cannot look up keys for the owners."""
    on = list(KEYS[kind])
    frames = as_declared(pair(0, KEYS[kind]), on, validate)
    a, b = mpc.table("carol", lambda: frames[0]), mpc.table("bob", lambda: frames[1])
    assert_same_rows(mpc.reveal(a.join(b, on, how, validate=validate)), merged(*frames, on, how))
    assert lookups


@slow
@pytest.mark.parametrize("options", [*SETTINGS.values(), {"numbers": "fixed"}], ids=[*SETTINGS, "fixed"])
def test_longer_tables_in_every_setting(options, lookups):
    frames = as_declared(pair(5, {"id": list(range(400))}, (700, 300)), ["id"], "many_to_one")
    with sk.simulate(**options) as mpc:
        a, b = share(mpc, *frames)
        both = a.join(b.rename({"ok": "fine"})[["fine", "id"]], "id", "left", validate="m:1")
        expected = merged(frames[0], frames[1][["ok", "id"]].rename(columns={"ok": "fine"}), ["id"], "left")
        assert_same_rows(mpc.reveal(both), expected)
    assert len(lookups) == 1 and len(both.present) == 700


@slow
@pytest.mark.parametrize("name", MIXED)
def test_keys_of_any_kinds_match_as_in_a_sort(mpc, lookups, name):
    *keys, left_type, right_type, _ = MIXED[name]
    frames = [pd.DataFrame({"id": pd.Series(ids, dtype=object), "row": range(len(ids))}) for ids in keys]
    a, b = (
        mpc.table(owner, lambda x=x: x, types=declared and {"id": declared})
        for owner, x, declared in zip(["alice", "bob"], frames, [left_type, right_type])
    )
    expected = mpc.reveal(a.join(b, "id", "right")).sort_values("row_y")
    for validate in ("many_to_one", "one_to_many"):
        result = mpc.reveal(a.join(b, "id", "right", validate=validate))
        assert_same_rows(result.sort_values("row_y"), expected, in_order=True)
    assert len(lookups) == 3


@pytest.mark.parametrize(
    ("validate", "how"),
    [("1:m", "inner"), *(pytest.param(x, "outer", marks=slow) for x in (None, "1:m"))],
)
def test_a_key_keeps_the_local_time_of_the_left_table(mpc, validate, how):
    instants = pd.date_range("2024", periods=3, freq="h", tz="Europe/Paris")
    frames = pd.DataFrame({"id": instants[:2]}), pd.DataFrame({"id": instants[[1, 1, 2]].tz_convert("Japan")})
    a, b = share(mpc, *frames)
    both = mpc.reveal(a.join(b, "id", how, validate=validate).assign(hour=lambda t: t["id"].hour))
    assert both.columns.tolist() == ["id", "hour"]
    assert sorted(both["hour"]) == {"inner": [1, 1], "outer": [0, 1, 1, 10]}[how]


@slow
def test_a_kept_key_that_a_float_would_round_is_an_error(mpc):
    a, b = share(mpc, pd.DataFrame({"id": [2**53 + 1, 1]}), pd.DataFrame({"id": [2.0**53, 0.5]}))
    with pytest.raises(sk.ConfigError, match="more digits than a float"):
        a.join(b, "id", "left", validate="m:1")


def test_a_false_declaration_is_an_error_at_the_owner_before_any_key_is_used():
    cluster = new_cluster()

    def play(party):
        with sk.connect(cluster, party, numbers="fixed") as mpc:
            a, b = share(
                mpc, pd.DataFrame({"id": [5, 1, None, None]}), pd.DataFrame({"id": [1, 987, 987, 1]})
            )
            before = mpc.traffic
            with pytest.raises(sk.ConfigError) as caught:
                a.join(b, "id", validate="one_to_one")
            assert (mpc.traffic - before).rounds == 1  # in which each owner says whether it can go on
            return str(caught.value), mpc.reveal(a.join(b, "id", validate="one_to_many"), to="bob")

    alice, bob, carol = in_threads(play)
    assert "no key repeats in bob's table, but {'id': 987} does" in bob[0]
    assert alice == carol and "bob could not confirm" in alice[0] and "987" not in alice[0]
    assert bob[1]["id"].tolist() == [1, 1]


@slow
@pytest.mark.parametrize("max_rows", [None, 9])
def test_other_tables_are_checked_in_secret(mpc, lookups, max_rows):
    frames = pd.DataFrame({"id": [1, 2, None, None, 4]}), pd.DataFrame({"id": [3, 3, 2, None, None, 4, 4]})
    a, b = share(mpc, *frames)
    fewer = b.filter(lambda t: t["id"] != 4)
    for left, right, validate, side in [(a, fewer, "m:1", "right"), (fewer, a, "1:1", "left")]:
        with pytest.raises(sk.ConfigError, match=f"repeated in the {side} table"):
            left.join(right, "id", validate=validate, max_rows=max_rows)
    unique = fewer.filter(lambda t: t["id"] != 3)
    assert mpc.reveal(a.join(unique, "id", validate="1:1", max_rows=max_rows))["id"].tolist() == [2]
    assert not lookups


@slow
def test_a_bound_shortens_the_result_or_is_an_error(mpc):
    a, b = share(mpc, pd.DataFrame({"id": [1, 1, 2, 7, 8]}), pd.DataFrame({"id": [2, 1], "y": [0.5, 3]}))
    both = a.join(b, "id", validate="m:1", max_rows=3)
    assert len(both.present) == 3 and sorted(mpc.reveal(both)["y"]) == [0.5, 3, 3]
    with pytest.raises(sk.ConfigError, match="more than max_rows=2"):
        a.join(b, "id", validate="m:1", max_rows=2)


def test_an_unknown_declaration_is_refused(mpc):
    a, b = share(mpc, *[pd.DataFrame({"id": [1]})] * 2)
    for validate in ("unique", True, ""):
        with pytest.raises(sk.UnsupportedError, match="'one_to_one', 'many_to_one'"):
            a.join(b, "id", validate=validate)


@slow
def test_a_dry_run_needs_no_keys(tmp_path, lookups):
    (tmp_path / "sample.csv").write_text("id,x\n1,2\n")
    declared = [f"{owner}={tmp_path / 'sample.csv'}[{rows}]" for owner, rows in [("alice", 50), ("bob", 20)]]
    with Session(DryEngine(parse({"check": False}), Placeholders([], declared))) as mpc:
        a, b = (mpc.table(owner, "unread.csv") for owner in ("alice", "bob"))
        sizes = [len(a.join(b, "id", how, validate="1:1").present) for how in HOWS]
    assert sizes == [20, 50, 20, 70] and len(lookups) == 5
