"""Oblivious transfer: each correlation holds, and nothing that should be random repeats."""

import numpy as np
import pytest

from protocols.crypto import base_transfer, extension
from protocols.crypto.pads import Blocks, Elements, Planes
from protocols.crypto.parameters import LARGE_LPN, SMALL_LPN
from protocols.errors import PartyError
from protocols.ring import BIT, RING64, RING128
from protocols.two_party import TwoParty
from tests.protocols.test_conformance import kept
from tests.two_party.checks import (
    assert_balanced,
    assert_independent,
    assert_pads_are_independent,
    seed,
    transfers,
)

# From the extension alone, from a small iteration, from a large one, and from the one after that.
COUNTS = [1000, SMALL_LPN.base + 1, LARGE_LPN.base + 1, pytest.param(17_000_000, marks=pytest.mark.slow)]


def base_transfers(choices):
    own = seed()
    answers, chosen = base_transfer.answer(seed(), choices, base_transfer.offer(own))
    return base_transfer.both_keys(own, answers), chosen


def test_a_base_transfer_gives_the_chosen_key_and_not_the_other():
    choices = extension.delta_bits(seed())
    both, chosen = base_transfers(choices)
    np.testing.assert_array_equal(chosen, both[np.arange(128), choices.astype(int)])
    assert_independent(both, "the keys")


@pytest.mark.parametrize(
    "point", [[1, 0, 0, 0], [0, 0, 0, 0], [2, 0, 0, 0]], ids=["one", "order 4", "no point"]
)
def test_a_point_outside_the_group_is_refused(point):
    with pytest.raises(PartyError, match="outside the group"):
        base_transfer.answer(seed(), np.zeros(1, bool), np.uint64(point))
    with pytest.raises(PartyError, match="outside the group"):
        base_transfer.both_keys(seed(), np.uint64([point]))


@pytest.mark.parametrize("k", [2, 4, 8])
def test_the_sender_lacks_one_seed_of_each_group(k):
    bits = extension.delta_bits(seed())
    both, chosen = base_transfers(~bits)
    salt = seed()
    seeds, sums = extension.plant(both, k, salt)
    keys = extension.puncture(bits, chosen, sums, salt)
    holes = bits.reshape(-1, k) @ (1 << np.arange(k))
    for own, theirs, hole in zip(seeds, keys.seeds, holes):
        np.testing.assert_array_equal(theirs[1:], own[np.arange(1, 1 << k) ^ hole])
        assert not np.isin(own[hole], keys.seeds).any()

    nonce = seed()
    message, t = extension.receive(seeds, nonce, 200)
    np.testing.assert_array_equal(t, extension.send(keys, nonce, message) ^ (t[:, :1] & 1) * keys.delta)
    assert_independent(message, "the corrections")


def test_a_guess_at_a_node_serves_one_tree_of_one_connection():
    equal_roots = np.zeros((128, 2, 2), np.uint64)
    assert_independent(np.stack([extension.plant(equal_roots, 4, seed())[0] for _ in range(2)]), "the seeds")


@pytest.mark.parametrize("count", COUNTS)
def test_correlated_transfers_differ_by_delta_where_the_choice_is_one(count):
    [(q, _, t, _)] = transfers([Blocks(count)], sender=1)
    delta = kept(TwoParty, 2, RING64)[1]["sending"].delta
    np.testing.assert_array_equal(t, q ^ (t[:, :1] & 1) * delta)
    assert_independent(q[:, 1], "the blocks")
    assert_balanced(t[:, :1] & 1, "the choices")


def test_each_direction_and_connection_has_its_own_delta():
    connections = [kept.__wrapped__(TwoParty, 2, RING64) for _ in range(2)]
    assert len({own["sending"].delta.tobytes() for each in connections for own in each.values()}) == 4


@pytest.mark.slow
def test_requests_across_all_sources_share_no_pad():
    made = transfers([Elements(RING64, (count,)) for count in (5, 80_000, 70_001, 3, 500_000, 600_000, 9)])
    base, difference, chosen, choice = map(np.concatenate, zip(*made))
    np.testing.assert_array_equal(chosen, base + choice * difference)
    assert_pads_are_independent(base, difference)
    assert_balanced(choice[:, None], "the choices")


@pytest.mark.parametrize("ring", [BIT, RING64, RING128], ids=["bit", "64", "128"])
@pytest.mark.parametrize("tail", [(), (3,), (5, 41)])
def test_a_pad_may_be_any_array(ring, tail):
    [(base, difference, chosen, choice)] = transfers([Elements(ring, (30, 100), tail)])
    choice = choice.reshape(choice.shape + (1,) * len(tail))
    np.testing.assert_array_equal(chosen, np.where(choice, ring.add(base, difference), base))
    if ring is BIT:
        assert_balanced(difference.reshape(3000, -1), "the differences")
    else:
        assert_independent(difference.view(np.uint64), "the differences")


def test_pads_as_planes():
    widths = (1, 7, 300, 8, 9)
    [(base, difference, chosen, choice)] = transfers([Planes(widths, 150)])
    np.testing.assert_array_equal(chosen, base ^ np.repeat(choice, widths, 0) & difference)
    assert_independent(np.vstack([base, difference, choice]), "the planes")
