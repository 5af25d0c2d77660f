"""Two organisations train one classifier on columns that neither may show the other.

Alice holds 15 measurements of each tumour. Bob holds the other 15 and the diagnosis, in the same order
of rows. Carol is the helper and holds nothing. They learn the model's accuracy, and nothing else.

    spu-kernels run examples/breast_cancer.py            # simulated
    spu-kernels run --local examples/breast_cancer.py    # three processes
"""

import argparse
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

import spu_kernels as sk

COLUMNS = {"alice": slice(0, 15), "bob": slice(15, 31)}  # the last is the diagnosis
TRAINING_ROWS = 450
LEARNING_RATE = 1.0


def sample(party: str) -> np.ndarray:
    """A party's columns of scikit-learn's breast-cancer data."""
    from sklearn.datasets import load_breast_cancer

    return np.column_stack(load_breast_cancer(return_X_y=True))[:, COLUMNS[party]]


def read(party: str, folder: Path | None) -> dict[str, np.ndarray]:
    """Runs at `party` alone. Scaling its own columns needs nobody else."""
    table = np.loadtxt(folder / f"{party}.csv", delimiter=",") if folder else sample(party)
    features = table[:, :15]
    training = features[:TRAINING_ROWS]
    data = {"features": ((features - training.mean(0)) / training.std(0)).astype(np.float32)}
    return data | {"labels": table[:, 15].astype(np.float32)} if party == "bob" else data


def join(alice, bob, rows: slice):
    ones = jnp.ones((len(bob["labels"]), 1))
    return jnp.hstack([alice["features"], bob["features"], ones])[rows], bob["labels"][rows]


def train(alice, bob, epochs: int):
    """Logistic regression by gradient descent."""
    x, y = join(alice, bob, slice(TRAINING_ROWS))

    def step(_, weights):
        errors = jax.nn.sigmoid(x @ weights) - y
        return weights - (errors @ x) * (LEARNING_RATE / len(y))

    return jax.lax.fori_loop(0, epochs, step, jnp.zeros(x.shape[1]))


def score(alice, bob, weights):
    x, y = join(alice, bob, slice(TRAINING_ROWS, None))
    return jnp.mean((x @ weights > 0) == (y > 0.5))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--epochs", type=int, default=20)
    parser.add_argument("--data", type=Path, help="read PARTY.csv from this folder, not scikit-learn's data")
    parser.add_argument(
        "--write-sample", metavar="PARTY", help="write that file from scikit-learn's, and stop"
    )
    arguments = parser.parse_args()
    if party := arguments.write_sample:
        if party in COLUMNS:
            np.savetxt((arguments.data or Path()) / f"{party}.csv", sample(party), "%g", ",")
        return

    with sk.session(numbers="fixed") as mpc:
        alice = mpc.input("alice", lambda: read("alice", arguments.data))
        bob = mpc.input("bob", lambda: read("bob", arguments.data))
        print(f"Training for {arguments.epochs} epochs")
        weights = mpc.run(lambda alice, bob: train(alice, bob, arguments.epochs), alice, bob)
        accuracy = mpc.reveal(mpc.run(score, alice, bob, weights))
        print(f"Accuracy on held-out rows: {accuracy:.3f}")
        print(f"{mpc.traffic.rounds:,} rounds, {mpc.traffic.bytes / 1e6:.1f} MB")


if __name__ == "__main__":
    main()
