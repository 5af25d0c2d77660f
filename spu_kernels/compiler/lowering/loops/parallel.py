"""Runs all steps of a loop at once, where no step needs to wait for another.

That is so if each value of the carry is public, or else is folded or updated from what is known without it.
The public ones are run ahead in the clear.
"""

import math
from collections.abc import Sequence
from typing import Any

from jax import lax

import hal
from hal import Context, Value
from hal.ops.control import Values
from spu_kernels.compiler.jaxprs import primitives_of
from spu_kernels.compiler.lowering.interpreter import apply_typed
from spu_kernels.compiler.lowering.loops import folds
from spu_kernels.compiler.lowering.loops.body import (
    AllSteps,
    BodyNode,
    Nodes,
    argument,
    compute,
    needed,
    written_out,
)
from spu_kernels.compiler.lowering.loops.patterns import Chosen, Fold, Update, recognise
from spu_kernels.compiler.lowering.loops.ranges import Ranges, as_ranges, fold_ranges
from spu_kernels.hlo.draws import DRAWS

_ELEMENTS_AT_ONCE = 1 << 23  # secret ones, summed over the body
_PUBLIC_DISCOUNT = 32  # a secret element's shares, masks and circuits take about so many times the memory
# Under vmap these would run every branch, or draw other numbers.
_NOT_BATCHED = {"cond", "while", "rng_bit_generator", *DRAWS}


def _can_be_batched(node: BodyNode) -> bool:
    if not node.equation:
        return True
    has_other_generator = any("rbg" in str(operand.aval.dtype) for operand in node.operands)
    return not (node.equation.effects or has_other_generator or primitives_of(node.equation) & _NOT_BATCHED)


class Loop:
    """A body, which takes invariants, a carry and rows, and gives the next carry and outputs."""

    def __init__(
        self, jaxpr: Any, invariant_count: int, carry_count: int, operands: Sequence[Value] = ()
    ) -> None:
        arguments = list(map(argument, jaxpr.in_avals))
        results = Nodes().of(written_out(jaxpr, operands), arguments)
        self.invariants, self.rows = arguments[:invariant_count], arguments[invariant_count + carry_count :]
        self.next = dict(zip(arguments[invariant_count:], results[:carry_count]))
        self.outputs = results[carry_count:]

    def closed_carry(self, allowed: set[BodyNode]) -> list[BodyNode]:
        """The part of the carry that depends on nothing but allowed arguments, however many steps are run."""
        while spoilt := {
            value for value in allowed & set(self.next) if not self.next[value].sources <= allowed
        }:
            allowed = allowed - spoilt
        return [value for value in self.next if value in allowed]

    def is_counter(self, value: BodyNode) -> bool:
        """Whether it is a signed integer that each step raises by one."""
        result = self.next[value]
        others = [operand for operand in result.operands if operand is not value]
        is_sum = result.name == "add" and len(others) == 1 and not value.aval.shape
        return is_sum and value.aval.dtype.kind == "i" and bool(others[0].constant == 1)

    def constant_length(
        self, test: Any, test_invariants: Values, invariants: Values, carry: Values
    ) -> int | None:
        """Of a while loop, if constants decide it."""
        test_arguments = list(map(argument, test.in_avals[: len(test_invariants)]))
        [holds] = Nodes().of(written_out(test), [*test_arguments, *self.next])
        values = dict(
            zip([*test_arguments, *self.invariants, *self.next], [*test_invariants, *invariants, *carry])
        )
        constants = {node for node, x in values.items() if x.is_constant}
        state = self.closed_carry(constants)
        fixed = [node for node in values if node in constants and node not in self.next]
        if holds.aval.shape or not holds.sources <= {*fixed, *state}:
            return None

        def count(*arrays: Any) -> Any:
            def at(wanted: Sequence[BodyNode], current: Any) -> list[Any]:
                return compute(wanted, dict(zip([*fixed, *state], [*arrays[: len(fixed)], *current])))

            return lax.while_loop(
                lambda step: at([holds], step[1])[0],
                lambda step: (step[0] + 1, at([self.next[value] for value in state], step[1])),
                (0, list(arrays[len(fixed) :])),
            )[0]

        nodes, context = [*fixed, *state], carry[0].context
        [length] = apply_typed(
            context, count, [each.example() for each in nodes], [values[each] for each in nodes]
        )
        return int(length.data)


class LoopPlan:
    """For a loop's operands: what is public, and an order in which to work out the rest of the carry."""

    def __init__(self, loop: Loop, operands: Values) -> None:
        self._loop = loop
        arguments = [*loop.invariants, *loop.next, *loop.rows]
        public = {node for node, x in zip(arguments, operands) if not x.is_secret}
        self._public_carry = loop.closed_carry(public)
        self._public_fixed = [node for node in arguments if node in public and node not in loop.next]
        self._patterns: dict[BodyNode, Fold | Update | Ranges] = {}
        self.is_possible = self._find_order()

    def _find_order(self) -> bool:
        loop = self._loop
        waiting = {
            value: recognise(value, loop.next[value])
            for value in loop.next
            if value not in self._public_carry
        }
        while waiting:
            for value, pattern in waiting.items():
                if pattern is None:
                    return False
                if not any(node.sources & waiting.keys() for node in pattern.inputs):
                    self._patterns[value] = pattern
                    del waiting[value]
                    break
            else:
                return False
        counters, observed = set(filter(loop.is_counter, self._public_carry)), self._observed
        for value, found in self._patterns.items():
            if isinstance(found, Update) and value in observed:
                return False
            if isinstance(found, Fold) and value not in observed:
                self._patterns[value] = as_ranges(found, counters, set(loop.invariants)) or found
        return all(map(_can_be_batched, needed(self._wanted)))

    @property
    def _wanted(self) -> list[BodyNode]:
        return [*self._loop.outputs, *(node for each in self._patterns.values() for node in each.inputs)]

    @property
    def _observed(self) -> frozenset[BodyNode]:
        """The arguments whose value is needed at every step."""
        return frozenset().union(*(node.sources for node in self._wanted))

    @property
    def stride(self) -> int:
        """How many steps fit in memory at once."""
        loop, observed, public = self._loop, self._observed, {*self._public_fixed, *self._public_carry}
        varying = [node for node in needed(self._wanted) if node.sources - set(loop.invariants)]
        size = sum(node.aval.size / (_PUBLIC_DISCOUNT if node.sources <= public else 1) for node in varying)
        for value, pattern in self._patterns.items():
            if isinstance(pattern, Update):
                size += math.prod(pattern.shape)
            elif isinstance(pattern, Fold):
                is_sparse = isinstance(pattern.change, Chosen) and pattern.change.predicate.sources <= public
                size += value.aval.size / (_PUBLIC_DISCOUNT if is_sparse and value not in observed else 1)
        return max(1, int(_ELEMENTS_AT_ONCE / max(size, 1)))

    def steps(
        self, count: int, context: Context, invariants: Values, carry: Values, sequences: Values
    ) -> tuple[Values, Values]:
        loop = self._loop
        values = dict(zip([*loop.invariants, *loop.next, *loop.rows], [*invariants, *carry, *sequences]))
        steps = AllSteps(context, count, dict(zip(loop.invariants, invariants)))
        for node, rows in zip(loop.rows, sequences):
            steps.provide(node, rows)
        first, observed = dict(values), self._observed
        self._run_ahead(steps, values)
        for value, pattern in self._patterns.items():
            start = first[value]
            if isinstance(pattern, Update):
                values[value] = folds.update(steps, pattern, start)
            elif isinstance(pattern, Ranges):
                values[value] = fold_ranges(steps, pattern, start, first[pattern.counter])
            else:
                after = folds.fold(steps, pattern, start, keeps_all=value in observed)
                values[value] = after[-1]
                if value in observed:
                    steps.provide(value, hal.concatenate([start[None], after[:-1]]))
                    if value in loop.next[value].sources and loop.next[value] is not value:
                        steps.provide(loop.next[value], after)
        return [values[value] for value in loop.next], list(map(steps.rows, loop.outputs))

    def _run_ahead(self, steps: AllSteps, values: dict[BodyNode, Value]) -> None:
        """Provides the public carry at every step, and puts its last values in place of the first."""
        loop, state = self._loop, self._public_carry
        if not state:
            return
        watched = [value for value in state if value in self._observed]
        used = frozenset().union(*(loop.next[value].sources for value in state))
        nodes = [*state, *(node for node in self._public_fixed if node in used)]

        def trajectory(*arrays: Any) -> Any:
            given = dict(zip(nodes, arrays))
            rows = [node for node in nodes if node in loop.rows]

            def step(current: list[Any], row: list[Any]) -> Any:
                known = given | dict(zip([*state, *rows], [*current, *row]))
                kept = [known[value] for value in watched]
                return compute([loop.next[value] for value in state], known), kept

            return lax.scan(step, list(arrays[: len(state)]), [given[node] for node in rows], steps.count)

        examples = [node.example(steps.count) if node in loop.rows else node.example() for node in nodes]
        results = apply_typed(steps.context, trajectory, examples, [values[node] for node in nodes])
        values.update(zip(state, results))
        for value, rows in zip(watched, results[len(state) :]):
            steps.provide(value, rows)
