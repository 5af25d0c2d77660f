"""Measures a script's memory in a process of its own."""

import subprocess
import sys
import textwrap
from pathlib import Path

_BEFORE = "import jax.numpy as jnp, numpy as np, spu_kernels as sk\nfrom tests.support import grid\n"
_AFTER = "\nimport resource\nprint(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)"


def peak_bytes(script):
    command = [sys.executable, "-c", _BEFORE + textwrap.dedent(script) + _AFTER]
    kibibytes = subprocess.check_output(command, cwd=Path(__file__).parents[2])
    return 1024 * int(kibibytes)
