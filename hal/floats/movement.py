"""Floats are moved and chosen field by field."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from hal import ops
from hal.core import INDEX, REAL, Notes, Value, check, overload, public, secret
from hal.core.encoding import shadow_of
from hal.core.value import Float, uniform
from hal.floats.fields import chosen, is_ordinary, moved, number_of, secret_of
from hal.floats.owners import follow_owner
from hal.ops.comparison import selection_model
from hal.ops.routine import unpacked
from hal.ordering.indexing import gather_rows
from hal.ordering.keys import carried

_LARGE = 1 << 15  # entries of a table: then converting its flags takes longer than unpacking a few rows does


def rearranged(function: Callable[..., Any], fields: Sequence[Value], publics: Sequence[Value]) -> Value:
    """A flag that is the same everywhere stays a constant, whatever steers the move."""
    result = ops.rearrange(function, *fields, publics=publics)
    truths = {uniform(field) if field.dtype == bool else None for field in fields}
    if len(truths) > 1 or None in truths:
        return check.unobserved(result)
    return public(result.context, np.broadcast_to(np.array(truths.pop()), result.shape))


@overload(ops.rearrange)
def rearrange(function: Callable[..., Any], *values: Value, publics: Sequence[Value] = ()) -> Value:
    numbers, context = list(map(number_of, values)), values[0].context
    if len(numbers) == 1:
        result = moved(numbers[0], lambda field: rearranged(function, [field], publics)).value
    else:
        fields = [rearranged(function, each, publics) for each in zip(*(x.fields for x in numbers))]
        result = Float.of(fields, context.format, all(x.is_rounded for x in numbers)).value
    follow_owner(result, lambda *arrays: np.asarray(function(*arrays), np.float32), [*values, *publics])
    return with_moved_shadow(result, function, values, publics)


def with_moved_shadow(
    result: Value, function: Callable[..., Any], values: Sequence[Value], publics: Sequence[Value]
) -> Value:
    if any(x.is_secret and x.shadow is None for x in values):
        return result

    def move(*arrays: np.ndarray) -> np.ndarray:
        shadows = [x if np.iscomplexobj(x) else shadow_of(x, 0) for x in arrays[: len(values)]]
        return np.asarray(function(*shadows, *arrays[len(values) :]))

    arrays = [x.shadow if x.is_secret else x.data for x in (*values, *publics)]
    return replace(result, shadow=result.context.graph.local(move, result.shape, *arrays))


@overload(ops.select)
def select(predicate: Any, on_true: Any, on_false: Any) -> Value:
    context = next(x.context for x in (predicate, on_true, on_false) if isinstance(x, Value))
    operands = [x if isinstance(x, Value) else public(context, x) for x in (predicate, on_true, on_false)]
    predicate, on_true, on_false = operands = ops.broadcast(*operands)
    if uniform(predicate) is not None or on_true.identity == on_false.identity:
        return ops.cast(on_false if uniform(predicate) is False else on_true, REAL)
    result = chosen(check.unobserved(predicate), number_of(on_true), number_of(on_false))
    return check.observe(result.value, selection_model, operands)


def as_words(x: Float) -> Value:
    """Integers [..., 3]. Three zeros are the float zero, so that a sum with them is a copy."""
    flags = [x.negative, is_ordinary(x), x.infinite, x.nan]
    code = functools.reduce(
        ops.add, (ops.cast(flag, INDEX) * (1 << place) for place, flag in enumerate(flags))
    )
    return ops.stack([ops.encoded(secret_of(word), INDEX) for word in (x.significand, x.exponent, code)], -1)


def from_words(words: Value, like: Float, is_rounded: bool) -> Value:
    significand, exponent = (replace(like.fields[i], data=words[..., i].data, notes=Notes()) for i in (0, 1))
    bits = ops.bits(words[..., 2], width=4)
    negative, ordinary, infinite, nan = (bits[place] for place in range(4))
    zero = ~(ordinary ^ infinite ^ nan)
    return Float(significand, exponent, negative, zero, infinite, nan, like.format, is_rounded).value


@overload(carried)
def _carried(move: Callable[[Value], Value], x: Value, _steering: Value) -> Value:
    number = number_of(x)
    return from_words(move(as_words(number)), number, number.is_rounded)


def _shared_pattern(x: Float) -> Value:
    """The bits of each number, from their owner: one word, where the fields would make three."""
    context, owned = x.significand.context, x.owned
    assert owned
    if x.origin:
        return x.origin[1](_shared_pattern(x.origin[0]))
    if _shared_pattern not in x.results:
        words = context.graph.local(
            lambda x: context.ring.from_integers(x.view(np.uint32)), x.shape, owned.array
        )
        data = context.protocol.share(context.ring, words, owned.owner)
        x.results[_shared_pattern] = secret(context, data, np.dtype(np.uint64), bounds=(0, 2**32 - 1))
    pattern: Value = x.results[_shared_pattern]
    return pattern


@overload(gather_rows)
def _gather_rows(table: Value, index: Value, *, offsets: np.ndarray) -> Value:
    number = number_of(table)
    is_sparing = table.size >= _LARGE and 8 * index.shape[1] * len(offsets) <= table.shape[1]
    if is_sparing and number.owned and number.is_rounded:
        return unpacked(gather_rows(_shared_pattern(number), index, offsets=offsets), number.format)
    rows = gather_rows(ops.reshape(as_words(number), [*table.shape[:2], -1]), index, offsets=offsets)
    return from_words(ops.reshape(rows, [*rows.shape[:3], table.shape[2], 3]), number, number.is_rounded)
