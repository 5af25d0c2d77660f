"""Review, approval and records among four parties."""

import pytest

import spu_kernels as sk
from spu_kernels.cli import main
from tests.audit.jobs import TABLES, approved, record, review, write

SCRIPT = {
    "inputs": TABLES + 'c = mpc.table("dave", lambda: pd.DataFrame({"s": ["é"]}), types={"s": "text[64]"})\n',
    "options": 'protocol="four_party", check=False',
}
JOB = 'print(mpc.reveal(a.join(b, "id").agg(pay=("pay", "sum")), to="alice"))\n'


@pytest.mark.slow
def test_a_job_is_held_to_its_plan(capsys):
    shown = [x.what for x in review(JOB, **SCRIPT)]
    assert sum("no reader gives" in what for what in shown) == 3
    capsys.readouterr()
    approved(JOB, rows=9, **SCRIPT)
    assert capsys.readouterr().out.split()[-1] == "36"
    with pytest.raises(sk.ApprovalError):
        approved(JOB + 'mpc.reveal(b, to="alice")', **SCRIPT)
    assert [line["event"] for line in record("dave")][-2:] == ["refused", "close"]


def test_a_review_refuses_what_a_run_would(capsys):
    write('mpc.intersect(a, b, "id", to="alice")', **SCRIPT)
    assert main(["review", "job.py", "6", "3"])
    assert "`intersect` is not safe against a cheater" in capsys.readouterr().err
