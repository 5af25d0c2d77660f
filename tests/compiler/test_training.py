"""An unmodified Flax model, trained by Optax's Adam with its default settings."""

import jax
import numpy as np
import pytest

import spu_kernels as sk

nn = pytest.importorskip("flax.linen")
optax = pytest.importorskip("optax")
datasets = pytest.importorskip("sklearn.datasets")

pytestmark = pytest.mark.slow
STEPS, BATCH = 100, 32
every_seed = pytest.mark.parametrize(
    ("seed", "steps"),
    [(0, 20), *(pytest.param(seed, STEPS, marks=pytest.mark.thorough) for seed in range(5))],
)
ADAM = optax.adam(1e-3)


class Classifier(nn.Module):
    @nn.compact
    def __call__(self, images):
        return nn.Dense(10)(nn.relu(nn.Dense(32)(images)))


def loss(weights, images, labels):
    return optax.softmax_cross_entropy_with_integer_labels(Classifier().apply(weights, images), labels).mean()


@jax.jit
def step(weights, moments, images, labels):
    value, gradient = jax.value_and_grad(loss)(weights, images, labels)
    updates, moments = ADAM.update(gradient, moments)
    return optax.apply_updates(weights, updates), moments, value


@jax.jit
def step_with_a_float_optimiser(weights, moments, images, labels):
    value, gradient = jax.value_and_grad(loss)(weights, images, labels)
    updates, moments = ADAM.update(sk.floating(gradient), moments)
    return optax.apply_updates(weights, sk.fixed(updates)), moments, value


def batches(seed):
    images, labels = datasets.load_digits(return_X_y=True)
    rows = np.random.default_rng(seed).integers(0, len(labels), (STEPS, BATCH))
    return list(zip(images[rows].astype(np.float32) / 16, labels[rows].astype(np.int32)))


def loss_ratios(seed, steps, secure_step, **options):
    """The loss on shares over plain JAX's, at each step."""
    weights = Classifier().init(jax.random.key(seed), np.zeros((1, 64), np.float32))
    plain, ratios = (weights, ADAM.init(weights)), []
    with sk.simulate(**options) as mpc:
        shared = mpc.input("bob", lambda: plain, like=plain)
        for batch in batches(seed)[:steps]:
            *shared, secure = mpc.run(secure_step, *shared, *mpc.input("alice", lambda batch=batch: batch))
            *plain, value = step(*plain, *batch)
            ratios.append(mpc.reveal(secure) / value)
    print(f"seed {seed}: off by {abs(np.array(ratios) - 1).max():.1e}; at the end, {ratios[-1] - 1:.1e}")
    return np.array(ratios)


@every_seed
def test_the_default_follows_jaxs_loss_at_every_step(seed, steps):
    assert abs(loss_ratios(seed, steps, step, check=False) - 1).max() <= 0.01


@every_seed
def test_a_float_optimiser_beside_a_fixed_point_network(seed, steps):
    assert (
        abs(loss_ratios(seed, steps, step_with_a_float_optimiser, numbers="fixed", check=False)[-1] - 1)
        <= 0.02
    )


def test_an_epsilon_that_encodes_as_zero_is_explained():
    with pytest.raises(sk.RangeError, match=r'eps.*numbers="float".*sk.floating'):
        loss_ratios(0, STEPS, step, numbers="fixed")
