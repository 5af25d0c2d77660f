"""Refuses `sk.reveal` in a branch that `vmap` has turned into straight-line code.

With one condition for each element, JAX runs every branch of a `cond` on the whole batch, so a reveal there
would open the elements that took another branch. No `cond` is left to see. But each operand enters a branch
as select_n(index == number, stop_gradient(x), x), and the results leave through select_n(index, ...).
"""

from collections import defaultdict
from typing import Any

import jax

from protocols.errors import UnsupportedError
from protocols.graph import Source
from spu_kernels.frontend.interpreter import live_equations
from spu_kernels.frontend.sources import user_line
from spu_kernels.frontend.versions import ClosedJaxpr, Jaxpr, Literal

_COPIES = ("broadcast_in_dim", "transpose", "stop_gradient")


def refuse_reveals(jaxpr: Any, source: Source, in_branch: bool = False) -> None:
    originals: dict[Any, Any] = {}
    tested: dict[Any, Any] = {}  # the index behind each index == number
    inside: dict[Any, set[Any]] = defaultdict(set)  # the indices whose branches a variable belongs to
    for equation in live_equations(jaxpr.jaxpr if isinstance(jaxpr, ClosedJaxpr) else jaxpr):
        name = equation.primitive.name
        variables = [None if isinstance(atom, Literal) else atom for atom in equation.invars]
        operands = [originals.get(variable, variable) for variable in variables]
        indices = set().union(*(inside[variable] for variable in variables))
        if name in _COPIES:
            originals[equation.outvars[0]] = operands[0]
        elif name == "eq":
            tested[equation.outvars[0]] = operands[0]
        elif name == "select_n" and operands[0] in tested and operands[1] is operands[-1] is not None:
            indices.add(tested[operands[0]])
        elif name == "select_n":
            indices.discard(operands[0])
        elif name == "reveal" and (in_branch or indices):
            raise UnsupportedError(
                f"{Source(*(user_line(equation) or source[:2]), name)}: sk.reveal is in a branch under vmap, "
                "where every branch runs on every element, so it would open values that the program does not "
                "ask for. Move it outside the branch"
            )
        for parameter in jax.tree.leaves(list(equation.params.values())):
            if isinstance(parameter, ClosedJaxpr | Jaxpr):
                refuse_reveals(parameter, source, in_branch or bool(indices))
        inside.update(dict.fromkeys(equation.outvars, indices))
