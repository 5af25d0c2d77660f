"""Ring arithmetic against Python's big integers."""

import math
import operator
import random
from fractions import Fraction

import numpy as np
import pytest

from protocols.ring import BIT, PLANES, RING64, RING128, bits_to_planes, planes_to_bits

pytestmark = pytest.mark.filterwarnings("error")
integer_rings = pytest.mark.parametrize("ring", [RING64, RING128], ids=repr)
modular_rings = pytest.mark.parametrize("ring", [BIT, RING64, RING128], ids=repr)
all_rings = pytest.mark.parametrize("ring", [BIT, PLANES, RING64, RING128], ids=repr)

# The last two look like signalling NaNs, which a floating-point move must not alter.
EDGE_WORDS = [0, 1, 2**32 - 1, 2**32, 2**63 - 1, 2**63, 2**64 - 1, 0x7FF0000000000001, 0xFFF0000000000001]


def integers(x):
    """The reference form of an array: Python integers in the same shape."""
    x = np.asarray(x)
    data, size = x.tobytes(), x.itemsize
    values = [int.from_bytes(data[i : i + size], "little") for i in range(0, len(data), size)]
    return np.array(values, object).reshape(x.shape)


def check(ring, actual, expected):
    assert isinstance(actual, np.ndarray)
    assert actual.dtype == ring.dtype
    assert actual.shape == np.shape(expected)
    assert integers(actual).ravel().tolist() == [int(n) % 2**ring.bits for n in np.ravel(expected)]


def sample(ring, *shape, seed=0):
    """A read-only random array."""
    data = random.Random(f"{shape} {seed}").randbytes(ring.random_size(math.prod(shape)))
    return ring.from_random(np.frombuffer(data, np.uint8), shape)


def edges(ring):
    highs = EDGE_WORDS if ring.bits == 128 else [0]
    return ring.constant([low + (high << 64) for low in EDGE_WORDS for high in highs])


def operands(ring):
    x = sample(ring, 6, 70)
    scalar = x[1, 2]
    return [
        edges(ring),
        x,
        x.copy(),
        x.T,
        x[::-2, ::3],
        x[:0],
        scalar,
        np.asarray(scalar),
        ring.zeros((2, 3)),
    ]


def pairs(ring):
    x, y = sample(ring, 6, 70), sample(ring, 6, 70, seed=1)
    return [
        (edges(ring)[:, None], edges(ring)),
        (x, y.copy()),
        (x.T, y[::-1].T),
        (x, y[0, 0]),
        (x[0, 0], y),
        (x[0, 0], y[0, 0]),
        (x[:0], y[0]),
        (np.broadcast_to(x[0], (6, 70)), y[:, :1]),
        np.broadcast_arrays(x[0].copy(), y[:1].copy()),
    ]


def each(function, *arrays):
    return np.asarray(np.frompyfunc(function, len(arrays), 1)(*map(integers, arrays)), object)


@modular_rings
def test_arithmetic(ring):
    for x, y in pairs(ring):
        before = x.tobytes(), y.tobytes()
        check(ring, ring.add(x, y), each(operator.add, x, y))
        check(ring, ring.subtract(x, y), each(operator.sub, x, y))
        check(ring, ring.multiply(x, y), each(operator.mul, x, y))
        check(ring, ring.negate(x), each(operator.neg, x))
        check(ring, ring.add_all(x), integers(x))
        check(ring, ring.add_all(x, x, y, x), each(lambda a, b: 3 * a + b, x, y))
        check(ring, ring.sum_of_products(x, x, x, y, y, y), each(lambda a, b: a * a + a * b + b * b, x, y))
        assert (x.tobytes(), y.tobytes()) == before


def test_planes_are_64_bits_side_by_side():
    for x, y in pairs(PLANES):
        check(PLANES, PLANES.add(x, y), each(operator.xor, x, y))
        check(PLANES, PLANES.subtract(x, PLANES.negate(y)), each(operator.xor, x, y))
        check(PLANES, PLANES.multiply(x, y), each(operator.and_, x, y))
        check(PLANES, PLANES.sum_of_products(x, y, x, x), each(lambda a, b: a & b ^ a, x, y))


@modular_rings
def test_constants(ring):
    for value in [0, -1, 3**200, -(3**200), [], [[1, -2], [2**64, 2**127 + 1]]]:
        check(ring, ring.constant(value), np.array(value, object))
    for shape in [(), (0, 2), (2, 3)]:
        check(ring, ring.zeros(shape), np.zeros(shape, object))


@modular_rings
@pytest.mark.parametrize("axes", [(), (0,), (-1,), (1,), (2, 0), (0, 1, 2)])
def test_sum(ring, axes):
    for x in [sample(ring, 3, 4, 5), sample(ring, 9, 1, 2).T, sample(ring, 2, 0, 3)]:
        check(ring, ring.sum(x, axes), np.asarray(integers(x).sum(axes), object))


@all_rings
def test_pack_keeps_only_the_low_bits(ring):
    for width in {1} if ring is BIT else range(ring.bits + 1):
        step = 1 if ring is BIT else (width + 7) // 8 * 8
        for x in [*operands(ring)[4:], edges(ring)]:
            kept = each(lambda a, width=width: a % 2**width, x)
            size = ring.packed_size(x.size, width)
            assert size == math.ceil(x.size * step / 64) * 8
            expected = sum(value << (i * step) for i, value in enumerate(kept.flat))
            packed = ring.pack(x, width)
            assert (packed.dtype, packed.shape) == (np.uint8, (size,))
            assert packed.tobytes() == expected.to_bytes(size, "little")
            check(ring, ring.unpack(packed, x.shape, width), kept)


@integer_rings
def test_full_width_packing_does_not_copy(ring):
    x = sample(ring, 4, 5)
    assert np.shares_memory(ring.unpack(ring.pack(x, ring.bits), x.shape, ring.bits), x)


@all_rings
def test_unpack_refuses_a_short_buffer(ring):
    with pytest.raises(ValueError, match="too few"):
        ring.unpack(np.zeros(8, np.uint8), (65,), 1)


@modular_rings
def test_to_planes(ring):
    for x in [*operands(ring), sample(ring, 512), sample(ring, 1100)]:
        values = integers(x).ravel()
        planes = [sum((value >> b & 1) << i for i, value in enumerate(values)) for b in range(ring.bits)]
        for width in {min(width, ring.bits) for width in (1, 5, 32, 33, 64, 65, 100, 128)}:
            actual = ring.to_planes(x, width)
            assert (actual.dtype, actual.shape) == (np.uint64, (width, math.ceil(x.size / 64)))
            assert actual.flags.c_contiguous
            assert [int.from_bytes(plane.tobytes(), "little") for plane in actual] == planes[:width]


@pytest.mark.parametrize("shape", [(0, 5), (2, 0), (1, 1), (3, 64), (3, 131)])
def test_bits_to_planes_and_back(shape):
    bits = sample(BIT, *shape[::-1]).T
    planes = bits_to_planes(bits)
    assert planes.shape == (shape[0], math.ceil(shape[1] / 64))
    for plane, row in zip(planes, bits.tolist()):
        assert int.from_bytes(plane.tobytes(), "little") == sum(bit << i for i, bit in enumerate(row))
    check(BIT, planes_to_bits(np.asfortranarray(planes), shape[1]), bits)


@integer_rings
def test_from_integers(ring):
    check(ring, ring.from_integers(np.array([True, False])), [1, 0])
    for dtype in "bBhHiIlLqQ":
        values = [np.iinfo(dtype).min, 0, 1, np.iinfo(dtype).max]
        check(ring, ring.from_integers(np.array(values, dtype)), np.array(values, object))
        check(ring, ring.from_integers(np.array(values, dtype)[0]), np.array(values[0], object))


@integer_rings
def test_bit_operations(ring):
    for x in operands(ring):
        check(RING64, ring.low_word(x), integers(x))
        for n in {0, 1, 31, 63, 64, ring.bits // 2 + 1, ring.bits - 1, ring.bits}:
            check(ring, ring.shift_left(x, n), each(lambda a, n=n: a << n, x))
            check(ring, ring.shift_right(x, n), each(lambda a, n=n: a >> n, x))
            check(ring, ring.low_bits(x, n), each(lambda a, n=n: a % 2**n, x))
            check(BIT, ring.bit(x, n), each(lambda a, n=n: a >> n, x))


@integer_rings
def test_less_and_multiply_high(ring):
    for x, y in pairs(ring):
        check(BIT, ring.less(x, y), each(operator.lt, x, y))
        check(ring, ring.multiply_high(x, y), each(lambda a, b: a * b >> ring.bits, x, y))


@integer_rings
@pytest.mark.parametrize("fraction_bits", [-5000, -950, -3, 0, 1, 18, 64, 100, 1074, 1100, 5000])
def test_encode_is_exact(ring, fraction_bits):
    generator = random.Random(0)
    values = [0.0, 0.5, 1.5, 2.5, 0.49999999999999994, 5e-324, 2.3e-308, 1.7e308, 2.0**63, 2.0**127]
    values += [math.ldexp(generator.random(), exponent) for exponent in range(-130, 190)]
    values += [-value for value in values]
    expected = [round(Fraction(value) * Fraction(2) ** fraction_bits) for value in values]
    check(ring, ring.encode(np.array(values), fraction_bits), np.array(expected, object))
    check(ring, ring.encode(np.float64(values[-1]), fraction_bits), np.array(expected[-1], object))


@integer_rings
def test_decode(ring):
    half = 2 ** (ring.bits - 1)
    for x in [*operands(ring), ring.constant([-1, -3, -(2**53) + 1])]:
        for fraction_bits in (-7, 0, 18, 700):
            expected = each(lambda a, f=fraction_bits: math.ldexp((a + half) % (2 * half) - half, -f), x)
            actual = ring.decode(x, fraction_bits)
            assert (actual.dtype, actual.shape) == (np.float64, x.shape)
            np.testing.assert_allclose(actual, expected.astype(float), rtol=2.0**-51)
    assert ring.decode(ring.constant([-1, 0]), -(10**30)).tolist() == [-math.inf, 0]


@integer_rings
def test_cumsum(ring):
    for x in [sample(ring, 3, 4, 5), sample(ring, 9, 1, 2).T, sample(ring, 2, 0, 3)]:
        for axis in (0, 1, -1):
            check(ring, ring.cumsum(x, axis), integers(x).cumsum(axis))


@integer_rings
@pytest.mark.parametrize("row_shape", [(), (0,), (2, 3)])
def test_segment_sum_drops_outside_segments(ring, row_shape):
    segments = np.array([2, -1, 0, 2, 4, 2**62, 3, -(2**63)])
    x = sample(ring, 8, *row_shape)[::-1]
    expected = np.array([integers(x)[segments == row].sum(0) for row in range(4)], object)
    check(ring, ring.segment_sum(x, segments, 4), expected)
    assert ring.segment_sum(x, segments, 0).shape == (0, *row_shape)


def layouts(x):
    yield x
    yield x.transpose(0, 2, 1).copy().transpose(0, 2, 1)
    yield np.repeat(x[:, ::-1], 2, axis=2)[:, ::-1, ::2]


@integer_rings
@pytest.mark.parametrize(
    ("b", "m", "k", "n"),
    [
        (0, 2, 2, 2),
        (1, 0, 3, 2),
        (2, 9, 0, 9),
        (1, 2, 3, 0),
        (1, 1, 1, 1),
        (50, 1, 32, 1),
        (2, 1, 37, 70),
        (2, 70, 37, 1),
        (1, 2, 300, 21),
        (1, 3, 9, 2100),
        (3, 9, 1, 17),
        (2, 13, 25, 16),
        (1, 7, 600, 9),
        (1, 300, 5, 11),
        (1, 33, 41, 35),
        (1, 67, 3, 261),
        (1, 32, 530, 32),
    ],
)
def test_matmul(ring, b, m, k, n):
    x, y = sample(ring, b, m, k), sample(ring, b, k, n, seed=1)
    expected = integers(x) @ integers(y)
    for left in layouts(x):
        for right in layouts(y):
            check(ring, ring.matmul(left, right), expected)


@integer_rings
@pytest.mark.parametrize(("m", "k", "n"), [(1, 40, 1), (1, 40, 50), (20, 700, 20), (32, 1100, 32)])
def test_matmul_of_broadcast_operands(ring, m, k, n):
    minus_one = ring.constant(-1)
    x, y = np.broadcast_to(minus_one, (3, m, k)), np.broadcast_to(minus_one, (1, k, n))
    check(ring, ring.matmul(x, y), np.full((3, m, n), k))


@integer_rings
def test_mismatched_shapes_are_refused(ring):
    with pytest.raises(ValueError, match="cannot multiply"):
        ring.matmul(ring.zeros((1, 2, 3)), ring.zeros((1, 4, 2)))
    with pytest.raises(ValueError, match="do not match"):
        ring.segment_sum(ring.zeros((3,)), np.zeros(2, np.int64), 1)
