"""Seeded random tables, with missing values, repeats and ties; and comparing a result with pandas'."""

import datetime

import numpy as np
import pandas as pd

NAMES = ["north", "south", "", "é", "north-north-west", "north-north-east", "=1+1"]
DAYS = [datetime.date(1960, 5, 1), datetime.date(2024, 2, 29), datetime.date(2024, 3, 1)]


def random_frame(seed, rows, **columns):
    """Each column is drawn from a list, with about one cell in six missing."""
    generator = np.random.default_rng(seed)

    def column(choices):
        cells = [
            None if generator.random() < 1 / 6 else choices[generator.integers(len(choices))]
            for _ in range(rows)
        ]
        dtype = {
            int: "Int64",
            float: "float64",
            bool: "boolean",
            str: object,
            datetime.date: "datetime64[ns]",
        }
        return pd.Series(cells, dtype=dtype[type(choices[0])])

    return pd.DataFrame({name: column(choices) for name, choices in columns.items()})


def cells(frame):
    return [
        [None if pd.isna(cell) else cell for cell in row] for row in frame.astype(object).to_numpy().tolist()
    ]


def assert_same_rows(actual, expected, in_order=False, rtol=1e-5):
    assert list(actual.columns) == list(expected.columns)

    def rough(row):
        return [f"{cell:.4g}" if isinstance(cell, float) else str(cell) for cell in row]

    got, wanted = (
        cells(frame) if in_order else sorted(cells(frame), key=rough) for frame in (actual, expected)
    )
    assert len(got) == len(wanted), (got, wanted)
    for ours, theirs in zip(got, wanted):
        for a, b in zip(ours, theirs):
            is_real = isinstance(a, float) and b is not None
            assert np.isclose(a, b, rtol, 1e-30) if is_real else a == b, (ours, theirs)


def merged(left, right, on, how="inner"):
    """As in SQL, where a missing key matches nothing."""
    apart = [x.assign(apart=side * x[on].isna().any(axis=1)) for side, x in [(1, left), (2, right)]]
    return apart[0].merge(apart[1], on=[*on, "apart"], how=how).drop(columns="apart")


def share(mpc, *frames, **options):
    return [mpc.table(owner, lambda x=x: x, **options) for owner, x in zip(["alice", "bob", "carol"], frames)]
