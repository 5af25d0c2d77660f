"""Matrix products and normalisations."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from protocols.errors import UnsupportedError
from spu_kernels.onnx.table import operator

_EPSILON = 1e-5


@operator("MatMul")
def matmul(x: Array, y: Array) -> Array:
    return jnp.matmul(x, y)


@operator("Gemm")
def gemm(
    a: Array,
    b: Array,
    c: Array | None = None,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Array:
    product = alpha * jnp.matmul(a.swapaxes(-1, -2) if transA else a, b.swapaxes(-1, -2) if transB else b)
    return product if c is None else product + beta * c


@operator("Einsum")
def einsum(*xs: Array, equation: str) -> Array:
    return jnp.einsum(equation.replace(" ", ""), *xs, optimize="auto")


@operator("Dropout", static=(1, 2))
def dropout(x: Array, ratio: Any = None, training_mode: Any = None, seed: int = 0) -> tuple[Array, Array]:
    if training_mode and (ratio is None or ratio):
        raise UnsupportedError("the model's Dropout is in training mode: export it after model.eval()")
    return x, jnp.ones(x.shape, bool)


def _standardised(x: Array, axes: Sequence[int], epsilon: float) -> tuple[Array, Array, Array]:
    """With the mean and the inverse deviation."""
    mean = jnp.mean(x, tuple(axes), keepdims=True)
    inverse = lax.rsqrt(jnp.square(x - mean).mean(tuple(axes), keepdims=True) + epsilon)
    return (x - mean) * inverse, mean, inverse


def by_channel(values: Array, x: Array) -> Array:
    return jnp.reshape(values, (-1, *[1] * (x.ndim - 2)))


@operator("LayerNormalization")
def layer_norm(
    x: Array,
    scale: Array,
    bias: Array | None = None,
    axis: int = -1,
    epsilon: float = _EPSILON,
    stash_type: int = 1,
) -> tuple[Array, Array, Array]:
    standard, mean, inverse = _standardised(x, range(x.ndim)[axis:], epsilon)
    return standard * scale + (0 if bias is None else bias), mean, inverse


@operator("RMSNormalization")
def rms_norm(x: Array, scale: Array, axis: int = -1, epsilon: float = _EPSILON, stash_type: int = 1) -> Array:
    return x * lax.rsqrt(jnp.square(x).mean(tuple(range(x.ndim)[axis:]), keepdims=True) + epsilon) * scale


@operator("InstanceNormalization")
def instance_norm(x: Array, scale: Array, bias: Array, epsilon: float = _EPSILON) -> Array:
    return _standardised(x, range(2, x.ndim), epsilon)[0] * by_channel(scale, x) + by_channel(bias, x)


@operator("GroupNormalization")
def group_norm(
    x: Array, scale: Array, bias: Array, num_groups: int, epsilon: float = _EPSILON, stash_type: int = 1
) -> Array:
    standard = _standardised(x.reshape(len(x), num_groups, -1), [2], epsilon)[0].reshape(x.shape)
    # Before opset 21 there is one of each for a group.
    scale, bias = (by_channel(jnp.repeat(each, x.shape[1] // len(each)), x) for each in (scale, bias))
    return standard * scale + bias


@operator("BatchNormalization", spatial=[1])
def batch_norm(
    x: Array,
    scale: Array,
    bias: Array,
    mean: Array,
    variance: Array,
    epsilon: float = _EPSILON,
    momentum: float = 0.9,
    training_mode: int = 0,
    spatial: int = 1,
) -> list[Array]:
    running = []
    if training_mode:
        axes = (0, *range(2, x.ndim))
        before, (mean, variance) = (mean, variance), (x.mean(axes), x.var(axes))
        running = [momentum * old + (1 - momentum) * new for old, new in zip(before, (mean, variance))]
    factor = scale * lax.rsqrt(variance + epsilon)
    return [(x - by_channel(mean, x)) * by_channel(factor, x) + by_channel(bias, x), *running]


def divided_by(x: Array, norms: Array) -> Array:
    """What has no size stays as it is."""
    return x / jnp.where(norms == 0, 1, norms)


@operator("LpNormalization", p=(1, 2))
def lp_norm(x: Array, axis: int = -1, p: int = 2) -> Array:
    return divided_by(x, jnp.linalg.norm(x, p, axis, keepdims=True))
