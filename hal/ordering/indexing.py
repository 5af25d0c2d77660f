"""Reading rows at secret indices, and adding into them.

A few indices become one-hot vectors, which are multiplied into the table. Taking an index digit by digit
trades rounds for shorter vectors. Many indices are instead sorted together with the table's own row
numbers, after which a running sum carries each row to its requests. Adding is the transpose of reading.
The sort is as in Laud, "Parallel Oblivious Array Access" (PoPETs 2015); the digits are ours.

A table is [batch, rows, width] and its indices are [batch, count]. Each index is the start of a window,
whose rows lie at public `offsets` from it. Only the low bits of an index are looked at.
"""

import functools
from typing import NamedTuple

import numpy as np

from hal import ops
from hal.core import check, either, evaluate_public, modelled, overloadable, to_secret
from hal.core.value import BOOL, INDEX, Value, assume, full_bounds, public, secret, within
from hal.ops import infinity, ranges
from hal.ops.arithmetic import product_bounds
from hal.ordering.sorting import Ordering, sorting_seconds
from protocols.costs import Costs
from protocols.ring import BIT
from protocols.runtime.permutations import permute

_MULTIPLICATION_SECONDS, _COPY_SECONDS = 3e-10, 3e-8  # for an element in `ring.matmul`, and in `np.take`


@ops.elementwise(lambda x: x.astype(f"i{x.itemsize}") < 0)
def _top_bit(x: Value) -> Value:
    return ops.sign_bit(x, 8 * x.dtype.itemsize)


def confine(index: Value, last: int) -> tuple[Value, Value]:
    """The nearest of 0 to `last`, and whether that is the index itself."""
    context = index.context
    if not index.is_secret:
        nearest = evaluate_public(
            context, lambda at: np.clip(at.astype(float), 0, last).astype(INDEX), [index]
        )
        return nearest, evaluate_public(context, np.equal, [nearest, index])
    index = ops.cast(index, INDEX) if index.dtype.itemsize < INDEX.itemsize else index
    if all(within(index.bounds, full_bounds(context.settings, each, 0)) for each in (INDEX, index.dtype)):
        negative, at_most_last = index < 0, index <= last
    else:  # the top bit needs no wrapping first
        negative, at_most_last = _top_bit(index), _top_bit(index - (last + 1))
    capped = ops.select(at_most_last, ops.cast(index, INDEX), last)
    nearest = ops.select(negative, 0 if index.dtype.kind == "i" else last, capped)
    return assume(nearest, 0, last), ~negative & at_most_last


@modelled(lambda index, count: _with_faults(index[..., None] == np.arange(count), index))
def one_hot(index: Value, *, count: int) -> Value:
    """Booleans [..., j] for j below `count`: whether a secret index, which is not negative, is j."""
    context, width = index.context, max(index.bounds[1], count - 1, 1).bit_length()
    return secret(context, context.protocol.one_hot(index.data, width, count, BIT), BOOL)


class _Digit(NamedTuple):
    """Bits `low` to `high` - 1 of an index choose among overlapping stretches of rows."""

    low: int
    high: int
    choices: int
    length: int  # of a stretch

    def marks(self, index: Value, batch: int) -> Value:
        """One-hot integers [batch, indices, choices]."""
        context = index.context
        digit = context.protocol.field(index.data, self.low, self.high) if self.low else index.data
        data = context.protocol.one_hot(digit, self.high - self.low, self.choices, context.ring)
        return ops.reshape(
            secret(context, data, INDEX, bounds=(0, 1)), [batch, index.size // batch, self.choices]
        )

    def stretches(self) -> np.ndarray:
        return (np.arange(self.choices)[:, None] << self.low) + np.arange(self.length)


class _Job(NamedTuple):
    batch: int
    requests: int
    starts: int  # that a window can have
    span: int
    width: int
    index_bits: int
    costs: Costs


@functools.lru_cache(1024)
def _digits(job: _Job, high: int) -> tuple[float, tuple[_Digit, ...]]:
    """The seconds that the bits below `high` take at best, and their digits, most significant first."""
    costs, indices, is_first = job.costs, job.batch * job.requests, high == job.index_bits

    def plan(low: int) -> tuple[float, tuple[_Digit, ...]]:
        choices = -(-job.starts >> low) if is_first else 1 << (high - low)
        digit = _Digit(low, high, choices, job.span + (1 << low) - 1)
        stretch = digit.length * job.width
        bits = indices * (
            (costs.mark_bits << (high - low)) + costs.operand_bits * (choices + stretch * bool(low))
        )
        seconds = costs.seconds(costs.comparison.rounds if is_first and low else 1, bits)
        copies = 0 if digit.length == 1 else job.batch if is_first else indices
        seconds += choices * stretch * (indices * _MULTIPLICATION_SECONDS + copies * _COPY_SECONDS)
        later, rest = _digits(job, low) if low else (0.0, ())
        return seconds + later, (digit, *rest)

    return min(map(plan, range(high)))


def _plan(
    index: Value, rows: int, width: int, offsets: np.ndarray, last: int
) -> tuple[bool, tuple[_Digit, ...]]:
    """Whether each row of a window gets an index of its own, and the digits: none, if it is to be a sort."""
    (batch, count), span, costs = index.shape, int(offsets[-1]) + 1, index.context.costs
    index_bits, requests = max(last, 1).bit_length(), count * len(offsets)
    whole = _digits(_Job(batch, count, rows - span + 1, span, width, index_bits, costs), index_bits)
    index_bits = max(last + span - 1, 1).bit_length()
    apart = _digits(_Job(batch, requests, rows, 1, width, index_bits, costs), index_bits)
    merged = rows + requests
    sorting = sorting_seconds(batch, merged, merged, index_bits, costs)
    sorting += costs.seconds(2 * costs.shuffle.rounds - 1, 2 * costs.shuffle.bits * batch * merged * width)
    if whole[0] <= min(apart[0], sorting):
        return False, whole[1]
    return True, apart[1] if apart[0] <= sorting else ()


def each_row(index: Value, offsets: np.ndarray) -> Value:
    """An index for every row of every window."""
    return ops.reshape(index[:, :, None] + offsets, [index.shape[0], index.shape[1] * len(offsets)])


def _row_numbers(index: Value, rows: int) -> Value:
    return public(index.context, np.broadcast_to(np.arange(rows, dtype=INDEX), (index.shape[0], rows)))


def _differences(x: Value) -> Value:
    return x - ops.pad(x, 0, [(0, 0, 0), (1, -1, 0), (0, 0, 0)])


def _with_faults(result: np.ndarray, index: np.ndarray) -> np.ndarray:
    return check.with_faults(result, index.reshape(index.shape + (1,) * (result.ndim - index.ndim)))


def _gather_reference(table: np.ndarray, index: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    rows = np.clip(index.astype(np.int64)[:, :, None] + offsets, 0, table.shape[1] - 1)
    return _with_faults(permute(table, rows.reshape(len(rows), -1)).reshape(*rows.shape, -1), index)


@modelled(_gather_reference)
@overloadable
def gather_rows(table: Value, index: Value, *, offsets: np.ndarray) -> Value:
    """[batch, count, offsets, width]. A window that is not within the table reads as anything at all."""
    if table.dtype == BOOL:
        return ops.cast(gather_rows(ops.cast(table, INDEX), index, offsets=offsets), BOOL)
    table, index = to_secret(table), to_secret(index)
    (batch, rows, width), count = table.shape, index.shape[1]
    x, shape = ops.encoded(table, INDEX), (batch, count, len(offsets), width)
    apart, digits = _plan(index, rows, width, offsets, rows - 1 - int(offsets[-1]))
    if apart:
        index, offsets = each_row(index, offsets), offsets[:1]
    if not digits:
        index = ops.field(index, 0, rows.bit_length())  # a stray index must not upset the others' order
        keys = ops.concatenate([_row_numbers(index, rows), index], 1)
        steps = ops.pad(_differences(x), 0, [(0, 0, 0), (0, index.shape[1], 0), (0, 0, 0)])
        x = Ordering([keys]).running_sums(steps)[:, rows:]
    for digit in digits:
        wanted = digit.stretches() if digit.low else digit.stretches()[:, offsets]
        if not np.array_equal(wanted.ravel(), np.arange(x.shape[1])):
            x = ops.take(x, np.minimum(wanted, x.shape[1] - 1), 1)
        x = ops.matmul(digit.marks(index, x.shape[0]), ops.reshape(x, [x.shape[0], digit.choices, -1]))
        x = ops.reshape(x, [index.size, -1, width])
    return either(ops.reshape(x, shape).data, [table])


def _sum_reference(
    updates: np.ndarray, index: np.ndarray, offsets: np.ndarray, rows: int, distinct: bool
) -> np.ndarray:
    batch, _, _, width = updates.shape
    totals = np.zeros((batch, rows + 1, width), updates.dtype)
    places = np.clip(index.astype(np.int64)[:, :, None] + offsets, 0, rows)
    np.add.at(totals, (np.arange(batch)[:, None, None], places), updates)
    return _with_faults(totals[:, :rows], index.max(1))


@modelled(_sum_reference)
@overloadable
def sum_rows(updates: Value, index: Value, *, offsets: np.ndarray, rows: int, distinct: bool) -> Value:
    """A table of the sums of numbers [batch, count, offsets, width], of which `distinct` ones never meet.

    A window is within the table, or else starts at `rows` and is dropped.
    """
    updates, index = ranges.terms(to_secret(updates), 1 if distinct else updates.shape[1]), to_secret(index)
    if updates.sentinels and not distinct:
        add_up = functools.partial(sum_rows, offsets=offsets, rows=rows, distinct=False)
        return infinity.through_sum(lambda part: add_up(part, index), updates)
    (batch, count, _, width), x = updates.shape, ops.encoded(updates, INDEX)
    apart, digits = _plan(index, rows, width, offsets, max(index.bounds[1], rows - 1))
    if apart:
        index, offsets = each_row(index, offsets), offsets[:1]
    if not digits:
        keys = ops.concatenate([index, _row_numbers(index, rows)], 1)
        x = ops.pad(ops.reshape(x, [batch, -1, width]), 0, [(0, 0, 0), (0, rows, 0), (0, 0, 0)])
        x = _differences(Ordering([keys]).running_sums(x)[:, -rows:])
    for position, digit in reversed(list(enumerate(digits))):
        tables, length = (index.size, digits[position - 1].length) if position else (batch, rows)
        marks = ops.transpose(digit.marks(index, tables), [0, 2, 1])
        x = ops.matmul(marks, ops.reshape(x, [tables, marks.shape[2], -1]))
        places = digit.stretches() if digit.low else digit.stretches()[:, offsets]
        x = ops.transpose(ops.reshape(x, [tables, -1, width]), [1, 0, 2])
        x = ops.transpose(ops.segment_sum(x, places.ravel(), length), [1, 0, 2])
    bounds = product_bounds(updates.bounds, (0, 1 if distinct else count))
    return secret(x.context, x.data, updates.dtype, updates.scale, bounds, updates.sentinels)
