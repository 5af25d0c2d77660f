"""Branches and loops, and the opening of a value on purpose."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

import hal
from hal import Context, Value
from hal.ops import control, evidence
from hal.ops.control import Values
from protocols.errors import ConfigError
from spu_kernels.compiler.lowering.interpreter import apply, blank, interpret, unsupported
from spu_kernels.compiler.lowering.loops import stepping
from spu_kernels.compiler.lowering.loops.parallel import Loop, LoopPlan
from spu_kernels.compiler.passes import rerolling
from spu_kernels.compiler.rules import rule
from spu_kernels.hlo.primitives import elementwise


@rule("reveal", takes_public=True, complex_too=True)
def reveal(x: Value, **_: Any) -> Value:
    if x.context.predicate is not None and not x.is_secret:
        return x
    if x.context.predicate is not None:
        raise unsupported(
            x.context,
            "sk.reveal is under a secret condition, where every branch and step runs, so it would open "
            "values that the program does not ask for. Move it outside, or reveal the condition too",
        )
    evidence.require_sound(x.context)  # even of a public x: bounds may have decided it
    return hal.reveal(x)


@rule("cond", complex_too=True)
def cond(index: Value, *operands: Value, branches: Sequence[Any], **_: Any) -> Values:
    context = index.context
    if index.is_constant:
        return interpret(context, branches[int(index.data)], operands)
    if not index.is_secret:
        bodies = [functools.partial(_branch, branch) for branch in branches]
        return control.switch(index, bodies, list(operands))

    if len(branches) == 2:
        taken = [~hal.cast(index, hal.BOOL), hal.cast(index, hal.BOOL)]
    else:
        taken = [hal.equal(index, number) for number in range(len(branches))]
    outcomes = []
    for predicate, branch in zip(taken, branches):
        results = interpret(control.under(context, predicate), branch, operands)
        outcomes.append([x.within(context) for x in results])
    return [_choose(taken, candidates)[1] for candidates in zip(*outcomes)]


def _branch(jaxpr: Any, context: Context, operands: Values) -> Values:
    return interpret(context, jaxpr, operands)


def _choose(taken: Sequence[Value], candidates: Sequence[Value]) -> tuple[Value, Value]:
    """Whether one of the candidates is taken, and which, by a balanced tree. At most one is."""
    half = len(candidates) // 2
    if not half:
        return taken[0], candidates[0]
    in_first, first = _choose(taken[:half], candidates[:half])
    in_second, second = _choose(taken[half:], candidates[half:])
    return in_first ^ in_second, hal.select(in_second, second, first)


@rule("scan", complex_too=True)
def scan(
    *operands: Value,
    jaxpr: Any,
    length: int,
    num_consts: int,
    num_carry: int,
    reverse: bool,
    equation: Any,
    **_: Any,
) -> Values:
    context, state = operands[0].context, num_consts + num_carry
    invariants, carry, sequences = map(
        list, (operands[:num_consts], operands[num_consts:state], operands[state:])
    )
    if not length:
        return carry + [blank(context, variable.aval) for variable in equation.outvars[num_carry:]]

    def in_order(values: Values) -> Values:
        return [x[::-1] for x in values] if reverse else values

    regroup = rerolling.SCOPE not in str(equation.source_info.name_stack)
    carry, outputs = _counted_loop(context, jaxpr, invariants, carry, in_order(sequences), length, regroup)
    return carry + in_order(outputs)


def _counted_loop(
    context: Context,
    jaxpr: Any,
    invariants: Values,
    carry: Values,
    sequences: Values,
    length: int,
    regroup: bool = True,
) -> tuple[Values, Values]:
    def step(context: Context, invariants: Values, carry: Values, rows: Values) -> tuple[Values, Values]:
        results = interpret(context, jaxpr, [*invariants, *carry, *rows])
        return results[: len(carry)], results[len(carry) :]

    operands = [*invariants, *carry, *sequences]
    plan = LoopPlan(Loop(jaxpr, len(invariants), len(carry), operands), operands)
    if regroup and plan.is_possible and min(length, plan.stride) > 1:
        return stepping.run(context, plan.steps, invariants, carry, sequences, length, plan.stride)
    return stepping.run(context, stepping.one_by_one(step), invariants, carry, sequences, length)


@rule("associative")
def associative(x: Value, y: Value, *, jaxpr: Any, **_: Any) -> Value:
    return apply(functools.partial(elementwise, jaxpr=jaxpr), x, y)


class _SecretCondition(Exception):
    """A loop's condition turns out to be secret, perhaps only after some steps."""


class _While:
    def __init__(self, test: Any, body: Any, invariants: Values, test_count: int) -> None:
        self._test, self._body, self._invariants, self._test_count = test, body, invariants, test_count

    def _holds(self, context: Context, invariants: Values, state: Values) -> Value:
        """Under vmap, one answer for each element of the batch."""
        return interpret(context, self._test, [*invariants[: self._test_count], *state])[0]

    def _advance(self, context: Context, invariants: Values, state: Values) -> Values:
        return interpret(context, self._body, [*invariants[self._test_count :], *state])

    def openly(self, context: Context, state: Values) -> Values:
        """For as many steps as a public condition says at run time."""

        def tested(context: Context, invariants: Values, state: Values) -> Values:
            active = self._holds(context, invariants, state)
            if active.is_secret:
                raise _SecretCondition
            return [_any(active), active, *state]

        def step(context: Context, invariants: Values, carry: Values, _: Values) -> tuple[Values, Values]:
            _any_active, active, *state = carry
            after = self._advance(context, invariants, state)
            return tested(context, invariants, _where(active, after, state) if active.ndim else after), []

        carry = tested(context, self._invariants, state)
        if carry[0].is_constant and not carry[0].data:
            return state
        return control.repeat(context, step, self._invariants, carry, [], None)[0][2:]

    def masked(self, context: Context, state: Values, steps: int) -> Values:
        """For a fixed number of steps, of which those after the loop's end change nothing.

        Counters and random keys would become secret by being held back, so the steps use copies that run on.
        """
        running = [i for i, x in enumerate(state) if not x.is_secret and x.dtype != hal.REAL]

        def step(context: Context, invariants: Values, carry: Values, _: Values) -> tuple[Values, Values]:
            active, kept, ahead = carry[0], carry[1 : 1 + len(state)], carry[1 + len(state) :]

            def current(kept: Values, ahead: Values) -> Values:
                return [dict(zip(running, ahead)).get(i, x) for i, x in enumerate(kept)]

            inside = control.under(context, _any(active))
            after = [x.within(context) for x in self._advance(inside, invariants, current(kept, ahead))]
            still = active & self._holds(inside, invariants, after)
            return [still, *_where(active, after, kept), *(after[i] for i in running)], []

        carry = [self._holds(context, self._invariants, state), *state, *(state[i] for i in running)]
        if steps:
            carry, _ = stepping.run(context, stepping.one_by_one(step), self._invariants, carry, [], steps)
        _require_finished(context, _any(carry[0]), steps)
        return carry[1 : 1 + len(state)]


def _any(x: Value) -> Value:
    return hal.any(x, range(x.ndim)) if x.ndim else x


def _where(active: Value, new: Values, old: Values) -> Values:
    """The axes of `active` are the first ones of each value."""
    return [
        hal.select(hal.reshape(active, active.shape + (1,) * (x.ndim - active.ndim)), x, y)
        for x, y in zip(new, old)
    ]


def _refuse_if(context: Context, fault: Value, reason: str) -> None:
    """Opens one bit. Nothing more is revealed before every party has seen it."""
    message = f"{context.graph.source}: {reason}"
    opened = hal.reveal(fault if context.predicate is None else fault & context.predicate)

    def check(fault: np.ndarray) -> None:
        if fault:
            raise ConfigError(message)

    context.graph.check(check, opened.data)


@rule("table_require", takes_public=True)
def table_require(fault: Value, *values: Value, message: str, **_: Any) -> Values:
    _refuse_if(fault.context, fault, message)
    return list(values)


def _require_finished(context: Context, unfinished: Value, steps: int) -> None:
    advice = "Raise that option, or bound the loop's condition"
    _refuse_if(context, unfinished, f"the loop had not finished after max_loop_steps={steps} steps. {advice}")


@rule("while", complex_too=True)
def while_loop(
    *operands: Value, cond_jaxpr: Any, body_jaxpr: Any, cond_nconsts: int, body_nconsts: int, **_: Any
) -> Values:
    context, fixed = operands[0].context, cond_nconsts + body_nconsts
    invariants, state = list(operands[:fixed]), list(operands[fixed:])
    tested, used = invariants[:cond_nconsts], invariants[cond_nconsts:]
    length = Loop(body_jaxpr, body_nconsts, len(state)).constant_length(cond_jaxpr, tested, used, state)
    if length is not None:
        return _counted_loop(context, body_jaxpr, used, state, [], length)[0] if length else state
    loop = _While(cond_jaxpr, body_jaxpr, invariants, cond_nconsts)
    source = context.graph.source
    try:
        return loop.openly(context, state)
    except _SecretCondition:
        context.graph.source = source
    if context.settings.max_loop_steps is None:
        raise unsupported(
            context,
            "this loop's condition is secret, and its number of steps would give it away. Open the condition "
            "on purpose with sk.reveal(...), or set max_loop_steps=N to run N masked steps",
        )
    return loop.masked(context, state, context.settings.max_loop_steps)
