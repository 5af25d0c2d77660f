"""Finds a `reveal` that vmap has moved out of its branch or loop.

vmap turns `cond` into selections between the results of all branches, and keeps a `while_loop` going for
elements that have finished. A `reveal` inside either would open values that the program never asked for.
"""

import weakref
from collections.abc import Iterator
from typing import Any

import jax

from spu_kernels.frontend.versions import ClosedJaxpr, Jaxpr, Literal

HIDDEN_REVEAL = (
    "sk.reveal is in a branch or a loop step under vmap, where it runs for every element, so it would open "
    "values that the program does not ask for. Move it outside"
)
_COPIES = {"broadcast_in_dim", "transpose", "reshape", "convert_element_type", "stop_gradient"}
_NAMES: weakref.WeakKeyDictionary[Any, frozenset[str]] = weakref.WeakKeyDictionary()


def _inner_jaxprs(equation: Any) -> Iterator[Any]:
    for item in jax.tree.leaves(list(equation.params.values())):
        if isinstance(item, ClosedJaxpr | Jaxpr):
            yield item.jaxpr if isinstance(item, ClosedJaxpr) else item


def _primitives_in(jaxpr: Any) -> frozenset[str]:
    if jaxpr not in _NAMES:
        _NAMES[jaxpr] = frozenset().union(*map(primitives_of, jaxpr.eqns))
    return _NAMES[jaxpr]


def primitives_of(equation: Any) -> frozenset[str]:
    """The name of its primitive, and of all those inside it."""
    return frozenset({equation.primitive.name}).union(*map(_primitives_in, _inner_jaxprs(equation)))


def _is_copy(equation: Any) -> bool:
    if equation.primitive.name == "custom_jvp_call":  # stop_gradient, in older versions
        return not equation.params["call_jaxpr"].eqns and len(equation.invars) == 1
    return equation.primitive.name in _COPIES


def hidden_reveals(jaxpr: Any) -> set[int]:
    """The `id` of each equation of this jaxpr that holds such a `reveal`.

    vmap passes each operand x of branch k through `select_n(index == k, stop_gradient(x), x)`. What derives
    from that is inside the branch until another selection by the same index.
    """
    found: set[int] = set()
    if "reveal" not in _primitives_in(jaxpr):
        return found
    origins: dict[Any, Any] = {}
    compared: dict[Any, Any] = {}  # from `index == k` to the index
    inside: dict[Any, set[Any]] = {}  # the indices whose branches each variable is in

    for equation in jaxpr.eqns:
        name, parameters = equation.primitive.name, equation.params
        variables = [atom for atom in equation.invars if not isinstance(atom, Literal)]
        sources = [origins.get(variable, variable) for variable in variables]
        indices: set[Any] = set().union(*(inside.get(variable, ()) for variable in variables))
        if indices and "reveal" in primitives_of(equation):
            found.add(id(equation))
        if name == "while" and parameters["cond_jaxpr"].out_avals[0].shape:
            if "reveal" in _primitives_in(parameters["body_jaxpr"].jaxpr):
                found.add(id(equation))
        elif sources and _is_copy(equation):
            origins[equation.outvars[0]] = sources[0]
        elif sources and name == "eq":
            compared[equation.outvars[0]] = sources[0]
        elif name == "select_n" and not isinstance(equation.invars[0], Literal):
            which, *cases = sources
            if which in compared and len(cases) == 2 and cases[0] is cases[1]:
                indices.add(compared[which])
            else:
                indices.discard(compared.get(which, which))
        inside.update(dict.fromkeys(equation.outvars, indices))
    return found
