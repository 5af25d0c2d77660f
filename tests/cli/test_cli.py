"""The `spu-kernels` command, as a user types it."""

import contextlib
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from spu_kernels.cli import main
from spu_kernels.compiler import pipeline
from spu_kernels.deploy.cluster import loopback_addresses, read_cluster
from spu_kernels.runtime import progress
from tests.deploy.parties import NAMES, PATIENCE

ROOT = Path(__file__).parents[2]
COMMAND = [sys.executable, "-m", "spu_kernels"]
ENVIRONMENT = os.environ | {"PYTHONPATH": str(ROOT)}
# The second comes only while Numba's cache is cold.
NOTICES = re.compile(r".*(overflow is not checked|compiling its loops).*\n")

SUM = """
import sys
import spu_kernels as sk

with sk.session() as mpc:
    x, y = mpc.input("alice", lambda: int(sys.argv[1])), mpc.input("bob", lambda: 2)
    print("sum", mpc.reveal(mpc.run(lambda x, y: x + y, x, y), to="bob"))
"""
LONG = """
import functools, operator
import spu_kernels as sk

with sk.session() as mpc:
    x = mpc.input("alice", lambda: 1)
    mpc.run(lambda x: functools.reduce(operator.mul, [x] * 300), x)
    print(mpc.traffic.rounds > 100)
"""
WAITING = """
import os, time
import spu_kernels as sk

with sk.session() as mpc:
    print(os.getpid())
    while True:
        mpc.input("alice", lambda: time.sleep(0.1))
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", sys.argv)
    monkeypatch.setattr(sys, "path", [*sys.path])
    Path("sum.py").write_text(SUM)


@pytest.fixture
def start():
    with contextlib.ExitStack() as cleanup:

        def start(*arguments, stderr=subprocess.PIPE):
            pipes = {"stdout": subprocess.PIPE, "stderr": stderr, "text": True}
            process = cleanup.enter_context(
                subprocess.Popen([*COMMAND, *arguments], env=ENVIRONMENT, **pipes)
            )
            cleanup.callback(process.kill)
            return process

        yield start


def init():
    addresses = loopback_addresses(NAMES)
    assert main(["init", "trial", *(f"{name}={address}" for name, address in addresses.items())]) == 0
    return addresses


def test_init_writes_a_cluster_and_never_overwrites_a_key(capsys):
    addresses = init()
    cluster = read_cluster("trial/cluster.toml", NAMES)
    assert ({each.name: each.address for each in cluster.members}, cluster.helper) == (addresses, "carol")
    assert Path("trial/bob.key").stat().st_mode & 0o777 == 0o600
    assert main(["keygen", "bob", "trial"]) == main(["init", "trial", "bob=a:1", "x=b:1", "y=c:1"]) == 1
    assert capsys.readouterr().err.count("bob.key exists already") == 2
    assert read_cluster("trial/cluster.toml", NAMES) == cluster


def test_keygen_makes_what_a_cluster_file_needs(capsys):
    init()
    assert main(["keygen", "bob", "bob"]) == 0
    for name in ("bob.key", "bob.crt"):
        Path("bob", name).replace(Path("trial", name))
    assert read_cluster("trial/cluster.toml", ["bob"]).members[1].fingerprint in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("init d alice=a:1 bob=b:1", "three or more parties, not 2. For two and no helper, put"),
        ("init d --protocol two_party alice=a:1 bob=b:1 carol=c:1", "must list two parties"),
        ("init d --protocol two_party --helper bob alice=a:1 bob=b:1", "has no `helper`"),
        ("run --cluster trial/cluster.toml --party bob --protocol two_party sum.py", "gives 'masked'"),
        ("init d alice=a:1 bob=b:1 carol", "NAME=HOST:PORT"),
        ("init d alice=a:1 bob=b:1 bob=c:1", "bob is given twice"),
        ("init d alice=a:1 bob=b:1 carol=c", "parties.carol.address"),
        ("init sum.py alice=a:1 bob=b:1 carol=c:1", "cannot write sum.py"),
        ("keygen ../alice", "cannot name"),
        ("run missing.py", "no script missing.py"),
        ("run --party alice sum.py", "go together"),
        ("run --cluster trial/cluster.toml --party dave sum.py", "'dave', which is not among"),
        ("run --cluster trial/cluster.toml --party bob --listen 7000 sum.py", "`listen` must be"),
        ("run --cluster trial/cluster.toml --party bob --timeout -1 sum.py", "`timeout` must be"),
        ("run --cluster trial/cluster.toml --party bob --helper bob sum.py", "helper='bob'"),
        ("run --cluster trial/cluster.toml --party bob empty.py", "never called sk.session()"),
        ("run --local --parties a,b sum.py", "three or more"),
        ("doctor missing.toml", "cannot read the cluster file"),
        ("doctor trial/cluster.toml --party bob --timeout 0.1", "could not connect to alice"),
    ],
)
def test_a_mistake_gets_a_message(capsys, arguments, message):
    init()
    Path("empty.py").touch()
    assert main(arguments.split()) == 1
    assert message in capsys.readouterr().err
    assert not Path("d").exists()


def test_doctor_measures_every_link(capsys):
    init()
    assert main(["doctor", "--cluster", "trial/cluster.toml"]) == 0
    rows = re.findall(r"(\w+) -> (\w+) +([\d.]+) ms +([\d,.]+) Mbit/s", capsys.readouterr().out)
    assert [row[:2] for row in rows] == [(one, other) for one in NAMES for other in NAMES if one != other]
    assert all(float(figure.replace(",", "")) > 0 for row in rows for figure in row[2:])


@pytest.mark.slow
def test_two_parties_are_set_up_checked_and_run(capsys, start):
    addresses = [f"{name}={address}" for name, address in loopback_addresses(NAMES[:2]).items()]
    assert main(["init", "trial", "--protocol", "two_party", *addresses]) == 0
    assert main(["doctor", "trial/cluster.toml"]) == 0
    assert re.search(r"2 parties, with no helper.*bob -> alice", capsys.readouterr().out, re.DOTALL)
    output, _ = start("run", "--local", "--protocol", "two_party", "sum.py", "40").communicate(
        timeout=PATIENCE
    )
    assert sorted(output.splitlines()) == ["sum 42", "sum None"]


def test_run_simulates(capsys):
    assert main(["run", "sum.py", "40"]) == 0
    assert capsys.readouterr().out == "sum 42\n"


@pytest.mark.slow
def test_run_local_starts_a_process_a_party(start):
    launcher = start("run", "--local", "sum.py", "40")
    output, errors = launcher.communicate(timeout=PATIENCE)
    assert launcher.returncode == 0 and not NOTICES.sub("", errors).strip()
    assert sorted(output.splitlines()) == ["sum 42", "sum None", "sum None"]


@pytest.mark.slow
def test_a_failing_loader_stops_real_parties_and_tells_them_no_secret(start):
    init()
    parties = [start("run", "--cluster=trial/cluster.toml", f"--party={n}", "sum.py", "hush") for n in NAMES]
    (_, alice), *others = (party.communicate(timeout=PATIENCE) for party in parties)
    assert [party.returncode for party in parties] == [1, 1, 1] and "hush" in alice
    for output, errors in others:
        assert (
            output == "" and "alice could not share its input: ValueError" in errors and "hush" not in errors
        )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("victim", "how"), [("launcher", signal.SIGTERM), ("launcher", signal.SIGKILL), ("party", signal.SIGKILL)]
)
def test_run_local_leaves_no_process_behind(start, victim, how):
    Path("waiting.py").write_text(WAITING)
    launcher = start("run", "--local", "waiting.py")
    parties = [int(launcher.stdout.readline()) for _ in NAMES]
    os.kill(launcher.pid if victim == "launcher" else parties[0], how)
    _, errors = launcher.communicate(timeout=10)  # the pipes close only when every party has gone
    assert launcher.returncode != 0
    told = re.findall(r"\w+", " ".join(re.findall(r"^(.*): PartyError", errors, re.MULTILINE)))
    assert victim == "launcher" or len(set(told) & set(NAMES)) == 2


@pytest.mark.parametrize("on_terminal", [False, True])
def test_a_long_run_shows_its_total_and_the_time_left(on_terminal, monkeypatch, capsys):
    Path("long.py").write_text(LONG)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: on_terminal)
    for name in ("QUIET_SECONDS", "_REFRESH_SECONDS", "LOG_SECONDS"):
        monkeypatch.setattr(progress, name, 0.001)
    pipeline.compile_once.cache_clear()
    assert main(["run", "long.py"]) == 0
    output, shown = capsys.readouterr()
    assert output == "True\n" and "compiling [00:" in shown
    assert re.search(r"run: +[1-9]\d*%.* [\d.]+[kM]?/[\d.]+[kM] \[00:\d\d<00:\d\d", shown)
    assert ("\r" in shown) == on_terminal


def test_a_short_run_shows_nothing(capsys):
    Path("long.py").write_text(LONG)
    assert main(["run", "long.py"]) == 0
    assert NOTICES.sub("", capsys.readouterr().err) == ""


@pytest.mark.slow
def test_the_example_trains_between_three_processes(start):
    output, errors = start("run", "--local", str(ROOT / "examples/breast_cancer.py")).communicate(timeout=300)
    accuracies = re.findall(r"Accuracy on held-out rows: (\S+)", output)
    assert len(accuracies) == 3 and len(set(accuracies)) == 1 and float(accuracies[0]) > 0.93, errors


@pytest.mark.slow
def test_an_error_that_every_party_has_is_printed_once(start):
    Path("shapes.py").write_text(
        SUM.replace("int(sys.argv[1])", "np.ones(3)")
        .replace("lambda: 2", "lambda: np.ones(4)")
        .replace("import sys", "import numpy as np")
    )
    process = start("run", "--local", "shapes.py")
    errors = process.communicate(timeout=PATIENCE)[1]
    assert process.returncode and errors.count("UnsupportedError") == 1 and len(errors.splitlines()) < 20
    assert re.search(r"alice's input.*\[3\].*bob's input.*\[4\]", errors, re.DOTALL)
