"""Replays one party's part of a schedule: the same code in simulation and between real hosts."""

import functools
import hashlib
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from types import MethodType
from typing import Any

import numpy as np

from protocols.ring import BIT, PLANES, RING64
from protocols.runtime.collector import collector_paused
from protocols.runtime.graph import (
    Draw,
    Each,
    Graph,
    Kept,
    Local,
    Parameter,
    Tap,
    Tensor,
    compact,
)
from protocols.runtime.memory import bytes_in_transit, crude_bytes, held_bytes
from protocols.runtime.overlap import side_by_side
from protocols.runtime.schedule import Round, Step, frame_sizes, rehearse, schedule
from protocols.runtime.transport import Conversation, Exchange, Link, PartyContext

# The registers that every replay starts with.
_NOTHING, _PARTY, _REPLAY, _TRANSCRIPTS = range(4)

# On a small array, a ring's method takes longer than the ufunc behind it. A scalar needs the method.
_SMALL = 1 << 12
_BARE = {
    **{RING64.add: np.add, RING64.subtract: np.subtract, RING64.multiply: np.multiply},
    **{ring.add: np.bitwise_xor for ring in (BIT, PLANES)},
    **{ring.multiply: np.bitwise_and for ring in (BIT, PLANES)},
}


class _Calls:
    """In columns, since the garbage collector would visit a row for each, but leaves tuples of numbers."""

    __slots__ = ("functions", "last_uses", "operands", "results")

    def __init__(self, rows: Iterable[tuple[Callable[..., Any], Sequence[int], int]] = ()) -> None:
        self.functions, self.operands, self.results = list(zip(*rows)) or [(), (), ()]
        self.last_uses: Sequence[Sequence[int]] = ()

    def rows(self) -> Iterator[tuple[Callable[..., Any], Sequence[int], int]]:
        return zip(self.functions, self.operands, self.results)


@dataclass
class _Round:
    """A step as one party sees it, with registers in place of tensors."""

    sizes: dict[Link, int]
    early: _Calls = field(default_factory=_Calls)  # these need none of the last round's frames
    calls: _Calls = field(default_factory=_Calls)
    witnessed: list[int] = field(default_factory=list)
    outgoing: dict[int, list[int]] = field(default_factory=lambda: defaultdict(list))  # by receiver
    incoming: list[tuple[int, slice, int]] = field(default_factory=list)  # sender, place in frame, register
    blocks: _Calls = field(default_factory=_Calls)
    last_uses: list[int] = field(default_factory=list)
    effort: int = 0
    reveals: bool = False


@dataclass
class Material:
    """What one party keeps between the two halves of a prepared replay. The second half empties it."""

    registers: list[Any]
    made: list[Any]  # what they hold beside the program's constants
    results: list[Any]  # those of the program's results that depend on no input, and otherwise None


class Program:
    """A scheduled graph, ready to be replayed any number of times on fresh randomness."""

    def __init__(self, graph: Graph, arguments: Sequence[Tensor], results: Sequence[Any]) -> None:
        self.arguments, self.results, self.observer = arguments, results, graph.observer
        self.steps = schedule(graph, results)
        self._folded, self.lead = graph.folded.digest(), graph.lead
        self.steps_ahead = sum(step.is_ahead for step in self.steps)
        self._parts: dict[int, _Part] = {}
        self._parties, self._memories = graph.parties, dict[tuple[bool, int], int]()

    @property
    def estimated(self) -> bool:
        return any(block.estimated for step in self.steps for block in step.blocks)

    @functools.cached_property
    @collector_paused()
    def digest(self) -> bytes:
        """Of the draws, the messages and the constants: shares times arrays that differ are noise."""
        digest = hashlib.sha256(self._folded)
        tensors: set[Tensor] = set()
        for step in self.steps:
            tensors.update(*step.work.values())
            digest.update(
                repr([(send.index, send.sender, send.receiver, send.size) for send in step.sends]).encode()
            )
        for tensor in sorted(tensors, key=lambda tensor: tensor.index):
            if isinstance(tensor, Draw):
                digest.update(repr((tensor.index, sorted(tensor.holders), self.first_steps[tensor])).encode())
            for operand in tensor.operands:
                if isinstance(operand, np.ndarray):
                    digest.update((operand if all(operand.strides) else compact(operand)).tobytes())
        return digest.digest()

    @functools.cached_property
    def first_steps(self) -> dict[Draw, int]:
        """When any party first makes each draw. All make it under the transcript as it stood then."""
        return {
            tensor: number
            for number, step in reversed(list(enumerate(self.steps)))
            for work in step.work.values()
            for tensor in work
            if isinstance(tensor, Draw)
        }

    def memory(self, with_results: bool = False, slots: int = 1) -> int:
        """The most bytes that a party needs beside the arguments, while so many replays are under way."""
        if (key := (with_results, slots)) not in self._memories:
            self._memories[key] = max(
                slots * held_bytes(self.steps, self.results, party, with_results)
                + bytes_in_transit(self.steps, party, slots > 1)
                for party in self._parties
            )
        return self._memories[key]

    def fits(self, memory: int) -> bool:
        """Most programs are so small that a crude bound, which is far quicker to find, settles it."""
        return self._crude_bytes <= memory or self.memory() <= memory

    @functools.cached_property
    def _crude_bytes(self) -> int:
        return crude_bytes(self.steps, self.arguments)

    def rehearse(self, ahead: bool = False) -> Iterator[Round]:
        return rehearse(step for step in self.steps if step.is_ahead == ahead)

    def replay(self, party: PartyContext, arguments: Sequence[Any]) -> Conversation:
        """Returns this party's copy of each result, or None where it holds none."""
        return self._part(party).replay(party, arguments)

    def prepare(self, party: PartyContext, arguments: Sequence[Any]) -> Conversation:
        """The steps ahead, which read only the arguments that are marked so. Returns their `Material`."""
        return self._part(party).prepare(party, arguments, self.steps_ahead)

    def resume(self, party: PartyContext, arguments: Sequence[Any], material: Material) -> Conversation:
        """The rest of that replay."""
        registers, material.registers, material.made = material.registers, [], []
        assert registers, "prepared material serves one run"
        return self._part(party).replay(party, arguments, registers, self.steps_ahead)

    def _part(self, party: PartyContext) -> "_Part":
        if party.rank not in self._parts:
            with collector_paused():
                self._parts[party.rank] = _Part(self, party.rank)
        return self._parts[party.rank]


class _Part:
    """One party's projection of a program."""

    def __init__(self, program: Program, rank: int) -> None:
        self._rank, self._digest, self._first_steps = rank, program.digest, program.first_steps
        self._observer = program.observer
        self._initial: list[Any] = [None] * (_TRANSCRIPTS + 1)
        self._registers: dict[Tensor, int] = {}
        self._arguments = [self._register(argument) for argument in program.arguments]
        self._rounds = [self._project(step) for step in program.steps]
        self._results = [self._register(result) for result in program.results]
        self._parameters = [(at, x.index) for x, at in self._registers.items() if isinstance(x, Parameter)]
        if program.lead:
            self._find_early_calls()
        self._mark_last_uses()
        del self._registers

    def prepare(self, party: PartyContext, arguments: Sequence[Any], stop: int) -> Conversation:
        registers = self._initial.copy()
        yield from self._play(party, arguments, registers, range(stop))
        results = [registers[register] for register in self._results]
        for register in (_PARTY, *self._arguments):
            registers[register] = None
        made = [x for x, constant in zip(registers, self._initial) if x is not constant]
        return Material(registers, made, results)

    def replay(
        self,
        party: PartyContext,
        arguments: Sequence[Any],
        registers: list[Any] | None = None,
        start: int = 0,
    ) -> Conversation:
        registers = registers or self._initial.copy()
        yield from self._play(party, arguments, registers, range(start, len(self._rounds)))
        return [registers[register] for register in self._results]

    def _play(
        self, party: PartyContext, arguments: Sequence[Any], registers: list[Any], span: range
    ) -> Conversation:
        for register, argument in zip(self._arguments, arguments, strict=True):
            registers[register] = argument
        for register, index in self._parameters:
            registers[register] = party.parameters[index]
        streams, transcripts = party.streams, [b""] * span.start
        registers[: _TRANSCRIPTS + 1] = None, party, streams.next_replay(self._digest), transcripts
        read = registers.__getitem__
        efforts = [turn.effort for turn in self._rounds[1:]] + [0]

        def run(calls: _Calls) -> None:
            for function, operands, result, last_uses in zip(
                calls.functions, calls.operands, calls.results, calls.last_uses
            ):
                registers[result] = function(*map(read, operands))
                for register in last_uses:
                    registers[register] = None

        def begin(number: int) -> None:
            if len(transcripts) == number < span.stop:
                transcripts.append(streams.transcript)
                run(self._rounds[number].early)

        for number in span:
            turn, effort = self._rounds[number], efforts[number]
            begin(number)
            run(turn.calls)
            for register in turn.witnessed:
                streams.bind(compact(np.asarray(registers[register])))
            if turn.sizes:
                outgoing = {peer: list(map(read, pieces)) for peer, pieces in turn.outgoing.items()}
                meanwhile = [] if turn.blocks.results else [functools.partial(begin, number + 1)]
                frames = yield Exchange(turn.sizes, outgoing, effort, turn.reveals, meanwhile)
                for sender, place, register in turn.incoming:
                    registers[register] = frames[sender][place]
                del outgoing, frames
            if turn.blocks.results:
                blocks = [converse(party, *map(read, own)) for converse, own, _ in turn.blocks.rows()]
                for home, results in zip(turn.blocks.results, (yield from side_by_side(party.rank, blocks))):
                    registers[home] = results
            for register in turn.last_uses:
                registers[register] = None

    def _register(self, data: Any) -> int:
        while type(data) is Each and self._rank in data.holders:
            data = data.parts[self._rank]
        if not isinstance(data, Tensor):
            self._initial.append(data)
            return len(self._initial) - 1
        return self._registers.get(data) or (self._home(data) if self._rank in data.holders else _NOTHING)

    def _home(self, tensor: Tensor) -> int:
        register = self._registers.setdefault(tensor, len(self._initial))
        if register == len(self._initial):
            self._initial.append(None)
        return register

    def _project(self, step: Step) -> _Round:
        turn = _Round(frame_sizes(step.sends))
        work = step.work.get(self._rank, ())
        turn.calls = _Calls([(*self._instruction(tensor), self._home(tensor)) for tensor in work])
        turn.effort = sum([tensor.size for tensor in work])
        if self._rank != self._observer:
            turn.witnessed = list(map(self._register, step.witnessed))
        filled: dict[int, int] = defaultdict(int)
        for send in step.sends:
            if send.sender == self._rank:
                turn.outgoing[send.receiver].append(self._register(send.operands[0]))
                turn.reveals |= send.purpose in ("reveal", "coin")
            elif send.receiver == self._rank:
                start = filled[send.sender]
                filled[send.sender] += send.size
                turn.incoming.append((send.sender, slice(start, start + send.size), self._home(send)))
        turn.blocks = _Calls(
            (block.converse, [*map(self._register, block.operands)], self._home(block))
            for block in step.blocks
        )
        return turn

    def _instruction(self, tensor: Tensor) -> tuple[Callable[..., Any], Sequence[int]]:
        if isinstance(tensor, Local):
            function = tensor.function
            if tensor.shape and tensor.size < _SMALL and type(function) is MethodType:
                function = _BARE.get(function, function)
            return function, tuple(map(self._register, tensor.operands))
        if isinstance(tensor, Draw):
            self._initial += tensor, self._first_steps[tensor]
            return _draw, (len(self._initial) - 2, len(self._initial) - 1, _PARTY, _REPLAY, _TRANSCRIPTS)
        if isinstance(tensor, Kept):
            return lambda party: party.kept[tensor.name], [_PARTY]
        assert isinstance(tensor, Tap)
        speaker = tensor.speaker
        if self._rank == speaker:
            said = self._register(tensor.operands[0])
            return lambda party, value: party.taps[speaker].append(value), [_PARTY, said]
        return lambda party: party.taps[speaker].popleft(), [_PARTY]

    def _find_early_calls(self) -> None:
        taps = {register for tensor, register in self._registers.items() if isinstance(tensor, Tap)}
        for before, turn in itertools.pairwise(self._rounds):
            awaited = {register for _, _, register in before.incoming}
            for _, operands, result in turn.calls.rows():
                if result in taps or not awaited.isdisjoint(operands):  # taps keep their order
                    awaited.add(result)
            turn.early = _Calls(call for call in turn.calls.rows() if call[2] not in awaited)
            turn.calls = _Calls(call for call in turn.calls.rows() if call[2] in awaited)

    def _mark_last_uses(self) -> None:
        used_later = set(self._results)

        def last_uses(registers: Sequence[int]) -> tuple[int, ...]:
            last = tuple(itertools.filterfalse(used_later.__contains__, registers))
            used_later.update(last)
            return last

        for turn in reversed(self._rounds):
            for registers in (turn.witnessed, *turn.outgoing.values(), *turn.blocks.operands):
                turn.last_uses += last_uses(registers)
            for calls in (turn.calls, turn.early):
                calls.last_uses = tuple(map(last_uses, calls.operands[::-1]))[::-1]


def _draw(draw: Draw, step: int, party: PartyContext, replay: int, transcripts: list[bytes]) -> np.ndarray:
    random = party.streams.draw(
        draw.holders, transcripts[step], replay, draw.index, draw.ring.random_size(draw.size)
    )
    return draw.ring.from_random(random, draw.shape)
