"""The compiled loops that are the same for 64-bit and 128-bit elements."""

import numpy as np

from protocols.ring.compiler import kernel
from protocols.ring.scalars import add, bitwise_and, read_bytes, write_bytes, zero_of


@kernel
def pack(out: np.ndarray, x: np.ndarray, mask: np.ndarray, step: int) -> None:
    """Write masked elements `step` bytes apart; each covers the cleared high bytes of the one before."""
    keep = mask[()]
    for i in range(len(x)):
        write_bytes(out, i * step, bitwise_and(x[i], keep))
    for i in range(len(x) * step, len(out)):
        out[i] = 0


@kernel
def unpack(out: np.ndarray, buffer: np.ndarray, mask: np.ndarray, step: int) -> None:
    keep = mask[()]
    # Reading a whole element would overrun the buffer near its end, so the last few go byte by byte.
    whole = max(0, len(out) - out.itemsize // step) if step else 0
    for i in range(whole):
        out[i] = bitwise_and(read_bytes(buffer, i * step, keep), keep)
    spare = np.empty(out.itemsize, np.uint8)
    for i in range(whole, len(out)):
        for byte in range(step):
            spare[byte] = buffer[i * step + byte]
        out[i] = bitwise_and(read_bytes(spare, 0, keep), keep)


@kernel
def sum_middle(out: np.ndarray, x: np.ndarray) -> None:
    """Add x[outer, length, inner] along its middle axis into the zeroed out[outer, inner]."""
    outer, length, inner = x.shape
    for i in range(outer):
        if inner == 1:
            total = zero_of(x)
            for j in range(length):
                total = add(total, x[i, j, 0])
            out[i, 0] = total
        else:
            for j in range(length):
                for k in range(inner):
                    out[i, k] = add(out[i, k], x[i, j, k])


@kernel
def cumsum_middle(out: np.ndarray, x: np.ndarray) -> None:
    outer, length, inner = x.shape
    for i in range(outer):
        if inner == 1:
            total = zero_of(x)
            for j in range(length):
                total = add(total, x[i, j, 0])
                out[i, j, 0] = total
        else:
            for j in range(length):
                for k in range(inner):
                    out[i, j, k] = add(out[i, j - 1, k], x[i, j, k]) if j else x[i, j, k]


@kernel
def segment_sum(out: np.ndarray, x: np.ndarray, segments: np.ndarray) -> None:
    for row in range(len(x)):
        segment = segments[row]
        if 0 <= segment < len(out):
            for column in range(x.shape[1]):
                out[segment, column] = add(out[segment, column], x[row, column])
