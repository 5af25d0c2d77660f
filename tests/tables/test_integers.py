"""Whole numbers have one public type, keep 64 bits, and become floats in real arithmetic."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import spu_kernels as sk


def test_the_type_says_nothing_of_the_largest_value(read):
    assert read("x\n1\n5\n").types == read("x\n1\n1099511627776\n").types == {"x": "int64"}


def test_a_run_keeps_all_the_bits(mpc, read):
    def function(t):
        return t["x"].sum(), t["x"].max() + 1, (t["x"] > 5).sum(), jnp.sort(t["x"])[1], t["x"].mean()

    results = mpc.reveal(mpc.run(function, read("x\n1\n1099511627777\n5\n")))
    assert results == (2**40 + 7, 2**40 + 2, 1, 5, pytest.approx(2**40 / 3))


def test_a_number_that_jax_must_narrow_is_an_error_if_it_does_not_fit(mpc, read):
    def total(t):
        return jax.lax.fori_loop(0, 2, lambda i, total: total + t["x"][i], 0)

    assert mpc.reveal(mpc.run(total, read("x\n1\n5\n"))) == 6
    with pytest.raises(sk.Error, match="beyond 32 bits"):
        mpc.reveal(mpc.run(total, read("x\n1\n1099511627776\n")))


@pytest.mark.parametrize("numbers", ["float", "fixed"])
@pytest.mark.parametrize("spelling", ["{}", "{}.0", "{}.00"])
def test_the_formatting_of_a_file_does_not_decide_the_answer(tmp_path, numbers, spelling):
    incomes = np.array([52000, 81000, 2300000, 40000])
    (tmp_path / "a.csv").write_text("\n".join(["x", *map(spelling.format, incomes)]))
    with sk.simulate(numbers=numbers, check=False) as mpc:
        table = mpc.table("alice", tmp_path / "a.csv")
        deviation, cubes = mpc.reveal(mpc.run(lambda t: (t["x"].std(), (t["x"] / 7) ** 3), table))
    np.testing.assert_allclose([deviation, *cubes], [incomes.std(), *(incomes / 7) ** 3], 1e-5)
