"""Polynomials modulo X^N + 1 and a product of primes, as uint64 [..., prime, N].

The transforms here are Harvey's (2014), with Shoup's products by constants, in plain 64-bit arithmetic.
Narrower primes have the faster ones of `simd`.
"""

import functools
import math
from collections.abc import Sequence

import numpy as np

from protocols.crypto import simd
from protocols.crypto.symmetric import Stream
from protocols.ring.compiler import inlined, kernel
from protocols.ring.scalars import add, high, low, multiply, widen

_WITNESSES = 2, 3, 5, 7, 11, 13, 17, 19, 23, 29, 31, 37  # with these, Miller and Rabin decide any 64 bits


def _is_prime(n: int) -> bool:
    twos = ((n - 1) & (1 - n)).bit_length() - 1
    powers = ([pow(a, (n - 1) >> shift, n) for shift in range(1, twos + 1)] for a in _WITNESSES)
    return all(each[-1] == 1 or n - 1 in each for each in powers)


def primes_below(bits: int, degree: int, count: int) -> tuple[int, ...]:
    """The largest that are 1 modulo twice the degree."""
    candidates = filter(_is_prime, range((1 << bits) + 1 - 2 * degree, 0, -2 * degree))
    return tuple(next(candidates) for _ in range(count))


def _with_quotients(constants: Sequence[Sequence[int]], primes: Sequence[int]) -> np.ndarray:
    """[prime, constant, 2]: each with the quotient that Shoup's product needs."""
    return np.array(
        [[(c % p, (c % p << 64) // p) for c in row] for row, p in zip(constants, primes)], np.uint64
    )


class Basis:
    """Residues are below their primes, which have at most 62 bits, so that four times one fits a word."""

    def __init__(self, degree: int, primes: Sequence[int]) -> None:
        self.degree, self.primes, self.modulus = degree, primes, math.prod(primes)
        self._primes, bits = np.array(primes, np.uint64), degree.bit_length() - 1
        self._reversed = [int(f"{i:0{bits}b}"[::-1], 2) for i in range(degree)]
        powers = [self._powers_of_a_root(p) for p in primes]
        self._forward = _with_quotients([[row[i] for i in self._reversed] for row in powers], primes)
        self._backward = _with_quotients([[row[-i] for i in self._reversed] for row in powers], primes)
        self._backward[:, :1] = _with_quotients([[pow(degree, -1, p)] for p in primes], primes)

    def _powers_of_a_root(self, p: int) -> list[int]:
        roots = (pow(g, (p - 1) // (2 * self.degree), p) for g in range(2, p))
        root, powers = next(each for each in roots if pow(each, self.degree, p) == p - 1), [1]
        for _ in range(2 * self.degree - 1):
            powers.append(powers[-1] * root % p)
        return powers

    def _rows(self, x: np.ndarray) -> np.ndarray:
        return x.reshape(-1, len(self.primes), x.shape[-1])

    def transform(self, x: np.ndarray) -> np.ndarray:
        """The values at the roots, of the low coefficients given: a power of two of them, each below 2p."""
        out = np.empty((*x.shape[:-1], self.degree), np.uint64)
        _transform(self._rows(out), self._rows(np.ascontiguousarray(x)), self._forward, self._primes)
        return out

    def coefficients(self, x: np.ndarray) -> np.ndarray:
        """The inverse of `transform`."""
        out = np.array(x, order="C")
        _interpolate(self._rows(out), self._backward, self._primes)
        return out

    def combination(self, rows: np.ndarray, weights: Sequence[int]) -> np.ndarray:
        """The residues [..., prime, n] of a weighted sum of any words [..., row, n]."""
        out = np.empty((*rows.shape[:-2], len(self.primes), rows.shape[-1]), np.uint64)
        flat = np.ascontiguousarray(rows).reshape(-1, *rows.shape[-2:])
        _combine(
            self._rows(out), flat, _with_quotients([weights] * len(self.primes), self.primes), self._primes
        )
        return out

    def small(self, x: np.ndarray) -> np.ndarray:
        """The residues of small signed integers [..., n]."""
        words = x.astype(np.int64).view(np.uint64)[..., None, :]
        return np.minimum(words, words + self._primes[:, None])

    def scale(self, x: np.ndarray, factor: int) -> np.ndarray:
        out = np.empty(x.shape, np.uint64)
        factors = _with_quotients([[factor]] * len(self.primes), self.primes)
        _scale(self._rows(out), self._rows(np.ascontiguousarray(x)), factors, self._primes)
        return out

    def add(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Of two arrays of one shape."""
        return self._sum(x, y, False)

    def subtract(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        return self._sum(x, y, True)

    def _sum(self, x: np.ndarray, y: np.ndarray, negated: bool) -> np.ndarray:
        out, rows = np.empty(x.shape, np.uint64), (self._rows(np.ascontiguousarray(each)) for each in (x, y))
        _sum(self._rows(out), *rows, negated, self._primes)
        return out


class NarrowBasis(Basis):
    """Of primes just below 2^50."""

    def __init__(self, degree: int, count: int) -> None:
        super().__init__(degree, primes_below(simd.BITS, degree, count))
        self._layers = [self._by_layer(roots[..., 0]) for roots in (self._forward, self._backward)]

    def _by_layer(self, roots: np.ndarray) -> np.ndarray:
        """[prime, layer, butterfly], as floats around zero."""
        blocks, primes = (
            1 << np.arange(self.degree.bit_length() - 1)[:, None],
            self._primes[:, None].astype(float),
        )
        centred = roots - primes * (roots > primes / 2)
        return np.take(centred, blocks + np.arange(self.degree // 2) % blocks, 1)

    def transform(self, x: np.ndarray) -> np.ndarray:
        out = np.empty((*x.shape[:-1], self.degree), np.uint64)
        simd.transform(self._rows(out), self._rows(np.ascontiguousarray(x)), self._layers[0], self._primes)
        return out

    def coefficients(self, x: np.ndarray) -> np.ndarray:
        out = np.empty(x.shape, np.uint64)
        simd.interpolate(self._rows(out), self._rows(np.ascontiguousarray(x)), self._layers[1], self._primes)
        return out

    def uniform(self, public: Stream) -> np.ndarray:
        """Hardly ever is a draw refused, and that shows nothing: the stream is public."""
        while True:
            x = public.words(len(self.primes), self.degree)
            x >>= np.uint64(64 - simd.BITS)
            if (x.max(1) < self._primes).all():
                return x

    def dot(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """[part, prime, N]: the sum over k of the values x[k, part] times y[k]."""
        x, y = np.ascontiguousarray(x), np.ascontiguousarray(y)
        sums = (
            simd.dot(np.empty(x.shape[1:], np.uint64), x[k:][: simd.MOST_TERMS], y[k:], self._primes)
            for k in range(0, len(x), simd.MOST_TERMS)
        )
        return functools.reduce(self.add, sums)

    def multiply(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Values [..., prime, N] times those of one polynomial."""
        return self.dot(self._rows(x)[None], y[None]).reshape(x.shape)

    @functools.cache  # noqa: B019 - a basis lasts for the process
    def substitution(self, power: int) -> np.ndarray:
        """The order in which values become those of the polynomial in X^power."""
        order = np.array(self._reversed)
        return order[(2 * order + 1) * power % (2 * self.degree) // 2]

    @functools.cache  # noqa: B019
    def monomial(self, power: int) -> np.ndarray:
        return self.transform(self.small(np.arange(self.degree) == power))


@inlined
def _times(x: np.uint64, constant: np.uint64, quotient: np.uint64, p: np.uint64) -> np.uint64:
    """Below 2p, for any x."""
    return x * constant - high(multiply(widen(x), quotient)) * p


@inlined
def _below(x: np.uint64, bound: np.uint64) -> np.uint64:
    """Of an x below twice the bound."""
    return min(x, x - bound)


@kernel
def _transform(out: np.ndarray, x: np.ndarray, roots: np.ndarray, primes: np.ndarray) -> None:
    degree, given = np.uint64(out.shape[2]), np.uint64(x.shape[2])
    one, two = np.uint64(1), np.uint64(2)
    for row in range(len(out)):
        for index in range(len(primes)):
            p, twice, values, factors = primes[index], two * primes[index], out[row, index], roots[index]
            for place in range(degree):  # the layers that meet only zeros are copies
                values[place] = x[row, index, place & (given - one)]
            half, blocks = given >> one, degree // given
            while half > one:
                for block in range(blocks):
                    w, quotient, start = (
                        factors[blocks + block, 0],
                        factors[blocks + block, 1],
                        two * half * block,
                    )
                    for i in range(start, start + half):
                        a, b = _below(values[i], twice), _times(values[i + half], w, quotient, p)
                        values[i], values[i + half] = a + b, a + twice - b
                half, blocks = half >> one, blocks << one
            for block in range(degree >> one):
                j, w = two * block, (degree >> one) + block
                a, b = _below(values[j], twice), _below(values[j + one], twice)
                if half:
                    b = _times(b, factors[w, 0], factors[w, 1], p)
                    a, b = _below(a + b, twice), _below(a + twice - b, twice)
                values[j], values[j + one] = _below(a, p), _below(b, p)


@kernel
def _interpolate(out: np.ndarray, roots: np.ndarray, primes: np.ndarray) -> None:
    """The first of the roots is 1 / N."""
    degree, one, two = np.uint64(out.shape[2]), np.uint64(1), np.uint64(2)
    for row in range(len(out)):
        for index in range(len(primes)):
            p, twice, values, factors = primes[index], two * primes[index], out[row, index], roots[index]
            half, blocks = one, degree >> one
            while blocks:
                for block in range(blocks):
                    w, quotient, start = (
                        factors[blocks + block, 0],
                        factors[blocks + block, 1],
                        two * half * block,
                    )
                    for i in range(start, start + half):
                        a, b = values[i], values[i + half]
                        values[i], values[i + half] = (
                            _below(a + b, twice),
                            _times(a + twice - b, w, quotient, p),
                        )
                half, blocks = half << one, blocks >> one
            w, quotient = factors[0, 0], factors[0, 1]
            for i in range(degree):
                values[i] = _below(_times(values[i], w, quotient, p), p)


@kernel
def _combine(out: np.ndarray, rows: np.ndarray, weights: np.ndarray, primes: np.ndarray) -> None:
    for item in range(len(out)):
        for index in range(len(primes)):
            p, total = primes[index], out[item, index]
            total[:] = 0
            for row in range(rows.shape[1]):
                w, quotient, words = weights[index, row, 0], weights[index, row, 1], rows[item, row]
                for i in range(len(total)):
                    total[i] = _below(total[i] + _below(_times(words[i], w, quotient, p), p), p)


@kernel
def _scale(out: np.ndarray, x: np.ndarray, factors: np.ndarray, primes: np.ndarray) -> None:
    for item in range(len(out)):
        for index in range(len(primes)):
            p, w, quotient = primes[index], factors[index, 0, 0], factors[index, 0, 1]
            for i in range(out.shape[2]):
                out[item, index, i] = _below(_times(x[item, index, i], w, quotient, p), p)


@kernel
def _sum(out: np.ndarray, x: np.ndarray, y: np.ndarray, negated: bool, primes: np.ndarray) -> None:
    for item in range(len(out)):
        for index in range(len(primes)):
            p, total, left, right = primes[index], out[item, index], x[item, index], y[item, index]
            for i in range(len(total)):
                total[i] = _below(left[i] + (p - right[i] if negated else right[i]), p)


def wide_sum(rows: np.ndarray, weights: Sequence[int], limbs: int) -> np.ndarray:
    """[n, limb], lowest first: the sum of words [row, n] times their weights, modulo 2^(64 limbs)."""
    factors = np.array(
        [[weight >> 64 * i & (2**64 - 1) for i in range(limbs)] for weight in weights], np.uint64
    )
    return _wide_sum(np.empty((rows.shape[1], limbs), np.uint64), np.ascontiguousarray(rows), factors)


@kernel
def _wide_sum(out: np.ndarray, rows: np.ndarray, factors: np.ndarray) -> None:
    for i in range(len(out)):
        total = widen(np.uint64(0))
        for limb in range(out.shape[1]):
            above = widen(np.uint64(0))
            for row in range(len(rows)):
                product = multiply(widen(rows[row, i]), factors[row, limb])
                total, above = add(total, low(product)), add(above, high(product))
            out[i, limb], total = low(total), add(above, high(total))
