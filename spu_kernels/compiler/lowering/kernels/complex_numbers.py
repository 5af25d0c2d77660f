"""Complex numbers, in terms of their real and imaginary parts."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

import hal
from hal import Value
from spu_kernels import hlo
from spu_kernels.compiler.arrays import is_complex
from spu_kernels.compiler.lowering.in_jax import lowered
from spu_kernels.compiler.lowering.kernels.elementwise import convert_element_type as convert_real
from spu_kernels.compiler.lowering.kernels.elementwise import identities, identity, without_parameters
from spu_kernels.compiler.primitives import bounded
from spu_kernels.compiler.rules import COMPLEX_RULES, rule

complex_rule = functools.partial(rule, table=COMPLEX_RULES)


@complex_rule("complex", takes_public=True)
def from_parts(real: Value, imaginary: Value, **_: Any) -> Value:
    """The parts are remembered: one may be public, or ready sooner than the other."""
    return hal.concatenate([part[..., None] for part in hal.broadcast(real, imaginary)], -1)


def _part(index: int, z: Value) -> Value:
    axis, parts = z.notes.pieces or (None, ())
    return parts[index][..., 0] if axis == z.ndim - 1 else z[..., index]


complex_rule("real", takes_public=True)(without_parameters(functools.partial(_part, 0)))
complex_rule("imag", takes_public=True)(without_parameters(functools.partial(_part, 1)))
complex_rule("copy", "copy_p", "stop_gradient", "name", "sharding_constraint", "reshard")(identity)
complex_rule("optimization_barrier", "device_put")(identities)


@complex_rule("convert_element_type", takes_public=True)
def convert_element_type(x: Value, *, new_dtype: Any, equation: Any, **_: Any) -> Value:
    if not is_complex(equation.invars[0].aval.dtype):
        return from_parts(hal.cast(x, hal.REAL), hal.public(x.context, 0.0))
    return x if is_complex(new_dtype) else convert_real(_part(0, x), new_dtype=new_dtype)


@complex_rule("add", "add_any", "sub", "neg", "select_n", "reduce_sum", "cumsum", "reduce_window_sum")
@complex_rule("broadcast_in_dim", "reshape", "squeeze", "transpose", "rev", "slice", "pad", "tile")
@complex_rule("concatenate", "stack", "split", "unstack", "reveal")
def part_by_part(*operands: Value, equation: Any, **parameters: Any) -> Any:
    primitive = equation.primitive

    def function(*arrays: Array) -> Any:
        real, imaginary = (
            primitive.bind(*(part(x) if is_complex(x.dtype) else x for x in arrays), **parameters)
            for part in (lax.real, lax.imag)
        )
        return jax.tree.map(lax.complex, real, imaginary)

    return lowered(function)(*operands, equation=equation)


@complex_rule("mul", "dot_general", "conv_general_dilated")
def bilinear(*operands: Value, equation: Any, **parameters: Any) -> Value:
    result = equation.outvars[0].aval.dtype
    dtype = result if is_complex(result) else np.result_type(*(atom.aval.dtype for atom in equation.invars))
    parameters |= dict.fromkeys(parameters.keys() & {"preferred_element_type", "out_dtype"})
    times = functools.partial(equation.primitive.bind, **parameters)

    def function(x: Array, y: Array) -> Array:
        (a, b), (c, d) = ((z.real, z.imag) for z in (x.astype(dtype), y.astype(dtype)))
        real = times(a, c) - times(b, d)
        return lax.complex(real, times(a, d) + times(b, c)) if is_complex(result) else real.astype(result)

    return lowered(function)(*operands, equation=equation)


def _shrunk(z: Array) -> tuple[Array, Array]:
    """z over its larger part, and that part. Squaring z itself would soon overflow or underflow."""
    larger = jnp.maximum(abs(z.real), abs(z.imag))
    unit = _over(z, larger + (larger == 0))
    return lax.complex(_within(unit.real, 1.01), _within(unit.imag, 1.01)), larger


def _within(x: Array, most: float) -> Array:
    """A factor that is known to be small leaves the guard more room for the other."""
    return bounded.bind(x, low=-most, high=most, if_finite=False)


def _over(z: Array, divisor: Array) -> Array:
    return lax.complex(z.real / divisor, z.imag / divisor)


def _absolute(z: Array) -> Array:
    unit, larger = _shrunk(z)
    return larger * _within(jnp.sqrt(unit.real * unit.real + unit.imag * unit.imag), 1.5)


def _divide(x: Array, y: Array) -> Array:
    unit, larger = _shrunk(y)
    unit = lax.complex(unit.real + (larger == 0), -unit.imag)  # zero divides each part alone
    return _over(x * unit, (y * unit).real)


def _sign(z: Array) -> Array:
    unit, larger = _shrunk(z)
    return unit * lax.rsqrt(unit.real * unit.real + unit.imag * unit.imag + (larger == 0))


def _exp(z: Array) -> Array:
    return jnp.exp(z.real) * lax.complex(jnp.cos(z.imag), jnp.sin(z.imag))


def _log(z: Array) -> Array:
    return lax.complex(jnp.log(abs(z)), jnp.arctan2(z.imag, z.real))


def _sqrt(z: Array) -> Array:
    larger = jnp.sqrt((abs(z) + abs(z.real)) / 2)
    smaller = abs(z.imag) / (2 * larger + (larger == 0))
    real, imaginary = jnp.where(z.real < 0, smaller, larger), jnp.where(z.real < 0, larger, smaller)
    return lax.complex(real, jnp.where(z.imag < 0, -imaginary, imaginary))


def _cosh(z: Array) -> Array:
    return lax.complex(jnp.cosh(z.real) * jnp.cos(z.imag), jnp.sinh(z.real) * jnp.sin(z.imag))


def _sinh(z: Array) -> Array:
    return lax.complex(jnp.sinh(z.real) * jnp.cos(z.imag), jnp.cosh(z.real) * jnp.sin(z.imag))


def _tanh(z: Array) -> Array:
    slope, cos, sin = jnp.tanh(z.real), jnp.cos(z.imag), jnp.sin(z.imag)
    return lax.complex(slope * cos, sin) / lax.complex(cos, slope * sin)


def _power(z: Array, exponent: Array) -> Array:
    is_zero_or_one = (z == 0) & (exponent.real >= 0) & (exponent.imag == 0)
    return jnp.where(is_zero_or_one, exponent == 0, jnp.exp(exponent * jnp.log(z)))


def _integer_power(z: Array, *, y: int, **_: Any) -> Array:
    if y < 2:
        return z if y == 1 else _integer_power(1 / z, y=-y) if y else jnp.ones_like(z)
    half = _integer_power(z * z, y=y // 2)
    return half * z if y % 2 else half


def _turned(z: Array, quarters: int) -> Array:
    """z times i or -i."""
    return lax.complex(-quarters * z.imag, quarters * z.real)


_FORMULAS: dict[str, Callable[..., Array]] = {
    "conj": lambda z: lax.complex(jnp.real(z), -jnp.imag(z)),
    "eq": lambda x, y: (x.real == y.real) & (x.imag == y.imag),
    "ne": lambda x, y: ~(x == y),
    "abs": _absolute,
    "sign": _sign,
    "div": _divide,
    "square": lambda z: z * z,
    "sqrt": _sqrt,
    "rsqrt": lambda z: 1 / jnp.sqrt(z),
    "pow": _power,
    "exp": _exp,
    "exp2": lambda z: jnp.exp(z * float(np.log(2))),
    "expm1": lambda z: jnp.exp(z) - 1,
    "log": _log,
    "log1p": lambda z: jnp.log(z + 1),
    "logistic": lambda z: (jnp.tanh(z * 0.5) + 1) * 0.5,
    "sinh": _sinh,
    "cosh": _cosh,
    "tanh": _tanh,
    "sin": lambda z: _turned(_sinh(_turned(z, 1)), -1),
    "cos": lambda z: _cosh(_turned(z, 1)),
    "tan": lambda z: _turned(_tanh(_turned(z, 1)), -1),
}
for _name, _formula in _FORMULAS.items():
    complex_rule(_name)(lowered(without_parameters(_formula)))  # type: ignore[arg-type]
complex_rule("integer_pow")(lowered(_integer_power))


@complex_rule("reduce_prod")
@lowered
def reduce_product(z: Array, *, axes: Any, **_: Any) -> Array:
    return hlo.reduce(lax.mul, z, 1, axes)


@complex_rule("cumprod")
@lowered
def cumulative_product(z: Array, *, axis: int, reverse: bool, **_: Any) -> Array:
    return lax.associative_scan(lax.mul, z, reverse, axis)


@complex_rule("sort")
@lowered
def sort(*arrays: Array, dimension: int, is_stable: bool, num_keys: int, **_: Any) -> list[Array]:
    """By real part, then by imaginary part."""
    parts = [[x.real, x.imag] if is_complex(x.dtype) else [x] for x in arrays]
    flat = [part for each in parts for part in each]
    ordered = iter(lax.sort(flat, dimension, is_stable, sum(map(len, parts[:num_keys]))))
    return [lax.complex(next(ordered), next(ordered)) if len(each) == 2 else next(ordered) for each in parts]
