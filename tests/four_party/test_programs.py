"""Programs, tables and files among four parties, with default options."""

import shutil
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import spu_kernels as sk
from benchmarks.yardstick.workloads import WORKLOADS
from spu_kernels.runtime.share_file import ShareFile
from tests.support import assert_close, assert_matches_jax, grid
from tests.tables.frames import NAMES as TEXTS
from tests.tables.frames import assert_same_rows, merged, random_frame, share

FOUR = {"protocol": "four_party", "check": False}
NAMES = "alice", "bob", "carol", "dave"
FIXTURE = Path(__file__).parents[1] / "fixtures/shares-4"
slow, thorough = pytest.mark.slow, pytest.mark.thorough


def layer(x, w):
    return jax.nn.softmax(jax.nn.relu(x @ w)), jnp.argmax(x, 1)


PROGRAMS = {
    "a layer": (layer, grid(0, 4, 8), grid(1, 8, 5)),
    "a long sort": (lambda x, i: jnp.sort(x)[i], grid(2, 400), np.arange(0, 400, 7)),
    "a loop": (lambda x, y: jax.lax.fori_loop(0, 60, lambda _, s: s * y + x, x), grid(3, 5), grid(4, 5) / 4),
    "functions": (lambda x, y: (jnp.log1p(x * x) / (2 + jnp.sin(y)), jnp.tanh(y)), grid(5, 9), grid(6, 9)),
    "integers": (
        lambda a, b: (a // (b | 1), a >> (b & 7), jnp.bincount(b % 5, length=5)),
        *[np.arange(-9, 9) * 77] * 2,
    ),
    "blocks": (lambda x, w: jax.nn.relu(x @ w) @ w, grid(7, 64, 64), grid(8, 64, 64)),
}


@pytest.mark.parametrize(
    ("name", "numbers"),
    [
        pytest.param(
            name, numbers, marks=() if (i, numbers) == (0, "fixed") else slow if i % 2 == j else thorough
        )
        for i, name in enumerate(PROGRAMS)
        for j, numbers in enumerate(("float", "fixed"))
    ],
)
def test_a_program_is_jax_s(name, numbers):
    tolerance = {"rtol": 1e-5, "atol": 1e-4} if numbers == "float" else {}
    assert_matches_jax(*PROGRAMS[name], numbers=numbers, **tolerance, **FOUR)


@pytest.mark.parametrize("numbers", ["fixed", pytest.param("float", marks=slow)])
def test_a_result_is_a_function_of_the_inputs(numbers):
    """Its last bits would otherwise tell a party something of a share that it lacks."""
    with sk.simulate(numbers=numbers, **FOUR) as mpc:
        x = mpc.input("dave", lambda: np.full(64, 0.7, np.float32))
        assert len(set(mpc.reveal(mpc.run(lambda x: jnp.exp(x * x / 3), x)).tolist())) == 1


@pytest.mark.parametrize(
    ("name", "rounds", "megabytes"), [("relu", 11, 200), ("matmul", 9, 38), ("softmax", 110, 85)]
)
def test_costs(name, rounds, megabytes):
    function, arguments = WORKLOADS[name]()
    cost = sk.cost(function, *arguments, protocol="four_party", numbers="fixed")
    assert cost.rounds <= rounds and cost.bytes <= megabytes * 1e6


@slow
def test_large_arrays_in_tiles_and_in_halves():
    x = grid(0, 60_000)
    with sk.simulate(numbers="fixed", memory=1 << 24, **FOUR) as mpc:
        y = mpc.run(lambda x: jax.nn.relu(x * x - 1), mpc.input("alice", lambda: x))
        assert_close(mpc.reveal(mpc.run(lambda y: y * y, y)), np.maximum(x * x - 1, 0) ** 2)


@slow
@pytest.mark.parametrize("validate", [None, pytest.param("many_to_one", marks=thorough)])
def test_tables_are_pandas(validate):
    """Two of the names differ only beyond their first bytes."""
    left = random_frame(0, 30, name=TEXTS, amount=[1.5, -2.25, 100.0])
    right = pd.DataFrame({"name": TEXTS[1:], "group": ["a rather long label", "b"] * 3})
    with sk.simulate(**FOUR) as mpc:
        a, b = share(mpc, left, right)
        both = a.join(b, "name", "left", validate=validate).fillna({"group": "a rather long label"})
        kept = both.filter(lambda t: t["name"] != "north-north-east")
        result = mpc.reveal(
            kept.group_by("group").agg(total=("amount", "sum"), names=("name", "nunique")), to="dave"
        )
    plain = merged(left, right, ["name"], "left").fillna({"group": "a rather long label"})
    plain = plain[plain["name"].notna() & (plain["name"] != "north-north-east")]
    wanted = plain.groupby("group", as_index=False).agg(total=("amount", "sum"), names=("name", "nunique"))
    assert_same_rows(result, wanted)


def test_what_trusts_a_party_is_refused_by_name():
    with sk.simulate(**FOUR) as mpc:
        a, b = share(mpc, *[pd.DataFrame({"id": [True]})] * 2)
        refused = {
            "`intersect`": lambda: mpc.intersect(a, b, "id", to="alice"),
            "`prepare`": lambda: mpc.prepare(jnp.square, jax.ShapeDtypeStruct((2,), np.float32)),
            "`sk.dask`": lambda: sk.dask.Workers(mpc),
        }
        for name, call in refused.items():
            with pytest.raises(sk.UnsupportedError, match=f"{name} is not safe against a cheater"):
                call()
        assert a._origin is None and mpc.input("bob", lambda: np.float32(1))._stored.owned is None
    for options, message in [
        ({"parties": NAMES[:3]}, "four different names"),
        ({"helper": "dave"}, "no helper"),
    ]:
        with pytest.raises(sk.ConfigError, match=message):
            sk.simulate(**FOUR, **options)


VALUE = {"w": np.float32([1.5, -2e-20, np.inf]), "n": np.int32([7, -8]), "ok": np.array([True, False])}


@pytest.fixture
def saved(tmp_path):
    return Path(shutil.copytree(FIXTURE, tmp_path / "saved"))


def test_format_4_opens_whatever_the_order_of_the_parties():
    for parties in (NAMES, ("carol", "alice", "dave", "bob")):
        with sk.simulate(parties=parties, **FOUR) as mpc:
            jax.tree.map(np.testing.assert_array_equal, mpc.reveal(mpc.load(FIXTURE)), VALUE)


def test_a_save_keeps_its_error_bits_and_no_file_alone_shows_an_input(tmp_path):
    with sk.simulate(numbers="fixed", parties=NAMES[::-1], **FOUR) as mpc:
        n, x = mpc.input("bob", lambda: (np.zeros(4, np.int32), np.float32([3, 2**30])))
        mpc.save((n, mpc.run(lambda x: x[0] * x[0], x), mpc.run(lambda x: x[1] * x[1], x)), tmp_path)
    for name in NAMES:
        words = ShareFile.parse((tmp_path / f"{name}.shares").read_bytes(), name).shares[0].view(np.uint64)
        assert len({0, *words.tolist(), *words.reshape(3, 4).sum(0).tolist()}) == 17
    with sk.simulate(numbers="fixed", **FOUR) as mpc:
        _, small, large = mpc.load(tmp_path)
        assert mpc.reveal(small) == 9
        with pytest.raises(sk.RangeError, match="withheld"):
            mpc.reveal(large)


@pytest.mark.parametrize("party", NAMES)
def test_a_file_that_was_altered_is_found(party, saved):
    """In each share of each leaf; by a top bit, and by two changes that cancel. The checksum is made anew."""
    path = saved / f"{party}.shares"
    file = ShareFile.parse(path.read_bytes(), party)
    changes = [(2, {3 * share: 1 << 63}) for share in range(3)] + [(0, {0: 1, 2: 2**64 - 1}), (1, {0: 1})]
    for leaf, amounts in changes:
        shares = [x.copy() for x in file.shares]
        shares[leaf].view(np.uint64)[list(amounts)] += np.array(list(amounts.values()), np.uint64)
        path.write_bytes(b"".join(type(file)(**vars(file) | {"shares": shares}).pieces()))
        with sk.simulate(**FOUR) as mpc, pytest.raises(sk.CheatingError, match=party):
            mpc.load(saved)


def test_files_do_not_pass_between_protocols(tmp_path):
    with sk.simulate(parties=NAMES) as mpc:
        mpc.save(mpc.input("alice", lambda: 1), tmp_path)
        with pytest.raises(sk.ConfigError, match='saved with protocol="four_party"'):
            mpc.load(FIXTURE)
    with (
        sk.simulate(**FOUR) as mpc,
        pytest.raises(sk.ConfigError, match='saved without protocol="four_party"'),
    ):
        mpc.load(tmp_path)
