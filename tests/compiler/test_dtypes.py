"""Every dtype of JAX's, weak types, empty arrays and strict promotion."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental import sparse

import spu_kernels as sk
from tests import fixed
from tests.fixed import assert_matches_jax, run_securely
from tests.privacy.views import ring_elements
from tests.support import assert_close

NARROW = [
    getattr(jnp, name) for name in ("int2", "uint2", "int4", "uint4", "int1", "uint1") if hasattr(jnp, name)
]
SMALL_FLOATS = [getattr(jnp, name) for name in dir(jnp) if name.startswith(("float4_", "float6_", "float8_"))]
INTEGERS = np.int32([9, -9, 123457, 0, 7, -8, 16])
MATRIX = np.float32([[2, 1], [1, 3]])


def wrapped(x, dtype):
    info = jnp.iinfo(dtype)
    return (x - info.min) % (1 << info.bits) + info.min


@pytest.mark.parametrize("dtype", NARROW)
def test_a_cast_to_a_narrow_integer_wraps_before_it_is_opened(dtype):
    with fixed.simulate() as mpc:
        x = mpc.input("alice", lambda: INTEGERS)
        narrow, opened = mpc.run(lambda x: (x.astype(dtype), sk.reveal(x.astype(dtype))), x)
        assert ring_elements(mpc, narrow).view(np.int64).tolist() == wrapped(INTEGERS, dtype).tolist()
        assert mpc.reveal(opened).tolist() == wrapped(INTEGERS, dtype).tolist()
        assert mpc.reveal(narrow).dtype == dtype


@pytest.mark.parametrize("dtype", [jnp.int4, jnp.uint4])
def test_narrow_arithmetic_wraps_and_real_numbers_saturate(dtype):
    def program(x, real):
        total = lax.fori_loop(0, 3, lambda _, c: lax.add(c, x), x)
        results = lax.mul(x, x), lax.lt(lax.add(x, x), x), total, real.astype(dtype)
        return [result.astype(np.int32) for result in results]

    x, real, info = wrapped(INTEGERS, dtype), np.float32([-300, -2.5, 3.75, 9, 1e5]), jnp.iinfo(dtype)
    expected = wrapped(x * x, dtype), wrapped(2 * x, dtype) < x, wrapped(4 * x, dtype)
    expected += (np.trunc(real).clip(info.min, info.max),)
    assert_close(run_securely(program, x.astype(dtype), real), [each.astype(np.int32) for each in expected])


def test_what_depends_on_a_narrow_width_is_refused():
    with pytest.raises(sk.UnsupportedError, match="cast it to int8"):
        fixed.cost(lambda x: lax.clz(x.astype(jnp.uint4)), INTEGERS)


@pytest.mark.parametrize("dtype", [*NARROW, *SMALL_FLOATS])
def test_every_small_dtype_can_be_shared_saved_and_revealed(dtype, tmp_path):
    x = np.array([jnp.iinfo(dtype).max, jnp.iinfo(dtype).min] if dtype in NARROW else [1, 2]).astype(dtype)
    with fixed.simulate() as mpc:
        mpc.save(mpc.input("alice", lambda: x), tmp_path)
        result = mpc.reveal(mpc.load(tmp_path))
    assert result.dtype == dtype and result.tolist() == x.tolist()


def test_the_derivative_by_an_integer_is_float0():
    of_x, of_n = run_securely(jax.grad(lambda x, n: x * n, (0, 1), allow_int=True), 2.0, 3)
    assert of_x == 3 and of_n.dtype == jax.dtypes.float0


@pytest.mark.parametrize("dtype", [np.float32, np.float16, jnp.bfloat16, np.int8])
@pytest.mark.parametrize("choose", [jnp.minimum, jnp.maximum])
def test_a_running_extreme_in_a_loop(dtype, choose):
    assert_matches_jax(
        lambda xs: lax.fori_loop(0, 3, lambda i, c: choose(c, xs[i]), xs[0]), np.array([3, 1, 2], dtype)
    )


@pytest.mark.skipif(jax.__version_info__ < (0, 8), reason="older versions want the dimensions in order")
@pytest.mark.parametrize(("shape", "axes"), [((2, 1, 2), (2, 0)), ((2, 2), (1, 0)), ((2, 3, 2), (2, 0))])
def test_a_broadcast_may_transpose(shape, axes):
    def program(x):
        turned = lax.fori_loop(0, 3, lambda _, c: lax.broadcast_in_dim(c, (2, 2), (1, 0)) + x, x)
        return lax.broadcast_in_dim(x, shape, axes), turned

    assert_matches_jax(program, np.float32([[0, 1], [2, 3]]))


def test_a_product_is_cast_to_its_preferred_type_afterwards():
    x, y = np.float32([0.5, 1.5]), np.float32([3, 3])
    assert run_securely(lambda x, y: jnp.matmul(x, y, preferred_element_type=np.int32), x, y) == 6
    numbers = (((0,), (0,)), ((), ()))
    assert_matches_jax(lambda x, y: lax.dot_general(x * 1j, y * 1j, numbers, None, np.complex64), x, y)
    assert_matches_jax(
        lambda x, y: sparse.bcoo_dot_general(
            sparse.BCOO((x, np.int32([[0], [1]])), shape=(2,)), y, dimension_numbers=numbers
        ),
        x,
        y,
    )


@pytest.mark.parametrize("shape", [(0,), (2, 0), (0, 3)])
def test_empty_arrays(shape):
    def program(n, x):
        bytes_of = [lax.bitcast_convert_type(each, np.uint8) for each in (n, x)]
        return n % 7, n // 7, n // -3, x % 2.5, x // 2.5, n >> 1, jnp.exp(x).sum(), *bytes_of

    assert_matches_jax(program, np.zeros(shape, np.int32), np.zeros(shape, np.float32))


def test_typed_keys_compare():
    def program(seeds):
        keys = jax.vmap(jax.random.key)(seeds)
        return keys[0] == keys[1], keys[0] == keys[2], keys != keys[0], keys == jax.random.key(5)

    assert_matches_jax(program, np.int32([5, 6, 5]))


STRICT = {
    "solve": lambda a: jnp.linalg.solve(a, a[0]),
    "qr": lambda a: abs(jnp.linalg.qr(a)[1]),
    "eigh": jnp.linalg.eigvalsh,
    "complex": lambda a: abs(lax.complex(a, a)),
    "fft": lambda a: jnp.fft.fft(lax.complex(a, a)),
    "windows": lambda a: sk.hlo.argmax(a, sk.hlo.Window((2, 2), padding="SAME")),
    "masked windows": lambda a: sk.hlo.reduce_window(lax.add, a, 1, sk.hlo.Window((2, 2), padding="SAME")),
    "scan": lambda a: sk.scan_associative(lax.mul, a),
}


@pytest.mark.parametrize("function", STRICT.values(), ids=STRICT)
@pytest.mark.slow
def test_strict_promotion_binds_the_program_and_not_the_kernels(function):
    with jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"):
        assert_matches_jax(function, MATRIX)


@pytest.mark.parametrize("first", [lambda a: a > 1, lambda a: jnp.broadcast_to(a, (3,)) > 1, jnp.atleast_1d])
def test_a_weak_result_stays_weak_in_the_next_run(first):
    def loop(carry, step):
        return lax.fori_loop(0, 3, lambda _, c: c + step, carry)

    with fixed.simulate() as mpc:
        a, step = mpc.input("alice", lambda: (2.0, np.float16(2)))
        result = mpc.reveal(mpc.run(loop, mpc.run(first, a), step))
    assert_close(result, jax.jit(loop)(jax.jit(first)(2.0), np.float16(2)))


def test_an_arithmetic_shift_of_unsigned_narrow_integers_is_refused():
    with pytest.raises(sk.UnsupportedError, match="cast it to int8"):
        fixed.secure(lambda x: jax.lax.shift_right_arithmetic(*[x.astype(jnp.uint4)] * 2))(np.int32([9, 15]))
