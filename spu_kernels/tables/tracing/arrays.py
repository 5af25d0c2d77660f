"""Does a run's program again, so that a table's columns keep their gaps and their 64 bits in it."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import source_info_util

from spu_kernels.compiler.ir import Program, flatten
from spu_kernels.compiler.jaxprs import CALLS, inner_jaxprs, primitives_in
from spu_kernels.compiler.rules import library_kernel
from spu_kernels.tables.columns import Column
from spu_kernels.tables.primitives import step
from spu_kernels.tables.tracing import entries, gaps, markers, widening
from spu_kernels.tables.tracing.entries import Entries, Gap, is_real
from spu_kernels.tables.tracing.markers import NEW_COLUMN, Earlier, Mask, Read, about, is_wide
from spu_kernels.tables.tracing.masking import Masking, masking_in
from spu_kernels.versions import ClosedJaxpr, Literal

NO_INTEGER = np.iinfo(np.int64).min  # stands for a missing one between runs


def resolved(closed: Any) -> tuple[Any, list[str]]:
    """A traced program without its markers, and the `ArrayType.role` of each result."""
    if not _has_markers(closed.jaxpr):
        return closed, [""] * len(closed.out_avals)
    roles: list[str] = []

    def program(*arguments: Any) -> list[Any]:
        results, masking = _call(closed, list(map(Entries, arguments)))
        roles.extend(map(_role, results, masking.have_cells))
        return [step("gaps", _marked, x.value, x.missing) if x.lacks_values else x.plain for x in results]

    return jax.make_jaxpr(program)(*closed.in_avals), roles


def _role(x: Entries, has_cells: bool) -> str:
    if x.when_absent is False and x.value.ndim == 1:
        return "present"
    return "gaps" * (has_cells if is_real(x.value) else x.lacks_values and x.value.dtype != np.bool_)


def _marked(value: Any, missing: Any) -> Any:
    if value.dtype == np.bool_:
        return value & ~missing
    dtype = np.uint64 if value.dtype == np.uint64 else np.int64
    return jnp.where(missing, np.int64(NO_INTEGER).astype(dtype), value.astype(dtype))


def _has_markers(jaxpr: Any) -> bool:
    return "table_step" in primitives_in(jaxpr) and any(about(x) or _nests_markers(x) for x in jaxpr.eqns)


def _nests_markers(equation: Any) -> bool:
    return equation.primitive.name != "table_step" and any(map(_has_markers, inner_jaxprs(equation)))


def _call(closed: Any, arguments: Sequence[Entries], is_body: bool = False) -> tuple[list[Entries], Masking]:
    program = flatten(closed, lambda x: library_kernel(x) or x.params.get("name") == "nanmean")
    known = dict(zip(program.arguments, arguments, strict=True))
    known.update((x, Entries(value)) for x, value in program.constants.items())
    masking = masking_in(program, is_body)

    def read(atom: Any) -> Entries:
        return Entries(np.asarray(atom.val, atom.aval.dtype)) if isinstance(atom, Literal) else known[atom]

    for equation in program.equations:
        operands = list(map(read, equation.invars))
        with source_info_util.user_context(equation.source_info.traceback):
            results = _marker(masking, equation, operands) if about(equation) else None
            known.update(zip(equation.outvars, results or _equation(program, equation, operands)))
    return list(map(read, program.results)), masking


def _equation(program: Program, equation: Any, operands: list[Entries]) -> list[Entries]:
    name = equation.primitive.name
    if name == "table_step":
        return _step(program, equation, operands)
    if name in CALLS:
        callee, is_nanmean = equation.params[CALLS[name]], equation.params.get("name") == "nanmean"
        if is_nanmean and operands[0].lacks_values:

            def mean(value: Any) -> Any:
                return _call(callee, [Entries(value), *operands[1:]])[0][0].value

            return [entries.nanmean(mean, operands[0], equation.invars[0].aval.dtype)]
        if (
            is_nanmean
            or _nests_markers(equation)
            or any(x.lacks_values or is_wide(x.value) for x in operands)
        ):
            return _call(callee, operands)[0]
    if name == "reveal" and operands[0].lacks_values:
        [opened] = widening.apply(program, equation, [step("gaps", _marked, *operands[0][:2])])
        return [Entries(opened) if opened.dtype == np.bool_ else _earlier(opened, None)]
    if _nests_markers(equation):
        bodies = jax.tree.map(lambda x: _body(x) if isinstance(x, ClosedJaxpr) else x, equation.params)
        equation = equation.replace(params=bodies)
    return entries.after(program, equation, operands)


def _body(closed: Any) -> Any:
    """Of a loop or a branch, whose results keep their types."""

    def body(*arguments: Any) -> list[Any]:
        return [
            markers.as_traced(x.complete)
            for x in _call(closed, list(map(Entries, arguments)), is_body=True)[0]
        ]

    return jax.make_jaxpr(body)(*closed.in_avals) if _has_markers(closed.jaxpr) else closed


def _step(program: Program, equation: Any, operands: list[Entries]) -> list[Entries]:
    """The integers that a function of a row closes over enter its step as columns."""
    if not any(x.lacks_values or is_wide(x.value) for x in operands):
        return list(map(Entries, widening.apply(program, equation, [x.plain for x in operands])))
    inner = flatten(equation.params["jaxpr"])
    given = dict(zip(inner.arguments, operands))
    entering = [x for x in inner.equations if about(x) == NEW_COLUMN and x.invars[0] in given]
    made = {atom: leaf for x in entering for atom, leaf in zip(x.outvars, _new_column(given[x.invars[0]]))}
    rest = [x for x in inner.equations if not any(x is each for each in entering)]
    used = {atom for x in rest for atom in x.invars if not isinstance(atom, Literal)}
    values = {atom: markers.as_traced(x.complete) if atom in used else x.value for atom, x in given.items()}
    known = {**inner.constants, **values, **made}
    return list(
        map(Entries, step(equation.params["name"], lambda: inner.evaluate(rest, known, inner.results)))
    )


def _new_column(x: Entries) -> list[Any]:
    missing = x.missing if x.lacks_values else jnp.zeros(x.value.shape, bool)
    return jax.tree.leaves(step("column", markers.as_column, x.plain, missing))


def _marker(masking: Masking, equation: Any, operands: list[Entries]) -> list[Entries]:
    marker, result, first = about(equation), equation.outvars[0], operands[0]
    if marker == NEW_COLUMN:
        return list(map(Entries, _new_column(first)))
    if marker == markers.NARROWING:
        return [first]
    if isinstance(marker, Mask):
        return [first._replace(when_absent=marker.name is not None)]
    present, has_zeros = operands[-1].value, masking.has_zeros(result)
    nan = Gap.CELL if result in masking.exposed else Gap.NONE
    if isinstance(marker, Earlier):
        own = _earlier(first.value, present != 0 if has_zeros and present.ndim else None)
        return [own._replace(nan=nan) if is_real(own.value) else own]
    words, missing = first.value, operands[1].value
    unknown = missing & present if has_zeros else missing
    if is_real(result.aval):
        value = step("column", lambda *x: Column(marker.kind, *x).floats(result.aval.dtype), words, missing)
        bare = Entries(value, unknown, Gap.CELL)
        return [entries.with_nan(bare)._replace(nan=nan, bare=bare)]
    value = equation.primitive.bind(words, missing, present, **equation.params | {"about": None})[0]
    own = Entries(value) if masking.has_no_gaps(result) else Entries(value, unknown, Gap.CELL)
    if marker.kind.is_whole and marker.kind.bits_at(0) > 64:
        return [_in_range(marker, own, words, missing)]
    return [own._replace(gap=Gap.COMPARISON) if marker.is_comparison else own]


def _in_range(marker: Read, x: Entries, *column: Any) -> Entries:
    """A number beyond 64 bits is NaN, which sums must not skip."""
    fits = step("column", lambda *x: Column(marker.kind, *x).units().is_int64, *column)
    return Entries(x.value, gaps.union([x.missing, ~fits]), Gap.RESULT)


def _earlier(value: Any, present: Any) -> Entries:
    """With zeros in the rows that are not `present`, if that is given."""

    def body(x: Any, present: Any) -> tuple[Any, Any]:
        missing = jnp.isnan(x) if is_real(x) else x == np.int64(NO_INTEGER).astype(x.dtype)
        is_zero = missing & ~present.reshape(-1, *[1] * (x.ndim - 1)) if present is not None else False
        return jnp.where(is_zero if is_real(x) else missing, np.zeros((), x.dtype), x), missing ^ is_zero

    if is_real(value):
        return Entries(value if present is None else step("gaps", body, value, present)[0])
    return Entries(*step("gaps", body, value, present), Gap.RESULT)
