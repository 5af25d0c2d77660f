import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import sparse

from tests import fixed
from tests.fixed import assert_matches_jax, run_securely
from tests.support import assert_close, every_protocol, grid


def pattern(shape, batch_shape, sparse_rank, entries=6):
    """With a duplicate and a padding entry."""
    extents = shape[len(batch_shape) : len(batch_shape) + sparse_rank]
    indices = np.random.default_rng(0).integers(
        0, extents or 1, (*batch_shape, entries, sparse_rank), np.int32
    )
    indices[..., 1, :], indices[..., -1, :] = indices[..., 0, :], extents
    return indices


def assert_matches_with_either_pattern(function, indices, *args, **options):
    expected = jax.jit(function)(indices, *args)
    actual = run_securely(
        lambda at, *rest: (function(at, *rest), function(indices, *rest)), indices, *args, **options
    )
    assert_close(actual, (expected, expected))


# The shape, the batch shapes of indices and data, the sparse rank, the dense shape, the dimension numbers.
PRODUCTS = {
    "matrix": ((4, 5), (), (), 2, (5, 3), (([1], [0]), ([], []))),
    "transposed": ((4, 5), (), (), 2, (3, 4), (([0], [1]), ([], []))),
    "all axes": ((4, 5), (), (), 2, (5, 4), (([0, 1], [1, 0]), ([], []))),
    "outer": ((4, 5), (), (), 2, (2,), (([], []), ([], []))),
    "batch": ((2, 4, 5), (2,), (2,), 2, (5, 2, 3), (([2], [0]), ([0], [1]))),
    "shared pattern": ((2, 4, 5), (1,), (2,), 2, (2, 5), (([2], [1]), ([0], [0]))),
    "shared data": ((2, 4, 5), (2,), (1,), 2, (5, 3), (([2], [0]), ([], []))),
    "shared everything": ((2, 4, 5), (1,), (1,), 2, (5,), (([2], [0]), ([], []))),
    "second batch axis": ((2, 3, 5), (2, 3), (2, 3), 1, (3, 5), (([2], [1]), ([1], [0]))),
    "summed batch axis": ((2, 4, 5), (2,), (2,), 2, (2, 5, 3), (([0, 2], [0, 1]), ([], []))),
    "dense axis": ((4, 5, 2), (), (), 2, (5, 3), (([1], [0]), ([], []))),
    "no sparse axis": ((3, 2), (3,), (3,), 0, (3, 4), (([0], [0]), ([], []))),
}
COMMON = ("matrix", "batch", "shared pattern", "dense axis")


@pytest.mark.parametrize(
    "name", [name if name in COMMON else pytest.param(name, marks=pytest.mark.slow) for name in PRODUCTS]
)
def test_dot_general(name):
    shape, index_batch, data_batch, sparse_rank, dense_shape, numbers = PRODUCTS[name]
    indices = pattern(shape, index_batch, sparse_rank)
    data, dense = grid(1, *data_batch, 6, *shape[len(data_batch) + sparse_rank :]), grid(2, *dense_shape)

    def product(indices, data, dense):
        return sparse.bcoo_dot_general(
            sparse.BCOO((data, indices), shape=shape), dense, dimension_numbers=numbers
        )

    expected = jax.jit(
        lambda *args: jax.lax.dot_general(sparse.BCOO(args, shape=shape).todense(), dense, numbers)
    )(data, indices)
    actual = run_securely(
        lambda at, *rest: (product(at, *rest), product(indices, *rest)), indices, data, dense
    )
    assert_close(actual, (expected, expected))


@every_protocol
@pytest.mark.slow
def test_squeeze_transpose_and_todense(options):
    def reshaped(indices, data):
        matrix = sparse.BCOO((data, indices), shape=(4, 1, 5))
        squeezed = sparse.bcoo_squeeze(matrix, dimensions=[1])
        return matrix.todense(), squeezed.T.todense(), sparse.todense(squeezed), squeezed.sum(0).todense()

    assert_matches_with_either_pattern(reshaped, pattern((4, 1, 5), (), 3), grid(3, 6), **options)


@pytest.mark.slow
def test_fromdense_pads_and_cuts():
    def stored(x):
        matrices = [
            sparse.BCOO.fromdense(x, nse=nse, n_batch=batch) for nse, batch in ((9, 0), (2, 0), (3, 1))
        ]
        return [(matrix.data, matrix.indices) for matrix in matrices]

    assert_matches_jax(stored, np.maximum(grid(4, 3, 4), 0))


def test_sparsify_and_gradients():
    def loss(indices, data, x):
        matrix = sparse.BCOO((data, indices), shape=(4, 5))
        return sparse.sparsify(lambda m, x: jnp.sum((2 * m.T @ (m @ x)) ** 2) + (m * x).sum())(matrix, x)

    gradients = jax.value_and_grad(loss, (1, 2))
    assert_matches_with_either_pattern(gradients, pattern((4, 5), (), 2), grid(5, 6, scale=0.5), grid(6, 5))


def test_public_values_and_integers():
    indices, small, dense = pattern((4, 5), (), 2), grid(7, 6) * 1e-6, grid(8, 5, 2)

    def products(x, counts):
        return (
            sparse.BCOO((small, indices), shape=(4, 5)) @ (x * 1000) * 1000,
            sparse.BCOO((counts, indices), shape=(4, 5)) @ dense,
            sparse.BCOO((counts * 99999, indices), shape=(4, 5)) @ counts[:5] * 99999,
        )

    assert_matches_jax(products, dense, np.arange(6, dtype=np.int32), atol=5e-3)


@pytest.mark.slow
def test_the_other_operations_and_formats():
    def others(indices, data, x):
        matrix = sparse.BCOO((data, indices), shape=(4, 5))
        merged, dense = matrix.sum_duplicates(nse=6), matrix.todense()
        return (
            (merged.data, merged.indices, matrix.sort_indices().indices),
            (matrix @ matrix.T).todense(),
            (matrix + matrix).todense(),
            sparse.BCSR.fromdense(dense, nse=6) @ x,
            sparse.CSR.fromdense(dense, nse=6) @ x,
            sparse.COO.fromdense(dense, nse=6) @ x[:, 0],
            sparse.BCOO((data * 1j, indices), shape=(4, 5)) @ x.astype(np.complex64),
        )

    assert_matches_with_either_pattern(others, pattern((4, 5), (), 2), grid(9, 6), grid(10, 5, 2))


def test_a_public_pattern_costs_one_product():
    indices = np.stack([np.arange(50), np.arange(50) * 2000], 1)
    data, dense = jax.ShapeDtypeStruct((50,), np.float32), jax.ShapeDtypeStruct((100_000, 4), np.float32)
    cost = fixed.cost(lambda data, x: sparse.BCOO((data, indices), shape=(50, 100_000)) @ x, data, dense)
    product = fixed.cost(jnp.multiply, *[jax.ShapeDtypeStruct((50, 4), np.float32)] * 2)
    assert cost.rounds <= product.rounds
    assert cost.bytes <= product.bytes
