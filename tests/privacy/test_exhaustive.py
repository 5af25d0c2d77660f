"""On a ring of a few bits: every secret, under every value of every mask, gives exactly the same views."""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pytest

from protocols.defaults import Fraction
from protocols.masked import products
from protocols.masked.secret import Hidden
from protocols.ring import BIT
from tests.privacy.structure import Leak
from tests.privacy.tiny import PARTIES, Enumeration, TinyRing

Z4, Z8, Z16 = map(TinyRing, (2, 3, 4))
QUARTER = Fraction(Z16.constant(4), trailing_zeros=2)
SMALL = [(x % 16,) for x in range(-3, 4)]


class Case(NamedTuple):
    ring: TinyRing
    inputs: list  # the ring and owner of each; party 2 is the helper
    gadget: Callable
    answers: Callable  # the results allowed
    ending: str = "open"
    domain: list | None = None


def sign(protocol, x):
    return protocol.move(lambda bits: bits[0], x.shape, [protocol.signs(x, [x.ring.zeros(())], x.ring.bits)])


def multiply(protocol, x, y):
    return protocol.multiply(x, y)


def contract(protocol, x, y):
    return Hidden(products.of_clean(x.ring.multiply, x.shape, x.clean(), y.clean()))


def contract_with_input(protocol, x, y):
    return Hidden(products.with_input(x.ring.multiply, x.shape, x.clean(), y))


def narrow_opening(protocol, x):
    return protocol.is_zero(protocol.multiply(x, x), 1)


def is_two(protocol, x):
    return protocol.move(lambda marks: marks[:, 2], x.shape, [protocol.one_hot(x, 2, 4, BIT)])


def second_bit(protocol, x):
    return protocol.move(lambda bits: bits[1], x.shape, [protocol.bits(x, 3)])


def quarters(x):
    signed = (x + 8) % 16 - 8
    return [signed // 4 % 16, -(-signed // 4) % 16]


CASES = {
    "inputs": Case(
        Z4, [(Z4, 0), (Z4, 1), (Z4, 2)], lambda p, x, y, z: p.add(p.add(x, y), z), lambda *xs: [sum(xs) % 4]
    ),
    "product": Case(Z4, [(Z4, 0), (Z4, 1)], multiply, lambda x, y: [x * y % 4]),
    "product of three": Case(
        Z4, [(Z4, 0), (Z4, 1)], lambda p, x, y: p.multiply(p.multiply(x, y), x), lambda x, y: [x * y * x % 4]
    ),
    "contraction": Case(Z4, [(Z4, 1), (Z4, 2)], contract, lambda x, y: [x * y % 4]),
    "contraction with an input": Case(Z4, [(Z4, 2), (Z4, 1)], contract_with_input, lambda x, y: [x * y % 4]),
    "revealed contraction with an input": Case(
        Z4, [(Z4, 1), (Z4, 0)], contract_with_input, lambda x, y: [x * y % 4], "reveal"
    ),
    "revealed product": Case(Z8, [(Z8, 0), (Z8, 1)], multiply, lambda x, y: [x * y % 8], "reveal"),
    "product with the helper's input": Case(
        Z4, [(Z4, 0), (Z4, 2)], multiply, lambda x, y: [x * y % 4], "reveal"
    ),
    "and": Case(Z4, [(BIT, 0), (BIT, 2)], multiply, lambda x, y: [x & y], "reveal"),
    "bit times value": Case(
        Z4, [(BIT, 0), (Z4, 1)], lambda p, b, x: p.multiply(p.convert(b), x), lambda b, x: [b * x], "reveal"
    ),
    "narrow opening": Case(Z8, [(Z8, 0)], narrow_opening, lambda x: [x % 2 == 0]),
    "truncation": Case(Z16, [(Z16, 0)], lambda p, x: p.truncate(x, QUARTER, False), quarters, "open", SMALL),
    "exact truncation": Case(
        Z16, [(Z16, 1)], lambda p, x: p.truncate(x, QUARTER, True), lambda x: quarters(x)[:1], "keep", SMALL
    ),
    "sign": Case(Z16, [(Z16, 1)], sign, lambda x: [x >= 8], "keep"),
    "revealed sign": Case(Z8, [(Z8, 0)], sign, lambda x: [x >= 4], "reveal"),
    "one-hot vector": Case(Z8, [(Z8, 1)], is_two, lambda x: [x % 4 == 2], "reveal"),
    "decomposition": Case(Z8, [(Z8, 2)], second_bit, lambda x: [x >> 1 & 1], "keep"),
    "zero test": Case(Z16, [(Z16, 0)], lambda p, x: p.is_zero(x, 4), lambda x: [x == 0], "keep"),
}


def assert_exactly_private(case):
    enumeration = Enumeration(case.ring, case.gadget, case.inputs, case.ending)
    views = {}  # by a party and all that it may know
    for secrets in case.domain or itertools.product(*(range(1 << ring.bits) for ring, _ in case.inputs)):
        results, seen = enumeration.run(*secrets)
        assert np.isin(results, case.answers(*secrets)).all()
        for party in PARTIES:
            own = tuple(x for x, (_, owner) in zip(secrets, case.inputs) if owner == party)
            known = party, own, int(results[0]) if case.ending == "reveal" else None
            if not np.array_equal(views.setdefault(known, seen[party]), seen[party]):
                raise Leak(f"the view of party {party} depends on the secret")


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_views_are_identically_distributed(case):
    assert_exactly_private(case)
