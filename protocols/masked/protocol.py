"""The masked protocol's gadgets behind the common interface."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from protocols.graph import Data, Graph, Shape, Tensor
from protocols.interface import ArrayFunction, Fraction, Polynomials, Protocol, Secret
from protocols.masked import boundary, comparators, form, leading, lookup, products, truncation
from protocols.masked.circuit import Layer
from protocols.masked.dealt import Dealt
from protocols.masked.evaluation import bit_planes, evaluate, integer_planes
from protocols.masked.form import Form
from protocols.masked.one_hot import one_hot
from protocols.masked.roles import Roles
from protocols.masked.secret import Shared
from protocols.masked.shuffle import MaskedShuffle
from protocols.network import Network
from protocols.ring import BIT, IntegerRing, Ring
from protocols.streams import Group


class Masked(Protocol):
    def __init__(self, graph: Graph, ring: IntegerRing, network: Network) -> None:
        super().__init__(graph, ring, network)
        self.roles = Roles(graph, network)

    def constant(self, ring: Ring, public: Data) -> Shared:
        return Shared(Form(self.roles, ring, public.shape, public), public)

    def _derive(
        self,
        rebuild: Callable[..., Form],
        function: ArrayFunction,
        shape: Shape,
        secrets: Sequence[Shared],
        publics: Sequence[Any] = (),
    ) -> Shared:
        """A linear step: `function` on arrays, and `rebuild` on forms."""
        if all(secret.public is not None for secret in secrets):
            value = self.graph.local(function, shape, *(secret.public for secret in secrets), *publics)
            return self.constant(secrets[0].ring, value)
        return Shared.derived(rebuild, secrets)

    def move(
        self, function: ArrayFunction, shape: Shape, secrets: Sequence[Shared], publics: Sequence[Any] = ()
    ) -> Shared:
        moved = self._derive(
            lambda *forms: form.move(function, shape, forms, publics), function, shape, secrets, publics
        )
        moved.movement = function, publics
        return moved

    def linear(self, function: ArrayFunction, shape: Shape, x: Shared, publics: Sequence[Any] = ()) -> Shared:
        return self._derive(
            lambda *forms: form.linear(function, shape, forms, publics), function, shape, [x], publics
        )

    def add(self, x: Shared, y: Shared) -> Shared:
        return self._derive(form.add, x.ring.add, x.shape, [x, y])

    def subtract(self, x: Shared, y: Shared) -> Shared:
        return self._derive(form.subtract, x.ring.subtract, x.shape, [x, y])

    def multiply(self, x: Shared, y: Shared) -> Shared:
        for secret, other in ((x, y), (y, x)):
            if other.public is not None:
                rebuild = functools.partial(form.times_public, factor=other.public)
                return self._derive(rebuild, x.ring.multiply, x.shape, [secret], [other.public])
        return Shared(products.multiply(x, y))

    def contract(self, function: ArrayFunction, shape: Shape, x: Shared, y: Shared) -> Shared:
        if y.public is not None:
            return self.linear(function, shape, x, [y.public])
        if x.public is not None:
            return self.linear(lambda y, x: function(x, y), shape, y, [x.public])
        return Shared(products.contract(function, shape, x.clean(), y.clean()))

    def truncate(self, x: Shared, fraction: Fraction, exact: bool) -> Shared:
        if not exact:
            return Shared(truncation.truncate(x.clean(), fraction._replace(nudge=0), self.ring)[0])
        rounded, remainders = truncation.truncate(x.clean(), fraction, self.ring)
        low = fraction.trailing_zeros  # below it the mask's remainder is zero, and so cannot be the greater
        [borrow] = self._borrows(remainders, [self.ring.bits], low)
        return self.subtract(Shared(rounded), self.convert(borrow))

    def _compare(
        self, layers: list[Layer], x: Form, thresholds: Sequence[Any], low: int, high: int
    ) -> Shared:
        """Runs a comparator on bits low to high - 1 of the mask and of each known - threshold."""
        ring, roles = self.ring, self.roles
        ones = ring.constant(-1)
        complements = [
            x.local(
                ring.subtract, self.graph.local(ring.add, threshold.shape, threshold, ones), x.known_or_zero
            )
            for threshold in thresholds or [ring.zeros(())]
        ]
        known = integer_planes(roles, ring, complements, low, high)
        mask = integer_planes(roles, ring, [x.mask_or_zero.value], low, high)
        return Shared(evaluate(roles, layers, known, mask, x.shape))

    def _rows(self, x: Shared) -> list[Shared]:
        return [self.move(lambda a, i=i: a[i, ...], x.shape[1:], [x]) for i in range(x.shape[0])]

    def _borrows(self, x: Form, ends: Sequence[int], low: int = 0) -> list[Shared]:
        """For each end, whether known < mask on bits low to end - 1."""
        if x.mask is None:
            return [self.constant(BIT, BIT.zeros(x.shape)) for _ in ends]
        tree = comparators.choose_tree(self.roles, max(ends) - low, int(np.prod(x.shape)))
        layers = comparators.borrows(tuple(end - low for end in ends), tree)
        return self._rows(self._compare(layers, x, [], low, max(ends)))

    def signs(self, x: Shared, thresholds: Sequence[Data], width: int, ignored: int = 0) -> Shared:
        tree = comparators.choose_tree(self.roles, width - ignored - 1, x.size, len(thresholds))
        layers = comparators.signs(width - ignored, len(thresholds), tree)
        return self._compare(layers, x.clean(width), thresholds, ignored, width)

    def is_zero(self, x: Shared, width: int) -> Shared:
        layers = comparators.equality(width, comparators.choose_tree(self.roles, width, x.size))
        return self._rows(self._compare(layers, x.clean(width), [], 0, width))[0]

    def less_unsigned(self, x: Shared, y: Shared) -> Shared:
        # A value is known - mask + 2^bits [known < mask]. Writing that for x, y and x - y leaves a
        # relation between five wraps and the answer.
        left, right, ring = x.clean(), y.clean(), self.ring
        forms = left, right, form.subtract(left, right)
        wraps = [self._borrows(each, [ring.bits])[0] for each in forms]
        known = left.local(ring.less, left.known_or_zero, right.known_or_zero)
        mask = left.local(ring.less, left.mask_or_zero.value, right.mask_or_zero.value)
        in_the_clear = Shared(Form(self.roles, BIT, x.shape, known, Dealt(self.roles, BIT, mask)))
        return functools.reduce(self.add, wraps, in_the_clear)

    def _digit(self, clean: Form, low: int, high: int) -> Shared:
        """Bits low to high - 1 of the known part, less the same bits of the mask."""
        ring = self.ring

        def cut(word: np.ndarray) -> np.ndarray:
            return ring.shift_right(ring.low_bits(word, high), low)

        mask = Dealt(self.roles, ring, clean.local(cut, clean.mask_or_zero.value))
        return Shared(Form(self.roles, ring, clean.shape, clean.local(cut, clean.known_or_zero), mask))

    def field(self, x: Shared, low: int, high: int) -> Shared:
        clean, ring = x.clean(high), self.ring
        result = self._digit(clean, low, high)
        *borrowed, wrapped = map(self.convert, self._borrows(clean, [low, high] if low else [high]))
        modulus = self.constant(ring, np.broadcast_to(ring.constant(1 << (high - low)), x.shape))
        return functools.reduce(self.subtract, borrowed, self.add(result, self.multiply(wrapped, modulus)))

    def bits(self, x: Shared, width: int) -> Shared:
        layers = comparators.subtractor(width, comparators.choose_tree(self.roles, width, x.size, words=2))
        return self._compare(layers, x.clean(width), [], 0, width)

    def all(self, bits: Shared) -> Shared:
        roles, (count, *rest) = self.roles, bits.shape
        if count == 1:
            return self._rows(bits)[0]
        groups = -(-count // comparators.choose_fan_in(roles, count, bits.size // count))
        fan_in = -(-count // groups)
        # A bit that appears twice changes no AND.
        members = np.minimum(np.arange(fan_in * groups), count - 1).reshape(fan_in, groups)
        grouped = self.move(lambda a: a[members], (fan_in, groups, *rest), [bits]).clean()
        known, mask = bit_planes(roles, grouped.known_or_zero), bit_planes(roles, grouped.mask_or_zero.value)
        level = Shared(evaluate(roles, comparators.conjunction(fan_in), known, mask, (groups, *rest)))
        return self.all(self._rows(level)[0])

    def convert(self, bit: Shared) -> Shared:
        if bit.as_integer is None:
            if bit.public is not None:
                bit.as_integer = self.constant(self.ring, bit.form.local(self.ring.from_integers, bit.public))
            elif bit.movement and len(bit.parents) == 1 and bit.parents[0].size <= bit.size:
                function, publics = bit.movement
                bit.as_integer = self.move(function, bit.shape, [self.convert(bit.parents[0])], publics)
            else:
                bit.as_integer = Shared(products.convert(bit.clean(), self.ring))
        return bit.as_integer

    def one_hot(self, x: Shared, width: int, count: int, ring: Ring) -> Shared:
        return Shared(one_hot(x.clean(width), width, count, ring))

    def first_sign(self, words: Sequence[Shared], widths: Sequence[int], usual_size: int) -> Shared:
        ring, roles, shape = self.ring, self.roles, words[0].shape
        known, mask = [], []
        for word, width in zip(words[::-1], widths[::-1]):
            clean = word.clean(width)
            complement = clean.local(ring.subtract, ring.constant(-1), clean.known_or_zero)
            known.append(integer_planes(roles, ring, [complement], 0, width))
            mask.append(integer_planes(roles, ring, [clean.mask_or_zero.value], 0, width))
        tree = comparators.choose_tree(roles, sum(widths) - 1, usual_size)
        layers = comparators.first_sign(tuple(widths[::-1]), tree)
        stacked = [
            self.graph.local(lambda *each: np.concatenate(each), (sum(widths), planes[0].shape[1]), *planes)
            for planes in (known, mask)
        ]
        return self._rows(Shared(evaluate(roles, layers, stacked[0], stacked[1], shape)))[0]

    def shuffle(self, rows: int, count: int) -> MaskedShuffle:
        return MaskedShuffle(self.roles, rows, count)

    def split(self, x: Shared, edges: Sequence[int]) -> list[Secret]:
        clean, bits = x.clean(edges[-1]), self.ring.bits

        def top(low: int) -> Shared:
            fraction = Fraction(self.ring.constant(1 << (bits - low)), bits - low)
            return Shared(truncation.truncate(clean, fraction, self.ring)[0])

        return [
            top(low) if high == bits else self._digit(clean, low, high)
            for low, high in itertools.pairwise(edges)
        ]

    def leading_bit(self, x: Shared, width: int, signed: bool, exact: bool) -> Shared:
        roles = self.roles
        if exact:
            layers, bits = leading.exact(width), self.bits(x, width + 2).clean()
            planes = [bit_planes(roles, part) for part in (bits.known_or_zero, bits.mask_or_zero.value)]
        else:
            layers, clean = leading.anticipated(self.network, width, signed, x.size), x.clean(width + 2)
            parts = clean.known_or_zero, clean.mask_or_zero.value
            planes = [integer_planes(roles, self.ring, [part], 0, width + 2) for part in parts]
        return Shared(evaluate(roles, layers, planes[0], planes[1], x.shape))

    def look_up(self, index: Shared, table: np.ndarray, widths: Sequence[int]) -> list[Secret]:
        clean = index.clean(min(index.ring.bits, len(table).bit_length() - 1))
        return list(map(Shared, lookup.look_up(self.ring, clean, table, widths)))

    def piecewise(self, x: Shared, low: int, polynomials: Polynomials) -> Shared:
        clean = x.clean(low + len(polynomials.coefficients).bit_length() - 1)
        return Shared(lookup.piecewise(self.ring, clean, low, polynomials))

    def share(self, ring: Ring, data: Tensor, owner: int) -> Shared:
        return Shared(boundary.share(self.roles, ring, data, owner))

    def reveal(self, x: Shared, receivers: Sequence[int], width: int) -> Tensor:
        return boundary.reveal(x.form, receivers, width)

    def additive_shares(self, x: Shared) -> Tensor:
        return boundary.fresh_shares(x.form)

    def from_additive_shares(self, ring: Ring, shares: Tensor) -> Shared:
        return self.from_parts(ring, [self.graph.local(ring.negate, shares.shape, shares)])

    def is_prepared(self, x: Shared) -> bool:
        return x.form.is_clean and x.form.mask_or_zero.is_shared

    def parts(self, x: Shared, prepared: bool) -> list[Tensor]:
        if not prepared:
            return [boundary.raw_shares(x.form)]
        clean, computing = x.clean(), self.roles.computing
        mask = clean.mask_or_zero
        shares = dict.fromkeys(computing, mask.shares(x.ring.bits))
        return [
            self.graph.each(x.shape, dict.fromkeys(computing, clean.known_or_zero)),
            self.graph.each(x.shape, {**shares, self.roles.helper: mask.value}),
        ]

    def part_holders(self, prepared: bool) -> list[Group]:
        parties = frozenset(self.graph.parties)
        return [frozenset(self.roles.computing), parties] if prepared else [parties]

    def from_parts(self, ring: Ring, parts: Sequence[Tensor]) -> Shared:
        additive = boundary.from_raw_shares(self.roles, ring, parts[-1])
        if len(parts) == 1:
            return Shared(additive)
        mask = Dealt(self.roles, ring, additive.mask_or_zero.value, additive.shares)
        return Shared(Form(self.roles, ring, additive.shape, parts[0], mask))

    def reconstruct(self, ring: Ring, parts: Sequence[Sequence[Any]]) -> np.ndarray:
        leader, helper = parts[self.roles.computing[0]], parts[self.roles.helper]
        if len(leader) == 1:
            return ring.negate(ring.add_all(*(own[0] for own in parts)))
        return ring.subtract(leader[0], helper[1])
