"""No party, and no coalition that the threat model allows, can tell two secrets apart by its view."""

import pytest

from tests.privacy.scenarios import MORE_SCENARIOS, SCENARIOS, assert_private

usual_scenarios = [pytest.param(scenario, id=name) for name, scenario in SCENARIOS.items()]
more_scenarios = [
    pytest.param(each, id=name, marks=pytest.mark.slow) for name, each in MORE_SCENARIOS.items()
]


@pytest.fixture(autouse=True)
def _own_keys_repeat(watch):
    watch.keeps_ledger = False


@pytest.mark.parametrize("scenario", usual_scenarios + more_scenarios)
@pytest.mark.parametrize("party", ["alice", pytest.param("bob", marks=pytest.mark.slow), "carol"])
def test_one_of_three(scenario, party):
    assert_private(scenario, [party])


@pytest.mark.slow
@pytest.mark.parametrize("scenario", usual_scenarios)
@pytest.mark.parametrize("coalition", ["ac", "cd", "b"])
@pytest.mark.one_in(2)
def test_coalitions_among_four(scenario, coalition):
    assert_private(scenario, coalition, parties=list("abcd"), helper="b")
