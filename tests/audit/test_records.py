"""A record, and the files of plans and records that releases have written."""

import contextlib
import hashlib
import json
from datetime import datetime, timezone
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import spu_kernels as sk
from spu_kernels.audit import plans
from tests.audit.jobs import FIRST_LINE, approved, record, review

FIXTURES = Path(__file__).parents[1] / "fixtures/audit-1"


def test_each_step_is_recorded_with_its_script_receivers_and_traffic():
    job = "mpc.reveal(mpc.run(lambda x, y: x @ y, x, y), to='alice')"
    review(job)
    approved(job)
    lines = record("carol")
    assert [x["event"] for x in lines] == ["connect", "input", "input", "run", "reveal", "close"]
    digests = [hashlib.sha256(Path(name).read_bytes()).hexdigest() for name in ("job.py", "plan.json")]
    assert all([x["script"]["sha256"], x["plan"], x["party"]] == [*digests, "carol"] for x in lines)
    assert (lines[4]["receivers"], lines[4]["where"]) == (["alice"], f"job.py:{FIRST_LINE}")
    sent = [x["traffic"]["bytes"] for x in lines[1:]]
    assert sent[0] == 0 and sent == sorted(sent) and sent[-2] < sent[-1]
    assert datetime.fromisoformat(lines[0]["time"]).tzinfo == timezone.utc


def test_a_record_does_not_depend_on_the_secrets():
    def recorded(folder, pay, divisor):
        with (
            contextlib.suppress(sk.RangeError),
            sk.simulate(record=folder, numbers="fixed", check=False) as mpc,
        ):
            mpc.table("bob", lambda: pd.DataFrame({"name": [f"n{pay}"], "pay": [pay]}))
            mpc.reveal(mpc.run(lambda x: 1 / x, mpc.input("bob", lambda: divisor)), to="bob")
        return [
            {key: own for key, own in x.items() if key not in ("time", "session")}
            for x in record("bob", folder)
        ]

    assert recorded("first", 41, 2.0) == recorded("second", 97, 0.0)


def test_a_step_is_on_record_before_it_sends_and_none_is_taken_off_the_record(monkeypatch):
    mpc = sk.simulate(record="record")
    x = mpc.input("bob", lambda: 3)
    execute, seen = mpc._engine.transport.execute, []
    monkeypatch.setattr(
        mpc._engine.transport, "execute", lambda *args: seen.append(record()[-1]["event"]) or execute(*args)
    )
    assert (mpc.reveal(x), seen) == (3, ["reveal"])
    Path("record/bob.jsonl").unlink()
    Path("record/bob.jsonl").mkdir()
    with pytest.raises(sk.ConfigError, match="cannot write the record"):
        mpc.reveal(x)
    assert seen == ["reveal"]


def test_a_record_of_format_1_is_appended_to_after_a_torn_line():
    Path("record").mkdir()
    earlier = (FIXTURES / "bob.jsonl").read_text()
    Path("record/bob.jsonl").write_text(earlier + earlier[:40])
    with sk.simulate(record="record") as mpc:
        mpc.reveal(mpc.input("bob", lambda: 3))
    *old, torn, connect, given, reveal, close = Path("record/bob.jsonl").read_text().splitlines()
    assert (old, torn) == (earlier.splitlines(), earlier[:40])
    fields = {x["event"]: x.keys() for x in map(json.loads, old)}
    assert all(x.keys() == fields[x["event"]] for x in map(json.loads, [connect, given, reveal, close]))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_plan_of_format_1_allows_what_it_did(encoding):
    Path("plan.json").write_text(
        json.dumps(json.loads((FIXTURES / "plan.json").read_text()), indent=4), encoding
    )
    with sk.simulate(approved="plan.json") as mpc:
        x, y = mpc.input("alice", lambda: np.int32([1, 2])), mpc.input("bob", lambda: np.int32([3, 4]))
        with pytest.raises(sk.ApprovalError):
            mpc.reveal(y, to="alice")
        assert list(mpc.reveal(x, to="bob")) == [1, 2]
    [run] = [step for step in plans.read("plan.json")[0].steps if step.program]
    assert list(run.program.lengths.values()) == [3]


@pytest.mark.parametrize(
    "old, new, complaint",
    [
        ('"version": 1', '"version": 2', "in format 2, and this release reads up to 1"),
        ('"format": "spu-kernels plan"', '"format": "other"', "is not a plan"),
        ('"fixed": []', '"fixed": ["row"]', "may list only rows and steps"),
        ('"fixed": []', '"fixed": "rows"', "is damaged"),
        ('"times": 1', '"times": "1"', "is damaged"),
        ('"times": 1, ', "", "is damaged"),
        ("]\n}", "", "is damaged"),
    ],
)
def test_a_damaged_plan_allows_nothing(old, new, complaint):
    Path("plan.json").write_text((FIXTURES / "plan.json").read_text().replace(old, new))
    with pytest.raises(sk.ConfigError, match=complaint):
        sk.simulate(approved="plan.json")


@pytest.mark.parametrize("path", ["absent.json", "", ".", False])
def test_a_plan_that_is_not_there_allows_nothing(path):
    with pytest.raises(sk.ConfigError, match=r"cannot read the plan|must be a path"):
        sk.simulate(approved=path)
