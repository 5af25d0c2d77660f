"""loans.py, with a model that is trained by hand: gradient descent over partitions, in fixed point.

It takes the same files and arguments.

    spu-kernels run examples/descent.py --data loans
    EXAMPLE=descent docker compose -f deploy/dask.yml up
"""

import runpy
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

import spu_kernels as sk

LEARNING_RATE = 2.0


def features(borrowers, loans):
    """In fixed point, whose sums are free, and in units that make them about 1."""
    income = sk.fixed(borrowers["income"])
    columns = [(borrowers["age"] - 50) / 20, (income - 50_000) / 25_000, (loans["debt"] - 30_000) / 20_000]
    return jnp.column_stack(columns), loans["failed"]


def gradient(rows, weights):
    x, failed = rows
    errors = jax.nn.sigmoid(x @ weights[1:] + weights[0]) - failed
    return jnp.append(errors.sum(), errors @ x), len(x)


def descend(weights, total, count):
    return weights - total * (LEARNING_RATE / count)


def train(mpc, borrowers, loans, epochs: int) -> str:
    rows = borrowers.map_partitions(features, loans).persist()
    weights = mpc.input("bob", lambda: np.zeros(4, np.float32))
    for _ in range(epochs):
        total, count = rows.map_partitions(gradient, weights).sum()
        weights = mpc.run(descend, weights, total, int(mpc.reveal(count)))
    return " ".join(f"{weight:.5f}" for weight in mpc.reveal(weights))


if __name__ == "__main__":
    runpy.run_path(str(Path(__file__).with_name("loans.py")))["main"](train, epochs=10, numbers="fixed")
