"""Matrix products."""

import numpy as np

from protocols.ring.compiler import strided_kernel
from protocols.ring.scalars import add, multiply, zero_of


@strided_kernel
def _dot_products(out: np.ndarray, x: np.ndarray, y: np.ndarray) -> None:
    for b in range(out.shape[0]):
        for i in range(out.shape[1]):
            for j in range(out.shape[2]):
                total = zero_of(out)
                for k in range(x.shape[2]):
                    total = add(total, multiply(x[b, i, k], y[b, k, j]))
                out[b, i, j] = total


def matmul(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    return _dot_products(np.empty((len(x), x.shape[1], y.shape[2]), x.dtype), x, y)
