"""What every ring offers."""

import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from protocols.ring import loops
from protocols.ring.planes import limbs_to_planes

Shape = tuple[int, ...]
_SEQUENCES = list | tuple | range

_Function = TypeVar("_Function", bound=Callable[..., Any])


def without_scratch(function: _Function) -> _Function:
    """Tells the plan of memory that it makes no large array beside its result."""
    function.has_no_scratch = True  # type: ignore[attr-defined]
    return function


class Ring(ABC):
    """Arithmetic on NumPy arrays of ring elements, and their form as bytes.

    Operands broadcast and may have any strides. They are never changed, but a result may be a view
    of one, or read-only.
    """

    bits: int
    dtype: np.dtype
    _loop_dtype: np.dtype  # what the compiled loops see an element as

    def __repr__(self) -> str:
        return f"{type(self).__name__.lstrip('_')}()"

    @abstractmethod
    def add(self, x: np.ndarray, y: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def subtract(self, x: np.ndarray, y: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def negate(self, x: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def multiply(self, x: np.ndarray, y: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def sum(self, x: np.ndarray, axes: tuple[int, ...]) -> np.ndarray:
        """Add along `axes`, which disappear."""

    @abstractmethod
    def _add_into(self, total: np.ndarray, x: np.ndarray) -> None:
        """total += x"""

    def _accumulate(self, total: np.ndarray, x: np.ndarray) -> np.ndarray:
        """total + x, in the memory of the temporary `total` unless broadcasting may enlarge it."""
        if total.shape != x.shape or not total.flags.writeable:
            return self.add(total, x)
        self._add_into(total, x)
        return total

    def add_all(self, *xs: np.ndarray) -> np.ndarray:
        """xs[0] + xs[1] + ..."""
        if len(xs) < 2:
            return np.asarray(xs[0]) if xs else self.zeros(())
        return functools.reduce(self._accumulate, xs[2:], self.add(xs[0], xs[1]))

    def sum_of_products(self, *factors: np.ndarray) -> np.ndarray:
        """factors[0] * factors[1] + factors[2] * factors[3] + ..."""
        total = self.multiply(factors[0], factors[1])
        for index in range(2, len(factors), 2):
            total = self._accumulate(total, self.multiply(factors[index], factors[index + 1]))
        return total

    def zeros(self, shape: Shape) -> np.ndarray:
        """A read-only array of zeros that takes no memory."""
        return np.ndarray(shape, self.dtype, bytes(16), strides=(0,) * len(shape))

    def constant(self, n: Any) -> np.ndarray:
        """A Python integer of any size or sign, or nested lists of them, modulo 2^bits."""
        if isinstance(n, _SEQUENCES):
            return np.array([self.constant(item) for item in n], self.dtype)
        residue = int(n) % (1 << self.bits)
        return np.ndarray((), self.dtype, residue.to_bytes(self.dtype.itemsize, "little"))

    def packed_size(self, count: int, width: int) -> int:
        """The bytes that `pack` makes of `count` elements: a multiple of 8."""
        return (count * ((width + 7) // 8) + 7) // 8 * 8

    @without_scratch
    def pack(self, x: np.ndarray, width: int) -> np.ndarray:
        """The low `width` bits of each element, in whole bytes. Every other bit of the result is zero."""
        elements = self._flatten(x)
        if width == self.bits:
            return elements.view(np.uint8)
        size = self.packed_size(elements.size, width)
        roomy = np.empty(size + self.dtype.itemsize, np.uint8)
        return loops.pack(roomy, elements, self._mask(width), (width + 7) // 8)[:size]

    @without_scratch
    def unpack(self, buffer: np.ndarray, shape: Shape, width: int) -> np.ndarray:
        """The inverse of `pack`, from an 8-byte-aligned uint8 array. The high bits come back as zeros."""
        count = math.prod(shape)
        self._check_size(buffer, count, width)
        if width == self.bits:
            return np.ndarray(shape, self.dtype, buffer)
        elements = loops.unpack(
            np.empty(count, self._loop_dtype), buffer, self._mask(width), (width + 7) // 8
        )
        return np.ndarray(shape, self.dtype, elements)

    def random_size(self, count: int) -> int:
        """The random bytes that `from_random` needs for `count` elements."""
        return self.packed_size(count, self.bits)

    def from_random(self, buffer: np.ndarray, shape: Shape) -> np.ndarray:
        """Uniform elements from uniform bytes."""
        return np.ndarray(shape, self.dtype, buffer)

    def to_planes(self, x: np.ndarray, width: int) -> np.ndarray:
        """uint64[width, ceil(x.size / 64)]: plane b holds bit b of every element, in C order."""
        return limbs_to_planes(self._flatten(x).view(np.uint64).reshape(-1, self.bits // 64), width)

    def _check_size(self, buffer: np.ndarray, count: int, width: int) -> None:
        if len(buffer) < self.packed_size(count, width):
            raise ValueError(f"{len(buffer)} bytes are too few for {count} elements of {width} bits")

    def _view(self, x: np.ndarray) -> np.ndarray:
        """x as the compiled loops take it."""
        elements = x if type(x) is np.ndarray and x.dtype is self.dtype else np.asarray(x, self.dtype)
        return elements if self.dtype is self._loop_dtype else elements.view(self._loop_dtype)

    def _flatten(self, x: np.ndarray) -> np.ndarray:
        """Likewise, but contiguous and in one dimension."""
        return self._view(x).ravel()

    @functools.cache  # noqa: B019 - rings are singletons
    def _mask(self, width: int) -> np.ndarray:
        return self._view(self.constant((1 << width) - 1))
