"""The rules of JAX's arithmetic on decimals and float64."""

import functools
import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from protocols.errors import UnsupportedError
from spu_kernels.compiler.ir import COPIES, IDENTITIES
from spu_kernels.compiler.lowering.kernels.sorting import side_searched
from spu_kernels.tables.columns import Column
from spu_kernels.tables.numbers import arithmetic
from spu_kernels.tables.numbers.arithmetic import Exact, Number
from spu_kernels.tables.numbers.doubles import Double
from spu_kernels.tables.tracing import gaps, markers

CALLS = ("floor_divide", "remainder", "divmod", "searchsorted")  # that have a rule as a whole
_MOST_TERMS = 256  # in a row, for a sum or a search to be exact


class Term(NamedTuple):
    value: Any  # an array or a `Number`
    missing: Any = None
    public: Any = None  # the NumPy array that a constant is
    source: Number | None = None  # what a float32 holds exactly, or the integers that it was rounded from
    truth: Any = None  # the booleans that it was made from

    @property
    def number(self) -> Number:
        return (
            self.value if isinstance(self.value, Number) else self.source or arithmetic.of_array(self.value)
        )

    @property
    def scalar(self) -> float | None:
        """If it is one constant throughout."""
        is_one = self.public is not None and self.public.size and not any(self.public.strides)
        return self.public.flat[0].item() if is_one else None

    @property
    def fraction(self) -> Fraction | None:
        scalar = self.scalar
        return (
            None
            if scalar is None
            else Fraction(scalar)
            if isinstance(scalar, int)
            else arithmetic.as_written(scalar)
        )


def constant(value: Any, dtype: Any) -> Term:
    """Or a secret that the function closes over."""
    if not isinstance(dtype, np.dtype):
        return Term(value)
    if isinstance(value, jax.core.Tracer) and dtype in (np.int32, np.int64):
        column = markers.new_column(value)  # it may have gaps, or more bits than it was traced with
        return Term(column.number() if dtype == np.int32 else column.units().int64, column.missing)
    if isinstance(value, jax.core.Tracer):
        return Term(value, jnp.isnan(value) if jnp.issubdtype(dtype, jnp.floating) else None)
    public = np.asarray(value, dtype)
    if dtype == np.uint64 and (public >= np.uint64(2**64 - 2**31)).any():
        raise UnsupportedError("beside a column of uint64, JAX wraps a negative integer: write -1 as -1.0")
    if dtype != np.float64:
        return Term(jnp.asarray(public), public=public)
    is_nan = np.isnan(public)
    number = arithmetic.constant(np.where(is_nan, 0, public))
    return Term(number, jnp.asarray(is_nan) if is_nan.any() else None, public)


def cells(column: Column, dtype: np.dtype) -> Term:
    if column.kind.name == "bool":
        return Term(column.truths())
    if dtype == np.float32:
        return Term(column.floats(dtype), source=column.number())
    if column.kind.is_whole and (column.kind.bits_at(0) <= 64 or dtype == np.uint64):
        return Term(column.units().int64.astype(dtype))
    return Term(column.number())


def rule(equation: Any, operands: list[Term], axes: Sequence[int | None]) -> list[Term] | None:
    """None if the equation needs no rule, or has none. `axes` are those of the rows."""
    name = equation.params["name"] if equation.params.get("name") in CALLS else equation.primitive.name
    if name == "convert_element_type":
        return [_converted(operands[0], equation.invars[0].aval.dtype, equation.params["new_dtype"], axes[0])]
    if name in IDENTITIES or name == "device_put":
        return operands
    if name in gaps.COMPARISONS and any(isinstance(x.source, Exact) for x in operands):
        return [_compared(name, *operands)]
    if name in _QUOTIENTS and not jnp.issubdtype(equation.outvars[0].aval.dtype, jnp.floating):
        return _whole_quotients(name, equation, *operands)
    if name == "select_n" and (choice := operands[0].scalar) is not None:
        return [operands[1 + int(choice)]._replace(missing=None)]
    if name == "mul" and any(x.truth is not None for x in operands):
        return [_masked(*(operands if operands[0].truth is not None else operands[::-1]))]
    return None if _stays_rough(name, equation, operands, axes) else _on_numbers(name, equation, operands)


def _masked(mask: Term, x: Term) -> Term:
    """A product with booleans is a selection, so that it keeps nothing of a hidden number."""
    if isinstance(x.value, Number):
        return Term(arithmetic.where(mask.truth, x.value, arithmetic.constant(0)))
    return Term(jnp.where(mask.truth, x.value, x.value.dtype.type(0)))


def _stays_rough(name: str, equation: Any, operands: list[Term], axes: Sequence[int | None]) -> bool:
    """What has only the precision of secret floats stays in them, unless it meets a column that has more."""
    is_exact = [isinstance(x.value, Number) for x in operands]
    is_rough = any(atom.aval.dtype == np.float64 and not own for own, atom in zip(is_exact, equation.invars))
    meets_column = any(own and axis is not None for own, axis in zip(is_exact, axes))
    return is_rough and (name in gaps.COMPARISONS or not meets_column)


def _on_numbers(name: str, equation: Any, operands: list[Term]) -> list[Term] | None:
    if moving := gaps.mover(equation, [x.value for x in operands]):
        return _moved(equation, operands, *moving)
    if not any(isinstance(x.value, Number) for x in operands):
        return None
    if name in gaps.COMPARISONS:
        return [_compared(name, *operands)]
    if name in _QUOTIENTS:
        results = _QUOTIENTS[name](operands[0].number, operands[1].number, operands[1].fraction)
        by_zero = (
            None if name == "div" else _compared("eq", operands[1], constant(0.0, np.dtype(float))).value
        )
        return [Term(x, _spread(by_zero, equation)) for x in results]
    result = _RULES[name](equation, *operands) if name in _RULES else None
    return None if result is None else [result if isinstance(result, Term) else Term(result)]


def _spread(mask: Any, equation: Any) -> Any:
    return None if mask is None else jnp.broadcast_to(mask, equation.outvars[0].aval.shape)


def _converted(x: Term, old: np.dtype, new: np.dtype, axis: int | None) -> Term:
    """A float32 that is no column stands for a number that JAX has rounded, such as 0.1."""
    if old == new:
        return x._replace(missing=None)
    if x.public is not None:
        if new == np.float64 and old.kind in "iu":
            return Term(arithmetic.constant(x.public), public=x.public)
        with np.errstate(all="ignore"):
            is_rounded = (old, new) == (np.float32, np.float64)
            return constant((x.public.astype(str) if is_rounded else x.public).astype(new), new)
    if (old, new) == (np.float32, np.float64) and axis is None:
        return Term(x.value)
    if old == np.bool_ and new == np.float64:
        return Term(x.number, truth=x.value)
    if new == np.float64:
        return Term(x.number if old == np.float32 or x.source is None else arithmetic.of_array(x.value))
    if not isinstance(x.value, Number):
        is_rounded = old.itemsize == 8 and old.kind in "iu" and new == np.float32
        return Term(x.value.astype(new), source=x.number if is_rounded else None)
    if new == np.bool_:
        return Term(~arithmetic.compare(x.value, arithmetic.constant(0))[1])
    if jnp.issubdtype(new, jnp.inexact):
        return Term(arithmetic.array(x.value, np.float32).astype(new))
    whole, fits = arithmetic.whole(arithmetic.truncated(x.value))
    return Term(whole.astype(new), ~fits)


def _moved(
    equation: Any, operands: list[Term], move: Callable[..., list[Any]], places: list[int]
) -> list[Term] | None:
    moved, shape = [operands[i] for i in places], equation.outvars[0].aval.shape
    is_splat = equation.primitive.name in COPIES and moved[0].scalar is not None
    public = np.broadcast_to(moved[0].public.flat[0], shape) if is_splat else None
    if any(
        isinstance(x.value, Number) for x in operands[len(places) :] if equation.primitive.name == "gather"
    ):
        return None
    if not any(isinstance(x.value, Number) for x in moved):
        return [Term(move(moved[0].value)[0], public=public)] if is_splat else None
    fills = (
        getattr(equation.params.get("mode"), "name", "") == "FILL_OR_DROP"
        and equation.primitive.name == "gather"
    )
    missing = ~move(jnp.ones(equation.invars[0].aval.shape, bool))[0] if fills else None
    return [
        Term(arithmetic.rearranged(lambda *x, i=i: move(*x)[i], *(x.number for x in moved)), missing, public)
        for i in range(len(equation.outvars))
    ]


def _compared(name: str, a: Term, b: Term) -> Term:
    if name in ("gt", "le"):
        a, b = b, a
    if name == "eq" and any(
        isinstance(x.value, Exact) and y.scalar in (math.inf, -math.inf) for x, y in [(a, b), (b, a)]
    ):
        shape = jnp.broadcast_shapes(*(x.value.shape for x in (a, b) if isinstance(x.value, Exact)))
        return Term(jnp.zeros(shape, bool), public=np.broadcast_to(False, shape))
    less, equal = arithmetic.compare(a.number, b.number)
    nans = gaps.union([jnp.isnan(x.value) for x in (a, b) if not (isinstance(x.value, Number) or x.source)])
    holds = {"lt": less, "gt": less, "le": ~less, "ge": ~less, "eq": equal, "ne": ~equal}[name]
    return Term(holds, None if nans is None else jnp.broadcast_to(nans, holds.shape))


def _truncated_remainder(a: Number, b: Number, known: Fraction | None) -> list[Number]:
    rest = arithmetic.divmod_of(arithmetic.absolute(a), arithmetic.absolute(b), known and abs(known))[1]
    return [arithmetic.where(arithmetic.is_below_zero(a), arithmetic.negative(rest), rest)]


_QUOTIENTS: dict[str, Callable[..., list[Number]]] = {
    "div": lambda *x: [arithmetic.divide(*x)],
    "rem": _truncated_remainder,
    "floor_divide": lambda *x: [arithmetic.divmod_of(*x)[0]],
    "remainder": lambda *x: [arithmetic.divmod_of(*x)[1]],
    "divmod": lambda *x: list(arithmetic.divmod_of(*x)),
}


def _whole_quotients(name: str, equation: Any, a: Term, b: Term) -> list[Term] | None:
    """A division by zero is missing."""
    if isinstance(a.value, Number) or isinstance(b.value, Number):
        if name in ("div", "rem"):
            return None
        results: list[Any] = _QUOTIENTS[name](a.number, b.number, b.fraction)
    else:
        results = equation.primitive.bind(a.value, b.value, **equation.params)
        results = results if equation.primitive.multiple_results else [results]
    by_zero = None if b.scalar else arithmetic.compare(b.number, arithmetic.constant(0))[1]
    return [Term(x, _spread(by_zero, equation)) for x in results]


def _larger(a: Number, b: Number) -> Number:
    return arithmetic.where(arithmetic.compare(a, b)[0], b, a)


def _smaller(a: Number, b: Number) -> Number:
    return arithmetic.where(arithmetic.compare(a, b)[0], a, b)


def _sign(x: Number) -> Number:
    less, equal = arithmetic.compare(x, arithmetic.constant(0))
    return arithmetic.of_array((1 - equal.astype(np.int8) - 2 * less.astype(np.int8)).astype(np.int8))


def _power(x: Number, exponent: Any) -> Number | None:
    if not (exponent is not None and 0 < abs(exponent) <= 8 and exponent == int(exponent)):
        return None
    product = functools.reduce(arithmetic.multiply, [x] * int(abs(exponent)))
    return product if exponent > 0 else arithmetic.divide(arithmetic.constant(1), product)


def _selected(_: Any, which: Term, *cases: Term) -> Number:
    return arithmetic.rearranged(functools.partial(lax.select_n, which.value), *(x.number for x in cases))


def _is_finite(equation: Any, x: Term) -> Term:
    shape = equation.outvars[0].aval.shape
    return Term(x.value.is_finite if isinstance(x.value, Double) else jnp.ones(shape, bool))


def _folded(combine: Callable[[Number, Number], Number], equation: Any, x: Term) -> Number | None:
    axes, shape = equation.params["axes"], equation.invars[0].aval.shape
    if not 0 < (count := math.prod(shape[i] for i in axes)) <= _MOST_TERMS:
        return None

    def term(i: int, array: Any) -> Any:
        return jnp.moveaxis(array, axes, range(len(axes))).reshape(count, *equation.outvars[0].aval.shape)[i]

    terms = [arithmetic.rearranged(functools.partial(term, i), x.number) for i in range(count)]
    while len(terms) > 1:
        terms = [*map(combine, terms[::2], terms[1::2]), *terms[len(terms) // 2 * 2 :]]
    return terms[0]


def _searched(equation: Any, edges: Term, *values: Term) -> Term | None:
    shape = equation.invars[0].aval.shape
    if len(values) > 1 or len(shape) > 1 or shape[0] > _MOST_TERMS or not (side := side_searched(equation)):
        return None
    value = arithmetic.rearranged(lambda x: x[..., None], values[0].number)
    less, equal = arithmetic.compare(edges.number, value)
    return Term((less | equal if side == "right" else less).sum(-1, equation.outvars[0].aval.dtype))


def _of_numbers(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda _, *operands: function(*(x.number for x in operands))


_RULES: dict[str, Callable[..., Any]] = {
    "add": _of_numbers(arithmetic.add),
    "sub": _of_numbers(arithmetic.subtract),
    "mul": _of_numbers(arithmetic.multiply),
    "neg": _of_numbers(arithmetic.negative),
    "abs": _of_numbers(arithmetic.absolute),
    "sign": _of_numbers(_sign),
    "max": _of_numbers(_larger),
    "min": _of_numbers(_smaller),
    "clamp": _of_numbers(lambda low, x, high: _smaller(_larger(low, x), high)),
    "floor": _of_numbers(arithmetic.floor),
    "ceil": _of_numbers(arithmetic.ceiling),
    "square": _of_numbers(lambda x: arithmetic.multiply(x, x)),
    "sqrt": _of_numbers(lambda x: arithmetic.double(x).sqrt()),
    "log": _of_numbers(lambda x: x.log() if isinstance(x, Double) else None),
    "round": lambda equation, x: arithmetic.rounded(x.number, bool(equation.params["rounding_method"])),
    "integer_pow": lambda equation, x: _power(x.number, equation.params["y"]),
    "pow": lambda _, x, y: _power(x.number, y.scalar),
    "select_n": _selected,
    "is_finite": _is_finite,
    "reduce_sum": functools.partial(_folded, arithmetic.add),
    "reduce_prod": functools.partial(_folded, arithmetic.multiply),
    "reduce_max": functools.partial(_folded, _larger),
    "reduce_min": functools.partial(_folded, _smaller),
    "searchsorted": _searched,
}
