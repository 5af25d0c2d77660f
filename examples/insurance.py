"""A bank and an insurer analyse the customers that they share, and never learn who those are.

Alice has customers.csv: an id, a region, an age and an income in dollars. Bob has claims.csv: an id, a
premium, and whether a claim was made. Both files are made up. The parties learn some statistics by region,
and a model of who claims.

    spu-kernels run examples/insurance.py            # simulated
    spu-kernels run --local examples/insurance.py    # three processes
"""

import argparse
from pathlib import Path

import spu_kernels as sk

FEATURES = ["age", "income", "premium"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--epochs", type=int, default=9, help="the steps of Newton's method")
    parser.add_argument("--data", type=Path, default=Path(__file__).parent / "data", help="the files' folder")
    arguments = parser.parse_args()

    with sk.session() as mpc:
        customers = mpc.table("alice", arguments.data / "customers.csv")
        claims = mpc.table("bob", arguments.data / "claims.csv")
        both = customers.join(claims, on="id", validate="one_to_one")
        regions = both.group_by("region").agg(
            customers=("id", "count"), income=("income", "median"), claim_rate=("claimed", "mean")
        )
        print(mpc.reveal(regions).to_string(index=False))
        model = sk.learn.LogisticRegression(max_iter=arguments.epochs).fit(both, "claimed", FEATURES)
        print(mpc.reveal(model.summary()).to_string(index=False, float_format="%.5g"))
        print(f"{mpc.traffic.rounds:,} rounds, {mpc.traffic.bytes / 1e6:.1f} MB")


if __name__ == "__main__":
    main()
