"""Bob serves an ONNX classifier, and Alice has rows of numbers classified, one after another.

Bob shares the weights once. Alice never sees them, and Bob sees neither her rows nor the answers. Only Bob
needs the model, and only Alice the queries: a CSV file with no header. Needs the `onnx` extra.

The default model is gradient boosting on the UCI Wine data (Aeberhard and Forina, CC BY 4.0).
"""

import argparse
import csv
import itertools
from pathlib import Path

import jax
import numpy as np

import spu_kernels as sk

DATA = Path(__file__).parent / "data"
PREPARED_AT_ONCE = 16


def lines(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        yield from (cells for cells in csv.reader(file) if "".join(cells).strip())


def serve(mpc, predict, weights, queries, columns):
    """Yields each query's outputs, or why it was refused. Only Alice gets to see either."""

    def next_query():
        cells = next(queries, None)
        if cells and len(cells) != columns:
            raise ValueError(f"it has {len(cells)} numbers between commas, and the model takes {columns}")
        return cells and np.float32([cells])

    def next_accepted():
        while True:
            try:
                return mpc.input("alice", next_query)
            except (ValueError, sk.RangeError) as refusal:  # raised at every party, before anything moved
                yield refusal

    row_type = jax.ShapeDtypeStruct((1, columns), np.float32)
    for answered in itertools.count():
        if answered % PREPARED_AT_ONCE == 0:
            mpc.prepare(predict, weights, row_type, runs=PREPARED_AT_ONCE)
        if (row := (yield from next_accepted())) is None:
            return
        yield mpc.reveal(mpc.run(predict, weights, row), to="alice")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", type=Path, default=DATA / "wine.onnx")
    parser.add_argument("--outline", type=Path, default=DATA / "wine.outline.onnx")
    parser.add_argument("--queries", type=Path, default=DATA / "wines.csv")
    parser.add_argument("--columns", type=int, default=13)
    options = parser.parse_args()

    predict = jax.jit(sk.onnx.load(options.outline)[0])
    with sk.session() as mpc:
        weights = mpc.input("bob", lambda: sk.onnx.load(options.model)[1])
        answers = serve(mpc, predict, weights, lines(options.queries), options.columns)
        before = mpc.traffic
        for number, answer in enumerate(answers, 1):
            spent, before = mpc.traffic - before, mpc.traffic
            if mpc.is_local("alice") and isinstance(answer, Exception):
                print(f"query {number}: refused: {answer}")
            elif mpc.is_local("alice"):
                [label], [chances] = answer
                print(f"query {number}: class {label}, p = {chances.max():.3f}, in {spent.rounds} rounds")


if __name__ == "__main__":
    main()
