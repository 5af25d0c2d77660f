"""Programs that run in tiles, because the `memory` option is less than they would take whole."""

import re
import tracemalloc
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import spu_kernels as sk
from hal.ops import tiles
from protocols.masked import Masked
from protocols.runtime import Streams
from tests import fixed
from tests.fixed import assert_matches_jax, run_securely
from tests.privacy.structure import Leak
from tests.support import assert_close, grid

slow = pytest.mark.slow
MEMORY = 12 << 20
LONG = grid(0, 200_003)  # a prime, so that the last tile is shorter
ROWS, WEIGHTS = grid(1, 30_000, 8), grid(2, 8)
KEYS = np.random.default_rng(3).integers(0, 4, len(ROWS), np.int32)
IMAGES, FILTERS = grid(4, 120, 2, 16, 16), grid(5, 4, 2, 3, 3)


def descend(rows, labels, weights):
    return weights - rows.T @ (jax.nn.sigmoid(rows @ weights) - labels) / len(rows)


def loss(weights, rows):
    return jax.nn.log_softmax(jnp.tanh(rows @ weights))[:, 0].sum()


QUICK = {
    "relu": (jax.nn.relu, LONG),
    "two results": (lambda x: (x * x, (x > 0).sum()), LONG),
    "standardised": (lambda x: (x - x.mean(0)) / x.std(0), ROWS),
    "a step": (descend, ROWS, KEYS > 1, WEIGHTS),
    "a product cut twice": (jnp.matmul, grid(6, 500, 400), grid(7, 400, 450)),
    "the first of equal maxima": (lambda x: (x.argmax(), x.min()), grid(8, 70_001, step=1.0)),
}
SLOW = {
    "gelu": (jax.nn.gelu, LONG),
    "softmax by row": (jax.nn.softmax, ROWS),
    "softmax by column": (lambda x: jax.nn.log_softmax(x, 0), ROWS[:, :2] / 2),
    "argmin of a weak type": (lambda x: jnp.where(x > 3, 0, 1).argmin(), LONG),
    "argmin by column": (lambda x: x.argmin(0), ROWS),
    "reshaped": (lambda x: jnp.tanh(x.reshape(-1)).reshape(-1, 4).max(1), ROWS),
    "transposed": (lambda x: jax.nn.relu(x.T) + x.T[:1], ROWS),
    "reversed": (lambda x: jnp.abs(x[::-1]) + jax.nn.relu(x), LONG),
    "differences": (lambda x: jnp.abs(x[1:] - x[:-1]).mean(), LONG),
    "positions": (lambda x: jnp.where(x > 0, jnp.arange(len(x)), -1), LONG),
    "a public array": (lambda x: jnp.maximum(x, LONG[::-1]), LONG),
    "all pairs": (lambda x: jnp.abs(x[:, None] - x[::-1]).sum(1), LONG[:500]),
    "integers": (lambda x: (x * x // 7, (x * x).sum()), np.int32(LONG * 1e6)),
    "booleans": (lambda x: ((x > 4).any(), (x > -9).all()), LONG),
    "segments": (lambda x, keys: jax.ops.segment_sum(jax.nn.relu(x), keys, 4), ROWS, KEYS),
    "a look-up": (lambda table, keys: jax.nn.relu(table[keys]), ROWS[:4], KEYS),
    "joined": (lambda x: jax.nn.relu(jnp.concatenate([x, -x], 1)).cumsum(1), ROWS),
    "sorted rows": (lambda x: jnp.sort(x[:, :4], 1), ROWS),
    "a convolution": (lambda x, w: jax.nn.relu(lax.conv(x, w, (1, 1), "SAME")), IMAGES, FILTERS),
    "its gradient": (
        jax.grad(lambda w, x: jax.nn.relu(lax.conv(x, w, (1, 1), "SAME")).sum()),
        FILTERS,
        IMAGES,
    ),
    "a gradient": (lambda w, x: jax.grad(loss)(w, x) / len(x), ROWS[:8, :3], ROWS),
    "complex": (lambda x: jnp.abs(lax.complex(x[:, 0], x[:, 1]) ** 2), ROWS),
    "a loop": (
        lambda x, y, w: lax.fori_loop(0, 40, lambda _, w: descend(x, y, w), w),
        ROWS,
        KEYS > 1,
        WEIGHTS,
    ),
    "a secret branch": (lambda x: lax.cond(x[0] > 0, jax.nn.relu, jnp.abs, x), LONG[:100_000]),
    "a revealed branch": (lambda x: lax.cond(sk.reveal(x[0] > 0), jax.nn.relu, jnp.abs, x), LONG),
}
CASES = QUICK | SLOW


@pytest.fixture
def runs():
    """A mock that counts the stretches that ran in tiles."""
    with mock.patch.object(tiles.Tiles, "_converse", autospec=True, side_effect=tiles.Tiles._converse) as own:
        yield own


@pytest.mark.parametrize("name", [*QUICK, *(pytest.param(name, marks=slow) for name in SLOW)])
def test_tiles_give_the_answer_of_the_whole(name, runs):
    assert_matches_jax(*CASES[name], memory=MEMORY)
    assert runs.called


@slow
@pytest.mark.parametrize("name", ["two results", "a step", "the first of equal maxima"])
@pytest.mark.parametrize("options", [{"numbers": "float"}, {"ring": 128}, {"parties": list("abcd")}], ids=str)
@pytest.mark.one_in(2)
def test_under_other_options(name, options, runs):
    assert_matches_jax(*CASES[name], memory=16 << 20, **options)
    assert runs.called


@slow
@pytest.mark.parametrize("name", ["two results", "a step"])
@pytest.mark.one_in(2)
def test_between_two_parties(name, runs):
    """Their smallest batches of transfers take more."""
    assert_matches_jax(*CASES[name], memory=4 * MEMORY, protocol="two_party")
    assert runs.called


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("relu", {}),
        *(pytest.param(x, {}, marks=slow) for x in ("gelu", "a step", "a product cut twice", "a gradient")),
        *(
            pytest.param("a step", x, marks=slow)
            for x in ({"protocol": "two_party", "memory": 4 * MEMORY}, {"numbers": "float"})
        ),
    ],
    ids=str,
)
@pytest.mark.one_in(2)
def test_a_run_keeps_within_the_limit(name, options, watch):
    watch.keeps_ledger, (function, *args) = False, CASES[name]
    options = {"memory": MEMORY} | options
    with fixed.simulate(check=False, **options) as mpc:
        shared = mpc.input("alice", lambda: args)
        mpc.run(function, *shared)
        tracemalloc.start()
        result = mpc.run(function, *shared)
        kept, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        assert peak - kept < len(mpc._engine.options.parties) * options["memory"]
        assert_close(mpc.reveal(result), function(*args))


def test_a_reveal_within_a_call_is_not_repeated_for_each_tile(runs):
    @jax.jit
    def function(x, s):
        return jax.nn.relu(x) + sk.reveal(s * s)

    with mock.patch.object(Masked, "reveal", autospec=True, side_effect=Masked.reveal) as reveal:
        fixed.cost(lambda x, s: function(x, s), LONG, LONG[0], memory=MEMORY)
    assert reveal.call_count == 2  # the error bit, and the value
    assert_matches_jax(function, LONG, LONG[0], memory=MEMORY)
    assert runs.called


def test_what_fits_costs_what_it_did():
    for function, *args in (CASES["a step"], (jnp.sum, LONG)):
        limited, free = fixed.cost(function, *args, memory=1 << 27), fixed.cost(function, *args)
        assert (limited.rounds, limited.bytes) == (free.rounds, free.bytes)


def test_a_run_that_cannot_fit_says_what_it_needs_before_it_starts():
    def function(x):
        return jax.nn.relu(x).cumsum()

    with fixed.simulate(memory=1 << 20) as mpc:
        x = mpc.input("alice", lambda: LONG)
        before = mpc.traffic
        with pytest.raises(sk.ConfigError, match=r"test_tiling.py:\d+: this run needs") as refusal:
            mpc.run(function, x)
        assert mpc.traffic == before
        assert_close(mpc.reveal(x), LONG)
    needed = int(re.search(r"needs (\S+) bytes", str(refusal.value))[1].replace(",", ""))
    assert_close(run_securely(function, LONG, memory=needed), function(LONG))


def test_the_range_check_follows_tiles():
    with pytest.raises(sk.RangeError):
        run_securely(lambda x: jax.nn.relu(x * x), np.append(LONG, np.float32(1e5)), memory=MEMORY)


def test_an_input_in_pieces_is_checked_before_any_leaves():
    with fixed.simulate(memory=1 << 20) as mpc:
        with pytest.raises(sk.RangeError):
            mpc.input("alice", lambda: np.append(LONG, np.nan))
        assert mpc.traffic.bytes < 1000


@slow
def test_a_prepared_run_may_have_tiles():
    with fixed.simulate(memory=MEMORY) as mpc:
        mpc.prepare(jax.nn.relu, jax.ShapeDtypeStruct(LONG.shape, LONG.dtype))
        assert_close(mpc.reveal(mpc.run(jax.nn.relu, mpc.input("bob", lambda: LONG))), jax.nn.relu(LONG))


def test_tiles_that_shared_their_masks_would_be_caught(watch):
    with mock.patch.object(Streams, "next_replay", return_value=0), pytest.raises(Leak, match="drawn twice"):
        run_securely(jax.nn.relu, LONG, memory=MEMORY)
    watch.reset()
