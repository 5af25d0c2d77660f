"""Label Alice's handwritten digits with Bob's convolutional network.

Alice never sees the weights, Bob never sees the images, and only Alice learns the labels. Carol, the
helper, sees none of these. Needs scikit-learn.
"""

import functools
import time

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import spu_kernels as sk

TEST_IMAGES = 360
KERNEL_SHAPES = (3, 3, 1, 16), (3, 3, 16, 32), (128, 10)
STEPS, BATCH, LEARNING_RATE, MOMENTUM = 600, 64, 0.05, 0.9


def logits(images, weights):
    *convolutions, (matrix, last_bias) = weights
    x = images
    for kernel, bias in convolutions:
        x = lax.conv_general_dilated(x, kernel, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC"))
        x = lax.reduce_window(x, -jnp.inf, lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")
        x = jax.nn.relu(x + bias)
    return x.reshape(len(x), -1) @ matrix + last_bias


def predict(images, weights):
    """Ordinary JAX. This is the function that runs on secret shares."""
    return jnp.argmax(logits(images, weights), axis=1)


@functools.cache
def digits():
    """Images and labels: Bob's for training, and others that are Alice's."""
    pixels, labels = load_digits(return_X_y=True)
    images = (pixels / 16).astype(np.float32).reshape(-1, 8, 8, 1)
    bobs, alices = train_test_split(np.arange(len(labels)), test_size=TEST_IMAGES, random_state=0)
    return {"bob": (images[bobs], labels[bobs]), "alice": (images[alices], labels[alices])}


@functools.cache
def train():
    """Bob trains in the clear, on his own images."""
    images, labels = digits()["bob"]
    random = np.random.default_rng(0)

    def new_layer(shape):
        kernel = random.normal(scale=np.sqrt(2 / np.prod(shape[:-1])), size=shape)
        return jnp.float32(kernel), jnp.zeros(shape[-1], jnp.float32)

    def loss(weights, images, labels):
        return -jax.nn.log_softmax(logits(images, weights))[jnp.arange(BATCH), labels].mean()

    @jax.jit
    def step(weights, velocity, images, labels):
        velocity = jax.tree.map(
            lambda v, g: MOMENTUM * v + g, velocity, jax.grad(loss)(weights, images, labels)
        )
        return jax.tree.map(lambda w, v: w - LEARNING_RATE * v, weights, velocity), velocity

    weights = [new_layer(shape) for shape in KERNEL_SHAPES]
    velocity = jax.tree.map(jnp.zeros_like, weights)
    for batch in random.integers(len(images), size=(STEPS, BATCH)):
        weights, velocity = step(weights, velocity, images[batch], labels[batch])
    return weights


def main():
    with sk.session() as mpc:
        images = mpc.input("alice", lambda: digits()["alice"][0])
        weights = mpc.input("bob", train)
        began = time.perf_counter()
        labels = mpc.reveal(mpc.run(predict, images, weights), to="alice")
        seconds = time.perf_counter() - began

        if mpc.is_local("alice"):
            own_images, truth = digits()["alice"]
            # Alice can check this only because the demo's training set is public: she trains again.
            plain = predict(own_images, train())
            print(f"Alice learned the labels of her {len(labels)} images, starting {labels[:10]}")
            print(f"accuracy                  {np.mean(labels == truth):.1%}")
            print(f"agreement with plain JAX  {np.mean(labels == plain):.1%}")
            print(f"rounds                    {mpc.traffic.rounds}")
            print(f"bytes                     {mpc.traffic.bytes:,}")
            print(f"time, with compilation    {seconds:.1f} s")


if __name__ == "__main__":
    main()
