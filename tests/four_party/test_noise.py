"""No party knows the noise or a secret key, and none can choose its own part of the noise."""

import jax
import numpy as np
import pandas as pd
import pytest

import spu_kernels as sk
from protocols.crypto.symmetric import SEED_SHAPE
from protocols.four_party import FourParty, protocol
from protocols.ring import PLANES
from protocols.runtime import group_of
from tests.privacy.structure import Leak
from tests.privacy.test_noise import assert_noise_is_hidden, twice

FOUR = {"protocol": "four_party"}
NAMES = "alice", "bob", "carol", "dave"


@pytest.fixture(autouse=True)
def _own_keys_repeat(watch):
    watch.keeps_ledger = False


@pytest.fixture
def known_coin(monkeypatch):
    """Every party learns the coin, so it must cancel with all else that a party knows."""
    monkeypatch.setattr(
        FourParty, "_coin", property(lambda four: four.graph.draw(PLANES, SEED_SHAPE, group_of(*range(4))))
    )


@pytest.mark.parametrize(("party", "distribution"), list(zip(NAMES, ["laplace", "gaussian"] * 2)))
def test_a_party_lacks_a_whole_sample(party, distribution, known_coin):
    assert_noise_is_hidden(distribution, 6.5, [party], **FOUR)


def test_a_party_that_knows_both_samples_is_caught(monkeypatch, known_coin):
    monkeypatch.setattr(protocol, "group_of", lambda *_: group_of(*range(4)))
    with pytest.raises(Leak, match="whole sample"):
        assert_noise_is_hidden("laplace", 6.5, ["bob"], **FOUR)


def test_a_party_s_own_keys_do_not_settle_its_sample(monkeypatch):
    seeds, sound = set(), protocol.Noise.part

    def part(noise, seed, *others):
        seeds.add(seed)
        return sound(noise, seed, *others)

    monkeypatch.setattr(protocol.Noise, "part", part)
    twice(lambda: sk.dp.laplace(4, 1.0), ["alice"], **FOUR)
    assert len(seeds) == 4


@pytest.mark.parametrize("party", NAMES)
def test_no_party_knows_a_secret_key(party):
    first, second = twice(
        lambda: jax.random.key_data(jax.vmap(lambda _: sk.random_key())(np.arange(8))), [party], **FOUR
    )
    assert np.unpackbits((first ^ second).view(np.uint8)).mean() > 0.3


@pytest.mark.slow
def test_a_budget_s_statistics_are_near_the_true_ones():
    """The noise has a scale of 2 and of 20, and leaves these bounds about once in 10^10 runs."""
    budget, frame = sk.dp.Budget(epsilon=2), pd.DataFrame({"g": np.arange(4000) % 4 > 0, "x": 5})
    with sk.simulate(check=False, **FOUR) as mpc:
        groups = mpc.table("dave", lambda: frame).group_by("g")
        got = mpc.reveal(groups.agg(n=budget.count(epsilon=1), x=budget.sum("x", bounds=(0, 10), epsilon=1)))
    assert np.abs(got["n"] - [1000, 3000]).max() < 60 and np.abs(got["x"] - [5000, 15000]).max() < 600
