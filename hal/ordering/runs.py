"""Runs of rows, whose last ones are marked in secret, as after a sort by key. The final row is marked.

Moving the marked rows to the front turns running sums into each run's total, and moving differences back
hands a value to each row of a run. Both take a constant number of rounds, and a linear number of bytes.
Asharov and others (CCS 2023) likewise join and group by permutations alone.
"""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from hal import ops
from hal.core import Value, check, either, modelled, overloadable, secret, to_secret
from hal.ops import ranges
from hal.ops.arithmetic import product_bounds
from hal.ordering import counting
from hal.ordering.keys import carried
from hal.ordering.shuffled import Shuffled
from hal.ordering.sorting import Ordering


def shuffled(values: Sequence[Value]) -> list[Value]:
    """Integers or booleans [rows, ...], in one order that nobody knows. The observer keeps the old one."""
    shuffle = values[0].context.protocol.shuffle(1, values[0].shape[0])
    rows = [to_secret(x)[None] for x in values]
    moved = [either(shuffle.apply(x.data), [x])[0] for x in rows]
    return [check.observe(result, np.copy, [x[0]]) for result, x in zip(moved, rows)]


def chosen(marks: Value, values: Sequence[Value], count: int) -> list[Value]:
    """The first `count` rows of `partitioned`, in an order that nobody knows, for one shuffle."""
    shuffle = marks.context.protocol.shuffle(1, marks.size)
    order = Shuffled(shuffle, counting.revealed_front(~to_secret(marks)[None], shuffle, count))

    def reference(marks: np.ndarray, x: np.ndarray) -> np.ndarray:
        return x[np.argsort(marks == 0, kind="stable")[:count]]

    moved = [order.apply(check.unobserved(to_secret(x))[None])[0] for x in values]
    return [check.observe(result, reference, [marks, x]) for result, x in zip(moved, values)]


def lasts(keys: Sequence[Value]) -> Value:
    """Whether each row is the last that has its keys. The rows are sorted, marked and taken back."""
    ordering = Ordering([key[None] for key in keys])
    repeats = [ops.equal(x[:, 1:], x[:, :-1]) for x in (ordering.apply(key[None]) for key in keys)]
    ends = ~functools.reduce(operator.and_, repeats)
    return ordering.undo(ops.pad(ends, np.True_, [(0, 0, 0), (0, 1, 0)]))[0]


def _marked_first(marks: Value) -> Ordering:
    return Ordering([marks[None]], largest=True)


def partitioned(marks: Value, x: Value) -> Value:
    """The marked rows of x in their order, and then the others."""
    return marks.once(_marked_first).apply(x[None])[0]


def _linear(function: Callable[[Any, np.ndarray], np.ndarray], x: Value) -> Value:
    """`function(ring, array)`. The result is labelled as x is, so the caller answers for its bounds."""
    ring = x.data.ring
    return either(x.context.protocol.linear(lambda array: function(ring, array), x.shape, [x.data]), [x])


def _differences(ring: Any, array: np.ndarray) -> np.ndarray:
    return ring.subtract(array, np.concatenate([np.zeros_like(array[:1]), array[:-1]]))


def _running_sums(ring: Any, array: np.ndarray) -> np.ndarray:
    return ring.cumsum(array, 0)


def _run_numbers(ends: np.ndarray) -> np.ndarray:
    return np.cumsum(ends > 0) - (ends > 0)


def _spread_reference(ends: np.ndarray, x: np.ndarray, is_padded: bool = False) -> np.ndarray:
    return np.concatenate([x, np.zeros_like(x[:1])])[np.minimum(_run_numbers(ends), len(x))]


@modelled(_spread_reference)
def spread(ends: Value, x: Value, *, is_padded: bool = False) -> Value:
    """For each row, the row of x that has its run's number; or zero, if x is too short.

    `is_padded` says that x is zero past the last run.
    """

    def move(x: Value) -> Value:
        others, zero = [(0, 0, 0)] * (x.ndim - 1), x.dtype.type(0)
        if not is_padded:
            x = ops.select(partitioned(ends, ends)[(slice(x.shape[0]), *[None] * len(others))], x, zero)
        x = ops.pad(to_secret(x), zero, [(0, ends.size - x.shape[0], 0), *others])
        steps = ends.once(_marked_first).undo(_linear(_differences, x[::-1])[None, ::-1])[0]
        return check.unobserved(_linear(_running_sums, steps[::-1])[::-1])

    return carried(move, x, x)


def _totals_reference(ends: np.ndarray, x: np.ndarray, count: int) -> np.ndarray:
    totals = np.zeros(x.shape, x.dtype)
    np.add.at(totals, _run_numbers(ends), x)
    return totals[:count]


@modelled(_totals_reference, adds=True)
@overloadable
def run_totals(ends: Value, x: Value, *, count: int) -> Value:
    """Of the first `count` runs. Past the last run, a total is anything at all."""
    x = ranges.terms(to_secret(x), ends.size)
    totals = _linear(_differences, partitioned(ends, _linear(_running_sums, x))[:count])
    return secret(x.context, totals.data, x.dtype, x.scale, product_bounds(x.bounds, (0, ends.size)))
