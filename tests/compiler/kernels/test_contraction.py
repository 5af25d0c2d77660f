"""Dot products and convolutions."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from tests import fixed
from tests.fixed import assert_matches_jax, run_securely
from tests.support import assert_close, every_protocol, grid


@every_protocol
def test_dot_general(options):
    def products(a, b, v):
        return [
            jnp.einsum("bij,jbk->kib", a, b),
            jnp.einsum("bij,jbk->ik", a, b),
            jnp.tensordot(v, v, 0),
            a @ v,
            v @ v,
            a[:, :, :0] @ b[:0, 0],
            a @ grid(3, 4, 2),
            np.arange(3.0) @ a,
            (a @ v) @ (a @ v).T,
        ]

    assert_matches_jax(products, grid(0, 2, 3, 4), grid(1, 4, 2, 5), grid(2, 4), **options)


@every_protocol
def test_integer_products_wrap_as_in_jax(options):
    def products(a, b):
        narrow = a.astype(np.int8)
        widened = jnp.matmul(narrow * narrow, b.astype(np.int8), preferred_element_type=np.int32)
        return a @ b, (a @ b) > 0, widened, (a > 0) @ (b > 0)

    a, b = np.random.default_rng(0).integers(-(2**31), 2**31, (2, 4, 4), np.int32)
    assert_matches_jax(products, a, b, **options)


def test_a_small_public_matrix_keeps_its_precision():
    matrix = np.abs(grid(0, 50, 3)) * np.float32(1e-7)
    assert_matches_jax(lambda x: x @ matrix, np.abs(grid(1, 50)) * 1e5, rtol=1e-4, atol=1e-5)


@every_protocol
@pytest.mark.parametrize("seed", range(8))
def test_convolution(options, seed):
    random = np.random.default_rng(seed)
    rank = seed % 3 + 1

    def sizes(low, high):
        return tuple(random.integers(low, high, rank).tolist())

    features, batches = [(1, 1), (2, 1), (1, 2), (4, 1)][seed % 4]
    layouts = [tuple(random.permutation(rank + 2).tolist()) for _ in range(3)]
    image = grid(seed, 2, 4, *sizes(4, 6)).transpose(np.argsort(layouts[0]))
    kernel = grid(seed + 1, 4, 4 // features, *sizes(1, 3)).transpose(np.argsort(layouts[1]))
    geometry = sizes(1, 3), tuple(zip(sizes(-1, 3), sizes(0, 2))), sizes(1, 3), sizes(1, 3)

    def convolve(image, kernel):
        return lax.conv_general_dilated(
            image, kernel, *geometry, lax.ConvDimensionNumbers(*layouts), features, batches
        )

    def with_gradients(image, kernel):
        output, pull_back = jax.vjp(convolve, image, kernel)
        return output, pull_back(output)

    assert_matches_jax(with_gradients, image, kernel, atol=3e-3, **options)


def test_transposed_convolution():
    assert_matches_jax(
        lambda x, k: lax.conv_transpose(x, k, (2, 2), "SAME"), grid(0, 1, 3, 3, 2), grid(1, 3, 3, 2, 4)
    )


def test_a_pixel_is_opened_once_however_many_patches_hold_it():
    def convolve(x, kernel):
        return lax.conv(x * x, kernel, (1, 1), "SAME")

    small, large = (fixed.cost(convolve, grid(0, 1, 4, 16, 16), grid(1, 4, 4, size, size)) for size in (1, 5))
    assert large.rounds == small.rounds
    assert large.bytes <= small.bytes + 2 * 4 * 4 * 25  # the guard's bits for the larger kernel


def test_a_matrix_product_takes_one_round():
    assert fixed.cost(jnp.matmul, grid(0, 8, 8), grid(1, 8, 8)).rounds == 1
    assert_close(run_securely(jnp.matmul, grid(0, 8, 8), np.eye(8, dtype=np.float32)), grid(0, 8, 8), 0, 0)
