"""Makes a run treat the gaps in a table's columns as gaps: its missing cells and its absent rows.

A real number has NaN there. Integers and booleans have no NaN, so the program is done again with a secret
mask beside them. Sums and extremes skip their gaps, as in pandas, and whatever else needs one is missing too.
"""

import contextlib
import enum
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import source_info_util

from spu_kernels.compiler.ir import Program, flatten
from spu_kernels.compiler.jaxprs import CALLS, inner_jaxprs, primitives_in
from spu_kernels.compiler.rules import library_kernel
from spu_kernels.hlo.primitives import floating
from spu_kernels.tables.columns import Column
from spu_kernels.tables.primitives import required, step
from spu_kernels.tables.tracing import gaps, markers, widening
from spu_kernels.tables.tracing.markers import Earlier, Mask, Read, about, is_wide
from spu_kernels.tables.tracing.masking import Masking, masking_in
from spu_kernels.versions import ClosedJaxpr, Literal

NO_INTEGER = np.iinfo(np.int64).min  # stands for a missing one between runs
_HAS_GAPS = (
    "a cell of a table is missing, or its row is absent, where integers or fixed point leave no room for "
    "NaN. Say what to put there, as in t.array('age', fill=0), or work in floats"
)
_SUMS = ("reduce_sum", "cumsum", "scatter-add")
# What a gap becomes, so that each skips it.
_NEUTRAL = {
    **dict.fromkeys((*_SUMS, "reduce_or"), 0),
    **dict.fromkeys(("reduce_prod", "reduce_and"), 1),
    **dict.fromkeys(("reduce_max", "argmax"), -np.inf),
    **dict.fromkeys(("reduce_min", "argmin"), np.inf),
}


class _Gap(enum.IntEnum):
    """Where two meet, the greater wins."""

    COMPARISON = 0  # it has a value, as a comparison with NaN has, but counts towards no mean
    CELL = 1  # it is NaN as a float, and sums skip it
    RESULT = 2  # it is NaN as a float, and so are its sums


class _Array(NamedTuple):
    value: Any
    missing: Any = None
    gap: _Gap = _Gap.COMPARISON
    may_be_nan: bool = False  # because of a gap
    is_exposed: bool = False  # and such a NaN may reach a sum that has no mask
    short: tuple[Any, int] | None = None  # of a sum: whether it skipped any of its terms, and their number

    @property
    def lacks_values(self) -> bool:
        return self.missing is not None and self.gap > _Gap.COMPARISON


def resolved(closed: Any) -> tuple[Any, list[bool]]:
    """A traced program without its markers; and for each result, whether it may be NaN or `NO_INTEGER`."""
    if not _has_markers(closed.jaxpr):
        return closed, [False] * len(closed.out_avals)
    results: list[_Array] = []

    def program(*arguments: Any) -> list[Any]:
        results.extend(_call(closed, list(map(_Array, arguments))))
        return [step("result", _marked, x.value, x.missing) if x.lacks_values else _plain(x) for x in results]

    return jax.make_jaxpr(program)(*closed.in_avals), [
        (x.lacks_values or x.may_be_nan) and x.value.dtype != np.bool_ for x in results
    ]


def _marked(value: Any, missing: Any) -> Any:
    if value.dtype == np.bool_:
        return value & ~missing
    dtype = np.uint64 if value.dtype == np.uint64 else np.int64
    return jnp.where(missing, np.int64(NO_INTEGER).astype(dtype), value.astype(dtype))


def _has_markers(jaxpr: Any) -> bool:
    return "table_step" in primitives_in(jaxpr) and any(about(x) or _nests_markers(x) for x in jaxpr.eqns)


def _nests_markers(equation: Any) -> bool:
    return equation.primitive.name != "table_step" and any(map(_has_markers, inner_jaxprs(equation)))


def _body(closed: Any) -> Any:
    """Of a loop or a branch, whose results keep their types."""

    def body(*arguments: Any) -> list[Any]:
        return [markers.as_traced(_complete(x)) for x in _call(closed, list(map(_Array, arguments)))]

    return jax.make_jaxpr(body)(*closed.in_avals) if _has_markers(closed.jaxpr) else closed


def _is_real(x: Any) -> bool:
    return jnp.issubdtype(x.dtype, jnp.inexact)


def _with_nan(value: Any, missing: Any) -> _Array:
    return _Array(
        step(
            "gaps",
            lambda x, gone: jnp.where(gone, np.asarray(np.nan, x.dtype), floating(x)),
            value,
            missing,
        ),
        may_be_nan=True,
        is_exposed=True,
    )


def _plain(x: _Array) -> Any:
    return _with_nan(x.value, x.missing).value if x.missing is not None and _is_real(x.value) else x.value


def _complete(x: _Array) -> Any:
    """For what cannot take a gap in integers."""
    return _required(x.value, x.missing) if x.lacks_values and x.value.dtype != np.bool_ else _plain(x)


def _required(value: Any, missing: Any) -> Any:
    return step("gaps", lambda x, gone: required(gone.any(), _HAS_GAPS, x), value, missing)


def _call(closed: Any, arguments: Sequence[_Array]) -> list[_Array]:
    program = flatten(closed, lambda x: library_kernel(x) or x.params.get("name") == "nanmean")
    known = dict(zip(program.arguments, arguments, strict=True))
    known.update((x, _Array(value)) for x, value in program.constants.items())
    masking = masking_in(program)

    def read(atom: Any) -> _Array:
        return _Array(np.asarray(atom.val, atom.aval.dtype)) if isinstance(atom, Literal) else known[atom]

    for equation in program.equations:
        operands = list(map(read, equation.invars))
        with _at_line_of(equation):
            results = _marker(masking, equation, operands) if about(equation) else None
            known.update(zip(equation.outvars, results or _equation(program, equation, operands)))
    return list(map(read, program.results))


def _at_line_of(equation: Any) -> contextlib.AbstractContextManager[Any]:
    return source_info_util.user_context(equation.source_info.traceback)


def _marker(masking: Masking, equation: Any, operands: list[_Array]) -> list[_Array]:
    marker, result, first = about(equation), equation.outvars[0], operands[0]
    if marker == markers.NEW_COLUMN:
        missing = first.missing if first.lacks_values else jnp.zeros(result.aval.shape[:-1], bool)
        return list(map(_Array, jax.tree.leaves(step("column", markers.as_column, _plain(first), missing))))
    if isinstance(marker, Mask) or marker == markers.NARROWING:
        return [first]
    present, has_zeros = operands[-1].value, masking.has_zeros(result)
    if isinstance(marker, Earlier):
        return [_earlier(first.value, present if has_zeros and present.ndim else None)]
    words, missing = first.value, operands[1].value
    if _is_real(result.aval):
        dtype, unknown = result.aval.dtype, missing & present if has_zeros else missing
        value = step("column", lambda *x: Column(marker.kind, *x).floats(dtype), words, missing)
        return [_with_nan(value, unknown)._replace(is_exposed=result in masking.exposed)]
    value = equation.primitive.bind(words, missing, present, **equation.params | {"about": None})[0]
    unknown = None if masking.has_no_gaps(result) else missing & present if has_zeros else missing
    if marker.kind.is_whole and marker.kind.bits_at(0) > 64:
        return [_in_range(marker, _Array(value, unknown, _Gap.CELL), words, missing)]
    return [_Array(value, unknown, _Gap.COMPARISON if marker.is_comparison else _Gap.CELL)]


def _in_range(marker: Read, x: _Array, *column: Any) -> _Array:
    """A number beyond 64 bits is NaN, which sums must not skip."""
    fits = step("column", lambda *x: Column(marker.kind, *x).units().is_int64, *column)
    return _Array(x.value, gaps.union([x.missing, ~fits]), _Gap.RESULT)


def _earlier(value: Any, present: Any) -> _Array:
    """With zeros in the rows that are not `present`, if that is given."""

    def body(x: Any, present: Any) -> tuple[Any, Any]:
        missing = jnp.isnan(x) if _is_real(x) else x == np.int64(NO_INTEGER).astype(x.dtype)
        is_zero = missing & ~present.reshape(-1, *[1] * (x.ndim - 1)) if present is not None else False
        return jnp.where(is_zero if _is_real(x) else missing, np.zeros((), x.dtype), x), missing ^ is_zero

    if _is_real(value):
        return _Array(value if present is None else step("gaps", body, value, present)[0], may_be_nan=True)
    return _Array(*step("gaps", body, value, present), _Gap.RESULT)


def _equation(program: Program, equation: Any, operands: list[_Array]) -> list[_Array]:
    name = equation.primitive.name
    has_integers = any(x.lacks_values or is_wide(x.value) for x in operands)
    if name in CALLS and equation.params.get("name") == "nanmean" and operands[0].lacks_values:
        return [_nanmean(equation, *operands)]
    if name in CALLS and (has_integers or _nests_markers(equation)):
        return _call(equation.params[CALLS[name]], operands)
    if name == "with_kind" and not equation.params["floating"] and operands[0].is_exposed:
        # Fixed point has no NaN.
        operands = [_Array(_required(operands[0].value, jnp.isnan(operands[0].value)))]
    if gaps.is_nan_test(equation):
        x = operands[0]
        return [
            _Array(x.missing if x.lacks_values else widening.apply(program, equation, [_plain(x)] * 2)[0])
        ]
    if name in gaps.COMPARISONS:
        return [_compared(program, equation, operands)]
    results = (_reduced if name in _NEUTRAL else _followed)(program, equation, operands)
    if name == "div" and (short := operands[0].short) and program.is_constant(equation.invars[1], short[1]):
        results = [
            results[0]._replace(missing=jnp.broadcast_to(short[0], results[0].value.shape), gap=_Gap.RESULT)
        ]
    may_be_nan, is_exposed = any(x.may_be_nan for x in operands), any(x.is_exposed for x in operands)
    return [
        x
        if not _is_real(x.value)
        else _with_nan(x.value, x.missing)
        if x.lacks_values
        else x._replace(may_be_nan=may_be_nan, is_exposed=is_exposed)
        for x in results
    ]


def _compared(program: Program, equation: Any, operands: list[_Array]) -> _Array:
    [holds] = widening.apply(program, equation, [x.value for x in operands])
    if (unknown := gaps.union([x.missing for x in operands if x.lacks_values])) is not None:
        holds = holds | unknown if equation.primitive.name == "ne" else holds & ~unknown
    rows = [x for x in operands if np.size(x.value) > 1]
    missing = gaps.union([*(x.missing for x in rows), *(jnp.isnan(x.value) for x in rows if x.is_exposed)])
    return _Array(holds, None if missing is None else jnp.broadcast_to(missing, holds.shape))


def _followed(program: Program, equation: Any, operands: list[_Array]) -> list[_Array]:
    name, masks = equation.primitive.name, [x.missing for x in operands]
    values = widening.with_narrow_indices(equation, [x.value for x in operands])
    if name == "reveal" and operands[0].lacks_values:
        marked = step("result", _marked, values[0], masks[0])
        [opened] = widening.apply(program, equation, [marked])
        return [_Array(opened) if opened.dtype == np.bool_ else _earlier(opened, None)]
    if (
        not equation.outvars
        or (found := gaps.missing_after(equation, values, masks)) is None
        or _nests_markers(equation)
    ):
        return _spoilt(program, equation, operands)
    # A condition that is missing does not hold.
    is_logic = name in ("and", "or") and values[0].dtype == np.bool_
    counted = [] if is_logic else operands[name == "select_n" and values[0].dtype == np.bool_ :]
    gap = max((x.gap for x in counted if x.missing is not None), default=_Gap.COMPARISON)
    short = (
        next((x.short for x in operands if x.short), None)
        if name in ("convert_element_type", "mul", "broadcast_in_dim")
        else None
    )
    return [
        _Array(x, missing, gap, short=short)
        for x, missing in zip(widening.apply(program, equation, values), found)
    ]


def _spoilt(program: Program, equation: Any, operands: list[_Array]) -> list[_Array]:
    """Of an equation that mixes entries: one that is missing makes all its results so."""
    if _nests_markers(equation):
        bodies = jax.tree.map(lambda x: _body(x) if isinstance(x, ClosedJaxpr) else x, equation.params)
        equation = equation.replace(params=bodies)
    if equation.primitive.name.startswith("table_"):
        return list(map(_Array, widening.apply(program, equation, list(map(_complete, operands)))))
    values = widening.with_narrow_indices(equation, list(map(_plain, operands)))
    results = widening.apply(program, equation, values)
    if (flag := gaps.union([x.missing.any() for x in operands if x.lacks_values])) is None:
        return list(map(_Array, results))
    return [
        _Array(x, jnp.broadcast_to(flag, x.shape), _Gap.RESULT)
        if isinstance(x.dtype, np.dtype)
        else _Array(x)
        for x in results
    ]


def _reduced(program: Program, equation: Any, operands: list[_Array]) -> list[_Array]:
    name, x = equation.primitive.name, operands[-1]
    if name == "scatter-add":
        *operands, indices, _ = operands
        if indices.lacks_values and (
            indices.gap > _Gap.CELL or equation.params["mode"].name != "FILL_OR_DROP"
        ):
            return _spoilt(program, equation, [*operands, indices, x])
        operands += [_Array(_filled(indices, np.inf)) if indices.lacks_values else indices, x]
    skips = x.missing is not None and x.gap < _Gap.RESULT
    operands = [*operands[:-1], _Array(_filled(x, _NEUTRAL[name])) if skips else x]
    [result] = _spoilt(program, equation, operands)
    if name in _SUMS and result.value.dtype == np.int64 and any(x.value.dtype == np.int64 for x in operands):
        values = widening.with_narrow_indices(equation, [each.value for each in operands])
        wraps = step(name, lambda: _wraps(equation, values, result.value))
        result = _Array(result.value, gaps.union([result.missing, wraps]), _Gap.RESULT)
    if not skips or name == "scatter-add":
        return [result]
    if name == "cumsum":
        return [result._replace(missing=gaps.union([result.missing, x.missing]), gap=max(result.gap, x.gap))]
    axes = equation.params["axes"]
    if name == "reduce_sum":
        return [result._replace(short=(x.missing.any(), int(np.prod([x.missing.shape[i] for i in axes]))))]
    has_none = name in ("reduce_max", "reduce_min") and x.gap == _Gap.CELL
    return [_Array(result.value, x.missing.all(axes), _Gap.CELL) if has_none else result]


def _filled(x: _Array, neutral: float) -> Any:
    def body(value: Any, missing: Any) -> Any:
        if _is_real(value):  # NaN stays, since it may be a cell of its own
            return jnp.where(missing & ~jnp.isnan(value), np.asarray(neutral, value.dtype), value)
        lowest, highest = (
            (0, 1) if value.dtype == np.bool_ else (jnp.iinfo(value.dtype).min, jnp.iinfo(value.dtype).max)
        )
        return jnp.where(missing, np.asarray(min(max(neutral, lowest), highest), value.dtype), value)

    return step("gaps", body, x.value, x.missing) if is_wide(x.value) else body(x.value, x.missing)


def _wraps(equation: Any, operands: Sequence[Any], total: Any) -> Any:
    """The sum of the terms' high words cannot wrap, and is within their number of the total's."""
    indices = gaps.INDICES.get(equation.primitive.name, ())
    high = [x if i in indices else jnp.asarray(x, np.int64) >> 32 for i, x in enumerate(operands)]
    return abs((total >> 32) - widening.in_64_bits(equation, high)[0]) > 1 << 31


def _nanmean(equation: Any, x: _Array, *others: _Array) -> _Array:
    """JAX takes integers to have no NaN, and so divides by the number of all entries."""

    def mean(value: Any) -> _Array:
        return _call(equation.params[CALLS[equation.primitive.name]], [_Array(value), *others])[0]

    if x.gap == _Gap.RESULT:
        return _with_nan(mean(x.value).value, x.missing.any())
    known = (~x.missing).astype(equation.invars[0].aval.dtype)
    return _Array(mean(_filled(x, 0)).value / mean(known).value, may_be_nan=True)
