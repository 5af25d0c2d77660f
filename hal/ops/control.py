"""Loops and branches whose bodies are recorded once, and run as often as public values say."""

import functools
import itertools
import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from hal.core import Context
from hal.core.value import BOOL, Value, full_bounds, public, ring_bounds, within
from hal.ops import evidence
from hal.ops.blocks import Offline, block
from hal.ops.closures import Closure, as_it_is, covering, ready
from hal.ops.routine import Compiled, Layout, LocalShares, export
from protocols.runtime import Conversation, Material, PartyContext, Round, frame_sizes, traffic

_MOST_BYTES_AHEAD = 1 << 28  # for one loop. A longer one does all its work in the run
_STEP_BYTES = 1024  # about what the objects of one step's material take, however small its arrays

Values = list[Value]
# From a context, invariants, a carry and some rows of each sequence, to the next carry and rows of outputs.
Body = Callable[[Context, Values, Values, Values], tuple[Values, Values]]
Branch = Callable[[Context, Values], Values]


def under(context: Context, predicate: Value) -> Context:
    """For work that is done regardless, but that counts only if a secret predicate holds."""
    return context.having(predicate=predicate if context.predicate is None else context.predicate & predicate)


def _next_layout(start: Value, before: Value, after: Value) -> Layout | None:
    """For one value of a carry; None while it stays the same constant."""
    if before.is_constant and after.is_constant and before.data.tobytes() == after.data.tobytes():
        return None
    layout, settings = covering([before, after, start]), start.context.settings
    if not before.is_secret or layout.format or layout.bounds == before.bounds:
        return layout
    # Bounds that grew once may grow at every step.
    full = full_bounds(settings, layout.dtype, layout.scale)
    if layout.sentinels:
        return layout._replace(bounds=(min(full[0], layout.bounds[0]), max(full[1], layout.bounds[1])))
    return layout._replace(bounds=full if within(layout.bounds, full) else ring_bounds(settings))


def _record_loop(
    closure: Closure,
    body: Body,
    carry: Values,
    rows: list[Layout],
    layouts: list[Layout | None],
    prepared: bool,
) -> tuple[Compiled, list[Layout | None]]:
    """Records the body again and again, until the carry comes out in the layouts in which it went in.

    A `prepared` step hands on masked values, since their masks can be known ahead, and raw shares cannot.
    """

    def planned(layout: Layout | None) -> Any:
        return layout._replace(ready=layout.is_secret) if layout and prepared else layout

    layouts = list(map(planned, layouts))
    while True:
        varying = [layout for layout in layouts if layout]
        routine, invariants, arguments = closure.enter([*varying, *rows], prepared)
        rest = iter(arguments)
        before = [
            next(rest) if layout else public(routine.context, x.data) for x, layout in zip(carry, layouts)
        ]
        after, outputs = body(routine.context, invariants, before, list(rest))
        needed = list(map(planned, map(_next_layout, carry, before, after)))
        if needed == layouts:
            if routine.context.recording.guard.cleared:  # the next step reveals something of this one's carry
                evidence.require_sound(routine.context)
            results = [*itertools.compress(after, layouts), *outputs]
            return routine.finish(results, [*varying, *map(planned, map(as_it_is, outputs))]), layouts
        layouts = needed


def repeat(
    context: Context, body: Body, invariants: Values, carry: Values, sequences: Values, count: int | None
) -> tuple[Values, Values]:
    """Runs the body `count` times, on equal parts of the sequences in turn, and joins its outputs.

    With no count it runs while the carry's first value, a public boolean, is true. The cost is then that
    of one step, as an estimate.
    """
    closure = Closure(context, invariants, ready)
    rows = [ready(x)._replace(shape=(x.shape[0] // (count or 1), *x.shape[1:])) for x in sequences]
    layouts = [None if x.is_constant else as_it_is(x) for x in carry]
    if count is None:
        layouts[0] = Layout((), BOOL)
    is_prepared = count is not None and context.graph.is_ahead()
    while True:
        step, settled = _record_loop(closure, body, carry, rows, layouts, is_prepared)
        state = [(x, layout) for x, layout in zip(carry, settled) if layout]
        operands = [*closure.operands, *state, *((x, ready(x)) for x in sequences)]
        if not is_prepared or _can_be_prepared(context, step, operands, len(state), count or 0):
            break
        is_prepared = False
    fixed, width = len(closure.operands), len(state)

    def converse(
        party: PartyContext, all_shares: list[LocalShares], play: Callable[[list[LocalShares]], Conversation]
    ) -> Conversation:
        current, whole = all_shares[fixed : fixed + width], all_shares[fixed + width :]
        outputs: list[list[LocalShares]] = [[] for _ in step.layouts[width:]]
        for index in itertools.count():
            if count is None:
                party.streams.bind(current[0][0])
            if index == count or (count is None and not current[0][0]):
                return [*current, *map(_joined, outputs)]
            parts = [_part(shares, index, layout.shape[0]) for shares, layout in zip(whole, rows)]
            results = yield from play([*all_shares[:fixed], *current, *parts])
            current = results[:width]
            for output, shares in zip(outputs, results[width:]):
                output.append(shares)

    def online(
        party: PartyContext, all_shares: list[LocalShares], materials: deque[Material] | None = None
    ) -> Conversation:
        return converse(
            party, all_shares, lambda own: step.run(party, own, materials.popleft() if materials else None)
        )

    def ahead(party: PartyContext, masks: list[LocalShares]) -> Conversation:
        materials = deque[Material]()

        def prepare(own: list[LocalShares]) -> Conversation:
            materials.append((yield from step.prepare(party, own)))
            return step.by_result(materials[-1].results)[: len(step.layouts)]

        return materials, (yield from converse(party, masks, prepare))

    times = 1 if count is None else count

    def rehearse(ahead: bool = False) -> Iterator[Round]:
        return itertools.chain.from_iterable(step.program.rehearse(ahead) for _ in range(times))

    def memory() -> int:
        """A step, the carry that it was given, and the outputs so far."""
        words = sum(math.prod(x.shape) * len(x.holders(context)) for x in (*step.layouts[:width], *joined))
        return step.program.memory(with_results=True) + words * context.graph.word_bytes

    joined = [each._replace(shape=(each.shape[0] * times, *each.shape[1:])) for each in step.layouts[width:]]
    estimated, offline = count is None or step.program.estimated, None
    if is_prepared:
        offline = Offline(ahead, functools.partial(rehearse, True), _masks_ahead(context, step))
    layouts_after = [*step.layouts[:width], *joined]
    results = iter(
        block(context, online, operands, layouts_after, rehearse, memory, estimated, offline, [step])
    )
    return [next(results) if layout else x for x, layout in zip(carry, settled)], list(results)


def _masks_ahead(context: Context, step: Compiled) -> list[bool]:
    """For each array of each result of a step, whether it is a mask that depends on no input."""
    are_masks = (flag for layout in step.layouts for flag in layout.masks(context))
    return [is_mask and context.graph.is_ahead(x) for is_mask, x in zip(are_masks, step.program.results)]


def _can_be_prepared(
    context: Context, step: Compiled, operands: Sequence[tuple[Value, Layout]], width: int, count: int
) -> bool:
    """Whether every mask that a step takes is known ahead, and the material of all steps is not too large."""
    carried = [flag for layout in step.layouts[:width] for flag in layout.masks(context)]
    given = (itertools.compress(export(x, layout), layout.masks(context)) for x, layout in operands)
    return (
        _masks_ahead(context, step)[: len(carried)] == carried
        and context.graph.is_ahead(*itertools.chain(*given))
        and count * (traffic(step.program.rehearse(ahead=True)).bytes + _STEP_BYTES) <= _MOST_BYTES_AHEAD
    )


def _part(shares: LocalShares, index: int, rows: int) -> LocalShares:
    return [None if array is None else array[index * rows : (index + 1) * rows] for array in shares]


def _joined(parts: list[LocalShares]) -> LocalShares:
    return [None if arrays[0] is None else np.concatenate(arrays) for arrays in zip(*parts)]


def switch(index: Value, branches: Sequence[Branch], operands: Values) -> Values:
    """Runs only the branch that a public index names. The cost, if theirs differ, is the dearest one's."""
    closure = Closure(index.context, operands, as_it_is)
    routines, outcomes = [], []
    for branch in branches:
        routine, inside, _ = closure.enter()
        routines.append(routine)
        outcomes.append(branch(routine.context, inside))
    layouts = list(map(covering, zip(*outcomes)))
    compiled = [routine.finish(results, layouts) for routine, results in zip(routines, outcomes)]

    def converse(party: PartyContext, all_shares: list[LocalShares]) -> Conversation:
        party.streams.bind(all_shares[-1][0])
        return compiled[int(all_shares[-1][0])].run(party, all_shares[:-1])

    programs = [each.program for each in compiled]
    frames: list[Any] = [list(map(frame_sizes, program.rehearse())) for program in programs]
    estimated = any(program.estimated for program in programs) or any(each != frames[0] for each in frames)
    dearest = max(programs, key=lambda program: traffic(program.rehearse()).bytes)
    passed = [*closure.operands, (index, Layout.of(index))]
    return block(
        index.context,
        converse,
        passed,
        layouts,
        dearest.rehearse,
        lambda: max(x.memory() for x in programs),
        estimated,
        routines=compiled,
    )
