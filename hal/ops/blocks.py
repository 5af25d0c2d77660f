"""Work that runs compiled routines as often as public values say, within a program."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from hal.core import BOOL, Context, Value
from hal.ops import evidence
from hal.ops.routine import Compiled, Layout, LocalShares, export, fingerprint_layout, regroup, restore
from protocols.ring.fingerprints import BITS
from protocols.runtime import Conversation, PartyContext, Round


class Offline(NamedTuple):
    """The part of a block that runs before the inputs exist, on the masks of its operands."""

    # Returns its material, and its shares of each result.
    converse: Callable[[PartyContext, list[LocalShares]], Conversation]
    rehearse: Callable[[], Iterator[Round]]
    gives: Sequence[bool]  # for each array of each result, whether it is known by then


def block(
    context: Context,
    converse: Callable[..., Conversation],
    operands: Sequence[tuple[Value, Layout]],
    results: Sequence[Layout],
    rehearse: Callable[[], Iterator[Round]],
    memory: Callable[[], int],
    estimated: bool = False,
    offline: Offline | None = None,
    routines: Sequence[Compiled] = (),
) -> list[Value]:
    """Work whose control flow depends on public values at run time, such as a loop.

    Every party, and the observer, runs `converse` on its `LocalShares` operands. That may `yield from` any
    compiled routines, the same ones at all parties, and returns its shares of each result. `rehearse` gives
    the messages for `cost`; if they are only typical ones, the cost is `estimated`. `memory` gives the bytes
    that a party needs for it. With an `offline` part, `converse` is also given that part's material.
    The guard follows the `routines`.
    """
    if any(each.opens for each in routines):
        evidence.require_sound(context)
    all_findings, count = [each.findings for each in routines if each.findings], len(results)
    results = [*results, *(fingerprint_layout(each.rows) for each in all_findings)]
    tensors = [export(value, layout) for value, layout in operands]
    counts, holders = list(map(len, tensors)), [layout.holders(context) for layout in results]

    arrays = list(itertools.chain(*tensors))
    wanted = [(layout.shape, group) for layout, groups in zip(results, holders) for group in groups]

    def online(party: PartyContext, *own: Any) -> Conversation:
        all_shares = yield from converse(party, regroup(own, counts), *own[len(arrays) :])
        found = [party.evidence.pop(x, [[np.zeros((x.rows, BITS), BOOL)]])[0] for x in all_findings]
        return [array for shares in (*all_shares, *found) for array in shares]

    def ahead(party: PartyContext, *own: Any) -> Conversation:
        assert offline
        material, all_shares = yield from offline.converse(party, regroup(own, counts))
        return [material, *(array for shares in all_shares for array in shares)]

    graph = context.graph
    if offline:
        are_masks = [flag for _, layout in operands for flag in layout.masks(context)]
        masks = [x if is_mask else None for x, is_mask in zip(arrays, are_masks)]
        made = [((), graph.everyone), *wanted[: len(offline.gives)]]
        material, *early = graph.block(ahead, masks, made, offline.rehearse, lambda: 0, estimated, True)
        late = graph.block(online, [*arrays, material], wanted, rehearse, memory, estimated)
        flat = [x if is_known else y for x, y, is_known in zip(early, late, offline.gives)] + late[
            len(early) :
        ]
    else:
        flat = graph.block(online, arrays, wanted, rehearse, memory, estimated)
    values = [restore(context, *each) for each in zip(results, regroup(flat, list(map(len, holders))))]
    for findings, fingerprints in zip(all_findings, values[count:]):
        evidence.adopt(context, findings, fingerprints)
    return values[:count]
