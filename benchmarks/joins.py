"""Measures joins, groups and intersections, and rewrites the tables in docs/tables.md.

python -m benchmarks.joins [sizes] [pair] [types] [intersection]

The last needs the `spu` and `tables` extras.
"""

import statistics
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import spu_kernels as sk
from benchmarks import processes
from benchmarks.our_side import OWNERS, PARTIES
from benchmarks.pages import rewrite
from benchmarks.processes import GIB, Group, Party
from benchmarks.yardstick.relay import Relay
from spu_kernels.deploy.cluster import Cluster, loopback_addresses, trial_cluster

SIZES, IDS = (10_000, 100_000, 1_000_000), 1_000_000
TIMED_RUNS = 3
JOINS = {"one to one": "one_to_one", "many to one": "many_to_one", "join": None}


def frame(owner: str, rows: int, columns: int = 5) -> pd.DataFrame:
    """Half of the ids are the other owner's too. Alice's first column has 50 values."""
    side = OWNERS.index(owner)
    generator = np.random.default_rng(side)
    ids = 10**11 + 7 * (generator.permutation(rows) + side * (rows // 2))
    values = {f"{owner}{i}": generator.lognormal(10, 1, rows).astype(np.float32) for i in range(columns)}
    groups = {"alice0": generator.integers(50, size=rows)} if "alice0" in values else {}
    return pd.DataFrame({"id": ids} | values | groups)


class _OurParty(Party):
    def __init__(self, cluster: Cluster, name: str) -> None:
        self._mpc = sk.connect(cluster, party=name, timeout=processes.SECONDS_LIMIT, numbers="fixed")

    def forget(self) -> None:
        self._tables, self._result = [], None

    def share(self, rows: int, columns: int) -> None:
        self._tables = [self._mpc.table(owner, lambda x=owner: frame(x, rows, columns)) for owner in OWNERS]

    def step(self, name: str) -> Any:
        before, (a, b) = self._mpc.traffic, self._tables
        if name in JOINS:
            self._result = a.join(b, on="id", validate=JOINS[name])
        elif name == "group":
            self._result = self._result.group_by("alice0").agg(mean=("bob0", "mean"))
        elif name == "group own":
            self._result = a.group_by("alice0").agg(mean=("alice1", "mean"))
        else:
            self._result = self._mpc.intersect(a, b, on="id", to="alice")
        return self._mpc.traffic - before

    def open(self) -> Any:
        is_shared = hasattr(self._result, "present")
        return self._mpc.reveal(self._result, to="alice") if is_shared else self._result


class _SpuParty(Party):
    def __init__(self, rank: int, addresses: list[str]) -> None:
        from benchmarks.spu_side import link

        self._rank, self._link = rank, link(rank, addresses)

    def forget(self) -> None:
        """It keeps nothing."""

    def intersect(self, folder: str) -> int:
        from spu import psi

        files = {"type": psi.SourceType.SOURCE_TYPE_FILE_CSV}
        protocol = psi.PsiProtocolConfig(
            protocol=psi.parse_protocol("PROTOCOL_RR22"), receiver_rank=0, broadcast_result=False
        )
        source = psi.InputParams(
            **files, path=f"{folder}/{self._rank}.csv", selected_keys=["id"], keys_unique=True
        )
        target = psi.OutputParams(**files, path=f"{folder}/{self._rank}.out", disable_alignment=True)
        join = psi.ResultJoinConfig(type=psi.parse_join_type("JOIN_TYPE_INNER_JOIN"), left_side_rank=0)
        config = psi.PsiExecuteConfig(
            protocol_conf=protocol, input_params=source, output_params=target, join_conf=join
        )
        return psi.psi_execute(config, self._link).intersection_count


def _ours(names: tuple[str, ...] = PARTIES, protocol: str = "masked") -> Group:
    cluster = trial_cluster(loopback_addresses(names), protocol=protocol)
    return Group(_OurParty, [(cluster, name) for name in names])


def _theirs(relay: Relay | None) -> Group:
    listening = list(loopback_addresses(OWNERS).values())
    addresses = [processes.through(relay, address) for address in listening]
    seen = [[*addresses[:rank], own, *addresses[rank + 1 :]] for rank, own in enumerate(listening)]
    return Group(_SpuParty, list(enumerate(seen)))


def _medians(parties: Group, *call: str) -> tuple[Any, float, float]:
    """The first party's answer, the seconds, and the processor's seconds of all parties together."""
    seconds, used = [], []
    for _ in range(TIMED_RUNS):
        before = parties.processor_seconds()
        answer, elapsed = parties.timed(*call)
        seconds.append(elapsed)
        used.append(parties.processor_seconds() - before)
    print(call[0], np.round(seconds, 1), "seconds;", np.round(used, 1), "of the processor", flush=True)
    return answer, statistics.median(seconds), statistics.median(used)


def _steps(sizes: Sequence[int], steps: Sequence[str], *cluster: Any) -> list[str]:
    """Each result is compared with pandas'."""
    lines = ["| Rows a side | Step | Rounds | MB |\n|--:|---|--:|--:|"]
    for rows in sizes:
        own = frame("alice", rows)
        both = own.merge(frame("bob", rows)).sort_values("id", ignore_index=True)
        groups = {"group": (both, "bob0"), "group own": (own, "alice1")}
        with _ours(*cluster) as parties:
            parties.call("share", rows, 5)
            for step in steps:
                traffic, seconds = parties.timed("step", step)
                lines.append(f"| {rows:,} | {step} | {traffic.rounds} | {traffic.bytes / 1e6:,.0f} |")
                peak = max(parties.memory("VmHWM")) / GIB
                print(lines[-1], f"{seconds:.1f} s, and {peak:.1f} GiB a party so far", flush=True)
                result = parties.call("open")[0]
                if step in groups:
                    grouped, column = groups[step]
                    np.testing.assert_allclose(result["mean"], grouped.groupby("alice0")[column].mean(), 1e-6)
                else:
                    pd.testing.assert_frame_equal(result.sort_values("id", ignore_index=True), both)
    return lines


def sizes() -> list[str]:
    return _steps(SIZES, [*JOINS, "group", "group own"])


def pair() -> list[str]:
    return _steps(SIZES[:2], list(JOINS), OWNERS, "two_party")


def types() -> list[str]:
    """By `sk.cost`. Each row may be a group of its own, unless the key has categories."""
    rows, declared = 10_000, ("float32", "decimal[2]", "float64")
    amounts = np.random.default_rng(0).lognormal(10, 1, rows).round(2)
    ledger = pd.DataFrame({"g": np.arange(rows) % 50, "kind": "a", "x": amounts, "y": amounts})
    steps = {
        "`filter` by `x > y`": lambda t: t.filter(lambda t: t["x"] > t["y"]),
        "`assign` of `x + y`": lambda t: t.assign(x=lambda t: t["x"] + t["y"]),
        "`assign` of `x * y`": lambda t: t.assign(x=lambda t: t["x"] * t["y"]),
        "`assign` of `x / y`": lambda t: t.assign(x=lambda t: t["x"] / t["y"]),
        "`sum` by an integer": lambda t: t[["g", "x"]].group_by("g").agg(x=("x", "sum")),
        "`mean` by an integer": lambda t: t[["g", "x"]].group_by("g").agg(x=("x", "mean")),
        "`mean` by a category": lambda t: t[["kind", "x"]].group_by("kind").agg(x=("x", "mean")),
        '`t["x"]` in a run': lambda t: t["x"],
    }
    lines = [f"| | {' | '.join(f'`{each}`' for each in declared)} |\n|---|--:|--:|--:|"]
    with sk.simulate(check=False) as mpc:
        tables = [
            mpc.table("alice", lambda: ledger, types={"x": each, "y": each, "kind": list("abcde")})
            for each in declared
        ]
        for label, step in steps.items():
            costs = [sk.cost(step, table) for table in tables]
            lines.append(f"| {label} | {' | '.join(f'{x.rounds} / {x.bytes // rows:,}' for x in costs)} |")
    return lines


def intersection() -> list[str]:
    with tempfile.TemporaryDirectory() as folder:
        for rank, owner in enumerate(OWNERS):
            frame(owner, IDS, 0).to_csv(Path(folder, f"{rank}.csv"), index=False)
        with _theirs(relay := Relay()) as parties:  # the relay counts bytes, and would slow a timed run
            parties.call("intersect", folder)
        with _theirs(None) as parties:
            count, theirs, used = _medians(parties, "intersect", folder)
    assert count == IDS // 2
    rows = {"SPU's RR22": (relay.bytes, theirs, used)}
    for label, cluster in {"with a helper": (), "between two parties": (OWNERS, "two_party")}.items():
        with _ours(*cluster) as parties:
            parties.call("share", IDS, 0)
            traffic, *times = _medians(parties, "step", "intersect")
            expected = frame("alice", IDS, 0).merge(frame("bob", IDS, 0))
            pd.testing.assert_frame_equal(parties.call("open")[0], expected)
        rows[f"`intersect` {label}"] = traffic.bytes, *times
    return [
        "| | Bytes a row | Seconds | Processor seconds | Seconds / SPU's |\n|---|--:|--:|--:|--:|",
        *(
            f"| {label} | {size / IDS:.0f} | {seconds:.1f} | {used:.1f} | {seconds / theirs:.1f} |"
            for label, (size, seconds, used) in rows.items()
        ),
    ]


if __name__ == "__main__":
    for section in (sizes, pair, types, intersection):
        if section.__name__ in (sys.argv[1:] or [section.__name__]):
            rewrite("tables.md", section.__name__, section())
