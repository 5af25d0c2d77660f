"""Special functions of secret floats that are series or quadratures, in plain JAX."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from spu_kernels.compiler.lowering.in_jax import lowered
from spu_kernels.compiler.lowering.kernels.floats import float_rule

_ZETA_TERMS = 16  # summed one by one. As in JAX, the answer is poor for an argument below -10
_SERIES_TERMS = 96  # enough below the mean for a shape up to 200
_LARGE_SHAPE = 200.0
_NODES, _WEIGHTS = np.polynomial.laguerre.laggauss(48)


def _incomplete_gamma(a: Array, x: Array) -> tuple[Array, Array]:
    """P and Q: by a series below the mean and Gauss and Laguerre's rule above it, or by Temme's expansion."""
    a, x = jnp.broadcast_arrays(a, x)
    lead = jnp.exp(a * jnp.log(x) - x - lax.lgamma(a + 1))
    steps = np.arange(1, _SERIES_TERMS, dtype=a.dtype)
    lower = lead * (1 + jnp.cumprod(x[..., None] / (a[..., None] + steps), -1).sum(-1))
    # With the variable stretched to suit the slope of the integrand at x.
    stretch = 1 / (x - a + 1 + jnp.sqrt(a))[..., None]
    t = _NODES.astype(a.dtype) * stretch
    logs = (a[..., None] - 1) * jnp.log1p(t) - x[..., None] * t + (_NODES + np.log(_WEIGHTS)).astype(a.dtype)
    upper = lead * a * (stretch * jnp.exp(logs)).sum(-1)
    is_above = x > a + 1
    p, q = jnp.where(is_above, 1 - upper, lower), jnp.where(is_above, upper, 1 - lower)

    excess = (x - a) / a
    is_central = abs(excess) < 0.1
    series = excess * excess * jnp.polyval(1 / np.arange(9, 1, -1).astype(a.dtype), -excess)
    eta = jnp.sign(excess) * jnp.sqrt(2 * jnp.where(is_central, series, excess - jnp.log1p(excess)))
    first = jnp.where(is_central, -1 / 3 + eta * (1 / 12 - eta * 2 / 135), 1 / excess - 1 / eta)
    rest = jnp.exp(-a * eta * eta / 2) * lax.rsqrt(2 * np.pi * a) * (first - (1 / 540 + eta / 288) / a)
    z, is_large = eta * jnp.sqrt(a / 2), a > _LARGE_SHAPE
    p, q = jnp.where(is_large, lax.erfc(-z) / 2 - rest, p), jnp.where(is_large, lax.erfc(z) / 2 + rest, q)
    is_all, is_undefined = (x == np.inf) | (a == 0), ~((a >= 0) & (x >= 0)) | ((a == 0) & (x == 0))
    ends = [(p, is_all), (q, ~is_all)]
    return tuple(jnp.where(is_undefined, np.nan, jnp.where(is_all | (x == 0), end, y)) for y, end in ends)  # type: ignore[return-value]


float_rule("igamma")(lowered(lambda a, x, **_: _incomplete_gamma(a, x)[0]))
float_rule("igammac")(lowered(lambda a, x, **_: _incomplete_gamma(a, x)[1]))


def _zeta(s: Array, q: Array) -> Array:
    """Hurwitz's sum of (q + k)^-s, whose tail is Euler and Maclaurin's."""
    s, q = jnp.broadcast_arrays(s, q)
    terms = (q[..., None] + np.arange(_ZETA_TERMS + 1, dtype=q.dtype)) ** -s[..., None]
    end, last = q + _ZETA_TERMS, terms[..., -1]
    ratios = jnp.cumprod((s[..., None] + np.arange(5, dtype=s.dtype)) / end[..., None], -1)
    correction = end / (s - 1) - 0.5 + ratios[..., 0] / 12 - ratios[..., 2] / 720 + ratios[..., 4] / 30240
    total = terms.sum(-1) + jnp.where(last == 0, 0, last * correction)
    total = jnp.where((s < 1) | ((q <= 0) & (s != jnp.floor(s))), np.nan, total)
    at_pole = jnp.where(s == 2 * jnp.floor(s / 2), np.inf, np.nan)
    return jnp.where(s == 1, np.inf, jnp.where((q <= 0) & (q == jnp.floor(q)), at_pole, total))


@float_rule("polygamma")
@lowered
def polygamma(order: Array, x: Array, **_: Any) -> Array:
    size = jnp.exp(lax.lgamma(order + 1)) * _zeta(order + 1, x)
    result = jnp.where(order == 0, lax.digamma(x), jnp.where(order == 2 * jnp.floor(order / 2), -size, size))
    return jnp.where((order == jnp.floor(order)) & (order >= 0), result, np.nan)


float_rule("zeta")(lowered(lambda s, q, **_: _zeta(s, q)))
