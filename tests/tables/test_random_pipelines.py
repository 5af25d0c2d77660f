"""Random chains of table operations, against pandas."""

import jax
import pandas as pd
import pytest
from hypothesis import strategies as st

import spu_kernels as sk
from tests import features
from tests.features import slow, thorough
from tests.tables.frames import NAMES, assert_same_rows, merged, random_frame, share

OTHER = pd.DataFrame({"k": pd.array([2, 0, 5, None], "Int64"), "y": [1.5, None, -4e6, 8]})


def true(condition):
    return condition.fillna(False).astype(bool)


def grouped(frame):
    groups = frame.groupby("k")
    return pd.DataFrame({"name": groups["name"].count(), "x": groups["x"].mean()}).reset_index()


# Each takes a table with the columns k, name and x, and gives one: first on shares, and then in pandas.
STEPS = {
    "join": (
        lambda t, other: t.join(other, "k").assign(x=lambda t: t["x"] + t["y"])[["k", "name", "x"]],
        lambda f: merged(f, OTHER, ["k"]).assign(x=lambda f: f.x + f.y)[["k", "name", "x"]],
    ),
    "filter": (lambda t, _: t.filter(lambda t: t["x"] > 0), lambda f: f[true(f.x > 0)]),
    "either": (
        lambda t, _: t.filter(lambda t: (t["k"] < 2) | (t["k"] == 5)),
        lambda f: f[true((f.k < 2) | (f.k == 5))],
    ),
    "scale": (lambda t, _: t.assign(x=lambda t: t["x"] * -0.5), lambda f: f.assign(x=f.x * -0.5)),
    "fold keys": (lambda t, _: t.assign(k=lambda t: t["k"] % 3), lambda f: f.assign(k=f.k % 3)),
    "left join": (
        lambda t, other: t.join(other, "k", "left")[["k", "name", "y"]].rename({"y": "x"}),
        lambda f: merged(f, OTHER, ["k"], "left")[["k", "name", "y"]].rename(columns={"y": "x"}),
    ),
    "stack": (lambda t, _: t.stack(t), lambda f: pd.concat([f, f])),
    "top": (
        lambda t, _: t.sort(["k", "name", "x"], [True, False, False]).head(5),
        lambda f: f.sort_values(["k", "name", "x"], ascending=[False, True, True]).head(5),
    ),
    "group": (lambda t, _: t.group_by("k").agg(name=("name", "count"), x=("x", "mean")), grouped),
}


@pytest.mark.parametrize("examples", [4, pytest.param(12, marks=[slow, thorough])])
@pytest.mark.parametrize("two_parties", [False, pytest.param(True, marks=slow)], ids=["helper", "two"])
@pytest.mark.parametrize("prepared", [False, pytest.param(True, marks=slow)], ids=["at once", "prepared"])
@pytest.mark.parametrize("numbers", ["float", pytest.param("fixed", marks=slow)])
def test_a_random_pipeline_gives_pandas_rows(numbers, prepared, two_parties, examples):
    def check(data):
        names = data.draw(st.lists(st.sampled_from(list(STEPS)), min_size=2, max_size=4, unique=True))
        seed, memory = data.draw(st.integers(0, 99)), data.draw(st.sampled_from([None, 1 << 27]))
        frame = random_frame(seed, 12, k=list(range(6)), name=NAMES[:2], x=[0.5, -3, 52000.25, 0.0])

        def pipeline(table, other):
            for name in names:
                table = STEPS[name][0](table, other)
            return table

        with sk.simulate(**data.draw(features.options(numbers, two_parties)), memory=memory) as mpc:
            tables, function = share(mpc, frame, OTHER), jax.jit(pipeline)
            if prepared:
                mpc.prepare(function, *tables)
            result = mpc.reveal(mpc.run(function, *tables) if prepared else pipeline(*tables))
        for name in names:
            frame = STEPS[name][1](frame)
        assert_same_rows(result, frame)

    features.for_examples(examples, check)
