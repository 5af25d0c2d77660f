"""Approval between real parties."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import spu_kernels as sk
from spu_kernels.cli import main
from tests.audit.jobs import record, review
from tests.deploy.parties import NAMES, PATIENCE, in_threads, new_cluster

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize(
    "names, strict",
    [
        (NAMES, "bob"),
        pytest.param(NAMES, "carol", marks=pytest.mark.slow),
        pytest.param((*NAMES, "dave"), "carol", marks=pytest.mark.slow),
        pytest.param(NAMES[:2], "bob", marks=pytest.mark.slow),
    ],
)
def test_one_party_with_a_plan_stops_all_the_others(names, strict):
    protocol = "two_party" if len(names) == 2 else "masked"
    review("mpc.reveal(x)", "--parties", ",".join(names), "--protocol", protocol)
    cluster, learnt = new_cluster(names, protocol=protocol), []

    def play(name):
        own = {"approved": "plan.json", "record": "record"} if name == strict else {}
        with sk.connect(cluster, name, **own) as mpc:
            x, y = mpc.input("alice", lambda: np.int32([1, 2])), mpc.input("bob", lambda: np.int32([7, 8]))
            learnt.append(list(mpc.reveal(x)))
            learnt.append(mpc.reveal(y, to="alice"))

    outcomes = dict(zip(names, in_threads(play, names)))
    assert isinstance(outcomes.pop(strict), sk.ApprovalError)
    assert all(isinstance(x, sk.PartyError) and "ApprovalError" in str(x) for x in outcomes.values())
    assert [1, 2] in learnt and all(x is None or list(x) == [1, 2] for x in learnt)
    *_, refusal, end = record(strict)
    assert (refusal["event"], refusal["traffic"]) == ("refused", end["traffic"])
    assert refusal["peers"] == {x.name: x.fingerprint for x in cluster.members if x.name != strict}


def test_a_script_that_connects_by_itself_is_reviewed_without_connecting(capsys):
    assert main(["init", "trial", "alice=127.0.0.1:1", "bob=127.0.0.1:2", "zoe=127.0.0.1:3"]) == 0
    Path("job.py").write_text(
        "import spu_kernels as sk\n"
        "mpc = sk.connect('trial/cluster.toml', 'bob', approved='plan.json', record='record')\n"
        "mpc.reveal(mpc.input('bob', lambda: 1), to='zoe')\n"
        "mpc.close()\n"
    )
    assert main(["review", "job.py"]) == 0
    assert "job.py:3: zoe learns" in capsys.readouterr().out and not Path("record").exists()


@pytest.mark.slow
def test_the_insurance_example_is_reviewed_approved_and_recorded_and_one_more_reveal_is_stopped(capsys):
    def run(folder):
        command = [sys.executable, "-m", "spu_kernels", "run", "--local", "--approved", "plan.json"]
        command += ["--record", folder, "job.py", "--data", str(ROOT / "examples/data")]
        environment = os.environ | {"PYTHONPATH": str(ROOT)}
        return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=5 * PATIENCE)

    script = (ROOT / "examples/insurance.py").read_text()
    Path("job.py").write_text(script)
    Path("customers.csv").write_text("id,region,age,income\nC1,west,30,1000.50\n")
    Path("claims.csv").write_text("id,premium,claimed\nC1,100.25,true\n")
    samples = ["--input", "alice=customers.csv[100]", "--input", "bob=claims.csv[100]"]
    assert main(["review", "job.py", *samples, "--write", "plan.json"]) == 0
    assert "row-level data to another party: none" in capsys.readouterr().out

    done = run("first")
    assert done.returncode == 0 and done.stdout.count("claim_rate") == 3, done.stderr
    for party in NAMES:
        lines = record(party, "first")
        assert [x["event"] for x in lines[:3]] == ["connect", "input", "input"]
        assert {"join", "run", "reveal"} <= {x["event"] for x in lines}
        assert (lines[-1]["event"], lines[-1]["error"], {*lines[-1]["peers"], party}) == (
            "close",
            None,
            {*NAMES},
        )

    more, count = re.subn(
        r"( +)(\w+) = mpc.table\(\s*\"bob\".*\n", r"\g<0>\1print(mpc.reveal(\2, to='alice'))\n", script
    )
    Path("job.py").write_text(more)
    stopped = run("second")
    assert count == 1 and stopped.returncode == 1 and not stopped.stdout
    assert "plan.json does not allow this: it has no such reveal of these values" in stopped.stderr
    for party in NAMES:
        *_, refusal, end = record(party, "second")
        assert (refusal["event"], refusal["traffic"]) == ("refused", end["traffic"])
