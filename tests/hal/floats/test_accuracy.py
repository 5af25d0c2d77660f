"""Each function of secret floats, over the whole range and at its special values."""

import jax.numpy as jnp
import numpy as np
import pytest
import scipy.special as special
from jax import lax

import spu_kernels as sk
from benchmarks.yardstick.float_sweeps import ARITHMETIC, BINARY, FUNCTIONS, arguments, spread, worst_error
from spu_kernels.versions import enable_x64

SPECIAL = np.float32([0, -0.0, np.inf, -np.inf, np.nan, 1, -1, 2, -2, 0.5, 3, -3, 3e38, -3e38, 1.2e-38])


def secure(function, **options):
    return sk.secure(function, **{"check": False} | options)


def assert_same(got, wanted):
    """To the bit, the sign of a zero included."""
    np.testing.assert_array_equal(got, wanted)
    np.testing.assert_array_equal(np.signbit(got) | np.isnan(got), np.signbit(wanted) | np.isnan(wanted))


def pairs(values):
    return [x.ravel() for x in np.meshgrid(values, values)]


@pytest.mark.parametrize("name", FUNCTIONS)
def test_error_over_the_float32_range(name):
    args = arguments(name)
    error, where = worst_error(name, secure(FUNCTIONS[name][0])(*args), args)
    assert error <= 2.0 ** (-21 if name in ARITHMETIC else -18), where


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.slow
def test_special_values(name):
    function, args = FUNCTIONS[name][0], pairs(SPECIAL) if name in BINARY else [SPECIAL]
    got, wanted = secure(function, check=True)(*args), np.asarray(function(*args))
    np.testing.assert_allclose(got, wanted, 1e-4, 1e-6 if name == "lgamma" else 1e-37)
    np.testing.assert_array_equal(np.signbit(got[wanted == 0]), np.signbit(wanted[wanted == 0]))


@pytest.mark.parametrize("name", [*ARITHMETIC, "exp", "log", "sin", "rsqrt"])
def test_float64_keeps_48_bits(name):
    with enable_x64(True):
        args = arguments(name, 200, np.float64)
        error, where = worst_error(name, secure(FUNCTIONS[name][0])(*args), args)
    assert error <= 2.0**-48, where


def test_float64_is_refused_in_the_narrow_ring():
    with enable_x64(True):
        for run in (secure(jnp.exp, ring=64), sk.secure(sk.floating, numbers="fixed")):
            with pytest.raises(sk.UnsupportedError, match="ring=128"):
                run(np.ones(2))
        assert secure(jnp.linalg.norm, ring=64)(np.float32([3, 4])) == 5


@pytest.mark.parametrize(
    "options",
    [{"protocol": "plain"}, {"parties": tuple("abcd")}, {"ring": 128}, {"exact_truncation": True}],
    ids=str,
)
@pytest.mark.parametrize("name", [*ARITHMETIC, "exp", "log", "cos"])
def test_other_settings(name, options):
    args = arguments(name, 50)
    assert worst_error(name, secure(FUNCTIONS[name][0], **options)(*args), args)[0] <= 2.0**-21


def test_one_operation_is_rounded_as_in_ieee_before_anything_discrete():
    x, y = np.float32(np.arange(1, 2001) / 100), spread(3, 500)

    def program(x, y):
        return jnp.floor(x * 100), (x * 10).astype(int), x + y > y, x * y == y * x, jnp.round(x + 0.1)

    for got, wanted in zip(secure(program)(x, y), program(jnp.asarray(x), y)):
        np.testing.assert_array_equal(got, wanted)


def test_exact_results_are_exact():
    n = np.arange(1, 400, dtype=np.float32)
    results = secure(lambda n: (n * 7 / 7, n * n / n, jnp.sqrt(n * n), jnp.cbrt(n[:200] ** 3), n.cumsum()))(n)
    for got, wanted in zip(results, (n, n, n, n[:200], n.cumsum())):
        np.testing.assert_array_equal(got, wanted)


def test_a_value_less_its_own_extreme_has_one_sign():
    x = spread(4, 100) % 7
    low, high = secure(lambda x: (jnp.sqrt(x * 1.1 - (x * 1.1).min()), jnp.sqrt((x / 3).max() - x / 3)))(x)
    assert low.min() == 0 == high.min()


@pytest.mark.parametrize(
    "function",
    [lax.lt, lax.le, lax.gt, lax.ge, lax.eq, lax.ne, lax.rem, jnp.copysign, jnp.fmax],
    ids=lambda function: function.__name__,
)
def test_discrete_functions_of_two(function):
    x, y = (np.concatenate([own, spread(seed, 60)]) for seed, own in enumerate(pairs(SPECIAL[:-1])))
    got, wanted = secure(function)(x, y), np.asarray(function(x, y))
    np.testing.assert_array_equal(got, np.where(abs(wanted * 1.0) < 1.2e-38, 0, wanted))


DISCRETE = {
    "whole": lambda x: [jnp.floor(x), jnp.ceil(x), jnp.round(x), lax.round(x), jnp.trunc(x)],
    "tests": lambda x: [
        jnp.isnan(x),
        jnp.isinf(x * x),
        jnp.isfinite(x + x),
        jnp.signbit(x),
        jnp.sign(x),
        -x,
        abs(x),
    ],
    "integers": lambda x: [x.astype(dtype) for dtype in (jnp.int32, jnp.uint32, jnp.int8, jnp.uint8, bool)],
    "narrower": lambda x: [x.astype(jnp.bfloat16).astype(x.dtype), (x % 999 + 1).astype(jnp.float16)],
    "bits": lambda x: [x.view(jnp.int32), x.view(jnp.uint32).view(x.dtype), *jnp.frexp(x)],
    "orders": lambda x: [jnp.argsort(x), jnp.sort(x) + 0, x.argmax(), x.argmin(), x.min(), jnp.nanmax(x)],
    "scans": lambda x: [lax.cummax(x[::-1]), lax.cummin(x[::-1]), jnp.searchsorted(jnp.sort(x), x)],
}


@pytest.mark.parametrize("check", [False, True])
@pytest.mark.parametrize("name", DISCRETE)
@pytest.mark.slow
def test_discrete_functions_of_one(name, check):
    x = np.concatenate(
        [SPECIAL, np.arange(-8, 8, 0.25, np.float32), np.float32([2**31, -(2**31)]), spread(5, 50)]
    )
    for got, wanted in zip(secure(DISCRETE[name], check=check)(x), DISCRETE[name](jnp.asarray(x))):
        (assert_same if name in ("whole", "tests") else np.testing.assert_array_equal)(
            got, np.asarray(wanted)
        )


@pytest.mark.parametrize("dtype", [np.int8, np.int32, np.uint32, np.int64, np.uint64])
def test_integers_become_the_nearest_float(dtype):
    info = np.iinfo(dtype)
    random = (
        np.random.default_rng(0).integers(info.min, info.max, 200, dtype)
        >> np.arange(200, dtype=dtype) % 8 * 4
    )
    n = np.concatenate([np.array([0, 1, info.min, info.max], dtype), random])
    with enable_x64(True):
        assert secure(lambda n, wanted: n.astype(np.float32) == wanted, ring=64)(
            n, n.astype(np.float32)
        ).all()


def test_overflow_and_underflow_carry_on():
    x = np.float32([1e30, -1e30, 1e-30])

    def program(x):
        return x * x / x, x * x - x * x, 1 / (x * x), jnp.exp(x) / jnp.exp(x), x * x * 0

    for got, wanted in zip(secure(program)(x), program(jnp.asarray(x))):
        np.testing.assert_array_equal(got, wanted)


@pytest.mark.slow
def test_the_incomplete_gamma_function():
    a, ratio = pairs(np.float32([0.3, 0.5, 0.9, 1, 1.1, 1.5, 2, 4, 30, 150, 1000]))
    a, x = a[ratio < 5], (a * ratio)[ratio < 5]
    lower, upper = secure(lambda a, x: (lax.igamma(a, x), lax.igammac(a, x)))(a, x)
    np.testing.assert_allclose(lower, special.gammainc(a * 1.0, np.float64(x)), 2e-4, 1e-37)
    np.testing.assert_allclose(upper, special.gammaincc(a * 1.0, np.float64(x)), 2e-4, 1e-37)
