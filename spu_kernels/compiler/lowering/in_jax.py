"""Kernels written in plain JAX on the equation's own types, complex ones included."""

import functools
from collections.abc import Callable
from typing import Any

import jax

from hal import Value
from spu_kernels.compiler.arrays import ArrayType
from spu_kernels.compiler.fingerprint import fingerprint
from spu_kernels.compiler.lowering.interpreter import apply_typed


def lowered(function: Callable[..., Any]) -> Callable[..., Any]:
    """A kernel from `function(*arrays, **parameters)`."""

    def kernel(*operands: Value, equation: Any, **parameters: Any) -> Any:
        avals = [atom.aval for atom in equation.invars]
        results = apply_typed(operands[0].context, functools.partial(function, **parameters), avals, operands)
        return results if equation.primitive.multiple_results else results[0]

    return kernel


def is_call_of(function: Callable[..., Any], equation: Any) -> bool:
    """Whether a jitted function, traced on the equation's operands, makes this very equation."""
    types = [ArrayType(atom.aval.shape, atom.aval.dtype, atom.aval.weak_type) for atom in equation.invars]
    traced = jax.make_jaxpr(function)(*(each.example() for each in types)).eqns[-1]
    return len({fingerprint(each.params.get("jaxpr")).program for each in (traced, equation)}) == 1
