"""Numba's cache only saves time: everything runs without it."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

PROJECT = Path(__file__).parents[2]

LOOPS = """
import numpy as np
from protocols.ring.compiler import elementwise, kernel, subroutine

@subroutine
def double(x):
    return 2 * x

@kernel
def doubled(out, x):
    for i in range(len(x)):
        out[i] = double(x[i])

@elementwise("int64(int64)")
def successor(x):
    return x + 1

def check():
    assert successor(doubled(np.empty(2, np.int64), np.array([1, 2]))).tolist() == [3, 5]
"""


@pytest.fixture
def python(tmp_path):
    """Runs code in `tmp_path`, with no home. Root ignores permissions, so a file stands in a folder's way."""
    (tmp_path / "loops.py").write_text(LOOPS)
    (tmp_path / "blocked").touch()
    environment = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_")}
    environment |= dict.fromkeys(("HOME", "XDG_CACHE_HOME"), str(tmp_path / "blocked"))
    environment["PYTHONPATH"] = str(PROJECT)
    return lambda code: subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, env=environment, check=True
    )


@pytest.mark.slow
def test_a_read_only_installation_imports_and_runs(python, tmp_path):
    for package in ("spu_kernels", "hal", "protocols"):
        shutil.copytree(PROJECT / package, tmp_path / package, ignore=shutil.ignore_patterns("__pycache__"))
    for folder in {path.parent for path in tmp_path.rglob("*.py")}:
        (folder / "__pycache__").touch()
    python(
        "import os, loops, protocols, spu_kernels as sk\n"
        "assert protocols.__file__.startswith(os.getcwd())\n"
        "loops.check()\n"
        "assert abs(sk.secure(lambda x, y: x * y)(1.5, 2.0) - 3) < 1e-3"
    )
    assert not list(tmp_path.rglob("*.nbi"))


def test_a_folder_that_is_lost_after_import_costs_only_the_cache(python):
    python(
        "import loops, shutil; shutil.rmtree('__pycache__'); open('__pycache__', 'w').close(); loops.check()"
    )


@pytest.mark.slow
def test_the_cache_is_used_while_it_can_be_read(python, tmp_path):
    def indexes():
        return {path: path.stat().st_mtime_ns for path in (tmp_path / "__pycache__").glob("*.nb?")}

    python("import loops; loops.check()")
    written = indexes()
    assert {path.name.split("-")[0] for path in written} == {
        "loops.double",
        "loops.doubled",
        "loops.successor",
    }
    python("import loops; loops.check()")
    assert indexes() == written
    for path in written:
        path.unlink()
        path.mkdir()
    python("import loops; loops.check()")
