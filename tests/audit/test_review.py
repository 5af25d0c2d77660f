"""What `spu-kernels review` says of a script."""

import re
from pathlib import Path

import pytest

from spu_kernels.cli import main
from tests.audit.jobs import FIRST_LINE, TABLES, review, write

ALICE, BOB, ALL = "alice's input 1", "bob's input 1", ["alice", "bob", "carol"]


def test_a_column_that_is_handed_over_stands_out_and_no_data_is_read(capsys):
    Path("job.py").write_text(
        "import spu_kernels as sk\n"
        "with sk.session() as mpc:\n"
        "    t = mpc.table('bob', 'absent.csv', types={'pay': 'int32', 'team': ['a', 'b']})\n"
        "    print(int(mpc.reveal(t[['pay']], to='alice')['pay'][0]))\n"
    )
    assert main(["review", "job.py"]) == 0
    text = " ".join(capsys.readouterr().out.split())
    assert "job.py:3: bob's input 1 Every party learns its number of rows" in text
    assert "'pay' (int32), 'team' (category: 'a', 'b')" in text
    assert "! job.py:4: alice learns, by reveal A table with the columns 'pay'. It is row by row" in text
    assert "ROW-LEVEL DATA from bob's input 1 goes to another party" in text


@pytest.mark.slow
def test_the_manual_shows_what_is_printed(capsys):
    page = (Path(__file__).parents[2] / "docs/review.md").read_text()
    script, printed = re.findall(r"```(?:py|text)\n(.*?)```", page, re.DOTALL)
    Path("job.py").write_text(script)
    assert main(["review", "job.py"]) == 0 and capsys.readouterr().out == printed


def test_a_disclosure_has_its_line_receivers_inputs_and_level():
    found = review("""
        mpc.reveal(mpc.run(lambda x, y: x @ y, x, y))
        mpc.reveal(mpc.run(lambda x, y: (x + 1, y.sum()), x, y), to="alice")
        mpc.reveal(y[2], to="carol")
        mpc.save(y, "kept")
        mpc.reveal(mpc.load("kept"), to="bob")
    """)
    assert [
        (int(x.where.split(":")[1]) - FIRST_LINE, x.way, x.receivers, x.inputs, x.level, x.rows_of)
        for x in found
    ] == [
        (0, "reveal", ALL, [ALICE, BOB], "total", []),
        (1, "reveal", ["alice"], [ALICE], "rows", []),
        (1, "reveal", ["alice"], [BOB], "total", []),
        (2, "reveal", ["carol"], [BOB], "single rows", [BOB]),
        (3, "save", [], [BOB], "rows", []),
        (4, "reveal", ["bob"], ["what was saved in kept"], "rows", ["what was saved in kept"]),
    ]
    assert found[1].what == "int32[6] at [0]" and not Path("kept").exists()


@pytest.mark.parametrize(
    "expression, level",
    [
        ("jnp.sort(y)", "rows"),
        ("y[x]", "rows"),
        ("y[x[0]]", "single rows"),
        ("y[-1] + x.sum()", "single rows"),
        ("jnp.cumsum(y)", "rows"),
        ("y.reshape(2, 3).T", "rows"),
        ("jax.lax.map(lambda v: v + 1, y)", "rows"),
        ("jax.lax.scan(lambda s, v: (s + v.sum(), None), 0, y.reshape(2, 3))[0]", "total"),
        ("jnp.zeros(2, int).at[x].add(y)", "groups"),
        ("(y - y[0]).sum()", "total"),
    ],
)
@pytest.mark.one_in(2)
def test_rows_are_followed_until_they_are_summed(expression, level):
    [found] = review(f"mpc.reveal(mpc.run(lambda x, y: {expression}, x, y), to='alice')")
    assert found.level == level and (BOB in found.rows_of) == ("rows" in level)


@pytest.mark.parametrize(
    "expression",
    [
        "sk.reveal(y)",
        "jax.jit(lambda y: jax.lax.fori_loop(0, 2, lambda _, s: s + sk.reveal(y), x))(y)",
        "jax.lax.cond(True, sk.reveal, lambda y: y, y)",
        "sk.frompyfunc(lambda a, b: a + sk.reveal(b), 2, 1, associative=True).reduce(y)",
    ],
)
def test_a_reveal_inside_a_function_is_found_at_any_depth(expression):
    found = review(f"mpc.run(lambda x, y: {expression}, x, y)")
    assert {(x.way, x.where, *x.receivers, *x.inputs) for x in found} == {
        ("sk.reveal", f"job.py:{FIRST_LINE}", *ALL, BOB)
    }


def test_a_loops_bit_is_listed_only_if_its_condition_is_secret():
    job = "mpc.run(lambda y: jax.lax.while_loop(lambda v: {}(v < 9), lambda v: v + 1, y.sum()), y)"
    [hidden] = review(job.format(""), options="max_loop_steps=2")
    [shown] = review(job.format("sk.reveal"))
    assert (hidden.way, hidden.receivers, shown.way) == (
        "bit",
        ALL,
        "sk.reveal",
    ) and "max_loop_steps" in hidden.what


@pytest.mark.slow
def test_what_tables_open_is_listed():
    job = """
        both = a.join(b, on="id", validate="many_to_one", max_rows=4)
        mpc.reveal(both.group_by("g").agg(pay=("pay", "sum")))
        mpc.reveal(both.agg(n=("pay", "size")))
        mpc.intersect(a, b, "id", to="bob")
        mpc.run(lambda a, b: a.join(b, on="id"), a, b)
    """
    found = review(job, inputs=TABLES)
    assert [(x.way, x.level) for x in found] == [
        *[("bit", "total")] * 2,
        ("reveal", "groups"),
        ("reveal", "total"),
        ("intersect", "rows"),
        ("bit", "total"),
    ]
    assert "repeated in the right table" in found[0].what and "max_rows=4" in found[1].what
    assert found[4].rows_of == [ALICE] and "repeated in both tables" in found[5].what


def test_noise_from_a_public_key_is_pointed_out(capsys):
    job = """
        def noisy(y, key):
            return y.sum() + 3 * jax.random.normal(key)
        mpc.reveal(mpc.run(noisy, y, jax.random.key(0)))
        mpc.reveal(mpc.run(lambda y: y[jax.random.permutation(jax.random.key(0), rows)].sum() + y.sum(), y))
    """
    added, shuffled = review(job, options="numbers='fixed'")
    assert (added.public_noise, added.noised, shuffled.public_noise) == ([f"job.py:{FIRST_LINE + 1}"], [], [])
    assert f"PUBLIC NOISE is added at job.py:{FIRST_LINE + 1}" in capsys.readouterr().out


@pytest.mark.parametrize(
    "expression, is_noised",
    [
        ("y.sum() + sk.dp.laplace((), 3)", True),
        ("(y / 2 - 0.5 * sk.dp.gaussian(rows, 3)).max()", True),
        ("sk.dp.aggregate(1, 1).update(y * 1.0, None)[0]", True),
        ("y + sk.dp.laplace(rows, 3) - x", False),
        ("y + sk.dp.laplace((), 3)", False),
        ("y + jnp.broadcast_to(sk.dp.laplace((), 3), y.shape)", False),
        ("y + 0 * sk.dp.laplace(rows, 3)", False),
        ("y + (sk.dp.laplace(rows, 3) > 99)", False),
        ("y + sk.reveal(sk.dp.laplace(rows, 3))", False),
        ("(lambda noise: y + noise - noise)(sk.dp.laplace(rows, 3))", False),
        ("(lambda noise: jax.lax.map(lambda v: v + noise, y))(sk.dp.laplace((), 3))", False),
        ("y.sum() + jax.random.normal(sk.random_key())", False),
    ],
)
def test_noised_means_that_each_entry_has_its_own_noise_from_dp(expression, is_noised):
    pytest.importorskip("optax")
    *_, found = review(f"mpc.reveal(mpc.run(lambda x, y: {expression}, x, y))")
    assert (bool(found.noised), found.public_noise) == (is_noised, [])


@pytest.mark.parametrize(
    "noisy",
    [
        "y.mean() + jax.random.laplace(key) / x.sum()",
        "optax.contrib.differentially_private_aggregate(1, 1, 0).update(y * 1.0, state)[0]",
    ],
)
def test_public_noise_is_found_when_it_is_scaled_or_a_library_adds_it(noisy):
    pytest.importorskip("optax")
    [found] = review(f"""
        import optax
        key, state = jax.random.key(0), optax.contrib.differentially_private_aggregate(1, 1, 0).init(None)
        mpc.reveal(mpc.run(lambda x, y: {noisy}, x, y))
    """)
    assert (found.public_noise, found.noised) == ([f"job.py:{FIRST_LINE + 2}"], [])


def test_a_tables_statistics_tell_their_noise_and_their_smallest_group(capsys):
    job = """
        mpc.reveal(a.group_by("g").agg(n=sk.dp.Budget(1).count(epsilon=1)))
        mpc.reveal(mpc.run(lambda t: t.array("pay", fill=0).clip(0, 9).sum() + sk.dp.laplace((), 9), b))
        mpc.reveal(a.group_by("g", min_size=2500).agg(n=("g", "size")))
        mpc.reveal(b.group_by("id").agg(pay=("pay", "max")))
    """
    assert [(x.level, x.noised, x.not_noised) for x in review(job, inputs=TABLES)] == [
        ("groups", ["'n'"], []),
        ("total", ["it"], []),
        ("groups of at least 2,500 rows", [], []),
        ("groups", [], []),
    ]
    assert capsys.readouterr().out.count("a group may be a single row") == 1


def test_names_and_paths_stay_text(capsys):
    name = "pay\n  job.py:1: nobody learns\x1b[2J\u202e"
    review(f"mpc.save(mpc.table('bob', 'absent.csv', types={{{name!r}: [{name!r}]}}), {name!r})")
    lines = capsys.readouterr().out.split("\n")
    assert all(x.isprintable() for x in lines) and not any(x.startswith("  job.py:1:") for x in lines)


def test_any_number_of_parties_is_reviewed():
    [found] = review("mpc.reveal(y)", "--parties", "alice,bob,carol,dave")
    assert found.receivers == [*ALL, "dave"]


def test_with_real_reveals_the_branch_that_the_data_takes_is_reviewed():
    job = "if mpc.reveal(mpc.run(jnp.sum, x)): mpc.reveal(y)"
    assert [len(review(job)), len(review(job, "--simulate"))] == [1, 2]


@pytest.mark.parametrize(
    "job, flags, complaint",
    [
        (
            "mpc.table('bob', 'absent.csv')",
            [],
            "there is no file absent.csv\nSo nothing stands in for an input of bob",
        ),
        ("mpc.load('absent')", [], "nothing stands in for absent"),
        ("mpc.table('bob', 'absent.csv', types={'a': int})", ["--fix", "rows"], "needs each table's length"),
        ("pass", ["--write", "job.py"], "--write needs a file of its own"),
        ("sk.dask.Workers(mpc)", [], "`sk.dask.Workers` cannot be reviewed"),
        ("sk.simulate(ring=128)", [], "the same parties and options"),
    ],
)
def test_what_cannot_be_reviewed_is_refused_and_leaves_no_plan(job, flags, complaint, capsys):
    write(job)
    assert main(["review", "job.py", "6", "3", "--write", "plan.json", *flags]) == 1
    assert complaint in capsys.readouterr().err and not Path("plan.json").exists()
