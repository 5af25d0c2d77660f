"""Gates, softmaxes and normalisations, each worked out as a whole."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from tests import fixed
from tests.fixed import assert_matches_jax
from tests.support import assert_close, every_protocol, grid

TIGHT = {"rtol": 2.0**-14, "atol": 2.0**-16}
SWEEP = np.float32(
    [*np.arange(-20, 20, 1 / 64), *(sign * 2.0**e for sign in (1, -1) for e in range(-18, 43, 3))]
)
GATES = {
    "gelu": jax.nn.gelu,
    "exact gelu": lambda x: jax.nn.gelu(x, approximate=False),
    "silu": jax.nn.silu,
    "quick gelu": lambda x: jax.nn.sigmoid(1.702 * x) * x,
    "as exported": lambda x: x * (1 + lax.erf(x / 1.4142135)),
    "halved last": lambda x: x * (1 + lax.erf(x / 1.4142135)) / 2,
    "scaled twice": lambda x: 0.25 * (x * (1 + lax.erf(x / 1.4142135))) * -2,
}


@pytest.mark.parametrize("options", [{}, {"ring": 128}, {"exact_truncation": True}])
@pytest.mark.parametrize("gate", GATES.values(), ids=GATES)
def test_a_gated_unit_is_right_over_the_whole_range(gate, options):
    assert_matches_jax(gate, SWEEP, **TIGHT, **options)


@pytest.mark.parametrize("gate", GATES.values(), ids=GATES)
def test_it_takes_the_rounds_of_one_curve(gate):
    assert fixed.cost(gate, SWEEP).rounds <= fixed.cost(jnp.tanh, SWEEP).rounds


NO_GATES = [
    lambda x: x * jnp.tanh(x),
    lambda x: x * jax.nn.sigmoid(-x),
    lambda x: x * jax.nn.sigmoid(x * x * x - 9 * x),
    lambda x: x * jax.nn.sigmoid(x * x),
    lambda x: x * jax.nn.sigmoid(x / 50),
    lambda x: x * jax.nn.sigmoid(40 * (x - 5)),
    lambda x: (x + 1) * jax.nn.sigmoid(x),
    lambda x: x[::-1] * jax.nn.sigmoid(x),
    lambda x: 2 / ((x * x + 1) * jax.nn.sigmoid(x * x + 1)),
    lambda x: x * jax.nn.sigmoid(x) * 0,
    jax.grad(lambda x: jax.nn.gelu(x).sum()),
]


@pytest.mark.parametrize("function", NO_GATES)
def test_what_only_looks_like_one_is_right_too(function):
    assert_matches_jax(function, np.arange(-12, 12, 1 / 16, dtype=np.float32))


@every_protocol
@pytest.mark.parametrize("length", [1, 2, 15, 16, 300])
def test_softmax_of_rows_of_any_length(length, options):
    x = np.concatenate([grid(0, 3, length, scale=scale) for scale in (0, 1, 8, 1e6)])
    assert_matches_jax(jax.nn.softmax, x, rtol=0, atol=2.0**-16 + length * 2.0**-21, **options)


def test_a_softmax_is_never_negative_and_divides_in_few_rounds():
    x = np.stack([np.zeros(4096, np.float32), np.linspace(-14.5, -12, 4096, dtype=np.float32)], 1)
    assert fixed.secure(jax.nn.softmax)(x).min() == 0
    small = grid(0, 4, 8)
    assert fixed.cost(jax.nn.softmax, small).rounds - fixed.cost(lambda x: x.max(1), small).rounds <= 7


def test_a_sum_along_other_axes_may_be_small():
    def misaligned(x):
        weights = jnp.exp(x - x.max(1, keepdims=True))
        return weights / weights.sum(0)

    assert_matches_jax(misaligned, np.float32([[0, -3], [0, -4]]))


@pytest.mark.parametrize("scale", [2.0**-5, 1, 300])
@pytest.mark.parametrize("root", [lax.rsqrt, jnp.sqrt])
@pytest.mark.slow
def test_the_root_of_a_mean_takes_no_round_for_the_mean(root, scale):
    def of_mean(x):
        return root(jnp.mean(x * x, 1) + 1e-5)

    x = grid(0, 4, 24, scale=scale)
    assert_matches_jax(of_mean, x, rtol=2e-3, atol=1e-5)
    assert fixed.cost(of_mean, x).rounds == fixed.cost(lambda x: root(jnp.sum(x * x, 1)), x).rounds


@pytest.mark.parametrize("ring", [64, 128])
@pytest.mark.slow
def test_a_numerator_of_many_different_constants(ring):
    tops, x = np.float32([3, 2.5, 2.2, 2.1, 1.9, 1.7, -2.7, 0]), np.float32([2, 4, 5, 1, 1, 1, 3, 3])
    assert_close(fixed.secure(lambda x: tops / x, ring=ring)(x), tops / x, **TIGHT)


def test_eigh_at_side_8_takes_at_most_500_rounds():
    assert fixed.cost(jnp.linalg.eigh, grid(0, 8, 8)).rounds <= 500
