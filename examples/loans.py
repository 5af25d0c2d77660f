"""A bank and a credit bureau analyse more loans than one machine would hold.

Alice has the region, age and income of each borrower. Bob has the debt, and whether the loan failed. Their
Parquet files have the same borrowers in the same order, and are made up. Needs the `dask` extra.

    python examples/loans.py --data loans --write-sample alice bob
    spu-kernels run examples/loans.py --data loans            # simulated, one partition after another
    docker compose -f deploy/dask.yml up                      # a Dask cluster for each party
"""

import argparse
import contextlib
import time
from pathlib import Path

import distributed
import numpy as np
import pandas as pd

import spu_kernels as sk

REGIONS = ["north", "east", "south", "west"]
COLUMNS = {"alice": ["region", "age", "income"], "bob": ["debt", "failed"]}
FEATURES = ["age", "income", "debt"]


def sample(number: int, rows: int) -> pd.DataFrame:
    random = np.random.default_rng(number)
    region, age = random.integers(len(REGIONS), size=rows), random.integers(18, 80, rows)
    income, debt = random.lognormal(10.5 + region / 8, 0.4), random.integers(60_000, size=rows)
    failed = random.logistic(size=rows) < debt / 30_000 - income / 40_000 - age / 100
    cells = {"region": np.take(REGIONS, region), "age": age, "income": income, "debt": debt, "failed": failed}
    return pd.DataFrame(cells)


def write_sample(folder: Path, party: str, rows: int, files: int) -> None:
    (folder / party).mkdir(parents=True, exist_ok=True)
    for old in (folder / party).glob("sample-*.parquet"):
        old.unlink()
    for number in range(files if party in COLUMNS else 0):
        sample(number, rows // files)[COLUMNS[party]].to_parquet(
            folder / party / f"sample-{number:05}.parquet"
        )


def side_by_side(borrowers, loans):
    return borrowers.assign(debt=loans["debt"], failed=loans["failed"])


def train(mpc, borrowers, loans, steps: int) -> str:
    both = borrowers.map_partitions(side_by_side, loans)
    model = sk.learn.LogisticRegression(max_iter=steps).fit(both, "failed", FEATURES)
    return "\n" + mpc.reveal(model.summary()).to_string(index=False, float_format="%.7g")


def analyse(mpc, workers, data: Path, train, epochs: int):
    def table(owner, **options):
        return workers.table(owner, lambda: sorted((data / owner).glob("*.parquet")), **options)

    borrowers, loans = table("alice", types={"region": REGIONS}), table("bob")
    yield "Shared", f"{borrowers.npartitions} partitions"

    regions = borrowers.group_by("region").agg(mean=("income", "mean"), variance=("income", "var"))
    yield "Income", "\n" + mpc.reveal(regions).to_string(index=False, float_format="%.7g")

    yield "Weights", train(mpc, borrowers, loans, epochs)


def main(train=train, epochs: int = 6, **options) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, required=True, help="has a folder of files for each owner")
    parser.add_argument("--epochs", type=int, default=epochs, help="the steps of training")
    parser.add_argument("--scheduler", help="the address of this party's own Dask scheduler")
    parser.add_argument("--shares", help="a folder that all of this party's workers reach")
    parser.add_argument("--write-sample", nargs="+", metavar="PARTY", help="write their files, and stop")
    parser.add_argument("--rows", type=int, default=400_000, help="of the sample")
    parser.add_argument("--files", type=int, default=4, help="of the sample")
    arguments = parser.parse_args()
    if arguments.write_sample:
        for party in arguments.write_sample:
            write_sample(arguments.data, party, arguments.rows, arguments.files)
        return

    with (
        distributed.Client(arguments.scheduler)
        if arguments.scheduler
        else contextlib.nullcontext() as client,
        sk.session(**options) as mpc,
        sk.dask.Workers(mpc, client, folder=arguments.shares) as workers,
    ):
        began = time.monotonic()
        for label, result in analyse(mpc, workers, arguments.data, train, arguments.epochs):
            print(
                f"{label}, after {time.monotonic() - began:.1f} s and {mpc.traffic.bytes:,} bytes: {result}"
            )


if __name__ == "__main__":
    main()
