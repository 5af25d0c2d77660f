"""Seeded random programs, which mix the forms that secrets take in ways that no one kernel does."""

import contextlib
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from tests.support import CONFIGURATIONS, assert_close, grid, run_securely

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
]


def is_exact(value):
    """Whether float32 and fixed point both hold it without rounding."""
    value = np.asarray(value)
    if value.dtype.kind != "f":
        return True
    finite = value[~np.isinf(value)]
    return bool(np.all(np.abs(finite) < 2**8) and np.all(finite * 2**5 % 1 == 0))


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


@pytest.mark.parametrize("seed", range(12))
def test_a_random_program_is_exact(seed):
    program, arguments, expected = random_program(seed)
    assert_close(run_securely(program, *arguments, **VARIANTS[seed % len(VARIANTS)]), expected, 0, 0)
