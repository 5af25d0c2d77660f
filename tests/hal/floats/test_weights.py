"""An owner's weights, where there are so many that each is shared as one limb, or read as one word."""

from collections import Counter

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import spu_kernels as sk
from hal.floats import movement
from spu_kernels.compiler import pipeline
from spu_kernels.compiler.passes.blocks import plan
from tests.hal.floats import chains
from tests.hal.floats.test_blocks import assert_right, layer_norm
from tests.support import assert_close, grid

X, W, B = grid(0, 4, 64), np.float32(grid(1, 64, 64) / 7), grid(2, 64)


@pytest.fixture
def _few_are_many(monkeypatch):
    monkeypatch.setattr(plan, "_VAST", 0)
    monkeypatch.setattr(plan, "_SIDES", range(8, 1 << 14))
    monkeypatch.setattr(movement, "_LARGE", 0)
    pipeline.compile_once.cache_clear()
    yield
    pipeline.compile_once.cache_clear()


few_are_many = pytest.mark.usefixtures("_few_are_many")


@few_are_many
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"protocol": "plain"},
        pytest.param({"ring": 128}, marks=pytest.mark.slow),
        pytest.param({"exact_truncation": True}, marks=pytest.mark.slow),
        pytest.param({"parties": ("alice", "bob", "carol", "dave")}, marks=pytest.mark.slow),
        pytest.param({"protocol": "two_party"}, marks=pytest.mark.slow),
    ],
    ids=str,
)
def test_each_entry_is_rounded_once_on_either_side(options):
    assert_right(lambda x, w: (x @ w, w @ x.T), X, W, rtol=2e-7, **options)


@few_are_many
def test_columns_in_their_own_units_and_numbers_that_are_not_finite():
    units = np.float32(np.geomspace(1e-6, 1e6, 64))
    x, w = X * units, W / units[:, None] * units
    x[0], x[1, 5], w[3, 7], w[9, 8], w[:, 2] = 0, np.inf, -np.inf, np.nan, 0
    assert_right(jnp.matmul, x, w, rtol=1e-5)


@few_are_many
def test_an_entry_that_is_lost_is_an_error():
    x, w = np.float32(np.where(np.arange(64), X * 1e-18, 1e18)), W * (np.arange(64) > 0)[:, None]
    with pytest.raises(sk.PrecisionError):
        sk.secure(jnp.matmul, check=False)(x, w)


@pytest.mark.slow
@few_are_many
def test_a_decoder_reads_its_embeddings_from_their_owner():
    def decode(tokens, embeddings, w, b):
        x = embeddings[tokens]
        x = x + jax.nn.gelu(layer_norm(x) @ w + b) @ w + b
        return embeddings @ layer_norm(x[-1])

    arguments = np.int32([3, 99]), grid(3, 100, 64), W, B
    assert_close(sk.secure(decode, check=False)(*arguments), decode(*arguments), 1e-5, 1e-4)


@few_are_many
def test_a_row_that_is_read_from_its_owner_has_every_bit():
    table = W.copy()
    table[5, :7] = np.nan, np.inf, -np.inf, -0.0, 1e-40, 3e38, -2e-38
    row, _ = sk.secure(lambda w, i, x: (w[i], x @ w), check=False)(table, np.int32(5), X)
    table[5, 4] = 0
    assert row.tobytes() == table[5].tobytes()


def test_a_table_may_be_joined_to_a_constant_row():
    def function(w, i, x):
        table = jnp.concatenate([jnp.full((1, 64), 0.1), w])
        return table[i], x @ table.T

    arguments = grid(3, 512, 64), np.int32([3, 0, 200]), X
    assert_close(sk.secure(function, check=False)(*arguments), function(*arguments), 1e-5, 1e-4)


def test_vast_weights_are_sent_once_as_a_limb_and_two_words_and_fit_whole():
    def generate(x, w):
        for _ in range(3):
            x = jnp.tanh(x @ w)
        return x

    x, w = (jax.ShapeDtypeStruct((rows, 4096), np.float32) for rows in (1, 4096))
    assert sk.cost(generate, x, w, memory=3 << 30).bytes < 34 * w.size


@pytest.mark.slow
@few_are_many
@pytest.mark.parametrize(
    "seeds", [range(8), pytest.param(range(8, 150), marks=pytest.mark.thorough)], ids=str
)
def test_no_random_chain_is_silently_wrong(seeds, monkeypatch):
    monkeypatch.setattr(plan, "_LOPSIDED", 1)
    counts = sum((chains.outcomes(seed, 10) for seed in seeds), Counter())
    assert not counts["wrong"] and counts["refused"] <= counts.total() / 3
    assert all(
        chains.outcomes(seed, 3, ("even", "whole numbers", "zero lines")) == {"right": 3} for seed in seeds
    )
