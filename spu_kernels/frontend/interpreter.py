"""Evaluates a jaxpr on HAL values."""

import contextlib
import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import hal
from hal import Context, Value
from hal.core.formats import FLOAT32
from hal.floats.conversion import in_range_of
from hal.functions.gates import Gate, gated
from protocols.errors import UnsupportedError
from protocols.runtime import Source, compact
from spu_kernels.frontend import masks
from spu_kernels.frontend.arrays import (
    format_of,
    from_hal,
    hal_dtype,
    hal_shape,
    is_complex,
    is_key,
    is_narrow,
    to_hal,
    within_dtype,
)
from spu_kernels.frontend.constants import require_encodable
from spu_kernels.frontend.disclosure import HIDDEN_REVEAL, hidden_reveal, live_equations, primitives_of
from spu_kernels.frontend.gates import gated_products
from spu_kernels.frontend.parameters import NeedsConstant, admit
from spu_kernels.frontend.rules import (
    COMPLEX_RULES,
    CONSTANTS,
    FLOAT_RULES,
    KEY_RULES,
    REFUSALS,
    RULES,
    SHORTCUTS,
)
from spu_kernels.frontend.sizes import least_bytes
from spu_kernels.frontend.sources import jax_function, user_line
from spu_kernels.versions import ClosedJaxpr, Literal, enable_x64

# Primitives that only call a jaxpr, and the parameter that holds it.
CALLS = {
    "jit": "jaxpr",
    "pjit": "jaxpr",
    "remat": "jaxpr",
    "remat2": "jaxpr",
    "checkpoint": "jaxpr",
    "composite": "jaxpr",
    "call": "call_jaxpr",
    "closed_call": "call_jaxpr",
    "core_call": "call_jaxpr",
    "custom_jvp_call": "call_jaxpr",
    "custom_vjp_call": "call_jaxpr",
    "custom_vjp_call_jaxpr": "fun_jaxpr",
    "custom_vmap_call": "call",
}
# They hand on each operand in the kind of number that it is.
_OF_BOTH_KINDS = {
    "scan",
    "while",
    "cond",
    "custom_linear_solve",
    "optimization_barrier",
    "device_put",
    "like",
    "table_step",
}
_MAY_UNDERFLOW = {"exp", "exp2", "logistic", "erfc", "log"}
# Their answers depend on an integer's width by more than wrapping around.
_NEED_WHOLE_BYTES = {
    *("bitcast_convert_type", "clz", "mulhi", "population_count", "shift_right_logical"),
    *("reduce_window_max", "reduce_window_min"),
}


def interpret(context: Context, jaxpr: Any, arguments: Sequence[Value], planned: bool = False) -> list[Value]:
    """Of a jaxpr, closed or not. One that is `planned` comes from the tiler, which found nothing to cut."""
    jaxpr, constants = (jaxpr.jaxpr, jaxpr.consts) if isinstance(jaxpr, ClosedJaxpr) else (jaxpr, ())
    values = dict(zip(jaxpr.invars, arguments, strict=True))
    for variable, array in zip(jaxpr.constvars, constants, strict=True):
        values[variable] = constant(context, array, variable.aval)

    def read(atom: Any) -> Value:
        return constant(context, atom.val, atom.aval) if isinstance(atom, Literal) else values[atom]

    graph, caller = context.graph, context.graph.source
    if refused := hidden_reveal(jaxpr):
        graph.source = Source(*(user_line(refused) or caller[:2]), "reveal")
        raise unsupported(context, HIDDEN_REVEAL)
    if context.tiler and not planned and (tiled := context.tiler(context, jaxpr, values)) is not None:
        return tiled
    gates = gated_products(jaxpr)
    for equation in live_equations(jaxpr):
        name = equation.primitive.name
        line = user_line(equation)
        if line or not caller.operation:
            # A call into a library is known to the user by that function's name.
            operation = equation.params.get("name") or ("" if name in CALLS else name)
            graph.source = Source(*(line or caller[:2]), str(operation))
        operands, avals = list(map(read, equation.invars)), [each.aval for each in equation.outvars]
        if avals and not equation.effects and all(0 in getattr(aval, "shape", ()) for aval in avals):
            results = [blank(context, aval) for aval in avals]
        elif name in CALLS:
            shortcut = shortcut_of(equation)
            with _numbers_of(context, equation, operands) if shortcut else contextlib.nullcontext():
                if shortcut and context.parameters and any(x.is_secret for x in operands):
                    admit(name, operands)
                quick = shortcut and shortcut(equation, *operands)
            results = quick or interpret(context, equation.params[CALLS[name]], operands)
        elif (
            name in ("mul", "div")
            and (gate := gates.get(equation.outvars[0]))
            and (whole := _gated(values[gate[0]], gate[1]))
        ):
            results = whole
        else:
            results = _evaluate_once(context, equation, operands)
        values.update(zip(equation.outvars, results, strict=True))
        graph.source = caller
    return list(map(read, jaxpr.outvars))


def shortcut_of(equation: Any) -> Callable[..., Any] | None:
    is_custom = equation.primitive.name == "custom_jvp_call"
    callee = jax_function(equation.params["call_jaxpr"]) if is_custom else None
    return SHORTCUTS.get(callee or equation.params.get("name"))


def _gated(x: Value, gate: Gate) -> list[Value]:
    product = (
        gated(x, gate) if x.is_secret and x.size and not (x.context.floating or x.format or x.huge) else None
    )
    return [] if product is None else [product]


def apply(function: Callable[..., Any], *arguments: Value) -> Any:
    """A plain JAX function of HAL values, so that a kernel can be written in JAX. Returns its pytree."""
    context = arguments[0].context
    is_single = (context.floating or any(x.format for x in arguments)) and context.format <= FLOAT32
    real = jax.dtypes.canonicalize_dtype(np.float32 if is_single else np.float64)
    examples = [jax.ShapeDtypeStruct(x.shape, real if x.dtype == hal.REAL else x.dtype) for x in arguments]
    jaxpr, shapes = jax.make_jaxpr(function, return_shape=True)(*examples)
    return jax.tree.unflatten(jax.tree.structure(shapes), interpret(context, jaxpr, arguments))


def apply_typed(
    context: Context, function: Any, avals: Sequence[Any], values: Sequence[Value]
) -> list[Value]:
    """The leaves of `function(*values)`, where each value stands for an array of that shape and dtype."""
    examples = [jax.ShapeDtypeStruct(aval.shape, aval.dtype) for aval in avals]
    return interpret(context, jax.make_jaxpr(function)(*examples), values)


def apply_to_factors(function: Callable[..., Any], *arguments: Value) -> Value:
    """For one that multiplies in another order than the program: no partial product of floats overflows."""
    form = arguments[-1].format
    if not form or form == form.unbounded:
        return apply(function, *arguments)
    result = apply(function, *arguments[:-1], in_range_of(arguments[-1], form.unbounded))
    return in_range_of(result, form) if result.format else result


def _is_unbounded(x: Value) -> bool:
    return bool(x.format and x.format == x.format.unbounded)


def unsupported(context: Context, reason: str) -> UnsupportedError:
    return UnsupportedError(f"{context.graph.source}: {reason}")


def blank(context: Context, aval: Any) -> Value:
    return hal.full(context, hal_shape(aval.shape, aval.dtype), 0, hal_dtype(aval.dtype))


def constant(context: Context, given: Any, aval: Any) -> Value:
    """Equal scalars become one value, so that equations on them can be recognised as repeats."""
    array = to_hal(given, aval.dtype)
    if array.ndim:
        return hal.public(context, array)
    return context.evaluated.setdefault(
        ("constant", array.dtype, array.tobytes()), hal.public(context, array)
    )


def _evaluate_once(context: Context, equation: Any, operands: list[Value]) -> list[Value]:
    """An equation that repeats an earlier one, as a gradient's often do, costs nothing more."""
    dtypes = tuple(atom.aval.dtype for atom in (*equation.invars, *equation.outvars))
    identities = (operand.identity for operand in operands)
    key = (
        equation.primitive,
        context.predicate,
        context.floating,
        *identities,
        *equation.params.items(),
        dtypes,
    )
    with contextlib.suppress(TypeError, KeyError):  # some parameters cannot be hashed
        return context.evaluated[key]
    with _numbers_of(context, equation, operands):
        results = _evaluate(context, equation, operands)
    masks.follow(equation.primitive.name, operands, results)
    with contextlib.suppress(TypeError):
        context.evaluated[key] = results
    return results


def _numbers_of(
    context: Context, equation: Any, operands: list[Value]
) -> contextlib.AbstractContextManager[None]:
    """The real numbers that an equation makes are floats if one of its operands is."""
    kinds = [bool(x.format) for x in operands if x.is_secret and x.dtype == hal.REAL]
    floating = any(kinds) if kinds and equation.primitive.name not in _OF_BOTH_KINDS else context.floating
    if not (floating or any(kinds) or context.floating):
        return contextlib.nullcontext()
    avals = [atom.aval for atom in (*equation.invars, *equation.outvars) if hasattr(atom.aval, "dtype")]
    formats = [x.format for x in operands if _is_unbounded(x)] or [format_of(x.dtype) for x in avals]
    return context.numbers(floating, max(filter(None, formats), default=context.format))


def _evaluate(context: Context, equation: Any, operands: list[Value]) -> list[Value]:
    name = equation.primitive.name
    if name == "parameter":
        parameter = context.parameters[equation.params["number"]]
        return [hal.public(context, parameter, parameter.example.dtype)]
    if name in CONSTANTS:
        return [constant(context, CONSTANTS[name](context), equation.outvars[0].aval)]
    dtypes = [atom.aval.dtype for atom in (*equation.invars, *equation.outvars)]
    has_complex = any(map(is_complex, dtypes))
    rule = (COMPLEX_RULES if has_complex else RULES).get(name)
    if any(map(is_key, dtypes)):
        rule = KEY_RULES.get(name, rule)
    is_public = not any(operand.is_secret for operand in operands) and name != "with_kind"
    if context.parameters and not is_public:
        admit(name, operands)
    context.settings.require_room(
        least_bytes(equation, not is_public, context.floating), context.graph.source
    )
    if context.floating and not is_public and any(map(format_of, dtypes)):
        if name in ("mul", "dot_general") and (select := masks.selection(equation, *operands)):
            return apply_typed(context, select, [atom.aval for atom in equation.invars], operands)
        rule = rule if has_complex else FLOAT_RULES.get(name, rule)
    elif not (is_public or context.floating) and operands:
        require_encodable(name, operands)
    if context.floating and name not in (
        *_OF_BOTH_KINDS,
        "with_kind",
        "convert_element_type",
        "bitcast_convert_type",
    ):
        operands = [
            hal.as_float(x, context.format) if x.is_secret and x.dtype == hal.REAL else x for x in operands
        ]
    narrow = next(filter(is_narrow, dtypes), None)
    is_plain = operands and narrow is None and all(isinstance(dtype, np.dtype) for dtype in dtypes)
    if is_public and not (rule and rule.takes_public and is_plain):
        return _in_the_clear(context, equation, operands)
    if rule is None:
        reason = REFUSALS.get(name, "compute it before the data is shared, or write it with other operations")
        kind = "secret complex numbers" if has_complex else "secret values"
        raise unsupported(context, f"JAX's `{name}` cannot run on {kind}: {reason}")
    if narrow is not None:
        if name in _NEED_WHOLE_BYTES or (name == "shift_right_arithmetic" and not jnp.iinfo(narrow).min):
            raise unsupported(context, f"JAX's `{name}` cannot run on secret {narrow}: cast it to int8 first")
        operands = [within_dtype(x, of, True) if is_narrow(of) else x for x, of in zip(operands, dtypes)]

    results = rule.kernel(*operands, equation=equation, **equation.params)
    results = results if equation.primitive.multiple_results else [results]
    results = [_conform(x, variable.aval) for x, variable in zip(results, equation.outvars, strict=True)]
    if name not in _MAY_UNDERFLOW and any(x.zero_is_exact for x in operands):
        return [replace(x, zero_is_exact=x.is_secret and x.dtype == hal.REAL) for x in results]
    return results


def _conform(x: Value, aval: Any) -> Value:
    """A kernel's result in the equation's dtype. A public one is rounded as JAX would have it."""
    x = hal.cast(x, hal_dtype(aval.dtype))
    if x.format and not _is_unbounded(x):
        x = _without_infinity(hal.as_float(x, format_of(aval.dtype)), aval.dtype)
    assert x.shape == hal_shape(aval.shape, aval.dtype), f"{x.context.graph.source} made {x}, not {aval}"
    if is_narrow(aval.dtype):
        return within_dtype(x, aval.dtype, False)
    if x.is_secret or x.dtype != hal.REAL or is_complex(aval.dtype):
        return x
    return hal.public(x.context, x.context.graph.local(to_hal, x.shape, x.data, aval.dtype), hal.REAL)


def _without_infinity(x: Value, dtype: np.dtype) -> Value:
    """Some of the smallest dtypes overflow to NaN or to their largest number, or have no negative zero."""
    if dtype.itemsize > 1:
        return x
    largest = float(jnp.finfo(dtype).max)
    for number in (np.inf, -np.inf, -0.0):
        held = float(np.asarray(number).astype(dtype))
        if held != number or np.signbit(held) != np.signbit(number):
            is_it = x > largest if number > 0 else x < -largest if number < 0 else hal.equal(x, 0)
            x = hal.select(is_it, held, x)
    return x


def _in_the_clear(context: Context, equation: Any, operands: list[Value]) -> list[Value]:
    """By JAX itself: now, or at run time if an operand is known only then."""
    if context.parameters and "parameter" in primitives_of(equation):
        raise NeedsConstant
    avals = [variable.aval for variable in equation.outvars]
    # This is a setting of the thread, and parties may run in others.
    x64 = jax.dtypes.canonicalize_dtype(np.float64) == np.float64

    def bind(*arrays: np.ndarray) -> list[np.ndarray]:
        with enable_x64(x64):
            arguments = [from_hal(array, atom.aval.dtype) for array, atom in zip(arrays, equation.invars)]
            results = equation.primitive.bind(*arguments, **equation.params)
            results = results if equation.primitive.multiple_results else [results]
            return [to_hal(result, aval.dtype) for result, aval in zip(results, avals)]

    graph = context.graph
    arrays = graph.local(bind, (), *(operand.data for operand in operands))
    for array in arrays if isinstance(arrays, list) else ():  # it may yet choose between two secrets
        graph.folded.update(compact(array).tobytes())
    each = [
        graph.local(operator.getitem, hal_shape(x.shape, x.dtype), arrays, i) for i, x in enumerate(avals)
    ]
    return [hal.public(context, item, hal_dtype(aval.dtype)) for item, aval in zip(each, avals)]
