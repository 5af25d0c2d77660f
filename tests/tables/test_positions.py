"""A filter leaves rows in their places, so an array of them would show which passed."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import spu_kernels as sk

FRAME = pd.DataFrame({"age": [19, 42, 17, 15, 25, 12], "pay": [1.5, 2, 3, 4, 5, 6]})
BY_POSITION = {
    "a column": lambda t: t["age"],
    "a filled column": lambda t: t.array("age", fill=0),
    "the rows that repeat": lambda t: t.sort("age").drop_duplicates("age").present,
    "the mask": lambda t: t.present,
    "the missing cells": lambda t: t.missing("pay"),
    "a score": lambda t: jax.nn.sigmoid(jnp.column_stack([t["age"], t["pay"]]) @ jnp.ones(2)),
    "a slice": lambda t: t["pay"][1:4],
    "a running sum": lambda t: t["pay"].cumsum(),
    "a map": lambda t: jax.lax.map(jnp.negative, t["pay"]),
    "after a sort": lambda t: t.assign(x=lambda t: t["pay"] * 2)["x"].reshape(2, 3).T,
    "a column of a matrix": lambda t: jnp.zeros((6, 2)).at[:, 0].set(t["pay"])[:, 0],
    "with an intercept": lambda t: jnp.insert(t["pay"][:, None], 0, 1.0, axis=1) @ jnp.ones(2),
    "a kernel's sums": lambda t: jnp.outer(t["pay"], t["pay"]).sum(1),
    "their order": lambda t: jnp.argsort(t["pay"]),
    "a moving sum": lambda t: jnp.convolve(t["pay"], jnp.ones(2), "valid"),
    "in a loop": lambda t: jax.lax.fori_loop(0, 3, lambda _, x: x + t["pay"], jnp.zeros(6)),
}


@pytest.fixture
def adults(mpc):
    return mpc.table("alice", lambda: FRAME).filter(lambda t: t["age"] > 20)


@pytest.mark.parametrize("name", BY_POSITION)
@pytest.mark.slow
def test_an_array_of_filtered_rows_is_not_revealed(mpc, adults, name):
    with pytest.raises(sk.UnsupportedError, match="which rows passed"):
        mpc.reveal(mpc.run(BY_POSITION[name], adults))
    with pytest.raises(sk.UnsupportedError, match="which rows passed"):
        mpc.run(lambda t: sk.reveal(BY_POSITION[name](t)), adults)


def test_nor_by_any_other_way(mpc, adults, tmp_path):
    mpc.save(adults, tmp_path)
    matrix = mpc.run(lambda t: jnp.column_stack([t["pay"], t["pay"]]), adults)
    scores = mpc.run(lambda x: x @ jnp.ones(2), matrix[:5])
    for array in (scores, adults["age"], adults.present, adults["age"][:3], mpc.load(tmp_path)["age"]):
        with pytest.raises(sk.UnsupportedError, match="which rows passed"):
            mpc.reveal(array, to="bob")


def test_a_map_over_conditions_has_its_rows_on_the_next_axis(mpc):
    def passed(t):
        return jax.vmap(lambda least: t.filter(lambda t: t["age"] > least).present)(jnp.array([20, 30]))

    table = mpc.table("alice", lambda: FRAME)
    assert mpc.reveal(mpc.run(lambda t: passed(t).sum(1), table)).tolist() == [2, 1]
    with pytest.raises(sk.UnsupportedError, match="which rows passed"):
        mpc.reveal(mpc.run(lambda t: passed(t).any(0), table))


def test_totals_and_tables_are_revealed(mpc, adults):
    assert mpc.reveal(mpc.run(lambda t: (t["age"].sum(), jnp.nansum(t["pay"] ** 2)), adults)) == (67, 29)
    assert mpc.reveal(adults.head(2)["age"]).tolist() == [42, 25]
    assert mpc.reveal(mpc.run(lambda t: jnp.sort(t["pay"])[:2], adults)).tolist() == [2, 5]
    assert sorted(mpc.reveal(adults[["age"]])["age"]) == [25, 42]
    np.testing.assert_array_equal(mpc.reveal(adults.sort("age")["age"]), [25, 42, *[np.nan] * 4])


def test_a_table_that_was_not_filtered_is_revealed_in_its_order(mpc):
    np.testing.assert_array_equal(mpc.reveal(mpc.table("alice", lambda: FRAME)["age"]), FRAME.age)
