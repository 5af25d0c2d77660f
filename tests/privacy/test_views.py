"""No party, and no coalition that the threat model allows, can tell two secrets apart by its view."""

import pytest

from tests.privacy.scenarios import SCENARIOS, assert_private

every_scenario = pytest.mark.parametrize("scenario", SCENARIOS.values(), ids=SCENARIOS)


@pytest.fixture(autouse=True)
def _own_keys_repeat(watch):
    watch.keeps_ledger = False


@every_scenario
@pytest.mark.parametrize("party", ["alice", "bob", "carol"])
def test_one_of_three(scenario, party):
    assert_private(scenario, [party])


@pytest.mark.slow
@every_scenario
@pytest.mark.parametrize("coalition", ["ac", "ad", "cd", "b"])
def test_coalitions_among_four(scenario, coalition):
    assert_private(scenario, coalition, parties=list("abcd"), helper="b")
