"""Decorators that complete an operation on secrets from its NumPy reference.

The reference evaluates the operation when every operand is public, and models it for the observer.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import hal
from hal import check
from hal.context import Context
from hal.encoding import map_public
from hal.value import BOOL, INDEX, REAL, Value, public

Operation = Callable[..., Value]


def evaluate_public(context: Context, function: Callable[..., Any], operands: Sequence[Value]) -> Value:
    """A NumPy function of public values: now if they are constants, else at run time."""

    def apply(*arrays: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            return np.asarray(function(*arrays))

    example = public(context, apply(*map(stand_in, operands)))
    if all(operand.is_constant for operand in operands):
        return example
    tensor = context.graph.local(apply, example.shape, *(operand.data for operand in operands))
    return public(context, tensor, example.dtype)


def stand_in(x: Value) -> np.ndarray:
    """The constant itself, or any array of its shape and dtype."""
    return x.data if x.is_constant else np.broadcast_to(np.zeros((), x.dtype), x.shape)


def modelled(
    reference: Callable[..., Any], discrete: bool = False, undefined: str = check.UNDEFINED
) -> Callable[[Operation], Operation]:
    """For `operation(*values, **parameters)`, with a reference that takes the same and keeps NaNs."""

    def decorate(operation: Operation) -> Operation:
        @functools.wraps(operation)
        def complete(*operands: Value, **parameters: Any) -> Value:
            function = functools.partial(reference, **parameters)
            if not any(operand.is_secret for operand in operands):
                return evaluate_public(operands[0].context, function, operands)
            result = check.unobserved(operation(*map(check.unobserved, operands), **parameters))
            return check.observe(
                result, check.by_lane(function, discrete or result.dtype != REAL), operands, undefined
            )

        return complete

    return decorate


def elementwise(
    reference: Callable[..., Any],
    numeric: bool = True,
    discrete: bool = False,
    undefined: str = check.UNDEFINED,
) -> Callable[[Operation], Operation]:
    """Likewise; the operation gets values of one shape and dtype, which is not bool if it is `numeric`.

    `undefined` explains a NaN or an infinity from the reference to the user.
    """

    def decorate(operation: Operation) -> Operation:
        @functools.wraps(operation)
        def complete(*arguments: Any, **parameters: Any) -> Value:
            operands = hal.broadcast(*promote(arguments, numeric))
            return apply_elementwise(
                functools.partial(operation, **parameters),
                functools.partial(reference, **parameters),
                operands,
                discrete,
                undefined,
            )

        return complete

    return decorate


def apply_elementwise(
    operation: Operation,
    reference: Callable[..., Any],
    operands: Sequence[Value],
    discrete: bool = False,
    undefined: str = check.UNDEFINED,
) -> Value:
    context, dtypes = operands[0].context, [operand.dtype for operand in operands]
    if not any(operand.is_secret for operand in operands):
        dtype = evaluate_public(
            context, reference, [public(context, np.ones(1, each)) for each in dtypes]
        ).dtype
        data = map_public(context, reference, operands[0].shape, *(operand.data for operand in operands))
        return public(context, data, dtype)
    result = check.unobserved(operation(*map(check.unobserved, operands)))
    model = check.by_lane(check.typed(reference, dtypes), discrete or result.dtype != REAL)
    return check.observe(result, model, operands, undefined)


def promote(arguments: Sequence[Any], numeric: bool = False) -> list[Value]:
    """Values, arrays and Python numbers as values of one dtype."""
    values = [argument for argument in arguments if isinstance(argument, Value)]
    context = values[0].context
    dtypes = {value.dtype for value in values} - {BOOL}
    kinds = {np.asarray(argument).dtype.kind for argument in arguments if not isinstance(argument, Value)}
    if REAL in dtypes or "f" in kinds:
        dtype: np.dtype = REAL
    else:
        dtype = np.result_type(*dtypes) if dtypes else INDEX if numeric or kinds - {"b"} else BOOL
    return [
        hal.cast(argument, dtype)
        if isinstance(argument, Value)
        else public(context, np.asarray(argument).astype(dtype))
        for argument in arguments
    ]
