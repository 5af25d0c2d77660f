"""Tables, digits and leading bits, at the edges that a sweep of a function seldom meets."""

import numpy as np
import pytest

from protocols.executor import Program
from protocols.graph import Graph
from protocols.masked import Masked
from protocols.network import Network
from protocols.plain import Plain
from protocols.ring import RING64, RING128
from protocols.simulator import Simulator
from tests.protocols.test_ring import integers, sample

FEW_BYTES, FEW_ROUNDS = Network(0, 1), Network(1e6, 1e9)
settings = pytest.mark.parametrize(
    ("ring", "protocol", "parties"),
    [
        (RING64, Masked, 3),
        pytest.param(RING128, Masked, 3, marks=pytest.mark.slow),
        pytest.param(RING64, Masked, 4, marks=pytest.mark.slow),
        (RING64, Plain, 3),
    ],
)


def run(gadget, numbers, ring, protocol, parties, network=FEW_BYTES):
    """The gadget's results as Python integers, on numbers under a uniform mask."""
    graph = Graph(parties, parties - 1)
    instance = protocol(graph, ring, network)
    x = instance.share(ring, graph.at(graph.helper, ring.constant(numbers)), graph.helper)
    program = Program(graph, [], [instance.reveal(y, [0], y.ring.bits) for y in gadget(instance, x)])
    results = Simulator(parties, graph.helper, False).execute({}, lambda seat: program.replay(seat, []))[0]
    return [result.astype(int) if result.dtype == bool else integers(result) for result in results]


def around_powers_of_two(width):
    near = {2**place + step for place in range(width + 1) for step in (-2, -1, 0, 1)} | {3 << (width - 2)}
    return sorted(n for n in near if 0 <= n < 2**width) * 8


@settings
@pytest.mark.parametrize(
    ("signed", "exact", "network"),
    [
        (False, False, FEW_ROUNDS),
        (True, False, FEW_ROUNDS),
        (True, False, FEW_BYTES),
        (True, True, FEW_BYTES),
    ],
)
@pytest.mark.parametrize("narrow", [False, True])
def test_leading_bit(ring, protocol, parties, signed, exact, network, narrow):
    width = 21 if narrow else ring.bits - 2
    numbers = around_powers_of_two(width)
    numbers += [-n for n in numbers] * signed
    [bits] = run(
        lambda p, x: [p.leading_bit(x, width, signed, exact)], numbers, ring, protocol, parties, network
    )
    for number, code in zip(numbers, ((1 << np.arange(len(bits))) @ bits).tolist()):
        assert code == 0 if number == 0 else 2**code <= 2 * abs(number) < 2 ** (code + 2), (number, code)


@settings
@pytest.mark.parametrize("rows", [64, 256])
def test_look_up_by_integer_and_by_bits(ring, protocol, parties, rows):
    table, indices = sample(ring, rows, 5), list(range(-rows, 2 * rows))
    widths = [ring.bits] * 4 + [8]

    def gadget(p, x):
        return p.look_up(x, table, widths) + p.look_up(p.bits(x, rows.bit_length() - 1), table, widths)

    expected = integers(table)[np.array(indices) % rows].T
    for column, wanted, width in zip(
        run(gadget, indices, ring, protocol, parties), [*expected] * 2, widths * 2
    ):
        assert list(column % 2**width) == list(wanted % 2**width)


@settings
def test_digits_are_small_and_add_up(ring, protocol, parties):
    numbers, edges = around_powers_of_two(ring.bits - 2), (0, 15, 30, ring.bits - 4, ring.bits)
    numbers += [-n for n in numbers]
    half = 1 << (ring.bits - 1)
    digits = [
        (d + half) % (2 * half) - half
        for d in run(lambda p, x: p.split(x, edges), numbers, ring, protocol, parties)
    ]
    assert list(sum(digit * 2**low for digit, low in zip(digits, edges))) == numbers
    for digit, low, high in zip(digits, edges, edges[1:]):
        assert np.abs(digit).max() < 2 ** (high - low)
