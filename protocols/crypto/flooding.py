"""Noise that hides a small addend. docs/two-party.md has the argument.

It is the sum of several uniform integers. A shift of one alone shows at its edges, so the distances of n
samples add up. The sum has no edge, and its distance grows with the square root of n.
"""

import numpy as np

from protocols.crypto.parameters import FLOOD_TERMS
from protocols.crypto.symmetric import Stream

_CARRY_BITS = (FLOOD_TERMS - 1).bit_length()
_DIGIT_BITS = 64 - _CARRY_BITS


def flood(private: Stream, bits: int, count: int) -> tuple[np.ndarray, list[int]]:
    """Integers below 2^bits, as rows [digit, count] and their weights."""
    whole, spare = divmod(bits - _CARRY_BITS, _DIGIT_BITS)
    masks = np.array([(1 << width) - 1 for width in [_DIGIT_BITS] * whole + [spare]], np.uint64)[:, None]
    rows = np.zeros((whole + 1, count), np.uint64)
    for _ in range(FLOOD_TERMS):
        term = private.words(whole + 1, count)
        term &= masks
        rows += term
    return rows, [1 << _DIGIT_BITS * i for i in range(whole + 1)]
