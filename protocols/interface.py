"""What the hardware abstraction layer asks of an MPC protocol.

A secret is an array of ring elements: integers modulo 2^bits, or bits, for which addition is XOR and
multiplication is AND. Operands of elementwise operations have the same shape and ring. Bit positions
and widths are public.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from protocols.graph import Data, Graph, Shape, Tensor
from protocols.network import Network
from protocols.ring import IntegerRing, Ring
from protocols.streams import Group

ArrayFunction = Callable[..., np.ndarray]


class Secret:
    """A protocol's handle on a shared array."""

    def __init__(self, ring: Ring, shape: Shape) -> None:
        self.ring = ring
        self.shape = shape

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class Fraction(NamedTuple):
    """The public factor numerator / 2^bits, which is in [0, 1)."""

    numerator: Data  # broadcasts to the secret's shape
    trailing_zeros: int  # that every numerator has: 2 or more
    nudge: int = 0  # nudge / 2^bits is added before an exact floor


class Shuffle(ABC):
    """A secret random permutation of the second axis: another one for each index of the first."""

    @abstractmethod
    def apply(self, x: Any) -> Secret: ...

    @abstractmethod
    def undo(self, x: Any) -> Secret: ...


class Polynomials(NamedTuple):
    """One polynomial for each segment, in an offset from -1 to 1."""

    coefficients: np.ndarray  # ring elements [segment, power]
    bits: int  # the places that powers of the offset have, and the constant term has more: 62 at most
    mask_bits: int  # how many of them go to the powers of a mask


class Protocol(ABC):
    """Records operations on secrets in `graph`. Each method takes this protocol's own kind of `Secret`."""

    def __init__(self, graph: Graph, ring: IntegerRing, network: Network) -> None:
        self.graph = graph
        self.ring = ring
        self.network = network

    # Linear steps

    @abstractmethod
    def constant(self, ring: Ring, public: Data) -> Secret:
        """A public array in the guise of a secret. Products with it are linear steps."""

    @abstractmethod
    def move(
        self, function: ArrayFunction, shape: Shape, secrets: Sequence[Any], publics: Sequence[Any] = ()
    ) -> Secret:
        """`function(*secrets, *publics)`, which only copies elements, of any type, or supplies zeros."""

    @abstractmethod
    def linear(self, function: ArrayFunction, shape: Shape, x: Any, publics: Sequence[Any] = ()) -> Secret:
        """`function(x, *publics)`, which is linear in x."""

    @abstractmethod
    def add(self, x: Any, y: Any) -> Secret: ...

    @abstractmethod
    def subtract(self, x: Any, y: Any) -> Secret: ...

    # Products

    @abstractmethod
    def multiply(self, x: Any, y: Any) -> Secret: ...

    @abstractmethod
    def contract(self, function: ArrayFunction, shape: Shape, x: Any, y: Any) -> Secret:
        """`function(x, y)`, which is linear in each: a matrix product or a convolution."""

    @abstractmethod
    def truncate(self, x: Any, fraction: Fraction, exact: bool) -> Secret:
        """x times a fraction, for |x| < 2^(bits - 2): the floor if exact, else the floor or the ceiling."""

    # Integers to bits and back

    @abstractmethod
    def signs(self, x: Any, thresholds: Sequence[Data], width: int, ignored: int = 0) -> Secret:
        """Bits [threshold, ...]: bit `width - 1` of x - threshold.

        With low bits `ignored`, the answer may be the one for a difference up to 2^ignored larger.
        """

    @abstractmethod
    def is_zero(self, x: Any, width: int) -> Secret:
        """Whether the low `width` bits are all zero."""

    @abstractmethod
    def less_unsigned(self, x: Any, y: Any) -> Secret:
        """x < y over the whole ring, where a difference would overflow."""

    @abstractmethod
    def field(self, x: Any, low: int, high: int) -> Secret:
        """The integer that bits low to high - 1 spell, for any x."""

    @abstractmethod
    def bits(self, x: Any, width: int) -> Secret:
        """Bits [position, ...]: the low `width` bits, least significant first."""

    @abstractmethod
    def all(self, bits: Any) -> Secret:
        """AND along the first axis, which is not empty."""

    @abstractmethod
    def convert(self, bit: Any) -> Secret:
        """A bit as the integer 0 or 1."""

    # Indexing and sorting

    @abstractmethod
    def one_hot(self, x: Any, width: int, count: int, ring: Ring) -> Secret:
        """[..., j] in `ring`, for j below `count`: whether the low `width` bits spell j."""

    @abstractmethod
    def first_sign(self, words: Sequence[Any], widths: Sequence[int], usual_size: int) -> Secret:
        """Whether the first word that is not zero is negative. Each is below 2^(width - 1) in magnitude.

        The method is the one that suits `usual_size` elements.
        """

    @abstractmethod
    def shuffle(self, rows: int, count: int) -> Shuffle: ...

    # Tables, which have 64, 128 or 256 rows

    @abstractmethod
    def split(self, x: Any, edges: Sequence[int]) -> list[Secret]:
        """The digits of x between successive bit positions, from 0. Each may be negative, or borrow.

        They add up to x modulo 2^edges[-1]; or to x itself, if that is 2^bits and |x| < 2^(bits - 2).
        """

    @abstractmethod
    def leading_bit(self, x: Any, width: int, signed: bool, exact: bool) -> Secret:
        """Bits [position, ...] of a code, for |x| < 2^width: 0 for zero, else 1 <= |x| / 2^(code - 1) < 4.

        If `exact`, the choice between two such codes depends on x alone.
        """

    @abstractmethod
    def look_up(self, index: Any, table: np.ndarray, widths: Sequence[int]) -> list[Secret]:
        """Each column of a public table, right modulo 2^width, at an integer or at bits [position, ...]."""

    @abstractmethod
    def piecewise(self, x: Any, low: int, polynomials: Polynomials) -> Secret:
        """Polynomial i at x / 2^low - i, where i is the floor or ceiling of x / 2^low. Rows wrap around."""

    # Into and out of a program

    @abstractmethod
    def share(self, ring: Ring, data: Tensor, owner: int) -> Secret:
        """A secret from an array that one party holds."""

    @abstractmethod
    def reveal(self, x: Any, receivers: Sequence[int], width: int) -> Tensor:
        """The low `width` bits, in the clear at the receivers."""

    @abstractmethod
    def additive_shares(self, x: Any) -> Tensor:
        """One array at each party, helper included: uniform but for their sum, which is x."""

    @abstractmethod
    def from_additive_shares(self, ring: Ring, shares: Tensor) -> Secret: ...

    @abstractmethod
    def is_prepared(self, x: Any) -> bool:
        """Whether x is ready for products and comparisons, in a way that can leave the program for free."""

    @abstractmethod
    def parts(self, x: Any, prepared: bool) -> list[Tensor]:
        """What the parties keep of x from one program to the next. Preparing x may take a round."""

    @abstractmethod
    def part_holders(self, prepared: bool) -> list[Group]: ...

    @abstractmethod
    def from_parts(self, ring: Ring, parts: Sequence[Tensor]) -> Secret: ...

    @abstractmethod
    def reconstruct(self, ring: Ring, parts: Sequence[Sequence[Any]]) -> np.ndarray:
        """The array behind every party's parts, by rank. Only a simulation's observer has them all."""
