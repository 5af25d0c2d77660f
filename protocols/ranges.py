"""A test that secrets are small, for one bit an element. docs/protocol.md has the argument.

Take x = m - r, add 2^k to m, and drop the low k + 1 bits of both. If |x| < 2^k, what is left of r is what
is left of m, or one less; and its own lowest bit says which. This is ours.
"""

import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from protocols.ring import PLANES, IntegerRing, fingerprints
from protocols.runtime import Data, Graph, Tensor

# A number that passes is at most so many times its threshold. Between 1 and 3, the mask decides.
SLACK = 3 + 1 / 16
MOST_APART = 60  # thresholds, so that the bits between two fit in a word
_OVERLAP = 3  # bits: what has passed the next threshold is known from so many more than that


class RangeTest(NamedTuple):
    """Each bucket of x against some thresholds. Element i, in C order, is in bucket i // stride % buckets."""

    x: Any
    stride: int
    exponents: Data  # [threshold, bucket], ascending and not negative
    width: int  # the bits of x that are looked at, since the others only repeat its sign

    @property
    def rows(self) -> int:
        return self.exponents.size

    @property
    def spread(self) -> tuple[int, int, int]:
        """[threshold, bucket, element]"""
        thresholds, buckets = self.exponents.shape
        return thresholds, buckets, self.x.size // buckets

    def by_bucket(self, array: np.ndarray) -> np.ndarray:
        buckets = self.exponents.shape[1]
        return np.ascontiguousarray(array.reshape(-1, buckets, self.stride).swapaxes(0, 1)).reshape(
            buckets, -1
        )

    def lengths(self, exponents: np.ndarray) -> np.ndarray:
        """Of the word that each threshold answers for. The later ones cover the bits above it."""
        ends = np.full(exponents.shape, self.width)
        np.minimum(exponents[1:] + _OVERLAP, self.width, out=ends[:-1])
        return ends - exponents - 1

    @property
    def most_lengths(self) -> list[int]:
        if isinstance(self.exponents, np.ndarray):
            return list(self.lengths(self.exponents).max(1))
        return [self.width] * self.spread[0]


def draw_key(graph: Graph, rows: int) -> Tensor:
    """For the fingerprints of so many rows. Every party has it: it hides nothing."""
    return graph.draw(PLANES, (1 + rows,), frozenset(graph.parties))


class Batch:
    """The local steps of some tests. Each takes the tests' words, and then their exponents."""

    def __init__(self, ring: IntegerRing, tests: Sequence[RangeTest]) -> None:
        self._ring, self._tests = ring, tests
        self.exponents = [test.exponents for test in tests]
        self.shape = sum(test.rows for test in tests), fingerprints.BITS
        self._ends = np.cumsum([0, *(test.spread[0] * test.x.size for test in tests)])
        self.size = int(self._ends[-1])  # of the choices

    def span(self, number: int) -> slice:
        """Of one test, among the choices."""
        return slice(int(self._ends[number]), int(self._ends[number + 1]))

    def each(self, flat: np.ndarray, arrays: Sequence[np.ndarray]) -> Iterator[tuple[Any, ...]]:
        """For each test: its words by bucket, exponents, lengths, and part of an array like the choices."""
        for i, (test, words, exponents) in enumerate(zip(self._tests, arrays, arrays[len(self._tests) :])):
            own = flat[self.span(i)].reshape(test.spread)
            yield test.by_bucket(np.asarray(words)), exponents, test.lengths(exponents), own

    def choices(self, *arrays: np.ndarray) -> np.ndarray:
        """From the masks."""
        flat = np.empty(self.size, np.bool_)
        for r, exponents, _, own in self.each(flat, arrays):
            fingerprints.choices(self._ring, r, exponents, own)
        return flat

    def fingerprints(
        self, role: int, key: np.ndarray, chosen: np.ndarray | None, *arrays: np.ndarray
    ) -> np.ndarray:
        """One party's share, from the masks; or from the masked values and its share of the choices."""
        found = fingerprints.Fingerprints(key)
        for words, exponents, lengths, own in self.each(
            np.zeros(self.size, np.bool_) if chosen is None else chosen, arrays
        ):
            found.add(self._ring._view(words), exponents, lengths, role, own)
        return found.bits

    # Without a helper, each element's step must be multiplied by its choice

    @functools.cached_property
    def _classes(self) -> dict[int, list[slice]]:
        """The places of the steps, by how many of their bits count."""
        classes: dict[int, list[slice]] = {}
        for i, test in enumerate(self._tests):
            for t, length in enumerate(test.most_lengths):
                start, width = self.span(i).start + t * test.x.size, int(-(-(length - 1) // 8)) * 8
                classes.setdefault(min(max(width, 8), 64), []).append(slice(start, start + test.x.size))
        return classes

    def _steps(self, *arrays: np.ndarray) -> np.ndarray:
        flat = np.empty(self.size, np.uint64)
        for m, exponents, _, own in self.each(flat, arrays):
            own[...] = fingerprints.steps(self._ring, m, exponents) >> np.uint64(1)  # the lowest bit is set
        return flat

    def factors(self, graph: Graph, ms: Sequence[Data], rs: Sequence[Data]) -> Iterator[tuple[int, Any, Any]]:
        """For each width, the steps of that width and their choices."""
        flat = [graph.local(f, (self.size,), *each) for f, each in ((self._steps, ms), (self.choices, rs))]
        for width, spans in self._classes.items():
            shape = (sum(span.stop - span.start for span in spans),)
            steps, choices = (graph.local(functools.partial(_joined, spans), shape, each) for each in flat)
            yield width, steps, choices

    def of_products(self, key: np.ndarray, *arrays: np.ndarray) -> np.ndarray:
        """One party's share, from its share of those products, and then the exponents."""
        flat, found = np.empty(self.size, np.uint64), fingerprints.Fingerprints(key)
        for spans, product in zip(self._classes.values(), arrays):
            done = 0
            for span in spans:
                own = flat[span]
                np.left_shift(product[done : done + len(own)], np.uint64(1), own)
                done += len(own)
        for i, (test, exponents) in enumerate(zip(self._tests, arrays[len(self._classes) :])):
            found.add_words(flat[self.span(i)].reshape(test.spread), test.lengths(exponents))
        return found.bits


def _joined(spans: Sequence[slice], flat: np.ndarray) -> np.ndarray:
    return np.concatenate([flat[span] for span in spans])
