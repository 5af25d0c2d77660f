"""A result leaves as the nearest number of its dtype, to the bit."""

import numpy as np

import spu_kernels as sk
from tests.support import every_protocol

Y, Z = np.float32([1.5, 1.75])


def factors():
    """Their products need 26 places, and lie around powers of two, at both ends of the range too."""
    steps = (1 + np.arange(-12, 13) * 2.0**-24) / Y / Z
    x = np.float32([*steps, *np.random.default_rng(0).uniform(1, 2, 40), 0, np.inf, np.nan])
    powers = np.float32(2) ** np.float32([-63, -62, 0, 63, 64])[:, None]
    return np.broadcast_arrays(np.concatenate([x, -x]) * powers, Y * powers, Z)


@every_protocol
def test_ties_go_to_even_in_every_binade(options):
    x, y, z = factors()
    half, exponent = np.frexp(x.astype(float) * y * z)
    with np.errstate(over="ignore"):
        wanted = np.ldexp(np.float32(half).astype(float), exponent)
        wanted = np.float32(np.where(np.abs(wanted) < 2.0**-126, np.copysign(0, wanted), wanted))
    product = sk.secure(lambda x, y, z: x * y * z, **options | {"numbers": "float", "check": False})
    got = product(x, y, z)
    assert np.array_equal(got, wanted, equal_nan=True)
    assert np.array_equal(np.signbit(got), np.signbit(wanted) & ~np.isnan(wanted))


def test_a_reveal_sends_at_most_350_bytes_an_element():
    """The product has as wide a significand as any result."""
    with sk.simulate(check=False) as mpc:
        y = mpc.run(lambda x: x * x * x * x, mpc.input("alice", lambda: np.full(40_000, 1.5, np.float32)))
        before = mpc.traffic
        assert (mpc.reveal(y, to="alice") == 1.5**4).all()
        assert (mpc.traffic - before).bytes <= 350 * y.size
