"""Direct checks of the cryptography, whose faults would leave every answer right."""

import functools
import math
import os
from unittest import mock

import numpy as np

from protocols.costs import NETWORKS
from protocols.crypto import matrices, rlwe, slots
from protocols.crypto.symmetric import SEED_SHAPE, Stream
from protocols.ring import RING64, RING128
from protocols.runtime import Graph, Program
from protocols.transports.simulator import Simulator
from protocols.two_party import TwoParty
from protocols.two_party.pair import Pair
from protocols.two_party.transfers import Transfers
from tests.privacy.structure import Leak
from tests.protocols.test_conformance import integers, kept

RINGS = {64: RING64, 128: RING128}


def seed():
    return np.frombuffer(os.urandom(8 * SEED_SHAPE[0]), np.uint64)


def uniform(ring, *shape):
    return Stream(seed()).words(*shape, ring.bits // 64).view(ring.dtype)[..., 0]


def transfers(layouts, sender=0):
    """The base, difference, chosen pad and choice of each request."""
    graph = Graph(2)
    source = Transfers(Pair(graph, RING64, NETWORKS["wan"]), sender)
    program = Program(graph, [], [tensor for layout in layouts for tensor in source.request(layout)])

    def converse(party):
        party.kept = kept(TwoParty, 2, RING64)[party.rank]
        return program.replay(party, [])

    held = Simulator(2, False).execute({}, converse)
    ours, theirs = held[sender], held[1 - sender]
    return [(*ours[i : i + 2], *theirs[i + 2 : i + 4]) for i in range(0, len(ours), 4)]


def assert_balanced(bits, what):
    """Each column of [sample, bit] is within seven deviations of half ones."""
    if np.abs(bits.mean(0) - 0.5).max() > 3.5 / math.sqrt(len(bits)):
        raise Leak(f"{what} are not uniform")


def assert_independent(words, what):
    """Of 64-bit words, of which even twenty million repeat with a chance of only 10^-5."""
    if len(np.unique(words)) < words.size:
        raise Leak(f"{what} repeat")
    assert_balanced(np.unpackbits(words.ravel()[: 1 << 16, None].view(np.uint8), 1), what)


def assert_pads_are_independent(base, difference):
    other = base + difference
    # Apart, because honest pads have the same difference and XOR with a chance of (3/4)^63 each.
    for relation in (base ^ other, difference):
        assert_independent(np.stack([base, other, relation]), "the pads")


@functools.cache
def keys(bits):
    scheme, nonce = rlwe.scheme(bits), seed()
    secret = scheme.secret_key(seed())
    return secret, scheme.read_keys(scheme.make_keys(secret, Stream(seed()), Stream(nonce)), Stream(nonce))


def centred(x, modulus):
    return (x + modulus // 2) % modulus - modulus // 2


def lifted(basis, residues):
    """Python's integers, from [prime, n]."""
    q = basis.modulus
    weights = [q // p * pow(q // p, -1, p) for p in basis.primes]
    return sum(row.astype(object) * weight for row, weight in zip(residues, weights)) % q


def noise(scheme, ciphertext, t, places):
    """b + as less the nearest multiple of q / t, rounded down."""
    basis, (a, b), q = scheme.basis, ciphertext, scheme.basis.modulus
    total = basis.coefficients(basis.add(b, basis.multiply(a, keys(scheme.bits)[0])))
    return centred(lifted(basis, total[:, places]) * t, q) // t


def overheard_replies():
    """Its calls have the arguments of each reply."""
    return mock.patch.object(rlwe.Scheme, "reply", autospec=True, side_effect=rlwe.Scheme.reply)


class MatrixProduct:
    """One query, which may be answered again and again."""

    def __init__(self, bits, x, columns):
        self.scheme, self.ring, self.shape, self._nonce = (
            rlwe.scheme(bits),
            RINGS[bits],
            (len(x), columns),
            seed(),
        )
        self.plan = matrices.blocking(self.scheme, NETWORKS["wan"], *x.shape, columns)
        self._setting, (self.secret, self._public) = (self.scheme, self.ring, self.plan), keys(bits)
        self._query = matrices.query(*self._setting, self.secret, x, Stream(seed()), Stream(self._nonce))

    def answer(self, y):
        streams = Stream(seed()), Stream(self._nonce)
        return matrices.answer(*self._setting, self._public, self._query, y, self.shape, *streams)

    def read(self, reply):
        return matrices.read(*self._setting, self.secret, reply, self.shape)


def assert_replies_hide_the_factor(bits):
    """All that the key's owner can see in two replies to one query, for a factor that it would know again."""
    ring, degree = RINGS[bits], rlwe.scheme(bits).degree
    product = MatrixProduct(bits, uniform(ring, degree, 1), 1)
    assert product.plan == (degree, 1, 1, 1, 1, 1)
    replies = [product.answer(ring.from_integers(np.ones((1, 1), np.uint64)))[0] for _ in range(2)]

    of_a = [reply.view(np.uint8)[: (bits // 8 + 2) * degree].reshape(degree, -1) for reply in replies]
    assert_balanced(np.unpackbits(of_a[0] ^ of_a[1], 1), "the changes in a reply's a")
    assert_independent(np.stack([product.read(reply) for reply in replies]).view(np.uint64), "the shares")
    phase = product.scheme.phase(product.secret, replies[0], 1 << bits, np.arange(degree))
    # The noise should fill the middle half of a step of the message, in the shape of a bell.
    steps = phase[:, -1 - bits // 64] / 2.0**64
    assert steps.min() > 0.2 and steps.max() < 0.8
    assert_bell(2 * steps - 0.5, "the noise of a reply is not flooded")


def assert_bell(fractions, complaint):
    """They are distributed as the mean of four uniform numbers from 0 to 1."""
    counts = np.histogram(np.clip(fractions, 0, 1), 8, (0, 1))[0]
    half = np.array([1, 15, 61, 115]) / 384
    expected = np.r_[half, half[::-1]] * len(fractions)
    if (np.abs(counts - expected) > 7 * np.sqrt(expected)).any():
        raise Leak(complaint)


def assert_masks_hide_the_products(bits):
    scheme = rlwe.scheme(bits)
    limbs, span = slots._mask(scheme, Stream(seed())), 1 << slots.mask_bits(scheme)
    masks = sum(limb.astype(object) << 64 * i for i, limb in enumerate(limbs))
    assert_bell((masks / span - 0.5).astype(float), "the products are not masked")
    assert_independent(limbs[:-1], "the masks")


def product_of(x, y, bits):
    return integers(x) @ integers(y) % (1 << bits)
