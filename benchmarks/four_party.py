"""Counts the cost of the four-party protocol, and rewrites the tables in docs/four-party.md.

python -m benchmarks.four_party
"""

import json
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import spu_kernels as sk
from benchmarks.pages import rewrite
from benchmarks.yardstick.workloads import WORKLOADS

HERE = Path(__file__).parent
COUNT = 10_000


def cell(rounds: float, size: float) -> str:
    return f"{rounds:,.0f} / {size / 1e6:,.1f}"


def workloads() -> list[str]:
    """Beside the figures that the main suite has measured for SPU."""
    measured, rows = json.loads((HERE / "results.json").read_text())["workloads"], {}
    for name in json.loads((HERE / "yardstick/ordinary.json").read_text()):
        (function, args), spu = WORKLOADS[name](), measured[name]["spu"]
        costs = [
            sk.cost(function, *args, protocol=protocol, numbers=numbers)
            for numbers in ("fixed", "float")
            for protocol in ("masked", "four_party")
        ]
        rows[f"`{name}`"] = [(spu["rounds"], spu["bytes"]), *((x.rounds, x.bytes) for x in costs)]
    rows["Median"] = np.median(list(rows.values()), 0)
    return [
        "| Rounds / MB | SPU's ABY3 | Fixed point: masked | four parties | Floats: masked | four parties |",
        "|---|--:|--:|--:|--:|--:|",
        *(f"| {name} | {' | '.join(cell(*x) for x in row)} |" for name, row in rows.items()),
    ]


def inputs() -> list[str]:
    def shared(value: Any, **options: Any) -> str:
        with sk.simulate(check=False, **options) as mpc:
            before = mpc.traffic
            (mpc.table if isinstance(value, pd.DataFrame) else mpc.input)("alice", lambda: value)
            used = mpc.traffic - before
        return f"{used.rounds} / {used.bytes / COUNT:,.0f}"

    whole, real = np.arange(COUNT, dtype=np.int32), np.ones(COUNT, np.float32)
    cases = {
        "int32": (whole, "float"),
        "float32": (real, "float"),
        "float32, in fixed point": (real, "fixed"),
        "A table's row of an int64 and a float32": (
            pd.DataFrame({"id": whole.astype(int), "x": real}),
            "float",
        ),
    }
    return ["| Rounds / bytes each | Masked | Four parties |\n|---|--:|--:|"] + [
        f"| {name} | {shared(x, numbers=numbers)} | {shared(x, numbers=numbers, protocol='four_party')} |"
        for name, (x, numbers) in cases.items()
    ]


if __name__ == "__main__":
    for section in (inputs, workloads):
        rewrite("four-party.md", section.__name__, section())
