"""Tells two samples of views apart, if their bits or those of pairs of their words can."""

import functools
import math

import numba
import numpy as np

from tests.privacy.structure import Leak
from tests.privacy.views import as_words

FALSE_ALARM = 1e-5  # of one comparison. Keys are seeded, so only a change to the program rolls the dice again
_PAIRED_WORDS = 384
_OPERATIONS = ("sum", "difference", "XOR")


def assert_alike(first, second):
    """Fisher's exact test on each bit, with Bonferroni's correction. The samples are lists of `View`s."""
    runs = len(first)
    assert len(second) == runs < 256
    received, derived = (
        _columns([getattr(view, part) for view in first + second]) for part in ("received", "derived")
    )
    words = np.concatenate([received, derived])
    if len(words) and (word := _odd_word(words, _rejections(runs, 64 * len(words)))) >= 0:
        raise Leak(f"word {word} of the view depends on the secret")

    shuffled = np.random.default_rng(0).permutation
    words = np.concatenate([shuffled(received), shuffled(derived)])[:_PAIRED_WORDS]
    operation = _odd_pair(words, _rejections(runs, 96 * _PAIRED_WORDS**2))
    if operation >= 0:
        raise Leak(f"the {_OPERATIONS[operation]} of two words of the view depends on the secret")


def assert_same_median(first, second, what):
    """Mood's test, on two samples of numbers."""
    middle = np.median([*first, *second])
    for above in (np.greater, np.greater_equal):
        if _rejections(len(first), 2)[above(first, middle).sum(), above(second, middle).sum()]:
            raise Leak(f"{what} depends on the secret")


def _columns(runs):
    """uint64[word, run], for each distinct word that ever changes, as far as the shortest run goes."""
    rows = list(map(as_words, runs))
    length = min(map(len, rows))
    words = np.stack([row[:length] for row in rows], axis=1)
    words = words[(words != words[:, :1]).any(axis=1)]
    weights = np.random.default_rng(0).integers(0, 2**63, len(rows), np.uint64) * np.uint64(2) + np.uint64(1)
    _, distinct = np.unique((words ^ (words >> np.uint64(32))) @ weights, return_index=True)
    return words[np.sort(distinct)]


@functools.cache
def _p_values(runs):
    """[a, b]: how likely counts at least as uneven are, if a bit is set a + b times in two equal samples."""
    table = np.ones((runs + 1, runs + 1))
    for total in range(2 * runs + 1):
        tail = 0
        for a in range(max(0, total - runs), (total + 1) // 2):
            tail += math.comb(runs, a) * math.comb(runs, total - a)
            table[a, total - a] = table[total - a, a] = 2 * tail / math.comb(2 * runs, total)
    return table


def _rejections(runs, tests):
    return _p_values(runs) < FALSE_ALARM / tests


@numba.njit(cache=True)
def _is_odd(word, rejections):
    """Counts eight bits at a time, one in each byte."""
    runs, lowest, byte = len(word) // 2, np.uint64(0x0101010101010101), np.uint64(255)
    for shift in range(8):
        first = second = np.uint64(0)
        for run in range(runs):
            first += (word[run] >> np.uint64(shift)) & lowest
            second += (word[runs + run] >> np.uint64(shift)) & lowest
        for place in range(0, 64, 8):
            if rejections[(first >> np.uint64(place)) & byte, (second >> np.uint64(place)) & byte]:
                return True
    return False


@numba.njit(cache=True)
def _odd_word(words, rejections):
    for index in range(len(words)):
        if _is_odd(words[index], rejections):
            return index
    return -1


@numba.njit(cache=True)
def _odd_pair(words, rejections):
    combined = np.empty((3, words.shape[1]), np.uint64)
    for i in range(len(words)):
        for j in range(i):
            for run in range(words.shape[1]):
                a, b = words[i, run], words[j, run]
                combined[0, run], combined[1, run], combined[2, run] = a + b, a - b, a ^ b
            operation = _odd_word(combined, rejections)
            if operation >= 0:
                return operation
    return -1
