"""The examples, run as a user would run them."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

import spu_kernels as sk
from benchmarks import loans as loans_job
from examples import insurance, loans
from tests.onnx.graphs import reference
from tests.onnx.models import assert_same

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parent.parent


def run_as_processes(script, *arguments, protocol="masked"):
    command = [sys.executable, "-m", "spu_kernels", "run", "--local", "--protocol", protocol]
    command += [f"examples/{script}", *arguments]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=1200)
    assert done.returncode == 0, done.stderr
    return done.stdout


def figure(printed, label):
    return re.search(rf"^{label} +(.*)$", printed, re.MULTILINE)[1]


def test_digits_get_plain_jax_labels():
    printed = run_as_processes("digits.py")
    assert float(figure(printed, "agreement with plain JAX").rstrip("%")) >= 99.5
    assert float(figure(printed, "accuracy").rstrip("%")) >= 95


def assert_insurance_is_plain(printed):
    """The statistics are pandas', and the model is statsmodels'."""
    customers, claims = (pd.read_csv(ROOT / f"examples/data/{name}.csv") for name in ("customers", "claims"))
    both = customers.merge(claims)
    for region, rows in both.groupby("region"):
        expected = len(rows), rows["income"].median(), rows["claimed"].mean()
        assert list(map(float, figure(printed, f" *{region}").split())) == pytest.approx(expected, 1e-5)
    assert_logistic(printed, both[insurance.FEATURES], both["claimed"])


def assert_logistic(printed, features, labels):
    reference = sm.Logit(labels, features.fillna(features.mean()).assign(intercept=1)).fit(disp=0)
    for name, coefficient in reference.params.items():
        estimate, error = map(float, figure(printed, f" *{name}").split())
        assert estimate == pytest.approx(coefficient, 1e-3)
        assert error == pytest.approx(reference.bse[name], 1e-2)


@pytest.mark.thorough
def test_insurance_as_three_processes():
    assert_insurance_is_plain(run_as_processes("insurance.py"))


def test_insurance_in_simulation(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["insurance.py"])
    insurance.main()
    assert_insurance_is_plain(capsys.readouterr().out)


@pytest.mark.parametrize("script", ["loans.py", "descent.py"])
@pytest.mark.one_in(2)
def test_loans_in_partitions(script, tmp_path, monkeypatch, capsys):
    for party in loans.COLUMNS:
        loans.write_sample(tmp_path, party, rows=2000, files=2)
    monkeypatch.setattr(sys, "argv", [script, "--data", str(tmp_path)])
    runpy.run_path(str(ROOT / "examples" / script), run_name="__main__")
    printed, whole = capsys.readouterr().out, pd.concat([loans.sample(x, 1000) for x in range(2)])
    if script == "loans.py":
        assert_logistic(printed, whole[loans.FEATURES], whole["failed"])
    else:
        assert loans_job.errors(printed, rows=2000, files=2, epochs=10)["weights_error"] < 1e-4


@pytest.mark.pretrained
def test_resnet18_finds_plain_jax_top_five():
    printed = run_as_processes("resnet18.py", "--compare")
    secure, plain = (
        re.findall(r"class (\d+)", figure(printed, label)) for label in ("secure:", "plain JAX:")
    )
    assert secure == plain
    assert len(secure) == 5


@pytest.mark.pretrained
@pytest.mark.parametrize(
    "flags", [["--numbers=fixed"], pytest.param([], marks=pytest.mark.thorough)], ids=["fixed", "floats"]
)
def test_distilgpt2_continues_as_plain_jax_does(flags):
    printed = run_as_processes("distilgpt2.py", "--compare", *flags)
    assert figure(printed, "secure:") == figure(printed, "plain JAX:")
    assert figure(printed, "secure:").endswith("I should have been able to get a prescription for'")


@pytest.mark.parametrize("protocol", ["masked", "two_party"])
@pytest.mark.one_in(2)
def test_serving_goes_on_after_a_refused_query(protocol):
    printed = run_as_processes("serve.py", protocol=protocol)
    lines = (ROOT / "examples/data/wines.csv").read_text().splitlines()
    assert "'n/a'" in figure(printed, "query 3: refused:")
    assert "it has 12 numbers" in figure(printed, "query 5: refused:")
    answers = re.findall(r"query (\d+): class (\d), p = (.*), in (\d+) rounds", printed)
    numbers, labels, chances, rounds = np.float64(answers).T
    assert len(answers) == len(lines) - 2
    rows = np.float32([lines[int(number) - 1].split(",") for number in numbers])
    wanted = reference(ROOT / "examples/data/wine.onnx", rows)
    assert_same([labels, chances], [wanted[0], wanted[1].max(1)])

    predict, weights = sk.onnx.load(ROOT / "examples/data/wine.onnx")
    with sk.simulate(protocol=protocol, check=False) as mpc:
        shared = mpc.input("bob", lambda: weights)
        mpc.prepare(predict, shared, jax.ShapeDtypeStruct((1, 13), np.float32))
        before = mpc.traffic
        mpc.reveal(mpc.run(predict, shared, mpc.input("alice", lambda: rows[:1])), to="alice")
        assert rounds[-1] == (mpc.traffic - before).rounds  # those of a prepared query
