"""Noisy statistics: their values, how much noise they have, and what they spend."""

import itertools
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import spu_kernels as sk
from spu_kernels.dp import statistics as noisy
from spu_kernels.hlo import draws
from spu_kernels.tables.rows import kept
from spu_kernels.versions import enable_x64
from tests.dp.reference import are_alike, opendp_noise
from tests.tables.frames import assert_same_rows, random_frame, share

LAVISH = 1e15  # an epsilon at which the noise is zero
REGIONS = {"region": ["west", "east", "nowhere"]}


@pytest.fixture
def mpc():
    with sk.simulate(check=False) as session:
        yield session


@pytest.fixture
def people(mpc):
    frame = pd.DataFrame({"id": [1, 2, 3, 4], "region": ["east", "west", "east", None], "pay": [5, 7, 9, 2]})
    return mpc.table("alice", lambda: frame, types=REGIONS)


def statistics(bounds, epsilon=LAVISH, **options):
    budget = sk.dp.Budget(3 * epsilon, **options)
    return {
        "n": budget.count(epsilon=epsilon),
        "total": budget.sum("x", bounds=bounds, epsilon=epsilon),
        "mean": budget.mean("x", bounds=bounds, epsilon=epsilon),
    }


def slow(*case):
    return pytest.param(*case, marks=pytest.mark.slow)


def thorough(*case):
    return pytest.param(*case, marks=pytest.mark.thorough)


@pytest.mark.parametrize(
    ("kind", "values", "bounds"),
    [
        slow("decimal[2]", [-7.25, 0.01, 19.99, 1e12], (-5, 20.5)),
        slow("float64", [-np.inf, -1e308, -0.3, 1e-300, 2.7, 1e19, np.inf], (-1.5, 3)),
        thorough("float32", [1e-7, 3e-6, 1.0], (1e-6, 5e-6)),
        thorough("float64", [1e12 + 0.25, 1e12 + 0.5, 0.0], (1e12, 1e12 + 1)),
        thorough("integer", [-(2**62), 3, 10**13, 2**62], (-1e15, 1e14)),
        thorough("integer", [0, 1, 2], (0.5, 1.25)),
        thorough("boolean", [True, False], (0, 1)),
    ],
)
def test_without_noise_they_are_pandas_of_the_clipped_values(mpc, kind, values, bounds):
    frame = random_frame(0, 60, region=["east", "west"], flag=[True, False], x=values)
    table = mpc.table("alice", lambda: frame, types=REGIONS | ({} if kind == "boolean" else {"x": kind}))
    result = mpc.reveal(table.group_by("region", "flag").agg(**statistics(bounds)))

    frame["x"] = frame["x"].astype(np.float32 if kind == "float32" else float).astype(float).clip(*bounds)
    groups = pd.MultiIndex.from_product([REGIONS["region"], [False, True]], names=["region", "flag"])
    expected = frame.groupby(groups.names)["x"].agg(n="size", total="sum", mean="mean").reindex(groups)
    assert_same_rows(result[["region", "flag"]], groups.to_frame(), in_order=True)
    assert result["n"].tolist() == expected["n"].fillna(0).tolist()
    # A grid has more than 10^8 steps, and a row loses less than one.
    largest, width = max(map(abs, bounds)), bounds[1] - bounds[0]
    np.testing.assert_allclose(result["total"].astype(float), expected["total"].fillna(0), 0, 60e-8 * largest)
    np.testing.assert_allclose(result["mean"], expected["mean"], 1e-15, 1e-8 * width)


def test_a_whole_table_counts_only_its_present_rows(mpc, people):
    budget = sk.dp.Budget(2 * LAVISH)
    result = people.filter(lambda t: t["id"] > 1).agg(
        n=budget.count(epsilon=LAVISH), total=budget.sum("pay", bounds=(3, 8), epsilon=LAVISH)
    )
    assert mpc.reveal(result).to_dict("list") == {"n": [3], "total": [7 + 8 + 3]}


@pytest.mark.slow
def test_a_histogram_has_one_and_a_half_samples_of_noise(mpc):
    """So four of its cells add up to six of OpenDP's samples."""
    frame, names = pd.DataFrame({"a": ["0"], "b": [None]}), list(map(str, range(200)))
    table = mpc.table("alice", lambda: frame, types={"a": names, "b": names})
    counts = mpc.reveal(table.group_by("a", "b").agg(n=sk.dp.Budget(1).count(epsilon=0.5)))["n"].to_numpy()
    theirs = opendp_noise("laplace", 2 / 0.5, 60_000).reshape(6, -1).sum(0)
    assert are_alike(counts.reshape(4, -1).sum(0), theirs)


@pytest.mark.parametrize("by", [[], pytest.param(["region"], marks=pytest.mark.slow)])
@pytest.mark.parametrize("bounds", [(2, 10), thorough((-7, 3))])
def test_the_noise_covers_exactly_the_worst_change_to_a_row(mpc, monkeypatch, by, bounds):
    """The totals are caught as they meet their noise, for each kind of row that there is."""
    laws, totals = [], []

    class Caught:
        def __radd__(self, total):
            totals.append(total)
            return total

    monkeypatch.setattr(draws, "noise", lambda law, *_: laws.append(law) or Caught())
    frame = pd.DataFrame(itertools.product(["east", "west"], [-99, 5, 99, None]), columns=["region", "x"])
    table = mpc.table("alice", lambda: frame.astype({"x": "Int64"}), types=REGIONS)
    asked = {label: each.statistic for label, each in statistics(bounds, 0.5).items()}
    plan = noisy.Plan.of(table._rows, by, asked, None, 1)

    def of_rows(marks):
        totals.clear()
        noisy.noisy(kept(table_in_the_clear, marks), plan)
        return np.array(totals)

    table_in_the_clear = jax.tree.map(lambda x: jnp.asarray(mpc.reveal(x)), table._rows)
    with enable_x64(True):
        monkeypatch.setattr(noisy.Mean, "result", lambda _, rows, total, __: noisy.arithmetic.of_array(total))
        each = [of_rows(np.arange(8) == row) for row in range(9)]  # the last has no row at all
    for terms in (slice(0, 1), slice(1, 2), slice(2, 4)):
        worst = max(abs(a - b)[terms].sum() for a, b in itertools.combinations(each, 2))
        assert set(laws[terms]) == {("laplace", worst / 0.5)}


@pytest.mark.slow
@pytest.mark.parametrize("most", [None, 2])
def test_a_person_counts_for_a_limited_number_of_rows(mpc, most):
    frame = random_frame(1, 40, id=[0, 1, 2, 3], x=[1, 2, 4, 8])
    budget = sk.dp.Budget(LAVISH, person="id", rows_per_person=most)
    total = share(mpc, frame)[0].agg(total=budget.sum("x", bounds=(0, 8), epsilon=LAVISH))
    assert mpc.reveal(total)["total"][0] == frame.dropna(subset="id").groupby("id").head(most or 1)["x"].sum()


@pytest.mark.parametrize("person", [None, "id"])
def test_more_rows_a_person_get_more_noise(people, monkeypatch, person):
    laws, sound = [], draws.noise
    monkeypatch.setattr(draws, "noise", lambda law, *rest: laws.append(law) or sound(law, *rest))
    people.agg(n=sk.dp.Budget(1, person=person, rows_per_person=5).count(epsilon=0.5))
    assert laws == [("laplace", 10)]


def test_an_overspent_budget_refuses_before_anything_is_sent(mpc, people):
    budget = sk.dp.Budget(epsilon=0.3)
    tenth = budget.count(epsilon=0.1)
    people.agg(a=tenth, b=tenth)
    before = mpc.traffic
    with pytest.raises(sk.ConfigError, match=r"0\.2 spent.*overspent.*0\.4"):
        people.agg(a=tenth, b=tenth)
    assert (mpc.traffic, budget.spent) == (before, 0.2)
    people.agg(a=tenth)
    with pytest.raises(sk.ConfigError, match="overspent"):
        people.agg(a=budget.count(epsilon=1e-9))


@pytest.mark.slow
def test_with_a_delta_many_small_statistics_cost_less(people):
    dp = pytest.importorskip("opendp.prelude")
    dp.enable_features("contrib")
    budget, count = sk.dp.Budget(epsilon=1, delta=1e-6), 0
    with pytest.raises(sk.ConfigError, match="overspent"):
        for count in range(1000):  # noqa: B007
            people.agg(n=budget.count(epsilon=0.02))

    def opendp_epsilon(count):
        one = dp.m.make_laplace(dp.atom_domain(T=int), dp.absolute_distance(T=int), 50.0)
        every = dp.c.make_composition([dp.c.make_pureDP_to_zCDP(one)] * count)
        return dp.c.make_zCDP_to_approxDP(every).map(1).epsilon(1e-6)

    assert count > 50 and opendp_epsilon(count) <= 1 < opendp_epsilon(count + 1)
    assert budget.spent == pytest.approx(opendp_epsilon(count), rel=1e-3)


def test_a_missing_library_is_named(people, monkeypatch):
    monkeypatch.setitem(sys.modules, "dp_accounting", None)
    with pytest.raises(sk.ConfigError, match=r"spu-kernels\[dp\]"):
        people.agg(n=sk.dp.Budget(1, 1e-6).count(epsilon=1))


MISTAKES = {
    "Declare the groups": lambda mpc, t, b: t.group_by("id").agg(n=b.count(epsilon=1)),
    "true size": lambda mpc, t, b: t.group_by("region", min_size=2).agg(n=b.count(epsilon=1)),
    "'m' would escape": lambda mpc, t, b: t.agg(m=("id", "size"), n=b.count(epsilon=1)),
    "'n' would escape": lambda mpc, t, b: t.agg(m=b.count(epsilon=1), n=sk.dp.Budget(1).count(epsilon=1)),
    "outside `mpc.run`": lambda mpc, t, b: mpc.run(lambda t: t.agg(n=b.count(epsilon=1)), t),
    "needs numbers": lambda mpc, t, b: t.agg(n=b.sum("region", bounds=(0, 1), epsilon=1)),
    "no column 'wage'": lambda mpc, t, b: t.agg(n=b.mean("wage", bounds=(0, 1), epsilon=1)),
    "names a key": lambda mpc, t, b: t.group_by("region").agg(region=b.count(epsilon=1)),
    "would overflow": lambda mpc, t, b: t.agg(n=b.count(epsilon=1e-300)),
    "`epsilon`": lambda mpc, t, b: t.agg(n=b.count(epsilon=-1)),
    "`delta`": lambda mpc, t, b: sk.dp.Budget(1, 1),
    "`rows_per_person`": lambda mpc, t, b: sk.dp.Budget(1, rows_per_person=0),
}


@pytest.mark.parametrize("cause", MISTAKES)
def test_a_mistake_is_named_and_spends_nothing(mpc, people, cause):
    budget = sk.dp.Budget(5)
    with pytest.raises(sk.UnsupportedError, match=cause):
        MISTAKES[cause](mpc, people, budget)
    assert budget.spent == 0


@pytest.mark.parametrize("bounds", [(1, 1), (2, 1), (0, np.inf), (np.nan, 1), (0, 1, 2), 5, None, ("0", "1")])
def test_bounds_are_two_numbers_in_order(bounds):
    with pytest.raises(sk.UnsupportedError, match="`bounds`"):
        sk.dp.Budget(1).sum("x", bounds=bounds, epsilon=1)


@pytest.mark.slow
def test_a_table_whose_rows_depend_on_one_another_needs_a_person(mpc):
    a, b = share(mpc, *[pd.DataFrame({"id": [1, 2, 3], "x": [4, 5, 6]})] * 2)
    for table in [
        a.join(b, "id", validate="one_to_one"),
        a.stack(b).dropna().sort("x").fillna(0).rename({"x": "y"}),
    ]:
        table.agg(n=sk.dp.Budget(1).count(epsilon=1))
    for table in [
        a.join(b, "id"),
        a.join(b, "id", "left", validate="one_to_one"),
        a.join(a[["id"]], "id", validate="one_to_one"),
        a.stack(a),
        a.head(2).stack(b),
        a.assign(y=mpc.run(lambda t: t["x"].sum(), a)),
        mpc.run(lambda t: t, a).filter(lambda t: t["x"] > 0),
    ]:
        with pytest.raises(sk.UnsupportedError, match="person='id'"):
            table.agg(n=sk.dp.Budget(1).count(epsilon=1))
        table.agg(n=sk.dp.Budget(1, rows_per_person=3).count(epsilon=1))
