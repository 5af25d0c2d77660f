"""Masks come from the operating system, and nothing that a user can set makes them repeat."""

import ast
import hmac
import os
import random
from pathlib import Path

import numpy as np
import pytest
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

import spu_kernels as sk
from protocols.ring import BIT, INTEGER_RINGS
from protocols.runtime.streams import Streams, key_groups
from protocols.transports.rpc import transport
from spu_kernels.options import Options
from tests.deploy.parties import NAMES, in_threads, new_cluster
from tests.two_party.checks import assert_balanced

ROOT = Path(__file__).parents[2]

# A value other than the default for each option that real parties may choose.
CHOICES = {
    "ring": 128,
    "fraction_bits": 12,
    "exact_truncation": True,
    "max_loop_steps": 3,
    "network": "lan",
    "numbers": "fixed",
    "guard": False,
    "threads": 3,
    "memory": 1 << 30,
}


def masked_zeros(mpc):
    """What Bob receives when Alice shares zeros: her mask."""
    shared = mpc.input("alice", lambda: np.zeros(4, np.int32))
    return shared._stored.shares[1][0].tobytes() if mpc.is_local("bob") else None


def test_every_option_is_tried_below():
    assert set(Options.__dataclass_fields__) == {
        *CHOICES,
        "parties",
        "helper",
        "protocol",
        "check",
        "guard",
        "room",
    }


@pytest.mark.parametrize("options", [{}, CHOICES], ids=["defaults", "others"])
def test_real_parties_take_every_key_from_the_operating_system(options, monkeypatch):
    cluster, given, sources, urandom = new_cluster(), set(), {}, os.urandom

    def noted(size):
        given.add(key := urandom(size))
        return key

    def joined(parts, sound=transport._hash):
        sources[key := sound(parts)] = set(parts)
        return key

    def play(party):
        random.seed(0)
        np.random.seed(0)
        with sk.connect(cluster, party, **options) as mpc:
            return mpc._engine.transport._keys, masked_zeros(mpc)

    monkeypatch.setattr(os, "urandom", noted)
    monkeypatch.setattr(transport, "_hash", joined)
    masks = set()
    for _ in range(2):
        given.clear()
        keys, seen = zip(*in_threads(play))
        masks.add(seen[1])
        for rank, own in enumerate(keys):
            assert set(own) == {group for group in key_groups(len(NAMES)) if rank in group}
            assert all(len(sources[key] & given) == len(group) for group, key in own.items())
            assert len(set(own.values())) == len(own)
    assert len(masks) == 2


@pytest.mark.parametrize("option", [{"seed": 0}, {"protocol": "plain"}, {"check": True}])
def test_real_parties_refuse_what_would_expose_them(option):
    with pytest.raises(sk.ConfigError):
        sk.connect(new_cluster(), "alice", **option)


def test_the_product_reads_no_setting_from_the_environment_that_could_reach_a_key():
    found = {
        path.relative_to(ROOT).as_posix()
        for package in ("protocols", "hal", "spu_kernels")
        for path in (ROOT / package).rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if {getattr(node, "attr", None), getattr(node, "name", None)} & {"environ", "environb", "getenv"}
    }
    # One sets a variable for gRPC; the other reads which party this process is.
    assert found <= {"protocols/transports/rpc/channels.py", "spu_kernels/compat/ppd.py"}


@pytest.mark.filterwarnings("ignore:.*fork.*")
def test_a_forked_simulation_draws_other_masks():
    with sk.simulate() as mpc:
        masked_zeros(mpc)
        reading, writing = os.pipe()
        if not (child := os.fork()):
            try:
                os.write(writing, masked_zeros(mpc))
            finally:
                os._exit(0)
        os.close(writing)
        with open(reading, "rb") as pipe:
            theirs, ours = pipe.read(), masked_zeros(mpc)
        os.waitpid(child, 0)
    assert len(theirs) == len(ours)
    assert theirs != ours


def test_streams_do_not_overlap():
    """The ledger sees only how each draw begins."""
    groups = key_groups(4)
    keys = {group: os.urandom(32) for group in groups}
    positions = [(0, 0), (0, 1), (1, 0), (1, 1), (0, 2**32 - 1), (2**32, 0)]
    words = np.concatenate(
        [
            Streams(keys, context).draw(group, context, *position, 3 << 15).view(np.uint64)
            for context in (b"", b"\1")
            for group in groups[-2:]
            for position in positions
        ]
    )
    assert len(np.unique(words)) == len(words)


def test_a_guess_at_a_key_cannot_be_tried_on_many_operations_at_once():
    """That needs a counter which they have in common. Each operation's key shows what its counters were."""
    group, key, counters = frozenset({0, 1}), os.urandom(32), []
    for transcript in map(np.uint16.tobytes, np.arange(400, dtype=np.uint16)):
        cipher = Cipher(algorithms.AES(hmac.digest(key, transcript, "sha256")[:16]), modes.ECB())
        drawn = cipher.decryptor().update(
            Streams({group: key}, b"").draw(group, transcript, 0, 0, 32).tobytes()
        )
        assert int.from_bytes(drawn[16:], "big") - int.from_bytes(drawn[:16], "big") == 1
        counters.append(np.unpackbits(np.frombuffer(drawn[:16], np.uint8)))
    assert_balanced(np.array(counters), "the counters")


def test_a_counter_may_wrap_within_a_draw(monkeypatch):
    monkeypatch.setattr(hmac, "digest", lambda *_: bytes(16) + b"\xff" * 16)
    group, cipher = frozenset({0}), Cipher(algorithms.AES(bytes(16)), modes.ECB())
    for index in (0, 1):
        drawn = Streams({group: b""}, b"").draw(group, b"", 0, index, 32).tobytes()
        counters = [((index << 48) + step) % 2**128 for step in (-1, 0)]
        assert cipher.decryptor().update(drawn) == b"".join(x.to_bytes(16, "big") for x in counters)


@pytest.mark.parametrize("ring", [*INTEGER_RINGS.values(), BIT], ids=repr)
def test_a_message_holds_nothing_but_the_bits_it_is_meant_to(ring):
    """Neither the high bits of a narrow opening, nor what was in memory before."""
    for width in range(1, ring.bits + 1):
        for count in (1, 3, 67):
            size = ring.packed_size(count, width)
            stale = [np.full(size + extra, 255, np.uint8) for extra in (0, 8, 16)]
            del stale
            packed = ring.pack(np.broadcast_to(ring.constant(-1), count), width)
            assert (len(packed), np.unpackbits(packed).sum()) == (size, count * width)
