"""Only a result's receiver learns its error bit, and with that bit it learns nothing else."""

import contextlib
import itertools

import jax
import jax.numpy as jnp
import pytest

import spu_kernels as sk
from hal.ops import routine
from protocols.masked.parties import Parties
from protocols.ring import BIT
from spu_kernels.runtime.engine import Engine
from tests import fixed
from tests.privacy.scenarios import Scenario, assert_private, reals
from tests.privacy.structure import Leak

SOUND, OVERFLOWING, OTHER = reals([1, 2], [3, 4]), reals([1, 2**14], [3, 2**14]), reals([9e4, -5], [7e5, 8])
_multiply = jax.jit(jnp.multiply)
_bandwidths = itertools.count(2 * 10**8)


def revealed(first, second, to_member):
    def play(mpc, shared, member):
        others = [party for party in mpc._engine.options.parties if party != member]
        with contextlib.suppress(sk.RangeError):
            mpc.reveal(mpc.run(_multiply, *shared), to=member if to_member else others[0])

    # A network that no other test has, so that no cache holds a sound program or passes on a faulty one.
    return Scenario(play, (first, second), {"network": sk.Network(0.02, next(_bandwidths))})


@pytest.fixture(autouse=True)
def _own_keys_repeat(watch):
    watch.keeps_ledger = False
    yield
    watch.leaks.clear()


@pytest.mark.slow
@pytest.mark.parametrize("party", ["alice", "bob", "carol"])
def test_another_party_cannot_tell_whether_it_is_set(party):
    assert_private(revealed(SOUND, OVERFLOWING, to_member=False), [party])


@pytest.mark.slow
@pytest.mark.parametrize("party", ["alice", "carol"])
def test_its_receiver_cannot_tell_one_fault_from_another(party):
    assert_private(revealed(OTHER, OVERFLOWING, to_member=True), [party])


@pytest.mark.slow
def test_words_that_are_not_zeroed_are_caught(monkeypatch):
    monkeypatch.setattr(routine, "withheld", lambda word, _: word)
    with pytest.raises(Leak):
        assert_private(revealed(OTHER, OVERFLOWING, to_member=True), ["alice"])


@pytest.mark.slow
def test_a_bit_that_is_opened_to_all_is_caught(monkeypatch):
    def error_bits(engine, groups, sound=Engine.error_bits):
        found = sound(engine, groups)
        engine.reveal({"operation": "reveal"}, [found.bits], (0, 1, 2))
        return found

    monkeypatch.setattr(Engine, "error_bits", error_bits)
    with pytest.raises(Leak):
        assert_private(revealed(SOUND, OVERFLOWING, to_member=False), ["alice"])


def test_choices_that_are_sent_in_the_clear_are_caught(monkeypatch):
    def deal(parties, ring, value, width, sound=Parties.deal):
        if ring is not BIT:
            return sound(parties, ring, value, width)
        first, second = parties.computing
        sent = parties.graph.send(ring, value, parties.helper, first, width, "preprocessing")
        return parties.graph.each(value.shape, {first: sent, second: ring.zeros(value.shape)})

    monkeypatch.setattr(Parties, "deal", deal)
    with pytest.raises(Leak, match="no fresh mask"):
        fixed.cost(_multiply, *SOUND, network=sk.Network(0.02, next(_bandwidths)))
