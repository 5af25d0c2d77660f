"""The ranges that sums and products in fixed point rely on. The guard tests what bounds do not settle."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from hal.core import REAL, Value, check, infinities, probes
from hal.core.hazards import Cause, Clause
from hal.core.probes import buckets, require_below
from hal.core.value import ring_bounds
from hal.ops import infinity
from hal.ops.comparison import select
from protocols.errors import RangeError
from protocols.ranges import SLACK

# The ways in which a product's range is split between its factors, in bits from the middle, of a 64-bit ring.
_SPLITS, _SPLITS_OF_LARGE = np.arange(-20, 21, 4), np.array([-17, -10, -5, 0, 5, 10, 17])
_LARGE = 1 << 12  # elements, of a factor, from which on it gets fewer
_SMALL_FACTOR_BITS = 3  # a factor that is known to be below 2^this needs no test
_ADDEND_BITS = 4  # an addend passes so far below the limit, so that five can be added after one test each
_NEGLIGIBLE_BITS = 32  # one so far below it fits between the limit and a quarter of the ring
_LEAST_BLOCK, _WORD_BITS = 1024, 64  # terms of a partial sum; and the operand's elements that pay for each


def magnitude(x: Value) -> int:
    """The largest that x's encoding can be, whatever its sign."""
    return max(-x.bounds[0], x.bounds[1])


def _applies(x: Value) -> bool:
    return x.dtype == REAL and probes.is_tested(x) and x.size > 0


def _is_small(x: Value) -> bool:
    return magnitude(x) <= 1 << x.scale + _SMALL_FACTOR_BITS


def _exponent(most: float) -> int:
    """Of the highest threshold past which nothing above `most` gets."""
    return math.frexp(most / SLACK)[1] - 1


def _cut(x: Value, most: int) -> Value:
    return replace(x, bounds=(max(x.bounds[0], -most), min(x.bounds[1], most)))


def finite(x: Value) -> Value:
    """x with zeros for its sentinels, whose encodings would fail any test."""
    if not (_applies(x) and x.is_secret and x.sentinels):
        return x
    return check.unobserved(x).once(_zeroed)


def _zeroed(x: Value) -> Value:
    return select(infinity.anywhere(x), 0.0, infinities.finite(x))


def _narrowed(x: Value, exponent: int) -> Value:
    most = math.ceil(SLACK * 2**exponent)
    if magnitude(x) <= most:
        return x
    require_below(x, exponent)
    return _cut(x, most)


def is_negligible(x: Value) -> bool:
    """Beside the largest number: their sum is as good as in range."""
    return magnitude(x) <= x.context.settings.limit(x.scale) >> _NEGLIGIBLE_BITS


def addends(x: Value, y: Value) -> tuple[Value, Value]:
    """Secrets of one scale, with bounds whose sum is in range."""
    limit = x.context.settings.limit(x.scale)
    if magnitude(x) + magnitude(y) <= limit or not _applies(x) or is_negligible(x) or is_negligible(y):
        return x, y
    pair = [x, y]
    for side in sorted(range(2), key=lambda side: -magnitude(pair[side])):
        if sum(map(magnitude, pair)) > limit:
            pair[side] = _narrowed(pair[side], limit.bit_length() - _ADDEND_BITS)
    return pair[0], pair[1]


def addends_with_sentinels(x: Value, y: Value) -> None:
    if _applies(x):
        for each in map(finite, (x, y)):
            if each.is_secret:
                _narrowed(each, x.context.settings.limit(each.scale).bit_length() - _ADDEND_BITS)


def terms(x: Value, count: int) -> Value:
    """x, with bounds such that a sum of so many of its elements is in range."""
    limit = x.context.settings.limit(x.scale)
    if not _applies(x) or magnitude(x) * count <= limit:
        return x
    narrowed = _narrowed(finite(x), max(_exponent(limit / count), 0))
    return x if x.sentinels else narrowed


def by_public(
    x: Value, factor: Value, gain: Callable[[np.ndarray, int], np.ndarray], axis: int | None, most: int
) -> None:
    """For x times a public array. `gain(array, buckets)` is by how much each bucket of x may grow."""
    if not (_applies(x) and factor.size):
        return
    x, source = finite(x), x.context.graph.source
    if factor.is_constant and magnitude(x) * float(gain(factor.data, 1).max()) <= most:
        return
    of = buckets(x, axis)

    def exponents(array: np.ndarray) -> np.ndarray:
        room = most / SLACK / np.maximum(gain(np.asarray(array), of.count), 2.0**-64)
        if (room < 1).any():
            raise RangeError(f"{source}: a public factor is so large that any secret times it would overflow")
        return np.frexp(room)[1].astype(np.int64).reshape(1, of.count) - 1

    require_below(x, x.context.graph.local(exponents, (1, of.count), factor.data), of)


def block_count(x: Value, y: Value) -> int:
    """Into how many partial sums to cut a matrix product, so that its tests allow for fewer terms."""
    inner, results = x.shape[2], math.prod(x.context.ring.matmul_shape(x.shape, y.shape))
    is_at_risk = magnitude(x) * magnitude(y) * inner > x.context.settings.limit(x.scale + y.scale)
    if not (_applies(x) and results and is_at_risk and x.scale + y.scale > x.context.fraction_bits):
        return 1
    return max(min(inner // _LEAST_BLOCK, (x.size + y.size) // (_WORD_BITS * results)), 1)


def factors(
    x: Value,
    y: Value,
    count: int,
    total: Value | None,
    axes: tuple[int | None, int | None] = (None, None),
    is_partial: bool = False,
) -> None:
    """For sums of `count` products of secrets, whose places along the `axes` go together.

    Each side is tested against a ladder of thresholds, and some split of the range must hold both. If the
    `total` is opened anyway, it is tested too, and the factors need only keep it from wrapping into range.
    If the sums are `is_partial`, the total has their running totals.
    """
    context, scale = x.context, x.scale + y.scale
    limit, bits = context.settings.limit(scale), context.ring.bits
    if not (_applies(x) and y.size) or (magnitude(x) * magnitude(y) * count <= limit and not is_partial):
        return
    for small, other in ((x, y), (y, x)):
        if _is_small(small) and not is_partial:
            return require_below(other, max(_exponent(limit / count / magnitude(small)), 0))
    room = float(limit)
    if total is not None and scale > context.fraction_bits:
        unproved = replace(total, bounds=ring_bounds(context.settings))
        require_below(unproved, bits - 4)
        room = 2.0**bits - 2 * SLACK * 2.0 ** (bits - 4)
    both = max(_exponent(room / count / SLACK), 0)
    sides = [buckets(each, axis) for each, axis in zip((x, y), axes)]
    if sides[0].count != sides[1].count:
        sides = [buckets(x), buckets(y)]
    if x.data is y.data:
        return require_below(x, both // 2)
    is_large = total is not None and max(side.source.size for side in sides) > _LARGE
    ladder = (both + x.scale - y.scale) // 2 + (_SPLITS_OF_LARGE if is_large else _SPLITS) * (bits // 64)
    _require_split(x, y, sides, np.unique(np.clip(ladder, 0, both)), both)


def _require_split(x: Value, y: Value, sides: list[probes.Buckets], ladder: np.ndarray, both: int) -> None:
    """It fails where x passes one rung and y the opposite of the next, or either passes its last."""
    count = sides[0].count

    def rungs(value: Value, of: probes.Buckets, exponents: np.ndarray) -> tuple[probes.Probe, int]:
        """And how many of them its bounds leave open."""
        undecided = exponents[SLACK * np.exp2(exponents) < magnitude(value)]
        spread = np.repeat((undecided if len(undecided) else exponents[:1])[:, None], count, 1)
        return probes.probe(of, spread, value), len(undecided)

    def rows(numbers: np.ndarray) -> np.ndarray:
        return (numbers[:, None] * count + np.arange(count)).ravel()

    (first, open_first), (second, open_second) = map(rungs, (x, y), sides, (ladder, both - ladder[::-1]))
    last, steps = len(ladder) - 1, np.arange(len(ladder) - 1)
    steps = steps[(steps < open_first) & (last - 1 - steps < open_second)]
    clauses = [Clause(first, rows(steps), second, rows(last - 1 - steps))]
    for probe, undecided in ((first, open_first), (second, open_second)):
        clauses += [Clause.any_of(probe, rows(np.array([last])))] * (undecided > last)
    x.context.recording.guard.add(Cause.OVERFLOW, clauses, (first, second))
