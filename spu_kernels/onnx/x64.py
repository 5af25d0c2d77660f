"""A function that keeps JAX's x64 on wherever it is traced again, lowered, or compiled for secrets.

A `jit` would take the setting of the moment, so the function is the parameter of a primitive.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.interpreters import ad, batching, mlir

from hal import Value
from spu_kernels.compiler.lowering.interpreter import interpret
from spu_kernels.compiler.rules import LIBRARY_KERNELS
from spu_kernels.versions import Primitive, enable_x64


def with_x64(function: Callable[..., list[Any]], *operands: Any) -> list[Any]:
    """It takes one operand or more, by which a kernel finds its context."""

    def in_64_bits(*arrays: Any) -> list[Any]:
        return _call.bind(*arrays, jaxpr=jaxpr)

    with enable_x64(True):
        jaxpr = jax.make_jaxpr(function)(*operands)
        return jax.jit(in_64_bits)(*operands)  # by which name `_on_secrets` is found


def _run(*operands: Any, jaxpr: Any) -> list[Any]:
    with enable_x64(True):
        arrays = [x.astype(aval.dtype) for x, aval in zip(operands, jaxpr.in_avals)]
        return list(map(jnp.asarray, jax.core.eval_jaxpr(jaxpr.jaxpr, jaxpr.consts, *arrays)))


def _lower(context: Any, *operands: Any, jaxpr: Any) -> Any:
    with enable_x64(True):
        return mlir.lower_fun(_run)(context, *operands, jaxpr=jaxpr)


def _batch(operands: Sequence[Any], axes: Sequence[Any], *, jaxpr: Any) -> Any:
    results = with_x64(jax.vmap(functools.partial(_run, jaxpr=jaxpr), tuple(axes)), *operands)
    return results, [0] * len(results)


def _differentiate(operands: Sequence[Any], tangents: Sequence[Any], *, jaxpr: Any) -> Any:
    with enable_x64(True):
        dense = list(map(ad.instantiate_zeros, tangents))
        return jax.jvp(functools.partial(_run, jaxpr=jaxpr), list(operands), dense)


def _on_secrets(equation: Any, *operands: Value) -> list[Value] | None:
    inner = equation.params["jaxpr"].jaxpr
    if [(each.primitive, each.invars, each.outvars) for each in inner.eqns] != [
        (_call, inner.invars, inner.outvars)
    ]:
        return None
    with enable_x64(True):
        return interpret(operands[0].context, inner.eqns[0].params["jaxpr"], operands)


_call = Primitive("in_64_bits")
_call.multiple_results = True
_call.def_abstract_eval(lambda *_, jaxpr: jaxpr.out_avals)
_call.def_impl(_run)
mlir.register_lowering(_call, _lower)
batching.primitive_batchers[_call] = _batch
ad.primitive_jvps[_call] = _differentiate
LIBRARY_KERNELS[_call.name] = _on_secrets
