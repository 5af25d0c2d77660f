"""How many rows a part must have room for, when each key goes with all its rows to a random part.

With p = 1 / parts, a key of w rows adds w to a given part with chance p, apart from the other keys. So by
Chernoff's bound, for every t > 0, the chance that some part gets x rows or more is at most

    parts * exp(Σ log(1 - p + p e^(tw)) - tx),

with a sum over the keys. That sum is the table's *cumulant*, which we take at a fixed list of t.
"""

import math

import numpy as np

_STATISTICAL_BITS = 40
_T = 2.0 ** np.arange(-30, 5, 0.25)


def cumulant(repeats: np.ndarray, parts: int) -> np.ndarray:
    """Of keys that have so many rows each. Those of different keys add up."""
    distinct, counts = np.unique(repeats, return_counts=True)
    exponents = np.outer(_T, distinct)
    return (exponents + np.log1p((1 - 1 / parts) * np.expm1(-exponents))) @ counts


def room(whole: np.ndarray, rows: int, parts: int) -> float:
    """A number of rows that no part exceeds, but for a chance of 2^-40, given the table's cumulant."""
    return min(float(rows), ((whole + math.log(parts << _STATISTICAL_BITS)) / _T).min())


def capacity(rows: int, parts: int, repeats: int) -> int:
    """Room for any table that repeats no key more often.

    A key's term is convex in w and is 0 at 0, so no such table has a larger cumulant than one whose keys all
    have `repeats` rows. The spare row is for rounding.
    """
    worst = cumulant(np.array([repeats]), parts) * (rows / repeats)
    return min(rows, math.ceil(room(worst, rows, parts)) + 1)


def repeats_for(needed: float, rows: int, parts: int) -> int:
    """The least power of two whose `capacity` is so large."""
    powers = (1 << bits for bits in range(rows.bit_length() + 1))
    return next(repeats for repeats in powers if capacity(rows, parts, repeats) >= needed)
