import jax
import numpy as np
import pytest
from jax.scipy import special

from tests.fixed import assert_matches_jax

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("name", ["i0e", "i1e", "erfcx", "log_ndtr", "dawsn", "fresnel"])
def test_functions_that_change_formula_on_the_way_out(name):
    if name != "i0e" and jax.__version_info__ < (0, 10):
        pytest.skip("this version of JAX lacks the function, or does not name it in a jaxpr")
    x = np.float32([*np.arange(-3 if name == "erfcx" else -20, 20, 1 / 8), 100, 300.5])
    x = x[(x < 9) | (x > 9.5)]  # in between, JAX's own erfcx underflows to zero
    assert_matches_jax(getattr(special, name), x, rtol=2e-4, atol=1e-4)


def test_vmap_may_move_axes():
    def functions(x):
        return jax.vmap(special.log_ndtr, 1)(x), jax.vmap(jax.numpy.logaddexp, (0, None))(x[0], x[1])

    assert_matches_jax(functions, np.float32([[-1, 0.5], [2, -2.5]]))


def test_polygamma_and_zeta():
    order, x = np.meshgrid(np.int32([0, 1, 2, 5]), np.float32([0.25, 0.5, 1, 2.5, 9, 40, 1000]))

    def functions(order, x):
        derivative = jax.grad(lambda x: special.digamma(x).sum())(x)
        return special.polygamma(order, x), special.zeta(order + 1.5, x), derivative

    assert_matches_jax(functions, order, x, rtol=2e-4, atol=1e-4)
