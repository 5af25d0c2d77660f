"""A block, and what is known of its errors."""

import functools
import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np

from hal import ops
from hal.core import BOOL, REAL, Context, Format, Value, probes, secret
from hal.core.hazards import Cause
from hal.core.value import Floating
from hal.fixed.curves import tails
from protocols.ring import BIT
from protocols.ring.base import without_scratch
from protocols.runtime import Shape, Tensor

LIMB_BITS = 56  # a mantissa is cut into two limbs. The ring has room for 4,096 products of two
PLACES = 2 * LIMB_BITS
MOST_PLACES = 124  # that a number of size 1 may have
KEPT_BITS = 22  # an error counts as rounding if, at its very worst, it is so far below a term
_PIECE = 1 << 15  # entries that are encoded at a time, within the cache

_Function = TypeVar("_Function", bound=Callable[..., Any])
_Result = TypeVar("_Result")


class Exponents(NamedTuple):
    """That of an entry is `values[labels] + offset`. Labels are public, so moving a block costs nothing."""

    values: Value  # secret integers along one axis
    labels: np.ndarray  # they broadcast to the block, and have its rank
    offset: int = 0

    @classmethod
    def of(cls, array: Value, offset: int = 0) -> "Exponents":
        return cls(ops.reshape(array, [array.size]), np.arange(array.size).reshape(array.shape), offset)

    @property
    def array(self) -> Value:
        return ops.take(self.values, self.labels) + self.offset

    def plus(self, offset: int) -> "Exponents":
        return self._replace(offset=self.offset + offset)

    def is_level_with(self, other: "Exponents") -> bool:
        """Whether the two differ by their offsets alone."""
        return self.values.data is other.values.data and bool((self.labels == other.labels).all())


class Flags(NamedTuple):
    """Booleans for each entry. Most are never needed, and the schedule drops those."""

    has_terms: Value  # if not, it is zero, exactly
    has_large_term: Value  # of 2^-depth or more. It may have cancelled, but then so would a float's digits
    nan: Value
    infinite: Value  # it has an infinite term, whose outcome is not followed

    def each(self, function: Callable[[Value], Value]) -> "Flags":
        return Flags(*map(function, self))


class Clear(NamedTuple):
    """A public array, or one that its owner has. It stands for `reading(array, *others)`, entry by entry."""

    array: Any
    owner: int | None
    reading: Callable[..., np.ndarray] = np.asarray
    others: Sequence[Any] = ()

    def mapped(self, context: Context, function: Callable[[np.ndarray], Any], shape: Shape) -> "Clear":
        return Clear(context.graph.local(lambda x: np.asarray(function(x)), shape, self.array), self.owner)

    def shared(self, context: Context, ring: Any, function: Callable[[np.ndarray], Any]) -> Any:
        """A secret with the ring elements that an elementwise function gives."""
        reading = self.reading

        @without_scratch
        def encoded(*arrays: np.ndarray) -> np.ndarray:
            out = np.empty(arrays[0].shape, ring.dtype)
            uses: Any = [["readonly"]] * len(arrays) + [["writeonly"]]
            with np.nditer([*arrays, out], ["external_loop", "buffered"], uses, buffersize=_PIECE) as pieces:
                for *own, target in pieces:
                    target[...] = function(reading(*own))
            return out

        elements = context.graph.local(encoded, self.array.shape, self.array, *self.others)
        if isinstance(elements, Tensor):
            elements.element_bytes = ring.dtype.itemsize
        if self.owner is None:
            return context.protocol.constant(ring, elements)
        return context.protocol.share(ring, elements, self.owner)

    def flag(self, context: Context, test: Callable[[np.ndarray], Any]) -> Value:
        return secret(context, self.shared(context, BIT, test), BOOL)


@dataclass(eq=False)
class Block(Floating):
    """Floats as mantissa * 2^exponent, where many entries share an exponent.

    A mantissa is in fixed point in the wide ring, and at most 1 in size. Beside the rounding that floats
    would have had, it is wrong by at most `noise`.
    """

    mantissa: Value
    exponents: Exponents
    flags: Flags
    noise: float
    depth: int
    format: Format
    # No step but a move hands on the rest.
    clear: Clear | None = field(default=None, init=False)  # its mantissas
    numbers: Clear | None = field(default=None, init=False)  # that it was made from
    is_one_limb: bool = field(default=False, init=False)  # see `limbs.by_one_limb`
    chosen_from: tuple["Block", Value] | None = field(default=None, init=False)  # and where
    is_settled: bool = field(default=False, init=False)  # what has cancelled counts as having no terms
    signs: Callable[[], Value] | None = field(default=None, init=False)  # see `infinities.sign_words`
    unbounded: Sequence[Value] = field(default=(), init=False)  # see `infinities.of_product`
    origin: tuple["Block", Callable[[Value], Value]] | None = field(default=None, init=False)
    results: dict[Hashable, Any] = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        super().__init__(self.mantissa.data.ring, self.mantissa.shape)
        assert self.mantissa.scale <= MOST_PLACES and self.exponents.labels.ndim == len(self.shape)
        self.mantissa = unit(self.mantissa)
        self.flags = self.flags.each(lambda x: ops.broadcast_to(x.within(self.wide), self.shape))

    @property
    def wide(self) -> Context:
        return self.mantissa.context

    @property
    def narrow(self) -> Context:
        return self.exponents.values.context

    @property
    def value(self) -> Value:
        return Value(self.narrow, self, REAL)

    @property
    def window(self) -> int:
        return window_of(self.noise)

    @property
    def edge(self) -> float:
        """The power of two above the noise."""
        return math.ldexp(1, math.frexp(self.noise)[1])

    def once(self, function: Callable[..., _Result], *parameters: Hashable) -> _Result:
        """`function(self, *parameters)`, which is recorded the first time only."""
        if (key := (function, *parameters)) not in self.results:
            self.results[key] = function(self, *parameters)
        return cast(_Result, self.results[key])

    @functools.cached_property
    def unknown(self) -> Value:
        """The entries that are infinite or NaN, and it is not known which."""
        return self.flags.infinite & ~self.flags.nan

    @functools.cached_property
    def suspects(self) -> Value:
        """The entries that are in doubt if they are small, since nothing else vouches for them."""
        has_terms, has_large_term, nan, infinite = self.flags
        is_finite = has_terms & ~(nan | infinite)
        return is_finite & ~has_large_term if self.depth <= self.window else is_finite


def window_of(noise: float) -> int:
    """Down to 2^-this, a term is large enough for the noise to count as its rounding."""
    return math.floor(-math.log2(noise)) - KEPT_BITS


def kept(shape: Sequence[int], axes: Sequence[int]) -> Shape:
    """Of a reduction that keeps its axes."""
    return tuple(1 if axis in axes else size for axis, size in enumerate(shape))


def unit(x: Value) -> Value:
    """A number that is known to be at most 1 in size."""
    return Value(x.context, x.data, REAL, x.scale, (-1 << x.scale, 1 << x.scale))


def remembered(step: Callable[..., Sequence[Value]]) -> Callable[..., Sequence[Value]]:
    """For an elementwise step that takes zeros to zeros: it is taken once, and before a block was spread."""

    def before_spreading(x: Block, *parameters: Hashable) -> Sequence[Value]:
        return list(map(x.origin[1], once(x.origin[0], *parameters))) if x.origin else step(x, *parameters)

    @functools.wraps(step)
    def once(x: Block, *parameters: Hashable) -> Sequence[Value]:
        return x.once(before_spreading, *parameters)

    return once


@remembered
def beyond(x: Block, edge: float) -> Sequence[Value]:
    """Where it is far below zero, and where far above: always beyond 2 * edge, and never within the edge."""
    return tails(x.mantissa, -edge, 2 * edge, edge)


def marks_losses(context: Context) -> bool:
    return context.recording.is_guarded and not context.is_normwise


def mark(where: Value, size: Value | None = None) -> None:
    """Those entries of the result have lost their digits."""
    if marks_losses(where.context):
        probes.mark(where, Cause.PRECISION, size)


def in_wide_ring(operation: _Function) -> _Function:
    """So that the memory of what it records is counted in wide words."""

    @functools.wraps(operation)
    def counted(*arguments: Any, **parameters: Any) -> Any:
        graph = next(x.context.graph for x in arguments if isinstance(x, Value))
        before, graph.word_bytes = graph.word_bytes, 16
        try:
            return operation(*arguments, **parameters)
        finally:
            graph.word_bytes = before

    return cast(_Function, counted)
