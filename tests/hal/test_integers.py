import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from spu_kernels.versions import enable_x64
from tests import fixed
from tests.fixed import assert_matches_jax
from tests.support import every_protocol

pytestmark = pytest.mark.filterwarnings("error::spu_kernels.PrecisionWarning")
SLOW = pytest.mark.slow
WIDTHS = pytest.mark.parametrize(
    ("dtype", "ring"),
    [
        pytest.param(dtype, ring, marks=() if (dtype, ring) in quick else SLOW)
        for quick in [{("int32", 64), ("uint64", 64), ("int8", 128)}]
        for dtype in ("int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64")
        for ring in (64, 128)
    ],
)


@pytest.fixture
def x64(dtype):
    with enable_x64(np.dtype(dtype).itemsize == 8):
        yield


def awkward(dtype, count=40, seed=0):
    """The ends of the range, the neighbours of zero, and random numbers of every length."""
    info, rng = np.iinfo(dtype), np.random.default_rng(seed)
    ends = [info.min, info.min + 1, info.max - 1, info.max, info.max // 2, info.max // 2 + 1]
    random = rng.integers(info.min, info.max, count, dtype) >> rng.integers(0, info.bits, count).astype(dtype)
    return np.concatenate([np.array(ends, dtype), np.array([-2, -1, 0, 1, 2, 3, 7]).astype(dtype), random])


def pairs(dtype, count=40):
    return [each.ravel() for each in np.meshgrid(awkward(dtype, count), awkward(dtype, count, seed=1))]


@WIDTHS
def test_bit_operations(dtype, ring, x64):
    def operations(x, y):
        counts = lax.population_count(x), lax.clz(x), lax.clz(x & 5), lax.population_count(x * y)
        return ~x, x & y, x | y, x ^ y, (x + y) & 6, (x & 3) | (y & 12), ~x ^ 9, (x ^ y) < y, counts

    assert_matches_jax(operations, *pairs(dtype, 8), ring=ring)


@WIDTHS
def test_shifts(dtype, ring, x64):
    width = np.iinfo(dtype).bits
    amounts = np.array([0, 1, 2, 5, width - 2, width - 1, width, width + 1, 127, -1, -128]).astype(dtype)
    x, amounts = (each.copy() for each in np.meshgrid(awkward(dtype, 8), amounts))

    def shifts(x, secret_amounts):
        return [
            shift(value, amount)
            for shift in (lax.shift_left, lax.shift_right_logical, lax.shift_right_arithmetic)
            for value, amount in [
                (x, secret_amounts),
                (x, amounts),
                (x.dtype.type(77), secret_amounts),
                (x ^ 1, x.dtype.type(3)),
                *((x * 3, x.dtype.type(places)) for places in (0, 3, width - 1, width)),
            ]
        ] + [(x << 3) | (x >> 5), (x >> 2) & 1]

    assert_matches_jax(shifts, x, amounts, ring=ring)


@WIDTHS
def test_division_by_secrets(dtype, ring, x64):
    x, y = pairs(dtype)
    multiples = x - np.fmod(x, np.where(y == 0, 1, y).astype(dtype))
    x, y = np.concatenate([x, multiples, multiples - 1]), np.tile(y, 3)
    assert_matches_jax(lambda x, y: (lax.div(x, y), lax.rem(x, y)), x, y, ring=ring)


@WIDTHS
def test_division_by_public_numbers(dtype, ring, x64):
    x, y = pairs(dtype)

    def quotients(x):
        return (
            lax.div(x, y),
            lax.rem(x, y),
            x // 10,
            x % 8,
            x % 10,
            (x * 3) % 127,
            x // 127,
            (x * 5) // 1,
            (x % 7) // 2,
            lax.div(y, x % 5),
        )

    assert_matches_jax(quotients, x, ring=ring)


@every_protocol
def test_division_as_python_has_it(options):
    x, y = np.int32([2000000, -7, 7, -7, 0, 5]), np.int32([1000000, 2, -2, -2, 3, 0])
    assert_matches_jax(lambda x, y: (divmod(x, y), x // -3, 100 % y, (x ^ y) >> (y & 3)), x, y, **options)


def test_a_chain_of_bit_operations_converts_once():
    def scramble(x, steps):
        for _ in range(steps):
            x = x ^ (x << 13)
            x = ~x ^ (x >> 17)
        return x

    x = awkward("uint32")
    assert_matches_jax(lambda x: scramble(x, 5), x)
    short, long = (fixed.cost(lambda x, steps=steps: scramble(x, steps), x) for steps in (1, 5))
    assert (long.rounds, long.bytes) == (short.rounds, short.bytes)


def test_public_divisors_are_cheap():
    x = jax.ShapeDtypeStruct((1000,), np.int32)
    by_public, by_secret = fixed.cost(lambda x: lax.div(x, 7), x), fixed.cost(lax.div, x, x)
    assert by_public.rounds <= 10 and by_secret.rounds <= 32
    assert fixed.cost(lambda x: (x // 7, x % 7, x % 2), x).rounds <= 5
    assert by_public.bytes < by_secret.bytes / 4


def test_bitwise_reductions():
    x = np.random.default_rng(0).integers(-99, 99, (3, 5), np.int32)
    operations = (-1, lax.bitwise_and), (0, lax.bitwise_or), (0, lax.bitwise_xor)
    assert_matches_jax(
        lambda x: [lax.reduce(y, *each, (1,)) for each in operations for y in (x, x & 7, x[:, :0])], x
    )


def test_integer_powers_wrap():
    x, n = np.int32([3, -3, 7, 0, 0, 2, -1]), np.int32([4, 21, 13, 0, 5, 31, 63])
    assert_matches_jax(lambda x, n: (x**n, x**13, jnp.power(2, n)), x, n)


def test_integers_are_cut_and_joined():
    def views(x):
        pieces = lax.bitcast_convert_type(x, np.int8)
        return x.view(np.uint32), pieces, x.view(np.uint16), lax.bitcast_convert_type(pieces ^ 1, np.uint32)

    assert_matches_jax(views, awkward("int32"))


@pytest.mark.parametrize(
    ("dtype", "ring"),
    [("float32", 64), *(pytest.param(*each, marks=SLOW) for each in [("float64", 128), ("float16", 64)])],
)
def test_floats_have_ieee_bits(dtype, ring, x64):
    x = np.array([0, 1, -1, 0.75, -1000.5, 2.0**-18, 3 * 2.0**-16, 60000, 1 - 2.0**-10], dtype)
    integer = np.dtype(f"i{x.itemsize}")

    def views(x, patterns):
        masked = jnp.where(x < 0, -jnp.inf, x)
        return x.view(integer), masked.view(integer), patterns.view(dtype), jnp.signbit(x), jnp.frexp(x)

    assert_matches_jax(views, x, x.view(integer), rtol=0, atol=0, ring=ring)


def test_the_sign_bit_costs_one_comparison():
    x = np.zeros(100, np.float32)
    assert fixed.cost(jnp.signbit, x).rounds <= fixed.cost(lambda x: x < 0, x).rounds + 3
