"""The NTT and RLWE against Python's integers, and their noise against the bounds of docs/two-party.md."""

import numpy as np
import pytest

from protocols.crypto import rlwe, slots
from protocols.crypto.parameters import ERROR_BOUND, LATTICES, SLOT_PRIME_BITS
from protocols.crypto.polynomials import Basis, NarrowBasis, primes_below, wide_sum
from protocols.crypto.symmetric import Stream
from tests.protocols.test_conformance import integers
from tests.two_party import checks, distances
from tests.two_party.checks import RINGS, MatrixProduct, centred, keys, lifted, seed, uniform

both_rings = pytest.mark.parametrize("bits", RINGS)
MOST_BITS = {8192: 218, 16384: 438}  # of q, for 128 bits of security by the HE standard


def negacyclic(x, y, modulus):
    """By Kronecker's substitution."""
    size = (2 * modulus.bit_length() + len(x).bit_length()) // 8 + 1

    def packed(polynomial):
        return int.from_bytes(b"".join(int(each).to_bytes(size, "little") for each in polynomial), "little")

    data = (packed(x) * packed(y)).to_bytes(2 * len(x) * size, "little")
    whole = np.array(
        [int.from_bytes(data[i : i + size], "little") for i in range(0, len(data), size)], object
    )
    return (whole[: len(x)] - whole[len(x) :]) % modulus


def root_mean_square(x):
    return np.sqrt(np.mean(x.astype(float) ** 2))


def residues(basis, count=None):
    return basis.combination(Stream(seed()).words(8, count or basis.degree), [1 << 64 * i for i in range(8)])


@pytest.mark.parametrize(
    "basis",
    [NarrowBasis(512, 7), NarrowBasis(8192, 4), Basis(16384, primes_below(SLOT_PRIME_BITS, 16384, 1))],
)
def test_the_transform_multiplies_polynomials(basis):
    x, largest = residues(basis), basis.small(np.full(basis.degree, -1))
    values = lifted(basis, basis.transform(x)) * lifted(basis, basis.transform(largest))
    product = basis.coefficients(np.uint64([values % p for p in basis.primes]))
    expected = negacyclic(lifted(basis, x), lifted(basis, largest), basis.modulus)
    np.testing.assert_array_equal(lifted(basis, product), expected)


@pytest.mark.parametrize("given", [1, 2, 64])
def test_a_short_polynomial_has_the_values_of_the_padded_one(given):
    basis = rlwe.scheme(64).basis
    x = residues(basis, given)
    padded = np.pad(x, [(0, 0), (0, basis.degree - given)])
    np.testing.assert_array_equal(basis.transform(x), basis.transform(padded))


def test_long_sums_of_the_largest_words_do_not_overflow():
    basis = NarrowBasis(512, 2)
    minus_one = basis.small(np.full((1300, 512), -1))
    assert (basis.dot(minus_one[:, None], minus_one) == 1300).all()
    x, y = (np.stack([residues(basis) for _ in range(600)]) for _ in range(2))
    expected = (x.astype(object) * y.astype(object)).sum(0) % np.array(basis.primes, object)[:, None]
    np.testing.assert_array_equal(basis.dot(x[:, None], y)[0], expected)
    rows, weights = np.full((9, 3), 2**64 - 1, np.uint64), [-1, *(3**200 + i for i in range(8))]
    for limbs in wide_sum(rows, weights, 4):
        assert int.from_bytes(limbs.tobytes(), "little") == sum(weights) * (2**64 - 1) % 2**256


@both_rings
def test_the_modulus_and_the_secret_are_those_of_the_standard(bits):
    scheme = rlwe.scheme(bits)
    assert scheme.basis.modulus.bit_length() <= MOST_BITS[LATTICES[bits].degree]
    secret = centred(lifted(scheme.basis, scheme.basis.coefficients(keys(bits)[0])), scheme.basis.modulus)
    np.testing.assert_allclose(np.bincount((secret + 1).astype(int)) / scheme.degree, [1 / 3] * 3, atol=0.04)


@both_rings
@pytest.mark.slow
def test_a_ciphertext_is_its_message_and_a_small_error(bits):
    scheme, nonce, message = rlwe.scheme(bits), seed(), uniform(RINGS[bits], rlwe.scheme(bits).degree)
    basis, q, (key, public) = scheme.basis, scheme.basis.modulus, keys(bits)
    words = scheme.encrypt(key, slots.limbs_of(message), 1 << bits, Stream(seed()), Stream(nonce))
    a, b = basis.coefficients(scheme.ciphertext(words, Stream(nonce)))
    secret = basis.coefficients(key)
    product = np.array([negacyclic(*each) for each in zip(a, secret, basis.primes)])
    fresh = centred(
        lifted(basis, b) + lifted(basis, product) - ((q * integers(message) >> bits - 1) + 1 >> 1), q
    )
    for error in (fresh, checks.noise(scheme, public.zero, 1, np.arange(scheme.degree))):
        assert abs(error).max() <= ERROR_BOUND and 3.05 < error.astype(float).std() < 3.45
    checks.assert_balanced(a[0, :, None] >> np.arange(50, dtype=np.uint64) & 1, "the coefficients of a")


@both_rings
@pytest.mark.parametrize("shape", [(1, 1, 1), (3, 9000, 2), (130, 70, 90), (9000, 2, 3)])
@pytest.mark.parametrize("largest", [False, True], ids=["uniform", "largest"])
def test_a_matrix_product_is_exact_and_its_noise_within_the_bound(bits, shape, largest):
    ring, (m, k, n) = RINGS[bits], shape
    x, y = uniform(ring, m, k), uniform(ring, k, n)
    if largest:
        x[:] = y[:] = ring.constant(-1)
    product = MatrixProduct(bits, x, n)
    with checks.overheard_replies() as replies:
        reply, share = product.answer(y)
    np.testing.assert_array_equal(
        integers(ring.add(product.read(reply), share)), checks.product_of(x, y, bits)
    )

    scheme, _, ciphertext, t, places, *_ = replies.call_args.args
    terms = product.plan.inner * product.plan.b * product.plan.c
    noise = abs(checks.noise(scheme, ciphertext, t, places))
    assert noise.max() <= (22 * terms << bits) + 2**82
    if len(noise) > 1000 and not largest:  # the mean is over uniform masks x
        assert root_mean_square(noise) <= distances.matrix_noise(scheme, product.plan, k)


@both_rings
def test_products_in_slots_are_exact_and_their_noise_within_the_bound(bits):
    ring, scheme, nonce, (secret, public) = RINGS[bits], rlwe.scheme(bits), seed(), keys(bits)
    a, b, c, d = factors = uniform(ring, 4, 2 * scheme.degree)
    factors[:, 0], factors[:, 1] = ring.constant(-1), ring.constant(0)
    query = slots.query(scheme, secret, a, b, seed(), nonce)
    with checks.overheard_replies() as replies:
        reply, share = slots.answer(scheme, ring, public, query, c, d, seed(), nonce)
    np.testing.assert_array_equal(
        integers(ring.add(slots.read(scheme, ring, secret, reply), share)),
        (integers(a) * integers(d) + integers(b) * integers(c)) % (1 << bits),
    )
    checks.assert_independent(share.view(np.uint64), "the shares")
    _, _, ciphertext, t, places, *_ = replies.call_args.args
    noise = abs(checks.noise(scheme, ciphertext, t, places))
    assert noise.max() <= 44 * scheme.degree * t
    assert root_mean_square(noise) <= distances.slot_noise(scheme, t)
    cross = integers(a) * integers(d) + integers(b) * integers(c)
    assert root_mean_square(cross - 2 ** (2 * bits - 1)) == pytest.approx(
        distances.cross_terms(bits), rel=0.05
    )
    checks.assert_masks_hide_the_products(bits)


def noise_for_the_largest_factor(rows, depth):
    """And the root mean square that it should have."""
    product = MatrixProduct(64, uniform(RINGS[64], rows, depth), 1)
    with checks.overheard_replies() as replies:
        product.answer(np.full((depth, 1), 2**64 - 1, np.uint64))
    scheme, _, ciphertext, t, places, *_ = replies.call_args.args
    return checks.noise(scheme, ciphertext, t, places), distances.matrix_noise(scheme, product.plan, depth)


def test_the_largest_factor_meets_the_bound_on_the_mean_noise():
    noise, expected = noise_for_the_largest_factor(4096, 64)
    assert root_mean_square(noise) == pytest.approx(expected, rel=0.1)


def test_rounding_errors_do_not_pile_up_in_a_long_dot_product():
    [noise], expected = noise_for_the_largest_factor(1, 1 << 18)
    assert abs(noise) < 7 * expected < 2 ** (18 + 64) / 8


@both_rings
def test_a_reply_shows_nothing_of_the_factor(bits):
    checks.assert_replies_hide_the_factor(bits)
