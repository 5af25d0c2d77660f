"""Measures every real function, and rewrites the table in docs/functions.md.

python -m benchmarks.functions
"""

from pathlib import Path

import jax
import numpy as np

import spu_kernels as sk
from benchmarks.yardstick.domains import FUNCTIONS, encoded_sweep, worst_error

PAGE = Path(__file__).parents[1] / "docs" / "functions.md"
POINTS = 5_000  # in each part of a sweep
ELEMENTS = 10_000  # for which the cost is given
HEADER = [
    "| Function | Domain | Error | Rounds | Bytes | Error, 128 | Rounds, 128 | Bytes, 128 |",
    "|---|---|--:|--:|--:|--:|--:|--:|",
]


def figures(name: str, ring: int) -> list[str]:
    examples = encoded_sweep(name, 8)
    rows = ELEMENTS // examples[0][0].size
    shapes = [jax.ShapeDtypeStruct((rows, *x.shape[1:]), np.float32) for x in examples]
    cost = sk.cost(FUNCTIONS[name].function, *shapes, ring=ring, numbers="fixed")
    return [f"{worst_error(name, POINTS, ring):.2f}", str(cost.rounds), f"{cost.bytes / ELEMENTS:,.0f}"]


def main() -> None:
    table = list(HEADER)
    for name, entry in FUNCTIONS.items():
        cells = [f"`{name}`", entry.domain, *figures(name, 64), *figures(name, 128)]
        table.append(f"| {' | '.join(cells)} |")
        print(table[-1], flush=True)
    before, rest = PAGE.read_text(encoding="utf-8").split(HEADER[0])
    PAGE.write_text(before + "\n".join(table) + rest[rest.index("\n\n") :], encoding="utf-8")


if __name__ == "__main__":
    main()
