"""Floats in sessions: from run to run, in files, and beside fixed point."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import spu_kernels as sk
from hal.floats import rounding
from spu_kernels.compiler.lowering.loops import stepping
from tests import fixed
from tests.deploy.parties import in_threads, new_cluster
from tests.privacy.views import ring_elements
from tests.support import assert_close, every_protocol

X = np.float32([52000, -8.1e20, 2.3e-19, 0, np.inf, np.nan])
SMALL = np.float32([1e-3, -2.5, 3e4])


def is_float(x):
    return x._stored.layout.format is not None


@every_protocol
def test_results_go_from_run_to_run_and_through_files(options, tmp_path):
    with sk.simulate(**options) as mpc:
        x = mpc.input("alice", lambda: {"x": X, "n": np.int32([3]), "z": np.complex64([1e30 + 2j])})
        for _ in range(3):
            x["x"] = mpc.run(lambda x: x * 3 + x, x["x"])
        mpc.save(x, tmp_path)
    with fixed.simulate(**options) as mpc:
        x = mpc.load(tmp_path)
        got = mpc.reveal(mpc.run(lambda x: (x["x"] / 64, x["n"], x["z"]), x))
    assert_close(got, (X, np.int32([3]), np.complex64([1e30 + 2j])), 1e-6, 0)


def test_a_file_in_fixed_point_loads_as_floats(tmp_path):
    with fixed.simulate() as mpc:
        x = mpc.run(lambda x: jnp.where(x < 0, -jnp.inf, x), mpc.input("bob", lambda: np.float32([-1, 3e6])))
        mpc.save(x, tmp_path)
    with sk.simulate() as mpc:
        cubes = mpc.reveal(mpc.run(lambda x: x * x * x, mpc.load(tmp_path)))
    np.testing.assert_allclose(cubes, [-np.inf, 2.7e19], 2**-22)


def test_what_is_opened_is_the_value_and_no_more():
    """However a number was reached, its shares add up to the same word."""
    ways = [
        lambda x: x[0] * jnp.float32([6, 0, np.inf, np.nan]),
        lambda x: jnp.stack([x[1] + 6 - x[1], x[1] - x[1], x[2] * x[2], x[2] * x[2] - x[2] * x[2]]),
        lambda x: jnp.stack([x[0] * 6 + 1e-7, x[2] * 0, x[1] / 0, jnp.sqrt(-x[1])]),
    ]
    with sk.simulate() as mpc:
        x = mpc.input("alice", lambda: np.float32([1, 4096, 1e30]))
        for way in ways:
            assert ring_elements(mpc, mpc.run(way, x)).tolist() == [0x40C00000, 0, 0x7F800000, 0x7FC00000]


@pytest.mark.parametrize("numbers", ["fixed", "float"])
def test_the_kinds_mix(numbers):
    def program(x):
        wide, narrow = sk.floating({"x": x, "n": jnp.int32(2)}), sk.fixed(x)
        return wide["x"] ** 4 * wide["n"], narrow + 1, wide["x"] * narrow, jnp.where(x > 0, narrow, 0.5)

    with sk.simulate(numbers=numbers) as mpc:
        results = mpc.run(program, mpc.input("alice", lambda: SMALL))
        assert list(map(is_float, results)) == [True, False, True, False]
        assert_close(mpc.reveal(results), jax.jit(program)(SMALL), 1e-3, 1e-5)


def test_a_gradient_has_the_kind_of_its_argument():
    def loss(wide, narrow):
        return (sk.fixed(wide) ** 2).sum() + sk.fixed(jax.vmap(sk.floating)(narrow) ** 2).sum()

    with fixed.simulate() as mpc:
        x = mpc.input("alice", lambda: SMALL[:2])
        gradients = mpc.run(lambda x: jax.grad(loss, (0, 1))(sk.floating(x), x), x)
        assert list(map(is_float, gradients)) == [True, False]
        assert_close(mpc.reveal(gradients), (2 * SMALL[:2],) * 2)


@pytest.mark.parametrize("size", [0, 10**6], ids=["rolled", "unrolled"])
@pytest.mark.slow
def test_a_carry_may_hold_both_kinds(size, monkeypatch):
    def program(x):
        def step(state, _):
            wide, narrow, late = state
            return (wide * narrow + wide, 4 - abs(narrow) / 4, late * wide / (wide + 1)), wide

        return lax.scan(step, (sk.floating(jnp.ones(2)), x, x), None, 30)

    monkeypatch.setattr(stepping, "_UNROLLED_SIZE", size)
    x = np.float32([1, 2])
    assert_close(fixed.secure(program)(x), program(x), 1e-4)


@pytest.mark.parametrize("bad", [1e20, np.nan, np.inf])
def test_the_check_follows_a_float_into_fixed_point(bad):
    with pytest.raises(sk.RangeError):
        sk.secure(lambda x: sk.floating(sk.fixed(x)) * 2)(np.float32([1, bad]))


def test_real_parties_use_floats_and_say_nothing(capsys):
    cluster = new_cluster()

    def play(name):
        with sk.connect(cluster, name) as mpc:
            return mpc.reveal(mpc.run(jnp.square, mpc.input("bob", lambda: np.float32(3e15))))

    assert in_threads(play) == [pytest.approx(9e30)] * 3
    assert "overflow" not in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "floats"), [({}, True), ({"ring": 128}, True), ({"fraction_bits": 20}, False)]
)
def test_giving_fraction_bits_asks_for_fixed_point(options, floats):
    with sk.simulate(**options) as mpc:
        assert is_float(mpc.input("alice", lambda: SMALL)) == floats


def test_a_reveal_that_skips_the_rounding_is_caught(monkeypatch):
    monkeypatch.setattr(rounding, "_size_rounded", rounding._size_as_it_is)
    monkeypatch.setattr("hal.ops.boundary.splitting", sk.runtime.engine.boundary.splitting.__wrapped__)
    with pytest.raises(AssertionError):
        test_what_is_opened_is_the_value_and_no_more()
