"""Measures the examples on Dask clusters, and rewrites the tables in docs/dask.md.

python -m benchmarks.partitions [sizes] [links] [join] [billion]

All but the last need Docker, iproute2 and root.
"""

import re
import sys
import tempfile
from collections.abc import Callable
from typing import Any

import numpy as np

import spu_kernels as sk
from benchmarks import containers, loans, payments
from benchmarks.pages import rewrite
from benchmarks.processes import GIB

PARTITION_ROWS = 100_000
SIZES, LINK_PARTITIONS, MEGABITS = (20, 200), 16, 100
JOIN_SIZES = 10, 100


def _on_one_machine(partitions: int) -> int:
    """The bytes of the same script, as three processes with no Dask cluster."""
    with tempfile.TemporaryDirectory() as folder:
        sample = (
            "--write-sample",
            "alice",
            "bob",
            "--rows",
            partitions * PARTITION_ROWS,
            "--files",
            partitions,
        )
        containers.output(sys.executable, loans.EXAMPLE, "--data", folder, *sample)
        command = sys.executable, "-m", "spu_kernels", "run", "--local", loans.EXAMPLE, "--data", folder
        return int(re.findall(r"and (\S+) bytes", containers.output(*command))[-1].replace(",", ""))


def _jobs(settings: list[dict[str, int]]) -> list[dict[str, Any]]:
    results = []
    with containers.checkout() as folder, loans.clusters(folder) as compose:
        for own in settings:
            results.append(loans.Job(compose, rows=own["files"] * PARTITION_ROWS, **own).finish())
            print(own, results[-1], file=sys.stderr, flush=True)
    return results


def sizes() -> list[str]:
    lines = [
        "| Rows | Partitions | Seconds | GB counted | GB on the wire | Largest worker, GiB "
        "| Error of the statistics | Error of the weights |\n|--:|--:|--:|--:|--:|--:|--:|--:|"
    ]
    results = _jobs([{"files": count} for count in SIZES])
    for count, x in zip(SIZES, results):
        lines.append(
            f"| {count * PARTITION_ROWS:,} | {count} | {x['seconds']:,.0f} | {x['bytes'] / 1e9:.1f} "
            f"| {x['wire'] / 1e9:.1f} | {x['peak'] / GIB:.2f} | {x['statistics_error']:.0e} "
            f"| {x['weights_error']:.0e} |"
        )
    alone = _on_one_machine(SIZES[0])
    counted, wire = (results[0][name] / alone for name in ("bytes", "wire"))
    return [
        *lines,
        f"\nWith no cluster, the first job counts {alone / 1e9:.1f} GB. Workers count {counted:.3f} times "
        f"that, and put {wire:.3f} times that on the wire.",
    ]


def links() -> list[str]:
    results = _jobs([{"files": LINK_PARTITIONS, "workers": count, "megabits": MEGABITS} for count in (1, 2)])
    one, two = (each["seconds"] for each in results)
    return [
        f"With each worker's link held to {MEGABITS} Mbit/s, {LINK_PARTITIONS * PARTITION_ROWS:,} rows take "
        f"{one:.0f} s on one worker a party and {two:.0f} s on two: {one / two:.2f} times as fast."
    ]


def join() -> list[str]:
    lines = [
        "| Rows a side | Partitions | Seconds to share | Seconds to join | Bytes a row, to join "
        "| Largest worker, GiB |\n|--:|--:|--:|--:|--:|--:|"
    ]
    with containers.checkout() as folder, loans.clusters(folder) as compose:
        for count in JOIN_SIZES:
            x = payments.Job(compose, rows := count * PARTITION_ROWS, count).finish()
            lines.append(
                f"| {rows:,} | {count} | {x['sharing_seconds']:,.0f} | {x['joining_seconds']:,.0f} "
                f"| {x['joining_bytes'] / rows:,.0f} | {x['peak'] / GIB:.2f} |"
            )
    return lines


def billion(workers: int = 100) -> list[str]:
    example = loans.names()
    frame, weights = example["sample"](0, PARTITION_ROWS), np.zeros(4, np.float32)
    with sk.simulate(numbers="fixed", check=False) as mpc:
        borrowers, lent = (
            mpc.table(
                owner,
                lambda own=own: frame[own],
                types={"region": example["REGIONS"]} if "region" in own else {},
            )
            for owner, own in example["COLUMNS"].items()
        )
        rows = mpc.run(example["features"], borrowers, lent)
    statistics = {"mean": ("income", "mean"), "variance": ("income", "var")}
    steps: dict[str, tuple[int, Callable[..., Any], Any]] = {
        "Means and variances": (1, lambda x: x.group_by("region").agg(**statistics), [borrowers]),
        "Features": (1, example["features"], [borrowers, lent]),
        "Ten steps": (10, example["gradient"], [rows, weights]),
    }
    lines = ["| Predicted | TB | Minutes |\n|---|--:|--:|"]
    for label, (times, function, arguments) in steps.items():
        cost, runs = sk.cost(function, *arguments, numbers="fixed"), times * 10**9 / PARTITION_ROWS
        minutes = cost.seconds(sk.Network(0.005, 1e9)) * runs / workers / 60
        lines.append(f"| {label} | {cost.bytes * runs / 1e12:.2f} | {minutes:.1f} |")
    return lines


if __name__ == "__main__":
    for section in (sizes, links, join, billion):
        if section.__name__ in (sys.argv[1:] or [section.__name__]):
            rewrite("dask.md", section.__name__, section())
