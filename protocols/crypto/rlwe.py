"""Additively homomorphic encryption from RLWE (Brakerski, 2012; Fan and Vercauteren, 2012), with flooding.

A ciphertext is [2, prime, N], the values of a and b, where b + as = qm/t + noise. Its owner sends b alone,
since a comes from a public seed. The other party multiplies by its own plaintexts, and sends a *reply*, which
tells nothing but its message. docs/two-party.md has the bounds on the noise.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from protocols.crypto import flooding, parameters, simd
from protocols.crypto.parameters import ERROR_BOUND, MOST_MERGED, SLOT_PRIME_BITS
from protocols.crypto.polynomials import Basis, NarrowBasis, primes_below, wide_sum
from protocols.crypto.symmetric import Stream
from protocols.ring import RING64, RING128
from protocols.ring.compiler import elementwise

_PIECE_BYTES = 4  # of a reply's a: times the secret, such a piece fits a prime
STEPS = tuple(1 << level for level in range(MOST_MERGED.bit_length() - 1))  # of merging


class PublicKeys(NamedTuple):
    zero: np.ndarray  # an encryption of it
    galois: dict[int, np.ndarray]  # by step: [prime, 2, prime, N]


SecretKey = np.ndarray  # the values of s


@elementwise("int64(uint64)")
def _binomial(random: np.uint64) -> int:
    total = 0
    for bit in range(2 * ERROR_BOUND):
        total += np.int64(random >> np.uint64(bit) & np.uint64(1))  # type: ignore[assignment]
    return total - ERROR_BOUND


def _ternary(random: np.ndarray) -> np.ndarray:
    return RING64.multiply_high(random, RING64.constant(3)).astype(np.int64) - 1


def _bytes(words: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(words).view(np.uint8).reshape(*words.shape[:-1], -1)


def _words(data: np.ndarray, count: int) -> np.ndarray:
    """Bytes [..., n] as so many words, with zeros above."""
    padded = np.zeros((*data.shape[:-1], 8 * count), np.uint8)
    padded[..., : data.shape[-1]] = data
    return padded.view(np.uint64)


def _whole_words(size: int) -> int:
    return -(-size // 8)


class Scheme:
    """For the ring of so many bits. The plaintext modulus t is 2^bits, or a slot prime."""

    def __init__(self, bits: int) -> None:
        self.bits, (self.degree, primes, slot_primes) = bits, parameters.LATTICES[bits]
        self.basis, self._first = NarrowBasis(self.degree, primes), NarrowBasis(self.degree, 1)
        self.slots = [
            Basis(self.degree, [t]) for t in primes_below(SLOT_PRIME_BITS, self.degree, slot_primes)
        ]
        self._limbs = bits // 32 + 2  # of a fraction of q
        self._one = 1 << 64 * self._limbs
        self.fresh_words = primes * self.degree * simd.BITS // 64
        self.key_count = 1 + len(STEPS) * primes

    def _error(self, private: Stream, *shape: int) -> np.ndarray:
        return self.basis.small(_binomial(private.words(*shape, self.degree)))

    def secret_key(self, seed: np.ndarray) -> SecretKey:
        return self.basis.transform(self.basis.small(_ternary(Stream(seed, "secret").words(self.degree))))

    def _seal(self, key: SecretKey, values: np.ndarray, public: Stream) -> np.ndarray:
        """b, packed."""
        b = self.basis.subtract(values, self.basis.multiply(self.basis.uniform(public), key))
        return simd.pack(np.empty(self.fresh_words, np.uint64), b.reshape(-1))

    def encrypt(
        self, key: SecretKey, message: np.ndarray, t: int, private: Stream, public: Stream
    ) -> np.ndarray:
        """Coefficients [limb, N] below t. The floor of qm/t is -(qm mod t)/t modulo q.

        It is rounded to nearest, since the errors of floors would pile up in a long dot product.
        """
        q, basis = self.basis.modulus, self.basis
        if t % 2:
            rest = next(each for each in self.slots if each.modulus == t).scale(message, q)
        else:
            rest = wide_sum(message, [q << 64 * i for i in range(len(message))], len(message)).T
        scaled = basis.combination(rest, [-pow(t, -1, q) << 64 * i for i in range(len(rest))])
        rounds_up = rest[-1] > np.uint64((t - 1 >> 64 * (len(rest) - 1)) // 2)
        error = basis.small(_binomial(private.words(self.degree)) + rounds_up)
        return self._seal(key, basis.transform(basis.add(scaled, error)), public)

    def ciphertext(self, words: np.ndarray, public: Stream) -> np.ndarray:
        both = np.empty((2, len(self.basis.primes), self.degree), np.uint64)
        both[0] = self.basis.uniform(public)
        simd.unpack(both[1].reshape(-1), words)
        return both

    def make_keys(self, key: SecretKey, private: Stream, public: Stream) -> np.ndarray:
        """An encryption of zero; and for each step and prime, of s(X^k) modulo that prime and 0 elsewhere."""
        basis = self.basis
        values = basis.transform(self._error(private, self.key_count))
        for own, step in zip(values[1:].reshape(len(STEPS), -1, *values.shape[1:]), STEPS):
            substituted = key[:, basis.substitution(self.degree // step + 1)]
            own[:] = basis.add(own, np.eye(len(own), dtype=np.uint64)[..., None] * substituted)
        return np.stack([self._seal(key, each, public) for each in values])

    def read_keys(self, words: np.ndarray, public: Stream) -> PublicKeys:
        keys = np.stack([self.ciphertext(each, public) for each in words])
        return PublicKeys(keys[0], dict(zip(STEPS, np.split(keys[1:], len(STEPS)))))

    def plaintext(self, limbs: np.ndarray) -> np.ndarray:
        """The values of polynomials whose low coefficients are [..., limb, a power of two]."""
        return self.basis.transform(
            self.basis.combination(limbs, [1 << 64 * i for i in range(limbs.shape[-2])])
        )

    def merge(self, keys: PublicKeys, ciphertexts: Sequence[np.ndarray], width: int) -> np.ndarray:
        """The coefficients of each at the multiples of `width`, the i-th moved up by i, times `width`.

        This is the packing of Chen, Dai, Kim and Song (ACNS 2021), as BumbleBee (NDSS 2025) uses it.
        """
        basis = self.basis
        while (width := width // 2) > 0:
            merged = []
            for index, even in enumerate(ciphertexts[:width]):
                total = difference = even
                if index + width < len(ciphertexts):
                    odd = basis.multiply(ciphertexts[index + width], basis.monomial(width))
                    total, difference = basis.add(even, odd), basis.subtract(even, odd)
                merged.append(basis.add(total, self._substituted(keys, difference, width)))
            ciphertexts = merged
        return ciphertexts[0]

    def _substituted(self, keys: PublicKeys, ciphertext: np.ndarray, step: int) -> np.ndarray:
        """With the coefficients at the odd multiples of `step` negated, and those at the even ones kept."""
        basis = self.basis
        a, b = np.take(ciphertext, basis.substitution(self.degree // step + 1), -1)
        digits = np.repeat(basis.coefficients(a)[:, None], len(a), 1)
        result = basis.dot(keys.galois[step], basis.transform(digits))
        result[1] = basis.add(result[1], b)
        return result

    def _reply_bytes(self, t: int) -> tuple[int, int]:
        """Of a coefficient of a, and of b."""
        whole = _whole_words((t - 1).bit_length())
        return whole + 2, whole + 1

    def reply_words(self, t: int, outputs: int) -> int:
        of_a, of_b = self._reply_bytes(t)
        return _whole_words(of_a * self.degree + of_b * outputs)

    def reply(
        self,
        keys: PublicKeys,
        ciphertext: np.ndarray,
        t: int,
        places: np.ndarray,
        mask: np.ndarray,
        private: Stream,
    ) -> np.ndarray:
        """What decrypts to the coefficients at `places` plus a mask [limb, place], in fractions of q."""
        basis, q, (of_a, of_b) = self.basis, self.basis.modulus, self._reply_bytes(t)
        a, b = self._with_new_zero(keys, ciphertext, private)
        # x / q is the sum of these residues over their primes, modulo 1.
        inverse = pow(sum(q // p for p in basis.primes), -1, q)
        a, b = basis.scale(a, inverse), basis.scale(b[:, places], inverse)
        weights = [self._one // p for p in basis.primes]
        noise, noise_weights = flooding.flood(private, self.flood_bits(t), len(places))
        b_weights = [*weights, *((self._one << 64 * i) // t for i in range(len(mask))), *noise_weights]
        a, b = (
            wide_sum(a, weights, self._limbs),
            wide_sum(np.vstack([b, mask, noise]), b_weights, self._limbs),
        )
        data = np.concatenate([_bytes(a)[:, -of_a:].ravel(), _bytes(b)[:, -of_b:].ravel()])
        return _words(data, self.reply_words(t, len(places)))

    def _with_new_zero(self, keys: PublicKeys, ciphertext: np.ndarray, private: Stream) -> np.ndarray:
        """As coefficients. Otherwise a would be the owner's own a times the other party's plaintext."""
        basis = self.basis
        blind = basis.transform(basis.small(_ternary(private.words(self.degree))))
        return basis.add(
            basis.coefficients(basis.add(ciphertext, basis.multiply(keys.zero, blind))),
            self._error(private, 2),
        )

    def flood_bits(self, t: int) -> int:
        """A flood spans so many bits of a fraction of q: half a step of the message."""
        return 64 * self._limbs - (t - 1).bit_length() - 1

    def phase(self, key: SecretKey, words: np.ndarray, t: int, places: np.ndarray) -> np.ndarray:
        """[place, limb]: (b + as) / q of a reply, plus a quarter of a step."""
        (of_a, of_b), narrow, data = self._reply_bytes(t), self._first, words.view(np.uint8)
        a = data[: of_a * self.degree].reshape(-1, of_a)
        b = _words(data[a.size :][: of_b * len(places)].reshape(-1, of_b), _whole_words(of_b)).T
        starts = range(0, of_a, _PIECE_BYTES)
        pieces = np.stack([_words(a[:, start : start + _PIECE_BYTES], 1).T for start in starts])
        products = narrow.coefficients(narrow.multiply(narrow.transform(pieces), key[:1]))[..., places]
        offset = narrow.modulus // 2  # so that none is negative
        weights = [self._one >> 8 * (of_a - start) for start in starts]
        constant = (self._one >> (t - 1).bit_length() + 2) - offset * sum(weights)
        rows = np.vstack(
            [
                narrow.add(products, np.full_like(products, offset))[:, 0],
                b,
                np.ones((1, len(places)), np.uint64),
            ]
        )
        weights += [*(self._one >> 8 * of_b << 64 * i for i in range(len(b))), constant]
        return wide_sum(rows, weights, self._limbs)

    def decrypt(self, key: SecretKey, words: np.ndarray, t: int, places: np.ndarray) -> np.ndarray:
        """[limb, place]"""
        phase = self.phase(key, words, t, places)
        if t % 2 == 0:
            return phase[:, -self.bits // 64 :].T
        fraction = np.ascontiguousarray(phase[:, -2:]).view(RING128.dtype).T
        return RING128.low_word(RING128.multiply_high(fraction, RING128.constant(t)))


scheme = functools.cache(Scheme)
