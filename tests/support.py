"""What most tests do: run a function on shares and compare it with JAX."""

import jax
import numpy as np
import pytest

import spu_kernels as sk

CONFIGURATIONS = {
    "three": {},
    "four": {"parties": ("alice", "bob", "carol", "dave"), "helper": "bob"},
    "plain": {"protocol": "plain"},
}


def every_protocol(test):
    """Its first case runs under each configuration. Its others do so only in `make test-thorough`."""
    cases = [pytest.param(options, id=name) for name, options in CONFIGURATIONS.items()]
    cases.append(pytest.param({"protocol": "four_party"}, id="four_party", marks=pytest.mark.thorough))
    return pytest.mark.every_protocol(pytest.mark.parametrize("options", cases)(test))


def grid(seed, *shape, scale=1.0, step=2.0**-10):
    """Gaussian float32 values that encode exactly. A coarse step makes ties."""
    values = np.random.default_rng(seed).standard_normal(shape) * scale
    return np.asarray(np.round(values / step) * step, np.float32)


def run_securely(function, *args, **options):
    """The revealed results, having checked that `sk.cost` foretold the traffic."""
    with sk.simulate(**options) as mpc:
        parties = mpc._engine.options.parties
        shared = [
            mpc.input(parties[i % len(parties)], lambda arg=arg: arg, like=arg) for i, arg in enumerate(args)
        ]
        before = mpc.traffic
        result = mpc.run(function, *shared)
        used, cost = mpc.traffic - before, sk.cost(function, *shared, **options)
        if not cost.estimated:
            assert (used.rounds, used.bytes) == (cost.rounds, cost.bytes)
        return mpc.reveal(result)


def assert_close(actual, expected, rtol=2e-3, atol=1e-3):
    """The same structure, shapes and dtypes; integers and booleans exactly."""
    assert jax.tree.structure(actual) == jax.tree.structure(expected)
    for got, wanted in zip(jax.tree.leaves(actual), map(np.asarray, jax.tree.leaves(expected))):
        assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype)
        if wanted.dtype.kind in "biu":
            np.testing.assert_array_equal(got, wanted)
        else:
            wide = np.complex128 if wanted.dtype.kind == "c" else np.float64
            np.testing.assert_allclose(np.asarray(got, wide), wanted.astype(wide), rtol=rtol, atol=atol)


def assert_matches_jax(function, *args, rtol=2e-3, atol=1e-3, **options):
    assert_close(run_securely(function, *args, **options), jax.jit(function)(*args), rtol, atol)
