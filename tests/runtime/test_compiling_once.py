"""Public values that change from run to run, pieces of shared values, and programs that repeat themselves."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import spu_kernels as sk
from spu_kernels.compiler import ir, pipeline, specialisation
from spu_kernels.compiler.passes import rerolling
from tests import fixed
from tests.deploy.parties import in_threads, new_cluster
from tests.fixed import assert_matches_jax, run_securely
from tests.support import assert_close, grid

X = grid(0, 6, 4)
RATES = [0.1, 0.07, 0.031, 0.0123, 1e-4]


@pytest.fixture
def compilations(monkeypatch):
    made, compile = [], pipeline.compile
    monkeypatch.setattr(pipeline, "compile", lambda *args: made.append(1) or compile(*args))
    return made


def run_on_each(function, values, x=X, tolerance=(2e-3, 1e-3), **options):
    """The rounds of each run."""
    rounds = []
    with fixed.simulate(**options) as mpc:
        shared = mpc.input("alice", lambda: x)
        for value in values:
            before = mpc.traffic
            result = mpc.run(function, shared, value)
            rounds.append((mpc.traffic - before).rounds)
            assert_close(mpc.reveal(result), function(jnp.asarray(x), value), *tolerance)
    return rounds


CHANGING = {
    "rate": (lambda x, rate: x - rate * (x * x) / 3, RATES),
    "jitted": (jax.jit(lambda x, rate: x - rate * x * x), RATES),
    "python arithmetic": (lambda x, rate: x * x * (1 - 0.5**rate), RATES),
    "closed over by a loop": (lambda x, rate: lax.fori_loop(0, 3, lambda _, x: x - rate * x * x, x), RATES),
    "closed over by a long loop": (
        lambda x, r: lax.fori_loop(0, 260, lambda _, x: x - r * x * abs(x) / 64, x),
        RATES,
    ),
    "step count": (jax.jit(lambda x, t: x * x / (1 - jnp.float32(0.9) ** t)), [2, 3, 4, 5, 6]),
    "ridge": (lambda x, rate: jnp.linalg.solve(x.T @ x + (1 + rate) * jnp.eye(4), x[0]), RATES[:3]),
    "threshold": (lambda x, limit: jnp.where(x < limit, x, limit + 1), RATES),
    "batch": (lambda x, batch: jnp.tanh(batch @ x), [grid(i, 2, 6) for i in range(5)]),
    "indices": (lambda x, at: x[at] * x[0], [np.int32([i, 5 - i]) for i in range(5)]),
    "key": (
        lambda x, key: x * x * jax.random.bernoulli(key, 0.5, x.shape),
        [jax.random.key(i) for i in range(5)],
    ),
}


@pytest.mark.parametrize(("function", "values"), CHANGING.values(), ids=CHANGING)
def test_a_changing_public_value_compiles_once_more(function, values, compilations):
    rounds = run_on_each(function, values)
    assert len(compilations) <= 2
    assert max(rounds) <= 1.05 * rounds[0]


@pytest.mark.parametrize(
    "options", [{"protocol": "two_party"}, {"numbers": "float"}, {"exact_truncation": True}]
)
def test_it_is_right_under_other_options(options):
    run_on_each(*CHANGING["rate"], **options)


def test_a_small_rate_loses_no_precision():
    rates = [1e-9 * (1 + i / 7) for i in range(4)]
    run_on_each(lambda x, rate: x * rate, rates, X * 2.0**40, (1e-6, 1e-5))


SPECIAL = {
    "steers python": (lambda x, n: x * x if n > 2 else x + n, [1.5, 1.25, 3.5, 0.75, 4.5]),
    "steers by its type": (lambda x, n: x * (n if isinstance(n, float) else 7), [1.5, 2, 2.5, 3]),
    "shape": (lambda x, n: x[:n].sum(0), [1, 2, 3]),
    "mask": (lambda x, fill: jax.nn.softmax(jnp.where(x > 0, x, fill)), [-1.5, -2.5, -3.5, -1e30, -4.5]),
    "revealed mask": (
        lambda x, fill: jax.nn.softmax(x + jnp.where(sk.reveal(x > 0), fill, 0.0)),
        [0.5, 0.3, 0.7, -1e30, 0.2],
    ),
    "tiny threshold": (lambda x, limit: x * 0 < limit, [0.5, -0.25, 0.3, 1e-12, -1e-12]),
    "exponent": (lambda x, power: x**power, [2.0, 3.0, 4.0]),
    "whole matrix": (
        lambda x, w: (x * 2.0**20 + 0.5) @ w,
        [X[:4] / 1000, X[1:5] / 1000, np.rint(X[:4]) * 4096],
    ),
    "small matrix": (lambda x, w: (x * 4096) @ w, [X[:4], X[1:5], X[2:] * 1e-6]),
    "numerator": (lambda x, top: top / (abs(x) + 2.0**-10), [1e-4, 3e-4, 2e-7]),
}


@pytest.mark.parametrize(("function", "values"), SPECIAL.values(), ids=SPECIAL)
def test_values_that_need_a_constant_s_care_still_get_it(function, values):
    with fixed.simulate() as mpc:
        x = mpc.input("alice", lambda: X)
        for value in values:
            alone = fixed.secure(function)(X, sk.public(value))
            assert_close(mpc.reveal(mpc.run(function, x, value)), alone, 1e-4, 2e-5)


def test_a_flag_that_changes_random_numbers_is_part_of_the_program():
    def noisy(x, shift):
        return x + shift + jax.random.uniform(jax.random.key(0), x.shape)

    with fixed.simulate() as mpc:
        x = mpc.input("alice", lambda: X)
        mpc.prepare(noisy, x, 0.3)
        for shift, is_flipped in ((0.1, False), (0.2, False), (0.3, True)):
            with jax.threefry_partitionable(jax.config.jax_threefry_partitionable != is_flipped):
                assert_close(mpc.reveal(mpc.run(noisy, x, shift)), noisy(X, shift))


def test_real_parties_that_differ_in_a_changing_value_are_stopped():
    cluster = new_cluster()

    def play(name):
        with sk.connect(cluster, name, numbers="fixed") as mpc:
            x = mpc.input("alice", lambda: X)
            for rate in (0.1, 0.2, 0.3 + (name == "bob") / 100):
                result = mpc.reveal(mpc.run(lambda x, rate=rate: x * rate, x))
            return result

    assert all(
        isinstance(outcome, sk.PartyError) and "disagree" in str(outcome) for outcome in in_threads(play)
    )


INDICES = [
    2,
    -1,
    np.s_[1:5:2],
    np.s_[..., 1],
    np.s_[None, :, ::-1],
    [4, 0, 4],
    X[:, 0] > 0,
    jnp.arange(2),
    np.s_[1, 2],
    [],
]


@pytest.mark.parametrize("options", [{}, {"numbers": "float"}, {"protocol": "two_party"}])
@pytest.mark.parametrize("dtype", [np.float32, np.complex64, bool])
@pytest.mark.one_in(3)
def test_a_shared_value_is_indexed_as_numpy_does_for_no_message(dtype, options):
    x = (X + 1j * X[::-1] if dtype == np.complex64 else X > 0 if dtype is bool else X).astype(dtype)
    with fixed.simulate(**options) as mpc:
        given = mpc.input("alice", lambda: x)
        for shared in (given, mpc.run(lambda x: x * x, given)):
            whole = mpc.reveal(shared)
            before = mpc.traffic
            pieces = [shared[index] for index in INDICES] + list(shared)
            assert mpc.traffic == before and len(shared) == 6
            assert_close(
                mpc.reveal(pieces), [np.asarray(whole[index]) for index in INDICES] + list(whole), 0, 0
            )
        assert_close(mpc.reveal(mpc.run(jnp.multiply, given[:2], given[4:])), x[:2] * x[4:])


def test_a_bad_index_is_refused():
    shared = fixed.simulate().input("alice", lambda: X)
    for index, kind in (
        (6, IndexError),
        (1.5, IndexError),
        (shared[0, 0], TypeError),
        (np.s_[:1.5], TypeError),
    ):
        with pytest.raises(kind):
            shared[index]
    with pytest.raises(TypeError, match="no length"):
        len(shared[0, 0])


def test_real_parties_that_take_different_pieces_are_stopped():
    cluster = new_cluster()

    def play(name):
        with sk.connect(cluster, name, numbers="fixed") as mpc:
            return mpc.reveal(mpc.input("alice", lambda: X)[int(name == "bob")])

    assert all(
        isinstance(outcome, sk.PartyError) and "disagree" in str(outcome) for outcome in in_threads(play)
    )


def tensors(function, *args):
    return sum(
        len(work)
        for step in fixed.cost(function, *args)._runs[0].program.steps
        for work in step.work.values()
    )


@pytest.mark.parametrize("jit", [jax.jit, lambda f: f])
@pytest.mark.slow
def test_many_alike_leaves_are_compiled_as_one(jit):
    @jit
    def update(weights, gradients, rate):
        norm = sum(jnp.sum(g * g) for g in gradients[::40])
        new = [jax.nn.relu(w - rate * g) for w, g in zip(weights, gradients)]
        return new, new[3] * norm, weights[5], 7, [g > 0 for g in gradients[:70]]

    def arguments(count):
        return [[grid(i + seed, 2 + i % 2) for i in range(count)] for seed in (0, 999)] + [np.float32(0.25)]

    assert_matches_jax(update, *arguments(150))
    small = jit(lambda w, g, rate: update(w, g, rate)[0])
    assert tensors(small, *arguments(600)) == tensors(small, *arguments(300))


def test_a_fault_in_one_of_many_leaves_names_its_line():
    leaves = [np.float32([1e5 if i == 77 else 1]) for i in range(200)]
    with pytest.raises(sk.RangeError, match=r"test_compiling_once.py:\d+ \(mul\)"):
        fixed.secure(lambda xs: [x * x for x in xs])(leaves)


def iterate(x, y, steps):
    history, other = [], jnp.ones_like(x)
    for step in range(steps):
        x, other = jnp.maximum(x * y + 0.5, -y) * 0.9 - other / 8, x
        history += [x.sum()] if step in (11, 12) else []
    return x, other, history


@pytest.mark.slow
def test_a_long_unrolled_loop_compiles_as_a_rolled_one():
    x, y = grid(0, 4), grid(1, 4, scale=0.3)
    assert tensors(lambda x, y: iterate(x, y, 1200)[:2], x, y) < 30_000
    assert_matches_jax(lambda x, y: iterate(x, y, 400), x, y)


LOOPS = {
    "fibonacci": lambda x, y, _: (y, x * y + x),
    "the start is used throughout": lambda x, y, start: (x * start + y, y),
    "swap": lambda x, y, _: (y * y, x),
    "product": lambda x, y, _: (x * y, y),
}


@pytest.mark.parametrize("step", LOOPS.values(), ids=LOOPS)
def test_rolling_keeps_a_loop_s_wiring(step, monkeypatch):
    def program(x, y):
        start, seen = x, []
        for _ in range(30):
            x, y = step(x, y, start)
            seen.append(x)
        return x, y, seen[::7]

    monkeypatch.setattr(rerolling, "HEAVY", 200)
    x, y = np.int32([3, -5, 7]), np.int32([5, 3, -1])
    flat = ir.flatten(jax.make_jaxpr(lambda x, y: program(x, y)[:2])(x, y))
    assert "scan" in rerolling.reroll_loops(flat.typed([ir.Kind.EXACT] * 2, ir.Kind.FIXED)).primitives
    assert_close(run_securely(program, x, y), jax.jit(program)(x, y))


def test_a_first_run_does_not_count_its_loop_s_rounds_before_it_starts(monkeypatch):
    counted = []
    monkeypatch.setattr(specialisation, "traffic", counted.append)
    run_on_each(lambda x, rate: lax.fori_loop(0, 3, lambda _, x: x - rate * x, x), [0.1, 0.1])
    assert not counted


def test_a_prepared_loop_is_rerolled_too():
    x, y = grid(0, 4), grid(1, 4, scale=0.3)
    cost = fixed.cost(lambda x, y: iterate(x, y, 400)[:2], x, y, prepared=True)
    assert len(cost._runs[0].program.steps) < 200 and cost.bytes < cost.bytes_ahead / 10


def test_a_run_in_tiles_is_not_compiled_for_each_rate(compilations):
    rounds = run_on_each(lambda x, rate: jnp.maximum(x * rate, 0), RATES, grid(0, 60_000), memory=1 << 22)
    assert len(compilations) == 2 and min(rounds) > 10


@pytest.mark.slow
def test_an_unrolled_loop_is_rerolled_with_a_changing_rate(compilations):
    def descend(x, rate):
        for _ in range(400):
            x = x - rate * jnp.maximum(x, 0) / 50
        return x

    run_on_each(descend, RATES[:4])
    assert len(compilations) == 2
