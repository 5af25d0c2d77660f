"""Runs that are prepared before their inputs exist."""

import os
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import spu_kernels as sk
from protocols.runtime import Program, Traffic
from spu_kernels.runtime import preprocessing
from tests import fixed
from tests.deploy.parties import NAMES, in_threads, new_cluster
from tests.privacy.structure import Leak
from tests.support import CONFIGURATIONS, assert_close, grid

WEIGHTS, QUERY = [grid(0, 6, 9, scale=0.5), grid(1, 9, 4, scale=0.5)], grid(2, 3, 6)
SESSIONS = CONFIGURATIONS | {
    "two": {"protocol": "two_party"},
    "wide": {"ring": 128},
    "float": {"numbers": "float"},
}


def model(weights, x):
    logits = jax.nn.relu(x @ weights[0]) @ weights[1]
    return jax.nn.softmax(logits), logits.argmax(1)


def types(tree):
    return jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), tree)


def metered(mpc, call, *args, **kwargs):
    before = mpc.traffic
    return call(*args, **kwargs), mpc.traffic - before


def traffic_of(cost):
    return Traffic(cost.rounds, cost.bytes)


@pytest.mark.parametrize("options", SESSIONS.values(), ids=SESSIONS)
def test_prepared_runs_cost_what_is_foretold_and_then_the_function_just_runs(options):
    costs = [fixed.cost(model, WEIGHTS, QUERY, prepared=flag, **options) for flag in (True, True, False)]
    with fixed.simulate(**options) as mpc:
        weights = mpc.input("bob", lambda: WEIGHTS)
        _, ahead = metered(mpc, mpc.prepare, model, weights, types(QUERY), runs=2)
        assert 0 <= ahead.bytes - 2 * costs[0].bytes_ahead < 500  # the rest tells sizes
        for seed, (cost, owner) in enumerate(zip(costs, mpc._engine.options.parties[::-1] * 2)):
            x = grid(seed, 3, 6)
            result, used = metered(mpc, mpc.run, model, weights, mpc.input(owner, lambda x=x: x))
            assert_close(mpc.reveal(result), model(WEIGHTS, x))
            assert used == traffic_of(cost)
    assert costs[2].bytes_ahead == 0
    if options.get("protocol") != "plain":
        assert costs[0].rounds <= costs[2].rounds and costs[0].bytes < costs[2].bytes


@pytest.mark.parametrize("ring", [64, 128])
@pytest.mark.parametrize("dtype", [np.float32, np.int32, np.uint16, np.int8])
def test_comparisons_by_keys_are_exact_and_take_no_opening(dtype, ring):
    def compare(x, y):
        return x < y, x >= y, x == y, x > 3, (x[:, None] != y[:20]).all(1), jnp.maximum(x, y)

    ends = (
        [2.0**43, -(2.0**43), 2.0**-18] if dtype == np.float32 else [np.iinfo(dtype).max, np.iinfo(dtype).min]
    )
    values = np.array([*ends, 0, 1, 3, 4, 127], dtype)
    x, y = (each.ravel() for each in np.meshgrid(values, values))
    with fixed.simulate(ring=ring) as mpc:
        mpc.prepare(compare, types(x), types(y))
        result = mpc.run(compare, mpc.input("alice", lambda: x), mpc.input("bob", lambda: y))
        assert_close(mpc.reveal(result), compare(x, y), 0, 0)
    assert fixed.cost(jnp.maximum, x, y, prepared=True, ring=ring).rounds == 1


def test_a_value_that_took_no_reserved_mask_is_moved_under_one():
    def step(state, x):
        return {"count": state["count"] + 1, "w": state["w"] * x, "big": state["w"] > 1}

    state, x = {"count": np.int32(2**31 - 2), "w": grid(0, 5), "big": np.ones(5, bool)}, grid(1, 5)
    online = fixed.cost(step, state, x, prepared=True)
    with fixed.simulate() as mpc:
        shared, shared_x = mpc.input("alice", lambda: (state, x))
        mpc.prepare(step, types(state), x=shared_x, runs=3)
        for turn in range(3):
            state = jax.jit(step)(state, x)
            shared, used = metered(mpc, mpc.run, step, shared, shared_x)
            assert_close(mpc.reveal(shared), state)
            assert turn or used.rounds == online.rounds + 1
        assert not mpc._preprocessing


def test_material_fits_only_the_values_and_constants_that_it_was_made_for():
    def scaled(w, x, factor):
        return jnp.maximum(w * x, 0) * factor

    with fixed.simulate() as mpc:
        w, other = mpc.input("bob", lambda: (grid(0, 4), grid(1, 4)))
        mpc.prepare(scaled, w, types(grid(0, 4)), 0.3)
        x, stray = (mpc.input("alice", lambda seed=seed: grid(seed, 4)) for seed in (2, 3))
        for args in ((other, x, 0.3), (w, x, 0.4), (w, stray, 0.3), (w, x, 0.3)):
            assert mpc._preprocessing
            assert_close(mpc.reveal(mpc.run(scaled, *args)), scaled(*mpc.reveal(args)))
        assert not mpc._preprocessing


@pytest.mark.slow
def test_loops_sorts_and_reveals_run_prepared():
    def program(x):
        x = lax.fori_loop(0, 400, lambda _, x: jnp.maximum(x * 0.999, -x), x)
        return jnp.sort(x) * sk.reveal(x[0]) > 0.1

    x = grid(0, 300)
    with fixed.simulate() as mpc:
        mpc.prepare(program, types(x))
        got = mpc.reveal(mpc.run(program, mpc.input("alice", lambda: x)))
        assert not mpc._preprocessing
    assert (got != program(x)).sum() <= 1  # one may be within rounding of the threshold


def opened_frames(mpc, function, x):
    frames, deliver = [], mpc._engine.transport._deliver

    def overhear(*args):
        inboxes = deliver(*args)
        frames.extend(frame.tobytes() for inbox in inboxes for frame in inbox.values())
        return inboxes

    mpc._engine.transport._deliver = overhear
    mpc.run(function, x)
    del mpc._engine.transport._deliver
    return frames


def assert_masks_are_fresh(**options):
    with fixed.simulate(**options) as mpc:
        x = mpc.input("alice", lambda: QUERY)
        mpc.prepare(jnp.square, x, runs=2)
        first, second = (opened_frames(mpc, jnp.square, x) for _ in range(2))
    assert first
    if set(first) & set(second):
        raise Leak("two runs share a mask")


@pytest.mark.parametrize("protocol", ["masked", "two_party"])
def test_material_that_serves_twice_is_caught(protocol, monkeypatch):
    assert_masks_are_fresh(protocol=protocol)

    def resume(program, party, arguments, material, sound=Program.resume):
        return sound(program, party, arguments, replace(material, registers=list(material.registers)))

    monkeypatch.setattr(preprocessing.PreprocessingStore, "take", lambda self, key, _: self._runs[key][0])
    with pytest.raises(AssertionError, match="serves one run"):
        assert_masks_are_fresh(protocol=protocol)
    monkeypatch.setattr(Program, "resume", resume)
    with pytest.raises(Leak, match="share a mask"):
        assert_masks_are_fresh(protocol=protocol)


def test_a_run_that_fails_has_spent_its_material():
    with fixed.simulate() as mpc:
        x = mpc.input("alice", lambda: np.float32([1e5]))
        mpc.prepare(jnp.square, x)
        with pytest.raises(sk.RangeError):
            mpc.run(jnp.square, x)
        assert not mpc._preprocessing


def test_a_refused_input_spends_none():
    with fixed.simulate() as mpc:
        mpc.prepare(jnp.abs, types(QUERY))
        with pytest.raises(sk.RangeError):
            mpc.input("alice", lambda: QUERY * np.nan)
        _, used = metered(mpc, mpc.run, jnp.abs, mpc.input("alice", lambda: QUERY))
    assert used == traffic_of(fixed.cost(jnp.abs, QUERY, prepared=True))


def test_a_forked_process_finds_none(monkeypatch):
    with fixed.simulate() as mpc:
        mpc.prepare(jnp.abs, types(QUERY))
        with monkeypatch.context() as child:
            child.setattr(os, "getpid", lambda: -1)
            assert not mpc._preprocessing
        assert mpc._preprocessing


def test_more_than_the_cap_is_refused_and_nothing_is_kept(monkeypatch):
    with fixed.simulate() as mpc:
        with pytest.raises(sk.ConfigError, match=r"at most \d+ runs fit, not 1,000"):
            mpc.prepare(jax.nn.relu, jax.ShapeDtypeStruct((10**6,), np.float32), runs=1000)
        assert mpc.traffic.bytes == 0
        monkeypatch.setattr(preprocessing, "MAX_BYTES", 40_000)
        with pytest.raises(sk.ConfigError, match="holds about"):
            mpc.prepare(jnp.square, jax.ShapeDtypeStruct((1000,), np.float32), runs=5)
        assert not mpc._preprocessing


@pytest.mark.parametrize("runs", [-1, 1.5, True, "3"])
def test_runs_is_a_whole_number(runs):
    with pytest.raises(sk.ConfigError, match="runs must be"):
        fixed.simulate().prepare(jnp.abs, types(QUERY), runs=runs)


@pytest.mark.parametrize("names", [NAMES, NAMES[:2]])
def test_real_parties_prepare_with_threads_of_their_own(names):
    protocol = "masked" if len(names) == 3 else "two_party"
    cluster = new_cluster(names, protocol=protocol)

    def play(name):
        with sk.connect(cluster, name, numbers="fixed", threads=1 + names.index(name)) as mpc:
            weights = mpc.input("bob", lambda: WEIGHTS)
            mpc.prepare(model, weights, types(QUERY), runs=2)
            x = mpc.input("alice", lambda: QUERY)
            results = [metered(mpc, mpc.run, model, weights, x) for _ in range(3)]
            return mpc.reveal([result for result, _ in results]), results[0][1]

    for results, used in in_threads(play, names):
        assert_close(results, [model(WEIGHTS, QUERY)] * 3)
        assert used == traffic_of(fixed.cost(model, WEIGHTS, QUERY, prepared=True, protocol=protocol))


def test_no_runs_frees_what_is_held():
    with fixed.simulate() as mpc:
        mpc.prepare(jnp.abs, types(QUERY), runs=2)
        mpc.input("alice", lambda: QUERY)
        mpc.prepare(jnp.abs, types(QUERY), runs=0)
        assert not mpc._preprocessing


def test_real_parties_that_would_use_different_material_are_stopped():
    cluster = new_cluster()

    def play(name):
        with sk.connect(cluster, name, numbers="fixed") as mpc:
            x = mpc.input("alice", lambda: QUERY)
            mpc.prepare(jnp.abs, x, runs=2)
            if name == "bob":  # as if it had been interrupted, and then tried again
                next(iter(mpc._preprocessing._runs.values())).pop(0)
            return mpc.reveal(mpc.run(jnp.abs, x))

    assert all(
        isinstance(outcome, sk.PartyError) and "disagree" in str(outcome) for outcome in in_threads(play)
    )


@pytest.fixture
def rolled(monkeypatch):
    """Every loop is rolled, with one step in its body."""
    monkeypatch.setattr("spu_kernels.compiler.lowering.loops.stepping._UNROLLED_SIZE", 0)
    monkeypatch.setattr("spu_kernels.compiler.lowering.loops.stepping._STEPS_IN_A_ROLLED_BODY", 1)


def assert_steps_are_fresh(**options):
    """Every step opens the same w * w, so a mask that serves twice shows as a repeated message."""

    def program(x, w):
        return lax.fori_loop(0, 8, lambda _, x: jnp.maximum(x * x, w * w * w), x)

    x, heard = np.arange(64, dtype=np.int32) % 2, []
    with fixed.simulate(check=False, **options) as mpc:
        mpc.prepare(program, types(x), types(x))
        shared, deliver = [mpc.input("alice", lambda: x) for _ in range(2)], mpc._engine.transport._deliver

        def overhear(exchanges, meter):
            for sender, exchange in enumerate(exchanges):
                for receiver, pieces in exchange.outgoing.items():
                    heard.extend((sender, receiver, each.tobytes()) for each in pieces if each.nbytes >= 16)
            return deliver(exchanges, meter)

        mpc._engine.transport._deliver = overhear
        mpc.run(program, *shared)
    assert heard
    if len(set(heard)) < len(heard):
        raise Leak("two steps share a mask")


@pytest.mark.parametrize("protocol", ["masked", "two_party"])
def test_material_that_serves_two_steps_is_caught(protocol, rolled, monkeypatch):
    assert_steps_are_fresh(protocol=protocol)
    made = {}

    def prepare_once(program, party, arguments, sound=Program.prepare):
        if (key := (program, party.streams)) not in made:
            made[key] = yield from sound(program, party, arguments)
        return replace(made[key], registers=list(made[key].registers))

    monkeypatch.setattr(Program, "prepare", prepare_once)
    with pytest.raises(Leak, match="two steps share"):
        assert_steps_are_fresh(protocol=protocol)


@pytest.mark.parametrize("options", [{}, {"numbers": "float"}, {"protocol": "two_party"}], ids=str)
def test_a_rolled_loop_is_prepared_step_by_step(options, rolled):
    def program(x, rows):
        def step(x, row):
            return jnp.maximum(x * row, -0.5) + 0.25, x * x

        x, squares = jax.lax.scan(step, x, rows)
        return jnp.maximum(x, squares.sum(0))

    arguments = grid(0, 3), grid(1, 9, 3)
    with fixed.simulate(**options) as mpc:
        mpc.prepare(program, *(jax.ShapeDtypeStruct(x.shape, x.dtype) for x in arguments), runs=2)
        for _ in range(2):
            shared = [mpc.input("alice", lambda x=x: x) for x in arguments]
            before, result = mpc.traffic, mpc.run(program, *shared)
            used = mpc.traffic - before
            assert_close(mpc.reveal(result), program(*arguments))
    online, whole = (fixed.cost(program, *arguments, prepared=each, **options) for each in (True, False))
    assert (used.rounds, used.bytes) == (online.rounds, online.bytes)
    assert online.bytes < whole.bytes / 2


def test_many_leaves_are_batched_in_a_prepared_run():
    def update(weights, steps):
        return jax.tree.map(lambda w, g: w - jnp.maximum(g, 0) * g, weights, steps)

    weights, steps = list(grid(0, 70, 2)), list(grid(1, 70, 2))
    with fixed.simulate() as mpc:
        shared = mpc.input("bob", lambda: weights)
        mpc.prepare(update, shared, [jax.ShapeDtypeStruct((2,), np.float32)] * 70)
        result = mpc.run(update, shared, mpc.input("alice", lambda: steps))
        assert_close(mpc.reveal(result), update(weights, steps))
        assert not mpc._preprocessing
    assert len(fixed.cost(update, weights, steps, prepared=True)._runs[0].program.arguments) < 10
