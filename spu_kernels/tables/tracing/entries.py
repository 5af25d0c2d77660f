"""The rules for arrays that have gaps: a table's missing cells and absent rows.

A real number has NaN there. Integers and booleans have no NaN, so a secret mask goes beside them. Sums and
extremes of a column skip its gaps, as in pandas, and whatever else needs one is missing too.
"""

import enum
import functools
import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from spu_kernels.compiler.ir import Program
from spu_kernels.compiler.passes.tiling.cuts import ELEMENTWISE
from spu_kernels.hlo.primitives import floating
from spu_kernels.tables.primitives import required, step
from spu_kernels.tables.tracing import gaps, widening
from spu_kernels.tables.tracing.markers import is_wide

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


class Gap(enum.IntEnum):
    """What a missing entry, or a NaN, stands for. Where two meet, the greater wins."""

    NONE = 0
    COMPARISON = 1  # it has a value, as a comparison with NaN has, but counts towards no mean
    CELL = 2  # sums skip it
    RESULT = 3  # it spoils a sum


class Entries(NamedTuple):
    value: Any
    missing: Any = None
    gap: Gap = Gap.NONE  # of what is `missing`
    nan: Gap = Gap.NONE  # of a NaN, unless the function masks that out itself
    bare: "Entries | None" = None  # the column or the booleans that a real array is, without the NaN
    short: tuple[Any, int] | None = None  # of a sum: whether it skipped any of its terms, and their number
    when_absent: bool | None = None  # of a mask: its value in the rows that it is meant to hide

    @property
    def lacks_values(self) -> bool:
        return self.missing is not None and self.gap >= Gap.CELL

    @property
    def plain(self) -> Any:
        """A real array has NaN in every gap."""
        return with_nan(self).value if self.missing is not None and is_real(self.value) else self.value

    @property
    def complete(self) -> Any:
        """For what cannot take a gap in integers. Every party learns whether there is one."""
        is_at_risk = self.lacks_values and self.value.dtype != np.bool_
        return _required(self.value, self.missing) if is_at_risk else self.plain


def is_real(x: Any) -> bool:
    return jnp.issubdtype(x.dtype, jnp.inexact)


def with_nan(x: Entries) -> Entries:
    def body(value: Any, missing: Any) -> Any:
        return jnp.where(missing, np.asarray(np.nan, value.dtype), floating(value))

    return Entries(step("gaps", body, x.value, x.missing), nan=max(x.gap, x.nan, Gap.CELL))


def _required(value: Any, missing: Any) -> Any:
    return step("gaps", lambda x, gone: required(gone.any(), _HAS_GAPS, x), value, missing)


def after(program: Program, equation: Any, operands: list[Entries]) -> list[Entries]:
    """The results of an equation that is no marker."""
    name = equation.primitive.name
    if gaps.is_nan_test(equation):
        x = operands[0]
        is_nan = x.missing if x.lacks_values else widening.apply(program, equation, [x.plain] * 2)[0]
        return [Entries(is_nan, when_absent=True if x.nan or x.lacks_values else None)]
    if name in gaps.COMPARISONS:
        return [_compared(program, equation, operands)]
    if name == "with_kind" and not equation.params["floating"] and operands[0].nan:
        operands = [Entries(_required(operands[0].value, jnp.isnan(operands[0].value)))]
    if name == "mul" and (product := _masked(equation, *operands) or _masked(equation, *operands[::-1])):
        return [product]
    results = (_reduced if name in _NEUTRAL else _followed)(program, equation, operands)
    short = operands[0].short if name == "div" else None
    if short and program.is_constant(equation.invars[1], short[1], short[1] - 1):  # a mean, of too many rows
        results = [Entries(results[0].value, jnp.broadcast_to(short[0], results[0].value.shape), Gap.RESULT)]
    return [_settled(equation, operands, x) for x in results]


def _settled(equation: Any, operands: Sequence[Entries], x: Entries) -> Entries:
    """Between real numbers and the others, NaN and the mask stand in for one another."""
    name, nan = equation.primitive.name, max((each.nan for each in operands), default=Gap.NONE)
    moving = gaps.mover(equation, [each.value for each in operands])
    if not is_real(x.value):
        if nan and (name == "convert_element_type" or equation.params.get("name") == "searchsorted"):
            missing = jnp.broadcast_to(jnp.isnan(operands[-1].value), x.value.shape)
            return Entries(x.value, gaps.union([x.missing, missing]), max(x.gap, nan))
        return x
    if name == "select_n" and operands[0].when_absent is not None:
        nan = operands[1 + operands[0].when_absent].nan
    elif name not in ELEMENTWISE and not moving:
        nan = Gap.NONE if x.short else nan and Gap.RESULT
    bare = None
    if name == "convert_element_type":
        own = operands[0]
        bare = (own if own.value.dtype == np.bool_ else x) if x.lacks_values else own.bare
    elif name in ("broadcast_in_dim", "reshape") and moving and (bare := operands[0].bare):
        bare = bare._replace(value=moving[0](bare.value)[0], missing=moving[0](bare.missing)[0])
    x = x._replace(nan=nan)
    return (with_nan(x) if x.lacks_values else x)._replace(bare=bare)


def _masked(equation: Any, mask: Entries, x: Entries) -> Entries | None:
    """A product with a column of booleans is a selection, so that it keeps nothing of a hidden number."""
    if not mask.bare or mask.bare.value.dtype != np.bool_:
        return None
    chosen = jnp.where(mask.bare.value, x.plain, np.zeros((), equation.outvars[0].aval.dtype))
    missing = mask.bare.missing if x.when_absent is not False else mask.bare.missing & (x.value != 0)
    return with_nan(Entries(chosen, jnp.broadcast_to(missing, chosen.shape), mask.bare.gap, x.nan))


def _compared(program: Program, equation: Any, operands: list[Entries]) -> Entries:
    """With a missing cell it is false. With a statistic that is missing, it is missing too."""
    [holds] = widening.apply(program, equation, [x.value for x in operands])
    if (unknown := gaps.union([x.missing for x in operands if x.lacks_values])) is not None:
        holds = holds | unknown if equation.primitive.name == "ne" else holds & ~unknown
    missing = gaps.union([*(x.missing for x in operands), *(jnp.isnan(x.value) for x in operands if x.nan)])
    if missing is None:
        return Entries(holds)
    kinds = [(max(x.gap if x.missing is not None else Gap.NONE, x.nan), np.size(x.value)) for x in operands]
    is_result = any(kind == Gap.RESULT or (kind == Gap.CELL and size == 1) for kind, size in kinds)
    return Entries(holds, jnp.broadcast_to(missing, holds.shape), Gap.RESULT if is_result else Gap.COMPARISON)


def _followed(program: Program, equation: Any, operands: list[Entries]) -> list[Entries]:
    name, masks = equation.primitive.name, [x.missing for x in operands]
    values = widening.with_narrow_indices(equation, [x.value for x in operands])
    if not equation.outvars or (found := gaps.missing_after(equation, values, masks)) is None:
        return spoilt(program, equation, operands)
    if name == "mul" and found[0] is not None and not is_real(values[0]):
        found = [
            functools.reduce(
                operator.and_,
                (x.value != 0 for x in operands if x.when_absent is False and not is_wide(x.value)),
                found[0],
            )
        ]
    # A condition on a missing cell does not hold.
    conditions = (
        {"select_n": 1, "and": 2, "or": 2}.get(name, 0) if values and values[0].dtype == np.bool_ else 0
    )
    kinds = [
        Gap.COMPARISON if i < conditions and x.gap == Gap.CELL else x.gap
        for i, x in enumerate(operands)
        if x.missing is not None
    ]
    scales = name in ("convert_element_type", "mul", "broadcast_in_dim")
    short = next((x.short for x in operands if x.short and scales), None)
    return [
        Entries(
            x, missing, max(kinds, default=Gap.NONE), short=short, when_absent=_when_absent(name, operands)
        )
        for x, missing in zip(widening.apply(program, equation, values), found)
    ]


def _when_absent(name: str, operands: Sequence[Entries]) -> bool | None:
    known = [x.when_absent for x in operands if x.when_absent is not None]
    if name in ("and", "or") and known:
        return (name == "or") if (name == "or") in known else None
    if name in ("not", "convert_element_type", "broadcast_in_dim") and known:
        return known[0] != (name == "not")
    return None


def spoilt(program: Program, equation: Any, operands: Sequence[Entries]) -> list[Entries]:
    """Of an equation that mixes entries: one that is missing makes all its results so."""
    values = widening.with_narrow_indices(equation, [x.plain for x in operands])
    results = widening.apply(program, equation, values)
    flag = gaps.union([x.missing.any() for x in operands if x.lacks_values])
    return [
        Entries(x, jnp.broadcast_to(flag, x.shape), Gap.RESULT)
        if flag is not None and isinstance(x.dtype, np.dtype)
        else Entries(x)
        for x in results
    ]


def _reduced(program: Program, equation: Any, operands: list[Entries]) -> list[Entries]:
    name, (*others, x) = equation.primitive.name, operands
    if name == "scatter-add" and (indices := others[1]).lacks_values:
        if indices.gap == Gap.RESULT or equation.params["mode"].name != "FILL_OR_DROP":
            return spoilt(program, equation, operands)
        others[1] = Entries(_filled(indices, np.inf))
    if x.bare and name.startswith(("reduce", "arg")):
        x = x.bare._replace(value=x.bare.value.astype(x.value.dtype))
    elif x.nan and name.startswith("arg"):
        x = Entries(jnp.nan_to_num(x.value, posinf=np.inf, neginf=-np.inf), jnp.isnan(x.value), x.nan)
    skips = x.missing is not None and x.gap < Gap.RESULT
    operands = [*others, Entries(_filled(x, _NEUTRAL[name])) if skips else x]
    [result] = spoilt(program, equation, operands)
    if name in _SUMS and result.value.dtype == np.int64:
        values = widening.with_narrow_indices(equation, [each.value for each in operands])
        wraps = step(name, lambda: _wraps(equation, values, result.value))
        result = Entries(result.value, gaps.union([result.missing, wraps]), Gap.RESULT)
    if not skips or name == "scatter-add":
        return [result]
    if name == "cumsum":
        return [Entries(result.value, gaps.union([result.missing, x.missing]), max(result.gap, x.gap))]
    axes = equation.params["axes"]
    if name == "reduce_sum":
        return [result._replace(short=(x.missing.any(), math.prod(x.missing.shape[i] for i in axes)))]
    has_none = abs(_NEUTRAL[name]) == np.inf and x.gap == Gap.CELL
    return [Entries(result.value, x.missing.all(axes), Gap.CELL) if has_none else result]


def _filled(x: Entries, neutral: float) -> Any:
    def body(value: Any, missing: Any) -> Any:
        if is_real(value):  # NaN stays, since it may be a cell of its own
            return jnp.where(missing & ~jnp.isnan(value), np.asarray(neutral, value.dtype), floating(value))
        limits = (
            (0, 1) if value.dtype == np.bool_ else (jnp.iinfo(value.dtype).min, jnp.iinfo(value.dtype).max)
        )
        return jnp.where(missing, np.asarray(min(max(neutral, limits[0]), limits[1]), value.dtype), value)

    return step("gaps", body, x.value, x.missing)


def _wraps(equation: Any, operands: Sequence[Any], total: Any) -> Any:
    """The sum of the terms' high words cannot wrap, and is within their number of the total's."""
    indices = gaps.INDICES.get(equation.primitive.name, ())
    high = [x if i in indices else jnp.asarray(x, np.int64) >> 32 for i, x in enumerate(operands)]
    return abs((total >> 32) - widening.in_64_bits(equation, high)[0]) > 1 << 31


def nanmean(mean: Any, x: Entries, dtype: Any) -> Entries:
    """JAX takes integers to have no NaN, and so its `mean` divides by the number of all entries."""
    if x.gap == Gap.RESULT:
        return with_nan(Entries(mean(x.value), x.missing.any(), Gap.RESULT))
    return Entries(mean(_filled(x, 0)) / mean((~x.missing).astype(dtype)))
