"""Products of random elements, by RLWE on slots: the cross terms of Beaver triples.

One party encrypts its shares a and b modulo several primes. The other replies with a b' + b a' + M, which is
an integer that the primes' product holds, and whose mask M is at least 2^56 times the rest. This is as in
Rathee, Schneider and Shukla (CANS 2019).
"""

import math

import numpy as np

from protocols.crypto import flooding
from protocols.crypto.polynomials import wide_sum
from protocols.crypto.rlwe import PublicKeys, Scheme, SecretKey
from protocols.crypto.symmetric import Stream
from protocols.ring import IntegerRing


def limbs_of(x: np.ndarray) -> np.ndarray:
    """Ring elements [..., n] as words [..., limb, n]."""
    return np.ascontiguousarray(x)[..., None].view(np.uint64).swapaxes(-1, -2)


def elements_of(ring: IntegerRing, limbs: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(limbs.swapaxes(-1, -2)).view(ring.dtype)[..., 0]


def _polynomials(scheme: Scheme, limbs: np.ndarray) -> list[np.ndarray]:
    """For each slot prime, the coefficients [..., 1, N] whose slots hold these integers [..., limb, N]."""
    weights = [1 << 64 * i for i in range(limbs.shape[-2])]
    return [basis.coefficients(basis.combination(limbs, weights)) for basis in scheme.slots]


def query_shape(scheme: Scheme, count: int) -> tuple[int, ...]:
    return count, len(scheme.slots), 2, scheme.fresh_words


def reply_shape(scheme: Scheme, count: int) -> tuple[int, ...]:
    return count, len(scheme.slots), scheme.reply_words(scheme.slots[0].modulus, scheme.degree)


def query(
    scheme: Scheme, key: SecretKey, a: np.ndarray, b: np.ndarray, seed: np.ndarray, nonce: np.ndarray
) -> np.ndarray:
    """Of shares that fill a whole number of ciphertexts."""
    private, public = Stream(seed), Stream(nonce)
    pairs = np.stack([a, b]).reshape(2, -1, scheme.degree).swapaxes(0, 1)
    message = np.empty(query_shape(scheme, len(pairs)), np.uint64)
    for out, pair in zip(message, pairs):
        for own, basis, polynomials in zip(out, scheme.slots, _polynomials(scheme, limbs_of(pair))):
            own[:] = [scheme.encrypt(key, each, basis.modulus, private, public) for each in polynomials]
    return message


def answer(
    scheme: Scheme,
    ring: IntegerRing,
    keys: PublicKeys,
    message: np.ndarray,
    a: np.ndarray,
    b: np.ndarray,
    seed: np.ndarray,
    nonce: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """The reply, and this party's share of the cross terms."""
    private, public, places = Stream(seed), Stream(nonce), np.arange(scheme.degree)
    pairs = np.stack([b, a]).reshape(2, -1, scheme.degree).swapaxes(0, 1)
    replies, shares = np.empty(reply_shape(scheme, len(pairs)), np.uint64), []
    for out, queries, pair in zip(replies, message, pairs):
        mask = _mask(scheme, private)
        parts = zip(
            out, queries, scheme.slots, _polynomials(scheme, limbs_of(pair)), _polynomials(scheme, mask)
        )
        for own, fresh, basis, factors, offset in parts:
            ciphertexts = np.stack([scheme.ciphertext(each, public) for each in fresh])
            product = scheme.basis.dot(ciphertexts, scheme.plaintext(factors))
            own[:] = scheme.reply(keys, product, basis.modulus, places, offset, private)
        shares.append(elements_of(ring, mask[: ring.bits // 64]))
    return replies, ring.negate(np.concatenate(shares))


def mask_bits(scheme: Scheme) -> int:
    """A mask spans so many: about half of the primes' product."""
    return math.prod(each.modulus for each in scheme.slots).bit_length() - 1


def _mask(scheme: Scheme, private: Stream) -> np.ndarray:
    """From a quarter to three quarters of the primes' product, so that its multiple is never in doubt."""
    bits = mask_bits(scheme)
    rows, weights = flooding.flood(private, bits, scheme.degree)
    rows = np.vstack([rows, np.ones_like(rows[:1])])
    return np.ascontiguousarray(wide_sum(rows, [*weights, 1 << bits - 1], bits // 64 + 1).T)


def read(scheme: Scheme, ring: IntegerRing, key: SecretKey, replies: np.ndarray) -> np.ndarray:
    """The other share, by the Chinese remainder theorem."""
    primes, places, shares = [each.modulus for each in scheme.slots], np.arange(scheme.degree), []
    product = math.prod(primes)
    for reply in replies:
        rows = [
            basis.scale(basis.transform(scheme.decrypt(key, words, t, places)), pow(product // t, -1, t))[0]
            for basis, t, words in zip(scheme.slots, primes, reply)
        ]
        multiple = np.sum([row / t for row, t in zip(rows, primes)], 0).astype(np.uint64)
        total = wide_sum(
            np.stack([*rows, multiple]), [*(product // t for t in primes), -product], ring.bits // 64
        )
        shares.append(total.view(ring.dtype)[:, 0])
    return np.concatenate(shares)
