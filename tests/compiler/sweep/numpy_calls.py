"""The calls to jax.numpy."""

import jax.numpy as jnp
import numpy as np

from tests.compiler.sweep import data as d
from tests.compiler.sweep.harness import Table

main, linalg, fft = Table("numpy"), Table("numpy.linalg"), Table("numpy.fft")

main.elementwise(
    """abs absolute acos acosh angle arccos arccosh arcsin arcsinh arctan arctanh around asin asinh atan atanh
    cbrt ceil conj conjugate cos cosh deg2rad degrees exp exp2 expm1 fabs floor frexp i0 imag iscomplex
    isfinite isinf isnan isneginf isposinf isreal log log10 log1p log2 logical_not modf nan_to_num negative
    positive rad2deg radians real reciprocal rint round sign signbit sin sinc sinh spacing sqrt square tan
    tanh trunc""",
    d.POINTS,
)
main.elementwise("round", d.POINTS, 1)
main.elementwise("abs bitwise_count bitwise_invert bitwise_not invert negative sign signbit square", d.WHOLE)
main.elementwise("sqrt exp floor", d.SMALL)
main.elementwise("abs angle conj cos cosh exp expm1 log log1p sign sin sinh sqrt tan tanh", d.COMPLEX_POINTS)
main.elementwise("divide power", d.COMPLEX_POINTS, d.COMPLEX_POINTS)
main.elementwise(
    """add arctan2 atan2 copysign divide divmod equal float_power floor_divide fmax fmin fmod greater
    greater_equal heaviside hypot isclose less less_equal logaddexp logaddexp2 logical_and logical_or
    logical_xor maximum minimum mod multiply nextafter not_equal pow power remainder subtract true_divide""",
    d.FEW,
    d.FEW,
)
main.elementwise(
    """add bitwise_and bitwise_left_shift bitwise_or bitwise_right_shift bitwise_xor divmod floor_divide fmod
    left_shift less maximum mod multiply right_shift""",
    d.WHOLE,
    d.WHOLE,
)
main.elementwise("gcd lcm power true_divide", d.SMALL, d.SMALL + 1)
main.elementwise("add bitwise_xor greater multiply", d.TRUTHS, d.TRUTHS)
main.elementwise("ldexp power", d.FEW, d.SMALL)
main.elementwise("clip", d.FEW, d.FEW, d.FEW)
main.elementwise("where", d.TRUTHS, d.FEW, d.SMALL)
for dtype in (bool, np.uint8, np.int32, np.float16):
    main.elementwise("astype", d.POINTS, dtype)

_REDUCTIONS = """all amax amin any argmax argmin average count_nonzero cumprod cumsum cumulative_prod
    cumulative_sum max mean median min nanargmax nanargmin nancumprod nancumsum nanmax nanmean nanmedian
    nanmin nanprod nanstd nansum nanvar prod ptp std sum var argsort sort diff gradient trapezoid unwrap"""
main.add(_REDUCTIONS, d.MATRIX, axis=1)
main.add("argmax argsort cumprod max mean median prod sort var", d.TABLE, axis=0)
main.add("argmax argsort cumsum max mean sum", d.MASK, axis=1)
main.add("mean std sum prod", d.MATRIX, axis=0, where=d.MASK | (d.MATRIX == 0) | (d.MATRIX == -3.5))
main.add("max min", d.MATRIX, axis=0, where=d.MASK, initial=1.0)
main.add("average", d.MATRIX, 1, d.POSITIVE)
main.add("argsort sort", d.VECTOR, descending=True)
main.add("quantile nanquantile", d.VECTOR, d.FRACTIONS)
main.add("percentile nanpercentile", d.MATRIX, 25, axis=1, method="nearest")
main.add("partition argpartition", d.VECTOR, 3)
main.add(
    """array asarray atleast_1d atleast_2d atleast_3d copy corrcoef cov diag diagflat diagonal ediff1d flip
    fliplr flipud matrix_transpose ones_like ravel rot90 sort_complex squeeze trace transpose tril triu
    unstack zeros_like histogram_bin_edges""",
    d.MATRIX,
)
main.add("expand_dims roll rollaxis tile", d.MATRIX, 1)
main.add("roll", d.VECTOR, np.array(-9, np.int32))
main.add("moveaxis swapaxes", d.CUBE, 0, 2)
main.add("permute_dims", d.CUBE, (2, 0, 1))
main.add("reshape resize", d.MATRIX, (2, 6))
main.add("broadcast_to", d.MATRIX, (2, 3, 4))
main.add("array_split dsplit split vsplit", d.CUBE, 2)
main.add("hsplit", d.MATRIX, 2)
main.add("block column_stack concat concatenate dstack hstack stack vstack lexsort", [d.MATRIX, d.TABLE])
main.add("full_like", d.MATRIX, d.MATRIX[0])
main.add("full", (2, 4), d.MATRIX[0])
for mode in ("constant", "edge", "linear_ramp", "maximum", "mean", "median", "reflect", "wrap"):
    main.add("pad", d.VECTOR, (2, 1), mode)
main.add(
    """allclose append array_equal array_equiv broadcast_arrays convolve correlate dot inner isin kron matmul
    meshgrid outer polyadd polymul polysub polyval vdot vecdot""",
    d.VECTOR,
    d.OTHER,
)
main.add("convolve dot matmul isin", d.COUNTS, d.COUNTS - 2)
main.add("dot matvec", d.WAVES, d.WAVES[0])
main.add("vecmat", d.MATRIX[:, 0], d.MATRIX)
main.add("cross tensordot", d.SQUARE, d.DEFINITE)
main.add("einsum", "aij,ik,lj->alk", d.CUBE, d.SQUARE, d.MATRIX)
main.add("poly polyder polyint vander", d.VECTOR[:4])
main.add("polydiv", d.VECTOR, d.OTHER[:3])
main.add("polyfit", d.VECTOR, d.OTHER, 2)
main.add("roots", d.VECTOR[:3], strip_zeros=False)
main.add("linspace logspace geomspace", d.POSITIVE[:2], d.POSITIVE[1:3], 4)
main.add("interp", d.FEW, d.ASCENDING, d.OTHER[:6])
main.add("searchsorted", d.ASCENDING, d.VECTOR)
for method in ("scan", "sort", "compare_all"):
    main.add("searchsorted", d.ASCENDING, d.VECTOR, side="right", method=method)
main.add("digitize", d.VECTOR, d.ASCENDING)
main.add("histogram", d.VECTOR, 4)
main.add("histogram", d.VECTOR, d.ASCENDING, weights=d.OTHER)
main.add("histogram2d", d.VECTOR, d.OTHER, 2)
main.add("histogramdd", d.MATRIX[:, :2], 2)
main.add("bincount", d.COUNTS, d.VECTOR, length=5)
main.add("argwhere flatnonzero nonzero where", d.MATRIX, size=10)
main.add("unique unique_all unique_counts unique_inverse unique_values", d.VECTOR, size=6)
main.add("intersect1d setdiff1d setxor1d union1d", d.VECTOR, d.OTHER, size=5)
main.add("compress extract", d.VECTOR > 0, d.OTHER, size=4)
main.add("repeat", d.VECTOR, d.COUNTS, total_repeat_length=12)
main.add("delete", d.VECTOR, d.integers(4, 1), assume_unique_indices=True)
main.add("insert", d.VECTOR, d.INDICES, d.POSITIVE)
for mode in ("fill", "clip", "wrap"):
    main.add("take", d.TABLE, d.INDICES * 2, axis=1, mode=mode)
main.add("take_along_axis", d.MATRIX, d.INDICES[None], 0)
main.add("put_along_axis", d.MATRIX, d.INDICES[None], 9.0, 0, inplace=False)
main.add("put", d.VECTOR, d.INDICES[:3], d.POSITIVE[:3], inplace=False)
main.add("place", d.VECTOR, d.OTHER > 0, d.POSITIVE[:3], inplace=False)
main.add("fill_diagonal", d.SQUARE, d.POSITIVE[:2], inplace=False)
main.add("choose", d.INDICES, d.MATRIX, mode="wrap")
main.add("select", [d.VECTOR > 0, d.OTHER > 0], [d.VECTOR, d.OTHER], -1)
main.add("piecewise", d.VECTOR, [d.VECTOR > 0, d.VECTOR < 0], [jnp.log, 5.0])
main.add("ix_", d.INDICES, d.COUNTS)
main.add("unravel_index", d.COUNTS * 5 - 2, (3, 4))
main.add("ravel_multi_index", (d.COUNTS, d.COUNTS[::-1]), (3, 4), mode="wrap")
main.add("packbits", d.MASK)
main.add("unpackbits", d.TABLE.astype(np.uint8))
main.add("apply_along_axis", jnp.max, 0, d.MATRIX)
main.add("apply_over_axes", jnp.sum, d.CUBE, (0, 2))
main.add("kaiser", 5, np.array(3, np.float32))

linalg.add("cholesky eigvalsh", d.DEFINITE)
linalg.add("eigh", d.DEFINITE, summary=lambda result: (result[0], abs(result[1])))
linalg.add("cond det eig eigvals inv slogdet", d.SQUARE)
linalg.add("det", d.MATRIX.T @ d.MATRIX[::-1] + np.eye(4, dtype=np.float32))
linalg.add("diagonal matrix_norm matrix_rank matrix_transpose norm pinv svdvals trace vector_norm", d.MATRIX)
# The first two columns of this matrix are parallel, so rounding chooses the rest of the basis.
linalg.add("qr", d.MATRIX, summary=lambda qr: (qr[0].T @ qr[0], np.tri(3, 4, -1) * qr[1], qr[0] @ qr[1]))
linalg.add("qr", d.MATRIX[:, 1:], summary=lambda qr: (abs(qr[0]), abs(qr[1])))
linalg.add("svd", d.SQUARE, summary=lambda result: [abs(each) for each in result])
for order in (0, 1, 3, -np.inf):
    linalg.add("norm", d.MATRIX, order, 1)
linalg.add("cross matmul solve tensordot vecdot", d.SQUARE, d.DEFINITE)
linalg.add("lstsq", d.MATRIX.T, d.POSITIVE)
linalg.add("matrix_power", d.SQUARE, -2)
linalg.add("multi_dot", [d.SQUARE, d.MATRIX, d.MATRIX.T])
linalg.add("outer", d.VECTOR, d.OTHER)
linalg.add("tensorinv", d.SQUARE, 1)
linalg.add("tensorsolve", d.SQUARE, d.POSITIVE[:3])

fft.add("fft fft2 fftn fftshift hfft ifft ifft2 ifftn ifftshift irfft irfft2 irfftn", d.WAVES)
fft.add("fft ihfft rfft rfft2 rfftn", d.MATRIX, norm="ortho")

CALLS = [*main, *linalg, *fft]
