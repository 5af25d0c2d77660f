"""An oblivious pseudorandom function, by VOLE and a key-value store (Rindal and Schoppmann, 2021).

The receiver encodes a table P that maps each key x to H(x), and sends P + A. The sender then has
K = B + Δ(P + A) = C + ΔP. So Decode(K, y) + ΔH(y) is Decode(C, y) if y is one of the receiver's keys, and
otherwise differs from it by a multiple of Δ. The function's value is a hash of that.
"""

import functools
import itertools

import numpy as np

from protocols.crypto import okvs
from protocols.crypto.intersection import blocks, field, vole
from protocols.crypto.intersection.plan import SEED_BYTES, Channel, Frames, Plan
from protocols.crypto.parameters import HASHES_PER_KEY
from protocols.crypto.symmetric import Permutations, hashed
from protocols.runtime import Conversation


def frames(plan: Plan) -> Frames:
    table = {plan.to_sender: SEED_BYTES + vole.length(plan) * plan.value_bytes}
    if plan.dealer is None:
        return [*vole.frames(plan), table]
    return [{**table, (plan.dealer, plan.receiver): 16 * vole.length(plan)}]


def receive(channel: Channel, keys: np.ndarray, width: int = 1) -> Conversation:
    """An order of the receiver's keys, and in that order `width` blocks for each."""
    plan = channel.plan
    seed, bands, table = okvs.solved(keys, functools.partial(_values, keys), channel.private)
    table = blocks.packed(table, plan.value_bytes)
    if plan.dealer is None:
        a, c = yield from vole.receive(channel)
        yield from channel.exchange(seed, table ^ a)
    else:
        a = vole.receivers_draw(plan, channel.seed(plan.dealer))
        c = (yield from channel.exchange(seed, table ^ a)).view(np.uint64).reshape(-1, 2)
    channel.progress(0.5)
    return bands.order, _outputs(plan, okvs.decode(c, bands), bands, seed, width)


def send(channel: Channel, keys: np.ndarray, width: int = 1) -> Conversation:
    """The same for the sender's keys. The receiver can tell the blocks of its own keys, and of no other."""
    plan = channel.plan
    if plan.dealer is None:
        delta, b = yield from vole.send(channel)
    else:
        delta, b = vole.senders_draw(plan, channel.seed(plan.dealer))
    seed, masked = np.split((yield from channel.exchange()), [SEED_BYTES])
    channel.progress(0.5)
    bands = okvs.bands_of(keys, seed)
    decoded = okvs.decode(field.add_products(b, delta, masked.reshape(len(b), -1)), bands)
    values = blocks.packed(_values(keys, bands, seed), plan.value_bytes)
    return bands.order, _outputs(plan, field.add_products(decoded, delta, values), bands, seed, width)


def _values(keys: np.ndarray, bands: okvs.Bands, seed: np.ndarray) -> np.ndarray:
    """H."""
    return hashed(next(Permutations(seed, "values")), keys.take(bands.order, 0))


def _outputs(
    plan: Plan, decoded: np.ndarray, bands: okvs.Bands, seed: np.ndarray, width: int = 1
) -> np.ndarray:
    """A guess at Δ can be tried at once on all the outputs under one AES key, so each key serves few."""
    groups, ciphers = -(-2 * plan.sender_rows // HASHES_PER_KEY), Permutations(seed, "tags")
    edges = itertools.pairwise(np.searchsorted(bands.places, np.arange(groups + 1) / groups))
    return np.block([[hashed(next(ciphers), decoded[a:b]) for _ in range(width)] for a, b in edges])
