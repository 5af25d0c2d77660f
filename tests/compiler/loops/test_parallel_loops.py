"""Loops whose steps need not wait for one another, and loops that only look so."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from spu_kernels.compiler.lowering.loops import parallel, stepping
from tests import fixed
from tests.fixed import assert_matches_jax
from tests.support import grid


def each(step, start):
    """A loop over a vector, whose step sees the position and the element."""
    return lambda x: lax.fori_loop(0, len(x), lambda i, state: step(state, i, x[i]), start)


def scanned(step, start):
    def both(state, v):
        return step(state, v), (state, step(state, v))

    return lambda x: lax.scan(both, start, x, reverse=True)


def noisy_sum(x):
    def step(state, v):
        key, own = jax.random.split(state[0])
        return (key, state[1] + v * jax.random.normal(own)), None

    key, total = lax.scan(step, (jax.random.key(0), 0.0), x)[0]
    return jax.random.key_data(key), total


def counted_while(x):
    return lax.while_loop(lambda s: s[0] < len(x), lambda s: (s[0] + 2, s[1] + x[s[0]] ** 2), (1, 0.0))


ZEROS = np.zeros(4, np.float32)
PARALLEL = {
    "map": lambda x: lax.map(lambda v: (jnp.abs(v), 3), x),
    "sum of squares": each(lambda total, i, v: total + v * v * i, 1.0),
    "vector of sums": each(lambda total, i, v: v + (total + jnp.abs(v - np.arange(4.0))), ZEROS),
    "best and where": each(
        lambda s, i, v: (jnp.maximum(s[0], v), jnp.where(v > s[0], i, s[1])), (-jnp.inf, -1)
    ),
    "sum that restarts": scanned(lambda total, v: jnp.where(v < -0.5, 1.0, total + v), 0.5),
    "maximum that skips": scanned(lambda best, v: jnp.where(v > 1, best, jnp.maximum(best, v)), -1.0),
    "delay": scanned(lambda s, v: (v * v, s[0], s[2]), (1.0, 2.0, 3.0)),
    "public decay": lambda x: scanned(lambda v, _: v * 0.999, x[0])(x),
    "public steps": lambda x: each(lambda total, i, _: jnp.where(i % 3 > 0, total + 0.01, total), x[0])(x),
    "histogram": each(lambda counts, i, v: counts.at[(v * 2).astype(int)].add(1), ZEROS),
    "fill": each(lambda out, i, v: out.at[i % 5].set(jnp.abs(v)), ZEROS),
    "ring buffer": each(
        lambda out, i, v: lax.dynamic_update_slice(out, v[None], [(v * 3).astype(int)]), ZEROS
    ),
    "random": noisy_sum,
    "while": counted_while,
}
SEQUENTIAL = {
    "reads its own sum": scanned(lambda total, v: total + jnp.where(total > 0, -1.0, v), 0.0),
    "two that feed each other": scanned(lambda s, v: (s[0] + s[1] * 0.25, s[1] + s[0] * v), (1.0, 0.0)),
    "reverses": each(lambda total, i, v: total[::-1] + v * np.arange(4.0), ZEROS),
    "transposes": each(lambda t, i, v: lax.reshape(t, (2, 2), (1, 0)) + v * np.tri(2), ZEROS.reshape(2, 2)),
    "reads elsewhere": each(lambda out, i, v: out.at[i % 4].set(out[(i + 1) % 4] + v), ZEROS),
    "adds its own row": each(lambda out, i, v: out.at[i % 4].add(out[i % 4] + v), ZEROS),
    "watches its table": scanned(lambda out, v: out.at[1].add(v), jnp.zeros(4)),
    "rounds on the way": each(lambda total, i, v: (total + v).astype(int).astype(float), 0.0),
    "compares with another": each(lambda best, i, v: jnp.where(best > v * 2, best, v), 0.0),
}
LOOPS = PARALLEL | SEQUENTIAL


@pytest.mark.parametrize("name", LOOPS)
def test_a_loop_keeps_its_meaning(name):
    assert_matches_jax(LOOPS[name], grid(0, 11, step=0.125))


@pytest.mark.slow
@pytest.mark.parametrize("name", PARALLEL)
def test_a_loop_too_large_for_memory_runs_in_parts(name, monkeypatch):
    monkeypatch.setattr(parallel.LoopPlan, "stride", 3)
    monkeypatch.setattr(stepping, "_UNROLLED_SIZE", 0)
    monkeypatch.setattr(stepping, "_STEPS_IN_A_ROLLED_BODY", 2)
    assert_matches_jax(PARALLEL[name], grid(1, 41, step=0.125))


@pytest.mark.parametrize("name", PARALLEL)
@pytest.mark.slow
def test_rounds_do_not_follow_the_length(name):
    cost = fixed.cost(PARALLEL[name], jax.ShapeDtypeStruct((3000,), np.float32))
    assert cost.rounds < 100


def test_a_long_chain_of_conditions_compiles():
    def step(total, i, v):
        for k in range(40):
            total = jnp.where(i != k, total + v, total)
        return total

    assert_matches_jax(each(step, 0.0), grid(0, 2))
