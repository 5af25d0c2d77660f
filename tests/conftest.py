"""Every test runs under the privacy checks of tests/privacy/watch.py."""

import gc
from collections import Counter

import jax
import pytest

from tests.privacy.watch import Watch


def pytest_configure():
    # JAX compiles thousands of small references here, and runs each once.
    jax.config.update("jax_disable_most_optimizations", True)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Leaves to `make test-thorough` the cases that repeat a check which another case makes."""
    counts, firsts = Counter(), {}
    for item in items:
        test, is_repeat = (item.path, item.originalname), False
        if marker := item.get_closest_marker("one_in"):
            is_repeat = counts[test] % marker.args[0] > 0
            counts[test] += 1
        if item.get_closest_marker("every_protocol"):
            others = dict(item.callspec.params)
            is_default, case = not others.pop("options"), list(map(id, others.values()))
            is_repeat |= firsts.setdefault(test, case) != case and not is_default
        if is_repeat or item.get_closest_marker("thorough"):
            item.add_marker("slow")
            item.add_marker("thorough")


def pytest_collection_finish():
    # By default, collecting garbage among JAX's and Numba's caches takes a fifth of the suite's time.
    gc.freeze()
    gc.set_threshold(50_000, 10, 10)


@pytest.fixture(scope="session", autouse=True)
def _installed_watch():
    with Watch().installed() as watch:
        yield watch


@pytest.fixture(autouse=True)
def watch(_installed_watch):
    """A test that repeats randomness on purpose sets `watch.keeps_ledger = False`."""
    yield _installed_watch
    if leaks := _installed_watch.reset():
        raise leaks[0]
