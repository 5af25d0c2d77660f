"""DP-SGD against Optax's own, with an exact bound on what one example adds."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import spu_kernels as sk
from spu_kernels.dp import training
from spu_kernels.tables.primitives import step
from tests.dp.reference import are_alike, opendp_noise
from tests.support import assert_close, grid, run_securely

optax = pytest.importorskip("optax")
FAINT = 1e-12  # a multiplier at which the noise is zero


def aggregated(transformation):
    return lambda gradients: transformation.update(gradients, transformation.init(None))[0]


@pytest.mark.slow
@pytest.mark.parametrize("numbers", ["float", "fixed"])
def test_without_noise_it_is_optaxs(numbers):
    sizes = np.float32([0, 0.01, 0.1, 1, 10, 300])
    gradients = {"w": grid(0, 6, 3, 2) * sizes[:, None, None], "b": grid(1, 6) * sizes}
    expected = aggregated(optax.contrib.differentially_private_aggregate(0.7, 0, 0))(gradients)
    actual = run_securely(aggregated(sk.dp.aggregate(0.7, FAINT)), gradients, numbers=numbers, check=False)
    assert_close(actual, expected, rtol=0, atol=0.7 * 2**-11)


@pytest.mark.slow
@pytest.mark.parametrize("margin", [training._MARGIN, 1.01])
def test_no_example_adds_more_than_the_radius(margin, monkeypatch):
    """Not even if the floats clip too little. Otherwise only one that floats cannot measure is lost."""
    monkeypatch.setattr(training, "_MARGIN", margin)
    rows = grid(2, 60, 50) * np.float32(10) ** np.linspace(-1, 17, 60, dtype=np.float32)[:, None]
    rows[-4:, 0] = [np.nan, np.inf, -np.inf, 3e38]

    def alone(row):
        return step("", lambda row: training.clipped_sum(row[None], 1.0, 1 << 24).astype(np.int32), row)

    norms = np.linalg.norm(sk.secure(jax.vmap(alone), check=False)(rows).astype(float), axis=1) / 2**24
    assert norms.max() <= 1 and not norms[-4:].any()
    assert margin > 1 or norms[2:-4].min() > 0.999


@pytest.mark.slow
def test_the_noise_has_one_and_a_half_times_the_variance():
    mean = sk.secure(aggregated(sk.dp.aggregate(3, 1.1)), check=False)(np.zeros((2, 10_000), np.float32))
    assert are_alike(np.round(mean * 2 * 1e4).astype(int), opendp_noise("gaussian", 3.3e4 * 1.5**0.5, 10_000))


@pytest.mark.slow
@pytest.mark.parametrize("numbers", [pytest.param("float", marks=pytest.mark.thorough), "fixed"])
def test_a_loop_trains_as_optax_does_but_for_its_noise(numbers):
    x = grid(3, 32, 3)
    y = (x @ np.float32([2, -1, 0]) > 0).astype(np.float32)

    def trained(aggregate):
        optimiser = optax.chain(aggregate, optax.sgd(0.5))
        slopes = jax.vmap(
            jax.grad(lambda w, x, y: optax.sigmoid_binary_cross_entropy(x @ w, y)), (None, 0, 0)
        )

        def train(x, y):
            def one_step(carry, _):
                updates, state = optimiser.update(slopes(carry[0], x, y), carry[1])
                return (optax.apply_updates(carry[0], updates), state), None

            start = jnp.full(3, 0.1)
            return jax.lax.scan(one_step, (start, optimiser.init(start)), None, 3)[0][0]

        return train

    expected = trained(optax.contrib.differentially_private_aggregate(0.5, 0, 0))(x, y)
    assert_close(run_securely(trained(sk.dp.aggregate(0.5, FAINT)), x, y, numbers=numbers), expected)


@pytest.mark.parametrize("gradients", [np.float32(1), [np.ones(2, "f"), np.ones(3, "f")], np.ones(2, "i")])
def test_gradients_need_a_batch(gradients):
    with pytest.raises(sk.UnsupportedError, match="first axis"):
        sk.secure(aggregated(sk.dp.aggregate(1, 1)))(gradients)


@pytest.mark.parametrize("transform", [lambda f: f, jax.jit])
def test_it_does_not_run_in_the_clear(transform):
    with pytest.raises(sk.UnsupportedError, match="only inside"):
        transform(aggregated(sk.dp.aggregate(1, 1)))(np.ones((2, 2), np.float32))


@pytest.mark.slow
def test_epsilon_is_opendps_for_a_replaced_example():
    dp = pytest.importorskip("opendp.prelude")
    dp.enable_features("contrib")
    one = dp.m.make_gaussian(dp.atom_domain(T=int), dp.absolute_distance(T=int), 8000.0)
    theirs = dp.c.make_zCDP_to_approxDP(dp.c.make_composition([one] * 10)).map(2000).epsilon(1e-5)
    assert theirs <= sk.dp.training_epsilon(8, epochs=10, delta=1e-5) <= theirs * 1.001
