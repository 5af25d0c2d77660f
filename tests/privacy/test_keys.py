"""Point-function keys and reserved masks: that they are right, that they hide, and that a leak is caught."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from hal.ops import reserving
from protocols.crypto import dpf
from protocols.masked.parties import Parties
from protocols.masked.reserved import Reserved
from protocols.ring import PLANES, RING64
from protocols.runtime import Graph
from spu_kernels.compiler import pipeline
from tests import fixed
from tests.privacy.structure import Leak
from tests.two_party.checks import assert_independent, seed, uniform

X = np.float32([1, -2, 3])


def keys_for(secrets, width):
    roots, nonce = uniform(RING64, 2, len(secrets), 2).copy(), seed()
    return roots, dpf.make_keys(RING64.to_planes(secrets, width), *roots, nonce), nonce


@pytest.mark.parametrize(("width", "count"), [(8, 300), (9, 70), (45, 9000), (64, 1)])
def test_the_shares_say_whether_the_point_is_beyond_a_place_or_at_it(width, count):
    secrets = RING64.low_bits(uniform(RING64, count), width)
    steps = uniform(RING64, 2, count) >> uniform(RING64, 2, count) % np.uint64(64)
    places = RING64.low_bits(np.stack([secrets, secrets + steps[0], secrets - steps[1]]), width)
    planes = np.stack([RING64.to_planes(each, width) for each in places], 1)
    roots, keys, nonce = keys_for(secrets, width)
    for equal, wanted in ((False, secrets > places), (True, secrets == places)):
        first, second = (
            dpf.evaluate(party, roots[party], keys, nonce, planes, equal=equal) for party in (0, 1)
        )
        np.testing.assert_array_equal(first ^ second, wanted)


def assert_keys_hide(point):
    _, keys, _ = keys_for(np.full(4096, point, np.uint64), 20)
    for level in keys:
        for word in level.T:
            assert_independent(word, "the corrections")


@pytest.mark.parametrize("point", [0, 2**20 - 1, 0x5A5A5])
def test_a_key_is_uniform_whatever_its_point(point):
    assert_keys_hide(point)


def test_a_tree_without_its_cipher_is_caught(monkeypatch):
    monkeypatch.setattr(dpf, "permuted", lambda _, blocks: blocks.copy())
    with pytest.raises(Leak, match="the corrections"):
        assert_keys_hide(0)


def roots_that_both_parties_have(monkeypatch):
    def with_helper(parties, ring, shape, party, sound=Parties.with_helper):
        is_root = ring is PLANES and shape == (len(X), 2)
        return (
            parties.graph.draw(ring, shape, frozenset(range(3)))
            if is_root
            else sound(parties, ring, shape, party)
        )

    monkeypatch.setattr(Parties, "with_helper", with_helper)


def an_owner_that_sends_its_seed_too(monkeypatch):
    def share(reserved, ring, data, owner, seeds, sound=Reserved.share):
        graph: Graph = reserved._graph
        graph.check(len, graph.send(PLANES, seeds[owner], owner, 1 - owner, PLANES.bits, "input"))
        return sound(reserved, ring, data, owner, seeds)

    monkeypatch.setattr(Reserved, "share", share)


def one_seed_for_two_arrays(monkeypatch):
    def seeds(routine, sound=reserving._seeds):
        fresh = sound(routine)
        return vars(routine).setdefault("first_seeds", fresh)

    monkeypatch.setattr(reserving, "_seeds", seeds)


@pytest.fixture
def recompiled():
    def forget():
        pipeline.compile_once.cache_clear()
        reserving.sharing.cache_clear()
        reserving.converting.cache_clear()

    forget()
    yield
    forget()


@pytest.mark.parametrize(
    ("plant", "is_input_first", "complaint"),
    [
        (roots_that_both_parties_have, False, "without fresh roots"),
        (an_owner_that_sends_its_seed_too, False, "no fresh mask"),
        (one_seed_for_two_arrays, False, "no fresh mask"),
        (one_seed_for_two_arrays, True, "no fresh mask"),
    ],
)
def test_the_structural_check_catches(plant, is_input_first, complaint, monkeypatch, recompiled, watch):
    def larger(pair):
        return jnp.maximum(*pair)

    plant(monkeypatch)
    with fixed.simulate() as mpc, pytest.raises(Leak, match=complaint):
        early = mpc.input("alice", lambda: (X, -X))
        mpc.prepare(larger, (jax.ShapeDtypeStruct(X.shape, X.dtype),) * 2)
        mpc.run(larger, early if is_input_first else mpc.input("alice", lambda: (X, -X)))
    watch.reset()
