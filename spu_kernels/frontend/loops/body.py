"""A loop's body as a graph without calls or repeats, in which each value knows what it depends on."""

import contextlib
import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import jax

from hal import Context, Value
from protocols.runtime import Source
from spu_kernels.frontend.disclosure import live_equations
from spu_kernels.frontend.interpreter import CALLS, apply_typed
from spu_kernels.frontend.sources import user_line
from spu_kernels.versions import ClosedJaxpr, Literal


@dataclass(eq=False)
class Node:
    """An argument, a constant, or one result of an equation."""

    aval: Any
    sources: frozenset["Node"] = frozenset()  # the arguments that it depends on
    equation: Any = None
    operands: Sequence["Node"] = ()
    results: Sequence["Node"] = ()  # of the same equation
    line: tuple[str, int] | None = None
    constant: Any = None

    @property
    def name(self) -> str:
        return self.equation.primitive.name if self.equation else ""

    def bind(self, *arrays: Any) -> list[Any]:
        """All results of its equation."""
        if not self.equation:
            return [jax.numpy.asarray(self.constant, self.aval.dtype)]
        results = self.equation.primitive.bind(*arrays, **self.equation.params)
        return results if self.equation.primitive.multiple_results else [results]

    def example(self, *steps: int) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct((*steps, *self.aval.shape), self.aval.dtype)


def argument(aval: Any) -> Node:
    node = Node(aval)
    node.sources = frozenset({node})
    return node


class Inliner:
    def __init__(self) -> None:
        self._known: dict[Any, Sequence[Node]] = {}

    def inline(
        self, jaxpr: Any, arguments: Sequence[Node], line: tuple[str, int] | None = None
    ) -> list[Node]:
        jaxpr, constants = (jaxpr.jaxpr, jaxpr.consts) if isinstance(jaxpr, ClosedJaxpr) else (jaxpr, ())
        nodes = dict(zip(jaxpr.invars, arguments, strict=True))
        nodes.update(
            (each, self._constant(each.aval, value)) for each, value in zip(jaxpr.constvars, constants)
        )

        def read(atom: Any) -> Node:
            return self._constant(atom.aval, atom.val) if isinstance(atom, Literal) else nodes[atom]

        for equation in live_equations(jaxpr):
            name, here = equation.primitive.name, user_line(equation)
            operands = list(map(read, equation.invars))
            results: Sequence[Node]
            if name in CALLS:
                results = self.inline(equation.params[CALLS[name]], operands, here or line)
            elif name == "convert_element_type" and operands[0].aval.dtype == equation.outvars[0].aval.dtype:
                results = operands
            else:
                results = self._apply(equation, operands, here or line)
            nodes.update(zip(equation.outvars, results))
        return list(map(read, jaxpr.outvars))

    def _constant(self, aval: Any, value: Any) -> Node:
        node = Node(aval, constant=value)
        node.results = [node]
        return self._known.setdefault((aval.dtype, id(value) if aval.shape else repr(value)), [node])[0]

    def _apply(self, equation: Any, operands: list[Node], line: tuple[str, int] | None) -> Sequence[Node]:
        sources: frozenset[Node] = frozenset().union(*(operand.sources for operand in operands))
        results: list[Node] = []
        results += [Node(each.aval, sources, equation, operands, results, line) for each in equation.outvars]
        with contextlib.suppress(TypeError):  # some parameters cannot be hashed
            return self._known.setdefault((equation.primitive, *operands, *equation.params.items()), results)
        return results


def needed(wanted: Iterable[Node], known: Iterable[Node] = ()) -> list[Node]:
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


def compute(wanted: Sequence[Node], arrays: dict[Node, Any]) -> list[Any]:
    """In plain JAX, from the arrays of some arguments."""
    for node in needed(wanted, arrays):
        if node not in arrays:
            arrays.update(zip(node.results, node.bind(*(arrays[operand] for operand in node.operands))))
    return [arrays[node] for node in wanted]


class AllSteps:
    """Evaluates nodes for `count` steps at once. What varies has a first axis of that length."""

    def __init__(self, context: Context, count: int, invariants: dict[Node, Value]) -> None:
        self.context, self.count = context, count
        self._values = dict(invariants)
        self._varying: set[Node] = set()

    def provide(self, node: Node, rows: Value) -> None:
        self._values[node] = rows
        self._varying.add(node)

    def rows(self, wanted: Node) -> Value:
        for node in needed([wanted], self._values):
            if node not in self._values:
                self._evaluate(node)
        if wanted in self._varying:
            return self._values[wanted]
        repeat = functools.partial(jax.lax.broadcast, sizes=(self.count,))
        return apply_typed(self.context, repeat, [wanted.example()], [self._values[wanted]])[0]

    def _evaluate(self, node: Node) -> None:
        graph, function = self.context.graph, node.bind
        axes = [0 if operand in self._varying else None for operand in node.operands]
        if 0 in axes:
            function = jax.vmap(function, axes)
            self._varying.update(node.results)
        examples = [
            each.example(self.count) if each in self._varying else each.example() for each in node.operands
        ]
        loop = graph.source
        graph.source = Source(*node.line, node.name) if node.line else loop
        results = apply_typed(
            self.context, function, examples, [self._values[each] for each in node.operands]
        )
        self._values.update(zip(node.results, results))
        graph.source = loop
