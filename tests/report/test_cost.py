"""The cost report: its tables, its predicted time, its trace and its command."""

import itertools
import json
import re
import sys
from collections import defaultdict
from xml.etree import ElementTree

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import spu_kernels as sk
from spu_kernels.cli import main
from spu_kernels.runtime.launcher import Launcher, launcher_of_script
from tests import fixed
from tests.support import grid

SMALL, LARGE = np.ones(8, np.float32), np.ones(5000, np.float32)


def tables(report):
    """By line and by operation, {label: (rounds, online bytes, helper bytes)}."""
    parsed = []
    for table in str(report).split("\n\n")[-2:]:
        rows = [line.rsplit(maxsplit=3) for line in table.splitlines()[1:]]
        parsed.append({label: tuple(int(n.replace(",", "")) for n in figures) for label, *figures in rows})
    return parsed


def row(table, code):
    [figures] = [figures for label, figures in table.items() if code in label]
    return figures


def long_beside_wide(small, large):
    wide = large < 0
    long = jnp.argmax(jax.nn.relu(small) * small)
    return wide, long


def looping(x):
    def body(_, value):
        return jnp.maximum(value * x, x)

    return jax.lax.fori_loop(0, 700, body, x) > 0


@pytest.mark.parametrize("options", [{}, {"parties": ("a", "b", "c", "d"), "helper": "b"}])
@pytest.mark.parametrize(("function", "args"), [(long_beside_wide, (SMALL, LARGE)), (looping, (SMALL,))])
def test_each_table_adds_up_to_the_cost(function, args, options):
    report = fixed.cost(function, *args, **options)
    for table in tables(report):
        rounds, online, helper = total = table.pop("total")
        assert (rounds, online + helper) == (report.rounds, report.bytes)
        assert tuple(map(sum, zip(*table.values()))) == total
        assert online and helper


def test_work_beside_the_critical_path_is_charged_bytes_but_no_round():
    report = fixed.cost(long_beside_wide, SMALL, LARGE)
    by_line, by_operation = tables(report)
    rounds, online, helper = row(by_line, "wide = large < 0")
    assert rounds == 0
    assert online + helper == fixed.cost(lambda x: x < 0, LARGE).bytes
    assert row(by_line, "long = jnp.argmax")[0] == report.rounds
    assert {"relu", "argmax", "lt"} <= by_operation.keys()


def test_like_functions_keep_their_own_lines():
    def first(x):
        return x * x  # here

    def second(x):
        return x * x  # there

    assert "# here" in str(fixed.cost(first, SMALL))
    assert "# there" in str(fixed.cost(second, SMALL))


def test_a_free_function_has_a_headline_only():
    report = fixed.cost(lambda x: x + x, SMALL)
    assert report.seconds(computing=False) == 0 < report.seconds() < 0.01
    assert str(report) == f"0 rounds and 0 bytes: {report.seconds():.3f} s at 20 ms one way and 100 Mbit/s"


def test_time_is_latency_for_each_round_plus_the_busiest_links():
    report = fixed.cost(jax.nn.relu, LARGE)
    assert report.seconds(sk.Network(0.5, float("inf")), computing=False) == pytest.approx(
        0.5 * report.rounds
    )
    on_one_link = 8 * report.bytes / 1e6
    assert on_one_link / 4 <= report.seconds(sk.Network(0, 1e6), computing=False) < on_one_link
    assert report.seconds("lan") < report.seconds("wan") == report.seconds()
    with pytest.raises(sk.ConfigError, match="network must be"):
        report.seconds("moon")


def test_a_notebook_shows_code_as_text():
    def compare(x):
        return x < 0  # <b>&

    page = ElementTree.fromstring(f"<div>{fixed.cost(compare, SMALL)._repr_html_()}</div>")
    assert len(page.findall("table")) == 2
    assert "return x < 0  # <b>&" in "".join(page.itertext())


def test_the_trace_has_slices_that_never_overlap_and_end_with_the_run(tmp_path):
    report = fixed.cost(long_beside_wide, SMALL, LARGE)
    report.write_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    names = {event["tid"]: event["args"]["name"] for event in events if event["ph"] == "M"}
    tracks = defaultdict(list)
    for event in events:
        if event["ph"] == "X":
            tracks[names[event["tid"]]].append(event)

    assert {"critical path", "alice → bob", "bob → alice"} < tracks.keys()
    for slices in tracks.values():
        assert all(a["ts"] + a["dur"] <= b["ts"] for a, b in itertools.pairwise(slices))
    last = tracks.pop("critical path")[-1]
    assert last["ts"] + last["dur"] == round(report.seconds() * 1e6)
    sizes = [int(re.sub(r"\D", "", each["name"])) for slices in tracks.values() for each in slices]
    assert sum(sizes) == report.bytes


SCRIPT = """
import sys
import numpy as np
import spu_kernels as sk

def sign(x):
    return x < 0

with sk.session(numbers="fixed") as mpc:
    x = mpc.input("alice", lambda: np.ones(int(sys.argv[2]), np.float32))
    mpc.run(sign, x)
sk.secure(sign, numbers="fixed")(np.ones(8, np.float32))
sys.exit(0)
"""


@pytest.fixture
def script(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", sys.argv[:])
    monkeypatch.setattr(sys, "path", sys.path[:])
    (tmp_path / "job.py").write_text(SCRIPT)
    return tmp_path / "job.py"


def test_the_command_adds_up_every_run_of_a_script(script, capsys):
    assert main(["cost", "--latency", "100", "job.py", "--size", "5000", "--trace", "out.json"]) == 0
    costs = [fixed.cost(lambda x: x < 0, x) for x in (LARGE, SMALL)]
    printed = capsys.readouterr().out
    rounds, online, helper = row(tables(printed)[0], "job.py:7  return x < 0")
    assert (rounds, online + helper) == (sum(c.rounds for c in costs), sum(c.bytes for c in costs))
    assert f"{sum(c.seconds(sk.Network(0.1, 100e6)) for c in costs):.3f} s at 100 ms" in printed
    assert json.loads(script.with_name("out.json").read_text())["traceEvents"]
    assert launcher_of_script() == Launcher()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing.py"], "there is no script"),
        (["job.py", "--trace", "job.py"], "a file of its own"),
        (["job.py", "--trace", "nowhere/out.json"], "a folder that exists"),
        (["job.py", "--bandwidth", "0"], "bandwidth"),
        (["empty.py"], "ran nothing securely"),
    ],
)
def test_the_command_names_what_is_wrong(script, capsys, arguments, message):
    script.with_name("empty.py").touch()
    assert main(["cost", *arguments]) == 1
    assert message in capsys.readouterr().err
    assert script.read_text() == SCRIPT


def test_computing_adds_to_the_time():
    report = fixed.cost(jnp.matmul, *[jax.ShapeDtypeStruct((2048, 2048), "float32")] * 2)
    assert report.seconds("lan") > 10 * report.seconds("lan", computing=False)


WITHOUT_DATA = """
import jax, numpy as np, pandas as pd
import spu_kernels as sk

with sk.session(numbers="fixed") as mpc:
    x = mpc.input("alice", lambda: np.ones((50, 30), np.float32))
    w, b = mpc.input("bob", lambda: np.load("absent.npz"))
    bias = mpc.input("bob", lambda: np.load("absent.npz"), like={"b": jax.ShapeDtypeStruct((4,), "float32")})
    scores = mpc.run(lambda x, w, b, bias: x[:20] @ w + b > bias["b"], x[:40], w, b, bias)
    mpc.save(scores, "scores")
    print(mpc.reveal(scores).shape)
"""
TABLE = """
import spu_kernels as sk

with sk.session(numbers="fixed") as mpc:
    print(mpc.reveal(mpc.table("bob", "claims.csv").filter(lambda t: t["paid"] > 3)).shape)
"""


def test_the_command_needs_no_other_party_s_data(script, capsys):
    script.write_text(WITHOUT_DATA)
    assert main(["cost", "job.py", "--party", "alice", "--input", "bob=float32[30, 4], float32[4]"]) == 0
    cost = fixed.cost(
        lambda x, w, b, c: x @ w + b > c, grid(0, 20, 30), grid(0, 30, 4), grid(0, 4), grid(0, 4)
    )
    assert capsys.readouterr().out.startswith(f"(20, 4)\n{cost.rounds} rounds and {cost.bytes:,} bytes")
    assert not script.with_name("scores").exists()


def test_a_sample_stands_in_for_a_table_of_any_length(script, capsys):
    script.write_text(TABLE)
    script.with_name("sample.csv").write_text("id,paid\n1,2.5\n")
    script.with_name("claims.csv").write_text("id,paid\n" + "1,2.5\n" * 500)
    reports = []
    for flags in ([], ["--input", "bob=sample.csv[500]"]):
        assert main(["cost", "job.py", *flags]) == 0
        reports.append(capsys.readouterr().out)
    assert reports[0] == reports[1]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--party", "alice"], "nothing stands in for an input of bob"),
        (["--party", "dave"], "the party must be"),
        (["--input", "bob=float32(3)"], "cannot read --input"),
        (["--input", "bob=real[3]"], "cannot read --input"),
        (["--input", "bob=sample.csv[3]"], "is no table"),
    ],
)
def test_a_missing_or_wrong_placeholder_is_named(script, capsys, flags, message):
    script.write_text(WITHOUT_DATA)
    assert main(["cost", "job.py", *flags]) == 1
    assert message in capsys.readouterr().err
