"""Operators along axes."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax, nn

from spu_kernels.hlo.window_reduction import lowest
from spu_kernels.onnx.table import integers, operator


def _least(x: Array, **options: Any) -> Array:
    highest = jnp.inf if jnp.issubdtype(x.dtype, jnp.floating) else ~jnp.asarray(lowest(x.dtype))
    return jnp.min(x, initial=None if x.size else highest, **options)


def _mean(x: Array, **options: Any) -> Array:
    """Integers keep all their digits."""
    if not jnp.issubdtype(x.dtype, jnp.integer):
        return jnp.mean(x, **options)
    total = jnp.sum(x, **options)
    return lax.div(total, jnp.full_like(total, x.size // max(total.size, 1)))


def _real(x: Array) -> Array:
    """With the digits of a 64-bit integer, as onnxruntime has them."""
    return x.astype(np.float64 if x.dtype.itemsize == 8 else jnp.result_type(x, np.float32))


_REDUCTIONS: dict[str, Callable[..., Array]] = {
    "Sum": jnp.sum,
    "Mean": _mean,
    "Prod": jnp.prod,
    "Max": lambda x, **options: jnp.max(x, initial=None if x.size else lowest(x.dtype), **options),
    "Min": _least,
    "L1": lambda x, **options: jnp.sum(abs(x), **options),
    "L2": lambda x, **options: jnp.sqrt(jnp.sum(jnp.square(_real(x)), **options)),
    "SumSquare": lambda x, **options: jnp.sum(x * x, **options),
    "LogSum": lambda x, **options: jnp.log(jnp.sum(x, **options)),
    "LogSumExp": lambda x, **options: nn.logsumexp(_real(x), **options),
}


def _reduction(function: Callable[..., Array]) -> Callable[..., Array]:
    def reduce(x: Array, axes: Any = None, keepdims: int = 1, noop_with_empty_axes: int = 0) -> Array:
        x, chosen = jnp.asarray(x), () if axes is None else tuple(integers(axes))
        return function(
            x, axis=chosen if chosen or noop_with_empty_axes else None, keepdims=bool(keepdims)
        ).astype(x.dtype)

    return reduce


def _position(function: Callable[..., Array]) -> Callable[..., Array]:
    def find(x: Array, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Array:
        if select_last_index:
            return x.shape[axis] - 1 - function(jnp.flip(x, axis), axis, keepdims=bool(keepdims))
        return function(x, axis, keepdims=bool(keepdims))

    return find


def _normalised(function: Callable[..., Array]) -> Callable[..., Array]:
    def normalise(x: Array, axis: int | None = None, *, opset: int) -> Array:
        if opset >= 13:
            return function(x, -1 if axis is None else axis)
        return function(x.reshape(*x.shape[: 1 if axis is None else axis], -1)).reshape(x.shape)

    return normalise


def _log_softmax(x: Array, axis: int = -1) -> Array:
    """The largest term's 1 is left out of the sum, so that a logarithm near zero keeps its digits."""
    shifted = x - lax.stop_gradient(jnp.max(x, axis, keepdims=True))
    terms = jnp.exp(shifted) - (shifted == 0)
    return shifted - jnp.log1p(
        terms.sum(axis, keepdims=True) + ((shifted == 0).sum(axis, keepdims=True) - 1).astype(x.dtype)
    )


for _kind, _function in _REDUCTIONS.items():
    operator(f"Reduce{_kind}", static=[1])(_reduction(_function))
operator("ArgMax")(_position(jnp.argmax))
operator("ArgMin")(_position(jnp.argmin))
operator("Softmax")(_normalised(nn.softmax))
operator("LogSoftmax")(_normalised(_log_softmax))


@operator("CumSum", static=[1])
def cumulative_sum(x: Array, axis: Any, exclusive: int = 0, reverse: int = 0) -> Array:
    totals = lax.cumsum(jnp.asarray(x), integers(axis)[0] % x.ndim, bool(reverse))
    return totals - x if exclusive else totals


@operator("TopK", static=[1])
def top_k(x: Array, k: Any, axis: int = -1, largest: int = 1, sorted: int = 1) -> tuple[Array, Array]:
    def turned(x: Array) -> Array:
        return x if largest else ~x if jnp.issubdtype(x.dtype, jnp.integer) else -x

    values, indices = lax.top_k(turned(jnp.moveaxis(x, axis, -1)), integers(k)[0])
    return jnp.moveaxis(turned(values), -1, axis), jnp.moveaxis(indices, -1, axis).astype(int)
