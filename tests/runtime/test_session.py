"""Sessions, options and errors, as users meet them."""

import collections
import copy

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import spu_kernels as sk
from tests.support import assert_close, every_protocol, grid

Pair = collections.namedtuple("Pair", "left right")


@every_protocol
@pytest.mark.parametrize("owner", ["alice", "bob", "carol"])
def test_a_pytree_goes_in_and_comes_out(options, owner):
    tree = {
        "real": [grid(0, 2, 3), np.float16(1.5), jnp.ones(2, jnp.bfloat16), np.complex64([1 - 2j])],
        "whole": (np.int8([-128, 127]), np.uint32([2**32 - 1]), None, {3: np.array([True, False])}),
        "empty": np.zeros((0, 2), np.float32),
    }
    with sk.simulate(**options) as mpc:
        shared = mpc.input(owner, lambda: tree)
        for receiver in (None, "bob", "carol"):
            assert_close(mpc.reveal(shared, to=receiver), tree, 0, 0)
        assert_close(mpc.reveal(mpc.run(lambda x: x, shared)), tree, 0, 0)


def test_other_pytrees_need_an_example():
    with sk.simulate() as mpc:
        with pytest.raises(sk.UnsupportedError, match="like="):
            mpc.input("alice", lambda: Pair(1.0, 2))
        with pytest.raises(sk.ConfigError, match="structure"):
            mpc.input("alice", lambda: Pair(1.0, 2), like=[0, 0, 0])
        assert mpc.reveal(mpc.input("alice", lambda: Pair(1.0, 2), like=Pair(0, 0))) == Pair(1.0, 2)


def test_public_arguments_may_steer_python():
    def program(x, count, table, *, mode):
        return {"twice": jnp.tile(x, count), "once": x}[mode] * table[0]

    with sk.simulate() as mpc:
        x = mpc.input("alice", lambda: np.float32([1, 2]))
        for factor in (2, 3):
            result = mpc.run(program, x, 2, np.float32([factor]), mode="twice")
            assert mpc.reveal(result).tolist() == [factor, 2 * factor] * 2


def test_a_changed_closure_is_not_served_from_the_cache():
    weights = np.float32([1, 2])
    with sk.simulate() as mpc:
        x = mpc.input("alice", lambda: np.float32([1, 1]))

        def program(x):
            return x * weights

        first = mpc.run(program, x)
        weights[0] = 5
        assert np.array(mpc.reveal([first, mpc.run(program, x)])).tolist() == [[1, 2], [5, 2]]


def test_a_changed_callback_is_not_served_from_the_cache():
    def scaled_by(factor):
        return lambda x: (
            x * jax.pure_callback(lambda: np.float32(factor), jax.ShapeDtypeStruct((), np.float32))
        )

    assert [sk.secure(scaled_by(factor))(np.float32(1)) for factor in (2, 3)] == [2, 3]


def test_a_long_chain_of_linear_steps_compiles():
    def program(x):
        y = x * x
        for _ in range(1500):
            y = y[::-1] + 1
        return y * x, y > 1502

    x = np.float32([1, 2])
    assert_close(sk.secure(program, numbers="fixed")(x), (np.float32([1501, 3008]), np.array([False, True])))


def test_secure_shares_everything_not_marked_public():
    def program(x, y, scale=1):
        return x * y * scale

    assert sk.secure(program)(np.uint8([3]), 2, scale=sk.public(2)).dtype == np.uint8
    assert sk.secure(program)(np.float32(3), sk.public(2.0), scale=4.0) == 24
    assert sk.cost(program, np.float32(3), sk.public(2.0), numbers="fixed").bytes == 0
    assert sk.cost(program, jax.ShapeDtypeStruct((), np.float32), 2.0).bytes > 0


def test_a_public_result_stays_exact():
    with sk.simulate() as mpc:
        tiny, x = mpc.run(lambda x: (jnp.float32(1e-9), x), mpc.input("alice", lambda: np.float32(1e9)))
        assert mpc.reveal(tiny) == np.float32(1e-9)
        assert mpc.reveal(mpc.run(jnp.multiply, tiny, x)) == pytest.approx(1, abs=1e-4)


@every_protocol
def test_a_result_costs_a_later_run_one_opening_at_most(options):
    def step(w):
        return jax.nn.relu(w @ w) * 0.25

    w = grid(0, 4, 4)
    options = options | {"numbers": "fixed"}
    with sk.simulate(**options) as mpc:
        shared = mpc.run(step, mpc.input("bob", lambda: w))
        before = mpc.traffic
        shared = mpc.run(step, shared)
        assert (mpc.traffic - before).rounds <= sk.cost(step, w, **options).rounds + 1
        assert_close(mpc.reveal(shared), step(step(w)))


def test_a_shared_value_shows_only_its_type():
    with sk.simulate() as mpc:
        x = mpc.input("alice", lambda: np.float32([123456, 2]))
        assert (repr(x), x.shape, x.dtype) == ("Shared(float32[2])", (2,), np.float32)
        assert copy.deepcopy({"x": x})["x"] is x
        for misuse in (np.asarray, bool, lambda x: mpc.run(lambda: jnp.asarray(x))):
            with pytest.raises(sk.UnsupportedError, match="is secret"):
                misuse(x)
    with sk.simulate() as other, pytest.raises(sk.UnsupportedError, match="another session"):
        other.reveal(x)


def test_a_primitive_without_a_kernel_names_the_users_line():
    with pytest.raises(sk.UnsupportedError, match=r"test_session.py:\d+.*nextafter"):
        sk.secure(lambda x: lax.nextafter(x, x + 1))(np.float32(1))


def test_python_cannot_branch_on_a_secret():
    with pytest.raises(sk.UnsupportedError, match=r"test_session.py:\d+.*jnp.where"):
        sk.secure(lambda x: x if x > 0 else -x)(np.float32(1))


@pytest.mark.parametrize(
    ("loader", "error", "message"),
    [
        (np.ones(2), sk.UnsupportedError, "lambda"),
        (lambda: np.array(["a"]), sk.UnsupportedError, "only booleans and numbers"),
        (lambda: np.int64([2**40]), sk.RangeError, "jax_enable_x64"),
        (lambda: np.ma.masked_less([1, 2], 2), sk.RangeError, "masked"),
        (lambda: np.broadcast_to(0.0, (2**16, 2**16)), sk.UnsupportedError, "limit"),
    ],
)
def test_unusable_inputs_are_refused(loader, error, message):
    with sk.simulate() as mpc, pytest.raises(error, match=message):
        mpc.input("alice", loader)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"parties": ("a", "b")}, "three or more"),
        ({"parties": ("a", "b", "a")}, "different"),
        ({"parties": "abc"}, "names"),
        ({"helper": "dave"}, "helper must be one of"),
        ({"ring": 32}, "64, 128"),
        ({"fraction_bits": 40}, "fraction_bits"),
        ({"fraction_bit": 20}, "did you mean 'fraction_bits'"),
        ({"protocol": "aby3"}, "masked"),
        ({"network": "dialup"}, "wan"),
        ({"max_loop_steps": -1}, "max_loop_steps"),
        ({"check": "no"}, "check"),
    ],
)
def test_a_bad_option_is_named(options, message):
    with pytest.raises(sk.ConfigError, match=message):
        sk.simulate(**options)


def test_an_unknown_party_is_named():
    with sk.simulate() as mpc, pytest.raises(sk.ConfigError, match="'Alice'"):
        mpc.input("Alice", lambda: 1)
