"""A bank and an insurer analyse the customers that they share, and never learn who those are.

Alice has customers.csv: an id, a region, an age and an income in dollars. Bob has claims.csv: an id, a
premium, and whether a claim was made. Both files are made up. The parties learn some statistics by region,
and a model of who claims.

    spu-kernels run examples/insurance.py            # simulated
    spu-kernels run --local examples/insurance.py    # three processes
"""

import argparse
from pathlib import Path

import jax
import jax.numpy as jnp

import spu_kernels as sk

FEATURES = ("age", "income", "premium")
LEARNING_RATE = 2.0


def fit(features, labels, used, epochs: int):
    """Logistic regression on the rows that are `used`: a weight for each feature's unit, and an intercept."""
    rows = used[:, None]
    mean, deviation = features.mean(0, where=rows), features.std(0, where=rows)
    x = jnp.column_stack([jnp.where(rows, (features - mean) / deviation, 0), used])
    rate = LEARNING_RATE / used.sum()

    def step(_, weights):
        return weights - rate * ((jax.nn.sigmoid(x @ weights) - labels) @ x)

    weights = jax.lax.fori_loop(0, epochs, step, jnp.zeros(x.shape[1]))
    slopes = weights[:-1] / deviation
    return slopes, weights[-1] - slopes @ mean


def train(table, epochs: int):
    complete = table.dropna([*FEATURES, "claimed"])
    features = complete.array(FEATURES, fill=0.0)
    return fit(features, complete.array("claimed", fill=0.0), complete.present, epochs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--epochs", type=int, default=20)
    parser.add_argument("--data", type=Path, default=Path(__file__).parent / "data", help="the files' folder")
    arguments = parser.parse_args()

    with sk.session() as mpc:
        customers = mpc.table("alice", arguments.data / "customers.csv")
        claims = mpc.table("bob", arguments.data / "claims.csv")
        both = customers.join(claims, on="id")
        regions = both.group_by("region").agg(
            customers=("id", "count"), income=("income", "median"), claim_rate=("claimed", "mean")
        )
        print(mpc.reveal(regions).to_string(index=False))
        slopes, intercept = mpc.reveal(mpc.run(train, both, arguments.epochs))
        for name, weight in zip([*FEATURES, "intercept"], [*slopes, intercept]):
            print(f"Weight of {name}: {weight:.5g}")
        print(f"{mpc.traffic.rounds:,} rounds, {mpc.traffic.bytes / 1e6:.1f} MB")


if __name__ == "__main__":
    main()
