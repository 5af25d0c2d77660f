import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import spu_kernels as sk
from tests import fixed
from tests.fixed import assert_matches_jax
from tests.support import every_protocol, grid

RINGS = pytest.mark.parametrize("ring", [64, 128])


def roundings(x):
    return jnp.floor(x), jnp.ceil(x), jnp.round(x), lax.round(x), jnp.trunc(x)


@every_protocol
def test_rounding_is_exact_at_ties_and_whole_numbers(options):
    halves = np.arange(-8, 9) / 2
    x = np.float32([*halves, *(halves + 2.0**-18), *(halves - 2.0**-18), 2.0**43, -(2.0**22) - 0.5])
    assert_matches_jax(roundings, x, rtol=0, atol=0, **options)


def test_rounding_keeps_infinities():
    assert_matches_jax(lambda x: roundings(jnp.where(x < 0, -jnp.inf, x)), np.float32([-1, 2.5]), atol=0)


@RINGS
def test_remainders_are_exact(ring):
    x = np.float32([6, 7.5, -7.5, 0, 1, 2.0**43, -3e12, 1e6 + 0.25, *grid(0, 12, scale=50)])
    y = np.float32([3, 2.5, -2.5, 2.0**-18, 0.75, 7, 1e12, 1.3e13, *grid(1, 4)])
    x, y = np.meshgrid(x, y)
    assert_matches_jax(lambda x, z: (lax.rem(x, z), lax.rem(x, y), x % 2.5), x, y, rtol=0, atol=0, ring=ring)


def test_a_public_modulus_keeps_its_precision():
    x = np.float32([1, 0.5, -3, 1e6, 123456.75])
    assert_matches_jax(
        lambda x: (x % 0.1, x % (2 * np.pi), lax.rem(x, np.inf), x // 0.1), x, rtol=0, atol=1e-5
    )


def test_floor_division_of_multiples():
    x, y = np.float32([6, 7.5, -6, 1, 3e6, 1e6 + 1]), np.float32([3, 2.5, 3, -0.125, 3, 0.5])
    assert_matches_jax(lambda x, y: (x // y, x // 3.0), x, y, rtol=0, atol=0)


def test_a_remainder_modulo_zero_is_reported():
    with pytest.raises(sk.RangeError, match="modulo zero"):
        fixed.secure(lax.rem)(np.float32(1), np.float32(0))
