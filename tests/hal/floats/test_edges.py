"""Where another order of work, or a spare place, could turn JAX's answer into a NaN."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import spu_kernels as sk
from spu_kernels.versions import enable_x64
from tests.hal.floats.test_accuracy import assert_same, pairs, secure

FACTORS = np.float32([1e-30, 1e-5, 1e30, 1e30, 1e-20])


def repeatedly(count, factor):
    return lambda x: lax.fori_loop(0, count, lambda _, carry: carry * factor, x)


def restarting(x):
    return lax.scan(lambda c, x: (jnp.where(x == 7, x, c * x),) * 2, x[0], x[1:])[1]


@pytest.mark.parametrize(
    ("function", "x"),
    [
        (repeatedly(1000, 1.1), np.float32([0, 1e-10])),
        (repeatedly(200, 0.5), np.float32([1e30])),
        (repeatedly(20, 2), np.float16([0, 0.01])),
        (jnp.cumprod, FACTORS),
        (lambda x: lax.scan(lambda c, x: (c * x, c), 1.0, x), FACTORS),
        (restarting, FACTORS),
        (lambda x: jnp.prod(x) * 1e30 * 1e30, np.float32([3, 5])),
    ],
)
def test_a_partial_product_may_leave_the_range(function, x):
    plain = np.cumprod if function is jnp.cumprod else function  # some versions of JAX multiply in a tree
    for got, wanted in zip(*map(jax.tree.leaves, (secure(function, check=True)(x), plain(x)))):
        np.testing.assert_allclose(got, wanted, 1e-4)


@pytest.mark.parametrize("dtype", [np.int8, np.int32, np.int64, np.uint64])
def test_a_cast_to_an_integer_saturates(dtype):
    with enable_x64(True):
        x = np.float64([np.inf, -np.inf, 1e20, -1e20, np.nan, -3.5, 100])
        np.testing.assert_array_equal(secure(lambda x: x.astype(dtype))(x), jnp.asarray(x).astype(dtype))


@pytest.mark.parametrize("ring", [64, 128])
def test_equal_terms_cancel(ring):
    x, y = np.random.default_rng(0).lognormal(size=(2, 200)).astype(np.float32)
    differences = secure(
        lambda x, y: [x * y - y * x, 1 - x / x, 1 - jnp.exp(0 * x), 1 - jnp.cos(0 * x)], ring=ring
    )
    assert_same(np.array(differences(x, y)), np.zeros((4, 200)))


SMALL = np.float32(np.geomspace(1e-12, 0.1, 400))


@pytest.mark.parametrize(
    ("function", "x"),
    [
        (jnp.exp, -SMALL),
        (lambda x: 1 / jnp.exp(x), SMALL),
        (lambda x: 1 / jnp.cosh(x), SMALL),
        (lambda x: jnp.cos(x) ** 2, np.concatenate([SMALL, np.pi + SMALL])),
        (jnp.sin, np.pi / 2 - SMALL),
        *[(f, np.linspace(2, 40, 400)) for f in (jnp.tanh, jax.nn.sigmoid, lax.erf)],
    ],
)
def test_a_function_stays_within_its_bound(function, x):
    assert np.all(secure(lambda x: jnp.sqrt(1 - function(x)))(np.float32(x)) >= 0)


def test_the_sign_of_zero():
    def function(x, y):
        return jnp.stack(
            [jnp.maximum(x, y), jnp.minimum(x, y), jax.nn.relu(x), lax.reduce_precision(x, 5, 10)]
        )

    args = pairs(np.float32([0, -0.0, 1, np.nan]))
    got, wanted = secure(function)(*args), function(*args)
    np.testing.assert_array_equal(got, wanted)
    assert_same(got[-1], wanted[-1])
    if np.signbit(jnp.maximum(*pairs(np.float32([0, -0.0])))).sum() > 1:
        pytest.skip("in this version of JAX, the larger of 0 and -0 depends on their order")
    assert_same(got, wanted)


@pytest.mark.parametrize("name", ["float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float4_e2m1fn"])
def test_a_dtype_without_infinity_holds_no_more_than_it_shows(name):
    if not hasattr(jnp, name):
        pytest.skip("this JAX lacks the dtype")
    x = np.float32([470, 1000, -1e6, 10, -0.0, 2])

    def function(x):
        return x.astype(getattr(jnp, name)).astype(np.float32)

    assert_same(secure(function)(x), function(x))


def test_the_check_judges_a_huge_float():
    with pytest.warns(sk.PrecisionWarning):
        sk.secure(lambda x: sk.floating(x * 1e-6) * 1e20, numbers="fixed")(np.float32([1, 0.5]))


def test_a_session_of_floats_is_not_advised_to_use_floats():
    with pytest.raises(sk.RangeError, match=r"do not pass it through sk\.fixed"):
        secure(sk.fixed, check=True)(np.float32([1e20]))
