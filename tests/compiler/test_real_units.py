"""Ordinary programs on dollars, seconds and probabilities."""

import re
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import spu_kernels as sk
from benchmarks.yardstick import cases
from benchmarks.yardstick.real_units import CASES, agrees, table
from benchmarks.yardstick.workloads import WORKLOADS
from spu_kernels.versions import enable_x64
from tests.support import assert_close, assert_matches_jax

pytestmark = pytest.mark.slow
every_case = pytest.mark.parametrize("name", CASES)


@every_case
def test_the_default_gives_jaxs_answer(name):
    function, args, _ = CASES[name]
    assert agrees(sk.secure(function, check=False)(*args), function, args)


def complaint(function, args, **options):
    """What the check says; if nothing, the result is within 2% of its largest entry."""
    with warnings.catch_warnings():
        warnings.simplefilter("error", sk.PrecisionWarning)
        try:
            got = sk.secure(function, **{"numbers": "fixed"} | options)(*args)
        except (sk.RangeError, sk.PrecisionWarning) as error:
            return str(error)
    with enable_x64(True):
        wanted = function(*(jnp.asarray(x, float if x.dtype.kind == "f" else None) for x in args))
    for own, right in zip(jax.tree.leaves(got), map(np.float64, jax.tree.leaves(wanted))):
        assert abs(own - right).max() <= 0.02 * abs(right).max()
    return ""


@every_case
def test_fixed_point_is_right_or_gives_advice_that_works(name):
    function, args, _ = CASES[name]
    message = complaint(function, args)
    assert not message or 'numbers="float"' in message
    for option, value in re.findall(r'(numbers|ring|fraction_bits)="?(\w+)', message):
        assert not complaint(function, args, **{option: int(value) if value.isdigit() else value})


@pytest.mark.parametrize("numbers", ["fixed", pytest.param("float", marks=pytest.mark.thorough)])
def test_singular_values_of_columns_in_different_units(numbers):
    assert_matches_jax(lambda x: jnp.linalg.svd(x, compute_uv=False), table[:300], rtol=5e-3, numbers=numbers)


@pytest.mark.parametrize("name", [name for name in cases.CASES if name != "while_secret"])
def test_the_hard_cases_in_floats(name):
    function, args, *_ = cases.CASES[name]
    assert_matches_jax(function, *args, check=False)


@pytest.mark.parametrize("name", WORKLOADS)
def test_the_workloads_in_floats(name):
    function, args = WORKLOADS[name]()
    assert_close(sk.secure(function, check=False)(*args), jax.jit(function)(*args))
