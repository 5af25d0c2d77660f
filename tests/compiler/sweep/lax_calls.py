"""The calls to jax.lax, jax.nn and jax.scipy.special."""

import jax.numpy as jnp
import numpy as np
from jax import lax

from tests.compiler.sweep import data as d
from tests.compiler.sweep.harness import Table

main, linalg, nn, special = Table("lax"), Table("lax.linalg"), Table("nn"), Table("scipy.special")
_ONE, _YES = np.array(1, np.int32), np.array(True)

main.elementwise(
    """abs acos acosh asin asinh atan atanh bessel_i0e bessel_i1e cbrt ceil cos cosh digamma erf erf_inv erfc
    exp exp2 expm1 floor is_finite lgamma log log1p logistic neg optimization_barrier reciprocal round rsqrt
    sign sin sinh sqrt square stop_gradient tan tanh""",
    d.POINTS,
)
main.elementwise("bitwise_not clz population_count", d.WHOLE)
main.elementwise("conj imag real", d.COMPLEX_POINTS)
main.elementwise("add atan2 complex div eq ge gt le lt max min mul ne nextafter pow rem sub", d.FEW, d.FEW)
main.elementwise("igamma igamma_grad_a igammac polygamma random_gamma_grad zeta", d.POSITIVE, d.FEW)
main.elementwise("betainc", d.POSITIVE, d.POSITIVE, d.FRACTIONS)
main.elementwise(
    "bitwise_and bitwise_or bitwise_xor div mulhi rem shift_left shift_right_arithmetic shift_right_logical",
    d.WHOLE,
    d.WHOLE,
)
for exponent in (-2, 0, 3):
    main.elementwise("integer_pow", d.POINTS, exponent)
main.elementwise("bitcast_convert_type convert_element_type", d.POINTS, np.int32)
main.elementwise("reduce_precision", d.POINTS, 8, 3)
main.elementwise("clamp", d.SMALL, d.SMALL, d.SMALL)
main.elementwise("select select_n", d.TRUTHS, d.FEW, d.FEW)
main.elementwise("select_n", d.integers(0, 1, 2), d.FEW, d.POSITIVE, d.FRACTIONS)

main.add("cumlogsumexp cummax cummin cumprod cumsum", d.MATRIX, 1, reverse=True)
main.add("argmax argmin", d.MATRIX, 1, np.int32)
main.add("reduce_max reduce_min reduce_prod reduce_sum rev", d.MATRIX, (1,))
main.add("reduce_and reduce_or reduce_xor", d.TABLE, (0,))
main.add("reduce", d.MATRIX, -np.inf, lax.max, (0,))
main.add("reduce_window", d.MATRIX, np.inf, lax.min, (2, 2), (1, 2), "SAME")
main.add("top_k approx_max_k approx_min_k", d.VECTOR, 3, summary=lambda result: result[0])
main.add("top_k", d.TABLE, 3)
main.add("sort", (d.VECTOR, d.OTHER), num_keys=2)
main.add("sort_key_val", d.COUNTS, d.VECTOR)
main.add("broadcast", d.MATRIX, (2,))
main.add("broadcast_in_dim", d.MATRIX, (3, 2, 4), (0, 2))
main.add("broadcast_like", d.MATRIX[:1], d.MATRIX)
main.add("broadcast_to_rank", d.MATRIX, 3)
main.add("collapse", d.CUBE, 0, 2)
main.add("concatenate stack", [d.MATRIX, -d.MATRIX], 1)
main.add("unstack stage", d.MATRIX)
main.add("expand_dims squeeze", d.MATRIX[:1], (0,))
main.add("full", (2, 2), _ONE)
main.add("full_like", d.MATRIX, _ONE)
main.add("pad", d.TABLE, _ONE, ((1, -1, 1), (0, 2, 0)))
main.add("reshape tile", d.MATRIX, (6, 2))
main.add("transpose", d.MATRIX, (1, 0))
main.add("split", d.MATRIX, (1, 2))
main.add("slice", d.MATRIX, (0, 1), (3, 4), (2, 1))
main.add("slice_in_dim", d.MATRIX, 1, 3)
main.add("index_in_dim", d.MATRIX, -1)
main.add("dynamic_index_in_dim", d.MATRIX, np.array(-1, np.int32))
main.add("dynamic_slice", d.MATRIX, d.integers(7, -3), (2, 2))
main.add("dynamic_slice_in_dim", d.MATRIX, _ONE, 2, 1)
main.add("dynamic_update_slice", d.MATRIX, d.SQUARE[:2], d.integers(7, -3))
main.add("dynamic_update_index_in_dim dynamic_update_slice_in_dim", d.MATRIX, d.POSITIVE[None], _ONE, 0)
main.add("index_take", d.MATRIX, (d.INDICES, d.INDICES[::-1]), (0, 1))

_ROWS = d.integers(2, 9, 0)[:, None]
_GATHER, _SCATTER = (
    lax.GatherDimensionNumbers((1,), (0,), (0,)),
    lax.ScatterDimensionNumbers((1,), (0,), (0,)),
)
main.add("gather", d.MATRIX, _ROWS, _GATHER, (1, 4), mode="clip")
main.add("scatter", d.MATRIX, _ROWS, -d.MATRIX, _SCATTER)
main.add(
    "scatter_add scatter_max scatter_min scatter_mul scatter_sub",
    d.MATRIX,
    _ROWS,
    -d.MATRIX,
    _SCATTER,
    mode="clip",
)
main.add("scatter_apply", d.MATRIX, _ROWS, jnp.square, _SCATTER, update_shape=(3, 4))

_IMAGES, _FILTERS = d.CUBE, d.CUBE[:, :, :2]
main.add("dot", d.SQUARE, d.MATRIX)
main.add("batch_matmul", d.CUBE, d.CUBE.swapaxes(1, 2))
main.add("dot_general scaled_dot", d.SQUARE, d.MATRIX, dimension_numbers=(((0,), (0,)), ((), ())))
main.add("ragged_dot", d.MATRIX.T, d.CUBE, d.integers(1, 2))
_RAGGED = getattr(lax, "RaggedDotDimensionNumbers", lambda *_: None)((((1,), (1,)), ((), ())), (0,), (0,))
main.add("ragged_dot_general", d.MATRIX.T, d.CUBE, d.integers(1, 2), _RAGGED)
main.add("conv conv_general_dilated", _IMAGES, _FILTERS, (2,), "SAME")
main.add("conv_with_general_padding", _IMAGES, _FILTERS, (1,), ((1, -1),), (2,), (2,))
main.add("conv_transpose", _IMAGES, d.CUBE.swapaxes(1, 2), (2,), "SAME")
main.add("conv_general_dilated_patches", _IMAGES, (2,), (1,), "SAME")
main.add("conv_general_dilated_local", _IMAGES, np.resize(d.VECTOR, (2, 6, 3)), (1,), "VALID", (2,))
main.add("fft", d.WAVES, "IFFT", (4,))

main.add("cond", _YES, jnp.abs, jnp.log, d.VECTOR)
main.add("switch", np.array(7, np.int32), (jnp.sqrt, jnp.abs, jnp.negative), d.VECTOR)
main.add("fori_loop", 0, 3, lambda i, x: x * x[i] + 1, d.VECTOR / 4)
main.add("while_loop", lambda state: state[0] < 3, lambda state: (state[0] + 1, state[1] / 2), (0, d.VECTOR))
main.add("scan", lambda top, x: (jnp.maximum(top, x), top), -np.inf, d.VECTOR)
main.add("map", jnp.argmax, d.MATRIX)
main.add("associative_scan", jnp.maximum, d.VECTOR)
main.add("platform_dependent", d.VECTOR, default=jnp.abs, tpu=jnp.negative)
main.add("custom_linear_solve", lambda x: 2 * x, d.VECTOR, lambda _, b: b / 2)
main.add(
    "custom_root",
    lambda x: x * x - 2,
    d.POSITIVE,
    lambda f, x: x - f(x) / (2 * x),
    lambda g, y: y / g(jnp.ones(4)),
)
main.add("rng_uniform", _ONE, _ONE, (3,))
main.add("dce_sink", d.VECTOR)
main.add("rng_bit_generator", d.INDICES.astype(np.uint32), (3,))

linalg.add("cholesky hessenberg schur tridiagonal", d.DEFINITE)
linalg.add("eigh", d.DEFINITE, summary=lambda result: result[1])
linalg.add("eig lu qdwh qr", d.SQUARE)
linalg.add("svd", d.MATRIX, compute_uv=False)
linalg.add("cholesky_update", np.triu(d.DEFINITE), d.OTHER[:3], summary=jnp.abs)
linalg.add("householder_product", d.SQUARE, d.FRACTIONS[:3])
linalg.add("ormqr", d.SQUARE, d.FRACTIONS[:3], d.MATRIX)
linalg.add("lu_pivots_to_permutation", d.integers(2, 1, 3), 4)
linalg.add("symmetric_product", d.MATRIX, d.DEFINITE, beta=0.5, symmetrize_output=True)
linalg.add("triangular_solve", d.DEFINITE, d.MATRIX, left_side=True)
linalg.add("tridiagonal_solve", d.reals(0, 1, 2), d.reals(3, -4, 1), d.reals(1, 2, 0), d.MATRIX)

nn.elementwise(
    """celu elu gelu hard_sigmoid hard_silu hard_swish hard_tanh identity leaky_relu log1mexp log_sigmoid mish
    relu relu6 selu sigmoid silu soft_sign softplus sparse_plus sparse_sigmoid squareplus swish tanh""",
    d.POINTS,
)
nn.elementwise("gelu", d.POINTS, approximate=False)
nn.add("glu log_softmax logmeanexp logsumexp softmax standardize", d.MATRIX * 8, axis=1)
nn.add("log_softmax logsumexp softmax", d.MATRIX, axis=1, where=d.MASK)
nn.add("one_hot", d.INDICES, 3)
nn.add("dot_product_attention", d.CUBE, d.CUBE[::-1], d.CUBE, is_causal=True)
nn.add("scaled_matmul", d.CUBE, d.CUBE, d.CUBE[..., :1], d.CUBE[..., :1])
nn.add("scaled_dot_general", d.CUBE, d.CUBE, (((2,), (2,)), ((0,), (0,))))

special.elementwise(
    """dawsn digamma entr erf erfc erfcx erfinv exp1 expi expit factorial fresnel gamma gammaln gammasgn i0
    i0e i1 i1e log_ndtr loggamma logit ndtr ndtri sici spence wofz""",
    d.POINTS,
)
special.elementwise(
    "beta betaln boxcox boxcox1p comb kl_div owens_t poch rel_entr xlog1py xlogy", d.FEW, d.FEW
)
special.elementwise("gammainc gammaincc zeta", d.POSITIVE, d.FEW)
special.elementwise("betainc hyp1f1", d.POSITIVE, d.POSITIVE, d.FRACTIONS)
special.elementwise("hyp2f1", d.POSITIVE, d.POSITIVE, d.POSITIVE, d.FRACTIONS)
special.elementwise("expn polygamma", d.integers(0, 1, 3), d.FEW)
special.elementwise("multigammaln", d.POINTS, 2)
special.elementwise("bessel_jn", d.POSITIVE[1:2], v=2, n_iter=12)
special.add("log_softmax logsumexp softmax", d.MATRIX, axis=0)
special.add("logsumexp", d.MATRIX, 1, d.MATRIX[::-1], return_sign=True)
special.add("sph_harm_y", d.integers(1, 2), d.integers(0, -1), d.POSITIVE[:2], d.POSITIVE[1:3], n_max=2)

CALLS = [*main, *linalg, *nn, *special]
