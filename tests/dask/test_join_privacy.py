"""A join of partitions shows nothing of its keys; and a planted leak is caught.

test_clusters.py listens to what Dask carries.
"""

import contextlib
from unittest import mock

import numpy as np
import pytest

import spu_kernels as sk
from protocols.transports.simulator import Simulator
from spu_kernels.dask import joining, records, sealing, splitting
from spu_kernels.runtime.sessions import Session
from spu_kernels.tables import routes, running
from tests.dask.test_joining import share, with_ids
from tests.privacy.structure import Leak

SECRET = b"confidential"


@contextlib.contextmanager
def heard(owner, name, listener):
    sound = getattr(owner, name)

    def listening(*args, **kwargs):
        listener(result := sound(*args, **kwargs), *args)
        return result

    with mock.patch.object(owner, name, listening):
        yield


def join(left, right, **options):
    with sk.simulate(check=False) as mpc, sk.dask.Workers(mpc) as workers:
        a, b = share(workers, with_ids(left, "x", "Int64"), with_ids(right, "y", "Int64"), (2, 1))
        a.join(b, "id", npartitions=3, **options)


def check_sizes():
    """Of all that is announced, which has each input's shapes, and of the owners' files."""

    def view(left, right):
        seen = []
        with (
            heard(Simulator, "announce", lambda notes, _, header, __: seen.append(list(map(len, notes)))),
            heard(Session, "_share", lambda table, *_: seen.append(repr(table))),
            heard(records.SealedArrays, "write", lambda file, *_: seen.append(file.path.stat().st_size)),
        ):
            join(left, right)
        return seen

    if view(range(12), range(6)) != view([5] * 9 + [None] * 2 + [6], [5, 6, None, None, None, None]):
        raise Leak("a size follows the keys")


def check_holders():
    """With every key of the helper's fixed, the hash key must still change from join to join."""
    contexts = Simulator._contexts

    def fixed(simulator):
        parties = contexts(simulator)
        for party in parties:
            party.streams._keys.update({group: bytes(32) for group in party.streams._keys if 2 in group})
        return parties

    with sk.simulate(check=False) as mpc, mock.patch.object(Simulator, "_contexts", fixed):
        first, second = (joining._hash_key(mpc._engine, ["alice", "bob"]) for _ in range(2))
    if (first == second).any():
        raise Leak("the helper can draw the hash key")


def check_parts():
    """Two joins must not hash one key alike."""
    hashed = []
    with heard(splitting.Side, "_digests", lambda own, *_: hashed.append(own[0].tobytes())):
        for _ in range(2):
            with pytest.raises(sk.ConfigError, match="unique"):
                join([1, 1], [1], validate="1:1")
    if len(set(hashed)) < 2:
        raise Leak("anyone can tell a key's part")


def check_faults():
    opened = []
    with heard(Session, "reveal", lambda value, *_: opened.append(value)), pytest.raises(sk.ConfigError):
        join([1, 1, 2, 3] * 3, [1, 1, 2, 4, 5, 6])
    if len(opened) > 1 or len(opened[0]) > 1:
        raise Leak("a fault is opened for each part")


def check_files():
    def search(file, *_):
        if np.frombuffer(SECRET[:4], ">u4").astype("<u4") + 0x01010101 in words_in(file.path):
            raise Leak("an owner's rows are on disk in the clear")

    def words_in(path):
        data = path.read_bytes()
        return np.concatenate([np.frombuffer(data, "<u4", (len(data) - i) // 4, i) for i in range(4)])

    frame = with_ids([SECRET.decode()] * 2, "x")
    with (
        sk.simulate(check=False) as mpc,
        sk.dask.Workers(mpc) as workers,
        heard(records.SealedArrays, "write", search),
        pytest.raises(sk.ConfigError, match="unique"),
    ):
        a, b = share(workers, frame, frame)
        a.join(b, "id", validate="1:1")


@pytest.mark.parametrize("check", [check_sizes, check_holders, check_parts, check_faults, check_files])
def test_a_join_shows_nothing_of_its_keys(check):
    check()


def unpadded(side, engine, splits, part):
    pieces = splitting._pieces(engine, splits, part, splitting._RECORDS)
    return np.concatenate([*pieces, records.blank(side.kinds, 1)])


def opening(sides, origins, plan, sound=routes.with_faults):
    rows, faults = sound(sides, origins, plan)
    if session := running.session_of(rows):
        session.reveal(faults)
    return rows, faults


class NoCipher:
    def encrypt(self, nonce, chunk, _):
        return bytes(chunk) + bytes(16)

    def decrypt(self, nonce, chunk, _):
        return chunk[:-16]


PLANTINGS = {
    "parts with no padding": ((splitting.Side, "padded", unpadded), check_sizes, "follows the keys"),
    "a key that all parties draw": (
        (
            joining,
            "_hash_key",
            lambda engine, _, sound=joining._hash_key: sound(engine, engine.options.parties),
        ),
        check_holders,
        "helper can draw",
    ),
    "a hash with no key": (
        (splitting, "digests", lambda keys, seed, sound=splitting.digests: sound(keys, 0 * seed)),
        check_parts,
        "anyone can tell",
    ),
    "faults opened at once": ((routes, "with_faults", opening), check_faults, "for each part"),
    "files with no cipher": ((sealing.Key, "_cipher", lambda *_: NoCipher()), check_files, "in the clear"),
}


@pytest.mark.parametrize("name", [pytest.param(x, marks=pytest.mark.slow) for x in PLANTINGS])
def test_a_leak_in_a_join_is_caught(name, monkeypatch, watch):
    fault, check, complaint = PLANTINGS[name]
    watch.keeps_ledger = check is not check_holders
    monkeypatch.setattr(*fault)
    with pytest.raises(Leak, match=complaint):
        check()
