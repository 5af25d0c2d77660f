"""What each party is sent in an intersection shows nothing of the keys; and a planted leak is caught."""

import hashlib
import itertools
from collections import Counter
from typing import NamedTuple

import numpy as np
import pytest

from protocols.crypto import curves, extension, intersection, okvs
from protocols.crypto.intersection import (
    Cells,
    Plan,
    blocks,
    diffie_hellman,
    field,
    keys,
    oprf,
    protocol,
    vole,
)
from protocols.crypto.intersection.plan import SEED_BYTES, Channel
from protocols.transports.simulator import Simulator
from tests.privacy.structure import Leak
from tests.protocols.okvs_failure import rank

ALICE, BOB, HELPER = range(3)  # Alice receives
ROWS = 1200  # enough for Ferret to grow trees
HELPED, BY_FERRET = Plan(ALICE, BOB, ROWS, ROWS, dealer=HELPER), Plan(ALICE, BOB, ROWS, ROWS)
ON_CURVE = Plan(ALICE, BOB, 64, 64, on_curve=True)


def columns(rows):
    """Bob has half of Alice's ids, then one that she lacks again and again, between missing ones."""
    ids = list(map(str, range(rows)))
    return ids, ids[: rows // 2] + [None, "his"] * (rows // 4)


class Run(NamedTuple):
    frames: dict  # by link, in order
    seeds: dict  # by the party that drew it, and all who know it
    found: dict

    def digests(self, column):
        return keys.digests([Cells.of_text(column)], self.seeds[ALICE, frozenset({ALICE, BOB})])


def listened_to(converse):
    frames, seeds = {link: [] for link in itertools.permutations(range(3), 2)}, {}
    deliver, draw = Simulator._deliver, Channel.seed

    def overhear(simulator, exchanges, meter):
        inboxes = deliver(simulator, exchanges, meter)
        for to, inbox in enumerate(inboxes):
            for sender, frame in inbox.items():
                frames[sender, to].append(frame.copy())
        return inboxes

    def note(channel, *others):
        return seeds.setdefault((channel.rank, frozenset({channel.rank, *others})), draw(channel, *others))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Simulator, "_deliver", overhear)
        patch.setattr(Channel, "seed", note)
        return Run(frames, seeds, Simulator(3, False).execute({}, converse))


def overheard(plan):
    def converse(party):
        given = [] if party.rank == HELPER else [Cells.of_text(columns(plan.receiver_rows)[party.rank])]
        return intersection.intersect(party, plan, given, float)

    run = listened_to(converse)
    if run.frames[ALICE, HELPER] or run.frames[BOB, HELPER]:
        raise Leak("the helper is sent something")
    return run


def rows_of(array, size):
    return [row.tobytes() for row in np.ascontiguousarray(array).view(np.uint8).reshape(-1, size)]


def check_points():
    runs = [overheard(ON_CURVE) for _ in range(2)]
    sent = [rows_of(run.frames[link][0], 32) for run in runs for link in [(ALICE, BOB), (BOB, ALICE)]]
    points = list(itertools.chain(*sent))
    bare = [x for run in runs for x in curves.hashed(rows_of(run.digests(columns(64)[0]), 16))]
    if len({*points, *bare}) != 6 * 64:
        raise Leak("a point is recognisable")
    us = [int.from_bytes(point, "little") for point in points]
    if any(pow(u**3 + 486662 * u**2 + u, 2**254 - 10, 2**255 - 19) != 1 for u in us):
        raise Leak("a point is on the twist, as its id's hash was")
    if any(each != sorted(each) for each in sent):
        raise Leak("the order of the points follows the rows")


def check_scalars():
    """The digests are new in each run, so a scalar that is used again shows only on the same digests."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(keys, "digests", lambda own, _, sound=keys.digests: sound(own, np.zeros(4, np.uint64)))
        first, second = (rows_of(overheard(ON_CURVE).frames[ALICE, BOB][0], 32) for _ in range(2))
    if set(first) & set(second):
        raise Leak("a point is recognisable")


def check_vole(plan):
    """Each owner tests its guesses at the other's keys, with all that it knows."""
    held, size = {}, plan.value_bytes

    def noting(table, bands, decode=okvs.decode):
        held[len(held)] = table.copy()
        return decode(table, bands)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(okvs, "decode", noting)
        run = overheard(plan)
    c = held[0]  # Alice decodes before Bob
    seed, masked = np.split(run.frames[ALICE, BOB][-1], [SEED_BYTES])
    sent = blocks.unpacked(run.frames[BOB, ALICE][-1], size)

    guesses = run.digests([*columns(ROWS)[0], "his"])
    bands = okvs.bands_of(guesses, seed)
    decoded = okvs.decode(blocks.unpacked(masked, size), bands)
    if (decoded == blocks.shortened(oprf._values(guesses, bands, seed), size)).all(1).any():
        raise Leak("Bob can test for Alice's keys")
    tags = blocks.shortened(oprf._outputs(plan, okvs.decode(c, bands), bands, seed), size)
    is_hit = blocks.find(tags, sent) >= 0
    if sorted(bands.order[is_hit]) != list(range(ROWS // 2)):
        raise Leak("Alice can test for Bob's keys")
    if set(rows_of(blocks.packed(okvs.decode(c, bands), size), size)) & set(
        rows_of(blocks.packed(sent, size), size)
    ):
        raise Leak("the tags are not hashed, and so are linear in Δ")
    if len(set(rows_of(sent, 16))) < ROWS:
        raise Leak("Bob's repeats show")
    if sent.tolist() != sorted(sent.tolist()):
        raise Leak("the order of the tags follows the rows")
    # The entries of ΔA span no more dimensions than one of A has bits.
    if rank(int.from_bytes(row, "little") for row in rows_of(c[:256], 16)) < 127:
        raise Leak("C is a multiple of Δ")


def check_freshness(plan):
    """Over two runs, no 16 bytes of any frame come twice."""
    frames = [x for _ in range(2) for own in overheard(plan).frames.values() for x in own]
    if max(Counter(row for x in frames for row in rows_of(x[: len(x) // 16 * 16], 16)).values()) > 1:
        raise Leak("a part of a message comes twice")


def check_holders(plan):
    """With all of Alice's seeds fixed, Δ must still change from run to run; and so must A with Bob's."""

    def secrets(kept):
        draw, seen = Channel.seed, {}

        def fixed(channel, *others):
            group = sorted({channel.rank, *others})
            seed = np.frombuffer(hashlib.sha256(bytes(group)).digest(), np.uint64)
            return seed if kept in group else draw(channel, *others)

        def noting(totals, delta, elements, add=field.add_products):
            seen[BOB] = delta.tobytes()
            return add(totals, delta, elements)

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(Channel, "seed", fixed)
            patch.setattr(field, "add_products", noting)
            patch.setattr(okvs, "encode", lambda *_: np.zeros((vole.length(plan), 2), np.uint64))
            seen[ALICE] = overheard(plan).frames[ALICE, BOB][-1][SEED_BYTES:].tobytes()
        return seen

    for party, other in [(ALICE, BOB), (BOB, ALICE)]:
        if secrets(party)[other] == secrets(party)[other]:
            raise Leak("one owner's seeds give the other's secret")


def check_counts():
    run = overheard(HELPED._replace(is_mutual=True))
    for link in [(ALICE, BOB), (BOB, ALICE)]:
        if sorted(run.frames[link][-1].view("<u4")) != [0] * (ROWS // 2) + [1] * (ROWS // 2):
            raise Leak("a count is of a key that does not match")


def test_diffie_hellman_shows_only_fresh_points():
    check_points()
    check_scalars()


@pytest.mark.parametrize("plan", [HELPED, BY_FERRET], ids=["helper", "Ferret"])
def test_vole_shows_only_the_matches(plan, watch):
    check_vole(plan)
    check_freshness(plan)
    watch.keeps_ledger = False
    check_holders(plan)


def test_a_broadcast_counts_only_the_matches():
    check_counts()


def test_a_failed_encoding_leaves_no_trace(monkeypatch):
    sizes, tried = {link: list(map(len, x)) for link, x in overheard(HELPED).frames.items()}, []
    encode, bands_of = okvs.encode, okvs.bands_of
    monkeypatch.setattr(
        okvs, "bands_of", lambda own, seed: tried.append(seed.tobytes()) or bands_of(own, seed)
    )
    monkeypatch.setattr(okvs, "encode", lambda *given: encode(*given) if len(tried) > 2 else None)
    run = overheard(HELPED)
    assert run.found[ALICE].tolist() == [1] * (ROWS // 2) + [0] * (ROWS // 2)
    assert {link: list(map(len, own)) for link, own in run.frames.items()} == sizes
    assert len(set(tried)) == 3 and run.frames[ALICE, BOB][0][:SEED_BYTES].tobytes() == tried[2]


def changed(module, name, change):
    """The function of that name, with its result and its arguments passed through `change`."""
    sound = getattr(module, name)
    return module, name, lambda *given: change(sound(*given), *given)


def with_repeats(result, *_):
    own, firsts = result
    return own[firsts], firsts


def from_common(role):
    sound = getattr(vole, role)

    def with_no_secret(channel):
        channel.private = channel.common
        return sound(channel)

    return vole, role, with_no_secret


ONE = np.ones(4, np.uint64)
PLANTINGS = {
    "a bare hash": (
        (curves, "hashed", lambda messages: [hashlib.sha256(x).digest() for x in messages]),
        check_points,
        "on the twist",
    ),
    "no blinding": ((curves, "multiplied", lambda _, points: points), check_points, "recognisable"),
    "a scalar used again": (
        (diffie_hellman, "_scalar", lambda _: bytes([8] * 32)),
        check_scalars,
        "recognisable",
    ),
    "points that repeat": (changed(protocol, "distinct", with_repeats), check_points, "recognisable"),
    "points in the rows' order": (
        (diffie_hellman, "_sending_order", lambda points: range(len(points))),
        check_points,
        "follows the rows",
    ),
    "a table with no mask": (
        changed(vole, "receivers_draw", lambda a, *_: 0 * a),
        lambda: check_vole(HELPED),
        "Bob can test",
    ),
    "a dealing with no mask": (
        changed(vole, "senders_draw", lambda own, *_: (own[0], 0 * own[1])),
        lambda: check_vole(HELPED),
        "multiple of Δ",
    ),
    "a zero Δ": (
        changed(vole, "senders_draw", lambda own, *_: (0 * own[0], own[1])),
        lambda: check_vole(HELPED),
        "Alice can test",
    ),
    "tags with no hash": (
        (oprf, "_outputs", lambda _, decoded, *__: decoded),
        lambda: check_vole(HELPED),
        "not hashed",
    ),
    "tags that repeat": (
        changed(protocol, "distinct", with_repeats),
        lambda: check_vole(HELPED),
        "repeats show",
    ),
    "tags in the bands' order": (
        (blocks, "ascending", lambda tags: np.arange(len(tags))),
        lambda: check_vole(HELPED),
        "follows the rows",
    ),
    "a seed used again": (
        (okvs, "solved", lambda own, values, _, sound=okvs.solved: sound(own, values, ONE)),
        lambda: check_freshness(HELPED),
        "comes twice",
    ),
    "base transfers that the sender can open": (
        from_common("receive"),
        lambda: check_holders(BY_FERRET),
        "seeds give",
    ),
    "a Δ that the receiver can draw": (from_common("send"), lambda: check_holders(BY_FERRET), "seeds give"),
    "corrections with no stream": (
        (extension, "hashed", lambda _, counters: counters),
        lambda: check_freshness(BY_FERRET),
        "comes twice",
    ),
    "trees used again": (
        changed(vole, "_spans", lambda spans, _: [(x._replace(first=0), False) for x, _ in [*spans] * 2]),
        lambda: overheard(BY_FERRET),
        "used twice",
    ),
    "counts of every key": (
        (protocol, "_of_matches", lambda counts, _: counts),
        check_counts,
        "does not match",
    ),
}


@pytest.mark.parametrize("name", PLANTINGS)
def test_a_leak_in_an_intersection_is_caught(name, monkeypatch, watch):
    fault, check, complaint = PLANTINGS[name]
    watch.keeps_ledger = complaint == "used twice"
    monkeypatch.setattr(*fault)
    with pytest.raises(Leak, match=complaint):
        check()
    watch.reset()
