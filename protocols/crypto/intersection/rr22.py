"""Matching by an oblivious pseudorandom function (Raghuraman and Rindal, 2022).

The sender sends a tag for each of its keys: the start of the function's value there.
"""

import numpy as np

from protocols.crypto.intersection import blocks, oprf
from protocols.crypto.intersection.plan import Channel, Frames, Plan
from protocols.runtime import Conversation


def frames(plan: Plan) -> Frames:
    return [*oprf.frames(plan), {plan.to_receiver: plan.sender_rows * plan.value_bytes}]


def match(channel: Channel, keys: np.ndarray) -> Conversation:
    """For each of the sender's tags, the index of this owner's key that it stands for, or -1."""
    is_receiver, size = channel.rank == channel.plan.receiver, channel.plan.value_bytes
    indices, outputs = yield from (oprf.receive if is_receiver else oprf.send)(channel, keys)
    tags = blocks.shortened(outputs, size)
    if is_receiver:
        found = blocks.find(blocks.unpacked((yield from channel.exchange()), size), tags)
        return np.where(found < 0, -1, indices[found])
    order = blocks.ascending(tags)
    yield from channel.exchange(blocks.packed(tags.take(order, 0), size))
    return indices[order]
