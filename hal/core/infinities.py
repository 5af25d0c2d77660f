"""Infinities, and constants too large to encode, such as the masks of attention and pooling.

Each such *sentinel* has its own encoding beyond the finite range, and the encodings keep their order. So
comparing, selecting and sorting need no care. Only a value that lists some in `sentinels` pays for them.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace

from hal.core import check
from hal.core.encoding import full, map_public, nearest_sentinel, public_sentinels, ring_constant, to_secret
from hal.core.value import BOOL, REAL, Notes, Value, public, secret, uniform


def of(x: Value) -> tuple[float, ...]:
    return x.sentinels if x.is_secret else public_sentinels(x)


def marks(x: Value) -> dict[float, Value]:
    """For each sentinel, where x has it. A selection remembers that, and otherwise it takes a zero test."""
    if x.notes.marks is None:
        x.notes.marks = {sentinel: _mark(x, sentinel) for sentinel in of(x)}
    return x.notes.marks


def _mark(x: Value, sentinel: float) -> Value:
    context, protocol = x.context, x.context.protocol
    if not x.is_secret:
        nearest = functools.partial(nearest_sentinel, context.settings, of(x))
        return public(
            context, map_public(context, lambda array: nearest(array) == sentinel, x.shape, x.data), BOOL
        )
    encoded_sentinel = ring_constant(context, context.settings.encoded_sentinel(sentinel, x.scale), x.shape)
    return secret(
        context, protocol.is_zero(protocol.subtract(x.data, encoded_sentinel), context.ring.bits), BOOL
    )


def marked_like(result: Value, sources: Sequence[Value], move: Callable[..., Value]) -> Value:
    """`result` is `move(*sources)`, which only copies elements. So its marks are theirs, moved."""
    if not result.sentinels or any(x.sentinels and x.notes.marks is None for x in sources):
        return result
    code = functools.partial(result.context.settings.encoded_sentinel, scale=result.scale)
    known = [{code(sentinel): mark for sentinel, mark in marks(x).items()} for x in sources]
    moved = {
        sentinel: move(
            *(
                own.get(code(sentinel), full(x.context, x.shape, False, BOOL))
                for x, own in zip(sources, known)
            )
        )
        for sentinel in result.sentinels
    }
    return with_marks(result, moved)


def with_marks(x: Value, known: dict[float, Value]) -> Value:
    """x with no other sentinels than these, and without those that occur nowhere."""
    known = {
        sentinel: check.unobserved(mark) for sentinel, mark in known.items() if uniform(mark) is not False
    }
    narrowed = secret(x.context, x.data, REAL, x.scale, x.bounds, tuple(known))
    return replace(narrowed, shadow=x.shadow, notes=Notes(marks=known))


def finite(x: Value) -> Value:
    """x where it has no sentinel, and anything at all elsewhere."""
    if not of(x):
        return x
    x = to_secret(x)
    return secret(x.context, x.data, REAL, x.scale, x.bounds)
