"""Traces a call again on operands of other sizes, to compare it with one that was reviewed."""

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import jax

from spu_kernels.audit.code import code_digest
from spu_kernels.audit.flows import ROWS
from spu_kernels.audit.outlines import Outline, outline
from spu_kernels.audit.plans import Types, as_stored
from spu_kernels.compiler.jaxprs import has_draws
from spu_kernels.runtime.calls import Call, trace
from spu_kernels.runtime.shared import Shared
from spu_kernels.tables.columns import Column
from spu_kernels.tables.kinds import Kind


class Traced:
    """The `Computation` of a call."""

    def __init__(self, call: Call, ring: int) -> None:
        self._call, self._ring = call, ring
        self._nodes, self._tree = jax.tree.flatten(call.arguments, lambda node: isinstance(node, Column))
        kinds = [node.kind for node in self._nodes if isinstance(node, Column)]
        self.types = Types(*as_stored([[(x.shape, bool(x._type.weak)) for x in call.operands], kinds]))
        self.identity: Any = call.fingerprint.program
        self.results = len(call.jaxpr.out_avals)
        self.draws_noise = has_draws(call.jaxpr.jaxpr)
        self.row_counts = {
            x.shape[axis]
            for x in call.operands
            for (grain, _), axis in x._lineage.flow.marks
            if grain == ROWS and axis >= 0
        }
        self.code = functools.cache(lambda: code_digest([call.function, self._nodes]))

    def outline(self, types: Types, any_steps: bool) -> Outline | None:
        if types == self.types:
            return outline(self._call.jaxpr, any_steps)
        try:
            args, kwargs = self._arguments(types)
            again = trace(self._call.function, args, kwargs, self._ring)
        except Exception:  # whatever it is, the function that was reviewed did not raise it
            return None
        return outline(again.jaxpr, any_steps)

    def _arguments(self, types: Types) -> Any:
        resized = {x: _resized(x, *own) for x, own in zip(self._call.operands, types.arrays, strict=True)}
        for x, own in resized.items():
            own._column = jax.tree.map(lambda leaf: resized.get(leaf, leaf), x._column)
        kinds = (Kind.parse(*fields) for fields in types.columns)

        def changed(node: Any) -> Any:
            if isinstance(node, Column):
                return replace(jax.tree.map(changed, node), kind=next(kinds))
            return resized[node] if isinstance(node, Shared) else node

        return jax.tree.unflatten(self._tree, list(map(changed, self._nodes)))


def _resized(x: Shared, shape: Sequence[int], is_weak: bool) -> Shared:
    return Shared(x._type._replace(shape=tuple(shape), weak=is_weak), x._stored, x._origin)
