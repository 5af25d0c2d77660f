"""jax.random with a secret key, as when a key is one of the arguments of `secure`.

The numbers are JAX's own, and stay secret. Each block of Threefry takes about a hundred rounds, so a key
that need not be secret is better made public.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

import hal
from hal import Value
from spu_kernels.compiler.arrays import is_key
from spu_kernels.compiler.lowering.in_jax import lowered
from spu_kernels.compiler.lowering.interpreter import apply
from spu_kernels.compiler.lowering.kernels.elementwise import identity
from spu_kernels.compiler.rules import KEY_RULES, rule

_ROTATIONS = (13, 15, 26, 6), (17, 29, 16, 24)
_PARITY = np.uint32(0x1BD11BDA)

rule("random_wrap", "random_unwrap", "random_clone")(identity)


@rule("threefry2x32")
@lowered
def threefry(first_key: Array, second_key: Array, x: Array, y: Array) -> list[Array]:
    """Twenty rounds of the block cipher of Salmon, Moraes, Dror and Shaw."""
    keys = [first_key, second_key, first_key ^ second_key ^ _PARITY]
    x, y = x + keys[0], y + keys[1]
    for group in range(1, 6):
        for places in _ROTATIONS[(group - 1) % 2]:
            x = x + y
            y = x ^ (y << places) ^ (y >> (32 - places))
        x, y = x + keys[group % 3], y + keys[(group + 1) % 3] + np.uint32(group)
    return [x, y]


def _for_each_key(function: Callable[..., Array], keys: Value, rank: int) -> Value:
    for _ in range(rank):
        function = jax.vmap(function)
    return apply(function, keys)


@rule("random_seed")
def seed(seeds: Value, *, impl: Any, **_: Any) -> Value:
    return _for_each_key(impl.seed, seeds, seeds.ndim)


@rule("random_split", "random_bits")
def draw(keys: Value, *, equation: Any, shape: Any, bit_width: int = 0, **_: Any) -> Value:
    aval = equation.invars[0].aval
    impl = aval.dtype._impl
    return _for_each_key(
        lambda key: impl.random_bits(key, bit_width, shape) if bit_width else impl.split(key, shape),
        keys,
        aval.ndim,
    )


@rule("random_fold_in")
def fold_in(keys: Value, data: Value, *, equation: Any, **_: Any) -> Value:
    impl = equation.invars[0].aval.dtype._impl
    return apply(jnp.vectorize(impl.fold_in, signature="(k),()->(k)"), keys, data)


@rule("broadcast_in_dim", "reshape", "transpose", "pad", "tile", "select_n", table=KEY_RULES)
def word_by_word(*operands: Value, equation: Any, **parameters: Any) -> Value:
    """For primitives whose parameters speak of every axis, and so would miss that of a key's words."""
    axes = tuple(-1 if is_key(atom.aval.dtype) else None for atom in equation.invars)
    return apply(jax.vmap(lambda *words: equation.primitive.bind(*words, **parameters), axes, -1), *operands)


@rule("eq", "ne", table=KEY_RULES)
def compare(x: Value, y: Value, *, equation: Any, **_: Any) -> Value:
    same = hal.all(hal.equal(x, y), [-1])
    return same if equation.primitive.name == "eq" else ~same
