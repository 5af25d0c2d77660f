"""The workloads keep within their ceilings, and the cases that other frameworks get wrong come out right."""

import json
from pathlib import Path

import jax
import pytest

import spu_kernels as sk
from benchmarks import yardstick
from benchmarks.yardstick.cases import CASES
from benchmarks.yardstick.workloads import WORKLOADS
from tests import fixed
from tests.fixed import assert_matches_jax, run_securely
from tests.support import assert_close

CEILINGS = json.loads(Path(yardstick.__file__).with_name("round_ceilings.json").read_text())
BEYOND_64_BITS = ["product_overflow", "divide_by_small_or_negative"]
ORDINARY = [name for name in CASES if name not in (*BEYOND_64_BITS, "product_underflow", "while_secret")]

pytestmark = pytest.mark.filterwarnings("error::spu_kernels.PrecisionWarning")


@pytest.mark.parametrize("name", WORKLOADS)
@pytest.mark.slow
def test_a_workload_is_right_and_within_its_ceiling(name):
    function, args = WORKLOADS[name]()
    function = jax.jit(function)
    assert fixed.cost(function, *args).rounds <= CEILINGS[name]
    assert_close(run_securely(function, *args), function(*args))


@pytest.mark.parametrize("name", ORDINARY)
@pytest.mark.slow
def test_a_case_gives_jaxs_answer_with_and_without_the_check(name):
    function, args, *_ = CASES[name]
    expected = jax.jit(function)(*args)
    for check in (True, False):
        assert_close(run_securely(function, *args, check=check), expected)


@pytest.mark.parametrize("name", BEYOND_64_BITS)
def test_a_case_beyond_the_range_raises_and_fits_the_wide_ring(name):
    function, args, *_ = CASES[name]
    with pytest.raises(sk.RangeError, match='numbers="float"'):
        fixed.secure(function)(*args)
    assert_matches_jax(function, *args, ring=128)


def test_the_underflow_warns():
    function, args, *_ = CASES["product_underflow"]
    with pytest.warns(sk.PrecisionWarning):
        fixed.secure(function)(*args)


def test_the_secret_loop_is_refused_unless_bounded():
    function, args, *_ = CASES["while_secret"]
    with pytest.raises(sk.UnsupportedError, match="max_loop_steps"):
        fixed.secure(function)(*args)
    assert_matches_jax(function, *args, max_loop_steps=8)
