"""Infinities and huge constants, as masks use them."""

import jax.numpy as jnp
import numpy as np
import pytest

import spu_kernels as sk
from tests.support import assert_matches_jax, every_protocol

X = np.float32([[-3, 2.5, 0, 1e6], [7, -1e6, 4, -0.5]])
KEEP = np.array([[True, False, True, False], [False, True, True, False]])


@every_protocol
@pytest.mark.parametrize("fill", [-np.inf, np.inf, -1e9, np.finfo(np.float32).min])
def test_masked_values(options, fill):
    def program(x, keep):
        masked = jnp.where(keep, x, fill)
        return (
            masked,
            masked.max(1),
            masked.min(1),
            masked.argmax(1),
            jnp.clip(masked, -5, 5),
            -masked + 1,
            jnp.isfinite(masked) if np.isinf(fill) else masked < -1e8,
            masked == fill,
            masked > x,
            abs(masked),
        )

    assert_matches_jax(program, X, KEEP, **options)


@every_protocol
def test_infinities_survive_sums_and_public_factors(options):
    def program(x, keep):
        bias = jnp.where(keep, 0, -jnp.inf)
        twice = x + bias + bias[::-1]
        return (
            twice,
            twice / 8,
            -3 * twice,
            twice.sum(0),
            twice > -jnp.inf,
            jnp.isneginf(twice),
            jnp.isnan(twice),
        )

    assert_matches_jax(program, X, KEEP, **options)


def test_a_mask_made_by_multiplying():
    def program(x, keep):
        return (x + (1 - keep) * np.finfo(np.float32).min).max(1), (x + (1 - keep) * -1e9).max(1)

    assert_matches_jax(program, X, KEEP.astype(np.float32))
    assert_matches_jax(program, X, KEEP.astype(np.int32))


def test_the_whole_finite_range_is_kept_beside_an_infinity():
    x = np.float32([-1.7e13, 1.7e13, -1.6e13])
    assert_matches_jax(lambda x: (jnp.max(x, where=x < 0, initial=-jnp.inf), jnp.where(x < 0, x, jnp.inf)), x)


def test_guards_against_nan_and_infinite_bounds_are_free():
    def guarded(x):
        return jnp.clip(jnp.where(jnp.isnan(x), 0, x), -jnp.inf, jnp.inf), jnp.isfinite(x), jnp.nan_to_num(x)

    assert sk.cost(guarded, X).bytes == 0
