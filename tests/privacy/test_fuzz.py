"""Whatever bytes reach the frame and share-file readers, they give the right data or a clear error."""

import contextlib
import copy
import hashlib
import json
import random
import struct
import threading

import numpy as np
import pytest

import spu_kernels as sk
from protocols.transports.rpc import agreement, link, wire
from protocols.transports.rpc.outbox import Outbox
from protocols.transports.rpc.wire_pb2 import Frame, Header
from spu_kernels.runtime import storage
from tests import fixed

ODD_VALUES = [
    None,
    True,
    -1,
    0,
    1,
    7,
    2**31,
    2**63,
    10**400,
    1.5,
    -1e308,
    float("nan"),
    "",
    "float32",
    "\ud800",
]
ODD_VALUES += [
    [],
    [[]],
    [-1],
    [2**62, 2**62],
    [1, 1],
    {},
    {"list": []},
    {"dict": [[1, None], ["a", "array"]]},
]


def mangle(rng, data):
    data = bytearray(data)
    at = rng.randrange(len(data))
    match rng.randrange(5):
        case 0:
            data[at] ^= 1 << rng.randrange(8)
        case 1:
            del data[at:]
        case 2:
            del data[at]
        case 3:
            data[at:at] = rng.randbytes(rng.randint(1, 9))
        case _:
            data[at : at + 8] = b"\xff" * 8
    return bytes(data)


def mangle_json(rng, node):
    """Replaces or removes one node of a JSON document."""
    keys = list(node) if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ()
    if not keys or rng.random() < 0.15:
        return rng.choice(ODD_VALUES)
    node, key = copy.copy(node), rng.choice(keys)
    if rng.random() < 0.1:
        del node[key]
    else:
        node[key] = mangle_json(rng, node[key])
    return node


def with_checksum(body):
    return body + hashlib.sha256(body).digest()


@pytest.fixture
def saved():
    value = {"w": np.arange(6, dtype=np.float32).reshape(2, 3), "rest": [np.array([True]), (np.int32(7),)]}
    with fixed.simulate() as mpc:
        yield mpc, storage.export_shares(mpc._engine, mpc.input("alice", lambda: value))


def test_a_damaged_share_file_is_refused(saved):
    (mpc, files), rng = saved, random.Random(0)
    for _ in range(1000):
        party = rng.choice(list(files))
        with pytest.raises(sk.ConfigError, match=party):
            storage.import_shares(mpc._engine, files | {party: mangle(rng, files[party])})


@pytest.mark.filterwarnings("ignore::spu_kernels.PrecisionWarning")
def test_a_forged_share_file_loads_or_raises_an_error_of_ours(saved):
    """The checksum is right, so the damage reaches the parser: in one file, or alike in all."""
    (mpc, files), refused = saved, 0

    def forge(rng, data):
        if rng.random() < 0.3:
            return with_checksum(mangle(rng, data[:-32]))
        [length] = struct.unpack_from("<I", data, 12)
        header = json.dumps(mangle_json(rng, json.loads(data[16 : 16 + length]))).encode()
        header += b" " * (-len(header) % 8)
        return with_checksum(data[:12] + struct.pack("<I", len(header)) + header + data[16 + length : -32])

    for seed in range(3000):
        victims = [*files, *files][seed % 3 :][: 1 if seed % 2 else 3]
        try:
            forged = {party: forge(random.Random(seed), files[party]) for party in victims}
            mpc.reveal(storage.import_shares(mpc._engine, files | forged))
        except sk.Error:
            refused += 1
    assert 2000 < refused < 3000


DIGEST, SIZES = b"d" * 32, (24, 0, 200)


def conversation():
    """The messages of one operation with three frames, and its terms."""
    outbox, operation = Outbox(), agreement.summarise({"operation": "run", "program": "p"}, DIGEST)
    for number, size in enumerate(SIZES):
        frame = Frame(digest=DIGEST, round=number, size=size)
        outbox.post(Header(operation=None if number else operation, frame=frame), [np.zeros(size, np.uint8)])
    outbox.finish(None)
    return list(outbox.messages()), operation


def mangle_stream(rng, messages):
    messages, at = list(messages), rng.randrange(len(messages))
    match rng.randrange(6):
        case 0:
            del messages[at]
        case 1:
            messages.insert(at, rng.choice(messages))
        case 2:
            header, chunk = wire.decode(messages[at])
            header.frame.size = rng.choice([0, 1, 64, 65, 2**28, 2**40, 2**64 - 1])
            messages[at] = wire.encode(header, [chunk])
        case _:
            messages[at] = mangle(rng, messages[at])
    return messages


def receive(messages, operation):
    """Reads them as a party does; returns the frames that it took."""
    changed = threading.Condition()
    peer, frames, crashes = link.Link("alice", "bob", changed), [], []

    def read():
        try:
            peer.read(messages)
        except BaseException as error:
            crashes.append(error)

    with changed:
        peer.begin(operation)
    reader = threading.Thread(target=read, daemon=True)
    reader.start()
    with changed, contextlib.suppress(sk.PartyError):
        for number, size in enumerate(SIZES):
            expected = link.Expected(DIGEST, number, range(size, size + 1))
            assert changed.wait_for(lambda expected=expected: peer.has(expected) or peer.ended, 60)
            if not (peer.agrees and peer.has(expected)):
                break
            frames.append(peer.take())
    with changed:
        peer.discard()
    reader.join(60)
    assert peer.ended
    assert not crashes
    return frames


def test_a_mangled_stream_gives_only_frames_that_are_due(monkeypatch):
    monkeypatch.setattr(wire, "CHUNK_BYTES", 64)
    (messages, operation), rng, cut_short = conversation(), random.Random(0), 0
    assert tuple(map(len, receive(messages, operation))) == SIZES
    for _ in range(2000):
        sizes = tuple(map(len, receive(mangle_stream(rng, messages), operation)))
        assert sizes == SIZES[: len(sizes)]
        cut_short += sizes != SIZES
    assert cut_short > 1000
