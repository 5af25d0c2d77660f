"""Keeps the 64 bits of an integer column in a program that JAX traces without x64.

The program sees `int32`. Its equations are then done again on the whole integers, where they mean the same
at any width. Whatever else takes one gets 32 bits, and the run fails if those do not hold it.
"""

import functools
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from spu_kernels.compiler.ir import Program
from spu_kernels.tables.primitives import step
from spu_kernels.tables.tracing.gaps import INDICES
from spu_kernels.tables.tracing.markers import INT32, as_traced, is_wide
from spu_kernels.versions import Literal

_OF_ANY_WIDTH = """
    add sub mul div rem neg abs sign max min clamp integer_pow square and or xor not shift_right_arithmetic
    eq ne lt le gt ge select_n reduce_sum reduce_prod reduce_max reduce_min argmax argmin dot_general sort
    cumsum cummax cummin top_k convert_element_type copy stop_gradient reveal broadcast_in_dim reshape squeeze
    transpose rev slice concatenate stack unstack split pad tile gather dynamic_slice dynamic_update_slice
    scatter scatter-add
"""


def with_narrow_indices(equation: Any, operands: Sequence[Any]) -> list[Any]:
    """An index beyond 32 bits is as far out of range as the nearest within them."""
    name, indices = equation.primitive.name, _indices(equation)
    return [step(name, _saturated, x) if i in indices and is_wide(x) else x for i, x in enumerate(operands)]


def apply(program: Program, equation: Any, operands: Sequence[Any]) -> list[Any]:
    """One of its equations, on operands of which some may be wider than it was traced for."""
    name = equation.primitive.name
    if name in _OF_ANY_WIDTH.split() and any(map(is_wide, operands)):
        return step(f"{name} in 64 bits", functools.partial(in_64_bits, equation, operands))
    given = {
        atom: as_traced(x) for atom, x in zip(equation.invars, operands) if not isinstance(atom, Literal)
    }
    return program.evaluate([equation], given, equation.outvars)


def in_64_bits(equation: Any, operands: Sequence[Any]) -> list[Any]:
    """For use within a `step`."""
    indices, parameters = _indices(equation), dict(equation.params)
    arrays = [
        jnp.asarray(x, np.int64 if atom.aval.dtype == np.int32 and i not in indices else atom.aval.dtype)
        for i, (x, atom) in enumerate(zip(operands, equation.invars))
    ]
    for key in ("new_dtype", "preferred_element_type", "out_dtype"):
        if parameters.get(key) == np.int32:
            parameters[key] = np.dtype(np.int64)
    results = equation.primitive.bind(*arrays, **parameters)
    return results if equation.primitive.multiple_results else [results]


def _indices(equation: Any) -> Sequence[int]:
    return [0] if equation.primitive.name == "select_n" else INDICES.get(equation.primitive.name, ())


def _saturated(x: Any) -> Any:
    return jnp.clip(x, INT32.min, INT32.max).astype(np.int32)
