"""Products of secrets. None sends a message between computing parties until its result is opened.

These are Beaver's products (CRYPTO 1991) on masked values, as in ASTRA. Multiplying out terms is ours.
"""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from protocols.interface import ArrayFunction
from protocols.masked.dealt import Dealt
from protocols.masked.form import Form, Term
from protocols.masked.parties import Prices
from protocols.masked.secret import Hidden
from protocols.ring import IntegerRing
from protocols.ring.base import without_scratch
from protocols.runtime import Data, Shape, Tensor
from protocols.runtime.graph import Each

_MATRIX_SECONDS = 3e-10  # for each product of words in a matrix product
_LOPSIDED = 16  # times as large as the other factor, whose mask is then cheap to deal again
_MAX_CROSS_WORDS = 4  # dealt for each element of one product
_PRODUCT_SECONDS = 4e-8  # with terms, and its share of the sum


def multiply(x: Hidden, y: Hidden) -> Form:
    """Multiplies out the two forms. What only the helper knows, times the same, is a new dealt array."""
    left, right = _choose_forms(x, y)
    parties, ring, local = left.parties, left.ring, left.local

    def times(a: Data | None, b: Data | None) -> Any:
        return b if a is None else a if b is None else local(ring.multiply, a, b)

    def hidden_product(a: Dealt, b: Dealt) -> Dealt:
        return Dealt(parties, ring, local(lambda a, b: ring.negate(ring.multiply(a, b)), a.value, b.value))

    terms: dict[Any, Term] = {}

    def collect(key: Any, term: Term) -> None:
        if key in terms:  # as in a square
            twin = terms[key]
            coefficient = local(ring.add, twin.coefficient, term.coefficient)
            term = Term(coefficient, twin.dealt, min(twin.trailing_zeros, term.trailing_zeros))
        terms[key] = term

    for one, other in ((left, right), (right, left)):
        if one.known is not None:
            for coefficient, dealt, trailing_zeros in _hidden(other):
                collect(dealt, Term(times(one.known, coefficient), dealt, trailing_zeros))
    mask = None
    for (c, a, zeros_a), (d, b, zeros_b) in itertools.product(_hidden(left), _hidden(right)):
        if c is None and d is None:
            mask = hidden_product(a, b)
        elif zeros_a + zeros_b < ring.bits:
            collect(frozenset({a, b}), Term(times(c, d), hidden_product(a, b), zeros_a + zeros_b))

    known = None if left.known is None or right.known is None else times(left.known, right.known)
    return Form(parties, ring, left.shape, known, mask, tuple(terms.values())).with_few_terms()


def _hidden(form: Form) -> list[tuple[Data | None, Dealt, int]]:
    """The terms, and the mask as one more, whose coefficient None stands for 1."""
    return [*([(None, form.mask, 0)] if form.mask else []), *form.terms]


def _cross_bits(left: list[int], right: list[int], bits: int) -> int:
    """What the helper deals for each element, given the trailing zeros of the two forms' terms."""
    return sum(max(0, bits - a - b) for a in [0, *left] for b in [0, *right]) - bits


def _choose_forms(x: Hidden, y: Hidden) -> list[Form]:
    """Terms save a round but cost dealt cross terms; an operand is opened where that is the better deal."""
    secrets, bits = (x, y), x.ring.bits
    forms = [secret.form if secret.form.shares is None else secret.clean() for secret in secrets]
    for side in sorted(range(2), key=lambda side: -len(forms[side].terms)):
        own, other = ([term.trailing_zeros for term in forms[i].terms] for i in (side, 1 - side))
        if not own:
            continue
        cross = _cross_bits(own, other, bits)
        saved = (cross - _cross_bits([], other, bits)) * x.size
        delay = forms[side].time >= forms[1 - side].time
        prices = _prices(forms)
        if cross > _MAX_CROSS_WORDS * bits or prices.seconds(delay, secrets[side].cost(bits), -saved) < 0:
            forms[side] = secrets[side].clean()
    return forms


def _prices(forms: Sequence[Form]) -> Prices:
    return forms[0].parties.prices(*(dealt.value for form in forms for _, dealt, _ in _hidden(form)))


def is_better_by_elements(x: Hidden, y: Hidden, products: int) -> bool:
    """Prepared, a small contraction need not open its later operand: each product can take its terms."""
    late, early = sorted((x, y), key=lambda each: -each.form.time)
    if not late.form.terms or late.form.shares is not None or not late.cost(x.ring.bits):
        return False
    own, other = [[term.trailing_zeros for term in each.form.terms] for each in (late, early)]
    dealt = _cross_bits(own, other, x.ring.bits) * products
    work = _PRODUCT_SECONDS * products
    prices = _prices([x.form, y.form])
    return prices.is_ahead and prices.seconds(-1, -late.cost(x.ring.bits), dealt, work) < 0


def contract(x: Hidden, y: Hidden) -> Form:
    """Of matrices. The helper keeps the product of the masks as its own share."""
    ring: Any = x.ring
    shape = ring.matmul_shape(x.shape, y.shape)
    if y.plain and y.size >= _LOPSIDED * x.size:
        product = with_input(ring.matmul, shape, x.clean(), y)
    elif x.plain and x.size >= _LOPSIDED * y.size:
        product = with_input(lambda small, large: ring.matmul(large, small), shape, y.clean(), x)
    else:
        product = of_clean(ring.matmul, shape, x.clean(), y.clean())
    shares = product.shares.parts.values() if isinstance(product.shares, Each) else [product.shares]
    for each in (*shares, product.mask_or_zero.value):
        if isinstance(each, Tensor):
            each.extra_seconds = each.size * x.shape[-1] * _MATRIX_SECONDS * (ring.bits // 64) ** 2
    return product


def of_clean(function: ArrayFunction, shape: Shape, x: Form, y: Form) -> Form:
    """(m - r)(n - s) = rs - [r]n - m[s] + mn."""
    parties, ring = x.parties, x.ring
    r, s = x.mask_or_zero, y.mask_or_zero

    def share(is_leader: bool, m: np.ndarray, r: np.ndarray, n: np.ndarray, s: np.ndarray) -> np.ndarray:
        # The leader's mn joins a product that it must make anyway, through the smaller operand.
        if is_leader and (_is_blank(r), r.size) <= (_is_blank(s), s.size):
            r = ring.subtract(r, m)
        elif is_leader:
            s = ring.subtract(s, n)
        products = [function(a, b) for a, b in ((r, n), (m, s)) if not (_is_blank(a) or _is_blank(b))]
        return ring.add_all(*products) if products else ring.zeros(shape)

    operands = x.known_or_zero, r.shares(ring.bits), y.known_or_zero, s.shares(ring.bits)
    shares = parties.graph.local(share, shape, parties.is_leader, *operands)
    mask = parties.graph.local(lambda r, s: ring.negate(function(r, s)), shape, r.value, s.value)
    return Form(parties, ring, shape, mask=Dealt(parties, ring, mask), shares=shares)


def with_input(function: ArrayFunction, shape: Shape, x: Form, y: Hidden) -> Form:
    """(m - r) y = (m - q) y - (r - q) n + (r - q) s, where q is the share of r that y's owner draws.

    So each party keeps one array as large as y, and reads it once.
    """
    assert y.plain
    (owner, plain), parties, ring, graph = y.plain, x.parties, x.ring, x.parties.graph
    times, r = without_scratch(lambda *factors: function(*factors)), x.mask_or_zero.value
    dealt: Any = parties.deal(ring, r, ring.bits, drawer=owner)
    factors = {party: (graph.at(party, dealt), y.form.known) for party in parties.computing}
    factors[owner] = x.local(ring.subtract, graph.at(owner, dealt), x.known_or_zero), plain
    shares = graph.each(shape, {party: graph.local(times, shape, *own) for party, own in factors.items()})
    rest = x.local(ring.subtract, dealt.parts[owner], graph.at(parties.helper, r))
    mask = graph.local(times, shape, rest, y.form.mask_or_zero.value)
    return Form(parties, ring, shape, mask=Dealt(parties, ring, mask), shares=shares)


def _is_blank(share: np.ndarray) -> bool:
    """Whether this is `Ring.zeros`, as the share of another party's input is. That much is public."""
    return share.size > 1 and not any(share.strides) and not any(share.flat[:1].tobytes())


def convert(bit: Form, ring: IntegerRing) -> Form:
    """A clean bit m ^ r as the integer m - (2m - 1) r."""
    known = bit.local(ring.from_integers, bit.known_or_zero)
    sign = bit.local(lambda m: ring.add_all(m, m, ring.constant(-1)), known)
    mask = Dealt(bit.parties, ring, bit.local(ring.from_integers, bit.mask_or_zero.value))
    return Form(bit.parties, ring, bit.shape, known, terms=(Term(sign, mask),))
