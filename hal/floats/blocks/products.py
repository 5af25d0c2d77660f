"""Matrix products of blocks."""

import math

import numpy as np

from hal import ops
from hal.core import REAL, Value, modelled, overload
from hal.floats.blocks import infinities, terms
from hal.floats.blocks.arithmetic import levelled
from hal.floats.blocks.conversion import block_of
from hal.floats.blocks.form import LIMB_BITS, MOST_PLACES, Block, Exponents, Flags, in_wide_ring
from hal.floats.blocks.limbs import by_one_limb, limbs, noise_of_product, sum_of_products
from hal.floats.fields import shifted
from hal.ops.arithmetic import product_bounds

_EVEN_BITS = 16  # public columns whose largest entries are no further apart share an exponent


def _contract(x: Value, y: Value) -> Value:
    bounds = product_bounds(product_bounds(x.bounds, y.bounds), (0, x.shape[2]))
    return Value(x.context, x.context.protocol.contract(x.data, y.data), REAL, x.scale + y.scale, bounds)


def _are_even(matrices: np.ndarray) -> bool:
    tops = np.abs(matrices).max(1)
    return bool(np.all((tops == 0) | (tops >= np.ldexp(tops.max(), -_EVEN_BITS))))


def _operand(x: Value, inner: int) -> Block:
    if x.is_block:
        return levelled(x.data, [inner])
    return block_of(x, range(3) if inner == 1 and x.fact(_are_even, False) else [inner])


@overload(ops.matmul, blocks=True)
@modelled(lambda x, y, whole=False: np.matmul(x, y))
@in_wide_ring
def _matmul(left: Value, right: Value, *, whole: bool = False) -> Value:
    a, b, inner = _operand(left, 2), _operand(right, 1), left.shape[2]
    growth = (inner - 1).bit_length()
    if a.is_one_limb or b.is_one_limb:
        total, cutting = by_one_limb(a, b, MOST_PLACES - growth, _contract)
    else:
        bits = min(LIMB_BITS, (MOST_PLACES - growth) // 2)
        total = sum_of_products([(limbs(a, bits), limbs(b, bits))], _contract)
        cutting = noise_of_product(bits)
    mantissa, noise = shifted(total, -growth), math.ldexp(inner * (a.noise + b.noise + cutting), -growth)
    levels = terms.depths(a, b, noise, growth)
    nan, infinite = map(ops.logical_or, a.once(infinities.along, 2), b.once(infinities.along, 1))
    flags = Flags(*terms.of_product(a, b, levels, _contract), nan, infinite)
    exponents = Exponents.of(a.exponents.array + b.exponents.array, growth)
    result = Block(mantissa, exponents, flags, noise, sum(levels) + growth, a.format)
    result.unbounded = infinities.of_product(a, b, _contract)
    return result.value
