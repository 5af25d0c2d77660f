"""Every parameter of the two-party protocol's cryptography. docs/two-party.md gives their security levels.

Estimates of attacks keep falling. A change here raises `VERSION`, which the parties compare.
"""

from typing import NamedTuple

VERSION = 2

KEY_BITS = 128  # and so many base transfers each way
EXTENSION_BITS = 4  # SoftSpokenOT's k. With 1 it is IKNP
HASHES_PER_KEY = 1 << 13  # the hash's strength is 2^127, for the secret bits of Δ, over this


class Lpn(NamedTuple):
    """Regular noise: one error in each of `trees` blocks of 2^depth samples."""

    trees: int
    dimension: int
    depth: int

    @property
    def base(self) -> int:
        """The transfers that an iteration consumes: its secret, and a choice for each level of a tree."""
        return self.dimension + self.trees * self.depth


# From emp-ot's docs/lpn-security.md, which puts the best known attacks at 144 and 141 bits.
SMALL_LPN, LARGE_LPN = Lpn(2400, 1 << 16, 9), Lpn(4200, 1 << 19, 12)
LPN_WEIGHT = 10  # entries of the secret in each sample


class Lattice(NamedTuple):
    degree: int
    primes: int  # of 50 bits, in the modulus q
    slot_primes: int  # whose product holds a sum of two products, and a mask 2^56 times as large


# By the bits of the ring. For 128 bits of security, the HE standard allows a q of 218 and of 438 bits.
LATTICES = {64: Lattice(8192, 4, 3), 128: Lattice(16384, 7, 6)}
SLOT_PRIME_BITS = 62
FLOOD_TERMS = 4  # uniform integers, whose sum is a flood or a mask
ERROR_BOUND = 21  # of a centred binomial, whose deviation is 3.24. Secrets are uniform in {-1, 0, 1}
MOST_MERGED = 16  # replies in one, for which it takes four Galois keys
