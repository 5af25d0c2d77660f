"""Sorting, and what JAX builds from it."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import spu_kernels as sk
from tests.support import assert_close, assert_matches_jax, every_protocol, grid, run_securely

NARROW_LINK = sk.Network(latency=0, bandwidth=1e3)  # makes even short rows shuffle
both_methods = pytest.mark.parametrize("network", ["wan", NARROW_LINK], ids=["all pairs", "shuffled"])


def sorts(x, k):
    return [
        jnp.sort(x),
        jnp.argsort(x, descending=True),
        lax.sort((k.T, x.T, x.T > 0, k.T * 3), dimension=0, num_keys=2),
        jnp.argsort(jnp.where(k > 0, x, -jnp.inf)),
        jnp.argsort(x > 0),
        lax.top_k(x, 3),
    ]


@both_methods
@every_protocol
def test_stable_sorts(network, options):
    x, k = grid(0, 2, 40, step=0.5), grid(1, 2, 40, scale=2).astype(np.int32)
    assert_matches_jax(sorts, x, k, rtol=0, atol=0, network=network, **options)
