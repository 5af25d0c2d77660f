"""Types each variable by its kind of number.

A result is public if all its operands are. A secret real result is a float if an operand is, fixed point if
an operand is that, and otherwise of the program's default kind. Only the primitives in `_SPECIAL` differ.
"""

import weakref
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from spu_kernels.compiler.arrays import format_of
from spu_kernels.compiler.ir import Kind, Program, flatten
from spu_kernels.compiler.jaxprs import CALLS, primitives_of
from spu_kernels.hlo.draws import DRAWS

Kinds = Sequence[Kind]
_RESULTS: weakref.WeakKeyDictionary[Any, dict[Any, Kinds]] = weakref.WeakKeyDictionary()


def assign_kinds(program: Program) -> Program:
    kinds = dict(program.kinds)
    typed = replace(program, kinds=kinds)
    for equation in program.equations:
        if equation.outvars and equation.outvars[0] not in kinds:
            operands, name = list(map(typed.kind, equation.invars)), equation.primitive.name
            if name in _SPECIAL:
                found = _SPECIAL[name](operands, program.default, **equation.params)
            elif name in CALLS and primitives_of(equation) & {"with_kind", "reveal", *DRAWS}:
                found = _results(equation.params[CALLS[name]], operands, program.default)
            else:
                found = [typed.real_kind(equation) if any(operands) else Kind.PUBLIC] * len(equation.outvars)
            kinds.update((x, _for(x, kind)) for x, kind in zip(equation.outvars, found, strict=True))
    return typed


def _for(variable: Any, kind: Kind) -> Kind:
    return kind if format_of(getattr(variable.aval, "dtype", bool)) else min(kind, Kind.EXACT)


def _results(jaxpr: Any, arguments: Kinds, default: Kind) -> Kinds:
    known, key = _RESULTS.setdefault(jaxpr, {}), (*arguments, default)
    if key not in known:
        program = assign_kinds(flatten(jaxpr).typed(arguments, default))
        known[key] = list(map(program.kind, program.results))
    return known[key]


def _secret(kinds: Kinds, default: Kind) -> Kinds:
    """Of values that a secret chooses among."""
    return [kind or default for kind in kinds]


def _settled(step: Callable[[Kinds], Kinds], carry: Kinds) -> Kinds:
    """The results of a loop's step, once more steps change no kind in its carry."""
    results = step(carry)
    grown = list(map(max, carry, results))
    return [*carry, *results[len(carry) :]] if grown == list(carry) else _settled(step, grown)


def _scan(kinds: Kinds, default: Kind, *, jaxpr: Any, num_consts: int, num_carry: int, **_: Any) -> Kinds:
    fixed, rows = kinds[:num_consts], kinds[num_consts + num_carry :]
    return _settled(
        lambda carry: _results(jaxpr, [*fixed, *carry, *rows], default), kinds[num_consts:][:num_carry]
    )


def _while(kinds: Kinds, default: Kind, *, cond_nconsts: int, body_nconsts: int, **jaxprs: Any) -> Kinds:
    tested, used = kinds[:cond_nconsts], kinds[cond_nconsts:][:body_nconsts]
    body = jaxprs["body_jaxpr"]

    def step(carry: Kinds) -> Kinds:
        after = list(map(max, carry, _results(body, [*used, *carry], default)))
        is_secret = any(_results(jaxprs["cond_jaxpr"], [*tested, *carry], default))
        return list(map(_for, body.jaxpr.outvars, _secret(after, default))) if is_secret else after

    return _settled(step, kinds[cond_nconsts + body_nconsts :])


def _cond(kinds: Kinds, default: Kind, *, branches: Sequence[Any], **_: Any) -> Kinds:
    results = list(map(max, zip(*(_results(branch, kinds[1:], default) for branch in branches))))
    return _secret(results, default) if kinds[0] else results


def _linear_solve(kinds: Kinds, default: Kind, *, const_lengths: Any, jaxprs: Any, **_: Any) -> Kinds:
    own = kinds[const_lengths.matvec + const_lengths.vecmat :][: const_lengths.solve]
    return _results(jaxprs.solve, [*own, *kinds[sum(const_lengths) :]], default)


_SPECIAL: dict[str, Callable[..., Kinds]] = {
    **dict.fromkeys(DRAWS, lambda *_, **__: [Kind.EXACT]),
    "reveal": lambda *_, **__: [Kind.PUBLIC],
    "with_kind": lambda kinds, _, floating: [Kind.FLOAT if floating else min(kinds[0], Kind.FIXED)],
    "like": lambda kinds, _: [kinds[1] if kinds[0] and kinds[1] else kinds[0]],
    "optimization_barrier": lambda kinds, *_, **__: kinds,
    "device_put": lambda kinds, *_, **__: kinds,
    "table_require": lambda kinds, *_, **__: kinds[1:],
    "table_step": lambda kinds, _, jaxpr, **__: _results(jaxpr, kinds, Kind.FLOAT),
    "custom_linear_solve": _linear_solve,
    "scan": _scan,
    "while": _while,
    "cond": _cond,
}
