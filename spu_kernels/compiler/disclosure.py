"""Finds a `reveal` that vmap has moved out of its branch or loop.

vmap turns `cond` into selections between the results of all branches, and keeps a `while_loop` going for
elements that have finished. A `reveal` inside either would open values that the program never asked for.

The selections can be hoisted, fused or differentiated out of all recognition. So the branches are marked at
the moment when vmap dissolves them, with a name scope, which every later transformation hands on.
"""

import functools
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from protocols.errors import UnsupportedError
from protocols.runtime import Source
from spu_kernels.compiler.jaxprs import inner_jaxprs, live, primitives_in
from spu_kernels.compiler.sources import user_line
from spu_kernels.hlo.primitives import reveal
from spu_kernels.versions import scope_batched_branches

_HIDDEN_REVEAL = (
    "sk.reveal is in a branch or a loop step under vmap, where it runs for every element, so it would open "
    "values that the program does not ask for. Move it outside"
)
_SCOPE = "batched_branch"

scope_batched_branches(_SCOPE)


def _revealing_equations(jaxpr: Any, batched: bool) -> Iterator[Any]:
    if "reveal" not in primitives_in(jaxpr):
        return
    for equation in live(jaxpr.eqns, jaxpr.outvars):
        name, inside = equation.primitive.name, batched or _SCOPE in str(equation.source_info.name_stack)
        if name == "reveal" and inside:
            yield equation
        if name == "while" and equation.params["cond_jaxpr"].out_avals[0].shape:
            yield from _revealing_equations(equation.params["body_jaxpr"].jaxpr, True)
        for inner in inner_jaxprs(equation):
            yield from _revealing_equations(inner, inside)


@functools.cache
def _marks_survive() -> bool:
    """Whether this version of JAX carries the mark through a loop and a derivative."""

    def total(x: Any) -> Any:
        branch = jax.vmap(lambda x: jax.lax.cond(x > 0, reveal, lambda x: x, x))
        return jax.lax.map(jax.jit(branch), x).sum()

    jaxpr = jax.make_jaxpr(jax.value_and_grad(total))(np.ones((2, 2), np.float32)).jaxpr
    return any(_revealing_equations(jaxpr, False))


def require_no_hidden_reveal(jaxpr: Any, source: Source) -> None:
    """Looks at every depth. If marks cannot be trusted, every `reveal` counts as hidden."""
    if "reveal" not in primitives_in(jaxpr):
        return
    if refused := next(_revealing_equations(jaxpr, not _marks_survive()), None):
        raise UnsupportedError(f"{Source(*(user_line(refused) or source[:2]), 'reveal')}: {_HIDDEN_REVEAL}")
