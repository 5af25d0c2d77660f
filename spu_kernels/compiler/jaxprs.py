"""Questions about JAX's equations, at any depth of nesting."""

import weakref
from collections.abc import Iterator, Sequence
from typing import Any

import jax

from spu_kernels.hlo.draws import DRAWS
from spu_kernels.versions import ClosedJaxpr, Jaxpr, Literal

# Primitives that only call a jaxpr, and the parameter that holds it.
CALLS = {
    **dict.fromkeys(("jit", "pjit", "remat", "remat2", "checkpoint", "composite"), "jaxpr"),
    **dict.fromkeys(("call", "closed_call", "core_call", "custom_jvp_call", "custom_vjp_call"), "call_jaxpr"),
    "custom_vjp_call_jaxpr": "fun_jaxpr",
    "custom_vmap_call": "call",
}
# What they open, and when, depends on their place in the program.
_IN_ORDER = {"reveal", "table_require", "table_step", "while"}
_NAMES: weakref.WeakKeyDictionary[Any, frozenset[str]] = weakref.WeakKeyDictionary()


def opened(jaxpr: Any) -> tuple[Any, Sequence[Any]]:
    """A jaxpr, closed or not, and the values of its constants."""
    return (jaxpr.jaxpr, jaxpr.consts) if isinstance(jaxpr, ClosedJaxpr) else (jaxpr, ())


def variables(atoms: Sequence[Any]) -> list[Any]:
    return [atom for atom in atoms if not isinstance(atom, Literal)]


def live(equations: Sequence[Any], results: Sequence[Any]) -> list[Any]:
    """The equations that have an effect, or that the results depend on."""
    needed, kept = set(variables(results)), []
    for equation in reversed(equations):
        if equation.effects or not needed.isdisjoint(equation.outvars):
            kept.append(equation)
            needed.update(variables(equation.invars))
    return kept[::-1]


def inner_jaxprs(equation: Any) -> Iterator[Any]:
    for item in jax.tree.leaves(list(equation.params.values())) if equation.params else ():
        if isinstance(item, ClosedJaxpr | Jaxpr):
            yield opened(item)[0]


def primitives_in(jaxpr: Any) -> frozenset[str]:
    if jaxpr not in _NAMES:
        _NAMES[jaxpr] = frozenset().union(*map(primitives_of, jaxpr.eqns))
    return _NAMES[jaxpr]


def primitives_of(equation: Any) -> frozenset[str]:
    """The name of its primitive, and of all those inside it."""
    return frozenset({equation.primitive.name}).union(*map(primitives_in, inner_jaxprs(equation)))


def has_draws(jaxpr: Any) -> bool:
    return not DRAWS.isdisjoint(primitives_in(jaxpr))


def is_random(equation: Any) -> bool:
    """Whether it draws secret randomness, so that its results are secret and new whatever its operands."""
    return not DRAWS.isdisjoint(primitives_of(equation))


def keeps_its_place(equation: Any) -> bool:
    return bool(equation.effects or _IN_ORDER & primitives_of(equation))
