"""JAX primitives of our own. Outside a secure run they compute in the clear."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.interpreters import ad, batching, mlir

from spu_kernels.versions import Primitive


def _define(name: str, in_the_clear: Callable[..., Any], abstract: Callable[..., Any]) -> Any:
    primitive = Primitive(name)
    primitive.def_impl(in_the_clear)
    primitive.def_abstract_eval(abstract)
    mlir.register_lowering(primitive, mlir.lower_fun(in_the_clear, multiple_results=False))
    return primitive


_reveal = _define("reveal", lambda x: x, lambda x: x)
batching.defvectorized(_reveal)
ad.defjvp(_reveal, lambda tangent, _: tangent)  # opening a value does not open its derivative


def for_revealing(value: Any) -> Any:
    """A pytree whose tables have hidden where their absent rows were."""
    nodes, tree = jax.tree.flatten(value, lambda node: hasattr(type(node), "_for_revealing"))
    if not any(hasattr(type(node), "_for_revealing") for node in nodes):
        return value
    return jax.tree.unflatten(
        tree, [x._for_revealing() if hasattr(x, "_for_revealing") else x for x in nodes]
    )


def reveal(value: Any) -> Any:
    """Opens a value to every party from inside a secure function. In plain JAX it does nothing.

    Args:
        value: A pytree of arrays. The result is public, so it may be the condition of a loop.
    """
    return jax.tree.map(lambda leaf: _reveal.bind(jnp.asarray(leaf)), for_revealing(value))


def _differentiate_conversion(tangent: Any, x: Any, *, floating: bool) -> Any:
    return _like.bind(tangent, _with_kind.bind(x, floating=floating), x)


_with_kind = _define("with_kind", lambda x, floating: x, lambda x, floating: x)
batching.defvectorized(_with_kind)
ad.defjvp(_with_kind, _differentiate_conversion)

# like(t, y, x) is a tangent t of x, in the kind of y. Its transpose goes back to the kind of x.
_like = _define("like", lambda tangent, *_: tangent, lambda tangent, *_: tangent)
batching.primitive_batchers[_like] = lambda operands, axes: (_like.bind(*operands), axes[0])
ad.defjvp(_like, lambda tangent, _, y, x: _like.bind(tangent, y, x), None, None)
ad.primitive_transposes[_like] = lambda ct, _, y, x: (_like.bind(ad.instantiate_zeros(ct), x, y), None, None)


def in_kind_of(x: Any, model: Any) -> Any:
    """In fixed point or as floats, whichever the model is."""
    return _like.bind(x, model, x)


def _convert(value: Any, floating: bool) -> Any:
    def convert(leaf: Any) -> Any:
        is_real = isinstance(leaf, float | complex) or jnp.issubdtype(
            getattr(leaf, "dtype", int), jnp.inexact
        )
        return _with_kind.bind(jnp.asarray(leaf), floating=floating) if is_real else leaf

    return jax.tree.map(convert, value)


def floating(value: Any) -> Any:
    """Converts secret real numbers to floats inside a secure function. In plain JAX it does nothing.

    Args:
        value: A pytree. Its integers and booleans stay as they are.
    """
    return _convert(value, True)


def fixed(value: Any) -> Any:
    """Converts secret floats to fixed point inside a secure function. In plain JAX it does nothing.

    Args:
        value: A pytree. Its integers and booleans stay as they are.
    """
    return _convert(value, False)


def _batch_undefined(operands: Any, axes: Any) -> tuple[Any, int]:
    return undefined_where(*_batched_alike(operands, axes)), 0


_undefined = _define("undefined", lambda where, x: jnp.where(where, jnp.nan, x), lambda where, x: x)
batching.primitive_batchers[_undefined] = _batch_undefined


def undefined_where(where: Any, x: Any) -> Any:
    """An argument, with NaN in the entries that an earlier run has found to be 0 / 0."""
    return _undefined.bind(where, x)


def _mark_first_maximum(x: Any) -> Any:
    return jax.lax.broadcasted_iota(jnp.int32, x.shape, 0) == jnp.argmax(x, 0, keepdims=True).astype(
        jnp.int32
    )


_first_maximum = _define(
    "first_maximum", _mark_first_maximum, lambda x: x.update(dtype=jnp.dtype(bool), weak_type=False)
)
batching.primitive_batchers[_first_maximum] = lambda xs, axes: (
    first_maximum(jnp.moveaxis(xs[0], axes[0], 1)),
    1,
)


def first_maximum(x: Any) -> Any:
    """Booleans that mark the first maximum along the first axis. It shares the work of `x.max(0)`."""
    return _first_maximum.bind(jax.lax.stop_gradient(x))


def elementwise(x: Any, y: Any, *, jaxpr: Any) -> Any:
    """A closed jaxpr of two scalars, on arrays of one shape."""
    function = jax.vmap(lambda a, b: jax.core.eval_jaxpr(jaxpr.jaxpr, jaxpr.consts, a, b)[0])
    dtype = jaxpr.out_avals[0].dtype
    return function(jnp.ravel(x).astype(dtype), jnp.ravel(y).astype(dtype)).reshape(x.shape).astype(x.dtype)


def _batched_alike(operands: Any, axes: Any) -> list[Any]:
    size = next(x.shape[axis] for x, axis in zip(operands, axes) if axis is not None)
    return [batching.bdim_at_front(x, axis, size) for x, axis in zip(operands, axes)]


def _batch_associative(operands: Any, axes: Any, *, jaxpr: Any) -> tuple[Any, int]:
    x, y = _batched_alike(operands, axes)
    return associative(x, y, jaxpr), 0


def _differentiate_associative(operands: Any, tangents: Any, *, jaxpr: Any) -> Any:
    function = functools.partial(elementwise, jaxpr=jaxpr)
    return jax.jvp(function, list(operands), list(map(ad.instantiate_zeros, tangents)))


_associative = _define("associative", elementwise, lambda x, y, jaxpr: x.update(weak_type=False))
batching.primitive_batchers[_associative] = _batch_associative
ad.primitive_jvps[_associative] = _differentiate_associative


def associative(x: Any, y: Any, jaxpr: Any) -> Any:
    """`elementwise`, marked so that a loop over it may be regrouped."""
    return _associative.bind(x, y, jaxpr=jaxpr)
