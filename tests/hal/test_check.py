"""The observer that finds overflow in simulation."""

import inspect
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import spu_kernels as sk
from tests import fixed
from tests.fixed import assert_matches_jax
from tests.support import grid

LARGE = np.float32([1, 2e4])


def test_an_overflow_names_the_line_the_magnitude_the_limit_and_the_remedy():
    def program(x):
        square = x * x
        return square - 1

    line = inspect.getsourcelines(program)[1] + 1
    with pytest.raises(
        sk.RangeError, match=rf"test_check.py:{line} .*product reaches 4e\+08.*2\^26.*ring=128"
    ):
        fixed.secure(program)(LARGE)
    assert_matches_jax(program, LARGE, ring=128)
    assert_matches_jax(program, LARGE, fraction_bits=15)


def test_a_library_function_is_blamed_on_its_caller():
    with pytest.raises(sk.RangeError, match=r"test_check.py:\d+"):
        fixed.secure(jnp.multiply)(LARGE, LARGE)


@pytest.mark.parametrize("protocol", ["masked", "plain"])
@pytest.mark.parametrize(
    "program",
    [
        lambda x: x @ x,
        lambda x: x * 1e12,
        lambda x: x * 8e8 + x * 8e8,
        lambda x: jnp.tile(x * 8e8, 3).sum(),
        lambda x: (x * x > 0).any(),
        lambda x: (x * x).argmax(),
        lambda x: jnp.where(x * x > 5, 1, 2),
        lambda x: (x * x).astype(np.int32) + 1,
        lambda x: jnp.where(x > 5, -jnp.inf, x) * x,
    ],
)
def test_an_overflow_that_reaches_a_result_raises(program, protocol):
    with pytest.raises(sk.RangeError):
        fixed.secure(program, protocol=protocol)(LARGE)


def test_what_is_discarded_raises_nothing():
    assert_matches_jax(lambda x: (jnp.where(x < 100, x * x, x), jnp.where(x < 0, jnp.nan, x)), LARGE)
    assert_matches_jax(lambda x: (x * x)[0], LARGE, guard=False)


def test_a_selected_nan_is_zero_and_the_check_says_so():
    def program(x):
        return jnp.where(x > 5, jnp.nan, x)

    assert fixed.secure(program, check=False)(LARGE).tolist() == [1, 0]
    with pytest.raises(sk.RangeError, match="selects NaN"):
        fixed.secure(program)(LARGE)


def test_the_check_follows_values_from_run_to_run():
    with fixed.simulate() as mpc:
        x = mpc.run(lambda x: x * 100, mpc.input("alice", lambda: np.float32(200)))
        with pytest.raises(sk.RangeError):
            mpc.run(jnp.square, x)
        assert mpc.reveal(x) == 20_000


@pytest.mark.parametrize("factors", [(1e-3, 1e-3, 1e6), (1e-7, 1e3, 1e3)])
def test_an_underflow_that_ruins_a_result_warns(factors):
    with pytest.warns(sk.PrecisionWarning, match='numbers="float"'):
        fixed.secure(lambda a, b, c: a * b * c)(*np.float32(factors))
    assert_matches_jax(lambda a, b, c: a * b * c, *np.float32(factors), numbers="float")


@pytest.mark.parametrize(
    ("program", "args"),
    [
        (lambda x, w: jax.nn.sigmoid(x @ w), ([1, 150000], [0.5, 1.5e-6])),
        (lambda x: x @ np.float32([0.5, 1.5e-6]), ([1, 150000],)),
        (lambda x: (x + 1e-6) * 1e5, ([0, 0],)),
        (lambda x: x > 0, ([1e-7, 0],)),
        (lambda x: x * x, ([1e-3, 2e-3],)),
    ],
    ids=["input", "constant matrix", "added constant", "decision", "small result"],
)
def test_a_result_that_is_off_by_a_fiftieth_warns(program, args):
    with pytest.warns(sk.PrecisionWarning):
        fixed.secure(program)(*map(np.float32, args))


@pytest.mark.parametrize(
    ("program", "x"),
    [
        (lambda x: (x * x + 1, jnp.append(x * x, 1)), grid(0, 1000, scale=0.002)),
        (lambda x: ((x - x.mean()).sum(), (x / 3).sum() * 3 - x.sum()), grid(0, 2000) + np.float32(0.1)),
        (lambda x: x[0] + x[1] - x[2], np.float32([0.1, 0.2, 0.3])),
    ],
    ids=["beside larger entries", "totals that cancel", "decimals"],
)
def test_a_harmless_loss_is_quiet(program, x):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert_matches_jax(program, x, atol=1e-2)


def test_an_adam_update_is_warned_of_only_if_it_is_off():
    adam = pytest.importorskip("optax").adam(1e-3, eps=1e-3)
    gradient = np.float32([0.01, 0.03, 0.05, 0.3])

    def update(gradient):
        return adam.update(gradient, adam.init(gradient))[0]

    for _ in range(10):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            error = abs(fixed.secure(update)(gradient) - update(gradient)).max() / 0.000997
        assert abs(error - 0.02) < 1e-4 or bool(caught) == (error > 0.02)


def test_a_line_is_warned_of_once_by_the_name_of_its_leaf():
    with pytest.warns(sk.PrecisionWarning) as caught, fixed.simulate() as mpc:
        x = mpc.input("alice", lambda: np.float32([1e-3]))
        for _ in range(5):
            mpc.run(lambda x: {"same": x, "square": x * x, "cube": x * x * x}, x)
    assert len(caught) == 1 and "['cube']" in str(caught[0].message)


def test_an_empty_group_gets_advice_about_that():
    x, member = np.float32([1, 2]), np.zeros(2, bool)

    def mean(x, member):
        return (x * member).sum() / member.sum()

    with pytest.raises(sk.RangeError, match=r"empty group.*jnp.where") as error:
        fixed.secure(mean)(x, member)
    assert "Adam" not in str(error.value)
    assert fixed.secure(lambda x, member: jnp.where(member.any(), mean(x, member), 0))(x, member) == 0
    assert np.isnan(sk.secure(mean, numbers="float")(x, member))


def test_the_check_changes_no_result():
    x = grid(0, 100)
    on, off = (
        fixed.secure(lambda x: x * x * x, check=check, exact_truncation=True)(x) for check in (True, False)
    )
    np.testing.assert_array_equal(on, off)


@pytest.mark.parametrize("check", [True, False])
@pytest.mark.parametrize("bad", [np.nan, np.inf, -2e13])
def test_an_input_that_cannot_be_encoded_is_refused_without_being_quoted(bad, check):
    with fixed.simulate(check=check) as mpc, pytest.raises(sk.RangeError, match="bob's input") as refusal:
        mpc.input("bob", lambda: {"x": np.float32([123456, bad])})
    assert "123456" not in str(refusal.value)
