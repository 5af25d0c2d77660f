"""Piecewise polynomials, fitted to a NumPy function and quantised for a ring."""

import functools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

LOOK_UP_BITS = 40  # the most that one look-up gives: beyond it a fit is for Horner's rule, which loses none
_ROWS = 64, 128, 256  # whole words of bits, and an index of one byte
_MAX_DEGREE = 9  # bounds the search
_NODES = np.cos(np.linspace(0, np.pi, 24))  # Chebyshev's, on which least squares is nearly minimax
_KEPT_BITS = 9  # past the accuracy asked for. The rest could differ between parties' maths libraries.


class Curve(NamedTuple):
    """A smooth function from `low` to `high`."""

    function: Callable[[np.ndarray], np.ndarray]
    low: float
    high: float
    periodic: bool = False  # with a period of high - low, which is a power of two
    mantissa: bool = False  # never asked for between -1 and 1
    relative: bool = False  # errors count in proportion to the value
    rows: int = 0  # of its table, if it is to have more than the usual


class Fit(NamedTuple):
    """Row i is a polynomial in x 2^segment_bits - i, from -1 to 1: a segment on each side of its centre."""

    coefficients: np.ndarray  # [row, power]; rows wrap around
    segment_bits: int
    least: float
    greatest: float
    scale: int  # of the polynomial's value
    coefficient_bits: int
    mask_bits: int
    error: float


@functools.lru_cache(256)
def fit(curve: Curve, bits: int, ring_bits: int, row_bits: float, headroom: float) -> Fit:
    """The cheapest fit to within 2^-bits or, if the ring is too small for that, nearly the best there is.

    Each row of the table costs `row_bits`. There is room to add numbers up to `headroom` to the value.
    """
    fits = [
        each
        for rows in ([curve.rows] if curve.rows else _ROWS)
        for each in _fits(curve, rows, bits, ring_bits, headroom)
    ]
    tolerance = max(2.0**-bits, 1.5 * min(each.error for each in fits))

    def cost(candidate: Fit) -> float:
        rows, terms = candidate.coefficients.shape
        return rows * row_bits + terms * 3 * ring_bits

    return min((each for each in fits if each.error <= tolerance), key=cost)


def _segments(curve: Curve, rows: int) -> tuple[int, np.ndarray, np.ndarray]:
    """The finest grid that fits in the rows, its centres, and the offsets at which to fit each."""
    segment_bits = math.floor(math.log2(rows / (curve.high - curve.low)))
    while True:
        first, last = math.floor(curve.low * 2**segment_bits), math.ceil(curve.high * 2**segment_bits)
        if curve.periodic or last - first < rows:
            break
        segment_bits -= 1
    centres = np.arange(first, last + 1 - curve.periodic)
    if curve.mantissa:
        centres = centres[np.abs(centres) >= 2**segment_bits]
    has_left, has_right = (np.isin(centres + side, centres)[:, None] | curve.periodic for side in (-1, 1))
    return segment_bits, centres, (_NODES + 1) / 2 * has_right + (_NODES - 1) / 2 * has_left


def _fits(curve: Curve, rows: int, bits: int, ring_bits: int, headroom: float) -> Iterator[Fit]:
    """Of rising degree. Each is exact at the centres, so that round numbers give round answers."""
    segment_bits, centres, offsets = _segments(curve, rows)
    constants = curve.function(centres / 2**segment_bits)
    values = curve.function((centres[:, None] + offsets) / 2**segment_bits)
    rises = values - constants[:, None]
    weights = 1 / np.abs(values).min(1) if curve.relative else np.ones(len(centres))
    scale = ring_bits - 2 - math.frexp(1.01 * np.abs(values).max() + headroom)[1]
    kinds, kind_of = np.unique(offsets, axis=0, return_inverse=True)  # only the ends are special
    for degree in range(1, _MAX_DEGREE + 1):
        bases = kinds[:, :, None] ** np.arange(1, degree + 1)
        slopes = np.einsum("sdn,sn->sd", np.linalg.pinv(bases)[kind_of.ravel()], rises)
        misses = np.einsum("snd,sd->sn", bases[kind_of.ravel()], slopes) - rises
        approximation = (np.abs(misses).max(1) * weights).max()
        rounding, coefficient_bits, mask_bits = _share_out(scale, np.abs(slopes), weights)

        table = np.zeros((rows, degree + 1))
        table[centres % rows] = np.column_stack([constants, slopes])
        table = np.ldexp(np.rint(np.ldexp(table, bits + _KEPT_BITS)), -bits - _KEPT_BITS)
        rounding *= bits <= LOOK_UP_BITS
        error = approximation + rounding
        yield Fit(table, segment_bits, values.min(), values.max(), scale, coefficient_bits, mask_bits, error)
        if error <= 2.0**-bits or approximation < rounding / 4:
            return


def _share_out(scale: int, slopes: np.ndarray, weights: np.ndarray) -> tuple[float, int, int]:
    """A term is a coefficient times powers of two fractions, and their places add up to `scale`.

    Returns the error of the best split, and the places of the coefficients and of the mask's powers.
    """
    degree = slopes.shape[1]
    in_mask = (slopes.sum(1) * weights).max()
    in_known = ((slopes * (2.0 ** np.arange(1, degree + 1) - 2)).sum(1) * weights).max()
    power_bits, mask_bits = np.mgrid[8 : min(scale, 63), 4:62]
    errors = (
        degree * weights.max() * 2.0 ** (power_bits - scale)
        + in_mask * 2.0**-mask_bits
        + in_known * 2.0 ** (mask_bits - power_bits)
    )
    best = np.argmin(np.where(mask_bits <= power_bits, errors, np.inf))
    return errors.flat[best] / 2, scale - int(power_bits.flat[best]), int(mask_bits.flat[best])
