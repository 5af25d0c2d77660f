"""Seeded random programs, which mix operations, dtypes, loops and empty shapes as no one kernel does."""

import contextlib
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from tests.fixed import run_securely
from tests.support import CONFIGURATIONS, assert_close, grid

SIDE = 4
ORDER = np.array([3, 0, 0, 2])
STEPS = [
    lambda a, b, c: a + b,
    lambda a, b, c: a - b,
    lambda a, b, c: a * b,
    lambda a, b, c: a * b + c,
    lambda a, b, c: a * a,
    lambda a, b, c: a * b * c,
    lambda a, b, c: a @ b,
    lambda a, b, c: a * -0.75,
    lambda a, b, c: 3 * a + 1,
    lambda a, b, c: a * np.float32([0.5, -2, 0, 1.25]),
    lambda a, b, c: a / 4,
    lambda a, b, c: a < b,
    lambda a, b, c: a == b,
    lambda a, b, c: (a > 0) & (b > 0) ^ (c < 1),
    lambda a, b, c: jnp.where(a > b, b, c),
    lambda a, b, c: jnp.where(a, 2, c),
    lambda a, b, c: jnp.where(np.tri(SIDE, dtype=bool), a, b),
    lambda a, b, c: jnp.where(a > 0, b, -jnp.inf),
    lambda a, b, c: jnp.maximum(a, b),
    lambda a, b, c: jnp.clip(a, -1, 3),
    lambda a, b, c: abs(a),
    lambda a, b, c: jnp.floor(a),
    lambda a, b, c: a.T,
    lambda a, b, c: a[ORDER],
    lambda a, b, c: jnp.take_along_axis(a, jnp.argsort(b), 1),
    lambda a, b, c: jnp.concatenate([a[:1], b[1:3], c[3:]]),
    lambda a, b, c: jnp.pad(a[:2], ((0, 2), (0, 0))) + jnp.pad(b[:1], ((3, 0), (0, 0))),
    lambda a, b, c: a[:1] * b,
    lambda a, b, c: a.sum(0) + b,
    lambda a, b, c: a.max(1, keepdims=True) - b,
    lambda a, b, c: a.argmin(0) * b,
    lambda a, b, c: a.any(0) | (b > 1),
    lambda a, b, c: a.cumsum(1),
    lambda a, b, c: lax.cond(a[0, 0] > 0, lambda: b + c, lambda: b * c),
    lambda a, b, c: a.astype(np.int8),
    lambda a, b, c: a.astype(np.uint32),
    lambda a, b, c: a.astype(np.float32),
    lambda a, b, c: a ^ b,
    lambda a, b, c: a >> 2,
    lambda a, b, c: a % 3,
    lambda a, b, c: a // 3,
    lambda a, b, c: a.astype(np.float16),
    lambda a, b, c: a.astype(np.int16) * b.astype(np.uint8),
    lambda a, b, c: a.astype(np.int32).astype(jnp.int4).astype(np.int8),
    lambda a, b, c: jnp.matmul(a, b.astype(a.dtype), preferred_element_type=a.dtype),
    lambda a, b, c: jnp.sort(a, 0),
    lambda a, b, c: lax.top_k(a + 0, SIDE)[1],
    lambda a, b, c: lax.cummin(a + 0, 1, reverse=True),
    lambda a, b, c: a.at[jnp.argmax(b, 0)].max(c.astype(a.dtype)),
    lambda a, b, c: (a + jnp.where(b > 0, -1e30, 0)).argmax(1) + c,
    lambda a, b, c: lax.fori_loop(0, 3, lambda i, low: jnp.minimum(low, a[i]), a),
    lambda a, b, c: lax.fori_loop(0, 3, lambda i, x: jnp.where(b[i] > 0, x.T, a), a),
    lambda a, b, c: lax.scan(lambda x, row: (x + row, x), a[0], a)[1],
    lambda a, b, c: lax.scan(lambda x, row: (jnp.maximum(x, row), row < x), a[0], a, reverse=True)[1],
    lambda a, b, c: lax.while_loop(lambda s: s[0] < 2, lambda s: (s[0] + 1, s[1] - a), (0, a))[1],
    lambda a, b, c: lax.scan(lambda x, row: (x + row, None), a, a[:0])[0],
    lambda a, b, c: jnp.concatenate([(a[:0] % 3).astype(b.dtype), b]),
    lambda a, b, c: a[:, :0] @ b[:0] + c,
    lambda a, b, c: jnp.sort(a[:0] // 2).sum(0) + jnp.cumsum(b[:, :0], 1).all(1) + c,
]


def is_exact(value):
    """Whether float32 and fixed point both hold it without rounding."""
    value = np.asarray(value)
    if value.dtype.kind != "f":
        return True
    finite = value[~np.isinf(value)]
    return bool(np.all(np.abs(finite) < 2**6) and np.all(finite * 2**5 % 1 == 0))


def multiplies(step, operands):
    """An infinity times a secret is an overflow."""
    with contextlib.suppress(TypeError):
        return bool(re.search(r"\b(mul|dot_general|rem)\b", str(jax.make_jaxpr(step)(*operands))))


def random_program(seed, length=25):
    """A function, its arguments, and its results in plain JAX."""
    random = np.random.default_rng(seed)
    arguments = [
        *grid(seed, 2, SIDE, SIDE, step=0.5),
        random.integers(-3, 4, (SIDE, SIDE), np.int32),
        random.integers(0, 256, (SIDE, SIDE), np.uint8),
        random.random((SIDE, SIDE)) < 0.5,
    ]
    values, steps = list(map(jnp.asarray, arguments)), []
    while len(steps) < length:
        number = random.integers(len(STEPS))
        chosen = [len(values) - 1 - random.geometric(0.25) % len(values) for _ in range(3)]
        operands = [values[index] for index in chosen]
        if any(np.isinf(operand).any() for operand in operands) and multiplies(STEPS[number], operands):
            continue
        try:
            value = STEPS[number](*operands)
        except TypeError:  # not for these dtypes
            continue
        if is_exact(value):
            values.append(value)
            steps.append((STEPS[number], chosen))

    def program(*arguments):
        values = list(arguments)
        for step, chosen in steps:
            values.append(step(*(values[index] for index in chosen)))
        return values

    return program, arguments, values


VARIANTS = [*CONFIGURATIONS.values(), {"ring": 128}, {"exact_truncation": True}, {"network": "lan"}]


SEEDS = [
    *range(18),
    *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(18, 36)),
    *(pytest.param(seed, marks=[pytest.mark.slow, pytest.mark.thorough]) for seed in range(36, 120)),
]


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_program_is_exact(seed):
    program, arguments, expected = random_program(seed)
    assert_close(run_securely(program, *arguments, **VARIANTS[seed % len(VARIANTS)]), expected, 0, 0)
