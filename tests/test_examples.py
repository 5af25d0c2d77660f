"""The examples, run as a user would run them."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parent.parent


def run_as_three_processes(script, *arguments):
    command = [sys.executable, "-m", "spu_kernels", "run", "--local", f"examples/{script}", *arguments]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=1200)
    assert done.returncode == 0, done.stderr
    return done.stdout


def figure(printed, label):
    return re.search(rf"^{label} +(.*)$", printed, re.MULTILINE)[1]


def test_digits_get_plain_jax_labels():
    printed = run_as_three_processes("digits.py")
    assert float(figure(printed, "agreement with plain JAX").rstrip("%")) >= 99.5
    assert float(figure(printed, "accuracy").rstrip("%")) >= 95


def test_resnet18_finds_plain_jax_top_five():
    pytest.importorskip("huggingface_hub")
    printed = run_as_three_processes("resnet18.py", "--compare")
    secure, plain = (
        re.findall(r"class (\d+)", figure(printed, label)) for label in ("secure:", "plain JAX:")
    )
    assert secure == plain
    assert len(secure) == 5


def test_distilgpt2_continues_as_plain_jax_does():
    pytest.importorskip("huggingface_hub")
    printed = run_as_three_processes("distilgpt2.py", "--compare")
    assert figure(printed, "secure:") == figure(printed, "plain JAX:")
    assert figure(printed, "secure:").endswith("I should have been able to get a prescription for'")
