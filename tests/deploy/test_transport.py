"""The gRPC transport keeps the same contract as the simulator."""

import os
import time

import numpy as np
import pytest

from protocols.errors import ConfigError, PartyError, UnsupportedError
from protocols.runtime.streams import key_groups
from protocols.runtime.transport import Exchange
from protocols.transports.rpc import outbox, wire
from protocols.transports.rpc.transport import MAX_NOTE_BYTES
from protocols.transports.simulator import Simulator
from tests.deploy.parties import NAMES, RUN, in_threads, join, new_cluster, ping_pong, play_all


@pytest.mark.parametrize("size", [0, 1, wire.CHUNK_BYTES - 1, wire.CHUNK_BYTES, 2 * wire.CHUNK_BYTES + 3])
def test_frames_arrive_whole_and_aligned(size):
    payloads = np.random.default_rng(size).integers(0, 256, (3, size), np.uint8)
    sizes = {(sender, to): size for sender in range(3) for to in range(3) if sender != to}

    def converse(party):
        pieces = np.array_split(payloads[party.rank], 3)
        return (yield Exchange(sizes, {to: pieces for to in range(3) if to != party.rank}))

    for rank, results in enumerate(play_all(lambda transport, _: transport.execute(RUN, converse))):
        assert results[rank].keys() == {0, 1, 2} - {rank}
        for sender, frame in results[rank].items():
            np.testing.assert_array_equal(frame, payloads[sender])
            assert frame.ctypes.data % 8 == 0 and frame.flags.writeable


def test_traffic_and_notes_are_the_simulators():
    notes = {0: b"a", 1: b"", 2: b"carol"}

    def play(transport, _=None):
        transport.execute(RUN, ping_pong(5, 100, dealt=30))
        return transport.announce({}, {rank: notes[rank] for rank in transport.local}), transport.traffic

    assert play_all(play) == [play(Simulator(3, False))] * 3


def test_streams_are_shared_by_their_group_alone_and_never_repeat():
    cluster, groups = new_cluster((*NAMES, "dave")), key_groups(4)

    def converse(party):
        assert party.streams._keys.keys() == {group for group in groups if party.rank in group}
        yield Exchange({}, {})
        streams = party.streams
        return {group: streams.draw(group, streams.transcript, 0, 0, 16).tobytes() for group in streams._keys}

    def play(transport, _):
        return [transport.execute(RUN, converse)[transport.local[0]] for _ in range(2)]

    seen = []
    for _connection in range(2):
        for draws in zip(*play_all(play, cluster)):
            for group in groups:
                [value] = {draws[rank][group] for rank in group}
                seen.append(value)
    assert len(set(seen)) == len(seen) == 4 * len(groups)


def test_different_options_stop_the_connection():
    cluster = new_cluster()
    for error in in_threads(lambda name: join(cluster, name, {"ring": "128" if name == "bob" else "64"})):
        assert isinstance(error, PartyError)
        assert "ring: " in str(error) and "bob has 128" in str(error)


@pytest.mark.parametrize("odd", NAMES)
def test_no_frame_is_opened_unless_every_party_agrees(odd):
    opened = []

    def converse(party):
        opened.extend((yield next(ping_pong(1, 8)(party))))

    def play(transport, name):
        time.sleep(0.2 * (name == odd))
        transport.execute({"operation": "reveal", "receiver": "bob" if name == odd else "alice"}, converse)

    for error in play_all(play):
        assert isinstance(error, PartyError)
        assert "(reveal). receiver: " in str(error) and f"{odd} has bob" in str(error)
    assert opened == []


def test_a_shorter_script_is_a_disagreement():
    def play(transport, name):
        if name != "alice":
            transport.execute(RUN, ping_pong(1, 8))

    for error in play_all(play):
        assert isinstance(error, PartyError) and "alice has close" in str(error)


def test_peers_learn_the_kind_of_a_failure_but_not_its_text():
    def converse(party):
        if party.rank == 1:
            raise ValueError("the secret is 31337")
        yield next(ping_pong(1, 8)(party))

    alice, bob, carol = play_all(lambda transport, _: transport.execute(RUN, converse))
    assert isinstance(bob, ValueError)
    for error in (alice, carol):
        assert isinstance(error, PartyError)
        assert "bob stopped: ValueError" in str(error) and "31337" not in str(error)


def test_the_helper_runs_ahead_but_only_so_far():
    size, dealt, lead = 1 << 20, [], []

    def converse(party):
        if party.rank == 1:
            while len(dealt) <= outbox.LEAD_FRAMES:
                time.sleep(0.01)
            time.sleep(0.5)
            lead.append(len(dealt))
        for exchange in ping_pong(40, 8, dealt=size)(party):
            dealt.extend([size] * (party.rank == 2))
            yield exchange

    assert play_all(lambda transport, _: transport.execute(RUN, converse)) == [
        {0: None},
        {1: None},
        {2: None},
    ]
    assert len(dealt) == 40 and lead[0] <= outbox.LEAD_FRAMES + outbox.LEAD_BYTES // size + 1


def test_a_forked_process_is_refused(monkeypatch):
    cluster = new_cluster()
    transports = in_threads(lambda name: join(cluster, name))
    with monkeypatch.context() as child, pytest.raises(UnsupportedError, match="forked"):
        child.setattr(os, "getpid", lambda: -1)
        transports[0].execute(RUN, ping_pong(1, 8))
    assert in_threads(lambda rank: transports[rank].close(), range(3)) == [None] * 3


def test_a_closed_session_says_so_and_its_ports_are_free_at_once():
    cluster = new_cluster()
    for _ in range(3):
        transports = play_all(lambda transport, _: transport, cluster)
    with pytest.raises(PartyError, match="has ended"):
        transports[0].announce({}, {0: b""})


def test_an_overlong_note_is_refused():
    def play(transport, name):
        transport.announce({}, {transport.local[0]: bytes(MAX_NOTE_BYTES + 1 if name == "alice" else 0)})

    assert [type(error) for error in play_all(play)] == [UnsupportedError, PartyError, PartyError]


def test_a_second_copy_of_a_party_cannot_share_its_port():
    cluster = new_cluster()

    def play(_, name):
        with pytest.raises(ConfigError, match=f"{name} cannot listen on"):
            join(cluster, name)

    assert play_all(play, cluster) == [None] * 3


def test_an_absent_party_is_named():
    cluster = new_cluster()
    for error in in_threads(lambda name: join(cluster, name, timeout=0.2), ["alice", "carol"]):
        assert isinstance(error, PartyError)
        assert f"could not connect to bob at {cluster.members[1].address}" in str(error)
