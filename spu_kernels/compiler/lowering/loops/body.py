"""A loop's body as a graph without calls or repeats, in which each value knows what it depends on."""

import contextlib
import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
from jax.extend import source_info_util

from hal import Context, Value
from spu_kernels.compiler.ir import Program, flatten, is_idle_cast
from spu_kernels.compiler.jaxprs import is_random
from spu_kernels.compiler.lowering.interpreter import apply_typed, default_kind, kind_of
from spu_kernels.compiler.passes import assign_kinds, select_by_masks
from spu_kernels.versions import Literal


@dataclass(eq=False)
class BodyNode:
    """An argument, a constant, or one result of an equation."""

    aval: Any
    sources: frozenset["BodyNode"] = frozenset()  # the arguments that it depends on
    equation: Any = None
    operands: Sequence["BodyNode"] = ()
    results: Sequence["BodyNode"] = ()  # of the same equation
    constant: Any = None
    readers: set["BodyNode"] = field(default_factory=set)

    @property
    def name(self) -> str:
        return self.equation.primitive.name if self.equation else ""

    def bind(self, *arrays: Any) -> list[Any]:
        """All results of its equation."""
        if not self.equation:
            return [jax.numpy.asarray(self.constant, self.aval.dtype)]
        source = self.equation.source_info
        with source_info_util.user_context(source.traceback, name_stack=source.name_stack):
            results = self.equation.primitive.bind(*arrays, **self.equation.params)
        return results if self.equation.primitive.multiple_results else [results]

    def example(self, *steps: int) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct((*steps, *self.aval.shape), self.aval.dtype)


def argument(aval: Any) -> BodyNode:
    node = BodyNode(aval)
    node.sources = frozenset({node})
    return node


def written_out(jaxpr: Any, operands: Sequence[Value] = ()) -> Program:
    """Without any call. Given its operands, its masks select, so that none is taken for a factor."""
    program = flatten(jaxpr, keeps=lambda _: False)
    if not (operands and operands[0].context.floating):
        return program
    typed = assign_kinds(program.typed(list(map(kind_of, operands)), default_kind(True)))
    return select_by_masks(typed)


class Nodes:
    """Equal constants, and equations that repeat one another, become one node."""

    def __init__(self) -> None:
        self._known: dict[Any, Sequence[BodyNode]] = {}

    def of(self, program: Program, arguments: Sequence[BodyNode]) -> list[BodyNode]:
        nodes = dict(zip(program.arguments, arguments, strict=True))
        nodes.update((x, self._constant(x.aval, value)) for x, value in program.constants.items())

        def read(atom: Any) -> BodyNode:
            return self._constant(atom.aval, atom.val) if isinstance(atom, Literal) else nodes[atom]

        for equation in program.equations:
            operands = list(map(read, equation.invars))
            nodes.update(
                zip(equation.outvars, operands if is_idle_cast(equation) else self._apply(equation, operands))
            )
        return list(map(read, program.results))

    def _constant(self, aval: Any, value: Any) -> BodyNode:
        node = BodyNode(aval, constant=value)
        node.results = [node]
        return self._known.setdefault((aval.dtype, id(value) if aval.shape else repr(value)), [node])[0]

    def _apply(self, equation: Any, operands: list[BodyNode]) -> Sequence[BodyNode]:
        sources: frozenset[BodyNode] = frozenset().union(*(operand.sources for operand in operands))
        if draws := is_random(equation):  # as if each step were given one more secret argument
            sources |= argument(None).sources
        results: list[BodyNode] = []
        results += [BodyNode(each.aval, sources, equation, operands, results) for each in equation.outvars]
        with contextlib.suppress(TypeError):  # some parameters cannot be hashed
            key = equation.primitive, *operands, *equation.params.items()
            results = results if draws else list(self._known.setdefault(key, results))
        for operand in operands:
            operand.readers.update(results)
        return results


def needed(wanted: Iterable[BodyNode], known: Iterable[BodyNode] = ()) -> list[BodyNode]:
    """What must be computed to get from the known nodes to the wanted ones, operands first."""
    order, seen = [], set(known)
    pending = [(node, False) for node in wanted]
    while pending:
        node, is_ready = pending.pop()
        if is_ready:
            order.append(node)
        elif node not in seen:
            seen.add(node)
            pending += [(node, True), *((operand, False) for operand in node.operands)]
    return order


def compute(wanted: Sequence[BodyNode], arrays: dict[BodyNode, Any]) -> list[Any]:
    """In plain JAX, from the arrays of some arguments."""
    for node in needed(wanted, arrays):
        if node not in arrays:
            arrays.update(zip(node.results, node.bind(*(arrays[operand] for operand in node.operands))))
    return [arrays[node] for node in wanted]


class AllSteps:
    """Evaluates nodes for `count` steps at once. What varies has a first axis of that length."""

    def __init__(self, context: Context, count: int, invariants: dict[BodyNode, Value]) -> None:
        self.context, self.count = context, count
        self._values = dict(invariants)
        self._varying: set[BodyNode] = set()

    def provide(self, node: BodyNode, rows: Value) -> None:
        self._values[node] = rows
        self._varying.add(node)

    def rows(self, wanted: BodyNode) -> Value:
        if wanted not in self._values:
            self._evaluate(wanted)
        if wanted in self._varying:
            return self._values[wanted]
        repeat = functools.partial(jax.lax.broadcast, sizes=(self.count,))
        return apply_typed(self.context, repeat, [wanted.example()], [self._values[wanted]])[0]

    def _evaluate(self, wanted: BodyNode) -> None:
        """As one program, so that the passes see its patterns. What other nodes read is kept."""
        nodes = needed([wanted], self._values)
        given = list(dict.fromkeys(x for node in nodes for x in node.operands if x in self._values))
        inside = {x for node in nodes for x in node.results}
        for node in nodes:
            if not self._varying.isdisjoint(node.operands):
                self._varying.add(node)
        kept = [node for node in nodes if node is wanted or not node.readers <= inside]

        def axes(nodes: Sequence[BodyNode]) -> list[int | None]:
            return [0 if node in self._varying else None for node in nodes]

        def one_step(arrays: Sequence[Any]) -> list[Any]:
            return compute(kept, dict(zip(given, arrays)))

        function = jax.vmap(one_step, (axes(given),), axes(kept), axis_size=self.count)
        examples = [x.example(self.count) if x in self._varying else x.example() for x in given]
        results = apply_typed(
            self.context, lambda *arrays: function(list(arrays)), examples, [self._values[x] for x in given]
        )
        self._values.update(zip(kept, results))
