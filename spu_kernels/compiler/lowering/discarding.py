"""Lets a selection discard an overflow, as in `where(abs(x) < 1, x * x, abs(x))`.

A range test is of a whole array. But while each entry of a value depends on just the same entry of what was
tested, a selection can have the test made again, with zeros for the entries that it drops.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import hal
from hal import Context, Value
from hal.core.hazards import Clause, Probe, places

# By a hazard's place: what each of its probes tests, in a shape that broadcasts to the value's.
Aligned = Mapping[int, Mapping[Probe, Value]]

# Each test under a selection costs about as much as a product.
_MOST_ALIGNED = 32  # hazards of one value
_MOST_GATES = 3  # selections, one within another


def aligned(context: Context, operands: Sequence[tuple[int, Aligned]], made: int) -> Aligned:
    """Of an elementwise result, from the hazards of each operand and those that the equation has `made`."""
    guard = context.recording.guard
    own = {}
    for place in places(made >> guard.arguments):
        clauses = guard.hazards[guard.arguments + place].clauses
        probes = {probe for clause in clauses for probe in (clause.probe, clause.other)}
        if all(guard.views.get(probe) is not None for probe in probes):
            own[guard.arguments + place] = {probe: guard.views[probe] for probe in probes}
    sources = [*operands, (made, own)]
    found = {place: views for _, each in sources for place, views in each.items()}

    def agrees(place: int, hazards: int, each: Aligned) -> bool:
        views = each.get(place, {})
        is_same = bool(views) and all(x.data is found[place][probe].data for probe, x in views.items())
        return is_same or not hazards >> place & 1

    kept = [place for place in sorted(found) if all(agrees(place, *each) for each in sources)]
    return {place: found[place] for place in kept[-_MOST_ALIGNED:]}


def where_chosen(is_chosen: Value, hazards: int, own: Aligned, needed: int) -> tuple[int, Aligned]:
    """The hazards of a selection's case. Those that are `needed` in any case stay as they are."""
    context, guard, still = is_chosen.context, is_chosen.context.recording.guard, {}
    for place, views in own.items():
        if needed >> place & 1:
            still[place] = views
            continue
        chosen = {
            probe: hal.to_secret(hal.select(is_chosen, x.within(context), 0)) for probe, x in views.items()
        }
        gated = {
            probe: replace(probe, subject=probe.subject._replace(x=x.data, stride=1), gates=probe.gates + 1)
            for probe, x in chosen.items()
        }
        cause, clauses = guard.hazards[place]
        new = guard.enter(
            cause, [Clause(gated[x.probe], x.rows, gated[x.other], x.other_rows) for x in clauses]
        )
        hazards = hazards & ~(1 << place) | new
        if all(probe.gates < _MOST_GATES for probe in gated.values()):
            still[new.bit_length() - 1] = {gated[probe]: x for probe, x in chosen.items()}
    return hazards, still
