"""The kernels of `spu_kernels.hlo.draws`. The protocol chooses how to draw."""

from dataclasses import replace
from fractions import Fraction
from typing import Any

import numpy as np

import hal
from hal import Value
from hal.core.value import ring_bounds
from protocols.noise import Distribution, Noise
from protocols.runtime import Shape
from spu_kernels.compiler.rules import rule


@rule("dp_noise", takes_public=True)
def noise(
    anchor: Value, *, distribution: Distribution, scale: float, shape: Shape, dtype: np.dtype, **_: Any
) -> Value:
    context, law = anchor.context, Noise(distribution, scale)
    return _observed(hal.secret(context, context.protocol.noise(law, shape), dtype), law)


@rule("secret_key", takes_public=True)
def secret_key(anchor: Value, *, shape: Shape, dtype: np.dtype, **_: Any) -> Value:
    context = anchor.context
    words = hal.secret(context, context.protocol.uniform(shape), dtype, bounds=ring_bounds(context.settings))
    return _observed(words, Noise("laplace", 2.0**32))


def _observed(x: Value, law: Noise) -> Value:
    """The range check follows typical numbers in its place, and expects no particular result of them."""
    if not x.context.settings.observed:
        return x
    typical = law.part(len(x.context.graph.tensors).to_bytes(16, "big"), min(x.size, 1024), Fraction(1))
    shadow = np.resize(typical.astype(x.dtype), x.shape).astype(complex)
    return replace(x, shadow=hal.check.without_ideal(shadow))
