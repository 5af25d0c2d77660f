"""Every public function of jax.numpy, jax.lax, jax.nn and jax.scipy.special, against JAX itself."""

import importlib
import inspect

import jax
import pytest

import spu_kernels as sk
from spu_kernels.versions import Primitive
from tests.compiler.sweep import exceptions, lax_calls, numpy_calls, page
from tests.compiler.sweep.harness import MODULES, judge
from tests.support import assert_close

CALLS = [*numpy_calls.CALLS, *lax_calls.CALLS]
_ONE_IN = 24  # of the calls is made by `make test`

_REFUSALS = {
    name: f"`{primitive}`" for primitive, names in exceptions.REFUSED.items() for name in names.split()
}
_REFUSALS |= dict.fromkeys(exceptions.SECRET_LOOPS.split(), "max_loop_steps")

# JAX's functions come and go, and their signatures change.
_IS_CURRENT = jax.__version_info__[:2] == page.JAX_VERSION
written_for_this_jax = pytest.mark.skipif(
    not _IS_CURRENT, reason=f"the lists are those of JAX {page.JAX_VERSION}"
)


def marks(index, call, numbers):
    """Floats take several times as long."""
    if numbers == "fixed":
        return [pytest.mark.slow] * bool(index % _ONE_IN)
    if not index % (2 * _ONE_IN) and "linalg" not in call.title:
        return []
    is_doubtful = call.title.removeprefix("jax.") in exceptions.NARROW | exceptions.FLOATS_ONLY
    return [pytest.mark.slow] + [pytest.mark.thorough] * bool(
        (index % 12 or "linalg" in call.title) and not is_doubtful
    )


@pytest.mark.filterwarnings("error::spu_kernels.PrecisionWarning")
@pytest.mark.parametrize(
    ("call", "numbers"),
    [
        pytest.param(call, numbers, id=f"{call.title}-{numbers}", marks=marks(index, call, numbers))
        for numbers in ("fixed", "float")
        for index, call in enumerate(CALLS)
    ],
)
def test_the_answer_is_jaxs_or_a_listed_refusal(call, numbers):
    function, arrays = call.split()
    if not _IS_CURRENT:
        try:
            jax.eval_shape(function, *arrays)
        except (TypeError, ValueError, NotImplementedError):
            pytest.skip("this version of JAX has no such call")
    name = call.title.removeprefix("jax.")
    if name in _REFUSALS:
        with pytest.raises(sk.UnsupportedError, match=_REFUSALS[name] if _IS_CURRENT else None):
            sk.cost(function, *arrays, numbers=numbers)
    elif numbers == "float":
        assert_close(sk.secure(function, check=False)(*arrays), jax.jit(function)(*arrays))
    elif name in exceptions.FLOATS_ONLY:
        with pytest.raises(sk.RangeError, match='numbers="float"'):
            sk.secure(function, numbers=numbers)(*arrays)
    else:
        judge(call, narrow=name in exceptions.NARROW)


@written_for_this_jax
def test_no_public_function_is_left_out():
    public = {
        f"{module}.{name}"
        for module in MODULES
        for name, member in vars(importlib.import_module(f"jax.{module}")).items()
        if name[0].islower() and callable(member) and not inspect.isclass(member)
    }
    called = {call.title.removeprefix("jax.") for call in CALLS}
    assert public == called | set(" ".join(exceptions.NOT_CALLED.values()).split())


@written_for_this_jax
def test_the_page_has_every_primitive():
    modules = [jax.lax, jax.lax.linalg, importlib.import_module("jax.extend.core.primitives")]
    primitives = {
        each.name for module in modules for each in vars(module).values() if isinstance(each, Primitive)
    }
    assert not primitives - page.listed_primitives()


def test_the_page_is_current():
    assert page.PATH.read_text() == page.text(), "run python -m tests.compiler.sweep.page"
