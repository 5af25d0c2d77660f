"""The program graph: which party computes, draws and sends what.

Protocols are straight-line Python that runs once, on the symbolic tensors of this module. Nothing
is computed until `schedule` orders the graph and `executor` replays it, so what no result needs
costs nothing.
"""

import functools
import hashlib
import math
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import MethodType
from typing import Any, Literal, NamedTuple

import numpy as np

from protocols.ring import Ring
from protocols.runtime.streams import Group
from protocols.runtime.transport import Conversation

Shape = tuple[int, ...]
# Preprocessing depends on no input, whoever sends it: only on randomness and on public values. A coin
# depends on none either, but like a reveal it must not leave before every party has begun the operation.
Purpose = Literal["input", "preprocessing", "coin", "opening", "reveal"]

# Time counts rounds. A block runs for an unknown number of them, so what follows it starts a new stage.
# In a prepared program, all that depends on no input lies in the stage before time 0.
STAGE = 1 << 32


class Source(NamedTuple):
    """The line of the user's program, and the operation on it, that a tensor serves."""

    file: str = ""
    line: int = 0
    operation: str = ""

    def __str__(self) -> str:
        return f"{self.file}:{self.line} ({self.operation})" if self.file else self.operation


class Tensor:
    """An array that each of its holders will have by round `time`. Their copies may differ."""

    # A long program has millions, and the garbage collector would visit a dictionary for each.
    __slots__ = (
        "element_bytes",
        "extra_seconds",
        "holders",
        "index",
        "is_public",
        "operands",
        "shape",
        "size",
        "source",
        "time",
    )

    def __init__(self, graph: "Graph", shape: Shape, holders: Group, operands: Sequence[Any] = ()) -> None:
        self.shape, self.size = shape, math.prod(shape)
        self.is_public = False  # every party works it out for itself, and should get the same
        self.extra_seconds = 0.0  # that a holder takes to make it, beyond one pass over it
        self.holders = holders
        self.operands = operands
        time = graph.offline_start
        for operand in operands:
            if isinstance(operand, Tensor) and operand.time > time:
                time = operand.time
        self.time: int = time
        self.source, self.element_bytes = graph.source, graph.word_bytes
        self.index = len(graph.tensors)
        graph.tensors.append(self)
        if graph.observer in holders and len(holders) == 1:
            graph.shadows += 1

    @property
    def nbytes(self) -> int:
        """At most."""
        return self.size * self.element_bytes


# Wherever a tensor is taken, a constant that everyone knows will do.
Data = Tensor | np.ndarray


def time_of(data: Any) -> int:
    return data.time if isinstance(data, Tensor) else 0


def compact(array: np.ndarray) -> np.ndarray:
    """The array before it was broadcast."""
    return array[(*(slice(None) if stride else slice(1) for stride in array.strides), ...)]


class Argument(Tensor):
    """Supplied to each replay."""


class Local(Tensor):
    """Each holder applies `function` to its own copies of the operands."""

    __slots__ = ("function",)
    function: Callable[..., Any]


class Parameter(Local):
    """A public array that every party works out before a replay begins. It belongs to no one graph."""

    def __init__(
        self, table: Any, shape: Shape, holders: Group, function: Callable[..., Any], operands: Sequence[Any]
    ) -> None:
        self.table, self.shape, self.size, self.holders = table, shape, math.prod(shape), holders
        self.is_public, self.time, self.source = True, 0, Source()
        self.element_bytes, self.extra_seconds = 8, 0.0
        self.function, self.operands = function, operands
        self.example: Any = function(*(x.example if isinstance(x, Parameter) else x for x in operands))
        self.index = len(table.all)
        table.all.append(self)

    def assume(self) -> Any:
        """Its value now. The program serves only replays in which it has the same."""
        self.table.assumed.append(self)
        return self.example


class Each(Tensor):
    """Another tensor at each holder, under one name: shares, typically."""

    __slots__ = ("parts",)
    parts: Mapping[int, Any]


class Draw(Tensor):
    """Uniform ring elements from a key that only the holders have. With one holder, they are private."""

    __slots__ = ("ring",)
    ring: Ring


class Kept(Tensor):
    """A result of the protocol's set-up step, which each holder keeps for the whole connection."""

    name: str


class Send(Tensor):
    """The low `width` bits of `payload`, as the bytes that travel."""

    __slots__ = ("payload", "purpose", "receiver", "sender", "width")
    sender: int
    receiver: int
    payload: Data
    width: int
    purpose: Purpose


class Tap(Tensor):
    """A revealed value as the observer of a simulation overhears it."""

    speaker: int


class Block(Tensor):
    """A conversation whose control flow is decided at run time, such as a loop. It yields a sequence."""

    converse: Callable[..., Conversation]  # takes a party, then each operand or, if not held, None
    rehearse: Callable[[], Iterator[Any]]  # what it sends in each round
    memory: Callable[[], int]  # the most bytes that a party needs for it, beside operands and results
    estimated: bool  # whether a real run may differ from the rehearsal


_common = functools.cache(frozenset[int].intersection)


@functools.cache
def group_of(*parties: int) -> Group:
    """One object for all the tensors that these parties hold."""
    return frozenset(parties)


class Graph:
    def __init__(
        self, party_count: int, observed: bool = False, prepared: bool = False, word_bytes: int = 8
    ) -> None:
        self.word_bytes = word_bytes
        self.offline_start = -STAGE if prepared else 0
        self.parties = tuple(range(party_count))
        self.observer = party_count if observed else None
        self.everyone = frozenset(range(party_count + observed))
        self.tensors: list[Tensor] = []
        self.shadows = 0  # the tensors that the observer alone has
        self.checks: list[Tensor] = []
        self.hastened: dict[Tensor, int] = {}
        self.folded = hashlib.sha256()  # of constants that hosts might work out differently
        self.source = Source()
        self.lead = 0  # rounds by which preprocessing runs early, so that parties work on it while they wait
        self._methods: dict[MethodType, MethodType] = {}  # one of each, where every look-up makes another
        self._checked_by = 0  # the time of the last check

    def is_ahead(self, *operands: Any) -> bool:
        """Whether work on these is done before the inputs exist."""
        return bool(self.offline_start) and all(
            each.time < 0 for each in operands if isinstance(each, Tensor)
        )

    def argument(self, shape: Shape, holders: Group, ahead: bool = False) -> Tensor:
        tensor = Argument(self, shape, holders)
        tensor.time = self.offline_start if ahead else 0
        return tensor

    def local(self, function: Callable[..., Any], shape: Shape, *operands: Any) -> Any:
        """`function(*operands)` at the parties that hold them all; at once, if all are constants."""
        tensors = [operand for operand in operands if isinstance(operand, Tensor)]
        if not tensors:
            return function(*operands)
        holders = tensors[0].holders
        if isinstance(tensors[0], Parameter) and all(isinstance(each, Parameter) for each in tensors):
            return Parameter(tensors[0].table, shape, holders, function, operands)
        for each in tensors:
            if each.holders is not holders:
                holders = _common(holders, each.holders)
        if not holders:
            raise ValueError("no party holds all of these operands: one must be sent first")
        tensor = Local(self, shape, holders, operands)
        if type(function) is MethodType:
            function = self._methods.setdefault(function, function)
            if isinstance(ring := function.__self__, Ring):
                tensor.element_bytes = ring.dtype.itemsize
        tensor.function = function
        if holders == self.everyone:
            tensor.is_public = all(each.is_public for each in tensors)
        return tensor

    def each(self, shape: Shape, parts: Mapping[int, Any]) -> Tensor:
        widest = 0
        for party, part in parts.items():
            if isinstance(part, Tensor):
                if party not in part.holders:
                    raise ValueError("a party was given a tensor that it does not hold")
                widest = max(widest, part.element_bytes)
        tensor = Each(self, shape, group_of(*parts), tuple(parts.values()))
        tensor.parts, tensor.element_bytes = parts, widest or self.word_bytes
        return tensor

    def at(self, party: int, data: Data) -> Tensor:
        """One party's copy."""
        return self.each(data.shape, {party: data})

    def draw(self, ring: Ring, shape: Shape, group: Group, ahead: bool = True) -> Tensor:
        """One that is not made `ahead` depends on the transcript of the run itself."""
        tensor = Draw(self, shape, group)
        tensor.ring, tensor.time = ring, self.offline_start if ahead else 0
        tensor.element_bytes = ring.dtype.itemsize
        return tensor

    def kept(self, name: str, shape: Shape, holders: Group) -> Tensor:
        tensor = Kept(self, shape, holders)
        tensor.name = name
        return tensor

    def check(self, function: Callable[..., None], *operands: Any) -> None:
        """A local step that may raise. It is never dropped, and every later reveal waits for it."""
        tensor = self.local(function, (), *operands)
        if isinstance(tensor, Tensor) and not isinstance(tensor, Parameter):
            self.checks.append(tensor)
            self._checked_by = max(self._checked_by, tensor.time)

    def hasten(self, tensor: Tensor, time: int) -> None:
        """If it is needed at all, it is worked out by then, so that its large operands can be freed."""
        self.hastened[tensor] = time

    def send(
        self, ring: Ring, payload: Data, sender: int, receiver: int, width: int, purpose: Purpose
    ) -> Tensor:
        """The receiver's copy of the low `width` bits of the sender's `payload`."""
        shape = payload.shape
        if not math.prod(shape):
            return self.at(receiver, ring.zeros(shape))
        message = self.post(self.packed(ring, self.at(sender, payload), width), sender, receiver, purpose)
        message.payload, message.width = payload, width
        return self.local(ring.unpack, shape, message, shape, width)

    def packed(self, ring: Ring, payload: Tensor, width: int) -> Tensor:
        packed = self.local(ring.pack, (ring.packed_size(payload.size, width),), payload, width)
        packed.element_bytes = 1
        return packed

    def post(self, packed: Tensor, sender: int, receiver: int, purpose: Purpose) -> Send:
        """The receiver's copy of some bytes of the sender's."""
        message = Send(self, packed.shape, group_of(receiver), (packed,))
        earliest = {"preprocessing": self.offline_start, "reveal": self._checked_by}.get(purpose, 0)
        message.time = max(message.time, earliest) + 1
        message.sender, message.receiver, message.purpose = sender, receiver, purpose
        message.element_bytes = 1
        return message

    def publish(self, tensor: Tensor) -> Tensor:
        """Marks a tensor that is the same at every party as public, so that the observer has it too."""
        if self.observer is None:
            return tensor
        tap = Tap(self, tensor.shape, frozenset({self.observer}), (tensor,))
        tap.speaker = self.parties[0]
        return self.each(tensor.shape, {**dict.fromkeys(self.parties, tensor), self.observer: tap})

    def block(
        self,
        converse: Callable[..., Conversation],
        operands: Sequence[Any],
        results: Sequence[tuple[Shape, Group]],
        rehearse: Callable[[], Iterator[Any]],
        memory: Callable[[], int],
        estimated: bool,
        ahead: bool = False,
    ) -> list[Tensor]:
        """One that runs `ahead` has only operands that depend on no input."""
        block = Block(self, (), self.everyone, operands)
        block.time = block.time + 1 if ahead else (max(block.time, self._checked_by) // STAGE + 1) * STAGE
        block.converse, block.rehearse, block.memory, block.estimated = converse, rehearse, memory, estimated
        items = [self.local(operator.getitem, shape, block, i) for i, (shape, _) in enumerate(results)]
        return [
            self.each(shape, dict.fromkeys(holders, item)) for item, (shape, holders) in zip(items, results)
        ]
