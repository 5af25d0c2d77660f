"""Sliding windows against a loop over windows, and pooling against JAX."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import spu_kernels as sk
from tests import fixed
from tests.fixed import assert_matches_jax, run_securely
from tests.support import assert_close, every_protocol, grid


def random_case(seed, dilated=True):
    random = np.random.default_rng(seed)
    rank = int(random.integers(1, 4))

    def sizes(low, high):
        return tuple(random.integers(low, high, rank).tolist())

    padding = tuple(zip(sizes(-1, 4), sizes(-1, 3))) if dilated else ("VALID", "SAME")[seed % 2]
    dilations = (sizes(1, 3), sizes(1, 3)) if dilated else (None, None)
    return grid(seed, *sizes(4, 7), step=1) - 3, sk.hlo.Window(sizes(1, 4), sizes(1, 3), padding, *dilations)


def geometry(window):
    return window.shape, window.strides, window.padding, window.base_dilation, window.window_dilation


def windows_of(x, window):
    """[*output, position], with NaN for padding."""
    widths = [(*pair, step - 1) for pair, step in zip(window.padding, window.base_dilation)]
    padded = np.asarray(lax.pad(x, np.float32(np.nan), widths))
    extents = [(size - 1) * step + 1 for size, step in zip(window.shape, window.window_dilation)]
    starts = [
        range(0, n - extent + 1, stride) for n, extent, stride in zip(padded.shape, extents, window.strides)
    ]
    cuts = [
        padded[
            tuple(slice(a, a + n, step) for a, n, step in zip(corner, extents, window.window_dilation))
        ].ravel()
        for corner in itertools.product(*starts)
    ]
    return np.array(cuts, np.float32).reshape(*map(len, starts), np.prod(window.shape))


@every_protocol
@pytest.mark.parametrize("seed", range(10))
def test_argmax_marks_the_first_real_maximum(options, seed):
    x, window = random_case(seed)
    cuts = windows_of(x, window)
    filled = np.where(np.isnan(cuts), -np.inf, cuts)
    marks = (np.arange(cuts.shape[-1]) == filled.argmax(-1)[..., None]) & ~np.isnan(cuts)
    assert_close(run_securely(lambda x: sk.hlo.argmax(x, window), x, **options), (filled.max(-1), marks))
    if not options:
        assert_close(jax.jit(lambda x: sk.hlo.argmax(x, window))(x), (filled.max(-1), marks))


def test_padding_loses_even_to_the_lowest_integer():
    x, window = np.full(3, -128, np.int8), sk.hlo.Window([3], padding="SAME")
    marks = np.array([[0, 1, 0], [1, 0, 0], [1, 0, 0]], bool)
    assert_close(run_securely(lambda x: sk.hlo.argmax(x, window), x), (x, marks))


def test_argmax_can_be_batched_and_differentiated():
    def loss(x):
        maxima, marks = jax.vmap(lambda row: sk.hlo.argmax(row, sk.hlo.Window([2], [2])))(x)
        return (marks * x.reshape(3, 2, 2)).sum() + maxima.sum()

    assert_matches_jax(jax.value_and_grad(loss), grid(0, 3, 4))


@pytest.mark.parametrize("seed", range(10, 18))
def test_reduce_window_skips_padding_and_carries_the_mask(seed):
    x, window = random_case(seed)
    cuts = windows_of(x, window)
    mask = np.arange(2 * cuts.shape[-1], dtype=np.int32).reshape(-1, 2) + 1

    def smaller(a, b):
        keep = a[0] <= b[0]
        return jnp.where(keep, a[0], b[0]), jnp.where(keep[..., None], a[1], b[1])

    def kernels(x):
        return (
            sk.hlo.reduce_window(smaller, x, None, window, mask),
            sk.hlo.reduce_window(jnp.add, x, 0.5, window),
        )

    filled, is_empty = np.where(np.isnan(cuts), np.inf, cuts), np.isnan(cuts).all(-1)
    smallest = (
        np.where(is_empty, 0, filled.min(-1)),
        np.where(is_empty[..., None], 0, mask[filled.argmin(-1)]),
    )
    assert_close(run_securely(kernels, x), (smallest, np.nansum(cuts, -1) + np.float32(0.5)))


@every_protocol
@pytest.mark.parametrize("seed", range(20, 26))
def test_pools_match_jax(options, seed):
    x, window = random_case(seed)

    def pools(x, n):
        return [
            lax.reduce_window(x, -np.inf, lax.max, *geometry(window)),
            lax.reduce_window(x, 0.0, lax.add, *geometry(window)),
            lax.reduce_window(n, np.int8(127), lax.min, *geometry(window)),
            lax.reduce_window(n, np.int8(1), lax.mul, *geometry(window)),
        ]

    assert_matches_jax(pools, x, x.astype(np.int8), **options)


@every_protocol
@pytest.mark.parametrize("seed", range(30, 36))
def test_pool_derivatives_send_ties_where_jax_does(options, seed):
    x, window = random_case(seed, dilated=False)
    init, reducer = [(-np.inf, lax.max), (np.inf, lax.min), (0.0, lax.add)][seed % 3]

    def pool(x):
        return lax.reduce_window(x, init, reducer, *geometry(window))

    def derivatives(x, tangent, cotangent):
        return jax.vjp(pool, x)[1](cotangent), jax.jvp(pool, (x,), (tangent,))

    assert_matches_jax(derivatives, x, grid(1, *x.shape), grid(2, *jax.eval_shape(pool, x).shape), **options)


def test_rounds_do_not_grow_with_the_number_of_dilated_windows():
    def pool(x):
        return lax.reduce_window(x, -np.inf, lax.max, (2, 2), (1, 1), "VALID", None, (2, 2))

    assert fixed.cost(pool, grid(0, 3, 3)).rounds == fixed.cost(pool, grid(0, 12, 12)).rounds


@pytest.mark.parametrize("arguments", [([0],), ([2], [1, 1]), ([2], None, [(0, 0), (0, 0)])])
def test_a_malformed_window_is_refused(arguments):
    with pytest.raises(ValueError, match="a window's"):
        sk.hlo.Window(*arguments)
