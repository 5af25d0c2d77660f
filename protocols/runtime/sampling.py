"""Exact samples of discrete distributions, from uniform words and with no real arithmetic.

The methods are those of Canonne, Kamath and Steinke, "The Discrete Gaussian for Differential Privacy"
(NeurIPS 2020), on whole arrays. A scale is a fraction whose two terms are at most 2^53.
"""

from collections.abc import Callable
from fractions import Fraction

import numpy as np

from protocols.runtime.streams import keystream

# Takes the positions that are still undecided, and says at which of them an event happens.
Trial = Callable[[np.ndarray], np.ndarray]


class Sampler:
    """Rejection needs no fixed number of words, so they are expanded from a seed as they are used."""

    def __init__(self, seed: bytes) -> None:
        self._read = keystream(seed)

    def geometric(self, count: int, scale: Fraction) -> np.ndarray:
        """k from 0 up, with a chance proportional to exp(-k / scale)."""
        top = scale.numerator

        def remainders(count: int) -> tuple[np.ndarray, np.ndarray]:
            own = self._below(top, count)
            return own, self._decays(count, lambda at: self._below(top, len(at)) < own[at])

        def lasts(at: np.ndarray, _: int) -> np.ndarray:
            return self._decays(len(at), lambda at: np.ones(len(at), bool))

        return (_accepted(count, remainders) + top * _streaks(count, lasts)) // scale.denominator

    def negative_binomial(self, count: int, scale: Fraction, share: Fraction) -> np.ndarray:
        """Independent ones whose shares add up to 1 add up to a `geometric`.

        A geometric variable is a sum of jumps that arrive as a Poisson process. Given the sum, the jumps are
        distributed as the cycles of a random permutation of that size. This keeps each with chance `share`.
        """
        left, kept = self.geometric(count, scale), np.zeros(count, np.int64)
        if share == 1:
            return left
        while len(at := np.flatnonzero(left)):
            cycles = 1 + self._below(left[at], len(at))
            left[at] -= cycles
            kept[at] += cycles * (self._below(share.denominator, len(at)) < share.numerator)
        return kept

    def gaussian(self, count: int, sigma: Fraction) -> np.ndarray:
        """Any integer k, with a chance proportional to exp(-k^2 / (2 sigma^2))."""
        top = sigma.numerator

        def proposals(count: int) -> tuple[np.ndarray, np.ndarray]:
            sizes, is_negative = self.geometric(count, sigma), self._coins(count)
            # One stands with chance exp(-z^2 / 2), where z = |size / sigma - 1| = whole + rest / top.
            whole, rest = np.divmod(np.abs(sizes * sigma.denominator - top), top)

            def fraction(at: np.ndarray) -> np.ndarray:
                return self._below(top, len(at)) < rest[at]

            stands = (
                self._all_decay(whole * whole, lambda at: self._coins(len(at)))
                & self._all_decay(whole, fraction)
                & self._decays(count, lambda at: fraction(at) & fraction(at) & self._coins(len(at)))
            )
            return np.where(is_negative, -sizes, sizes), stands & ~(is_negative & (sizes == 0))

        return _accepted(count, proposals)

    def _decays(self, count: int, trial: Trial) -> np.ndarray:
        """True with chance exp(-p), where the trial has chance p."""
        return _streaks(count, lambda at, done: trial(at) & (self._below(done + 1, len(at)) == 0)) % 2 == 0

    def _all_decay(self, times: np.ndarray, trial: Trial) -> np.ndarray:
        """True with chance exp(-p * times)."""

        def again(at: np.ndarray, done: int) -> np.ndarray:
            return (done < times[at]) & self._decays(len(at), lambda own: trial(at[own]))

        return _streaks(len(times), again) == times

    def _coins(self, count: int) -> np.ndarray:
        return np.frombuffer(self._read(count), np.uint8) < 128

    def _below(self, limit: int | np.ndarray, count: int) -> np.ndarray:
        """Uniform from 0 to limit - 1. A word from the last, incomplete run of `limit` is drawn again."""
        words = np.frombuffer(self._read(8 * count), "<i8") & np.iinfo(np.int64).max
        values = words % limit
        if len(again := np.flatnonzero(words - values > np.iinfo(np.int64).max - limit)):
            values[again] = self._below(np.broadcast_to(limit, count)[again], len(again))
        return values


def _streaks(count: int, trial: Callable[[np.ndarray, int], np.ndarray]) -> np.ndarray:
    """The successes before the first failure. The trial is also told how many there have been."""
    lengths, at, done = np.zeros(count, np.int64), np.arange(count), 0
    while len(at := at[trial(at, done)]):
        lengths[at] = done = done + 1
    return lengths


def _accepted(count: int, propose: Callable[[int], tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    """The first proposals that stand. Spare ones save a small array many passes."""
    found = np.zeros(0, np.int64)
    while len(found) < count:
        values, stands = propose(min(2 * (count - len(found)) + 8, 1 << 16))
        found = np.concatenate([found, values[stands]])
    return found[:count]
