"""The statistical distances of docs/two-party.md, from the parameters: python -m tests.two_party.distances

A size is a root mean square, over the errors and masks of honest parties.
"""

import math

from protocols.costs import NETWORKS
from protocols.crypto import matrices, rlwe, simd, slots
from protocols.crypto.parameters import ERROR_BOUND, FLOOD_TERMS, MOST_MERGED

ERROR_VARIANCE = ERROR_BOUND / 2
SLOPE = 1  # a bound on the Hellinger distance of a shift by one, times the width of a flood's term
SLACK = 2**32  # the new encryption of zero, and the reply's arithmetic in fractions of q


def cross_terms(bits):
    """Of ab' + ba' about its mean, for uniform factors."""
    return 4**bits * math.sqrt(2 * (1 / 9 - 1 / 16))


def slot_noise(scheme, t):
    """Each of 2N terms has an error, and at worst half a unit of rounding."""
    return (math.sqrt(2 * scheme.degree * ERROR_VARIANCE) + scheme.degree) * t + SLACK


def matrix_noise(scheme, plan, depth):
    own = math.sqrt(plan.inner * plan.b * plan.c * ERROR_VARIANCE + depth / 12) * 2**scheme.bits + depth
    switch = math.sqrt(len(scheme.basis.primes) * scheme.degree * ERROR_VARIANCE) * 2**simd.BITS
    return own + (MOST_MERGED - 1) * switch + SLACK


def _distance(count, size, span):
    return SLOPE * math.sqrt(count) * size / (span / FLOOD_TERMS)


def _flood_span(scheme, t):
    return scheme.basis.modulus * 2 ** scheme.flood_bits(t) / scheme._one


def of_products(bits, count):
    scheme = rlwe.scheme(bits)
    primes = [each.modulus for each in scheme.slots]
    floods = math.hypot(*(_distance(count, slot_noise(scheme, t), _flood_span(scheme, t)) for t in primes))
    return _distance(count, cross_terms(bits), 2 ** slots.mask_bits(scheme)) + floods


def of_matrices(bits, m, k, n, count=1, network="wan"):
    """Of so many products of m by k and k by n, each with replies both ways."""
    scheme = rlwe.scheme(bits)
    plan = matrices.blocking(scheme, NETWORKS[network], m, k, n)
    coefficients = 2 * count * plan.rows * plan.a * plan.columns * plan.c
    return _distance(coefficients, matrix_noise(scheme, plan, k), _flood_span(scheme, 2**bits))


def of_any_matrices(bits, products):
    """Padding at most quadruples the results, and each product brings at most N errors to one."""
    scheme = rlwe.scheme(bits)
    widest = matrices.Blocking(1, 1, scheme.degree, 1, 1, 1)
    return _distance(2 * 4 * products, matrix_noise(scheme, widest, 1), _flood_span(scheme, 2**bits))


def of_any_run(bits, products):
    """Of so many of each kind."""
    return of_products(bits, products) + of_any_matrices(bits, products)


ROWS = {
    "A million elementwise products": lambda bits: of_products(bits, 10**6),
    "A billion": lambda bits: of_products(bits, 10**9),
    "A trillion": lambda bits: of_products(bits, 10**12),
    "A product of 4,096 by 4,096 matrices": lambda bits: of_matrices(bits, 4096, 4096, 4096),
    "A billion products within matrix products and convolutions of any shapes": lambda bits: of_any_matrices(
        bits, 10**9
    ),
    "A billion of each kind": lambda bits: of_any_run(bits, 10**9),
}


def table():
    return [
        f"| {name} | " + " | ".join(f"2^{math.ceil(math.log2(row(bits)))}" for bits in (64, 128)) + " |"
        for name, row in ROWS.items()
    ]


if __name__ == "__main__":
    print(*table(), sep="\n")
