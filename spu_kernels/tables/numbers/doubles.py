"""IEEE 754's float64. Its four operations round as the standard says, but take subnormal numbers for zero."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax

from spu_kernels.tables.numbers.wide import Wide

REACH = 62  # the longest shift, in bits
MANTISSA_BITS = 55  # with its sign, and a carry out of the rounding
ZERO_EXPONENT = -(1 << 13)  # below any other
_ONE = 1 << 52


class Parts(NamedTuple):
    """The number `mantissa * 2**exponent`, where the mantissa is 0 or from 2^52 to 2^53 in size."""

    mantissa: Any
    exponent: Any
    is_negative: Any
    is_zero: Any
    is_infinite: Any
    is_nan: Any

    @property
    def size(self) -> Any:
        return jnp.where(self.is_negative, -self.mantissa, self.mantissa)

    @property
    def wide(self) -> Wide:
        return Wide.of(self.mantissa, MANTISSA_BITS)

    @property
    def is_finite(self) -> Any:
        return ~(self.is_infinite | self.is_nan)


class Double:
    """It has both its words and its parts, and the compiler drops whichever go unused."""

    def __init__(self, low: Any, high: Any) -> None:
        self.low, self.high = low, high
        self.new_nans: Any = None  # where the operation that made it gave NaN, if one did

    @classmethod
    def of_parts(cls, parts: Parts) -> "Double":
        """A zero has no sign, which would tell of the numbers that made it."""
        is_zero = parts.is_finite & (parts.exponent + 52 < np.finfo(np.float64).minexp)
        bits = _packed(parts.size, parts.exponent + 52, parts, np.finfo(np.float64))
        double = cls(
            bits.astype(np.uint32), (bits >> 32).astype(np.uint32) + _sign_bit(parts.is_negative > is_zero)
        )
        double.parts, double.new_nans = parts, parts.is_nan
        return double

    @classmethod
    def of_array(cls, x: Any) -> "Double":
        if x.dtype != np.float64:
            return cls.of_single(lax.bitcast_convert_type(x.astype(np.float32), np.uint32))
        words = lax.bitcast_convert_type(x, np.uint32)
        double = cls(words[..., 0], words[..., 1])
        double.new_nans = jnp.isnan(x)
        return double

    @classmethod
    def of_single(cls, word: Any) -> "Double":
        """From the bits of a float32."""
        return cls.of_parts(_unpacked(word, 0, 23, 8))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.low.shape

    @functools.cached_property
    def parts(self) -> Parts:
        return _unpacked(self.high, self.low.astype(np.int64), 20, 11)

    def array(self, dtype: Any) -> Any:
        """Rounded to nearest, as a secret float."""
        if dtype == np.float64:
            return lax.bitcast_convert_type(jnp.stack([self.low, self.high], -1), np.float64)
        own = self.parts
        bits = _packed(_nearest(own.size, 29, False), own.exponent + 52, own, np.finfo(np.float32))
        word = bits.astype(np.uint32) + _sign_bit(own.is_negative > own.is_zero)
        return lax.bitcast_convert_type(word, np.float32).astype(dtype)

    @property
    def is_finite(self) -> Any:
        return self.parts.is_finite & (self.parts.exponent + 52 < np.finfo(np.float64).maxexp)

    @property
    def order(self) -> Any:
        """Integers in the order of the numbers, with one zero."""
        is_negative = self.high >= np.uint32(1 << 31)
        size = (self.high - _sign_bit(is_negative)).astype(np.int64) * (1 << 32) + self.low.astype(np.int64)
        return jnp.where(is_negative, -size, size)

    def scaled(self, power: Any) -> "Double":
        """Times 2^power."""
        own = self.parts
        return Double.of_parts(
            own._replace(exponent=jnp.where(own.is_zero, ZERO_EXPONENT, own.exponent + power))
        )

    def __neg__(self) -> "Double":
        negated = Double(self.low, self.high + _sign_bit(~self.parts.is_zero))
        negated.parts = self.parts._replace(
            mantissa=-self.parts.mantissa, is_negative=~self.parts.is_negative
        )
        return negated

    def __add__(self, other: "Double") -> "Double":
        a, b = self.parts, other.parts
        swaps = a.exponent < b.exponent
        large, small = (
            Wide.of(jnp.where(swaps, x.mantissa, y.mantissa), MANTISSA_BITS) for x, y in [(b, a), (a, b)]
        )
        gap = jnp.minimum(abs(a.exponent - b.exponent), 56)  # any further down, it would round alike
        total = rounded(large * power_of_two(gap) + small, jnp.where(swaps, b.exponent, a.exponent) - gap)[0]
        is_infinite = a.is_infinite | b.is_infinite
        is_nan = a.is_nan | b.is_nan | (a.is_infinite & b.is_infinite & (a.is_negative != b.is_negative))
        sign = jnp.where(
            is_infinite, jnp.where(a.is_infinite, a.is_negative, b.is_negative), total.is_negative
        )
        return with_flags(total, sign, is_infinite, is_nan)

    def __mul__(self, other: "Double") -> "Double":
        a, b = self.parts, other.parts
        is_nan = a.is_nan | b.is_nan | (a.is_infinite & b.is_zero) | (a.is_zero & b.is_infinite)
        product = rounded(a.wide * b.wide, a.exponent + b.exponent)[0]
        return with_flags(product, a.is_negative != b.is_negative, a.is_infinite | b.is_infinite, is_nan)

    def __truediv__(self, other: "Double") -> "Double":
        a, b = self.parts, other.parts
        dividend, divisor = a.size, jnp.where(b.is_zero, _ONE, b.size)
        is_less, is_negative = dividend < divisor, a.is_negative != b.is_negative
        size = _nearest(_quotient(jnp.where(is_less, 2 * dividend, dividend), divisor), 3, False)
        is_zero = a.is_zero | b.is_infinite
        mantissa = jnp.where(is_zero, 0, jnp.where(is_negative, -size, size))
        exponent = jnp.where(is_zero, ZERO_EXPONENT, a.exponent - b.exponent - 52 - is_less)
        is_nan = a.is_nan | b.is_nan | (a.is_zero & b.is_zero) | (a.is_infinite & b.is_infinite)
        quotient = a._replace(mantissa=mantissa, exponent=exponent, is_zero=is_zero)
        return with_flags(quotient, is_negative, a.is_infinite | b.is_zero, is_nan)

    def sqrt(self) -> "Double":
        """To 40 bits: float32's, and one step of Newton's method."""
        own, halved = self.parts, self.parts.exponent >> 1
        square = jnp.where(own.is_zero, _ONE, own.size) * (1 + own.exponent - 2 * halved)
        guess = jnp.sqrt(square.astype(np.float32))
        root, inverse = (x.astype(np.int32).astype(np.int64) for x in (guess, np.float32(_ONE) / guess))
        size = (root * (1 << 14) + (((square - root * root) * inverse + (1 << 38)) >> 39)) * (1 << 12)
        parts = own._replace(mantissa=jnp.where(own.is_zero, 0, size), exponent=halved - 26)
        is_nan = own.is_nan | (own.is_negative & ~own.is_zero)
        return with_flags(parts, jnp.zeros_like(is_nan), own.is_infinite, is_nan)

    def log(self) -> Any:
        """As a float32, though the number may be beyond that range."""
        quarters = (self.parts.exponent + 53) >> 1
        rest = self.scaled(-2 * quarters).array(np.float32)
        return jnp.log(rest) + quarters.astype(np.float32) * np.float32(np.log(4))


def rearranged(function: Callable[..., Any], *operands: Double) -> Double:
    """By a function that only moves or chooses entries."""
    return Double(function(*(x.low for x in operands)), function(*(x.high for x in operands)))


def transposed(x: Double) -> Double:
    """It keeps its parts, whose exponent has no limit."""
    return Double.of_parts(Parts(*map(jnp.transpose, x.parts)))


def with_flags(parts: Parts, is_negative: Any, is_infinite: Any, is_nan: Any) -> Double:
    is_zero = parts.is_zero & ~(is_infinite | is_nan)
    return Double.of_parts(Parts(*parts[:2], is_negative, is_zero, is_infinite & ~is_nan, is_nan))


def power_of_two(exponent: Any) -> Wide:
    """For an exponent from -1, which gives 0, to `REACH`."""
    return Wide.of(jnp.asarray(2 ** np.arange(REACH + 2, dtype=np.uint64) // 2, np.int64)[exponent + 1])


def rounded(units: Wide, exponent: Any = 0) -> tuple[Parts, Any]:
    """The float64 that is nearest to `units * 2**exponent`, and the sign of what it lacks."""
    *lower, top = (jnp.asarray(x) for x in units.carried.limbs)
    is_negative = top < 0
    words = jnp.stack([*lower, top + is_negative * np.int64(1 << 32)]).astype(np.uint32)
    # A negative number leads with ones. The first word that has more than the sign is the highest of three.
    is_sign = words[1:] == -is_negative.astype(np.uint32)
    is_above = jnp.stack([is_sign[i:].all(0) for i in range(len(words))])
    is_highest = is_above ^ jnp.concatenate([jnp.zeros_like(is_above[:1]), is_above[:-1]])

    def below(count: int) -> Any:
        return jnp.where(is_highest[count:], words[: max(len(words) - count, 0)], 0).sum(0, np.uint32)

    high, middle, low = map(below, range(3))
    is_cut = jnp.any(is_above[2:-1] < (words[:-3] != 0), 0) if len(words) > 3 else False
    length, factor = _leading(jnp.where(is_negative, ~high, high))
    high, middle, low = (
        high.astype(np.int64) - is_negative * np.int64(1 << 32),
        *(x.astype(np.int64) for x in (middle, low)),
    )
    # The three words, shifted up to 62 bits. Those of `low` that remain are `last`.
    first, last = middle >> 2, (middle & 3) * (1 << 28) + (low >> 4)
    kept = (last * factor) >> 30
    is_cut |= ((low & 15) != 0) | (last * factor != kept * (1 << 30))
    digits = (high * (1 << 30) + first) * factor + kept
    mantissa, is_zero = _nearest(digits, 9, is_cut), (length == 0) & ~is_negative
    place = 32 * (~is_above).sum(0, np.int64) + length - 53
    never = jnp.zeros_like(is_zero)
    parts = Parts(
        mantissa, jnp.where(is_zero, ZERO_EXPONENT, exponent + place), is_negative, is_zero, never, never
    )
    return parts, jnp.sign(2 * (digits - mantissa * (1 << 9)) + is_cut)


def single(units: Any, divisor: int) -> Any:
    """The float32 that is nearest to `units / divisor`, from a product that is right to 43 bits.

    Models read whole columns of decimals, and this sends a fraction of what `rounded` would.
    """
    shift = divisor.bit_length() + 60
    high, low = divmod((1 << shift) // divisor + (1 << 31), 1 << 32)
    is_short = jnp.stack([(units > -(1 << bits)) & (units < 1 << bits) for bits in (15, 31, 47)], -1)
    factors = np.array([(1 << 16 * i) - (1 << 16 * i - 16) for i in (3, 2, 1)])
    size = (abs(units) * (1 + is_short.astype(np.int64) @ factors)).astype(np.uint64)
    top, rest = (size >> 32).astype(np.int64), size.astype(np.uint32).astype(np.int64)
    product = top * high + ((top * (low - (1 << 31)) + rest * high) >> 32)
    length, factor = _leading((product >> 29).astype(np.uint32))
    field = length - 16 * is_short.sum(-1, np.int64) + 218 - shift
    word = (field * (1 << 23) + ((product * factor + (1 << 36)) >> 37)).astype(np.uint32)
    return lax.bitcast_convert_type(jnp.where(units == 0, 0, word + _sign_bit(units < 0)), np.float32)


def _leading(word: Any) -> tuple[Any, Any]:
    """The number of its bits, and the power of two that makes those 32."""
    reaches = (word[..., None] >= 2 ** np.arange(32, dtype=np.uint32)).astype(np.int64)
    return reaches.sum(-1), (1 << 32) - reaches @ 2 ** np.arange(31, -1, -1)


def _nearest(digits: Any, dropped: int, is_cut: Any) -> Any:
    """Without its last bits, and even in a tie. `is_cut` says that more bits followed, which break a tie."""
    half = 1 << dropped - 1
    is_tie_above_even = (digits.astype(np.uint32) & np.uint32(4 * half - 1) == half) > is_cut
    return ((digits + half) >> dropped) - is_tie_above_even


def _quotient(dividend: Any, divisor: Any) -> Any:
    """Of mantissas, with 55 binary places. The last is set unless the quotient is exact.

    This is long division, whose two digits are guessed from a short reciprocal. Each remainder is then from
    -0.25 to 1.5 times the divisor, so it does no harm that its terms wrap.
    """
    reciprocal = lax.div(np.int64(1 << 61), (divisor >> 22).astype(np.uint32).astype(np.int64))
    quotient, remainder = 0, dividend
    for _ in range(2):
        digit = ((remainder >> 23) * reciprocal) >> 33
        quotient, remainder = quotient * (1 << 27) + digit, remainder * (1 << 27) - digit * divisor
    excess = remainder[..., None] - np.arange(2) * divisor[..., None]
    return 2 * quotient - 1 + (excess >= 0).sum(-1, np.int64) + (excess > 0).sum(-1, np.int64)


def _sign_bit(is_negative: Any) -> Any:
    return is_negative.astype(np.uint32) * np.uint32(1 << 31)


def _unpacked(high: Any, low: Any, places: int, exponent_bits: int) -> Parts:
    """The high word has the sign, the exponent and so many places of the fraction."""
    is_negative, head = high >= np.uint32(1 << 31), (high >> places).astype(np.int64)
    field = head - is_negative * np.int64(1 << exponent_bits)
    fraction = (high.astype(np.int64) - head * (1 << places)) * (1 << 52 - places) + low
    is_zero, is_special = field == 0, field == (1 << exponent_bits) - 1
    size = jnp.where(is_zero, 0, fraction + _ONE)
    exponent = jnp.where(is_zero, ZERO_EXPONENT, field - (1 << exponent_bits - 1) - 51)
    is_nan = is_special & (fraction != 0)
    return Parts(
        jnp.where(is_negative, -size, size), exponent, is_negative, is_zero, is_special ^ is_nan, is_nan
    )


def _packed(size: Any, exponent: Any, flags: Parts, form: Any) -> Any:
    """The bits below the sign. The mantissa's leading one, and any carry, add to the exponent."""
    one, field = 1 << int(form.nmant), exponent - int(form.minexp)
    infinity = (2 * int(form.maxexp) - 1) * one
    finite = jnp.where(field < 0, 0, jnp.where(exponent >= int(form.maxexp), infinity, field * one + size))
    return jnp.where(flags.is_finite, finite, infinity + flags.is_nan * np.int64(one // 2))
