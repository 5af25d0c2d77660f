"""Matrix products.

Large ones are blocked as in a BLAS: pieces of both operands are copied into panels that stay in the
cache, and each small tile of the result is summed in registers. Thin ones wait for memory whatever is
done, so they take plain loops that read it in order.
"""

import numpy as np

from protocols.ring import wide_matmul
from protocols.ring.compiler import strided_kernel, subroutine
from protocols.ring.scalars import add, multiply, zero_of
from protocols.ring.threads import joined
from protocols.ring.vectors import LANES, load, splat, store

# A tile's eight vectors leave room for its operands in the sixteen registers of AVX2.
_TILE_ROWS, _TILE_COLUMNS = 4, 2 * LANES  # the sums of a tile fit in vector registers
_BLOCK_ROWS, _BLOCK_DEPTH, _BLOCK_COLUMNS = 64, 256, 256  # 128 KiB and 512 KiB of words, for the cache

_LEAST_WIDE_SIDE, _LEAST_WIDE_DEPTH = 8, 32  # below these, cutting 128-bit elements costs more than it saves
_PRODUCTS_TO_A_WORD = 8  # take as long as an elementwise step on one word


def matmul(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """x[b, m, k] times y[b, k, n], of either element type and with any strides."""
    shape = *x.shape[:2], y.shape[2]
    axis = 0 if shape[0] >= _TILE_COLUMNS else 1 if shape[1] >= shape[2] else 2

    def part(at: slice) -> np.ndarray:
        return _product(*[(x[at], y[at]), (x[:, at], y), (x, y[:, :, at])][axis])

    return joined(part, shape[axis], x.size * shape[2] // _PRODUCTS_TO_A_WORD, axis)


def _product(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    batch, rows, depth = x.shape
    columns = y.shape[2]
    if columns < min(rows, _TILE_COLUMNS):
        return np.ascontiguousarray(_product(y.swapaxes(1, 2), x.swapaxes(1, 2)).swapaxes(1, 2))
    out = np.zeros((batch, rows, columns), x.dtype)
    if x.dtype == np.uint64:
        if min(rows, depth) >= 3 and columns >= _TILE_COLUMNS:
            return _blocked(out, x, y)
    elif min(rows, columns) >= _LEAST_WIDE_SIDE and depth >= _LEAST_WIDE_DEPTH:
        return wide_matmul.blocked(out, x, y)
    along_rows = columns >= _TILE_COLUMNS and abs(y.strides[2]) < abs(y.strides[1])
    return (_scaled_rows if along_rows else _dot_products)(out, x, y)


@strided_kernel
def _dot_products(out: np.ndarray, x: np.ndarray, y: np.ndarray) -> None:
    for b in range(out.shape[0]):
        for j in range(out.shape[2]):
            for i in range(out.shape[1]):
                total = zero_of(out)
                for k in range(x.shape[2]):
                    total = add(total, multiply(x[b, i, k], y[b, k, j]))
                out[b, i, j] = total


@strided_kernel
def _scaled_rows(out: np.ndarray, x: np.ndarray, y: np.ndarray) -> None:
    for b in range(out.shape[0]):
        for k in range(x.shape[2]):
            for i in range(out.shape[1]):
                factor, totals, row = x[b, i, k], out[b, i], y[b, k]
                for j in range(len(totals)):
                    totals[j] = add(totals[j], multiply(factor, row[j]))


@subroutine
def _fill_panels(panels: np.ndarray, source: np.ndarray) -> None:
    """panels[p, k, :] = source[k, p * width : (p + 1) * width]. The last panel may stay partly unwritten."""
    width = panels.shape[2]
    depth, columns = source.shape
    for panel in range(-(-columns // width)):
        target, part = panels[panel], source[:, panel * width : (panel + 1) * width]
        for k in range(depth):
            for j in range(part.shape[1]):
                target[k, j] = part[k, j]


@subroutine
def _multiply_panels(tile: np.ndarray, left: np.ndarray, right: np.ndarray, depth: int) -> None:
    a0 = a1 = b0 = b1 = c0 = c1 = d0 = d1 = splat(0)
    for k in range(depth):
        y0, y1 = load(right, k * _TILE_COLUMNS), load(right, k * _TILE_COLUMNS + LANES)
        a, b, c, d = splat(left[k, 0]), splat(left[k, 1]), splat(left[k, 2]), splat(left[k, 3])
        a0, a1, b0, b1 = a0 + a * y0, a1 + a * y1, b0 + b * y0, b1 + b * y1
        c0, c1, d0, d1 = c0 + c * y0, c1 + c * y1, d0 + d * y0, d1 + d * y1
    for index, total in enumerate((a0, a1, b0, b1, c0, c1, d0, d1)):
        store(tile, index * LANES, total)


@strided_kernel
def _blocked(out: np.ndarray, x: np.ndarray, y: np.ndarray) -> None:
    """out += x @ y, in uint64."""
    batch, rows, columns = out.shape
    left = np.empty((_BLOCK_ROWS // _TILE_ROWS, _BLOCK_DEPTH, _TILE_ROWS), out.dtype)
    right = np.empty((_BLOCK_COLUMNS // _TILE_COLUMNS, _BLOCK_DEPTH, _TILE_COLUMNS), out.dtype)
    tile = np.empty((_TILE_ROWS, _TILE_COLUMNS), out.dtype)
    for b in range(batch):
        for k in range(0, x.shape[2], _BLOCK_DEPTH):
            depth = min(_BLOCK_DEPTH, x.shape[2] - k)
            for j in range(0, columns, _BLOCK_COLUMNS):
                _fill_panels(right, y[b, k : k + depth, j : j + _BLOCK_COLUMNS])
                for i in range(0, rows, _BLOCK_ROWS):
                    _fill_panels(left, x[b, i : i + _BLOCK_ROWS, k : k + depth].T)
                    block = out[b, i : i + _BLOCK_ROWS, j : j + _BLOCK_COLUMNS]
                    for column in range(0, block.shape[1], _TILE_COLUMNS):
                        for row in range(0, block.shape[0], _TILE_ROWS):
                            _multiply_panels(
                                tile, left[row // _TILE_ROWS], right[column // _TILE_COLUMNS], depth
                            )
                            target = block[row : row + _TILE_ROWS, column : column + _TILE_COLUMNS]
                            for r in range(target.shape[0]):
                                for c in range(target.shape[1]):
                                    target[r, c] += tile[r, c]
