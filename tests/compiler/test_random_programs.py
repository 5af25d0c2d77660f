"""Random programs, which mix operations, dtypes, loops and empty shapes as no one kernel does."""

import contextlib
import itertools
import re
from unittest import mock

import hypothesis
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import strategies as st
from jax import lax

import spu_kernels as sk
from hal.ops.tiles import Tiles
from tests import features
from tests.features import slow, thorough
from tests.support import assert_close, grid

SIDE, ARGUMENTS = 4, 5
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


def arguments_of(seed):
    random = np.random.default_rng(seed)
    return [
        *grid(seed, 2, SIDE, SIDE, step=0.5),
        random.integers(-3, 4, (SIDE, SIDE), np.int32),
        random.integers(0, 256, (SIDE, SIDE), np.uint8),
        random.random((SIDE, SIDE)) < 0.5,
    ]


@st.composite
def programs(draw, length, samples):
    """A function, and for each of so many samples, its arguments followed by what plain JAX makes of them."""
    seed, steps = draw(st.integers(0, 99)), []
    values = [list(map(jnp.asarray, arguments_of(seed + 100 * i))) for i in range(samples)]
    recent = st.tuples(*[st.sampled_from([1, 2, 3, 4, 5, 7, 11])] * 3)
    # Hypothesis likes to repeat a choice, so each is a move from the step before.
    moves = draw(st.lists(st.tuples(st.integers(1, len(STEPS)), recent), min_size=length, max_size=length))
    for number, (_, ages) in zip(itertools.accumulate(move for move, _ in moves), moves):
        step, chosen = STEPS[number % len(STEPS)], [-age % len(values[0]) for age in ages]
        operands = [[own[index] for index in chosen] for own in values]
        if any(np.isinf(x).any() for own in operands for x in own) and multiplies(step, operands[0]):
            continue
        with contextlib.suppress(TypeError):  # not for these dtypes
            if all(map(is_exact, results := [step(*own) for own in operands])):
                values = [[*own, result] for own, result in zip(values, results)]
                steps.append((step, chosen))

    def program(*arguments):
        values = list(arguments)
        for step, chosen in steps:
            values.append(step(*(values[index] for index in chosen)))
        return values

    return program, values


def run(function, arguments, prepared, **options):
    with sk.simulate(**options) as mpc:
        if prepared:
            mpc.prepare(function, *(jax.ShapeDtypeStruct(x.shape, x.dtype) for x in arguments))
        shared = [mpc.input("alice", lambda x=x: x) for x in arguments]
        before, result = mpc.traffic, mpc.run(function, *shared)
        used, cost = mpc.traffic - before, sk.cost(function, *arguments, prepared=prepared, **options)
        assert prepared or cost.estimated or (used.rounds, used.bytes) == (cost.rounds, cost.bytes)
        assert not mpc._preprocessing
        return mpc.reveal(result)


@pytest.mark.parametrize("examples", [3, pytest.param(20, marks=[slow, thorough])])
@pytest.mark.parametrize("two_parties", [False, pytest.param(True, marks=slow)], ids=["helper", "two"])
@pytest.mark.parametrize("prepared", [False, True], ids=["at once", "prepared"])
@pytest.mark.parametrize("numbers", ["float", "fixed"])
def test_a_random_program_is_exact(numbers, prepared, two_parties, examples):
    def check(data):
        program, [values] = data.draw(programs(16, 1))
        options = data.draw(features.options(numbers, two_parties))
        assert_close(run(program, values[:ARGUMENTS], prepared, **options), values, 0, 0)

    features.for_examples(examples, check)


@slow
@pytest.mark.parametrize("examples", [3, pytest.param(12, marks=thorough)])
@pytest.mark.parametrize("two_parties", [False, pytest.param(True, marks=thorough)], ids=["helper", "two"])
@pytest.mark.parametrize("numbers", ["float", "fixed"])
def test_a_random_program_is_exact_in_tiles(numbers, two_parties, examples):
    """It runs on a long batch of three samples. Tiles that were out of order would mix those up."""
    order = np.random.default_rng(0).integers(0, 3, 2500)

    def check(data):
        program, samples = data.draw(programs(6, 3))
        options = data.draw(features.options(numbers, two_parties))
        values = [np.stack(own)[order] for own in zip(*samples)]
        with mock.patch.object(Tiles, "_converse", autospec=True, side_effect=Tiles._converse) as tiled:
            try:
                memory = (40 if two_parties else 10) << 20
                results = run(
                    jax.vmap(program), values[:ARGUMENTS], data.draw(st.booleans()), memory=memory, **options
                )
            except sk.ConfigError as refusal:
                assert "working memory" in str(refusal)
                hypothesis.reject()
        assert_close(results, values, 0, 0)
        hypothesis.assume(tiled.called)

    features.for_examples(examples, check)
