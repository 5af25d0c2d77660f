"""The masked protocol's gadgets behind the common interface."""

import copy
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from protocols.boolean import comparators
from protocols.boolean.circuit import Circuit
from protocols.boolean.planes import bit_planes
from protocols.costs import Cost, Costs, Network
from protocols.defaults import Fraction, Polynomials, Shuffle
from protocols.differences import Differences, Words
from protocols.interface import ArrayFunction, Roles
from protocols.masked import boundary, form, keys, lookup, products, ranges, trees
from protocols.masked.dealt import Dealt
from protocols.masked.evaluation import evaluate
from protocols.masked.form import Form, Term
from protocols.masked.one_hot import one_hot
from protocols.masked.parties import Parties
from protocols.masked.reserved import Reserved
from protocols.masked.secret import Hidden
from protocols.masked.shuffle import shuffle
from protocols.ranges import RangeTest
from protocols.ring import BIT, IntegerRing, Ring
from protocols.runtime import Data, Graph, Group, Shape, Tensor


def costs(network: Network, party_count: int, ring_bits: int, prepared: bool = False) -> Costs:
    """Rounded from the table in docs/protocol.md, with the openings that usually come before a gadget."""
    row_bits = 1 if party_count == 3 else ring_bits
    if prepared:
        return Costs(network, Cost(2, 100), Cost(1, 130), Cost(3, 192), 4, 2, 128, 8, row_bits)
    return Costs(network, Cost(3, 400), Cost(1, 320), Cost(3, 256), 70, 64, 128, 8, row_bits)


class Masked(Differences[Hidden]):
    roles = Roles(fewest=3, has_helper=True)

    def __init__(self, graph: Graph, ring: IntegerRing, network: Network, helper: int) -> None:
        super().__init__(graph, ring, network, helper)
        self.parties = Parties(graph, network, helper)
        self.reservations = Reserved(self.parties)

    @property
    def costs(self) -> Costs:
        return costs(self.network, len(self.graph.parties), self.ring.bits, self.graph.is_ahead())

    def _in_ring(self, ring: IntegerRing) -> "Masked":
        twin = copy.copy(self)
        twin.ring = ring
        return twin

    def plan_for(self, network: Network) -> None:
        self.network = self.parties.network = network

    def constant(self, ring: Ring, public: Data) -> Hidden:
        return Hidden(Form(self.parties, ring, public.shape, public), public)

    def _derive(
        self, rebuild: Callable[..., Form], function: Any, shape: Shape, secrets: Any, publics: Any = ()
    ) -> Hidden:
        """A linear step: `function` on arrays, and `rebuild` on forms."""
        if all(secret.public is not None for secret in secrets):
            value = self.graph.local(function, shape, *(secret.public for secret in secrets), *publics)
            return self.constant(secrets[0].ring, value)
        return Hidden.derived(rebuild, secrets)

    def move(self, function: ArrayFunction, shape: Shape, secrets: Any, publics: Any = ()) -> Hidden:
        moved = self._derive(
            lambda *forms: form.move(function, shape, forms, publics), function, shape, secrets, publics
        )
        moved.movement = function, publics
        if len(secrets) == 1 and secrets[0].plain:
            owner, plain = secrets[0].plain
            moved.plain = owner, self.graph.local(function, shape, plain, *publics)
        return moved

    def linear(self, function: ArrayFunction, shape: Shape, secrets: Any, publics: Any = ()) -> Hidden:
        return self._derive(
            lambda *forms: form.linear(function, shape, forms, publics), function, shape, secrets, publics
        )

    def add(self, x: Hidden, y: Hidden) -> Hidden:
        return self._derive(form.add, x.ring.add, x.shape, [x, y])

    def subtract(self, x: Hidden, y: Hidden) -> Hidden:
        if y not in x.differences:  # a comparison and the selection after it open theirs once
            operands = (
                [self.constant(x.ring, x.ring.zeros(x.shape)), y.differences[x]]
                if x in y.differences
                else [x, y]
            )
            x.differences[y] = self._derive(form.subtract, x.ring.subtract, x.shape, operands)
        return x.differences[y]

    def multiply(self, x: Hidden, y: Hidden) -> Hidden:
        for secret, other in ((x, y), (y, x)):
            if other.public is not None:
                rebuild = functools.partial(form.times_public, factor=other.public)
                return self._derive(rebuild, x.ring.multiply, x.shape, [secret], [other.public])
        return Hidden(products.multiply(x, y))

    def _contract(self, x: Hidden, y: Hidden) -> Hidden:
        shape = self.ring.matmul_shape(x.shape, y.shape)
        if products.is_better_by_elements(x, y, math.prod(shape) * x.shape[2]):
            return super()._contract(x, y)
        return Hidden(products.contract(x, y))

    def _words(self, x: Hidden, width: int | None = None) -> Words:
        clean = x.clean(width)
        return clean.known_or_zero, clean.mask_or_zero.value

    def _difference(self, ring: Ring, m: Data, r: Data) -> Hidden:
        return Hidden(Form(self.parties, ring, m.shape, m, Dealt(self.parties, ring, r)))

    def _unwrapped(self, scaled: Words, words: Words, fraction: Fraction) -> Hidden:
        """The helper deals the top bit of r, so no other message is needed."""
        ring, parties, (m, r), top = self.ring, self.parties, words, self.ring.bits - 1
        one = ring.constant(1)

        def may_wrap(m: np.ndarray, numerator: np.ndarray) -> np.ndarray:
            return ring.multiply(ring.subtract(ring.shift_right(m, top), one), numerator)

        upper_half = Dealt(parties, ring, self.graph.local(ring.shift_right, r.shape, r, top))
        wrap = Term(
            self.graph.local(may_wrap, m.shape, m, fraction.numerator), upper_half, fraction.trailing_zeros
        )
        return Hidden(Form(parties, ring, m.shape, scaled[0], Dealt(parties, ring, scaled[1]), (wrap,)))

    def _evaluate(self, circuit: Circuit, known: Data, mask: Data, shape: Shape) -> Hidden:
        return Hidden(evaluate(self.parties, circuit, known, mask, shape))

    def _tree(self, mask: Data, width: int, size: int, words: int = 1) -> comparators.Tree:
        return trees.choose_tree(self.parties.prices(mask), width, size, words)

    def _keys_pay(self, mask: Data, width: int, places: int = 1) -> bool:
        """For a comparison. Unprepared, they would pay for a few elements only, which seldom come alone."""
        by_circuit, _ = trees.quickest_tree(self.parties.prices(mask), width, mask.size, places)
        return (
            self.graph.is_ahead(mask)
            and keys.seconds(self.parties, mask, width, mask.size, places) < by_circuit
        )

    def _lowered(self, m: Data, thresholds: Data) -> Data:
        """[threshold, ...]: m less each."""
        shape = (thresholds.shape[0], *m.shape)
        spare = (slice(None), *[None] * (len(shape) - len(thresholds.shape)))
        return self.graph.local(lambda m, each: self.ring.subtract(m, each[spare]), shape, m, thresholds)

    def signs(self, x: Hidden, thresholds: Sequence[Data], width: int, ignored: int = 0) -> Hidden:
        m, r = self._words(x, width)
        if not self._keys_pay(r, width - ignored - 1, len(thresholds)):
            return super().signs(x, thresholds, width, ignored)
        shape = (len(thresholds), *np.broadcast_shapes(*(each.shape for each in thresholds)))
        stacked = self.graph.local(lambda *each: np.stack(np.broadcast_arrays(*each)), shape, *thresholds)
        return Hidden(
            keys.signs(self.parties, self.ring, self._lowered(m, stacked), r, range(ignored, width))
        )

    def _by_keys(self, words: Words, span: range, equal: bool) -> Hidden:
        m = self._lowered(words[0], self.ring.zeros((1,)))
        return self._at(Hidden(keys.compare_words(self.parties, self.ring, m, words[1], span, equal)), 0)

    def _borrows(self, words: Words, ends: Sequence[int], low: int = 0) -> list[Hidden]:
        if not all(self._keys_pay(words[1], end - low) for end in ends):
            return super()._borrows(words, ends, low)
        return [self._by_keys(words, range(low, end), equal=False) for end in ends]

    def is_zero(self, x: Hidden, width: int) -> Hidden:
        words = self._words(x, width)
        if not self._keys_pay(words[1], width):
            return super().is_zero(x, width)
        return self._by_keys(words, range(width), equal=True)

    def leading_bit(self, x: Hidden, width: int, signed: bool, exact: bool, ignored: int = 0) -> Hidden:
        """With keys, x is compared with every power of two, of either sign."""
        (m, r), count = self._words(x, width + 2), width - ignored
        by_circuit, _ = trees.quickest_tree(self.parties.prices(r), count, x.size, words=2)
        # Its circuit has a layer more than a comparison's.
        if keys.seconds(self.parties, r, width + 1, x.size, 2 * count) > by_circuit + self.network.latency:
            return super().leading_bit(x, width, signed, exact, ignored)
        powers = [1 << place for place in range(ignored, width)]
        lowered = self._lowered(m, self.ring.constant([*powers, *(1 - power for power in powers)]))
        below = Hidden(keys.signs(self.parties, self.ring, lowered, r, range(width + 2)))
        is_within = self.add(self._at(below, np.s_[:count]), self._at(below, np.s_[count:]))
        return self._counted(self._plus(is_within, BIT.constant(1)))

    def excess(self, tests: Sequence[RangeTest]) -> Hidden:
        return Hidden(ranges.excess(self.parties, self.ring, tests))

    def excess_time(self, x: Hidden, width: int) -> int:
        is_clean = not x.cost(width)
        return max(x.clean(width).time, not self.graph.is_ahead()) if is_clean else x.opening_time

    def all(self, bits: Hidden) -> Hidden:
        parties, (count, *rest) = self.parties, bits.shape
        if count == 1:
            return self._at(bits, 0)
        size, r = bits.size // count, self._words(bits)[1]
        by_circuit, fan_in = trees.quickest_fan_in(parties.prices(r), count, size)
        if keys.seconds(parties, r, count, size) < by_circuit:
            m, r = (bit_planes(self.graph, each) for each in self._words(bits))
            flipped = self.graph.local(lambda m: ~m[:, None], (count, 1, m.shape[1]), m)
            return self._at(Hidden(keys.compare(parties, flipped, r, tuple(rest), equal=True)), 0)
        groups = -(-count // fan_in)
        fan_in = -(-count // groups)
        # A bit that appears twice changes no AND.
        members = np.minimum(np.arange(fan_in * groups), count - 1).reshape(fan_in, groups)
        grouped = self.move(lambda a: a[members], (fan_in, groups, *rest), [bits])
        known, mask = (bit_planes(self.graph, each) for each in self._words(grouped))
        level = self._evaluate(comparators.conjunction(fan_in), known, mask, (groups, *rest))
        return self.all(self._at(level, 0))

    def convert(self, bit: Hidden) -> Hidden:
        if self.ring not in bit.as_integer:
            if bit.public is not None:
                integer = self.constant(self.ring, bit.form.local(self.ring.from_integers, bit.public))
            elif bit.movement and len(bit.parents) == 1 and bit.parents[0].size <= bit.size:
                function, publics = bit.movement
                integer = self.move(function, bit.shape, [self.convert(bit.parents[0])], publics)
            else:
                integer = Hidden(products.convert(bit.clean(), self.ring))
            bit.as_integer[self.ring] = integer
        return bit.as_integer[self.ring]

    def one_hot(self, x: Hidden, width: int, count: int, ring: Ring) -> Hidden:
        return Hidden(one_hot(x.clean(width), width, count, ring))

    def shuffle(self, rows: int, count: int) -> Shuffle:
        return shuffle(self.parties, rows, count)

    def look_up(self, index: Hidden, table: np.ndarray, widths: Sequence[int]) -> list[Hidden]:
        clean = index.clean(min(index.ring.bits, len(table).bit_length() - 1))
        return list(map(Hidden, lookup.look_up(self.ring, clean, table, widths)))

    def times_entry(self, x: Hidden, index: Hidden, table: np.ndarray, widths: Sequence[int]) -> list[Hidden]:
        product, *others = super().times_entry(x, index, table, widths)
        clean = index.clean(min(index.ring.bits, len(table).bit_length() - 1))
        if lookup.is_wide(self.ring, clean, x.size, len(table), weights=2, saved_words=1):
            product = Hidden(lookup.times_entry(self.ring, x.clean(), clean, table[:, :1]))
        return [product, *others]

    def piecewise(self, x: Hidden, low: int, polynomials: Polynomials) -> Hidden:
        clean = x.clean(low + len(polynomials.coefficients).bit_length() - 1)
        return Hidden(lookup.piecewise(self.ring, clean, low, polynomials))

    def share(self, ring: Ring, data: Tensor, owner: int) -> Hidden:
        secret = Hidden(boundary.share(self.parties, ring, data, owner))
        secret.plain = None if owner == self.helper else (owner, self.graph.at(owner, data))
        return secret

    def reveal(self, x: Hidden, receivers: Sequence[int], width: int) -> Tensor:
        return boundary.reveal(x.form, receivers, width)

    def additive_shares(self, x: Hidden) -> Tensor:
        return boundary.fresh_shares(x.form)

    def from_additive_shares(self, ring: Ring, shares: Tensor) -> Hidden:
        return self.from_parts(ring, [self.graph.local(ring.negate, shares.shape, shares)])

    def is_ready(self, x: Hidden) -> bool:
        return x.form.is_clean and x.form.mask_or_zero.is_shared

    def parts(self, x: Hidden, ready: bool) -> list[Tensor]:
        if not ready:
            return [boundary.raw_shares(x.form)]
        clean = x.clean()
        known = self.graph.each(x.shape, dict.fromkeys(self.parties.computing, clean.known_or_zero))
        return [known, clean.mask_or_zero.everywhere()]

    def part_holders(self, ready: bool) -> list[Group]:
        parties = frozenset(self.graph.parties)
        return [frozenset(self.parties.computing), parties] if ready else [parties]

    def from_parts(self, ring: Ring, parts: Sequence[Tensor]) -> Hidden:
        additive = boundary.from_raw_shares(self.parties, ring, parts[-1])
        if len(parts) == 1:
            return Hidden(additive)
        mask = Dealt(self.parties, ring, additive.mask_or_zero.value, additive.shares)
        return Hidden(Form(self.parties, ring, additive.shape, parts[0], mask))

    def reconstruct(self, ring: Ring, parts: Sequence[Sequence[Any]]) -> np.ndarray:
        leader, helper = parts[self.parties.computing[0]], parts[self.parties.helper]
        if len(leader) == 1:
            return ring.negate(ring.add_all(*(own[0] for own in parts)))
        return ring.subtract(leader[0], helper[1])
