"""Looks up each of the receiver's keys in the sender's table, and leaves what it finds in two shares.

The shares are in *slots*, of which each distinct key has one. Only the receiver knows which. They add up to
the sender's entry for that key, and otherwise to noise. docs/protocol.md has the argument for both ways.
"""

from typing import NamedTuple

import numpy as np

from protocols.crypto import okvs
from protocols.crypto.intersection import cuckoo, oprf
from protocols.crypto.intersection.keys import Keys, distinct
from protocols.crypto.intersection.plan import SEED_BYTES, Channel, Frames, Plan
from protocols.crypto.symmetric import Permutations, Stream, hashed
from protocols.runtime import Conversation, PartyContext

MAX_ASKED = 1 << 24  # keys. Noise then passes for an entry that starts with a zero word once in 2^40 look-ups


class Entries(NamedTuple):
    words: np.ndarray  # uint64 [entry, word]. Their shares add up
    bits: np.ndarray  # bool [entry, bit]. Their shares add up modulo 2


class Share(NamedTuple):
    entries: Entries  # by slot
    slots: np.ndarray | None = None  # at the receiver: that of each of its rows


class Lookup(NamedTuple):
    """What is public. The plan's dealer, if it has one, does the looking up."""

    plan: Plan
    words: int
    bits: int

    @property
    def slots(self) -> int:
        rows = self.plan.receiver_rows
        return cuckoo.bins_for(rows) if self.plan.dealer is None else rows

    @property
    def partner(self) -> int:
        """The party that gets the other share than the receiver's."""
        return self.plan.sender if self.plan.dealer is None else self.plan.dealer

    @property
    def width(self) -> int:
        """The words of an entry in a table: whole blocks."""
        return 2 * -(-(64 * self.words + self.bits) // 128)

    def table_bytes(self, entries: int) -> int:
        return SEED_BYTES + 8 * self.width * okvs.columns_for(entries)

    def read(self, packed: np.ndarray, negated: bool = False) -> Entries:
        words, rest = packed[:, : self.words], np.ascontiguousarray(packed[:, self.words :]).view(np.uint8)
        return Entries(-words if negated else words, np.unpackbits(rest, 1, self.bits).view(bool))

    def masked(self, entries: Entries, masks: np.ndarray) -> np.ndarray:
        """Packed, in the place of their masks."""
        bits = np.packbits(entries.bits, 1)
        masks[:, : self.words] += entries.words
        masks.view(np.uint8)[:, 8 * self.words :][:, : bits.shape[1]] ^= bits
        return masks


def look_up(party: PartyContext, lookup: Lookup, keys: Keys, entries: Entries | None) -> Conversation:
    """This party's `Share`, if it gets one. Only the sender has `entries`. Its first of a key counts."""
    plan = lookup.plan
    if plan.dealer is None:
        frames, plan = _frames_of_bins(lookup)
    else:
        names = {(plan.receiver, plan.dealer): 16 * plan.receiver_rows}
        frames = [{(plan.sender, plan.dealer): lookup.table_bytes(plan.sender_rows)}, names]
    channel, share = Channel(party, plan, frames, lambda _: None), None
    if party.rank == plan.dealer:
        table = yield from channel.exchange()
        names = (yield from channel.exchange()).view(np.uint64).reshape(-1, 2)
        share = Share(lookup.read(_decoded(lookup, table, names)))
    elif party.rank == plan.receiver:
        own, firsts = distinct(keys, plan.receiver_rows, channel.common, channel.private)
        ask = _ask_in_bins if plan.dealer is None else _ask_the_helper
        found, slots = yield from ask(channel, lookup, own, firsts == np.arange(len(own)))
        share = Share(found, slots[firsts])
    elif entries is not None:
        own, _ = distinct(keys, lookup.plan.sender_rows, channel.common, channel.private)
        answer = _answer_in_bins if plan.dealer is None else _answer_the_helper
        share = yield from answer(channel, lookup, own, entries)
    yield from channel.wait()
    return share


def _encoded(channel: Channel, names: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    seed, _, table = okvs.solved(names, lambda bands, _: values.take(bands.order, 0), channel.private)
    return seed, table


def _decoded(lookup: Lookup, message: np.ndarray, names: np.ndarray) -> np.ndarray:
    seed, table = np.split(message, [SEED_BYTES])
    bands = okvs.bands_of(names, seed)
    return _restored(bands.order, okvs.decode(table.view(np.uint64).reshape(-1, lookup.width), bands))


def _restored(order: np.ndarray, values: np.ndarray) -> np.ndarray:
    result = np.empty_like(values)
    result[order] = values
    return result


# Through a helper, who decodes the sender's table at the receiver's names. It lacks the seed of the pads.


def _pads(lookup: Lookup, names: np.ndarray, seed: np.ndarray) -> np.ndarray:
    """A packed entry for each. It is pseudorandom to whoever lacks the seed."""
    ciphers = Permutations(seed, "pads")
    return np.hstack([hashed(next(ciphers), names) for _ in range(lookup.width // 2)])


def _ask_the_helper(
    channel: Channel, lookup: Lookup, names: np.ndarray, is_first: np.ndarray
) -> Conversation:
    order = np.argsort(~is_first, kind="stable")  # the slots that stand for no row come last
    yield from channel.exchange()
    yield from channel.exchange(names := names.take(order, 0))
    pads = lookup.read(_pads(lookup, names, channel.common), negated=True)
    return pads, _restored(order, np.arange(len(order)))


def _answer_the_helper(channel: Channel, lookup: Lookup, names: np.ndarray, entries: Entries) -> Conversation:
    values = lookup.masked(entries, _pads(lookup, names, channel.common))
    yield from channel.exchange(*_encoded(channel, names, values))


# Between the owners alone: circuit PSI (Rindal and Schoppmann, 2021). A slot is a bin.


def _frames_of_bins(lookup: Lookup) -> tuple[Frames, Plan]:
    """And the plan of the pseudorandom function, which takes a sender's key once for each of its bins."""
    plan = lookup.plan._replace(sender_rows=cuckoo.CHOICES * lookup.plan.sender_rows)
    return [*oprf.frames(plan), {plan.to_receiver: lookup.table_bytes(plan.sender_rows)}], plan


def _ask_in_bins(channel: Channel, lookup: Lookup, keys: np.ndarray, _: np.ndarray) -> Conversation:
    names, bins = cuckoo.choices(keys, lookup.slots, channel.common)
    taken = cuckoo.placed(bins, lookup.slots), np.arange(len(keys))
    pads = _restored(*(yield from oprf.receive(channel, names[taken], lookup.width // 2)))
    found, table = np.zeros((lookup.slots, lookup.width), np.uint64), (yield from channel.exchange())
    found[bins[taken]] = _decoded(lookup, table, names[taken]) ^ pads
    return lookup.read(found), bins[taken]


def _answer_in_bins(channel: Channel, lookup: Lookup, keys: np.ndarray, entries: Entries) -> Conversation:
    names, bins = cuckoo.choices(keys, lookup.slots, channel.common)
    pads = _restored(*(yield from oprf.send(channel, names := names.reshape(-1, 2), lookup.width // 2)))
    masks = _masks_of_bins(lookup, channel.private)
    values = np.vstack([lookup.masked(entries, masks[own]) for own in bins])
    yield from channel.exchange(*_encoded(channel, names, values ^ pads))
    return Share(lookup.read(masks, negated=True))


def _masks_of_bins(lookup: Lookup, private: np.ndarray) -> np.ndarray:
    return Stream(private, "masks").words(lookup.slots, lookup.width)
