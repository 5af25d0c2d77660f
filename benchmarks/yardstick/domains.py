"""Each real function's domain, and a sweep over the whole of it.

The tests hold the sweeps to `allowed_error`, and docs/functions.md is made from them. Errors are against
float64 on the arguments as they are encoded.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from scipy import special

import spu_kernels as sk
from spu_kernels.versions import enable_x64

RELATIVE = {64: 2.0**-14, 128: 2.0**-20}
ABSOLUTE = {64: 2.0**-16, 128: 2.0**-24}
FRACTION_BITS = {64: 18, 128: 26}
POLE_DISTANCE = 2.0**-6


class Sampler:
    """Log-spaced arguments. Each call shuffles its own, so that two of them pair up freely."""

    def __init__(self, ring, count):
        self.count, self.random = count, np.random.default_rng(0)
        self.step = 2.0 ** -FRACTION_BITS[ring]
        self.limit = 0.999 * 2.0 ** (ring - 2) * self.step
        self.product_limit = self.limit * self.step

    def positive(self, low=None, high=None):
        return self.random.permutation(np.geomspace(low or self.step, high or self.limit, self.count))

    def signed(self, low=None, high=None):
        return self.positive(low, high) * self.random.choice([-1, 1], self.count)

    def anywhere(self, busy=8):
        """The whole range, and more densely where most functions bend."""
        return np.r_[0, self.signed(), self.random.uniform(-busy, busy, self.count)]

    def not_negative(self):
        return np.abs(self.anywhere())

    def unit(self):
        return np.r_[-1, 0, 1, self.signed(high=1), 1 - self.positive(high=1), self.positive(high=1) - 1]


class Function(NamedTuple):
    domain: str
    function: Callable
    reference: Callable  # NaN outside the domain
    sweep: Callable[[Sampler], tuple]


def clear_of_poles(reference, distance):
    return lambda x: np.where(np.abs(distance(x)) >= POLE_DISTANCE, reference(x), np.nan)


def of_gamma(domain, function, reference, lowest=-np.inf):
    return Function(
        domain,
        function,
        clear_of_poles(reference, lambda x: np.where(x > 0, 1, (x - np.round(x)) * (x > lowest))),
        lambda s: (s.anywhere(),),
    )


def everywhere(function, reference, busy=8, domain="all"):
    return Function(domain, function, reference, lambda s: (s.anywhere(busy),))


def not_negative(domain, function, reference):
    return Function(domain, function, reference, lambda s: (s.not_negative(),))


def on_unit(domain, function, reference):
    return Function(domain, function, reference, lambda s: (s.unit(),))


def product(function, n):
    def sweep(s):
        largest = s.product_limit ** (1 / n)
        return (np.r_[s.signed(high=largest), s.signed(1 / largest, largest)],)

    return Function("result within the range of products", function, lambda x: x**n, sweep)


def constant_power(domain, p):
    sign = np.abs if p % 1 else np.asarray
    return Function(domain, lambda x: x**p, lambda x: x ** float(p), lambda s: (sign(s.anywhere(2)),))


def any_power(s):
    bases = s.positive(), s.positive(1 / 2, 2), -s.positive(1 / 4, 4)
    return np.concatenate(bases), np.r_[s.signed(2**-6, 64), s.signed(8, 64), np.round(s.signed(1 / 4, 64))]


def incomplete_gamma(function, reference):
    def sweep(s):
        a = s.positive(2**-6, 32)[:: 2**3]
        return np.r_[a, a], np.r_[s.positive()[:: 2**3], a * s.positive(1 / 4, 4)[:: 2**3]]

    return Function("0 < a ≤ 32, x ≥ 0", function, reference, sweep)


def gamma_distribution(a):
    return Function(
        "x ≥ 0",
        functools.partial(lax.igamma, a),
        functools.partial(special.gammainc, a),
        lambda s: (np.r_[s.not_negative(), a * s.positive(1 / 2, 2)],),
    )


def pairs(s):
    return s.anywhere(), s.anywhere()


FUNCTIONS = {
    "x / y": Function("y ≠ 0", jnp.divide, np.divide, pairs),
    "x / y[:, None]": Function(
        "y ≠ 0; 16 columns",
        jnp.divide,
        np.divide,
        lambda s: (np.stack([s.signed() for _ in range(16)], 1), s.signed()[:, None]),
    ),
    "1 / x": everywhere(lambda x: 1 / x, np.reciprocal, domain="x ≠ 0"),
    "1e-7 / x": everywhere(lambda x: 1e-7 / x, lambda x: 1e-7 / x, domain="x ≠ 0"),
    "sqrt": not_negative("x ≥ 0", lax.sqrt, np.sqrt),
    "rsqrt": not_negative("x > 0", lax.rsqrt, lambda x: x**-0.5),
    "cbrt": everywhere(lax.cbrt, np.cbrt),
    "square": product(jnp.square, 2),
    "x ** 3": product(lambda x: x**3, 3),
    "x ** 64": product(lambda x: x**64, 64),
    "x ** -2": constant_power("x ≠ 0", -2),
    "x ** -7": constant_power("x ≠ 0", -7),
    "x ** 2.0": constant_power("all", 2.0),
    "x ** 0.3": constant_power("x ≥ 0", 0.3),
    "x ** 63.5": constant_power("x ≥ 0", 63.5),
    "0.9 ** x": everywhere(lambda x: 0.9**x, lambda x: 0.9**x, 300),
    "x ** y": Function("x > 0, or y whole; abs(y) ≤ 64", lax.pow, np.power, any_power),
    "exp": everywhere(lax.exp, np.exp, 70),
    "exp2": everywhere(lax.exp2, np.exp2, 100),
    "expm1": everywhere(lax.expm1, np.expm1, 70),
    "log": not_negative("x > 0", lax.log, np.log),
    "log1p": Function("x > -1", lax.log1p, np.log1p, lambda s: (np.r_[s.positive(), s.unit()],)),
    "logaddexp": Function("all", jnp.logaddexp, np.logaddexp, pairs),
    "logistic": everywhere(lax.logistic, special.expit, 24),
    "tanh": everywhere(lax.tanh, np.tanh, 12),
    "erf": everywhere(lax.erf, special.erf),
    "erfc": everywhere(lax.erfc, special.erfc),
    "erf_inv": on_unit("-1 < x < 1", lax.erf_inv, special.erfinv),
    "sin": everywhere(lax.sin, np.sin),
    "cos": everywhere(lax.cos, np.cos),
    "tan": everywhere(lax.tan, clear_of_poles(np.tan, np.cos), domain="2^-6 from a pole"),
    "asin": on_unit("-1 ≤ x ≤ 1", lax.asin, np.arcsin),
    "acos": on_unit("-1 ≤ x ≤ 1", lax.acos, np.arccos),
    "atan": everywhere(lax.atan, np.arctan),
    "atan2": Function("all", lax.atan2, np.arctan2, pairs),
    "sinh": everywhere(lax.sinh, np.sinh, 70),
    "cosh": everywhere(lax.cosh, np.cosh, 70),
    "asinh": everywhere(lax.asinh, np.arcsinh),
    "acosh": Function("x ≥ 1", lax.acosh, np.arccosh, lambda s: (1 + s.not_negative(),)),
    "atanh": on_unit("-1 < x < 1", lax.atanh, np.arctanh),
    "lgamma": of_gamma("x > 0, or 2^-6 from an integer", lax.lgamma, special.gammaln),
    "digamma": of_gamma("x > 0, or x > -1024 and 2^-6 from an integer", lax.digamma, special.digamma, -1024),
    "igamma(a, x)": incomplete_gamma(lax.igamma, special.gammainc),
    "igammac(a, x)": incomplete_gamma(lax.igammac, special.gammaincc),
    "igamma(1.5, x)": gamma_distribution(1.5),
    "igamma(500., x)": gamma_distribution(500.0),
}


def allowed_error(truth, ring):
    return RELATIVE[ring] * np.abs(truth) + ABSOLUTE[ring]


def encoded_sweep(name, count, ring=64):
    sampler = Sampler(ring, count)
    return [np.round(x / sampler.step) * sampler.step + 0.0 for x in FUNCTIONS[name].sweep(sampler)]


def worst_error(name, count, ring=64, **options):
    """As a share of the allowed error, wherever the true result is in range."""
    entry, arguments = FUNCTIONS[name], encoded_sweep(name, count, ring)
    with np.errstate(all="ignore"):
        truth = entry.reference(*arguments)
    in_range = np.abs(truth) < Sampler(ring, count).limit
    assert in_range.mean() > 1 / 3, f"the sweep of {name} is mostly outside its domain"
    with enable_x64(True):
        result = sk.secure(entry.function, numbers="fixed", ring=ring, check=False, guard=False, **options)(
            *arguments
        )
    return (np.abs(result[in_range] - truth[in_range]) / allowed_error(truth[in_range], ring)).max()
