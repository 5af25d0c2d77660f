"""Gather, scatter and dynamic slices, with every kind of index."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import spu_kernels as sk
from tests.support import assert_close, assert_matches_jax, every_protocol, grid, run_securely

TABLE, ROWS = grid(0, 7, 5), grid(1, 9, 5)
AT = np.array([3, 0, -1, 3, 9, -20, 6, 3, 2], np.int32)  # repeated, negative and out of range
INT_MIN, INT_MAX = -(2**31), 2**31 - 1
NARROW_LINK = sk.Network(latency=0, bandwidth=1e3)  # makes even small cases split digits, or sort


def reads(x, i, _):
    return [
        x[i],
        x[:, i.reshape(3, 3)],
        x[i, i[::-1]],
        x[np.arange(7), i[:7]],
        x[np.array([1, 1, 2]), i[:3]],
        x[2:5, i[0]],
        x.at[i].get(mode="fill", fill_value=-2.5),
        jnp.take_along_axis(x, jnp.stack([i[:7], i[2:]], 1), 1, mode="clip"),
        (x > 0)[i],
        jnp.take(jnp.arange(10, 17, dtype=jnp.int8), i),
    ]


def slices(x, i, v):
    return [
        lax.dynamic_slice(x, (i[0], i[8]), (3, 2)),
        lax.dynamic_slice(x, (i[4], 1), (4, 3)),
        lax.dynamic_slice(x, (i[5], i[0]), (2, 5)),
        jax.vmap(lambda at: lax.dynamic_slice(x, (at, at - 1), (2, 3)))(i),
        lax.dynamic_update_slice(x, v[:3, :2], (i[0], i[4])),
        lax.dynamic_update_slice(x, v[:2, :3], (2, i[8])),
        jax.vmap(lambda row, at: lax.dynamic_update_slice(row, v[0, :2], (at,)))(x, i[:7]),
        jnp.roll(x, i[0], 0),
    ]


def writes(x, i, v):
    return [
        x.at[i].set(v),
        x.at[i].set(v, mode="clip"),
        x.at[:, i].add(v[:, 0]),
        x.at[i, i[::-1]].add(v[:, 1], mode="clip"),
        x.at[np.arange(7), i[:7]].set(v[:7, 0]),
        x.at[i[0], 1:4].set(7.0),
        (x > 0).at[i].set(v > 0),
        jax.grad(lambda x: (x[i] * v).sum())(x),
    ]


def combinations(x, i, v):
    return [
        x.at[i].multiply(v),
        x.at[i].min(v),
        x.at[i, i[::-1]].max(v[:, 0]),
        x.at[i[:3]].max(v[:3], unique_indices=True),
        x.at[i[:4]].apply(lambda old: 2 * old + 1),
        (x > 0).at[i].max(v > 0),
        jax.ops.segment_sum(v, i, 4),
        jax.ops.segment_max(v, i, 5),
        jax.ops.segment_prod(v, i, 5),
    ]


families = pytest.mark.parametrize("function", [reads, slices, writes, combinations])


@families
@pytest.mark.parametrize("kind", ["constant", "revealed", "secret"])
def test_every_kind_of_index(function, kind):
    index = {"constant": lambda _: jnp.asarray(AT), "revealed": sk.reveal, "secret": lambda i: i}[kind]
    result = run_securely(lambda x, i, v: function(x, index(i), v), TABLE, AT, ROWS)
    assert_close(result, jax.jit(function)(TABLE, AT, ROWS))


@families
@pytest.mark.parametrize(
    "options",
    [
        {"network": NARROW_LINK},
        {"protocol": "plain"},
        {"parties": ("a", "b", "c", "d"), "helper": "a"},
        {"ring": 128, "exact_truncation": True},
    ],
    ids=["narrow link", "plain", "four parties", "ring 128"],
)
def test_secret_indices_with_other_options(function, options):
    assert_matches_jax(function, TABLE, AT, ROWS, **options)
