"""Hypothesis's settings, and the features that every random program or pipeline is crossed with."""

import hypothesis
import pytest
from hypothesis import strategies as st

from tests.support import CONFIGURATIONS

slow, thorough = pytest.mark.slow, pytest.mark.thorough

# The same examples on every run. Compiling makes each slow, and the fixture `watch` may span several.
seeded = hypothesis.settings(
    derandomize=True, database=None, deadline=None, suppress_health_check=list(hypothesis.HealthCheck)
)
_VARIANTS = [*CONFIGURATIONS.values(), {"ring": 128}, {"exact_truncation": True}, {"network": "lan"}]


def options(numbers, two_parties):
    """A strategy for the options of a session."""
    variants = [{"protocol": "two_party"}] if two_parties else _VARIANTS
    return st.sampled_from([{"numbers": numbers, "check": False} | each for each in variants])


def for_examples(count, check):
    """Calls `check(data)` on so many examples, and shrinks one that fails."""
    hypothesis.settings(seeded, max_examples=count)(hypothesis.given(st.data())(check))()
