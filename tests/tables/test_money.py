"""No number is rounded on its way in or out, and money adds up to the cent."""

import operator
from decimal import Decimal

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import spu_kernels as sk
from tests.tables.frames import assert_same_rows, cells, share

slow = pytest.mark.slow
AMOUNTS = ["1234567.89", "1986942.91"]


def column(mpc, table, name="x"):
    return [cell for [cell] in cells(mpc.reveal(table.sort(name)[[name]]))]


@pytest.mark.parametrize("source", ["CSV", "frame", "Parquet"])
def test_amounts_come_back_and_add_up(mpc, read, tmp_path, source):
    pq.write_table(pa.table({"x": list(map(Decimal, AMOUNTS))}), tmp_path / "a.parquet")
    table = {
        "CSV": lambda: read("\n".join(["x", *AMOUNTS])),
        "frame": lambda: share(mpc, pd.DataFrame({"x": list(map(float, AMOUNTS))}))[0],
        "Parquet": lambda: mpc.table("bob", tmp_path / "a.parquet"),
    }[source]()
    assert column(mpc, table) == mpc.reveal(table["x"]).tolist() == [1234567.89, 1986942.91]
    assert column(mpc, table.agg(x=("x", "sum"))) == [3221510.80]


@pytest.mark.parametrize(
    "values",
    [
        pa.array([-1.7e308, -5e-324, 0.1 + 0.2, 123456701.0, 123456702.0, np.inf]),
        pa.array([-(2**63), -1, 2**53 + 1, 2**63 - 1]),
        pa.array([5, 10, 2**63, 2**64 - 1], pa.uint64()),
        pa.array([Decimal("-92233720368547758.08"), Decimal("0.01"), Decimal("99999999999999.99")]),
        pa.array(
            [Decimal("1e-18"), Decimal("1234567890123456789.000000000000000001")], pa.decimal128(38, 18)
        ),
        pa.array([0.1, 3e38], pa.float32()),
    ],
    ids=lambda x: str(x.type),
)
def test_every_number_comes_back_in_order(mpc, values):
    assert column(mpc, mpc.table("alice", lambda: pa.table({"x": values[::-1]}))) == values.to_pylist()


def test_a_cent_decides_a_comparison_and_a_join(mpc, read):
    a, b = (
        read("id,x\n1,300000.01\n2,5.5\n"),
        share(mpc, pd.DataFrame({"id": [1, 2], "x": [300000.00, 5.5]}))[0],
    )
    assert column(mpc, a.join(b, "id").filter(lambda t: t["x_x"] > t["x_y"]), "id") == [1]
    assert column(mpc, a.join(b, "x")) == [5.5]


def test_ids_that_pandas_wrote_as_floats_stay_apart(mpc, read):
    table = read("id,n\n123456701.0,1\n123456702.0,2\n,4\n")
    assert cells(mpc.reveal(table.group_by("id").agg(n=("n", "sum")))) == [[123456701, 1], [123456702, 2]]


KINDS = {
    "int64": pa.array([-3, 0, 5, 1700000000, 1700000001, 2**53 + 1]),
    "uint64": pa.array([0, 5, 2**53, 2**53 + 1, 2**63, 1700000001], pa.uint64()),
    "decimal": pa.array(list(map(Decimal, ["-3.00", "0.25", "5", "1700000000.50", "1700000001", "0"]))),
    "float64": pa.array([-3, 0.25, 5, 1700000000.5, 2.0**53, 2.0**63]),
    "float32": pa.array([-3, 0.25, 5, 1.7e9, 2.0**53, 0], pa.float32()),
}


@pytest.mark.parametrize(
    ("left", "right"),
    [
        pytest.param(a, b, marks=[slow] * ((a, b) != ("float64", "int64")))
        for a in KINDS
        for b in KINDS
        if a < b
    ],
)
def test_types_meet_by_their_exact_values(mpc, left, right):
    xs, ys = KINDS[left], KINDS[right]
    pairs = pa.table(
        {"x": xs.take(np.repeat(range(6), 6)), "y": ys.take(np.tile(range(6), 6)), "row": range(36)}
    )
    table = mpc.table("alice", lambda: pairs)
    found = mpc.reveal(
        table.assign(less=lambda t: t["x"] < t["y"], same=lambda t: t["x"] == t["y"]).sort("row")
    )
    for name, holds in [("less", operator.lt), ("same", operator.eq)]:
        assert found[name].tolist() == [holds(x, y) for x in xs.to_pylist() for y in ys.to_pylist()]
    a, b = share(mpc, pa.table({"x": xs}), pa.table({"x": ys}))
    both = sorted(set(xs.to_pylist()) & set(ys.to_pylist()))
    assert column(mpc, a.join(b, "x")) == sorted(mpc.intersect(a, b, "x", "alice")["x"].tolist()) == both


def test_stacking_rounds_no_id(mpc):
    ids, reals, long = share(
        mpc, *(pd.DataFrame({"x": x}) for x in ([123456789, 123456790], [0.5], [2**53 + 1]))
    )
    assert column(mpc, ids.stack(reals)) == [0.5, 123456789, 123456790]
    for step in (lambda: long.stack(reals), lambda: long.join(reals, "x", "left")):
        with pytest.raises(sk.ConfigError, match=r"'x' .* more digits than a float holds.*types="):
            step()


@slow
def test_no_sum_wraps(mpc):
    frame = pd.DataFrame(
        {"x": [2**63 - 1] * 3, "y": np.array([2**63, 5, 10], np.uint64), "z": np.int32(2**31 - 1)}
    )
    table = share(mpc, frame)[0]
    totals = table.agg(x=("x", "sum"), y=("y", "sum"), z=("z", "sum"), least=("y", "min"))
    assert cells(mpc.reveal(totals)) == [[3 * (2**63 - 1), 2**63 + 15, 3 * (2**31 - 1), 5]]
    assert column(mpc, totals.assign(x=lambda t: t["x"] // 3 - t["y"] % t["least"].astype(int))) == [
        2**63 - 4
    ]
    x, z = mpc.reveal(mpc.run(lambda t: (t["x"].sum(), t["z"].sum()), table))
    assert np.isnan(x) and z == 3 * (2**31 - 1)


# Each is a function of an amount, a whole number and a module.
TO_THE_CENT = {
    "a difference": lambda x, n, _: n - x - 0.01,
    "a product": lambda x, n, _: x * n,
    "a tax": lambda x, n, _: x * 0.19 + x / 100,
    "a quotient": lambda x, n, _: x / n,
    "a floor": lambda x, n, np: np.floor(x) + np.ceil(-x / 7),
    "a remainder": lambda x, n, _: x % 1000 + x // n,
    "limits": lambda x, n, np: np.clip(abs(x), 10, 9e11) + np.maximum(x, n) * np.sign(x),
    "a choice": lambda x, n, np: np.where(x > 398047819.22, x, np.nan),
    "a sum across columns": lambda x, n, np: np.stack([x, -n, x], 1).sum(1),
    "a whole part": lambda x, n, _: x.astype(int) + n,
    "a band": lambda x, n, np: np.searchsorted(np.array([0, 398047819.22, 398047819.24]), x),
    "a list": lambda x, n, np: np.isin(x, np.array([0.07, 398047819.24])) * 1,
}
ROUGHLY = {
    "a logarithm": lambda x, n, np: np.log(abs(x)) + np.log1p(n * n),
    "a root": lambda x, n, np: np.sqrt(abs(x)) ** 3 / x**2,
    "a kernel": lambda x, n, np: np.logaddexp(x / 1e12, 1.5) * x,
    "a loop": lambda x, n, np: jax.lax.fori_loop(0, 3, lambda _, y: y / 2, x) if np is jnp else x / 8,
}
LEDGER = pd.DataFrame({"x": [398047819.23, -0.07, 0.07, 999999999999.99, -1234.5], "n": [3, 7, -2, 9, 12]})


@slow
@pytest.mark.parametrize("declared", ["decimal[2]", "float64"])
@pytest.mark.parametrize("name", [*TO_THE_CENT, *ROUGHLY])
def test_functions_of_a_row(mpc, name, declared):
    function = (TO_THE_CENT | ROUGHLY)[name]
    table = share(mpc, LEDGER, types={"x": declared})[0].assign(y=lambda t: function(t["x"], t["n"], jnp))
    found, expected = mpc.reveal(table["y"]), function(LEDGER.x.to_numpy(), LEDGER.n.to_numpy(), np)
    np.testing.assert_allclose(found.astype(float), expected, *((1e-6, 0) if name in ROUGHLY else (0, 0.004)))


def test_decimals_round_as_decimals_do(mpc, read):
    table = read("x\n2.675\n2.665\n-0.125\n").assign(x=lambda t: jnp.round(t["x"], 2))
    assert column(mpc, table) == [-0.12, 2.66, 2.68]


def test_a_float32_that_jax_has_rounded_still_finds_its_rows(mpc):
    table, rates = share(mpc, pd.DataFrame({"x": [1234567.89, 0.1, 19.99]}))[0], jnp.array([0.1, 19.99])

    def largest(t):
        top = jnp.nanmax(t["x"])
        return t.filter(lambda t: t["x"] == top)

    assert column(mpc, mpc.run(largest, table)) == [1234567.89]
    assert column(mpc, table.filter(lambda t: jnp.isin(t["x"], rates))) == [0.1, 19.99]


@pytest.mark.parametrize(
    ("function", "remedy"),
    [
        (lambda t: (t["x"] == Decimal("0.10")) & (t["u"] > 0), "no `Decimal`"),
        (lambda t: t["x"] * Decimal("1.19"), "no `Decimal`"),
        (lambda t: t["u"] > -1, r"write -1 as -1\.0"),
    ],
)
def test_a_constant_that_jax_would_mistake_is_refused(mpc, function, remedy):
    table = share(mpc, pd.DataFrame({"x": [0.1], "u": np.uint64(7)}))[0]
    with pytest.raises(sk.UnsupportedError, match=remedy):
        table.assign(y=function)


def test_constants_are_not_rounded_to_a_columns_type(mpc, read):
    table = read("n,x\n1700000000,0.1\n1700000001,0.3\n")
    assert column(mpc, table.filter(lambda t: (t["n"] > 1700000000.5) & (t["x"] == 0.3)), "n") == [1700000001]


@slow
@pytest.mark.parametrize("declared", ["decimal[2]", "float64"])
def test_sixty_monthly_totals(mpc, declared):
    r = np.random.default_rng(0)
    cents = pd.Series(r.integers(-(10**12), 10**13, 3000) // 10 ** r.integers(0, 12, 3000))
    frame = pd.DataFrame({"month": r.integers(0, 60, 3000), "x": cents / 100})
    table = share(mpc, frame, types={"x": declared})[0]
    totals = mpc.reveal(table.group_by("month").agg(x=("x", "sum")))["x"]
    assert (totals * 100).round().astype(int).tolist() == cents.groupby(frame.month).sum().tolist()


def test_a_declared_float32_costs_no_more_than_its_secret_floats(mpc):
    frame = pd.DataFrame({"g": [1, 2] * 50, "x": np.arange(100) / 7})
    table = share(mpc, frame, types={"x": "float32"})[0]
    doubled = table.assign(x=lambda t: t["x"] * 2 + 1)
    assert doubled.types["x"] == doubled.agg(x=("x", "mean")).types["x"] == "float32"
    assert sk.cost(lambda t: t.assign(x=lambda t: t["x"] * 2 + 1), table).rounds <= 30


@slow
@pytest.mark.parametrize("declared", ["decimal[2]", "float64", "float32"])
def test_correlations(mpc, declared):
    r = np.random.default_rng(1)
    x = (r.normal(size=40) * 100 + 1e5).round(2)
    frame = pd.DataFrame(
        {"x": x, "name": "a", "n": (x * -3 + r.normal(size=40) * 200).astype(int), "same": 4}
    )
    frame = frame.assign(x=frame.x.mask(r.random(40) < 0.2), ok=r.random(40) < 0.5)
    frame = frame.astype({"x": "float32"}) if declared == "float32" else frame
    table = share(mpc, frame, types={"x": declared})[0].filter(lambda t: t["n"] % 5 > 0)
    expected = frame[frame.n % 5 > 0].corr(numeric_only=True)
    found = mpc.reveal(table.corr())
    assert list(found.index) == list(expected.index) and found.loc["x", "x"] == 1
    assert_same_rows(found, expected, True, 1e-9)
