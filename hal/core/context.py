"""What values need in order to be computed with: a protocol, an encoding and a graph to record in."""

import contextlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from hal.core.formats import FLOAT32, PLACES, Format
from hal.core.hazards import Guard
from protocols.costs import Costs, Network
from protocols.errors import ConfigError, UnsupportedError
from protocols.registry import PROTOCOLS
from protocols.ring import INTEGER_RINGS, IntegerRing
from protocols.runtime import Graph, Parameter

TOO_WIDE = "a secret float64 needs ring=128; or cast it to float32"
LEAST_MASK = 2.0**96  # -1e30 is meant as a mask, even in a ring that could hold it


@dataclass(frozen=True)
class Settings:
    party_count: int
    helper: int | None
    protocol: str
    ring_bits: int
    fraction_bits: int
    exact_truncation: bool
    max_loop_steps: int | None
    network: Network
    observed: bool
    floating: bool
    room: int  # the most bytes that a party may spend on whole arrays, which no tiling makes smaller
    guard: bool = True
    lenient: bool = False  # whether 0 / 0 spoils its own entry alone, as SPU's programs expect

    def require_room(self, needed: int, what: object) -> None:
        if needed > self.room:
            raise ConfigError(
                f"{what} takes at least {needed:,} bytes at a party, and a third of the smallest machine's "
                f"memory is about {self.room:,}. If there is more to spare, set the `memory` option at every "
                "party; otherwise see docs/large-data.md"
            )

    @property
    def ring(self) -> IntegerRing:
        return INTEGER_RINGS[self.ring_bits]

    @property
    def may_cheat(self) -> bool:
        """Whether one party may, so that no owner is trusted to encode or arrange its own input."""
        return PROTOCOLS[self.protocol].roles.may_cheat

    def holds(self, form: Format) -> bool:
        """Whether the ring is wide enough for floats of that format."""
        return form.places <= PLACES[self.ring_bits]

    def limit(self, scale: int) -> int:
        """The largest encoded real number with `scale` fraction bits.

        It is just short of a quarter of the ring, so that a difference never overflows, and a rounded
        product keeps within its power of two.
        """
        largest = (1 << (self.ring_bits - 2)) - (1 << (self.ring_bits - 28))
        return largest >> max(0, self.fraction_bits - scale)

    def largest_finite(self, scale: int) -> float:
        """Constants past this are the sentinels of `hal.ops.infinity`."""
        return min(self.limit(scale) / 2**scale, LEAST_MASK)

    def saturated(self, numbers: np.ndarray, scale: int) -> np.ndarray:
        """With a stand-in for each number past the limit: its top 48 bits, from 5/4 of the limit up."""
        sizes = np.asarray(np.abs(numbers), np.float64)
        beyond = np.ldexp((sizes.view(np.int64) >> 15) + 5.0 * 2**48, self.ring_bits - 52 - scale)
        return np.where(sizes > self.limit(scale) / 2**scale, np.copysign(beyond, numbers), numbers)

    def encoded_sentinel(self, number: float, scale: int) -> int:
        return round(math.ldexp(self.saturated(np.array(number), scale), scale))


class Recording:
    """One program as it is recorded. A `prepared` one is planned for what it costs once its inputs exist."""

    def __init__(self, settings: Settings, prepared: bool = False) -> None:
        self.graph = Graph(settings.party_count, settings.observed, prepared, settings.ring_bits // 8)
        self.protocol = PROTOCOLS[settings.protocol](
            self.graph, settings.ring, settings.network, settings.helper
        )
        self.costs = self.protocol.costs
        self.parameters: Sequence[Parameter] = ()
        self.evaluated: dict[Any, Any] = {}  # by operation and operands, so that a repeat costs nothing
        self.public_sentinels: dict[Any, tuple[float, ...]] = {}  # see hal.core.encoding.public_sentinels
        self.restored: dict[Any, Any] = {}  # by identity: the layout and the tensors that a value came in
        self.contexts: dict[Any, Context] = {}
        self.guard = Guard()
        self.is_guarded = settings.guard

    def close(self) -> None:
        """Lets go of all that the schedule does not need. A block's steps would keep it alive."""
        for each in (
            self.evaluated,
            self.restored,
            self.public_sentinels,
            self.graph.tensors,
            self.graph.hastened,
        ):
            each.clear()
        self.guard = Guard()

    @contextlib.contextmanager
    def thrifty(self, times: float) -> Iterator[None]:
        """What is recorded inside is planned as if traffic cost so many times as much."""
        before, network = self.costs, self.costs.network
        self.protocol.plan_for(replace(network, bandwidth=network.bandwidth / times))
        self.costs = self.protocol.costs
        try:
            yield
        finally:
            self.protocol.plan_for(before.network)
            self.costs = before


@dataclass(frozen=True, eq=False)
class Context:
    """The part of a value's type that says how to compute with it. It never changes.

    An operation reads the context of its operands, and its results inherit that. So the same product is in
    floats, in fixed point, or on a float's significand, according to the types that it is given.
    """

    recording: Recording
    settings: Settings
    floating: bool  # whether the secret real numbers that are made from it are floats
    format: Format = FLOAT32  # and if so, of which format
    predicate: Any = None  # a secret boolean, inside a branch or a step that may not count
    tile_bytes: int | None = None  # if memory is short, what the tiles of one fusion group may take
    is_normwise: bool = False  # small entries are not expected to keep their digits, as in a factorisation

    @classmethod
    def new(cls, settings: Settings, prepared: bool = False) -> "Context":
        return cls(Recording(settings, prepared), settings, settings.floating).having()

    def having(self, **changes: Any) -> "Context":
        """The context of the same recording that differs in these fields. Equal contexts are one object."""
        fields = {name: changes.get(name, getattr(self, name)) for name in _FIELDS}
        if (key := tuple(fields.values())) not in self.recording.contexts:
            self.recording.contexts[key] = Context(self.recording, **fields)
        return self.recording.contexts[key]

    def with_fraction_bits(self, bits: int) -> "Context":
        """For numbers that their maker has scaled, so that they need no guard."""
        return self.having(settings=replace(self.settings, fraction_bits=bits, guard=False), floating=False)

    def inside_floats(self, form: Format) -> "Context":
        """That of a float's fields. Its significand is in fixed point, with places that no option changes."""
        if form not in self._insides:
            if not self.settings.holds(form):
                raise UnsupportedError(f"{self.graph.source}: {TOO_WIDE}")
            if not form.places:
                raise UnsupportedError(
                    f"{self.graph.source}: a secret float needs a fraction: cast it to float32"
                )
            inside = self.with_fraction_bits(PLACES[self.ring.bits])
            self._insides[form] = inside.having(format=form, predicate=None, tile_bytes=None)
        return self._insides[form]

    @cached_property
    def _insides(self) -> dict[Format, "Context"]:
        return {}

    @cached_property
    def fixed(self) -> "Context":
        return self.having(floating=False)

    @cached_property
    def wide(self) -> "Context":
        """That of a block's mantissas. Nothing is rounded unless it is asked for."""
        settings = replace(self.settings, ring_bits=128, fraction_bits=0, guard=False, observed=False)
        return self.having(settings=settings, floating=False, format=FLOAT32, predicate=None, tile_bytes=None)

    @cached_property
    def graph(self) -> Graph:
        return self.recording.graph

    @cached_property
    def protocol(self) -> Any:
        own = self.recording.protocol
        return own if own.ring is self.ring else own.wide

    @cached_property
    def ring(self) -> IntegerRing:
        return self.settings.ring

    @property
    def costs(self) -> Costs:
        return self.recording.costs

    @property
    def fraction_bits(self) -> int:
        return self.settings.fraction_bits


_FIELDS = "settings", "floating", "format", "predicate", "tile_bytes", "is_normwise"
