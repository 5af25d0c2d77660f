"""The cases on which MPC frameworks go wrong, between three parties over gRPC."""

import itertools

import jax
import pytest

import spu_kernels as sk
from benchmarks.yardstick.cases import CASES
from tests.deploy.parties import NAMES, in_threads, new_cluster
from tests.support import assert_close

pytestmark = pytest.mark.slow

# Fixed point's defaults cannot run these, as a simulation says. They get the options that it recommends.
_PRECISE = {"ring": 128, "fraction_bits": 40}
OPTIONS = {
    "product_overflow": {"ring": 128},
    "product_underflow": _PRECISE,
    "divide_by_small_or_negative": _PRECISE,
    "while_secret": {"max_loop_steps": 20},
}


@pytest.mark.parametrize("name", CASES)
@pytest.mark.one_in(2)
def test_real_parties_give_jaxs_answer(name):
    function, args, *_ = CASES[name]
    cluster = new_cluster()

    def play(party):
        with sk.connect(cluster, party=party, numbers="fixed", **OPTIONS.get(name, {})) as mpc:
            owners = itertools.cycle(NAMES)
            shared = [mpc.input(next(owners), lambda arg=arg: arg, like=arg) for arg in args]
            return mpc.reveal(mpc.run(function, *shared))

    for result in in_threads(play):
        if isinstance(result, BaseException):
            raise result
        assert_close(result, jax.jit(function)(*args))
