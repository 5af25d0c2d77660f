"""Blocks are moved and chosen field by field. Their exponents stay where they are, under new labels."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from hal import ops
from hal.core import Value, check, full, overload, public, to_secret, uniform
from hal.floats.blocks.conversion import block_of
from hal.floats.blocks.form import Block, in_wide_ring
from hal.floats.comparison import is_zero
from hal.floats.fields import number_of
from hal.floats.movement import rearranged, with_moved_shadow
from hal.ops.promotion import as_number
from hal.ops.routine import as_float
from protocols.runtime import compact

_ANY = -1  # the label of a zero, which any exponent suits


@overload(as_float, as_number, blocks=True)
def _as_it_is(x: Value, _: Any) -> Value:
    return x


def _compacted(labels: np.ndarray) -> np.ndarray:
    """Without the axes along which they do not vary."""
    labels = compact(np.asarray(labels))
    for axis in range(labels.ndim):
        own = labels.max(axis, keepdims=True, initial=_ANY)
        labels = own if ((labels == own) | (labels == _ANY)).all() else labels
    return np.maximum(labels, 0)


def moved(x: Block, function: Callable[..., Any], fills: Sequence[Value] = ()) -> Block:
    """`function(x, *fills)` copies elements. The fills are zeros."""

    def move(field: Value) -> Value:
        return rearranged(
            function, [field, *(full(field.context, y.shape, 0, field.dtype) for y in fills)], ()
        )

    mantissa, labels = move(x.mantissa), x.exponents.labels
    if labels.size > 1:
        blanks = [np.broadcast_to(np.int32(_ANY), y.shape) for y in fills]
        labels = _compacted(function(np.broadcast_to(labels.astype(np.int32), x.shape), *blanks))
    else:
        labels = labels.reshape([1] * mantissa.ndim)
    result = replace(
        x, mantissa=mantissa, exponents=x.exponents._replace(labels=labels), flags=x.flags.each(move)
    )
    if signs := x.signs:
        result.signs = functools.cache(lambda: move(signs()))
    if x.numbers:
        zeros = [np.broadcast_to(np.float32(0), y.shape) for y in fills]
        result.numbers = x.numbers.mapped(x.wide, lambda array: function(array, *zeros), result.shape)
    result.is_one_limb = x.is_one_limb
    result.unbounded = list(map(move, x.unbounded))
    result.origin = (x, move) if 2 * result.size > x.size else None
    return result


@overload(ops.rearrange, blocks=True)
@in_wide_ring
def _rearrange(function: Callable[..., Any], x: Value, *fills: Value, publics: Sequence[Value] = ()) -> Value:
    assert all(map(is_zero, fills)) and not publics
    return with_moved_shadow(moved(x.data, function, fills).value, function, [x, *fills], ())


def only_where(x: Block, where: Value) -> Block:
    """Zero elsewhere."""
    if uniform(where):
        return x
    where = check.unobserved(where).within(x.wide)
    mantissa = ops.select(where, x.mantissa, 0.0)
    result = replace(
        x, mantissa=to_secret(mantissa, x.mantissa.scale), flags=x.flags.each(lambda y: y & where)
    )
    result.chosen_from = x, where
    return result


def beside(x: Value, other: Block) -> Block:
    """An operand of the other's shape, with no exponents that vary where the other's do not.

    One that was broadcast is aligned as it was before.
    """
    if x.is_block:
        block: Block = x.data
        return block
    if x.is_constant:
        source = public(x.context, compact(x.data))
    elif x.is_secret:
        number, moves = number_of(x), []
        while number.origin:
            number, move = number.origin
            moves.append(move)
        places = public(x.context, np.arange(number.size).reshape(number.shape))
        for move in reversed(moves):
            places = move(places)
        is_spread = number.size < x.size and places.is_constant
        source = (
            ops.take(ops.reshape(number.value, [number.size]), _compacted(places.data)) if is_spread else x
        )
    else:
        source = x
    block = block_of(source, [axis for axis, size in enumerate(other.exponents.labels.shape) if size == 1])
    return block if block.shape == x.shape else moved(block, lambda array: np.broadcast_to(array, x.shape))
