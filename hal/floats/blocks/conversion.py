"""From floats to a block, and back."""

import functools
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from hal import ops
from hal.core import INDEX, REAL, Context, Value, assume, full, secret
from hal.core.value import Float
from hal.fixed.limbs import rounded_to
from hal.floats.arithmetic import finish_sum
from hal.floats.blocks.form import KEPT_BITS, MOST_PLACES, PLACES, Block, Clear, Exponents, Flags, kept, mark
from hal.floats.blocks.infinities import is_infinite, sign_words
from hal.floats.exponents import ceiling
from hal.floats.fields import is_ordinary, normalised, number_of, secret_of, shifted, whole_bits
from hal.floats.sums import looked_up

DEPTH = 16  # an entry within 2^this of the largest that shares its exponent counts as large
_SIGNIFICAND_PLACES = 26, 10  # that are kept: by most entries, and by those near the end of the mantissa
_MOST_SLACK = 2  # above the largest exponent, where that is cheaper to find


def block_of(x: Value, axes: Sequence[int], depth: int = DEPTH, one_limb: bool = False) -> Block:
    """Floats, or public numbers, with one exponent along those axes. Only an owner's become `one_limb`."""
    axes = tuple(axis for axis in axes if x.shape[axis] > 1)
    if not x.is_secret:
        return _from_clear(x.context, Clear(x.data, None), axes, depth)
    number, key = number_of(x), (Block, axes, depth, one_limb)
    if key not in number.results and number.owned:
        numbers = Clear(number.owned.array, number.owned.owner)
        number.results[key] = _from_clear(x.context, numbers, axes, depth)
        number.results[key].is_one_limb = one_limb
    elif key not in number.results:
        number.results[key] = _from_shares(number, axes, depth)
    block: Block = number.results[key]
    return block


def _from_clear(context: Context, numbers: Clear, axes: tuple[int, ...], depth: int) -> Block:
    """Whoever has the array aligns it. An owner then shares each part as it would an input."""
    wide, form, shape = context.wide, context.format, numbers.array.shape
    least = 2.0**form.lowest

    def top(x: np.ndarray) -> np.ndarray:
        is_finite = ~(is_infinite(x, form) | np.isnan(x))
        return np.frexp(np.abs(x).max(axes, keepdims=True, initial=least / 2, where=is_finite))[1]

    def aligned(x: np.ndarray, factors: np.ndarray) -> np.ndarray:
        return np.where((np.abs(x) >= least) & ~is_infinite(x, form), x, 0) * factors

    def words(x: np.ndarray) -> np.ndarray:
        sizes = sign_words(np.abs(x) >= least, is_infinite(x, form))
        return context.ring.encode(np.copysign(sizes, x), 0)

    tops = numbers.mapped(context, top, kept(shape, axes))
    factors = tops.mapped(context, lambda top: np.ldexp(1.0, -top), tops.array.shape)
    clear = numbers._replace(reading=aligned, others=[factors.array])
    exponents = tops.shared(context, context.ring, context.ring.from_integers)
    flags = Flags(
        clear.flag(wide, lambda x: x != 0),
        clear.flag(wide, lambda x: np.abs(x) >= 2.0**-depth),
        numbers.flag(wide, np.isnan),
        numbers.flag(wide, lambda x: is_infinite(x, form)),
    )
    block = Block(
        Value(wide, clear.shared(wide, wide.ring, lambda x: wide.ring.encode(x, PLACES)), REAL, PLACES),
        Exponents.of(secret(context, exponents, INDEX, bounds=(form.lowest, form.highest + 1))),
        flags,
        2.0**-PLACES,
        depth,
        form,
    )
    signs = Value(context, numbers.shared(context, context.ring, words), REAL)
    block.clear, block.numbers, block.signs = clear, numbers, lambda: signs
    return block


def largest_along(exponents: Value, axes: Sequence[int]) -> Value:
    """Or a little more. It keeps the axes."""
    shape = kept(exponents.shape, axes)
    if shape == exponents.shape:
        return exponents
    return ops.reshape(ceiling(ops.flatten_to_front(exponents, axes), _MOST_SLACK)[0], shape)


def block_of_fractions(x: Value) -> Block:
    """Floats from 0 to 1, on the exponent of 1, which takes no search."""
    return _from_shares(number_of(x), range(x.ndim), DEPTH, is_fraction=True)


def _from_shares(x: Float, axes: Sequence[int], depth: int, is_fraction: bool = False) -> Block:
    """A table gives the factor that moves each significand to its place."""
    context, ordinary = x.significand.context, is_ordinary(x)
    wide, whole, least = context.wide, whole_bits(x.significand), x.exponent.bounds[0]
    # The exponent of a rounded zero is the least already, but that of an infinity is not.
    exponents = secret_of(ops.select(ordinary, x.exponent, least))
    significand = secret_of(ops.select(ordinary, x.significand, 0.0), x.significand.scale)
    top = (
        secret_of(full(context, (1,) * len(x.shape), 0, INDEX))
        if is_fraction
        else largest_along(exponents, axes)
    )
    distance = assume(top - exponents, 0, top.bounds[1] - least)
    if top is exponents:
        mantissa, noise, is_large = shifted(widened(significand), -whole), 0.0, ordinary
        mantissa = secret_of(mantissa, PLACES)
    else:
        rows = np.arange(max(64, 1 << distance.bounds[1].bit_length()))
        ends = [MOST_PLACES - whole - places for places in _SIGNIFICAND_PLACES]
        columns = [
            np.exp2(end - rows) * ((start < rows) & (rows <= end)) for start, end in zip([-1, *ends], ends)
        ]
        parts = [
            ops.product(shifted(widened(rounded_to(significand, places)), -whole), shifted(factor, -end))
            for places, end, factor in zip(_SIGNIFICAND_PLACES, ends, looked_up(distance, columns, wide))
        ]
        mantissa, noise = parts[0] + parts[1], 2.0 ** -(ends[0] + whole + _SIGNIFICAND_PLACES[1])
        noise, is_large = max(noise, 2.0 ** -ends[1]), ordinary & (distance <= depth - whole)
    flags = Flags(ordinary, is_large, x.nan, x.infinite)
    block = Block(mantissa, Exponents.of(top, whole), flags, max(noise, 2.0**-PLACES), depth, x.format)

    def sign(where: Value) -> Value:
        return secret_of(ops.cast(where, REAL) - ops.cast(where & x.negative, REAL) * 2, 0)

    block.signs = functools.cache(lambda: sign_words(sign(ordinary ^ x.infinite), sign(x.infinite)))
    return block


def widened(x: Value) -> Value:
    context = x.context
    data = x.data if context.ring is context.wide.ring else context.protocol.widened(x.data)
    return Value(context.wide, data, REAL, x.scale, x.bounds)


def float_of(x: Block) -> Float:
    """An entry below the window would show the block's last place, so it becomes zero, and may be marked."""
    context, shared = x.narrow, x.exponents.array
    nan, infinite, suspects = (y.within(context) for y in (x.flags.nan, x.flags.infinite, x.suspects))
    is_shallow = x.depth + KEPT_BITS <= x.window  # then a large term dwarfs all that is below the window
    least = -x.window if is_shallow else math.ceil(math.log2(x.noise)) + 1
    number = normalised(x.mantissa, 0, max(least + x.mantissa.scale, 1), into=context)
    zero = number.zero if is_shallow else number.exponent < -x.window
    suspects = suspects if is_shallow else suspects | (~number.zero & ~(nan | infinite))
    mark(zero & suspects, ops.broadcast_to(shared + (2 - x.window), x.shape))
    if not x.unbounded:
        mark(x.unknown.within(context))
    total = replace(number, exponent=number.exponent + shared, negative=number.negative & ~zero, zero=zero)
    rising, falling = (each.within(context) | nan for each in x.unbounded or (infinite, infinite))
    return finish_sum(total, rising, falling, may_underflow=True)
