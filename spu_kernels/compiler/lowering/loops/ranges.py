"""Folds in which each element takes in one range of the steps, as `reduceat` does.

Written as a loop, that is the product of the steps and the ranges. Here it is about their sum.
"""

import functools
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

import hal
from hal import Value
from spu_kernels.compiler.lowering.interpreter import apply
from spu_kernels.compiler.lowering.loops.body import AllSteps, BodyNode
from spu_kernels.compiler.lowering.loops.folds import combine_rows, segmented
from spu_kernels.compiler.lowering.loops.operations import Operation
from spu_kernels.compiler.lowering.loops.patterns import Chosen, Combined, Fold, Unchanged, copied_from

_FEWEST_RANGES = 16  # for fewer, masking every step for every range is as cheap


class Ranges(NamedTuple):
    """The term is taken in at each step whose counter is strictly between two limits."""

    operation: Operation
    counter: BodyNode
    after: BodyNode
    before: BodyNode
    term: BodyNode
    cells: np.ndarray  # for each element of the value, its place in [range, element of the term]

    @property
    def inputs(self) -> list[BodyNode]:
        return [self.after, self.before, self.term]


def as_ranges(fold: Fold, counters: set[BodyNode], invariants: set[BodyNode]) -> Ranges | None:
    change = fold.change
    if not (isinstance(change, Chosen) and isinstance(change.on_false, Unchanged)):
        return None
    (test, range_of), step = copied_from(change.predicate), change.on_true
    if not (isinstance(step, Combined) and isinstance(step.earlier, Unchanged) and test.name == "and"):
        return None
    if any(side.name not in ("lt", "gt") or side.aval.shape != test.aval.shape for side in test.operands):
        return None
    ascending = [side.operands if side.name == "lt" else side.operands[::-1] for side in test.operands]
    (after, counter), (again, before) = sorted(ascending, key=lambda pair: pair[0] in counters)
    if counter is not again or counter not in counters or not after.sources | before.sources <= invariants:
        return None
    term, column_of = copied_from(step.term)
    if test.aval.size < _FEWEST_RANGES or test.aval.size * term.aval.size != range_of.size:
        return None
    cells = range_of.ravel() * term.aval.size + np.broadcast_to(column_of, step.shape).ravel()
    if len(np.unique(cells)) != len(cells) or not after.aval.shape == before.aval.shape == test.aval.shape:
        return None
    return Ranges(fold.operation, counter, after, before, term, cells)


def fold_ranges(steps: AllSteps, pattern: Ranges, start: Value, first: Value) -> Value:
    """The value after the last step, given the counter at the first."""
    operation, count = pattern.operation, steps.count

    def positions(after: Any, before: Any, first: Any) -> Any:
        low = jnp.clip(after.ravel(), first - 1, first + count - 1) + 1
        return low - first, jnp.clip(before.ravel(), first, first + count) - first

    low, high = apply(positions, steps.rows(pattern.after)[0], steps.rows(pattern.before)[0], first)
    terms = hal.reshape(steps.rows(pattern.term), [count, -1])
    table = hal.reshape(hal.take(hal.reshape(start, [-1]), np.argsort(pattern.cells)), [low.size, -1])
    if low.is_constant and high.is_constant:
        lengths = np.maximum(high.data - low.data, 0)
        owners = np.repeat(np.arange(low.size), lengths)
        rows = np.arange(len(owners)) + (low.data - (np.cumsum(lengths) - lengths))[owners]
        if len(owners):
            at = {0: hal.public(steps.context, owners, hal.INDEX)}
            table = combine_rows(operation, table, at, True, hal.take(terms, rows))
    else:
        limits = (hal.assume(limit, 0, count) for limit in (low, high))
        table = apply(functools.partial(_from_a_tree, operation), table, terms, *limits)
    return hal.reshape(hal.take(hal.reshape(table, [-1]), pattern.cells), start.shape)


def _from_a_tree(operation: Operation, table: Any, terms: Any, low: Any, high: Any) -> Any:
    """Any range is made of at most two nodes from each level of a binary tree over the terms."""
    rising, falling = [(jnp.ones(len(table), bool), table)], []
    for level in range(len(terms).bit_length()):
        left, right = (low + (1 << level) - 1) >> level, high >> level
        nodes = jnp.take(terms, jnp.stack([left, right - 1]), 0, mode="clip")
        rising.append(((left < right) & (left & 1 == 1), nodes[0]))
        falling.append(((left < right) & (right & 1 == 1), nodes[1]))
        pairs = terms[: len(terms) // 2 * 2].reshape(-1, 2, terms.shape[1])
        terms = operation.plain(pairs[:, 0], pairs[:, 1]) if len(pairs) else terms
    active, pieces = map(jnp.stack, zip(*rising, *reversed(falling)))
    return segmented(operation, False, active[..., None], jnp.zeros_like(active)[..., None], pieces)[0]
