"""What a mask hides leaves no trace, and constants that fixed point cannot hold are refused."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import spu_kernels as sk
from tests import fixed
from tests.support import assert_matches_jax

BALANCES = np.float32([120, -3400, np.nan, -np.inf, -7])
KEEP = np.array([True, False, False, False, True])
MASKED = {
    "a product": lambda x, keep: x * keep,
    "the mask first": lambda x, keep: keep * x,
    "a cast": lambda x, keep: x * keep.astype(np.float32),
    "through an integer": lambda x, keep: x * keep.astype(np.int32),
    "the complement": lambda x, keep: x * (1 - (~keep).astype(np.float32)),
    "two masks": lambda x, keep: x * (keep.astype(np.float32) * jnp.ones_like(keep)),
    "a choice of 0 and 1": lambda x, keep: x * jnp.where(keep, 1.0, 0.0),
    "a broadcast": lambda x, keep: (jnp.stack([x, x], 1) * keep.astype(np.float32)[:, None])[:, 1],
    "a public mask": lambda x, _: x * KEEP,
    "an einsum": lambda x, keep: jnp.einsum("ij,i->ij", x[:, None], keep)[:, 0],
    "in a call": lambda x, keep: jax.jit(jnp.multiply)(x, keep.astype(np.float32)),
    "in a loop": lambda x, keep: jax.lax.map(lambda row: row[0] * row[1], (x, keep)),
    "given to a loop": lambda x, keep: (lambda m: jax.lax.fori_loop(0, 40, lambda _, x: x * m, x))(
        1.0 * keep
    ),
    "padded": lambda x, keep: x * jnp.pad(keep.astype(np.float32)[:4], (0, 1), constant_values=1),
    "a vector times a matrix": lambda x, keep: keep @ jnp.diag(x),
    "an outer product": lambda x, keep: jnp.einsum("i,j->ij", keep, x).diagonal(),
    "complex numbers": lambda x, keep: (jax.lax.complex(x, x) * keep).imag,
}


@pytest.mark.parametrize("name", MASKED)
def test_a_mask_hides_signs_and_missing_values(name):
    masked = sk.secure(MASKED[name], check=False)(BALANCES, KEEP)
    assert masked.tobytes() == np.float32([120, 0, 0, 0, -7]).tobytes()


@pytest.mark.slow
def test_it_does_so_in_tiles():
    def function(x, keep):
        mask = keep.astype(np.float32)
        return x * mask / (mask.sum() + 1)

    hidden = sk.secure(function, check=False, memory=1 << 23)(-np.ones(20_000), np.zeros(20_000, bool))
    assert not np.signbit(hidden).any()


@pytest.mark.parametrize(
    "factor",
    [lambda k: jnp.where(k, 1j, 1), lambda k: jnp.take(1.0 * k, jnp.arange(5) + 2, fill_value=0.5)],
    ids=["complex", "filled"],
)
def test_other_factors_are_no_masks(factor):
    assert_matches_jax(lambda x, k: x * factor(k), np.float32([1, 2, 3, 4, 5]), KEEP, check=False)


def test_that_is_what_jax_gives():
    assert jax.jit(jnp.multiply)(BALANCES, KEEP).tobytes() == np.float32([120, 0, 0, 0, -7]).tobytes()


def test_a_masked_total_does_not_show_a_missing_value():
    assert sk.secure(jnp.dot, check=False)(BALANCES, KEEP) == 113


def test_a_product_of_two_floats_is_still_jaxs():
    product = sk.secure(jnp.multiply, check=False)(BALANCES, np.float32(KEEP))
    np.testing.assert_array_equal(product, [120, 0, np.nan, np.nan, -7])
    assert np.signbit(product[1])


X = np.float32([3, -0.5, 2])
UNENCODABLE = {
    "x * 1e20": lambda x: x * 1e20,
    "x * -1e25": lambda x: x * -1e25,
    "x / 1e-20": lambda x: x / 1e-20,
    "one large factor": lambda x: x * np.float32([1, 2, 1e30]),
    "a large matrix": lambda x: x @ np.float32([[1e20], [1], [1]]),
    "sign(x * nan)": lambda x: jnp.sign(x * np.nan),
    "x % nan": lambda x: x % np.nan,
    "x + nan": lambda x: x + np.float32([0, np.nan, 1]),
    "nan / x": lambda x: np.nan / x,
    "x ** nan": lambda x: x**np.nan,
    "maximum": lambda x: jnp.maximum(x, np.nan),
    "padding": lambda x: jnp.pad(x, 1, constant_values=np.nan),
    "an update": lambda x: x.at[1].set(np.nan),
    "a matrix with NaN": lambda x: x @ np.float32([[np.nan], [1], [1]]),
}


@pytest.mark.parametrize("name", UNENCODABLE)
def test_fixed_point_refuses_a_constant_that_it_cannot_use(name):
    function = UNENCODABLE[name]
    with pytest.raises(sk.RangeError, match=r'test_masks.py.*numbers="float"'):
        fixed.secure(function, check=False)(X)
    np.testing.assert_allclose(sk.secure(function, check=False)(X), function(jnp.asarray(X)), 1e-6)


@pytest.mark.parametrize("keep", [KEEP, np.int32(KEEP), np.float32(KEEP)], ids=lambda x: x.dtype.name)
def test_an_attention_mask_still_works_in_fixed_point(keep):
    def attention(x, keep):
        return jax.nn.softmax(x + (1.0 - keep) * jnp.finfo(np.float32).min)

    fixed.assert_matches_jax(attention, np.arange(5, dtype=np.float32), keep, check=False)
