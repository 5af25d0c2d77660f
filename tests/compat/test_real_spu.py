"""Objects and primitives of the real `spu` package, where it is installed."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import spu_kernels as sk
from spu_kernels import compat
from spu_kernels.compat.settings import Settings

spu = pytest.importorskip("spu")
x = np.array([1.5, -2.25, 3.0], np.float32)


def test_configuration_objects():
    config = spu.RuntimeConfig(protocol=spu.ProtocolKind.SEMI2K, field=spu.FieldType.FM128)
    config.fxp_fraction_bits = 30
    config.sigmoid_mode = spu.RuntimeConfig.SigmoidMode.SIGMOID_REAL
    expected = Settings(compat.ProtocolKind.SEMI2K, compat.FieldType.FM128, 30, ("sigmoid_mode",))
    assert Settings.read(config) == Settings.read(compat.RuntimeConfig(config)) == expected

    simulator = compat.Simulator.simple(3, spu.ProtocolKind.ABY3, spu.FieldType.FM64)
    np.testing.assert_array_equal(compat.sim_jax(simulator, jnp.negative, copts=spu.CompilerOptions())(x), -x)


@pytest.mark.parametrize("name", ["RuntimeConfig", "CompilerOptions"])
def test_every_key_of_spus_is_known(name):
    theirs = {key for key, value in vars(getattr(spu, name)).items() if isinstance(value, property)}
    assert theirs == set(getattr(compat, name)._defaults)


def test_reveal_makes_a_loop_condition_public():
    def halve(value):
        return jax.lax.while_loop(lambda v: spu.experimental.reveal(v > 1), lambda v: v * 0.5, value)

    assert sk.secure(halve)(12.0) == pytest.approx(0.75, abs=1e-4)


@pytest.mark.skipif(not hasattr(spu.experimental, "epsilon"), reason="epsilon came with spu 0.9.5")
@pytest.mark.parametrize(("options", "bits"), [({}, 18), ({"ring": 128}, 26), ({"fraction_bits": 12}, 12)])
def test_epsilon_is_the_sessions_smallest_step(options, bits):
    assert sk.secure(lambda zero: zero + spu.experimental.epsilon(), **options)(0.0) == 2.0**-bits
    assert sk.secure(jax.jit(lambda: spu.experimental.epsilon()), **options)() == 2.0**-bits


@pytest.mark.parametrize("argument", [x, sk.public(x)], ids=["secret", "public"])
def test_the_cache_primitives_are_the_identity(argument):
    @jax.jit
    def square(value):
        cached = spu.experimental.make_cached_var(value)
        return spu.experimental.drop_cached_var(cached * cached, cached)

    np.testing.assert_allclose(sk.secure(square)(argument), x * x, atol=1e-4)
    assert sk.cost(square, argument).bytes == sk.cost(lambda value: value * value, argument).bytes
