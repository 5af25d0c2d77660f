"""Infinities and huge constants, as masks use them."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import spu_kernels as sk
from tests import fixed
from tests.fixed import assert_matches_jax
from tests.support import every_protocol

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

    assert fixed.cost(guarded, X).bytes == 0


SCORES = np.float32([[1, 3, -3.25, 2.5], [4, -1, 0.5, 2]])
HIDDEN = np.array([[True] * 4, [False, True, False, True]])
MASKINGS = {
    "added": lambda x, p, fill: x + jnp.where(p, fill, 0),
    "public": lambda x, p, fill: x + np.where(HIDDEN, fill, 0).astype(np.float32),
    "subtracted": lambda x, p, fill: x - jnp.where(p, -fill, 0),
    "selected": lambda x, p, fill: jnp.where(p, fill, x) + x / 2,
    "multiplied": lambda x, p, fill: x + p * fill,
    "scaled": lambda x, p, fill: (x + jnp.where(p, fill, 0)) / 8 + x,
    "twice": lambda x, p, fill: x + jnp.where(p, fill, 0) / 2 + jnp.where(x > 2, fill, 0) / 4,
    "looped": lambda x, p, fill: lax.fori_loop(0, 2, lambda _, y: y * 0.5 + x, jnp.where(p, fill, x)),
}


@pytest.mark.parametrize("masking", MASKINGS.values(), ids=MASKINGS)
@pytest.mark.parametrize(("fill", "ring"), [(-1e30, 64), (float(np.finfo(np.float32).min), 64), (-1e30, 128)])
@pytest.mark.one_in(5)
@pytest.mark.slow
def test_a_mask_absorbs_what_is_added_to_it(masking, fill, ring):
    def program(x, p):
        y = masking(x, p, fill)
        return (
            (jax.nn.softmax(y), jax.nn.log_softmax(y), jax.nn.logsumexp(y, 1)),
            (y.argmax(1), y.argmin(1), jnp.argsort(y), lax.top_k(y, 2)[1], lax.cummax(y, 1)),
            (y[0, 0] < y[0, 1], y[0, 0] == y[0, 2], y - y[:, :1], jnp.isfinite(y), y > -jnp.inf),
            jax.grad(lambda x: jax.nn.logsumexp(masking(x, p, fill), 1).sum())(x),
        )

    assert_matches_jax(program, SCORES, HIDDEN, ring=ring)


@every_protocol
def test_masks_of_different_sizes_keep_their_order_and_their_values(options):
    def program(x, p):
        y = jnp.where(x > 2, -jnp.inf, x + jnp.where(p, -1e30, 0) + jnp.where(x < 0, -1e20, 0))
        return y, y.argmax(1), y < -1e25, y == -1e30, jnp.nan_to_num(y), jnp.sqrt(-y[0]), y * 1e-25, 1 / y

    assert_matches_jax(program, SCORES, HIDDEN, **options)


def test_the_sentinels_of_a_rolled_loop_settle():
    def program(x, p):
        def step(state):
            return state[0] + 1, state[1] + jnp.where(p, -1e30, 1)

        return jax.nn.softmax(lax.while_loop(lambda s: s[0] < sk.reveal(x[1, 0]), step, (0, x))[1])

    assert_matches_jax(program, SCORES, HIDDEN)


def test_a_masked_result_is_still_one_in_the_next_run():
    with fixed.simulate() as mpc:
        x, p = mpc.input("alice", lambda: (SCORES, HIDDEN))
        for mask in mpc.run(lambda p: (jnp.where(p, -1e30, 0), jnp.where(HIDDEN, -1e30, 0)), p):
            weights = mpc.reveal(mpc.run(lambda x, mask: jax.nn.softmax(x + mask), x, mask))
            np.testing.assert_allclose(weights[0], 0.25, atol=1e-4)


def test_the_logarithm_of_zero_depends_on_its_own_operand_alone():
    def logarithm(x, p, after_a_mask):
        unrelated = jnp.exp(jnp.where(p, -jnp.inf, x)) if after_a_mask else x
        return unrelated, jnp.log(x)

    x, p = np.float32([0, 0.5]), np.array([True, False])
    logs = [fixed.secure(logarithm, check=False)(x, p, sk.public(flag))[1] for flag in (False, True)]
    np.testing.assert_allclose(logs, [[-14.556, -0.693]] * 2, atol=1e-3)
    assert_matches_jax(lambda x, p: jax.nn.logsumexp(jnp.where(p, -jnp.inf, x), 1), SCORES, HIDDEN)


def _mask(p):
    return jnp.where(p, -1e30, 0)


SUMS_AND_CONTRACTIONS = {
    "loop": lambda x, q: jnp.argmax(jax.lax.fori_loop(0, 2, lambda i, c: c + _mask(q[i]), x)),
    "sum": lambda x, q: jnp.argmax(x + _mask(q).sum(0)),
    "centred": lambda x, q: (lambda y: (y - y.mean(), y.mean() <= y.max()))(x + _mask(q[0])),
    "secret mask": lambda x, q: jax.nn.softmax(np.ones(2, "f") @ jnp.stack([x, _mask(q[0])])),
    "public mask": lambda x, q: jax.nn.softmax(jnp.stack([x, q[0] * 1.0], 1) @ np.float32([1, -1e30])),
    "some masked": lambda x, q: (x + _mask(q[1])) @ -np.eye(4, dtype="f"),
    "convolution": lambda x, q: jnp.convolve(x + _mask(q[1]), np.ones(2, "f")),
}


@pytest.mark.parametrize("check", [False, True])
@pytest.mark.parametrize("name", SUMS_AND_CONTRACTIONS)
def test_masks_in_sums_and_contractions(name, check):
    x, q = np.float32([1, 3, -3.25, 2.5]), np.array([[1, 1, 1, 1], [1, 0, 0, 1]], bool)
    assert_matches_jax(SUMS_AND_CONTRACTIONS[name], x, q, check=check)
