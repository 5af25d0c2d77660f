"""The usual entry points, for tests that mean fixed point."""

import functools

import spu_kernels as sk
from tests import support

secure = functools.partial(sk.secure, numbers="fixed")
cost = functools.partial(sk.cost, numbers="fixed")
simulate = functools.partial(sk.simulate, numbers="fixed")
run_securely = functools.partial(support.run_securely, numbers="fixed")
assert_matches_jax = functools.partial(support.assert_matches_jax, numbers="fixed")
