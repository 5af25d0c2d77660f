"""The small programs that bring values into a session and take them out."""

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from hal.core import (
    BOOL,
    INDEX,
    REAL,
    Context,
    Settings,
    Value,
    decode,
    encode,
    ring_constant,
    ring_of,
    secret,
    to_secret,
)
from hal.core.context import TOO_WIDE
from hal.core.formats import number
from hal.core.value import ring_bounds
from hal.ops.evidence import error_bits
from hal.ops.promotion import wrap
from hal.ops.routine import (
    Compiled,
    Layout,
    LocalShares,
    Routine,
    as_float,
    by_field,
    export,
    fingerprint_layout,
    packed,
    revealed,
    unpacked,
    withheld,
)
from protocols.errors import UnsupportedError
from protocols.interface import Secret
from protocols.ranges import RangeTest
from protocols.runtime import Shape, Tensor

Layouts = tuple[Layout, ...]
_cached = functools.lru_cache(32)


def encoded(settings: Settings, layout: Layout, array: np.ndarray, what: str) -> list[np.ndarray]:
    """The ring elements of each field of an input."""
    if not layout.format:
        return [encode(settings, array, what)]
    if not settings.holds(layout.format):
        raise UnsupportedError(f"{what}: {TOO_WIDE}")
    if settings.may_cheat:
        return [settings.ring.from_integers(layout.format.pattern(array))]
    significand, *others = layout.format.fields(array)
    return [settings.ring.encode(significand, layout.scale), *(encode(settings, x, what) for x in others)]


def input_arrays(settings: Settings, layout: Layout) -> int:
    """How many `encoded` gives."""
    return 1 if settings.may_cheat else len(layout.fields())


@_cached
def sharing(settings: Settings, layouts: Layouts, owner: int) -> Compiled:
    """Takes the `encoded` fields at their owner. The results have no shadows yet."""
    routine = Routine(settings, [])
    protocol = routine.context.protocol

    def shared(field: Layout) -> Secret:
        array = routine.array(field.shape, frozenset({owner}))
        return protocol.share(ring_of(settings, field.dtype), array, owner)

    def parts(layout: Layout) -> list[Tensor]:
        if settings.may_cheat:
            return export(
                _well_formed(routine.context, shared(layout), layout), layout._replace(observed=False)
            )
        return [part for field in layout.fields() for part in protocol.parts(shared(field), ready=True)]

    return routine.finish_with(list(map(parts, layouts)), layouts)


def _well_formed(context: Context, word: Secret, layout: Layout) -> Value:
    """A legal value, whatever the owner has shared. One that it has encoded rightly stays as it is."""
    protocol, anything = context.protocol, ring_bounds(context.settings)
    if layout.format:
        return unpacked(secret(context, word, np.dtype(np.uint64), bounds=anything), layout.format)
    if layout.dtype != REAL:
        return wrap(secret(context, word, layout.dtype, bounds=anything))
    low, high = layout.bounds
    signs = protocol.signs(word, [context.ring.constant(end) for end in (low, high + 1)], context.ring.bits)
    is_below = secret(context, signs, BOOL)
    is_within = protocol.convert((is_below[1] & ~is_below[0]).data)
    return secret(context, protocol.multiply(is_within, word), REAL, layout.scale)


class Saved(NamedTuple):
    """How the values in a share file are encoded."""

    settings: Settings
    layouts: Layouts
    one_sentinel: bool  # for all sentinels of a sign, as in format 1

    def encoded_sentinel(self, sentinel: float) -> int:
        if self.one_sentinel:
            return (3 if sentinel > 0 else -3) << (self.settings.ring_bits - 3)
        return self.settings.encoded_sentinel(sentinel, self.settings.fraction_bits)


@_cached
def joining(settings: Settings, saved: Saved, layouts: Layouts) -> Compiled:
    """Takes each party's stored shares of `saved` values. The results have no shadows yet.

    Shares that were saved in another ring come as their low words, and add up modulo 2^64 only.
    """
    routine = Routine(replace(settings, fraction_bits=saved.settings.fraction_bits), [])
    context, results = routine.context, []
    for own, layout in zip(saved.layouts, layouts):
        array = routine.array((*context.protocol.stored_shape, *own.shape), frozenset(context.graph.parties))
        data = context.protocol.from_stored_shares(ring_of(settings, own.dtype), array)
        if saved.settings.ring_bits < settings.ring_bits and own.dtype != BOOL:
            word = own.dtype if own.dtype != REAL else np.dtype(np.int64)
            data = wrap(secret(context, data, word, bounds=ring_bounds(settings))).data
        if own.format:
            x = unpacked(secret(context, data, np.dtype(np.uint64)), own.format)
            x = (
                x
                if own.format == layout.format
                else unpacked(packed(as_float(x, layout.format)), layout.format)
            )
        else:
            sentinels = [
                sentinel
                for sentinel in own.sentinels
                if abs(sentinel) > context.settings.largest_finite(own.scale)
            ]
            x = secret(
                context, _with_own_sentinels(context, data, own, saved), own.dtype, own.scale, None, sentinels
            )
            x = unpacked(packed(as_float(x, layout.format)), layout.format) if layout.format else x
        results.append(export(x, layout._replace(observed=False)))
    return routine.finish_with(results, layouts)


def _with_own_sentinels(context: Context, x: Secret, layout: Layout, saved: Saved) -> Secret:
    protocol, result = context.protocol, x
    for sentinel in layout.sentinels:
        former, own = (
            saved.encoded_sentinel(sentinel),
            context.settings.encoded_sentinel(sentinel, layout.scale),
        )
        if own != former:
            mark = protocol.is_zero(
                protocol.subtract(x, ring_constant(context, former, x.shape)), x.ring.bits
            )
            step = ring_constant(context, own - former, x.shape)
            result = protocol.add(result, protocol.multiply(protocol.convert(mark), step))
    return result


@_cached
def testing(settings: Settings, tests: tuple[tuple[Layout, int, bytes, Shape, int], ...]) -> Compiled:
    """Gives the fingerprints of tests that a run has left for later."""
    routine = Routine(settings, [layout for layout, *_ in tests])
    fingerprints = routine.context.protocol.excess(
        [
            RangeTest(x.data, stride, np.frombuffer(exponents, int).reshape(shape), width)
            for x, (_, stride, exponents, shape, width) in zip(routine.arguments, tests)
        ]
    )
    return routine.finish(
        [secret(routine.context, fingerprints, BOOL)], [fingerprint_layout(fingerprints.shape[0])]
    )


@_cached
def judging(settings: Settings, rows: int, pairs: int, count: int) -> Compiled:
    """Gives error bits, from fingerprints, pairs of their rows, and which pairs count for each bit."""
    routine = Routine(
        settings, [fingerprint_layout(rows), Layout((pairs, 2), INDEX), Layout((count, pairs), BOOL)]
    )
    return routine.finish([to_secret(error_bits(*routine.arguments))], [bits_layout(count)])


def bits_layout(count: int) -> Layout:
    return Layout((count,), BOOL, True)


@_cached
def splitting(settings: Settings, layouts: Layouts, bits: tuple[int | None, ...] = ()) -> Compiled:
    """Gives each party fresh shares to store of each value, encoded as an input is.

    With `bits`, the last value is an array of error bits, and each other one may have a place in it.
    """
    routine = Routine(settings, layouts)
    # Whoever is given all the shares must learn no more than from a reveal.
    words = [
        to_secret(wrap(x), settings.fraction_bits * (x.dtype == REAL)) for x in map(packed, routine.arguments)
    ]
    for i, place in enumerate(bits):
        words[i] = (
            words[i] if place is None else to_secret(withheld(words[i], words[-1][place]), words[i].scale)
        )
    return routine.finish_with([[routine.context.protocol.stored_shares(x.data)] for x in words], layouts)


@_cached
def revealing(
    settings: Settings, layouts: Layouts, receivers: tuple[int, ...], guarded: bool = False
) -> Compiled:
    """If it is `guarded`, the last value is an error bit, which zeroes the others."""
    routine = Routine(settings, layouts)
    arrays = [
        revealed(
            x, receivers, routine.arguments[-1][0] if guarded and x is not routine.arguments[-1] else None
        )
        if x.is_secret
        else x.data
        for x in routine.arguments
    ]
    return routine.finish_with([[array] for array in arrays], layouts)


def reconstructed(context: Context, layout: Layout, parts: Sequence[LocalShares]) -> np.ndarray:
    """The array behind all parties' parts of a value."""
    settings, arrays = context.settings, []
    for field, own in zip(layout.fields(), zip(*(by_field(layout, held) for held in parts))):
        elements = context.protocol.reconstruct(ring_of(settings, field.dtype), own)
        arrays.append(decode(settings, elements, field.dtype, field.scale, field.sentinels))
    return number(*arrays) if layout.format else arrays[0]
