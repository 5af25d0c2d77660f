"""Special functions that are short sums of commoner ones."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from hal import Value
from spu_kernels.compiler.arrays import is_complex
from spu_kernels.compiler.jaxprs import primitives_of
from spu_kernels.compiler.lowering.in_jax import lowered
from spu_kernels.compiler.lowering.interpreter import apply_typed
from spu_kernels.compiler.rules import LIBRARY_KERNELS, rule

_ANGLES = (np.arange(12) + 0.5) * np.pi / 12
_ASYMPTOTIC_FROM = 16.0  # from here four terms of the series are good to about 2^-18
_ZETA_TERMS = 6  # summed one by one, before the tail


def _scaled_bessel(x: Array, order: int) -> Array:
    """exp(-x) I(x) for x >= 0: its integral by the midpoint rule, or far out its asymptotic series."""
    weights = np.cos(order * _ANGLES) / len(_ANGLES) * 16  # large enough to encode well
    near = jnp.exp(jnp.minimum(x, _ASYMPTOTIC_FROM)[..., None] * (np.cos(_ANGLES) - 1)) @ weights / 16
    root = lax.rsqrt(jnp.maximum(x, _ASYMPTOTIC_FROM))
    series: Array | float = 1.0
    for k in (3, 2, 1):
        series = 1 + series * (root * root) * (((2 * k - 1) ** 2 - 4 * order) / (8 * k))
    return jnp.where(x < _ASYMPTOTIC_FROM, near, series * root / np.sqrt(2 * np.pi)).astype(x.dtype)


@rule("bessel_i0e")
@lowered
def bessel_i0e(x: Array, **_: Any) -> Array:
    return _scaled_bessel(abs(x), 0)


@rule("bessel_i1e")
@lowered
def bessel_i1e(x: Array, **_: Any) -> Array:
    return jnp.sign(x) * _scaled_bessel(abs(x), 1)


def _scaled_zeta(s: Array, q: Array, log_factor: Array | float) -> Array:
    """A factor times Hurwitz's sum of (q + k)^-s, for q > 0, whose tail is Euler and Maclaurin's."""
    s, q, log_factor = jnp.broadcast_arrays(s, q, log_factor)
    logs = jnp.log(q[..., None] + np.arange(_ZETA_TERMS + 1))
    terms = jnp.exp(log_factor[..., None] - s[..., None] * logs)
    integral = jnp.exp(log_factor - (s - 1) * logs[..., -1] - jnp.log(s - 1))
    ratios = (s[..., None] + np.arange(3)) / (q[..., None] + _ZETA_TERMS)
    correction = ratios[..., 0] / 12 - ratios.prod(-1) / 720 - 0.5
    return (terms.sum(-1) + integral + terms[..., -1] * correction).astype(q.dtype)


@rule("zeta")
@lowered
def zeta(s: Array, q: Array, **_: Any) -> Array:
    return _scaled_zeta(s, q, 0.0)


@rule("polygamma")
@lowered
def polygamma(order: Array, x: Array, **_: Any) -> Array:
    size = _scaled_zeta(order + 1, x, lax.lgamma(order + 1))
    result = jnp.where(order == 0, lax.digamma(x), jnp.where(order % 2 == 0, -size, size))
    return jnp.where(order == jnp.floor(order), result, np.nan)


def _erfcx(x: Array) -> Array:
    """exp(x^2) erfc(x). Where erfc has few digits left, it is the integral of exp(-t^2) x / (x^2 + t^2)."""
    near, far = jnp.minimum(x, 1.5), jnp.maximum(x, 1.5)[..., None]
    t = np.arange(0.25, 3.5, 0.5)
    integral = (np.exp(-t * t) / np.pi / (far + t * t / far)).sum(-1)
    return jnp.where(x < 1.5, jnp.exp(near * near) * lax.erfc(near), integral)


def _log_ndtr(x: Array) -> Array:
    tail = jnp.minimum(x, -2)
    far = jnp.log(_erfcx(-tail * np.sqrt(0.5)) / 2) - tail * tail / 2
    return jnp.where(x < -2, far, jnp.log(lax.erfc(-x * np.sqrt(0.5)) / 2))


def _dawson(x: Array) -> Array:
    """Rybicki's sum of Gaussians, or far out the asymptotic series."""
    odd = np.arange(-9, 23, 2)
    gaps = jnp.minimum(abs(x), 5)[..., None] - 0.4 * odd
    near = jnp.sign(x) * (jnp.exp(-gaps * gaps) @ (1 / odd / np.sqrt(np.pi)))
    inverse = 1 / x
    square = inverse * inverse
    return jnp.where(abs(x) < 5, near, inverse * (0.5 + square * (0.25 + square * (0.375 + square))))


def _fresnel(x: Array) -> list[Array]:
    """The two integrals by Gauss and Legendre's rule, or far out by their asymptotic series."""
    nodes, weights = np.polynomial.legendre.leggauss(16)
    phases = (x * x)[..., None] * (np.pi / 8 * (nodes + 1) ** 2)
    near = [x * (wave(phases) @ (weights / 2)) for wave in (jnp.sin, jnp.cos)]
    inverse, phase = 1 / x / np.pi, x * x * (np.pi / 2)
    small = inverse / x
    f, g = inverse * (1 - 3 * small * small), inverse * small * (1 - 15 * small * small)
    sin, cos, limit = jnp.sin(phase), jnp.cos(phase), jnp.sign(x) / 2
    far = limit - f * cos - g * sin, limit + f * sin - g * cos
    return [jnp.where(abs(x) < 3, *each) for each in zip(near, far)]


def _instead_of_jaxs(function: Callable[[Array], Any]) -> Callable[..., list[Value] | None]:
    """For a function of one array, which JAX passes after the constants of its own formula."""

    def shortcut(equation: Any, *operands: Value) -> list[Value] | None:
        aval = equation.invars[-1].aval
        if not operands[-1].is_secret or operands[-1].format or is_complex(aval.dtype):
            return None
        if "transpose" in primitives_of(equation):  # vmap has moved an axis
            return None
        return apply_typed(operands[0].context, function, [aval], operands[-1:])

    return shortcut


# JAX's own formulas for these multiply large numbers by small ones, which have too few digits here.
for _name, _function in {
    "erfcx": _erfcx,
    "log_ndtr": _log_ndtr,
    "dawsn": _dawson,
    "fresnel": _fresnel,
}.items():
    LIBRARY_KERNELS[f"jax.{_name}"] = _instead_of_jaxs(_function)
