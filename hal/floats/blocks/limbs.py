"""Products of mantissas are too wide for the ring. So each is cut in two, and low times low is dropped."""

import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from hal import ops
from hal.core import REAL, Value
from hal.fixed.limbs import digits, rounded_to
from hal.floats.blocks.form import LIMB_BITS, Block, remembered
from hal.floats.fields import secret_of, shifted

Limbs = Sequence[Value]  # from the upper down

_SHORT_LIMBS = 4  # of the smaller factor, where the larger is one long limb


@remembered
def limbs(x: Block, bits: int = LIMB_BITS, count: int = 2) -> Limbs:
    """Of so many bits each. Whoever has the mantissas in the clear cuts them."""
    wide, ring = x.wide, x.wide.ring

    def limb(above: int, mantissas: np.ndarray) -> np.ndarray:
        rest = mantissas - np.rint(mantissas * 2.0**above) * 2.0**-above if above else mantissas
        return ring.encode(rest, above + bits)

    if x.clear:
        parts = [x.clear.shared(wide, ring, functools.partial(limb, n * bits)) for n in range(count)]
    else:
        mantissa = secret_of(x.mantissa, max(x.mantissa.scale, count * bits))
        edges = *range(mantissa.scale - count * bits, mantissa.scale, bits), ring.bits
        parts = [each.data for each in digits(mantissa, edges)[::-1]]
    return [Value(wide, part, REAL, n * bits, (-1 << bits, 1 << bits)) for n, part in enumerate(parts, 1)]


def noise_of_product(bits: int = LIMB_BITS) -> float:
    """For each term: from cutting either factor, from the product that is dropped, and from rounding."""
    return 4 * 2.0 ** (-2 * bits)


def sum_of_products(
    pairs: Sequence[tuple[Limbs, Limbs]], times: Callable[[Value, Value], Value] = ops.product
) -> Value:
    """Rounded once."""
    upper = functools.reduce(operator.add, (times(x[0], y[0]) for x, y in pairs))
    crossed = functools.reduce(operator.add, (times(x[i], y[1 - i]) for x, y in pairs for i in (0, 1)))
    return upper + rounded_to(crossed, upper.scale)


def by_one_limb(
    a: Block, b: Block, room: int, contract: Callable[[Value, Value], Value]
) -> tuple[Value, float]:
    """A matrix product of which each term has `room` bits; and the noise of a term.

    The larger factor stays whole, which halves what its owner sends. The limbs of the other are stacked, so
    that the larger is read once.
    """
    bits, axis = room // (_SHORT_LIMBS + 1), 2 if a.is_one_limb else 1
    larger, smaller = (a, b) if a.is_one_limb else (b, a)
    [long], short = limbs(larger, room - bits, 1), limbs(smaller, bits, _SHORT_LIMBS)
    stack = ops.concatenate([replace(x, scale=bits) for x in short], axis)
    products, size = contract(long, stack) if axis == 2 else contract(stack, long), short[0].shape[axis]
    parts = [
        rounded_to(
            shifted(products[(*[slice(None)] * axis, slice(n * size, (n + 1) * size))], -n * bits), room
        )
        for n in range(_SHORT_LIMBS)
    ]
    return functools.reduce(operator.add, parts), 4 * 2.0 ** -(_SHORT_LIMBS * bits)
