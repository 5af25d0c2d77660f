"""Kernels written in plain JAX on the equation's own types, complex ones included."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax

from hal import Value
from spu_kernels.frontend.interpreter import CALLS, interpret


def apply_typed(function: Callable[..., Any], values: Sequence[Value], avals: Sequence[Any]) -> list[Value]:
    """The leaves of `function(*values)`, where each value stands for an array of that shape and dtype."""
    examples = [jax.ShapeDtypeStruct(aval.shape, aval.dtype) for aval in avals]
    return interpret(values[0].context, jax.make_jaxpr(function)(*examples), values)


def lowered(function: Callable[..., Any]) -> Callable[..., Any]:
    """A kernel from `function(*arrays, **parameters)`."""

    def kernel(*operands: Value, equation: Any, **parameters: Any) -> Any:
        avals = [atom.aval for atom in equation.invars]
        results = apply_typed(lambda *arrays: function(*arrays, **parameters), operands, avals)
        return results if equation.primitive.multiple_results else results[0]

    return kernel


def steps_within(equation: Any) -> Iterator[str]:
    """The primitives that a call comes down to, but for casts and broadcasts."""
    name = equation.primitive.name
    if name in CALLS:
        body = equation.params[CALLS[name]]
        for inner in getattr(body, "jaxpr", body).eqns:
            yield from steps_within(inner)
    elif name not in ("convert_element_type", "broadcast_in_dim"):
        yield name
