"""Sums and elementwise products of blocks. None needs to know the size of a result."""

import math
from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from typing import Any

import numpy as np

from hal import ops
from hal.core import REAL, Value, assume, check, overload, public, ring_constant, uniform
from hal.fixed.curves import tails
from hal.fixed.limbs import rounded_to, sole_constant
from hal.floats.blocks.conversion import largest_along
from hal.floats.blocks.form import LIMB_BITS, MOST_PLACES, PLACES, Block, Exponents, Flags, in_wide_ring
from hal.floats.blocks.limbs import Limbs, limbs, noise_of_product, sum_of_products
from hal.floats.blocks.movement import beside, only_where
from hal.floats.blocks.terms import as_factor, depths
from hal.floats.comparison import is_zero
from hal.floats.fields import secret_of, shifted
from hal.floats.sums import looked_up
from hal.ops.arithmetic import add_numbers
from hal.ops.comparison import selection_model
from hal.ops.linear import sum_along

_NEAR_BITS = 8  # a large term still counts as one after it is shifted down by so much


def _operands(x: Value, y: Value) -> tuple[Block, Block]:
    own = (x if x.is_block else y).data
    return beside(x, own), beside(y, own)


def _shift(x: Block, distance: Value) -> tuple[Limbs, Flags]:
    """The limbs of 2^-distance, or of 1 where that is negative; and the flags of x times that."""
    rows, distance = np.arange(128), secret_of(distance)
    columns = [np.floor(np.exp2(LIMB_BITS - rows)), np.floor(np.exp2(PLACES - rows)) * (rows > LIMB_BITS)]
    below, beyond = (each.within(x.wide) for each in tails(distance, 0, len(rows), 1))
    upper, lower = (ops.select(below ^ beyond, 0.0, each) for each in looked_up(distance, columns, x.wide))
    upper = upper + ops.cast(below, REAL) * 2.0**LIMB_BITS
    factor = [
        shifted(secret_of(assume(limb, 0, 2**LIMB_BITS)), -n * LIMB_BITS)
        for n, limb in enumerate((upper, lower), 1)
    ]
    is_near = (distance <= _NEAR_BITS).within(x.wide)
    return factor, x.flags._replace(has_large_term=x.flags.has_large_term & is_near)


def levelled(x: Block, axes: Sequence[int]) -> Block:
    """With one exponent along those axes."""
    varying = tuple(axis for axis in axes if x.exponents.labels.shape[axis] > 1)
    return x.once(_levelled, varying) if varying else x


def _levelled(x: Block, axes: Sequence[int]) -> Block:
    own = x.exponents.array
    top = largest_along(own, axes)
    factor, flags = _shift(x, assume(top - own, 0, top.bounds[1] - own.bounds[0]))
    mantissa, noise = sum_of_products([(limbs(x), factor)]), x.noise + noise_of_product()
    return Block(mantissa, Exponents.of(top), flags, noise, x.depth + _NEAR_BITS, x.format)


def _with_room(x: Block, bits: int) -> tuple[Value, float]:
    """Its mantissa and noise over 2^bits, so that so many more whole bits fit."""
    mantissa, noise = shifted(x.mantissa, -bits), math.ldexp(x.noise, -bits)
    if mantissa.scale <= MOST_PLACES:
        return mantissa, noise
    return rounded_to(mantissa, MOST_PLACES), noise + 2.0**-MOST_PLACES


def _either(a: Flags, b: Flags) -> Flags:
    return Flags(*map(ops.logical_or, a, b))


def _sum_of(a: Block, b: Block) -> Block:
    if a.exponents.is_level_with(b.exponents):
        top = max(a.exponents, b.exponents, key=lambda each: each.offset).plus(1)
        steps = [top.offset - each.exponents.offset for each in (a, b)]
        (left, noise), (right, more) = map(_with_room, (a, b), steps)
        depth = max(a.depth + steps[0], b.depth + steps[1])
        return Block(left + right, top, _either(a.flags, b.flags), noise + more, depth, a.format)
    first, second = a.exponents.array, b.exponents.array
    (a_factor, a_flags), (b_factor, b_flags) = _shift(a, second - first), _shift(b, first - second)
    return Block(
        shifted(sum_of_products([(limbs(a), a_factor), (limbs(b), b_factor)]), -1),
        Exponents.of(secret_of(ops.maximum(first, second)), 1),
        _either(a_flags, b_flags),
        (a.noise + b.noise) / 2 + noise_of_product(),
        max(a.depth, b.depth) + _NEAR_BITS + 1,
        a.format,
    )


def _negated(x: Block) -> Block:
    return replace(x, mantissa=-x.mantissa)


@overload(add_numbers, blocks=True)
@in_wide_ring
def _add(x: Value, y: Value) -> Value:
    return _sum_of(*_operands(x, y)).value


@overload(ops.subtract, blocks=True)
@in_wide_ring
def _subtract(x: Value, y: Value) -> Value:
    return _add(x, -y) if not is_zero(y) else x


@overload(ops.negate, blocks=True)
@in_wide_ring
def _negate(x: Value) -> Value:
    return _negated(x.data).value


@overload(ops.select, blocks=True)
@in_wide_ring
def _select(predicate: Any, on_true: Any, on_false: Any) -> Value:
    context = next(x.context for x in (on_true, on_false) if isinstance(x, Value))
    operands = [x if isinstance(x, Value) else public(context, x) for x in (predicate, on_true, on_false)]
    predicate, on_true, on_false = operands = ops.broadcast(*operands)
    if uniform(predicate) is not None:
        return ops.cast(on_true if uniform(predicate) else on_false, REAL)
    own, cases = (
        (on_true if on_true.is_block else on_false).data,
        ((on_true, predicate), (on_false, ~predicate)),
    )
    first, *others = [only_where(beside(x, own), where) for x, where in cases if not is_zero(x)]
    return check.observe((_sum_of(first, *others) if others else first).value, selection_model, operands)


@overload(ops.multiply, blocks=True)
def _multiply(x: Any, y: Any) -> Value:
    return ops.product(x, y)


@overload(ops.product, blocks=True)
@in_wide_ring
def _product(x: Value, y: Value) -> Value:
    x, y = (x, y) if x.is_block else (y, x)
    fraction, power = math.frexp(sole_constant(y) or 0)
    if abs(fraction) == 0.5:
        block = x.data if fraction > 0 else _negated(x.data)
        return replace(block, exponents=block.exponents.plus(power - 1)).value
    a, b = _operands(x, y)
    noise = a.noise + b.noise + noise_of_product()
    levels = depths(a, b, noise)
    has_terms, has_large_term = map(ops.logical_and, *map(as_factor, (a, b), levels))
    flags = _either(a.flags, b.flags)._replace(has_terms=has_terms, has_large_term=has_large_term)
    exponents = Exponents.of(a.exponents.array + b.exponents.array)
    return Block(
        sum_of_products([(limbs(a), limbs(b))]), exponents, flags, noise, sum(levels), a.format
    ).value


@in_wide_ring
def divide(value: Value, divisor: Value) -> Value:
    """By a public number. A constant's reciprocal gets all the places, so that a mean of equals is exact."""
    if not (number := sole_constant(divisor)) or abs(math.frexp(number)[0]) == 0.5:
        return ops.divide_by_public(value, divisor)
    x, power = value.data, math.frexp(1 / number)[1]
    parts = divmod(round(Fraction(2) ** (PLACES - power) / Fraction(number)), 1 << LIMB_BITS)
    factor = [
        Value(x.wide, ring_constant(x.wide, part, x.shape), REAL, n * LIMB_BITS, (part, part))
        for n, part in enumerate(parts, 1)
    ]
    mantissa, noise = sum_of_products([(limbs(x), factor)]), x.noise + noise_of_product()
    return replace(
        x, mantissa=mantissa, exponents=x.exponents.plus(power), noise=noise, depth=x.depth + 1
    ).value


@overload(sum_along, blocks=True)
@in_wide_ring
def _sum(value: Value, *, axes: Sequence[int]) -> Value:
    if (count := math.prod(value.shape[axis] for axis in axes)) == 1:
        return ops.reshape(value, [size for axis, size in enumerate(value.shape) if axis not in axes])
    x = levelled(value.data, axes)
    growth = (count - 1).bit_length()
    mantissa, noise = _with_room(x, growth)
    exponents = x.exponents._replace(labels=x.exponents.labels.squeeze(tuple(axes))).plus(growth)
    flags = x.flags.each(lambda flag: ops.any(flag, axes))
    return Block(ops.sum(mantissa, axes), exponents, flags, noise * count, x.depth + growth, x.format).value
