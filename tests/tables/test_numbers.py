"""The integer arithmetic beneath decimals and float64, run by JAX, against Python's and the processor's."""

import operator
import random
from fractions import Fraction

import jax.numpy as jnp
import numpy as np
import pytest

from spu_kernels.tables.numbers import arithmetic
from spu_kernels.tables.numbers.arithmetic import Exact
from spu_kernels.tables.numbers.doubles import Double
from spu_kernels.tables.numbers.wide import Wide
from spu_kernels.versions import enable_x64

pytestmark = pytest.mark.slow
COUNT = 20_000


@pytest.fixture(autouse=True)
def x64():
    with enable_x64(True):
        yield


def integers(seed, bits):
    """Of every length, and many with long runs of ones or zeros."""
    r = random.Random(seed)

    def one():
        length = r.randrange(bits)
        return r.choice(
            [r.getrandbits(length), sum(r.choice([-1, 1]) << r.randint(0, length) for _ in "abc")]
        )

    drawn = [r.choice([-1, 1]) * one() % (1 << bits) for _ in range(COUNT - 4)]
    half = 1 << bits - 1
    return np.array([(x + half) % (2 * half) - half for x in drawn] + [0, -1, -half, half - 1], object)


def wide(values, bits):
    return Wide.of(jnp.asarray(values.astype(np.int64)), bits) if bits <= 64 else Wide.constant(values)


def value(x):
    if isinstance(x, Double):
        return np.asarray(x.array(np.float64))
    if isinstance(x, Exact):
        return value(x.units) * Fraction(1, 10**x.places)
    total = sum(np.asarray(limb).astype(object) << 32 * i for i, limb in enumerate(x.carried.limbs))
    assert np.all((total >= -(1 << x.bits - 1)) & (total < 1 << x.bits - 1))
    return total


def doubles(seed, spread):
    r = np.random.default_rng(seed)
    drawn = np.ldexp(integers(seed, 54).astype(float), r.integers(-spread, spread + 1, COUNT))
    rare = r.choice([0, 1, -1, np.inf, -np.inf, np.nan, 1.7e308, 2.3e-308, 0.5, 2.5], COUNT)
    return np.where(r.random(COUNT) < 0.05, rare, drawn)


def double(values):
    return Double.of_array(jnp.asarray(values))


def flushed(x):
    return np.where(abs(x) < np.finfo(x.dtype).tiny, 0, x)


@pytest.mark.parametrize(("left", "right"), [(20, 33), (64, 64), (96, 8), (130, 65)])
def test_wide_integers_never_wrap(left, right):
    a, b = integers(0, left), integers(1, right)
    x, y = wide(a, left), wide(b, right)
    assert (value(x + y - (y - x)) == 2 * a).all()
    assert (value((x - y) * y * -1000) == (a - b) * b * -1000).all()
    for divisor in (7, 100, 86_400 * 10**6, 10**25):
        assert (value(x // divisor) == a // divisor).all()
    less, equal = x.compare(y)
    assert (less == (a < b)).all() and (equal == (a == b)).all()
    rows = operator.methodcaller("reshape", -1, 4)
    assert (value(x.mapped(rows).inner(y.mapped(rows))) == rows(a).T @ rows(b)).all()


@pytest.mark.parametrize("spread", [1, 40, 900])
@pytest.mark.parametrize("operation", [operator.add, operator.mul, operator.truediv])
def test_float64_has_the_processors_bits(operation, spread):
    a, b = doubles(2, spread), doubles(3, spread)
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(value(operation(double(a), double(b))), flushed(operation(a, b)))
        np.testing.assert_array_equal(double(a).array(np.float32), flushed(a.astype(np.float32)))


@pytest.mark.parametrize(("bits", "places"), [(20, 0), (64, 0), (170, 0), (52, 2), (64, 9), (110, 18)])
def test_a_decimal_becomes_the_nearest_float64(bits, places):
    units = integers(4, bits)
    found, lack = arithmetic.nearest(Exact(wide(units, bits), places))
    exact = units * Fraction(1, 10**places)
    errors = exact - np.array(list(map(Fraction, value(found))))
    assert (abs(errors) == [abs(x - Fraction(float(x))) for x in exact]).all()
    assert places or (np.sign(errors) == np.asarray(lack)).all()


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (arithmetic.floor, np.floor),
        (arithmetic.ceiling, np.ceil),
        (arithmetic.truncated, np.trunc),
        (lambda x: arithmetic.rounded(x, True), np.round),
    ],
)
def test_rounding_to_whole_numbers(ours, theirs):
    a, cents = doubles(5, 60), integers(6, 40)
    np.testing.assert_array_equal(value(ours(double(a))), theirs(a))
    assert (value(ours(Exact(wide(cents, 40), 2))) == theirs(cents.astype(float) / 100)).all()


@pytest.mark.parametrize(("left", "right"), [(45, 20), (96, 64)])
def test_quotients_and_remainders_of_decimals_are_exact(left, right):
    a, b = integers(7, left), integers(8, right) | 1
    x, y, tenth = Exact(wide(a, left), 2), Exact(wide(b, right), 1), Fraction(-1, 10)
    quotients, remainders = map(value, arithmetic.divmod_of(x, y))
    assert (quotients == a // (10 * b)).all() and (remainders * 100 == a % (10 * b)).all()
    assert (value(arithmetic.divmod_of(x, arithmetic.constant(tenth), tenth)[1]) * 100 == a % -10).all()


def test_those_of_float64_are_numpys():
    a = np.append(doubles(12, 3), [1.7, 1.0, 1e17, 5, -5])
    b = np.append(doubles(13, 3), [0.1, 0.1, 3, np.inf, np.inf])
    with np.errstate(all="ignore"):
        kept = (b != 0) & (abs(a / b) < 2**59) & (np.minimum(abs(a), abs(b)) > 1e-200)
        quotients, remainders = map(value, arithmetic.divmod_of(double(a[kept]), double(b[kept])))
        np.testing.assert_array_equal(remainders, (a % b)[kept])
        # NumPy rounds twice on the way to a quotient, which shows once that has more than 50 bits.
        np.testing.assert_allclose(quotients, (a // b)[kept], 2.0**-50)


def test_integers_compare_exactly_with_float64():
    a = integers(9, 64)
    b = (a + np.random.default_rng(0).integers(-2, 3, COUNT)).astype(float)
    less, equal = arithmetic.compare(Exact(wide(a, 64)), double(b))
    assert (less == (a < b.astype(object))).all() and (equal == (a == b.astype(object))).all()


@pytest.mark.parametrize("places", [1, 2, 6, 18])
def test_a_decimal_becomes_the_nearest_float32(places):
    units = integers(10, 64)[::20].tolist() + list(range(-3000, 3000))
    exact = np.array(units, object) * Fraction(1, 10**places)
    found = np.asarray(arithmetic.array(Exact(wide(np.array(units, object), 64), places), np.float32))
    nearest = exact.astype(float).astype(np.float32)
    assert (abs(found - nearest) <= abs(np.spacing(nearest))).all() and (found == nearest)[-6000:].all()


def test_roots_and_logarithms_keep_the_range_of_float64():
    a, whole = doubles(11, 900), np.arange(5000.0)
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(value(double(a).sqrt()), np.sqrt(a), 2.0**-40)
        np.testing.assert_allclose(double(a).log(), np.log(a), 3e-7, 2e-7)
    np.testing.assert_array_equal(value(double(whole**2).sqrt()), whole)
