"""What every protocol must do, at its own interface and with no JAX. The references are Python's integers."""

import ast
import functools
import itertools
import math
import sys
from pathlib import Path

import numpy as np
import pytest

from examples import beaver
from protocols.costs import NETWORKS, Network
from protocols.defaults import Fraction, Polynomials
from protocols.registry import PROTOCOLS
from protocols.ring import BIT, RING64, RING128
from protocols.runtime import Graph, Program, traffic
from protocols.transports.simulator import Simulator

SHAPE = (3, 7)
KINDS = PROTOCOLS | {"beaver": beaver.Beaver}


class Bench:
    """Records one program on a protocol, with inputs from each party in turn."""

    def __init__(self, kind, party_count, ring, network=NETWORKS["wan"]):
        self.setting = kind, party_count, ring
        self.graph, self.ring, self.modulus = Graph(party_count), ring, 1 << ring.bits
        self.protocol = kind(self.graph, ring, network, 1 if kind.roles.has_helper else None)
        self._random, self._inputs = np.random.default_rng(ring.bits), []

    def numbers(self, bits, shape=SHAPE, signed=False):
        """Of every length up to `bits`, the extremes among them."""
        size = int(np.prod(shape))
        drawn = [int.from_bytes(self._random.bytes(16), "little") % (1 << bits) for _ in range(size)]
        drawn = [x >> int(self._random.integers(bits)) * (i % 2) for i, x in enumerate(drawn)]
        numbers = np.array([0, 1, (1 << bits) - 1, 1 << (bits - 1), *drawn][:size], object)
        signs = self._random.choice([-1, 1] if signed else [1], size).astype(object)
        return self._random.permutation(numbers * signs).reshape(shape)

    def encoded(self, numbers, ring=None):
        return (ring or self.ring).constant(np.asarray(numbers, object).tolist())

    def share(self, numbers, ring=None, owner=None):
        owner = len(self._inputs) % len(self.graph.parties) if owner is None else owner
        array = self.encoded(numbers, ring)
        self._inputs.append((self.graph.argument(array.shape, frozenset({owner})), array))
        return self.protocol.share(ring or self.ring, self._inputs[-1][0], owner)

    def run(self, tensors):
        program = Program(self.graph, [tensor for tensor, _ in self._inputs], tensors)
        simulator = Simulator(len(self.graph.parties), False)

        def converse(party):
            party.kept = kept(*self.setting).get(party.rank, {})
            return program.replay(party, [x if party.rank in at.holders else None for at, x in self._inputs])

        held = simulator.execute({}, converse)
        assert simulator.traffic == traffic(program.rehearse())
        return held

    def open(self, x, width=None):
        held = self.run([self.protocol.reveal(x, self.graph.parties, width or x.ring.bits)])
        first, *others = (integers(held[party][0]) for party in self.graph.parties)
        assert first.shape == x.shape and all(np.array_equal(first, other) for other in others)
        return first

    def expect(self, x, wanted, width=None):
        modulus = 1 << (width or x.ring.bits)
        np.testing.assert_array_equal(self.open(x, width), np.asarray(wanted).astype(object) % modulus)

    def signed(self, x):
        return (self.open(x) + self.modulus // 2) % self.modulus - self.modulus // 2


@functools.cache
def kept(kind, party_count, ring):
    """What the set-up step leaves each party."""
    bench = Bench(kind, party_count, ring)
    tensors = {**bench.protocol.set_up(), **bench.protocol.set_up_wide()}
    program = Program(bench.graph, [], list(tensors.values()))
    results = Simulator(party_count, False).execute({}, lambda party: program.replay(party, []))
    return {rank: dict(zip(tensors, own)) for rank, own in results.items()}


def integers(array):
    array = np.asarray(array)
    return np.array([int.from_bytes(x.tobytes(), "little") for x in array.ravel()], object).reshape(
        array.shape
    )


def around_powers_of_two(width, signed):
    near = {2**place + step for place in range(width + 1) for step in (-2, -1, 0, 1)} | {3 << (width - 2)}
    return np.array(
        [sign * n for n in sorted(near) if 0 <= n < 2**width for sign in (1, -1)[: 1 + signed]] * 4, object
    )


def settings():
    for name, kind in KINDS.items():
        for more, ring in ((0, RING64), (0, RING128), (1, RING64)):
            count = kind.roles.fewest + more
            if count <= (kind.roles.most or count):
                yield pytest.param((kind, count, ring), id=f"{name}-{count}-{ring.bits}")


@pytest.fixture(params=list(settings()))
def b(request):
    return Bench(*request.param)


def test_this_suite_needs_no_jax():
    for module in (sys.modules[__name__], beaver):
        imports = [
            n for n in ast.parse(Path(module.__file__).read_text()).body if "Import" in type(n).__name__
        ]
        assert not {"jax", "spu_kernels", "hal"} & set(
            " ".join(map(ast.unparse, imports)).replace(".", " ").split()
        )


@pytest.mark.parametrize("binary", [False, True])
def test_ring_operations(b, binary):
    p, ring = b.protocol, BIT if binary else b.ring
    x, y, c = (b.numbers(ring.bits) for _ in range(3))
    sx, sy, public = b.share(x, ring), b.share(y, ring), p.constant(ring, b.encoded(c, ring))
    b.expect(public, c)
    b.expect(p.subtract(p.add(sx, public), sy), x + c - y)
    b.expect(p.multiply(p.multiply(sx, public), p.multiply(sy, p.multiply(sx, sx))), x**3 * y * c)
    b.expect(p.linear(lambda a: ring.sum(a, (0,)), SHAPE[1:], [p.multiply(sx, sy)]), (x * y).sum(0))
    b.expect(p.move(lambda a, z, at: np.stack([a[at], z[0]]), (2, 7), [sx, sy], [2]), [x[2], y[0]])


@pytest.mark.parametrize("shape", [(), (0,), (2, 0)])
def test_scalars_and_empty_arrays(b, shape):
    x = np.full(shape, 5, object)
    square = b.protocol.multiply(b.share(x), b.share(x))
    b.expect(b.protocol.field(square, 1, 4), x * x >> 1 & 7 if shape else 4)


def test_a_reveal_goes_to_its_receivers_at_its_width(b):
    x = b.numbers(b.ring.bits)
    held = b.run([b.protocol.reveal(b.share(x), [1], 12)])
    assert [rank for rank, [array] in held.items() if array is not None] == [1]
    np.testing.assert_array_equal(integers(held[1][0]), x % 4096)


def test_stored_shares(b):
    x, p = b.numbers(b.ring.bits), b.protocol
    stored = p.stored_shares(p.multiply(b.share(x), b.share(x)))
    copies = math.prod(p.stored_shape)
    total = sum(integers(own).reshape(copies, *SHAPE).sum(0) for [own] in b.run([stored]).values())
    np.testing.assert_array_equal(total % b.modulus, copies * x * x % b.modulus)
    b.expect(p.from_stored_shares(b.ring, stored), x * x)


@pytest.mark.parametrize("ready", [False, True])
def test_parts(b, ready):
    x, p = b.numbers(b.ring.bits), b.protocol
    parts = p.parts(p.multiply(b.share(x), b.share(x)), ready)
    assert [part.holders for part in parts] == p.part_holders(ready)
    held = b.run(parts)
    whole = p.reconstruct(b.ring, [held[party] for party in b.graph.parties])
    np.testing.assert_array_equal(integers(whole), x * x % b.modulus)
    b.expect(p.multiply(p.from_parts(b.ring, parts), b.share(x)), x**3)


@pytest.mark.parametrize("batches", [(2, 2), (1, 2), (2, 1)])
def test_contract(b, batches):
    x, y = b.numbers(b.ring.bits, (batches[0], 3, 5)), b.numbers(b.ring.bits, (batches[1], 5, 4))
    b.expect(b.protocol.contract(b.share(x), b.share(y)), x @ y)
    b.expect(b.protocol.contract(b.protocol.constant(b.ring, b.encoded(x)), b.share(y)), x @ y)


def test_contract_a_vector_with_a_large_input(b):
    x, y = b.numbers(b.ring.bits, (1, 1, 5)), b.numbers(b.ring.bits, (1, 5, 16))
    for owner in b.protocol.graph.parties:
        small, large = b.share(x), b.share(y, owner=owner)
        b.expect(b.protocol.contract(small, large), x @ y)
        small, large = (
            b.protocol.move(lambda a: a.swapaxes(1, 2), (1, z.shape[2], z.shape[1]), [z])
            for z in (small, large)
        )
        b.expect(b.protocol.contract(large, small), (x @ y).swapaxes(1, 2))


@pytest.mark.parametrize("zeros", [2, 46])
def test_truncate(b, zeros):
    bits = b.ring.bits
    x, numerator, nudge = b.numbers(bits - 2, signed=True), b.numbers(bits - zeros, (7,)) << zeros, 1 << 52
    fraction = Fraction(b.encoded(numerator), zeros, nudge)
    b.expect(b.protocol.truncate(b.share(x), fraction, True), x * numerator + nudge >> bits)
    excess = b.signed(b.protocol.truncate(b.share(x), fraction, False)) - (x * numerator >> bits)
    assert set(excess.flat) <= {0, 1} and not excess[x * numerator % b.modulus == 0].any()


@pytest.mark.parametrize("width", [1, 2, 13, 64])
def test_bits_and_comparisons(b, width):
    x, p, limits = b.numbers(b.ring.bits), b.protocol, [b.numbers(width), np.array(0, object)]
    x[0] <<= width - 1
    b.expect(p.bits(b.share(x), width), [x >> i for i in range(width)])
    b.expect(p.is_zero(b.share(x), width), x % (1 << width) == 0)
    b.expect(p.field(b.share(x), width // 3, width), x % (1 << width) >> width // 3)
    b.expect(p.signs(b.share(x), list(map(b.encoded, limits)), width), [x - t >> width - 1 for t in limits])


def test_signs_that_ignore_low_bits(b):
    x = b.numbers(12, signed=True)
    [got] = b.open(b.protocol.signs(b.share(x), [b.encoded(0)], 14, 5))
    assert np.all((got == (x < 0)) | (got == (x + 32 < 0)))


def test_less_unsigned(b):
    x, y = b.numbers(b.ring.bits), b.numbers(b.ring.bits)
    y[0] = x[0]
    b.expect(b.protocol.less_unsigned(b.share(x), b.share(y)), x < y)


def test_first_sign(b):
    words = np.array(list(itertools.product([-15, -1, 0, 1, 15], [-(2**40), 0, 3], [-1, 0, 1])), object).T
    wanted = [next((word < 0 for word in column if word), False) for column in words.T]
    b.expect(b.protocol.first_sign(list(map(b.share, words)), [5, 42, 2], 100), wanted)


@pytest.mark.parametrize("count", [1, 2, 5, 19])
def test_all_and_convert(b, count):
    bits = 1 - np.eye(count, count + 2, dtype=int)
    b.expect(b.protocol.convert(b.protocol.all(b.share(bits, BIT))), bits.all(0))


@pytest.mark.parametrize("narrow", [False, True])
@pytest.mark.parametrize(
    ("signed", "exact", "latency"),
    [(False, False, 1e3), (True, False, 1e3), (True, False, 0), (True, True, 0)],
)
@pytest.mark.one_in(3)
def test_leading_bit(b, signed, exact, latency, narrow):
    b, width = Bench(*b.setting, Network(latency, 1e8)), 21 if narrow else b.ring.bits - 2
    x = around_powers_of_two(width, signed)
    bits = b.open(b.protocol.leading_bit(b.share(x), width, signed, exact))
    code = sum(bit << place for place, bit in enumerate(bits))
    assert all(1 << n <= 2 * abs(v) < 4 << n if v else n == 0 for v, n in zip(x, code))
    bits = b.open(b.protocol.leading_bit(b.share(x), width, signed, exact, ignored=9))
    code = sum(bit << place for place, bit in enumerate(bits))
    assert all(1 << n + 8 <= abs(v) < 4 << n + 8 if n > 1 else abs(v) < 4 << 9 for v, n in zip(x, code))


@pytest.mark.parametrize(("binary", "rows"), [(False, 64), (False, 256), (True, 64), (True, 256)])
def test_one_hot_and_look_up(b, binary, rows):
    x, p, table = np.arange(-rows, rows).astype(object), b.protocol, b.numbers(b.ring.bits, (rows, 2))
    b.expect(p.one_hot(b.share(x), 4, 11, BIT if binary else b.ring), x[..., None] % 16 == np.arange(11))
    index = p.bits(b.share(x), rows.bit_length() - 1) if binary else b.share(x)
    for entry, column, width in zip(p.look_up(index, b.encoded(table), [64, 9]), table.T, [64, 9]):
        b.expect(entry, column[(x % rows).astype(int)], width)


def test_split(b):
    bits = b.ring.bits
    x, edges = around_powers_of_two(bits - 2, signed=True), [0, 15, 30, bits - 4, bits]
    held = b.run([b.protocol.reveal(digit, [0], bits) for digit in b.protocol.split(b.share(x), edges)])[0]
    digits = [(integers(digit) + b.modulus // 2) % b.modulus - b.modulus // 2 for digit in held]
    np.testing.assert_array_equal(sum(digit << low for digit, low in zip(digits, edges)), x)
    assert all(abs(digit).max() < 1 << high - low for digit, low, high in zip(digits, edges, edges[1:]))


def test_piecewise(b):
    """The square of x / 2^10, whose pieces agree wherever they overlap."""
    x, rows = b.numbers(15), np.arange(64).astype(object)
    table = np.stack([rows * rows << 50, 2 * rows << 10, np.full(64, 1 << 10, object)], 1)
    squares = b.signed(b.protocol.piecewise(b.share(x), 10, Polynomials(b.encoded(table), 40, 20)))
    assert abs(squares - (x * x << 30)).max() < 1 << 38


@pytest.mark.parametrize("count", [2, 13, 32])
@pytest.mark.one_in(2)
def test_shuffle(b, count):
    x = np.arange(40 * count).reshape(40, count).astype(object)
    p, shuffle = b.protocol, b.protocol.shuffle(40, count)
    wide = b.share(np.stack([x, 3 * x], -1))
    moved = shuffle.apply(wide), shuffle.apply(b.share(x % 2, BIT))
    numbers, odd = map(integers, b.run([p.reveal(each, [0], each.ring.bits) for each in moved])[0])
    np.testing.assert_array_equal(np.sort(numbers[..., 0]), x)
    np.testing.assert_array_equal([numbers[..., 1], odd], [3 * numbers[..., 0], numbers[..., 0] % 2])
    assert len(set(numbers[:, 0, 0] % count)) > count // 4 + 1 - (count == 2) / 2
    b.expect(shuffle.undo(moved[0]), np.stack([x, 3 * x], -1))


@pytest.mark.parametrize("name", ["masked", "four_party", "beaver"])
def test_the_stated_costs_are_within_a_factor_of_two(name):
    def measured(gadget):
        b, size = Bench(KINDS[name], max(KINDS[name].roles.fewest, 3), RING64), 4096
        p = b.protocol

        def new(ring=RING64):
            parts = [b.graph.argument((1, size), holders) for holders in p.part_holders(True)]
            return p.from_parts(ring, parts)

        total = traffic(Program(b.graph, [], p.parts(gadget(p, new), True)).rehearse())
        return p.costs, np.array([total.rounds, 8 * total.bytes / size])

    for field, gadget in {
        "comparison": lambda p, new: p.signs(new(), [RING64.zeros(())], 64),
        "selection": lambda p, new: p.multiply(p.convert(new(BIT)), new()),
        "shuffle": lambda p, new: p.shuffle(1, 4096).apply(new()),
    }.items():
        costs, actual = measured(gadget)
        assert np.all(abs(np.log2(actual / getattr(costs, field))) <= 1), (field, actual)


@pytest.mark.parametrize("name", PROTOCOLS)
def test_integers_and_bits_pass_between_the_rings(name):
    b = Bench(PROTOCOLS[name], PROTOCOLS[name].roles.fewest, RING64)
    protocol, wide = b.protocol, b.protocol.wide
    x, y, bits = b.numbers(62, signed=True), b.numbers(62, signed=True), b.numbers(1)
    product = wide.multiply(*(protocol.widened(b.share(each)) for each in (x, y)))
    b.expect(product, x * y)
    assert set((b.signed(protocol.upper_word(product)) - (x * y >> 64)).ravel()) <= {0, 1}
    bit, table = b.share(bits, BIT), b.numbers(128, (64, 1))
    for each in (protocol, wide):
        assert each.convert(bit).ring is each.ring
        b.expect(each.convert(bit), bits)
    [entry] = wide.look_up(b.share(x), b.encoded(table, RING128), [128])
    b.expect(entry, table[(x % 64).astype(int), 0])
