"""Sorts shuffled, distinct keys by comparisons that are revealed.

Each batch compares every unfinished segment with several pivots of its own, and splits it. Since the keys
are distinct and in an order that nobody knows, their ranks form a uniformly random permutation. All that is
revealed, and the number and sizes of the batches, is a function of that permutation alone.
"""

import functools
from collections.abc import Generator, Iterator, Sequence

import numpy as np

import hal
from hal.context import Settings
from hal.routine import Compiled, Held, Layout, Routine
from hal.value import BOOL, INDEX, Value, secret
from protocols.graph import Send
from protocols.network import Network, price
from protocols.transport import Conversation, Seat

BITS_FOR_A_KEY_BIT = 6  # on the wire in one comparison, roughly
_BATCH_ROUNDS = 4
_PIVOTS = range(3, 64)
_BATCH_SIZES = 16  # a batch is padded to a multiple of this part of the largest, so few programs are compiled


def _pivots_and_batches(rows: int, count: int, key_bits: int, network: Network) -> tuple[int, float]:
    """How many pivots pay best, and roughly how many batches they take."""

    def batches(pivots: int) -> float:
        return 1 + np.log(count / 2) / sum(1 / k for k in range(2, pivots + 2))

    def seconds(pivots: int) -> float:
        return batches(pivots) * price(
            network, _BATCH_ROUNDS, pivots * rows * count * key_bits * BITS_FOR_A_KEY_BIT
        )

    best = min(_PIVOTS, key=seconds)
    return best, batches(best)


def seconds(rows: int, count: int, key_bits: int, network: Network) -> float:
    """Roughly, with the preparation of the keys and their shuffle."""
    key_bits += count.bit_length()
    pivots, batches = _pivots_and_batches(rows, count, key_bits, network)
    bits = rows * count * (key_bits * BITS_FOR_A_KEY_BIT * (1 + pivots * (batches - 1)) + 1000)
    return price(network, 8 + _BATCH_ROUNDS * batches, bits)


def _choose_pivots(sizes: np.ndarray, budget: int) -> np.ndarray:
    """For each segment: as many as the budget of comparisons allows, and more for the longer ones."""
    counts = np.bincount(sizes)
    lengths = np.flatnonzero(counts)

    def pivots(rate: float, lengths: np.ndarray) -> np.ndarray:
        return np.minimum(np.ceil(rate * lengths**ALPHA).astype(np.int64), lengths - 1)

    low, high = 2.0**-30, 2.0**30
    for _ in range(14):
        rate = (low * high) ** 0.5
        chosen = pivots(rate, lengths)
        comparisons = counts[lengths] @ (chosen * (2 * lengths - chosen - 1) // 2)
        low, high = (rate, high) if comparisons <= budget else (low, rate)
    return pivots(low, sizes)


ALPHA = 0.5


def _batches(rows: int, count: int, budget: int) -> Generator[np.ndarray, np.ndarray, np.ndarray]:
    """Yields pairs [2, n] of elements, is sent whether the first of each is smaller, and returns the order."""
    positions = np.arange(rows * count)
    order, firsts = positions, positions[::count]
    while len(firsts) < len(positions):
        # A segment's first elements are its pivots. Each element meets the pivots before it.
        sizes = np.diff(firsts, append=len(positions))
        first, pivots = np.repeat(firsts, sizes), np.repeat(_choose_pivots(sizes, budget), sizes)
        is_pivot, rivals = positions - first < pivots, np.minimum(positions - first, pivots)
        later = np.repeat(positions, rivals)
        earlier = np.arange(len(later)) - np.repeat(np.cumsum(rivals) - rivals - first, rivals)

        pairs = np.zeros((2, len(later) + -len(later) % (budget // _BATCH_SIZES)), INDEX)
        pairs[0, : len(later)], pairs[1, : len(later)] = order[later], order[earlier]
        is_smaller = (yield pairs)[: len(later)]

        above_a_pivot = np.where(is_smaller, earlier, later)[~is_smaller | is_pivot[later]]
        buckets = 2 * (first + np.bincount(above_a_pivot, minlength=len(positions))) + is_pivot
        moves = np.argsort(buckets, kind="stable")
        order, firsts = order[moves], np.flatnonzero(np.diff(buckets[moves], prepend=-1))
    return (order.reshape(rows, count) % count).astype(INDEX)


@functools.lru_cache(32)
def _typical_sizes(rows: int, count: int, budget: int) -> list[int]:
    """Of the batches for some arbitrary orders, those of the median run."""
    runs = []
    for seed in range(5 if rows * count < 100_000 else 1):
        ranks = np.random.default_rng(seed).permutation(rows * count)
        batches, sizes, answers = _batches(rows, count, budget), [], None
        try:
            while True:
                pairs = batches.send(answers)  # type: ignore[arg-type]
                sizes.append(pairs.shape[1])
                answers = ranks[pairs[0]] < ranks[pairs[1]]
        except StopIteration:
            runs.append(sizes)
    return sorted(runs, key=sum)[len(runs) // 2]


def precedes(words: Sequence[Value], left: object, right: object, axis: int) -> Value:
    """Whether the keys at some public positions are less than those at others. Words are not negative."""
    context = words[0].context
    differences = [
        context.protocol.subtract(hal.take(word, left, axis).data, hal.take(word, right, axis).data)
        for word in words
    ]
    widths = [word.bounds[1].bit_length() + 1 for word in words]
    return secret(context, context.protocol.first_sign(differences, widths), BOOL)


@functools.lru_cache(4 * _BATCH_SIZES)
def _comparing(settings: Settings, layouts: tuple[Layout, ...], size: int) -> Compiled:
    routine = Routine(settings, [*layouts, Layout((2, size), INDEX)])
    *words, pairs = routine.arguments
    return routine.finish([hal.reveal(precedes(words, pairs[0], pairs[1], 0))])


def revealed_order(words: Sequence[Value]) -> Value:
    """The public positions [rows, count] that sort each row of shuffled, distinct keys."""
    context, (rows, count) = words[0].context, words[0].shape
    settings, source = context.settings, context.graph.source
    words = [hal.reshape(word, [word.size]) for word in words]
    layouts = tuple(Layout.of(word)._replace(prepared=True, observed=False) for word in words)
    key_bits = sum(word.bounds[1].bit_length() for word in words)
    pivots, _ = _pivots_and_batches(rows, count, key_bits, settings.network)
    budget = -(-pivots * rows * count // _BATCH_SIZES) * _BATCH_SIZES

    def converse(seat: Seat, keys: list[Held]) -> Conversation:
        batches = _batches(rows, count, budget)
        pairs = next(batches)
        while True:
            [[answers]] = yield from _comparing(settings, layouts, pairs.shape[1]).run(seat, [*keys, [pairs]])
            try:
                pairs = batches.send(answers)
            except StopIteration as end:
                return [[end.value]]

    def rehearse() -> Iterator[list[Send]]:
        for size in _typical_sizes(rows, count, budget):
            yield from _comparing(settings, layouts, size).program.rehearse()

    [order] = hal.block(converse, list(zip(words, layouts)), [Layout((rows, count), INDEX)], rehearse, True)
    return order
