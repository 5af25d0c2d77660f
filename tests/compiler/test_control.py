import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import spu_kernels as sk
from spu_kernels.compiler import pipeline
from spu_kernels.compiler.lowering.loops import stepping
from tests import fixed
from tests.fixed import assert_matches_jax, run_securely
from tests.support import every_protocol, grid

X = np.array([12, -3, 0.5], np.float32)


@pytest.fixture(params=["unrolled", "rolled"])
def either_way(request, monkeypatch):
    if request.param == "rolled":
        monkeypatch.setattr(stepping, "_UNROLLED_SIZE", 0)
        monkeypatch.setattr(stepping, "_STEPS_IN_A_ROLLED_BODY", 2)
    monkeypatch.setattr(pipeline, "compile_once", pipeline.compile)


def halve(x, condition=lambda holds: holds):
    return lax.while_loop(lambda s: condition(s[1] > 1), lambda s: (s[0] + 1, s[1] / 2), (0, x))


@every_protocol
def test_secret_branches(options):
    def branches(x, n):
        arms = [lambda v: (v * v, 1), lambda v: (-v, 2), lambda v: (v + x, 3)]
        return (
            [lax.cond(v > 0, lambda: (x * 2, True), lambda: (x * x, False)) for v in x[:2]],
            [lax.switch(i, arms, x) for i in n],
            jax.vmap(lambda i, v: lax.switch(i, arms, v * x))(n[:3], x),
            jax.grad(lambda x: lax.cond(x[1] > 0, jnp.sum, lambda x: x @ x, x))(x),
        )

    assert_matches_jax(branches, X, np.array([1, -4, 2, 7], np.int32), **options)


def test_a_branch_not_taken_may_overflow():
    assert_matches_jax(lambda x: lax.cond(x < 100, lambda: x * x, lambda: x), np.float32(1e6))


def test_cond_costs_no_more_than_where():
    branched = fixed.cost(lambda x, y: lax.cond(x > 0, lambda: y, lambda: -y), X[0], X)
    assert branched.rounds == fixed.cost(lambda x, y: jnp.where(x > 0, y, -y), X[0], X).rounds


@every_protocol
def test_a_revealed_predicate_runs_one_branch(options):
    def branch(x):
        return lax.cond(sk.reveal(x[0] > 0), lambda: (sk.reveal(x) * x, 1), lambda: (jnp.zeros(3), 2))

    for x in (X, -X):
        assert_matches_jax(branch, x, **options)
    assert fixed.cost(branch, X).estimated


@every_protocol
@pytest.mark.slow
def test_scan(options, either_way):
    def recurrent(w, xs):
        def step(state, row):
            h, count, same, late = state
            h = jnp.maximum(w @ h + row[0] * row[1], -1)
            return (h, count + 1, same, h.sum() * late * 0.125 + same), (h > 0, count, h * count, 7)

        return lax.scan(step, (jnp.zeros(2), 0, 0.5, 1.0), (xs, jnp.arange(8.0) / 4), reverse=True)

    assert_matches_jax(recurrent, grid(0, 2, 2, scale=0.5), grid(1, 8, 2), **options)
    assert not fixed.cost(recurrent, grid(0, 2, 2), grid(1, 8, 2)).estimated


def test_a_carry_changes_its_nature_late(either_way):
    """Each step moves a secret, a fraction, a large integer and an infinity one place along."""

    def shift(x, n):
        def step(_, state):
            reals, integers, best = state
            return (
                [reals[0] * x, *reals[:-1]],
                [integers[0] * n + (integers[1] > 5), *integers[:-1]],
                [jnp.where(x > best[0], x, -jnp.inf), *best[:-1]],
            )

        return lax.fori_loop(0, 9, step, ([1.0] * 6, [1] * 6, [jnp.inf] * 6))

    assert_matches_jax(shift, np.float32(1.25), np.int32(1001))


def test_empty_and_nested_loops(either_way):
    def nested(x):
        def outer(i, v):
            return lax.fori_loop(
                0, i, lambda j, u: u * x[2] + j, lax.cond(i % 2 == 0, jnp.negative, jnp.abs, v)
            )

        return lax.fori_loop(0, 6, outer, x), lax.scan(lambda c, v: (c * v, c), x[0], x[:0])

    assert_matches_jax(nested, X)


@pytest.mark.slow
def test_gradient_through_a_scan(either_way):
    def loss(w, xs):
        return lax.scan(lambda h, x: (jax.nn.relu(h * w + x), h * h), 0.0, xs)[1].sum()

    assert_matches_jax(jax.grad(loss), np.float32(0.5), grid(2, 7))


def test_random_numbers_from_a_public_key(either_way):
    def noisy(x):
        def step(state, _):
            key, own = jax.random.split(state[0])
            return (key, state[1] * x[2] + jax.random.normal(own, (3,))), jax.random.randint(own, (), 0, 99)

        (key, x), draws = lax.scan(step, (jax.random.key(1), x), None, 7)
        return x + jax.random.uniform(key), draws

    assert_matches_jax(noisy, X)


def test_an_overflow_inside_a_loop_is_reported(either_way):
    with pytest.raises(sk.RangeError, match=r"test_control\.py"):
        run_securely(lambda x: lax.fori_loop(0, 9, lambda _, v: v * v, x), np.float32(1.5))


@every_protocol
def test_a_revealed_condition_stops_a_loop(options):
    assert_matches_jax(lambda x: [halve(v, sk.reveal) for v in x[:2]], X, **options)
    assert_matches_jax(jax.vmap(lambda v: halve(v, sk.reveal)), X, **options)
    assert fixed.cost(lambda v: halve(v, sk.reveal), X[0]).estimated


def test_a_secret_condition_is_refused_with_both_ways_out():
    def late(x):
        return lax.while_loop(lambda s: s[0] > 1, lambda s: (s[1], s[1] / 2), (jnp.inf, x))

    for loop in (halve, late):
        with pytest.raises(sk.UnsupportedError, match=r"test_control.py.*sk\.reveal.*max_loop_steps"):
            fixed.cost(loop, X[0])


@every_protocol
def test_masked_steps(options, either_way):
    assert_matches_jax(lambda x: (halve(x[0]), jax.vmap(halve)(x)), X, max_loop_steps=7, **options)


def test_masked_steps_must_suffice():
    assert_matches_jax(halve, X[0], max_loop_steps=4)
    assert_matches_jax(halve, X[1], max_loop_steps=0)
    for steps in (0, 3):
        with pytest.raises(sk.ConfigError, match=f"test_control.py.*max_loop_steps={steps}"):
            run_securely(halve, X[0], max_loop_steps=steps)


def test_masked_steps_keep_a_key_public(either_way):
    def walk(x):
        def step(state):
            key, own = jax.random.split(state[0])
            return key, state[1] + jax.random.uniform(own)

        return lax.while_loop(lambda state: state[1] < 2, step, (jax.random.PRNGKey(0), x))

    assert_matches_jax(walk, X[2], max_loop_steps=12)


def test_a_loop_in_a_branch_not_taken_need_not_finish(either_way):
    def guarded(x):
        def several():
            return lax.fori_loop(0, 6, lambda _, v: halve(v)[1] * 3, x)

        return lax.cond(x > 100, lambda: x, several)

    assert_matches_jax(guarded, np.float32(1000), max_loop_steps=2)
    with pytest.raises(sk.ConfigError):
        run_securely(guarded, np.float32(50), max_loop_steps=2)


@pytest.mark.parametrize("numbers", ["float", "fixed"])
def test_nor_does_a_rolled_one_show_whether_it_would(numbers):
    def guarded(take, n):
        return lax.cond(take, lambda: lax.while_loop(lambda n: n > 0, lambda n: n - 1, n), lambda: n)

    secure = sk.secure(guarded, max_loop_steps=300, numbers=numbers, check=False)
    assert secure(np.False_, np.int32(1000)) == 1000
    with pytest.raises(sk.ConfigError):
        secure(np.True_, np.int32(1000))


def peek(v):
    return lax.cond(v > 0, jax.jit(lambda v: sk.reveal(v + 1)), jnp.negative, v)


def peek_in_a_loop(v, condition=lambda holds: holds):
    return lax.while_loop(lambda v: condition(v > 1), lambda v: v - sk.reveal(v * v), v)


LEAKS = {
    "branch": lambda x: peek(x[0]),
    "loop in a branch": lambda x: lax.cond(x[0] > 0, lambda: halve(x[0], sk.reveal)[1], lambda: x[1]),
    "masked step": lambda x: peek_in_a_loop(x[0]),
    "vmapped branch": jax.vmap(peek),
    "twice vmapped branch": lambda x: jax.vmap(jax.vmap(jax.jit(peek)))(x[None]),
    "vmapped integers": lambda x: jax.vmap(peek)(x.astype(int)),
    "vmapped gradient": jax.vmap(jax.value_and_grad(peek)),
    "vectorized branch": jnp.vectorize(peek),
    "vmapped step": jax.vmap(peek_in_a_loop),
    "step of a finished element": jax.vmap(lambda v: peek_in_a_loop(v, sk.reveal)),
}


@pytest.mark.parametrize("leak", LEAKS.values(), ids=LEAKS)
def test_reveal_is_refused_where_it_may_not_be_meant(leak):
    with pytest.raises(sk.UnsupportedError, match=r"test_control.py.*sk\.reveal"):
        fixed.cost(leak, X, max_loop_steps=3)


def test_reveal_before_and_after_a_vmapped_branch():
    def around(v):
        return sk.reveal(lax.cond(v > 0, jnp.square, jnp.negative, sk.reveal(v * 2) + v))

    assert_matches_jax(jax.vmap(around), X)


@pytest.mark.slow
def test_infinities_that_a_loop_makes_in_public(either_way):
    masks = np.where(np.tri(6, 3, dtype=bool), 0, -np.inf).astype(np.float32)

    def attend(x):
        def step(state, mask):
            i, v, late = state
            bias = jnp.where(jnp.arange(3) <= i // 2, 0, jnp.finfo(np.float32).min)
            v = v * x[2] + (v + bias).max() * 0.25 + (x - v + mask).max() * 0.125 + (x + late).max() * 0.125
            return (i + 1, v, mask), x + mask

        return lax.scan(step, (0, x, np.zeros(3, np.float32)), masks[::-1])

    assert_matches_jax(attend, X)


def test_early_stopping_from_an_infinite_best():
    def descend(x):
        def step(state):
            return state[0] / 2, sk.reveal(state[0]), sk.reveal(state[0] < state[1] - 1)

        return lax.while_loop(lambda state: state[2], step, (x, jnp.inf, True))

    assert_matches_jax(descend, X[0])


def test_a_secret_number_of_steps():
    def power(x, n):
        return lax.fori_loop(0, n, lambda i, v: v * x[i], 1.0)

    assert_matches_jax(power, X, np.int32(2), max_loop_steps=4)


@pytest.mark.slow
def test_a_while_loop_with_a_constant_count_has_an_exact_cost():
    def counted(x):
        return lax.while_loop(lambda s: s[0] < 2000, lambda s: (s[0] + 2, s[1] * x + 1), (0, x))

    assert_matches_jax(counted, X[2])
    assert not fixed.cost(counted, X[2]).estimated


@pytest.mark.slow
def test_random_choices_by_secret_weights():
    def choices(x):
        key = jax.random.PRNGKey(4)
        return (
            jax.random.categorical(key, x, shape=(5,)),
            jax.random.bernoulli(key, x / 16),
            jax.random.permutation(key, x),
            jax.random.choice(key, x, (4,), p=jnp.abs(x)),
            jax.random.uniform(key, (3,), minval=x, maxval=x + 2),
        )

    assert_matches_jax(choices, X)
