"""Integers of any public width. A result is as wide as it may need to be, so nothing wraps."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np

_ROOM = 63  # the bits of a limb that can still take a carry


def _bits_for(value: int) -> int:
    return (value if value >= 0 else ~value).bit_length() + 1


def _outer(a: Any, b: Any) -> Any:
    return a[:, None] * b[None]


@dataclass(frozen=True, eq=False)
class Wide:
    """The sum of `limbs[i] * 2**(32 * i)`. Carries cost rounds, so they wait until they are needed."""

    limbs: Sequence[Any]  # int64 arrays of one shape
    bits: int  # that the value needs at most, with its sign
    slack: int  # likewise for a limb. Only a sole limb has 64
    is_carried: bool = False  # each limb is a word, and the last has the sign

    @classmethod
    def of(cls, x: Any, bits: int | None = None) -> "Wide":
        """From booleans or integers, which the caller may know to have fewer bits than their dtype."""
        if x.dtype == np.uint64:
            return cls([x.astype(np.uint32).astype(np.int64), (x >> 32).astype(np.int64)], 65, 33)
        bits = bits or (2 if x.dtype == np.bool_ else _bits_for(int(jnp.iinfo(x.dtype).max)))
        return cls([x.astype(np.int64)], bits, bits)

    @classmethod
    def constant(cls, values: Any) -> "Wide":
        """From Python's integers."""
        values = np.asarray(values, object)
        bits = max(map(_bits_for, values.flat), default=1)
        *low, top = (values >> shift for shift in range(0, bits, 32))
        limbs = [np.asarray(x, np.int64) for x in (*(x & 0xFFFFFFFF for x in low), top)]
        return cls(limbs, bits, min(bits, 33), True)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.limbs[0].shape

    @property
    def int64(self) -> Any:
        """Modulo 2^64."""
        return self.limbs[0] + self.limbs[1] * (1 << 32) if len(self.limbs) > 1 else self.limbs[0]

    def within(self, bits: int) -> "Wide":
        """The caller knows that it fits."""
        return Wide(self.limbs, bits, self.slack, self.is_carried and -(-bits // 32) == len(self.limbs))

    @functools.cached_property
    def carried(self) -> "Wide":
        if self.is_carried:
            return self
        count = -(-self.bits // 32)
        limbs, words, carry = self._padded(count), [], 0
        for limb in limbs[: count - 1]:
            words.append((limb + carry).astype(np.uint32).astype(np.int64))
            carry = (limb + carry) >> 32
        top = Wide(limbs[count - 1 :], 32, 64).int64 + carry
        return Wide([*words, top], self.bits, min(self.bits, 33), True)

    def _padded(self, count: int) -> list[Any]:
        return [*self.limbs, *[np.zeros(self.shape, np.int64)] * (count - len(self.limbs))]

    def _with_room(self, bits: int) -> "Wide":
        """Such that each limb can grow by so many."""
        return self if self.slack + bits <= _ROOM else self.carried

    def __add__(self, other: "Wide") -> "Wide":
        return self._combined(jnp.add, other)

    def __sub__(self, other: "Wide") -> "Wide":
        return self._combined(jnp.subtract, other)

    def __neg__(self) -> "Wide":
        return Wide.constant(0) - self

    def _combined(self, function: Callable[[Any, Any], Any], other: "Wide") -> "Wide":
        a, b = self._with_room(1), other._with_room(1)
        count = max(len(a.limbs), len(b.limbs))
        limbs = list(map(function, a._padded(count), b._padded(count)))
        return Wide(limbs, max(a.bits, b.bits) + 1, max(a.slack, b.slack) + 1)

    def __mul__(self, other: "Wide | int") -> "Wide":
        if isinstance(other, Wide):
            shape = jnp.broadcast_shapes(self.shape, other.shape)
            if self.bits + other.bits <= 64:
                return Wide.of(self.int64 * other.int64, self.bits + other.bits)
            return _product(_outer, self._halves(shape), other._halves(shape), self.bits + other.bits, 0)
        growth = (other - 1).bit_length() if other > 0 else (-other).bit_length()
        if growth > _ROOM - 33:
            return (self * Wide.constant(other)).within(self.bits + growth)
        return self if other == 1 else self.mapped(lambda limb: limb * other, growth)

    def inner(self, other: "Wide") -> "Wide":
        """`self.T @ other`, of matrices."""
        growth, multiply = self.shape[0].bit_length(), functools.partial(jnp.einsum, "irk,jrl->ijkl")
        halves = self._halves(self.shape), other._halves(other.shape)
        return _product(multiply, *halves, self.bits + other.bits + growth, growth)

    def _halves(self, shape: tuple[int, ...]) -> Any:
        """Its digits of 16 bits, along a new first axis."""
        limbs = self.limbs if len(self.limbs) == 1 else self.carried.limbs
        counts = [2] * (len(limbs) - 1) + [-(-self.bits // 16) - 2 * (len(limbs) - 1)]
        halves = []
        for limb, count in zip(limbs, counts):
            above = [limb, *(limb >> 16 * i for i in range(1, count))]
            halves += [x - y * (1 << 16) for x, y in zip(above, [*above[1:], 0])]
        return jnp.stack([jnp.broadcast_to(x, shape) for x in halves])

    def mapped(self, linear: Callable[[Any], Any], growth: int = 0) -> "Wide":
        """By a function that is linear in the value, and adds at most `growth` bits, up to 30."""
        own = self._with_room(growth) if growth else self
        return Wide(list(map(linear, own.limbs)), own.bits + growth, own.slack + growth)

    def without_words(self, words: int) -> "Wide":
        """The quotient by 2^(32 * words), rounded down."""
        own = self.within(max(self.bits, 32 * words + 1)).carried
        return Wide(own.limbs[words:], own.bits - 32 * words, own.slack, True)

    def __floordiv__(self, divisor: int) -> "Wide":
        """By a positive number. See Granlund and Montgomery, "Division by Invariant Integers" (1994)."""
        if divisor == 1:
            return self
        offset = -(-(1 << self.bits - 1) // divisor)
        natural = self + Wide.constant(offset * divisor)
        words = -(-(natural.bits + divisor.bit_length()) // 32)
        quotient = (natural * -(-(1 << 32 * words) // divisor)).without_words(words) - Wide.constant(offset)
        return quotient.within(_bits_for(offset))

    def compare(self, other: "Wide") -> tuple[Any, Any]:
        """Whether it is less, and whether it is equal."""
        if max(self.bits, other.bits) <= 64:
            return jnp.less(self.int64, other.int64), jnp.equal(self.int64, other.int64)
        limbs = (self - other).carried.limbs
        return limbs[-1] < 0, jnp.all(jnp.stack(limbs) == 0, 0)

    @property
    def is_int64(self) -> Any:
        return self.compare(Wide.of(self.int64))[1]


def rearranged(function: Callable[..., Any], *operands: Wide) -> Wide:
    """By a function that only moves or chooses entries."""
    bits = max(x.bits for x in operands)
    if bits <= 64:
        return Wide.of(function(*(x.int64 for x in operands)), bits)
    operands = tuple(x._with_room(0) for x in operands)
    count = max(len(x.limbs) for x in operands)
    limbs = list(map(function, *(x._padded(count) for x in operands)))
    is_carried = all(x.is_carried and len(x.limbs) == count for x in operands)
    return Wide(limbs, bits, max(x.slack for x in operands), is_carried)


def _product(outer: Callable[[Any, Any], Any], a: Any, b: Any, bits: int, growth: int) -> Wide:
    """Long multiplication. `outer` multiplies each half of one number with each half of the other."""
    places, products = np.add.outer(np.arange(len(a)), np.arange(len(b))), outer(a, b)
    columns = (np.arange(places.max() // 2 * 2 + 2)[:, None, None] == places).astype(np.int64)
    sums, slack = jnp.tensordot(columns, products, 2), 34 + growth + min(len(a), len(b)).bit_length()
    even, odd = Wide(list(sums[::2]), bits + 1, slack), Wide(list(sums[1::2]), bits + 17, slack)
    return (even + odd * (1 << 16)).within(bits)
