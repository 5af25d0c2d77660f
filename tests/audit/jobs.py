"""Scripts to review and to run. Alice has `x`, and Bob has `y`; or they have the tables `a` and `b`."""

import json
import textwrap
from pathlib import Path

from spu_kernels.audit import plans
from spu_kernels.audit.approval import Approval
from spu_kernels.cli import main, run
from spu_kernels.runtime.launcher import Launcher

HEAD = """\
import sys
import jax, jax.numpy as jnp, numpy as np, pandas as pd
import spu_kernels as sk
rows, steps = map(int, sys.argv[1:])
with sk.session({options}) as mpc:
"""
ARRAYS = """\
x = mpc.input("alice", lambda: np.arange(rows, dtype="i4"), like=np.zeros(rows, "i4"))
y = mpc.input("bob", lambda: np.arange(rows, dtype="i4") * 3, like=np.zeros(rows, "i4"))
"""
TABLES = """\
a = mpc.table("alice", lambda: pd.DataFrame({"id": range(rows), "g": np.arange(rows) % 2 > 0}), types=A)
b = mpc.table("bob", lambda: pd.DataFrame({"id": range(rows), "pay": range(rows)}), types=B)
""".replace("=A", '={"id": "int32", "g": "bool"}').replace("=B", '={"id": "int32", "pay": "int32"}')
FIRST_LINE = 8  # of a job's own


def write(job, inputs=ARRAYS, options=""):
    body = textwrap.indent(inputs + textwrap.dedent(job).lstrip("\n"), "    ")
    Path("job.py").write_text(HEAD.format(options=options) + body)


def review(job, *flags, rows=6, steps=3, **script):
    """The job's disclosures, other than its inputs'. Its plan is in plan.json."""
    write(job, **script)
    assert main(["review", "job.py", str(rows), str(steps), "--write", "plan.json", *flags]) == 0
    plan, _ = plans.read("plan.json")
    return [x for step in plan.steps for x in step.disclosures if step.kind not in ("input", "load")]


def approved(job, rows=6, steps=3, **script):
    """Runs it under plan.json, with a record."""
    write(job, **script)
    launcher = Launcher(approval=Approval("plan.json"), record=Path("record"))
    run.run_script(Path("job.py"), [str(rows), str(steps)], launcher)


def record(party="bob", folder="record"):
    return list(map(json.loads, Path(folder, f"{party}.jsonl").read_text().splitlines()))
