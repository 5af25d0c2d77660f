"""All steps of a fold or of an update at once: as a tree, a scan, a segmented scan or a scatter."""

import functools
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax

import hal
from hal import Value
from hal.ops.logic import uniform
from protocols.runtime import Shape
from spu_kernels.compiler.lowering.interpreter import apply, apply_to_factors
from spu_kernels.compiler.lowering.kernels.scatter import combine_at
from spu_kernels.compiler.lowering.loops.body import AllSteps, BodyNode
from spu_kernels.compiler.lowering.loops.operations import REPLACE, Operation
from spu_kernels.compiler.lowering.loops.patterns import Change, Chosen, Combined, Fold, Fresh, Update
from spu_kernels.hlo.reduction import tree_reduce
from spu_kernels.hlo.scan import scan_associative


class _Effects(NamedTuple):
    """Of each step on each element. An inactive one does nothing; one that restarts leaves just its term."""

    active: Value
    restarts: Value
    terms: Value


def _terms(steps: AllSteps, node: BodyNode, shape: Shape) -> Value:
    """The node at every step, broadcast as an operand of that shape is."""
    rows = hal.reshape(steps.rows(node), [steps.count, *(node.aval.shape or [1] * len(shape))])
    return hal.broadcast_to(rows, (steps.count, *shape))


def _effects(steps: AllSteps, change: Change, operation: Operation, start: Value) -> _Effects:
    shape = (steps.count, *start.shape)
    no, yes = (hal.full(steps.context, shape, truth, bool) for truth in (False, True))
    if isinstance(change, Fresh):
        return _Effects(yes, yes, hal.reshape(steps.rows(change.term), shape))
    if isinstance(change, Combined):
        active, restarts, earlier = _effects(steps, change.earlier, operation, start)
        terms = hal.reshape(_terms(steps, change.term, change.shape), shape)
        if uniform(active) is not False:
            terms = hal.select(active, operation.combine(earlier, terms), terms)
        return _Effects(yes, restarts, terms)
    if isinstance(change, Chosen):
        test = change.predicate
        which = hal.reshape(_terms(steps, test, test.aval.shape or start.shape), shape)
        false, true = (_effects(steps, each, operation, start) for each in (change.on_false, change.on_true))
        if uniform(false.active) is False:
            false = false._replace(terms=true.terms)
        elif uniform(true.active) is False:
            true = true._replace(terms=false.terms)
        return _Effects(*(_select(which, a, b) for a, b in zip(true, false)))
    return _Effects(no, no, hal.broadcast_to(start, shape))


def _select(which: Value, on_true: Value, on_false: Value) -> Value:
    """Keeps a flag public, and small, when both sides agree on it."""
    if on_true.dtype == hal.BOOL and uniform(on_true) is not None and uniform(on_true) == uniform(on_false):
        return on_true
    return hal.select(which, on_true, on_false)


def fold(steps: AllSteps, pattern: Fold, start: Value, keeps_all: bool) -> Value:
    """The value after every step, or after only the last: in either case along a first axis."""
    operation = pattern.operation
    plainly = functools.partial(_scan if keeps_all else _reduce, operation)
    active, restarts, terms = _effects(steps, pattern.change, operation, start)
    if uniform(restarts) or uniform(active) is False:
        return terms if keeps_all else terms[-1:]
    # A product of floats must be taken whole, since that of some of its factors may be out of range.
    is_whole = bool(start.format) and operation.plain is lax.mul
    is_plain = uniform(restarts) is False and not is_whole
    if is_plain and active.is_constant and uniform(active) is None and not keeps_all:
        at = np.nonzero(active.data)
        cells = np.ravel_multi_index(at[1:], start.shape) if start.ndim else np.zeros_like(at[0])
        starts = {0: hal.public(steps.context, cells, hal.INDEX)}
        result = combine_rows(operation, hal.reshape(start, [start.size]), starts, True, terms[at])
        return hal.reshape(result, [1, *start.shape])

    if is_plain and operation.identity and not (terms.is_secret or active.is_secret):
        # Public terms are combined in the clear, where they keep their precision.
        terms = hal.select(active, terms, np.asarray(operation.identity(terms.dtype), terms.dtype))
        return operation.combine(start, apply(plainly, terms))
    if not uniform(restarts[:1]):
        flags = (hal.pad(each, True, [(1, 0, 0)] + [(0, 0, 0)] * start.ndim) for each in (active, restarts))
        active, restarts, terms = *flags, hal.concatenate([start[None], terms])
    if uniform(restarts[1:]) is False and (uniform(active) or operation.identity):
        if operation.identity:
            neutral = np.asarray(operation.identity(terms.dtype), terms.dtype)
            terms = hal.select(active, terms, terms[:1] if operation.is_idempotent else neutral)
        results = apply(plainly, terms)
    else:
        run = apply_to_factors if is_whole else apply
        results = run(functools.partial(segmented, operation, keeps_all), active, restarts, terms)
    return results[-steps.count :]


def _scan(operation: Operation, terms: Any) -> Any:
    if operation.cumulative and terms.dtype != bool:
        return operation.cumulative(terms)
    return scan_associative(operation.plain, terms)


def _reduce(operation: Operation, terms: Any) -> Any:
    if operation.identity:
        identity = np.asarray(operation.identity(terms.dtype), terms.dtype)
        return lax.reduce(terms, identity, operation.plain, [0])[None]
    return tree_reduce(operation.plain, terms, 0)[None]


def segmented(operation: Operation, keeps_all: bool, *effects: Any) -> Any:
    """One effect after another is again an effect, and that composition is associative."""

    def compose(first: Any, second: Any) -> Any:
        (was_active, had_restarted, earlier), (is_active, restarts, later) = first, second
        both = jnp.where(restarts | ~was_active, later, operation.plain(earlier, later))
        return was_active | is_active, had_restarted | restarts, jnp.where(is_active, both, earlier)

    return scan_associative(compose, effects)[2] if keeps_all else tree_reduce(compose, effects, 0)[2][None]


def combine_rows(
    operation: Operation, table: Value, starts: dict[int, Value], clips: bool, terms: Value
) -> Value:
    return combine_at(table, starts, clips, terms, None if operation is REPLACE else operation.combine)


def update(steps: AllSteps, pattern: Update, table: Value) -> Value:
    """The table after the last step."""
    starts = {
        axis: hal.reshape(steps.rows(node), [steps.count]) for axis, node in pattern.place.starts.items()
    }
    terms = _terms(steps, pattern.term, pattern.shape)
    return combine_rows(pattern.operation, table, starts, pattern.place.clips, terms)
