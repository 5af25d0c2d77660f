"""How much memory a replay takes, read off its schedule. It errs high."""

import heapq
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from protocols.runtime.graph import Argument, Block, Each, Kept, Local, Parameter, Tensor
from protocols.runtime.schedule import Step, frame_sizes
from protocols.runtime.transport import LEAD_FRAMES, Link

# Arrays that a local step makes for itself, as multiples of its result and of its largest operand.
_SCRATCH_OF_RESULT, _SCRATCH_OF_OPERAND = 2, 1
_SCRATCH_OF_HEAVY = 4  # a matrix product cuts its operands into limbs


def held_bytes(steps: Sequence[Step], results: Sequence[Any], party: int, with_results: bool) -> int:
    """The most that a party holds at once, beside the arguments."""
    events = list(_events(steps, party))
    kept = {own for result in results if (own := _own(result, party))}
    last_uses = {tensor: time for time, (_, used, _) in enumerate(events) for tensor in used}
    held = peak = 0
    for time, (made, used, scratch) in enumerate(events):
        held += sum(x.nbytes for x in made if with_results or x not in kept)
        peak = max(peak, held + scratch)
        held -= sum(x.nbytes for x in {*made, *used} - kept if last_uses.get(x, time) == time)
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
    while (isinstance(data, Each) and party in data.holders) or _is_view(data):
        data = data.parts[party] if isinstance(data, Each) else data.operands[0]
    is_made = isinstance(data, Tensor) and not isinstance(data, Argument | Kept | Parameter)
    return data if is_made and party in data.holders else None


def _events(steps: Sequence[Step], party: int) -> Iterator[tuple[list[Tensor], list[Tensor], int]]:
    """In order: the tensors that are made, those that are read, and the bytes needed meanwhile."""

    def read(*tensors: Tensor) -> list[Tensor]:
        return [own for tensor in tensors for operand in tensor.operands if (own := _own(operand, party))]

    items: dict[Tensor, list[Tensor]] = defaultdict(list)  # a block makes its results before they are picked
    for step in steps:
        for tensor in step.work.get(party, ()):
            if isinstance(tensor, Local) and isinstance(tensor.operands[0], Block):
                items[tensor.operands[0]].append(tensor)
    picked = {item for own in items.values() for item in own}

    for step in steps:
        for tensor in step.work.get(party, ()):
            if tensor not in picked and not _is_view(tensor):
                largest = max((x.nbytes for x in tensor.operands if isinstance(x, Tensor)), default=0)
                times = _SCRATCH_OF_HEAVY if tensor.extra_seconds else _SCRATCH_OF_OPERAND
                yield [tensor], read(tensor), _SCRATCH_OF_RESULT * tensor.nbytes + times * largest
        received: list[Tensor] = [send for send in step.sends if send.receiver == party]
        yield received, read(*(send for send in step.sends if send.sender == party)), 0
        made = [item for block in step.blocks for item in items[block]]
        yield made, read(*step.blocks), sum(block.memory() for block in step.blocks)
