"""The angle of a Jacobi rotation, from a table. It may be a few percent off, but its cosine and sine agree.

The table's index is the logarithm of a ratio, which is a difference, so nothing is divided. It is ours.
"""

import math

import numpy as np

from hal import ops
from hal.core import REAL, Value, assume, check, public, secret, to_secret
from hal.fixed.curves import evaluate
from hal.fixed.fitting import Curve
from hal.fixed.mantissas import normalise, powers_of
from protocols.costs import Costs

LARGEST = 16  # of a gap or a coupling
_STEPS = 21  # rows to an octave: three spans of 32 octaves then fill 2,048
_SAVED_ROUNDS, _THRIFT = 10, 4  # beside a division and Newton's iteration


def _octaves(scale: int) -> int:
    """From the least positive number to the largest."""
    return scale + int(math.log2(LARGEST))


def _rows(scale: int) -> int:
    """For ratios up to that span and down to two: a coupling of zero counts as a span below the least."""
    return 1 << (3 * _octaves(scale) * _STEPS + 8).bit_length()


def table_pays(costs: Costs, count: int, scale: int) -> bool:
    return costs.seconds(-_SAVED_ROUNDS, _THRIFT * count * 2 * _rows(scale) * costs.mark_bits) < 0


def _steps_of(mantissa: np.ndarray) -> np.ndarray:
    return _STEPS * np.log2(np.abs(mantissa))


def _logarithm(x: Value, at_zero: int) -> Value:
    """Of its encoding, in rows."""
    context, number = x.context, normalise(x, signed=True)
    rough = evaluate(
        number.mantissa, Curve(_steps_of, -4.0, 4.0, mantissa=True), 4, headroom=4 * _rows(x.scale)
    )
    whole = _STEPS * (number.exponents + x.scale)
    whole[0] = _STEPS * at_zero
    table = context.ring.encode(whole, rough.scale)[:, None]
    [entry] = context.protocol.look_up(number.code, table, [context.ring.bits])
    return rough + secret(context, entry, REAL, rough.scale)


def rotation(gap: Value, coupling: Value) -> tuple[Value, Value]:
    """The cosine and sine of about half of atan(2 coupling / gap). With no coupling they are 1 and 0."""
    context, protocol, scale = gap.context, gap.context.protocol, gap.context.fraction_bits
    given = [to_secret(x, scale) for x in (gap, coupling)]
    a, b = (check.unobserved(assume(x, -LARGEST, LARGEST)) for x in given)
    rows, span = _rows(scale), _octaves(scale)
    lowest = 2 * span * _STEPS + 4
    steps = _logarithm(b, at_zero=-span) - _logarithm(a, at_zero=0) + lowest
    steps = steps + ops.cast((a < 0) ^ (b < 0), REAL) * rows
    width = rows.bit_length()
    _, index = protocol.split(steps.data, (0, steps.scale, steps.scale + width))
    marks = secret(context, protocol.one_hot(index, width, 2 * rows, context.ring), REAL, bounds=(0, 1))

    # By IEEE operations alone, so that every party has the same table.
    ratios = 2 * powers_of(2, (np.arange(rows) - lowest) / _STEPS)
    tangents = np.where(ratios < 2.0 ** (3 - span), 0, ratios / (1 + np.sqrt(1 + ratios * ratios)))
    cosines = 1 / np.sqrt(1 + tangents * tangents)
    table = np.stack([np.tile(cosines, 2), np.concatenate([tangents * cosines, -tangents * cosines])], 1)
    chosen = ops.matmul(ops.reshape(marks, [1, -1, 2 * rows]), public(context, table[None]))

    def result(column: int, function: np.ufunc) -> Value:
        def reference(gap: np.ndarray, coupling: np.ndarray) -> np.ndarray:
            return function(np.arctan2(2 * np.where(gap < 0, -coupling, coupling), np.abs(gap)) / 2)

        value = assume(ops.reshape(chosen[0, :, column], gap.shape), -1, 1)
        return check.observe(check.unobserved(value), check.by_component(reference), given)

    return result(0, np.cos), result(1, np.sin)
