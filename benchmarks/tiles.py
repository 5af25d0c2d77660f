"""Measures runs within a `memory` option, and rewrites the tables in docs/large-data.md.

python -m benchmarks.tiles [peaks] [overheads]
"""

import sys
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import spu_kernels as sk
from benchmarks import processes
from benchmarks.our_side import PARTIES
from benchmarks.pages import rewrite
from benchmarks.processes import GIB, Group, Party
from benchmarks.suites import WAN_DELAY, WAN_RATE
from benchmarks.yardstick.relay import Relay
from spu_kernels.deploy.cluster import Cluster, loopback_addresses, trial_cluster

MEMORY, HUGE, LARGE = 1 << 28, 100_000_000, 10_000_000
PROGRAMS: dict[str, Callable[[Any], Any]] = {
    "ReLU": jax.nn.relu,
    "sum": jnp.sum,
    "sum of ReLU": lambda x: jax.nn.relu(x).sum(),
}
_PATTERN = np.arange(-499, 501, dtype=np.float32) / 4


class _OurParty(Party):
    def __init__(self, cluster: Cluster, name: str, listen: str, memory: int | None) -> None:
        options = {"listen": listen, "timeout": processes.SECONDS_LIMIT, "memory": memory, "numbers": "fixed"}
        self._mpc = sk.connect(cluster, party=name, **options)

    def forget(self) -> None:
        self._result = None

    def share(self, size: int) -> None:
        self._input = self._mpc.input("alice", lambda: np.resize(_PATTERN, size))

    def run(self, name: str) -> Any:
        before = self._mpc.traffic
        self._result = self._mpc.run(PROGRAMS[name], self._input)
        return self._mpc.traffic - before

    def share_bytes(self) -> int:
        """Of the input and the result. An array of zeros that was never written takes none."""
        arrays = [
            x for value in (self._input, self._result) for own in value._stored.shares.values() for x in own
        ]
        return sum(x.nbytes for x in arrays if x is not None and x.any())

    def check(self, name: str) -> None:
        if (result := self._mpc.reveal(self._result, to="bob")) is not None:
            wanted, repeats = PROGRAMS[name](_PATTERN), len(self._input) // len(_PATTERN)
            if not np.allclose(
                result.reshape(-1, wanted.size), wanted if wanted.ndim else float(wanted) * repeats
            ):
                raise AssertionError(f"{name} is wrong")


def _parties(memory: int | None, relay: Relay | None = None) -> Group:
    listening = loopback_addresses(PARTIES)
    cluster = trial_cluster({name: processes.through(relay, at) for name, at in listening.items()})
    return Group(_OurParty, [(cluster, name, listening[name], memory) for name in PARTIES])


def peaks() -> list[str]:
    lines = ["| Program | Seconds | Peak GiB | Shares, GiB | Peak less shares, GiB |\n|---|--:|--:|--:|--:|"]
    for name in PROGRAMS:
        with _parties(MEMORY) as parties:
            parties.call("share", HUGE)
            _, seconds = parties.timed("run", name)
            peak = np.array(parties.memory("VmHWM")) / GIB
            shares = np.array(parties.call("share_bytes")) / GIB
            parties.call("check", name)
        cells = (", ".join(f"{x:.2f}" for x in each) for each in (peak, shares, peak - shares))
        lines.append(f"| {name} | {seconds:.1f} | {' | '.join(cells)} |")
        print(lines[-1], flush=True)
    return lines


def overheads(name: str = "ReLU") -> list[str]:
    lines = ["| `memory` | Rounds | MB | Seconds | Against no limit |\n|---|--:|--:|--:|--:|"]
    times = []
    for memory in (None, MEMORY, MEMORY // 4):
        with _parties(memory, relay := Relay()) as parties:
            parties.call("share", LARGE)
            parties.call("run", name)
            parties.call("check", name)
            relay.delay, relay.rate = WAN_DELAY, WAN_RATE
            traffic, seconds = parties.timed("run", name)
        times.append(seconds)
        lines.append(
            f"| {f'{memory >> 20} MiB' if memory else 'none'} | {traffic.rounds} | {traffic.bytes / 1e6:.0f} "
            f"| {seconds:.1f} | {seconds / times[0]:.2f} |"
        )
        print(lines[-1], flush=True)
    return lines


if __name__ == "__main__":
    for section in (peaks, overheads):
        if section.__name__ in (sys.argv[1:] or [section.__name__]):
            rewrite("large-data.md", section.__name__, section())
