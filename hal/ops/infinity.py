"""Arithmetic on the sentinels of `hal.core.infinities`.

It works on whatever the ring holds, and then `join` puts the right sentinel wherever an operand had one.
"""

import functools
import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterable

import numpy as np

from hal.core import BOOL, INDEX, REAL, Value, check, overloadable, uniform
from hal.core.encoding import MAX_SENTINELS, full, nearest_sentinel, ring_constant, to_secret
from hal.core.infinities import finite, marks, with_marks
from hal.ops.comparison import equal, select
from hal.ops.logic import logical_xor
from hal.ops.promotion import as_number
from hal.ops.shapes import broadcast_to

Case = tuple[Value, float]  # where a result is this number


def anywhere(x: Value, among: Iterable[Value] | None = None) -> Value:
    """Where x has a sentinel, or where one of some disjoint marks is set."""
    among = marks(x).values() if among is None else among
    return functools.reduce(logical_xor, among, full(x.context, x.shape, False, BOOL))


def join(rest: Value, cases: Iterable[Case], known: Iterable[float]) -> Value:
    """Each of some disjoint cases, and `rest` elsewhere. NaN becomes 0.

    Past `MAX_SENTINELS`, a new one gives way to the nearest of those `known`, so that a loop's set settles.
    """
    context, protocol, settings = rest.context, rest.context.protocol, rest.context.settings
    rest, kept = check.unobserved(to_secret(rest, max(rest.scale, context.fraction_bits))), set(known)
    grouped: dict[int, list[Case]] = defaultdict(list)
    for mark, number in cases:
        number = 0.0 if math.isnan(number) else number
        if abs(number) > settings.largest_finite(rest.scale):
            is_full = len(kept) >= MAX_SENTINELS and any(sentinel * number > 0 for sentinel in kept)
            number = float(nearest_sentinel(settings, tuple(kept), np.array(number))) if is_full else number
            kept.add(number)
        if uniform(mark) is not False:
            grouped[settings.encoded_sentinel(number, rest.scale)].append(
                (broadcast_to(mark, rest.shape), number)
            )
    places = {code: anywhere(rest, (mark for mark, _ in group)) for code, group in grouped.items()}
    covered, guard = anywhere(rest, places.values()), context.recording.guard
    guard.marks = [mark._replace(where=mark.where & ~covered) for mark in guard.marks]
    data = to_secret(select(covered, 0.0, rest), rest.scale).data
    for code in filter(None, places):
        bit = protocol.convert(to_secret(places[code]).data)
        data = protocol.add(data, protocol.multiply(bit, ring_constant(context, code, rest.shape)))
    ends = [*rest.bounds, *places]
    numbers = {group[0][1]: places[code] for code, group in grouped.items()}
    sentinels = {
        number: mark for number, mark in numbers.items() if abs(number) > settings.largest_finite(rest.scale)
    }
    return with_marks(Value(context, data, REAL, rest.scale, (min(ends), max(ends))), sentinels)


def outcome(function: Callable[..., np.ndarray], *numbers: float) -> float:
    """What JAX makes of sentinels: in float32, if that is where they came from."""
    with np.errstate(all="ignore"):
        is_single = all(float(np.float32(number)) == number for number in numbers)
        return float(function(*map(np.float32 if is_single else np.float64, numbers)))


def through(operation: Callable[[Value], Value], reference: Callable[..., np.ndarray], x: Value) -> Value:
    """An elementwise operation on finite numbers, extended to sentinels by its NumPy reference."""
    if not x.sentinels:
        return operation(x)
    cases = [(mark, outcome(reference, sentinel)) for sentinel, mark in marks(x).items()]
    return join(operation(finite(x)), cases, x.sentinels)


def meetings(
    x: Value, y: Value, reference: Callable[..., np.ndarray]
) -> tuple[list[Case], list[Case], list[Case]]:
    """Where both have a sentinel, with its outcome; where only x has one, and which; and the same for y."""
    ours, theirs = marks(x), marks(y)
    both = {(a, b): ours[a] & theirs[b] for a, b in itertools.product(ours, theirs)}
    return (
        [(mark, outcome(reference, *pair)) for pair, mark in both.items()],
        [(functools.reduce(logical_xor, (both[a, b] for b in theirs), ours[a]), a) for a in ours],
        [(functools.reduce(logical_xor, (both[a, b] for a in ours), theirs[b]), b) for b in theirs],
    )


def dominant(rest: Value, cases: Iterable[Case], known: Iterable[float]) -> Value:
    """Like `join`, for cases that may overlap: the largest wins."""
    free, disjoint = full(rest.context, rest.shape, True, BOOL), []
    for mark, sentinel in sorted(cases, key=lambda case: -abs(case[1])):
        disjoint.append((free & mark, sentinel))
        free ^= disjoint[-1][0]
    return join(rest, disjoint, known)


def through_sum(add_up: Callable[[Value], Value], x: Value) -> Value:
    """Sums of elements. A sole finite sentinel is counted, up to three or in full. Of several, one wins."""
    counts = {sentinel: add_up(as_number(mark, INDEX)) for sentinel, mark in marks(x).items()}
    cases = [(~equal(count, 0), sentinel) for sentinel, count in counts.items()]
    if len(x.sentinels) == 1 and math.isfinite(sentinel := x.sentinels[0]):
        most = to_secret(counts[sentinel]).bounds[1]
        for times in {n for n in (2, 3, most) if 1 < n <= most}:
            cases.append((counts[sentinel] >= times, outcome(np.multiply, sentinel, times)))
    return dominant(add_up(finite(x)), cases, x.sentinels)


@overloadable
def is_finite(x: Value) -> Value:
    result = ~anywhere(x, (mark for sentinel, mark in marks(x).items() if math.isinf(sentinel)))
    return check.observe(result, check.by_component(check.typed(np.isfinite, [REAL])), [x])
