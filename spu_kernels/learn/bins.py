"""Cuts numbers into bins at the quantiles of a sample. Numbers are the keys of `features.as_keys` here."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from spu_kernels.learn import passes
from spu_kernels.learn.features import Inputs
from spu_kernels.learn.primitives import bounded
from spu_kernels.tables.columns import Column
from spu_kernels.tables.kinds import BIAS, WORD, Kind
from spu_kernels.tables.primitives import chosen

ZERO, ONE, INFINITY = (BIAS + int(np.float32(x).view(WORD)) for x in (0, 1, np.inf))
INFINITIES = WORD.type(2**32 - INFINITY), WORD.type(INFINITY)
KEY_BITS = 32
_LEAST_SAMPLE, _SAMPLE_PER_BIN = 1024, 64
_GOLDEN = np.uint32(2654435769)  # 2^32 over the golden ratio, whose multiples spread evenly


def edges_of(keys: Any, used: Any, bins: int) -> tuple[Any, Any]:
    """The upper edges [number, bins - 1]; and an empty array that is as long as all partitions together."""
    size = -(-max(_LEAST_SAMPLE, _SAMPLE_PER_BIN * bins) // getattr(keys, "npartitions", 1))

    def sample(keys: Inputs, used: Any) -> tuple[Any, Any]:
        values = jnp.where(keys.has_number, keys.numbers, INFINITY).astype(WORD)
        if len(used) > size and values.size:
            order = np.argsort(np.arange(len(used), dtype=np.uint32) * _GOLDEN)
            values = chosen(used[order], values[order], size)
        return values, jnp.zeros((len(used), 0), bool)

    def stacked(*parts: Any) -> Any:
        return jax.tree.map(lambda *arrays: jnp.concatenate(arrays), *parts)

    values, rows = passes.total(sample, keys, used, combine=stacked)
    return passes.compute(lambda values: _quantiles(values.T, bins), values), rows


def _quantiles(values: Any, bins: int) -> Any:
    """A value that repeats counts for at most one bin's share, which leaves the other bins to the rest.

    If there are bins enough, it counts once, and so has a bin of its own.
    """
    values = jnp.sort(values, 1)
    firsts, capped = (
        (values != INFINITY) & (values != jnp.pad(values, [(0, 0), (most, 0)])[:, :-most])
        for most in (1, -(-values.shape[1] // bins))
    )
    counts = jnp.where(firsts.sum(1, keepdims=True) <= bins, firsts, capped)
    ranks = jnp.cumsum(counts.astype(np.int64), 1)
    places = jax.vmap(jnp.searchsorted)(ranks * bins, ranks[:, -1:] * np.arange(1, bins))
    return jnp.take_along_axis(values, places, 1, mode="promise_in_bounds")


def at_most(keys: Inputs, edges: Any) -> Any:
    """[rows, number, bin]: whether a cell is known, and in that bin or a lower one."""
    values = jnp.where(keys.has_number, bounded(keys.numbers, KEY_BITS), INFINITY + 1)
    return jnp.concatenate([values[..., None] <= edges.astype(np.int64), keys.has_number[..., None]], 2)


def as_column(keys: Any, missing: Any) -> Column:
    """The numbers that keys stand for."""
    keys = keys.astype(WORD)
    words = jnp.where(keys >= WORD.type(BIAS), keys - WORD.type(BIAS), -keys)
    return Column(Kind("float32"), words[:, None], jnp.zeros(len(keys), bool)).hidden(jnp.asarray(missing))
