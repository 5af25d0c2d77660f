"""An error names the user's own line, leaf or column."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import spu_kernels as sk


class Frame:
    """As much of a data frame as pandas and Polars have in common."""

    def __init__(self, **columns):
        self.columns, self.shape = columns, (2, len(columns))

    def __getitem__(self, name):
        return self.columns[name]

    def __array__(self, dtype=None, copy=None):
        return np.array(list(self.columns.values())).T


@pytest.mark.parametrize(
    ("data", "place"),
    [
        ({"a": np.ones(2), "b": [1.0, np.nan]}, "alice's input['b'][1] holds NaN"),
        ({"x": np.array([[1, 2, 1e30]])}, "column 2 of alice's input['x'] holds a number beyond"),
        (Frame(age=[30, 40], income=[1, np.nan]), "column 'income' of alice's input holds NaN"),
        (Frame(age=[30, 40], town=["Ely", "Rye"]), "column 'town' of alice's input holds"),
    ],
)
def test_a_refused_input_names_its_leaf_or_column(data, place):
    with pytest.raises(sk.Error) as raised, sk.simulate(numbers="fixed") as mpc:
        mpc.input("alice", lambda: data)
    assert place in str(raised.value)


def test_a_refused_argument_is_named():
    with pytest.raises(sk.RangeError, match=r"argument \[1\]\['w'\] holds NaN"):
        sk.secure(lambda x, model: x * model["w"], numbers="fixed")(1.0, {"w": np.nan})


def test_a_shape_mismatch_names_each_owner_and_shape():
    with sk.simulate() as mpc:
        x, w = mpc.input("alice", lambda: {"x": np.ones((4, 3))}), mpc.input("bob", lambda: np.ones(5))
        with pytest.raises(TypeError, match=r"test_messages.py:\d+: ") as raised:
            mpc.run(lambda x, w: x["x"] @ w, x, w)
    assert isinstance(raised.value, sk.UnsupportedError)
    assert "alice's input['x'] is float32[4, 3]" in str(raised.value)
    assert "bob's input is float32[5]" in str(raised.value)
    assert str(raised.value).count("\n") == 1 and raised.value.__suppress_context__


@pytest.mark.parametrize("function", [jnp.intersect1d, lambda a, b: jnp.unique(a), jax.jit(jnp.union1d)])
def test_an_error_inside_a_library_points_at_the_users_line(function):
    with pytest.raises(sk.UnsupportedError, match=r"^\S*test_messages.py:\d+: .*size="):
        sk.secure(function)(np.arange(3), np.arange(3))


def test_the_users_own_error_is_left_alone():
    def refuse(x):
        raise ValueError("mine")

    with pytest.raises(ValueError, match=r"^mine") as raised:
        sk.secure(refuse)(1.0)
    assert type(raised.value) is ValueError
