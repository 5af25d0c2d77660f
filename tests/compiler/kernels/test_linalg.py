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

pytestmark = pytest.mark.filterwarnings("error::spu_kernels.PrecisionWarning")
SLOW = pytest.mark.slow
SCALES = pytest.mark.parametrize("scale", [1, *(pytest.param(s, marks=SLOW) for s in (2.0**-6, 2.0**30))])


def positive_definite(seed, *shape):
    a = grid(seed, *shape, step=2.0**-4)
    return a @ a.swapaxes(-1, -2) + np.eye(shape[-1], dtype=np.float32)


def test_triangular_solve_in_every_orientation():
    a, b = grid(0, 2, 3, 3) + 4 * np.eye(3, dtype=np.float32), grid(1, 2, 3, 3)
    names = "left_side", "lower", "transpose_a", "unit_diagonal"
    choices = [dict(zip(names, flags)) for flags in itertools.product([False, True], repeat=4)]
    assert_matches_jax(lambda a, b: [lax.linalg.triangular_solve(a, b, **each) for each in choices], a, b)


@every_protocol
def test_cholesky(options):
    assert_matches_jax(jnp.linalg.cholesky, positive_definite(0, 2, 4, 4), **options)


def test_cholesky_of_an_indefinite_matrix_is_reported():
    with pytest.raises(sk.RangeError):
        fixed.secure(jnp.linalg.cholesky)(np.float32([[1, 2], [2, 1]]))


@pytest.mark.parametrize(
    "shape", [(2, 4, 4), *(pytest.param(s, marks=SLOW) for s in [(5, 3), (2, 4), (1, 1)])]
)
def test_lu_has_lapacks_pivots(shape):
    def factor(a):
        lu, pivots, permutation = lax.linalg.lu(a)
        return lu, pivots, permutation, lax.linalg.lu_pivots_to_permutation(pivots, shape[-2])

    assert_matches_jax(factor, grid(2, *shape))


def test_solve_inverse_and_determinant():
    a = grid(3, 4, 4, scale=2)
    a[0, 0] = 0

    def everything(a, b):
        return jnp.linalg.solve(a, b), jnp.linalg.inv(a), jnp.linalg.det(a), jnp.linalg.slogdet(a)

    assert_matches_jax(everything, a, grid(4, 4))


@SLOW
def test_singular_and_badly_scaled_matrices():
    singular = np.float32([[1, 2, 3, 4], [2, 4, 6, 8], [0, 0, 0, 0], [1, 0, 1, 0]])
    assert_matches_jax(lambda a: (jnp.linalg.det(a), jnp.linalg.slogdet(a)), singular)
    assert_matches_jax(lambda a: (jnp.linalg.matrix_rank(a), jnp.linalg.pinv(a)), singular)
    assert_matches_jax(jnp.linalg.solve, positive_definite(0, 12, 12) * 1e5, grid(1, 12) * 1e6, guard=False)
    assert_matches_jax(jnp.linalg.solve, positive_definite(0, 12, 12) * 1e4, grid(1, 12) * 1e4)


@SLOW
def test_gradients_pass_through_solvers():
    def loss(a, b):
        return jnp.linalg.solve(a, b).sum() + jnp.linalg.cholesky(a).sum() + jnp.linalg.eigvalsh(a)[0]

    assert_matches_jax(jax.grad(loss, (0, 1)), positive_definite(0, 3, 3), grid(1, 3))


@SCALES
def test_eigh(scale):
    repeated = np.float32([np.zeros((5, 5)), np.eye(5), np.ones((5, 5)), positive_definite(0, 5, 5) - 9])
    values, vectors = run_securely(jnp.linalg.eigh, repeated * scale)
    assert_close(values / scale, np.linalg.eigvalsh(repeated))
    np.testing.assert_allclose(vectors @ vectors.swapaxes(1, 2), np.tile(np.eye(5), (4, 1, 1)), atol=1e-4)
    np.testing.assert_allclose(repeated @ vectors, vectors * values[:, None] / scale, atol=1e-3)


@SLOW
@pytest.mark.parametrize("ring", [64, 128])
def test_eigh_of_a_large_graded_matrix(ring):
    basis = np.linalg.qr(grid(0, 24, 24))[0]
    a = np.float32(basis * np.logspace(3, -2, 24) @ basis.T)
    assert_matches_jax(jnp.linalg.eigvalsh, a, ring=ring)


@SCALES
@pytest.mark.parametrize("shape", [(5, 3), pytest.param((2, 2, 4), marks=SLOW)])
@pytest.mark.slow
def test_qr_has_lapacks_signs(shape, scale):
    a = grid(0, *shape) * np.float32(scale)
    a[..., 1] *= 64
    assert_matches_jax(lambda a: [jnp.linalg.qr(a, mode) for mode in ("reduced", "complete", "raw")], a)


@pytest.mark.parametrize("shape", [(4, 3), *(pytest.param(s, marks=SLOW) for s in [(2, 5), (6, 6), (3, 1)])])
def test_svd(shape):
    a = np.stack([grid(0, *shape), np.ones(shape, np.float32), np.zeros(shape, np.float32)])
    u, values, vt = run_securely(jnp.linalg.svd, a)
    assert_close(values, np.linalg.svd(a, compute_uv=False))
    count = min(shape)
    np.testing.assert_allclose(u[..., :count] * values[:, None] @ vt[:, :count], a, atol=1e-4)
    for each in (u, vt):
        np.testing.assert_allclose(each @ each.swapaxes(1, 2) - np.eye(each.shape[1]), 0, atol=1e-4)


@SLOW
def test_complex_matrices():
    a, b = grid(0, 3, 3) + 1j * grid(1, 3, 3), grid(2, 3) + 1j * grid(3, 3)

    def everything(a, b):
        hermitian = a @ a.conj().T + jnp.eye(3)
        values, vectors = jnp.linalg.eigh(hermitian)
        rebuilt = vectors * values @ vectors.conj().T
        return jnp.linalg.solve(a, b), jnp.linalg.cholesky(hermitian), jnp.linalg.qr(a), values, rebuilt

    assert_matches_jax(everything, a, b)


@pytest.mark.parametrize("function", [jnp.linalg.inv, pytest.param(jnp.linalg.eigvalsh, marks=SLOW)])
def test_rounds_do_not_grow_with_the_batch(function):
    network = sk.Network(latency=1, bandwidth=1e15)  # so that no circuit trades rounds for bytes
    one, many = (
        fixed.cost(function, np.zeros((count, 3, 3), np.float32), network=network) for count in (1, 50)
    )
    assert many.rounds == one.rounds
