import subprocess
import sys
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import spu_kernels as sk
from spu_kernels.compat import CompilerOptions, FieldType, ProtocolKind, RuntimeConfig, Simulator, sim_jax
from spu_kernels.compat.settings import Settings

ABY3 = Simulator.simple(3, ProtocolKind.ABY3, FieldType.FM64)
x, y = np.array([1.5, -2.25, 3.0]), np.array([0.5, 4.0, -1.0])


@pytest.mark.parametrize(
    ("size", "protocol", "field", "parties", "kind", "ring"),
    [
        (3, "ABY3", "FM64", 3, "masked", 64),
        (3, "ABY3", "FM32", 3, "masked", 64),
        (3, "SECURENN", "FM64", 3, "masked", 64),
        (2, "SEMI2K", "FM128", 3, "masked", 128),
        (3, "SEMI2K", "FM64", 4, "masked", 64),
        (2, "CHEETAH", "FM64", 2, "two_party", 64),
        (1, "REF2K", "FM64", 3, "plain", 64),
    ],
)
def test_each_protocol_maps_and_computes(size, protocol, field, parties, kind, ring):
    simulator = Simulator.simple(size, ProtocolKind[protocol], FieldType[field])
    (names, _), options = simulator._roles, simulator._options
    assert (len(names), options["protocol"], options["ring"]) == (parties, kind, ring)
    result = sim_jax(simulator, jnp.multiply)(x, y)
    assert type(result) is np.ndarray
    np.testing.assert_allclose(result, x * y, atol=1e-4)


def test_static_arguments_keywords_and_trees():
    def function(pair, mode, repeats, *, offset):
        assert mode == "add"
        return {"total": sum(pair) * len(range(repeats)) + offset, "nothing": None}

    result = sim_jax(ABY3, function, static_argnums=(1, -1))([x, y], "add", 3, offset=2)
    assert result["nothing"] is None
    np.testing.assert_allclose(result["total"], (x + y) * 3 + 2, atol=1e-4)
    assert sim_jax(ABY3, lambda count, a: a[:count], static_argnums=0)(2, np.arange(5)).tolist() == [0, 1]
    with pytest.raises(sk.ConfigError, match="static_argnums"):
        sim_jax(ABY3, jnp.add, static_argnums=2)(x, y)


def test_arguments_are_rounded_to_the_configured_precision():
    config = RuntimeConfig(protocol=ProtocolKind.ABY3, field=FieldType.FM64)
    config.fxp_fraction_bits = 10
    assert sim_jax(Simulator(3, RuntimeConfig(config)), lambda a: a)(1 + 2**-12) == 1


def test_an_overflow_or_a_vanished_divisor_is_an_error():
    for function, x in ((jnp.square, 2.0**14), (lambda x: 1 / (x * x), 0.0), (lambda x: x / (x * 1e-9), 2.0)):
        with warnings.catch_warnings(), pytest.raises(sk.RangeError, match=r'withheld.*numbers="float"'):
            warnings.simplefilter("error")
            sim_jax(ABY3, function)(np.array([x]))


def test_an_argument_outside_its_domain_only_warns():
    with pytest.warns(sk.PrecisionWarning, match="negative number"):
        assert sim_jax(ABY3, jnp.sqrt)(np.array([4.0, -1.0]))[0] == pytest.approx(2, abs=1e-4)


def test_zero_by_zero_spoils_its_own_entry_alone():
    def shuffled_means(sums, counts, order):
        means = sums / counts
        return jax.lax.sort([order, 2 * means], num_keys=1)[1], means.sum(), jnp.nan_to_num(means)

    sums, counts = np.array([3.0, 0.0]), np.array([2.0, 0.0])
    means, total, cleaned = sim_jax(ABY3, shuffled_means)(sums, counts, np.array([2, 1]))
    np.testing.assert_allclose([*means, total, *cleaned], [np.nan, 3, 1.5, 1.5, 0], atol=1e-4)
    with pytest.raises(sk.RangeError, match="divisor is zero"):
        sim_jax(Simulator.simple(3, ProtocolKind.ABY3, FieldType.FM64, check=True), jnp.divide)(sums, counts)


@jax.tree_util.register_pytree_node_class
class Estimator:
    """Like sf-sml's, it forgets its starting point when it is rebuilt with a fit."""

    def __init__(self, start, fit=None):
        self.start, self.fit = start if fit is None else None, fit

    def tree_flatten(self):
        return (self.start, self.fit), None

    @classmethod
    def tree_unflatten(cls, _, children):
        return cls(*children)


def test_a_model_whose_constructor_drops_leaves():
    def train(model):
        model.fit = model.start + 1
        return model

    np.testing.assert_array_equal(sim_jax(ABY3, train)(Estimator(x)).fit, x + 1)


def test_pphlo_shows_the_last_program():
    function = sim_jax(ABY3, jnp.subtract)
    function(x, y)
    assert "sub" in function.pphlo


def test_json_keys_and_enums_arrive_in_any_of_spus_spellings():
    expected = Settings(ProtocolKind.ABY3, FieldType.FM128, 30, ("cheetah_2pc_config",))
    snake = {"protocol": "ABY3", "field": "FM128", "fxp_fraction_bits": 30, "cheetah_2pc_config": {}}
    camel = {"protocol": 3, "field": FieldType.FM128, "fxpFractionBits": "30", "cheetah2pcConfig": {}}
    assert Settings.read(snake) == Settings.read(camel) == expected


def test_tuning_keys_get_one_notice():
    config = RuntimeConfig(ProtocolKind.ABY3, FieldType.FM64)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        sim_jax(Simulator(3, config), jnp.add, copts=CompilerOptions())
    config.fxp_exp_mode = RuntimeConfig.ExpMode.EXP_PADE
    config.enable_hal_profile = True
    with pytest.warns(UserWarning, match="enable_hal_profile, fxp_exp_mode") as notices:
        Simulator(3, config)
    assert len(notices) == 1
    with pytest.warns(UserWarning, match="disable_div_sqrt_rewrite"):
        sim_jax(ABY3, jnp.add, copts=CompilerOptions(disable_div_sqrt_rewrite=True))


@pytest.mark.parametrize(
    ("size", "config", "message"),
    [
        (3, {"protocol": "ABY3", "field": "FM64", "fxp_fraction_bit": 9}, "did you mean `fxp_fraction_bits`"),
        (3, {"protocol": "ABY3", "field": "FM64", "fxp_fraction_bits": 1.5}, "whole number"),
        (3, {"protocol": "SWIFT", "field": "FM64"}, "`protocol` must be one of"),
        (3, {"protocol": "ABY3"}, "`field` must be one of"),
        (3, RuntimeConfig(), "`protocol` must be one of"),
        (3, "ABY3", "expected a RuntimeConfig"),
        (2, {"protocol": "ABY3", "field": "FM64"}, "ABY3 takes 3 parties"),
        (1, {"protocol": "SEMI2K", "field": "FM64"}, "2 or more"),
    ],
)
def test_a_wrong_configuration_is_refused(size, config, message):
    with pytest.raises(sk.ConfigError, match=message):
        Simulator(size, config)


def test_a_misspelt_attribute_is_refused():
    with pytest.raises(sk.ConfigError, match="enable_hal_profile"):
        RuntimeConfig().enable_hal_profil = True
    with pytest.raises(sk.ConfigError, match="unknown key `fast`"):
        CompilerOptions(fast=True)


def test_spu_is_not_imported():
    script = "import sys, spu_kernels.compat; sys.exit('spu' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
