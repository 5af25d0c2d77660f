"""Lowers a program: it evaluates each equation on HAL values, by the rule for its primitive and its types."""

import contextlib
import functools
import operator
import weakref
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
from protocols.errors import UnsupportedError
from protocols.runtime import Source, compact
from spu_kernels.compiler.arrays import (
    format_of,
    from_hal,
    hal_dtype,
    hal_shape,
    is_complex,
    is_key,
    is_narrow,
    to_hal,
    within_dtype,
)  # fmt: skip
from spu_kernels.compiler.disclosure import require_no_hidden_reveal
from spu_kernels.compiler.ir import Kind, Program, flatten
from spu_kernels.compiler.jaxprs import CALLS, is_random, opened, primitives_of
from spu_kernels.compiler.lowering import spoiling
from spu_kernels.compiler.lowering.constants import require_encodable
from spu_kernels.compiler.lowering.following import Followed, follow, hazards_of
from spu_kernels.compiler.lowering.sizes import least_bytes
from spu_kernels.compiler.parameters import NeedsConstant, admit
from spu_kernels.compiler.passes import REWRITES, assign_kinds
from spu_kernels.compiler.passes.blocks import keep_in_blocks
from spu_kernels.compiler.passes.tiling import split_into_tiles
from spu_kernels.compiler.rules import (
    COMPLEX_RULES,
    CONSTANTS,
    FLOAT_RULES,
    KEY_RULES,
    REFUSALS,
    RULES,
    Rule,
    library_kernel,
)  # fmt: skip
from spu_kernels.compiler.sources import operation_of, user_line
from spu_kernels.versions import Literal, enable_x64

# They hand on each operand in the kind of number that it is.
_OF_BOTH_KINDS = {
    *("scan", "while", "cond", "custom_linear_solve", "optimization_barrier", "device_put"),
    *("like", "table_step", "table_require", "tiles"),
}
_CONVERSIONS = {"with_kind", "convert_element_type", "bitcast_convert_type"}
# In float32 too, their errors are relative to the norm of their result.
_NORMWISE = {
    *("cholesky", "cholesky_update", "eigh", "fft", "geqrf", "householder_product", "lu", "qr", "svd"),
    *("triangular_solve", "tridiagonal_solve"),
}
_MAY_UNDERFLOW = {"exp", "exp2", "logistic", "erfc", "log"}
# Their answers depend on an integer's width by more than wrapping around.
_NEED_WHOLE_BYTES = {
    *("bitcast_convert_type", "clz", "mulhi", "population_count", "shift_right_logical"),
    *("reduce_window_max", "reduce_window_min"),
}
_BODIES: weakref.WeakKeyDictionary[Any, dict[Any, Program]] = weakref.WeakKeyDictionary()


def kind_of(x: Value | hal.Layout) -> Kind:
    if not x.is_secret:
        return Kind.PUBLIC
    return Kind.FLOAT if x.format else Kind.FIXED if x.dtype == hal.REAL else Kind.EXACT


def default_kind(floating: bool) -> Kind:
    return Kind.FLOAT if floating else Kind.FIXED


def interpret(context: Context, jaxpr: Any, arguments: Sequence[Value]) -> list[Value]:
    """Rewrites and lowers a jaxpr within a program: a loop's body, a branch, or a kernel written in JAX."""
    known, kinds = _BODIES.setdefault(jaxpr, {}), (*map(kind_of, arguments), default_kind(context.floating))
    if kinds not in known:
        require_no_hidden_reveal(opened(jaxpr)[0], context.graph.source)  # a kernel may have applied vmap
        known[kinds] = flatten(jaxpr).typed(kinds[:-1], kinds[-1])
        for rewrite in REWRITES:
            known[kinds] = rewrite(known[kinds])
    return lower(context, known[kinds], arguments)


def lower(context: Context, program: Program, arguments: Sequence[Value]) -> list[Value]:
    """The results of a program that has been rewritten, as a step of whatever is being recorded."""
    guard = context.recording.guard
    reached, marks, views = guard.reached, guard.marks, guard.views
    results = lower_each(context, program, [Followed(x, reached) for x in arguments])
    guard.reached, guard.marks, guard.views = reached | hazards_of(results), marks, views
    for result in results:
        spoiling.collapse(context, result.marks)
    return [x.value for x in results]


def lower_each(context: Context, program: Program, arguments: Sequence[Followed]) -> list[Followed]:
    """The same, with the hazards of each value apart. It runs in tiles if the context says so."""
    if not program.kinds:
        kinds = [kind_of(x.value) for x in arguments]
        program = assign_kinds(program.typed(kinds, default_kind(context.floating)))
    if context.tile_bytes:
        program = split_into_tiles(program)
    values = dict(zip(program.arguments, arguments, strict=True))
    owned = {variable for variable, x in values.items() if x.value.owner is not None}
    program = keep_in_blocks(program, context, owned)
    values.update((x, Followed(constant(context, array, x.aval))) for x, array in program.constants.items())

    def read(atom: Any) -> Followed:
        return Followed(constant(context, atom.val, atom.aval)) if isinstance(atom, Literal) else values[atom]

    graph, caller = context.graph, context.graph.source
    for equation in program.equations:
        if (line := user_line(equation)) or not caller.operation:
            graph.source = Source(*(line or caller[:2]), operation_of(equation))
        given = list(map(read, equation.invars))
        own = _context_for(context, program, equation, [x.value for x in given])
        results = follow(own, equation, given, functools.partial(_in_their_kinds, own, program, equation))
        values.update(zip(equation.outvars, results, strict=True))
        graph.source = caller
    return [x._replace(value=x.value.within(context)) for x in map(read, program.results)]


def _in_their_kinds(context: Context, program: Program, equation: Any, operands: list[Value]) -> list[Value]:
    """An equation's results."""
    return [
        hal.as_float(x, format_of(variable.aval.dtype))
        if program.kind(variable) == Kind.FLOAT and kind_of(x) == Kind.FIXED
        else x
        for variable, x in zip(equation.outvars, _evaluate_once(context, equation, operands), strict=True)
    ]


def _context_for(context: Context, program: Program, equation: Any, operands: Sequence[Value]) -> Context:
    """In which an equation computes: with floats or not as its types say, and of its widest dtype."""
    is_mixed = equation.primitive.name in _OF_BOTH_KINDS
    floating = context.floating if is_mixed else program.real_kind(equation) == Kind.FLOAT
    avals = [atom.aval for atom in (*equation.invars, *equation.outvars) if hasattr(atom.aval, "dtype")]
    formats = [x.format for x in operands if _is_unbounded(x)] or [format_of(x.dtype) for x in avals]
    form = max(filter(None, formats), default=context.format)
    is_normwise = context.is_normwise or equation.primitive.name in _NORMWISE
    is_same = (floating, form, is_normwise) == (context.floating, context.format, context.is_normwise)
    return context if is_same else context.having(floating=floating, format=form, is_normwise=is_normwise)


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
    known = context.recording.evaluated
    return known.setdefault(("constant", array.dtype, array.tobytes()), hal.public(context, array))


def _evaluate_once(context: Context, equation: Any, operands: list[Value]) -> list[Value]:
    """An equation that repeats an earlier one, as a gradient's often do, costs nothing more."""
    avals, name = [x.aval for x in equation.outvars], equation.primitive.name
    if avals and not equation.effects and all(0 in getattr(aval, "shape", ()) for aval in avals):
        return [blank(context, aval) for aval in avals]
    if name in CALLS:
        return _call(context, equation, operands)
    dtypes = [atom.aval.dtype for atom in (*equation.invars, *equation.outvars)]
    if is_random(equation):
        if not operands:
            raise unsupported(context, "a loop that draws secret randomness needs an input or a carry")
        return _evaluate(context, equation, operands, dtypes)
    key = equation.primitive, context, *(x.identity for x in operands), *equation.params.items(), *dtypes
    guard = context.recording.guard
    with contextlib.suppress(TypeError, KeyError):  # some parameters cannot be hashed
        results, reached, marks, guard.views = context.recording.evaluated[key]
        guard.reached, guard.marks = guard.reached | reached, list(marks)
        return list(results)
    results = _evaluate(context, equation, operands, dtypes)
    with contextlib.suppress(TypeError):
        context.recording.evaluated[key] = tuple(results), guard.reached, tuple(guard.marks), guard.views
    return results


def _call(context: Context, equation: Any, operands: list[Value]) -> list[Value]:
    """Of a library function whose kernel may decline, in favour of the function's own equations."""
    name, kernel = equation.primitive.name, library_kernel(equation)
    if context.recording.parameters and any(x.is_secret for x in operands):
        admit(name, operands)
    results = kernel and kernel(equation, *operands)
    return results or interpret(context, equation.params[CALLS[name]], operands)


def _rule_for(name: str, dtypes: Sequence[Any], on_floats: bool) -> Rule | None:
    has_complex = any(map(is_complex, dtypes))
    rule = (COMPLEX_RULES if has_complex else RULES).get(name)
    if on_floats and not has_complex and any(map(format_of, dtypes)):
        return FLOAT_RULES.get(name, rule)
    return KEY_RULES.get(name, rule) if any(map(is_key, dtypes)) else rule


def _evaluate(context: Context, equation: Any, operands: list[Value], dtypes: Sequence[Any]) -> list[Value]:
    name, parameters = equation.primitive.name, context.recording.parameters
    if name == "parameter":
        parameter = parameters[equation.params["number"]]
        return [hal.public(context, parameter, parameter.example.dtype)]
    if name in CONSTANTS:
        return [constant(context, CONSTANTS[name](context), equation.outvars[0].aval)]
    if name == "tiles":  # the equations inside it are checked one by one
        return RULES[name].kernel(context, *operands, **equation.params)
    is_public = not (any(x.is_secret for x in operands) or name == "with_kind" or is_random(equation))
    context.settings.require_room(
        least_bytes(equation, not is_public, context.floating), context.graph.source
    )
    rule = _rule_for(name, dtypes, context.floating and not is_public)
    narrow = next(filter(is_narrow, dtypes), None)
    is_plain = operands and narrow is None and all(isinstance(dtype, np.dtype) for dtype in dtypes)
    if is_public and not (rule and rule.takes_public and is_plain):
        return _in_the_clear(context, equation, operands)
    if rule is None:
        reason = REFUSALS.get(name, "compute it before the data is shared, or write it with other operations")
        kind = "secret complex numbers" if any(map(is_complex, dtypes)) else "secret values"
        raise unsupported(context, f"JAX's `{name}` cannot run on {kind}: {reason}")
    if parameters and not is_public:
        admit(name, operands)
    if not (is_public or context.floating):
        require_encodable(name, operands)
    elif context.floating and name not in _OF_BOTH_KINDS | _CONVERSIONS:
        operands = [hal.as_float(x, context.format) if kind_of(x) >= Kind.FIXED else x for x in operands]
    if narrow is not None:
        if name in _NEED_WHOLE_BYTES or (name == "shift_right_arithmetic" and not jnp.iinfo(narrow).min):
            raise unsupported(context, f"JAX's `{name}` cannot run on secret {narrow}: cast it to int8 first")
        operands = [within_dtype(x, of, True) if is_narrow(of) else x for x, of in zip(operands, dtypes)]

    results = rule.kernel(*operands, equation=equation, **equation.params)
    results = results if equation.primitive.multiple_results else [results]
    results = [
        _conform(x.within(context), variable.aval)
        for x, variable in zip(results, equation.outvars, strict=True)
    ]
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
    if context.recording.parameters and "parameter" in primitives_of(equation):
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
