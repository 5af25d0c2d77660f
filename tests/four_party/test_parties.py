"""Four real parties on loopback, of which one departs from the protocol."""

import numpy as np
import pytest

import spu_kernels as sk
from protocols.transports.rpc.transport import GrpcTransport
from spu_kernels.cli import main
from spu_kernels.deploy.cluster import read_cluster
from tests.deploy.parties import in_threads, new_cluster

NAMES = "alice", "bob", "carol", "dave"


def play(cheater=None):
    """What each honest party returns or raises."""
    cluster = new_cluster(NAMES, protocol="four_party")

    def script(name):
        with sk.connect(cluster, name) as mpc:
            x, y = mpc.input("alice", lambda: np.arange(9)), mpc.input("dave", lambda: np.arange(9))
            return int(mpc.reveal(mpc.run(lambda x, y: (x * y * y).sum(), x, y)))

    return [result for name, result in zip(NAMES, in_threads(script, NAMES)) if name != cheater]


def test_honest_parties_get_the_result():
    assert play() == [1296] * 4


def flipped(piece):
    return np.append(piece[:-1], piece[-1] ^ 128)


CHANGES = {  # the operation and its round, and what the cheater's first receiver gets for each piece
    "a part of a key": ("connect", 1, flipped),
    "the hash of the keys": ("connect", 2, flipped),
    "its memory": ("memory", 0, flipped),
    "the hash of the notes": ("input", 1, flipped),
    "a share": ("run", 0, flipped),
    "a short frame": ("run", 1, lambda piece: piece[:-8]),
    "a reveal": ("reveal", 0, flipped),
}


@pytest.mark.parametrize("cheater", NAMES)
@pytest.mark.parametrize("name", CHANGES)
@pytest.mark.slow
@pytest.mark.one_in(5)
def test_every_honest_party_raises(name, cheater, monkeypatch):
    (operation, round_, alter), send, current = CHANGES[name], GrpcTransport._send, {}

    def cheating_send(transport, outgoing, number):
        if transport._name == cheater:
            current.update(transport._untold)
            if outgoing and (current["operation"], number) == (operation, round_):
                victim = min(outgoing)
                outgoing = {**outgoing, victim: list(map(alter, outgoing[victim]))}
        send(transport, outgoing, number)

    monkeypatch.setattr(GrpcTransport, "_send", cheating_send)
    assert [type(result) for result in play(cheater)] == [sk.CheatingError] * 3


@pytest.mark.slow
def test_no_share_of_a_reveal_leaves_before_all_have_agreed(monkeypatch):
    """One honest party's message would be enough for its receiver."""
    cluster, send, sizes = new_cluster(NAMES, protocol="four_party"), GrpcTransport._send, set()

    def overheard(transport, outgoing, number):
        sizes.update(len(piece) for pieces in outgoing.values() for piece in pieces)
        send(transport, outgoing, number)

    def script(name):
        with sk.connect(cluster, name) as mpc:
            x, y = (
                mpc.run(lambda x, n=n: x.repeat(n), mpc.input("alice", lambda: np.arange(2)))
                for n in (500, 7)
            )
            mpc.reveal(x, to="bob")
            mpc.reveal(x if name == "alice" else y, to="bob")

    monkeypatch.setattr(GrpcTransport, "_send", overheard)
    assert all(isinstance(result, sk.PartyError) for result in in_threads(script, NAMES))
    assert 4 * 1000 in sizes and 4 * 14 not in sizes


def announcing(monkeypatch, cheater, operation, note):
    """The same note to all, so that no comparison finds it."""
    announce = GrpcTransport.announce

    def cheating(transport, header, notes):
        is_due = (transport._name, header["operation"]) == (cheater, operation)
        return announce(transport, header, dict.fromkeys(notes, note) if is_due else notes)

    monkeypatch.setattr(GrpcTransport, "announce", cheating)


@pytest.mark.slow
@pytest.mark.parametrize("note", [b"", bytes(16)])
def test_an_impossible_memory_stops_all(note, monkeypatch):
    announcing(monkeypatch, "bob", "memory", note)
    assert [type(result) for result in play("bob")] == [sk.CheatingError] * 3


@pytest.mark.slow
def test_no_party_can_fail_in_an_owner_s_place(monkeypatch):
    """A script that skips an owner who has no file would add up fewer owners, at the cheater's choice."""
    announcing(monkeypatch, "bob", "input", b"\xffFileNotFoundError")
    cluster = new_cluster(NAMES, protocol="four_party")

    def script(name):
        with sk.connect(cluster, name) as mpc:
            with pytest.raises(sk.CheatingError):
                mpc.input("alice", lambda: np.arange(9))
            with pytest.raises(sk.PartyError, match="has ended"):
                mpc.input("bob", lambda: np.arange(9))

    assert in_threads(script, NAMES) == [None] * 4


def test_init_writes_its_cluster_file(tmp_path, capsys):
    addresses = [f"{member.name}={member.address}" for member in new_cluster(NAMES).members]
    assert not main(["init", str(tmp_path), *addresses, "--protocol", "four_party"])
    assert read_cluster(tmp_path / "cluster.toml").protocol == "four_party"
    assert main(["init", str(tmp_path / "few"), *addresses[:2], "--protocol", "four_party"])
    assert "must list four parties, not 2" in capsys.readouterr().err
