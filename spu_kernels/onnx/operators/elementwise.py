"""Arithmetic, logic, activations and casts."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax, nn
from onnx import TensorProto, helper

from spu_kernels.onnx.table import operator

_TYPE_NAMES = (
    *("bool", "float16", "bfloat16", "float32", "float64"),
    *(f"{u}int{bits}" for u in ("", "u") for bits in (2, 4, 8, 16, 32, 64)),
    *(f"float8_{form}" for form in ("e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz")),
    "float4_e2m1fn",
)
DTYPES = {
    kind: jnp.dtype(dtype.name)
    for kind in helper.get_all_tensor_dtypes()
    if (dtype := np.dtype(helper.tensor_dtype_to_np_dtype(kind))).name in _TYPE_NAMES
    and hasattr(jnp, dtype.name)
}

_UNARY: dict[str, Callable[..., Array]] = {
    **{
        name: getattr(jnp, name.lower())
        for name in ("Abs", "Ceil", "Exp", "Floor", "Log", "Sign", "Sqrt", "Round")
    },
    **{
        name: getattr(jnp, name.lower())
        for name in ("Sin", "Cos", "Tan", "Sinh", "Cosh", "Tanh", "Reciprocal")
    },
    **{
        name: getattr(lax, name.lower())
        for name in ("Asin", "Acos", "Atan", "Asinh", "Acosh", "Atanh", "Erf")
    },
    "Neg": jnp.negative,
    "Not": jnp.logical_not,
    "IsNaN": jnp.isnan,
    "Identity": jnp.asarray,
    "Relu": nn.relu,
    "Sigmoid": nn.sigmoid,
    "Softplus": nn.softplus,
    "Softsign": nn.soft_sign,
    "HardSwish": nn.hard_swish,
    "Mish": lambda x: x * jnp.tanh(nn.softplus(x)),
}
_FOLDED: dict[str, Callable[..., Array]] = {
    "Add": jnp.add,
    "Sum": jnp.add,
    "Sub": jnp.subtract,
    "Mul": jnp.multiply,
    "Max": jnp.maximum,
    "Min": jnp.minimum,
    "And": jnp.logical_and,
    "Or": jnp.logical_or,
    "Xor": jnp.logical_xor,
    "Equal": jnp.equal,
    "Less": jnp.less,
    "LessOrEqual": jnp.less_equal,
    "Greater": jnp.greater,
    "GreaterOrEqual": jnp.greater_equal,
}
for _kind, _function in _UNARY.items():
    operator(_kind)(lambda x, _function=_function: _function(x))
for _kind, _function in _FOLDED.items():
    operator(_kind)(lambda *xs, _function=_function: functools.reduce(_function, xs))


@operator("Mean")
def mean(*xs: Array) -> Array:
    return functools.reduce(jnp.add, xs) / len(xs)


@operator("Div")
def divide(x: Array, y: Array) -> Array:
    is_whole = jnp.issubdtype(x.dtype, jnp.integer)
    return lax.div(*jnp.broadcast_arrays(x, y)) if is_whole else jnp.divide(x, y)


@operator("Mod")
def remainder(x: Array, y: Array, fmod: int = 0) -> Array:
    return jnp.fmod(x, y) if fmod else jnp.mod(x, y)


@operator("Pow")
def power(x: Array, y: Array) -> Array:
    if isinstance(y, np.ndarray) and not y.ndim and float(y) in (2, 3):
        return lax.integer_pow(jnp.asarray(x), int(y))
    dtype = jnp.asarray(x).dtype
    needs_double = dtype.itemsize == 8 and jnp.issubdtype(y.dtype, jnp.floating)
    result = jnp.power(x.astype(np.float64) if needs_double else x, y)
    if jnp.issubdtype(dtype, jnp.integer) and jnp.issubdtype(result.dtype, jnp.floating):
        result = jnp.where((y >= 0) & (y == jnp.round(y)), jnp.round(result), result)  # not 3^6 = 728.99
    return result.astype(dtype)


@operator("Where")
def where(condition: Array, x: Array, y: Array) -> Array:
    return jnp.where(condition, x, y)


@operator("Clip")
def clip(x: Array, min: Any = None, max: Any = None) -> Array:
    x = x if min is None else jnp.maximum(x, min)
    return x if max is None else jnp.minimum(x, max)


@operator("IsInf")
def is_infinite(x: Array, detect_negative: int = 1, detect_positive: int = 1) -> Array:
    return (jnp.isposinf(x) & bool(detect_positive)) | (jnp.isneginf(x) & bool(detect_negative))


@operator("Cast", to=[*DTYPES, TensorProto.STRING])
def cast(x: Array, to: int, saturate: int = 1, round_mode: str = "up") -> Array:
    """Exporters cast a class to text. It stays its number."""
    return x if to == TensorProto.STRING else cast_like(x, np.empty(0, DTYPES[to]), saturate)


@operator("CastLike")
def cast_like(x: Array, like: Array | np.ndarray, saturate: int = 1, round_mode: str = "up") -> Array:
    x, dtype = jnp.asarray(x), jax.dtypes.canonicalize_dtype(like.dtype)
    if saturate and dtype.itemsize == 1 and jnp.issubdtype(dtype, jnp.floating):
        x = jnp.clip(x.astype(np.float32), -float(jnp.finfo(dtype).max), float(jnp.finfo(dtype).max))
    truncates = jnp.issubdtype(x.dtype, jnp.floating) and jnp.issubdtype(dtype, jnp.integer)
    if truncates and (limits := jnp.iinfo(dtype)).bits < 8:  # overflow is undefined, but ONNX's tests want 0
        x = jnp.where((x > limits.min - 1) & (x < limits.max + 1), x, 0)
    return x.astype(dtype)


@operator("LeakyRelu")
def leaky_relu(x: Array, alpha: float = 0.01) -> Array:
    return nn.leaky_relu(x, alpha)


@operator("PRelu")
def parametric_relu(x: Array, slope: Array) -> Array:
    return jnp.where(x < 0, x * slope, x)


@operator("ThresholdedRelu")
def thresholded_relu(x: Array, alpha: float = 1.0) -> Array:
    return jnp.where(x > alpha, x, 0)


@operator("Elu")
def elu(x: Array, alpha: float = 1.0) -> Array:
    return nn.elu(x, alpha)


@operator("Selu")
def selu(x: Array, alpha: float = 1.6732632423543772, gamma: float = 1.0507009873554805) -> Array:
    return gamma * nn.elu(x, alpha)


@operator("Celu")
def celu(x: Array, alpha: float = 1.0) -> Array:
    return nn.celu(x, alpha)


@operator("HardSigmoid")
def hard_sigmoid(x: Array, alpha: float = 0.2, beta: float = 0.5) -> Array:
    return jnp.clip(alpha * x + beta, 0, 1)


@operator("Gelu", approximate=("none", "tanh"))
def gelu(x: Array, approximate: str = "none") -> Array:
    return nn.gelu(x, approximate == "tanh")


@operator("Swish")
def swish(x: Array, alpha: float = 1.0) -> Array:
    return x * nn.sigmoid(alpha * x)
