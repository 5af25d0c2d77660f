"""What threads gain, and what compiling costs.

`python -m benchmarks.overheads` rewrites that part of the docs.
"""

import itertools
import multiprocessing
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import spu_kernels as sk
from benchmarks import our_side, programs
from benchmarks.__main__ import describe_machine
from benchmarks.pages import rewrite
from benchmarks.processes import Group, Party
from benchmarks.yardstick.workloads import normal
from spu_kernels.deploy.cluster import loopback_addresses, trial_cluster

_TURNS, _COUNT = 21, 5000


def _seconds(call: Callable[[], Any]) -> float:
    began = time.perf_counter()
    call()
    return time.perf_counter() - began


def _in_turns(first: Callable[[], Any], second: Callable[[], Any]) -> tuple[float, float]:
    """Their median seconds. Taking turns gives both the same share of the machine's moods."""
    firsts, seconds = zip(*((_seconds(first), _seconds(second)) for _ in range(_TURNS)))
    return statistics.median(firsts), statistics.median(seconds)


def threads(name: str) -> str:
    program = programs.build(name)
    function = jax.jit(program.function)

    def runner(count: int) -> Callable[[], Any]:
        mpc = sk.simulate(numbers="fixed", check=False, threads=count)
        arguments = [mpc.input(*each) for each in zip(itertools.cycle(our_side.OWNERS), program.loaders)]
        return lambda: mpc.run(function, *arguments)

    one, two = _in_turns(runner(1), runner(2))
    figures = f"{one:.3f} s → {two:.3f} s: {one / two:.2f}×"
    return f"| `{name}` in the simulator, on one thread and on two | {figures} |"


def _model(weights: Any, x: Any) -> Any:
    return jax.nn.softmax(jax.nn.relu(x @ weights[0]) @ weights[1])


def _weights() -> list[np.ndarray]:
    return [normal(0, 30, 64, scale=0.2), normal(1, 64, 10, scale=0.2)]


def changing_rate() -> str:
    @jax.jit
    def step(weights: Any, x: Any, y: Any, rate: float) -> Any:
        gradients = jax.grad(lambda w: jnp.mean((_model(w, x) - y) ** 2))(weights)
        return [w - rate * g for w, g in zip(weights, gradients)]

    mpc, rates = sk.simulate(numbers="fixed", check=False), (0.1 * 0.9**i for i in itertools.count())
    data = mpc.input("alice", lambda: (_weights(), normal(2, 16, 30), np.eye(16, 10, dtype=np.float32)))
    constant, changing = _in_turns(
        lambda: mpc.run(step, *data, 0.1), lambda: mpc.run(step, *data, next(rates))
    )
    figures = f"{1e3 * constant:.1f} ms → {1e3 * changing:.1f} ms: {changing / constant:.2f}×"
    return f"| A training step, with a constant public rate and with a changing one | {figures} |"


def unrolled() -> str:
    def steps(x: Any, y: Any) -> Any:
        for _ in range(_COUNT):
            x = jnp.maximum(x * y + 0.5, -y) * 0.9 - y
        return x

    seconds = _seconds(lambda: sk.cost(steps, normal(0, 8), normal(1, 8), numbers="fixed"))
    return f"| Tracing and compiling {_COUNT:,} unrolled steps of six small operations | {seconds:.1f} s |"


def leaves() -> str:
    mpc = sk.simulate(numbers="fixed")
    tree = mpc.input("alice", lambda: [normal(i, 4 + i % 3) for i in range(_COUNT)])
    seconds = _seconds(lambda: mpc.run(lambda tree: jax.tree.map(lambda x: x * x + 1, tree), tree))
    return f"| A first run of `x * x + 1` on each of {_COUNT:,} small leaves | {seconds:.1f} s |"


class _Server(Party):
    def forget(self) -> None:
        """It holds next to nothing."""

    def serve(self, cluster: Any, name: str) -> tuple[float, float]:
        began = time.perf_counter()
        with sk.connect(cluster, name, numbers="fixed") as mpc:
            weights, connected = mpc.input("bob", _weights), time.perf_counter()
            mpc.reveal(mpc.run(_model, weights, mpc.input("alice", lambda: normal(2, 1, 30))), to="alice")
            return connected - began, time.perf_counter() - connected


def first_query() -> str:
    cluster = trial_cluster(loopback_addresses(our_side.PARTIES))
    with Group(_Server, [()] * len(cluster.names)) as group:
        (connecting, query), *_ = group.call_each("serve", [(cluster, name) for name in cluster.names])
    figures = f"{connecting:.1f} s, then {query:.2f} s"
    return f"| Three new processes connect and share a small model, then answer its first query | {figures} |"


def main() -> None:
    jobs = [
        *((threads, name) for name in ("relu", "gelu", "matmul")),
        (changing_rate,),
        (unrolled,),
        (leaves,),
    ]
    rows = []
    for job in jobs:  # each in a new process, so that none finds another's caches
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            rows.append(process.submit(*job).result())
    lines = ["| What | Time |", "| --- | --: |", *rows, first_query(), "", describe_machine()]
    print(*lines, sep="\n")
    rewrite("benchmarks.md", "overheads", lines)


if __name__ == "__main__":
    main()
