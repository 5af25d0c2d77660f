"""Universal functions that their author promises to be associative."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from spu_kernels.hlo.primitives import associative as promise


def frompyfunc(
    fn: Callable[..., Any], nin: int, nout: int, identity: Any = None, associative: bool = False
) -> jnp.ufunc:
    """Makes a universal function, as `jnp.frompyfunc` does.

    Args:
        fn: A function of scalars.
        nin: The number of its arguments.
        nout: The number of its results.
        identity: The result of reducing no elements.
        associative: Promises that `fn(fn(a, b), c)` equals `fn(a, fn(b, c))`. A secure `reduce`,
            `accumulate`, `at` or `reduceat` then takes logarithmic depth. `fn` need not commute.
    """
    if not associative:
        return jnp.frompyfunc(fn, nin, nout, identity=identity)
    if (nin, nout) != (2, 1):
        raise ValueError(f"only a function with nin=2 and nout=1 can be associative, not {nin=} and {nout=}")

    @functools.wraps(fn, updated=())
    def promised(x: Any, y: Any) -> Any:
        x, y = jnp.asarray(x), jnp.asarray(y)
        jaxpr = jax.make_jaxpr(fn)(x, y)
        kinds = {(each.shape, each.dtype) for each in (x, y, *jaxpr.out_avals)}
        is_closed = not any(isinstance(constant, jax.core.Tracer) for constant in jaxpr.consts)
        return promise(x, y, jaxpr) if is_closed and kinds == {((), x.dtype)} else fn(x, y)

    return jnp.frompyfunc(promised, nin, nout, identity=identity)
