"""Every draw is a new one, whatever JAX or the compiler does to the program around it."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import spu_kernels as sk
from tests.support import every_protocol, run_securely

WIDTH = 4


def draw():
    """Two of these are equal with a chance below 2^-80."""
    return sk.dp.laplace(WIDTH, 2.0**20)


def assert_all_differ(draws, count):
    assert len(np.unique(np.reshape(draws, (count, WIDTH)), axis=0)) == count


def filled(count, x):
    return lax.fori_loop(0, count, lambda i, rows: rows.at[i].set(draw()), jnp.zeros((3, WIDTH), int) + x)


def gradient(function):
    return lambda x: jax.grad(lambda w: function(w).sum())(jnp.zeros((3, WIDTH)) + x)


PROGRAMS = {
    "repeated": lambda x: [x + draw() for _ in range(3)],
    "jit": lambda x: [f() for f in [jax.jit(draw)] * 3],
    "vmap": lambda x: jax.vmap(lambda _: draw())(jnp.arange(3)),
    "vmap of jit": lambda x: jax.vmap(lambda _: jax.jit(draw)())(jnp.arange(3)),
    "map": lambda x: lax.map(lambda _: draw(), jnp.arange(3)),
    "bare scan": lambda x: lax.scan(lambda *_: (None, draw()), None, None, 3)[1],
    "running sum": lambda x: jnp.diff(
        lax.scan(lambda total, _: (total + draw(), total), jnp.zeros(WIDTH, int), None, 4)[1], axis=0
    ),
    "fori_loop": lambda x: filled(3, x),
    "while_loop": lambda x: filled(sk.reveal(x) + 3, x),
    "secret branch": lambda x: [lax.cond(x == 0, draw, lambda: jnp.zeros(WIDTH, int)) for _ in range(3)],
    "public branch": lambda x: [lax.cond(True, draw, draw) for _ in range(3)],
    "grad": gradient(lambda w: jax.vmap(lambda row: row * draw())(w)),
    "keys": lambda x: [jax.random.bits(sk.random_key(), (WIDTH,)) for _ in range(3)],
}


@pytest.mark.parametrize("function", PROGRAMS.values(), ids=PROGRAMS)
def test_draws_are_not_merged(function):
    assert_all_differ(run_securely(function, np.int32(0), check=False), 3)


@pytest.mark.parametrize(
    "function",
    [
        gradient(lambda w: lax.map(lambda row: row * draw(), w)),
        gradient(lambda w: lax.map(jax.checkpoint(lambda row: row * draw()), w)),
    ],
)
def test_a_derivative_does_not_hoist_a_draw_out_of_its_loop(function):
    with pytest.raises(sk.UnsupportedError, match="Draw it outside"):
        sk.secure(function)(np.int32(0))


def test_a_checkpoint_does_not_draw_again():
    def function(x):
        return jax.value_and_grad(jax.checkpoint(lambda w: w * sk.dp.laplace((), 2.0**16)))(x)

    value, slope = run_securely(function, np.float32(1))
    assert value == slope


@pytest.mark.slow
def test_the_steps_of_a_rolled_loop_draw_afresh():
    def function(x):
        return lax.scan(lambda x, _: (x * x, x + draw()), x, None, 3000)[1]

    assert_all_differ(run_securely(function, np.int32(0), check=False), 3000)


@every_protocol
def test_each_run_draws_afresh_even_if_it_is_prepared(options):
    def function(x):
        return x + draw()

    with sk.simulate(**options) as mpc:
        x = mpc.input("alice", lambda: np.int32(0))
        results = [mpc.run(function, x) for _ in range(2)]
        if options.get("protocol") != "four_party":  # which prepares nothing
            mpc.prepare(function, x, runs=2)
        results += [mpc.run(function, x) for _ in range(2)]
        assert_all_differ(mpc.reveal(results), 4)


def test_tiles_see_one_and_the_same_draw():
    def function(x):
        noise = sk.dp.laplace(x.shape, 100)
        return noise, jnp.maximum(x + noise, 0).sum()

    noise, total = sk.secure(function, memory=8_000_000, check=False)(np.zeros(40_000, np.int32))
    assert total == np.maximum(noise, 0).sum()
    assert len(np.unique(noise.reshape(-1, 8), axis=0)) == 5_000


def test_noise_is_secret_and_costs_no_message():
    cost = sk.cost(lambda x: x + sk.dp.gaussian(x.shape, 3), np.zeros(1000, np.int32))
    assert (cost.rounds, cost.bytes) == (0, 0)
    with pytest.raises(sk.UnsupportedError, match="condition is secret"):
        sk.secure(lambda: lax.while_loop(lambda x: x < 3, lambda x: x + 1, sk.dp.laplace((), 1)))()


@pytest.mark.parametrize("function", [draw, jax.jit(draw), sk.random_key])
def test_nothing_is_drawn_in_the_clear(function):
    with pytest.raises(sk.UnsupportedError, match="only inside"):
        function()


@pytest.mark.parametrize(
    ("shape", "scale", "cause"),
    [(3, x, "`scale`") for x in (0, -1, np.nan, np.inf, "1", None, True)]
    + [(x, 1, "`shape`") for x in (-1, 2.5, (2, None))]
    + [(3, 2.0**25, "overflow")],
)
def test_arguments_are_checked(shape, scale, cause):
    with pytest.raises(sk.UnsupportedError, match=cause):
        sk.secure(lambda: sk.dp.laplace(shape, scale))()


def test_a_scale_cannot_be_secret():
    with pytest.raises(sk.UnsupportedError, match="public number"):
        sk.secure(lambda x: sk.dp.gaussian(3, x))(2.0)
