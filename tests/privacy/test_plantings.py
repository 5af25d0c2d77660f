"""The checks do catch leaks: each fault is planted in the protocol, and must be noticed."""

import functools
import itertools

import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import hal
import spu_kernels as sk
from hal.ordering import sorting
from protocols.masked import boundary, shuffle
from protocols.masked.parties import Parties
from protocols.ring import IntegerRing
from protocols.runtime.graph import Graph
from protocols.runtime.streams import Streams
from protocols.transports import simulator
from protocols.transports.rpc import agreement
from tests import fixed
from tests.deploy.parties import in_threads, new_cluster
from tests.privacy import structure
from tests.privacy.scenarios import ASCENDING, EXTREMES, NOUGHTS, SCENARIOS, Scenario, assert_private
from tests.privacy.structure import Leak
from tests.privacy.test_exhaustive import CASES, assert_exactly_private

_bandwidths = itertools.count(10**8 + 1)
TWO_ARRAYS = Scenario(lambda *_: None, ((NOUGHTS,), (EXTREMES,)))


@pytest.fixture
def options(watch):
    """Options that no other test has, so that no cache holds a sound program or passes on a faulty one."""
    yield {"network": sk.Network(0.02, next(_bandwidths))}
    watch.leaks.clear()


def spoil_masks(monkeypatch, spoil):
    def with_helper(parties, ring, shape, party, sound=Parties.with_helper):
        draw = sound(parties, ring, shape, party)
        return parties.graph.local(spoil, shape, ring, draw) if isinstance(ring, IntegerRing) else draw

    monkeypatch.setattr(Parties, "with_helper", with_helper)


def zero_mask(monkeypatch):
    spoil_masks(monkeypatch, lambda ring, mask: ring.zeros(mask.shape))


def narrow_mask(monkeypatch):
    spoil_masks(monkeypatch, lambda ring, mask: ring.low_bits(mask, ring.bits - 1))


def mask_used_twice(monkeypatch):
    monkeypatch.setattr(Parties, "with_helper", functools.cache(Parties.with_helper))


def broadcast_mask(monkeypatch):
    def with_helper(parties, ring, shape, party, sound=Parties.with_helper):
        return parties.graph.local(np.broadcast_to, shape, sound(parties, ring, (), party), shape)

    monkeypatch.setattr(Parties, "with_helper", with_helper)


def mask_known_to_its_receiver(monkeypatch):
    def with_helper(parties, ring, shape, party):
        return parties.graph.draw(ring, shape, frozenset(parties.graph.parties))

    monkeypatch.setattr(Parties, "with_helper", with_helper)
    monkeypatch.setattr(Streams, "draw", _draw_with_any_key)


def _draw_with_any_key(streams, group, *position, sound=Streams.draw):
    return sound(streams if group in streams._keys else Streams({group: b""}, b""), group, *position)


def m_sent_to_the_helper(monkeypatch):
    def open_aloud(parties, ring, shares, width, sound=Parties.open):
        opened, mask, pads = sound(parties, ring, shares, width)
        heard = parties.graph.send(ring, opened, parties.computing[0], parties.helper, width, "opening")
        return opened, parties.graph.local(lambda mask, _: mask, mask.shape, mask, heard), pads

    monkeypatch.setattr(Parties, "open", open_aloud)


def raw_reveal(monkeypatch):
    monkeypatch.setattr(boundary, "fresh_shares", lambda x: x.local(x.ring.negate, boundary.raw_shares(x)))


def reveal_mixed_with_the_helpers_keys_only(monkeypatch):
    def draw(graph, ring, shape, group, ahead=True, sound=Graph.draw):
        mask = sound(graph, ring, shape, group, ahead)
        return mask if 2 in group else graph.local(ring.subtract, shape, mask, mask)

    monkeypatch.setattr(Graph, "draw", draw)


def uncleared_high_bits(monkeypatch):
    def send(graph, ring, payload, sender, receiver, width, purpose, sound=Graph.send):
        received = sound(graph, ring, payload, sender, receiver, ring.bits, purpose)
        received.operands[0].width = width
        return received

    monkeypatch.setattr(Graph, "send", send)


# The fault, a scenario in which it tells, to whom, and what the structural check says.
FAULTS = [
    (zero_mask, SCENARIOS["input"], "alice", "no fresh mask"),
    (narrow_mask, SCENARIOS["input"], "alice", "no fresh mask"),
    (mask_used_twice, TWO_ARRAYS, "alice", "no fresh mask"),
    (broadcast_mask, TWO_ARRAYS, "bob", "no fresh mask"),
    (mask_known_to_its_receiver, SCENARIOS["input"], "bob", "no fresh mask"),
    (m_sent_to_the_helper, SCENARIOS["truncation"], "carol", "reaches the helper"),
    (raw_reveal, SCENARIOS["revealed product"], "carol", "not re-randomised"),
    (reveal_mixed_with_the_helpers_keys_only, SCENARIOS["revealed product"], "carol", "not re-randomised"),
    (uncleared_high_bits, SCENARIOS["revealed overflow"], "alice", "not cut to its width"),
]
every_fault = pytest.mark.parametrize(
    ("plant", "scenario", "party", "complaint"), FAULTS, ids=[fault[0].__name__ for fault in FAULTS]
)


@pytest.fixture
def views_alone(monkeypatch, watch):
    monkeypatch.setattr(structure, "check", lambda *_: None)
    watch.keeps_ledger = False


@every_fault
def test_the_structural_check_catches(plant, scenario, party, complaint, monkeypatch, options, watch):
    plant(monkeypatch)
    watch.keeps_ledger = False
    with pytest.raises(Leak, match=complaint):
        assert_private(scenario, [party], **options)


@every_fault
def test_the_views_show(plant, scenario, party, complaint, monkeypatch, options, views_alone):
    plant(monkeypatch)
    with pytest.raises(Leak, match="depends on the secret"):
        assert_private(scenario, [party], **options)


@pytest.mark.parametrize(
    ("plant", "case"),
    [
        (zero_mask, "product"),
        (narrow_mask, "product"),
        (m_sent_to_the_helper, "product"),
        (raw_reveal, "revealed product"),
    ],
)
def test_enumeration_shows(plant, case, monkeypatch, views_alone):
    plant(monkeypatch)
    with pytest.raises(Leak, match="depends on the secret"):
        assert_exactly_private(CASES[case])


def test_the_views_show_a_stream_that_is_one_bit_short(monkeypatch, options, views_alone):
    def draw(*position, sound=Streams.draw):
        random = sound(*position)
        random[7::8] &= 0x7F
        return random

    monkeypatch.setattr(Streams, "draw", draw)
    with pytest.raises(Leak, match="depends on the secret"):
        assert_private(SCENARIOS["input"], ["alice"], **options)


def keep_the_first_keys(monkeypatch):
    def parties(transport, sound=simulator.Simulator._contexts):
        keys = vars(transport).setdefault("first_keys", [party.streams._keys for party in sound(transport)])
        return [simulator.PartyContext(rank, Streams(own, b"")) for rank, own in enumerate(keys)]

    monkeypatch.setattr(simulator.Simulator, "_contexts", parties)


def run_twice(mpc):
    x = mpc.input("alice", lambda: np.arange(4, dtype=np.float32))
    for _ in range(2):
        mpc.run(jnp.multiply, x, x)


def test_the_ledger_catches_simulated_runs_on_one_stream(monkeypatch, options):
    keep_the_first_keys(monkeypatch)
    with pytest.raises(Leak, match="drawn twice"), fixed.simulate(**options) as mpc:
        run_twice(mpc)


def test_the_ledger_catches_real_runs_on_one_stream(monkeypatch, options, watch):
    monkeypatch.setattr(agreement, "extend", lambda digest, terms: b"never changes")
    cluster = new_cluster()

    def play(party):
        with sk.connect(cluster, party, **options) as mpc:
            run_twice(mpc)

    in_threads(play)
    assert "drawn twice" in str(watch.leaks[0])


def test_the_views_show_runs_on_one_stream(monkeypatch, options, views_alone):
    keep_the_first_keys(monkeypatch)
    with pytest.raises(Leak, match="two words"):
        assert_private(Scenario(lambda *_: None, (NOUGHTS * 2, NOUGHTS + EXTREMES)), ["alice"], **options)


def test_the_ledger_catches_loop_steps_on_one_stream(monkeypatch, options):
    monkeypatch.setattr(Streams, "next_replay", lambda *_: 0)
    with pytest.raises(Leak, match="drawn twice"):
        fixed.secure(lambda x: lax.fori_loop(0, 5000, lambda _, y: y * y * y * y, x), **options)(np.ones(2))


def test_the_views_show_loop_steps_on_one_stream(monkeypatch, options, views_alone):
    monkeypatch.setattr(Streams, "next_replay", lambda *_: 0)
    monkeypatch.setattr(Streams, "bind", lambda *_: None)  # the loop's counter would part the steps too
    with pytest.raises(Leak, match="depends on the secret"):
        assert_private(SCENARIOS["rolled loop"], ["alice"], **options)


@pytest.fixture
def shuffled_sort(options):
    return SCENARIOS["sort by shuffling"]._replace(
        options={"network": sk.Network(0, options["network"].bandwidth / 1e5)}
    )


@pytest.mark.parametrize("party", ["alice", pytest.param("carol", marks=pytest.mark.slow)])
def test_the_views_show_a_sort_with_no_tie_break(party, shuffled_sort, monkeypatch, watch):
    watch.keeps_ledger = False
    monkeypatch.setattr(sorting, "_with_positions", list)
    with pytest.raises(Leak, match="depends on the secret"):
        assert_private(shuffled_sort, [party])


def test_the_views_show_a_shuffle_known_to_the_helper(shuffled_sort, monkeypatch, watch):
    def without_common_part(x, move, orders, sound=shuffle._together):
        return sound(x, move, np.broadcast_to(np.arange(orders.shape[1]), orders.shape))

    watch.keeps_ledger = False
    monkeypatch.setattr(shuffle, "_together", without_common_part)
    with pytest.raises(Leak, match="depends on the secret"):
        assert_private(shuffled_sort._replace(secrets=(ASCENDING, (ASCENDING[0][::-1],))), ["carol"])


def test_a_kernel_that_reveals_is_caught(monkeypatch, options):
    monkeypatch.setattr("hal.ops.comparison.wrap", hal.reveal)
    with pytest.raises(Leak, match="comparison makes a reveal"):
        fixed.cost(jnp.less, 1.0, 2.0, **options)
