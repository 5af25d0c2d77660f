"""The examples, run as a user would run them."""

import re
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import spu_kernels as sk
from examples import insurance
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
    """The statistics are pandas', and the model is plain JAX's."""
    customers, claims = (pd.read_csv(ROOT / f"examples/data/{name}.csv") for name in ("customers", "claims"))
    both = customers.merge(claims)
    for region, rows in both.groupby("region"):
        expected = len(rows), rows["income"].median(), rows["claimed"].mean()
        assert list(map(float, figure(printed, f" *{region}").split())) == pytest.approx(expected, 1e-5)
    features, labels = both.dropna()[list(insurance.FEATURES)], both.dropna()["claimed"]
    slopes, intercept = insurance.fit(jnp.array(features), jnp.array(labels), jnp.ones(len(labels), bool), 20)
    for name, weight in zip([*features, "intercept"], [*slopes, intercept]):
        assert float(figure(printed, f"Weight of {name}:")) == pytest.approx(float(weight), 2e-3)


@pytest.mark.thorough
def test_insurance_as_three_processes():
    assert_insurance_is_plain(run_as_processes("insurance.py"))


def test_insurance_in_simulation(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["insurance.py"])
    insurance.main()
    assert_insurance_is_plain(capsys.readouterr().out)


@pytest.mark.pretrained
def test_resnet18_finds_plain_jax_top_five():
    printed = run_as_processes("resnet18.py", "--compare")
    secure, plain = (
        re.findall(r"class (\d+)", figure(printed, label)) for label in ("secure:", "plain JAX:")
    )
    assert secure == plain
    assert len(secure) == 5


@pytest.mark.pretrained
def test_distilgpt2_continues_as_plain_jax_does():
    printed = run_as_processes("distilgpt2.py", "--compare")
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
