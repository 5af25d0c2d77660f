"""What the guard costs, by counting.

`python -m benchmarks.guard` rewrites that part of the docs.
"""

import functools
from typing import Any

import jax.numpy as jnp

import spu_kernels as sk
from benchmarks.pages import rewrite
from benchmarks.yardstick.workloads import WORKLOADS


def _run(name: str, **options: Any) -> str:
    function, arguments = WORKLOADS[name]()
    off, on = (sk.cost(function, *arguments, guard=guard, **options) for guard in (False, True))
    return f"{on.rounds - off.rounds} | {on.bytes / off.bytes - 1:.1%}"


def _reveal(name: str) -> str:
    function, arguments = WORKLOADS[name]()

    def traffic(guard: bool) -> Any:
        with sk.simulate(numbers="fixed", check=False, guard=guard) as mpc:
            result = mpc.run(function, *mpc.input("alice", lambda: arguments))
            before = mpc.traffic
            mpc.reveal(result, to="alice")
            return mpc.traffic - before

    off, on = map(traffic, (False, True))
    return f"{off.rounds} → {on.rounds} | {off.bytes / 1e6:.3g} → {on.bytes / 1e6:.3g}"


def _floats() -> str:
    _, arguments = WORKLOADS["matmul"]()
    whole = functools.partial(jnp.matmul, precision="highest")
    costs = [
        sk.cost(f, *arguments, guard=guard)
        for f, guard in ((jnp.matmul, False), (jnp.matmul, True), (whole, True))
    ]
    off, on, highest = (f"{x.rounds} rounds and {x.bytes / 1e6:,.0f} MB" for x in costs)
    return (
        f"In floats, `matmul` takes {off} without the guard, {on} with it, "
        f'and {highest} with `precision="highest"`.'
    )


def main() -> None:
    lines = [
        "| Workload | With a helper: more rounds | More bytes | Two parties: more rounds | More bytes "
        "| The reveal, with a helper: rounds | MB |",
        "| --- |" + " --: |" * 6,
    ]
    for name in WORKLOADS:
        runs = [_run(name, numbers="fixed", protocol=protocol) for protocol in ("masked", "two_party")]
        if set(runs) != {"0 | 0.0%"}:
            lines.append(f"| `{name}` | {' | '.join(runs)} | {_reveal(name)} |")
    lines += ["", _floats()]
    print("\n".join(lines))
    rewrite("benchmarks.md", "guard", lines)


if __name__ == "__main__":
    main()
