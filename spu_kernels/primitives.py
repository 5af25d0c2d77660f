"""JAX primitives of our own. Outside a secure run they compute in the clear."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.interpreters import ad, batching, mlir

from spu_kernels.frontend.versions import Primitive


def _define(name: str, in_the_clear: Callable[..., Any], abstract: Callable[..., Any]) -> Any:
    primitive = Primitive(name)
    primitive.def_impl(in_the_clear)
    primitive.def_abstract_eval(abstract)
    mlir.register_lowering(primitive, mlir.lower_fun(in_the_clear, multiple_results=False))
    return primitive


_reveal = _define("reveal", lambda x: x, lambda x: x)
batching.defvectorized(_reveal)
ad.defjvp(_reveal, lambda tangent, _: tangent)  # opening a value does not open its derivative


def reveal(value: Any) -> Any:
    """Inside a secure function, opens a pytree of arrays to every party, on purpose."""
    return jax.tree.map(lambda leaf: _reveal.bind(jnp.asarray(leaf)), value)


def _mark_first_maximum(x: Any) -> Any:
    return jax.lax.broadcasted_iota(jnp.int32, x.shape, 0) == jnp.argmax(x, 0)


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
