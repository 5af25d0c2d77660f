"""Rounding, and products too wide for the ring. Like the rest of this package's insides, unobserved."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from hal import ops
from hal.core import REAL, Context, Value, ring_constant, secret
from hal.ops.ranges import magnitude
from protocols.interface import Secret
from protocols.runtime import compact


def half_ring(context: Context) -> int:
    """The bits that each of two factors may have."""
    return (context.ring.bits - 2) // 2


def sole_constant(x: Value) -> float | None:
    """The finite number that fills a constant, if one does."""
    numbers = np.unique(compact(x.data)).tolist() if x.is_constant else []
    return numbers[0] if len(numbers) == 1 and math.isfinite(numbers[0]) else None


def rounded_to(x: Value, scale: int | None = None) -> Value:
    """By default to the usual fraction bits. Never a floor, which would turn 2 - 1e-9 into 1.999996."""
    scale = x.context.fraction_bits if scale is None else scale
    if scale < x.scale and x.context.settings.exact_truncation:
        half = 1 << (x.scale - scale - 1)
        data = x.context.protocol.add(x.data, ring_constant(x.context, half, x.shape))
        x = secret(x.context, data, REAL, x.scale, (x.bounds[0] + half, x.bounds[1] + half))
    return ops.rescale(x, scale=scale)


def digits(x: Value, edges: Sequence[int]) -> list[Value]:
    """Numbers that add up to x, each from the bits between two edges. Only exact ones cost messages."""
    context, ring_bits, is_exact = x.context, x.context.ring.bits, x.context.settings.exact_truncation
    spans = list(itertools.pairwise(edges))

    def exact(low: int, high: int) -> Secret:
        if high == ring_bits:
            return ops.rescale(x, scale=x.scale - low, exact=True).data
        return context.protocol.field(x.data, low, high)

    def digit(data: Secret, low: int, high: int) -> Value:
        largest = (magnitude(x) >> low) + 1 if high == ring_bits else (1 << (high - low)) - 1
        return Value(context, data, REAL, x.scale - low, (-largest, largest))

    pieces = itertools.starmap(exact, spans) if is_exact else context.protocol.split(x.data, edges)
    return [digit(piece, *span) for piece, span in zip(pieces, spans)]


def wide_product(x: Value, y: Value, scale: int) -> Value:
    """x * y wherever that is in range. Only the product of the low digits needs rounding."""
    dropped = x.scale + y.scale - scale
    if dropped <= 0 or (magnitude(x) * magnitude(y)) >> (x.context.ring.bits - 2) == 0:
        return rounded_to(ops.product(x, y), scale)
    edges = 0, dropped, x.context.ring.bits
    x_low, x_high = digits(x, edges)
    y_low, y_high = (x_low, x_high) if y.identity == x.identity else digits(y, edges)
    return ops.product(x_high, y) + ops.product(x_low, y_high) + rounded_to(ops.product(x_low, y_low), scale)


def times_entries(x: Value, index: Secret, factors: np.ndarray, scales: Sequence[int]) -> list[Value]:
    """x * factors[index] at each scale, modulo the ring. x is narrow, and the factors may be of any size.

    Where one product cannot hold both ends of their range, they are split into a whole part and the rest.
    """
    context, ring, largest = x.context, x.context.ring, magnitude(x)
    columns: list[tuple[np.ndarray, int, int]] = []  # with its places, and the result that it adds to
    for result, scale in enumerate(scales):
        steps = np.ldexp(factors, scale - x.scale)
        places = ring.bits - 2 - math.frexp(1.001 * largest * np.abs(steps).max())[1]
        lost = np.abs(np.ldexp(np.rint(np.ldexp(steps, places)), -places) - steps).max()
        if places <= 0 or lost * largest > 1 / 4:
            columns.append((np.trunc(steps), 0, result))
            steps, places = steps - np.trunc(steps), ring.bits - 2 - largest.bit_length()
        columns.append((steps, places, result))

    table = np.stack([ring.encode(steps, places) for steps, places, _ in columns], 1)
    entries = context.protocol.look_up(index, table, [ring.bits] * len(columns))
    totals: dict[int, Value] = {}
    for entry, (_, places, result) in zip(entries, columns):
        data = context.protocol.multiply(x.data, entry)
        part = rounded_to(secret(context, data, REAL, scales[result] + places), scales[result])
        data = context.protocol.add(totals[result].data, part.data) if result in totals else part.data
        totals[result] = secret(context, data, REAL, scales[result])
    return list(totals.values())
