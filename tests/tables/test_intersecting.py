"""Set intersection: its results, its traffic and its curve."""

import pandas as pd
import pytest
from nacl import bindings as sodium

import spu_kernels as sk
from protocols.crypto import curves
from tests.deploy.parties import in_threads, new_cluster
from tests.tables.frames import DAYS, NAMES, assert_same_rows, merged, random_frame, share


@pytest.mark.parametrize("to", ["alice", "bob"])
@pytest.mark.parametrize(
    "keys",
    [
        {"id": list(range(2**60, 2**60 + 50))},
        {"id": NAMES, "day": DAYS},
        {"id": ["a", "ab"], "part": ["bc", "c"]},
    ],
    ids=["integers", "text and dates", "parts"],
)
def test_the_receiver_gets_its_own_matching_rows_in_order(mpc, keys, to):
    for seed in range(3):
        frames = random_frame(seed, 30, **keys, x=[0.1, 1e-50]), random_frame(seed + 9, 4, **keys, y=[1, 2])
        own, other = frames if to == "alice" else frames[::-1]
        expected = merged(own, other[list(keys)].drop_duplicates(), list(keys))
        assert_same_rows(mpc.intersect(*share(mpc, *frames), on=list(keys), to=to), expected, True, rtol=0)


@pytest.mark.parametrize(
    ("left", "right", "matches"), [([], [1], []), ([1], [], []), ([2.0, 2.5, None], [2], [2])]
)
def test_empty_tables_and_whole_reals(mpc, left, right, matches):
    a, b = share(mpc, pd.DataFrame({"id": left}), pd.DataFrame({"number": right}))
    assert mpc.intersect(a, b.rename({"number": "id"}), "id", "alice")["id"].tolist() == matches


def test_real_parties_send_76_bytes_a_row_and_show_their_progress(monkeypatch, caplog):
    monkeypatch.setattr("spu_kernels.runtime.progress.LOG_SECONDS", 0.001)
    caplog.set_level("INFO", "spu_kernels")
    cluster = new_cluster()

    def play(party):
        with sk.connect(cluster, party, numbers="fixed") as mpc:
            a, b = share(mpc, pd.DataFrame({"id": range(1000)}), pd.DataFrame({"id": range(998, 1998)}))
            before = mpc.traffic
            return mpc.intersect(a, b, on="id", to="bob"), (mpc.traffic - before).bytes

    (alice, _), (bob, size), (carol, _) = in_threads(play)
    assert (alice, bob["id"].tolist(), carol, size) == (None, [998, 999], None, 76_000)
    assert "intersect:  50% 1.00k/2.00k" in caplog.text


def test_what_cannot_be_intersected(mpc):
    a, b = share(mpc, pd.DataFrame({"id": [1]}), pd.DataFrame({"id": ["1"]}))
    for arguments, complaint in [
        ((a, b, "id", "alice"), "int64 in one table and text"),
        ((a, b, "id", "carol"), "`to` must be one"),
        ((a, a, "id", "alice"), "two owners"),
        ((a.head(1), b, "id", "alice"), "use `join`"),
    ]:
        with pytest.raises(sk.UnsupportedError, match=complaint):
            mpc.intersect(*arguments)


def test_points_are_the_librarys_own():
    """Its conversion also refuses a point outside the group of prime order."""
    messages = [bytes([i]) for i in range(50)]
    expected = [sodium.crypto_sign_ed25519_pk_to_curve25519(curves.edwards_point(each)) for each in messages]
    assert curves.hashed(messages) == expected
