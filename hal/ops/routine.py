"""Programs over values: how a value crosses from one recorded program to another."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from hal.core import (
    BOOL,
    INDEX,
    Context,
    Settings,
    check,
    decode,
    overloadable,
    public_sentinels,
    ring_of,
    to_secret,
)
from hal.core.formats import PLACES, Format
from hal.core.value import (
    REAL,
    Bounds,
    Float,
    Owned,
    Sentinels,
    Value,
    full_bounds,
    public,
    ring_bounds,
    secret,
    within,
)
from hal.ops import evidence
from hal.ops.arithmetic import rescale
from hal.ops.comparison import select
from hal.ops.evidence import Findings
from hal.ops.promotion import wrap
from protocols.ring.fingerprints import BITS
from protocols.runtime import (
    Conversation,
    Group,
    Material,
    PartyContext,
    Program,
    Shape,
    Tensor,
    time_of,
)

# One party's arrays for one value, with None for each that it does not hold.
LocalShares = Sequence[Any]


class Layout(NamedTuple):
    """Everything about a value that is fixed when a program is recorded."""

    shape: Shape
    dtype: Any
    is_secret: bool = False
    ready: bool = False  # see Protocol.is_ready
    scale: int = 0
    bounds: Bounds = (0, 1)
    sentinels: Sentinels = ()
    observed: bool = False  # if so, its last array is the shadow
    format: Format | None = None  # of a float, whose `scale` and `bounds` are its significand's
    rounded: bool = False  # see Float.is_rounded
    owner: int | None = None  # see Float.owned. That array follows those of the fields

    @classmethod
    def of(cls, x: Value) -> "Layout":
        if not x.is_secret:
            return cls(x.shape, x.dtype)
        if x.format:
            number, observed = x.data, x.shadow is not None
            ready = all(cls.of(field).ready for field in number.fields if field.is_secret)
            layout = cls.of(number.significand)._replace(ready=ready, observed=observed)
            return layout._replace(format=x.format, rounded=number.is_rounded).spanning(*layout.bounds)
        ready = x.context.protocol.is_ready(x.data)
        return cls(x.shape, x.dtype, True, ready, x.scale, x.bounds, x.sentinels, x.shadow is not None)

    @classmethod
    def of_input(cls, settings: Settings, shape: Shape, dtype: Any, form: Format | None = None) -> "Layout":
        if form:
            scale = PLACES[settings.ring_bits]
            return cls(shape, dtype, True, True, scale, (0, 1), (), settings.observed, form, True).spanning(0)
        scale = settings.fraction_bits if dtype == REAL else 0
        bounds = full_bounds(settings, dtype, scale)
        return cls(shape, dtype, True, True, scale, bounds, (), settings.observed)

    @classmethod
    def of_output(cls, x: Value) -> "Layout":
        layout = cls.of(x) if x.is_secret else cls(x.shape, x.dtype, sentinels=public_sentinels(x))
        return layout.as_output(x.context.settings)

    def as_output(self, settings: Settings) -> "Layout":
        """As near to an input's layout as is free, so that later programs cost what they would on inputs."""
        if self.format or not self.is_secret:
            return self._replace(observed=settings.observed and self.is_secret)
        layout = self.of_input(settings, self.shape, self.dtype)._replace(
            ready=self.ready, sentinels=self.sentinels
        )
        is_narrow = self.dtype.kind in "iu" and 8 * self.dtype.itemsize < settings.ring_bits
        if is_narrow and not within(self.bounds, layout.bounds):
            return layout._replace(bounds=ring_bounds(settings))
        return layout

    def spanning(self, *ends: int) -> "Layout":
        """A float's, with one of the few bounds that programs are compiled for."""
        bits = max(self.scale + 1, *((abs(end) - 1).bit_length() for end in ends))
        return self._replace(bounds=(-(1 << bits), 1 << bits))

    def fields(self) -> list["Layout"]:
        """Of each secret that it is made of."""
        own = self._replace(observed=False, format=None, rounded=False, owner=None)
        if not self.format:
            return [own]
        bounds = self.format.exponents if self.rounded else self.format.working_exponents(self.scale)
        exponent = own._replace(dtype=INDEX, scale=0, bounds=bounds)
        return [own, exponent, *[own._replace(dtype=BOOL, scale=0, bounds=(0, 1))] * 4]

    def share_bytes(self, settings: Settings) -> int:
        """What a computing party holds of it: two arrays for each field, or three among four parties."""
        element = sum(1 if field.dtype == BOOL else settings.ring_bits // 8 for field in self.fields())
        return (1 + self.is_secret * (1 + settings.may_cheat)) * element * math.prod(self.shape)

    def may_lose_digits(self, settings: Settings) -> bool:
        """Whether fixed point is likely to have had a part in it."""
        return not settings.floating or (self.dtype == REAL and not self.format)

    def holders(self, context: Context) -> list[Group]:
        """Of each of its arrays."""
        if not self.is_secret:
            return [context.graph.everyone]
        shadow = [context.graph.everyone - set(context.graph.parties)] if self.observed else []
        owner = [] if self.owner is None else [frozenset({self.owner})]
        return [*context.protocol.part_holders(self.ready) * len(self.fields()), *owner, *shadow]

    def masks(self, context: Context) -> list[bool]:
        """Whether each of its arrays depends on no input."""
        reservations = context.protocol.reservations
        if not (reservations and self.ready):
            return [False] * len(self.holders(context))
        return [*reservations.is_mask] * len(self.fields()) + [False] * (
            (self.owner is not None) + self.observed
        )


@overloadable
def as_float(x: Value, form: Format | None) -> Value:
    """x as a secret float, if a format is given."""
    return x


@overloadable
def packed(x: Value) -> Value:
    """x as one word: for a float, the bits of its rounded value."""
    return x


@overloadable
def unpacked(x: Value, form: Format | None) -> Value:
    return x


def export(x: Value, layout: Layout) -> list[Any]:
    """The tensors that hold x in a layout which admits it."""
    context = x.context
    if not layout.is_secret:
        return [x.data]
    if (came := context.recording.restored.get(x.identity)) and came[0] == layout:
        return list(came[1])
    if layout.format:
        x = as_float(x, layout.format)
        parts = list(itertools.chain(*map(export, x.data.fields, layout.fields())))
        parts += [] if layout.owner is None else [x.data.owned.array]
    else:
        x = to_secret(rescale(x, scale=layout.scale) if x.scale > layout.scale else x, layout.scale)
        if layout.bounds != ring_bounds(context.settings) and not within(x.bounds, layout.bounds):
            x = wrap(x)
        parts = context.protocol.parts(x.data, layout.ready)
    return [*parts, context.graph.at(context.settings.party_count, x.shadow)] if layout.observed else parts


def by_field(layout: Layout, parts: Sequence[Any]) -> list[LocalShares]:
    count = len(layout.fields())
    return regroup(parts, [len(parts) // count] * count)


def restore(context: Context, layout: Layout, tensors: Sequence[Tensor]) -> Value:
    if not layout.is_secret:
        context.recording.public_sentinels[tensors[0]] = layout.sentinels
        return public(context, tensors[0], layout.dtype)
    parts, shadow = (tensors[:-1], tensors[-1]) if layout.observed else (tensors, None)
    if layout.format:
        inside = context.inside_floats(layout.format)
        parts, owned = (parts, None) if layout.owner is None else (parts[:-1], Owned(layout.owner, parts[-1]))
        fields = [restore(inside, *each) for each in zip(layout.fields(), by_field(layout, parts))]
        x = Float.of(fields, layout.format, layout.rounded).value.within(context)
        x.data.owned = owned
    else:
        data = context.protocol.from_parts(ring_of(context.settings, layout.dtype), parts)
        x = secret(context, data, layout.dtype, layout.scale, layout.bounds, layout.sentinels)
    x = replace(x, shadow=shadow)
    context.recording.restored[x.identity] = layout, tensors
    return x


def regroup(flat: Sequence[Any], counts: Sequence[int]) -> list[LocalShares]:
    items = iter(flat)
    return [list(itertools.islice(items, count)) for count in counts]


class Routine:
    """A function of values as a program of its own: compute results from `arguments`, then `finish`."""

    def __init__(self, settings: Settings, layouts: Sequence[Layout], prepared: bool = False) -> None:
        self.context = context = Context.new(settings, prepared)
        self._tensors = [
            [context.graph.argument(x.shape, *each) for each in zip(x.holders(context), x.masks(context))]
            for x in layouts
        ]
        self.arguments = [restore(context, *each) for each in zip(layouts, self._tensors)]

    def array(self, shape: Shape, holders: Group) -> Tensor:
        """One more argument: a bare array, whose `LocalShares` has one item."""
        self._tensors.append([self.context.graph.argument(shape, holders)])
        return self._tensors[-1][0]

    def finish(
        self, results: Sequence[Value], layouts: Sequence[Layout] | None = None, may_wait: bool = False
    ) -> "Compiled":
        """With the evidence of every hazard that was reached. If tests `may_wait`, none costs a round."""
        layouts = list(map(Layout.of, results)) if layouts is None else layouts
        tensors, context = list(map(export, results, layouts)), self.context
        guard, graph = context.recording.guard, context.graph
        is_opened = guard.cleared & (1 << guard.arguments) - 1
        if not (hazards := guard.among(guard.reached)):
            return self.finish_with(tensors, layouts)._replace(opens=is_opened)
        end = max(map(time_of, [0, *itertools.chain(*tensors), *graph.checks])) if may_wait else None
        findings, fingerprints = evidence.gather(context, hazards, end)
        waiting = [
            Value(context, test.x, REAL, context.fraction_bits, ring_bounds(context.settings))
            for test in findings.late
        ]
        kept = [fingerprint_layout(findings.early_rows), *map(Layout.of, waiting)]
        compiled = self.finish_with([*tensors, *map(export, [fingerprints, *waiting], kept)], layouts)
        late = [test._replace(x=layout) for test, layout in zip(findings.late, kept[1:])]
        return compiled._replace(findings=replace(findings, late=late), opens=is_opened)

    def finish_with(self, tensors: Sequence[Sequence[Any]], layouts: Sequence[Layout]) -> "Compiled":
        chain = itertools.chain.from_iterable
        program = Program(self.context.graph, list(chain(self._tensors)), list(chain(tensors)))
        self.context.recording.close()
        return Compiled(program, layouts, list(map(len, tensors)))


def fingerprint_layout(rows: int) -> Layout:
    return Layout((rows, BITS), BOOL, True)


class Compiled(NamedTuple):
    program: Program
    layouts: Sequence[Layout]  # of its results
    array_counts: Sequence[int]
    findings: Findings | None = None  # if so, fingerprints and the values of late tests follow the results
    opens: int = 0  # the set of arguments that it reveals something of, which must be sound
    depends: Sequence[int] = ()  # of a run: for each result, the set of hazards behind it
    undefined: Sequence[int] = ()  # of a run: the results that may be NaN. Its last ones say where

    def prepare(self, party: PartyContext, arguments: Sequence[LocalShares]) -> Conversation:
        """From the arguments' masks. Returns this party's `Material`."""
        return self.program.prepare(party, [array for shares in arguments for array in shares])

    def run(
        self, party: PartyContext, arguments: Sequence[LocalShares], material: Material | None = None
    ) -> Conversation:
        """Returns this party's `LocalShares` for each result."""
        program, arrays = self.program, [array for shares in arguments for array in shares]
        flat = (
            yield from program.resume(party, arrays, material) if material else program.replay(party, arrays)
        )
        results = self.by_result(flat)
        if self.findings:
            results, ([own], *late) = results[: len(self.layouts)], results[len(self.layouts) :]
            # Every replay has a key of its own, so the sum of their fingerprints is one too.
            [[before], *_] = party.evidence.get(self.findings, [[False]])
            party.evidence[self.findings] = [[own if own is None else own ^ before], *late]
        return results

    def by_result(self, arrays: Sequence[Any]) -> list[LocalShares]:
        return regroup(arrays, self.array_counts)


def withheld(word: Value, error_bit: Value | None) -> Value:
    """Zeros, if the bit is set."""
    return word if error_bit is None else select(error_bit, word.dtype.type(0), check.unobserved(word))


def revealed(x: Value, receivers: Sequence[int], error_bit: Value | None = None) -> Tensor:
    """x in the clear at the receivers, as an array of its dtype."""
    context, settings, word = x.context, x.context.settings, withheld(packed(x), error_bit)
    if form := x.format:
        pattern = context.protocol.reveal(word.data, receivers, form.width)
        return context.graph.local(
            lambda bits: form.from_pattern(context.ring.low_word(bits)), x.shape, pattern
        )
    width = 8 * x.dtype.itemsize if x.is_integer else x.data.ring.bits
    elements = context.protocol.reveal(word.data, receivers, width)
    return context.graph.local(decode, x.shape, settings, elements, x.dtype, x.scale, x.sentinels)


def reveal(x: Value) -> Value:
    """Opens x to every party, on purpose."""
    if not x.is_secret:
        return x
    graph, settings, source = x.context.graph, x.context.settings, x.context.graph.source
    tensor = graph.publish(revealed(x, graph.parties))
    if x.shadow is not None:
        is_fixed = Layout.of(x).may_lose_digits(settings)

        def checked(array: Any, shadow: Any) -> Any:
            check.verdict(shadow, array if is_fixed else None, settings, source)
            return array

        overheard = graph.local(checked, x.shape, graph.at(settings.party_count, tensor), x.shadow)
        tensor = graph.each(
            x.shape, {**dict.fromkeys(graph.parties, tensor), settings.party_count: overheard}
        )
    return public(x.context, tensor, x.dtype)
