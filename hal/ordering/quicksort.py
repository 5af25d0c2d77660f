"""Sorts shuffled, distinct keys by comparisons that are revealed.

Each batch compares every unfinished segment with several pivots of its own, and splits it. Since the keys
are distinct and in an order that nobody knows, their ranks form a uniformly random permutation. All that is
revealed, and the number and sizes of the batches, is a function of that permutation alone. That argument
is from Hamada, Kikuchi, Ikarashi, Chida and Takahashi (ICISC 2012); the several pivots are ours.
"""

import functools
from collections.abc import Iterator, Sequence

import numpy as np

from hal import ops
from hal.core import BOOL, INDEX, Settings, Value, secret
from hal.ops.routine import Compiled, Layout, LocalShares, Routine
from protocols.costs import Costs
from protocols.runtime import Conversation, PartyContext, Round, Source

_PIVOTS = range(5, 64)  # three would send a fifth less in a long sort, in a third more rounds
_BATCH_SIZES = 16  # a batch is padded to a multiple of this part of the largest, so few programs are compiled
_BOOKKEEPING_BYTES = 64  # of public positions, for each comparison of a batch


def comparison_bits(key_bits: int, costs: Costs) -> int:
    return key_bits * (costs.comparison.bits // 64)


def _pivots_and_batches(rows: int, count: int, key_bits: int, costs: Costs) -> tuple[int, float]:
    """How many pivots pay best, and roughly how many batches they take."""

    def batches(pivots: int) -> float:
        return 1 + np.log(count / 2) / sum(1 / k for k in range(2, pivots + 2))

    def seconds(pivots: int) -> float:
        bits = pivots * rows * count * comparison_bits(key_bits, costs)
        return batches(pivots) * costs.seconds(costs.comparison.rounds + 1, bits)

    def is_steady(pivots: int) -> bool:
        """Whether it is clear beforehand if a second batch will finish, as a close estimate needs."""
        pairs_left = max(count - pivots, 1) ** 2 / (pivots + 2)
        return abs(np.log(pairs_left / (pivots * count))) > 0.65 / np.sqrt(rows)

    best = min(filter(is_steady, _PIVOTS), key=seconds)
    return best, batches(best)


def seconds(rows: int, count: int, key_bits: int, costs: Costs) -> float:
    """Roughly, with the preparation of the keys and their shuffle."""
    key_bits += count.bit_length()
    pivots, batches = _pivots_and_batches(rows, count, key_bits, costs)
    bits = comparison_bits(key_bits, costs) * (1 + pivots * (batches - 1)) + 4 * costs.shuffle.bits
    rounds = costs.shuffle.rounds + (costs.comparison.rounds + 1) * (1 + batches) + 1
    return costs.seconds(rounds, rows * count * bits)


def _choose_pivots(sizes: np.ndarray, budget: int) -> np.ndarray:
    """For each segment: as many as the budget of comparisons allows, and more for the longer ones."""
    counts = np.bincount(sizes)
    lengths = np.flatnonzero(counts)

    def pivots(rate: float, lengths: np.ndarray) -> np.ndarray:
        return np.minimum(np.ceil(rate * np.sqrt(lengths)).astype(np.int64), lengths - 1)

    low, high = 2.0**-30, 2.0**30
    for _ in range(14):
        rate = np.sqrt(low * high)
        chosen = pivots(rate, lengths)
        comparisons = counts[lengths] @ (chosen * (2 * lengths - chosen - 1) // 2)
        low, high = (rate, high) if comparisons <= budget else (low, rate)
    return pivots(low, sizes)


class _Segments:
    """The public state of a sort: the elements in their order so far, and where each segment starts."""

    def __init__(self, rows: int, count: int, budget: int) -> None:
        self._budget = budget
        self.order = self._positions = np.arange(rows * count)
        self._firsts = self._positions[::count]

    @property
    def unfinished(self) -> bool:
        return len(self._firsts) < len(self.order)

    def next_pairs(self) -> np.ndarray:
        """[2, n]. A segment's first elements are its pivots, and each element meets the pivots before it."""
        positions, sizes = self._positions, np.diff(self._firsts, append=len(self.order))
        self._first = first = np.repeat(self._firsts, sizes)
        pivots = np.repeat(_choose_pivots(sizes, self._budget), sizes)
        self._is_pivot, rivals = positions - first < pivots, np.minimum(positions - first, pivots)
        self._later = np.repeat(positions, rivals)
        count = len(self._later)
        self._earlier = np.arange(count) - np.repeat(np.cumsum(rivals) - rivals - first, rivals)
        pairs = np.zeros((2, count + -count % (self._budget // _BATCH_SIZES)), INDEX)
        pairs[:, :count] = self.order[self._later], self.order[self._earlier]
        return pairs

    def split(self, answers: np.ndarray) -> None:
        """Given whether the first of each pair is the smaller."""
        is_smaller = answers[: len(self._later)]
        larger = np.where(is_smaller, self._earlier, self._later)
        pivots_below = np.bincount(
            larger[~is_smaller | self._is_pivot[self._later]], minlength=len(self.order)
        )
        buckets = 2 * (self._first + pivots_below) + self._is_pivot
        moves = np.argsort(buckets, kind="stable")
        self.order, self._firsts = self.order[moves], np.flatnonzero(np.diff(buckets[moves], prepend=-1))


@functools.lru_cache(32)
def _typical_sizes(rows: int, count: int, budget: int) -> list[int]:
    """Of the batches, in the median of some rehearsals on made-up keys. Long sorts hardly vary."""

    def sizes(seed: int) -> Iterator[int]:
        keys, segments = np.random.default_rng(seed).permutation(rows * count), _Segments(rows, count, budget)
        while segments.unfinished:
            left, right = keys[segments.next_pairs()]
            segments.split(left < right)
            yield len(left)

    runs = [list(sizes(seed)) for seed in range(9 if rows * count < 20_000 else 1)]
    return sorted(runs, key=sum)[len(runs) // 2]


def precedes(
    words: Sequence[Value], left: Value | np.ndarray, right: Value | np.ndarray, axis: int, usual_size: int
) -> Value:
    """Whether the keys at some public positions are less than those at others. Words are not negative."""
    context = words[0].context
    differences = [
        context.protocol.subtract(ops.take(word, left, axis).data, ops.take(word, right, axis).data)
        for word in words
    ]
    widths = [word.bounds[1].bit_length() + 1 for word in words]
    return secret(context, context.protocol.first_sign(differences, widths, usual_size), BOOL)


@functools.lru_cache(4 * _BATCH_SIZES)
def _comparing(
    settings: Settings, source: Source, layouts: tuple[Layout, ...], budget: int, size: int
) -> Compiled:
    routine = Routine(settings, [*layouts, Layout((2, size), INDEX)])
    routine.context.graph.source = source
    *words, pairs = routine.arguments
    return routine.finish([ops.reveal(precedes(words, pairs[0], pairs[1], 0, budget))])


def revealed_order(words: Sequence[Value]) -> Value:
    """The public positions [rows, count] that sort each row of shuffled, distinct keys."""
    context, (rows, count) = words[0].context, words[0].shape
    words = [ops.reshape(word, [word.size]) for word in words]
    layouts = tuple(Layout.of(word)._replace(ready=True, observed=False) for word in words)
    key_bits = sum(word.bounds[1].bit_length() for word in words)
    pivots, _ = _pivots_and_batches(rows, count, key_bits, context.costs)
    budget = -(-pivots * rows * count // _BATCH_SIZES) * _BATCH_SIZES
    comparing = functools.partial(_comparing, context.settings, context.graph.source, layouts, budget)

    def converse(party: PartyContext, keys: list[LocalShares]) -> Conversation:
        segments = _Segments(rows, count, budget)
        while segments.unfinished:
            pairs = segments.next_pairs()
            [[answers]] = yield from comparing(pairs.shape[1]).run(party, [*keys, [pairs]])
            segments.split(answers)
        return [[(segments.order.reshape(rows, count) % count).astype(INDEX)]]

    def rehearse() -> Iterator[Round]:
        for size in _typical_sizes(rows, count, budget):
            yield from comparing(size).program.rehearse()

    def memory() -> int:
        return comparing(budget).program.memory() + _BOOKKEEPING_BYTES * budget

    results = [Layout((rows, count), INDEX)]
    [order] = ops.block(context, converse, list(zip(words, layouts)), results, rehearse, memory, True)
    return order
