import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import spu_kernels as sk
from spu_kernels.frontend import compiler
from tests.support import assert_close, assert_matches_jax, grid

X, RATE = grid(0, 256), np.float32(0.5)


def relax(steps):
    def step(i, v, x, rate):
        return v + rate * (x - v) + 0.01 * (i % 3)

    return lambda x, rate: lax.fori_loop(0, steps, lambda i, v: step(i, v, x, rate), jnp.zeros_like(x))


def test_the_schedule_does_not_grow_with_the_loop():
    def recorded(steps):
        sk.cost(relax(steps), X, RATE)
        return len(next(reversed(compiler._schedules.values())).program.steps)

    assert recorded(10_000) == recorded(2_000) < 40


def test_a_rolled_loop_takes_barely_more_rounds():
    assert sk.cost(relax(10_000), X, RATE).rounds <= 1.1 * 1000 * sk.cost(relax(10), X, RATE).rounds


def test_an_invariant_is_masked_once():
    def iterate(w, x):
        square = w @ w
        return lax.fori_loop(0, 5000, lambda _, v: square @ v, x)

    w, x = jax.ShapeDtypeStruct((64, 64), np.int32), jax.ShapeDtypeStruct((64,), np.int32)
    assert sk.cost(iterate, w, x).bytes < 5000 * 64 * 32


@pytest.mark.slow
def test_ten_thousand_steps_in_flat_memory():
    def peak(steps):
        with sk.simulate() as mpc:
            x, rate = mpc.input("alice", lambda: (X, RATE))
            tracemalloc.start()
            result = mpc.run(relax(steps), x, rate)
            _, most = tracemalloc.get_traced_memory()
            tracemalloc.stop()
            assert_close(mpc.reveal(result), relax(steps)(X, RATE))
        return most

    assert_matches_jax(relax(1000), X, RATE)  # compiles the arithmetic
    assert peak(10_000) < peak(2_000) + 2**20
