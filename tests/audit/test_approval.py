"""A plan allows the job that was reviewed, at any size, and nothing else."""

import textwrap
from pathlib import Path

import numpy as np
import pytest

import spu_kernels as sk
from spu_kernels.cli import main
from tests.audit.jobs import TABLES, approved, record, review, write

TOTAL = """
    def total(x, y, least):
        return jnp.where(x > least, y, 0).sum(), y.max()
    result = mpc.run(total, x, y, 2)
    print(mpc.reveal(result[0], to="alice"))
"""


def assert_refused(job, complaint="does not allow this", **arguments):
    """And that nothing was sent from then on."""
    with pytest.raises(sk.ApprovalError, match=complaint):
        approved(job, **arguments)
    refusal, end = record()[-2:]
    assert (refusal["event"], refusal["traffic"]) == ("refused", end["traffic"])


def changed(job, old, new):
    assert old in job
    return job.replace(old, new)


def test_the_reviewed_job_runs_at_any_size_and_after_an_edit_that_changes_nothing(capsys):
    review(TOTAL)
    capsys.readouterr()
    approved(TOTAL)
    approved(TOTAL, rows=9)
    approved(TOTAL.replace("least", "limit").replace("    result =", "    # moved\n\n    result ="), rows=5)
    assert capsys.readouterr().out.split() == ["36", "99", "21"]


CHANGES = {
    "one more reveal": ('"alice"))', '"alice")); mpc.reveal(y, to="alice")'),
    "the same reveal again": ('"alice"))', '"alice")); mpc.reveal(result[0], to="alice")'),
    "another receiver": ('to="alice"', 'to="carol"'),
    "every receiver": (', to="alice"', ""),
    "another result": ("result[0]", "result[1]"),
    "a cell of the same shape": ("result[0]", "y[0]"),
    "another function": (".sum()", "[3]"),
    "another comparison": ("x > least", "x == least"),
    "another public argument": ("y, 2)", "y, 4)"),
    "another constant": ("y, 0)", "y, 1)"),
    "other operands": ("total, x, y", "total, y, x"),
    "a reveal inside": ("y.max()", "sk.reveal(y).max()"),
    "a save": ("print(", 'mpc.save(y, "kept"); print('),
    "another input": ("print(", 'mpc.input("bob", lambda: {"a secret as a key": 0}); print('),
    "a prepared run": (
        "result = mpc.run(total, x, y, 2)",
        "mpc.prepare(total, x, y, 4); result = mpc.run(total, x, y, 4)",
    ),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("rows", [6, pytest.param(9, marks=pytest.mark.slow)])
def test_a_change_is_refused_before_it_sends(change, rows):
    review(TOTAL)
    if change == "another input":  # the others are told that it failed
        with pytest.raises(sk.ApprovalError, match="no such input"):
            approved(changed(TOTAL, *CHANGES[change]), rows=rows)
        assert "a secret" not in Path("record/alice.jsonl").read_text()
    else:
        assert_refused(changed(TOTAL, *CHANGES[change]), rows=rows)


@pytest.mark.parametrize(
    "old, new",
    [("x > least", "x > (least if len(x) == 6 else 7)"), ("return 2", "return 2 if len(x) == 6 else 7")],
)
def test_a_function_cannot_behave_at_the_reviewed_size_alone(old, new):
    job = "\n    def limit(x):\n        return 2" + changed(TOTAL, "least):", "_):\n        least = limit(x)")
    review(job)
    approved(job, rows=9)
    assert_refused(changed(job, old, new), rows=9)


def test_a_prepared_run_is_approved_as_any_other(capsys):
    review(TOTAL)
    approved(changed(TOTAL, "result =", "mpc.prepare(total, x, y, 2); result ="))
    assert capsys.readouterr().out.endswith("36\n")


LOOPS = {
    "fori_loop": "w = mpc.run(lambda x, y: jax.lax.fori_loop(0, steps, lambda _, w: w * 2 + x @ y, 1), x, y)",
    "scan over the steps": """
        def train(x, y):
            return jax.lax.scan(lambda w, i: (w * 2 + x @ y + i * steps, w), 1, jnp.arange(steps))
        w = mpc.run(train, x, y)
    """,
    "Python loop in a function": """
        def train(x, y):
            w, scale = x.sum(), y.sum()
            for _ in range(steps):
                for _ in range(3):
                    w = w * 2 + x @ y
            return w - scale
        w = mpc.run(train, x, y)
    """,
    "Python loop of runs": """
        w, losses = mpc.run(jnp.sum, x), []
        for epoch in range(steps):
            for start in range(0, rows, 2):
                w = mpc.run(lambda w, x, rate: w * 2 + rate * x.sum(), w, x[start : start + 2], epoch + 3)
            losses.append(mpc.run(lambda w, y: w - y.sum(), w, y))
            mpc.reveal(losses[-1], to="bob")
        mpc.reveal(losses)
    """,
    "inputs in a loop": """
        w = mpc.run(jnp.sum, x)
        for _ in range(steps):
            batch = mpc.input("bob", lambda: np.ones(rows, "i4"))
            w = mpc.run(lambda w, batch: w * 2 + batch.sum(), w, batch)
    """,
}


@pytest.mark.parametrize(
    "loop", [pytest.param(x, marks=[pytest.mark.slow] * (x != "fori_loop")) for x in LOOPS]
)
def test_a_loop_may_take_any_number_of_steps_unless_the_plan_says_so(loop, capsys):
    job = textwrap.dedent(LOOPS[loop]) + "\nprint(mpc.reveal(w))"
    write(job)
    assert main(["run", "job.py", "7", "5"]) == 0
    expected = capsys.readouterr().out
    review(job)
    capsys.readouterr()
    approved(job, rows=7, steps=5)
    assert capsys.readouterr().out == expected
    assert_refused(changed(job, "w * 2", "w * 4"), steps=5)
    review(job, "--fix", "steps")
    approved(job)
    for steps in (2, 4):
        with pytest.raises(sk.ApprovalError):
            approved(job, steps=steps)


@pytest.mark.parametrize(
    "job, old, new",
    [
        ("mpc.run(lambda x: x * x * x * x * x, x)", "x * x,", "x * x * x,"),
        ("mpc.run(lambda x: jax.lax.fori_loop(0, len(x), lambda i, s: s + x[i], 0), x)", "len(x)", "1"),
        ("mpc.run(lambda x: jax.lax.fori_loop(0, 3, lambda _, s: s + (x > 3), x), x)", "x > 3", "x > 4"),
        ("mpc.run(lambda x: x @ np.array([1, 1, 1, 1, 1, 1]), x)", "1, 1, 1, 1, 1]", "0, 0, 0, 0, 0]"),
        ("[mpc.reveal(mpc.run(lambda x, k: (x > k).sum(), x, k)) for k in (2, 4)]", "(2, 4)", "(2, 3)"),
        ("[mpc.reveal(x[i]) for i in (0, 1)]", "(0, 1)", "(0, 5)"),
        ("mpc.reveal([x[0], x[1]])", "x[1]", "x[5]"),
    ],
)
def test_what_only_looks_like_a_training_loop_stays_bound(job, old, new):
    review(job)
    approved(job)
    assert_refused(changed(job, old, new))


def test_a_plan_binds_the_scale_of_noise_and_how_often_it_is_drawn():
    job = """
        def noisy(y):
            return jax.lax.fori_loop(0, steps, lambda _, s: s + (y.sum() + sk.dp.laplace((), 6)), 0)
        for _ in range(2):
            mpc.reveal(mpc.run(noisy, y))
    """
    review(job)
    approved(job, rows=9)
    assert_refused(job, steps=4)
    assert_refused(changed(job, "(), 6", "(), 9"), rows=9)
    assert_refused(changed(job, "range(2)", "range(3)"), "as often as it says")


def test_numbers_that_follow_the_rows_do_not_void_a_plan(capsys):
    job = "print(mpc.reveal(mpc.run(lambda x, n: x[: len(x) * 2 // 3].sum() + n, x, len(x))))"
    review(job)
    approved(job, rows=9)
    assert capsys.readouterr().out.endswith("24\n")
    review(job, "--fix", "rows")
    approved(job)
    with pytest.raises(sk.ApprovalError, match="fixes the number of rows"):
        approved(job, rows=9)


def test_a_save_and_a_load_are_bound_to_their_folders(capsys):
    job = 'mpc.save(y, "raw"); mpc.save(x, "fine"); print(mpc.reveal(mpc.load("fine")))'
    review(job)
    approved(job)
    assert capsys.readouterr().out.endswith("[0 1 2 3 4 5]\n")
    assert_refused(changed(job, 'y, "raw"', 'y, "fine"'))
    with pytest.raises(sk.ApprovalError, match="has raw for its path"):
        approved(changed(job, 'load("fine")', 'load("raw")'))


@pytest.mark.parametrize(
    "options", ["numbers='fixed'", "guard=False", "max_loop_steps=9", "parties=['alice', 'bob', 'eve']"]
)
def test_other_options_are_refused(options):
    review("pass")
    with pytest.raises(sk.ApprovalError, match="does not apply: it is for"):
        approved("pass", options=options)


def test_a_script_cannot_shed_the_commands_plan():
    review("pass")
    Path("other.json").write_text("{}")
    assert_refused("mpc.reveal(y)", options="approved='other.json'")
    with pytest.raises(sk.ApprovalError):
        approved("with sk.simulate() as other: other.reveal(other.input('bob', lambda: 1))")


def test_a_flag_after_the_script_is_not_lost(capsys):
    write("mpc.reveal(y)")
    assert main(["run", "job.py", "--approved", "plan.json"]) == 1
    assert "put --approved before the script" in capsys.readouterr().err


def test_a_session_takes_a_plan_as_an_option_and_goes_on_after_a_refusal():
    review("mpc.reveal(x)")
    mpc = sk.simulate(approved="plan.json")
    x = mpc.input("alice", lambda: np.int32([4, 5]))
    y = mpc.input("bob", lambda: np.int32([6]))
    with pytest.raises(sk.ApprovalError, match="no such reveal of these values"):
        mpc.reveal(y)
    assert list(mpc.reveal(x)) == [4, 5]


def test_a_loader_cannot_reveal_under_cover_of_its_input():
    review("mpc.input('bob', lambda: 1)")
    with pytest.raises(sk.ApprovalError):
        approved("mpc.input('bob', lambda: int(mpc.reveal(y)[0]))")


def test_a_column_that_the_plan_lacks_is_never_named_to_the_others():
    review("pass", inputs=TABLES)
    with pytest.raises(sk.ApprovalError, match=r"has .*'hiv'.* for its columns"):
        approved("pass", inputs=changed(TABLES, '"pay": range(rows)', '"pay": range(rows), "hiv": True'))
    assert "hiv" not in Path("record/bob.jsonl").read_text()


JOINED = """
    both = a.filter(lambda t: t["id"] > 1).join(b, on="id")
    print(mpc.reveal(both.agg(pay=("pay", "sum")), to="alice")["pay"][0])
    print(len(mpc.intersect(a, b, "id", to="bob")))
"""


@pytest.mark.slow
def test_table_steps_are_bound(capsys):
    review(JOINED, inputs=TABLES)
    approved(JOINED, inputs=TABLES)
    assert capsys.readouterr().out.endswith("14\n6\n")
    for old, new in [
        ("> 1", "> 4"),
        ('on="id"', 'on="id", how="outer"'),
        ('on="id"', 'on="id", max_rows=2'),
        ("join(b,", 'join(b.rename({"id": "pay", "pay": "id"}),'),
        ('"sum"', '"max"'),
        ('("pay", ', '("id", '),
        ('both.agg(pay=("pay", "sum"))', "both"),
        ('to="bob"', 'to="alice"'),
        ("intersect(a, b,", 'intersect(a, b.rename({"id": "pay", "pay": "id"}),'),
    ]:
        assert_refused(changed(JOINED, old, new), inputs=TABLES)


@pytest.mark.slow
@pytest.mark.parametrize("validate, rows", [(None, 2100), ("1:1", 40)])
def test_a_plan_outlasts_another_route_of_a_join_and_wider_text(validate, rows, capsys):
    inputs = changed(TABLES, '"id": range(rows)', '"id": [f"customer {i}" for i in range(rows)]')
    inputs = changed(inputs, '"id": "int32"', '"id": "text"')
    job = f"""
        print(mpc.reveal(a.join(b, on="id", validate={validate!r}).agg(n=("id", "count")))["n"][0])
        print(mpc.reveal(a.group_by("g").agg(n=("id", "nunique")))["n"].max())
    """
    review(job, inputs=inputs)
    approved(job, inputs=inputs, rows=rows)
    assert capsys.readouterr().out.endswith(f"{rows}\n{rows // 2}\n")


@pytest.mark.slow
def test_an_onnx_outline_is_bound_as_any_function_is():
    data = Path(__file__).parents[2] / "examples/data"
    job = f"""
        predict, like = sk.onnx.load({str(data / "wine.outline.onnx")!r})
        weights = mpc.input("bob", lambda: sk.onnx.load({str(data / "wine.onnx")!r})[1], like=like)
        wines = mpc.input("alice", lambda: np.ones((rows, 13), "f4"))
        mpc.reveal(mpc.run(predict, weights, wines)[0], to="alice")
    """
    [found] = review(job, inputs="", rows=2, options="numbers='fixed', check=False")
    assert found.inputs == ["alice's input 1", "bob's input 1"]
    approved(job, inputs="", rows=3, options="numbers='fixed', check=False")
    deeper = changed(
        changed(job, "wine.outline.onnx", "wine.onnx"), "(predict,", "(lambda w, x: predict(w, 2 * x),"
    )
    assert_refused(deeper, inputs="", rows=2, options="numbers='fixed', check=False")


NAMED = changed(TABLES, '"id": range(rows)', '"id": [f"customer {i}" for i in range(rows)]').replace(
    '"id": "int32"', '"id": "text"'
)


@pytest.mark.parametrize(
    "job, old, new",
    [
        # No text that the review assumes is so long, and no group so large.
        ('b.filter(lambda t: t["id"].startswith("customer 7"))', "customer 7", "customer 8"),
        ('a.group_by("g", min_size=5000).agg(n=("g", "size"))', "5000", "1010"),
        # The review assumes 1,009 rows, and these are no count of them.
        ('b.filter(lambda t: t["pay"] > 1009)', "1009", "6"),
        ('a.group_by("g", min_size=1009).agg(n=("g", "size"))', "1009", "6"),
    ],
)
def test_the_size_of_the_review_loosens_no_condition(job, old, new):
    review(job, inputs=NAMED)
    approved(job, inputs=NAMED)
    assert_refused(changed(job, old, new), inputs=NAMED)
