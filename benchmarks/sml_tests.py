"""Run the tests shipped in the sf-sml wheel, from where pip put them, on SPU or on `compat`.

    python -m benchmarks.sml_tests spu
    python -m benchmarks.sml_tests compat -k "ridge or kmeans"

Each test gets a process and a time limit. The exit status is 1 unless all of them pass.
"""

import argparse
import importlib.util
import os
import subprocess
import sys
import time
from pathlib import Path

PROJECT = Path(__file__).resolve().parents[1]
ON_COMPAT = ["-p", "benchmarks.sml_tests"]


def pytest_configure() -> None:
    """As a pytest plugin, make the change of import that a user would make in each file."""
    import spu.utils

    from spu_kernels import compat

    sys.modules["spu.utils.simulation"] = spu.utils.simulation = compat
    sys.modules["spu.libspu"] = spu.libspu = compat


def run_pytest(arguments: list[str], timeout: float | None = None) -> subprocess.CompletedProcess[str]:
    wheel = importlib.util.find_spec("sml").submodule_search_locations[0]
    flags = ["-q", "-p", "no:cacheprovider", "--import-mode=importlib", "--rootdir", wheel, "--tb=short"]
    return subprocess.run(
        [sys.executable, "-m", "pytest", *flags, *arguments],
        cwd=wheel,
        env={**os.environ, "PYTHONPATH": str(PROJECT)},
        capture_output=True,
        text=True,
        timeout=timeout,
    )


def collect(expression: str) -> list[str]:
    listing = run_pytest(["--collect-only", "-k", expression])
    if listing.returncode:
        sys.exit(listing.stdout + listing.stderr)
    return [line for line in listing.stdout.splitlines() if "::" in line]


def run_test(test: str, backend: str, timeout: float) -> tuple[str, str]:
    """Return the test's outcome and its output."""
    plugin = ON_COMPAT if backend == "compat" else []
    try:
        result = run_pytest([*plugin, test], timeout)
    except subprocess.TimeoutExpired:
        return "timeout", ""
    if result.returncode:
        return "failed", result.stdout + result.stderr
    return ("passed" if "1 passed" in result.stdout else "skipped"), ""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("backend", choices=["spu", "compat"])
    parser.add_argument("-k", default="", metavar="EXPRESSION", help="select tests as pytest does")
    parser.add_argument("--timeout", type=float, default=600, help="seconds for each test")
    arguments = parser.parse_args()

    tests = collect(arguments.k)
    passed = 0
    for test in tests:
        start = time.perf_counter()
        outcome, output = run_test(test, arguments.backend, arguments.timeout)
        passed += outcome == "passed"
        print(f"{outcome:8}{time.perf_counter() - start:6.0f} s  {test}", flush=True)
        print(output, end="", file=sys.stderr, flush=True)
    print(f"{passed} of {len(tests)} passed")
    sys.exit(passed != len(tests))


if __name__ == "__main__":
    main()
