"""Loads the common loops as parties connect.

In a first run each would load them in turn, while the rest wait.
"""

import functools
import threading

import jax
import jax.numpy as jnp
import numpy as np

from spu_kernels.runtime.api import secure

_lock = threading.Lock()


def _network(x: jax.Array, weights: jax.Array) -> jax.Array:
    hidden = jnp.maximum(x @ weights, 0)
    return (hidden @ weights) / (1 + jnp.tanh(hidden).sum())


@functools.cache
def _run_once(ring: int) -> None:
    secure(_network, numbers="fixed", ring=ring, check=False, threads=1)(
        np.ones((16, 16), np.float32), np.eye(16, dtype=np.float32)
    )


def warm_up(ring: int = 64) -> None:
    with _lock, jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
        _run_once(ring)
