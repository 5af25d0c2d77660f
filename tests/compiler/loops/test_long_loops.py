import gc
import itertools
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import spu_kernels as sk
from protocols.transports.simulator import Simulator
from tests import fixed
from tests.deploy.parties import in_threads, new_cluster
from tests.fixed import assert_matches_jax
from tests.support import assert_close, grid

X, RATE = grid(0, 256), np.float32(0.5)


def relax(steps):
    return lambda x, rate: lax.fori_loop(0, steps, lambda _, v: v + rate * (x - v), jnp.zeros_like(x))


def test_the_schedule_does_not_grow_with_the_loop():
    def recorded(steps):
        return len(fixed.cost(relax(steps), X, RATE)._runs[0].program.steps)

    assert recorded(10_000) == recorded(2_000) < 40


def test_a_rolled_loop_takes_barely_more_rounds():
    assert fixed.cost(relax(10_000), X, RATE).rounds <= 1.1 * 1000 * fixed.cost(relax(10), X, RATE).rounds


def test_an_invariant_is_masked_once():
    def iterate(w, x):
        square = w @ w
        return lax.fori_loop(0, 5000, lambda _, v: square @ v, x)

    w, x = jax.ShapeDtypeStruct((64, 64), np.int32), jax.ShapeDtypeStruct((64,), np.int32)
    assert fixed.cost(iterate, w, x).bytes < 5000 * 64 * 32


def halve(x, condition=lambda holds: holds):
    return lax.while_loop(lambda v: condition(v > 0.1), lambda v: v / 2, x)


@pytest.mark.slow
def test_real_parties_run_loops_together():
    cluster = new_cluster()

    def loops(x, rate):
        return relax(400)(x, rate), halve(rate), halve(rate, sk.reveal)

    def play(name):
        with sk.connect(cluster, party=name, max_loop_steps=3, numbers="fixed") as mpc:
            return mpc.reveal(mpc.run(loops, *mpc.input("alice", lambda: (X, RATE))))

    for results in in_threads(play):
        assert_close(results, loops(X, RATE))


def test_no_real_party_gets_the_result_of_an_unfinished_loop():
    cluster = new_cluster()

    def play(name):
        with sk.connect(cluster, party=name, max_loop_steps=2) as mpc:
            return mpc.run(halve, mpc.input("alice", lambda: RATE))

    errors = in_threads(play)
    assert all(isinstance(error, sk.ConfigError | sk.PartyError) for error in errors)
    assert any("max_loop_steps=2" in str(error) for error in errors)


@pytest.mark.slow
def test_ten_thousand_steps_in_flat_memory(watch, monkeypatch):
    watch.keeps_ledger = False  # which remembers every draw
    deliver, rounds, objects = Simulator._deliver, itertools.count(1), []

    def counting(*args):
        if next(rounds) % 2000 == 0:
            gc.collect()
            objects.append(sys.getallocatedblocks())
        return deliver(*args)

    monkeypatch.setattr(Simulator, "_deliver", counting)
    assert_matches_jax(relax(10_000), X, RATE)
    assert len(objects) >= 5
    assert max(objects) - objects[0] < 500
