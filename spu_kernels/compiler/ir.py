"""The program that passes work on: one flat list of JAX's equations, whose variables are typed by kind."""

import copy
import enum
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import jax
import numpy as np

from spu_kernels.compiler.jaxprs import CALLS, live, opened, variables
from spu_kernels.compiler.rules import library_kernel
from spu_kernels.compiler.sources import called_from
from spu_kernels.versions import Literal, jaxpr_of

# A JAX function that takes an equation's place, and the atoms that it is called on.
Replacement = tuple[Callable[..., Any], Sequence[Any]]
IDENTITIES = frozenset({"copy", "stop_gradient"})
COPIES = IDENTITIES | {"broadcast_in_dim", "reshape", "squeeze", "transpose"}
PRODUCTS = frozenset({"dot_general", "conv_general_dilated"})


class Kind(enum.IntEnum):
    """How a value is held. Where two kinds meet, the greater wins."""

    PUBLIC = 0
    EXACT = 1  # a secret boolean, integer or random key
    FIXED = 2
    FLOAT = 3


@dataclass(frozen=True, eq=False)
class Program:
    """It has no dead code, and no call but of a library function that has a kernel of its own."""

    arguments: Sequence[Any]
    constants: Mapping[Any, Any]
    equations: Sequence[Any]
    results: Sequence[Any]
    debug_info: Any
    kinds: Mapping[Any, Kind] = field(default_factory=dict)  # of the variables that have been typed
    default: Kind = Kind.FLOAT  # of a secret real number that is made from no other
    is_tile: bool = False

    def kind(self, atom: Any) -> Kind:
        return Kind.PUBLIC if isinstance(atom, Literal) else self.kinds.get(atom, Kind.PUBLIC)

    def real_kind(self, equation: Any) -> Kind:
        """In which it computes with real numbers."""
        kind = max(map(self.kind, equation.invars), default=Kind.PUBLIC)
        return kind if kind >= Kind.FIXED else self.default

    def maker(self, atom: Any, *names: str) -> Any:
        """The equation that makes it, if that is one of the primitives named, or none is. Otherwise None."""
        equation = None if isinstance(atom, Literal) else self._makers.get(atom)
        return equation if equation and (not names or equation.primitive.name in names) else None

    def origin(self, atom: Any, through: frozenset[str] = COPIES) -> Any:
        """The atom whose elements it copies by those primitives: by default, in whatever shape."""
        while (equation := self.maker(atom)) and (
            equation.primitive.name in through or is_idle_cast(equation)
        ):
            atom = equation.invars[0]
        return atom

    def is_constant(self, atom: Any, *numbers: float) -> bool:
        """Whether it is known now, and each of its elements is one of these numbers."""
        while equation := self.maker(atom, "convert_element_type", "slice", *COPIES):
            atom = equation.invars[0]
        value = atom.val if isinstance(atom, Literal) else self.constants.get(atom)
        return value is not None and bool(np.isin(np.asarray(value), numbers).all())

    @cached_property
    def uses(self) -> Counter[Any]:
        return Counter(variables([*self.results, *(x for each in self.equations for x in each.invars)]))

    @cached_property
    def primitives(self) -> set[str]:
        return {each.primitive.name for each in self.equations}

    @cached_property
    def _makers(self) -> dict[Any, Any]:
        return {x: each for each in self.equations for x in each.outvars}

    def evaluate(
        self, equations: Sequence[Any], values: Mapping[Any, Any], wanted: Sequence[Any]
    ) -> list[Any]:
        """Some of its equations in JAX, at the user's own lines. `values` has their operands."""
        made = {x for each in equations for x in each.outvars}
        atoms = variables([*(x for each in equations for x in each.invars), *wanted])
        given = list(dict.fromkeys(x for x in atoms if x not in made))
        jaxpr = jaxpr_of(self.debug_info, given, equations, wanted)
        return jax.core.eval_jaxpr(jaxpr, (), *(values[x] for x in given))

    def apply(self, equation: Any, operands: Sequence[Any]) -> list[Any]:
        """One of its equations in JAX, on other operands."""
        names = [copy.copy(equation.outvars[0]) for _ in operands]
        for name, atom in zip(names, equation.invars):
            name.aval = atom.aval
        own = equation.replace(invars=names)
        return self.evaluate([own], dict(zip(names, operands)), own.outvars)

    def retraced(
        self, function: Callable[..., Sequence[Any]], arguments: Sequence[tuple[Any, Kind]]
    ) -> "Program":
        """The program of a JAX function that takes its place, on arguments of these types."""
        traced = flatten(jax.make_jaxpr(function)(*(aval for aval, _ in arguments)))
        return traced.typed([kind for _, kind in arguments], self.default)

    def typed(self, arguments: Sequence[Kind], default: Kind) -> "Program":
        """With its arguments' kinds. The pass `assign_kinds` finds the others."""
        return replace(self, kinds=dict(zip(self.arguments, arguments, strict=True)), default=default)

    def rewritten(self, replacements: Mapping[Any, Replacement]) -> "Program":
        """With each replacement in place of the equation that makes that variable."""
        if not replacements:
            return self
        builder, kinds = _Builder(library_kernel), dict(self.kinds)
        names: dict[Any, Any] = {}
        for equation in self.equations:
            if not equation.outvars or equation.outvars[0] not in replacements:
                builder.equations.append(renamed(equation, names))
                continue
            function, operands = replacements[equation.outvars[0]]
            jaxpr = jax.make_jaxpr(function)(*(x.aval for x in operands))
            results = builder.inline(jaxpr, substituted(operands, names), equation)
            names.update(zip(equation.outvars, results, strict=True))
            kinds.update((new, self.kind(old)) for old, new in zip(equation.outvars, results))
        results = substituted(self.results, names)
        constants = {**self.constants, **builder.constants}
        equations = live(builder.equations, results)
        return replace(self, constants=constants, equations=equations, results=results, kinds=kinds)


def is_idle_cast(equation: Any) -> bool:
    is_cast = equation.primitive.name == "convert_element_type"
    return is_cast and equation.invars[0].aval.dtype == equation.outvars[0].aval.dtype


def flatten(jaxpr: Any, keeps: Callable[[Any], Any] = library_kernel) -> Program:
    """A jaxpr, closed or not, with every call written out but those that it `keeps`."""
    builder, inner = _Builder(keeps), opened(jaxpr)[0]
    results = builder.inline(jaxpr, inner.invars, None)
    return Program(
        inner.invars, builder.constants, live(builder.equations, results), results, inner.debug_info
    )


def substituted(atoms: Sequence[Any], names: Mapping[Any, Any]) -> list[Any]:
    return [x if isinstance(x, Literal) else names.get(x, x) for x in atoms]


def renamed(equation: Any, names: Mapping[Any, Any]) -> Any:
    is_same = names.keys().isdisjoint(variables(equation.invars))
    return equation if is_same else equation.replace(invars=substituted(equation.invars, names))


class _Builder:
    def __init__(self, keeps: Callable[[Any], Any]) -> None:
        self._keeps = keeps
        self.equations: list[Any] = []
        self.constants: dict[Any, Any] = {}
        self._parameters: dict[int, Sequence[Any]] = {}

    def inline(self, jaxpr: Any, operands: Sequence[Any], call: Any) -> list[Any]:
        """Its results. A callee gets new variables, since it may be written out more than once."""
        jaxpr, constants = opened(jaxpr)
        names = dict(zip(jaxpr.invars, operands, strict=True)) if call else {}
        for variable, value in zip(jaxpr.constvars, constants, strict=True):
            self.constants[names.setdefault(variable, copy.copy(variable))] = value
        for equation in jaxpr.eqns:
            name, outputs = equation.primitive.name, equation.outvars
            if call:
                equation = equation.replace(
                    invars=substituted(equation.invars, names),
                    outvars=list(map(copy.copy, outputs)),
                    source_info=called_from(call, equation),
                )
            else:
                equation = renamed(equation, names)
            results = equation.outvars
            if name in CALLS and not self._keeps(equation):
                results = self.inline(equation.params[CALLS[name]], equation.invars, equation)
            elif name == "device_put" and not variables(equation.invars):  # how old JAX wraps a literal
                results = equation.invars
            elif name == "parameter":  # one variable for each, so that other passes see what is the same
                results = self._parameters.setdefault(equation.params["number"], results)
            if results is equation.outvars:
                self.equations.append(equation)
            if results is not outputs:
                names.update(zip(outputs, results))
        return substituted(jaxpr.outvars, names)
