"""How much memory a replay takes, read off its schedule. It errs high."""

import heapq
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from protocols.runtime.graph import Argument, Block, Draw, Each, Kept, Local, Parameter, Tensor
from protocols.runtime.schedule import Step, frame_sizes
from protocols.runtime.transport import LEAD_FRAMES, Link

# Arrays that a local step makes for itself, as multiples of its result and of its largest operand.
_SCRATCH_OF_RESULT, _SCRATCH_OF_OPERAND = 2, 1
_SCRATCH_OF_HEAVY = 4  # of the operand, for a step that takes extra time


def held_bytes(steps: Sequence[Step], results: Sequence[Any], party: int, with_results: bool) -> int:
    """The most that a party holds at once, beside the arguments."""
    kept = {own for result in results if (own := _own(result, party))}
    live = set(kept)
    held = peak = sum(x.nbytes for x in kept) * with_results
    for made, used, scratch in _events_backwards(steps, party):
        for x in (*made, *used):
            if x not in live:
                live.add(x)
                held += x.nbytes
        peak = max(peak, held + scratch)
        for x in made:
            live.remove(x)
            held -= x.nbytes if with_results or x not in kept else 0
    return peak


def bytes_in_transit(steps: Sequence[Step], party: int, is_repeated: bool) -> int:
    """The frames that may wait in a party's queues. A sender that hears nothing back runs ahead."""
    frames: dict[Link, list[int]] = defaultdict(list)
    for step in steps:
        for link, size in frame_sizes(step.sends).items():
            frames[link] += [size] * (LEAD_FRAMES if is_repeated else 1)
    return sum(
        sum(heapq.nlargest(2 if link[::-1] in frames else LEAD_FRAMES, sizes))
        for link, sizes in frames.items()
        if party in link
    )


def crude_bytes(steps: Sequence[Step], arguments: Sequence[Tensor]) -> int:
    """No less than those two together: as if one party held every tensor, and freed none."""
    tensors = set(arguments)
    for step in steps:
        tensors.update(step.sends, *step.work.values())
    sizes = [x.nbytes for x in tensors]
    scratch = (_SCRATCH_OF_RESULT + _SCRATCH_OF_HEAVY) * max(sizes, default=0)  # one step's at a time
    in_blocks = sum(block.memory() for step in steps for block in step.blocks)
    return sum(sizes) + sum(x.nbytes for step in steps for x in step.sends) + scratch + in_blocks


def _is_view(data: Any) -> bool:
    return type(data) is Local and getattr(data.function, "is_view", False)


def _own(data: Any, party: int) -> Tensor | None:
    """The tensor behind a party's copy, if the replay makes it."""
    while isinstance(data, Tensor) and party in data.holders:
        if type(data) is Each:
            data = data.parts[party]
        elif _is_view(data):
            data = data.operands[0]
        else:
            return None if type(data) in (Argument, Kept, Parameter) else data
    return None


def _events_backwards(steps: Sequence[Step], party: int) -> Iterator[tuple[list[Tensor], list[Tensor], int]]:
    """The tensors that are made, those that are read, and the bytes needed meanwhile."""
    items: dict[Tensor, list[Tensor]] = defaultdict(list)  # a block makes its results before they are picked

    def read(*tensors: Tensor) -> list[Tensor]:
        return [own for tensor in tensors for operand in tensor.operands if (own := _own(operand, party))]

    for step in reversed(steps):
        made = [item for block in step.blocks for item in items[block]]
        yield made, read(*step.blocks), sum(block.memory() for block in step.blocks)
        received: list[Tensor] = [send for send in step.sends if send.receiver == party]
        yield received, read(*(send for send in step.sends if send.sender == party)), 0
        for tensor in reversed(step.work.get(party, ())):
            if type(tensor) is Local and type(tensor.operands[0]) is Block:
                items[tensor.operands[0]].append(tensor)
            elif not _is_view(tensor):
                yield [tensor], read(tensor), _scratch(tensor)


def _scratch(tensor: Tensor) -> int:
    if type(tensor) is Draw or (type(tensor) is Local and hasattr(tensor.function, "has_no_scratch")):
        return 0
    largest = max([x.nbytes for x in tensor.operands if isinstance(x, Tensor)], default=0)
    times = _SCRATCH_OF_HEAVY if tensor.extra_seconds else _SCRATCH_OF_OPERAND
    return _SCRATCH_OF_RESULT * tensor.nbytes + times * largest
