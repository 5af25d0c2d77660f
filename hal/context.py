"""What values need in order to be computed with: a protocol, an encoding and a graph to record in."""

from dataclasses import dataclass
from typing import Any

from protocols.graph import Graph
from protocols.interface import Protocol
from protocols.masked import Masked
from protocols.network import Network
from protocols.plain import Plain
from protocols.ring import INTEGER_RINGS, IntegerRing

PROTOCOLS: dict[str, type[Protocol]] = {"masked": Masked, "plain": Plain}


@dataclass(frozen=True)
class Settings:
    party_count: int
    helper: int
    protocol: str
    ring_bits: int
    fraction_bits: int
    exact_truncation: bool
    max_loop_steps: int | None
    network: Network
    observed: bool

    @property
    def ring(self) -> IntegerRing:
        return INTEGER_RINGS[self.ring_bits]

    def limit(self, scale: int) -> int:
        """The largest encoded real number with `scale` fraction bits.

        It is just short of a quarter of the ring, so that a difference never overflows, and a rounded
        product keeps within its power of two.
        """
        largest = (1 << (self.ring_bits - 2)) - (1 << (self.ring_bits - 28))
        return largest >> max(0, self.fraction_bits - scale)

    @property
    def infinity(self) -> int:
        """Stands for every real number past the limit. Adding an ordinary one leaves it past the limit."""
        return 3 << (self.ring_bits - 3)

    @property
    def beyond_infinity(self) -> int:
        return 15 << (self.ring_bits - 5)


class Context:
    """One program being recorded."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.ring = settings.ring
        self.fraction_bits = settings.fraction_bits
        self.graph = Graph(settings.party_count, settings.helper, settings.observed)
        self.protocol = PROTOCOLS[settings.protocol](self.graph, self.ring, settings.network)
        self.notes: dict[Any, Any] = {}  # for kernels that share work across the program
        self.huge_publics: dict[Any, tuple[float, float]] = {}  # see hal.encoding.public_huge
        self.predicate: Any = None  # a secret boolean, inside a branch or step that may not count
