"""The core that an MPC protocol must supply. `protocols.defaults` builds everything else on it.

A secret is an array of ring elements: integers modulo 2^bits, or bits, for which addition is XOR and
multiplication is AND. Operands of elementwise operations have the same shape and ring.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

import numpy as np

from protocols.costs import Network
from protocols.ring import IntegerRing, Ring
from protocols.runtime import Data, Graph, Group, Shape, Tensor

ArrayFunction = Callable[..., np.ndarray]


class Secret:
    """A protocol's handle on a shared array."""

    public: Data | None = None  # its value, if it is no secret after all and the protocol keeps track of that

    def __init__(self, ring: Ring, shape: Shape) -> None:
        self.ring, self.shape, self.size = ring, shape, math.prod(shape)


S = TypeVar("S", bound=Secret)


class Roles(NamedTuple):
    """The parties that a protocol needs."""

    fewest: int
    has_helper: bool  # one of them must collude with no other
    most: int | None = None
    may_cheat: bool = False  # any one of them, so that nothing is taken on one party's word


class Core(ABC, Generic[S]):
    """Records operations on secrets in `graph`: local steps, draws, messages and checks."""

    roles: ClassVar[Roles]

    def __init__(self, graph: Graph, ring: IntegerRing, network: Network, helper: int | None) -> None:
        self.graph, self.ring, self.network, self.helper = graph, ring, network, helper

    def plan_for(self, network: Network) -> None:
        """From now on."""
        self.network = network

    def set_up(self) -> Mapping[str, Tensor]:
        """Runs once for a connection, on a graph of its own. Programs read the results with `graph.kept`."""
        return {}

    @abstractmethod
    def constant(self, ring: Ring, public: Data) -> S:
        """A public array in the guise of a secret. Products with it should cost no message."""

    @abstractmethod
    def linear(
        self, function: ArrayFunction, shape: Shape, secrets: Sequence[S], publics: Sequence[Any] = ()
    ) -> S:
        """`function(*secrets, *publics)`, which is linear in the secrets taken together."""

    @abstractmethod
    def multiply(self, x: S, y: S) -> S: ...

    @abstractmethod
    def share(self, ring: Ring, data: Tensor, owner: int) -> S:
        """A secret from an array that one party holds."""

    @abstractmethod
    def reveal(self, x: S, receivers: Sequence[int], width: int) -> Tensor:
        """The low `width` bits, in the clear at the receivers."""

    @abstractmethod
    def additive_shares(self, x: S) -> Tensor:
        """One array at each party, helper included: uniform but for their sum, which is x."""

    @abstractmethod
    def from_additive_shares(self, ring: Ring, shares: Tensor) -> S: ...


class Reservations(ABC, Generic[S]):
    """Masks that are chosen before their secrets exist, so that a run on those can be prepared.

    A reservation is a list of seeds. It must mask one secret at most.
    """

    seed_holders: Sequence[Group]
    is_mask: Sequence[bool]  # of each part of a ready secret

    @abstractmethod
    def masks(self, ring: Ring, shape: Shape, seeds: Sequence[Tensor]) -> list[Tensor | None]:
        """The parts that the secret will have, with None for each that depends on it."""

    @abstractmethod
    def share(self, ring: Ring, data: Tensor, owner: int, seeds: Sequence[Tensor]) -> S: ...

    @abstractmethod
    def remask(self, x: S, seeds: Sequence[Tensor]) -> S: ...
