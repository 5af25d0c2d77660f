"""Decorators that complete an operation on secrets from its NumPy reference.

The reference evaluates the operation when every operand is public, and models it for the observer.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from hal.core import check
from hal.core.context import Context
from hal.core.encoding import map_public
from hal.core.value import Value, public

Operation = Callable[..., Value]


def evaluate_public(context: Context, function: Callable[..., Any], operands: Sequence[Value]) -> Value:
    """A NumPy function of public values: now if they are constants, else at run time."""

    def apply(*arrays: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            return np.asarray(function(*arrays))

    example = public(context, apply(*map(example_of, operands)))
    if all(operand.is_constant for operand in operands):
        return example
    tensor = context.graph.local(apply, example.shape, *(operand.data for operand in operands))
    return public(context, tensor, example.dtype)


def example_of(x: Value) -> np.ndarray:
    """The constant itself, or any array of its shape and dtype."""
    return x.data if x.is_constant else np.broadcast_to(np.zeros((), x.dtype), x.shape)


def on_shares(operation: Operation, operands: Sequence[Value], **parameters: Any) -> Value:
    """Neither the observer nor the guard follows the steps inside it."""
    guard = operands[0].context.recording.guard
    guard.depth += 1
    try:
        return check.unobserved(operation(*map(check.unobserved, operands), **parameters))
    finally:
        guard.depth -= 1


def modelled(reference: Callable[..., Any], adds: bool = False) -> Callable[[Operation], Operation]:
    """For `operation(*values, **parameters)`, with a reference that takes the same and keeps NaNs."""

    def decorate(operation: Operation) -> Operation:
        @functools.wraps(operation)
        def complete(*operands: Value, **parameters: Any) -> Value:
            function = functools.partial(reference, **parameters)
            if not any(operand.is_secret for operand in operands):
                return evaluate_public(operands[0].context, function, operands)
            result = on_shares(operation, operands, **parameters)
            return check.observe(result, check.by_component(function, function if adds else None), operands)

        return complete

    return decorate


def apply_elementwise(
    operation: Operation,
    reference: Callable[..., Any],
    operands: Sequence[Value],
    undefined: str = check.UNDEFINED,
) -> Value:
    context, dtypes = operands[0].context, [operand.dtype for operand in operands]
    if not any(operand.is_secret for operand in operands):
        dtype = evaluate_public(
            context, reference, [public(context, np.ones(1, each)) for each in dtypes]
        ).dtype
        data = map_public(context, reference, operands[0].shape, *(operand.data for operand in operands))
        return public(context, data, dtype)
    result = on_shares(operation, operands)
    adds = getattr(reference, "func", reference) in (np.add, np.subtract)
    model = check.by_component(check.typed(reference, dtypes), np.add if adds else None)
    return check.observe(result, model, operands, undefined)
