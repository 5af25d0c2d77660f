import importlib.util

import pytest

if importlib.util.find_spec("secretflow") is None:
    collect_ignore_glob = ["test_*.py"]


@pytest.fixture(scope="module")
def debug_mode():
    import secretflow as sf

    sf.init(["alice", "bob", "carol", "dave"], debug_mode=True, logging_level="warning")
    yield
    sf.shutdown()
