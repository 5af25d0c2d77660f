"""Turns a graph into rounds.

Every opening leaves in the earliest round possible, and all messages that share a round and a link
share a frame. With the rounds fixed, local work, preprocessing and an owner's sharing happen as late as
possible, so memory follows what is live and not the length of the program.

A public tensor that goes into a share is *witnessed* half a step before: every party works it out, and binds
its random streams to it.

In a prepared program, what depends on no input is done by time -1, however late it is needed.
"""

import functools
import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from protocols.runtime.graph import STAGE, Argument, Block, Each, Graph, Send, Tap, Tensor, time_of
from protocols.runtime.transport import Link, Meter, Traffic

# One core's, fitted to whole simulations: for any local step, and for each element of its result.
_STEP_SECONDS, _ELEMENT_SECONDS = 7e-6, 1e-9


@dataclass
class Step:
    """Local work, then what is witnessed, then one exchange of frames, then any blocks, side by side."""

    is_ahead: bool = False
    work: dict[int, list[Tensor]] = field(default_factory=lambda: defaultdict(list))  # by party
    witnessed: list[Tensor] = field(default_factory=list)
    sends: list[Send] = field(default_factory=list)
    blocks: list[Block] = field(default_factory=list)

    @functools.cached_property
    def seconds(self) -> dict[int, float]:
        return {
            party: sum(_STEP_SECONDS + _ELEMENT_SECONDS * x.size + x.extra_seconds for x in tensors)
            for party, tensors in self.work.items()
        }


def schedule(graph: Graph, results: Sequence[Any]) -> list[Step]:
    """The steps that give each holder of each result its copy."""
    steps: dict[float, Step] = defaultdict(Step)
    deadlines: dict[Tensor, dict[int, float]] = defaultdict(dict)
    mixed_in: dict[Tensor, float] = {}  # when a public tensor first goes into one that is not

    def need(data: Any, party: int, time: float, by: Tensor | None = None) -> None:
        if isinstance(data, Tensor) and party in data.holders:
            due = deadlines[data]
            if data.time < 0 and time > -1:
                time = -1
            if party not in due or time < due[party]:
                due[party] = time
            if data.is_public and by and not by.is_public and party != graph.observer:
                mixed_in[data] = min(time, mixed_in.get(data, time))

    end = max(0, *map(time_of, [0, *results, *graph.checks]))
    for result, party in itertools.product(results, graph.everyone):
        need(result, party, end)
    for check, party in itertools.product(graph.checks, graph.everyone):
        need(check, party, check.time)

    for tensor in reversed(graph.tensors):
        if tensor in mixed_in:
            before = math.ceil(mixed_in[tensor]) - 0.5
            steps[before].witnessed.append(tensor)
            for party in graph.parties:
                need(tensor, party, before)
        due = deadlines.pop(tensor, None)
        if due is None or isinstance(tensor, Argument):
            continue
        if tensor in graph.hastened:
            due = {party: min(time, graph.hastened[tensor]) for party, time in due.items()}
        if isinstance(tensor, Each):
            for party, time in due.items():
                need(tensor.parts[party], party, time, tensor)
        elif isinstance(tensor, Send):
            is_late = tensor.purpose in ("preprocessing", "coin", "input")
            departure = (math.ceil(due[tensor.receiver]) if is_late else tensor.time) - 1
            if is_late and (since_block := departure % STAGE) < STAGE // 2:
                departure -= max(0, min(graph.lead, since_block + 1 - tensor.time))
            steps[departure].sends.append(tensor)
            need(tensor.operands[0], tensor.sender, departure)
        elif isinstance(tensor, Block):
            steps[tensor.time - 1].blocks.append(tensor)
            for operand, party in itertools.product(tensor.operands, graph.everyone):
                need(operand, party, tensor.time - 1)
        else:
            if isinstance(tensor, Tap):
                due[tensor.speaker] = tensor.time
            for party, latest in due.items():
                # The observer waits for nobody, so it keeps least in memory by working in program order.
                time = tensor.time if party == graph.observer else latest
                steps[time].work[party].append(tensor)
                for operand in tensor.operands:
                    need(operand, party, time, tensor)

    for time, step in steps.items():
        step.is_ahead = time <= -1
        lists: list[list[Any]] = [*step.work.values(), step.witnessed, step.sends, step.blocks]
        for backwards in lists:
            backwards.reverse()
    return [steps[time] for time in sorted(steps)]


class Round(list[Send]):
    """The messages of an exchange, if any, and roughly the seconds that each party computes before it."""

    def __init__(self, sends: Iterable[Send], seconds: Counter[int], late: bool = False) -> None:
        super().__init__(sends)
        self.seconds = seconds
        self.late = late  # whether the next one leaves before this has arrived


def rehearse(steps: Iterable[Step]) -> Iterator[Round]:
    """Those inside blocks included. The last has the work that follows all messages."""
    seconds: Any = Counter()
    for step in steps:
        seconds.update(step.seconds)
        if step.sends:
            yield Round(step.sends, seconds)
            seconds = Counter()
        rehearsals = (filter(None, block.rehearse()) for block in step.blocks)
        for together in itertools.zip_longest(*rehearsals):
            present = list(filter(None, together))
            late = len(together) == 1 and present[0].late
            yield Round(itertools.chain(*present), sum((x.seconds for x in present), seconds), late)
            seconds = Counter()
    yield Round((), seconds)


def frame_sizes(sends: Iterable[Send]) -> dict[Link, int]:
    sizes: dict[Link, int] = defaultdict(int)
    for send in sends:
        sizes[send.sender, send.receiver] += send.size
    return dict(sizes)


def traffic(exchanges: Iterable[Round]) -> Traffic:
    meter = Meter()
    for sends in exchanges:
        meter.record(frame_sizes(sends), late=sends.late)
    return meter.traffic
