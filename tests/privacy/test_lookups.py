"""What each party is sent in a declared join shows nothing of keys or cells; and a planted leak is caught."""

import collections
import functools
import hashlib

import jax
import numpy as np
import pandas as pd
import pytest

import spu_kernels as sk
from protocols.crypto import intersection, okvs, symmetric
from protocols.crypto.intersection import Cells, Entries, Lookup, Plan, cuckoo, lookup, oprf
from protocols.crypto.intersection.plan import SEED_BYTES, Channel
from spu_kernels.tables import declared
from tests.privacy.structure import Leak
from tests.privacy.test_intersections import ALICE, BOB, HELPER, changed, listened_to, rows_of, with_repeats
from tests.tables.frames import share

ROWS = 400
HELPED = Lookup(Plan(ALICE, BOB, ROWS, ROWS, dealer=HELPER), 2, 3)
IN_BINS = Lookup(Plan(ALICE, BOB, ROWS, ROWS), 2, 3)
HIS = list(map(str, range(ROWS)))
HERS = HIS[: ROWS // 2] + [None, "7"] * (ROWS // 4)
ZEROS = Entries(np.zeros((ROWS, 2), np.uint64), np.zeros((ROWS, 3), bool))


def overheard(way, columns=(HERS, HIS)):
    def converse(party):
        given = [] if party.rank == HELPER else [Cells.of_text(columns[party.rank])]
        return intersection.look_up(party, way, given, ZEROS if party.rank == BOB else None)

    return listened_to(converse)


def assert_random(array, complaint):
    """Bob's entries are all zeros, so a word that is not hidden is zero, or comes twice."""
    words = np.append(np.ascontiguousarray(array).view(np.uint64), np.uint64(0))
    if len(np.unique(words)) < len(words):
        raise Leak(complaint)


def check_helper():
    run = overheard(HELPED)
    if any(frames for (_, to), frames in run.frames.items() if to != HELPER):
        raise Leak("an owner is sent something")
    [table], [names] = run.frames[BOB, HELPER], run.frames[ALICE, HELPER]
    assert_random(names, "Alice's repeats show")
    assert_random(run.found[HELPER].entries.words, "the helper sees the entries that match")
    assert_random(table, "the table shows where Bob's keys lie")


def check_seeds(way, party):
    """With all the seeds of that party fixed, whatever it is sent or ends up with must still change."""

    def fixed(channel, *others, draw=Channel.seed):
        group = sorted({channel.rank, *others})
        seed = np.frombuffer(hashlib.sha256(bytes(group)).digest(), np.uint64)
        return seed if party in group else draw(channel, *others)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Channel, "seed", fixed)
        runs = [overheard(way) for _ in range(2)]
    if party == HELPER:
        assert_random([x.frames[ALICE, HELPER][0] for x in runs], "the helper can work out a key's name")
    found = [x.found[party].entries.words for x in runs]
    assert_random([x[x.any(1)] for x in found], "a party can work out the other's share")


def check_bins():
    run = overheard(IN_BINS)
    if any(frames for link, frames in run.frames.items() if HELPER in link):
        raise Leak("a third party takes part")
    hers, table = run.found[ALICE], run.frames[BOB, ALICE][-1]
    assert_random(hers.entries.words[np.unique(hers.slots)], "Alice sees the entries that match")
    # Two of Bob's keys in one bin have the same mask.
    common = run.seeds[ALICE, frozenset({ALICE, BOB})]
    names, _ = cuckoo.choices(run.digests(HIS), IN_BINS.slots, common)
    assert_random(lookup._decoded(IN_BINS, table, names.reshape(-1, 2)), "Alice can test for Bob's keys")
    assert_random(table[SEED_BYTES:], "the table shows where Bob's keys lie")


def check_result():
    """Alice knows the order in which she shared her rows, and could solve for Bob's table from its noise."""
    with sk.simulate(check=False) as mpc:
        a, b = share(mpc, pd.DataFrame({"id": range(40)}), pd.DataFrame({"id": range(20, 60), "y": 0.0}))
        stored = jax.tree.map(mpc.reveal, a.join(b, "id", "left", validate="one_to_one"))._rows.columns
    if stored["y"].words[stored["y"].missing].any() or stored["y"].missing.sum() != 20:
        raise Leak("a row with no partner holds noise")
    if (np.diff(stored["id"].words[:, -1].astype(int)) > 0).all():
        raise Leak("the result is in Alice's order")


def test_the_helper_sees_only_noise(watch):
    check_helper()
    watch.keeps_ledger = False
    check_seeds(HELPED, HELPER)


def test_owners_alone_see_only_noise(watch):
    check_bins()
    watch.keeps_ledger = False
    check_seeds(IN_BINS, ALICE)


def test_a_public_cipher_hashes_few_secrets(monkeypatch):
    """One guess can be tried on all of them at once."""
    counts, sound = collections.Counter(), symmetric.hashed

    def counting(cipher, blocks):
        counts[cipher] += len(blocks)
        return sound(cipher, blocks)

    monkeypatch.setattr(oprf, "HASHES_PER_KEY", ROWS)
    monkeypatch.setattr(oprf, "_values", lambda keys, bands, _: keys[bands.order])  # these are no secrets
    for module in (oprf, lookup):
        monkeypatch.setattr(module, "hashed", counting)
    overheard(IN_BINS)
    assert max(counts.values()) <= ROWS < counts.total()


def test_the_result_keeps_no_trace_of_the_look_up():
    check_result()


@pytest.mark.parametrize("way", [HELPED, IN_BINS], ids=["helper", "bins"])
def test_frames_have_the_same_sizes_whatever_the_keys(way):
    runs = [
        overheard(way, columns) for columns in [(HERS, HIS), ([None] * ROWS, ["x"] + [None] * (ROWS - 1))]
    ]
    first, second = ({link: list(map(len, own)) for link, own in run.frames.items()} for run in runs)
    assert first == second


def test_the_shares_add_up_only_where_keys_match():
    for way in (HELPED, IN_BINS):
        found = overheard(way).found
        totals = (found[ALICE].entries.words + found[way.partner].entries.words)[found[ALICE].slots]
        assert (totals == 0).all(1).tolist() == [key is not None for key in HERS]
        assert len(set(rows_of(totals, 16))) == 1 + HERS.count(None)


def with_no_free_columns(bands, values, free, sound=okvs.encode):
    return sound(bands, values, 0 * free)


def with_noise(found, answer, _):
    (a, b), (matched, (_, missing)) = answer.shares, found
    return matched, ([a.words[:, 1:] + b.words[:, 1:]], missing)


def from_common(channel, *given, sound=lookup._answer_in_bins):
    channel.private = channel.common
    return sound(channel, *given)


PLANTINGS = {
    "names that repeat": (changed(lookup, "distinct", with_repeats), check_helper, "repeats show"),
    "entries with no pad": (changed(lookup, "_pads", lambda x, *_: 0 * x), check_helper, "sees the entries"),
    "free columns of zeros": (  # a band that lies wholly in them also decodes to zero
        (okvs, "encode", with_no_free_columns),
        check_helper,
        "where Bob's keys lie|sees the entries",
    ),
    "a seed that the helper has": (
        (Channel, "common", property(lambda channel: channel.seed(ALICE, BOB, HELPER))),
        functools.partial(check_seeds, HELPED, HELPER),
        "a key's name",
    ),
    "pads that the helper can make": (
        (lookup, "_pads", lambda way, names, seed, sound=lookup._pads: sound(way, 0 * names, 0 * seed)),
        check_helper,
        "sees the entries",
    ),
    "bins with no mask": (
        changed(lookup, "_masks_of_bins", lambda masks, *_: 0 * masks),
        check_bins,
        "sees the entries",
    ),
    "masks that Alice can draw": (
        (lookup, "_answer_in_bins", from_common),
        functools.partial(check_seeds, IN_BINS, ALICE),
        "the other's share",
    ),
    "bins with no pad": (
        changed(oprf, "_outputs", lambda outputs, *_: 0 * outputs),
        check_bins,
        "can test",
    ),
    "free columns of zeros in bins": (
        (okvs, "encode", with_no_free_columns),
        check_bins,
        "where Bob's keys lie",
    ),
    "noise in the result": (changed(declared, "_found", with_noise), check_result, "holds noise"),
    "no shuffle": ((declared, "shuffled", lambda values: values), check_result, "Alice's order"),
}


@pytest.mark.parametrize("name", PLANTINGS)
def test_a_leak_in_a_look_up_is_caught(name, monkeypatch, watch):
    fault, check, complaint = PLANTINGS[name]
    watch.keeps_ledger = False
    monkeypatch.setattr(*fault)
    with pytest.raises(Leak, match=complaint):
        check()
