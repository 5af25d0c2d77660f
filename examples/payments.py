"""A card scheme and a bank join more rows than one machine would hold.

Alice has payments, each with its card and amount. Bob has each card's limit and balance. A card may have many
payments or none, and some payments have another bank's card or no card. Their Parquet files are in no common
order, and are made up. Needs the `dask` extra.

    python examples/payments.py --data payments --write-sample alice bob
    spu-kernels run examples/payments.py --data payments      # simulated, one partition after another
    EXAMPLE=payments docker compose -f deploy/dask.yml up     # a Dask cluster for each party
"""

import argparse
import contextlib
import time
from pathlib import Path

import distributed
import numpy as np
import pandas as pd

import spu_kernels as sk

TOTALS = {
    "payments": ("amount", "size"),
    "spent": ("amount", "sum"),
    "balances": ("balance", "sum"),
    "over": ("over", "sum"),
}


def sample(party: str, number: int, rows: int, files: int) -> pd.DataFrame:
    """One of a party's files. In all, each party has so many rows."""
    random, count = np.random.default_rng([number, party == "bob"]), rows // files
    if party == "bob":
        cells = {"limit": random.integers(5000, size=count), "balance": random.integers(9000, size=count)}
        return pd.DataFrame({"card": 4 * 10**15 + number + files * np.arange(count), **cells})
    # The busiest of ten million cards has about 3,000 payments.
    cards = pd.Series(4 * 10**15 + (1.2 * rows * random.random(count) ** 2).astype(np.int64), dtype="Int64")
    cells = {"amount": random.integers(3000, size=count), "online": random.random(count) < 0.4}
    return pd.DataFrame({"card": cards.mask(random.random(count) < 0.05), **cells})


def write_sample(folder: Path, party: str, rows: int, files: int) -> None:
    (folder / party).mkdir(parents=True, exist_ok=True)
    for old in (folder / party).glob("sample-*.parquet"):
        old.unlink()
    for number in range(files if party in ("alice", "bob") else 0):
        sample(party, number, rows, files).to_parquet(folder / party / f"sample-{number:05}.parquet")


def with_excess(table):
    return table.assign(over=lambda t: t["online"] & (t["amount"] > t["limit"]))


def analyse(mpc, workers, data: Path):
    payments = workers.table("alice", lambda: sorted(data.glob("alice/*.parquet")))
    cards = workers.table("bob", lambda: sorted(data.glob("bob/*.parquet")))
    yield "Shared", f"{payments.npartitions} and {cards.npartitions} partitions"

    both = payments.join(cards, "card", validate="many_to_one")
    yield "Joined", f"{both.npartitions} partitions"

    totals = mpc.reveal(both.map_partitions(with_excess).agg(**TOTALS))
    yield "Totals", " ".join(f"{name}={totals[name][0]}" for name in TOTALS)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, required=True, help="has a folder of files for each owner")
    parser.add_argument("--scheduler", help="the address of this party's own Dask scheduler")
    parser.add_argument("--shares", help="a folder that all of this party's workers reach")
    parser.add_argument(
        "--write-sample", nargs="+", default=[], metavar="PARTY", help="write files, and stop"
    )
    parser.add_argument("--rows", type=int, default=400_000, help="of each party's sample")
    parser.add_argument("--files", type=int, default=4, help="of each party's sample")
    given = parser.parse_args()
    for party in given.write_sample:
        write_sample(given.data, party, given.rows, given.files)
    if given.write_sample:
        return

    cluster = distributed.Client(given.scheduler) if given.scheduler else contextlib.nullcontext()
    with cluster as client, sk.session() as mpc, sk.dask.Workers(mpc, client, folder=given.shares) as workers:
        began = time.monotonic()
        for label, result in analyse(mpc, workers, given.data):
            print(
                f"{label}, after {time.monotonic() - began:.1f} s and {mpc.traffic.bytes:,} bytes: {result}"
            )


if __name__ == "__main__":
    main()
