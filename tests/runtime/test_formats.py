"""What users stored with a release opens in every later one. The release itself wrote these files."""

from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest

import spu_kernels as sk
from spu_kernels.deploy.cluster import read_cluster
from spu_kernels.versions import enable_x64
from tests.support import assert_close
from tests.tables.frames import assert_same_rows

FIXTURES = Path(__file__).parents[1] / "fixtures"
FLOATS = np.float32([3e38, -1e-30, np.nan, -np.inf])
SAVED = {
    "real": np.float32([1.5, -2.25, 1000]),
    "count": np.int32([7, -9]),
    "flag": np.array([True, False, True]),
    "wave": np.complex64([1 + 2j]),
    "masked": np.float32([1.5, -np.inf, 1e35]),
}
SAVED_WITH_X64 = {
    "double": np.array([1234567890.125, -(2.0**-18)]),
    "single": np.float32([1.5, -3e9]),
    "half": np.float16([0.5, -1000]),
    "id": np.int64([-(2**63), 2**63 - 1, -5]),
    "hash": np.uint64([2**64 - 1, 3]),
    "byte": np.int8([-128, 7]),
    "wave": np.complex128([1 - 2j]),
    "masked": np.array([-1e20, np.inf]),
    "wrapped": np.int8([-128, 21]),
}


@pytest.mark.parametrize("numbers", ["fixed", "float"])
@pytest.mark.parametrize("ring", [64, 128])
def test_share_files_of_format_1_load_and_can_be_saved_again(ring, numbers, tmp_path):
    def program(saved):
        return saved["masked"] + saved["real"], saved["masked"] > 1e34, jax.numpy.isfinite(saved["masked"])

    with sk.simulate(ring=ring, numbers=numbers) as mpc:
        loaded = mpc.load(FIXTURES / "shares-1" / f"ring{ring}")
        assert_close(mpc.reveal(loaded), SAVED, 0, 0)
        assert_close(mpc.reveal(mpc.run(program, loaded)), program(SAVED), 0, 0)
        mpc.save(loaded, tmp_path)
        assert_close(mpc.reveal(mpc.load(tmp_path)), SAVED, 0, 0)


@pytest.mark.parametrize("numbers", ["fixed", "float"])
def test_share_files_of_each_format_load_into_either_kind_of_session(numbers):
    with sk.simulate(numbers=numbers) as mpc:
        assert_close(mpc.reveal(mpc.load(FIXTURES / "shares-1" / "ring64")), SAVED, 0, 0)
        assert_close(mpc.reveal(mpc.load(FIXTURES / "shares-2")), SAVED | {"float": FLOATS}, 0, 0)


@pytest.mark.parametrize("protocol", ["masked", "plain"])
@pytest.mark.parametrize("x64", [False, True])
def test_what_was_saved_in_fixed_point_by_default_opens_by_default(x64, protocol, tmp_path):
    with enable_x64(x64), sk.simulate(check=False, protocol=protocol) as mpc:
        assert_close(mpc.reveal(mpc.load(FIXTURES / "shares-1" / "ring64")), SAVED, 0, 0)
        assert_close(mpc.reveal(mpc.load(FIXTURES / "shares-2")), SAVED | {"float": FLOATS}, 0, 0)
        loaded = mpc.load(FIXTURES / "shares-2-x64")
        assert_close(mpc.reveal(loaded), SAVED_WITH_X64, 0, 0)
        for name in ("double", "single", "masked", "byte"):
            cubes = mpc.reveal(mpc.run(lambda x: x * x * x, loaded[name]))
            assert_close(cubes, jax.jit(lambda x: x * x * x)(SAVED_WITH_X64[name]), 1e-6, 0)
        mpc.save(loaded, tmp_path)
        assert_close(mpc.reveal(mpc.load(tmp_path)), SAVED_WITH_X64, 0, 0)


def test_a_save_with_x64_on_opens_with_it_off_unless_it_has_a_float64(tmp_path):
    narrow = SAVED | {"float": FLOATS, "id": SAVED_WITH_X64["id"]}
    with enable_x64(True), sk.simulate(check=False) as mpc:
        mpc.save(mpc.input("bob", lambda: narrow), tmp_path / "narrow")
        mpc.save(mpc.input("bob", lambda: np.ones(2)), tmp_path / "wide")
    with sk.simulate(check=False) as mpc:
        assert_close(mpc.reveal(mpc.load(tmp_path / "narrow")), narrow, 0, 0)
        with pytest.raises(sk.ConfigError, match="saved with ring=128"):
            mpc.load(tmp_path / "wide")


def test_a_cluster_file_of_format_1_is_read():
    cluster = read_cluster(FIXTURES / "cluster-1" / "cluster.toml")
    assert (cluster.names, cluster.helper) == (("alice", "bob", "carol"), "carol")
    assert [member.address for member in cluster.members] == [f"127.0.0.1:900{n}" for n in (1, 2, 3)]


def test_a_cluster_file_of_format_2_is_read():
    cluster = read_cluster(FIXTURES / "cluster-2" / "cluster.toml")
    assert (cluster.names, cluster.protocol, cluster.helper) == (("alice", "bob"), "two_party", None)


@pytest.mark.parametrize("x64", [False, True])
def test_a_saved_table_opens_and_meets_a_new_one(x64):
    expected = pd.DataFrame(
        {
            "id": pd.array([None, 7, 2**40], "Int64"),
            "age": [18, 41, 65],
            "pay": [-3.0, 1250.5, None],
            "name": [None, "Zoë", "north-north-west"],
            "day": pd.to_datetime(["1960-05-01", "2024-02-29", None]),
            "ok": [True, True, False],
            "kind": ["a", "a", "b"],
        }
    )
    bonuses = pd.DataFrame({"age": [41, 3], "bonus": [0.5, 2]})
    with enable_x64(x64), sk.simulate(check=False) as mpc:
        table = mpc.load(FIXTURES / "releases/dd5538e/table")
        assert_same_rows(mpc.reveal(table), expected, True)
        both = table[["age", "pay"]].join(mpc.table("bob", lambda: bonuses), "age")
        assert mpc.reveal(both.assign(x=lambda t: t["pay"] * t["bonus"] + t["age"]))["x"].tolist() == [666.25]


def test_floats_of_one_byte_keep_their_subnormal_numbers(tmp_path):
    numbers = np.float32([1.5, -448, 2**-6, 2**-9, -3 * 2**-9, 1.4 * 2**-9])
    small = numbers.astype(jax.numpy.float8_e4m3fn)
    with sk.simulate(check=False) as mpc:
        assert mpc.reveal(mpc.load(FIXTURES / "releases/dd5538e/float8")).tolist() == small[:3].tolist()
        cast = mpc.run(lambda x: x.astype(small.dtype), mpc.input("bob", lambda: numbers))
        mpc.save([cast, mpc.input("bob", lambda: small)], tmp_path)
        for x in mpc.load(tmp_path):
            assert mpc.reveal(mpc.run(lambda x: x.astype(np.float32), x)).tolist() == small.tolist()
