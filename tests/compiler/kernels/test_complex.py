import jax.numpy as jnp
import numpy as np
import pytest

from tests import fixed
from tests.fixed import assert_matches_jax
from tests.support import every_protocol, grid


def complex_grid(seed, *shape):
    return grid(seed, *shape) + 1j * grid(seed + 100, *shape)


@every_protocol
def test_arithmetic(options):
    def arithmetic(x, y):
        moved = jnp.concatenate([x.T, -y.T])[::2], jnp.where(x.real > 0, x, 1j), x.sum(0), jnp.cumsum(y, 1)
        return x * y + 2j, x @ y.conj().T, x.real * y, x == y, x**3, x.prod(1), moved

    assert_matches_jax(arithmetic, complex_grid(0, 2, 3), complex_grid(1, 2, 3), **options)


def test_magnitudes_and_quotients_avoid_squares():
    z = np.complex64([3e6 + 4e6j, (3 - 4j) / 4096, -1, 2j])
    assert_matches_jax(lambda z: (abs(z), abs(z * 0), z / z[::-1].conj()[1], (z + z) / z, jnp.sign(z)), z)


@pytest.mark.parametrize(
    "shape", [(2, 12), *(pytest.param((n,), marks=pytest.mark.slow) for n in (1, 257, 4096))]
)
def test_fft(shape):
    def transforms(z, x):
        return (
            jnp.fft.fftn(z),
            jnp.fft.ifft(z),
            jnp.fft.rfftn(x),
            jnp.fft.irfftn(z, shape),
            jnp.fft.irfft(z, 7),
        )

    assert_matches_jax(transforms, complex_grid(0, *shape), grid(1, *shape), atol=2e-3)


def test_fft_takes_few_rounds():
    short, long = (fixed.cost(jnp.fft.fft, np.zeros(size, np.complex64)).rounds for size in (256, 65536))
    assert short <= 2 and long <= 5
