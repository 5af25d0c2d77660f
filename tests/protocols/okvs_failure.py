"""The chance that a key-value store cannot be encoded: the bound of docs/protocol.md, and trials beside it.

python -m tests.protocols.okvs_failure
"""

import math
from collections.abc import Iterable

import numpy as np
from scipy.stats import poisson

from protocols.crypto import okvs
from protocols.crypto.intersection import MAX_ROWS
from protocols.crypto.symmetric import SEED_SHAPE, Stream

_LONGEST = 800  # queue that is followed. Longer ones have a chance below 2^-200


def bound(keys: int, width: int = okvs.BAND_BITS) -> float:
    """Twice the expected number of rows that wait for `width` columns, in the queue's steady state."""
    lengths, rate = np.arange(_LONGEST), keys / (okvs.columns_for(keys) - okvs.BAND_BITS)
    arriving, no_ones = poisson.pmf(lengths - lengths[:, None], rate), 0.5**lengths
    step = arriving @ (np.diag(no_ones) + np.diag(1 - no_ones[1:], -1))
    # The flows across each cut balance. That takes no subtraction, so the far tail keeps its digits.
    beyond, steady = np.cumsum(step[:, ::-1], 1)[:, ::-1], np.ones(_LONGEST)
    for n in lengths[1:]:
        steady[n] = steady[:n] @ beyond[:n, n] / step[n, n - 1]
    ahead = steady / steady.sum() @ arriving
    for _ in range(width):
        ahead = ahead * no_ones / 2 + np.append((ahead * (1 - no_ones))[1:], 0)
    return 2 * keys * ahead.sum()


def rank(vectors: Iterable[int]) -> int:
    """Over GF(2)."""
    basis = {0: 0}
    for x in vectors:
        while x and x.bit_length() in basis:
            x ^= basis[x.bit_length()]
        basis[x.bit_length()] = x
    return len(basis) - 1


def narrowed(bands: okvs.Bands, width: int) -> okvs.Bands:
    kept = np.frombuffer(((1 << width) - 1).to_bytes(okvs.BAND_BITS // 8, "little"), np.uint64)
    return bands._replace(bits=bands.bits & kept)


def failures(keys: int, width: int, trials: int) -> int:
    """With bands cut to a width at which failures can be seen."""
    stream, failed = Stream(np.array([keys, width], np.uint64)), 0
    blocks = np.column_stack([np.arange(keys, dtype=np.uint64)] * 2)
    for _ in range(trials):
        bands = okvs.bands_of(blocks, stream.words(*SEED_SHAPE))
        failed += okvs.encode(narrowed(bands, width), blocks, stream.words(okvs.columns_for(keys), 2)) is None
    return failed


if __name__ == "__main__":
    keys, trials = 1 << 13, 4000
    for width in (40, 48, 56, 64, 72):
        seen, most = failures(keys, width, trials), trials * min(1, bound(keys, width))
        print(f"{keys:,} keys, {width} bits: {seen} of {trials:,} fail; the bound is {most:.0f}", flush=True)
    for keys in (1 << 10, 1 << 20, MAX_ROWS):
        print(f"{keys:,} keys, {okvs.BAND_BITS} bits: at most 2^{math.log2(bound(keys)):.1f}")
