"""Gather, scatter and dynamic slices, with every kind of index."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import spu_kernels as sk
from spu_kernels.versions import enable_x64
from tests import fixed
from tests.compiler.memory import peak_bytes
from tests.fixed import assert_matches_jax, run_securely
from tests.support import assert_close, grid

TABLE, ROWS = grid(0, 7, 5), grid(1, 9, 5)
AT = np.array([3, 0, -1, 3, 9, -20, 6, 3, 2], np.int32)  # repeated, negative and out of range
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
@pytest.mark.slow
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
@pytest.mark.slow
def test_secret_indices_with_other_options(function, options):
    assert_matches_jax(function, TABLE, AT, ROWS, **options)


def test_four_parties_in_the_wide_ring():
    options = {"parties": ("a", "b", "c", "d"), "helper": "a", "ring": 128}
    assert_matches_jax(lambda x, i, v: (x[i], x.at[i].set(v)), TABLE, AT, ROWS, **options)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int32, np.uint32])
def test_indices_at_the_ends_of_their_type(dtype):
    def function(x, i):
        wrapped = i * 3 + 2
        return x[i], x[wrapped], x.at[wrapped].get(mode="fill", fill_value=9), x.at[wrapped].add(1)

    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    i = np.array([low, low + 1, 0, 5, high // 3, high // 3 * 2 + 2, high // 2 + 1, high - 1, high], dtype)
    assert_matches_jax(function, grid(2, 100), i)


def test_wide_indices():
    with enable_x64(True):
        i = np.array([2**32 + 1, -(2**32) + 1, 3, -2, 2**63 - 1, -(2**63)])
        rows = np.clip(np.where(i < 0, i + 7, i), 0, 6)
        numbers = lax.GatherDimensionNumbers((1,), (0,), (0,))
        gather = functools.partial(lax.gather, dimension_numbers=numbers, slice_sizes=(1, 5), mode="clip")
        result = run_securely(lambda x, i: gather(x, jnp.where(i < 0, i + 7, i)[:, None]), TABLE, i)
    np.testing.assert_array_equal(result, TABLE[rows])


def test_other_kinds_of_array():
    def function(x, i, v):
        z, masked = x + 1j * x[::-1], jnp.where(x > 0, x, -jnp.inf)
        keys = jax.random.split(jax.random.key(0), 7)
        return [
            z[i],
            z.at[i].get(mode="fill", fill_value=1j),
            z.at[i].add(v * 1j).at[i[0], :2].set(2j),
            lax.dynamic_slice(z, (i[0], 1), (2, 2)),
            jax.random.key_data(keys[sk.reveal(i)]),
            masked[i],
            masked.at[i].set(masked[0]),
            x.at[i].add(masked[1]),
            x[i[:0]],
            x.at[i[:0]].max(1),
            x[:1][i],
            x[:1].at[i].add(v),
            x[:, :0][i],
        ]

    assert_matches_jax(function, TABLE, AT, ROWS)


def _random_windows(seed):
    """Indices that stick out a little, and dimension numbers for both directions."""
    random = np.random.default_rng(seed)
    shape = random.integers(1, 6, 3).tolist()
    sizes = [int(random.choice([1, size, random.integers(1, size + 1)])) for size in shape]
    collapsed = tuple(axis for axis in range(3) if sizes[axis] == 1 and random.random() < 0.7)
    indexed = tuple(random.permutation(3)[: random.integers(1, 4)].tolist())
    places = random.integers(1, 4, random.integers(0, 3)).tolist()
    rank = len(places) + 3 - len(collapsed)
    offsets = tuple(sorted(random.permutation(rank)[: 3 - len(collapsed)].tolist()))
    indices = random.integers(-1, 5, (*places, len(indexed))).astype(np.int32)
    return grid(seed, *shape, step=0.25), indices, (offsets, collapsed, indexed), sizes, random


@pytest.mark.parametrize(
    "seed", [0, 28, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 28))]
)
def test_random_dimension_numbers(seed):
    x, indices, numbers, sizes, random = _random_windows(seed)
    mode, kinds = random.choice(["clip", "fill"]), random.integers(0, 4, indices.shape[-1])

    def function(x, i):
        guises = i, i, jnp.asarray(indices), sk.reveal(i)
        i = jnp.concatenate([guises[kind][..., column, None] for column, kind in enumerate(kinds)], -1)
        read = lax.gather(x, i, lax.GatherDimensionNumbers(*numbers), sizes, mode=mode, fill_value=3)
        updates = read + jnp.arange(read.size).reshape(read.shape) % 3 - 1
        scatters = lax.scatter, lax.scatter_add, lax.scatter_min, lax.scatter_mul
        return read, [
            each(x, i, updates, lax.ScatterDimensionNumbers(*numbers), mode=mode) for each in scatters
        ]

    assert_matches_jax(function, x, indices, network=NARROW_LINK if seed % 2 else "wan")


def test_many_indices_are_merged_with_the_table():
    def function(x, i, v):
        return x.at[i].get(mode="fill", fill_value=0), x.at[i].add(v), x.at[i].set(v), x.at[i].min(v)

    x, v = grid(3, 400, 2), grid(4, 500, 2, step=0.25)
    i = np.random.default_rng(5).integers(-450, 450, 500).astype(np.int32)
    assert fixed.cost(lambda x, i: x[i], x, i, network=NARROW_LINK).estimated
    assert_matches_jax(function, x, i, v, network=NARROW_LINK)


def test_public_indices_cost_nothing():
    cost = fixed.cost(
        lambda x, v: (reads(x, AT, v)[:8], slices(x, AT, v), x.at[AT].add(v).at[AT].set(v)), TABLE, ROWS
    )
    assert (cost.rounds, cost.bytes) == (0, 0)


def _cost_of_gather(rows, count):
    table, indices = jax.ShapeDtypeStruct((rows, 16), np.float32), jax.ShapeDtypeStruct((count,), np.int32)
    return fixed.cost(lambda x, i: x[i], table, indices)


def test_costs_of_secret_indices():
    assert _cost_of_gather(64, 1).rounds == _cost_of_gather(64, 50).rounds <= 10
    assert _cost_of_gather(1_000_000, 1).bytes < 2e6
    assert _cost_of_gather(40_000, 40_000).bytes < 2.5 * _cost_of_gather(20_000, 20_000).bytes


def test_a_public_column_of_indices_stays_public():
    logits, labels = grid(0, 4000, 10), np.zeros(4000, np.int32)
    picked = fixed.cost(lambda x, i: x[jnp.arange(4000), i], logits, labels)
    assert picked.bytes <= fixed.cost(jax.vmap(lambda row, i: row[i]), logits, labels).bytes < 4000 * 600


def test_a_missing_row_has_no_nan_to_be_filled_with():
    with pytest.raises(sk.RangeError, match="NaN"):
        fixed.secure(lambda x, i: jnp.take(x, i, axis=0))(TABLE, AT)


def test_too_many_applications_are_refused():
    def function(x, i, unique):
        return x.at[i].apply(jnp.negative, unique_indices=unique)

    x, i = grid(0, 200), np.arange(150, dtype=np.int32)
    with pytest.raises(sk.UnsupportedError, match="unique_indices=True"):
        fixed.cost(functools.partial(function, unique=False), x, i)
    assert_matches_jax(functools.partial(function, unique=True), x, i)


@pytest.mark.slow
def test_ten_thousand_rows_of_a_large_table_fit_in_memory():
    script = """
        table = grid(0, 100_000, 16)
        rows = np.random.default_rng(0).integers(0, 100_000, 10_000).astype(np.int32)
        assert np.array_equal(sk.secure(lambda x, i: x[i])(table, rows), table[rows])
    """
    assert peak_bytes(script) < 8 * 2**30
